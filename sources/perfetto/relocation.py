"""Puts kept packets on the timeline: their times, their machine, and a sequence id of their own.

Perfetto takes the times inside a packet to be on fixed clocks, such as BOOTTIME for kernel events. So each is
written as that clock's reading, in the merged trace, at the moment where the time belongs.
"""

from collections.abc import Iterable, Iterator, Sequence
from functools import partial

import numpy as np
import pyarrow as pa

from tracemerge.timeline import Coded, arrays
from tracemerge.timeline.arrays import Ints, Mask
from tracemerge.timeline.coded import distinct, groups
from tracemerge.timeline.merged import Relocation
from tracemerge.timeline.wire import decoding, encoding
from tracemerge.timeline.wire import perfetto_schema as schema
from tracemerge.timeline.wire.decoding import Fields, Spans
from tracemerge.timeline.wire.perfetto_schema import HOST_CLOCKS, ClockId, Packet

from . import chunk, ftrace, inner_times
from .clocks import FINE_TWINS, Clocks, are_possible, clock_named
from .inner_times import Layout, Stamp
from .protos import (
    ABOUT_WHOLE_TRACE,
    FOR_RELOCATION,
    NO_CONTENT,
    TIED_TO_SEQUENCE_IDS,
    TIMELESS,
    kind_name,
    parse,
    pb,
    text,
)

_BATCH_BYTES = 8 * 2**20
_REPLACED = (Packet.TIMESTAMP, Packet.TIMESTAMP_CLOCK_ID, Packet.SEQUENCE_ID, Packet.MACHINE_ID)
_NEED_NO_TIMESTAMP: tuple[int, ...] = (NO_CONTENT, Packet.STREAMING_PROFILE_PACKET, Packet.POWER_RAILS)
_NEED_NO_TIMESTAMP += (*TIMELESS, *inner_times.LAYOUTS)
_ON_BOOTTIME = (Packet.FTRACE_EVENTS, Packet.PROCESS_TREE)
_PROBE = np.array([2**40])
# The exporter's sequences have low ids. Each source gets a range of the high ones.
_FIRST_SEQUENCE_ID, _SEQUENCES_PER_SOURCE = 2**31, 2**16


class _UnknownClockError(Exception):
    """The source or the timeline has no reading of the clock that a packet's content is timed by."""


class _Batch:
    def __init__(self, fields: Fields) -> None:
        self.kind, self.machine = chunk.kinds(fields), fields.number(Packet.MACHINE_ID)
        self.sequence = self.machine << 32 | fields.number(Packet.SEQUENCE_ID)
        self.clock = fields.number(Packet.TIMESTAMP_CLOCK_ID)
        self.time, self.timed = fields.optional(Packet.TIMESTAMP)
        self.bodies = fields.joined(~fields.among(_REPLACED))
        self.kept = ~np.isin(self.kind, FOR_RELOCATION)

    def replace_bodies(self, rows: Ints, bodies: pa.BinaryArray) -> None:
        self.bodies = arrays.substituted(self.bodies, rows, bodies)


def relocate(payloads: Iterable[Sequence[bytes]], to: Relocation) -> Iterator[list[bytes]]:
    relocator = _Relocator(to)
    # Kernel events come in few, long packets, and columns want many.
    batch: list[bytes] = []
    size = 0
    for more in payloads:
        batch += more
        if (size := size + sum(map(len, more))) >= _BATCH_BYTES:
            yield relocator.moved(batch)
            batch, size = [], 0
    if batch:
        yield relocator.moved(batch)


