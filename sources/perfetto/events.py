"""Resolves raw track events: their times, tracks, texts and counter values.

An event leaves much to its sequence. Texts may be ids, the track and the clock may be defaults, and times and
counter values may count from the one before.
"""

from collections.abc import Callable, Iterator
from enum import IntEnum
from typing import TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tracemerge.timeline import Clock, Coded, Counter, Kind, Recorder, arrays
from tracemerge.timeline.arrays import Floats, Ints, Mask, to_numpy
from tracemerge.timeline.coded import distinct, groups
from tracemerge.timeline.model import arguments
from tracemerge.timeline.store.event_writer import NO_STACK
from tracemerge.timeline.wire import decoding, encoding, wire
from tracemerge.timeline.wire.encoding import Column
from tracemerge.timeline.wire.perfetto_schema import ClockId, Event, EventType, TextTable

from ..common.unpacking import SECTOR_BYTES
from . import annotations, interning
from .chunk import GPU_CORRELATION, Chunk
from .clocks import Clocks, are_possible
from .interning import Interned
from .protos import text
from .sequences import UNKNOWN_CLOCK, Context, State, Total
from .tracks import Spot, Tracks

T = TypeVar("T")

CLOCK_BITS = 16
"""The recorder's number for a stack has the number of the clock in its lowest bits."""
_KINDS = np.full(len(EventType) + 2, Kind.VOID, np.uint8)
_KINDS[list(EventType)] = Kind.BEGIN, Kind.END, Kind.INSTANT, Kind.COUNTER, Kind.BEGIN
_EXTRA_COUNTERS = (
    (Event.EXTRA_COUNTER_VALUES, Event.EXTRA_COUNTER_TRACK_UUIDS),
    (Event.EXTRA_DOUBLE_COUNTER_VALUES, Event.EXTRA_DOUBLE_COUNTER_TRACK_UUIDS),
)
# The name of each counter, the factor to its unit, and the fields that give it outright or as a delta.
_THREAD_COUNTERS = (
    ("thread_time", 1000, Event.THREAD_TIME_ABSOLUTE_US, Event.THREAD_TIME_DELTA_US),
    (
        "thread_instruction_count",
        1,
        Event.THREAD_INSTRUCTION_COUNT_ABSOLUTE,
        Event.THREAD_INSTRUCTION_COUNT_DELTA,
    ),
)


