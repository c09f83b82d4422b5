"""The packets that a trace starts with: our mark, its clocks and its machines.

Times are aligned already, so every machine gets the same readings, and Perfetto moves nothing. With several
machines the order matters. From v58 on, Perfetto has one graph of all machines' clocks, and equal readings do
not link them. Where a link is missing, it drops a machine's events.
"""

from collections.abc import Iterator, Sequence
from typing import BinaryIO

from google.protobuf.message import DecodeError
from perfetto.protos.perfetto.trace import perfetto_trace_pb2 as pb

from tracemerge.timeline import Timeline, arrays
from tracemerge.timeline.merged import StartView
from tracemerge.timeline.signature import is_our_output
from tracemerge.timeline.wire import wire

from . import clocks
from .packets import framed, packet

_LONGEST_FIRST_PACKET = 2**14 + 3


def header(timeline: Timeline, hosts: Sequence[str], view: StartView | None) -> Iterator[bytes]:
    """Framed packets. `hosts` has the name of each machine."""
    snapshot, further = clocks.host_snapshot(timeline), range(1, len(hosts))
    # v58 takes the machine of the file's first packet for machine 0.
    yield framed(clocks.attributes(timeline, view))
    yield framed(snapshot)
    if not further:
        return
    # Without a snapshot of its own, v52 keeps a machine on BOOTTIME.
    yield from (framed(snapshot, machine) for machine in further)
    # In v58 each snapshot makes its machine's clock the trace's, so machine 0 must have the last.
    yield framed(snapshot)
    yield from (framed(clocks.sync_with_first_machine(timeline), machine) for machine in further)
    # Once a time of a machine has been converted, its later snapshots no longer claim the trace's clock.
    start = {
        "timestamp": timeline.start % 2**64,
        "timestamp_clock_id": clocks.CLOCK_IDS[clocks.primary_clock(timeline)],
    }
    yield from (framed(packet(**start, system_info=_named(hosts[machine])), machine) for machine in further)
    yield framed(packet(system_info=_named(hosts[0])))


def stated_attributes(file: BinaryIO) -> dict[str, str]:
    """Those of a trace that we wrote. Any other file has none."""
    head = file.read(_LONGEST_FIRST_PACKET)
    if not (head.startswith(b"\n") and is_our_output(head)):
        return {}
    size, start = wire.read_varint(head, 1)
    try:
        first = pb.TracePacket.FromString(head[start : start + size])
    except DecodeError:
        return {}
    return {each.key: str(each.string_value) for each in first.trace_attributes.attribute}


def _named(host: str) -> dict[str, bytes]:
    return {"machine_name": arrays.utf8(host)}
