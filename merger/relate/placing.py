"""One source's events in the timeline's terms: its nanoseconds and its tracks."""

from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from attrs import frozen

from tracemerge.clocksync.mapping import ClockMapping, Placement, covering
from tracemerge.clocksync.participant import Participant
from tracemerge.timeline import Kind
from tracemerge.timeline.arrays import INT64_MAX, Ints
from tracemerge.timeline.coded import groups
from tracemerge.timeline.model import events
from tracemerge.timeline.store.recording import Extent, Recording

from .error_profile import ErrorProfile, error_profile

_ROUNDING_NS = 1024  # more than a mapping's floats can place a later tick before an earlier one


class Located(NamedTuple):
    """A recorded batch, and the columns of it that placing changes."""

    first: int
    batch: pa.RecordBatch
    kind: Ints
    track: Ints
    begin: Ints
    end: Ints


class Outline(NamedTuple):
    """What is known of a recorded batch without reading it, in the timeline's terms."""

    position: int
    events: int
    start: int
    last: int
    end: int
    """None of its events begins before `start` or after `last`, or ends after `end`."""
    begins: Ints
    """A sample."""
    tracks: Ints
    categories: Sequence[str] | None


@frozen(eq=False)
class PlacedSource:
    participant: Participant
    mappings: Sequence[ClockMapping]
    track_ids: Ints
    moved: int | None
    """Its largest correction against its own wall clock, if it has one."""

    @property
    def recording(self) -> Recording:
        return self.participant.recording

    @property
    def used_mappings(self) -> list[ClockMapping]:
        return [mapping for mapping in self.mappings if mapping.use.span]

    @property
    def placement(self) -> Placement:
        earlier = self.participant.earlier_placement or Placement.SHARED
        return Placement.worst(earlier, *(mapping.placement for mapping in self.used_mappings))

    @cached_property
    def span(self) -> tuple[int, int] | None:
        return covering(mapping.span for mapping in self.mappings)

    def located(self, position: int) -> Located:
        """The recording's batch at this position."""
        recording = self.recording
        batch = recording.batch(position)
        kind, clock, track, begin, end = (
            events.column(batch, name) for name in ("kind", "clock", "track", "begin", "end")
        )
        begin, end = self._times(clock, begin), self._times(clock, end)
        track = self.track_ids.take(clock * self.track_ids.shape[1] + track)
        first = recording.events.first_rows[position]
        located = Located(first, batch, kind, track, begin, np.maximum(begin, end))
        return self._bridged(located) if recording.bridges else located

    def all_located(self) -> Iterator[Located]:
        return map(self.located, range(len(self.recording.events)))

    @cached_property
    def outlines(self) -> list[Outline]:
        """Of each batch that has events."""
        return [self._outline(at, by_clock) for at, by_clock in enumerate(self.recording.extents) if by_clock]

    def _outline(self, position: int, by_clock: Mapping[int, Extent]) -> Outline:
        recording, times, tracks = self.recording, [], []
        for clock, own in by_clock.items():
            last_end = min(own.last_end, recording.clocks[clock].last)
            times.append(
                self.mappings[clock](np.append([own.first_begin, own.last_begin, last_end], own.begins))
            )
            tracks.append(self.track_ids[clock, own.tracks])
        is_open = recording.bridges or any(own.last_end == INT64_MAX for own in by_clock.values())
        return Outline(
            position,
            events=sum(own.events for own in by_clock.values()),
            start=min(int(own[0]) for own in times) - _ROUNDING_NS,
            last=max(int(own[1]) for own in times),
            end=INT64_MAX if is_open else max(int(own[2]) for own in times) + _ROUNDING_NS,
            begins=np.concatenate([own[3:] for own in times]),
            tracks=np.concatenate(tracks),
            categories=recording.categories[position],
        )

    @cached_property
    def shown_tracks(self) -> Ints:
        """The timeline's tracks on which it has events."""
        return np.array([self.track_ids[clock, track] for track, clock in self.recording.shown], np.int64)

    def _times(self, clock: Ints, ticks: Ints) -> Ints:
        if (clock == clock[0]).all():
            return self.mappings[int(clock[0])](ticks)
        times = np.empty(len(ticks), np.int64)
        for rows in groups(clock):
            times[rows] = self.mappings[int(clock[rows[0]])](ticks[rows])
        return times

    def _bridged(self, located: Located) -> Located:
        kind = located.kind.copy()
        for event, clock in self.recording.bridges.items():
            row, span = event - located.first, self.mappings[clock].span
            if 0 <= row < len(kind) and span and kind[row] == Kind.INSTANT and span[0] > located.begin[row]:
                kind[row], located.end[row] = Kind.SLICE, span[0]
        return located._replace(kind=kind)

    @cached_property
    def error(self) -> ErrorProfile | None:
        return error_profile(self.recording, self.mappings)
