"""Finds the few bounds that are wrong. A wrong bound contradicts many right ones, and they only it."""

import math

import numpy as np

from tracemerge.timeline.arrays import Floats, Ints, Mask

from .band import EPSILON, Slopes, forced_slopes
from .curve import Points

_NEIGHBOURS = 6
_VOTING_ROUNDS = 40
_MOST_SPIKES = 32
_SPIKE_WORK = 400_000  # bounds times spikes tried; among dense bounds, `impossible` leaves no spike to find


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
    return np.maximum.accumulate(np.where(values <= np.minimum.accumulate(values), np.arange(len(values)), 0))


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


def spikes(upper: Points, lower: Points, allowed: Slopes, wander: float, most: int) -> tuple[Mask, Mask]:
    """Lone bounds that are possible, but only if the rate leaps there and back.

    Without a spike, the bend that the rest need shrinks many times over. Without one bound of a true bend,
    it hardly changes.
    """
    bad = np.zeros(len(upper), bool), np.zeros(len(lower), bool)
    best = bad[0].copy(), bad[1].copy()
    if not (upper and lower and wander):
        return best

    def needed_bend() -> tuple[float, set[tuple[int, int]]]:
        kept = np.flatnonzero(~bad[0]), np.flatnonzero(~bad[1])
        rise, fall = forced_slopes(upper[kept[0]], lower[kept[1]], allowed)
        proof = [(side, row) for forced in (rise, fall) for side, row in enumerate(forced[1:])]
        suspects = {(side, int(kept[side][row])) for side, row in proof if row is not None}
        return max(rise.slope - fall.slope, wander), suspects

    def bend_without(suspect: tuple[int, int]) -> float:
        side, row = suspect
        bad[side][row] = True
        bend, _ = needed_bend()
        bad[side][row] = False
        return bend

    def sharpness(side: int, row: int) -> float:
        own, others = (-lower, -upper[~bad[0]]) if side else (upper, lower[~bad[1]])
        run, rise = others.x - own.x[row], others.y - own.y[row]
        left, right = np.flatnonzero(run < 0)[-_NEIGHBOURS:], np.flatnonzero(run > 0)[:_NEIGHBOURS]
        return float(
            (rise[right] / run[right]).max(initial=-np.inf) - (rise[left] / run[left]).min(initial=np.inf)
        )

    size = len(upper) + len(lower)
    price = min(0.7, 16 / size)
    bend, suspects = needed_bend()
    least_cost = math.log(bend)
    for count in range(1, min(most, _MOST_SPIKES, _SPIKE_WORK // size) + 1):
        lone = sorted((side, row) for side, row in suspects if not bad[side][max(row - 1, 0) : row + 2].any())
        if bend <= wander or not lone:
            break
        # While other spikes hide the gain of taking one out, its own sharpness has to tell.
        side, row = min(
            lone, key=lambda suspect: (min(bend_without(suspect), 0.6 * bend), -sharpness(*suspect))
        )
        bad[side][row] = True
        bend, suspects = needed_bend()
        if (cost := math.log(bend) + price * count + math.log(2)) < least_cost:
            least_cost, best = cost, (bad[0].copy(), bad[1].copy())
    return best
