"""Perfetto's own message classes, which decode rare packets, and what we do with each kind of packet.

A packet's *kind* is the number of the field that holds its content. A kind that is not named here or in
`inner_times` is taken to have no time but its timestamp.
"""

from typing import Any

from google.protobuf.message import DecodeError

from tracemerge.timeline.wire.perfetto_schema import MACHINE_NAME, MAIN_CLOCK_NAME, Packet
from tracemerge.timeline.wire.perfetto_schema import pb as pb


def parse(message_type: Any, data: bytes) -> Any:
    """The message, or None if it is broken."""
    try:
        return message_type.FromString(data)
    except DecodeError:
        return None


def text(value: str | bytes) -> str:
    """A string field comes as bytes if it is not UTF-8."""
    return value if isinstance(value, str) else value.decode(errors="replace")


def track_name(described: Any) -> str:
    return text(described.name or described.static_name or described.atrace_name)


def _named(names: str) -> tuple[int, ...]:
    """An older `perfetto` package may lack some."""
    return tuple(Packet[name] for name in names.upper().split() if name in Packet.__members__)


def kind_name(kind: int) -> str:
    return next((str(field.name.lower()) for field in Packet if field == kind), f"field {kind}")


NO_CONTENT = 0
# `relocation` needs these, and does not pass them on.
FOR_RELOCATION = (MAIN_CLOCK_NAME, MACHINE_NAME, Packet.CLOCK_SNAPSHOT, Packet.REMOTE_CLOCK_SYNC)
# Read, but not passed through. In a merged trace, service events would cut off other sources' events.
CONSUMED = (
    NO_CONTENT,
    *FOR_RELOCATION,
    *_named("track_descriptor process_descriptor thread_descriptor synchronization_marker trace_uuid"),
    *_named("service_event track_event_range_of_interest"),
)
# Perfetto keeps one of each, and applies it to all that the file holds.
ABOUT_WHOLE_TRACE = _named("trace_config trace_stats ui_state trace_attributes")
# These describe the system or the recording. When they were written does not matter.
TIMELESS = (
    *ABOUT_WHOLE_TRACE,
    *_named("process_tree inode_file_map ftrace_stats system_info cpu_info gpu_info interrupt_info"),
    *_named("packages_list user_list android_game_intervention_list android_aflags recovered_trace_info"),
    *_named("chrome_events chrome_metadata chrome_benchmark_metadata extension_descriptor translation_table"),
    *_named("module_symbols deobfuscation_mapping pixel_modem_token_database"),
)
# These name sequences by the ids that we replace.
TIED_TO_SEQUENCE_IDS = _named("trace_provenance protovms")
