"""Divides a run's time among what it was spent on.

Only the critical path makes a step longer, and it covers each moment once. So the times on it add up to the
step, whichever rank, host or device had them. What ran beside the path is *hidden*.

A cost is kept under its whole *stack*, since only the other run can tell which of those names the two share.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from tracemerge.clocksync.mapping import Placement
from tracemerge.timeline import Coded, Kind, SliceRole, arrays
from tracemerge.timeline.arrays import INT64_MAX, INT64_MIN, Floats, Ints, Mask
from tracemerge.timeline.coded import groups
from tracemerge.timeline.model.roles import has_role
from tracemerge.timeline.store.batch_file import Columns, joined

from ..analysis.causes.stage import Replay
from ..analysis.causes.work import NONE
from ..relate.intervals import Intervals
from ..relate.parents import innermost, nearest_cover
from ..relate.placing import PlacedSource
from ..relate.steps import scope_name
from ..select.stage import Verdict

HOST_ROLES = (SliceRole.RANGE, SliceRole.OPERATOR, SliceRole.CALL, SliceRole.SYNC, SliceRole.MESSAGE)
_EVENTS_AT_ONCE = 2**19
_DEEPEST = 64


class Named(NamedTuple):
    name: str
    kind: str


Stack: TypeAlias = tuple[Named, ...]
"""The ranges and operators around a slice or its launch, the outermost first, and then the slice."""
Costs: TypeAlias = dict[Stack, Floats]
"""For each step of one rank: how often it ran, its time on the critical path, and all its time."""

NO_SLICE = Named("outside any range or operator", "host")
QUEUED = Named("gaps before queued kernels", "idle")


class Windows(NamedTuple):
    """The steps that are compared, or the whole run."""

    process: Ints
    begin: Ints
    stop: Ints

    def take(self, rows: Ints | Mask) -> "Windows":
        return Windows._make(column[rows] for column in self)

    def time_until(self, times: Ints) -> Ints:
        """How much of all the windows together has passed. Sums may wrap, but their differences are right."""
        begins, stops = np.sort(self.begin), np.sort(self.stop)
        begun, ended = np.searchsorted(begins, times), np.searchsorted(stops, times)
        passed: Ints = (
            (begun - ended) * times - arrays.offsets_of(begins)[begun] + arrays.offsets_of(stops)[ended]
        )
        return passed

    def hold(self, times: Ints) -> Mask:
        return Intervals.covering(self.begin, self.stop + 1).overlap(times, times + 1)


def find_costs(replay: Replay, windows: Windows, is_counted: Mask) -> Costs:
    """`is_counted` marks the replay's work that belongs to the windows."""
    sums = _Sums(replay, is_counted)
    for rows in groups(replay.graph.job_of[windows.process]):
        sums.add_job(windows.take(rows))
    return {stack: own / len(windows.begin) for stack, own in sums.costs().items() if own.any()}