class Events:
    """The events of a chunk, in file order. One that is not to be recorded has the kind `VOID`."""

    def __init__(self, chunk: Chunk, context: Context, clocks: Clocks, tracks: Tracks) -> None:
        self.chunk, self.raw = chunk, (raw := chunk.events)
        self.states, self.sequence = context.states.take(raw.packet), chunk.packets.sequence[raw.packet]
        self.machine = chunk.packets.machine[raw.packet]

        usable = context.usable[raw.packet] & ~raw.broken
        # As the producer wrote it, on the clock with that id.
        self.stated_clock, self.stated_time = self._stated_times(context, usable, clocks)
        usable &= self.stated_clock != UNKNOWN_CLOCK
        converted = clocks.convert_all(self.machine, self.stated_clock * usable, self.stated_time)
        self.clocks, self.clock, self.time = converted  # `clock` indexes `clocks`
        self.placed = usable & are_possible(self.time)
        self.duration, self.depth = np.zeros(len(usable), np.int64), np.zeros(len(usable), np.uint16)

        self.kind = _KINDS.take(raw.type, mode="clip")
        self.kind[~self.placed | ((self.kind == Kind.COUNTER) & ~raw.has_value)] = Kind.VOID
        self.value = raw.value.copy()
        self.spot = self._spots(tracks)
        # Begins and ends are paired within a stack. It is the spot, except for async events.
        self.stack = np.where(self.kind == Kind.COUNTER, NO_STACK, self.spot)

        interned = context.interned(raw.packet)
        rows = np.flatnonzero(raw.name_iid)
        names = interning.texts(raw.name, rows, raw.name_iid[rows], TextTable.EVENT_NAMES, interned)
        self.name = Coded.from_arrow(names).map(text)
        self.category = _looked_up(raw.category_fields, interned, Interned.categories)
        self.args, opaque_annotations = annotations.resolve(raw, interned)
        portable = _looked_up(raw.referring, interned, Interned.portable)
        referring = Column(arrays.binaries(portable.values), portable.indices)
        arguments.check_copies(int(referring.sizes().sum(dtype=np.int64)))
        self.carried = encoding.join(raw.others, referring, opaque_annotations).array()

    def _stated_times(self, context: Context, usable: Mask, clocks: Clocks) -> tuple[Ints, Ints]:
        packet = self.raw.packet
        clock = np.where(self.chunk.packets.timed[packet], context.clock[packet], UNKNOWN_CLOCK)
        time = context.time[packet]
        absolute, delta = Event.TIMESTAMP_ABSOLUTE_US, Event.TIMESTAMP_DELTA_US
        rows, microseconds = self.legacy_readings(usable, absolute, delta)
        clock[self.raw.numbers[delta][0]] = UNKNOWN_CLOCK
        time[rows] = microseconds * 1000
        for group in groups(machines := self.machine[rows]):
            clock[rows[group]] = clocks.or_trace(int(machines[group[0]]), ClockId.MONOTONIC)
        return clock, time

    def legacy_readings(self, usable: Mask, absolute: int, delta: int) -> tuple[Ints, Ints]:
        """The events that give a reading outright or counted from the one before, and those readings."""
        rows, values = self.raw.numbers[absolute]
        found = [(rows[usable[rows]], values[usable[rows]])]
        rows, deltas = self.raw.numbers[delta]
        rows, deltas = rows[usable[rows]], deltas[usable[rows]]
        for group in groups(self.states.indices[rows]):
            if totals := self.state_at(rows[group[0]]).legacy_totals:
                found.append((rows[group], totals[delta].add(deltas[group])))
        rows, values = map(np.concatenate, zip(*found, strict=True))
        return rows, values

    def _spots(self, tracks: Tracks) -> Ints:
        """The number of each event's `Spot`."""
        raw, is_counter = self.raw, self.kind == Kind.COUNTER
        style = raw.has_track + 2 * is_counter + 4 * (raw.type == 0)
        rows, codes = distinct(self.states.indices.astype(np.int64) << 3 | style, raw.track)
        numbers = []
        for row in rows.tolist():
            state = self.state_at(row)
            uuid = int(raw.track[row]) if raw.has_track[row] else state.default_track
            # A track id of 0 is the default track only where a typed event gives it outright.
            if (
                not uuid
                and state.thread
                and not is_counter[row]
                and not (raw.has_track[row] and raw.type[row])
            ):
                spot = Spot(state.machine, pid=state.thread[0], tid=state.thread[1])
            else:
                spot = Spot(state.machine, uuid, bool(is_counter[row]))
            numbers.append(tracks.number(spot))
        return np.array(numbers, np.int64)[codes]

    def drop_gpu_correlations(self) -> None:
        """They become arrows. Their ids mean nothing in a merged trace, and older viewers report an error."""
        if len(self.raw.launched[0]) or len(self.raw.awaited[0]):
            fields = decoding.scan(decoding.Spans.of(self.carried))
            self.carried = fields.joined(fields.tag >> 3 != GPU_CORRELATION)

    def have_bare_ends(self) -> bool:
        """True if no END has arguments, flows or other fields to pass on to its slice."""
        owners = [self.raw.annotation_owner, np.flatnonzero(Column.of(self.carried).sizes())]
        owners += (rows for rows, _ in self.raw.numbers.values())
        return not any((self.kind.take(rows) == Kind.END).any() for rows in owners)

    def state_at(self, row: int) -> State:
        return self.states.values[int(self.states.indices[row])]

    def repeated_bytes(self) -> int:
        """The size of the texts, with each interned one counted for every event that has it."""
        size = self.carried.nbytes + arguments.size_of_texts(self.args)
        for texts in (self.name, self.category):
            size += np.array(texts.map(len).values, np.int64).take(texts.indices).sum()
        return int(size)

    def has_hole_in_a_text(self) -> bool:
        """A hole of zeros that lies wholly within a long text breaks no packet, so only the text shows it."""
        entries = arrays.list_parts(self.args)[1].dictionary
        has_zeros = arrays.to_mask(pc.match_substring(entries.field("text"), bytes(SECTOR_BYTES)))
        return bool((has_zeros & (to_numpy(entries.field("type")) == arguments.Type.STRING)).any())

    def by_clock(self, rows: Ints) -> Iterator[tuple[Clock, Ints]]:
        for group in groups(self.clock[rows]):
            yield self.clocks[self.clock[rows[group[0]]]], rows[group]


