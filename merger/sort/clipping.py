"""Cuts the slices of the ordered stream at the edges of a window.

This comes after sorting and lanes. Slices that are cut to the same times can then no longer trade places, and
those that nested still do.
"""

from collections.abc import Iterable, Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tracemerge.timeline import Coded, Kind, arrays
from tracemerge.timeline.model import arguments, events

_EDGES = ("", "start", "end", "both")


def clipped(batches: Iterable[pa.RecordBatch], window: tuple[int, int]) -> Iterator[pa.RecordBatch]:
    # Events that begin together must be in one batch, and all that reach into the window now do.
    early: list[pa.RecordBatch] = []
    for batch in filter(len, batches):
        if events.column(batch, "begin")[-1] <= window[0]:
            early.append(batch)
            continue
        yield _clip(events.concatenate([*early, batch]) if early else batch, *window)
        early = []
    if early:
        yield _clip(events.concatenate(early), *window)


def _clip(batch: pa.RecordBatch, first: int, last: int) -> pa.RecordBatch:
    kind, begin, end = (events.column(batch, name) for name in ("kind", "begin", "end"))
    edges = (begin < first) + 2 * (end > last)
    if not edges.any():
        return batch
    rows = np.flatnonzero((edges > 0) & (kind != Kind.COUNTER))
    is_finished = arrays.to_arrow(kind[rows] != Kind.UNFINISHED)
    whole = pc.if_else(is_finished, arrays.to_arrow(end[rows] - begin[rows]), None)
    marks = {"clipped": Coded(_EDGES, edges[rows]), "unclipped_ts": begin[rows], "unclipped_dur": whole}
    args = arguments.extend(batch["args"], rows, arguments.from_columns(marks, len(rows)))
    return events.replace(batch, None, begin=begin.clip(first, last), end=end.clip(first, last), args=args)
