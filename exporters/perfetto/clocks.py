"""What the trace says about its clock.

Times are written as they are, on the trace's primary clock. That is the timeline's clock if Perfetto has an
id for it, and else BOOTTIME in name only. Perfetto reports an error if a snapshot lacks BOOTTIME, so an
unknown one is given the timeline's own reading. The trace's attributes say which readings are real.
"""

from tracemerge.timeline import Timeline

from ..signature import MARK
from . import wire
from .schema import Attribute, Clock, ClockSnapshot, TraceAttributes, TracePacket
from .timestamps import DELTA_CLOCK_IDS

CLOCK_IDS = {"realtime": 1, "monotonic": 3, "monotonic_raw": 5, "boottime": 6}


def primary_clock(timeline: Timeline) -> str:
    is_shifted = timeline.readings.get(timeline.clock, timeline.start) != timeline.start
    return timeline.clock if timeline.clock in CLOCK_IDS and not is_shifted else "boottime"


def _true_readings(timeline: Timeline) -> dict[str, int]:
    readings = {timeline.clock: timeline.start, **timeline.readings}
    if readings.get(primary := primary_clock(timeline)) != timeline.start:
        readings.pop(primary, None)
    return {name: readings[name] for name in CLOCK_IDS if readings.get(name, -1) >= 0}


def attributes(timeline: Timeline) -> bytes:
    """The field of the first packet: our mark, the timeline's clock, and the clocks that were really read."""
    stated = {MARK: "1", "tracemerge.clock": timeline.clock}
    stated["tracemerge.known_clocks"] = ",".join(_true_readings(timeline))
    entries = (
        wire.message(
            TraceAttributes.ATTRIBUTE, wire.text(Attribute.KEY, key), wire.text(Attribute.STRING_VALUE, value)
        )
        for key, value in stated.items()
    )
    return wire.message(TracePacket.TRACE_ATTRIBUTES, *entries)


def host_snapshot(timeline: Timeline) -> bytes:
    readings = {"boottime": timeline.start, **_true_readings(timeline)}
    return wire.message(
        TracePacket.CLOCK_SNAPSHOT,
        *(_reading(CLOCK_IDS[name], time) for name, time in readings.items()),
        wire.number(ClockSnapshot.PRIMARY_TRACE_CLOCK, CLOCK_IDS[primary_clock(timeline)]),
    )


def delta_snapshot(timeline: Timeline, time: int) -> bytes:
    """Starts, at `time`, the clocks on which each timestamp counts from the one before."""
    incremental = wire.number(Clock.IS_INCREMENTAL, True)
    return wire.message(
        TracePacket.CLOCK_SNAPSHOT,
        _reading(CLOCK_IDS[primary_clock(timeline)], time),
        *(_reading(clock_id, time, incremental) for clock_id in DELTA_CLOCK_IDS),
    )


def _reading(clock_id: int, time: int, *more: bytes) -> bytes:
    return wire.message(
        ClockSnapshot.CLOCKS, wire.number(Clock.CLOCK_ID, clock_id), wire.number(Clock.TIMESTAMP, time), *more
    )
