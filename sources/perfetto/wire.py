"""Protobuf's wire format, for many messages at once.

A message must be read field by field, since each field says where the next begins. But all messages can
take that step together, so a column of them costs one round of NumPy for each field of the longest.
"""

from collections.abc import Iterable
from typing import TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from attrs import frozen
from numpy.typing import NDArray

from tracemerge.timeline import arrays
from tracemerge.timeline.arrays import Ints, Mask

from . import varints
from .varints import Bytes

VARINT, FIXED64, DELIMITED, FIXED32 = 0, 1, 2, 5
_FIXED_SIZES = np.array([0, 8, 0, -1, -1, 4, -1, -1])
_TOO_FEW_FOR_COLUMNS = 40

# Columns: message, position in it, tag, value, start, end.
_Round: TypeAlias = tuple[Ints, ...]


@frozen(eq=False)
class Spans:
    """Runs of bytes in one padded buffer, in rising order."""

    data: Bytes
    start: Ints
    end: Ints

    @classmethod
    def of(cls, values: pa.BinaryArray) -> "Spans":
        offsets, data = arrays.binary_parts(values)
        return cls(varints.padded(data), offsets[:-1].astype(np.int64), offsets[1:].astype(np.int64))

    def __len__(self) -> int:
        return len(self.start)

    def __getitem__(self, rows: Ints | Mask) -> "Spans":
        return Spans(self.data, self.start[rows], self.end[rows])

    def bytes_at(self, row: int) -> bytes:
        return self.data[self.start[row] : self.end[row]].tobytes()

    def array(self) -> pa.BinaryArray:
        if not len(self):
            return arrays.empty_binaries(0)
        with_gaps = arrays.binary_from(np.stack([self.start, self.end], axis=1).ravel(), self.data)
        return with_gaps.take(arrays.to_arrow(np.arange(0, 2 * len(self), 2, dtype=np.int32)))


@frozen(eq=False)
class Fields:
    """Every field of some messages, in file order. A broken message has none."""

    spans: Spans
    """Each field with its tag."""
    owner: Ints
    tag: Ints
    value: Ints
    """The 64 bits of a number, or the size of a text or message."""
    broken: Mask
    """By message."""
    low_tags: frozenset[int]
    """The tags that occur, up to 4095. Most fields of a schema never do, and cost nothing to ask for."""

    def where(self, number: int, wire_type: int) -> Ints:
        tag = number << 3 | wire_type
        return np.flatnonzero(self.tag == tag) if min(tag, 4095) in self.low_tags else np.empty(0, np.int64)

    def among(self, numbers: Iterable[int]) -> Mask:
        """Which fields have one of these numbers, all below 511."""
        wanted = np.zeros(512, bool)
        wanted[list(numbers)] = True
        return wanted.take(self.tag >> 3, mode="clip")

    def owners_of(self, chosen: Ints | Mask) -> Mask:
        owners = np.zeros(len(self.broken), bool)
        owners[self.owner[chosen]] = True
        return owners

    def optional(self, number: int, wire_type: int = VARINT) -> tuple[Ints, Mask]:
        """A number of each message, or 0; and which messages have it."""
        at, values = self.where(number, wire_type), np.zeros(len(self.broken), np.int64)
        values[self.owner[at]] = self.value[at]
        return values, self.owners_of(at)

    def number(self, number: int) -> Ints:
        return self.optional(number)[0]

    def repeated(self, number: int, wire_type: int = VARINT) -> tuple[Ints, Ints]:
        """The message and the value of each item of a list of numbers, packed or not."""
        at = self.where(number, wire_type)
        owners, packed = self.messages(number)
        if not len(owners):
            return self.owner[at], self.value[at]
        counts, values = unpack(packed, wire_type)
        owners = np.concatenate([self.owner[at], np.repeat(owners, counts)])
        order = np.argsort(owners, kind="stable")
        return owners[order], np.concatenate([self.value[at], values])[order]

    def contents(self, at: Ints) -> Spans:
        end = self.spans.end[at]
        return Spans(self.spans.data, end - self.value[at], end)

    def messages(self, number: int) -> tuple[Ints, Spans]:
        """The message and the bytes of each text or submessage with this number."""
        at = self.where(number, DELIMITED)
        return self.owner[at], self.contents(at)

    def last_message(self, number: int) -> tuple[Ints, Spans]:
        """Like `messages`, for a field that should occur once."""
        owners, spans = self.messages(number)
        is_last = arrays.run_starts(owners[::-1])[::-1]
        return owners[is_last], spans[is_last]

    def text(self, number: int) -> pa.BinaryArray:
        """A text of each message, or an empty one."""
        owners, spans = self.last_message(number)
        return grouped(spans.array(), owners, len(self.broken))

    def joined(self, chosen: Mask) -> pa.BinaryArray:
        """Each message with only the chosen fields."""
        at = np.flatnonzero(chosen)
        return grouped(self.spans[at].array(), self.owner[at], len(self.broken))

    def replaced(self, changes: list[tuple[Ints, pa.BinaryArray]]) -> pa.BinaryArray:
        """Each message, with other bytes in place of the fields at some positions."""
        pieces, codes = [self.spans.array()], np.arange(len(self.tag))
        for at, fields in changes:
            codes[at] = sum(map(len, pieces)) + np.arange(len(at))
            pieces.append(fields)
        return grouped(pa.concat_arrays(pieces).take(arrays.to_arrow(codes)), self.owner, len(self.broken))


