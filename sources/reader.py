"""What a reader is. Built-in readers and plugins meet the same protocols."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Protocol, runtime_checkable

from tracemerge.timeline import Recorder
from tracemerge.timeline.merged import Relocation

from .common.input import Input
from .common.input import Option as Option


@runtime_checkable
class Reader(Protocol):
    """Knows one format. The first line of its docstring describes it to users.

    It is made with no arguments, once for each job, perhaps in another process. It may have
    `options`, a mapping of names to `Option`, and `bytes_per_second` if its files are dense.
    """

    name: str

    def detect(self, file: Input) -> bool:
        """Is this my format? Decide from `file.head` or `file.text_head`."""

    def read(self, file: Input, out: Recorder) -> None:
        """Record everything in the file. Raise `file.error(...)` only if nothing can be used."""


@runtime_checkable
class GroupingReader(Protocol):
    """A reader whose sources are made of several files."""

    def group(self, detected: Sequence[Input], unclaimed: Sequence[Input]) -> Iterable[Sequence[Input]]:
        """The files of each source. The first is passed to `read`, with the rest as its `companions`.

        `detected` are this reader's files; it may also take those that no reader claimed. A detected
        file that it leaves out is listed as ignored.
        """


@runtime_checkable
class CarryingReader(Protocol):
    """A reader that keeps records as bytes, through `Recorder.carry`."""

    def relocate(self, payloads: Iterable[Sequence[bytes]], to: Relocation) -> Iterable[Sequence[bytes]]:
        """The carried records, in order, with their times and ids made fit for the timeline."""


def options_of(reader: Any) -> Mapping[str, Option]:
    return getattr(reader, "options", {})
