"""ORC's messages as a system call tracer sees them, which needs no LLVM with assertions.

A message is a header of 32 bytes, and a payload. One thread writes both, in calls that each ask for just what
is left, and the peer's listener reads them in the same way. So each thread can be followed by itself, and a
payload is never taken for a header. A connection begins with the executor's Setup, whose payload starts with
a target triple. Without that, nothing is taken for ORC's.
"""

import re
import struct
from collections.abc import Iterator
from enum import IntEnum
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from attrs import Factory, define

from tracemerge.timeline import Recorder, arrays
from tracemerge.timeline.arrays import Ints, Mask

from ..common.lines import text
from ..common.lines.batch import UNKNOWN, LineRecorder, Lines, Timing
from .drawing import Drawing
from .messages import Side, Ties, What

_HEADER = struct.Struct("<4Q")  # the size of the whole message, the opcode, the seqno and the tag
_SEQNO_SLACK = 64
_BATCH, _MAX_FRAMES = 2**15, 2**19
_RECIPE = "trace with `-f -s 8192 -e trace=%process,read,write`"
# The upper half of a header's size is zero, and so is all of its opcode but the first byte.
_ZERO = r"(?:\\0{1,3}|\\x00)"
_LIKE_A_HEADER = rf'{_ZERO}{{4}}(?:\\[0-3]|\\x0[0-3]){_ZERO}{{7}}.*", 32$'
_ARGUMENTS = re.compile(r'(\d{1,9})(?:<.*?>)?, "(.*)"(?:\.\.\.)?, (\d{1,18})')
_ESCAPE = re.compile(rb"\\(?:x([0-9a-f]{2})|([0-3]?[0-7]{1,2})|(.))")
_LETTERS = {b"t": b"\t", b"n": b"\n", b"v": b"\v", b"f": b"\f", b"r": b"\r"}
# A text is its length as 64 bits, and its characters. Releases differ in what lies between the texts.
_TEXT_START = re.compile(rb"(?=[^\0]\0{7}[A-Za-z_])")
_TRIPLE = re.compile(rb"[^\0]\0{7}\w+-\w")


class Opcode(IntEnum):
    SETUP = 0
    HANGUP = 1
    RESULT = 2
    CALL = 3


_WHAT = {Opcode.SETUP: What.SETUP, Opcode.RESULT: What.RESULT, Opcode.CALL: What.CALL}


class _Moment(NamedTuple):
    time: int
    line: int


@define
class _Frame:
    """A message, as one thread wrote or read it."""

    thread: int
    descriptor: int
    is_written: bool
    opcode: Opcode
    seqno: int
    tag: int
    size: int
    first: _Moment
    last: _Moment
    """The calls that carried its header, and the end of its payload."""
    timing: int
    left: int
    payload: bytes = b""
    """Of a Setup, as far as the tracer printed it."""


