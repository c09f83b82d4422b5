"""The times that `--step` and `--around` choose. Both also keep the device work that was launched in them."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np

from tracemerge.timeline import Kind
from tracemerge.timeline.arrays import Ints, Mask
from tracemerge.timeline.coded import groups
from tracemerge.timeline.errors import UsageError

from ..inputs.claims import Claim
from ..relate.edges import NO_EXTENTS, Extents
from ..relate.intervals import NEVER, Intervals
from ..relate.placing import Events, PlacedSource
from ..relate.stage import Related
from .patterns import Names
from .selection import is_among

MOST_INTERVALS = 1_000_000


class ChosenSteps:
    def __init__(self, numbers: Sequence[range], related: Related) -> None:
        self._related, self._finder, steps = related, related.step_finder, related.steps
        # The last value serves `NO_STEP`.
        self._is_chosen = np.array([*(is_among(n, numbers) for n in steps.number.tolist()), False])
        chosen, stop = np.flatnonzero(self._is_chosen), np.maximum(steps.end, steps.begin + 1)
        work = self._finder.extents
        work = Extents._make(column[self._is_chosen[work.group]] for column in work)
        self._on_device = _by_key(work.device, work.begin, work.stop)
        self._of_process = dict.fromkeys(steps.root.tolist(), NEVER)
        self._of_process |= _by_key(steps.root[chosen], steps.begin[chosen], stop[chosen])
        self._of_source = dict.fromkeys(steps.source.tolist(), NEVER)
        self._of_source |= _by_key(steps.source[chosen], steps.begin[chosen], stop[chosen])

        first, last = steps.begin.copy(), stop.copy()
        np.minimum.at(first, work.group, work.begin)
        np.maximum.at(last, work.group, work.stop)
        by_source = dict.fromkeys(self._of_source, NEVER)
        by_source |= _by_key(steps.source[chosen], first[chosen], last[chosen])
        by_rank = defaultdict(list)
        for source, times in by_source.items():
            by_rank[related.sources[source].recording.rank].append(times)
        self._of_rank = {rank: Intervals.union(times) for rank, times in by_rank.items()}
        self._of_rank[None] = Intervals.union(by_source.values())

    def times(self, rank: int | None) -> Intervals:
        """From the start of each chosen step to the end of its work: this rank's, or else anyone's."""
        return self._of_rank.get(rank, self._of_rank[None])

    def keeps(self, events: Events) -> Mask:
        steps, root, stop = self._related.steps, self._related.tracks.roots[events.track], events.stop
        if (on_host := self._of_source.get(events.source)) is None:
            rank = self._related.sources[events.source].recording.rank
            kept = self.times(rank).overlap(events.begin, stop)
        else:
            kept = np.zeros(len(root), bool)
            for rows in groups(root):
                times = self._on_device.get(own := int(root[rows[0]]), self._of_process.get(own, on_host))
                kept[rows] = times.overlap(events.begin[rows], stop[rows])
            # Steps may overlap, so a step's own slice goes by its number.
            marks = np.flatnonzero((steps.source == events.source) & np.isin(steps.event, events.id))
            kept[np.searchsorted(events.id, steps.event[marks])] = self._is_chosen[marks]
        launch = self._finder.launches.of(events)
        rows = np.flatnonzero(launch.is_known & (self._finder.process_of[launch.root] >= 0))
        kept[rows] = self._is_chosen[self._finder.at(launch.root[rows], launch.time[rows])]
        return kept


class Around:
    """Events come before sources, so that `nccl*` means the kernels even beside a `nccl.log`."""

    def __init__(self, pattern: str, related: Related, claims: Sequence[Claim]) -> None:
        self.pattern, self._related = pattern, related
        self._ranges: dict[int, Intervals] = {}
        """The matching slices of each process."""
        self.times = NEVER
        found = [source for source in related.sources if source.label == pattern]
        holders = list(dict.fromkeys(self._add_events())) if pattern and not found else []
        if not holders:
            holders = found or [s for s in related.sources if pattern and claims[s.index].is_called(pattern)]
            self.times = Intervals.union(
                Intervals.between(s.span[0], s.span[1] + 1) for s in holders if s.span
            )
        self.unplaced = [source.label for source in holders if source.span and not source.placement.is_placed]
        """The sources that gave some of these times, though nothing ties them to the timeline."""
        work = NO_EXTENTS
        for launched in related.launches.all_work() if self._ranges else ():
            work = work.including(launched, self._range_of(launched.launch_root, launched.launch_time))
        self.with_work = Intervals.union([self.times, Intervals(work.begin, work.stop)])

    def keeps(self, events: Events) -> Mask:
        kept = self.times.overlap(events.begin, events.stop)
        if self._ranges:
            launch = self._related.launches.of(events)
            kept |= self._range_of(launch.root, launch.time) >= 0
        return kept

    def _add_events(self) -> Iterator[PlacedSource]:
        """Gives the source of each batch that has a match."""
        names, tracks = Names([self.pattern], self._related), self._related.tracks
        for source in self._related.sources:
            for events in source.batches():
                if not (source.span and len(rows := np.flatnonzero(names.match(events)))):
                    continue
                stop = np.minimum(events.stop, source.span[1] + 1)
                self.times = Intervals.union([self.times, Intervals(events.begin[rows], stop[rows])])
                if len(self.times) > MOST_INTERVALS:
                    many = f"over {MOST_INTERVALS:,} separate times"
                    raise UsageError(f"--around {self.pattern!r} matches {many}; name something rarer")
                rows = rows[~tracks.on_device[events.track[rows]] & (events.kind[rows] != Kind.COUNTER)]
                for root, more in _by_key(
                    tracks.roots[events.track[rows]], events.begin[rows], stop[rows]
                ).items():
                    self._ranges[root] = Intervals.union([self._ranges.get(root, NEVER), more])
                yield source

    def _range_of(self, root: Ints, time: Ints) -> Ints:
        """A number for the range that each process was in at each time, or -1."""
        numbers = np.full(len(root), -1)
        for rows in groups(root):
            ranges = self._ranges.get(int(root[rows[0]]), NEVER)
            rows = rows[ranges.overlap(time[rows], time[rows] + 1)]
            numbers[rows] = root[rows].astype(np.int64) << 32 | ranges.following(time[rows])
        return numbers


def _by_key(key: Ints, begin: Ints, stop: Ints) -> dict[int, Intervals]:
    return {int(key[rows[0]]): Intervals.covering(begin[rows], stop[rows]) for rows in groups(key)}
