"""What an exporter is. Built-in exporters and plugins meet the same protocol."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import BinaryIO, Protocol, runtime_checkable

import numpy as np
import pyarrow as pa

from tracemerge.timeline import Timeline, arrays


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


def counting_carried(timeline: Timeline, left_out: Counter[str]) -> Iterator[pa.RecordBatch]:
    """The timeline's batches that have rows, for a format that has no place for carried bytes.

    Once they are used up, `left_out` counts all that was carried.
    """
    for batch in filter(len, timeline.batches):
        sizes = np.diff(arrays.binary_parts(batch["carried"])[0])
        left_out["events' fields of another format"] += int(np.count_nonzero(sizes))
        yield batch
    left_out["tracks' fields of another format"] += sum(bool(track.carried) for track in timeline.tracks)
    for carried in timeline.carried:
        left_out[f"{carried.format} records"] += len(carried.payloads)