class Frames:
    """Takes a tracer's calls of `read` and `write`, those of each thread in their order."""

    def __init__(self, out: Recorder) -> None:
        self._out = out
        self._frames: list[_Frame] = []
        self._open: dict[int, _Frame] = {}
        """By thread, the message whose payload is still to come."""

    def read(self, calls: Lines, is_write: Mask, results: pa.StringArray) -> None:
        """Their text is their arguments. A write has the time of its start, and a read that of its end."""
        threads = calls.column("thread")
        is_likely = text.ends_with(calls.text, ", 32")
        is_likely[is_likely] = text.matches(text.pick(calls.text, is_likely), _LIKE_A_HEADER)
        rows = np.flatnonzero(np.isin(threads, [*self._open, *np.unique(threads[is_likely])]))
        numbers = (threads, is_write, is_likely, calls.time, calls.number, calls.timing)
        texts = (text.pick(each, rows).to_pylist() for each in (calls.text, results))
        for thread, writes, likely, time, line, timing, listed, result in zip(
            *(column[rows].tolist() for column in numbers), *texts, strict=True
        ):
            call = _ARGUMENTS.fullmatch(listed) if likely or thread in self._open else None
            if call and result.isascii() and result.isdigit():
                self._follow(thread, writes, call, int(result[:18]), _Moment(time, line), timing)

    def _follow(
        self, thread: int, writes: bool, call: re.Match[str], done: int, moment: _Moment, timing: int
    ) -> None:
        descriptor, asked, frame = int(call[1]), int(call[3]), self._open.get(thread)
        if frame and (frame.descriptor, frame.is_written) != (descriptor, writes):
            return
        if frame and asked == frame.left:
            if frame.opcode == Opcode.SETUP and len(frame.payload) == frame.size - frame.left:
                frame.payload += _unescaped(call[2])[:done]
            frame.left, frame.last = frame.left - done, moment
        else:
            if frame:  # the log has lost the payload's line
                self._close(frame)
            if done != asked or not (header := _header(_unescaped(call[2]))):
                return
            frame = _Frame(thread, descriptor, writes, *header, moment, moment, timing, left=header[-1])
            self._open[thread] = frame
        if frame.left <= 0:
            self._close(frame)

    def _close(self, frame: _Frame) -> None:
        del self._open[frame.thread]
        is_plausible = frame.opcode != Opcode.SETUP or _TRIPLE.match(frame.payload)
        if is_plausible and len(self._frames) <= _MAX_FRAMES:
            self._frames.append(frame)

    def draw(self, recorder: LineRecorder, processes: dict[int, int]) -> None:
        """`processes` has the pid of each thread whose process the log shows."""
        if any(frame.thread not in processes for frame in self._frames):
            processes = {}  # or the threads of one process would seem to have different descriptors
        connections = _connections(sorted(self._frames, key=lambda frame: frame.first), processes)
        if connections and len(self._frames) > _MAX_FRAMES:
            self._out.warn(f"ORC's calls are not drawn: the log has over {_MAX_FRAMES:,} message headers")
            return
        mixed = {each.home for each in connections if not each.is_consistent()}
        drawing = Drawing(self._out, [recorder])
        for connection in connections:
            if connection.home in mixed:
                self._out.warn(
                    f"ORC's calls are not drawn: the log mixes connections, or lacks part of one; {_RECIPE}"
                )
            elif not all(connection.sent_by(side) for side in Side):
                self._out.note(
                    f"ORC's calls are not drawn: the log has only the executor's messages; {_RECIPE}"
                )
            else:
                ties = Ties()
                for lines in connection.lines(self._out):
                    drawing.take(lines if recorder.clock.order_only else ties.broken(lines))
                drawing.end_connection()
        drawing.finish()


def _unescaped(printed: str) -> bytes:
    def byte(found: re.Match[bytes]) -> bytes:
        if found[3]:
            return _LETTERS.get(found[3], found[3])
        return bytes([int(found[1], 16) if found[1] else int(found[2], 8)])

    return _ESCAPE.sub(byte, printed.encode())


def _header(data: bytes) -> tuple[Opcode, int, int, int] | None:
    """The opcode, the seqno, the tag and the size of the payload."""
    if len(data) != _HEADER.size:
        return None
    size, opcode, seqno, tag = _HEADER.unpack(data)
    if not _HEADER.size <= size < 2**32 or opcode > max(Opcode) or seqno >= 2**32 or tag >= 2**63:
        return None
    return Opcode(opcode), seqno, tag, size - _HEADER.size


def _symbols(payload: bytes) -> dict[str, int]:
    """Each name in a Setup's payload, with the 64 bits that follow it."""
    symbols = {}
    for found in _TEXT_START.finditer(payload, 1):
        start = found.start() + 8
        stop = start + payload[found.start()]
        if stop + 8 <= len(payload) and re.fullmatch(rb"[\w.$]+", payload[start:stop]):
            symbols[payload[start:stop].decode()] = int.from_bytes(payload[stop : stop + 8], "little")
    return symbols


# Connections
#
# A connection has four ends: each side writes to one and reads from another. A log may show only some.


class _End(NamedTuple):
    process: int
    descriptor: int
    is_written: bool


class _Message(NamedTuple):
    """What a line of ORC's own log would say."""

    time: int
    line: int
    timing: int
    tid: int
    what: int
    side: int
    sends: int
    seqno: int
    tag: int
    size: int
    name: str


