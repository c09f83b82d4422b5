"""The kernel's trace events as text: tracefs's `trace`, `trace-cmd report` and `perf script`."""

from .reader import FtraceReader

__all__ = ["FtraceReader"]
