"""Recognises Perfetto traces. The rest of the package is imported only to read one."""

import re
from collections.abc import Iterable, Sequence

from tracemerge.timeline import Recorder
from tracemerge.timeline.merged import Relocation

from ..common.input import Input
from ..common.unpacking import SECTOR_BYTES

# Much JSON starts with a line break too, and is ruled out before the slow import of Perfetto's classes.
_NO_TEXT = re.compile(rb"[^\t\n\r -~]")


class PerfettoReader:
    """Perfetto traces: system traces, Chrome, rocprofv3, the Perfetto SDK, and our own output."""

    name = "perfetto"
    bytes_per_second = 10e6

    def detect(self, file: Input) -> bool:
        if not (file.head.startswith((b"\n", bytes(SECTOR_BYTES))) and _NO_TEXT.search(file.head)):
            return False
        from .framing import starts_a_trace

        return starts_a_trace(file.head)

    def read(self, file: Input, out: Recorder) -> None:
        from .trace import Trace

        trace = Trace(file, out)
        for events in trace.events():
            trace.record(events)
        trace.finish({})

    def relocate(self, payloads: Iterable[Sequence[bytes]], to: Relocation) -> Iterable[Sequence[bytes]]:
        from .relocation import relocate

        return relocate(payloads, to)
