"""Decides the file order of a batch's packets, and gives them their timestamps.

The packets of one track resemble each other, so they compress far better side by side than interleaved by
time. Perfetto sorts on loading. To keep timestamps small all the same, each track's packets are on one of a
few delta clocks: copies of the timeline's clock on which a timestamp counts from the one before.
"""

import numpy as np
import pyarrow as pa

from tracemerge.timeline import arrays
from tracemerge.timeline.arrays import Ints
from tracemerge.timeline.model.events import column

from .clocks import DELTA_CLOCK_IDS
from .ends import Ends


def arrange(batch: pa.RecordBatch, uuid: Ints, ends: Ends) -> tuple[Ints, Ints]:
    """The file order of the rows and the ENDs, which are numbered after the rows, and the clock of each."""
    order = _by_time(len(batch), ends.before)
    clock = _clocks_of(np.concatenate([uuid, ends.uuid]))
    key: Ints = clock.take(order)
    if len(tied := _tied_effects(batch)):
        # On a tie, file order gives an arrow its direction. So no packet may move past such an effect.
        is_barrier = np.zeros(len(order), bool)
        is_barrier[tied] = True
        key = np.cumsum(is_barrier.take(order)) << 8 | key
    order = order.take(np.argsort(key, kind="stable"))
    return order, clock.take(order)


def _clocks_of(uuid: Ints) -> Ints:
    """Neighbouring tracks share a clock. They are of one process or device, so their packets are alike."""
    place = np.cumsum(np.bincount(uuid) > 0)
    clocks: Ints = (place - 1) * len(DELTA_CLOCK_IDS) // place.max(initial=1)
    return clocks.astype(np.uint8).take(uuid)


def _by_time(rows: int, before: Ints) -> Ints:
    order = np.empty(rows + len(before), np.int64)
    row, end = np.arange(rows), np.arange(len(before))
    order[row + np.cumsum(np.bincount(before, minlength=rows))[:rows]] = row
    order[end + before] = end + rows
    return order


def _tied_effects(batch: pa.RecordBatch) -> Ints:
    """The rows where an arrow ends at a time when one starts."""
    causes, effects = (
        np.flatnonzero(np.diff(arrays.list_parts(batch[name])[0])) for name in ("arrows_out", "arrows_in")
    )
    begin = column(batch, "begin")
    return effects[arrays.find(begin[causes], begin[effects])[1]]


class DeltaClocks:
    def __init__(self, start: int) -> None:
        self._now = np.full(len(DELTA_CLOCK_IDS), start, np.int64)

    @property
    def latest(self) -> int:
        return int(self._now.max())

    def advance(self, clock: Ints, times: Ints) -> Ints:
        """The timestamp that moves each packet's clock to its time."""
        deltas = np.empty_like(times)
        np.subtract(times[1:], times[:-1], out=deltas[1:])
        firsts = np.flatnonzero(arrays.run_starts(clock))
        lasts = np.append(firsts[1:], len(times)) - 1
        by_clock = np.argsort(clock[firsts], kind="stable")
        firsts, lasts = firsts[by_clock], lasts[by_clock]
        own = clock[firsts]
        is_earliest = arrays.run_starts(own)
        deltas[firsts] = times[firsts] - np.where(is_earliest, self._now[own], np.roll(times[lasts], 1))
        np.maximum.at(self._now, own, times[lasts])
        return deltas