def scan(messages: Spans) -> Fields:
    data, broken = messages.data, np.zeros(len(messages), bool)
    owner = np.flatnonzero(messages.start < messages.end)
    start, limit = messages.start[owner], messages.end[owner]
    rounds: list[_Round] = []
    while len(owner) > _TOO_FEW_FOR_COLUMNS:
        tag, value, end, sound = _next_fields(data, start, limit)
        rounds.append((owner, np.full(len(owner), len(rounds)), tag, value, start, end))
        broken[owner[~sound]] = True
        going = np.flatnonzero(sound & (end < limit))
        owner, start, limit = owner[going], end[going], limit[going]
    rest: list[tuple[int, ...]] = []
    for message, first, stop in zip(owner.tolist(), start.tolist(), limit.tolist(), strict=True):
        fields = fields_of(data.data, first, stop)
        broken[message] = fields is None
        rest += [(message, position, *field) for position, field in enumerate(fields or (), len(rounds))]
    rounds.append(tuple(np.array(rest, np.int64).reshape(-1, 6).T))
    return _in_file_order(data, rounds, broken)


def _next_fields(data: Bytes, start: Ints, limit: Ints) -> tuple[Ints, Ints, Ints, Mask]:
    tag, after_tag = varints.read(data, start)
    value, end = varints.read(data, after_tag)
    wire_type = tag & 7
    size = value * (wire_type == DELIMITED)
    end += size
    sound = (tag >= 8) & (tag < 2**32) & (size >= 0) & (size < 2**31)
    if len(others := np.flatnonzero(wire_type & ~DELIMITED)):
        sizes = _FIXED_SIZES[wire_type[others]]
        value[others] = varints.words(data)[after_tag[others]].view(np.int64)
        end[others] = after_tag[others] + sizes
        sound[others] &= sizes > 0
    return tag, value, end, sound & (end <= limit)


def fields_of(data: bytes | memoryview, start: int, stop: int) -> list[tuple[int, int, int, int]] | None:
    """The tag, value, start and end of each field of one message; None if it is broken."""
    fields = []
    try:
        while start < stop:
            tag, end = varints.read_one(data, start)
            if tag & 7 in (VARINT, DELIMITED):
                value, end = varints.read_one(data, end)
                end += value % 2**64 if tag & DELIMITED else 0
            elif (size := int(_FIXED_SIZES[tag & 7])) > 0:
                value, end = int.from_bytes(data[end : end + size], "little", signed=True), end + size
            else:
                return None
            if end > stop or not 8 <= tag < 2**32:
                return None
            fields.append((tag, value, start, end))
            start = end
    except IndexError:
        return None
    return fields


def _in_file_order(data: Bytes, rounds: list[_Round], broken: Mask) -> Fields:
    owner, position, *columns = (np.concatenate(column) for column in zip(*rounds, strict=True))
    if broken.any():
        sound = ~broken[owner]
        owner, position, columns = owner[sound], position[sound], [column[sound] for column in columns]
    counts = np.bincount(owner, minlength=len(broken))
    order = np.empty(len(owner), np.int64)
    order[arrays.offsets_of(counts)[owner] + position] = np.arange(len(owner))
    tag, value, start, end = (column.take(order) for column in columns)
    low_tags = frozenset(np.flatnonzero(np.bincount(np.minimum(tag, 4095))).tolist())
    owner = np.repeat(np.arange(len(broken)), counts)
    return Fields(Spans(data, start, end), owner, tag.astype(np.uint32), value, broken, low_tags)


def unpack(lists: Spans, wire_type: int = VARINT) -> tuple[Ints, Ints]:
    """How many numbers each packed list holds, and all of them."""
    sizes = lists.end - lists.start
    if wire_type == FIXED64:
        counts = sizes // 8
        starts = np.repeat(lists.start, counts) + 8 * arrays.ranges(0 * counts, counts)
        return counts, varints.words(lists.data)[starts].view(np.int64)
    positions, owners = arrays.ranges(lists.start, sizes), np.repeat(np.arange(len(lists)), sizes)
    begins = arrays.run_starts(owners) | (lists.data[positions - 1] < 0x80)
    return np.bincount(owners[begins], minlength=len(lists)), varints.read(lists.data, positions[begins])[0]


def grouped(pieces: pa.BinaryArray, owners: Ints, count: int) -> pa.BinaryArray:
    """For each of `count` owners, its pieces end to end. The owners must not fall."""
    offsets, data = arrays.binary_parts(pieces)
    return arrays.binary_from(offsets[arrays.offsets_of(np.bincount(owners, minlength=count))], data)


def sizes_of(values: pa.BinaryArray) -> Ints:
    return np.diff(arrays.binary_parts(values)[0])


def join(*columns: pa.BinaryArray) -> pa.BinaryArray:
    return pc.binary_join_element_wise(*columns, arrays.binaries([b""])[0])


def number_fields(number: int, values: Ints, present: NDArray[np.bool_] | None = None) -> pa.BinaryArray:
    """A field for each value; nothing where it is not `present`."""
    tag = varints.write_one(number << 3 | VARINT)
    if present is None:
        return varints.write(values, tag)
    return grouped(varints.write(values[present], tag), np.flatnonzero(present), len(values))


def message_fields(number: int, bodies: pa.BinaryArray) -> pa.BinaryArray:
    return join(varints.write(sizes_of(bodies), varints.write_one(number << 3 | DELIMITED)), bodies)


def number_field(number: int, value: int) -> bytes:
    return varints.write_one(number << 3 | VARINT) + varints.write_one(value)


def message_field(number: int, body: bytes) -> bytes:
    return varints.write_one(number << 3 | DELIMITED) + varints.write_one(len(body)) + body
