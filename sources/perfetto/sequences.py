"""What earlier packets of a sequence say about later ones: interned data, defaults, and clocks that count on.

Few packets change that state. They are visited one by one, and every other packet takes the state of the
latest such packet of its sequence.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from attrs import Factory, define, evolve, frozen
from numpy.typing import NDArray

from tracemerge.timeline import Coded, arrays
from tracemerge.timeline.arrays import Ints, Mask
from tracemerge.timeline.coded import groups
from tracemerge.timeline.wire import wire
from tracemerge.timeline.wire.perfetto_schema import SEQUENCE_CLOCK_IDS, ClockId, Event, Packet

from . import clocks
from .chunk import Chunk, Packets
from .interning import Copies, Interned
from .protos import parse, pb

UNKNOWN_CLOCK = -1
# Perfetto deals with these before it looks at their time, so they do not advance a clock.
_OUTSIDE_TIME = (Packet.CLOCK_SNAPSHOT, Packet.SERVICE_EVENT, Packet.EXTENSION_DESCRIPTOR)


@define(eq=False)
class Total:
    """The sum so far of values that each count from the one before."""

    value: Any = 0

    def add(self, deltas: NDArray[Any]) -> NDArray[Any]:
        sums = np.cumsum(np.concatenate([np.array([self.value], deltas.dtype), deltas]))[1:]
        self.value = sums[-1]
        return sums


class SequenceClock(NamedTuple):
    base: int
    """The clock that a snapshot tied it to."""
    unit: int
    offset: int
    total: Total | None


@frozen(eq=False)
class State:
    machine: int
    damage: int
    interned: Interned
    valid: bool = False
    counter_totals: dict[int, Total] = Factory(dict)
    defaults: Any = Factory(pb.TracePacketDefaults)
    clocks: Mapping[int, SequenceClock] = Factory(dict)
    thread: tuple[int, int] | None = None
    legacy_totals: Mapping[int, Total] = Factory(dict)
    """By the field that adds to each. Old producers count from the readings in their thread descriptor."""

    @property
    def default_track(self) -> int:
        return wire.signed(self.defaults.track_event_defaults.track_uuid)

    def after_loss(self) -> "State":
        absolute = {number: clock for number, clock in self.clocks.items() if clock.total is None}
        return evolve(self, valid=False, clocks=absolute, legacy_totals={})


@frozen(eq=False)
class Context:
    """For each packet of a chunk, what its sequence adds to it."""

    states: Coded[State]
    usable: Mask
    clock: Ints
    """An id that holds beyond the sequence, or `UNKNOWN_CLOCK`."""
    time: Ints
    after_loss: Ints
    """The packets before which the producer lost some."""

    def state_at(self, row: int) -> State:
        return self.states.values[int(self.states.indices[row])]

    def interned(self, rows: Ints) -> Coded[Interned]:
        by_state = Coded.from_list([state.interned for state in self.states.values])
        return by_state.take(self.states.indices[rows])


class Sequences:
    def __init__(self, trace_clocks: clocks.Clocks) -> None:
        self._clocks = trace_clocks
        self._latest: dict[int, State] = {}
        self._broken_packets = 0
        self._copies = Copies()

    def resolve(self, chunk: Chunk) -> Context:
        packets, self._copies.size = chunk.packets, 0
        damage = chunk.damage + self._broken_packets + np.cumsum(packets.broken)
        self._broken_packets += int(packets.broken.sum())
        order = np.argsort(packets.sequence, kind="stable")
        changes = packets.cleared | packets.dropped | packets.has_settings
        changes[order[arrays.run_starts(packets.sequence[order], damage[order])]] = True
        states, after_loss = [], []
        for row in np.flatnonzero(changes).tolist():
            sequence = int(packets.sequence[row])
            # The first packet of every sequence claims a loss.
            if packets.dropped[row] and sequence in self._latest:
                after_loss.append(row)
            state = self._latest.get(sequence) or State(
                int(packets.machine[row]), int(damage[row]), Interned(self._copies)
            )
            states.append(self._changed(state, packets, row, int(damage[row])))
            self._latest[sequence] = states[-1]
        latest_change = arrays.latest(changes[order]).clip(0)
        codes = np.empty(len(order), np.int64)
        codes[order] = (np.cumsum(changes) - 1)[order[latest_change]]
        usable = ~packets.broken & (~packets.needs_state | np.array([state.valid for state in states])[codes])
        coded = Coded(states, codes)
        entries = chunk.interned
        columns = coded.take(entries.packet).to_list(), entries.table.tolist(), entries.iid.tolist()
        for state, table, iid, value in zip(*columns, entries.value, strict=True):
            state.interned.tables[table].setdefault(iid, value)
        return Context(coded, usable, *self._times(packets, coded, usable), np.array(after_loss, np.int64))

    def _changed(self, state: State, packets: Packets, row: int, damage: int) -> State:
        if packets.dropped[row] or damage != state.damage:
            state = evolve(state.after_loss(), damage=damage)
        if packets.cleared[row]:
            interned = Interned(self._copies)
            state = State(
                state.machine, damage, interned, valid=True, clocks=state.clocks, thread=state.thread
            )
        if not packets.has_settings[row]:
            return state
        packet = parse(pb.TracePacket, packets.spans.bytes_at(row))
        if packet is None:
            return state.after_loss()
        if packet.HasField("trace_packet_defaults"):
            state = evolve(state, defaults=packet.trace_packet_defaults)
        if packet.HasField("clock_snapshot"):
            state = evolve(state, clocks={**state.clocks, **self._sequence_clocks(packet.clock_snapshot)})
        for thread in (packet.thread_descriptor, packet.track_descriptor.thread):
            if thread.HasField("tid"):
                totals = {
                    Event.TIMESTAMP_DELTA_US: Total(thread.reference_timestamp_us),
                    Event.THREAD_TIME_DELTA_US: Total(thread.reference_thread_time_us),
                    Event.THREAD_INSTRUCTION_COUNT_DELTA: Total(thread.reference_thread_instruction_count),
                }
                state = evolve(state, thread=(thread.pid, thread.tid), legacy_totals=totals)
        return state

    def _sequence_clocks(self, snapshot: Any) -> dict[int, SequenceClock]:
        readings = clocks.readings(snapshot)
        bases = [number for number in readings if number not in SEQUENCE_CLOCK_IDS]
        if not bases:
            return {}
        base = self._clocks.primary if self._clocks.primary in bases else bases[0]
        found = {}
        for clock in snapshot.clocks:
            if clock.clock_id in SEQUENCE_CLOCK_IDS and clock.clock_id in readings:
                start = 0 if clock.is_incremental else readings[clock.clock_id]
                unit, offset = wire.signed(clock.unit_multiplier_ns or 1), wire.signed(readings[base] - start)
                total = Total() if clock.is_incremental else None
                found[clock.clock_id] = SequenceClock(base, unit, offset, total)
        return found

    def _times(self, packets: Packets, states: Coded[State], usable: Mask) -> tuple[Ints, Ints]:
        defaults = np.array([state.defaults.timestamp_clock_id for state in states.values])
        clock = np.where(packets.clock, packets.clock, defaults[states.indices])
        time = packets.timestamp.copy()
        counts = usable & packets.timed & ~np.isin(packets.kind, _OUTSIDE_TIME)
        clock[~counts] = ClockId.TRACE
        timed = np.flatnonzero(counts)
        # Groups come by their first row, so a total that outlasts a state is added to in file order.
        for group in groups(states.indices[timed], clock[timed]):
            rows = timed[group]
            state, number = states.values[states.indices[rows[0]]], int(clock[rows[0]])
            if number not in SEQUENCE_CLOCK_IDS:
                time[rows] *= self._clocks.unit(state.machine, number)
            elif (own := state.clocks.get(number)) is None:
                clock[rows] = UNKNOWN_CLOCK
            else:
                ticks = own.total.add(time[rows]) if own.total else time[rows]
                clock[rows], time[rows] = own.base, ticks * own.unit + own.offset
        return clock, time
