"""The relate stage. What only some commands need is derived when it is first asked for."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np
from attrs import frozen

from tracemerge.clocksync.alignment import Alignment
from tracemerge.clocksync.mapping import ClockMapping
from tracemerge.timeline import arrays
from tracemerge.timeline.arrays import Ints, Mask
from tracemerge.timeline.model.origins import DeviceTime, Lacks

from ..read.dividing import Links
from ..read.earlier_outputs import Saved
from ..read.stage import Read
from ..workers.pool import SharedList, Workers
from .collectives import Members, find_members
from .edges import Launches, find_links
from .intervals import Intervals
from .placing import Events, PlacedSource, with_small_ones_held
from .roles import default_roles, devices_with_stated_work, without_duplicates
from .runs import run_numbers
from .steps import StepFinder, StepTable, find_steps
from .tracks import Tracks, TrackTree


class SavedTime(NamedTuple):
    """A `DeviceTime` on this timeline."""

    recorded: Intervals
    left_out: Intervals | None

    def within(self, times: Intervals) -> DeviceTime:
        left_out = None if self.left_out is None else (self.left_out & times).pairs
        return DeviceTime((self.recorded & times).pairs, left_out)


@frozen(eq=False, slots=False)
class Related:
    sources: Sequence[PlacedSource]
    tracks: Tracks
    span: tuple[int, int]
    has_stated_work: Mask
    """By track: some reader tells work from the rest on its device."""
    links: Sequence[Links]
    contradicted: Counter[int]
    """By source, the spans that another source joins but that lie outside their partner after alignment."""
    members: Members
    device_times: Mapping[int, SavedTime]
    """What earlier outputs state of their devices, by track."""
    without_roles: Sequence[int]
    """The sources from earlier outputs that do not say which slices are work."""
    lacks: Mapping[int, Lacks]
    """What earlier outputs left out, by source."""
    step_names: Sequence[str]
    workers: Workers

    @property
    def scratch(self) -> Path:
        return self.workers.scratch

    @cached_property
    def first_ids(self) -> Ints:
        """An event's id among all is its id in its recording, plus this number of its source."""
        return arrays.offsets_of(np.array([source.recording.events.rows for source in self.sources]))

    def slice_ids(self, events: Events) -> Ints:
        ids: Ints = self.first_ids[events.source] + events.id
        return ids

    @cached_property
    def steps(self) -> StepTable:
        return find_steps(self.sources, self.tracks, self.step_names)

    @cached_property
    def run_of_steps(self) -> Ints:
        return run_numbers(self.steps, self.sources, self.tracks)

    @cached_property
    def launches(self) -> Launches:
        return Launches.find(self.links, self.sources, self.tracks, self.workers)

    @cached_property
    def step_finder(self) -> StepFinder:
        return StepFinder(self.steps, self.tracks, self.launches)


def relate(read: Read, alignment: Alignment, step_names: Sequence[str], workers: Workers) -> Related:
    tree = TrackTree(read.sources, alignment.mappings[: len(read.sources)], read.devices)
    tracks = tree.finished()
    has_stated_work = devices_with_stated_work(tracks, read.sources)
    placed = [
        PlacedSource(
            source,
            alignment.mappings[source.index],
            track_ids,
            default_roles(source, track_ids, tracks, has_stated_work),
            alignment.moved(source.index),
        )
        for source, track_ids in zip(read.sources, tree.ids, strict=True)
    ]
    placed = without_duplicates(placed, tracks, alignment, workers)
    sources = SharedList(with_small_ones_held(placed), workers.scratch)
    links, contradicted = find_links(sources, alignment.matched, read.links, workers.scratch)
    members = find_members(sources, tracks, alignment, read.saved, workers)
    span, times = (alignment.start, alignment.end), _saved_times(sources, tracks, read.saved)
    roleless = [index for index, saved in read.saved.items() if not saved.has_roles]
    return Related(
        sources,
        tracks,
        span,
        has_stated_work,
        links,
        contradicted,
        members,
        times,
        roleless,
        {index: saved.lacks for index, saved in read.saved.items() if saved.lacks},
        step_names,
        workers,
    )


def _saved_times(
    sources: Sequence[PlacedSource], tracks: Tracks, saved: Mapping[int, Saved]
) -> dict[int, SavedTime]:
    stated = defaultdict(list)
    for index, own in saved.items():
        source = sources[index]
        for track, clock in source.recording.shown if own.device_times else ():
            if times := own.device_times.get(track):
                stated[int(tracks.roots[source.track_ids[clock, track]])].append(
                    (source.mappings[clock], times)
                )
    return {
        device: SavedTime(
            Intervals.union(_placed(mapping, times.recorded) for mapping, times in own),
            None
            if any(times.left_out is None for _, times in own)
            else Intervals.union(_placed(mapping, times.left_out or ()) for mapping, times in own),
        )
        for device, own in stated.items()
    }


def _placed(mapping: ClockMapping, pairs: Sequence[tuple[int, int]]) -> Intervals:
    times = mapping(np.array(pairs, np.int64).ravel() - mapping.use.origin)
    return Intervals(times[::2], times[1::2])
