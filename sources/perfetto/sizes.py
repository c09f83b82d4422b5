"""Counts the values in a large packet, before they are decoded and take a hundred times the memory."""

from typing import Any

import numpy as np

from tracemerge.timeline.wire import wire
from tracemerge.timeline.wire.decoding import Spans

from ..common import limits
from .protos import pb

_MAX_DEPTH = 100  # protobuf parses nothing deeper


def check_packets(packets: Spans) -> None:
    for row in np.flatnonzero(packets.end - packets.start > limits.MAX_RECORD_VALUES).tolist():
        packet = packets.bytes_at(row)
        _count_values(packet, 0, len(packet), pb.TracePacket.DESCRIPTOR, 0, _MAX_DEPTH)


def _count_values(data: bytes, start: int, stop: int, schema: Any, count: int, levels_left: int) -> int:
    """`count` and the values of one message. Only its schema tells a text from a message or a packed list."""
    for tag, size, _, end in wire.fields_of(data, start, stop, limits.MAX_RECORD_VALUES + 1 - count) or ():
        count += 1
        field = schema.fields_by_number.get(tag >> 3) if tag & 7 == wire.DELIMITED else None
        if field and field.message_type and size and levels_left:
            count = _count_values(data, end - size, end, field.message_type, count, levels_left - 1)
        elif field and field.type not in (field.TYPE_STRING, field.TYPE_BYTES, field.TYPE_MESSAGE):
            count += size
    limits.check_values(count)
    return count
