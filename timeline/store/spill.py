"""Rows that a reader can only use at the end of its file, in bounded memory."""

import math
import tempfile
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from .. import arrays
from ..arrays import Ints
from ..threads import in_order
from .batch_file import BatchFile, Columns, joined

BLOCK_ROWS = 2**17
_SAMPLES_PER_BLOCK = 64
_GOLDEN_RATIO = (1 + math.sqrt(5)) / 2


class Spill:
    """Columns of numbers. Beyond one block, they wait on disk. Reading them empties it."""

    def __init__(self, path: str | Path) -> None:
        self._file = BatchFile(path)
        self._held: list[Columns] = []
        self._held_rows = 0

    def __len__(self) -> int:
        return self._file.rows + self._held_rows

    def add(self, *columns: NDArray[Any]) -> None:
        self._held += [columns] if len(columns[0]) else []
        self._held_rows += len(columns[0])
        if self._held_rows >= BLOCK_ROWS:
            self._file.append_columns(self._take_held())

    def blocks(self) -> Iterator[Columns]:
        """In the order in which they were added."""
        if len(self._file):
            file, self._file = self._file, BatchFile(self._file.name)
            yield from file.column_blocks()
            file.delete()
        if self._held_rows:
            yield self._take_held()

    def grouped(self, key: Callable[[Columns], Ints]) -> Iterator[Columns]:
        """Blocks for rising ranges of the key. Rows with one key are in one block, and keep their order."""
        if not len(self._file):
            yield from self.blocks()
            return
        stored = enumerate(self._file.column_blocks())
        samples = np.concatenate([key(sample(block, number)) for number, block in stored])
        yield from partitioned(self.blocks(), key, samples, Path(self._file.name).parent, threads=1)

    def _take_held(self) -> Columns:
        held, self._held, self._held_rows = self._held, [], 0
        return joined(held)


def sample(columns: Columns, number: int) -> Columns:
    """A few rows of the part with this number, a golden ratio apart, since rows may repeat in any rhythm."""
    count = len(columns[0])
    wanted = count // _rows_per_sample() + 1
    shares = (number * wanted + np.arange(wanted)) * _GOLDEN_RATIO % 1
    rows = (shares * count).astype(np.int64)
    return tuple(column[rows] for column in columns)


def _rows_per_sample() -> int:
    return max(1, BLOCK_ROWS // _SAMPLES_PER_BLOCK)


def partitioned(
    parts: Iterable[Columns], key: Callable[[Columns], Ints], samples: Ints, folder: Path, threads: int
) -> Iterator[Columns]:
    """Like `Spill.grouped`, given the keys of each part's `sample`. That saves storing the rows twice."""
    per_block = BLOCK_ROWS // _rows_per_sample()
    bounds = np.unique(np.sort(samples)[per_block::per_block])
    if not len(bounds):
        yield from _gathered(parts, math.inf)
        return
    with tempfile.TemporaryFile(dir=folder) as file:
        ranged = in_order(partial(_by_range, key, bounds), _gathered(parts, BLOCK_ROWS), threads, ahead=2)
        stored = [_Stored.of(file, *block) for block in ranged]
        for number in range(len(bounds) + 1):
            if own := [block.read(file, number) for block in stored if block.size_of(number)]:
                yield joined(own)


def _gathered(parts: Iterable[Columns], rows: float) -> Iterator[Columns]:
    held, count = [], 0
    for part in parts:
        held.append(part)
        if (count := count + len(part[0])) >= rows:
            yield joined(held)
            held, count = [], 0
    if count:
        yield joined(held)


def _by_range(key: Callable[[Columns], Ints], bounds: Ints, columns: Columns) -> tuple[Columns, Ints]:
    """The rows by the range of their key, and where each range starts."""
    home = np.searchsorted(bounds, key(columns), side="right").astype(np.min_scalar_type(len(bounds)))
    order, sizes = np.argsort(home, kind="stable"), np.bincount(home, minlength=len(bounds) + 1)
    return tuple(column.take(order) for column in columns), arrays.offsets_of(sizes)


class _Stored(NamedTuple):
    """A block as bare columns, since each range is read from every block, and that must cost little."""

    columns: list[tuple[int, np.dtype[Any]]]
    """Where each is in the file, and its type."""
    starts: Ints

    @classmethod
    def of(cls, file: IO[bytes], columns: Columns, starts: Ints) -> "_Stored":
        places = []
        for column in columns:
            places.append((file.tell(), column.dtype))
            file.write(column.data)
        return cls(places, starts)

    def size_of(self, number: int) -> int:
        return int(self.starts[number + 1] - self.starts[number])

    def read(self, file: IO[bytes], number: int) -> Columns:
        first, size, columns = int(self.starts[number]), self.size_of(number), []
        for place, dtype in self.columns:
            file.seek(place + first * dtype.itemsize)
            columns.append(np.frombuffer(file.read(size * dtype.itemsize), dtype))
        return tuple(columns)
