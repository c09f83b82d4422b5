"""Keeps the packets that we do not model, each made independent of those that we do.

A kept packet has an absolute time on a clock that holds beyond its sequence, and it follows whatever its
sequence had interned or set as a default. The snapshots travel along, for `relocation` to use.
"""

from collections.abc import Iterator
from operator import itemgetter
from typing import Any

import numpy as np
import pyarrow as pa

from tracemerge.timeline import Clock, Coded, Recorder, arrays
from tracemerge.timeline.arrays import INT64_MAX, INT64_MIN, Ints, Mask
from tracemerge.timeline.coded import distinct, groups
from tracemerge.timeline.wire import decoding, encoding, wire
from tracemerge.timeline.wire import perfetto_schema as schema
from tracemerge.timeline.wire.encoding import Column
from tracemerge.timeline.wire.perfetto_schema import ClockId, Event, Packet, TextTable

from . import command_lines, ftrace, inner_times
from .annotations import inline_texts
from .chunk import Chunk, Packets
from .clocks import Clocks, are_possible
from .inner_times import Stamp
from .interning import KNOWN_TABLES, Interned
from .protos import NO_CONTENT, TIMELESS, parse, pb
from .sequences import UNKNOWN_CLOCK, Context, State
from .session import Session
from .tracks import Tracks

# What a legacy event says of its track, its time and its thread's counters has been read already.
_EVENT_FIELDS_READ = ("track_uuid", "timestamp_", "thread_", "extra_")
_CHANGED_KINDS = (Packet.FTRACE_EVENTS, Packet.TRACK_EVENT, Packet.POWER_RAILS, *command_lines.KINDS)
_NEED_NO_TEXTS = (*TIMELESS, NO_CONTENT, Packet.TRACK_EVENT, Packet.STREAMING_PROFILE_PACKET)


