"""Turns the options of a `Selection` into tests on events."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np

from tracemerge.timeline import Kind
from tracemerge.timeline.arrays import INT64_MAX, INT64_MIN, Ints, Mask
from tracemerge.timeline.errors import UsageError
from tracemerge.timeline.merged import TrackKind

from ..inputs.claims import Claim
from ..relate.intervals import Intervals
from ..relate.placing import Events, Outline, PlacedSource
from ..relate.stage import Related
from .patterns import Names, Places
from .selection import Selection, is_among, split_time
from .times import Around, ChosenSteps

ALL_TIME = INT64_MIN, INT64_MAX
MIN_DURATION = "--min-duration"


class Filter:
    def __init__(self, selection: Selection, related: Related, claims: Sequence[Claim]) -> None:
        self.selection, self._related = selection, related
        span, tracks = related.span, related.tracks.all
        self.asked = _time(selection.start, span, INT64_MIN), _time(selection.end, span, INT64_MAX)
        if self.asked[0] > self.asked[1]:
            raise UsageError(f"the selection ends ({selection.end}) before it starts ({selection.start})")
        self.around = [Around(pattern, related, claims) for pattern in selection.around]
        self._around_times = Intervals.union(each.with_work for each in self.around)
        self._steps = ChosenSteps(selection.step, related) if selection.step else None
        ranks = {source.recording.rank for source in related.sources if self._has_rank(source)} or {None}
        self.extents = {option: times.extent for option, times in self.chosen_times(*ranks).items()}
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
        self._only = Places(selection.only, related) if selection.only else None
        self._excluded = Places(selection.exclude, related) if selection.exclude else None
        self._counters_from = self._last_counter_values()
        self.tests = dict(self._tests())
        """Each gives the events that pass. The keys are the options that they stand for."""

    @property
    def has_window(self) -> bool:
        return self.window != ALL_TIME

    def chosen_times(self, *ranks: int | None) -> dict[str, Intervals]:
        """What `--step` and `--around` choose for these ranks, if they are given."""
        times = {}
        if self._steps:
            times["--step"] = Intervals.union(map(self._steps.times, ranks))
        if self.around:
            times["--around"] = self._around_times
        return times

    def may_keep_any(self, batch: Outline) -> bool:
        """No stage reads the other batches, so a short window of a long recording is quick."""
        return (
            self.has_time
            and batch.start <= self.window[1]
            and (batch.end >= self.window[0] or bool(self._is_counter[batch.tracks].any()))
            and (not self.selection.rank or bool(self._of_rank[batch.tracks].any()))
        )

    def keeps_carried(self, source: PlacedSource) -> bool:
        """Carried records have no track, category or name, so only their source can be selected."""
        only, excluded, tracks = self._only, self._excluded, self._related.tracks.all
        if self.selection.name or not self.has_time:
            return False
        # They would show an excluded process or thread all the same, by name.
        is_task = [tracks[t].kind in (TrackKind.PROCESS, TrackKind.THREAD) for t in source.shown_tracks]
        if excluded and (excluded.sources[source.index] or excluded.has_any(source.shown_tracks[is_task])):
            return False
        return self._has_rank(source) and (not only or only.sources[source.index])

    def _has_rank(self, source: PlacedSource) -> bool:
        return not self.selection.rank or is_among(source.recording.rank, self.selection.rank)

    def _last_counter_values(self) -> Ints:
        """By track, the time of its last value before the window, which still holds inside it."""
        times, first = np.full(len(self._is_counter), INT64_MIN), self.window[0]
        for source in self._related.sources if first != INT64_MIN else ():
            for batch in source.outlines:
                if batch.start <= first and self._is_counter[batch.tracks].any():
                    events = source.batch(batch.position)
                    early = (events.kind == Kind.COUNTER) & (events.begin <= first)
                    np.maximum.at(times, events.track[early], events.begin[early])
        return times

    def _tests(self) -> Iterator[tuple[str, Callable[[Events], Mask]]]:
        selection, excluded = self.selection, self._excluded
        if self.has_window:
            options = {
                "--from": selection.start is not None,
                "--to": selection.end is not None,
                "--step": selection.step,
                "--around": selection.around,
            }
            yield " and ".join(option for option, is_given in options.items() if is_given), self._in_time
        if least := selection.min_duration:
            yield (
                MIN_DURATION,
                lambda events: (events.kind != Kind.SLICE) | (events.end - events.begin >= least),
            )
        if self._only:
            yield "--only", self._only.match
        if excluded:
            yield "--exclude", lambda events: ~excluded.match(events)
        if selection.name:
            yield "--name", Names(selection.name, self._related).match
        if selection.rank:
            yield "--rank", lambda events: self._of_rank[events.track]

    def _in_time(self, events: Events) -> Mask:
        (first, last), kind, begin = self.window, events.kind, events.begin
        kept: Mask = ((events.end >= first) | (kind == Kind.UNFINISHED)) & (begin <= last)
        if self.selection.clip and first < last:
            # Nothing would be left of a slice that only touches the window.
            kept &= (events.stop > first) & ((begin < last) | (events.end == begin))
        if self.around:
            kept &= np.logical_or.reduce([each.keeps(events) for each in self.around])
        if self._steps:
            kept &= self._steps.keeps(events)
        # A counter is kept all through the window, since a graph with holes would show wrong values.
        holds = (begin >= self._counters_from[events.track]) & (begin <= last)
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
