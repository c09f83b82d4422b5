"""Ways to visit each distinct value of a column once, in place of each row."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tracemerge.timeline import Coded, arrays
from tracemerge.timeline.arrays import Ints

_SLOTS_PER_ROW = 8


def distinct(first: Ints, *others: Ints) -> tuple[Ints, Ints]:
    """The first row that has each combination of values, and each row's index into those."""
    keys, count = _numbered(first)
    for other in others:
        numbers, size = _numbered(other)
        if size > 1:
            keys, count = _numbered(keys * size + numbers)
    if count == 1:
        return np.arange(min(len(keys), 1)), np.zeros(len(keys), np.int32)
    first_rows = np.full(count, len(keys))
    np.minimum.at(first_rows, keys, np.arange(len(keys)))
    rows = np.sort(first_rows[first_rows < len(keys)])
    codes = np.empty(count, np.int32)
    codes[keys[rows]] = np.arange(len(rows))
    return rows, codes.take(keys)


def _numbered(values: Ints) -> tuple[Ints, int]:
    """A small number in place of each value, and a bound on those. Close values need no hash table."""
    if not len(values):
        return np.empty(0, np.int64), 1
    least = values.min()
    if (span := int(values.max()) - int(least) + 1) <= _SLOTS_PER_ROW * len(values):
        return np.subtract(values, least, dtype=np.int64), span
    encoded = pc.dictionary_encode(arrays.to_arrow(values))
    return arrays.to_numpy(encoded.indices).astype(np.int64), len(encoded.dictionary)


def groups(first: Ints, *others: Ints) -> Iterator[Ints]:
    """The rows of each combination of values, in rising order."""
    rows, codes = distinct(first, *others)
    if len(rows) == 1:
        return iter([np.arange(len(codes))])
    order = np.argsort(codes, kind="stable")
    bounds = arrays.offsets_of(np.bincount(codes)).tolist()
    return (order[bounds[code] : bounds[code + 1]] for code in range(len(bounds) - 1))


def encoded(values: pa.BinaryArray) -> pa.DictionaryArray:
    if values.total_values_length:
        return pc.dictionary_encode(values)
    return arrays.coded(np.zeros(len(values), np.int32), values[:1])


def coded(values: pa.BinaryArray) -> Coded[bytes]:
    column = encoded(values)
    return Coded(column.dictionary.to_pylist(), arrays.to_numpy(column.indices))
