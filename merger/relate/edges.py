"""What caused what. Readers state the edges within a source, and joins give those between sources."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from itertools import chain
from pathlib import Path
from typing import NamedTuple

import numpy as np
from attrs import frozen

from tracemerge.clocksync.pairing.joins import Join
from tracemerge.timeline import Kind, Role, SliceRole
from tracemerge.timeline.arrays import Code, Ints, Mask
from tracemerge.timeline.coded import distinct
from tracemerge.timeline.store.batch_file import BatchFile, unique_path
from tracemerge.timeline.store.event_column import EventColumn
from tracemerge.timeline.store.recording import LINKS_AT_ONCE

from ..read.dividing import Links
from ..workers.pool import Shared, Workers, packed
from .placing import TASK_EVENTS, Events, PlacedSource
from .tracks import Tracks


class EdgeKind(Code):
    LAUNCH = 0
    STREAM_WAIT = 1
    HOST_WAIT = 2
    MESSAGE = 3
    FLOW = 4


class Edges(NamedTuple):
    cause: Events
    effect: Events
    kind: Ints
    is_real: Mask
    """Both ends are slices or instants, and not the same one."""


def find_links(
    sources: Sequence[PlacedSource], joins: Sequence[Join], restored: Sequence[Links], scratch: Path
) -> tuple[list[Links], Counter[int]]:
    """Also counts, by the source of the effect, the joined spans that contradict the aligned times."""
    links = [
        Links(source.index, source.index, file, is_drawn)
        for source in sources
        for file, is_drawn in ((source.recording.links, True), (source.recording.waits, False))
        if file.rows
    ]
    contradicted = Counter[int]()
    for join in joins:
        lead, follower = join.lead.keyed, join.follower.keyed
        cause, effect = sources[join.lead.source.index], sources[join.follower.source.index]
        theirs, own = cause.mappings[lead.clock], effect.mappings[follower.clock]
        if not (theirs.placement.is_placed and own.placement.is_placed):
            continue
        # An overhang within the stated error contradicts nothing.
        error = theirs.error(lead.begin) + own.error(follower.begin)
        error = np.where(np.isfinite(error), error, 0) + join.lead.side.resolution
        early = theirs(lead.begin) - own(follower.begin) > error
        late = (own(follower.end) - theirs(lead.end) > error) & (follower.role == Role.INNER)
        contradicted[effect.index] += int(np.count_nonzero(early | late))
        is_one_to_one = (np.bincount(join.lead_rows)[join.lead_rows] == 1) & ~early & ~late
        if lead.events is not None and follower.events is not None and is_one_to_one.any():
            links.append(Links(cause.index, effect.index, BatchFile.unique(scratch), is_drawn=True))
            links[-1].file.append_columns([lead.events[is_one_to_one], follower.events[is_one_to_one]])
    return [*links, *restored], contradicted


def edges_of(
    links: Links, causes: Ints, effects: Ints, sources: Sequence[PlacedSource], tracks: Tracks
) -> Edges:
    """For some of the links. An edge's kind follows from its two ends, and from whether it is drawn."""
    if links.cause == links.effect:  # both ends mostly lie in one batch, which is then read once
        both = sources[links.cause].take(np.concatenate([causes, effects]))
        cause, effect = both.part(slice(len(causes))), both.part(slice(len(causes), None))
    else:
        cause, effect = sources[links.cause].take(causes), sources[links.effect].take(effects)
    from_device, to_device = tracks.on_device[cause.track], tracks.on_device[effect.track]
    if links.is_drawn:
        is_message = (cause.role == SliceRole.MESSAGE) & (effect.role == SliceRole.MESSAGE)
        kind = np.where(is_message, EdgeKind.MESSAGE, EdgeKind.FLOW)
    else:
        kind = np.where(to_device, EdgeKind.STREAM_WAIT, EdgeKind.HOST_WAIT)
    kind[~from_device & to_device] = EdgeKind.LAUNCH
    is_real = (causes != effects) | (links.cause != links.effect)
    for end in (cause, effect):
        is_real &= end.exists & (end.kind != Kind.COUNTER)
    return Edges(cause, effect, kind, is_real)


