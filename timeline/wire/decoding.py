"""Finds the fields of many messages at once.

A message must be read field by field, since each field says where the next begins. But all messages can
take that step together, so a column of them costs one round of NumPy for each field of the longest.
"""

from collections.abc import Iterable
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa
from attrs import frozen
from numpy.typing import NDArray

from .. import arrays
from ..arrays import Bytes, Ints, Mask, words
from . import wire
from .encoding import by_owner
from .wire import DELIMITED, FIXED64, VARINT

_TOO_FEW_FOR_COLUMNS = 40
_HIGH_TAG = 4095
_PADDING = np.zeros(32, np.uint8)
_TOP_BITS = np.uint64(0x8080808080808080)
_NOWHERE = np.empty(0, np.int64)

Changes: TypeAlias = list[tuple[Ints, pa.BinaryArray]]
"""Positions of fields, each with the bytes to put in its place."""
# Columns: message, tag, value, start, end.
_Round: TypeAlias = tuple[Ints, ...]


@frozen(eq=False)
class Spans:
    """Ranges of bytes in one padded buffer."""

    data: Bytes
    start: Ints
    end: Ints

    @classmethod
    def of(cls, values: pa.BinaryArray) -> "Spans":
        offsets, data = arrays.binary_parts(values)
        return cls(padded(data), offsets[:-1].astype(np.int64), offsets[1:].astype(np.int64))

    def __len__(self) -> int:
        return len(self.start)

    def __getitem__(self, rows: Ints | Mask | slice) -> "Spans":
        return Spans(self.data, self.start[rows], self.end[rows])

    def bytes_at(self, row: int) -> bytes:
        return self.data[self.start[row] : self.end[row]].tobytes()

    def array(self) -> pa.BinaryArray:
        """The ranges must be in rising order."""
        return arrays.cut_out(self.data, self.start, self.end)


@frozen(eq=False)
class Fields:
    """Every field of some messages. A broken message has none.

    The fields of one message are in their order, but those of different messages are mixed, as the rounds
    found them. Sorting all would cost more than finding them, so only those that are asked for are sorted.
    """

    spans: Spans
    """Each field with its tag."""
    owner: Ints
    tag: Ints
    value: Ints
    """The 64 bits of a number, or the size of a text or message."""
    broken: Mask
    """By message."""
    low_tags: frozenset[int]
    """The tags that occur, up to `_HIGH_TAG`. Most of a schema never do, and cost nothing to ask for."""

    def in_file_order(self, chosen: Mask) -> Ints:
        at = np.flatnonzero(chosen)
        # This kind of sort only merges the rounds, which are in order already.
        return at[np.argsort(self.owner[at], kind="stable")]

    def where(self, number: int, wire_type: int) -> Ints:
        """The positions of the fields with this tag, in file order."""
        tag = number << 3 | wire_type
        return self.in_file_order(self.tag == tag) if min(tag, _HIGH_TAG) in self.low_tags else _NOWHERE

    def among(self, numbers: Iterable[int]) -> Mask:
        """Which fields have one of these numbers, all below 511."""
        wanted, chosen = set(numbers), np.zeros(len(self.tag), bool)
        for tag in self.low_tags:
            if tag >> 3 in wanted:
                chosen |= self.tag == tag
        return chosen

    def owners_of(self, chosen: Ints | Mask) -> Mask:
        owners = np.zeros(len(self.broken), bool)
        owners[self.owner[chosen]] = True
        return owners

    def optional(self, number: int, wire_type: int = VARINT) -> tuple[Ints, Mask]:
        """A number of each message, or 0; and which messages have it."""
        at, values = self.where(number, wire_type), np.zeros(len(self.broken), np.int64)
        owners, present = self.owner[at], np.zeros(len(values), bool)
        values[owners], present[owners] = self.value[at], True
        return values, present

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
        return by_owner(spans.array(), owners, len(self.broken))

    def joined(self, chosen: Mask) -> pa.BinaryArray:
        """Each message with only the chosen fields."""
        at = self.in_file_order(chosen)
        return by_owner(self.spans[at].array(), self.owner[at], len(self.broken))

    def replaced(self, changes: Changes) -> pa.BinaryArray:
        """Each message, with other bytes in place of the fields at some positions."""
        order = arrays.stable_order(self.owner)
        pieces, codes = [self.spans[order].array()], np.empty_like(order)
        codes[order] = np.arange(len(order))
        for at, fields in changes:
            codes[at] = sum(map(len, pieces)) + np.arange(len(at))
            pieces.append(fields)
        in_order = pa.concat_arrays(pieces).take(arrays.to_arrow(codes[order]))
        return by_owner(in_order, self.owner[order], len(self.broken))


def scan(messages: Spans) -> Fields:
    data, broken = messages.data, np.zeros(len(messages), bool)
    owner = np.flatnonzero(messages.start < messages.end)
    start, limit = messages.start[owner], messages.end[owner]
    rounds: list[_Round] = []
    while len(owner) > _TOO_FEW_FOR_COLUMNS:
        tag, value, end, sound = _next_fields(data, start, limit)
        rounds.append((owner, tag, value, start, end))
        start, goes_on = end, sound & (end < limit)
        if not goes_on.all():
            broken[owner[~sound]] = True
            going = np.flatnonzero(goes_on)
            owner, start, limit = owner[going], end[going], limit[going]
    rest: list[tuple[int, ...]] = []
    for message, first, stop in zip(owner.tolist(), start.tolist(), limit.tolist(), strict=True):
        fields = wire.fields_of(data.data, first, stop)
        broken[message] = fields is None
        rest += [(message, *field) for field in fields or ()]
    owner, tag, value, start, end = np.array(rest, np.int64).reshape(-1, 5).T
    rounds.append((owner, tag.astype(np.uint32), value, start, end))
    return _gathered(data, rounds, broken)


