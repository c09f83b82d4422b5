"""Pairs API calls with the kernels and copies that have their correlation id, and draws the arrows.

It also finds the launches whose kernel is not in the trace. Often nothing else shows that the profiler
dropped records.
"""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from attrs import frozen

from tracemerge.timeline import Clock, Coded, Group, Recorder, Track, arrays
from tracemerge.timeline.arrays import Ints, Mask
from tracemerge.timeline.coded import distinct, groups
from tracemerge.timeline.store.spill import Spill
from tracemerge.timeline.wording import plural

from .calls import Call, call_kinds
from .recorded import Correlation, Recorded


class LinkedWork(NamedTuple):
    correlation: Ints
    track: Ints
    begin: Ints


@frozen
class Linked:
    """What became of the launches."""

    missing_kernels: int
    launch_times: dict[int, int]
    """When the work that `link` was asked about was launched, by its event id."""
    are_ids_sound: bool
    """Some work found its call, and no two launches share an id. So the ids give the order of the calls."""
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
    """The number of a call's name, from 1. It is 0 for a device's record."""
    is_work: Ints
    """Only work shows that a launch was carried out. A wait or an allocation does not."""

    def take(self, rows: Ints | Mask) -> "_Rows":
        return _Rows(*(column[rows] for column in self))

    def groups(self) -> Ints:
        """For sorted rows: a number that is the same for the rows that may be paired."""
        return np.cumsum(arrays.run_starts(self.correlation, self.process, self.thread)) - 1


class Launches:
    """Calls and work may come in any order, and wait on disk."""

    def __init__(self, out: Recorder, clock: Clock) -> None:
        self._out, self._rows = out, out.spill()
        self._names = {"": 0}
        self.missing = MissingKernels(out, clock)

    def add_calls(self, calls: Recorded, correlation: Correlation) -> None:
        numbers = calls.name.map(lambda name: self._names.setdefault(name or "?", len(self._names)))
        self._add(calls, correlation, np.array(numbers.values, np.int32)[numbers.indices], is_work=False)

    def add_effects(self, effects: Recorded, correlation: Correlation, is_work: Mask | bool) -> None:
        self._add(effects, correlation, np.zeros(len(effects), np.int32), is_work)

    def _add(self, events: Recorded, correlation: Correlation, call: Ints, is_work: Mask | bool) -> None:
        known, *keys = correlation.known()
        if len(known):
            tracks = events.track.take(known).used().map(self._out.declare)
            self._rows.add(
                *keys,
                events.ids[known].astype(np.int64),
                np.array(tracks.values, np.int32)[tracks.indices],
                *(times[known].astype(np.int64) for times in (events.begin, events.end)),
                call[known],
                np.broadcast_to(is_work, len(events))[known].astype(np.int8),
            )

    def link(self, asked_about: Ints) -> Linked:
        linked, unsure, ids_repeat = self._out.spill(), 0, False
        launch_times: dict[int, int] = {}
        names = list(self._names)
        kinds = call_kinds(Coded(names, np.arange(len(names))))
        may_give_work = kinds >= Call.ENQUEUE
        for block in self._rows.grouped(lambda columns: _Rows(*columns).correlation):
            rows = _Rows(*block)
            keys = (-rows.end, rows.call == 0, rows.begin, rows.thread, rows.process, rows.correlation)
            rows = rows.take(np.lexsort(keys))
            self._find_missing(rows, names, kinds)
            rows = _without_bystanders(rows, may_give_work)
            ids_repeat |= _share_an_id(rows, kinds[rows.call] == Call.LAUNCH)
            calls, work, is_sure = _pairs(rows)
            unsure += int(np.count_nonzero(~is_sure))
            order = np.flatnonzero(is_sure)[arrays.stable_order(rows.event[work[is_sure]])]
            calls, work = calls[order], work[order]
            self._out.link(rows.event[calls], rows.event[work])
            linked.add(*LinkedWork(rows.correlation[work], rows.track[work], rows.begin[work]))
            at, is_found = arrays.find(rows.event[work], asked_about)
            times = rows.begin[calls[at[is_found]]]
            launch_times.update(zip(asked_about[is_found].tolist(), times.tolist(), strict=True))
        if unsure:
            self._out.warn(
                "correlation ids repeat, as in a file joined from several ranks, and cannot tell the launch "
                f"of {plural(unsure, 'device event')}; give each rank's own file instead"
            )
        are_ids_sound = len(linked) > 0 and not unsure and not ids_repeat
        return Linked(self.missing.report(), launch_times, are_ids_sound, linked)

    def _find_missing(self, rows: _Rows, names: list[str], kinds: Ints) -> None:
        same_id = np.cumsum(arrays.run_starts(rows.correlation, rows.process)) - 1
        has_work = np.bincount(same_id, rows.is_work)[same_id] > 0
        is_explained = np.bincount(same_id, kinds[rows.call] >= Call.ENQUEUE)[same_id] > 0
        unexplained = np.flatnonzero(has_work & ~is_explained)
        self.missing.note_unexplained(rows.process[unexplained], rows.correlation[unexplained])
        own = np.flatnonzero(kinds[rows.call] == Call.LAUNCH)
        # The driver's call may have the id of the runtime's call around it.
        own = own[arrays.run_starts(same_id[own])]
        process, ids, begin = rows.process[own], rows.correlation[own], rows.begin[own]
        self.missing.note_launches(Coded(names, rows.call[own]), process, ids, begin, has_work[own])