class Passthrough:
    def __init__(self, out: Recorder, session: Session, tracks: Tracks) -> None:
        self._out, self._session, self._tracks, self._clocks = out, session, tracks, session.clocks
        self._coverage = _Coverage(session.clocks)
        self._announced: dict[int, tuple[Interned, Any]] = {}
        self._machines = {0}
        self._event_sequences: set[int] = set()
        self._unknown_tables: dict[int, tuple[State, int]] = {}
        main_name = wire.message_field(schema.MAIN_CLOCK_NAME, self._clocks.main.name.encode())
        self.keep([main_name + wire.number_field(Packet.TIMESTAMP_CLOCK_ID, self._clocks.primary)])

    def keep(self, packets: list[bytes]) -> None:
        self._out.carry(schema.FORMAT, packets)

    def finish(self) -> None:
        self._coverage.report(self._out)

    def keep_unknown_tables(self, chunk: Chunk, context: Context) -> None:
        """Keeps interned data of a kind that we do not know, and warns if tracks or events may refer to it.

        We write those on another sequence, and cannot tell which of their numbers are ids into that data.
        """
        packets, entries = chunk.packets, chunk.interned
        is_modelled = np.isin(packets.kind, (Packet.TRACK_EVENT, Packet.TRACK_DESCRIPTOR))
        self._event_sequences.update(Coded.from_integers(packets.sequence[is_modelled]).values)
        for at in np.flatnonzero(~np.isin(entries.table, KNOWN_TABLES)).tolist():
            row = int(entries.packet[at])
            self._unknown_tables[int(packets.sequence[row])] = context.state_at(row), int(entries.table[at])
        for sequence in sorted(self._unknown_tables.keys() & self._event_sequences):
            state, table = self._unknown_tables.pop(sequence)
            self._out.warn(
                f"field {table} of its interned data is unknown to this version of tracemerge: the data is"
                " kept in a .pftrace, but events and tracks that refer to it show only its ids"
            )
            envelope = wire.number_field(Packet.SEQUENCE_ID, sequence & 0xFFFFFFFF)
            envelope += wire.number_field(Packet.MACHINE_ID, state.machine)
            self.keep([self._state_changes(sequence, state, with_texts=False) + envelope])

    def keep_chosen(self, chunk: Chunk, context: Context, chosen: Mask) -> None:
        packets = chunk.packets
        is_timeless = np.isin(packets.kind, TIMELESS)
        adrift = chosen & ~is_timeless & (context.clock == UNKNOWN_CLOCK)
        self._out.skip("packet without a usable time", np.count_nonzero(adrift), chunk.place)
        if not len(rows := np.flatnonzero(chosen & ~adrift)):
            return
        bodies = self._bodies(chunk, context, rows)
        self._cover(packets, context, rows, bodies, is_timeless[rows])
        # A time that does not matter must not bring a further clock into the merge.
        is_plain = np.isin(context.clock, (ClockId.TRACE, self._clocks.primary))
        timed = packets.timed & (~is_timeless | is_plain) & (packets.kind != Packet.EXTENSION_DESCRIPTOR)
        envelopes = encoding.join(
            encoding.numbers(Packet.SEQUENCE_ID, packets.sequence[rows] & 0xFFFFFFFF),
            encoding.numbers(Packet.MACHINE_ID, packets.machine[rows]),
        ).array()
        times = encoding.numbers(Packet.TIMESTAMP, context.time[rows], timed[rows])
        clocks = encoding.numbers(Packet.TIMESTAMP_CLOCK_ID, context.clock[rows], timed[rows])
        usable = np.flatnonzero(Column.of(bodies).sizes())
        self._out.tally("packets passed through", len(usable))
        kept = encoding.join(times, clocks, bodies, envelopes)[usable].array().to_pylist()
        # Each packet comes with its position among the rows, and a stable sort puts them in their places.
        placed = [
            *self._preambles(packets, context, rows, envelopes),
            *zip(usable.tolist(), kept, strict=True),
            *self._energy_readings(packets, rows, envelopes),
        ]
        self.keep([packet for _, packet in sorted(placed, key=itemgetter(0))])

    def _cover(
        self, packets: Packets, context: Context, rows: Ints, bodies: pa.BinaryArray, is_timeless: Mask
    ) -> None:
        kinds, machines = packets.kind[rows], packets.machine[rows]
        timed = rows[packets.timed[rows] & ~is_timeless]
        self._coverage.add_all(packets.machine[timed], context.clock[timed], context.time[timed])
        self._coverage.records += int(np.count_nonzero(~is_timeless & (kinds != Packet.FTRACE_EVENTS)))
        for group in groups(kinds, machines):
            kind, machine = int(kinds[group[0]]), int(machines[group[0]])
            if kind != Packet.FTRACE_EVENTS and inner_times.reaches_span(inner_times.LAYOUTS.get(kind, {})):
                self._coverage.add_inner(machine, kind, bodies.take(arrays.to_arrow(group)))

    def _bodies(self, chunk: Chunk, context: Context, rows: Ints) -> pa.BinaryArray:
        """Each packet without what ties it to its sequence; empty if it cannot be used."""
        fields, kinds = decoding.scan(chunk.packets.spans[rows]), chunk.packets.kind[rows]
        bodies = fields.joined(~fields.among(schema.SEQUENCE_FIELDS))
        positions, prepared = np.flatnonzero(np.isin(kinds, _CHANGED_KINDS)), []
        for position in positions.tolist():
            if (packet := parse(pb.TracePacket, bodies[position].as_py())) is None:
                self._out.damage("some packets are broken")
                fault = "broken packet"
            else:
                fault = self._prepare(packet, kinds[position], context.state_at(rows[position]))
            prepared.append(b"" if fault else packet.SerializeToString())
            self._out.skip(fault, bool(fault), chunk.place)
        return arrays.substituted(bodies, positions, arrays.binaries(prepared))

    def _prepare(self, packet: Any, kind: int, state: State) -> str:
        """Changes a packet of one of the `_CHANGED_KINDS`. Returns a reason if it is unusable."""
        if kind == Packet.FTRACE_EVENTS:
            return self._prepare_bundle(packet.ftrace_events, state.machine)
        if kind == Packet.TRACK_EVENT:
            return _prepare_event(packet.track_event, state)
        if kind == Packet.POWER_RAILS:
            _remove_timed_readings(packet)
        else:
            command_lines.shorten_in_packet(packet)
        return ""

    def _prepare_bundle(self, bundle: Any, machine: int) -> str:
        if not ftrace.put_on_boottime(bundle, machine, self._clocks):
            return "kernel events on an unknown clock"
        if (start := self._session.tracing_started) and not machine:
            self._out.tally("kernel events from before the recording", ftrace.trim(bundle, start))
        self._coverage.records += ftrace.count(bundle)
        clock_id, times = self._clocks.or_trace(machine, ClockId.BOOTTIME), ftrace.span(bundle)
        self._coverage.add(machine, clock_id, times)
        if bundle.lost_events:
            self._session.lose("the kernel dropped events from a full ftrace buffer")
            for time in sorted(times.tolist())[:1]:
                self._session.mark_loss(f"kernel events lost on CPU {bundle.cpu}", machine, clock_id, time)
        return ""

    def _preambles(
        self, packets: Packets, context: Context, rows: Ints, envelopes: pa.BinaryArray
    ) -> Iterator[tuple[int, bytes]]:
        """The packets that must precede kept ones, each with the position of that one."""
        needs_texts = ~np.isin(packets.kind[rows], _NEED_NO_TEXTS)
        for position in distinct(context.states.indices[rows], needs_texts.astype(np.int64))[0].tolist():
            state, envelope = context.state_at(rows[position]), envelopes[position].as_py()
            if state.machine not in self._machines:
                self._machines.add(state.machine)
                name = self._tracks.name_machine(state.machine)
                yield -1, wire.message_field(schema.MACHINE_NAME, name.encode()) + envelope
            if changes := self._state_changes(
                int(packets.sequence[rows[position]]), state, needs_texts[position]
            ):
                yield position, changes + envelope
        of_thread = np.isin(packets.kind[rows], (Packet.TRACK_EVENT, Packet.STREAMING_PROFILE_PACKET))
        for position in np.flatnonzero(of_thread).tolist():
            row = rows[position]
            if thread := self._thread_descriptor(context.state_at(row), packets.spans.bytes_at(row)):
                yield position, thread + envelopes[position].as_py()

    def _energy_readings(
        self, packets: Packets, rows: Ints, envelopes: pa.BinaryArray
    ) -> Iterator[tuple[int, bytes]]:
        for position in np.flatnonzero(packets.kind[rows] == Packet.POWER_RAILS).tolist():
            row, envelope = rows[position], envelopes[position].as_py()
            rails = (parse(pb.TracePacket, packets.spans.bytes_at(row)) or pb.TracePacket()).power_rails
            machine = int(packets.machine[row])
            clock_id = self._clocks.or_trace(machine, ClockId.BOOTTIME)
            readings = list(_timed_readings(rails, clock_id))
            self._coverage.add(
                machine, clock_id, np.array([packet.timestamp for packet in readings], np.int64)
            )
            yield from ((position, packet.SerializeToString() + envelope) for packet in readings)

    def _state_changes(self, sequence: int, state: State, with_texts: bool) -> bytes:
        """The fields that bring the kept sequence's defaults and interned data up to this state."""
        interned, defaults = self._announced.get(sequence, (None, None))
        self._announced[sequence] = state.interned, state.defaults
        changes = b""
        if interned is not state.interned:
            changes += wire.number_field(Packet.SEQUENCE_FLAGS, schema.STATE_CLEARED)
        if defaults is not state.defaults:
            own = pb.TracePacketDefaults()
            own.CopyFrom(state.defaults)
            own.ClearField("timestamp_clock_id")
            own.ClearField("track_event_defaults")
            changes += wire.message_field(Packet.TRACE_PACKET_DEFAULTS, own.SerializeToString())
        entries = state.interned.take_unsent(with_texts)
        return changes + wire.message_field(Packet.INTERNED_DATA, entries) if entries else changes

    def _thread_descriptor(self, state: State, following: bytes) -> bytes:
        """Says whose packet follows, and from when a profile's samples count."""
        if state.thread is None:
            return b""
        thread = pb.ThreadDescriptor(pid=state.thread[0], tid=state.thread[1])
        profile = (parse(pb.TracePacket, following) or pb.TracePacket()).streaming_profile_packet
        if (total := state.legacy_totals.get(Event.TIMESTAMP_DELTA_US)) and profile.timestamp_delta_us:
            thread.reference_timestamp_us = int(total.value)
            times = total.add(np.array(profile.timestamp_delta_us, np.int64)) * 1000
            self._coverage.add(state.machine, self._clocks.or_trace(state.machine, ClockId.MONOTONIC), times)
        return wire.message_field(Packet.THREAD_DESCRIPTOR, thread.SerializeToString())


