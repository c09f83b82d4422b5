"""One number for each event of a recording, on disk."""

import os
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from typing import Any

import numpy as np
from attrs import field, frozen
from numpy.typing import NDArray

from ..arrays import Ints
from ..coded import groups

_BLOCK_BITS = 18
_dtype = cache(np.dtype)  # NumPy parses a count anew each time


@frozen
class EventColumn:
    """It is indexed by event id, and may be written in any order. What was never written is 0."""

    name: str = field(converter=str)
    dtype: str
    """With a count, like `3int64`, each event has a row of numbers."""

    def between(self, first: int, count: int) -> NDArray[Any]:
        values = np.zeros(count, dtype := _dtype(self.dtype))
        # This runs for every batch that is read, and a `Path` is slow to make.
        with suppress(FileNotFoundError), open(self.name, "rb") as file:  # noqa: PTH123
            file.seek(first * dtype.itemsize)
            file.readinto(values.data)
        return values

    def take(self, ids: Ints) -> NDArray[Any]:
        values = np.zeros(len(ids), _dtype(self.dtype))
        for rows, first, block in self._blocks_around(ids):
            values[rows] = block[ids[rows] - first]
        return values

    def write(self, ids: Ints, values: NDArray[Any] | int) -> None:
        for rows, first, block in self._blocks_around(ids):
            block[ids[rows] - first] = values[rows] if isinstance(values, np.ndarray) else values
            # No mode of `open` both creates a file and lets its middle be overwritten.
            with open(self.name, "r+b", opener=_creating) as file:
                file.seek(first * _dtype(self.dtype).itemsize)
                file.write(block.data)

    def _blocks_around(self, ids: Ints) -> Iterator[tuple[Ints | slice, int, NDArray[Any]]]:
        """Some rows of `ids`, the lowest of their ids, and the values from there to the highest."""
        if not len(ids):
            return
        first, last = int(ids.min()), int(ids.max())
        if last - first < 2**_BLOCK_BITS:
            yield slice(None), first, self.between(first, last - first + 1)
            return
        for rows in groups(ids >> _BLOCK_BITS):
            yield rows, *next(self._blocks_around(ids[rows]))[1:]


def _creating(name: str, flags: int) -> int:
    return os.open(name, flags | os.O_CREAT, 0o600)
