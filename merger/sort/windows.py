"""Cuts the timeline into windows that can be written apart. They depend on the data, never on the workers."""

import numpy as np

from tracemerge.timeline.arrays import Ints

from ..relate.stage import Layout
from .pieces import most_at_once

WINDOW_BYTES = 12 * 2**20
# A window loads every batch that reaches into it. So it must not be much smaller than those together.
_MOST_RELOADS = 4


def window_edges(layout: Layout, memory: int) -> Ints:
    """The time at which each window but the first starts. All lie within the selection."""
    batches = [
        (batch, source.recording.events.size_of(batch.position))
        for source in layout.sources
        for batch in layout.filter.needed(source)
    ]
    if sum(size for _, size in batches) < WINDOW_BYTES:
        return np.empty(0, np.int64)
    times = np.concatenate([batch.begins for batch, _ in batches])
    sizes = np.concatenate([np.full(len(batch.begins), size / len(batch.begins)) for batch, size in batches])
    first, last = layout.filter.window
    rows = np.flatnonzero((times > first) & (times <= last))
    rows = rows[np.argsort(times[rows], kind="stable")]
    overlap = min(most_at_once((batch.start, batch.last, size) for batch, size in batches), memory // 2)
    total = sizes[rows].sum()
    count = round(total / max(WINDOW_BYTES, overlap / _MOST_RELOADS))
    cuts = np.searchsorted(np.cumsum(sizes[rows]), np.linspace(0, total, count + 1)[1:-1])
    return np.unique(times[rows[cuts]])
