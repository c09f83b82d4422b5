"""Puts kept packets on the timeline: their times, their machine, and a sequence id of their own.

Perfetto takes the times inside a packet to be on fixed clocks, such as BOOTTIME for kernel events. So each is
written as that clock's reading, in the merged trace, at the moment where the time belongs.
"""

from collections.abc import Iterable, Iterator, Sequence
from functools import partial

import numpy as np
import pyarrow as pa

from tracemerge.timeline import arrays
from tracemerge.timeline.arrays import Ints, Mask
from tracemerge.timeline.merged import Relocation

from . import grouping, inner_times, wire
from .chunk import kinds
from .clocks import FINE_TWINS, HOST_CLOCKS, Clocks, clock_named
from .inner_times import Layout, Stamp
from .passthrough import TIMELESS
from .protos import parse, pb, text
from .schema import MACHINE_NAME, MAIN_CLOCK_NAME, ClockId, Packet
from .wire import Fields, Spans

_BATCH_BYTES = 8 * 2**20
_REPLACED = (Packet.TIMESTAMP, Packet.TIMESTAMP_CLOCK_ID, Packet.SEQUENCE_ID, Packet.MACHINE_ID)
_FOR_US = (MAIN_CLOCK_NAME, MACHINE_NAME, Packet.CLOCK_SNAPSHOT, Packet.REMOTE_CLOCK_SYNC)
_ABOUT_WHOLE_TRACE = (Packet.TRACE_CONFIG, Packet.TRACE_STATS, Packet.UI_STATE, Packet.TRACE_ATTRIBUTES)
# Trace provenance and programs that patch packets name sequences by the ids that we replace.
_TIED_TO_SEQUENCE_IDS = (124, 125)
_TIMED_BY_OTHERS = (0, Packet.STREAMING_PROFILE_PACKET)
_PROBE = np.array([2**40])
# The exporter's sequences have low ids. Each source gets a range of the high ones.
_FIRST_SEQUENCE_ID, _SEQUENCES_PER_SOURCE = 2**31, 2**16