def _share_an_id(rows: _Rows, is_chosen: Mask) -> bool:
    """Whether two different calls among the chosen ones have one id. A call may have two rows."""
    ids, process, begin = rows.correlation[is_chosen], rows.process[is_chosen], rows.begin[is_chosen]
    return bool((arrays.run_starts(begin) & ~arrays.run_starts(ids, process)).any())


def _without_bystanders(rows: _Rows, may_give_work: Mask) -> _Rows:
    """Where calls share an id, this leaves out those that cannot be the launch.

    Those are the driver's calls within the runtime's, and calls like `cudaGetDevice` beside a true launch.
    """
    calls, group = np.flatnonzero(rows.call), rows.groups()
    is_first = arrays.run_starts(group[calls])
    if is_first.all():
        return rows
    first = calls[np.flatnonzero(is_first)[np.cumsum(is_first) - 1]]
    previous = np.where(is_first, calls, np.roll(calls, 1))
    is_inner = np.zeros(len(calls), bool)
    for outer in (first, previous):
        is_within = (rows.track[calls] == rows.track[outer]) & (rows.end[calls] <= rows.end[outer])
        is_inner |= is_within & (rows.call[calls] != rows.call[outer])
    is_able = may_give_work[rows.call[calls]] & ~is_inner
    has_able = np.bincount(group[calls], is_able)[group[calls]] > 0
    kept = np.ones(len(group), bool)
    kept[calls[is_inner | (has_able & ~is_able)]] = False
    return rows.take(kept)


def _pairs(rows: _Rows) -> tuple[Ints, Ints, Mask]:
    """The row of a call for each piece of work that has one, the work's row, and whether that pair is sure.

    Work gets the latest call before it. That is right for runs that follow each other in one file, but not
    for ranks side by side. So a repeated id counts only if each of its calls gets work, on one track.
    """
    group, is_call = rows.groups(), rows.call > 0
    calls, call_counts = np.flatnonzero(is_call), np.bincount(group[is_call], minlength=group[-1] + 1)
    work = np.flatnonzero(~is_call & (call_counts[group] > 0))
    # Work that is stamped before all of its calls gets the first.
    owner = np.maximum(np.cumsum(is_call)[work] - 1, arrays.offsets_of(call_counts)[group[work]])
    is_sure = call_counts[group[work]] == 1
    if not is_sure.all():
        track_counts = np.bincount(owner[distinct(owner, rows.track[work])[0]], minlength=len(calls))
        is_sure |= np.bincount(group[calls], track_counts != 1)[group[work]] == 0
    return calls[owner], work, is_sure


