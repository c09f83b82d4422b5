"""`xrt-smi --raw`: the ring's entries, with the tool's own messages and torn bytes in between."""

import re
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tracemerge.timeline import Coded, Recorder, arrays
from tracemerge.timeline.arrays import Ints

from ..common.input import Input
from . import detection
from .entries import CHUNK_ENTRIES, Chunk, Meaning
from .schema import STRIX_1_0, Schema, Versions, version_text

_HEADER_MAGIC, _FOOTER_MAGIC = 0xCA, 0xBA
STRIX_ENTRY_BYTES = 32
_MAX_ENTRY_BYTES = 16 + 8 * 255
BLOCK_BYTES = CHUNK_ENTRIES * STRIX_ENTRY_BYTES
# Enough to hold any entry or message that the end of a block cuts in two.
_HELD_BACK = 2 * _MAX_ENTRY_BYTES
_MESSAGE = re.compile(rb"(?<![ -~\t])[ -~\t]{8,}\r?\n")
# Product, schema, major and minor are all small.
_VERSION_WORD = rb"([\0-\x3f][\x01-\x09][\0-\x07][\0-\x07])(?=\Z|[\n -~]{8})"
_LEADING_VERSION = re.compile(rb"(?:\A|\n)" + _VERSION_WORD)
_LATER_VERSION = re.compile(rb"-{20}\r?\n" + _VERSION_WORD)
_UNFRAMED = re.compile(rb"(?s)(?:.{0,1024}?-{20}\r?\n)?\0\x01\0\0")


