"""Writes many messages at once.

A message is its fields end to end. So a column of messages is a few columns of encoded fields, joined row
by row, and that is a single Arrow `take` from all their distinct values.
"""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from attrs import frozen
from numpy.typing import NDArray

from .. import arrays
from ..arrays import Ints, Mask
from . import wire


@frozen(eq=False)
class Column:
    """Some bytes for each row: row `i` holds `table[codes[i]]`."""

    table: pa.BinaryArray
    codes: Ints
    is_plain: bool = False
    """The table holds the rows themselves, in order."""

    @classmethod
    def of(cls, table: pa.BinaryArray) -> "Column":
        return cls(table, np.arange(len(table), dtype=np.int32), is_plain=True)

    @classmethod
    def repeated(cls, value: bytes, count: int) -> "Column":
        return cls(arrays.binaries([value]), np.zeros(count, np.int32))

    def __len__(self) -> int:
        return len(self.codes)

    def __getitem__(self, rows: Ints) -> "Column":
        return Column(self.table, rows if self.is_plain else self.codes.take(rows))

    def array(self) -> pa.BinaryArray:
        if self.is_plain:
            return self.table
        return pc.take(self.table, arrays.to_arrow(self.codes), boundscheck=False)

    def sizes(self) -> Ints:
        sizes = np.diff(_offsets_in(self.table))
        return sizes if self.is_plain else sizes.take(self.codes)

    def grouped(self, bounds: Ints | slice) -> "Column":
        """One row for the rows between each two bounds, with their bytes end to end."""
        pieces = self.array()
        return Column.of(arrays.binary_from(_offsets_in(pieces)[bounds], pieces.buffers()[2] or b""))

    def spread(self, chosen: Mask) -> "Column":
        """These rows where the mask is set, with empty rows between them."""
        return self.grouped(arrays.offsets_of(chosen))


def _offsets_in(array: pa.BinaryArray) -> Ints:
    """Where each value starts in the array's buffer, and where the last one ends. This copies nothing."""
    if not len(array):
        return np.zeros(1, np.int32)
    return np.frombuffer(array.buffers()[1], np.int32, len(array) + 1, array.offset * 4)


def by_owner(pieces: pa.BinaryArray, owners: Ints, count: int) -> pa.BinaryArray:
    """For each of `count` owners, its pieces end to end. The owners must not fall."""
    if not len(owners):
        return arrays.empty_binaries(count)
    return Column.of(pieces).grouped(arrays.offsets_of(np.bincount(owners, minlength=count))).table


def join(*parts: Column | pa.BinaryArray) -> Column:
    """Each row's bytes from all the parts."""
    columns = list(map(_as_column, parts))
    used = [column for column in columns if column.table.total_values_length] or columns[:1]
    if len(used) == 1:
        return used[0]
    codes, first = np.empty((len(used[0].codes), len(used)), np.int32), 0
    for position, column in enumerate(used):
        np.add(column.codes, first, out=codes[:, position], casting="unsafe")
        first += len(column.table)
    pieces = Column(pa.concat_arrays([column.table for column in used]), codes.ravel())
    return pieces.grouped(np.s_[:: len(used)])


def chain(*columns: Column) -> Column:
    """The rows of one column after those of the other."""
    firsts = np.cumsum([0, *(len(column.table) for column in columns[:-1])]).tolist()
    codes = np.concatenate([column.codes + first for column, first in zip(columns, firsts, strict=True)])
    return Column(pa.concat_arrays([column.table for column in columns]), codes)


def varints(prefix: bytes, values: Ints) -> Column:
    rest = values.astype(np.uint64)
    highest = int(rest.max(initial=0))
    rest = rest.astype(np.min_scalar_type(highest))
    cells = _cells(prefix, len(rest), len(wire.varint(highest)))
    sizes = np.full(len(rest), len(prefix) + 1, np.uint8)
    for position in range(len(prefix), cells.shape[1]):
        continues = (rest > 0x7F).view(np.uint8)
        cells[:, position] = rest.astype(np.uint8) | continues * np.uint8(0x80)
        sizes += continues
        rest >>= 7
    # The unused end of each row of cells is a value of the table too, which no code refers to.
    offsets = np.empty(2 * len(rest) + 1, np.int32)
    offsets[::2] = np.arange(0, cells.size + 1, cells.shape[1], dtype=np.int32)
    offsets[1::2] = offsets[:-1:2] + sizes
    return Column(arrays.binary_from(offsets, cells.ravel()), np.arange(0, 2 * len(rest), 2, dtype=np.int32))


def numbers(field: int, values: Ints, present: Mask | None = None) -> Column:
    """A field for each value; nothing where it is not `present`."""
    if present is not None:
        return numbers(field, values[present]).spread(present)
    return varints(wire.tag(field, wire.VARINT), values)


def fixed64s(field: int, values: NDArray[Any]) -> Column:
    """Doubles or 64-bit integers, by their bits."""
    cells = _cells(wire.tag(field, wire.FIXED64), len(values), 8)
    cells[:, -8:] = np.ascontiguousarray(values, values.dtype.newbyteorder("<")).view(np.uint8).reshape(-1, 8)
    return Column.of(arrays.binary_from(np.arange(0, cells.size + 1, cells.shape[1]), cells.ravel()))


def messages(field: int, *parts: Column | pa.BinaryArray) -> Column:
    sizes = np.add.reduce([_as_column(part).sizes() for part in parts])
    return join(varints(wire.tag(field, wire.DELIMITED), sizes), *parts)


def _cells(prefix: bytes, count: int, width: int) -> NDArray[np.uint8]:
    cells = np.empty((count, len(prefix) + width), np.uint8)
    for position, byte in enumerate(prefix):
        cells[:, position] = byte
    return cells


def _as_column(part: Column | pa.BinaryArray) -> Column:
    return part if isinstance(part, Column) else Column.of(part)
