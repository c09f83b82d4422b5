"""The process that records the NPU. It runs until its standard input ends.

As a process of its own it cannot delay the stamps on the program's output, and it puts the recorder back
even if tracemerge is killed.
"""

import fcntl
import os
import pickle
import select
import signal
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import BinaryIO

import msgspec

from tracemerge.timeline.errors import TracemergeError

from .driver import Driver, Kernel
from .ring import FORMAT, Record, Ring
from .tool import READY
from .tracepoints import Tracepoints, tracing

_ALL_CATEGORIES = 0x1FF
_LONGEST_WAIT, _PAUSE, _LATE_ENTRIES = 0.1, 0.01, 0.3  # seconds


class Capture:
    """Without a `ring`, it has only the driver's jobs."""

    def __init__(self, kernel: Kernel, ring: Ring | None, tracepoints: Tracepoints, file: BinaryIO) -> None:
        self._kernel, self._ring, self._tracepoints, self._file = kernel, ring, tracepoints, file

    def begin(self, was_on: bool) -> None:
        clock = {"frequency_hz": 10**9, "counter_bits": 64}
        info = {"type": "info", "version": 1, "format": FORMAT if self._ring else 0, "clock": clock}
        if self._ring and was_on:
            self._ring.skip_what_it_holds()
            info["position"] = self._ring.position
        self._write([info, {"type": "jobs", "jobs": []}])

    def step(self) -> None:
        batches = self._ring.read() if self._ring else []
        read_at = self._kernel.now()
        # Jobs go first, so that wherever the file is cut, it holds the job of each of its commands.
        self._write([record | {"read_at": read_at} for record in (*self._tracepoints.read(), *batches)])

    def finish(self) -> None:
        self._write([*self._tracepoints.read(), *(self._ring.finish() if self._ring else ())])

    def _write(self, records: list[Record]) -> None:
        self._file.write(msgspec.json.Encoder().encode_lines(records))
        self._file.flush()


@contextmanager
def capturing(kernel: Kernel, node: Path, output: Path, has_trace: bool = True) -> Iterator[Capture]:
    with ExitStack() as undo:
        driver = undo.enter_context(closing(Driver(kernel, node)))
        try:
            fcntl.flock(driver.descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise TracemergeError(
                "another recording has the NPU, and sees the commands of all processes; use it in one only"
            ) from None
        # Tracepoints go first, so that no command is recorded without its job.
        tracepoints = undo.enter_context(tracing(kernel))
        was_on = has_trace and _turn_on(driver, undo)
        file = undo.enter_context(output.open("xb"))
        owner = output.parent.stat()
        os.fchown(file.fileno(), owner.st_uid, owner.st_gid)
        capture = Capture(kernel, Ring(driver) if has_trace else None, tracepoints, file)
        capture.begin(was_on)
        yield capture
        capture.finish()


def _turn_on(driver: Driver, undo: ExitStack) -> bool:
    """Returns whether the firmware's recorder was on already."""
    found = driver.status()
    if (wanted := found.categories | _ALL_CATEGORIES) != found.categories:
        driver.record(wanted)
        undo.callback(_put_back, driver, found.categories)
    if (version := driver.status().version) != FORMAT:
        raise TracemergeError(
            f"the NPU's firmware writes trace format {version:#x}, not {FORMAT:#x}; dump it with xrt-smi"
        )
    return found.is_on


def _put_back(driver: Driver, categories: int) -> None:
    # Somebody else may have turned it off meanwhile, and that stands.
    if not categories or driver.status().is_on:
        driver.record(categories)


def _watch(capture: Capture, is_over: Callable[[], bool]) -> None:
    while not is_over():
        capture.step()
        time.sleep(_PAUSE)


def main() -> None:
    """Takes the arguments of `capturing`, pickled, and prints `READY` or why it failed."""
    signals: set[int] = set()
    for number in (signal.SIGALRM, signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        signal.signal(number, lambda number, _: signals.add(number))
    # The alarm ends each wait for an idle NPU.
    signal.setitimer(signal.ITIMER_REAL, _LONGEST_WAIT, _LONGEST_WAIT)
    try:
        with capturing(*pickle.load(sys.stdin.buffer)) as capture:
            os.write(sys.stdout.fileno(), READY)
            _watch(
                capture, lambda: bool(signals - {signal.SIGALRM} or select.select([sys.stdin], [], [], 0)[0])
            )
            deadline = time.monotonic() + _LATE_ENTRIES
            _watch(capture, lambda: time.monotonic() > deadline)
    except PermissionError as error:
        print(f"{error}; in a container, root also needs CAP_SYS_ADMIN and a writable tracefs")
    except (OSError, TracemergeError) as error:
        print(error)
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)


if __name__ == "__main__":
    main()
