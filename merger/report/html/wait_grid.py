"""Waiting by rank and step, coarse enough to draw."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
from attrs import frozen

from tracemerge.timeline import Coded
from tracemerge.timeline.arrays import Ints

MOST_RANKS, MOST_COLUMNS = 64, 96


@frozen(eq=False)
class WaitGrid:
    unit: str
    """What a column is: `step` or, without several steps, `collective`."""
    columns: Sequence[tuple[int, int]]
    """The first and last number of those that each column adds up."""
    ranks: Sequence[str]
    waited: Ints
    caused: Ints
    """Nanoseconds, by rank and column."""
    omitted_ranks: int


def wait_grid(waiting: pa.Table) -> WaitGrid:
    """From the rows of `figures.waiting`. Of too many ranks, it has those most waited for."""
    unit, rank = waiting["unit"][0].as_py(), Coded.from_list(waiting["who"].to_pylist())
    number, waited, caused = (np.array(waiting[key]) for key in ("number", "waited_ns", "caused_ns"))
    numbers, column = np.unique(number, return_inverse=True)
    width = -(-len(numbers) // MOST_COLUMNS)
    runs = [numbers[start : start + width] for start in range(0, len(numbers), width)]
    ranks, row = rank.values, rank.indices
    cells = np.zeros((2, len(ranks), len(runs)), np.int64)
    for sums, values in zip(cells, (waited, caused), strict=True):
        np.add.at(sums, (row, column // width), values)
    shown = np.sort(np.argsort(-cells[1].sum(axis=1), kind="stable")[:MOST_RANKS])
    columns = [(int(run[0]), int(run[-1])) for run in runs]
    return WaitGrid(
        unit, columns, [ranks[at] for at in shown], cells[0, shown], cells[1, shown], len(ranks) - len(shown)
    )