@define(eq=False)
class _Connection:
    setup: _Frame
    home: _End
    """Where its Setup was first seen."""
    symbols: dict[str, int]
    ends: dict[tuple[Side, bool], _End] = Factory(dict)
    frames: dict[tuple[Side, bool], list[_Frame]] = Factory(dict)
    """Both are by the side, and by whether it writes there."""
    is_ambiguous: bool = False
    """One of its ends may as well be another connection's."""

    def may_have(self, side: Side, end: _End, frame: _Frame) -> bool:
        """Whether an end that has not been seen yet may be this side's."""
        if (side, end.is_written) in self.ends:
            return False
        other = self.ends.get((side, not end.is_written))
        if other and UNKNOWN not in (other.process, end.process) and other.process != end.process:
            return False
        if frame.opcode == Opcode.SETUP:
            return frame.payload == self.setup.payload
        return frame.tag in self.symbols.values() or self._is_cut()

    def _is_cut(self) -> bool:
        return len(self.setup.payload) < self.setup.size

    def sent_by(self, side: Side) -> list[_Frame]:
        return self.frames.get((side, True)) or self.frames.get((Side(1 - side), False), [])

    def is_consistent(self) -> bool:
        """Each side counts its calls from 0. Two connections on what looks like one descriptor do not."""
        for frames in self.frames.values():
            seqnos = [frame.seqno for frame in frames if frame.opcode == Opcode.CALL]
            if len(set(seqnos)) < len(seqnos) or (seqnos and seqnos[0] > _SEQNO_SLACK):
                return False
        return not self.is_ambiguous

    def lines(self, out: Recorder) -> Iterator[Lines]:
        messages = [message for side in Side for message in self._messages_from(side, out)]
        messages.sort(key=lambda each: (each.time, each.line, not each.sends))
        payload = self.setup.payload
        described = [f"Triple: {payload[8 : 8 + payload[0]].decode(errors='replace')}"]
        described += [f"{name}: {address:#x}" for name, address in self.symbols.items()]
        messages[1:1] = [messages[0]._replace(what=What.SETUP_LINE, sends=0, name=each) for each in described]
        if self._is_cut():
            out.note(f"the log has only the start of ORC's Setup, which names the calls; {_RECIPE}")
        for start in range(0, len(messages), _BATCH):
            *columns, names = zip(*messages[start : start + _BATCH], strict=True)
            more: dict[str, Ints] = dict(zip(_Message._fields, map(np.array, columns), strict=False))
            line, time, timing = (more.pop(key) for key in ("line", "time", "timing"))
            yield Lines(arrays.strings(names), line, time, timing, more).having(clock=np.zeros_like(line))

    def _messages_from(self, sender: Side, out: Recorder) -> Iterator[_Message]:
        """Each message as it was sent and as it was handled, for those of the sides that were traced."""
        receiver, traced = Side(1 - sender), {side for side, _ in self.ends}
        writes, reads = self.frames.get((sender, True), []), self.frames.get((receiver, False), [])
        if len(traced) == 2 and not (writes and reads):
            out.note("only one end of each ORC message was traced, and the other is drawn at that one's time")
        for frame in writes or reads if sender in traced else ():
            yield _message(frame, sender, True, frame.first)
        sent = {(frame.opcode, frame.seqno): frame.first for frame in writes}
        for frame in reads or writes if receiver in traced else ():
            # A read's end is worked out from its duration, and may come out a little early.
            time = sent.get((frame.opcode, frame.seqno), frame.last).time
            yield _message(frame, receiver, False, frame.last._replace(time=max(time, frame.last.time)))


def _message(frame: _Frame, side: Side, sends: bool, moment: _Moment) -> _Message:
    is_seen = frame.is_written == sends
    timing = Timing.BOUNDED if not is_seen and frame.timing != Timing.ORDINAL else frame.timing
    tid = frame.thread if is_seen and frame.thread else UNKNOWN
    name = hex(frame.tag) if frame.opcode == Opcode.CALL else frame.opcode.name.title()
    what = _WHAT.get(frame.opcode, What.OTHER_MESSAGE)
    return _Message(*moment, timing, tid, what, side, int(sends), frame.seqno, frame.tag, frame.size, name)


def _connections(frames: list[_Frame], processes: dict[int, int]) -> list[_Connection]:
    """The executor's messages begin with the Setup. So an end that begins otherwise has the controller's."""
    connections: list[_Connection] = []
    known: dict[_End, tuple[_Connection, Side]] = {}
    for frame in frames:
        end = _End(processes.get(frame.thread, UNKNOWN), frame.descriptor, frame.is_written)
        is_setup = frame.opcode == Opcode.SETUP
        if is_setup and end in known:  # its descriptors serve a new connection
            for old in known[end][0].ends.values():
                del known[old]
        if end not in known:
            side = Side.EXECUTOR if is_setup == end.is_written else Side.CONTROLLER
            living = dict.fromkeys(connection for connection, _ in known.values())
            fitting = [each for each in living if each.may_have(side, end, frame)]
            if is_setup and (end.is_written or not fitting):
                connections += (fitting := [_Connection(frame, end, _symbols(frame.payload))])
            if not fitting or not (is_setup or frame.opcode == Opcode.CALL):
                continue
            for each in fitting:
                each.is_ambiguous |= len(fitting) > 1
            known[end], fitting[-1].ends[side, end.is_written] = (fitting[-1], side), end
        connection, side = known[end]
        connection.frames.setdefault((side, end.is_written), []).append(frame)
    return connections
