"""The object form of Chrome JSON, with one event on each line."""

from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import nullcontext
from typing import Any, BinaryIO

import msgspec
from zlib_ng.gzip_ng import GzipNGFile

from tracemerge.timeline import Timeline, arrays
from tracemerge.timeline.signature import stated_by

from ..carried import counting_carried
from .events import EventLines
from .layout import Layout

# Viewers read times as doubles, which hold microseconds with three decimals up to about here.
_LAST_EXACT_TIME = 10**15


class ChromeExporter:
    """Chrome JSON, for viewers and tools that do not read Perfetto's protobuf."""

    name = "chrome"
    suffixes = (".json", ".json.gz")

    def write(self, timeline: Timeline, file: BinaryIO, suffix: str) -> Mapping[str, int]:
        left_out: Counter[str] = Counter()
        packed = suffix.endswith(".gz")
        with _gzip(file) if packed else nullcontext(file) as stream:
            for text in _texts(timeline, left_out):
                stream.write(text)
        return dict(+left_out)


def _gzip(file: BinaryIO) -> Any:
    """With no name and no time in its header, so that the same input gives the same bytes."""
    return GzipNGFile("", "wb", 3, file, mtime=0)  # type: ignore[no-untyped-call]


def _texts(timeline: Timeline, left_out: Counter[str]) -> Iterator[bytes]:
    origin = 0 if timeline.end < _LAST_EXACT_TIME else timeline.start - timeline.start % 10**9
    layout = Layout(timeline)
    lines = EventLines(layout, origin, left_out)
    yield msgspec.json.encode(_header(timeline, origin))[:-1] + b',"traceEvents":[\n'
    # Every line ends in a comma, which the last one must not.
    held = layout.take_metadata()
    for batch in counting_carried(timeline, left_out):
        for part in lines.of(batch):
            for text in filter(len, (layout.take_metadata(), arrays.binary_parts(part)[1].tobytes())):
                yield held
                held = text
    yield held[:-2]
    yield b"\n]}\n"


def _header(timeline: Timeline, origin: int) -> dict[str, Any]:
    header: dict[str, Any] = {
        "otherData": stated_by(timeline, origin) | {"tracemerge.origin": str(origin)},
        "displayTimeUnit": "ns",
    }
    wall_time = {timeline.clock: timeline.start, **timeline.readings}.get("realtime")
    if wall_time is not None:
        header["baseTimeNanoseconds"] = wall_time - timeline.start + origin
    return header
