"""Keeps the evidence on one pair of clocks to a bounded amount.

Each bound is true by itself, so leaving some out can only widen the stated error, and among so many by very
little. Readings go where they are densest. Quiet times, restarts and leaps keep theirs.
"""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from ..arrays import Ints
from ..model.evidence import Samples, Stated
from ..table import concatenated

KEPT_READINGS = 2**16
PART_READINGS = 16  # the object that holds some readings takes as much memory as this many


def thinned(evidence: Sequence[Stated], wrapping: set[int]) -> list[Stated]:
    """One part for each kind and pair of clocks. A counter that wraps needs every reading to be followed."""
    streams = defaultdict(list)
    for stated in evidence:
        streams[type(stated), stated.clock, stated.other].append(stated)
    result = []
    for (_, *clocks), parts in streams.items():
        whole = concatenated(parts)
        while len(whole.ticks) > KEPT_READINGS and wrapping.isdisjoint(clocks):
            rows = np.arange(len(whole.ticks))
            whole = whole.take(np.delete(rows, _densest(whole)[: len(rows) - KEPT_READINGS]))
        result.append(whole)
    return result


def _densest(stated: Stated) -> Ints:
    """One of each two rows, for the half of those pairs whose neighbours are the nearest."""
    rows = np.arange(1, len(stated.ticks) - 2, 2)
    reach = np.zeros(len(rows))
    for ticks in (stated.ticks, stated.before if isinstance(stated, Samples) else stated.other_ticks):
        steps = np.abs(np.diff(ticks)).astype(float)
        around = steps[rows - 1] + steps[rows] + steps[rows + 1]
        reach = np.maximum(reach, around / max(float(np.median(around)), 1))
    if isinstance(stated, Samples):
        width = stated.after - stated.before
        rows += width[rows + 1] > width[rows]
    # Among equals, scattered rows go first, so that no part is thinned twice before another is once.
    scatter = np.random.default_rng(0).permutation(len(rows))
    return rows[scatter[np.argsort(reach[scatter], kind="stable")[: len(rows) // 2 + 1]]]
