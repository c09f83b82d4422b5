"""Turns a column of JSON objects into arguments, without decoding each object.

Most objects differ, since they hold an id, but most of their members repeat. So the text is cut where a
member seems to begin, and only the distinct members are decoded. A wrong cut, as within a nested object,
leaves a member that is no valid JSON. Only the objects that have such a member are decoded whole.
"""

from functools import lru_cache

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tracemerge.timeline import arrays
from tracemerge.timeline.arrays import Bytes, Ints, Mask, to_arrow, to_numpy
from tracemerge.timeline.model import arguments
from tracemerge.timeline.model.arguments import Type

from ..common import limits, raw_json

_INVALID = 255  # in place of a `Type`
_LONGEST_CACHED = 512
_KEY = msgspec.json.Decoder(str)


def arguments_of(objects: pa.StringArray) -> tuple[pa.ListArray, int]:
    """The arguments of each row, and how many rows hold something other than an object or no text at all."""
    offsets, text = arrays.binary_parts(objects)
    sizes, data = np.diff(offsets), np.append(text, np.zeros(1, np.uint8))
    is_object = (sizes > 1) & (data[offsets[:-1]] == ord("{")) & (data[offsets[1:] - 1] == ord("}"))
    data[offsets[1:][is_object] - 1] = ord(",")  # so that the last member ends like the others
    bounds = arrays.sorted_distinct(np.concatenate([offsets, _later_members(data)]))
    members = pc.dictionary_encode(arrays.binary_from(bounds, data))
    table, is_valid = _entries(members.dictionary)
    codes, counts = to_numpy(members.indices), np.diff(np.searchsorted(bounds, offsets))
    is_plain = is_object.copy()
    is_plain[np.searchsorted(offsets, bounds[:-1][~is_valid.take(codes)], side="right") - 1] = False
    codes = codes[np.repeat(is_plain, counts)]
    column = arrays.lists(arrays.offsets_of(counts * is_plain), arrays.coded(codes, table))

    is_empty = (sizes == 0) | is_object & (sizes == 2)
    if not len(rows := np.flatnonzero(~is_plain & ~is_empty)):
        return column, 0
    texts = objects.view(pa.binary()).take(to_arrow(rows)).to_pylist()
    decoded = [_members(whole) for whole in texts]
    more = raw_json.argument_column([own or {} for own in decoded])
    return arguments.extend(column, rows, more), decoded.count(None)


def _members(whole: bytes) -> dict[str, msgspec.Raw] | None:
    limits.check_json_values(whole)
    return raw_json.attempt(raw_json.MEMBERS.decode, whole)


def _later_members(data: Bytes) -> Ints:
    """Where a string opens after a comma, and the next quote has a colon after it."""
    quotes = np.flatnonzero(data == ord('"'))
    is_start = (data[1:].take(quotes[1:]) == ord(":")) & (data.take(quotes[:-1] - 1) == ord(","))
    return quotes.take(np.flatnonzero(is_start)).astype(np.int32)


def _entries(members: pa.BinaryArray) -> tuple[pa.StructArray, Mask]:
    """The entry of each member, and which are valid. One looks like `"key":value,`, perhaps after a `{`."""
    offsets, data = arrays.binary_parts(members)
    starts, stops = offsets[:-1] + (data[offsets[:-1]] == ord("{")), offsets[1:] - 1
    starts = np.minimum(starts, stops)
    colons = (offsets[:-1] + to_numpy(pc.find_substring(members, b'":')) + 1).clip(starts, stops)
    keys = pc.dictionary_encode(arrays.cut_out(data, starts, colons))
    names = [raw_json.attempt(_KEY.decode, key) for key in keys.dictionary.to_pylist()]
    kinds, numbers, texts = _typed(arrays.cut_out(data, np.minimum(colons + 1, stops), stops))
    has_name = np.array([name is not None for name in names], bool).take(to_numpy(keys.indices))
    is_valid = has_name & (kinds != _INVALID)
    own_keys = arrays.strings([name or "" for name in names]).take(keys.indices)
    return arguments.entries(own_keys, kinds * is_valid, numbers, texts), is_valid


def _typed(values: pa.BinaryArray) -> tuple[Ints, Ints, pa.BinaryArray]:
    numbers, is_integer = raw_json.plain_integers(values)
    kinds, lengths = np.full(len(values), Type.INT, np.uint8), np.zeros(len(values), np.int64)
    others, texts = np.flatnonzero(~is_integer), ()
    if len(others):
        raws = values.take(to_arrow(others)).to_pylist()
        typed = [_cached_value(raw) if len(raw) <= _LONGEST_CACHED else _value(raw) for raw in raws]
        kinds[others], numbers[others], texts = zip(*typed, strict=True)
        lengths[others] = list(map(len, texts))
    return kinds, numbers, arrays.binary_from(arrays.offsets_of(lengths), b"".join(texts))


def _value(raw: bytes) -> arguments.Typed:
    limits.check_json_values(raw)
    try:
        return arguments.typed(msgspec.json.decode(raw))
    except raw_json.DECODE_ERRORS:
        return _INVALID, 0, b""


_cached_value = lru_cache(maxsize=2**14)(_value)
