"""Writes the timeline as one Perfetto trace. Start reading at `trace.write`.

`header` and `descriptors` give the packets that precede the events. `sequence` turns each batch of events
into packets, with `ends` for the place of each slice's end and `track_events` for each event's bytes.
"""

from collections.abc import Mapping
from typing import BinaryIO

from tracemerge.timeline import Timeline

from .trace import write


class PerfettoExporter:
    """Perfetto's protobuf trace, for ui.perfetto.dev and its trace processor."""

    name = "perfetto"
    suffixes = (".pftrace", ".perfetto-trace", ".perfetto", ".pb")

    def write(self, timeline: Timeline, file: BinaryIO, suffix: str) -> Mapping[str, int]:
        return write(timeline, file)
