"""Finds a program's steps, and the step of every event.

A step is a slice on a host thread. A host's event has the step that it lies in. A device runs behind its
host, so its work has the step of its launch, whenever it ran.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from tracemerge.timeline import Coded, Kind, arrays
from tracemerge.timeline.arrays import Ints, Mask
from tracemerge.timeline.coded import groups
from tracemerge.timeline.model.roles import WORK
from tracemerge.timeline.model.step_names import NUMBER, NVTX_NUMBERING, SERVING, TRAINING
from tracemerge.timeline.store.batch_file import joined
from tracemerge.timeline.wording import is_like

from .edges import NO_EXTENTS, Extents, Launches
from .placing import Events, PlacedSource
from .tracks import Tracks

NO_STEP = -1
_NVTX_NUMBERING = re.compile(NVTX_NUMBERING)
_NUMBERED = re.compile(rf"(.*?){NUMBER}")


class StepTable(NamedTuple):
    """A row for each step of each process, by process and then in time order."""

    root: Ints
    source: Ints
    event: Ints
    number: Ints
    begin: Ints
    end: Ints
    name: np.ndarray[tuple[int], np.dtype[np.object_]]

    def take(self, rows: Ints | Mask) -> "StepTable":
        return StepTable._make(column[rows] for column in self)


NO_STEPS = StepTable._make([*np.empty((6, 0), np.int64), np.empty(0, object)])


def find_steps(sources: Sequence[PlacedSource], tracks: Tracks, patterns: Sequence[str]) -> StepTable:
    """The user's patterns count first, then what readers stated, and else ranges named like steps."""
    if patterns:
        batches = (events for source in sources for events in source.batches())
        named = _ranges(batches, tracks, lambda _, name: "named" if is_like([name], patterns) else "")
        return _numbered_if_rising(_without_repeats(named.get("named", NO_STEPS)))
    if stated := [_stated(source, tracks) for source in sources if source.recording.steps]:
        return _without_repeats(StepTable._make(joined(stated)), may_nest=True)
    batches = (s.batch(position) for s in sources for position in s.recording.with_step_names)
    families = _ranges(batches, tracks, lambda source, name: _family(sources[source], name))
    if not families:
        return NO_STEPS
    # The length tells a training step from the optimiser's step within it.
    best = max(families, key=lambda key: (key.endswith("#"), (families[key].end - families[key].begin).sum()))
    steps = _without_repeats(families[best])
    return steps._replace(number=_stated_numbers(steps)) if best.endswith("#") else _counted(steps)


def scope_name(name: str) -> str:
    """An operator's or a range's name, without the numbers that differ from one occurrence to the next."""
    return without_number(_NVTX_NUMBERING.sub("", name))


def without_number(name: str) -> str:
    return step[1] if (step := TRAINING.fullmatch(name)) else name


def _family(source: PlacedSource, name: str) -> str:
    """What the names of one kind of step have in common. It ends in `#` if they hold numbers."""
    if step := TRAINING.fullmatch(name):
        return step[1] + "#" * bool(step[2])
    # Without kernels beside it, `execute_query` is likelier to be a database's.
    step = None if source.recording.stated_roles.isdisjoint(WORK) else SERVING.fullmatch(name)
    return step[1] or step[2] if step else ""


def _table(events: Events, rows: Ints, tracks: Tracks) -> StepTable:
    return StepTable(
        root=tracks.roots[events.track[rows]],
        source=np.full(len(rows), events.source),
        event=events.id[rows],
        number=np.full(len(rows), NO_STEP),
        begin=events.begin[rows],
        end=events.end[rows],
        name=np.array(events.texts("name", rows).to_list(), object),
    )


def _stated(source: PlacedSource, tracks: Tracks) -> StepTable:
    ids, numbers = np.array(list(source.recording.steps.items())).T
    events = source.take(ids, "name")
    rows = np.flatnonzero(events.kind == Kind.SLICE)
    return _table(events, rows, tracks)._replace(number=numbers[rows])


def _ranges(
    batches: Iterable[Events], tracks: Tracks, family_of: Callable[[int, str], str]
) -> dict[str, StepTable]:
    """The host's slices whose name has a family. A device's copy of a range covers only its own work."""
    parts = defaultdict(list)
    for events in batches:
        rows = np.flatnonzero((events.kind == Kind.SLICE) & ~tracks.on_device[events.track])
        names = events.texts("name", rows)
        families = Coded([family_of(events.source, name) for name in names.values], names.indices)
        for family in filter(None, dict.fromkeys(families.values)):
            parts[family].append(_table(events, rows[families.among([family])], tracks))
    return {family: StepTable._make(joined(own)) for family, own in parts.items()}


