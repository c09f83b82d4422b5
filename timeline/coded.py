"""Ways to visit each distinct value of a column once, in place of each row."""

from collections.abc import Callable, Container, Hashable, Iterator, Sequence
from typing import Any, Generic, TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from attrs import frozen

from . import arrays
from .arrays import Ints, Mask

T_co = TypeVar("T_co", covariant=True)
H = TypeVar("H", bound=Hashable)
U = TypeVar("U")

_SLOTS_PER_ROW = 8


@frozen(eq=False)
class Coded(Generic[T_co]):
    """A column given as its distinct values and, for each row, an index into them.

    The `from_` methods list the values in the order in which they first come.
    """

    values: Sequence[T_co]
    indices: Ints

    @staticmethod
    def from_arrow(column: pa.Array) -> "Coded[Any]":
        """For a column without nulls."""
        encoded = dictionary_encoded(column)
        return Coded(encoded.dictionary.to_pylist(), arrays.to_numpy(encoded.indices))

    @staticmethod
    def from_list(values: Sequence[H]) -> "Coded[H]":
        codes = {value: code for code, value in enumerate(dict.fromkeys(values))}
        return Coded(list(codes), np.fromiter(map(codes.__getitem__, values), np.int32, len(values)))

    @staticmethod
    def from_integers(column: Ints) -> "Coded[int]":
        rows, codes = distinct(column)
        return Coded(column[rows].tolist(), codes)

    @staticmethod
    def from_columns(*columns: "Coded[Any] | Ints") -> "Coded[tuple[Any, ...]]":
        """The combinations of values that the columns have in one row."""
        rows, codes = distinct(*(each.indices if isinstance(each, Coded) else each for each in columns))
        cells = (
            each.take(rows).to_list() if isinstance(each, Coded) else each[rows].tolist() for each in columns
        )
        return Coded(list(zip(*cells, strict=True)), codes)

    def take(self, rows: Ints | Mask | slice) -> "Coded[T_co]":
        return Coded(self.values, self.indices[rows])

    def map(self, convert: Callable[[T_co], U]) -> "Coded[U]":
        return Coded([convert(value) for value in self.values], self.indices)

    def where(self, test: Callable[[T_co], object]) -> Mask:
        return np.fromiter(map(bool, map(test, self.values)), bool, len(self.values))[self.indices]

    def among(self, wanted: Container[Any]) -> Mask:
        return self.where(wanted.__contains__)

    def used(self) -> "Coded[T_co]":
        """The column over only the values that its rows have."""
        return Coded.from_integers(self.indices).map(self.values.__getitem__)

    def merged(self: "Coded[H]") -> "Coded[H]":
        """The column with each value listed once, as after a `map` that made some equal."""
        return Coded.from_list(self.values).take(self.indices)

    def to_list(self) -> list[T_co]:
        return [self.values[index] for index in self.indices.tolist()]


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


def groups(first: Ints, *others: Ints) -> Iterator[Ints]:
    """The rows of each combination of values, in rising order."""
    if not len(first):
        return iter(())
    if all((column == column[0]).all() for column in (first, *others)):
        return iter([np.arange(len(first))])
    codes = distinct(first, *others)[1]
    order = arrays.stable_order(arrays.narrowed(codes))
    bounds = arrays.offsets_of(np.bincount(codes)).tolist()
    return (order[bounds[code] : bounds[code + 1]] for code in range(len(bounds) - 1))


def dictionary_encoded(column: pa.Array) -> pa.DictionaryArray:
    """Many columns of bytes are all empty, and those need no hash table."""
    if column.type == pa.binary() and not column.total_values_length:
        return arrays.coded(np.zeros(len(column), np.int32), column[:1])
    return pc.dictionary_encode(column)


def _numbered(values: Ints) -> tuple[Ints, int]:
    """A small number in place of each value, and a bound on those. Close values need no hash table."""
    if not len(values):
        return np.empty(0, np.int64), 1
    least = values.min()
    if (span := int(values.max()) - int(least) + 1) <= _SLOTS_PER_ROW * len(values):
        return np.subtract(values, least, dtype=np.int64), span
    encoded = pc.dictionary_encode(arrays.to_arrow(values))
    return arrays.to_numpy(encoded.indices).astype(np.int64), len(encoded.dictionary)
