"""What each device was doing at each moment, exactly and in bounded memory.

Work on a device's streams overlaps, so each moment gets the first `Doing` that holds then. Communication thus
counts only where no computing hides it. The slices wait on disk, and are swept in blocks of time.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, pairwise
from typing import NamedTuple

import numpy as np

from tracemerge.timeline import Kind, SliceRole, arrays
from tracemerge.timeline.arrays import INT64_MAX, Code, Ints, Mask
from tracemerge.timeline.coded import groups
from tracemerge.timeline.model.roles import WORK, has_role
from tracemerge.timeline.store.batch_file import joined, unique_path
from tracemerge.timeline.store.spill import Spill

from ..relate.collectives import NOBODY
from ..relate.intervals import NEVER, Intervals
from ..relate.placing import Events, PlacedSource
from ..relate.stage import SavedTime
from ..select.stage import Selected, Verdict
from ..workers.pool import Shared

_MOST_SAVED_INTERVALS = 4096


class Doing(Code):
    """Where several hold at once, the first hides the others."""

    COMPUTE = 0
    WAITING = 1
    """Communication that waits for another rank."""
    COMMUNICATION = 2
    COPY = 3
    UNRECORDED = 4
    """Nobody recorded this time, or it is not the chosen time. It is in no figure."""
    LEFT_OUT = 5
    """Work that the selection left out."""
    IDLE_OR_LEFT_OUT = 6
    """An earlier output left out too much work to say when."""
    IDLE = 7


_DOING_OF_ROLE = np.full(256, Doing.COMPUTE, np.int8)
_DOING_OF_ROLE[[SliceRole.COMMUNICATION, SliceRole.COPY, SliceRole.LOSS]] = (
    Doing.COMMUNICATION,
    Doing.COPY,
    Doing.UNRECORDED,
)


class Activity(NamedTuple):
    owner: Ints
    """The top-level track: a device, or a process whose collectives ran on the host."""
    begin: Ints
    end: Ints
    doing: Ints
    member: Ints
    """The row of the member of a collective that is waiting, or else `NOBODY`."""

    @classmethod
    def during(cls, times: Intervals, owner: int, doing: Doing) -> "Activity":
        count = len(times)
        return cls(
            np.full(count, owner),
            times.starts,
            times.stops,
            np.full(count, doing, np.int8),
            np.full(count, NOBODY),
        )

    def take(self, rows: Ints | Mask) -> "Activity":
        return Activity._make(column[rows] for column in self)


def work_ends(source: PlacedSource, events: Events) -> Ints:
    """When each event stopped working. That is before its end if its reader found the length to be wrong."""
    ids, lengths = source.overruns
    at, is_overrun = arrays.find(ids, events.id)
    return np.where(is_overrun, events.begin + np.append(lengths, 0)[at], events.end)


def owners_tasks(selected: Selected, owners: Iterable[int]) -> list[list[int]]:
    """The sources for each call of `busy_times` or `all_times`."""
    roots = selected.related.tracks.roots
    return selected.tasks(np.where(np.isin(roots, list(owners)), roots, -1))


def busy_times(selected: Selected, sources: Sequence[int]) -> Iterator[Activity]:
    """The selected work, with the detail that was left out, and the hosts' communication.

    Each block is of one owner and in time order, and follows that owner's earlier blocks.
    """
    # An output without roles cannot tell work from the rest, but the picture is still worth having.
    roles = (*WORK, SliceRole.UNSTATED)
    work = (block for index in sources for block in _work(selected, index, roles, Verdict.DETAIL))
    selected_work = (block.take(block.doing != Doing.LEFT_OUT) for block in work)
    return _swept(selected, chain(selected_work, [_waits(selected, sources)]))


def all_times(selected: Selected, sources: Sequence[int], least: Verdict) -> Iterator[Activity]:
    """Like `busy_times`, but of devices only, and with a `Doing` for every moment that was recorded.

    Work whose verdict is below `least` is `LEFT_OUT`.
    """
    return _swept(selected, _with_idle_time(selected, sources, least))


def saved_times(selected: Shared[Selected], sources: Sequence[int]) -> dict[int, SavedTime]:
    """What an output must state of each device, so that nobody takes the time that it lacks for idle."""
    recorded, left_out = defaultdict(list), defaultdict[int, list[Intervals]](list)
    is_lacking = defaultdict[int, bool](bool)
    for block in all_times(selected.get(), sources, Verdict.KEPT):
        owner, lacking = int(block.owner[0]), block.take(block.doing == Doing.LEFT_OUT)
        recorded[owner].append(Intervals.covering(block.begin, block.end))
        is_lacking[owner] |= bool((block.doing == Doing.IDLE_OR_LEFT_OUT).any())
        if sum(map(len, left_out[owner])) <= _MOST_SAVED_INTERVALS:
            left_out[owner].append(Intervals(lacking.begin, lacking.end))
    times = {}
    for owner in recorded:
        whole, lacking_times = Intervals.union(recorded[owner]), Intervals.union(left_out[owner])
        if is_lacking[owner] or max(len(whole), sum(map(len, left_out[owner]))) > _MOST_SAVED_INTERVALS:
            times[owner] = SavedTime(Intervals(whole.starts[:1], whole.stops[-1:]), None)
        else:
            times[owner] = SavedTime(whole, lacking_times)
    return times


def _work(selected: Selected, index: int, roles: Sequence[SliceRole], least: Verdict) -> Iterator[Activity]:
    """The source's device slices with these roles, and its communication on hosts."""
    related = selected.related
    source, tracks, (first, last) = related.sources[index], related.tracks, selected.window
    has_operations = SliceRole.COMMUNICATION in source.recording.stated_roles
    for outline in source.outlines:
        if outline.start > last or outline.end < first:
            continue
        if not (has_operations or tracks.on_device[outline.tracks].any()):
            continue
        events = source.batch(outline.position)
        # Waves show that a device was busy, where no tool recorded the kernels around them.
        is_work = (events.role == SliceRole.WAVE) & ~related.has_stated_work[events.track]
        is_work = (is_work | has_role(events.role, roles)) & tracks.on_device[events.track]
        rows = np.flatnonzero(
            (is_work | (events.role == SliceRole.COMMUNICATION)) & (events.kind == Kind.SLICE)
        )
        doing = _DOING_OF_ROLE[events.role[rows]]
        doing[(selected.verdict(events)[rows] < least) & (doing != Doing.UNRECORDED)] = Doing.LEFT_OUT
        owner, end = tracks.roots[events.track[rows]], work_ends(source, events)[rows]
        yield Activity(owner, events.begin[rows], end, doing, np.full(len(rows), NOBODY))


