"""What the trace says about its clock.

Times are written as they are, on the trace's primary clock. That is the timeline's clock if Perfetto has an
id for it, and else BOOTTIME in name only. Perfetto reports an error if a snapshot lacks BOOTTIME, so an
unknown one is given the timeline's own reading. The trace's attributes say which readings are real.
"""

import re

from perfetto.protos.perfetto.trace import perfetto_trace_pb2 as pb

from tracemerge.timeline import Timeline, arrays
from tracemerge.timeline.merged import StartView
from tracemerge.timeline.model import origins
from tracemerge.timeline.signature import stated_by
from tracemerge.timeline.wire import perfetto_schema as schema
from tracemerge.timeline.wire.perfetto_schema import HOST_CLOCKS, SEQUENCE_CLOCK_IDS

from .packets import packet

CLOCK_IDS = {clock.name: number for number, clock in HOST_CLOCKS.items()}
# Perfetto v58 searches for a path between clocks without remembering where it has been. With several files
# open, that takes up to the fourth power of this number in steps, which for 64 clocks is gigabytes.
DELTA_CLOCK_IDS = SEQUENCE_CLOCK_IDS[:8]
_LONGEST_NAME = 100


def primary_clock(timeline: Timeline) -> str:
    is_shifted = timeline.readings.get(timeline.clock, timeline.start) != timeline.start
    return timeline.clock if timeline.clock in CLOCK_IDS and not is_shifted else "boottime"


def _true_readings(timeline: Timeline) -> dict[str, int]:
    readings = {timeline.clock: timeline.start, **timeline.readings}
    if readings.get(primary := primary_clock(timeline)) != timeline.start:
        readings.pop(primary, None)
    return {name: readings[name] for name in CLOCK_IDS if readings.get(name, -1) >= 0}


def attributes(timeline: Timeline, view: StartView | None) -> bytes:
    """The first packet: our mark, the timeline's clock, the clocks that were really read, and the view."""
    stated = stated_by(timeline)
    if timeline.carried_origin:
        stated[origins.CARRIED_KEY] = timeline.carried_origin.to_json()
    stated[schema.KNOWN_CLOCKS_ATTRIBUTE] = ",".join(_true_readings(timeline))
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


def host_snapshot(timeline: Timeline) -> bytes:
    primary = CLOCK_IDS[primary_clock(timeline)]
    return packet(clock_snapshot={"clocks": _clocks_at(timeline, 0), "primary_trace_clock": primary})


def sync_with_first_machine(timeline: Timeline) -> bytes:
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