def _looked_up(
    fields: pa.DictionaryArray, interned: Coded[Interned], look_up: Callable[[Interned, bytes], T]
) -> Coded[T]:
    """What each event's fields stand for. The same ids mean something else in another sequence's tables."""
    return Coded.from_columns(interned, Coded.from_arrow(fields)).map(lambda pair: look_up(*pair))


def read_counters(events: Events, tracks: Tracks, out: Recorder) -> None:
    """Make the values of counter events absolute, and record the values that other events hold."""
    own = np.flatnonzero(events.kind == Kind.COUNTER)
    events.value[own] = _absolute(events, own, events.spot[own], events.value[own], tracks)
    for rows, spots, values in (*_extra_counters(events, tracks, out), *_thread_counters(events, tracks)):
        for group in groups(events.clock[rows]):
            clock, times = events.clocks[events.clock[rows[group[0]]]], events.time[rows[group]]
            out.columns(clock, tracks.stand_ins(spots[group]), "", times, value=values[group])


def _absolute(events: Events, rows: Ints, spots: Ints, values: Floats, tracks: Tracks) -> Floats:
    for group in groups(spots):
        machine, uuid, *_ = tracks.spots[spots[group[0]]]
        counter = tracks.counter_of(machine, uuid or 0)
        values[group] *= max(counter.unit_multiplier, 1)
        for part in groups(events.states.indices[rows[group]]) if counter.is_incremental else ():
            totals = events.state_at(rows[group[part[0]]]).counter_totals
            values[group[part]] = totals.setdefault(uuid or 0, Total()).add(values[group[part]])
    return values


def _extra_counters(events: Events, tracks: Tracks, out: Recorder) -> Iterator[tuple[Ints, Ints, Floats]]:
    for field, uuid_field in _EXTRA_COUNTERS:
        rows, numbers = events.raw.numbers[field]
        if not len(rows):
            continue
        values = (
            numbers.astype(np.float64) if field is Event.EXTRA_COUNTER_VALUES else numbers.view(np.float64)
        )
        uuids = _extra_counter_uuids(events, rows, uuid_field)
        out.skip("counter value without a track", np.count_nonzero(events.placed[rows] & (uuids == 0)))
        usable = events.placed[rows] & (uuids != 0)
        rows, uuids, values = rows[usable], uuids[usable], values[usable]
        found = Coded.from_columns(events.states.take(rows), uuids)
        own = [tracks.number(Spot(state.machine, uuid, is_counter=True)) for state, uuid in found.values]
        spots = np.array(own, np.int64)[found.indices]
        yield rows, spots, _absolute(events, rows, spots, values, tracks)


def _extra_counter_uuids(events: Events, rows: Ints, field: IntEnum) -> Ints:
    """The n-th value of an event is for the n-th track that it lists, or else that its sequence lists."""
    position = np.arange(len(rows)) - np.searchsorted(rows, rows)
    found, defaults = Coded.from_columns(events.states.take(rows), position), []
    for state, nth in found.values:
        listed = getattr(state.defaults.track_event_defaults, field.name.lower())
        defaults.append(wire.signed(listed[nth]) if nth < len(listed) else 0)
    uuids = np.array(defaults, np.int64)[found.indices]
    owners, listed = events.raw.numbers[field]
    start, lists_own = arrays.find(owners, rows)
    at = (start + position)[lists_own].clip(max=len(owners) - 1)
    uuids[lists_own] = np.where(owners[at] == rows[lists_own], listed[at], 0)
    return uuids


def _thread_counters(events: Events, tracks: Tracks) -> Iterator[tuple[Ints, Ints, Floats]]:
    for name, scale, absolute, delta in _THREAD_COUNTERS:
        rows, readings = events.legacy_readings(events.placed, absolute, delta)
        for group in groups(events.states.indices[rows]):
            state = events.state_at(rows[group[0]])
            if state.thread:
                spot = Spot(state.machine, None, True, *state.thread, below=Counter(None, name))
                values = (readings[group] * scale).astype(np.float64)
                yield rows[group], np.full(len(group), tracks.number(spot)), values
