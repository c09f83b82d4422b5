"""Records that differ only in their numbers, decoded once.

A profiler writes a few hundred different records over and over, with other times and ids. With those
numbers taken out, such records are the same text: a template. The caller decodes each template in place of
its records, and the numbers go back in as columns.

Nothing here parses JSON. Where records and numbers lie is a guess from a few characters around them, and the
decoder checks it: a wrong cut leaves a template that does not decode, and a number that was no member's value
shows up inside another value. So every byte is still checked.
"""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from attrs import frozen
from numpy.typing import NDArray

from tracemerge.timeline import Coded, arrays
from tracemerge.timeline.arrays import Bytes, Ints, Mask, to_arrow, to_numpy

from . import raw_json

_HOLE = b"\1"  # no JSON text holds it
_STAND_IN = b"0e-000"  # with the hole's position after it, a number that nobody writes
_LONGEST_STAND_IN = 24
_LARGEST_CACHED = 2048
_MOST_DISTINCT = 0.3  # of the records; beyond that, decoding each of them is as quick


@frozen(eq=False)
class Templates:
    """Its methods take a column with a row for each template, and give one with a row for each record."""

    texts: Sequence[bytes]
    of_record: Ints
    numbers: pa.BinaryArray
    first_number: Ints
    """Where each record's numbers start."""

    @classmethod
    def one_each(cls, count: int) -> "Templates":
        """For records that were decoded as they stand."""
        return cls((), np.arange(count), arrays.binaries([]), np.zeros(count, np.int64))

    def column(self, raws: pa.BinaryArray) -> pa.BinaryArray:
        if not self.texts:
            return raws
        if ((holes := self._holes(raws)) >= 0).any():
            return self._filled(raws, holes)
        return raws.take(to_arrow(self.of_record))

    def distinct(self, raws: pa.BinaryArray) -> Coded[Any]:
        if not self.texts:
            return raw_json.distinct(raws)
        if ((holes := self._holes(raws)) >= 0).any():
            return raw_json.distinct(self._filled(raws, holes))
        return raw_json.distinct(raws).take(self.of_record)

    def arguments(self, members: raw_json.Members) -> pa.ListArray:
        if not self.texts:
            return members.arguments()
        sizes = np.diff(members.offsets).take(self.of_record)
        items = arrays.ranges(members.offsets.take(self.of_record), sizes)
        hole = self._holes(members.raws).take(items)
        filled = np.flatnonzero(hole >= 0)
        numbers = self.numbers.take(to_arrow((np.repeat(self.first_number, sizes) + hole).take(filled)))
        fixed = raw_json.entries(members.keys, members.key_codes, members.raws)
        varying = raw_json.number_entries(members.keys, members.key_codes.take(items.take(filled)), numbers)
        codes = to_numpy(fixed.indices).take(items)
        codes[filled] = to_numpy(varying.indices) + len(fixed.dictionary)
        table = pa.concat_arrays([fixed.dictionary, varying.dictionary])
        return arrays.lists(arrays.offsets_of(sizes), arrays.coded(codes, table))

    def _filled(self, raws: pa.BinaryArray, holes: Ints) -> pa.BinaryArray:
        hole = holes.take(self.of_record)
        rows = np.where(hole < 0, self.of_record + len(self.numbers), self.first_number + hole)
        return pa.concat_arrays([self.numbers, raws]).take(to_arrow(rows))

    def _holes(self, raws: pa.BinaryArray) -> Ints:
        """Which of its record's numbers each value stands for; -1 if it is itself."""
        holes = np.full(len(raws), -1)
        if _STAND_IN in arrays.binary_parts(raws)[1].tobytes():
            rows = np.flatnonzero(arrays.to_mask(pc.starts_with(raws, _STAND_IN)))
            positions = pc.binary_slice(raws.take(to_arrow(rows)), len(_STAND_IN), _LONGEST_STAND_IN)
            holes[rows] = to_numpy(positions.view(pa.string()).cast(pa.int64()))
        return holes


def find(text: memoryview, separator: bytes, inner: str) -> Templates | None:
    """The templates of objects with `separator` between them; None if too few repeat, or a guess was wrong.

    Numbers are taken out of the objects' own members, and those of the object under the key `inner`.
    """
    data = np.frombuffer(text, np.uint8)
    starts, stops = _records(data, separator)
    number_starts, number_stops = varying_numbers(data)
    first_number = np.searchsorted(number_starts, starts)
    coded = pc.dictionary_encode(_shapes(data, starts, first_number, number_starts, number_stops))
    if len(coded.dictionary) > _MOST_DISTINCT * len(starts):
        return None

    shapes, of_record = coded.dictionary.to_pylist(), to_numpy(coded.indices).astype(np.int64)
    holes = np.array([shape.count(_HOLE) for shape in shapes])
    if holes.take(of_record).sum() != len(number_starts) or _STAND_IN in b"".join(shapes):
        return None
    try:
        texts = [_cached_template(shape.removesuffix(separator), inner) for shape in shapes]
    except raw_json.DECODE_ERRORS:
        return None

    # A record with a number deeper down, or in a string, is a template of its own.
    fits = np.array(list(map(bool, texts)))
    own = np.flatnonzero(~fits.take(of_record))
    if len(texts) + len(own) > _MOST_DISTINCT * len(starts):
        return None
    texts = list(filter(None, texts))
    of_record = (np.cumsum(fits) - 1).take(of_record)
    of_record[own] = len(texts) + np.arange(len(own))
    texts += arrays.cut_out(data, starts[own], stops[own]).to_pylist()
    numbers = arrays.cut_out(data, number_starts, number_stops)
    return Templates(texts, of_record, numbers, first_number)


