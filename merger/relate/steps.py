"""Finds what belongs to the chosen training steps.

A step is a slice on a host thread, and the events of its process that overlap it belong to it. A device runs
behind its host, so work there belongs to the step in which it was launched, whenever it ran. What has no
launch, and every source without steps, can only be chosen by its time.
"""

import tempfile
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from tracemerge.timeline import Kind
from tracemerge.timeline.arrays import Ints, Mask
from tracemerge.timeline.coded import groups
from tracemerge.timeline.merged import MergedTrack
from tracemerge.timeline.store.batch_file import BatchFile
from tracemerge.timeline.store.recording import LINKS_AT_ONCE

from ..select.patterns import on_devices, roots_of
from ..select.selection import is_among
from ..select.spans import Spans, stops_of
from .placing import Located, PlacedSource
from .step_marks import step_marks


class Timed(NamedTuple):
    """Some events of one source."""

    event: Ints
    track: Ints
    begin: Ints
    stop: Ints
    exists: Mask

    def take(self, rows: Ints | Mask | slice) -> "Timed":
        return Timed._make(column[rows] for column in self)


def look_up(source: PlacedSource, ids: Ints) -> Timed:
    track, begin, stop = np.zeros((3, len(ids)), np.int64)
    exists = np.zeros(len(ids), bool)
    for position, at, rows in source.recording.events.holding(ids):
        located = source.located(position)
        track[at], begin[at], stop[at] = located.track[rows], located.begin[rows], stops_of(located)[rows]
        exists[at] = located.kind[rows] != Kind.VOID
    return Timed(ids, track, begin, stop, exists)


def steps_of(source: PlacedSource, marked: Mapping[int, int]) -> tuple[Ints, Timed]:
    """The number and the slice of each step."""
    steps = look_up(source, np.fromiter(marked, np.int64))
    return np.fromiter(marked.values(), np.int64)[steps.exists], steps.take(steps.exists)


class ChosenSteps:
    def __init__(
        self,
        numbers: Sequence[range],
        tracks: Sequence[MergedTrack],
        sources: Sequence[PlacedSource],
        scratch: Path,
    ) -> None:
        file = BatchFile(Path(tempfile.mkdtemp(dir=scratch), "steps"))
        roots, on_device = roots_of(tracks), on_devices(tracks)
        self._own = {
            source.participant.label: _OwnSteps(numbers, source, marked, roots, on_device, file)
            for source, marked in zip(sources, step_marks(tracks, sources), strict=True)
            if marked
        }
        by_rank = defaultdict(list)
        for own in self._own.values():
            by_rank[own.source.recording.rank].append(own.times)
        of_ranks = {rank: Spans.union(times) for rank, times in by_rank.items()}
        of_all = of_ranks[None] = Spans.union(own.times for own in self._own.values())
        self.times = {s.participant.label: of_ranks.get(s.recording.rank, of_all) for s in sources}
        """For each source, when its rank's chosen steps and their work took place, or else anyone's."""

    def keeps(self, located: Located, label: str) -> Mask:
        if own := self._own.get(label):
            return own.keeps(located)
        return self.times[label].overlap(located.begin, stops_of(located))


class _OwnSteps:
    """The chosen steps of a source that has steps."""

    def __init__(
        self,
        numbers: Sequence[range],
        source: PlacedSource,
        marked: Mapping[int, int],
        roots: Ints,
        on_device: Mask,
        file: BatchFile,
    ) -> None:
        self.source, self._roots, self._on_device, self._file = source, roots, on_device, file
        self._verdicts: defaultdict[int, list[int]] = defaultdict(list)
        """Where the file has the rows that are not decided by their time, by their batch's first event."""
        own_numbers, steps = steps_of(source, marked)
        is_chosen = np.array([is_among(number, numbers) for number in own_numbers.tolist()], bool)
        self._decide(steps.event, is_chosen)
        self._on_host = Spans.covering(steps.begin[is_chosen], steps.stop[is_chosen])
        # A file may hold several ranks, and each of their processes has its own steps.
        self._by_root: dict[int, Spans] = {}
        for root in np.unique(roots[steps.track]).tolist():
            own = steps.take(is_chosen & (roots[steps.track] == root))
            self._by_root[root] = Spans.covering(own.begin, own.stop)
        self.times = self._on_host
        if self._on_host:
            self._follow_launches()

    def keeps(self, located: Located) -> Mask:
        kept = self._overlap(located.track, located.begin, stops_of(located))
        if stored := self._verdicts.get(located.first):
            rows, is_chosen = self._file.read_columns(*stored)
            kept[rows] = False
            kept[rows[is_chosen > 0]] = True
        return kept

    def _overlap(self, track: Ints, begin: Ints, stop: Ints) -> Mask:
        overlaps, root = np.zeros(len(track), bool), self._roots[track]
        for rows in groups(root):
            times = self._by_root.get(int(root[rows[0]]), self._on_host)
            overlaps[rows] = times.overlap(begin[rows], stop[rows])
        return overlaps

    def _decide(self, ids: Ints, is_chosen: Mask) -> None:
        events = self.source.recording.events
        for position, at, rows in events.holding(ids):
            self._verdicts[events.first_rows[position]].append(len(self._file))
            self._file.append_columns([rows, is_chosen[at].astype(np.uint8)])

    def _follow_launches(self) -> None:
        busy: dict[tuple[int, int], tuple[int, int]] = {}
        """From the first to the last piece of work, by the device and the span that launched them."""
        for launches, work in self._launched():
            is_chosen = self._overlap(launches.track, launches.begin, launches.begin + 1)
            self._decide(work.event, is_chosen)
            if not is_chosen.any():
                continue
            work, span = work.take(is_chosen), self._on_host.following(launches.begin[is_chosen])
            device = self._roots[work.track]
            for rows in groups(device, span):
                key = int(device[rows[0]]), int(span[rows[0]])
                first, last = int(work.begin[rows].min()), int(work.stop[rows].max())
                known = busy.get(key, (first, last))
                busy[key] = min(first, known[0]), max(last, known[1])
        by_device, stops = defaultdict(list), self._on_host.stops.copy()
        source_stop = self.source.span[1] + 1 if self.source.span else 0
        for (root, index), (first, last) in busy.items():
            by_device[root].append(Spans.between(first, last))
            stops[index] = max(stops[index], min(last, source_stop))
        self._by_root |= {root: Spans.union(spans) for root, spans in by_device.items()}
        # Work that its clock stamps before its launch is still within these times.
        earliest = Spans.union(Spans.between(first, first + 1) for first, _ in busy.values())
        self.times = Spans.union([Spans(self._on_host.starts, stops), earliest])

    def _launched(self) -> Iterator[tuple[Timed, Timed]]:
        """The two ends of the links that lead from a host to a device."""
        for causes, effects in self.source.recording.links.column_blocks(LINKS_AT_ONCE):
            ends = look_up(self.source, np.concatenate([causes, effects]))
            cause, effect = ends.take(slice(len(causes))), ends.take(slice(len(causes), None))
            is_launch = ~self._on_device[cause.track] & self._on_device[effect.track]
            if len(rows := np.flatnonzero(is_launch & cause.exists & effect.exists)):
                yield cause.take(rows), effect.take(rows)
