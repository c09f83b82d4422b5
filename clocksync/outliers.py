"""Finds the few bounds that are wrong. A wrong bound contradicts many right ones, and they only it."""

import numpy as np

from tracemerge.timeline import arrays
from tracemerge.timeline.arrays import Floats, Ints, Mask

from .band import EPSILON, Slopes
from .curve import Points

_NEIGHBOURS = 6
_VOTING_ROUNDS = 40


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
