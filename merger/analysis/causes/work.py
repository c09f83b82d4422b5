"""The slices that a replay is made of: the devices' work, the hosts' communication, and the launches.

They are a small part of a trace, so they stay in memory, as numbers only. Each belongs to a *process*: the
one that launched it. Operators, ranges and names are read later, and only where something is wrong.
"""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
from attrs import frozen

from tracemerge.clocksync.mapping import Placement
from tracemerge.timeline import Kind, SliceRole, arrays
from tracemerge.timeline.arrays import INT64_MAX, INT64_MIN, Ints, Mask
from tracemerge.timeline.coded import groups
from tracemerge.timeline.model.origins import Lacks
from tracemerge.timeline.model.roles import WORK, has_role
from tracemerge.timeline.store.batch_file import Columns, joined

from ...read.dividing import Links
from ...relate.intervals import Intervals
from ...relate.placing import TASK_EVENTS, PlacedSource
from ...relate.stage import Related
from ...relate.steps import StepTable
from ...select.stage import Selected
from ...workers.pool import Shared, Workers, packed
from ..activity import work_ends

NONE = -1
LONG_NS = 200_000
"""A call that takes this long, or a host that launches nothing for this long, may be waiting."""
MOST_WORK = 2**21
_STEPS_OF_CONTEXT = 8


class Slices(NamedTuple):
    id: Ints
    """Among the events of all sources."""
    track: Ints
    begin: Ints
    end: Ints
    role: Ints

    def take(self, rows: Ints | Mask) -> "Slices":
        return Slices._make(column[rows] for column in self)


class _Read(NamedTuple):
    """Each has the parts of one table."""

    work: list[Columns]
    calls: list[Columns]
    blocking: list[Columns]
    losses: list[Columns]
    launches: list[Columns]
    waits: list[Columns]
    in_background: list[Columns]


@frozen(eq=False)
class Work:
    related: Related
    slices: Slices
    """By track, and then in time order."""
    process: Ints
    call: Ints
    """For each slice, its process as a top-level track, and its row in `calls` or `NONE`."""
    calls: Slices
    blocking: Slices
    """The calls in which a host may have waited for a device."""
    losses: Slices
    in_background: Mask
    """The hosts' communication at whose end the program was busy with something else."""
    stream_waits: tuple[Ints, Ints]
    """Rows of `slices`: the causes and the effects."""
    members: Ints
    """For each member of a collective, its row in `slices` or `NONE`."""
    steps: StepTable
    process_of: Ints
    """By track."""
    cut: Ints
    """The processes that were recorded for longer than we have read, so their outer steps are not whole."""
    last_read: int | None
    """Set if there was too much work: the time at which reading stopped."""

    def launching_threads(self) -> Mask:
        """By track."""
        launches = np.zeros(len(self.process_of), bool)
        launches[self.calls.track[self.call[self.call != NONE]]] = True
        return launches

    def source_of(self, ids: Ints) -> Ints:
        return np.searchsorted(self.related.first_ids, ids, side="right") - 1


