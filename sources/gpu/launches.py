"""Pairs API calls with the kernels and copies that have their correlation id, and draws the arrows.

It also finds the launches whose kernel is not in the trace. Often nothing else shows that the profiler
dropped records.
"""

import numpy as np

from tracemerge.timeline import Clock, Group, Recorder, Track, arrays
from tracemerge.timeline.arrays import Ints, Mask
from tracemerge.timeline.coded import distinct, groups
from tracemerge.timeline.wording import plural

from .calls import Call
from .correlated import SYNC_RECORD, Correlated, Rows, is_work


class Launches:
    """Takes the sorted blocks of a `Correlated` in turn."""

    def __init__(self, out: Recorder) -> None:
        self._out, self._unsure, self._ids_repeat = out, 0, False
        self.linked = out.spill()
        """The correlation id, the track and the begin of all work that got an arrow."""
        self.calls: dict[int, tuple[int, int]] = {}
        """The track and time of the launch of the work that `link` was asked about, by its event id."""

    def link(self, rows: Rows, asked_about: Ints) -> None:
        # Only the rows of one group may be paired.
        group = np.cumsum(arrays.run_starts(rows.id, rows.process, rows.thread)) - 1
        calls = _without_bystanders(rows, group)
        launches = calls[rows.kind[calls] == Call.LAUNCH]
        # One call may have two rows, which then have the same begin.
        is_new_id = arrays.run_starts(rows.id[launches], rows.process[launches])
        self._ids_repeat |= bool((arrays.run_starts(rows.begin[launches]) & ~is_new_id).any())
        calls, work, is_sure = _pairs(rows, group, calls)
        self._unsure += int(np.count_nonzero(~is_sure))
        order = np.flatnonzero(is_sure)[arrays.stable_order(rows.event[work[is_sure]])]
        calls, work = calls[order], work[order]
        self._out.link(rows.event[calls], rows.event[work])
        self.linked.add(rows.id[work], rows.track[work], rows.begin[work])
        at, is_found = arrays.find(rows.event[work], asked_about)
        own = rows.take(calls[at[is_found]])
        launches = zip(own.track.tolist(), own.begin.tolist(), strict=True)
        self.calls.update(zip(asked_about[is_found].tolist(), launches, strict=True))

    def finish(self) -> bool:
        """True if ids give the order of the calls: some work found its call, and no launches share one."""
        if self._unsure:
            self._out.warn(
                "correlation ids repeat, as in a file joined from several ranks, and cannot tell the launch "
                f"of {plural(self._unsure, 'device event')}; give each rank's own file instead"
            )
        return len(self.linked) > 0 and not self._unsure and not self._ids_repeat


def _without_bystanders(rows: Rows, group: Ints) -> Ints:
    """The rows of the calls. Where some share an id, this leaves out those that cannot be the launch.

    Those are the driver's calls within the runtime's, and calls like `cudaGetDevice` beside a true launch.
    """
    calls = np.flatnonzero(rows.kind >= 0)
    is_first = arrays.run_starts(group[calls])
    if is_first.all():
        return calls
    is_inner = np.zeros(len(calls), bool)
    for outer in (calls[arrays.latest(is_first)], np.where(is_first, calls, np.roll(calls, 1))):
        is_within = (rows.track[calls] == rows.track[outer]) & (rows.end[calls] <= rows.end[outer])
        is_inner |= is_within & (rows.function[calls] != rows.function[outer])
    is_able = (rows.kind[calls] >= Call.ENQUEUE) & ~is_inner
    has_able = np.bincount(group[calls], is_able)[group[calls]] > 0
    return calls[np.where(has_able, is_able, ~is_inner)]