def _waits(selected: Selected, sources: Sequence[int], least: Verdict = Verdict.DETAIL) -> Activity:
    members = selected.related.members
    rows = np.flatnonzero(np.isin(members.source, sources))
    rows = rows[selected.verdict_of_ids(members.source[rows], members.event[rows]) >= least]
    own = members.take(rows)
    return Activity(
        own.owner, own.begin, own.begin + own.wait, np.full(len(rows), Doing.WAITING, np.int8), rows
    )


def _with_idle_time(selected: Selected, sources: Sequence[int], least: Verdict) -> Iterator[Activity]:
    related, shown = selected.related, set[int]()
    recorded: defaultdict[int, list[Intervals]] = defaultdict(list)
    for index in sources:
        source, extents = related.sources[index], dict[int, list[int]]()
        for block in _work(selected, index, (*WORK, SliceRole.LOSS), least):
            yield (block := block.take(related.tracks.on_device[block.owner]))
            shown.update(np.unique(block.owner[block.doing < Doing.UNRECORDED]).tolist())
            work = block.take(block.doing != Doing.UNRECORDED)
            for rows in groups(work.owner):
                extents.setdefault(int(work.owner[rows[0]]), []).extend(
                    (work.begin[rows].min(), work.end[rows].max())
                )
        for device, work_times in extents.items():
            recorded[device].append(_recorded_time(selected, source, device, work_times))
    waits = _waits(selected, sources, least)
    yield waits.take(related.tracks.on_device[waits.owner])
    for device, parts in recorded.items():
        times, rest = Intervals.union(parts), Doing.IDLE
        if saved := related.device_times.get(device):
            yield Activity.during(saved.left_out or NEVER, device, Doing.LEFT_OUT)
            times, rest = times & saved.recorded, Doing.IDLE_OR_LEFT_OUT if saved.left_out is None else rest
        for chosen in selected.chosen_times.get(related.tracks.all[device].rank, ()):
            times &= chosen
        times = times if device in shown else NEVER
        yield Activity.during(times, device, rest)
        yield Activity.during(~times, device, Doing.UNRECORDED)


