"""The packets that a trace starts with: our mark, its clocks and its machines.

Times are aligned already, so every machine gets the same clock readings, and Perfetto moves nothing. They are
on the trace's primary clock. That is the timeline's clock if Perfetto has an id for it, and else BOOTTIME in
name only. Perfetto reports an error if a snapshot lacks BOOTTIME, so an unknown one is given the timeline's
own reading. The trace's attributes say which readings are real.
"""

import re
from collections.abc import Iterator, Sequence
from functools import cache
from typing import Any, BinaryIO

import numpy as np
import pyarrow as pa
from google.protobuf.message import DecodeError

from tracemerge.timeline import Timeline, arrays
from tracemerge.timeline.arrays import Ints
from tracemerge.timeline.merged import FirstScreen
from tracemerge.timeline.model import events, origins
from tracemerge.timeline.signature import is_our_output, stated_by
from tracemerge.timeline.wire import perfetto_schema as schema
from tracemerge.timeline.wire import wire
from tracemerge.timeline.wire.perfetto_schema import FORMAT, HOST_CLOCKS, SEQUENCE_CLOCK_IDS, TRACE_PACKET, pb

CLOCK_IDS = {clock.name: number for number, clock in HOST_CLOCKS.items()}
# Perfetto v58 searches for a path between clocks without remembering where it has been. With several files
# open, that takes up to the fourth power of this number in steps, which for 64 clocks is gigabytes.
DELTA_CLOCK_IDS = SEQUENCE_CLOCK_IDS[:8]
_LONGEST_NAME = 100
_LONGEST_FIRST_PACKET = 2**14 + 3


def packet(**fields: Any) -> bytes:
    """For packets that are too few to need columns."""
    return bytes(pb.TracePacket(**fields).SerializeToString())


@cache
def envelope(machine: int, first_sequence: int = 1) -> bytes:
    """The fields that put a packet on a machine's sequence."""
    return packet(trusted_packet_sequence_id=first_sequence + machine, machine_id=machine or None)


def framed(content: bytes, machine: int = 0) -> bytes:
    """A packet as the file holds it."""
    return wire.message_field(TRACE_PACKET, content + envelope(machine))


def header(timeline: Timeline, hosts: Sequence[str], screen: FirstScreen) -> Iterator[bytes]:
    """Framed packets. `hosts` has the name of each machine.

    With several machines their order matters. From v58 on, Perfetto has one graph of all machines' clocks,
    in which equal readings make no link. Where a link is missing, it drops a machine's events.
    """
    snapshot, further = _host_snapshot(timeline), range(1, len(hosts))
    # v58 takes the machine of the file's first packet for machine 0.
    yield framed(_attributes(timeline, screen))
    yield framed(snapshot)
    if not further:
        return
    # Without a snapshot of its own, v52 keeps a machine on BOOTTIME.
    yield from (framed(snapshot, machine) for machine in further)
    # In v58 each snapshot makes its machine's clock the trace's, so machine 0 must have the last.
    yield framed(snapshot)
    yield from (framed(_sync_with_first_machine(timeline), machine) for machine in further)
    # Once a time of a machine has been converted, its later snapshots no longer claim the trace's clock.
    start = {
        "timestamp": timeline.start % 2**64,
        "timestamp_clock_id": CLOCK_IDS[primary_clock(timeline)],
    }
    yield from (
        framed(packet(**start, system_info=_system_info(hosts[machine])), machine) for machine in further
    )
    yield framed(packet(system_info=_system_info(hosts[0])))


def stated_attributes(file: BinaryIO) -> dict[str, str]:
    """The attributes of a trace that we wrote. Any other file has none."""
    head = file.read(_LONGEST_FIRST_PACKET)
    if not (head.startswith(b"\n") and is_our_output(head)):
        return {}
    size, start = wire.read_varint(head, 1)
    try:
        first = pb.TracePacket.FromString(head[start : start + size])
    except DecodeError:
        return {}
    return {each.key: str(each.string_value) for each in first.trace_attributes.attribute}


def _system_info(host: str) -> dict[str, bytes]:
    return {"machine_name": arrays.utf8(host)}


def primary_clock(timeline: Timeline) -> str:
    is_shifted = timeline.readings.get(timeline.clock, timeline.start) != timeline.start
    return timeline.clock if timeline.clock in CLOCK_IDS and not is_shifted else "boottime"


def _true_readings(timeline: Timeline) -> dict[str, int]:
    """What the host clocks read at the timeline's start, without a BOOTTIME that is one in name only."""
    readings = {timeline.clock: timeline.start, **timeline.readings}
    if readings.get(primary := primary_clock(timeline)) != timeline.start:
        readings.pop(primary, None)
    return {name: readings[name] for name in CLOCK_IDS if readings.get(name, -1) >= 0}


