"""Finds the few bounds that are wrong, and widens the error in case they were right.

A wrong bound contradicts many right ones, while each of those contradicts only it. A lone bound may also be
possible only if the rate leaps there and back, which is a *spike*. Without a spike, the bend that the other
bounds need shrinks many times over. Without one bound of a true bend, it hardly changes.
"""

import math
from typing import NamedTuple

import numpy as np

from tracemerge.timeline import arrays
from tracemerge.timeline.arrays import Floats, Ints, Mask

from ..curve import ZERO, Curve, Points
from .band import EPSILON, Slopes, forced_slopes

_NEIGHBOURS = 6
_VOTING_ROUNDS = 40
_MOST_SPIKES = 32
_SPIKE_WORK = 400_000  # bounds times spikes tried; among dense bounds, a wrong one is plainly impossible


def impossible(upper: Points, lower: Points, allowed: Slopes) -> tuple[Mask, Mask]:
    """The upper and the lower bounds to set aside, so that some curve within these slopes fits the rest."""
    bad_upper, bad_lower = np.zeros(len(upper), bool), np.zeros(len(lower), bool)
    for turn in range(_VOTING_ROUNDS + 1):
        uppers, lowers = np.flatnonzero(~bad_upper), np.flatnonzero(~bad_lower)
        high, low = upper[uppers], lower[lowers]
        if not (high and low):
            break
        accused_upper, accused_lower = (
            _worst_conflict(high, low, allowed),
            _worst_conflict(-low, -high, -allowed),
        )
        if accused_upper.max() < 0:
            break
        if turn == 0:
            # Votes only reach the worst offender in sight, so the bulk goes first, in one sweep.
            guilty = _outnumbered(-low, -high, -allowed), _outnumbered(high, low, allowed)
        elif turn < _VOTING_ROUNDS:
            guilty = _outvoted(accused_lower, accused_upper), _outvoted(accused_upper, accused_lower)
        else:
            guilty = accused_lower >= 0, accused_upper >= 0
        bad_upper[uppers], bad_lower[lowers] = guilty
    return bad_upper, bad_lower


def _reach(upper: Points, rows: Ints, x: Floats, allowed: Slopes) -> Floats:
    run = x - upper.x[rows]
    reach: Floats = upper.y[rows] + np.maximum(allowed.least * run, allowed.most * run)
    return reach


def _running_argmin(values: Floats) -> Ints:
    return arrays.latest(values <= np.minimum.accumulate(values))


def _worst_conflict(upper: Points, lower: Points, allowed: Slopes) -> Ints:
    """For each lower bound, the upper one that it contradicts most, or -1."""
    last = len(upper) - 1
    position = np.searchsorted(upper.x, lower.x)
    before = _running_argmin(upper.y - allowed.most * upper.x)[(position - 1).clip(0)]
    after = last - _running_argmin((upper.y - allowed.least * upper.x)[::-1])[last - position.clip(max=last)]
    reaches = _reach(upper, before, lower.x, allowed), _reach(upper, after, lower.x, allowed)
    worst = np.where(reaches[0] <= reaches[1], before, after)
    return np.where(lower.y > np.minimum(*reaches) + EPSILON, worst, -1)


def _outnumbered(upper: Points, lower: Points, allowed: Slopes) -> Mask:
    """The lower bounds that contradict most of the upper ones near them."""
    count = min(2 * _NEIGHBOURS, len(upper))
    first = (np.searchsorted(upper.x, lower.x) - _NEIGHBOURS).clip(0, len(upper) - count)
    conflicts = np.zeros(len(lower), np.int64)
    for step in range(count):
        conflicts += lower.y > _reach(upper, first + step, lower.x, allowed) + EPSILON
    return 2 * conflicts > count


def _outvoted(accuses: Ints, accused_by: Ints) -> Mask:
    """The bounds of one side that are accused at least as often as the one that they accuse."""
    own = np.bincount(accused_by[accused_by >= 0], minlength=len(accuses))
    theirs = np.bincount(accuses[accuses >= 0], minlength=len(accused_by))
    return (accuses >= 0) & (own >= theirs[accuses])


# Bounds that need a spike in the rate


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


def slopes_to_the_last(given: tuple[Points, Points], kept: tuple[Points, Points], offset: Curve) -> Floats:
    """How steeply the offset would have to leave its course to meet each wrong bound at either end."""
    misses = [np.abs(side.without(offset).y) for side in kept]
    near = [side.x[miss <= 8 * np.median(miss)] for side, miss in zip(kept, misses, strict=True)]
    wrong = Points.joined(
        [own[~np.isin(own.x, own_kept.x)] for own, own_kept in zip(given, kept, strict=True)]
    )
    runs = wrong.x - wrong.x.clip(max(x[0] for x in near), min(x[-1] for x in near))
    slopes: Floats = wrong.without(offset).y[runs != 0] / runs[runs != 0]
    return slopes


# What setting evidence aside adds to the error


def error_for_set_aside(given: tuple[Points, Points], kept: tuple[Points, Points], offset: Curve) -> Curve:
    """What to add to the error. Each argument has the upper bounds, then the lower."""
    added, margin = ZERO, 0.0
    for own, own_kept, opposite in zip(given, kept, given[::-1], strict=True):
        is_wrong = ~np.isin(own.x + 1j * own.y, own_kept.x + 1j * own_kept.y)
        if not (is_wrong.any() and own_kept):
            continue
        # As many more may be wrong unnoticed, and those would be the tightest.
        gaps = np.sort(np.abs(own_kept.y - offset(own_kept.x)))
        margin = max(margin, gaps[min(int(is_wrong.sum()), len(gaps) // 2)] - gaps[0])
        misses = np.abs(own.y - offset(own.x))
        # A lone bound among good ones is a blunder. Neighbours that agree, or the last, may show a leap.
        agree = is_wrong[1:] & is_wrong[:-1] & (misses[1:] < 2 * misses[:-1]) & (misses[:-1] < 2 * misses[1:])
        is_outside = (own.x < own_kept.x[0]) | (own.x > own_kept.x[-1])
        rows = np.flatnonzero(is_wrong & (is_outside | np.append(agree, False) | np.append(False, agree)))
        # Then the truth lies between that bound and the one beside it on the other side.
        beside = np.searchsorted((opposite.x[1:] + opposite.x[:-1]) / 2, own.x[rows])
        far = np.maximum(misses[rows], np.abs(opposite.y[beside] - offset(own.x[rows])))
        added += _up_to_the_believed(Points(own.x[rows], far, far), own_kept)
    return added + Curve.line(0.0, margin)


def error_for_suspects(strays: Points, suspects: Points, hints: Points, offset: Curve) -> Curve | None:
    """What to add to the error for the hints that stray from the rest, and for pairs that were not proved."""
    believed = hints[~np.isin(hints.x, strays.x)]
    x, y = np.concatenate([[each.x, each.y] for each in (strays, suspects)], axis=1)
    return _up_to_the_believed(Points.of(x, np.abs(y - offset(x))), believed) if len(x) else None


def _up_to_the_believed(misses: Points, believed: Points) -> Curve:
    """Each miss, from the believed point before it to the one after."""
    edges, gap = np.concatenate([[-math.inf], believed.x, [math.inf]]), np.searchsorted(believed.x, misses.x)
    firsts = np.flatnonzero(arrays.run_starts(gap))
    heights = np.maximum.reduceat(misses.y, firsts) if len(firsts) else misses.y
    return Curve.plateaus(edges[gap[firsts]], edges[gap[firsts] + 1], heights)
