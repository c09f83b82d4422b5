"""Cuts a trace into blocks of whole packets, with compressed ones expanded in their place.

A trace is packets end to end, each with a tag and a length and nothing else to mark it. So after damaged
bytes, reading goes on only where several plausible packets follow each other.
"""

import io
import re
from collections.abc import Iterator
from typing import Any, BinaryIO

import numpy as np
import pyarrow as pa
from attrs import frozen
from zlib_ng import zlib_ng

from tracemerge.timeline.errors import LimitError
from tracemerge.timeline.wire import decoding, wire
from tracemerge.timeline.wire.decoding import Spans
from tracemerge.timeline.wire.perfetto_schema import TRACE_PACKET, Packet

from ..common import limits
from ..common.holes import HOLE
from ..common.unpacking import DAMAGE_ERRORS
from .protos import pb

BLOCK_BYTES = 2**21
(_PACKET_TAG,) = wire.tag(TRACE_PACKET, wire.DELIMITED)
_COMPRESSED = {
    number: wire.tag(number, wire.DELIMITED)
    for number in (Packet.COMPRESSED_PACKETS, Packet.ZSTD_COMPRESSED_PACKETS)
}
_MAX_NESTING = 3
_PACKET_COST = 16  # added to each packet's size in the limit on expansion, since empty ones take time too
_SEARCHED_BYTES = 2**23  # how far to look for packets at once, so that a huge one needs little memory
_PROBED_BYTES = 2**13
_PROOF_PACKETS = 4
_PROOF_BYTES = 2**20
_MAX_DEPTH = 100  # protobuf parses nothing deeper


@frozen(eq=False)
class Block:
    packets: Spans
    offset: int
    """Where in the file it starts, or the compressed packet that it came from."""
    damage: int
    """How many gaps came before it. Whatever a gap swallowed may have changed the state of any sequence."""