def _records(data: Bytes, separator: bytes) -> tuple[Ints, Ints]:
    pattern = b"}%b{" % separator
    starts = np.flatnonzero(data[len(pattern) - 1 :] == ord("{"))
    starts = starts[data.take(starts) == ord("}")]
    for at in range(1, len(pattern) - 1):
        starts = starts[data[at:].take(starts) == pattern[at]]
    return np.append(0, starts + len(pattern) - 1), np.append(starts + 1, len(data))


def _shapes(
    data: Bytes, starts: Ints, first_number: Ints, number_starts: Ints, number_stops: Ints
) -> pa.BinaryArray:
    """Each record and its separator, with every number shrunk to one byte: a hole."""
    between = arrays.cut_out(data, np.append(0, number_stops), np.append(number_starts + 1, len(data)))
    removed = arrays.offsets_of(number_stops - number_starts - 1)
    shrunk = arrays.binary_parts(between)[1].copy()
    shrunk[number_starts - removed[:-1]] = ord(_HOLE)
    return arrays.binary_from(np.append(starts - removed.take(first_number), len(shrunk)), shrunk)


def _template(shape: bytes, inner: str) -> bytes:
    """With a stand-in in each hole. Empty unless each of them is the whole value of a member."""
    holes = shape.count(_HOLE)
    template = shape.replace(b"%", b"%%").replace(_HOLE, _STAND_IN + b"%d") % tuple(range(holes))
    members = raw_json.MEMBERS.decode(template)
    values = [b"", *members.values()]
    if bytes(members.get(inner, b"")).startswith(b"{"):
        values += raw_json.MEMBERS.decode(members[inner]).values()
    return template if raw_json.joined(values).count(b"\0" + _STAND_IN) == holes else b""


_short_template = lru_cache(maxsize=4096)(_template)


def _cached_template(shape: bytes, inner: str) -> bytes:
    return (_short_template if len(shape) <= _LARGEST_CACHED else _template)(shape, inner)


# Finding the numbers
#
# A number may be left in, or taken from inside a string. But whatever is taken is a well-formed number.


_WIDTH = 32  # a bit for each of a number's characters
_MOST_OWNERS, _OWNERS_SAMPLED = 12, 256


def varying_numbers(data: Bytes) -> tuple[Ints, Ints]:
    """Where digits follow a quote and a colon, and where they stop. The last few are left where they are."""
    if len(data) < 2 * _WIDTH:
        return np.empty(0, np.int64), np.empty(0, np.int64)
    starts = _starts(data)
    lengths = _lengths(arrays.windows(data, _WIDTH)[starts].view(np.uint8))
    # An exponent would run on from the stand-in, as would the rest of a number that is too long.
    usable = (lengths > 0) & (lengths < _WIDTH) & (data.take(starts + lengths) | 0x20 != ord("e"))
    if not usable.all():
        starts, lengths = starts[usable], lengths[usable]
    return starts, starts + lengths


def _starts(data: Bytes) -> Ints:
    # Each place is that of a colon, less the five bytes of a key like `"pid"`.
    places = np.flatnonzero(data[5 : -_WIDTH - 2] == ord(":"))
    second_last, last, first, second = (data[at:].take(places) for at in (3, 4, 6, 7))
    is_spaced = first == ord(" ")
    is_wanted = _is_digit(first) | (is_spaced & _is_digit(second))
    is_wanted &= (last == ord('"')) | ((last == ord(" ")) & (second_last == ord('"')))
    # Any other key of three letters that ends like `pid` and `tid` shares their fate, which does no harm.
    is_owner = is_wanted & (second_last == ord("d")) & (data.take(places) == ord('"'))
    places += np.uint8(6) + is_spaced
    if _are_few(data, places, np.flatnonzero(is_owner)):
        is_wanted &= ~is_owner
    return places.take(np.flatnonzero(is_wanted))


def _are_few(data: Bytes, places: Ints, owners: Ints) -> bool:
    """Pids and tids are a third of a trace's numbers. If few differ, they add few templates by staying."""
    sample = places.take(owners[:: len(owners) // _OWNERS_SAMPLED | 1])
    return len(np.unique(arrays.words(data)[sample])) <= _MOST_OWNERS


def _lengths(cells: Bytes) -> NDArray[np.uint8]:
    """Of the digits and points at the start of each cell; 0 unless they make a number."""
    digits, points = _bits(_is_digit(cells)), _bits(cells == ord("."))
    either = digits | points
    number = either & ~(either + 1)
    points &= number
    has_leading_zero = (cells[::_WIDTH] == ord("0")) & (digits & 2 > 0)
    is_broken = has_leading_zero | (points & (points - 1) > 0) | (points > number >> 1)
    lengths: NDArray[np.uint8] = np.bitwise_count(number) * ~is_broken
    return lengths


def _is_digit(characters: Bytes) -> Mask:
    return characters - ord("0") <= 9


def _bits(mask: Mask) -> NDArray[np.uint32]:
    return np.packbits(mask, bitorder="little").view("<u4")
