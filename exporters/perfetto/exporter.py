"""Names the format. The rest of the package, and Perfetto's message classes, are imported only to write."""

from collections.abc import Mapping
from typing import BinaryIO

from tracemerge.timeline import Timeline
from tracemerge.timeline.wire.perfetto_schema import FORMAT


class PerfettoExporter:
    """Perfetto's protobuf trace, for ui.perfetto.dev and its trace processor."""

    name = FORMAT
    suffixes = (".pftrace", ".perfetto-trace", ".perfetto", ".pb")

    def write(self, timeline: Timeline, file: BinaryIO, suffix: str) -> Mapping[str, int]:
        from .trace import write

        return write(timeline, file)