class Framing:
    """After `blocks` has ended, its attributes tell of the damage that was met."""

    def __init__(self, stream: BinaryIO, file_bytes: int = 0) -> None:
        self._stream, self._file_bytes = stream, file_bytes
        self._offset = 0
        self._expanded = 0
        self.gaps: list[int] = []
        """Where bytes that are no packet were passed over."""
        self.spoiled = 0
        """How many packets ended within a hole of zeros."""
        self.cut_at: int | None = None

    def blocks(self) -> Iterator[Block]:
        for packets in self._framed(self._stream, outermost=True):
            yield from self._expand(packets, _MAX_NESTING)

    def _framed(self, stream: BinaryIO, outermost: bool) -> Iterator[Spans]:
        """The packets of the file, or of what compressed packets held, about `BLOCK_BYTES` at a time."""
        data, offset, used, ended = b"", 0, 0, False
        while data or not ended:
            if not ended and (not used or len(data) < BLOCK_BYTES // 2):
                more = stream.read(max(BLOCK_BYTES, len(data)))
                data, ended = data + more, not more
            self._offset = offset if outermost else self._offset
            packets, used = _whole_packets(data)
            unfinished = _packet_bounds(data, 0) is not None
            if used and data[used - 1 : used + 1] == b"\0\0":
                yield from self._before_hole(packets)
            elif used:
                yield packets
            elif data and (ended or not unfinished):
                used = _resume_position(data, ended)
                if used == len(data) and unfinished and outermost:
                    self.cut_at = offset
                    yield from self._framed(io.BytesIO(_unpack_cut_packet(data)), outermost=False)
                elif self.cut_at is None:
                    self.gaps.append(self._offset)
            data, offset = data[used:], offset + used

    def _before_hole(self, packets: Spans) -> Iterator[Spans]:
        """All but the last packet. That ends in a hole of zeros, which may have replaced its last values."""
        if len(packets) > 1:
            yield packets[:-1]
        self.spoiled += 1
        start = int(packets.end[-2]) if len(packets) > 1 else 0
        salvaged = _unpack_cut_packet(packets.data[start : packets.end[-1]].tobytes().rstrip(b"\0"))
        yield from self._framed(io.BytesIO(salvaged), outermost=False)

    def _expand(self, packets: Spans, levels_left: int) -> Iterator[Block]:
        _check_value_counts(packets)
        compressed = _compressed(packets)
        if not compressed:
            yield Block(packets, self._offset, len(self.gaps))
            return
        # Compressed packets are small, and columns want many rows, so neighbours are expanded together.
        parts: list[bytes] = []
        size = position = 0
        for row, number, packed in compressed:
            plain, whole = _decompress(number, packed) if levels_left else (b"", False)
            self._count_expansion(len(plain))
            parts += [packets.data[position : packets.end[row - 1] if row else 0].tobytes(), plain]
            size, position = size + len(plain), int(packets.end[row])
            if not whole:
                # A decoder may produce anything before it notices damage.
                parts.pop()
            # The next one might not fit in the block, and a small rest would take almost as long as a whole.
            if size + len(plain) >= BLOCK_BYTES or not whole:
                yield from self._reframed(parts, levels_left)
                parts, size = [], 0
            if not whole:
                self.gaps.append(self._offset + int(packets.start[row]))
        parts.append(packets.data[position : packets.end[-1]].tobytes())
        yield from self._reframed(parts, levels_left)

    def _reframed(self, parts: list[bytes], levels_left: int) -> Iterator[Block]:
        for packets in self._framed(io.BytesIO(b"".join(parts)), outermost=False):
            self._count_expansion(_PACKET_COST * len(packets))
            yield from self._expand(packets, levels_left - 1)

    def _count_expansion(self, size: int) -> None:
        self._expanded += size
        limits.check_expansion(self._expanded, self._file_bytes)


def starts_a_trace(head: bytes) -> bool:
    """One packet is no proof: other protobuf files, and text after an empty line, begin alike."""
    if HOLE.match(head):
        rest = head[_resume_position(head, ended=False) :]
        return bool(rest) and starts_a_trace(rest)
    if (hole := HOLE.search(head)) and starts_a_trace(head[: hole.start()]):
        return True
    whole, used = _whole_packets(head)
    early = whole[: np.searchsorted(whole.end, _PROBED_BYTES) + 1]
    used = int(early.end[-1]) if used else 0
    unfinished = used >= _PROBED_BYTES or _packet_bounds(head, used) is not None
    packets = [
        wire.fields_of(head, *span) for span in zip(early.start.tolist(), early.end.tolist(), strict=True)
    ]
    if None in packets[:_PROOF_PACKETS] or not (unfinished or len(packets) >= _PROOF_PACKETS):
        return False
    tags = [{field[0] for field in fields} for fields in packets if fields]
    if any(_looks_like_a_packet(own) for own in tags):
        return not head[:256].isascii() or min(head[:256]) < 9
    # The first packet may be longer than the head.
    salvaged = _unpack_cut_packet(head[used:])
    return bool(salvaged) and starts_a_trace(salvaged[: len(head) // 2])


def _looks_like_a_packet(tags: set[int]) -> bool:
    """True for at most one kind of content, with a sequence, a user or a time beside it.

    Old and hand-written traces may lack those, so a track descriptor or compressed packets count alone.
    """
    contents = {tag >> 3 for tag in tags if tag & 7 == wire.DELIMITED}
    if len(contents - {Packet.INTERNED_DATA, Packet.TRACE_PACKET_DEFAULTS}) > 1:
        return False
    has_envelope = not tags.isdisjoint(
        number << 3 for number in (Packet.SEQUENCE_ID, Packet.TRUSTED_UID, Packet.TIMESTAMP)
    )
    return (has_envelope and bool(contents)) or not contents.isdisjoint(
        [Packet.TRACK_DESCRIPTOR, *_COMPRESSED]
    )


def _whole_packets(data: bytes) -> tuple[Spans, int]:
    """The whole packets that the data begins with, in a buffer of their own, and how many bytes they take."""
    packets = decoding.leading_run(data, _PACKET_TAG, _SEARCHED_BYTES, limits.MAX_RECORD_BYTES)
    used = int(packets.end.max(initial=0))
    return Spans(decoding.padded(packets.data[:used]), packets.start, packets.end), used


def _packet_bounds(data: bytes, position: int) -> tuple[int, int] | None:
    """The start and end of a packet's content, which may lie beyond the data; None if it is no packet."""
    try:
        if data[position] != _PACKET_TAG:
            return None
        size, start = wire.read_varint(data, position + 1)
    except IndexError:
        return len(data) + 1, len(data) + 1
    return (start, start + size) if 0 <= size <= limits.MAX_RECORD_BYTES else None


def _resume_position(data: bytes, ended: bool) -> int:
    """Where to go on after damage: at the first of a few plausible packets in a row."""
    for match in re.compile(rb"\n").finditer(data, 1):
        position = match.start()
        for _ in range(_PROOF_PACKETS):
            frame = _packet_bounds(data, position)
            if frame is None or not _is_plausible(data, *frame):
                break
            position = frame[1]
            if ended and position == len(data):
                return match.start()
        else:
            return match.start()
    return len(data)


def _is_plausible(data: bytes, start: int, end: int) -> bool:
    if end > min(len(data), start + _PROOF_BYTES):
        return False
    return _looks_like_a_packet({field[0] for field in wire.fields_of(data, start, end) or ()})


def _compressed(packets: Spans) -> list[tuple[int, int, bytes]]:
    """The row, the field number and the content of each compressed packet."""
    data, suspects = packets.data, np.zeros(len(packets) + 1, bool)
    for first, second in _COMPRESSED.values():
        found = np.flatnonzero(data == first)
        suspects[np.searchsorted(packets.end, found[data[found + 1] == second], side="right")] = True
    rows = np.flatnonzero(suspects[:-1])
    fields = decoding.scan(packets[rows])
    found_packets: dict[int, tuple[int, int, bytes]] = {}
    for number in _COMPRESSED:
        owners, contents = fields.messages(number)
        found_packets |= {
            row: (row, number, contents.bytes_at(i)) for i, row in enumerate(rows[owners].tolist())
        }
    return sorted(found_packets.values())


def _decompress(number: int, packed: bytes) -> tuple[bytes, bool]:
    """As much as can be unpacked, and whether that is all."""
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
        raise LimitError(f"a packet unpacks to over {limits.MAX_RECORD_BYTES >> 20} MiB")
    return plain, whole


def _unpack_cut_packet(tail: bytes) -> bytes:
    """The packets in a compressed packet that was cut short. Empty for any other kind of packet."""
    try:
        position = wire.read_varint(tail, 1)[1]
        while not tail.startswith(_COMPRESSED[Packet.COMPRESSED_PACKETS], position):
            tag, position = wire.read_varint(tail, position)
            if tag & 7 != wire.VARINT:
                return b""
            position = wire.read_varint(tail, position)[1]
        return _decompress(Packet.COMPRESSED_PACKETS, tail[wire.read_varint(tail, position + 2)[1] :])[0]
    except IndexError:
        return b""


def has_compressed_packets(head: bytes) -> bool:
    whole, used = _whole_packets(head)
    return bool(_compressed(whole) or _unpack_cut_packet(head[used:]))


def _check_value_counts(packets: Spans) -> None:
    """Refuses a packet of too many values, which would take a hundred times its size once decoded."""
    for row in np.flatnonzero(packets.end - packets.start > limits.MAX_RECORD_VALUES).tolist():
        packet = packets.bytes_at(row)
        _count_values(packet, 0, len(packet), pb.TracePacket.DESCRIPTOR, 0, _MAX_DEPTH)


def _count_values(data: bytes, start: int, stop: int, schema: Any, count: int, levels_left: int) -> int:
    """`count` and the values of one message. Only its schema tells a text from a message or a packed list."""
    for tag, size, _, end in wire.fields_of(data, start, stop, limits.MAX_RECORD_VALUES + 1 - count) or ():
        count += 1
        field = schema.fields_by_number.get(tag >> 3) if tag & 7 == wire.DELIMITED else None
        if field and field.message_type and size and levels_left:
            count = _count_values(data, end - size, end, field.message_type, count, levels_left - 1)
        elif field and field.type not in (field.TYPE_STRING, field.TYPE_BYTES, field.TYPE_MESSAGE):
            count += size
    limits.check_values(count)
    return count
