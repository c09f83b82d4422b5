"""The order of events on the timeline."""

import numpy as np
import pyarrow as pa

from tracemerge.timeline import Kind, arrays
from tracemerge.timeline.arrays import INT64_MAX, Ints
from tracemerge.timeline.model import events


def event_order(batch: pa.RecordBatch) -> Ints:
    """By begin; then causes before effects; then outer slices before those inside them."""
    begin = events.column(batch, "begin")
    order = arrays.stable_order(begin)
    same = np.diff(begin.take(order)) == 0
    tied = np.flatnonzero(np.append(same, False) | np.append(False, same))
    if len(tied):
        rows = order[tied]
        kind, end, track, depth, tie = (
            events.column(batch, name)[rows] if name in batch.schema.names else np.zeros(len(rows), np.uint8)
            for name in ("kind", "end", "track", "depth", "tie")
        )
        end = np.where(kind == Kind.UNFINISHED, INT64_MAX, end)
        if len(stated := np.flatnonzero(depth)):
            end[stated] = _in_stated_order(begin[rows[stated]], track[stated], end[stated])
        order[tied] = rows[np.lexsort((-end, tie, begin[rows]))]
    return order


def _in_stated_order(begin: Ints, track: Ints, end: Ints) -> Ints:
    """Ends under which events keep the order that their producer wrote, even one of no length."""
    backwards = np.lexsort((track, begin))[::-1]
    values, ranks = np.unique(end[backwards], return_inverse=True)
    floors = np.cumsum(arrays.run_starts(begin[backwards], track[backwards])) * len(values)
    raised = np.empty_like(end)
    raised[backwards] = values[np.maximum.accumulate(floors + ranks) - floors]
    return raised
