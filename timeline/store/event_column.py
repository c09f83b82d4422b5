"""One number for each event of a recording, on disk."""

import os
from contextlib import suppress
from typing import Any

import numpy as np
from attrs import field, frozen
from numpy.typing import NDArray

from ..arrays import Ints
from ..coded import groups

_BLOCK_BITS = 18


@frozen
class EventColumn:
    """It is indexed by event id, and may be written in any order. What was never written is 0."""

    name: str = field(converter=str)
    dtype: str

    def between(self, first: int, count: int) -> NDArray[Any]:
        values = np.zeros(count, self.dtype)
        # This runs for every batch that is read, and a `Path` is slow to make.
        with suppress(FileNotFoundError), open(self.name, "rb") as file:  # noqa: PTH123
            file.seek(first * values.itemsize)
            file.readinto(values.data)
        return values

    def take(self, ids: Ints) -> NDArray[Any]:
        values = np.zeros(len(ids), self.dtype)
        for rows in groups(ids >> _BLOCK_BITS):
            first, block = self._around(ids[rows])
            values[rows] = block[ids[rows] - first]
        return values

    def write(self, ids: Ints, values: NDArray[Any] | int) -> None:
        for rows in groups(ids >> _BLOCK_BITS):
            first, block = self._around(ids[rows])
            block[ids[rows] - first] = values[rows] if isinstance(values, np.ndarray) else values
            # No mode of `open` both creates a file and lets its middle be overwritten.
            with open(self.name, "r+b", opener=_creating) as file:
                file.seek(first * block.itemsize)
                file.write(block.data)

    def _around(self, ids: Ints) -> tuple[int, NDArray[Any]]:
        first = int(ids.min())
        return first, self.between(first, int(ids.max()) - first + 1)


def _creating(name: str, flags: int) -> int:
    return os.open(name, flags | os.O_CREAT, 0o600)
