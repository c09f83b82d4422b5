"""Bytes to lines of valid UTF-8, free of colour codes and line ends."""

import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import BinaryIO, NamedTuple

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tracemerge.timeline import arrays

from .. import holes
from ..input import valid_utf8
from . import text

BLOCK_BYTES = 2**20
GATHERED_BYTES, GATHERED_LINES = 3 * 2**20, 2**15
MAX_LINE_BYTES = 2**20
# A call's name is at one end of its line and its result at the other, so a long line loses its middle.
_KEPT_AT_EACH_END = 2**12
_NO_BREAK_SPACE = "\xa0".encode()  # in text that was copied from a web page
_GAP = " … ".encode()

# The escape character as it is written, and as consoles, pagers and journals show it.
_ESCAPES = ("\x1b", "←", "␛", "^[", "#033")
# Colours, and the cursor's moves with which progress bars are redrawn.
_CODE = rb"\[\??[0-9;]{0,32}[mA-HJKhl]"
# Links and window titles, a change of character set, and a bar's backspaces.
_OTHER_CODES = re.compile(rb"\x1b\][^\x07\x1b\n]{0,2048}+(?:\x07|\x1b\\)|\x1b\(B|\x08++")

HOLE = "\0" * 8
"""Ends the line that a hole of zeros began in. What follows the hole is a line of its own."""


class Block(NamedTuple):
    lines: pa.StringArray
    shortened: bool = False
    """Its first line was too long."""
    unended: bool = False
    """It is one last line with no line end."""


def blocks(stream: BinaryIO) -> Iterator[Block]:
    """The stream's lines, about a megabyte at a time."""
    started, shortened = b"", False
    for piece in pieces(stream, BLOCK_BYTES):
        first, newline, rest = piece.partition(b"\n")
        started += first
        if shortened or len(started) > MAX_LINE_BYTES:
            started, shortened = started[:_KEPT_AT_EACH_END] + _GAP + started[-_KEPT_AT_EACH_END:], True
        if newline:
            end = rest.rfind(b"\n") + 1
            yield Block(split(b"".join((started, newline, rest[:end]))), shortened)
            started, shortened = rest[end:], False
    if started:
        yield Block(split(started + b"\n"), shortened, unended=True)


def around_holes(blocks: Iterable[Block], out: holes.Listener) -> Iterator[Block]:
    """Reports holes of zeros, and empties the lines that they cut short."""
    count, is_reported = 0, False
    for block in blocks:
        if (is_stump := text.ends_with(block.lines, HOLE)).any():
            place = f"line {count + int(is_stump.argmax()) + 1}"
            if not is_reported:
                holes.report(out, place)
            is_reported = True
            out.skip("line cut short", int((text.lengths(block.lines)[is_stump] > len(HOLE)).sum()), place)
            block = block._replace(lines=text.blanked(block.lines, is_stump))
        count += len(block.lines)
        yield block


def gathered(blocks: Iterable[Block]) -> Iterator[Block]:
    """Joins small blocks. A pattern is compiled anew for each block, and larger ones repeat more shapes."""
    parts: list[Block] = []
    for block in blocks:
        size, count = sum(part.lines.nbytes for part in parts), sum(len(part.lines) for part in parts)
        is_full = size >= GATHERED_BYTES or count >= GATHERED_LINES
        if parts and (is_full or block.shortened or block.unended):
            yield _joined(parts)
            parts = []
        parts.append(block)
    if parts:
        yield _joined(parts)


def _joined(parts: list[Block]) -> Block:
    return parts[0]._replace(lines=pa.concat_arrays([part.lines for part in parts]))


def pieces(stream: BinaryIO, size: int) -> Iterator[bytes]:
    """The bytes, with `HOLE` for each hole. A bare carriage return ends a line only if nothing else does."""
    bare_returns = None
    for piece in _with_holes_marked(stream, size):
        if bare_returns is None:
            bare_returns = b"\n" not in piece and b"\r" in piece[:-1]
        yield piece.replace(b"\r", b"\n") if bare_returns else piece


