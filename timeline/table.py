"""Records whose NumPy fields are the columns of one table."""

from collections.abc import Sequence
from typing import Any, Self, TypeVar

import numpy as np
from attrs import asdict, evolve, frozen

from .arrays import Ints, Mask


@frozen(eq=False)
class Table:
    """Any other fields describe all rows, and are passed on as they are."""

    @property
    def columns(self) -> dict[str, Any]:
        return asdict(self, recurse=False, filter=lambda _, value: isinstance(value, np.ndarray))

    def take(self, rows: Ints | Mask | slice) -> Self:
        return evolve(self, **{name: column[rows] for name, column in self.columns.items()})


T = TypeVar("T", bound=Table)


def concatenated(parts: Sequence[T]) -> T:
    """The rows of all parts, with the other fields of the first."""
    whole = {name: np.concatenate([getattr(part, name) for part in parts]) for name in parts[0].columns}
    return evolve(parts[0], **whole)
