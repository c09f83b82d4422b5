"""Merges accelerator traces from different clocks into one Perfetto timeline.

    report = tracemerge.merge(["ranks/", tracemerge.Source("npu.bin", offset="3.2ms")], "out.pftrace")

The names in `__all__` are the public API. docs/plugins.md shows what plugins may use besides.
"""

from importlib import import_module

TYPE_CHECKING = False  # under `python -m`, `typing` could still be imported from the current folder
if TYPE_CHECKING:
    from typing import Any

    from tracemerge.timeline.errors import InputError, TracemergeError, UsageError

    from .api import batches, diff, inspect, merge, query, summary
    from .clock_sampler import sample_clocks, sampling_clocks
    from .inputs.manifest import ClockSpec, Events, Manifest, Match, Source, Sync
    from .report.diff import Diff
    from .report.model import Report, SourceReport, StrictError
    from .report.summary import Summary
    from .select.selection import Selection
    from .viewer import open_trace

__all__ = [
    "ClockSpec",
    "Diff",
    "Events",
    "InputError",
    "Manifest",
    "Match",
    "Report",
    "Selection",
    "Source",
    "SourceReport",
    "StrictError",
    "Summary",
    "Sync",
    "TracemergeError",
    "UsageError",
    "batches",
    "diff",
    "inspect",
    "merge",
    "open_trace",
    "query",
    "sample_clocks",
    "sampling_clocks",
    "summary",
]

_HOMES = (
    ".timeline.errors",
    ".inputs.manifest",
    ".select.selection",
    ".report.model",
    ".api",
    ".clock_sampler",
    ".viewer",
)


def __getattr__(name: str) -> "Any":
    """Imports on first use, so that a worker or a plugin loads only the part that it needs."""
    for home in _HOMES if name in __all__ else ():
        if hasattr(module := import_module(home, __name__), name):
            return getattr(module, name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
