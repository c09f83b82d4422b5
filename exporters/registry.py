"""The known exporters: plugins from the entry-point group `tracemerge.exporters`, then our own."""

from functools import cache
from os import PathLike
from pathlib import Path

from tracemerge.timeline.errors import UsageError
from tracemerge.timeline.plugins import Registry

from .exporter import Exporter

_BUILT_IN = (
    "tracemerge.exporters.perfetto:PerfettoExporter",
    "tracemerge.exporters.chrome:ChromeExporter",
    "tracemerge.exporters.parquet:ParquetExporter",
)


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
