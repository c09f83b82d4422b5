"""Gathers the steps of each rank."""

from collections import defaultdict
from typing import NamedTuple

import numpy as np

from tracemerge.timeline import Kind
from tracemerge.timeline.arrays import Ints, Mask
from tracemerge.timeline.coded import groups

from ...relate.placing import Located
from ...relate.stage import Layout
from ...relate.step_marks import step_marks, without_number
from ...select.patterns import texts
from ..collectives import NOBODY


class Steps(NamedTuple):
    """Those of one rank or, where there are no ranks, one process. In time order."""

    rank: int
    source: int
    name: str
    number: Ints
    begin: Ints
    end: Ints
    is_selected: Mask

    def at(self, times: Ints) -> Ints:
        """The row of the step that began last before each time; -1 before the first."""
        return np.searchsorted(self.begin, times, side="right") - 1


class StepGatherer:
    def __init__(self, layout: Layout) -> None:
        self._tracks, self._roots = layout.tracks, layout.roots
        self._marks = step_marks(layout.tracks, layout.sources)
        self._events = [np.sort(np.fromiter(marks, np.int64)) for marks in self._marks]
        self._found: defaultdict[tuple[int, int], list[Steps]] = defaultdict(list)
        """By rank and process."""

    def add(self, source: int, located: Located, kept: Mask) -> None:
        first, stop = np.searchsorted(self._events[source], [located.first, located.first + len(kept)])
        steps = self._events[source][first:stop] - located.first
        steps = steps[located.kind[steps] == Kind.SLICE]
        if not len(steps):
            return
        names, roots = texts(located, "name"), self._roots[located.track[steps]]
        for at in groups(roots):
            root, rows = int(roots[at[0]]), steps[at]
            rank, name = self._tracks[root].rank, without_number(names.values[names.indices[rows[0]]])
            owner = (NOBODY, root) if rank is None else (rank, NOBODY)
            numbers = np.array([self._marks[source][event] for event in (located.first + rows).tolist()])
            self._found[owner].append(
                Steps(owner[0], source, name, numbers, located.begin[rows], located.end[rows], kept[rows])
            )

    def finish(self) -> list[Steps]:
        return [_joined(self._found[owner]) for owner in sorted(self._found)]


def _joined(parts: list[Steps]) -> Steps:
    """Without a step that begins inside one of the same number, as when two tools recorded it."""
    number, begin, end, is_selected = (
        np.concatenate([getattr(part, name) for part in parts])
        for name in ("number", "begin", "end", "is_selected")
    )
    rows = np.lexsort((-end, begin))
    is_repeat = begin[rows[1:]] < np.maximum.accumulate(end[rows])[:-1]
    is_repeat &= number[rows[1:]] == number[rows[:-1]]
    rows = rows[np.append(True, ~is_repeat)]
    return parts[0]._replace(
        number=number[rows], begin=begin[rows], end=end[rows], is_selected=is_selected[rows]
    )