class _Sums:
    def __init__(self, replay: Replay, is_counted: Mask) -> None:
        self._replay, self._graph, self._selected = replay, replay.graph, replay.selected
        self._related, work = replay.selected.related, replay.graph.work
        self._stacks: list[Stack] = [()]
        self._numbers: dict[Stack, int] = {(): 0}
        self._names: dict[Named, int] = {}
        self._costs: defaultdict[int, Floats] = defaultdict(lambda: np.zeros(3))
        self._is_counted, self._on_path = is_counted, np.zeros(len(is_counted))
        self._stack_of_work = np.zeros(len(is_counted), np.int64)
        self._launched = np.where(
            work.call == NONE, work.slices.begin, np.append(work.calls.begin, 0)[work.call]
        )
        self._launched[self._graph.on_device & (work.call == NONE)] = INT64_MIN
        self._work_of = {int(work.process[rows[0]]): rows for rows in groups(work.process)}
        self._step_ids = np.sort(
            self._related.first_ids[self._related.steps.source] + self._related.steps.event
        )
        self._is_main = work.launching_threads()
        self._sources_of: defaultdict[int, list[PlacedSource]] = defaultdict(list)
        for source in self._related.sources:
            hosts = source.shown_tracks[~self._related.tracks.on_device[source.shown_tracks]]
            for process in np.unique(work.process_of[hosts]).tolist():
                self._sources_of[process].append(source)

    def add_job(self, windows: Windows) -> None:
        graph, job = self._graph, self._graph.job_of[windows.process[0]]
        first, last = windows.begin.min(keepdims=True), windows.stop.max(keepdims=True)
        nodes = np.flatnonzero(graph.job_of[graph.process] == job)
        path = graph.path_to(int(nodes[graph.time[nodes].argmax()])) if len(nodes) else nodes
        stop = np.maximum.accumulate(graph.time[path])
        begin = np.maximum(stop - graph.own[path].clip(min=0), np.append(stop[:1], stop[:-1]))
        time = windows.time_until(stop) - windows.time_until(begin)
        is_end = (path >= graph.ends) & (path < graph.arrivals)
        self._on_path[path[is_end] - graph.ends] = time[is_end]
        self._costs[self._number((QUEUED,))] += (
            np.array([0, 1, 1]) * time[(path >= graph.begins) & ~is_end].sum()
        )

        # Before the path's first node and after its last, the time is that of their hosts.
        is_host = path < graph.begins
        ends = graph.process[path[[0, -1]]] if len(path) else windows.process[[0, 0]]
        hosts = Windows(
            np.concatenate([graph.process[path[is_host]], ends]),
            np.concatenate([begin[is_host], first, stop[-1:] if len(path) else last]),
            np.concatenate([stop[is_host], stop[:1] if len(path) else last, last]),
        )
        hosts = hosts.take(hosts.stop > hosts.begin)
        for process in np.flatnonzero(graph.job_of == job).tolist():
            own = hosts.take(hosts.process == process)
            # A whole run has one window, which is that of all its processes.
            steps = windows if len(windows.process) == 1 else windows.take(windows.process == process)
            self._add_host(process, Intervals.covering(own.begin, own.stop), windows, steps)

    def _add_host(self, process: int, on_path: Intervals, job: Windows, steps: Windows) -> None:
        graph = self._graph
        nodes = np.arange(*np.searchsorted(graph.process[: graph.begins], [process, process + 1]))
        waiting = Intervals.covering(
            graph.time[nodes[:-1]], (graph.time[nodes] - graph.own[nodes].clip(min=0))[1:]
        )
        work = self._work_of.get(process, nodes[:0])
        for first, last in _blocks(self._sources_of[process], int(job.begin.min()), int(job.stop.max())):
            begin, stop, name = self._scopes(process, first, last)
            stack = np.append(self._stacks_of(stop, name), 0)
            edges = (begin, stop, on_path.starts, on_path.stops, waiting.starts, waiting.stops, [first, last])
            cuts = np.unique(np.concatenate(edges).clip(first, last))
            owner = stack[innermost(begin, stop, cuts[:-1])]
            self._add(owner, 1, np.diff(job.time_until(cuts)) * on_path.overlap(cuts[:-1], cuts[1:]))
            self._add(owner, 2, np.diff(steps.time_until(cuts)) * ~waiting.overlap(cuts[:-1], cuts[:-1] + 1))
            self._add(stack[:-1], 0, steps.hold(begin) & (begin >= first))
            rows = work[(self._launched[work] >= first) & (self._launched[work] < last)]
            rows = rows[arrays.stable_order(self._launched[rows])]
            self._stack_of_work[rows] = stack[innermost(begin, stop, self._launched[rows])]

    def _scopes(self, process: int, first: int, last: int) -> tuple[Ints, Ints, Ints]:
        """The begin, stop and name of the slices on the threads that launch work or mark steps.

        They are nested as if on one thread, so the backward pass lies in the range that waits for it.
        """
        related, parts = self._related, list[Columns]([tuple(np.empty((4, 0), np.int64))])
        is_own = (self._graph.work.process_of == process) & ~related.tracks.on_device
        for source in self._sources_of[process]:
            is_timed = source.placement is not Placement.ORDER_ONLY
            for outline in self._selected.outlines[source.index]:
                if outline.start >= last or outline.end < first or not is_own[outline.tracks].any():
                    continue
                events = source.batch(outline.position)
                is_step = arrays.find(self._step_ids, related.slice_ids(events))[1]
                self._is_main[events.track[is_step]] = True
                stop = np.where((events.kind == Kind.SLICE) & is_timed, events.end, events.begin)
                is_scope = is_own[events.track] & has_role(events.role, HOST_ROLES) & ~is_step
                is_scope &= (self._selected.verdict(events) > Verdict.LEFT_OUT) & (events.begin < last)
                if len(rows := np.flatnonzero(is_scope & (stop >= first))):
                    texts = Coded.from_columns(events.texts("name", rows), events.role[rows])
                    names = self._numbered(texts.map(lambda each: (scope_name(each[0]), each[1])))
                    parts.append((events.track[rows], events.begin[rows], stop[rows], names))
        track, begin, stop, name = joined(parts)
        rows = np.flatnonzero(self._is_main[track] | (not self._is_main[is_own].any()))
        rows = rows[np.lexsort((-stop[rows], begin[rows]))]
        return begin[rows], stop[rows], name[rows]

    def _numbered(self, slices: Coded[tuple[str, int]]) -> Ints:
        """From the name and the role of each."""
        named = (Named(name, SliceRole(role).name.lower()) for name, role in slices.values)
        return np.array([self._names.setdefault(each, len(self._names)) for each in named], int)[
            slices.indices
        ]

    def _stacks_of(self, stop: Ints, name: Ints) -> Ints:
        """Level by level, from the outermost. Slices below the deepest level are passed over."""
        parent = nearest_cover(np.zeros(len(stop), np.int8), stop)
        stack, rows = np.append(np.full(len(stop), NONE), 0), np.arange(len(stop))
        for _ in range(_DEEPEST):
            is_next = stack[parent[rows]] != NONE
            level, rows = rows[is_next], rows[~is_next]
            stack[level] = self._within(stack[parent[level]], name[level])
            if not len(rows):
                return stack[:-1]
        return arrays.forward_filled(stack[:-1], stack[:-1] != NONE, 0)

    def _within(self, stacks: Ints, names: Ints, keeps: Callable[[Named], bool] = bool) -> Ints:
        listed, pairs = list(self._names), Coded.from_columns(stacks, names)
        found = [self._number((*filter(keeps, self._stacks[at]), listed[name])) for at, name in pairs.values]
        return np.array(found, np.int64)[pairs.indices]

    def _number(self, stack: Stack) -> int:
        if (number := self._numbers.setdefault(stack, len(self._stacks))) == len(self._stacks):
            self._stacks.append(stack)
        return number

    def _add(self, stacks: Ints, column: int, values: NDArray[Any]) -> None:
        sums = np.bincount(stacks, values)
        for stack in np.flatnonzero(sums).tolist():
            self._costs[stack][column] += sums[stack]

    def costs(self) -> Costs:
        """Adds the work, whose launches have their stacks by now."""
        graph, work = self._graph, self._graph.work
        rows = np.flatnonzero(self._is_counted | (self._on_path > 0))
        sources = work.source_of(work.slices.id[rows])
        verdicts = self._selected.verdict_of_ids(
            sources, work.slices.id[rows] - self._related.first_ids[sources]
        )
        rows = rows[verdicts > Verdict.LEFT_OUT]
        texts = Coded.from_columns(self._replay.names.of_slices(work.slices.id[rows]), work.slices.role[rows])
        stacks = self._within(
            self._stack_of_work[rows], self._numbered(texts), lambda each: each.kind != "call"
        )
        is_counted = self._is_counted[rows]
        for column, values in enumerate(
            (is_counted, self._on_path[rows], is_counted * graph.own[graph.ends + rows])
        ):
            self._add(stacks, column, values)
        return {self._stacks[number] or (NO_SLICE,): own for number, own in self._costs.items()}


def _blocks(sources: Sequence[PlacedSource], first: int, last: int) -> Iterator[tuple[int, int]]:
    """Times that each have a bounded number of events. The first reaches back to any earlier launch."""
    outlines = [outline for source in sources for outline in source.outlines]
    count = sum(outline.events for outline in outlines) // _EVENTS_AT_ONCE + 1
    begins = np.sort(np.concatenate([[first], *(outline.begins for outline in outlines)]))
    cuts = begins[np.arange(1, count) * len(begins) // count].clip(first, last)
    return pairwise(np.unique([0, *cuts.tolist(), min(last, INT64_MAX - 1) + 1]).tolist())
