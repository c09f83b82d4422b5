"""Passes the program's output on unchanged, and stamps it on the way.

Each stream has a thread that sleeps until bytes come, and reads the clock before it does anything with them.
It holds one chunk at a time, so a slow reader of our output slows the program just as it would alone.
"""

import fcntl
import os
import select
import subprocess
import sys
import termios
import threading
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

from tracemerge.sources.program import header, stamp

from .tool import reserved

_CHUNK_BYTES = 2**16
_LARGEST_PIPE = 2**20
_MODES_MILLISECONDS = 50
"""Nothing tells us that a terminal's modes have changed, so we look this often."""
_GRACE_SECONDS = 0.3
"""How long, once the program has ended, its children and tracers may take to finish their output."""
_LONGEST_LINE = 2**20
_FLAGS, _CHARACTERS = range(4), 6


def open_relays(folder: Path) -> list["Relay"]:
    """Streams that lead to one place stay one stream, since only that keeps their order."""
    streams = {"stdout": sys.stdout, "stderr": sys.stderr}
    targets = {name: stream.fileno() for name, stream in streams.items() if stream}
    if len(targets) == 2 and os.path.sameopenfile(*targets.values()):
        return [Relay(folder, "output", list(targets), targets["stdout"])]
    return [Relay(folder, name, [name], target) for name, target in targets.items()]


class Relay:
    def __init__(self, folder: Path, name: str, streams: list[str], target: int) -> None:
        """`streams` are the program's, and `target` is where they would lead without us."""
        self.log = StampedLog(folder / reserved(f"{name}.log"), name)
        self.streams, self._target = streams, target
        self.is_terminal, self._is_open = os.isatty(target), True
        self._outlet, self.inlet = os.openpty() if self.is_terminal else os.pipe()
        self._modes = TerminalModes(self._outlet, target) if self.is_terminal else None
        self.copy_window_size()
        self._has_ended, self._say_ended = os.pipe()
        self._reading = threading.Lock()
        self._noted_bytes = self._noted_time = 0
        self._thread = threading.Thread(target=self._run, daemon=True)
        self._thread.start()

    def copy_window_size(self) -> None:
        if self.is_terminal and self._is_open:
            with suppress(OSError):  # either terminal may be gone
                size = fcntl.ioctl(self._target, termios.TIOCGWINSZ, bytes(8))
                fcntl.ioctl(self._outlet, termios.TIOCSWINSZ, size)

    def copy_modes(self, anew: bool = False) -> None:
        if self._modes and self._is_open:
            with suppress(termios.error):  # either terminal may be gone
                self._modes.copy(anew)

    def note_unread(self) -> None:
        """What waits to be read has arrived by now, and gets this time however late we come to read it."""
        with self._reading, suppress(OSError):
            # A terminal counts what was just written to it only once it has been asked whether anything was.
            if self._is_open and _is_readable(self._outlet):
                count = fcntl.ioctl(self._outlet, termios.FIONREAD, bytes(4))
                self._noted_bytes, self._noted_time = int.from_bytes(count, sys.byteorder), time.time_ns()

    def finish(self) -> None:
        """Call it once the program has ended. It returns when all of its output has been passed on."""
        os.close(self.inlet)
        os.close(self._say_ended)
        self._thread.join()
        os.close(self._has_ended)
        self.log.close()

    def _run(self) -> None:
        waiting = select.poll()
        waiting.register(self._outlet, select.POLLIN)
        waiting.register(self._has_ended, select.POLLIN)
        patience = _MODES_MILLISECONDS if self.is_terminal else None
        while self._is_open:
            ready = dict(waiting.poll(patience))
            self.copy_modes()
            if self._has_ended in ready:
                break
            if ready:
                self._pass_chunk()
        waiting.unregister(self._has_ended)
        deadline, passed = time.monotonic() + _GRACE_SECONDS, 0
        while self._is_open and (passed < _LARGEST_PIPE or time.monotonic() < deadline):
            if not waiting.poll(max(deadline - time.monotonic(), 0) * 1000):
                break
            passed += self._pass_chunk()
        if self._is_open:
            self._leave_to_cat()
        with self._reading:
            self._is_open = False
            os.close(self._outlet)

    def _pass_chunk(self) -> int:
        """If our reader has gone, we close our end, and the program learns of it as it would alone."""
        try:
            chunk, now = self._read()
            if chunk:
                self.log.add(chunk, now)
                _write_all(self._target, chunk)
        except OSError:  # this is also how a terminal says that its last writer has gone
            chunk = b""
        self._is_open = bool(chunk)
        return len(chunk)

    def _read(self) -> tuple[bytes, int]:
        with self._reading:
            if not self._noted_bytes:
                return os.read(self._outlet, _CHUNK_BYTES), time.time_ns()
            chunk = os.read(self._outlet, min(self._noted_bytes, _CHUNK_BYTES))
            self._noted_bytes -= len(chunk)
            return chunk, self._noted_time

    def _leave_to_cat(self) -> None:
        """What the program left running in the background must not die of a closed pipe when we exit."""
        with suppress(OSError):
            subprocess.Popen(["cat"], stdin=self._outlet, stdout=self._target, stderr=subprocess.DEVNULL)


