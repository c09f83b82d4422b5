"""Where on a clock a source's events lie, to a small share of their span."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from ..arrays import Ints
from ..model import events

_BUCKETS = 2**16


class Occupancy(NamedTuple):
    first: int
    last: int
    bits: bytes
    """One for each edge of a bucket that holds a begin or an end."""

    @property
    def ticks(self) -> Ints:
        """They closely enclose each begin and end."""
        edges = np.flatnonzero(np.unpackbits(np.frombuffer(self.bits, np.uint8)))
        return (self.first + edges * _width(self.first, self.last)).clip(max=self.last)


def _width(first: int, last: int) -> int:
    return (last - first) // _BUCKETS + 1


def occupancies(
    batches: Iterable[pa.RecordBatch], spans: Mapping[int, tuple[int, int]]
) -> dict[int, Occupancy]:
    """For each of these clocks, given its first and last tick."""
    held = {clock: np.zeros(_BUCKETS + 2, bool) for clock in spans}
    for batch in batches if spans else ():
        for clock in spans.keys() & np.flatnonzero(np.bincount(events.column(batch, "clock"))).tolist():
            is_on, (first, last) = events.on_clock(batch, clock), spans[clock]
            rows = slice(None) if is_on.all() else is_on
            for name in ("begin", "end"):
                held[clock][(events.column(batch, name)[rows] - first) // _width(first, last)] = True
    return {
        clock: Occupancy(*spans[clock], np.packbits(own | np.roll(own, 1)).tobytes())
        for clock, own in held.items()
    }