class _Missing(NamedTuple):
    launches: int
    first_time: int
    first_id: int


class MissingKernels:
    """Counts the launches without work. Those that are captured into a graph run nothing, and do not count.

    A function that never has a kernel in its process may have left its id to an inner call. So its launches
    count only if there is no such call, and no kernel that may have come from one.
    """

    def __init__(self, out: Recorder, clock: Clock) -> None:
        self._out, self._clock = out, clock
        self._captures: defaultdict[int, list[tuple[int, bool]]] = defaultdict(list)
        """For each process, when a capture began or ended, and whether it began."""
        self._with_kernels: set[tuple[int, str]] = set()
        self._without: dict[tuple[int, str], _Missing] = {}
        """By process and function."""
        self._last_unexplained: dict[int, int] = {}
        """For each process, the highest id of work whose launch is not in the trace."""
        self._has_kernels = self._has_kernels_without_ids = False

    def note_kernels(self, has_id: Mask) -> None:
        self._has_kernels |= len(has_id) > 0
        self._has_kernels_without_ids |= not has_id.all()

    def note_captures(self, calls: Recorded, correlation: Correlation, kinds: Ints) -> None:
        """All calls must have been given before `note_launches`."""
        rows = np.flatnonzero((kinds == Call.BEGIN_CAPTURE) | (kinds == Call.END_CAPTURE))
        for row in rows.tolist():
            process = int(np.broadcast_to(correlation.process, len(calls))[row])
            self._captures[process].append((int(calls.begin[row]), bool(kinds[row] == Call.BEGIN_CAPTURE)))

    def note_launches(self, name: Coded[str], process: Ints, ids: Ints, time: Ints, has_work: Mask) -> None:
        """They come in the order of their ids."""
        for rows in groups(process, name.indices):
            key = int(process[rows[0]]), name.values[name.indices[rows[0]]]
            if has_work[rows].any():
                self._with_kernels.add(key)
            idle = rows[~has_work[rows]]
            if len(lost := idle[~self._is_captured(key[0], time[idle])]):
                first = int(time[lost].min())
                count, earlier, first_id = self._without.get(key, (0, first, int(ids[lost].min())))
                self._without[key] = _Missing(count + len(lost), min(first, earlier), first_id)

    def note_unexplained(self, process: Ints, ids: Ints) -> None:
        """Work with no call, or with one that we do not know to give work. In the order of their ids."""
        for rows in groups(process):
            self._last_unexplained[int(process[rows[0]])] = int(ids[rows].max())

    def _is_captured(self, process: int, times: Ints) -> Mask:
        """The begin or the end of a capture may lie outside the trace, so either one is enough."""
        marks = sorted(self._captures[process])
        following = np.searchsorted([time for time, _ in marks], times)
        after_begin = np.array([False, *(begins for _, begins in marks)])
        before_end = np.array([*(not begins for _, begins in marks), False])
        captured: Mask = after_begin[following] | before_end[following]
        return captured

    def _is_lost(self, process: int, function: str, missing: _Missing) -> bool:
        if (process, function) in self._with_kernels:
            return True
        with_kernels = (name for other, name in self._with_kernels if other == process)
        return not (
            any(("Graph" in name) == ("Graph" in function) for name in with_kernels)
            or self._last_unexplained.get(process, -1) > missing.first_id
            or self._has_kernels_without_ids
        )

    def report(self) -> int:
        """Returns how many launches have no kernel."""
        if self._without and not self._has_kernels and not self._with_kernels:
            self._out.note("kernels were launched, but the profiler recorded none of them")
            return 0
        missing = [found for key, found in self._without.items() if self._is_lost(*key, found)]
        total = sum(each.launches for each in missing)
        if total:
            self._out.warn(
                f"no kernel was recorded for {plural(total, 'launch', 'launches')}: "
                "the profiler dropped records, or stopped before the GPU had finished"
            )
            first = min(each.first_time for each in missing)
            marks = Track(Group(), "Lost events")
            self._out.loss(self._clock, marks, "first launch without its kernel", first, None, total)
        return total
