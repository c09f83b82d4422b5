"""Packets that are written one at a time, with Perfetto's own message classes."""

from functools import cache
from typing import Any

from perfetto.protos.perfetto.trace import perfetto_trace_pb2 as pb

from tracemerge.timeline.wire import wire
from tracemerge.timeline.wire.perfetto_schema import TRACE_PACKET


def packet(**fields: Any) -> bytes:
    return bytes(pb.TracePacket(**fields).SerializeToString())


@cache
def envelope(machine: int) -> bytes:
    """The fields that put a packet on a machine's sequence."""
    return packet(trusted_packet_sequence_id=machine + 1, machine_id=machine or None)


def framed(content: bytes, machine: int = 0) -> bytes:
    """A packet as the file holds it."""
    return wire.message_field(TRACE_PACKET, content + envelope(machine))