class RawDump:
    def __init__(self, file: Input, out: Recorder, versions: Versions) -> None:
        self._file, self._out = file, out
        head = file.head
        if detection.is_firmware_log(head):
            raise file.error("this is the firmware's log (--firmware-log), not its event trace")
        firsts = [starts[0] for starts, _ in (_strix_entries(head), _variable_entries(head)) if len(starts)]
        if not firsts and _UNFRAMED.match(head):
            raise file.error(
                f"format {version_text(STRIX_1_0.version or 0)} has no framing to find entries by; "
                "record it as text, without --raw"
            )
        word = _LEADING_VERSION.search(head[: min(firsts, default=0)])
        self._version = int.from_bytes(word[1], "little") if word else None
        if self._version:
            self._variable = self._version >> 24 > 0 or detection.varies_in_length(head)
        elif versions.demanded and versions.demanded.argument_bits is None:
            self._variable = True
        else:
            self._variable = detection.varies_in_length(head)
        self._schema = versions.schema_for(self._version, self._variable)
        if not self._version and self._schema is not versions.given and not self._variable:
            out.note("the dump states no format version, and is read as Strix 2.0")

    def chunks(self) -> Iterator[Chunk]:
        find = _variable_entries if self._variable else _strix_entries
        data, offset, total, more = b"", 0, 0, True
        with self._file.open() as stream:
            while more:
                block = stream.read(BLOCK_BYTES)
                data, more = data + block, len(block) == BLOCK_BYTES
                starts, ends = find(data)
                settled = len(data) - _HELD_BACK if more else len(data)
                starts, ends = starts[starts < settled], ends[starts < settled]
                edges = np.concatenate([[0], ends])
                for at in np.flatnonzero(starts != edges[:-1]).tolist():
                    self._between_entries(data[edges[at] : starts[at]], offset + int(edges[at]))
                if len(starts):
                    yield self._chunk(data, starts, ends)
                used, total = int(edges[-1]), total + len(starts)
                if more and settled - used > _HELD_BACK:
                    self._between_entries(data[used:settled], offset + used)
                    used = settled
                data, offset = data[used:], offset + used
        if not total:
            raise self._file.error(
                "holds no entry of an NPU trace; if a shell redirected it, record it again with --raw FILE"
            )
        self._after_entries(data, offset)

    def _chunk(self, data: bytes, starts: Ints, ends: Ints) -> Chunk:
        time, sequence = _numbers_at(data, starts + 8, "<u8"), _numbers_at(data, starts + 2, "<u2")
        return Chunk(time, sequence.astype(np.int64), _meanings(self._schema, data, starts + 16, ends - 8))

    def _between_entries(self, stray: bytes, offset: int) -> None:
        if (word := _LATER_VERSION.search(stray)) and self._schema.version:
            version = int.from_bytes(word[1], "little")
            if version != self._schema.version:
                raise self._file.error(
                    f"a dump in format {version_text(version)} follows one in another", f"byte {offset:,}"
                )
        rest, lines = _MESSAGE.subn(b"", _LEADING_VERSION.sub(b"\n", stray))
        self._out.tally("lines of xrt-smi's own text", lines)
        if rest.strip(b"\0\r\n \t"):
            size = len(rest.strip(b"\r\n"))
            self._out.skip("torn entry", -(-size // STRIX_ENTRY_BYTES), f"byte {offset:,}")
            self._out.tally("bytes that are no entry", size)

    def _after_entries(self, stray: bytes, offset: int) -> None:
        size = 16 + 8 * stray[1] if self._variable and len(stray) > 1 else STRIX_ENTRY_BYTES
        if stray.startswith(b"\xca") and len(stray) < size and not _MESSAGE.search(stray):
            self._out.skip("entry cut short", place=f"byte {offset:,}")
            self._out.cut(f"{self._file.name} ends inside an entry, at byte {offset:,}")
        else:
            self._between_entries(stray, offset)


def _meanings(schema: Schema, data: bytes, starts: Ints, ends: Ints) -> Coded[Meaning]:
    """Decodes what follows each entry's timestamp."""
    if bits := schema.argument_bits:
        words = Coded.from_integers(_numbers_at(data, starts, "<u8"))
        return words.map(lambda word: schema.decode(*divmod(word, 1 << bits)))
    return Coded.from_arrow(arrays.cut_out(np.frombuffer(data, np.uint8), starts, ends)).map(
        lambda body: schema.decode(
            int.from_bytes(body[:4], "little"), int.from_bytes(body[4:], "little"), 8 * len(body) - 32
        )
    )


# Finding entries at any offset, among any other bytes


def _numbers_at(data: bytes, offsets: Ints, dtype: str) -> NDArray[Any]:
    """The little-endian number at each offset, aligned or not."""
    count = max(0, len(data) - np.dtype(dtype).itemsize + 1)
    found: NDArray[Any] = np.ndarray(count, dtype, data, strides=(1,))[offsets]
    return found


def _strix_entries(data: bytes) -> tuple[Ints, Ints]:
    """The starts and ends of the entries whose two magics, two lengths and two sequences agree."""
    starts = np.flatnonzero(np.frombuffer(data, np.uint8)[: 1 - STRIX_ENTRY_BYTES] == _HEADER_MAGIC)
    header, footer = _numbers_at(data, starts, "<u4"), _numbers_at(data, starts + 28, "<u4")
    sequence = header >> 16
    sound = (
        (header & 0xFF00 == 0x0200) & (sequence != 0) & (footer == sequence | 2 << 16 | _FOOTER_MAGIC << 24)
    )
    return _disjoint(starts[sound], starts[sound] + STRIX_ENTRY_BYTES)


def _variable_entries(data: bytes) -> tuple[Ints, Ints]:
    """The same for NPU3, of whose footer only the magic is known.

    Two bytes agree by chance too often, so an entry must also have a header that ends in zeros, or be
    followed by another.
    """
    octets = np.frombuffer(data, np.uint8)
    starts = np.flatnonzero(octets[:-8] == _HEADER_MAGIC)
    ends = starts + 16 + 8 * octets[starts + 1].astype(np.int64)
    framed = (
        (ends <= len(data)) & (ends - starts >= 32) & (octets.take(ends - 1, mode="clip") == _FOOTER_MAGIC)
    )
    starts, ends = starts[framed], ends[framed]
    sound = (_numbers_at(data, starts + 4, "<u4") == 0) | arrays.find(starts, ends)[1]
    return _disjoint(starts[sound], ends[sound])


def _disjoint(starts: Ints, ends: Ints) -> tuple[Ints, Ints]:
    """Leaves out each candidate that begins inside an earlier entry. Few do, so a loop can settle them."""
    kept, reached = np.ones(len(starts), bool), 0
    for index in (np.flatnonzero(starts[1:] < np.maximum.accumulate(ends)[:-1]) + 1).tolist():
        if kept[index - 1]:
            reached = ends[index - 1]
        kept[index] = starts[index] >= reached
    return starts[kept], ends[kept]
