"""Applies a `Selection` to events."""

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import TypeAlias

import numpy as np

from tracemerge.timeline import Kind
from tracemerge.timeline.arrays import INT64_MAX, INT64_MIN, Ints, Mask
from tracemerge.timeline.errors import UsageError
from tracemerge.timeline.merged import MergedTrack, TrackKind

from ..inputs.claims import Claim
from ..relate.placing import Located, Outline, PlacedSource
from ..relate.steps import ChosenSteps
from .around import find_around
from .fitting import Fit
from .patterns import Names, Places
from .selection import Selection, is_among, split_time
from .spans import Spans, stops_of

Test: TypeAlias = Callable[[Located, str], Mask]
"""Which events of a batch pass, given their source's label."""

_ALL_TIME = INT64_MIN, INT64_MAX


class Filter:
    def __init__(
        self,
        selection: Selection,
        span: tuple[int, int],
        tracks: Sequence[MergedTrack],
        sources: Sequence[PlacedSource],
        claims: Sequence[Claim],
        scratch: Path,
    ) -> None:
        self.selection, self.span = selection, span
        self.asked = _time(selection.start, span, INT64_MIN), _time(selection.end, span, INT64_MAX)
        if self.asked[0] > self.asked[1]:
            raise UsageError(f"the selection ends ({selection.end}) before it starts ({selection.start})")
        self.around = [find_around(pattern, tracks, sources, claims) for pattern in selection.around]
        self._around = Spans.union(each.times for each in self.around)
        self.steps = ChosenSteps(selection.step, tracks, sources, scratch) if selection.step else None
        self.extents = dict(self._extents(sources))
        """The first and the last time that an option found, if it found any."""
        window = _common_time([self.asked, *self.extents.values()])
        if selection.clip and not _common_time([window, span]):
            window = None  # a counter's last value would be moved to where nothing was recorded
        self.has_time = window is not None
        """False if the options that choose a time have none in common."""
        self.window = window or (span[1] + 1, span[1] + 1)
        """From the first to the last time that is chosen."""
        self._is_counter = np.array([track.kind is TrackKind.COUNTER for track in tracks] or [False])
        self._of_rank = np.array([is_among(track.rank, selection.rank) for track in tracks] or [False])
        self._names = Names(selection.name, tracks, sources) if selection.name else None
        self._only = Places(selection.only, tracks, sources) if selection.only else None
        self._excluded = Places(selection.exclude, tracks, sources) if selection.exclude else None
        tasks = (TrackKind.PROCESS, TrackKind.THREAD)
        self._is_task = np.array([track.kind in tasks for track in tracks] or [False])
        self._counters_from = self._last_counter_values(sources)
        self.tests = dict(self._tests())
        """By the options that they stand for."""
        self.fit = None
        if selection.fit and sum(source.recording.events.rows for source in sources) > selection.fit:
            self.fit = Fit(selection.fit, self._selected, tracks, sources, scratch)

    @property
    def has_window(self) -> bool:
        return self.window != _ALL_TIME

    def keeps(self, located: Located, label: str) -> Mask:
        kept = self._passes(located, label)
        return self.fit.among(kept, located, label) if self.fit else kept

    def needed(self, source: PlacedSource) -> list[Outline]:
        """The batches that may have selected events. No stage reads the others."""
        label = source.participant.label
        return [batch for batch in source.outlines if self._may_keep_any(batch, label)]

    def _may_keep_any(self, batch: Outline, label: str) -> bool:
        first, last = self.window
        return (
            self.has_time
            and batch.start <= last
            and (batch.end >= first or bool(self._is_counter[batch.tracks].any()))
            and (not self.selection.rank or bool(self._of_rank[batch.tracks].any()))
            and (not self._only or self._only.may_keep_any(batch, label))
            and (not self._excluded or self._excluded.may_leave_any(batch, label))
        )

    def _last_counter_values(self, sources: Sequence[PlacedSource]) -> Ints:
        """By track, the time of its last value before the window, which still holds inside it."""
        times, first = np.full(len(self._is_counter), INT64_MIN), self.window[0]
        for source in sources if first != INT64_MIN else ():
            for batch in source.outlines:
                if batch.start <= first and self._is_counter[batch.tracks].any():
                    located = source.located(batch.position)
                    early = (located.kind == Kind.COUNTER) & (located.begin <= first)
                    np.maximum.at(times, located.track[early], located.begin[early])
        return times

    def _selected(self, source: PlacedSource) -> Iterator[tuple[Located, Mask]]:
        for batch in self.needed(source):
            located = source.located(batch.position)
            yield located, self._passes(located, source.participant.label)

    def keeps_carried(self, source: PlacedSource) -> bool:
        """Carried records have no track, category or name, so only their source can be selected."""
        label, only, excluded = source.participant.label, self._only, self._excluded
        if self.selection.name or not self.has_time:
            return False
        # They would show an excluded process or thread all the same, by name.
        tasks = source.shown_tracks[self._is_task[source.shown_tracks]]
        if excluded and (excluded.has_source(label) or excluded.has_any(tasks)):
            return False
        return self._has_rank(source) and (not only or only.has_source(label))

    def _has_rank(self, source: PlacedSource) -> bool:
        return not self.selection.rank or is_among(source.recording.rank, self.selection.rank)

    def _passes(self, located: Located, label: str) -> Mask:
        kept: Mask = located.kind != Kind.VOID
        for test in self.tests.values():
            kept &= test(located, label)
        return kept

    def _extents(self, sources: Sequence[PlacedSource]) -> Iterator[tuple[str, tuple[int, int] | None]]:
        if self.steps:
            ranks = list(filter(self._has_rank, sources)) or sources
            yield "--step", Spans.union(self.steps.times[s.participant.label] for s in ranks).extent
        if self.around:
            yield "--around", self._around.extent

    def _tests(self) -> Iterator[tuple[str, Test]]:
        selection = self.selection
        if self.has_window:
            options = {
                "--from": selection.start is not None,
                "--to": selection.end is not None,
                "--step": selection.step,
                "--around": selection.around,
            }
            yield " and ".join(option for option, is_given in options.items() if is_given), self._in_time
        if selection.min_duration:
            yield "--min-duration", self._is_long_enough
        if self._only:
            yield "--only", self._only.keeps
        if self._excluded:
            yield "--exclude", self._excluded.leaves
        if self._names:
            yield "--name", self._is_named
        if selection.rank:
            yield "--rank", self._is_of_rank

    def _is_long_enough(self, located: Located, label: str) -> Mask:
        kept: Mask = (located.kind != Kind.SLICE) | (
            located.end - located.begin >= self.selection.min_duration
        )
        return kept

    def _is_named(self, located: Located, label: str) -> Mask:
        assert self._names
        return self._names.of(located)

    def _is_of_rank(self, located: Located, label: str) -> Mask:
        return self._of_rank[located.track]

    def _in_time(self, located: Located, label: str) -> Mask:
        (first, last), kind, begin = self.window, located.kind, located.begin
        kept: Mask = ((located.end >= first) | (kind == Kind.UNFINISHED)) & (begin <= last)
        if self.selection.clip and first < last:
            # Nothing would be left of a slice that only touches the window.
            stop = stops_of(located)
            kept &= (stop > first) & ((begin < last) | (located.end == begin))
        if self.around:
            kept &= self._around.overlap(begin, stops_of(located))
        if self.steps:
            kept &= self.steps.keeps(located, label)
        # A counter is kept all through the window, since a graph with holes would show wrong values.
        holds = (begin >= self._counters_from[located.track]) & (begin <= last)
        return np.where(kind == Kind.COUNTER, holds, kept) & self.has_time


def _common_time(extents: Sequence[tuple[int, int] | None]) -> tuple[int, int] | None:
    known = list(filter(None, extents))
    first, last = max(start for start, _ in known), min(end for _, end in known)
    return (first, last) if first <= last and len(known) == len(extents) else None


def _time(time: str | int | None, span: tuple[int, int], default: int) -> int:
    if time is None:
        return default
    nanoseconds, is_absolute = split_time(time)
    # A duration that is far longer than the trace, yet a time within it, can only mean that time.
    is_absolute |= span[1] - span[0] < span[0] <= nanoseconds <= span[1]
    return min(max(nanoseconds if is_absolute else span[0] + nanoseconds, INT64_MIN + 1), INT64_MAX - 1)
