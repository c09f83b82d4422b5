"""The smallest shift of a device's times that agrees with its launches and waits.

A profiler places device work on the host's clock, with an error of its own. Work begins after its launch,
which gives a lower bound on the shift. It ends before the host's next wait for the device returns, which
gives an upper bound.
"""

import numpy as np

from tracemerge.timeline.arrays import Floats
from tracemerge.timeline.model.clocks import DEFAULT_TOLERANCE

from ..curve import ZERO, Curve, Points
from ..fit import estimate, outliers
from ..fit.band import Band, Slopes

_SLOPES = Slopes(-DEFAULT_TOLERANCE, DEFAULT_TOLERANCE)
# All in nanoseconds.
_SMALL_MISS = 100e3
_NEARLY_CONSTANT = 2e3
_LAUNCH_TIME = 10e3
_CLEARLY_LATE = 50e3

_WITNESSES = 3
_MOST_ROUNDS = 16


def minimal_shift(lower: Points, upper: Points) -> Curve | None:
    """What to add to the device's times. None if they break no bound, or if no shift explains the bounds."""
    lower, upper = _without_blunders(lower), -_without_blunders(-upper)
    bad_upper, bad_lower = outliers.impossible(upper, lower, _SLOPES)
    contradicted = np.count_nonzero(lower.y > 0) + np.count_nonzero(upper.y < 0)
    lower, upper = lower[~bad_lower], upper[~bad_upper]
    early, late = lower[lower.y > 0], upper[upper.y < 0]
    # If launches and waits mostly contradict each other, no move of a clock explains them.
    if 2 * (len(early) + len(late)) <= contradicted:
        return None
    band = Band.of(upper, lower, _SLOPES)
    ends_early = bool(early) and (not late or early.x[-1] > late.x[-1])
    later, earlier = _hull(early, upper if ends_early else None), _hull(-late, None if ends_early else -lower)
    move = band.confine(later + -earlier)
    x = np.concatenate([lower.x, upper.x])
    # A constant move keeps every length as it was recorded.
    largest = Curve.line(0.0, early.y.max() if early else late.y.min())
    if np.abs(move(x) - largest(x)).max() <= _NEARLY_CONSTANT and band.holds(largest):
        move = largest
    return move


def _without_blunders(lower: Points) -> Points:
    """A clock's error shows in several launches. A large one in only one or two is a wrong record."""
    largest = np.append(np.sort(lower.y)[::-1][:_WITNESSES], [0.0] * _WITNESSES)
    return lower[lower.y <= max(4 * largest[_WITNESSES - 1], _SMALL_MISS)]


def _hull(points: Points, limits: Points | None) -> Curve:
    """A drift is straight, so between two launches that show it, it was no less than their line.

    Before them the curve rises from zero as fast as a clock can. After them it stays, as far as later
    `limits` allow. With None, evidence of the other sign comes later, and it falls as fast as it rose.
    """
    if not points:
        return ZERO
    x: list[float] = []
    y: list[float] = []
    for new_x, new_y in zip(points.x.tolist(), points.y.tolist(), strict=True):
        while len(x) > 1 and (y[-1] - y[-2]) * (new_x - x[-2]) <= (new_y - y[-2]) * (x[-1] - x[-2]):
            del x[-1], y[-1]
        x.append(new_x)
        y.append(new_y)
    hull = Points.of(np.array(x), np.array(y))
    reach = hull.y / _SLOPES.most
    start, stop = (hull.x - reach).min(), (hull.x + reach).max()
    if limits is None:
        return Curve(np.r_[start, hull.x, stop], np.r_[0, hull.y, 0])
    hull = _without_chance_fall(hull, points)
    limits = limits[limits.x > hull.x[-1]]
    kept = np.minimum.accumulate(limits.y.clip(0, hull.y[-1]))
    return Curve(np.r_[start, hull.x, limits.x], np.r_[0, hull.y, kept])


