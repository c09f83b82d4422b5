"""What an exporter is, and the known ones: the entry-point group `tracemerge.exporters`, then our own."""

from collections.abc import Mapping, Sequence
from functools import cache
from os import PathLike
from pathlib import Path
from typing import BinaryIO, Protocol, runtime_checkable

from tracemerge.timeline import Timeline
from tracemerge.timeline.errors import UsageError
from tracemerge.timeline.plugins import Registry

_BUILT_IN = (
    "tracemerge.exporters.perfetto:PerfettoExporter",
    "tracemerge.exporters.chrome:ChromeExporter",
    "tracemerge.exporters.parquet:ParquetExporter",
)


@runtime_checkable
class Exporter(Protocol):
    """Knows one output format. The first line of its docstring describes it to users."""

    @property
    def name(self) -> str: ...

    @property
    def suffixes(self) -> Sequence[str]:
        """The endings of the file names that choose it, in lower case and with their dot."""

    def write(self, timeline: Timeline, file: BinaryIO, suffix: str) -> Mapping[str, int]:
        """Write it all and leave the file open. Returns what the format could not carry, by reason."""


@cache
def exporters() -> Registry[Exporter]:
    return Registry.load("tracemerge.exporters", _BUILT_IN, Exporter)


def exporter_for(path: str | PathLike[str]) -> tuple[Exporter, str]:
    """The exporter with the longest suffix that ends this name, and that suffix."""
    path, known = Path(path), exporters()
    if not path.suffix:
        return known.named("perfetto"), ".pftrace"
    # Built-in exporters come last, so a plugin cannot take over their suffixes.
    by_suffix = {suffix: exporter for exporter in known.by_name.values() for suffix in exporter.suffixes}
    matches = [suffix for suffix in by_suffix if path.name.lower().endswith(suffix)]
    if not matches:
        raise UsageError(f"{path}: unknown output suffix {path.suffix!r}; known: {', '.join(by_suffix)}")
    suffix = max(matches, key=len)
    return by_suffix[suffix], suffix
