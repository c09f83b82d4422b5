"""Finds lone bounds that are possible, but only if the rate leaps there and back.

Without a spike, the bend that the rest need shrinks many times over. Without one bound of a true bend, it
hardly changes.
"""

import math
from typing import NamedTuple

import numpy as np

from tracemerge.timeline.arrays import Mask

from .band import Slopes, forced_slopes
from .curve import Points

_NEIGHBOURS = 6
_MOST_SPIKES = 32
_SPIKE_WORK = 400_000  # bounds times spikes tried; among dense bounds, a wrong one is plainly impossible


def find_spikes(upper: Points, lower: Points, allowed: Slopes, wander: float, most: int) -> tuple[Mask, Mask]:
    """The upper and the lower bounds to set aside."""
    search = _SpikeSearch(upper, lower, allowed, wander)
    best = search.bad[0].copy(), search.bad[1].copy()
    if not (upper and lower and wander):
        return best
    size = len(upper) + len(lower)
    bend, suspects = search.needed_bend()
    least_cost, price = math.log(bend / 2), min(0.7, 16 / size)
    for count in range(1, min(_MOST_SPIKES, _SPIKE_WORK // size) + 1):
        if bend <= wander or not (lone := sorted(filter(search.is_lone, suspects))):
            break
        # While other spikes hide the gain of taking one out, its own sharpness has to tell.
        search.mark(
            min(lone, key=lambda s: (min(search.bend_without(s), 0.6 * bend), -search.sharpness(s))), True
        )
        if sum(bad.sum() for bad in search.bad) > most:
            break
        bend, suspects = search.needed_bend()
        if (cost := math.log(bend) + price * count) < least_cost:
            least_cost, best = cost, (search.bad[0].copy(), search.bad[1].copy())
    return best


class _Suspect(NamedTuple):
    side: int
    """0 for an upper bound, 1 for a lower one."""
    row: int


class _SpikeSearch:
    def __init__(self, upper: Points, lower: Points, allowed: Slopes, wander: float) -> None:
        self._sides, self._allowed, self._wander = (upper, lower), allowed, wander
        self.bad = np.zeros(len(upper), bool), np.zeros(len(lower), bool)

    def needed_bend(self) -> tuple[float, set[_Suspect]]:
        """By how much the rate must change, and the bounds that prove it."""
        kept = [np.flatnonzero(~bad) for bad in self.bad]
        if not all(map(len, kept)):
            return math.inf, set()
        rise, fall = forced_slopes(self._sides[0][kept[0]], self._sides[1][kept[1]], self._allowed)
        proof = [
            (side, row) for forced in (rise, fall) for side, row in enumerate((forced.upper, forced.lower))
        ]
        suspects = {_Suspect(side, int(kept[side][row])) for side, row in proof if row is not None}
        return max(rise.slope - fall.slope, self._wander), suspects

    def bend_without(self, suspect: _Suspect) -> float:
        self.mark(suspect, True)
        bend, _ = self.needed_bend()
        self.mark(suspect, False)
        return bend

    def mark(self, suspect: _Suspect, is_bad: bool) -> None:
        self.bad[suspect.side][slice(*self._burst(suspect))] = is_bad

    def is_lone(self, suspect: _Suspect) -> bool:
        start, stop = self._burst(suspect)
        return not self.bad[suspect.side][max(start - 1, 0) : stop + 1].any()

    def sharpness(self, suspect: _Suspect) -> float:
        """The bend that it needs between its neighbours of the other side."""
        own, others = self._sides[suspect.side], self._sides[1 - suspect.side][~self.bad[1 - suspect.side]]
        run, rise = others.x - own.x[suspect.row], (others.y - own.y[suspect.row]) * (-1) ** suspect.side
        left, right = np.flatnonzero(run < 0)[-_NEIGHBOURS:], np.flatnonzero(run > 0)[:_NEIGHBOURS]
        return float(
            (rise[right] / run[right]).max(initial=-np.inf) - (rise[left] / run[left]).min(initial=np.inf)
        )

    def _burst(self, suspect: _Suspect) -> tuple[int, int]:
        """The rows that were taken at the same moment, and so are wrong together."""
        x = self._sides[suspect.side].x
        moment = (x[-1] - x[0]) / len(x) / 20 + 1
        start, stop = np.searchsorted(x, [x[suspect.row] - moment, x[suspect.row] + moment])
        return int(start), int(stop)
