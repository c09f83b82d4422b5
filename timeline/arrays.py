"""The few moves between NumPy and Arrow that every column operation needs."""

from collections.abc import Sequence
from enum import IntEnum
from functools import cache
from itertools import accumulate
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

Ints: TypeAlias = NDArray[np.integer[Any]]
Floats: TypeAlias = NDArray[np.float64]
Mask: TypeAlias = NDArray[np.bool_]
Bytes: TypeAlias = NDArray[np.uint8]

INT64_MIN, INT64_MAX = -(2**63), 2**63 - 1


class Code(IntEnum):
    """For enums that are compared with columns."""

    # NumPy looks for this in each comparison, and an enum is slow to say that it has none.
    __array_ufunc__ = np.ndarray.__array_ufunc__


@cache
def _numpy_type(arrow_type: pa.DataType) -> np.dtype[Any]:
    return np.dtype(str(arrow_type))


_arrow_type = cache(pa.from_numpy_dtype)


def to_numpy(array: pa.Array) -> NDArray[Any]:
    """A view of a fixed-width array. Unlike Arrow's own method, it never imports pandas."""
    dtype = _numpy_type(array.type)
    if not len(array):
        return np.empty(0, dtype)
    return np.frombuffer(array.buffers()[1], dtype, len(array), array.offset * dtype.itemsize)


def to_arrow(values: NDArray[Any], dtype: Any = None, valid: Mask | None = None) -> pa.Array:
    """The reverse of `to_numpy`, and masks too. It has nulls where `valid` is not set."""
    values = np.ascontiguousarray(values, dtype)
    data = np.packbits(values, bitorder="little") if values.dtype == bool else values
    validity = None if valid is None else pa.py_buffer(np.packbits(valid, bitorder="little"))
    return pa.Array.from_buffers(_arrow_type(values.dtype), len(values), [validity, pa.py_buffer(data)])


def to_mask(array: pa.Array) -> Mask:
    """Where a boolean array is true. Nulls count as false."""
    if not len(array):
        return np.empty(0, bool)
    array = pc.and_kleene(array, array.is_valid()) if array.null_count else array
    bits = np.frombuffer(array.buffers()[1], np.uint8)
    return np.unpackbits(bits, bitorder="little")[array.offset : array.offset + len(array)].view(bool)


def offsets_of(lengths: NDArray[Any]) -> Ints:
    offsets = np.zeros(len(lengths) + 1, np.int64)
    lengths.cumsum(out=offsets[1:])
    return offsets


def ranges(starts: Ints, lengths: Ints) -> Ints:
    """Every index of the given ranges, one range after the other."""
    offsets = offsets_of(lengths)
    indices: Ints = np.repeat(starts - offsets[:-1], lengths) + np.arange(offsets[-1])
    return indices


def windows(values: NDArray[Any], width: int) -> NDArray[np.void]:
    """The values that start at each position, as one value. This copies nothing."""
    size = values.itemsize
    return np.ndarray(len(values) - width + 1, f"V{width * size}", values, strides=(size,))


def words(data: Bytes) -> NDArray[np.uint64]:
    """The eight bytes that start at each position."""
    return np.ndarray((len(data) - 7,), "<u8", data, strides=(1,))


def run_starts(*columns: NDArray[Any]) -> Mask:
    """The rows that differ from the one before in any column."""
    starts = np.zeros(len(columns[0]), bool)
    starts[:1] = True
    for column in columns:
        starts[1:] |= column[1:] != column[:-1]
    return starts


def latest(chosen: Mask) -> Ints:
    """For each row, the nearest chosen row at or before it, or -1."""
    return np.maximum.accumulate(np.where(chosen, np.arange(len(chosen)), -1))


def latest_before(chosen: Mask) -> Ints:
    """Like `latest`, but a row does not count for itself."""
    return np.append(-1, latest(chosen))[:-1]


def rows_since(starts: Mask) -> Ints:
    """Each row's position in its run, from 0, where `starts` marks the first row of each run."""
    return np.arange(len(starts)) - latest(starts)


def forward_filled(values: Ints, known: Mask, before: int) -> Ints:
    """Each unknown value replaced by the last known one, which at first is `before`."""
    return values if known.all() else np.append(values, before)[latest(known)]


def sorted_distinct(values: Ints) -> Ints:
    """Like `np.unique`, and far quicker for values that are partly in order."""
    values = np.sort(values, kind="stable")
    return values[run_starts(values)]


def stable_order(values: Ints) -> Ints:
    """The rows in rising order of their values. Equal ones keep their order."""
    return np.argsort(values, kind="stable")


def narrowed(keys: Ints) -> Ints:
    """Sort keys with the same order, in 16 bits if they are that close. NumPy sorts those by radix."""
    if len(keys) and int(keys.max()) - int(least := keys.min()) < 2**16:
        keys = (keys - least).astype(np.uint16)
    return keys