class _Relocator:
    def __init__(self, to: Relocation) -> None:
        self._to = to
        self._clocks = Clocks(ClockId.BOOTTIME, HOST_CLOCKS[ClockId.BOOTTIME])
        self._offsets = _clock_offsets(to)
        self._hosts = {0: to.host_number("")}
        self._sequences: dict[int, int] = {}
        self._kinds_seen: set[tuple[int, int]] = set()
        """Pairs of a sequence and a kind."""

    def moved(self, payloads: Sequence[bytes]) -> list[bytes]:
        batch = self._read(payloads)
        self._leave_out_immovable(batch)
        self._move_timestamps(batch)
        self._move_inner_times(batch)
        firsts = self._firsts_of_their_kind(batch)
        if self._to.window:
            self._cut_to_window(batch, firsts, *self._to.window)
        machines = Coded.from_integers(batch.machine)
        hosts = np.array([self._hosts.get(machine, 0) for machine in machines.values])[machines.indices]
        packets = encoding.join(
            # Only a packet whose time does not matter can lie before the timeline's zero.
            encoding.numbers(Packet.TIMESTAMP, batch.time, batch.timed & (batch.time >= 0)),
            batch.bodies,
            encoding.numbers(Packet.SEQUENCE_ID, self._sequence_ids(batch.sequence)),
            encoding.numbers(Packet.MACHINE_ID, hosts, hosts != 0),
        )
        profiled = hosts[firsts & batch.kept & (batch.kind == Packet.PROFILE_PACKET)].tolist()
        return [*map(_coarse_snapshot, profiled), *packets[np.flatnonzero(batch.kept)].array().to_pylist()]

    def _read(self, payloads: Sequence[bytes]) -> _Batch:
        fields = decoding.scan(Spans.of(arrays.binaries(payloads)))
        batch = _Batch(fields)
        main_names, machine_names = fields.text(schema.MAIN_CLOCK_NAME), fields.text(schema.MACHINE_NAME)
        for row in np.flatnonzero(~batch.kept).tolist():
            if batch.kind[row] == schema.MAIN_CLOCK_NAME:
                self._clocks = Clocks(int(batch.clock[row]), clock_named(text(main_names[row].as_py())))
            elif batch.kind[row] == schema.MACHINE_NAME:
                self._hosts[int(batch.machine[row])] = self._to.host_number(text(machine_names[row].as_py()))
            else:
                self._clocks.learn(pb.TracePacket.FromString(payloads[row]))
        return batch

    def _is_shifted(self) -> bool:
        """Whether the timeline's times differ from the trace's own."""
        return not np.array_equal(self._to.place(self._clocks.main, _PROBE), _PROBE)

    def _leave_out_immovable(self, batch: _Batch) -> None:
        if not self._to.alone:
            about_trace = np.isin(batch.kind, ABOUT_WHOLE_TRACE)
            self._tally("packets about the recording as a whole, left out", np.count_nonzero(about_trace))
            batch.kept &= ~about_trace
        # With no timestamp, a packet of a kind that we do not know may hold its times anywhere.
        opaque = batch.kept & ~batch.timed & ~np.isin(batch.kind, _NEED_NO_TIMESTAMP)
        for row in np.flatnonzero(batch.kind == Packet.TRACK_EVENT).tolist():
            # A JavaScript profile has its times in JSON text.
            packet = parse(pb.TracePacket, batch.bodies[row].as_py()) or pb.TracePacket()
            opaque[row] = packet.track_event.legacy_event.phase == ord("P")
        immovable = np.flatnonzero(np.isin(batch.kind, TIED_TO_SEQUENCE_IDS) | (opaque & self._is_shifted()))
        for group in groups(batch.kind[immovable]):
            self._leave_out(batch, immovable[group], "cannot be moved to the merged timeline")

    def _leave_out(self, batch: _Batch, rows: Ints, why: str) -> None:
        batch.kept[rows] = False
        self._to.findings.skip(f"packets with {kind_name(int(batch.kind[rows[0]]))} {why}", len(rows))

    def _tally(self, what: str, count: int | np.intp) -> None:
        if count:
            self._to.findings.tallies[what] += int(count)

    def _move_timestamps(self, batch: _Batch) -> None:
        rows = np.flatnonzero(batch.timed & batch.kept)
        clocks, codes, times = self._clocks.convert_all(
            batch.machine[rows], batch.clock[rows], batch.time[rows]
        )
        for group in groups(codes):
            batch.time[rows[group]] = self._to.place(clocks[codes[group[0]]], times[group])
        batch.timed[rows] = are_possible(times)
        absurd = rows[~batch.timed[rows] & ~np.isin(batch.kind[rows], TIMELESS)]
        batch.kept[absurd] = False
        self._to.findings.skip("packet without a usable time", len(absurd))

    def _move_inner_times(self, batch: _Batch) -> None:
        kept = np.flatnonzero(batch.kept)
        for group in groups(batch.kind[kept], batch.machine[kept]):
            rows = kept[group]
            kind, machine = int(batch.kind[rows[0]]), int(batch.machine[rows[0]])
            if layout := self._layout(kind, machine):
                bodies, move = batch.bodies.take(arrays.to_arrow(rows)), partial(self._move, machine)
                try:
                    batch.replace_bodies(rows, inner_times.rewritten(bodies, {kind: layout}, move))
                except _UnknownClockError:
                    self._leave_out(batch, rows, "are timed by a clock that the timeline does not know")

    def _layout(self, kind: int, machine: int) -> Layout:
        layout = inner_times.LAYOUTS.get(kind, {})
        if kind in _ON_BOOTTIME and self._boottime_stays(machine):
            layout = {}
        if kind == Packet.FTRACE_EVENTS and not self._to.alone:
            return {**layout, **dict.fromkeys(inner_times.FTRACE_DATA_START_FIELDS)}
        return layout

    def _boottime_stays(self, machine: int) -> bool:
        """Whether this machine's BOOTTIME is the same in the merged trace, so that no time changes."""
        is_main = not machine and self._clocks.primary == ClockId.BOOTTIME
        return is_main and not self._offsets[ClockId.BOOTTIME] and not self._is_shifted()

    def _move(self, machine: int, stamp: Stamp, times: Ints) -> Ints:
        offset = self._offsets.get(stamp.clock)
        if not stamp.by_convention and (offset is None or not self._clocks.relates(machine, stamp.clock)):
            raise _UnknownClockError
        clock, times = self._clocks.convert(machine, self._clocks.or_trace(machine, stamp.clock), times)
        return self._to.place(clock, times) + (offset or 0)

    def _firsts_of_their_kind(self, batch: _Batch) -> Mask:
        firsts = np.zeros(len(batch.kind), bool)
        for row in distinct(batch.sequence, batch.kind)[0].tolist():
            key = int(batch.sequence[row]), int(batch.kind[row])
            firsts[row] = key not in self._kinds_seen
            self._kinds_seen.add(key)
        return firsts

    def _cut_to_window(self, batch: _Batch, firsts: Mask, first: int, last: int) -> None:
        # A sequence's first packet of a kind may describe the later ones, as with counters and power rails.
        needed = firsts | np.isin(batch.kind, (*TIMELESS, Packet.FTRACE_EVENTS, Packet.PROFILE_PACKET))
        outside = batch.kept & batch.timed & ~needed & ((batch.time < first) | (batch.time > last))
        batch.kept &= ~outside
        dropped, offset = int(np.count_nonzero(outside)), self._offsets[ClockId.BOOTTIME]
        rows = np.flatnonzero(batch.kept & (batch.kind == Packet.FTRACE_EVENTS))
        packets = [pb.TracePacket.FromString(batch.bodies[row].as_py()) for row in rows.tolist()]
        dropped += sum(ftrace.trim(packet.ftrace_events, first + offset, last + offset) for packet in packets)
        batch.replace_bodies(rows, arrays.binaries([packet.SerializeToString() for packet in packets]))
        self._tally("records outside the time window, once for each part", dropped)

    def _sequence_ids(self, sequences: Ints) -> Ints:
        found = Coded.from_integers(sequences)
        numbers = np.array([self._sequences.setdefault(own, len(self._sequences)) for own in found.values])
        own: Ints = self._to.source * _SEQUENCES_PER_SOURCE + numbers[found.indices] % _SEQUENCES_PER_SOURCE
        return _FIRST_SEQUENCE_ID + own % _FIRST_SEQUENCE_ID


