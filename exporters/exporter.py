"""What an exporter is. Built-in exporters and plugins meet the same protocol."""

from collections.abc import Mapping, Sequence
from typing import BinaryIO, Protocol, runtime_checkable

from tracemerge.timeline import Timeline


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