def find(sorted_values: NDArray[Any], wanted: NDArray[Any]) -> tuple[Ints, Mask]:
    """The position of each wanted value, and whether it is there at all."""
    if not len(sorted_values):
        return np.zeros(len(wanted), np.int64), np.zeros(len(wanted), bool)
    positions = np.searchsorted(sorted_values, wanted).clip(max=len(sorted_values) - 1)
    return positions, sorted_values[positions] == wanted


def lists(offsets: Ints, items: pa.Array) -> pa.ListArray:
    return pa.ListArray.from_arrays(to_arrow(offsets, np.int32), items)


def list_parts(array: pa.ListArray) -> tuple[Ints, pa.Array]:
    """A list array's offsets, from zero, and the items that they index."""
    offsets = to_numpy(array.offsets) if len(array) else np.zeros(1, np.int32)
    return offsets - offsets[0], array.values[int(offsets[0]) : int(offsets[-1])]


def coded(indices: Ints, values: pa.Array) -> pa.DictionaryArray:
    return pa.DictionaryArray.from_arrays(to_arrow(indices, np.int32), values, safe=False)


def binaries(values: Sequence[bytes]) -> pa.BinaryArray:
    offsets = np.fromiter(accumulate(map(len, values), initial=0), np.int64, len(values) + 1)
    return binary_from(offsets, b"".join(values))


def binary_from(offsets: Ints, data: Any) -> pa.BinaryArray:
    if offsets[-1] >= 2**31:
        raise OverflowError("more than 2 GB of text in one batch")
    buffers = [None, pa.py_buffer(np.ascontiguousarray(offsets, np.int32)), pa.py_buffer(data)]
    return pa.Array.from_buffers(pa.binary(), len(offsets) - 1, buffers)


def binary_parts(array: pa.Array) -> tuple[Ints, Bytes]:
    """A binary or string array's offsets, from zero, and the bytes that they index."""
    if not len(array):
        return np.zeros(1, np.int32), np.empty(0, np.uint8)
    _, offset_buffer, data = array.buffers()
    offsets = np.frombuffer(offset_buffer, np.int32, len(array) + 1, array.offset * 4)
    return offsets - offsets[0], np.frombuffer(data or b"", np.uint8)[offsets[0] : offsets[-1]]


def size_of_taken(texts: pa.Array, codes: Ints) -> int:
    """The bytes that `texts.take(codes)` would hold."""
    return int(np.diff(binary_parts(texts)[0]).take(codes).sum(dtype=np.int64))


def cut_out(data: Bytes, starts: Ints, stops: Ints) -> pa.BinaryArray:
    """Rising ranges of bytes. They are seen as pieces and gaps in turn, and the pieces are taken."""
    bounds = np.zeros(2 * len(starts) + 1, np.int32)
    bounds[1::2], bounds[2::2] = starts, stops
    pieces = to_arrow(np.arange(1, len(bounds), 2, dtype=np.int32))
    return pc.take(binary_from(bounds, data), pieces, boundscheck=False)


def substituted(values: pa.Array, rows: Ints, others: pa.Array) -> pa.Array:
    """The values, with others in some rows."""
    if not len(rows):
        return values
    order = np.arange(len(values))
    order[rows] = len(values) + np.arange(len(rows))
    return pa.concat_arrays([values, others]).take(to_arrow(order))


def empty_binaries(count: int) -> pa.BinaryArray:
    return binary_from(np.zeros(count + 1, np.int32), b"")


def utf8(text: str) -> bytes:
    """Half a surrogate pair, which JSON and file names can hold, comes out as its escape."""
    return text.encode(errors="backslashreplace")


def valid_text(text: str) -> str:
    return utf8(text).decode()


def strings(values: Sequence[str]) -> pa.StringArray:
    return binaries(list(map(utf8, values))).view(pa.string())


def join_coded(columns: Sequence[pa.DictionaryArray], exact: bool = True) -> pa.DictionaryArray:
    """The columns end to end, over a dictionary of only the values that they use.

    Without `exact`, a dictionary that is small beside its column is kept whole.
    """
    indices, dictionaries, size = [], [], 0
    for column in columns:
        codes, dictionary = to_numpy(column.indices), column.dictionary
        if exact or 2 * len(dictionary) > len(codes):
            codes, dictionary = used_values(codes, dictionary)
        indices.append(codes + np.int32(size) if size else codes)
        dictionaries.append(dictionary)
        size += len(dictionary)
    if len(columns) == 1:
        return coded(indices[0], dictionaries[0])
    return coded(np.concatenate(indices), pa.concat_arrays(dictionaries))


def used_values(codes: Ints, dictionary: pa.Array) -> tuple[Ints, pa.Array]:
    """The same column over a dictionary of only the values that it uses."""
    used, wide_codes = np.zeros(len(dictionary), bool), codes.astype(np.intp)
    used[wide_codes] = True
    if len(kept := np.flatnonzero(used)) == len(used):
        return codes, dictionary
    renumbered = np.empty(len(used), np.int32)
    renumbered[kept] = np.arange(len(kept), dtype=np.int32)
    return renumbered.take(wide_codes), dictionary.take(to_arrow(kept))