def _recorded_time(selected: Selected, source: PlacedSource, device: int, work_times: list[int]) -> Intervals:
    """A profiler records a device from its first work to its last, for all that we know.

    A step or a range that the user chose was recorded whole, though its device may have started late.
    """
    if device in selected.related.device_times:
        return ~NEVER
    if selected.chosen_times and source.span:
        return Intervals.between(*source.span)
    # The batches outside the window are not read, but they show that the recording went on.
    (first, last), roots = selected.window, selected.related.tracks.roots
    unread = [o for o in source.outlines if (o.end < first or o.start > last) and device in roots[o.tracks]]
    times = [*work_times, *(outline.start for outline in unread)]
    return Intervals.between(min(times), max(times))


def _swept(selected: Selected, blocks: Iterable[Activity]) -> Iterator[Activity]:
    """Cut to the selection's window, and without overlaps."""
    spill, (first, last) = Spill(unique_path(selected.related.scratch)), selected.window
    for block in blocks:
        block = block._replace(begin=np.maximum(block.begin, first), end=np.minimum(block.end, last))
        spill.add(*block.take(block.end > block.begin))
    by_time = map(Activity._make, spill.grouped(lambda columns: Activity(*columns).begin))
    unfinished: list[Activity] = []
    for current, following in pairwise(chain(by_time, [None])):
        assert current is not None
        until = INT64_MAX if following is None else int(following.begin.min())
        block, unfinished = Activity._make(joined([*unfinished, current])), []
        for rows in groups(block.owner):
            flat = flattened(block.take(rows))
            if (is_done := (flat.end < until) & (flat.doing != Doing.UNRECORDED)).any():
                yield flat.take(is_done)
            # What is hidden now stays hidden, so only the flattened rest needs to go on.
            unfinished.append(flat.take(flat.end >= until))


def flattened(spans: Activity) -> Activity:
    """One owner's activity without overlaps. Of two waits at once, the one that ends later counts."""
    spans = spans.take(np.argsort(spans.begin, kind="stable"))
    edges = arrays.sorted_distinct(np.concatenate([spans.begin, spans.end]))
    shown = np.full(len(edges) - 1, -1)
    for doing in reversed(Doing):
        if len(rows := np.flatnonzero(spans.doing == doing)):
            reach = np.maximum.accumulate(spans.end[rows])
            reaching = rows[arrays.latest(spans.end[rows] == reach)]
            latest = np.searchsorted(spans.begin[rows], edges[:-1], side="right") - 1
            holds = (latest >= 0) & (reach[latest] > edges[:-1])
            shown[holds] = reaching[latest[holds]]
    pieces = spans.take(shown)
    starts = np.flatnonzero(arrays.run_starts(shown < 0, pieces.doing, pieces.member))
    runs = pieces.take(starts)._replace(begin=edges[starts], end=edges[np.append(starts[1:], len(shown))])
    return runs.take(shown[starts] >= 0)