def _prepare_event(event: Any, state: State) -> str:
    """Takes out what was read already, and puts texts in place of their ids."""
    if state.thread is None and not event.legacy_event.HasField("pid_override"):
        return "legacy event without a thread"
    for field, _ in event.ListFields():
        if field.name.startswith(_EVENT_FIELDS_READ):
            event.ClearField(field.name)
    interned = state.interned
    if iid := event.name_iid or event.legacy_event.name_iid:
        event.name = interned.text(TextTable.EVENT_NAMES, iid)
        event.legacy_event.ClearField("name_iid")
    event.categories.extend(interned.text(TextTable.EVENT_CATEGORIES, iid) for iid in event.category_iids)
    event.ClearField("category_iids")
    for annotation in event.debug_annotations:
        inline_texts(annotation, interned)
    return ""


class _Coverage:
    """The span of time that kept packets cover, so that the timeline can include it."""

    def __init__(self, clocks: Clocks) -> None:
        self._clocks = clocks
        self._spans: dict[Clock, tuple[int, int]] = {}
        self.records = 0

    def add(self, machine: int, clock_id: int, times: Ints) -> None:
        clock, times = self._clocks.convert(machine, clock_id, times)
        times = times[are_possible(times)]
        # On a host's clock, zero means that the producer gave no time.
        if len(times := times[times != 0] if clock.shared else times):
            first, last = self._spans.get(clock, (INT64_MAX, INT64_MIN))
            self._spans[clock] = min(first, int(times.min())), max(last, int(times.max()))

    def add_all(self, machines: Ints, clock_ids: Ints, times: Ints) -> None:
        for rows in groups(machines, clock_ids):
            self.add(int(machines[rows[0]]), int(clock_ids[rows[0]]), times[rows])

    def add_inner(self, machine: int, kind: int, packets: pa.BinaryArray) -> None:
        def note(stamp: Stamp, times: Ints) -> Ints:
            if stamp.in_span and (stamp.by_convention or self._clocks.relates(machine, stamp.clock)):
                self.add(machine, self._clocks.or_trace(machine, stamp.clock), times)
            return times

        inner_times.rewritten(packets, {kind: inner_times.LAYOUTS[kind]}, note)

    def report(self, out: Recorder) -> None:
        for position, (clock, span) in enumerate(self._spans.items()):
            out.cover(clock, *span, records=0 if position else self.records)


