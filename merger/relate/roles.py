"""Settles the roles that depend on other sources: those that no reader stated, and duplicates."""

import zlib
from collections import defaultdict
from collections.abc import Sequence
from functools import partial
from itertools import combinations
from pathlib import Path

import numpy as np
from attrs import evolve

from tracemerge.clocksync.alignment import Alignment
from tracemerge.clocksync.participant import Participant
from tracemerge.timeline import Kind, SliceRole
from tracemerge.timeline.arrays import Ints, Mask
from tracemerge.timeline.coded import groups
from tracemerge.timeline.merged import TrackKind
from tracemerge.timeline.model.roles import WORK
from tracemerge.timeline.store.batch_file import unique_path
from tracemerge.timeline.store.event_column import EventColumn

from ..workers.pool import Shared, Workers
from .intervals import Intervals
from .placing import Events, PlacedSource
from .tracks import Tracks

# Two tools may disagree on a role within one of these groups, but not on the group.
_SEEN_TWICE = (
    (SliceRole.COMPUTE, SliceRole.COMMUNICATION),
    (SliceRole.COPY,),
    (SliceRole.CALL, SliceRole.SYNC),
)
_GROUP_OF_ROLE = np.array([sum(n * (r in own) for n, own in enumerate(_SEEN_TWICE, 1)) for r in range(256)])
# Two tools place a kernel on the host's clock a few microseconds apart.
_DEVICE_PLAY_NS = 20_000


def devices_with_stated_work(tracks: Tracks, sources: Sequence[Participant]) -> Mask:
    """The tracks of the devices on which some reader tells work from the rest."""
    is_stated = np.zeros(len(tracks.roots), bool)
    states_work = [not source.recording.stated_roles.isdisjoint(WORK) for source in sources]
    for index, track in enumerate(tracks.all):
        is_stated[index] = track.kind is TrackKind.DEVICE and any(states_work[s] for s in track.sources)
    return is_stated[tracks.roots]


def default_roles(source: Participant, track_ids: Ints, tracks: Tracks, has_stated_work: Mask) -> Ints:
    """By clock and track, the role of a slice whose reader stated none."""
    if source.earlier_placement:  # its roles were settled when it was written, or it has none
        return np.zeros(track_ids.shape, np.uint8)
    # A log without times has made-up durations.
    is_untimed = np.array([use.clock.order_only for use in source.recording.clocks], bool)[:, None]
    on_device = np.where(has_stated_work[track_ids] | is_untimed, SliceRole.ANNOTATION, SliceRole.COMPUTE)
    return np.where(tracks.on_device[track_ids], on_device, SliceRole.RANGE).astype(np.uint8)


def without_duplicates(
    sources: Sequence[PlacedSource], tracks: Tracks, alignment: Alignment, workers: Workers
) -> list[PlacedSource]:
    """Where two tools watched one process, what both saw keeps its role in the tool that knows more.

    Each tool shortens or demangles a kernel's name in its own way. So a kernel or a copy is a duplicate if
    the better tool has any at the same time on that device. A call must also have the same name.
    """
    settled, tasks = list(sources), list(_better_witnesses(sources, tracks, alignment).items())
    work = partial(_find_duplicates, workers.share((sources, tracks)), workers.scratch)
    for (index, _), is_duplicate in zip(tasks, workers.map(work, tasks), strict=True):
        settled[index] = evolve(sources[index], is_duplicate=is_duplicate)
    return settled


def _find_duplicates(
    shared: Shared[tuple[Sequence[PlacedSource], Tracks]], scratch: Path, task: tuple[int, list[int]]
) -> EventColumn:
    (sources, tracks), (index, better) = shared.get(), task
    is_duplicate = EventColumn(unique_path(scratch), "bool")
    for events in sources[index].batches():
        is_duplicate.write(_also_seen_by([sources[other] for other in better], events, tracks), 1)
    return is_duplicate


def _better_witnesses(
    sources: Sequence[PlacedSource], tracks: Tracks, alignment: Alignment
) -> dict[int, list[int]]:
    """For each profile of a GPU, the better ones of the same process."""
    profiles = {
        s.index: s for s in sources if s.placement.is_placed and SliceRole.COMPUTE in s.recording.stated_roles
    }
    pairs = {frozenset((each.own.source.index, each.other.source.index)) for each in alignment.same_events}
    for process in (track for track in tracks.all if track.kind is TrackKind.PROCESS):
        # One tool cannot watch a process twice at once, so its files are of two processes with one pid.
        pairs |= {
            frozenset((first, second))
            for first, second in combinations(profiles.keys() & process.sources, 2)
            if sources[first].participant.format != sources[second].participant.format
        }
    better = defaultdict(list)
    for pair in filter(set(profiles).issuperset, pairs):
        best, other = sorted((profiles[index] for index in pair), key=_knowledge)
        better[other.index].append(best.index)
    return better


def _knowledge(source: PlacedSource) -> tuple[bool, bool, int]:
    """The lowest is best: a tool that saw operators, then one that saw launches."""
    recording = source.recording
    return (
        SliceRole.OPERATOR not in recording.stated_roles,
        SliceRole.CALL not in recording.stated_roles,
        source.index,
    )


def _also_seen_by(others: Sequence[PlacedSource], events: Events, tracks: Tracks) -> Ints:
    """The ids of those of the events that one of the other sources has too."""
    keys, play = _comparable(events, tracks), np.where(tracks.on_device[events.track], _DEVICE_PLAY_NS, 0)
    begin, stop, is_unseen = events.begin - play, events.stop + play, keys > 0
    for other, outline in ((source, own) for source in others for own in source.outlines):
        rows = np.flatnonzero(is_unseen & (begin <= outline.end) & (stop > outline.start))
        if not len(rows):
            continue
        theirs = other.batch(outline.position)
        their_keys, their_stop = _comparable(theirs, tracks), theirs.stop
        for own in map(rows.take, groups(keys[rows])):
            alike = np.flatnonzero(their_keys == keys[own[0]])
            is_unseen[own] = ~Intervals.covering(theirs.begin[alike], their_stop[alike]).overlap(
                begin[own], stop[own]
            )
    return events.id[(keys > 0) & ~is_unseen]


def _comparable(events: Events, tracks: Tracks) -> Ints:
    """A key that slices share if they may be one and the same. It is 0 for those that are never compared."""
    group, place = _GROUP_OF_ROLE[events.role] * (events.kind == Kind.SLICE), tracks.roots[events.track]
    if len(calls := np.flatnonzero((group > 0) & ~tracks.on_device[events.track])):
        # Tools differ in whether they keep a call's version, as in `cudaLaunchKernel_v7000`.
        names = events.texts("name", calls).map(lambda name: name.partition("_")[0].encode())
        hashes = np.array(names.map(zlib.crc32).values, np.int64)[names.indices]
        place[calls] = hashes >> 3 << 31 | events.track[calls]
    return np.where(group > 0, place * (len(_SEEN_TWICE) + 1) + group, 0)
