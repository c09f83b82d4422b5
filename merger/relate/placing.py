"""One source's events in the timeline's terms: its nanoseconds, its tracks and the final roles."""

from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from attrs import evolve, frozen

from tracemerge.clocksync.mapping import ClockMapping, Placement, covering
from tracemerge.clocksync.participant import Participant
from tracemerge.timeline import Coded, Kind, SliceRole, arrays
from tracemerge.timeline.arrays import INT64_MAX, Ints, Mask
from tracemerge.timeline.coded import groups
from tracemerge.timeline.model.events import column
from tracemerge.timeline.model.facts import Fact
from tracemerge.timeline.store.event_column import EventColumn
from tracemerge.timeline.store.recording import PLAIN_COLUMNS, Extent, Recording

from .error_profile import ErrorProfile, error_profile

_ROUNDING_NS = 1024  # more than a mapping's floats can place a later tick before an earlier one
_LARGEST_HELD_BYTES, _MOST_HELD_BYTES = 2**17, 2**25
_NO_COLUMNS = pa.record_batch({})
TASK_EVENTS = 2**15
_EVENTS_PER_SOURCE = 256  # that take as long as an empty source


class Events(NamedTuple):
    """Some events of one source, placed. `batch` has the same rows as they were recorded."""

    source: int
    id: Ints
    kind: Ints
    role: Ints
    track: Ints
    begin: Ints
    end: Ints
    batch: pa.RecordBatch

    @property
    def exists(self) -> Mask:
        exists: Mask = self.kind != Kind.VOID
        return exists

    @property
    def stop(self) -> Ints:
        """The first nanosecond after each. An event of no length fills one nanosecond."""
        return np.where(self.kind == Kind.UNFINISHED, INT64_MAX, np.maximum(self.end, self.begin + 1))

    def part(self, rows: slice | Ints, batch: pa.RecordBatch = _NO_COLUMNS) -> "Events":
        columns: list[Any] = [column[rows] for column in self[1:-1]]
        return Events._make((self.source, *columns, batch))

    def texts(self, name: str, rows: Ints | Mask | slice = slice(None)) -> Coded[str]:
        """The `name` or `category` of some rows, over only the texts that those have."""
        texts = self.batch[name]
        codes, used = arrays.used_values(arrays.to_numpy(texts.indices)[rows], texts.dictionary)
        return Coded(used.to_pylist(), codes)


class Outline(NamedTuple):
    """What is known of a recorded batch without reading it."""

    position: int
    events: int
    start: int
    last: int
    end: int
    """None of its events begins before `start` or after `last`, or ends after `end`."""
    begins: Ints
    """A sample."""
    tracks: Ints