def _is_readable(outlet: int) -> bool:
    asking = select.poll()
    asking.register(outlet, select.POLLIN)
    return bool(asking.poll(0))


def _write_all(target: int, data: bytes) -> None:
    while data:
        try:
            data = data[os.write(target, data) :]
        except BlockingIOError:
            select.select([], [target], [])


class StampedLog:
    """Writes lines, each with the time at which it arrived.

    Nothing is buffered but an unfinished line, so the file is whole whenever we are killed.
    """

    def __init__(self, path: Path, part: str) -> None:
        self.path = path
        self.failure: OSError | None = None
        """Why the file ends early. A full disk must not stop the program."""
        self.lines = self.arrivals = 0
        self._file = path.open("xb")
        self._begun, self._begun_time = bytearray(), 0
        self._after_return = False
        self._write(stamp(time.time_ns()) + header(part))

    def add(self, data: bytes, now: int) -> None:
        """A line has the time of its last character, since the line end may come much later.

        That is how a progress bar is written, whose carriage returns end lines too.
        """
        if self._after_return:
            data = data.removeprefix(b"\n")
        self._after_return = data.endswith(b"\r")
        data = data.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
        first, ended, rest = data.partition(b"\n")
        if first or not self._begun:
            self._begun += first
            self._begun_time = now
        if not ended and len(self._begun) < _LONGEST_LINE:
            return
        whole, has_whole, last = rest.rpartition(b"\n")
        text = stamp(self._begun_time) + self._begun + b"\n"
        if has_whole:
            text += stamp(now) + whole.replace(b"\n", b"\n" + stamp(now)) + b"\n"
        self._write(text)
        self._begun, self._begun_time = bytearray(last), now
        self.lines += 1 + rest.count(b"\n")
        self.arrivals += 1

    def close(self) -> None:
        if self._begun:
            self._write(stamp(self._begun_time) + self._begun + b"\n")
        try:
            self._file.close()
        except OSError as error:
            self.failure = self.failure or error

    def _write(self, text: bytes) -> None:
        if self.failure:
            return
        try:
            self._file.write(text)
            self._file.flush()
        except OSError as error:
            self.failure = error


class TerminalModes:
    """Makes the modes that a program sets on its output hold for the real terminal, which it reads keys from.

    Its output is a terminal of ours. curses turns off echo and line editing there, and would wait for keys
    that the real terminal holds back until the end of the line.
    """

    def __init__(self, own: int, real: int) -> None:
        self._own, self._real = own, real
        modes = termios.tcgetattr(real)
        modes[1] &= ~termios.OPOST  # the real terminal turns line ends into what it needs
        termios.tcsetattr(own, termios.TCSANOW, modes)
        self._first = self._copied = self._of(own)

    def copy(self, anew: bool = False) -> None:
        """Only what the program changed is copied, since it may set other modes through its input.

        While the job is stopped, the shell puts its own modes back. So after that all is copied `anew`.
        """
        earlier, now = self._first if anew else self._copied, self._of(self._own)
        self._copied = now
        if now == earlier:
            return
        real = self._of(self._real)
        for field in _FLAGS:
            changed = now[field] ^ earlier[field]
            real[field] = real[field] & ~changed | now[field] & changed
        characters = zip(now[_CHARACTERS], earlier[_CHARACTERS], real[_CHARACTERS], strict=True)
        real[_CHARACTERS] = [kept if new == old else new for new, old, kept in characters]
        termios.tcsetattr(self._real, termios.TCSANOW, real)

    @staticmethod
    def _of(terminal: int) -> list[Any]:
        """Python gives two of the characters as numbers or as bytes, depending on the mode."""
        modes = termios.tcgetattr(terminal)
        modes[_CHARACTERS] = [ord(each) if isinstance(each, bytes) else each for each in modes[_CHARACTERS]]
        return modes