def _pairs(rows: Rows, group: Ints, calls: Ints) -> tuple[Ints, Ints, Mask]:
    """The row of a call for each piece of work that has one, the work's row, and whether that pair is sure.

    Work gets the latest call before it. That is right for runs that follow each other in one file, but not
    for ranks side by side. So a repeated id counts only if each of its calls gets work, on one track.
    """
    call_counts = np.bincount(group[calls], minlength=group[-1] + 1)
    work = np.flatnonzero((rows.kind < 0) & (rows.kind != SYNC_RECORD) & (call_counts[group] > 0))
    # Work that is stamped before all of its calls gets the first.
    owner = np.maximum(np.searchsorted(calls, work) - 1, arrays.offsets_of(call_counts)[group[work]])
    is_sure = call_counts[group[work]] == 1
    if not is_sure.all():
        track_counts = np.bincount(owner[distinct(owner, rows.track[work])[0]], minlength=len(calls))
        is_sure |= np.bincount(group[calls], track_counts != 1)[group[work]] == 0
    return calls[owner], work, is_sure


class MissingKernels:
    """Counts the launches without work. Those that are captured into a graph run nothing, and do not count.

    A function that never has a kernel in its process may have left its id to an inner call. So its launches
    count only if there is no such call, and no kernel that may have come from one.
    """

    def __init__(self, table: Correlated) -> None:
        self._table = table
        self._with_kernels: set[tuple[int, str]] = set()
        self._without: dict[tuple[int, str], tuple[int, int, int]] = {}
        """By process and function: the number of launches, and their first time and first id."""
        self._last_unexplained: dict[int, int] = {}
        """For each process, the highest id of work that has no call of a kind that gives work."""
        self._has_kernels = self._has_kernels_without_ids = False

    def note_kernels(self, has_id: Mask | bool) -> None:
        self._has_kernels = True
        self._has_kernels_without_ids |= not np.all(has_id)

    def search(self, rows: Rows) -> None:
        """Takes the table's sorted blocks in turn."""
        same_id = np.cumsum(arrays.run_starts(rows.id, rows.process)) - 1
        has_work = np.bincount(same_id, is_work(rows.kind))[same_id] > 0
        is_unexplained = has_work & (np.bincount(same_id, rows.kind >= Call.ENQUEUE)[same_id] == 0)
        processes, ids = rows.process[is_unexplained], rows.id[is_unexplained]
        self._last_unexplained |= {processes[own[0]]: ids[own[-1]] for own in groups(processes)}
        launches, functions = np.flatnonzero(rows.kind == Call.LAUNCH), list(self._table.functions)
        # The driver's call may have the id of the runtime's call around it.
        launches = launches[arrays.run_starts(same_id[launches])]
        for own in map(launches.take, groups(rows.process[launches], rows.function[launches])):
            key = int(rows.process[own[0]]), functions[rows.function[own[0]]]
            if has_work[own].any():
                self._with_kernels.add(key)
            idle = own[~has_work[own]]
            if len(lost := idle[~self._table.is_captured(key[0], rows.begin[idle])]):
                first = int(rows.begin[lost].min())
                count, earlier, first_id = self._without.get(key, (0, first, int(rows.id[lost[0]])))
                self._without[key] = count + len(lost), min(first, earlier), first_id

    def _is_lost(self, process: int, function: str, first_id: int) -> bool:
        with_kernels = [name for other, name in self._with_kernels if other == process]
        return function in with_kernels or not (
            any(("Graph" in name) == ("Graph" in function) for name in with_kernels)
            or self._last_unexplained.get(process, -1) > first_id
            or self._has_kernels_without_ids
        )

    def report(self, out: Recorder, clock: Clock) -> int:
        """Returns how many launches have no kernel."""
        if self._without and not self._has_kernels and not self._with_kernels:
            out.note("kernels were launched, but the profiler recorded none of them")
            return 0
        missing = [found for key, found in self._without.items() if self._is_lost(*key, found[2])]
        if total := sum(count for count, _, _ in missing):
            out.warn(
                f"no kernel was recorded for {plural(total, 'launch', 'launches')}: "
                "the profiler dropped records, or stopped before the GPU had finished"
            )
            first, marks = min(time for _, time, _ in missing), Track(Group(), "Lost events")
            out.loss(clock, marks, "first launch without its kernel", first, None, total)
        return total
