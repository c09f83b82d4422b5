"""Tells the steps of separate runs apart, so that no figure pools them.

The profiling cycles of one run share their process, and number their steps on. So two recordings of one rank
are plainly of separate runs if they repeat a step, or if they follow each other in different processes.
"""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tracemerge.timeline.arrays import Ints
from tracemerge.timeline.coded import groups

from .placing import PlacedSource
from .steps import StepTable, without_number
from .tracks import Tracks

_MOST_RUNS = 64


class _Recorded(NamedTuple):
    """What one source has of one process."""

    source: int
    process: int
    span: tuple[int, int]
    steps: set[tuple[str, int]]


def run_numbers(steps: StepTable, sources: Sequence[PlacedSource], tracks: Tracks) -> Ints:
    """For each step, its run, counted from 0 in time order."""
    numbers = np.zeros(len(steps.root), np.int64)
    runs_of: defaultdict[int | None, list[_Recorded]] = defaultdict(list)
    for rows in sorted(groups(steps.source, steps.root), key=lambda rows: steps.begin[rows[0]]):
        source, process = int(steps.source[rows[0]]), int(steps.root[rows[0]])
        name, rank = without_number(steps.name[rows[0]]), tracks.all[process].rank
        own = _Recorded(
            source, process, sources[source].span or (0, 0), {(name, n) for n in steps.number[rows].tolist()}
        )
        runs = runs_of[rank]
        at = next(
            (at for at, run in enumerate(runs) if not _are_separate(run, own, rank is not None)), len(runs)
        )
        if at < len(runs):
            run = runs[at]
            run.steps.update(own.steps)
            runs[at] = run._replace(span=(min(run.span[0], own.span[0]), max(run.span[1], own.span[1])))
        elif at < _MOST_RUNS:
            runs.append(own)
        numbers[rows] = at
    return numbers


def separate_runs(count: int) -> str:
    return (
        f"the inputs hold {count} separate runs, whose steps do not belong in one figure; give one of them,"
        " or compare two with `tracemerge diff BEFORE AFTER`"
    )


def _are_separate(first: _Recorded, second: _Recorded, has_rank: bool) -> bool:
    repeats, is_other = not first.steps.isdisjoint(second.steps), first.process != second.process
    if first.span[1] < second.span[0] or second.span[1] < first.span[0]:
        return repeats or is_other
    # Processes that state no rank and run at one time may be the ranks of one job.
    return has_rank and repeats and is_other and first.source != second.source