@frozen(eq=False)
class PlacedSource:
    participant: Participant
    mappings: Sequence[ClockMapping]
    track_ids: Ints
    default_roles: Ints
    """Both by the recording's clock and track: the timeline's track, and the role of an unstated slice."""
    moved: int | None
    """Its largest correction against its own wall clock, if it has one."""
    is_duplicate: EventColumn | None = None
    is_held: bool = False
    """Its one batch stays in memory. For a small source, loading it is half the work of each stage."""

    @property
    def index(self) -> int:
        return self.participant.index

    @property
    def label(self) -> str:
        return self.participant.label

    @property
    def recording(self) -> Recording:
        return self.participant.recording

    @property
    def weight(self) -> int:
        """The work that a pass over it takes, in events. A worker's task has about `TASK_EVENTS`."""
        return self.recording.events.rows + _EVENTS_PER_SOURCE

    @property
    def used_mappings(self) -> list[ClockMapping]:
        return [mapping for mapping in self.mappings if mapping.use.span]

    @property
    def placement(self) -> Placement:
        earlier = self.participant.earlier_placement or Placement.SHARED
        return Placement.worst(earlier, *(mapping.placement for mapping in self.used_mappings))

    @cached_property
    def error(self) -> ErrorProfile | None:
        return error_profile(self.recording, self.mappings)

    @cached_property
    def span(self) -> tuple[int, int] | None:
        return covering(mapping.span for mapping in self.mappings)

    @cached_property
    def shown_tracks(self) -> Ints:
        """The timeline's tracks on which it has events."""
        shown = [self.track_ids[clock, track] for track, clock in self.recording.shown]
        return np.unique(np.array(shown, np.int64))

    @cached_property
    def overruns(self) -> tuple[Ints, Ints]:
        """The events whose length is wrong, and for how many nanoseconds each can have worked."""
        return self.recording.stated_facts(Fact.WORK_NS)

    @cached_property
    def call_facts(self) -> dict[Fact, tuple[Ints, Ints]]:
        """What the figures of calls need, as `Recording.stated_facts` gives it."""
        facts = (Fact.FAILED, Fact.COMMAND, Fact.REMOTE_CALL)
        return {fact: self.recording.stated_facts(fact) for fact in facts}

    def batch(self, position: int) -> Events:
        """Its columns cannot be written to."""
        return self._held if self.is_held else self._loaded(position)

    @cached_property
    def _held(self) -> Events:
        return self._loaded(0)

    def _loaded(self, position: int) -> Events:
        first, batch = self.recording.events.first_rows[position], self.recording.batch(position)
        plain = [column(batch, name) for name in PLAIN_COLUMNS]
        events = self._placed(np.arange(first, first + len(batch)), plain, batch)
        for own in events[1:-1]:
            own.setflags(write=False)
        return events

    def batches(self) -> Iterator[Events]:
        return (self.batch(outline.position) for outline in self.outlines)

    def take(self, ids: Ints, *more_columns: str) -> Events:
        """Their `batch` has only the `more_columns`."""
        more = self.recording.take(ids, more_columns) if more_columns else _NO_COLUMNS
        if self.is_held and ((ids >= 0) & (ids < len(self._held.id))).all():
            return self._held.part(ids, more)
        return self._placed(ids, self.recording.plain(ids), more)

    def _placed(self, ids: Ints, plain: Sequence[Ints], batch: pa.RecordBatch) -> Events:
        kind, role, clock, track, begin, end = plain
        begin, end = self._times(clock, begin), self._times(clock, end)
        place, end = clock * self.track_ids.shape[1] + track, np.maximum(begin, end)
        for event, later_clock in self.recording.bridges.items():
            if span := self.mappings[later_clock].span:
                reaches = (ids == event) & (kind == Kind.INSTANT) & (begin < span[0])
                kind, end = np.where(reaches, np.uint8(Kind.SLICE), kind), np.where(reaches, span[0], end)
        is_unstated = (role == SliceRole.UNSTATED) & ((kind == Kind.SLICE) | (kind == Kind.UNFINISHED))
        role = np.where(is_unstated, self.default_roles.take(place), role)
        if self.is_duplicate:
            role[self.is_duplicate.take(ids)] = SliceRole.DUPLICATE
        return Events(self.index, ids, kind, role, self.track_ids.take(place), begin, end, batch)

    def _times(self, clock: Ints, ticks: Ints) -> Ints:
        if len(clock) and (clock == clock[0]).all():
            return self.mappings[int(clock[0])](ticks)
        times = np.empty(len(ticks), np.int64)
        for rows in groups(clock):
            times[rows] = self.mappings[int(clock[rows[0]])](ticks[rows])
        return times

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
        )


def with_small_ones_held(sources: Sequence[PlacedSource]) -> Iterator[PlacedSource]:
    room = _MOST_HELD_BYTES
    for source in sources:
        file = source.recording.events
        if is_held := len(file) == 1 and file.size_of(0) <= min(room, _LARGEST_HELD_BYTES):
            room -= file.size_of(0)
        yield evolve(source, is_held=is_held)
