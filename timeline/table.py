"""Records whose NumPy fields are the columns of one table."""

from collections.abc import Sequence
from typing import Any, Self, TypeVar

import numpy as np
from attrs import evolve, fields, frozen

from .arrays import Ints, Mask


@frozen(eq=False)
class Table:
    """Any other fields describe all rows, and are passed on as they are."""

    @property
    def columns(self) -> dict[str, Any]:
        return {name: value for name, value in self._fields().items() if isinstance(value, np.ndarray)}

    def take(self, rows: Ints | Mask | slice) -> Self:
        own = self._fields().items()
        return type(self)(
            **{name: each[rows] if isinstance(each, np.ndarray) else each for name, each in own}
        )

    def _fields(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in fields(type(self))}


T = TypeVar("T", bound=Table)


def concatenated(parts: Sequence[T]) -> T:
    """The rows of all parts, with the other fields of the first."""
    whole = {name: np.concatenate([getattr(part, name) for part in parts]) for name in parts[0].columns}
    return evolve(parts[0], **whole)
