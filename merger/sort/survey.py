"""A look at each source before the merge, for all that one window cannot know by itself.

That is the lane of each slice, the times that each batch's selected events cover, and the slices that begin
in one window and end in another.

For the lanes, a first look passes over the tracks whose slices simply follow one another. The slices of the
other tracks are sorted by track on disk, a few columns only, so that any number of them fits in memory.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
from attrs import Factory, define

from tracemerge.timeline import Kind, arrays
from tracemerge.timeline.arrays import INT64_MIN, Ints, Mask
from tracemerge.timeline.coded import Coded, groups
from tracemerge.timeline.model import events
from tracemerge.timeline.store.batch_file import BatchFile, unique_path
from tracemerge.timeline.store.event_column import EventColumn
from tracemerge.timeline.store.spill import Spill, partitioned, sample
from tracemerge.timeline.threads import in_order

from ..relate.parents import track_and_time
from ..relate.placing import Events
from ..select.stage import Selected
from ..workers.pool import Shared, Workers
from .lanes import UNFINISHED, Slices, assign_lanes


class SelectedBatch(NamedTuple):
    """The selected events of a recorded batch that has some."""

    source: int
    position: int
    events: int
    first_begin: int
    last_begin: int
    last_end: int


@define
class Survey:
    batches: list[SelectedBatch] = Factory(list)
    written: Counter[int] = Factory(Counter)
    """How many of each source's events are selected."""
    used_tracks: set[tuple[int, int]] = Factory(set)
    """Each source with each track on which it has selected events."""
    lanes: dict[int, EventColumn] = Factory(dict)
    """By source. They are indexed by `Related.slice_ids`."""
    further_lanes: set[tuple[int, int]] = Factory(set)
    """Each track and lane, but for lanes 0."""
    endings: defaultdict[int, list[tuple[BatchFile, int]]] = Factory(lambda: defaultdict(list))
    """For each window, where the columns of its `Endings` are."""

    def add(self, other: "Survey") -> None:
        self.batches += other.batches
        self.written.update(other.written)
        self.used_tracks |= other.used_tracks
        self.lanes |= other.lanes
        self.further_lanes |= other.further_lanes
        for window, places in other.endings.items():
            self.endings[window] += places


