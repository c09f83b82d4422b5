"""Patterns and slices over a column of text. Patterns are RE2's, and positions count bytes.

Times, ids and sizes make nearly every line of a log unique, but the lines have few *shapes*. A row's shape is
the row with its digits set to 0, so a match lies at the same place in both, and a pattern is tried only once
for each shape. Finding the shapes costs about a twentieth of a match with groups.
"""

import re
from functools import cache, cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tracemerge.timeline import Coded, arrays
from tracemerge.timeline.arrays import Ints, Mask
from tracemerge.timeline.model.arguments import non_empty

_TITLE_LENGTH = 120
# A count of repeats, the class of all digits, and the start of a hexadecimal number.
_HARMLESS_DIGITS = r"(?<!\\)\{[0-9,]+\}|0-9|0x"


class Shapes:
    """A column of text that remembers its shapes, so that several patterns can share them."""

    def __init__(self, texts: pa.StringArray) -> None:
        self.texts = texts

    def stand_ins(self, pattern: str) -> tuple[pa.BinaryArray, Ints]:
        """The texts to try the pattern on, and which of them stands for each row."""
        if _tells_digits_apart(pattern):
            return self.texts.view(pa.binary()), np.arange(len(self.texts))
        return self._distinct

    @cached_property
    def _distinct(self) -> tuple[pa.BinaryArray, Ints]:
        offsets, data = arrays.binary_parts(self.texts)
        value = data - ord("0")
        is_zeroed = value < 10
        is_zeroed[:-1] &= data[1:] != ord("x")  # `5x` must not become `0x`
        value *= is_zeroed.view(np.uint8)
        coded = pc.dictionary_encode(arrays.binary_from(offsets, np.subtract(data, value, out=value)))
        return coded.dictionary, arrays.to_numpy(coded.indices).astype(np.intp)


@cache
def _tells_digits_apart(pattern: str) -> bool:
    return any(map(str.isdigit, re.sub(_HARMLESS_DIGITS, "", pattern)))


class Captures:
    """What the groups of a pattern hold at its first match in each row. All groups must have names."""

    def __init__(self, texts: pa.StringArray | Shapes, pattern: str) -> None:
        shapes = texts if isinstance(texts, Shapes) else Shapes(texts)
        stand_ins, self._codes = shapes.stand_ins(pattern)
        self._texts, self._spans = shapes.texts, pc.extract_regex_span(stand_ins, pattern)
        self.found: Mask = arrays.to_mask(self._spans.is_valid())[self._codes]

    def has(self, group: str) -> Mask:
        """Where the group took part. A group that the pattern lacks never does."""
        if self._spans.type.get_field_index(group) < 0:
            return np.zeros(len(self.found), bool)
        return self.found & arrays.to_mask(self._spans.field(group).is_valid())[self._codes]

    def span(self, group: str, absent: Ints | int = 0) -> tuple[Ints, Ints]:
        """Where the group starts and stops. Both are `absent` where it took no part."""
        has = self.has(group)
        if not has.any():
            nowhere = np.zeros(len(has), np.int32) + absent
            return nowhere, nowhere
        start, length = arrays.to_numpy(self._spans.field(group).values).reshape(-1, 2).T
        return np.where(has, start[self._codes], absent), np.where(has, (start + length)[self._codes], absent)

    def text(self, group: str) -> pa.StringArray:
        return between(self._texts, *self.span(group))

    def before(self, group: str) -> pa.StringArray:
        """The text up to the group, or all of it where the group took no part."""
        return between(self._texts, 0, self.span(group, lengths(self._texts))[0])

    def after(self, group: str) -> pa.StringArray:
        """The text that follows the group, or all of it where the group took no part."""
        return between(self._texts, self.span(group)[1])

    def integers(self, group: str, absent: int = -1) -> Ints:
        """The value of a group of at most 18 digits, or the 64 bits of one that starts with `0x`."""
        values, has = np.full(len(self.found), absent, np.int64), self.has(group)
        if has.any():
            values[has] = arrays.to_numpy(pick(self.text(group), has).cast(pa.int64()))
        return values

    def nanoseconds(self, group: str) -> Ints:
        """The value of a group that holds a second's decimal places."""
        start, stop = self.span(group)
        scaled: Ints = self.integers(group, 0) * 10 ** (9 - (stop - start).astype(np.int64))
        return scaled