class Launch(NamedTuple):
    """Where and when each of some events was launched."""

    is_known: Mask
    root: Ints
    time: Ints
    track: Ints
    end: Ints
    """When the call returned."""

    def or_else(self, root: Ints, time: Ints) -> tuple[Ints, Ints]:
        return np.where(self.is_known, self.root, root), np.where(self.is_known, self.time, time)


class LaunchedWork(NamedTuple):
    launch_root: Ints
    launch_time: Ints
    device: Ints
    begin: Ints
    stop: Ints


@frozen(eq=False)
class Launches:
    """The launch edges, stored so that device work can look up its own."""

    columns: Mapping[int, EventColumn]
    """For each source with launched work: the launch's track plus one, its begin and its end."""
    work: Sequence[BatchFile]
    roots: Ints

    @classmethod
    def find(
        cls, all_links: Sequence[Links], sources: Sequence[PlacedSource], tracks: Tracks, workers: Workers
    ) -> "Launches":
        by_effect = defaultdict(list)
        for links in all_links:
            by_effect[links.effect].append(links)
        tasks = packed(((own, sources[index].weight) for index, own in by_effect.items()), TASK_EVENTS)
        find = partial(_launches_of, workers.share(sources), workers.share(tracks), workers.scratch)
        found = list(workers.map(find, tasks))
        columns = {index: column for own, _ in found for index, column in own.items()}
        return cls(columns, [work for _, work in found], tracks.roots)

    def of(self, events: Events) -> Launch:
        column = self.columns.get(events.source)
        track, begin, end = column.take(events.id).T if column else np.zeros((3, len(events.id)), np.int64)
        return Launch(track > 0, np.where(track > 0, self.roots[track - 1], -1), begin, track - 1, end)

    def all_work(self) -> Iterator[LaunchedWork]:
        return (
            LaunchedWork._make(block) for file in self.work for block in file.column_blocks(LINKS_AT_ONCE)
        )


def _launches_of(
    sources: Shared[Sequence[PlacedSource]], tracks: Shared[Tracks], scratch: Path, task: list[list[Links]]
) -> tuple[dict[int, EventColumn], BatchFile]:
    columns, work, roots = dict[int, EventColumn](), BatchFile.unique(scratch), tracks.get().roots
    for links in chain.from_iterable(task):
        for causes, effects in links.file.column_blocks(LINKS_AT_ONCE):
            cause, effect, kind, is_real = edges_of(links, causes, effects, sources.get(), tracks.get())
            if len(rows := np.flatnonzero(is_real & (kind == EdgeKind.LAUNCH))):
                stop = np.maximum(effect.end, effect.begin + 1)
                found = roots[cause.track], cause.begin, roots[effect.track], effect.begin, stop
                work.append_columns([column[rows] for column in found])
                own = columns.setdefault(links.effect, EventColumn(unique_path(scratch), "3int64"))
                own.write(effect.id[rows], np.column_stack([cause.track + 1, cause.begin, cause.end])[rows])
    return columns, work


class Extents(NamedTuple):
    """From the first to the last piece of work that each group of launches gave to each device."""

    device: Ints
    group: Ints
    begin: Ints
    stop: Ints

    def including(self, work: LaunchedWork, group: Ints) -> "Extents":
        """Work whose group is negative is in none."""
        more = (column[group >= 0] for column in (work.device, group, work.begin, work.stop))
        device, group, begin, stop = map(np.concatenate, zip(self, more, strict=True))
        firsts, codes = distinct(device, group)
        found = Extents(device[firsts], group[firsts], begin[firsts], stop[firsts])
        np.minimum.at(found.begin, codes, begin)
        np.maximum.at(found.stop, codes, stop)
        return found


NO_EXTENTS = Extents(*np.empty((4, 0), np.int64))
