"""Finds kernels whose recorded end cannot be true, as when a profiler has read a stale timestamp.

A stream runs its launches in order. The next kernel may start a little early, and a short one may even finish
first. But a kernel that is still running when several later launches have come and gone has a wrong end.
"""

import numpy as np

from tracemerge.timeline import Clock, Recorder
from tracemerge.timeline.coded import groups
from tracemerge.timeline.model.clocks import NANOSECONDS_PER_SECOND
from tracemerge.timeline.model.facts import Fact
from tracemerge.timeline.store.batch_file import Columns, joined

from .recorded import Correlation, Recorded

_LATER_LAUNCHES = 3


class Overruns:
    """Kernels may come in any order, and wait on disk."""

    def __init__(self, out: Recorder, clock: Clock) -> None:
        self._out, self._rows, self._tick = out, out.spill(), float(NANOSECONDS_PER_SECOND / clock.hz)

    def add(self, kernels: Recorded, correlation: Correlation) -> None:
        rows, ids, process, _ = correlation.known()
        tracks = kernels.track.take(rows).used().map(self._out.declare)
        columns = ids, process, np.array(tracks.values)[tracks.indices], kernels.ids[rows]
        self._rows.add(
            *(each.astype(np.int64) for each in (*columns, kernels.begin[rows], kernels.end[rows]))
        )

    def finish(self) -> None:
        """States how long each can have worked: up to the start of the next. The slice stays as recorded."""
        undecided: list[Columns] = []
        for block in self._rows.grouped(lambda columns: columns[0]):
            block = joined([*undecided, block])
            undecided, by_launch = [], np.lexsort((block[4], block[0]))
            for rows in groups(block[1][by_launch], block[2][by_launch]):
                ids, _, _, event, begin, end = stream = tuple(column[by_launch[rows]] for column in block)
                first = np.arange(len(ids) - _LATER_LAUNCHES)
                is_overrun = np.ones(len(first), bool)
                # The kernels of one graph share an id, and may well run side by side.
                for later in (first + step for step in range(1, _LATER_LAUNCHES + 1)):
                    is_overrun &= (ids[later] > ids[later - 1]) & (begin[later] >= begin[later - 1])
                    is_overrun &= end[later] < end[first]
                found = first[is_overrun]
                lengths = np.rint((begin[found + 1] - begin[found]) * self._tick).astype(np.int64)
                self._out.facts(event[found], Fact.WORK_NS.of(lengths))
                undecided.append(tuple(column[-_LATER_LAUNCHES:] for column in stream))
