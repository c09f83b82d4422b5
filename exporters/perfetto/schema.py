"""The field numbers that we write. Each class and member is named as in Perfetto's .proto files."""

from enum import IntEnum

FORMAT = "perfetto"


class Trace(IntEnum):
    PACKET = 1


class TracePacket(IntEnum):
    CLOCK_SNAPSHOT = 6
    TIMESTAMP = 8
    TRUSTED_PACKET_SEQUENCE_ID = 10
    TRACK_EVENT = 11
    INTERNED_DATA = 12
    SEQUENCE_FLAGS = 13
    SYSTEM_INFO = 45
    COMPRESSED_PACKETS = 50
    TIMESTAMP_CLOCK_ID = 58
    TRACK_DESCRIPTOR = 60
    MACHINE_ID = 98
    TRACE_ATTRIBUTES = 126


class SystemInfo(IntEnum):
    MACHINE_NAME = 17


class TraceAttributes(IntEnum):
    ATTRIBUTE = 1


class Attribute(IntEnum):
    KEY = 1
    STRING_VALUE = 3


class ClockSnapshot(IntEnum):
    CLOCKS = 1
    PRIMARY_TRACE_CLOCK = 2


class Clock(IntEnum):
    CLOCK_ID = 1
    TIMESTAMP = 2
    IS_INCREMENTAL = 3


class TrackEvent(IntEnum):
    CATEGORY_IIDS = 3
    DEBUG_ANNOTATIONS = 4
    TYPE = 9
    NAME_IID = 10
    TRACK_UUID = 11
    DOUBLE_COUNTER_VALUE = 44
    FLOW_IDS = 47
    TERMINATING_FLOW_IDS = 48


class DebugAnnotation(IntEnum):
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


class InternedData(IntEnum):
    EVENT_CATEGORIES = 1
    EVENT_NAMES = 2
    DEBUG_ANNOTATION_NAMES = 3
    DEBUG_ANNOTATION_STRING_VALUES = 29


class InternedString(IntEnum):
    IID = 1
    STR = 2


class TrackDescriptor(IntEnum):
    UUID = 1
    NAME = 2
    PROCESS = 3
    THREAD = 4
    PARENT_UUID = 5
    COUNTER = 8
    CHILD_ORDERING = 11
    SIBLING_ORDER_RANK = 12
    DESCRIPTION = 14


class ProcessDescriptor(IntEnum):
    PID = 1
    PROCESS_NAME = 6


class ThreadDescriptor(IntEnum):
    PID = 1
    TID = 2
    THREAD_NAME = 5


class CounterDescriptor(IntEnum):
    UNIT = 3
    UNIT_NAME = 6