class _UnknownClockError(Exception):
    """The source or the timeline has no reading of the clock that a packet's content is timed by."""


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
        self._hosts = {0: to.host_number("")}
        self._sequences: dict[int, int] = {}
        self._coarse_hosts: set[int] = set()
        self._leads = _leads(to)

    def moved(self, payloads: Sequence[bytes]) -> list[bytes]:
        fields = wire.scan(Spans.of(arrays.binaries(payloads)))
        kind, machine = kinds(fields), fields.number(Packet.MACHINE_ID)
        for row in np.flatnonzero(np.isin(kind, _FOR_US)).tolist():
            self._learn(fields, row, int(kind[row]), payloads[row])
        kept = ~np.isin(kind, _FOR_US) & self._can_move(fields, kind, payloads)
        bodies = self._bodies(fields, kind, machine, kept)
        hosts = np.array([self._hosts.get(m, 0) for m in np.unique(machine).tolist()])[
            np.unique(machine, return_inverse=True)[1]
        ]
        packets = wire.join(
            self._timestamps(fields, machine, kept),
            bodies,
            wire.number_fields(Packet.SEQUENCE_ID, self._sequence_ids(fields, machine)),
            wire.number_fields(Packet.MACHINE_ID, hosts, hosts != 0),
        )
        profiled = set(hosts[kept & (kind == Packet.PROFILE_PACKET)].tolist()) - self._coarse_hosts
        self._coarse_hosts |= profiled
        return [*map(_coarse_snapshot, sorted(profiled)), *packets.filter(arrays.to_arrow(kept)).to_pylist()]

    def _learn(self, fields: Fields, row: int, kind: int, payload: bytes) -> None:
        if kind not in (MAIN_CLOCK_NAME, MACHINE_NAME):
            self._clocks.learn(pb.TracePacket.FromString(payload))
            return
        owners, names = fields.messages(kind)
        name, packet = text(names[owners == row].bytes_at(0)), pb.TracePacket.FromString(payload)
        if kind == MAIN_CLOCK_NAME:
            self._clocks = Clocks(packet.timestamp_clock_id, clock_named(name))
        else:
            self._hosts[packet.machine_id] = self._to.host_number(name)

    def _is_shifted(self) -> bool:
        return not np.array_equal(self._to.place(self._clocks.main, _PROBE), _PROBE)

    def _can_move(self, fields: Fields, kind: Ints, payloads: Sequence[bytes]) -> Mask:
        about_trace = np.isin(kind, () if self._to.alone else _ABOUT_WHOLE_TRACE)
        if about_trace.any():
            self._to.findings.tallies["packets about the recording as a whole, left out"] += int(
                about_trace.sum()
            )
        stuck = np.isin(kind, _TIED_TO_SEQUENCE_IDS)
        # With no timestamp, a packet of a kind that we do not know may hold its times anywhere.
        untimed = ~fields.optional(Packet.TIMESTAMP)[1] & ~np.isin(
            kind, (*TIMELESS, *_TIMED_BY_OTHERS, *_FOR_US, *inner_times.LAYOUTS)
        )
        for row in np.flatnonzero(kind == Packet.TRACK_EVENT).tolist():
            # A JavaScript profile has its times in JSON text.
            untimed[row] = (
                parse(pb.TracePacket, payloads[row]) or pb.TracePacket()
            ).track_event.legacy_event.phase == ord("P")
        if untimed.any() and self._is_shifted():
            stuck |= untimed
        for rows in grouping.groups(kind[stuck]):
            self._leave_out(int(kind[stuck][rows[0]]), len(rows), "cannot be moved to the merged timeline")
        return ~stuck & ~about_trace

    def _leave_out(self, kind: int, count: int, why: str) -> None:
        field = pb.TracePacket.DESCRIPTOR.fields_by_number.get(kind)
        reason = f"packets with {field.name if field else f'field {kind}'} {why}"
        self._to.findings.skip(reason, count)
        self._to.findings.warn(f"{reason}, and were left out")

    def _bodies(self, fields: Fields, kind: Ints, machine: Ints, kept: Mask) -> pa.BinaryArray:
        """Also clears `kept` for the packets whose times cannot be written."""
        bodies = fields.joined(~fields.among(_REPLACED))
        parts, order = [bodies], np.arange(len(bodies))
        for rows in grouping.groups(np.where(kept, kind, 0), machine):
            number, own_machine = int(kind[rows[0]]), int(machine[rows[0]])
            if kept[rows[0]] and (layout := self._layout(number, own_machine)):
                try:
                    own = bodies.take(arrays.to_arrow(rows))
                    parts.append(
                        inner_times.rewritten(own, {number: layout}, partial(self._move, own_machine))
                    )
                    order[rows] = sum(map(len, parts[:-1])) + np.arange(len(rows))
                except _UnknownClockError:
                    self._leave_out(number, len(rows), "are timed by a clock that the timeline does not know")
                    kept[rows] = False
        return pa.concat_arrays(parts).take(arrays.to_arrow(order))

    def _layout(self, kind: int, machine: int) -> Layout | None:
        if kind != Packet.FTRACE_EVENTS:
            return inner_times.LAYOUTS.get(kind)
        if not self._to.alone:
            return {**inner_times.FTRACE_BUNDLE, **dict.fromkeys(inner_times.FTRACE_DATA_START_FIELDS)}
        stays = not machine and self._clocks.primary == ClockId.BOOTTIME and not self._leads[ClockId.BOOTTIME]
        return None if stays and not self._is_shifted() else inner_times.FTRACE_BUNDLE

    def _move(self, machine: int, stamp: Stamp, times: Ints) -> Ints:
        lead = self._leads.get(stamp.clock)
        if not stamp.by_convention and (lead is None or not self._clocks.relates(machine, stamp.clock)):
            raise _UnknownClockError
        clock, times = self._clocks.convert(machine, self._clocks.or_trace(machine, stamp.clock), times)
        return self._to.place(clock, times) + (lead or 0)

    def _timestamps(self, fields: Fields, machine: Ints, kept: Mask) -> pa.BinaryArray:
        time, timed = fields.optional(Packet.TIMESTAMP)
        rows = np.flatnonzero(timed & kept & (time != 0))
        found, codes, times = self._clocks.convert_all(
            machine[rows], fields.number(Packet.TIMESTAMP_CLOCK_ID)[rows], time[rows]
        )
        for group in grouping.groups(codes):
            time[rows[group]] = self._to.place(found[codes[group[0]]], times[group])
        # Only a packet whose time does not matter can lie before the timeline's zero.
        return wire.number_fields(Packet.TIMESTAMP, time, timed & (time >= 0))

    def _sequence_ids(self, fields: Fields, machine: Ints) -> Ints:
        sequences = machine << 32 | fields.number(Packet.SEQUENCE_ID)
        rows, codes = grouping.distinct(sequences)
        numbers = np.array(
            [self._sequences.setdefault(s, len(self._sequences)) for s in sequences[rows].tolist()]
        )
        own: Ints = self._to.source * _SEQUENCES_PER_SOURCE + numbers[codes] % _SEQUENCES_PER_SOURCE
        return _FIRST_SEQUENCE_ID + own % _FIRST_SEQUENCE_ID


def _leads(to: Relocation) -> dict[int, int]:
    """How far each clock of the merged trace is ahead of its timeline."""
    leads: dict[int, int] = {
        i: to.clock_offsets[c.name] for i, c in HOST_CLOCKS.items() if c.name in to.clock_offsets
    }
    # Where the timeline is not a host clock as it ticks, the merged trace calls it BOOTTIME.
    if not clock_named(to.timeline_clock).shared or to.clock_offsets.get(to.timeline_clock):
        leads.pop(ClockId.BOOTTIME, None)
    coarse = {twin: leads[fine] for twin, fine in FINE_TWINS.items() if fine in leads}
    return {ClockId.TRACE: 0, ClockId.BOOTTIME: 0, **leads, **coarse}


def _coarse_snapshot(host: int) -> bytes:
    """Heap profiles are timed by the coarse monotonic clock, which the merged trace has no reading of."""
    packet = pb.TracePacket(trusted_packet_sequence_id=_FIRST_SEQUENCE_ID - 1, machine_id=host or None)
    for clock in (ClockId.MONOTONIC, ClockId.MONOTONIC_COARSE):
        packet.clock_snapshot.clocks.add(clock_id=clock, timestamp=1)
    return bytes(packet.SerializeToString())