def take_survey(selected: Selected, edges: Ints, workers: Workers) -> Survey:
    """`edges` are the times at which the windows start."""
    whole, tasks = Survey(), selected.tasks(np.arange(len(selected.related.tracks.all)))
    threads = max(1, workers.cores // max(len(tasks), 1))
    for part in workers.map(partial(_of_sources, workers.share(selected), edges, threads), tasks):
        whole.add(part)
    whole.batches.sort()
    return whole


def _of_sources(shared: Shared[Selected], edges: Ints, threads: int, sources: Sequence[int]) -> Survey:
    selected, survey = shared.get(), Survey()
    scratch = selected.related.scratch
    finder, crossing = _LaneFinder(selected, threads), Spill(unique_path(scratch))
    for outline, own, kept in (batch for source in sources for batch in selected.batches(source)):
        begin, end = own.begin[kept], own.end[kept]
        times = int(begin.min()), int(begin.max()), int(end.max())
        survey.batches.append(SelectedBatch(own.source, outline.position, len(begin), *times))
        survey.written[own.source] += int(np.count_nonzero(kept & ~events.is_no_reading(own.batch)))
        used = np.flatnonzero(np.bincount(own.track[kept])).tolist()
        survey.used_tracks.update((own.source, track) for track in used)
        slices = finder.add(outline.position, own, kept)
        if len(edges):
            following = np.append(edges, UNFINISHED).take(np.searchsorted(edges, slices.begin, side="right"))
            slices = slices.take(np.flatnonzero((slices.end >= following) & (slices.end != UNFINISHED)))
            end = np.minimum(slices.end, selected.window[1]) if selected.selection.clip else slices.end
            crossing.add(
                np.searchsorted(edges, end, side="right"), slices.event, end, slices.track, slices.depth
            )
    lanes, file = EventColumn(unique_path(scratch), "int32"), BatchFile.unique(scratch)
    survey.lanes = dict.fromkeys(sources, lanes)
    for slices, lane in assign_lanes(finder.by_track()):
        if len(rows := np.flatnonzero(lane)):
            lanes.write(slices.event[rows], lane[rows])
            survey.further_lanes.update(Coded.from_columns(slices.track[rows], lane[rows]).values)
    for window, event, *columns in crossing.grouped(lambda columns: columns[0]):
        columns.append(lanes.take(event))
        for ending in groups(window):
            survey.endings[int(window[ending[0]])].append((file, len(file)))
            file.append_columns([column[ending] for column in columns])
    return survey


class _LaneFinder:
    """Is shown every batch that has events on some tracks, and then gives the slices that may need lanes."""

    def __init__(self, selected: Selected, threads: int) -> None:
        self._selected, self._threads = selected, threads
        self._tracks_of_batch: dict[tuple[int, int], Ints] = {}
        self._samples: list[Slices] = []
        self._may_overlap = np.zeros(len(selected.related.tracks.all), bool)
        self._busy_until = np.full(len(self._may_overlap), INT64_MIN)

    def add(self, position: int, own: Events, kept: Mask) -> Slices:
        """Returns the batch's events whose lane matters."""
        slices = self._slices(own, kept)
        self._samples += [Slices._make(sample(slices, len(self._samples)))] if slices.size else []
        tracks = self._tracks_of_batch[own.source, position] = np.flatnonzero(np.bincount(slices.track))
        if not self._may_overlap[tracks].all():
            self._look_for_overlaps(slices)
        return slices

    def _look_for_overlaps(self, slices: Slices) -> None:
        order = np.argsort(slices.track.astype(np.min_scalar_type(len(self._busy_until))), kind="stable")
        track, begin, end = slices.track.take(order), slices.begin.take(order), slices.end.take(order)
        firsts, previous_end = np.flatnonzero(arrays.run_starts(track)), np.roll(end, 1)
        previous_end[firsts] = self._busy_until[track[firsts]]
        self._may_overlap[track[begin < previous_end]] = True
        self._busy_until[track[firsts - 1]] = end[firsts - 1]

    def by_track(self) -> Iterator[Slices]:
        """The slices of the tracks on which one begins before the end of the one recorded before it."""
        wanted = [batch for batch, tracks in self._tracks_of_batch.items() if self._may_overlap[tracks].any()]
        if not wanted:
            return
        samples, parts = Slices.joined(self._samples), in_order(self._read, wanted, self._threads, ahead=2)
        key = partial(
            track_and_time, int(samples.begin.min()), int(samples.begin.max()), len(self._busy_until)
        )
        keys = key(samples)[self._may_overlap[samples.track]]
        blocks = partitioned(parts, key, keys, self._selected.related.scratch, self._threads)
        yield from in_order(Slices.by_track, map(Slices._make, blocks), self._threads, ahead=2)

    def _read(self, batch: tuple[int, int]) -> Slices:
        own = self._selected.related.sources[batch[0]].batch(batch[1])
        return self._slices(own, self._selected.keeps(own) & self._may_overlap.take(own.track))

    def _slices(self, own: Events, chosen: Mask) -> Slices:
        """Those of the chosen events that last, or have a stated depth."""
        depth, end = (
            events.column(own.batch, "depth"),
            np.where(own.kind == Kind.UNFINISHED, UNFINISHED, own.end),
        )
        chosen = chosen & ((end > own.begin) | (depth > 0))
        # A view would keep the whole batch in memory.
        slices = Slices(own.track, own.begin, end, depth.copy(), self._selected.related.slice_ids(own))
        return slices if chosen.all() else slices.take(chosen)
