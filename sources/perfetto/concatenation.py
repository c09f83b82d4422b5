"""Notices a file that is several traces end to end, as `cat` makes.

Such a file parses, but its parts use the same ids for different tracks, flows and processes, and may count
time from different boots. Nothing marks where one part ends, so they cannot be told apart with certainty.
"""

from typing import Any

from tracemerge.timeline import Recorder
from tracemerge.timeline.wire.perfetto_schema import KNOWN_CLOCKS_ATTRIBUTE, ClockId

from .clocks import readings
from .protos import track_name

_CONSEQUENCE = "their tracks, arrows and clocks may be mixed up; give each trace as a file of its own"
_SAME_BOOT_NS = 60 * 10**9


class ConcatenationSigns:
    """Reports the first certain sign, and the first that has another explanation too."""

    def __init__(self, out: Recorder) -> None:
        self._out = out
        self._firsts: dict[tuple[str, int], int] = {}
        self._marks = 0
        self._is_certain = self._is_suspected = False

    def note(self, packet: Any) -> None:
        """Take in a packet that says something of the whole recording."""
        if any(entry.key == KNOWN_CLOCKS_ATTRIBUTE for entry in packet.trace_attributes.attribute):
            self._marks += 1
            if self._marks > 1:
                self._found("a second merged trace begins in it")
        if packet.service_event.tracing_started and self._change("start", packet, packet.timestamp):
            self._found("tracing starts twice")
        primary, clocks = packet.clock_snapshot.primary_trace_clock, readings(packet.clock_snapshot)
        if primary and self._change("primary clock", packet, primary):
            self._found("it names two clocks as its own")
        if ClockId.REALTIME in clocks and ClockId.BOOTTIME in clocks:
            boot = clocks[ClockId.REALTIME] - clocks[ClockId.BOOTTIME]
            if abs(self._change("boot", packet, boot)) > _SAME_BOOT_NS:
                self._suspect("its clocks show two boots", "the wall clock was set during the recording")

    def compare_tracks(self, first: Any, later: Any) -> None:
        """Take in two descriptors of one uuid."""
        names = track_name(first), track_name(later)
        if (owner := _owner(first)) != _owner(later) and owner and _owner(later):
            self._found(f"track {first.uuid} is described as two different threads or processes")
        elif not owner and all(names) and names[0] != names[1]:
            self._suspect(
                f"track {first.uuid} is called both {names[0]!r} and {names[1]!r}", "it was renamed"
            )

    def _change(self, what: str, packet: Any, value: int) -> int:
        """How far this is from the first such value of the packet's machine."""
        return value - self._firsts.setdefault((what, packet.machine_id), value)

    def _found(self, sign: str) -> None:
        if not self._is_certain:
            self._out.damage(f"the file is several traces joined ({sign}), so {_CONSEQUENCE}")
        self._is_certain = True

    def _suspect(self, sign: str, other_cause: str) -> None:
        if not (self._is_certain or self._is_suspected):
            self._out.warn(
                f"{sign}. Unless {other_cause}, the file is several traces joined, and {_CONSEQUENCE}"
            )
        self._is_suspected = True


def _owner(described: Any) -> tuple[int, ...]:
    if described.HasField("thread"):
        return described.thread.pid, described.thread.tid
    return (described.process.pid,) if described.HasField("process") else ()