def _without_repeats(steps: StepTable, may_nest: bool = False) -> StepTable:
    """Sorts them, and leaves out one that is part of an earlier step, or that another tool recorded too."""
    steps = steps.take(np.lexsort((steps.source, -steps.end, steps.begin, steps.root)))
    is_repeat = np.zeros(len(steps.root), bool)
    for rows in groups(steps.root):
        own = steps.take(rows)
        reach, begin, end = np.maximum.accumulate(own.end)[:-1], own.begin[1:], own.end[1:]
        if may_nest:
            is_repeat[rows[1:]] = (begin < reach) & (own.number[1:] == own.number[:-1])
        else:
            is_other_tool = own.source[1:] != own.source[:-1]
            is_repeat[rows[1:]] = np.where(is_other_tool, begin + (end - begin) // 2, end) <= reach
    return steps.take(~is_repeat)


def _stated_numbers(steps: StepTable) -> Ints:
    return np.array([int(found[2]) for found in map(_NUMBERED.fullmatch, steps.name) if found], np.int64)


def _numbered_if_rising(steps: StepTable) -> StepTable:
    """The number at the end of a name that the user chose may be something else, like the size of a batch."""
    stems = {found and found[1] for found in map(_NUMBERED.fullmatch, steps.name)}
    if len(stems) == 1 and None not in stems:
        numbers = _stated_numbers(steps)
        if (arrays.run_starts(steps.root)[1:] | (np.diff(numbers) > 0)).all():
            return steps._replace(number=numbers)
    return _counted(steps)


def _counted(steps: StepTable) -> StepTable:
    """Numbers from 0. Ranks may start recording at different steps, so steps that coincide get one number."""
    processes, numbers = list(groups(steps.root)), np.zeros(len(steps.root), np.int64)
    longest = steps.take(max(processes, key=len, default=numbers))
    for rows in processes:
        middles = steps.begin[rows] + (steps.end[rows] - steps.begin[rows]) // 2
        there, counts = _holding(longest.begin, longest.end, middles), np.arange(len(rows))
        shifts = (there - counts)[there != NO_STEP]
        numbers[rows] = counts + (int(np.median(shifts)) if len(shifts) else 0)
    return steps._replace(number=numbers - (numbers.min() if len(numbers) else 0))


def _holding(begins: Ints, ends: Ints, times: Ints) -> Ints:
    """The position of the span that began last before each time, or `NO_STEP` if that one is over."""
    latest = np.searchsorted(begins, times, side="right") - 1
    return np.where(times < np.append(ends, 0)[latest], latest, NO_STEP)


class StepFinder:
    """Gives the step of any event, as a row of `steps`."""

    def __init__(self, steps: StepTable, tracks: Tracks, launches: Launches) -> None:
        self.steps, self.tracks, self.launches = steps, tracks, launches
        self.process_of = self._processes()
        """For each top-level track, the process whose steps hold for it, or -1."""
        work = NO_EXTENTS
        for launched in launches.all_work():
            work = work.including(launched, self.at(launched.launch_root, launched.launch_time))
        self.extents = Extents._make(column[np.argsort(work.begin)] for column in work)
        """The work that each step launched on each device, in time order. A group is a row of `steps`."""

    def of(self, events: Events) -> Ints:
        root, launch = self.tracks.roots[events.track], self.launches.of(events)
        rows = self.at(*launch.or_else(root, events.begin))
        unlaunched = np.flatnonzero(self.tracks.on_device[events.track] & ~launch.is_known)
        for own in (unlaunched[each] for each in groups(root[unlaunched])):
            rows[own] = self._by_time_on_device(int(root[own[0]]), events.begin[own], rows[own])
        return rows

    def of_members(self, events: Events) -> Ints:
        """A wait between two steps must count somewhere, so it counts for the step before."""
        rows, root = self.of(events), self.tracks.roots[events.track]
        latest = self._latest(*self.launches.of(events).or_else(root, events.begin))
        return np.where(rows == NO_STEP, latest, rows)

    def at(self, root: Ints, time: Ints) -> Ints:
        """The step that the process of each top-level track was in at each time."""
        rows = self._latest(root, time)
        return np.where(time < np.append(self.steps.end, 0)[rows], rows, NO_STEP)

    def _latest(self, root: Ints, time: Ints) -> Ints:
        rows = np.full(len(root), NO_STEP)
        for own in groups(root):
            first, stop = np.searchsorted(self.steps.root, self.process_of[root[own[0]]] + np.arange(2))
            begun = np.searchsorted(self.steps.begin[first:stop], time[own], side="right")
            rows[own] = np.where(begun > 0, first + begun - 1, NO_STEP)
        return rows

    def _processes(self) -> Ints:
        """A track without steps has those of the only process with steps in its rank, source or run."""
        tracks, stepping = self.tracks.all, np.unique(self.steps.root).tolist()
        candidates: defaultdict[tuple[str, int | None], list[int]] = defaultdict(list)
        for root in stepping:
            for key in self._circles(root):
                candidates[key].append(root)
        process = np.full(len(self.tracks.roots), -1)
        for root in (index for index, track in enumerate(tracks) if track.parent is None):
            nearest = next(filter(None, map(candidates.get, self._circles(root))), [])
            process[root] = nearest[0] if len(nearest) == 1 else -1
        return process

    def _circles(self, root: int) -> Iterator[tuple[str, int | None]]:
        """The ever wider groups that a top-level track belongs to."""
        track = self.tracks.all[root]
        yield "track", root
        if track.rank is not None:
            yield "rank", track.rank
        yield from (("source", source) for source in track.sources)
        if track.rank is None:
            yield "run", None

    def _by_time_on_device(self, device: int, time: Ints, on_host: Ints) -> Ints:
        """What has no launch goes by the work around it, or by the host if that step launched none there."""
        _, step, begin, stop = (column[self.extents.device == device] for column in self.extents)
        among_work = np.append(step, NO_STEP)[_holding(begin, stop, time)]
        return np.where((among_work == NO_STEP) & ~np.isin(on_host, step), on_host, among_work)
