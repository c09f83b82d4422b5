"""Ways to visit each distinct value of a column once, in place of each row."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tracemerge.timeline import Coded, arrays
from tracemerge.timeline.arrays import Ints


def distinct(first: Ints, *others: Ints) -> tuple[Ints, Ints]:
    """The first row that has each combination of values, and each row's index into those."""
    codes = _codes(first)
    for other in others:
        codes = _codes(codes.astype(np.int64) << 32 | _codes(other))
    # Arrow numbers values as it meets them, so a new one is a new highest code.
    return np.flatnonzero(arrays.run_starts(np.maximum.accumulate(codes))), codes


def _codes(values: Ints) -> Ints:
    if not len(values) or values.min() == values.max():
        return np.zeros(len(values), np.int32)
    return arrays.to_numpy(pc.dictionary_encode(arrays.to_arrow(values)).indices)


def groups(first: Ints, *others: Ints) -> Iterator[Ints]:
    """The rows of each combination of values, in rising order."""
    codes = distinct(first, *others)[1]
    order = np.argsort(codes, kind="stable")
    bounds = arrays.offsets_of(np.bincount(codes)).tolist()
    return (order[bounds[code] : bounds[code + 1]] for code in range(len(bounds) - 1))


def coded(values: pa.BinaryArray) -> Coded[bytes]:
    encoded = pc.dictionary_encode(values)
    return Coded(encoded.dictionary.to_pylist(), arrays.to_numpy(encoded.indices))
