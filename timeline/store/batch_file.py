"""Batches parked on disk, so that memory does not grow with the input."""

import os
from collections.abc import Iterator, Sequence
from itertools import groupby
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa
from attrs import Factory, define, field
from numpy.typing import NDArray

from .. import arrays
from ..arrays import Ints

Columns: TypeAlias = tuple[NDArray[Any], ...]

_ALIGNMENT = 8


@define(slots=False)
class BatchFile:
    """A file of batches that can be read in any order, from any process.

    Each batch is an Arrow stream of its own, since each has its own dictionaries. The file is open only
    during a call, so a thousand of these need no more descriptors than one.
    """

    name: str = field(converter=str)
    """Its path. Each source has several of these, and a `Path` is slow to make and to send."""
    offsets: list[int] = Factory(lambda: [0])
    first_rows: list[int] = Factory(lambda: [0])

    @classmethod
    def unique(cls, folder: Path) -> "BatchFile":
        """Under a name that no other process uses."""
        return cls(unique_path(folder))

    @property
    def rows(self) -> int:
        return self.first_rows[-1]

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def rows_of(self, index: int) -> int:
        return self.first_rows[index + 1] - self.first_rows[index]

    def size_of(self, index: int) -> int:
        return self.offsets[index + 1] - self.offsets[index]

    def append(self, batch: pa.RecordBatch) -> None:
        with open(self.name, "ab" if len(self) else "wb") as file:  # noqa: PTH123
            with pa.ipc.new_stream(file, batch.schema) as writer:
                writer.write_batch(batch)
            self.offsets.append(file.tell())
        self.first_rows.append(self.rows + batch.num_rows)

    def append_bytes(self, *parts: Any, rows: int = 0) -> None:
        """In place of a batch, for `read_bytes`."""
        with open(self.name, "ab" if len(self) else "wb") as file:  # noqa: PTH123
            self.offsets.append(self.offsets[-1] + sum(map(file.write, parts)))
        self.first_rows.append(self.rows + rows)

    def read(self, index: int) -> pa.RecordBatch:
        return pa.ipc.open_stream(self.read_bytes(index)).read_next_batch()

    def read_bytes(self, index: int) -> bytes:
        # Arrow's own reads are aligned. glibc may never reuse such a block for the next one of the same size.
        with open(self.name, "rb") as file:  # noqa: PTH123
            file.seek(self.offsets[index])
            return file.read(self.size_of(index))

    def append_columns(self, columns: Sequence[NDArray[Any]]) -> None:
        """For plain numbers, which need no Arrow: a letter for each type, and then the bare columns."""
        parts: list[Any] = ["".join(column.dtype.char for column in columns).encode() + b"\n"]
        parts += (np.ascontiguousarray(column).view(np.uint8) for column in columns)
        padded = (each for part in parts for each in (part, bytes(-len(part) % _ALIGNMENT)))
        self.append_bytes(*padded, rows=len(columns[0]))

    def read_columns(self, *indices: int) -> Columns:
        """What `append_columns` stored as these batches, end to end."""
        return joined([tuple(_columns_in(self.read_bytes(index), self.rows_of(index))) for index in indices])

    def __iter__(self) -> Iterator[pa.RecordBatch]:
        return map(self.read, range(len(self)))

    def column_blocks(self, rows: int = 1) -> Iterator[Columns]:
        """`read_columns` of consecutive batches that together have about so many rows."""
        for _, indices in groupby(range(len(self)), lambda index: self.first_rows[index] // rows):
            yield self.read_columns(*indices)

    def holding(self, rows: Ints) -> Iterator[tuple[int, Ints, Ints]]:
        """Each batch that has some of these rows: its index, which of them it has, and where they are."""
        order = arrays.stable_order(rows)
        bounds = np.searchsorted(rows[order], self.first_rows)
        for index in np.flatnonzero(np.diff(bounds)).tolist():
            at = order[bounds[index] : bounds[index + 1]]
            yield index, at, rows[at] - self.first_rows[index]

    def numbered(self) -> Iterator[tuple[int, pa.RecordBatch]]:
        """Each batch after the number of its first row."""
        return zip(self.first_rows[:-1], self, strict=True)

    def successor(self) -> "BatchFile":
        """An empty file beside this one, for a rewritten copy."""
        return BatchFile(f"{self.name}+")

    def delete(self) -> None:
        Path(self.name).unlink(missing_ok=True)


def unique_path(folder: Path) -> Path:
    return folder / os.urandom(8).hex()


def joined(parts: Sequence[Columns]) -> Columns:
    return parts[0] if len(parts) == 1 else tuple(map(np.concatenate, zip(*parts, strict=True)))


def _columns_in(data: bytes, rows: int) -> Iterator[NDArray[Any]]:
    end = data.index(b"\n") + 1
    for letter in data[: end - 1].decode():
        start = end + -end % _ALIGNMENT
        yield (column := np.frombuffer(data, letter, rows, start))
        end = start + column.nbytes