def _next_fields(data: Bytes, start: Ints, limit: Ints) -> tuple[Ints, Ints, Ints, Mask]:
    tag, after_tag = read_varints(data, start)
    value, end = read_varints(data, after_tag)
    wire_type = tag & 7
    size = value * (wire_type == DELIMITED)
    end += size
    sound = (tag >= 8) & (tag < 2**32) & (size >= 0) & (size < 2**31)
    if len(others := np.flatnonzero(wire_type & ~DELIMITED)):
        sizes = np.take(wire.FIXED_SIZES, wire_type[others])
        value[others] = arrays.words(data)[after_tag[others]].view(np.int64)
        end[others] = after_tag[others] + sizes
        sound[others] &= sizes > 0
    return tag.astype(np.uint32), value, end, sound & (end <= limit)


def _gathered(data: Bytes, rounds: list[_Round], broken: Mask) -> Fields:
    columns = [np.concatenate(column) for column in zip(*rounds, strict=True)]
    if broken.any():
        sound = ~broken[columns[0]]
        columns = [column[sound] for column in columns]
    owner, tag, value, start, end = columns
    changes = tag[arrays.run_starts(tag)]
    low_tags = frozenset(np.flatnonzero(np.bincount(np.minimum(changes, _HIGH_TAG))).tolist())
    return Fields(Spans(data, start, end), owner, tag, value, broken, low_tags)


def unpack(lists: Spans, wire_type: int = VARINT) -> tuple[Ints, Ints]:
    """How many numbers each packed list holds, and all of them."""
    sizes = lists.end - lists.start
    if wire_type == FIXED64:
        counts = sizes // 8
        starts = np.repeat(lists.start, counts) + 8 * arrays.ranges(0 * counts, counts)
        return counts, arrays.words(lists.data)[starts].view(np.int64)
    positions, owners = arrays.ranges(lists.start, sizes), np.repeat(np.arange(len(lists)), sizes)
    begins = arrays.run_starts(owners) | (lists.data[positions - 1] < 0x80)
    return np.bincount(owners[begins], minlength=len(lists)), read_varints(lists.data, positions[begins])[0]


def leading_run(data: bytes, tag: int, searched: int | None = None, longest: int = 2**31) -> Spans:
    """The contents of the whole delimited fields with this one-byte tag that the data begins with.

    Only a field says where the next begins. So every byte that equals the tag is read as one, and the true
    fields are those that the first leads to. The run ends at a field that starts beyond the `searched`
    bytes, or is longer than `longest`.
    """
    buffer = padded(data)
    tags = np.flatnonzero(buffer[:searched] == tag)
    sizes, starts = read_varints(buffer, tags + 1)
    whole = np.flatnonzero((sizes >= 0) & (sizes <= longest) & (sizes <= len(data) - starts))
    tags, candidates = tags[whole], Spans(buffer, starts, starts + sizes)[whole]
    if not len(tags) or tags[0]:
        return candidates[:0]
    following, found = arrays.find(tags, candidates.end)
    return candidates[_chain(np.where(found, following, len(tags)))]


def _chain(following: Ints) -> Ints:
    """0, what follows 0, and so on, up to the one that is followed by `len(following)`."""
    last = len(following)
    reached, leap = np.zeros(1, np.int64), np.append(following, last)
    # Each turn doubles both the chain and the length of a leap.
    while reached[-1] != last:
        reached, leap = np.concatenate([reached, leap.take(reached)]), leap.take(leap)
    return reached[: np.count_nonzero(reached != last)]


def padded(data: bytes | Bytes) -> Bytes:
    """A buffer in which a tag and a value can be read from any position with no check."""
    return np.concatenate([np.frombuffer(data, np.uint8), _PADDING])


def read_varints(data: Bytes, positions: Ints) -> tuple[Ints, Ints]:
    """The value at each position as its 64 bits, signed, and the position after it."""
    first = data.take(positions)
    values, after = first.astype(np.int64), positions + 1
    if len(longer := np.flatnonzero(first > 0x7F)):
        values[longer], after[longer] = _read_long(data, positions[longer])
    return values, after


def _read_long(data: Bytes, positions: Ints) -> tuple[Ints, Ints]:
    word: NDArray[Any] = words(data)[positions]
    last_bytes = ~word & _TOP_BITS
    used = last_bytes ^ (last_bytes - 1)
    word &= used
    # Close the gaps between the groups of seven bits: within pairs of bytes, then fours, then all eight.
    word = word & 0x007F007F007F007F | (word & 0x7F007F007F007F00) >> 1
    word = word & 0x00003FFF00003FFF | (word & 0x3FFF00003FFF0000) >> 2
    word = word & 0x000000000FFFFFFF | (word & 0x0FFFFFFF00000000) >> 4
    values, after = word.view(np.int64), positions + (np.bitwise_count(used) >> 3)
    if len(longest := np.flatnonzero(last_bytes == 0)):
        ninth, tenth = (data.take(after[longest] + step).astype(np.int64) for step in (0, 1))
        values[longest] |= (ninth & 0x7F) << 56 | (tenth & ninth >> 7) << 63
        after[longest] += 1 + (ninth >> 7)
    return values, after
