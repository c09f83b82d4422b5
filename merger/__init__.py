"""Merges accelerator traces from different clocks into one Perfetto timeline.

    report = tracemerge.merge(["ranks/", tracemerge.Source("npu.bin", offset="3.2ms")], "out.pftrace")

The names in `__all__` are the public API. Plugins also use `tracemerge.timeline`, `tracemerge.sources` and
`tracemerge.exporters`, each as far as its own `__all__`.
"""

from tracemerge.timeline.errors import InputError, TracemergeError, UsageError

from .api import batches, inspect, merge
from .clock_sampler import sample_clocks, sampling_clocks
from .inputs.manifest import ClockSpec, Events, Manifest, Match, Source, Sync
from .report import Report, SourceReport, StrictError
from .selection import Selection
from .viewer import open_trace

__all__ = [
    "ClockSpec",
    "Events",
    "InputError",
    "Manifest",
    "Match",
    "Report",
    "Selection",
    "Source",
    "SourceReport",
    "StrictError",
    "Sync",
    "TracemergeError",
    "UsageError",
    "batches",
    "inspect",
    "merge",
    "open_trace",
    "sample_clocks",
    "sampling_clocks",
]
