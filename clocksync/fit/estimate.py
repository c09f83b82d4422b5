"""The likeliest offset within the bounds: the simplest curve that the evidence supports."""

import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from tracemerge.timeline.arrays import Floats

from ..curve import Curve, Points, median
from .band import Band, Slopes

_MOST_HINTS = 2048
_MOST_SEGMENTS = 128
_TAILS = 4  # degrees of freedom of the Student's t that residuals are taken to follow
_PRIOR_WEIGHT, _PRIOR_VARIANCE = 2, 1 / 3  # so that a few hints cannot prove themselves exact


class Estimate(NamedTuple):
    curve: Curve
    scatter: float = 0.0
    """How far from the curve good hints lie: three standard deviations."""


def from_hints(hints: Points, base_slope: float, rate_precision: float) -> Estimate:
    """The best of a constant rate, a fitted rate and ever more bends, by the Bayesian information criterion.

    A rate is fitted only if the hints give it to within `rate_precision`.
    """
    hints = hints.thinned(_MOST_HINTS)
    price = 2 + math.log(len(hints))
    best, least_cost, misses = None, math.inf, 0
    for knots in _knot_choices(hints, rate_precision):
        estimate, misfit = _regress(hints, knots, base_slope)
        misses += 1
        if (cost := misfit + price * len(knots)) < least_cost:
            best, least_cost, misses = estimate, cost, 0
        if misses == 3:
            break
    assert best is not None
    return best


def _knot_choices(hints: Points, rate_precision: float) -> Iterator[Floats]:
    weights = hints.spread**-2.0
    centre = np.average(hints.x, weights=weights)
    yield np.array([centre])
    if np.sum(weights * (hints.x - centre) ** 2) * rate_precision**2 < 1:
        return
    segments = 1
    while segments <= min(max(len(hints) // 3, 1), _MOST_SEGMENTS):
        yield np.unique(hints.x[np.rint(np.arange(segments + 1) / segments * (len(hints) - 1)).astype(int)])
        segments *= 2


def _regress(hints: Points, knots: Floats, base_slope: float) -> tuple[Estimate, float]:
    """Least squares, reweighted so that stray hints count for little. Also gives -2 log-likelihood."""
    count = len(hints)
    trend = hints.y - base_slope * hints.x
    residuals = (trend - median(trend)) / hints.spread
    variance = max(median(residuals**2), _PRIOR_VARIANCE)
    least_squares = _least_squares(hints, knots, base_slope)
    for _ in range(30):
        trust = (_TAILS + 1) / (_TAILS + residuals**2 / variance)
        curve = least_squares(trust / hints.spread**2)
        residuals = (hints.y - curve(hints.x)) / hints.spread
        total = float(trust @ residuals**2) + _PRIOR_WEIGHT * _PRIOR_VARIANCE
        previous, variance = variance, total / (count - len(knots) + _PRIOR_WEIGHT)
        if abs(variance - previous) < 0.01 * variance:
            break
    misfit = count * math.log(variance) + (_TAILS + 1) * np.log1p(residuals**2 / variance / _TAILS).sum()
    scatter = np.average((residuals * hints.spread) ** 2, weights=trust / hints.spread**2)
    return Estimate(curve, 3 * math.sqrt(scatter * count / max(count - len(knots), 1))), float(misfit)


def _least_squares(hints: Points, knots: Floats, base_slope: float) -> Callable[[Floats], Curve]:
    """Gives the best curve with these knots for any weights of the hints."""
    if len(knots) == 1:
        levels = hints.y - base_slope * (hints.x - knots[0])
        return lambda weights: Curve.line(knots[0], float(weights @ levels / weights.sum()), base_slope)
    size, widths = len(knots), np.diff(knots)
    left = (np.searchsorted(knots, hints.x, side="right") - 1).clip(max=size - 2)
    share = (hints.x - knots[left]) / widths[left]
    # Each hint bears on the two knots around it.
    rows, heights = np.stack([left, left + 1]), np.stack([1 - share, share])
    cells, products = (rows[:, None] * size + rows).ravel(), heights[:, None] * heights
    weighed_y = heights * hints.y

    def solve(weights: Floats) -> Curve:
        normal = np.bincount(cells, (products * weights).ravel(), size * size).reshape(size, size)
        targets = np.bincount(rows.ravel(), (weighed_y * weights).ravel(), size)
        values = np.linalg.solve(normal, targets)  # each knot has a hint of its own, so this is regular
        return Curve(knots, values, *((values[1:] - values[:-1]) / widths)[[0, -1]].tolist())

    return solve


def through_brackets(curve: Curve, samples: Points, slack: float) -> Curve:
    """The curve, moved into each narrow bracket that it misses, and by a straight line between two."""
    samples = samples[samples.spread <= 8 * np.median(samples.spread)]
    misses = samples.without(curve).y
    moves = misses - misses.clip(-samples.spread - slack, samples.spread + slack)
    x, first = np.unique(samples.x, return_index=True)
    return curve + Curve(x, moves[first]) if moves.any() else curve


def between_bounds(upper: Points, lower: Points, rise: float, fall: float, base_slope: float) -> Estimate:
    """The middle line where one fits, and else the middle curve of those that bend least."""
    if rise <= fall:
        top, bottom = (upper.y - base_slope * upper.x).min(), (lower.y - base_slope * lower.x).max()
        return Estimate(Curve.line(0.0, (top + bottom) / 2, base_slope))
    room = (rise - fall) / 4
    tight = Band.of(upper, lower, Slopes(fall - room, rise + room))
    assert tight.low and tight.high
    x = np.union1d(tight.low.x, tight.high.x)
    return Estimate(Curve(x, (tight.low(x) + tight.high(x)) / 2, base_slope, base_slope))


def under_bounds(upper: Points, allowed: Slopes, base_slope: float) -> Estimate:
    """The line that stays closest under the points. It tilts only if that brings most of them much closer."""
    upper = Points(upper.x, upper.y - upper.spread, upper.spread)

    def gaps(slope: float) -> Floats:
        heights = upper.y - slope * upper.x
        return heights - float(heights.min())

    least, most = allowed
    for _ in range(30):
        # The best line rests on points either side of the mean.
        slope = (least + most) / 2
        least, most = (slope, most) if upper.x[gaps(slope).argmin()] < upper.x.mean() else (least, slope)
    if len(upper) < 12 or np.median(gaps(slope)) > np.median(gaps(base_slope)) / 2:
        slope = base_slope
    return Estimate(Curve.line(0.0, (upper.y - slope * upper.x).min(), slope))
