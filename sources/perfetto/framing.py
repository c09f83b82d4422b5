"""Cuts a trace into runs of whole packets, with compressed ones expanded in their place."""

import io
import re
from collections.abc import Iterator
from typing import BinaryIO

import numpy as np
import pyarrow as pa
from attrs import frozen
from zlib_ng import zlib_ng

from .. import limits
from ..unpacking import DAMAGE_ERRORS
from . import varints, wire
from .schema import Packet
from .wire import Spans

RUN_BYTES = 2**20
_PACKET_TAG = 0x0A
_COMPRESSED = {Packet.COMPRESSED_PACKETS: b"\x92\x03", Packet.ZSTD_COMPRESSED_PACKETS: b"\xaa\x08"}
_MAX_NESTING = 3
_PROOF_PACKETS = 4
_PROOF_BYTES = 2**20


@frozen(eq=False)
class Run:
    packets: Spans
    offset: int
    """Where in the file it starts, or the compressed packet that it came from."""
    damage: int
    """How many gaps came before it. Whatever a gap swallowed may have changed the state of any sequence."""


class TooLargeError(Exception):
    """The trace passes one of `limits`."""


class Framing:
    def __init__(self, stream: BinaryIO) -> None:
        self._stream = stream
        self._offset = 0
        self._expanded = 0
        self.gaps: list[int] = []
        """Where bytes that are no packet were passed over."""
        self.cut_at: int | None = None

    def runs(self) -> Iterator[Run]:
        for packets in self._framed(self._stream, outermost=True):
            yield from self._expand(packets, _MAX_NESTING)

    def _framed(self, stream: BinaryIO, outermost: bool) -> Iterator[Spans]:
        data, offset, used, ended = b"", 0, 0, False
        while data or not ended:
            if not ended and (not used or len(data) < RUN_BYTES // 2):
                more = stream.read(max(RUN_BYTES, len(data)))
                data, ended = data + more, not more
            self._offset = offset if outermost else self._offset
            starts, ends, unfinished = _frames(data)
            used = ends[-1] if ends else 0
            if used:
                yield Spans(varints.padded(data[:used]), np.array(starts), np.array(ends))
            elif data and (ended or not unfinished):
                used = _next_sound_packet(data, ended)
                if used == len(data) and unfinished and outermost:
                    self.cut_at = offset
                    yield from self._framed(io.BytesIO(_salvaged(data)), outermost=False)
                elif self.cut_at is None:
                    self.gaps.append(self._offset)
            data, offset = data[used:], offset + used

    def _expand(self, packets: Spans, levels_left: int) -> Iterator[Run]:
        compressed = _compressed(packets)
        if not compressed:
            yield Run(packets, self._offset, len(self.gaps))
            return
        # Compressed packets are small, and columns want many rows, so neighbours are expanded together.
        parts: list[bytes] = []
        size = position = 0
        for row, number, packed in compressed:
            plain, whole = _decompress(number, packed) if levels_left else (b"", False)
            self._count_expansion(len(plain), int(packets.end[row]))
            parts += [packets.data[position : packets.end[row - 1] if row else 0].tobytes(), plain]
            size, position = size + len(plain), int(packets.end[row])
            if not whole:
                # A decoder may produce anything before it notices damage.
                parts.pop()
            if size >= RUN_BYTES or not whole:
                yield from self._reframed(parts, levels_left)
                parts, size = [], 0
            if not whole:
                self.gaps.append(self._offset + int(packets.start[row]))
        parts.append(packets.data[position : packets.end[-1]].tobytes())
        yield from self._reframed(parts, levels_left)

    def _reframed(self, parts: list[bytes], levels_left: int) -> Iterator[Run]:
        for packets in self._framed(io.BytesIO(b"".join(parts)), outermost=False):
            yield from self._expand(packets, levels_left - 1)

    def _count_expansion(self, size: int, position: int) -> None:
        self._expanded += size
        if limits.expands_too_far(self._expanded, self._offset + position):
            raise TooLargeError(f"its packets unpack to over {limits.MAX_EXPANSION} times their size")


def starts_a_trace(head: bytes) -> bool:
    """Other protobuf files, and text after an empty line, may also begin like a packet."""
    starts, ends, unfinished = _frames(head, stop=2**13)
    packets = [wire.fields_of(head, start, end) for start, end in zip(starts, ends, strict=True)]
    if None in packets[:_PROOF_PACKETS] or not (unfinished or len(packets) >= _PROOF_PACKETS):
        return False
    tags = [{field[0] for field in fields} for fields in packets if fields]
    if any(_is_telling(own) for own in tags):
        return not head[:256].isascii() or min(head[:256]) < 9
    # The first packet may be longer than the head.
    salvaged = _salvaged(head[ends[-1] if ends else 0 :])
    return bool(salvaged) and starts_a_trace(salvaged[: len(head) // 2])


def _is_telling(tags: set[int]) -> bool:
    """A service or an SDK stamps every packet with its sequence. Old and made-up ones may lack that."""
    contents = {tag >> 3 for tag in tags if tag & 7 == wire.DELIMITED}
    if len(contents - {Packet.INTERNED_DATA, Packet.TRACE_PACKET_DEFAULTS}) > 1:
        return False
    has_envelope = not tags.isdisjoint(
        number << 3 for number in (Packet.SEQUENCE_ID, Packet.TRUSTED_UID, Packet.TIMESTAMP)
    )
    return (has_envelope and bool(contents)) or not contents.isdisjoint(
        [Packet.TRACK_DESCRIPTOR, *_COMPRESSED]
    )


def _frames(data: bytes, position: int = 0, stop: int | None = None) -> tuple[list[int], list[int], bool]:
    """The whole packets from a position on, and whether what follows them may be the start of another."""
    starts: list[int] = []
    ends: list[int] = []
    stop, unfinished = len(data) if stop is None else min(stop, len(data)), True
    try:
        while position < stop:
            if data[position] != _PACKET_TAG:
                unfinished = False
                break
            size, start = data[position + 1], position + 2
            if size > 0x7F:
                size, start = varints.read_one(data, position + 1)
                if not 0 <= size <= limits.MAX_RECORD_BYTES:
                    unfinished = False
                    break
            position = start + size
            starts.append(start)
            ends.append(position)
    except IndexError:
        pass
    if ends and ends[-1] > len(data):
        del starts[-1], ends[-1]
    return starts, ends, unfinished


def _next_sound_packet(data: bytes, ended: bool) -> int:
    """Where to go on after damage: at a few well-formed packets in a row."""
    for match in re.compile(rb"\n").finditer(data, 1):
        position = match.start()
        for _ in range(_PROOF_PACKETS):
            starts, ends, _ = _frames(data, position, position + 1)
            if not ends or ends[0] - starts[0] > _PROOF_BYTES or not _is_sound(data, starts[0], ends[0]):
                break
            position = ends[0]
            if ended and position == len(data):
                return match.start()
        else:
            return match.start()
    return len(data)


def _is_sound(data: bytes, start: int, end: int) -> bool:
    return _is_telling({field[0] for field in wire.fields_of(data, start, end) or ()})


def _compressed(packets: Spans) -> list[tuple[int, int, bytes]]:
    """The row, the field number and the content of each compressed packet."""
    data, suspects = packets.data, np.zeros(len(packets) + 1, bool)
    for first, second in _COMPRESSED.values():
        found = np.flatnonzero(data == first)
        suspects[np.searchsorted(packets.end, found[data[found + 1] == second], side="right")] = True
    rows = np.flatnonzero(suspects[:-1])
    fields = wire.scan(packets[rows])
    found_packets: dict[int, tuple[int, int, bytes]] = {}
    for number in _COMPRESSED:
        owners, contents = fields.messages(number)
        found_packets |= {
            row: (row, number, contents.bytes_at(i)) for i, row in enumerate(rows[owners].tolist())
        }
    return sorted(found_packets.values())


def _decompress(number: int, packed: bytes) -> tuple[bytes, bool]:
    """As much as can be had, and whether that is all."""
    try:
        if number == Packet.COMPRESSED_PACKETS:
            inflater = zlib_ng.decompressobj(wbits=32 + 15)
            plain, whole = inflater.decompress(packed, limits.MAX_RECORD_BYTES + 1), inflater.eof
        else:
            with pa.CompressedInputStream(pa.BufferReader(packed), "zstd") as stream:
                pieces = zip(
                    range(limits.MAX_RECORD_BYTES // 2**20 + 1),
                    iter(lambda: stream.read(2**20), b""),
                    strict=False,
                )
                plain, whole = b"".join(piece for _, piece in pieces), True
    except DAMAGE_ERRORS:
        return b"", False
    if len(plain) > limits.MAX_RECORD_BYTES:
        raise TooLargeError(f"a packet unpacks to over {limits.MAX_RECORD_BYTES >> 20} MiB")
    return plain, whole


def _salvaged(tail: bytes) -> bytes:
    """What the file's last packet holds, if it is a compressed one that was cut short."""
    try:
        position = varints.read_one(tail, 1)[1]
        while not tail.startswith(_COMPRESSED[Packet.COMPRESSED_PACKETS], position):
            tag, position = varints.read_one(tail, position)
            if tag & 7 != wire.VARINT:
                return b""
            position = varints.read_one(tail, position)[1]
        return _decompress(Packet.COMPRESSED_PACKETS, tail[varints.read_one(tail, position + 2)[1] :])[0]
    except IndexError:
        return b""


def has_compressed_packets(head: bytes) -> bool:
    starts, ends, _ = _frames(head)
    whole = Spans(varints.padded(head), np.array(starts, np.int64), np.array(ends, np.int64))
    return bool(_compressed(whole) or _salvaged(head[ends[-1] if ends else 0 :]))