def _without_chance_fall(hull: Points, points: Points) -> Points:
    """Work that waited in its queue shows only a part of the error. A true fall has several witnesses."""
    witnesses = points.x[points.y >= np.interp(points.x, hull.x, hull.y) - _LAUNCH_TIME]
    on_edge = np.diff(np.searchsorted(witnesses, hull.x, side="right"))
    sound = np.flatnonzero((np.diff(hull.y) >= 0) | (on_edge >= _WITNESSES))
    return hull[: sound.max(initial=-1) + 2]


def lateness(lower: Points) -> Curve | None:
    """How late the device's times are, if that shows although it contradicts nothing.

    An idle device starts its work a few microseconds after the launch. If the shortest such delays lie on a
    sharp line all through the run, but far above that, the line is the profiler's error.
    """
    delays = -lower
    if len(delays) < 16 or delays.y.max() < _CLEARLY_LATE:
        return None
    floor = estimate.under_bounds(delays, _SLOPES, 0.0).curve
    is_prompt = delays.y - floor(delays.x) <= _LAUNCH_TIME
    is_sharp = all(np.count_nonzero(part) >= 2 for part in np.array_split(is_prompt, 4))
    ends = delays.x[[0, -1]]
    if not is_sharp or floor(ends).max() < _CLEARLY_LATE:
        return None
    x = np.linspace(ends[0], ends[1], 64)
    return Curve(x, (floor(x) - _LAUNCH_TIME).clip(0))


def keeping_lengths(move: Curve, begin: Floats, end: Floats, lower: Points, upper: Points) -> Curve:
    """Turns a smooth move into one that keeps each slice's length wherever the gaps allow. All is in ticks.

    Slices that overlap or touch form a run, which moves as one. The idle gap before a run may grow freely,
    and may shrink to one tick. So a run's move plus all the idle time before it can never fall from one run
    to the next, and running extremes give the range that the bounds leave to each.
    """
    # Bounds that the smooth move misses were set aside as wrong.
    lower, upper = lower[lower.y <= np.rint(move(lower.x))], upper[upper.y >= np.rint(move(upper.x))]
    first, last = _runs(*(np.concatenate([edge, lower.x, upper.x]) for edge in (begin, end)))
    if not len(first):
        return move
    idle = np.cumsum(np.append(0, first[1:] - last[:-1] - 1))
    least, most = np.full(len(first), -np.inf), np.full(len(first), np.inf)
    np.maximum.at(least, np.searchsorted(last, lower.x), lower.y)
    np.minimum.at(most, np.searchsorted(last, upper.x), upper.y)
    at_first, at_last = np.rint(move(first)), np.rint(move(last))
    # A run that no single move suits follows the smooth one. That limits its neighbours in turn.
    is_stretched = np.zeros(len(first), bool)
    for _ in range(_MOST_ROUNDS):
        low = np.maximum.accumulate(np.where(is_stretched, at_last, least) + idle)
        high = _least_from_here_on(np.where(is_stretched, at_first, most) + idle)
        if not (is_stuck := (low > high) & ~is_stretched).any():
            break
        is_stretched |= is_stuck
    else:
        return move
    whole = _least_from_here_on(np.rint(move((first + last) / 2)) + idle).clip(low, high) - idle
    x = np.unique(np.concatenate([first, last, move.x[(move.x > first[0]) & (move.x < last[-1])]]))
    run = np.searchsorted(last, x)
    x, run = x[x >= first[run]], run[x >= first[run]]
    return Curve(x, np.where(is_stretched[run], move(x), whole[run]))


def _runs(begin: Floats, end: Floats) -> tuple[Floats, Floats]:
    order = np.argsort(begin)
    begin, reach = begin[order], np.maximum.accumulate(end[order])
    is_first = begin > np.append(-np.inf, reach[:-1])
    return begin[is_first], reach[np.roll(is_first, -1)]


def _least_from_here_on(values: Floats) -> Floats:
    return np.minimum.accumulate(values[::-1])[::-1]
