"""The batches on disk that the merge takes its events from."""

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np
import pyarrow as pa

from tracemerge.timeline.arrays import INT64_MAX, INT64_MIN

Span: TypeAlias = tuple[int, int]
"""A first and a last time."""

ALL_TIME: Span = INT64_MIN, INT64_MAX


class Piece(NamedTuple):
    start: int
    last: int
    """None of its events begins before `start` or after `last`."""
    size: int
    rows: int
    """Both as it is stored."""
    load: Callable[[Span], pa.RecordBatch]
    """Gives those that begin in the span, with columns of `events.PLACED`, in any process."""


def most_at_once(pieces: Iterable[tuple[int, int, int]]) -> int:
    """The bytes of those that hold the busiest moment, from the start, last begin and size of each."""
    changes = [change for start, last, size in pieces for change in ((start, size), (last + 1, -size))]
    return int(np.cumsum([0, *(size for _, size in sorted(changes))]).max())


def rows_in(size: int, pieces: Sequence[Piece]) -> int:
    """How many of their events have so many bytes, on average."""
    return max(1, size * sum(piece.rows for piece in pieces) // max(1, sum(piece.size for piece in pieces)))
