"""The pairs of operations that serve as evidence about two clocks."""

from functools import cached_property

import numpy as np
from attrs import evolve, frozen

from tracemerge.timeline import Device
from tracemerge.timeline.arrays import Floats, Ints, Mask
from tracemerge.timeline.coded import groups
from tracemerge.timeline.model.evidence import Pattern

from ..curve import least_of_each, median, quantile, running_median
from .following import Followed
from .series import LAG_SHARE, TIGHT_ENDS, Agreement, Series

_ENOUGH_FOR_A_SCATTER = 8
_WAKING = 5e6  # nanoseconds for which a busy host may leave a thread waiting


@frozen(eq=False)
class Pairing:
    """Row by row, the same operations in two series."""

    own: Series
    other: Series
    scatter: Floats
    """How far each one's two ends may differ by chance."""
    play: Floats
    """By how much each two may fail to overlap. It is infinite where they need not overlap at all."""
    work: Floats
    """How long each one took once all had arrived."""
    unexplained: tuple[Series, Series]

    @classmethod
    def of(cls, followed: Followed, most: int) -> "Pairing":
        """Keeps the `most` pairs that give the tightest bounds."""
        pairs = followed.pairs
        scatter = scatter_by_kind(pairs)
        own, other = pairs.own.take(pairs.rows), pairs.other.take(pairs.other_rows)
        # An operation that need not wait for all, or may be another group's, counts only if its ends meet.
        is_sure = own.synchronises & other.synchronises & own.group.is_certain & other.group.is_certain
        stray = np.abs(pairs.levels - running_median(pairs.levels, 5))
        rows: Ints = np.flatnonzero(is_sure | (stray <= np.maximum(6 * scatter, LAG_SHARE * pairs.lengths)))
        play = np.where(
            (own.patterns >= Pattern.EXCHANGE) & ~is_sure & (scatter > TIGHT_ENDS), 3 * scatter, 0.0
        )
        play[(own.patterns == Pattern.SPARSE) | (other.patterns == Pattern.SPARSE)] = np.inf
        # The shorter an operation is on a rank, the closer its start there is to everybody's end.
        lengths = ((each.end - each.begin + play)[rows] for each in (own, other))
        if len(rows) > most // 2:
            rows = rows[np.union1d(*(least_of_each(each, most // 2) for each in lengths))]
        rest = followed.unexplained.take(least_of_each(np.zeros(len(followed.unexplained)), most))
        unexplained = pairs.own.take(rest.rows), pairs.other.take(rest.other_rows)
        return cls(
            own.take(rows), other.take(rows), scatter[rows], play[rows], pairs.lengths[rows], unexplained
        )

    @cached_property
    def pairs(self) -> Agreement:
        return Agreement(self.own, self.other, *np.tile(np.arange(len(self.own)), (2, 1)))

    @property
    def is_timed_by_a_device(self) -> bool:
        return isinstance(self.own.owner, Device) or isinstance(self.other.owner, Device)

    @cached_property
    def leeway(self) -> float:
        """How far the ends can differ for good, though the clocks agree. The shortest operations decide."""
        own, other = self.own, self.other
        if (is_firm := own.patterns <= Pattern.TREE).any():
            return quantile((own.lag_shares * self.work)[is_firm], 0.1)
        # A rank with a large share ends late by as much as its own operation lasts.
        longer = np.maximum(own.end - own.begin, other.end - other.begin)
        lags = np.where(self._is_uneven, longer, self.work) + (own.patterns == Pattern.THREADS) * _WAKING
        return median(lags + 3 * self.scatter)

    @property
    def _is_uneven(self) -> Mask:
        is_uneven: Mask = (self.own.patterns == Pattern.EXCHANGE) | (self.own.patterns == Pattern.SPARSE)
        return is_uneven

    @cached_property
    def lags(self) -> Floats:
        """The part of the difference between each two ends that grows with the operation. It is no offset."""
        return self.pairs.lag_share(self.work) * self.work

    @property
    def plausible_offsets(self) -> tuple[float, float]:
        """The least and the most that the other clock can be steadily ahead, for all that the ends say."""
        offsets = running_median(self.pairs.offsets - self.lags, 5) + float(
            self.other.origin - self.own.origin
        )
        play = self.leeway + 3 * median(self.scatter)
        return float(offsets.max()) - play, float(offsets.min()) + play

    @property
    def spreads(self) -> Floats:
        """How far off the ends may be as hints. A long operation may lag more than it shows."""
        # Uneven shares are uneven in the same way each time, so many such ends are no better than a few.
        spreads: Floats = np.where(self._is_uneven, 10, 1) * self.scatter + LAG_SHARE * self.work / 6
        return spreads

    def with_work(self, work: Floats) -> "Pairing":
        """Further members may show that an operation took less, and that these two waited."""
        return evolve(self, work=np.minimum(self.work, work))

    def disagreement(self) -> float:
        """By how much the two miss each other if they are on one clock; 0 if that could be so."""
        own, other, pairs = self.own, self.other, self.pairs
        offset, play = float(own.origin - other.origin), max(own.placing, other.placing)
        least, most = pairs.brackets
        misses = np.maximum(least - offset, offset - most) - self.play
        # Ends that differ by more than any lag speak too, where the operations are too long to miss.
        apart = np.abs(running_median(pairs.offsets, 5) - offset) * own.ends_meet
        lag = np.maximum(6 * self.scatter, own.lag_shares * self.work) + own.doubt + other.doubt
        against = (misses > play) | (apart > lag + play)
        is_shown = np.count_nonzero(against) >= max(min(2, len(own)), len(own) / 50)
        return float(np.median(np.abs(pairs.offsets - offset)[against])) if is_shown else 0.0


def scatter_by_kind(pairs: Agreement) -> Floats:
    """Ends agree far better for some operations than for others."""
    scatter = np.full(len(pairs), pairs.scatter)
    for rows in groups(pairs.own.kinds[pairs.rows]):
        if _ENOUGH_FOR_A_SCATTER <= len(rows) < len(pairs):
            scatter[rows] = pairs.take(rows).scatter
    return scatter