def _timed_readings(rails: Any, clock_id: int) -> Iterator[Any]:
    """A packet for each energy reading that has a time. The first takes the descriptors, if all have one.

    A reading's own time is in whole milliseconds, which cannot be moved exactly, and Perfetto's versions
    disagree on its clock. A packet's timestamp has neither fault.
    """
    descriptors = [] if _untimed(rails) else rails.rail_descriptor
    for reading in rails.energy_data:
        if reading.timestamp_ms:
            packet = pb.TracePacket(
                timestamp=reading.timestamp_ms * 10**6 % 2**63, timestamp_clock_id=clock_id
            )
            own = pb.PowerRails(
                rail_descriptor=descriptors, energy_data=[reading], session_uuid=rails.session_uuid or None
            )
            own.energy_data[0].ClearField("timestamp_ms")
            packet.power_rails.CopyFrom(own)
            descriptors = []
            yield packet


def _remove_timed_readings(packet: Any) -> None:
    """Remove from a packet all that `_timed_readings` gives."""
    rails = packet.power_rails
    if untimed := _untimed(rails):
        rails.ClearField("energy_data")
        rails.energy_data.extend(untimed)
    elif rails.energy_data:
        packet.Clear()


def _untimed(rails: Any) -> list[Any]:
    return [reading for reading in rails.energy_data if not reading.timestamp_ms]