def lengths(texts: pa.StringArray) -> Ints:
    return np.diff(arrays.binary_parts(texts)[0])


def between(texts: pa.StringArray, start: Ints | int, stop: Ints | None = None) -> pa.StringArray:
    """A slice of each row, to its end if there is no `stop`."""
    stop = lengths(texts) if stop is None else stop
    if not (stop > start).any():
        return arrays.empty_binaries(len(texts)).view(pa.string())
    offsets, data = arrays.binary_parts(texts)
    pieces = arrays.cut_out(data, offsets[:-1] + start, offsets[:-1] + np.maximum(start, stop))
    return pieces.view(pa.string())


def blanked(texts: pa.StringArray, rows: Mask) -> pa.StringArray:
    return between(texts, 0, np.where(rows, 0, lengths(texts)))


def after_first(texts: pa.StringArray, character: str) -> Ints:
    """The position that follows the first of an ASCII character in each row, or else the row's length."""
    offsets, data = arrays.binary_parts(texts)
    stops = np.append(np.flatnonzero(data == ord(character)), len(data)) + 1
    first: Ints = stops[np.searchsorted(stops, offsets[:-1], "right")]
    return np.minimum(first, offsets[1:]) - offsets[:-1]


def after_last(texts: pa.StringArray, character: str) -> Ints:
    """The position that follows the last of an ASCII character in each row, or else 0."""
    offsets, data = arrays.binary_parts(texts)
    stops = np.append(0, np.flatnonzero(data == ord(character)) + 1)
    last: Ints = stops[np.searchsorted(stops, offsets[1:], "right") - 1]
    return np.maximum(last, offsets[:-1]) - offsets[:-1]


def starts_with(texts: pa.StringArray, start: str) -> Mask:
    return arrays.to_mask(pc.starts_with(texts, start))


def ends_with(texts: pa.StringArray, end: str) -> Mask:
    return arrays.to_mask(pc.ends_with(texts, end))


def pick(column: pa.Array, rows: Ints | Mask) -> pa.Array:
    if rows.dtype != bool:
        return column.take(arrays.to_arrow(rows))
    return column if rows.all() else column.filter(arrays.to_arrow(rows))


def spread(texts: pa.StringArray, rows: Mask) -> pa.StringArray:
    """The reverse of `pick`. The other rows are empty."""
    sizes = np.zeros(len(rows), np.int64)
    sizes[rows] = lengths(texts)
    return arrays.binary_from(arrays.offsets_of(sizes), arrays.binary_parts(texts)[1]).view(pa.string())


def expanded(column: Coded[str]) -> pa.StringArray:
    return pick(arrays.strings(column.values), column.indices)


def joined(*columns: pa.StringArray, separator: str = "") -> pa.StringArray:
    return pc.binary_join_element_wise(*columns, arrays.strings([separator])[0])


def matches(texts: pa.StringArray | Shapes, pattern: str) -> Mask:
    """Without groups a pattern is quick, so shapes pay only if several patterns share them."""
    if isinstance(texts, Shapes):
        stand_ins, codes = texts.stand_ins(pattern)
        return matches(stand_ins, pattern)[codes]
    return arrays.to_mask(pc.match_substring_regex(texts.view(pa.binary()), pattern))


def without(texts: pa.StringArray, pattern: str) -> pa.StringArray:
    """Each row less its matches. It finds the ends of a large pattern far sooner than `Captures`."""
    return pc.replace_substring_regex(texts.view(pa.binary()), pattern, "").view(pa.string())


def titles(messages: pa.StringArray) -> tuple[pa.StringArray, pa.StringArray]:
    """Free text as the names of events, and as an argument for those that are too long to be one."""
    messages = pc.ascii_trim_whitespace(messages)
    is_any_long = (lengths(messages) > _TITLE_LENGTH).any()
    names = pc.utf8_slice_codeunits(messages, 0, _TITLE_LENGTH) if is_any_long else messages
    return names, non_empty(blanked(messages, lengths(messages) == lengths(names)))


def changes(texts: pa.StringArray) -> Mask:
    """The rows that differ from the one before."""
    return np.append(True, arrays.to_mask(pc.not_equal(texts[1:], texts[:-1])))[: len(texts)]