def read_work(selected: Selected, workers: Workers) -> Work:
    related, tracks, horizon = selected.related, selected.related.tracks, _horizon(selected)
    usable = [
        source
        for source in related.sources
        if _is_usable(source, related) and source.span and _overlaps(*source.span, horizon)
    ]
    links = defaultdict(list)
    for each in related.links:
        links[each.cause].append(each)
    tasks = [
        ((source.index, links[source.index]), source.weight)
        for source in usable
        if tracks.on_device[source.shown_tracks].any()
        or SliceRole.COMMUNICATION in source.recording.stated_roles
        or any(each.effect != source.index for each in links[source.index])
    ]
    no_slices = Slices(*(np.empty(0, kind) for kind in ("int64", "int32", "int64", "int64", "uint8")))
    no_pairs = tuple(np.empty((2, 0), np.int64))
    read = _Read([no_slices], [no_slices], [no_slices], [no_slices], [no_pairs], [no_pairs], [no_pairs[:1]])
    for found in workers.map(partial(_read, workers.share(selected), horizon), packed(tasks, TASK_EVENTS)):
        for parts, more in zip(read, found, strict=True):
            parts += more
    slices, calls, blocking, losses = (Slices._make(_taken(parts)) for parts in read[:4])

    last_read = None
    if len(slices.id) > MOST_WORK:
        last_read = int(np.partition(slices.begin, MOST_WORK)[MOST_WORK])
        slices, horizon = slices.take(slices.begin < last_read), (horizon[0], last_read)
    steps = related.steps
    is_read = np.isin(steps.source, [source.index for source in usable])
    steps = steps.take(is_read & (steps.end >= horizon[0]) & (steps.begin <= horizon[1]))

    # The slices came in the order of their ids, so `row_of` can search those.
    ids, order = slices.id, np.lexsort((slices.end, slices.begin, slices.track))
    slices, rows = _without_overlaps(slices.take(order), tracks.on_device), np.full(len(order) + 1, NONE)
    rows[order] = np.arange(len(order))

    def row_of(wanted: Ints) -> Ints:
        at, is_there = arrays.find(ids, wanted)
        return rows[np.where(is_there, at, NONE)]

    causes, effects = _taken(read.launches)
    launched, call = row_of(effects), np.full(len(order), NONE)
    at, is_launch = arrays.find(calls.id, causes)
    is_launch &= launched != NONE
    call[launched[is_launch]] = at[is_launch]
    call[~tracks.on_device[slices.track]] = NONE
    waits = np.stack([row_of(each) for each in _taken(read.waits)])
    waits = waits[:, (waits != NONE).all(axis=0)]

    launcher = np.append(calls.track, NONE)[call]
    process_of = _processes(related, steps, slices.track[call != NONE], launcher[call != NONE])
    cut = [
        process_of[source.shown_tracks]
        for source in usable
        if related.lacks.get(source.index)
        or (source.span and (source.span[0] < horizon[0] or source.span[1] > horizon[1]))
    ]
    return Work(
        related,
        slices,
        process_of[np.where(call == NONE, slices.track, launcher)],
        call,
        calls,
        blocking,
        losses,
        np.isin(slices.id, _taken(read.in_background)[0]),
        (waits[0], waits[1]),
        row_of(related.first_ids[related.members.source] + related.members.event),
        steps,
        process_of,
        np.concatenate([np.empty(0, np.int64), *cut]),
        last_read,
    )


def _taken(parts: list[Columns]) -> Columns:
    whole = joined(parts)
    parts.clear()
    return whole


def _is_usable(source: PlacedSource, related: Related) -> bool:
    """Where work or waits were left out, their time would pass for the host's."""
    is_whole = related.lacks.get(source.index) is not Lacks.EVENTS
    return is_whole and source.index not in related.without_roles and source.placement != Placement.ORDER_ONLY


def _overlaps(begin: int, end: int, span: tuple[int, int]) -> bool:
    return end >= span[0] and begin <= span[1]


def _horizon(selected: Selected) -> tuple[int, int]:
    """The chosen time, with enough around it to tell what is typical."""
    steps, (first, last) = selected.related.steps, selected.window
    start, end = selected.related.span
    length = min(last, end) - max(first, start)
    lengths = (steps.end - steps.begin)[(steps.end >= first) & (steps.begin <= last)]
    margin = max(length, _STEPS_OF_CONTEXT * int(lengths.max(initial=0)), 0)
    return max(first - margin, INT64_MIN), min(last + margin, INT64_MAX)


def _read(
    shared: Shared[Selected], horizon: tuple[int, int], task: Sequence[tuple[int, Sequence[Links]]]
) -> _Read:
    related, read = shared.get().related, _Read(*([] for _ in _Read._fields))
    for index, all_links in task:
        is_cause = np.zeros(related.sources[index].recording.events.rows + 1, bool)
        for links in all_links:
            for causes, effects in links.file.column_blocks():
                is_cause[np.minimum(causes, len(is_cause) - 1)] = True
                pairs = causes + related.first_ids[index], effects + related.first_ids[links.effect]
                read.launches.append(pairs)
                if not links.is_drawn:
                    read.waits.append(pairs)
        first_part = len(read.work)
        for tables in _slices(related, related.sources[index], horizon, is_cause):
            for parts, own in zip(read, tables, strict=False):
                parts += [own] if len(own.id) else []
        work = [Slices._make(part) for part in read.work[first_part:]]
        if not all(related.tracks.on_device[part.track].all() for part in work):
            read.work[first_part:] = [whole := Slices._make(joined(work))]
            read.in_background.append((_settle_host_waits(related, related.sources[index], whole),))
    return read


