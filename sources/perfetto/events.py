"""Track events with everything resolved that their sequences left out."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from attrs import define

from tracemerge.timeline import Clock, Coded, Kind, Recorder, arrays
from tracemerge.timeline.arrays import INT64_MAX, INT64_MIN, Floats, Ints, Mask, to_numpy
from tracemerge.timeline.coded import distinct, groups
from tracemerge.timeline.model import arguments
from tracemerge.timeline.model.events import column
from tracemerge.timeline.store.event_writer import NO_STACK
from tracemerge.timeline.wire import encoding
from tracemerge.timeline.wire.encoding import Column
from tracemerge.timeline.wire.perfetto_schema import ClockId, Event, EventType, TextTable

from ..common.unpacking import SECTOR_BYTES
from . import annotations, interning
from .chunk import Chunk, RawEvents
from .clocks import Clocks, are_possible
from .interning import Interned
from .nested import NestedValues
from .protos import text
from .sequences import UNKNOWN_CLOCK, Context, State
from .tracks import Spot, Tracks

_KINDS = np.full(len(EventType) + 2, Kind.VOID, np.uint8)
_KINDS[list(EventType)] = Kind.BEGIN, Kind.END, Kind.INSTANT, Kind.COUNTER, Kind.BEGIN


@define(eq=False)
class Events:
    """The events of a chunk, in file order. One that is not to be recorded has the kind `VOID`."""

    chunk: Chunk
    states: Coded[State]
    placed: Mask
    """Its sequence was in order, and it has a time."""
    kind: Ints
    stated_clock: Ints
    stated_time: Ints
    """As the producer wrote it, on the clock with that id."""
    clocks: list[Clock]
    clock: Ints
    time: Ints
    duration: Ints
    spot: Ints
    stack: Ints
    name: Coded[str]
    category: Coded[str]
    value: Floats
    args: pa.ListArray
    carried: pa.BinaryArray

    @property
    def raw(self) -> RawEvents:
        return self.chunk.events

    @property
    def sequence(self) -> Ints:
        return self.chunk.packets.sequence[self.raw.packet]

    def state_at(self, row: int) -> State:
        return self.states.values[int(self.states.indices[row])]

    def repeated_bytes(self) -> int:
        """The size of the texts, with each interned one counted for every event that has it."""
        items = arrays.list_parts(self.args)[1]
        codes, size = to_numpy(items.indices), self.carried.nbytes
        size += sum(arrays.size_of_taken(items.dictionary.field(part), codes) for part in ("key", "text"))
        for texts in (self.name, self.category):
            size += np.array(texts.map(len).values, np.int64).take(texts.indices).sum()
        return int(size)

    def has_hole_in_a_text(self) -> bool:
        """A hole that lies wholly within a long text breaks no packet, so only the text shows it."""
        entries = arrays.list_parts(self.args)[1].dictionary
        has_zeros = arrays.to_mask(pc.match_substring(entries.field("text"), bytes(SECTOR_BYTES)))
        return bool((has_zeros & (to_numpy(entries.field("type")) == arguments.Type.STRING)).any())

    def by_clock(self, rows: Ints) -> Iterator[tuple[Clock, Ints]]:
        for group in groups(self.clock[rows]):
            yield self.clocks[self.clock[rows[group[0]]]], rows[group]


def recorded_rows(
    out: Recorder, ids: Ints, first_time: int = INT64_MIN, last_time: int = INT64_MAX
) -> Iterator[tuple[pa.RecordBatch, Ints, Ints]]:
    """Each recorded batch that reaches into these times, which of the events it holds, and their rows."""
    order = np.argsort(ids)
    rising = ids[order]
    for first, batch in out.recorded(first_time, last_time):
        here = order[slice(*np.searchsorted(rising, [first, first + batch.num_rows]))]
        yield batch, here, ids[here] - first


def recorded_column(out: Recorder, ids: Ints, name: str) -> Ints:
    """What became of some events, once begins and ends were paired."""
    values = np.zeros(len(ids), np.int64)
    for batch, here, rows in recorded_rows(out, ids):
        values[here] = column(batch, name)[rows]
    return values


def resolve(chunk: Chunk, context: Context, clocks: Clocks, tracks: Tracks, nested: NestedValues) -> Events:
    raw = chunk.events
    states = context.states.take(raw.packet)
    interned = context.interned(raw.packet)
    usable = context.usable[raw.packet] & ~raw.broken
    clock, time = _stated_times(chunk, context, states, usable, clocks)
    placed = usable & (clock != UNKNOWN_CLOCK)
    found, codes, times = clocks.convert_all(chunk.packets.machine[raw.packet], clock * placed, time)
    placed &= are_possible(times)
    kind = _KINDS.take(raw.type, mode="clip")
    kind[~placed | ((kind == Kind.COUNTER) & ~raw.has_value)] = Kind.VOID
    spot = _spots(raw, states, kind == Kind.COUNTER, tracks)
    args, opaque_annotations = annotations.resolve(raw, interned, nested)
    portable = _in_tables(raw.referring, interned).map(lambda pair: Interned.portable(*pair))
    referring = Column(arrays.binaries(portable.values), portable.indices)
    arguments.check_copies(int(referring.sizes().sum(dtype=np.int64)))
    return Events(
        chunk,
        states,
        placed,
        kind,
        clock,
        time,
        found,
        codes,
        times,
        duration=np.zeros(len(kind), np.int64),
        spot=spot,
        stack=np.where(kind == Kind.COUNTER, NO_STACK, spot),
        name=_names(raw, interned),
        category=_in_tables(raw.category, interned).map(lambda pair: Interned.categories(*pair)),
        value=raw.value.copy(),
        args=args,
        carried=encoding.join(raw.others, referring, opaque_annotations).array(),
    )


def _stated_times(
    chunk: Chunk, context: Context, states: Coded[State], usable: Mask, clocks: Clocks
) -> tuple[Ints, Ints]:
    raw = chunk.events
    clock = np.where(chunk.packets.timed[raw.packet], context.clock[raw.packet], UNKNOWN_CLOCK)
    time = context.time[raw.packet]
    absolute, delta = Event.TIMESTAMP_ABSOLUTE_US, Event.TIMESTAMP_DELTA_US
    rows, microseconds = legacy_readings(raw, states, usable, absolute, delta, "time_us")
    clock[raw.numbers[delta][0]] = UNKNOWN_CLOCK
    time[rows] = microseconds * 1000
    machines = chunk.packets.machine[raw.packet[rows]]
    for group in groups(machines):
        clock[rows[group]] = clocks.or_trace(int(machines[group[0]]), ClockId.MONOTONIC)
    return clock, time


def legacy_readings(
    raw: RawEvents, states: Coded[State], usable: Mask, absolute: Event, delta: Event, total: str
) -> tuple[Ints, Ints]:
    """The events that give a reading outright or counted from the one before, and those readings."""
    rows, values = raw.numbers[absolute]
    found = [(rows[usable[rows]], values[usable[rows]])]
    rows, deltas = raw.numbers[delta]
    rows, deltas = rows[usable[rows]], deltas[usable[rows]]
    for group in groups(states.indices[rows]):
        if totals := states.values[states.indices[rows[group[0]]]].legacy:
            found.append((rows[group], getattr(totals, total).add(deltas[group])))
    rows, values = map(np.concatenate, zip(*found, strict=True))
    return rows, values


def _spots(raw: RawEvents, states: Coded[State], is_counter: Mask, tracks: Tracks) -> Ints:
    style = raw.has_track + 2 * is_counter + 4 * (raw.type == 0)
    rows, codes = distinct(states.indices.astype(np.int64) << 3 | style, raw.track)
    numbers = []
    for row in rows.tolist():
        state = states.values[states.indices[row]]
        uuid = int(raw.track[row]) if raw.has_track[row] else state.default_track
        # A track id of 0 is the default track only where a typed event gives it outright.
        if not uuid and state.thread and not is_counter[row] and not (raw.has_track[row] and raw.type[row]):
            spot = Spot(state.machine, pid=state.thread[0], tid=state.thread[1])
        else:
            spot = Spot(state.machine, uuid, bool(is_counter[row]))
        numbers.append(tracks.number(spot))
    return np.array(numbers, np.int64)[codes]


def _names(raw: RawEvents, interned: Coded[Interned]) -> Coded[str]:
    rows = np.flatnonzero(raw.name_iid)
    names = interning.texts(raw.name, rows, raw.name_iid[rows], TextTable.EVENT_NAMES, interned)
    return Coded(names.dictionary.to_pylist(), to_numpy(names.indices)).map(text)


def _in_tables(fields: pa.DictionaryArray, interned: Coded[Interned]) -> Coded[tuple[Any, ...]]:
    """Each event's tables and fields. The same ids mean something else in another sequence's tables."""
    return Coded.from_columns(interned, Coded(fields.dictionary.to_pylist(), to_numpy(fields.indices)))
