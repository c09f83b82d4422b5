"""Keeps the packets that we do not model, each made independent of those that we do.

A kept packet has an absolute time on a clock that holds beyond its sequence, and it follows whatever its
sequence had interned or set as a default. The snapshots travel along, for `relocation` to use.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from tracemerge.timeline import Clock, Process, Recorder, arrays
from tracemerge.timeline.arrays import Ints, Mask

from . import ftrace, grouping, inner_times, wire
from .chunk import Chunk
from .inner_times import Stamp
from .interning import Interned
from .protos import parse, pb
from .schema import FORMAT, MACHINE_NAME, MAIN_CLOCK_NAME, SEQUENCE_FIELDS, STATE_CLEARED, ClockId, Packet
from .sequences import UNKNOWN_CLOCK, Context, State
from .session import Session
from .tracks import Tracks

# These are used up by reading. Service events, in a merged trace, would cut off other sources' events.
CONSUMED = (
    0,
    Packet.CLOCK_SNAPSHOT,
    Packet.REMOTE_CLOCK_SYNC,
    Packet.TRACK_DESCRIPTOR,
    Packet.PROCESS_DESCRIPTOR,
    Packet.THREAD_DESCRIPTOR,
    Packet.SYNCHRONIZATION_MARKER,
    Packet.SERVICE_EVENT,
    Packet.TRACE_UUID,
    Packet.RANGE_OF_INTEREST,
)
# These describe the system or the recording. When they were written does not matter.
TIMELESS = (
    2,
    4,
    5,
    33,
    34,
    35,
    45,
    47,
    48,
    51,
    61,
    64,
    67,
    72,
    78,
    82,
    83,
    111,
    123,
    126,
    127,
    128,
    130,
    138,
)
# What a legacy event says of its track, its time and its thread's counters has been read already.
_EVENT_FIELDS_READ = ("track_uuid", "timestamp_", "thread_", "extra_")


class Passthrough:
    def __init__(self, out: Recorder, session: Session, tracks: Tracks) -> None:
        self._out, self._session, self._tracks, self._clocks = out, session, tracks, session.clocks
        self._announced: dict[int, tuple[Interned, Any]] = {}
        self._machines = {0}
        self._spans: dict[Clock, tuple[int, int]] = {}
        main_name = wire.message_field(MAIN_CLOCK_NAME, self._clocks.main.name.encode())
        self.keep([main_name + wire.number_field(Packet.TIMESTAMP_CLOCK_ID, self._clocks.primary)])

    def keep(self, packets: list[bytes]) -> None:
        self._out.carry(FORMAT, packets)

    def read(self, chunk: Chunk, context: Context, chosen: Mask) -> None:
        packets = chunk.packets
        is_timeless = np.isin(packets.kind, TIMELESS)
        self._out.skip(
            "its clock has no snapshot",
            np.count_nonzero(chosen & ~is_timeless & (context.clock == UNKNOWN_CLOCK)),
        )
        rows = np.flatnonzero(chosen & (is_timeless | (context.clock != UNKNOWN_CLOCK)))
        if not len(rows):
            return
        kind, machine, clock, time = (
            packets.kind[rows],
            packets.machine[rows],
            context.clock[rows],
            context.time[rows],
        )
        timed = packets.timed[rows] & ~(
            is_timeless[rows] & (clock != ClockId.TRACE) & (clock != self._clocks.primary)
        )
        timed &= kind != Packet.EXTENSION_DESCRIPTOR
        bodies = self._bodies(chunk, context, rows)
        self._note_span(machine, clock, time, timed & ~is_timeless[rows] & (time != 0))
        self._note_inner_spans(bodies, kind, machine)
        envelopes = wire.join(
            wire.number_fields(Packet.SEQUENCE_ID, packets.sequence[rows] & 0xFFFFFFFF),
            wire.number_fields(Packet.MACHINE_ID, machine),
        )
        times = wire.number_fields(Packet.TIMESTAMP, time, timed)
        kept = wire.join(
            times, wire.number_fields(Packet.TIMESTAMP_CLOCK_ID, clock, timed), bodies, envelopes
        )
        exists = wire.sizes_of(bodies) > 0
        self._out.tally("packets passed through", np.count_nonzero(exists))
        ordered = list(self._preambles(chunk, context, rows, envelopes))
        ordered += zip(
            np.flatnonzero(exists).tolist(), kept.filter(arrays.to_arrow(exists)).to_pylist(), strict=True
        )
        self.keep([packet for _, packet in sorted(ordered, key=lambda entry: entry[0])])

    def finish(self) -> None:
        for clock, (first, last) in self._spans.items():
            self._out.cover(clock, first, last)

    def _bodies(self, chunk: Chunk, context: Context, rows: Ints) -> pa.BinaryArray:
        """Each packet without what ties it to its sequence; empty if it cannot be used."""
        packets = chunk.packets
        fields = wire.scan(packets.spans[rows])
        bodies = fields.joined(~fields.among(SEQUENCE_FIELDS))
        special = np.flatnonzero(np.isin(packets.kind[rows], (Packet.FTRACE_EVENTS, Packet.TRACK_EVENT)))
        if not len(special):
            return bodies
        listed = bodies.to_pylist()
        for position in special.tolist():
            packet, state = parse(pb.TracePacket, listed[position]), context.state_at(rows[position])
            if packet is None:
                self._out.skip("broken packet", place=f"near byte {chunk.offset:,}")
            prepare = (
                self._prepare_bundle
                if packets.kind[rows[position]] == Packet.FTRACE_EVENTS
                else self._prepare_event
            )
            listed[position] = (
                packet.SerializeToString() if packet is not None and prepare(packet, state) else b""
            )
        return arrays.binaries(listed)

    def _prepare_bundle(self, packet: Any, state: State) -> bool:
        bundle = ftrace.on_boottime(packet.ftrace_events, state.machine, self._clocks)
        if bundle is None:
            self._out.skip("kernel events on an unknown clock")
            return False
        packet.ftrace_events.CopyFrom(bundle)
        if (start := self._session.tracing_started) and not state.machine:
            self._out.tally(
                "kernel events from before the recording", ftrace.drop_before(packet.ftrace_events, start)
            )
        if len(times := ftrace.span(packet.ftrace_events)):
            clock, times = self._clocks.convert(
                state.machine, self._clocks.or_trace(state.machine, ClockId.BOOTTIME), times
            )
            self._cover(clock, times)
            if bundle.lost_events:
                self._session.lose("the kernel dropped events from a full ftrace buffer")
                self._session.mark_loss(f"kernel events lost on CPU {bundle.cpu}", clock, int(times.min()))
        return True

    def _prepare_event(self, packet: Any, state: State) -> bool:
        if state.thread is None and not packet.track_event.legacy_event.HasField("pid_override"):
            self._out.skip("legacy event without a thread")
            return False
        for field, _ in packet.track_event.ListFields():
            if field.name.startswith(_EVENT_FIELDS_READ):
                packet.track_event.ClearField(field.name)
        return True

    def _preambles(
        self, chunk: Chunk, context: Context, rows: Ints, envelopes: pa.BinaryArray
    ) -> Iterator[tuple[int, bytes]]:
        """The packets that must precede kept ones, each with the position of that one."""
        packets = chunk.packets
        for position in grouping.distinct(context.states.indices[rows])[0].tolist():
            state, envelope = context.state_at(rows[position]), envelopes[position].as_py()
            if state.machine not in self._machines:
                self._machines.add(state.machine)
                name = self._tracks.name_machine(state.machine)
                self._out.declare(Process(0, machine=name))
                yield -1, wire.message_field(MACHINE_NAME, name.encode()) + envelope
            if changes := self._state_changes(int(packets.sequence[rows[position]]), state):
                yield position, changes + envelope
        of_thread = np.isin(packets.kind[rows], (Packet.TRACK_EVENT, Packet.STREAMING_PROFILE_PACKET))
        for position in np.flatnonzero(of_thread).tolist():
            if thread := self._thread_descriptor(chunk, context.state_at(rows[position]), rows[position]):
                yield position, thread + envelopes[position].as_py()

    def _state_changes(self, sequence: int, state: State) -> bytes:
        interned, defaults = self._announced.get(sequence, (None, None))
        self._announced[sequence] = state.interned, state.defaults
        changes = (
            b"" if interned is state.interned else wire.number_field(Packet.SEQUENCE_FLAGS, STATE_CLEARED)
        )
        if defaults is not state.defaults:
            own = pb.TracePacketDefaults()
            own.CopyFrom(state.defaults)
            own.ClearField("timestamp_clock_id")
            own.ClearField("track_event_defaults")
            changes += wire.message_field(Packet.TRACE_PACKET_DEFAULTS, own.SerializeToString())
        entries = state.interned.take_unsent()
        return changes + wire.message_field(Packet.INTERNED_DATA, entries) if entries else changes

    def _thread_descriptor(self, chunk: Chunk, state: State, row: int) -> bytes:
        """Says whose packet follows, and from when a profile's samples count."""
        if state.thread is None:
            return b""
        thread = pb.ThreadDescriptor(pid=state.thread[0], tid=state.thread[1])
        packet = parse(pb.TracePacket, chunk.packets.spans.bytes_at(row))
        if (
            state.legacy
            and packet is not None
            and (deltas := packet.streaming_profile_packet.timestamp_delta_us)
        ):
            thread.reference_timestamp_us = int(state.legacy.time_us.value)
            times = state.legacy.time_us.add(np.array(deltas, np.int64)) * 1000
            self._cover(
                *self._clocks.convert(
                    state.machine, self._clocks.or_trace(state.machine, ClockId.MONOTONIC), times
                )
            )
        return wire.message_field(Packet.THREAD_DESCRIPTOR, thread.SerializeToString())

    def _note_span(self, machine: Ints, clock: Ints, time: Ints, counts: Mask) -> None:
        found, codes, times = self._clocks.convert_all(machine[counts], clock[counts], time[counts])
        for rows in grouping.groups(codes):
            self._cover(found[codes[rows[0]]], times[rows])

    def _note_inner_spans(self, bodies: pa.BinaryArray, kind: Ints, machines: Ints) -> None:
        for rows in grouping.groups(kind, machines):
            number, machine = int(kind[rows[0]]), int(machines[rows[0]])

            def note(stamp: Stamp, times: Ints, machine: int = machine) -> Ints:
                if stamp.in_span and (stamp.by_convention or self._clocks.relates(machine, stamp.clock)):
                    self._cover(
                        *self._clocks.convert(machine, self._clocks.or_trace(machine, stamp.clock), times)
                    )
                return times

            if number in inner_times.LAYOUTS and number != Packet.FTRACE_EVENTS:
                inner_times.rewritten(
                    bodies.take(arrays.to_arrow(rows)), {number: inner_times.LAYOUTS[number]}, note
                )

    def _cover(self, clock: Clock, times: Ints) -> None:
        first, last = self._spans.get(clock, (arrays.INT64_MAX, arrays.INT64_MIN))
        self._spans[clock] = min(first, int(times.min())), max(last, int(times.max()))
