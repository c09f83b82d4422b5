"""Counts the carried bytes that a format has no place for."""

from collections import Counter
from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from tracemerge.timeline import Timeline, arrays


def counting_carried(timeline: Timeline, left_out: Counter[str]) -> Iterator[pa.RecordBatch]:
    """The timeline's batches that have rows. By their end, `left_out` holds all that was carried."""
    for batch in filter(len, timeline.batches):
        sizes = np.diff(arrays.binary_parts(batch["carried"])[0])
        left_out["events' fields of another format"] += int(np.count_nonzero(sizes))
        yield batch
    left_out["tracks' fields of another format"] += sum(bool(track.carried) for track in timeline.tracks)
    for carried in timeline.carried:
        left_out[f"{carried.format} records"] += len(carried.payloads)
