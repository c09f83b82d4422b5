"""Everywhere that the true offset between two clocks can be, given bounds on it.

The one assumption is that the rate between the clocks stays in a range of known width, the wander. Two
bounds, one on each side, force the rate to have been at least or at most some value in between. So the
rate was never further than the wander from what they force. With the rate limited, each bound casts a cone
over all other times, and the cones enclose the truth. Every step is a running minimum, linear in the bounds.
"""

from typing import NamedTuple

import numpy as np
from attrs import frozen

from tracemerge.timeline.arrays import Floats

from ..curve import Curve, Points

# Rounding in the arithmetic stays far below this many nanoseconds, and no clock is as fine.
EPSILON = 1e-2
WARMING = 20e-6  # how far the rate of a crystal can move while its machine heats up
_WARMING_TIME = 600e9  # nanoseconds


class Slopes(NamedTuple):
    least: float
    most: float

    def __neg__(self) -> "Slopes":
        return Slopes(-self.most, -self.least)

    def clip(self, slope: float) -> float:
        return min(max(slope, self.least), self.most)


RISING = Slopes(-1 + 1e-9, 1e9)
"""All that monotony allows: neither clock runs backwards."""


class Forced(NamedTuple):
    """A slope that the offset must have reached, and the two bounds that prove it, if any do."""

    slope: float
    upper: int | None = None
    lower: int | None = None


def forced_rise(upper: Points, lower: Points, floor: float) -> Forced:
    """The steepest line from an upper bound to a later lower one, by Dinkelbach's iteration."""
    earlier = np.searchsorted(upper.x, lower.x)
    first = int(np.searchsorted(earlier, 1))
    forced = Forced(floor)
    while first < len(lower):
        heights = upper.y - forced.slope * upper.x
        lowest = np.minimum.accumulate(heights)[earlier[first:] - 1]
        excess = lower.y[first:] - forced.slope * lower.x[first:] - lowest
        to = first + int(excess.argmax())
        start = int(heights[: earlier[to]].argmin())
        slope = float((lower.y[to] - upper.y[start]) / (lower.x[to] - upper.x[start]))
        if slope <= forced.slope:
            break
        forced = Forced(slope, start, to)
    return forced


def forced_slopes(upper: Points, lower: Points, allowed: Slopes) -> tuple[Forced, Forced]:
    """The slope was at least the first at some time, and at most the second at some time.

    If they are in that order, any line with a slope between them fits. If not, the offset must bend.
    """
    fall = forced_rise(-lower, -upper, -allowed.most)
    return forced_rise(upper, lower, allowed.least), Forced(-fall.slope, fall.lower, fall.upper)


def ceiling(upper: Points, slopes: Slopes) -> Curve:
    """The highest curve within these slopes that passes under every point."""
    onward, backward = upper.y - slopes.most * upper.x, upper.y - slopes.least * upper.x
    binding = onward <= np.minimum.accumulate(onward) + EPSILON
    binding &= backward <= np.minimum.accumulate(backward[::-1])[::-1] + EPSILON
    x, first = np.unique(upper.x[binding], return_index=True)
    y = upper.y[binding][first]
    if slopes.most == slopes.least:
        return Curve.line(x[0], y[0], slopes.most)
    run = np.diff(x)
    climb = ((np.diff(y) - slopes.least * run) / (slopes.most - slopes.least)).clip(0, run)
    x, first = np.unique(np.append(x, x[:-1] + climb), return_index=True)
    return Curve(x, np.append(y, y[:-1] + slopes.most * climb)[first], slopes.least, slopes.most)


def floor(lower: Points, slopes: Slopes) -> Curve:
    return -ceiling(-lower, -slopes)


@frozen(eq=False)
class Band:
    """A side is None where nothing bounds it."""

    low: Curve | None
    high: Curve | None
    slopes: Slopes

    @classmethod
    def of(cls, upper: Points, lower: Points, slopes: Slopes) -> "Band":
        low, high = floor(lower, slopes) if lower else None, ceiling(upper, slopes) if upper else None
        return cls(low, high, slopes)

    def clamp(self, x: Floats, y: Floats) -> Floats:
        return np.clip(y, self.low(x) if self.low else -np.inf, self.high(x) if self.high else np.inf)

    def knots_with(self, curve: Curve) -> Floats:
        return np.unique(np.concatenate([side.x for side in (self.low, self.high, curve) if side]))

    def holds(self, curve: Curve) -> bool:
        x = self.knots_with(curve)
        return bool(np.abs(self.clamp(x, curve(x)) - curve(x)).max() <= 2 * EPSILON)

    def confine(self, curve: Curve) -> Curve:
        """The curve, bent as little as it takes to keep within the band and its slopes."""
        knots = Points.of(curve.x, curve.y)
        y = (ceiling(knots, self.slopes)(curve.x) + floor(knots, self.slopes)(curve.x)) / 2
        ends = self.slopes.clip(curve.slope_before), self.slopes.clip(curve.slope_after)
        curve = Curve(curve.x, y, *ends)
        if self.holds(curve):
            return curve
        x = self.knots_with(curve)
        return Curve(x, self.clamp(x, curve(x)), *ends)

    def error_of(self, curve: Curve, margin: float) -> Curve | None:
        """How far the truth can be from a curve that lies in the band."""
        if not (self.low and self.high):
            return None
        x = self.knots_with(curve)
        y = curve(x)
        before, after = (
            max(self.slopes.most - slope, slope - self.slopes.least)
            for slope in (curve.slope_before, curve.slope_after)
        )
        return Curve(x, np.maximum(self.high(x) - y, y - self.low(x)).clip(0) + margin, -before, after)


def error_for_warming(band: Band, warm: Band, curve: Curve) -> Curve:
    """What to add to the error where the bounds are too far apart to show that the rate bends.

    `warm` is the band for a rate that moves by `WARMING`. That takes minutes, so it counts by the share of
    that time which passes unseen. Long evidence shows by itself how steady the rate is, and counts likewise.
    """
    usual, widest = band.error_of(curve, 0.0), warm.error_of(curve, 0.0)
    assert usual and widest
    first, last = usual.x[[0, -1]]
    time = max(_WARMING_TIME, last - first) / 2
    beyond = time * 0.5 ** np.arange(12)
    x = np.union1d(np.union1d(usual.x, widest.x), [first - beyond, last + beyond])
    more = (widest(x) - usual(x)).clip(0)
    ends = widest.slope_before - usual.slope_before, widest.slope_after - usual.slope_after
    return Curve(x, more * np.minimum(more / (WARMING * time), 1), *ends)