def _attributes(timeline: Timeline, screen: FirstScreen) -> bytes:
    """The first packet: our mark, the timeline's clock, the clocks that were really read, and the view."""
    stated, (overview, view) = stated_by(timeline), screen
    if timeline.carried_origin:
        stated[origins.CARRIED_KEY] = timeline.carried_origin.to_json()
    stated[schema.KNOWN_CLOCKS_ATTRIBUTE] = ",".join(_true_readings(timeline))
    if overview and overview.pinned:
        stated[schema.PINNED_ATTRIBUTE] = f"^{overview.pinned}$"
    if view:
        stated[schema.VIEW_ATTRIBUTE] = f"{view.window[0]} {view.window[1]}"
    if view and view.expanded:
        # Our mark is found only in a short packet, so long names are known by their beginnings.
        names = (
            re.escape(name[:_LONGEST_NAME]) + ("" if name[_LONGEST_NAME:] else "$") for name in view.expanded
        )
        stated[schema.EXPANDED_ATTRIBUTE] = f"^(?:{'|'.join(names)})"
    entries = [{"key": key, "string_value": arrays.utf8(value)} for key, value in stated.items()]
    return packet(trace_attributes={"attribute": entries})


def _clocks_at(timeline: Timeline, elapsed: int) -> list[dict[str, int]]:
    readings = {"boottime": timeline.start, **_true_readings(timeline)}
    return [
        {"clock_id": CLOCK_IDS[name], "timestamp": (time + elapsed) % 2**64}
        for name, time in readings.items()
    ]


def _host_snapshot(timeline: Timeline) -> bytes:
    primary = CLOCK_IDS[primary_clock(timeline)]
    return packet(clock_snapshot={"clocks": _clocks_at(timeline, 0), "primary_trace_clock": primary})


def _sync_with_first_machine(timeline: Timeline) -> bytes:
    """Says that a machine's clocks read the same as machine 0's.

    Perfetto needs two round trips, and takes a reading of 0 for none, so these are a nanosecond later.
    """
    snapshot = {"clocks": _clocks_at(timeline, 1)}
    round_trip = {"client_clocks": snapshot, "host_clocks": snapshot}
    return packet(remote_clock_sync={"synced_clocks": [round_trip, round_trip]})


def delta_snapshot(timeline: Timeline, time: int) -> bytes:
    """Starts, at `time`, the clocks on which each timestamp counts from the one before."""
    snapshot = pb.ClockSnapshot()
    snapshot.clocks.add(clock_id=CLOCK_IDS[primary_clock(timeline)], timestamp=time % 2**64)
    for clock_id in DELTA_CLOCK_IDS:
        snapshot.clocks.add(clock_id=clock_id, timestamp=time % 2**64, is_incremental=True)
    return packet(clock_snapshot=snapshot)


class CrossingArrows:
    """Counts the arrows from one machine to another."""

    def __init__(self) -> None:
        self.count = 0
        self._unmatched: Ints = np.empty((0, 2), np.int64)
        """The id and the machine of each end whose other end was not seen."""

    def add(self, batch: pa.RecordBatch, machines: Ints) -> None:
        for name in ("arrows_out", "arrows_in"):
            offsets, arrows = arrays.list_parts(batch[name])
            self._match(np.stack([arrays.to_numpy(arrows), np.repeat(machines, np.diff(offsets))], axis=1))

    def join(self, other: "CrossingArrows") -> None:
        self.count += other.count
        self._match(other._unmatched)

    def _match(self, ends: Ints) -> None:
        known = np.concatenate([self._unmatched, ends])
        known = known[np.argsort(known[:, 0])]
        firsts = np.flatnonzero(known[:-1, 0] == known[1:, 0])
        self.count += int(np.count_nonzero(known[firsts, 1] != known[firsts + 1, 1]))
        self._unmatched = np.delete(known, np.concatenate([firsts, firsts + 1]), axis=0)


class Machines:
    """Gives each host a `machine_id`, its position in the timeline's list, to keep pids and CPUs apart.

    That is done only when a Perfetto trace is among the inputs, since its kernel events cannot be renumbered.
    Otherwise all hosts share a machine, because Perfetto draws no arrow from one machine to another.
    """

    def __init__(self, timeline: Timeline) -> None:
        has_traces = any(
            source.carried_format == FORMAT and source.has_own_pids for source in timeline.sources
        )
        self.hosts = list(timeline.hosts) if has_traces and len(timeline.hosts) > 1 else [""]
        ids = {host: machine for machine, host in enumerate(self.hosts)}
        self.of_track: Ints = np.array([ids.get(track.host, 0) for track in timeline.tracks], np.int64)

    def __len__(self) -> int:
        return len(self.hosts)

    def split(self, batch: pa.RecordBatch, crossing: CrossingArrows) -> Iterator[tuple[int, pa.RecordBatch]]:
        """Each machine with its rows of the batch. Their arrows are added to `crossing`."""
        if len(self) == 1:
            yield 0, batch
            return
        machines = self.of_track[events.column(batch, "track")]
        crossing.add(batch, machines)
        for machine in np.unique(machines).tolist():
            yield machine, events.take(batch, np.flatnonzero(machines == machine))
