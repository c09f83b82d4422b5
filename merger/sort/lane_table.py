"""Decides the lanes before the merge, and keeps them on disk until their batch is loaded.

A first look passes over the tracks whose slices simply follow one another. The slices of the rest are sorted
by track on disk, a few columns only, so that any number of them fits in memory.
"""

from collections.abc import Iterator, Mapping
from functools import partial
from pathlib import Path

import numpy as np
from attrs import frozen

from tracemerge.timeline import Kind, arrays
from tracemerge.timeline.arrays import INT64_MIN, Ints, Mask
from tracemerge.timeline.coded import Coded, groups
from tracemerge.timeline.model import events
from tracemerge.timeline.store.batch_file import BatchFile, Columns
from tracemerge.timeline.store.spill import Spill, partitioned, sample
from tracemerge.timeline.threads import in_order

from ..relate.placing import Located
from ..relate.stage import Layout
from .lanes import UNFINISHED, Slices, assign_lanes

_ROW_BITS = 32


@frozen(eq=False)
class LaneTable:
    """An event is known by the number of its batch, and its row below that."""

    file: BatchFile
    numbers: Mapping[tuple[int, int], int]
    """Of each batch, by its source and position."""
    stored: Mapping[int, int]
    """Where in the file a batch's rows and their lanes are. Those on lane 0 are left out."""

    def of_batch(self, source: int, position: int, count: int) -> Ints:
        lanes = np.zeros(count, np.int32)
        if (index := self.stored.get(self.numbers[source, position])) is not None:
            rows, own = self.file.read_columns(index)
            lanes[rows] = own
        return lanes

    def of_events(self, event: Ints) -> Ints:
        lanes, (batch, row) = np.zeros(len(event), np.int32), np.divmod(event, 1 << _ROW_BITS)
        for own in groups(batch):
            if (index := self.stored.get(int(batch[own[0]]))) is not None:
                moved, their_lanes = self.file.read_columns(index)
                at, found = arrays.find(moved, row[own])
                lanes[own[found]] = their_lanes[at[found]]
        return lanes


class LaneFinder:
    """Is shown every batch that has events on some tracks, and then decides the lanes of those."""

    def __init__(self, layout: Layout, folder: Path, threads: int) -> None:
        self._layout, self._folder, self._threads = layout, folder, threads
        self._numbers: dict[tuple[int, int], int] = {}
        self._tracks: list[Ints] = []
        self._samples: list[Slices] = []
        self._may_overlap = np.zeros(len(layout.tracks), bool)
        self._busy_until = np.full(len(layout.tracks), INT64_MIN)

    def add(self, source: int, position: int, located: Located, is_kept: Mask) -> Slices:
        """Returns the batch's events whose lane matters."""
        number = self._numbers[source, position] = len(self._numbers)
        slices = _slices(number, located, is_kept)
        self._tracks.append(tracks := np.flatnonzero(np.bincount(slices.track)))
        self._samples += [Slices._make(sample(slices, number))] if slices.size else []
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

    def finish(self) -> tuple[LaneTable, set[tuple[int, int]]]:
        """Also gives each track and lane that is in use, but for lanes 0."""
        moved, further = Spill(self._folder / "moved"), set[tuple[int, int]]()
        for slices, lanes in assign_lanes(self._by_track()):
            if len(rows := np.flatnonzero(lanes)):
                moved.add(slices.event[rows], lanes[rows])
                further.update(Coded.from_columns(slices.track[rows], lanes[rows]).values)
        file, stored = BatchFile(self._folder / "lanes"), {}
        for event, lanes in moved.grouped(lambda columns: columns[0] >> _ROW_BITS):
            order = arrays.stable_order(event)
            batch, row = np.divmod(event[order], 1 << _ROW_BITS)
            for own in groups(batch):
                stored[int(batch[own[0]])] = len(file)
                file.append_columns([row[own], lanes[order[own]]])
        return LaneTable(file, self._numbers, stored), further

    def _by_track(self) -> Iterator[Slices]:
        """The slices of the tracks on which one begins before the end of the one recorded before it."""
        wanted = [
            batch for batch, number in self._numbers.items() if self._may_overlap[self._tracks[number]].any()
        ]
        if not wanted:
            return
        samples, parts = Slices.joined(self._samples), in_order(self._read, wanted, self._threads, ahead=2)
        key = partial(
            _track_and_time, int(samples.begin.min()), int(samples.begin.max()), len(self._busy_until)
        )
        keys = key(samples)[self._may_overlap[samples.track]]
        blocks = partitioned(parts, key, keys, self._folder, self._threads)
        yield from in_order(Slices.by_track, map(Slices._make, blocks), self._threads, ahead=2)

    def _read(self, batch: tuple[int, int]) -> Slices:
        source = self._layout.sources[batch[0]]
        located = source.located(batch[1])
        is_kept = self._layout.filter.keeps(located, source.participant.label)
        return _slices(self._numbers[batch], located, is_kept & self._may_overlap.take(located.track))


def _slices(number: int, located: Located, chosen: Mask) -> Slices:
    """Those of the chosen events that last, or have a stated depth."""
    _, batch, kind, track, begin, end = located
    depth, end = events.column(batch, "depth"), np.where(kind == Kind.UNFINISHED, UNFINISHED, end)
    chosen = chosen & ((end > begin) | (depth > 0))
    # A view would keep the whole batch in memory.
    slices = Slices(track, begin, end, depth.copy(), (number << _ROW_BITS) + np.arange(len(kind)))
    return slices if chosen.all() else slices.take(chosen)


def _track_and_time(first: int, last: int, tracks: int, block: Columns) -> Ints:
    """One number that rises with the track, and then with as much of the begin as there is room for."""
    slices, needed = Slices(*block), (last - first).bit_length()
    time_bits = min(needed, 62 - tracks.bit_length())
    dropped = needed - time_bits
    time: Ints = (slices.begin.clip(first, last) - first) >> dropped
    return (slices.track.astype(np.int64) << time_bits) + time
