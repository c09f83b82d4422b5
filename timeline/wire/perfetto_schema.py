"""The numbers that Perfetto's reader and exporter need for columns, named as in Perfetto's .proto files."""

from enum import IntEnum

from ..model.arguments import Type
from ..model.clocks import BOOTTIME, MONOTONIC, MONOTONIC_RAW, REALTIME
from .wire import FIXED64, VARINT

FORMAT = "perfetto"
# Ours: the trace attribute that names the host clocks that were really read.
KNOWN_CLOCKS_ATTRIBUTE = "tracemerge.known_clocks"
# Ours: where the UI should start, as two times, and a regular expression for the groups to expand.
VIEW_ATTRIBUTE, EXPANDED_ATTRIBUTE = "tracemerge.view", "tracemerge.expanded"
# Ours, in a `TrackDescriptor`: the track's `Origin`; "device" or "group" if it is one; and for a further
# lane, the uuid of its track.
ORIGIN_FIELD, KIND_FIELD, LANE_OF_FIELD = 9871, 9872, 9873
# Ours, in the packet of an event: its `SliceRole`, and each of its facts. Within a `TrackEvent`, Perfetto
# would report an unknown field as an error, and show a declared one as an argument.
ROLE_FIELD, FACT_FIELD = 2046, 2047
# Ours: the overview has one of these sequences for each machine, and flow ids that no source's arrow reaches.
OVERVIEW_SEQUENCES, FIRST_OVERVIEW_FLOW = range(2**30, 2**30 + 2**24), 2**48

TRACE_PACKET = 1  # the only field of a trace


class Packet(IntEnum):
    FTRACE_EVENTS = 1
    PROCESS_TREE = 2
    TRUSTED_UID = 3
    CLOCK_SNAPSHOT = 6
    TIMESTAMP = 8
    SEQUENCE_ID = 10
    TRACK_EVENT = 11
    INTERNED_DATA = 12
    SEQUENCE_FLAGS = 13
    TRACE_CONFIG = 33
    TRACE_STATS = 35
    PROFILE_PACKET = 37
    POWER_RAILS = 40
    INCREMENTAL_STATE_CLEARED = 41
    PREVIOUS_PACKET_DROPPED = 42
    PROCESS_DESCRIPTOR = 43
    THREAD_DESCRIPTOR = 44
    SYSTEM_INFO = 45
    COMPRESSED_PACKETS = 50
    STREAMING_PROFILE_PACKET = 54
    TIMESTAMP_CLOCK_ID = 58
    TRACE_PACKET_DEFAULTS = 59
    TRACK_DESCRIPTOR = 60
    SERVICE_EVENT = 69
    EXTENSION_DESCRIPTOR = 72
    UI_STATE = 78
    TRUSTED_PID = 79
    FIRST_PACKET_ON_SEQUENCE = 87
    MACHINE_ID = 98
    REMOTE_CLOCK_SYNC = 107
    TRACE_ATTRIBUTES = 126
    ZSTD_COMPRESSED_PACKETS = 133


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


class Event(IntEnum):
    TIMESTAMP_DELTA_US = 1
    THREAD_TIME_DELTA_US = 2
    CATEGORY_IIDS = 3
    DEBUG_ANNOTATIONS = 4
    LEGACY_EVENT = 6
    THREAD_INSTRUCTION_COUNT_DELTA = 8
    TYPE = 9
    NAME_IID = 10
    TRACK_UUID = 11
    EXTRA_COUNTER_VALUES = 12
    TIMESTAMP_ABSOLUTE_US = 16
    THREAD_TIME_ABSOLUTE_US = 17
    THREAD_INSTRUCTION_COUNT_ABSOLUTE = 20
    CATEGORIES = 22
    NAME = 23
    COUNTER_VALUE = 30
    EXTRA_COUNTER_TRACK_UUIDS = 31
    FLOW_IDS_OLD = 36
    TERMINATING_FLOW_IDS_OLD = 42
    DOUBLE_COUNTER_VALUE = 44
    EXTRA_DOUBLE_COUNTER_TRACK_UUIDS = 45
    EXTRA_DOUBLE_COUNTER_VALUES = 46
    FLOW_IDS = 47
    TERMINATING_FLOW_IDS = 48


# Fields of an event that we write or look at, and that are carried when we read them.
LOG_MESSAGE, CORRELATION_ID = 21, 52
# The other fields of an event that hold ids of interned data: source locations, log texts, call stacks.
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


class Legacy(IntEnum):
    NAME_IID = 1
    PHASE = 2
    DURATION_US = 3
    UNSCOPED_ID = 6
    ID_SCOPE = 7
    BIND_ID = 8
    LOCAL_ID = 10
    GLOBAL_ID = 11
    BIND_TO_ENCLOSING = 12
    FLOW_DIRECTION = 13
    INSTANT_EVENT_SCOPE = 14
    PID_OVERRIDE = 18
    TID_OVERRIDE = 19


class Annotation(IntEnum):
    NAME_IID = 1
    BOOL_VALUE = 2
    UINT_VALUE = 3
    INT_VALUE = 4
    DOUBLE_VALUE = 5
    STRING_VALUE = 6
    POINTER_VALUE = 7
    NAME = 10
    DICT_ENTRIES = 11
    ARRAY_VALUES = 12
    STRING_VALUE_IID = 17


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
