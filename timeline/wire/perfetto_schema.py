"""What Perfetto's reader and exporter share: its message classes, its field numbers, and our additions.

The classes are slow to import, so this module is imported only to read or write a trace.
"""

from enum import IntEnum
from typing import Any

from perfetto.protos.perfetto.trace import perfetto_trace_pb2

from ..model.arguments import Type
from ..model.clocks import BOOTTIME, MONOTONIC, MONOTONIC_RAW, REALTIME
from .wire import FIXED64, VARINT

pb: Any = perfetto_trace_pb2


def field_numbers(message: Any) -> Any:
    """An `IntEnum` of a message's fields, with their names in capitals."""
    numbers = {each.name.upper(): each.number for each in message.DESCRIPTOR.fields}
    return IntEnum("Field", {name.removeprefix("TRUSTED_PACKET_"): n for name, n in numbers.items()})


Packet = field_numbers(pb.TracePacket)
Event = field_numbers(pb.TrackEvent)
Legacy = field_numbers(pb.TrackEvent.LegacyEvent)
Annotation = field_numbers(pb.DebugAnnotation)

FORMAT = "perfetto"
# Ours: the trace attribute that names the host clocks that were really read.
KNOWN_CLOCKS_ATTRIBUTE = "tracemerge.known_clocks"
# Ours: where the UI should start, as two times, and a regular expression for the groups to expand.
VIEW_ATTRIBUTE, EXPANDED_ATTRIBUTE = "tracemerge.view", "tracemerge.expanded"
PINNED_ATTRIBUTE = "tracemerge.pinned"
# Ours, in a `TrackDescriptor`: the track's `Origin`; "device" or "group" if it is one; and for a further
# lane, the uuid of its track.
ORIGIN_FIELD, KIND_FIELD, LANE_OF_FIELD = 9871, 9872, 9873
# Ours, in the packet of an event: its `SliceRole`, and each of its facts. Within a `TrackEvent`, Perfetto
# would report an unknown field as an error, and show a declared one as an argument.
ROLE_FIELD, FACT_FIELD = 2046, 2047
# Ours: the overview has one of these sequences for each machine, and flow ids that no source's arrow reaches.
OVERVIEW_SEQUENCES, FIRST_OVERVIEW_FLOW = range(2**30, 2**30 + 2**24), 2**48

TRACE_PACKET = 1  # the only field of a trace

# Ours, in carried packets only: the name of the trace's clock, and that of a machine.
MAIN_CLOCK_NAME, MACHINE_NAME = 2**29 - 1, 2**29 - 2

STATE_CLEARED, NEEDS_STATE = 1, 2
# What any packet may have beside its content.
SEQUENCE_FIELDS = (
    Packet.TIMESTAMP,
    Packet.TIMESTAMP_CLOCK_ID,
    Packet.SEQUENCE_ID,
    Packet.MACHINE_ID,
    Packet.INTERNED_DATA,
    Packet.SEQUENCE_FLAGS,
    Packet.INCREMENTAL_STATE_CLEARED,
    Packet.PREVIOUS_PACKET_DROPPED,
    Packet.FIRST_PACKET_ON_SEQUENCE,
    Packet.TRACE_PACKET_DEFAULTS,
)
ENVELOPE_FIELDS = (*SEQUENCE_FIELDS, Packet.TRUSTED_UID, Packet.TRUSTED_PID)

# The carried fields of an event that hold ids of interned data: source locations, log texts, call stacks.
REFERRING_FIELDS = (5, 21, 24, 28, 34, 35, 38, 54, 56)
# Ours: the `InternedData` that an event's carried fields refer to. The exporter moves it to the sequence,
# which different inputs can share, because the ids in there are hashes of the content.
ATTACHED_INTERNED_DATA = 2**29 - 1


class EventType(IntEnum):
    SLICE_BEGIN = 1
    SLICE_END = 2
    INSTANT = 3
    COUNTER = 4
    STATE = 5


NUMBER_FIELDS = {
    Type.POINTER: (Annotation.POINTER_VALUE, VARINT),
    Type.DOUBLE: (Annotation.DOUBLE_VALUE, FIXED64),
    Type.INT: (Annotation.INT_VALUE, VARINT),
    Type.UNSIGNED: (Annotation.UINT_VALUE, VARINT),
    Type.BOOL: (Annotation.BOOL_VALUE, VARINT),
}
"""The field of an annotation, and its wire type, for each type of argument that is a number."""


class TextTable(IntEnum):
    """The tables of `InternedData` whose entries we resolve. Each entry is an id and a text."""

    EVENT_CATEGORIES = 1
    EVENT_NAMES = 2
    DEBUG_ANNOTATION_NAMES = 3
    DEBUG_ANNOTATION_VALUE_TYPE_NAMES = 27
    DEBUG_ANNOTATION_STRING_VALUES = 29


INTERNED_ID, INTERNED_TEXT = 1, 2


class ClockId(IntEnum):
    TRACE = 0
    """No clock is named, so the time is on the trace's own."""
    REALTIME = 1
    REALTIME_COARSE = 2
    MONOTONIC = 3
    MONOTONIC_COARSE = 4
    MONOTONIC_RAW = 5
    BOOTTIME = 6


HOST_CLOCKS = {
    ClockId.REALTIME: REALTIME,
    ClockId.MONOTONIC: MONOTONIC,
    ClockId.MONOTONIC_RAW: MONOTONIC_RAW,
    ClockId.BOOTTIME: BOOTTIME,
}
SEQUENCE_CLOCK_IDS = range(64, 128)
COUNTER_UNITS = {1: "ns", 2: "count", 3: "bytes"}