def _with_holes_marked(stream: BinaryIO, size: int) -> Iterator[bytes]:
    mark, zeros, is_first = f"{HOLE}\n".encode(), b"", True
    while piece := stream.read(size):
        if zeros or b"\0" in piece:
            # The zeros at the end may go on in the next piece.
            whole = zeros + piece
            piece = whole.rstrip(b"\0")
            zeros = whole[len(piece) : len(piece) + len(HOLE)]
            piece = holes.HOLE.sub(mark, piece)
            if is_first and not piece.startswith(mark):  # a serial console leaves a few
                piece = piece.lstrip(b"\0")
        if piece:
            is_first = False
            yield piece
    if zeros:
        yield mark


def split(data: bytes) -> pa.StringArray:
    """The lines that end within the data."""
    data = plain(data)
    stops = np.flatnonzero(np.frombuffer(data, np.uint8) == ord("\n")) + 1
    return pc.ascii_rtrim_whitespace(arrays.binary_from(np.append(0, stops), data).view(pa.string()))


def plain(data: bytes) -> bytes:
    """Valid UTF-8, with no terminal codes and no JSON around the lines."""
    if is_json_log(data):
        data = b"\n".join(map(_unwrapped, data.split(b"\n")))
    if not data.isascii():
        data = valid_utf8(data).replace(_NO_BREAK_SPACE, b" ")
    for escape in map(str.encode, _ESCAPES):
        if escape[:1] in data:
            data = re.sub(re.escape(escape) + _CODE, b"", data)
    return _OTHER_CODES.sub(b"", data) if b"\x1b" in data or b"\x08" in data else data


# Logs that a collector wrapped in JSON, one object a line, are turned into that collector's plain form.


_JOURNAL_KEY, _DOCKER_START = b'"__REALTIME_TIMESTAMP"', b'{"log":"'


class _Entry(msgspec.Struct):
    """An entry of `journalctl -o json`, or of Docker's json-file driver."""

    realtime: int | None = msgspec.field(default=None, name="__REALTIME_TIMESTAMP")
    monotonic: int | None = msgspec.field(default=None, name="__MONOTONIC_TIMESTAMP")
    boot: str = msgspec.field(default="", name="_BOOT_ID")
    host: str = msgspec.field(default="-", name="_HOSTNAME")
    program: str = msgspec.field(default="-", name="SYSLOG_IDENTIFIER")
    pid: int | None = msgspec.field(default=None, name="_PID")
    # A message with a colour code in it is written as a list of bytes.
    message: str | list[int] | None = msgspec.field(default=None, name="MESSAGE")
    log: str = ""
    time: str = ""

    def plain(self) -> bytes:
        if self.realtime is None:
            return f"{self.time} {self.log.rstrip()}".encode()
        message = bytes(self.message) if isinstance(self.message, list) else (self.message or "").encode()
        writer = self.program.replace(" ", "_") + ("" if self.pid is None else f"[{self.pid}]")
        return (
            f"{self.realtime // 10**6}.{self.realtime % 10**6:06} {self.host} {writer}: ".encode() + message
        )


_DECODER = msgspec.json.Decoder(_Entry, strict=False)
_UNREADABLE = (ValueError, RecursionError, msgspec.DecodeError)


def is_json_log(data: bytes) -> bool:
    return data.startswith(_DOCKER_START) or (data.startswith(b"{") and _JOURNAL_KEY in data)


def _unwrapped(line: bytes) -> bytes:
    """What is not an entry stays as it is."""
    try:
        return _DECODER.decode(line).plain().replace(b"\n", b" ")
    except _UNREADABLE:
        return line


def journal_clock_readings(head: bytes) -> Iterator[tuple[int, int]]:
    """Realtime and monotonic nanoseconds that the journal read together, in the first boot that it holds."""
    boot = None
    for line in head.split(b"\n") if is_json_log(head) else ():
        with suppress(*_UNREADABLE):
            entry = _DECODER.decode(line)
            boot = entry.boot if boot is None else boot
            if entry.realtime is not None and entry.monotonic is not None and entry.boot == boot:
                yield entry.realtime * 1000, entry.monotonic * 1000
