"""Arrows from API calls to the kernels and copies with the same correlation id."""

import re
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from attrs import frozen

from tracemerge.timeline import Clock, Coded, Recorder, arrays
from tracemerge.timeline.arrays import Ints, Mask
from tracemerge.timeline.coded import distinct
from tracemerge.timeline.store.spill import Spill
from tracemerge.timeline.wording import plural

from .missing_kernels import MissingKernels
from .recorded import Recorded

ANY_THREAD = -1
_MAY_GIVE_WORK = re.compile("launch|enqueue|cpy|copy|memset|prefetch|synchronize|wait|record", re.IGNORECASE)


@frozen(eq=False)
class Correlation:
    """What pairs calls with their work. Each field is a column, or one value for all rows."""

    id: Ints
    is_known: Mask | bool = True
    process: Ints | int = 0
    """Any number that tells processes apart. Each counts its ids from 1."""
    thread: Ints | int = ANY_THREAD
    """Work that names the thread that launched it is paired only with a call that names the same."""


class LinkedWork(NamedTuple):
    correlation: Ints
    track: Ints
    begin: Ints


@frozen
class Linked:
    """What became of the launches."""

    missing_kernels: int
    _work: Spill

    def work(self) -> Iterator[LinkedWork]:
        """All work that got an arrow. It can be read once."""
        return map(LinkedWork._make, self._work.blocks())


class _Rows(NamedTuple):
    correlation: Ints
    process: Ints
    thread: Ints
    event: Ints
    track: Ints
    begin: Ints
    end: Ints
    call: Ints
    """The number of a call's name, from 1; 0 for work."""
    has_run: Ints
    """1 for work that shows that its launch was carried out."""

    def take(self, rows: Ints | Mask) -> "_Rows":
        return _Rows(*(column[rows] for column in self))

    def groups(self) -> Ints:
        """For sorted rows, a number that those share which may be paired."""
        return np.cumsum(arrays.run_starts(self.correlation, self.process, self.thread)) - 1


class Launches:
    """Calls and work may come in any order, and wait on disk."""

    def __init__(self, out: Recorder, clock: Clock) -> None:
        self._out, self._rows = out, out.spill()
        self._names = {"": 0}
        self.missing = MissingKernels(out, clock)

    def add(
        self, events: Recorded, correlation: Correlation, *, are_calls: bool, have_run: bool = True
    ) -> None:
        known = np.flatnonzero(np.broadcast_to(correlation.is_known, len(events.ids)))
        if not len(known):
            return
        keys = np.broadcast_arrays(correlation.id, correlation.process, correlation.thread, events.ids)
        tracks, call = events.track.take(known).used().map(self._out.declare), np.zeros(len(known), np.int32)
        if are_calls:
            names = events.name.take(known).used()
            numbers = [self._names.setdefault(name or "?", len(self._names)) for name in names.values]
            call = np.array(numbers, np.int32)[names.indices]
            self.missing.note_captures(names, keys[1][known], events.begin[known])
        self._rows.add(
            *(column[known].astype(np.int64) for column in keys),
            np.array(tracks.values, np.int32)[tracks.indices],
            *(times[known].astype(np.int64) for times in (events.begin, events.end)),
            call,
            np.full(len(known), have_run and not are_calls, np.int8),
        )

    def link(self) -> Linked:
        linked, unsure = self._out.spill(), 0
        names = list(self._names)
        may_give_work = np.array([bool(_MAY_GIVE_WORK.search(name)) for name in names])
        for block in self._rows.grouped(lambda columns: _Rows(*columns).correlation):
            rows = _Rows(*block)
            keys = (-rows.end, rows.call == 0, rows.begin, rows.thread, rows.process, rows.correlation)
            rows = rows.take(np.lexsort(keys))
            self._find_missing(rows, names, may_give_work)
            rows = _without_bystanders(rows, may_give_work)
            calls, work, is_sure = _pairs(rows)
            unsure += int(np.count_nonzero(~is_sure))
            order = np.flatnonzero(is_sure)[arrays.stable_order(rows.event[work[is_sure]])]
            calls, work = calls[order], work[order]
            self._out.link(rows.event[calls], rows.event[work])
            linked.add(*LinkedWork(rows.correlation[work], rows.track[work], rows.begin[work]))
        if unsure:
            self._out.warn(
                "correlation ids repeat, as in a file joined from several ranks, and cannot tell the launch "
                f"of {plural(unsure, 'device event')}; give each rank's own file instead"
            )
        return Linked(self.missing.report(), linked)

    def _find_missing(self, rows: _Rows, names: list[str], may_give_work: Mask) -> None:
        same_id = np.cumsum(arrays.run_starts(rows.correlation, rows.process)) - 1
        has_work = np.bincount(same_id, rows.has_run)[same_id] > 0
        is_explained = np.bincount(same_id, may_give_work[rows.call])[same_id] > 0
        unexplained = np.flatnonzero(has_work & ~is_explained)
        self.missing.note_unexplained(rows.process[unexplained], rows.correlation[unexplained])
        calls = np.flatnonzero(rows.call)
        process, ids, begin = rows.process[calls], rows.correlation[calls], rows.begin[calls]
        self.missing.note_calls(Coded(names, rows.call[calls]), process, ids, begin, has_work[calls])


def _without_bystanders(rows: _Rows, may_give_work: Mask) -> _Rows:
    """Where calls share an id, leaves out those that cannot be the launch.

    They are the driver's calls within the runtime's, and such as `cudaGetDevice` beside a true launch.
    """
    calls, groups = np.flatnonzero(rows.call), rows.groups()
    is_first = arrays.run_starts(groups[calls])
    if is_first.all():
        return rows
    first = calls[np.flatnonzero(is_first)[np.cumsum(is_first) - 1]]
    previous = np.where(is_first, calls, np.roll(calls, 1))
    is_inner = np.zeros(len(calls), bool)
    for outer in (first, previous):
        is_within = (rows.track[calls] == rows.track[outer]) & (rows.end[calls] <= rows.end[outer])
        is_inner |= is_within & (rows.call[calls] != rows.call[outer])
    is_able = may_give_work[rows.call[calls]] & ~is_inner
    has_able = np.bincount(groups[calls], is_able)[groups[calls]] > 0
    kept = np.ones(len(groups), bool)
    kept[calls[is_inner | (has_able & ~is_able)]] = False
    return rows.take(kept)


def _pairs(rows: _Rows) -> tuple[Ints, Ints, Mask]:
    """The row of a call for each piece of work that has one, the work's row, and whether that pair is sure.

    Work gets the latest call before it. That is right for runs that follow each other in one file, but not
    for ranks side by side. So a repeated id counts only if each of its calls gets work, on one track.
    """
    groups, is_call = rows.groups(), rows.call > 0
    calls, call_counts = np.flatnonzero(is_call), np.bincount(groups[is_call], minlength=groups[-1] + 1)
    work = np.flatnonzero(~is_call & (call_counts[groups] > 0))
    # Work that is stamped before all of its calls gets the first.
    owner = np.maximum(np.cumsum(is_call)[work] - 1, arrays.offsets_of(call_counts)[groups[work]])
    is_sure = call_counts[groups[work]] == 1
    if not is_sure.all():
        track_counts = np.bincount(owner[distinct(owner, rows.track[work])[0]], minlength=len(calls))
        is_sure |= np.bincount(groups[calls], track_counts != 1)[groups[work]] == 0
    return calls[owner], work, is_sure
