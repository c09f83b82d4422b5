"""Chooses the proved pairs that serve as evidence, and tells whether they agree with one shared clock."""

import numpy as np
from attrs import frozen

from tracemerge.timeline import Device
from tracemerge.timeline.arrays import Floats, Ints
from tracemerge.timeline.coded import groups

from ..curve import least_of_each, running_median
from .following import Followed
from .series import LAG_SHARE, Agreement, Series

_ENOUGH_FOR_A_SCATTER = 8
# Profilers place GPU work on the host's clock only this well, so a smaller miss says nothing against a host.
_DEVICE_PLACING = 50e3


@frozen(eq=False)
class Pairing:
    """Row by row, the same operations in two series."""

    own: Series
    other: Series
    scatter: Floats
    """How far each one's two ends may differ by chance."""
    work: Floats
    """How long each one took once all had arrived."""
    unexplained: tuple[Series, Series]
    events: tuple[Ints, Ints] | None
    """The event ids of every pair, where the series have them. The rows above are only the most telling."""

    @classmethod
    def of(cls, followed: Followed, most: int) -> "Pairing":
        pairs = followed.pairs
        scatter = _scatter_by_kind(pairs)
        own, other = pairs.own.take(pairs.rows), pairs.other.take(pairs.other_rows)
        # An operation that need not wait for all, or may be another group's, counts only if its ends meet.
        is_sure = own.synchronises & other.synchronises & own.group.is_certain
        stray = np.abs(pairs.levels - running_median(pairs.levels, 5))
        coincides = stray <= np.maximum(6 * scatter, LAG_SHARE * pairs.lengths)
        rows: Ints = np.flatnonzero(is_sure | coincides)
        events = None
        if own.events is not None and other.events is not None:
            events = own.events[rows], other.events[rows]
        # The shorter an operation is on a rank, the closer its start there is to everybody's end.
        rows = rows[np.union1d(*(least_of_each((s.end - s.begin)[rows], most // 2) for s in (own, other)))]
        rest = followed.unexplained.take(least_of_each(np.zeros(len(followed.unexplained)), most))
        unexplained = pairs.own.take(rest.rows), pairs.other.take(rest.other_rows)
        return cls(own.take(rows), other.take(rows), scatter[rows], pairs.lengths[rows], unexplained, events)

    @property
    def is_timed_by_a_device(self) -> bool:
        return isinstance(self.own.owner, Device) or isinstance(self.other.owner, Device)

    def disagreement(self) -> float:
        """By how much the two miss each other if they are on one clock; 0 if that could be so."""
        own, other = self.own, self.other
        pairs = Agreement(own, other, *np.tile(np.arange(len(own)), (2, 1)))
        offset, play = (
            float(own.origin - other.origin),
            _DEVICE_PLACING if self.is_timed_by_a_device else 2000,
        )
        least, most = pairs.brackets
        misses = np.maximum(least - offset, offset - most)
        # Ends that differ by more than any lag speak too, where the operations are too long to miss.
        apart = np.abs(running_median(pairs.offsets, 5) - offset)
        lag = np.maximum(6 * self.scatter, LAG_SHARE * self.work) + own.doubt + other.doubt
        against = (misses > play) | (apart > lag + play)
        is_shown = np.count_nonzero(against) >= max(min(2, len(own)), len(own) / 50)
        return float(np.median(np.abs(pairs.offsets - offset)[against])) if is_shown else 0.0


def _scatter_by_kind(pairs: Agreement) -> Floats:
    """Ends agree far better for some operations than for others."""
    scatter = np.full(len(pairs), pairs.scatter)
    for rows in groups(pairs.own.kinds[pairs.rows]):
        if _ENOUGH_FOR_A_SCATTER <= len(rows) < len(pairs):
            scatter[rows] = pairs.take(rows).scatter
    return scatter