def _settle_host_waits(related: Related, source: PlacedSource, work: Slices) -> Ints:
    """The ids of the communication on the host that the program did not wait for.

    No profiler records such a wait, but the program falls silent until about the end. The thread that
    communicates may write that end down after the program has gone on, and then it is corrected in `work`.
    """
    on_host = np.flatnonzero(~related.tracks.on_device[work.track])
    # Each is looked at twice: in its middle, and near its end.
    rows, is_late = np.tile(on_host, 2), np.repeat([False, True], len(on_host))
    begin, end = work.begin[rows], work.end[rows]
    moment = end - (end - begin) // np.where(is_late, 10, 2)
    silent_from, silent_to, in_operator = (
        begin.copy(),
        np.full(len(rows), INT64_MAX),
        np.zeros(len(rows), bool),
    )
    process = related.tracks.roots[work.track[rows]]
    for events in source.batches():
        is_active = (events.kind == Kind.SLICE) & has_role(events.role, (SliceRole.OPERATOR, SliceRole.RANGE))
        for own in groups(process):
            is_own = is_active & (related.tracks.roots[events.track] == process[own[0]])
            edges = np.sort(
                np.concatenate([[INT64_MIN, INT64_MAX], events.begin[is_own], events.end[is_own]])
            )
            at = np.searchsorted(edges, moment[own], side="right")
            silent_from[own] = np.maximum(silent_from[own], edges[at - 1])
            silent_to[own] = np.minimum(silent_to[own], edges[at])
            is_own &= events.role == SliceRole.OPERATOR
            operators = Intervals.covering(events.begin[is_own], events.end[is_own])
            in_operator[own] |= operators.overlap(moment[own], moment[own] + 1)
    silence = np.minimum(silent_to, end) - silent_from
    is_awaited = np.where(is_late, 5, 2) * silence >= end - begin
    is_awaited &= ~in_operator | (is_late & (silent_to - end <= silence // 10 + LONG_NS))
    work.end[rows[is_awaited]] = np.minimum(silent_to, end)[is_awaited]
    ids: Ints = work.id[np.setdiff1d(on_host, rows[is_awaited])]
    return ids


def _slices(
    related: Related, source: PlacedSource, horizon: tuple[int, int], is_cause: Mask
) -> Iterator[list[Slices]]:
    """For each batch: the work, the calls that may be launches, the blocking calls, and the losses."""
    for outline in source.outlines:
        if not _overlaps(outline.start, outline.end, horizon):
            continue
        events = source.batch(outline.position)
        role, is_slice = events.role, events.kind == Kind.SLICE
        on_device, communicates = related.tracks.on_device[events.track], role == SliceRole.COMMUNICATION
        end = work_ends(source, events) if len(source.overruns[0]) else events.end
        # A collective that hung may never have ended.
        if (is_open := communicates & (events.kind == Kind.UNFINISHED)).any() and source.span:
            end, is_slice = np.where(is_open, source.span[1], end), is_slice | is_open
        ids = events.id + related.first_ids[source.index]
        own = Slices(ids, events.track.astype(np.int32), events.begin, end, role)
        is_work = is_slice & (communicates | (has_role(role, WORK) & on_device))
        is_long_call = (role == SliceRole.CALL) & (end - events.begin > LONG_NS)
        wanted = (
            is_work & (end >= horizon[0]) & (events.begin <= horizon[1]),
            is_cause[events.id] & events.exists & ~on_device,
            is_slice & ((role == SliceRole.SYNC) | is_long_call),
            events.exists & (role == SliceRole.LOSS),
        )
        yield [own.take(np.flatnonzero(rows)) for rows in wanted]


def _without_overlaps(slices: Slices, on_device: Mask) -> Slices:
    """A stream does one thing at a time, though a kernel may start a little before the last has ended."""
    follows = (slices.track[1:] == slices.track[:-1]) & on_device[slices.track[1:]]
    np.minimum(slices.end[:-1], slices.begin[1:], out=slices.end[:-1], where=follows)
    return slices


def _processes(related: Related, steps: StepTable, streams: Ints, launchers: Ints) -> Ints:
    """By track. A device is its launcher's, and what has no steps goes with those of its rank or input."""
    tracks, roots = related.tracks.all, related.tracks.roots

    def circle(root: int) -> Hashable:
        track = tracks[root]
        return tuple(track.sources) if track.rank is None else (track.host, track.rank)

    stepping = defaultdict(list)
    for root in np.unique(steps.root).tolist():
        stepping[circle(root)].append(root)
    process = np.arange(len(roots))
    for root in (index for index, track in enumerate(tracks) if track.parent is None):
        if len(near := stepping.get(circle(root), [])) == 1:
            process[root] = near[0]
    process[roots[streams]] = process[roots[launchers]]
    found: Ints = process[roots]
    return found
