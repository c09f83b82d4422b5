"""A device's times are a clock too. Profilers place its work on the host's clock, with an error of their own.

Work begins after its launch and ends before the host's next wait for it. Where the recorded times deny that,
the least move that restores it is worked out here.
"""

from typing import NamedTuple

import numpy as np

from tracemerge.timeline.model.clocks import DEFAULT_TOLERANCE

from . import estimate, outliers
from .band import Band, Slopes
from .curve import ZERO, Curve, Points

_SLOPES = Slopes(-DEFAULT_TOLERANCE, DEFAULT_TOLERANCE)
# All in nanoseconds.
_SMALL_MISS = 100e3
_NEARLY_CONSTANT = 2e3
_LAUNCH_TIME = 10e3
_CLEARLY_LATE = 50e3
_WITNESSES = 3


class Correction(NamedTuple):
    move: Curve
    """What to add to the device's times."""
    contradicted: int
    """How many launches and waits called for it."""


def least_move(needs: Points, rooms: Points) -> Correction | None:
    """Work must move later by at least each of `needs`, and by no more than each of `rooms`."""
    needs, rooms = _without_blunders(needs), -_without_blunders(-rooms)
    bad_rooms, bad_needs = outliers.impossible(rooms, needs, _SLOPES)
    contradicted = np.count_nonzero(needs.y > 0) + np.count_nonzero(rooms.y < 0)
    needs, rooms = needs[~bad_needs], rooms[~bad_rooms]
    early, late = needs[needs.y > 0], rooms[rooms.y < 0]
    # If launches and waits mostly contradict each other, no move of a clock explains them.
    if 2 * (len(early) + len(late)) <= contradicted:
        return None
    band = Band.of(rooms, needs, _SLOPES)
    ends_early = bool(early) and (not late or early.x[-1] > late.x[-1])
    later, earlier = _hull(early, rooms if ends_early else None), _hull(-late, None if ends_early else -needs)
    move = band.confine(later + -earlier)
    x = np.concatenate([needs.x, rooms.x])
    # A constant move keeps every length as it was recorded.
    largest = Curve.line(0.0, early.y.max() if early else late.y.min())
    if np.abs(move(x) - largest(x)).max() <= _NEARLY_CONSTANT and band.holds(largest):
        move = largest
    return Correction(move, int(contradicted))


def _without_blunders(needs: Points) -> Points:
    """A clock's error shows in several launches. A large one in only one or two is a wrong record."""
    largest = np.append(np.sort(needs.y)[::-1][:_WITNESSES], [0.0] * _WITNESSES)
    return needs[needs.y <= max(4 * largest[_WITNESSES - 1], _SMALL_MISS)]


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


def lateness(needs: Points) -> Curve | None:
    """How late the device's times are, if that shows although it contradicts nothing.

    An idle device starts its work a few microseconds after the launch. If the shortest such delays lie on a
    sharp line all through the run, but far above that, the line is the profiler's error.
    """
    delays = -needs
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