def _clock_offsets(to: Relocation) -> dict[int, int]:
    """How far each clock of the merged trace is ahead of its timeline."""
    offsets = to.clock_offsets
    ahead: dict[int, int] = {
        number: offsets[c.name] for number, c in HOST_CLOCKS.items() if c.name in offsets
    }
    # Where the timeline is not a host clock as it ticks, the merged trace calls it BOOTTIME.
    if not clock_named(to.timeline_clock).shared or offsets.get(to.timeline_clock):
        ahead.pop(ClockId.BOOTTIME, None)
    coarse: dict[int, int] = {twin: ahead[fine] for twin, fine in FINE_TWINS.items() if fine in ahead}
    return {ClockId.TRACE: 0, ClockId.BOOTTIME: 0, **ahead, **coarse}


def _coarse_snapshot(host: int) -> bytes:
    """Heap profiles are timed by the coarse monotonic clock, which the merged trace has no reading of."""
    packet = pb.TracePacket(trusted_packet_sequence_id=_FIRST_SEQUENCE_ID - 1 - host, machine_id=host or None)
    for clock in (ClockId.MONOTONIC, ClockId.MONOTONIC_COARSE):
        packet.clock_snapshot.clocks.add(clock_id=clock, timestamp=1)
    return bytes(packet.SerializeToString())
