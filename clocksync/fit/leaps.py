"""Finds what no steady drift explains: a rate other than the stated one, a leap, or steering by NTP.

Samples have narrow brackets, so they show a leap directly. Paired operations give wide bounds, so a slew or
a small step may contradict none of them, and the band, which assumes a steady rate, would miss the truth.
The ends of those operations are far more precise. Where they leave a straight line, their *shape* is taken
out of the evidence, and what remains is fitted as a steady clock.
"""

import math
from itertools import compress, pairwise, starmap
from typing import NamedTuple

import numpy as np

from tracemerge.timeline.arrays import Floats, Ints, Mask
from tracemerge.timeline.wording import format_duration

from ..curve import ZERO, Curve, Points, bends, median, quantile, running_median
from .band import Slopes

LEAP_PACE = 2  # a counter that seems to slow or speed up by more for one interval has leapt
_SURE_RUN = 3
_SURE_LEAP = 1e6  # nanoseconds
_CLEAR_DEPARTURE = 6  # spreads by which hints must leave a line
_FAR_STRAY = 100
_MOST_KNOTS = 512
_FEWEST_HINTS = 5
_SLOWEST = 0.001  # the least share of its own pace at which a mapped time may pass


# From samples


def _leaps(samples: Points, first: Ints, second: Ints, allowed: Slopes) -> Mask:
    run, rise = samples.x[second] - samples.x[first], samples.y[second] - samples.y[first]
    play = samples.spread[first] + samples.spread[second]
    leaps: Mask = (rise - play > allowed.most * run) | (rise + play < allowed.least * run)
    return leaps


def other_rate(samples: Points, tolerance: float) -> float | None:
    """The slope of the offset, if most samples agree on one that is beyond the tolerance."""
    samples = samples.thinned(33)
    first = np.flatnonzero(np.diff(samples.x) > 0)
    run = np.diff(samples.x)[first]
    leaps = _leaps(samples, first, first + 1, Slopes(-tolerance, tolerance))
    can_show = leaps | (run * tolerance > samples.spread[first] + samples.spread[first + 1])
    if not tolerance or 2 * leaps.sum() <= can_show.sum():
        return None
    # The longer half of the intervals gives the rate best.
    slopes = (np.diff(samples.y)[first] / run)[leaps & (run >= np.median(run[leaps]))]
    slope = float(np.median(slopes))
    return slope if slope > -1 and abs(slope) > tolerance else None


def find_leaps(samples: Points, allowed: Slopes, can_leap: bool) -> list[tuple[float, float]]:
    """The time of the last sample before each lasting leap, and of the first one after it.

    A short change of rate looks the same. So unless one of the clocks is known to leap, only a jump that is
    too large for that counts.
    """
    samples = samples[samples.spread <= 8 * np.median(samples.spread)]
    slope = (allowed.least + allowed.most) / 2
    if allowed.least == allowed.most:
        gaps = [(earlier[-1], later[0]) for earlier, later in pairwise(_runs(samples, allowed))]
    else:
        wide = Slopes((1 + slope) / LEAP_PACE - 1, (1 + slope) * LEAP_PACE - 1)
        gaps = _sudden_gaps(samples, allowed, slope) if can_leap else []
        gaps = gaps or _sudden_gaps(samples, wide, slope)
    if any(samples.x[b] + samples.y[b] <= samples.x[a] + samples.y[a] for a, b in gaps):
        return []  # one clock ran backwards, which no mapping can follow
    return [(float(samples.x[a]), float(samples.x[b])) for a, b in gaps]


def _runs(samples: Points, allowed: Slopes) -> list[range]:
    """The runs of samples that keep to these slopes, with lasting jumps between them."""
    rows = np.arange(len(samples))
    starts = [0, *(rows[1:][_leaps(samples, rows[:-1], rows[1:], allowed)]).tolist(), len(samples)]

    def counts(run: range) -> bool:
        # Where no drift is allowed, a leap is all that can happen, and one sample is enough to show it.
        is_at_an_end = run.start == 0 or run.stop == len(samples)
        return allowed.least == allowed.most or len(run) >= _SURE_RUN - is_at_an_end

    def apart(earlier: range, later: range) -> bool:
        pair = np.array([[earlier[-1]], [later[0]]])
        is_small = abs(samples.y[later[0]] - samples.y[earlier[-1]]) < _SURE_LEAP
        if is_small and min(len(earlier), len(later)) < _SURE_RUN:
            return False
        return bool(_leaps(samples, pair[0], pair[1], allowed)[0])

    runs: list[range] = []
    for run in filter(counts, starmap(range, pairwise(starts))):
        if len(runs) > 1 and not apart(runs[-2], run):
            runs.pop()  # the offset came back, so those samples were wrong
        if runs and not apart(runs[-1], run):
            run = range(runs.pop().start, run.stop)
        runs.append(run)
    return runs


def _sudden_gaps(samples: Points, allowed: Slopes, slope: float) -> list[tuple[int, int]]:
    """The rows on either side of each jump between two runs that is no change of rate."""
    neighbours = list(pairwise(_runs(samples, allowed)))
    gaps = [(earlier[-1], later[0]) for earlier, later in neighbours]
    is_sudden = np.array([_is_sudden(samples, *both, allowed, slope) for both in neighbours], bool)
    # A clock that is seen to change its rate may as well have done so between two samples.
    ends = np.array(gaps, int).reshape(-1, 2)
    own, other = (np.diff(times[ends]).ravel().clip(1) for times in (samples.x, samples.x + samples.y))
    sizes = np.abs(np.log(other / own / (1 + slope)))
    return list(compress(gaps, is_sudden & (sizes > 2 * sizes[~is_sudden].max(initial=0))))


def _is_sudden(samples: Points, earlier: range, later: range, allowed: Slopes, slope: float) -> bool:
    """False if a sample shows the offset on its way, or if a run is only a burst, which shows no rate."""
    x, last, first = samples.x, earlier[-1], later[0]
    rows, readings = np.arange(last + 1, first), x[last : first + 1] + samples.y[last : first + 1]
    on_its_way = (readings[1:-1] > readings[0]) & (readings[1:-1] < readings[-1])
    on_its_way &= _leaps(samples, np.full(len(rows), last), rows, allowed)
    on_its_way &= _leaps(samples, rows, np.full(len(rows), first), allowed)
    shortest = min(x[last] - x[earlier[0]], x[later[-1]] - x[first])
    if on_its_way.any() or 10 * shortest < min(x[first] - x[last], readings[-1] - readings[0]):
        return False
    # Beside a wrong sample, the offset jumps there and back.
    around = [last - 1, last, first, first + 1]
    before, jump, after = np.abs(np.diff(samples.y[around] - slope * x[around]))
    return bool(jump > 4 * max(before, after))


def possible_leaps(samples: Points, wander: float) -> Curve:
    """What to add to the error where the offset moves between two samples as it does on neither side.

    A leap that is too small to be sure of looks like that, and it could have come at any moment in between.
    """
    samples = samples[np.append(True, np.diff(samples.x) > 0)]
    if len(samples) < 3:
        return ZERO
    run = np.diff(samples.x)
    slopes, play = np.diff(samples.y) / run, (samples.spread[1:] + samples.spread[:-1]) / run
    around, plays = np.pad(slopes, 1, mode="reflect"), np.pad(play, 1, mode="reflect")
    before, after = slopes - around[:-2], slopes - around[2:]
    change = np.where(before * after > 0, np.minimum(np.abs(before), np.abs(after)), 0)
    is_shown = change > play + np.maximum(plays[:-2], plays[2:]) + 2 * wander
    return Curve.plateaus(samples.x[:-1], samples.x[1:], change * run * is_shown)


# From the ends of paired operations


class Shape(NamedTuple):
    curve: Curve
    slack: float
    """How far it may be from the true shape at the hints."""
    doubt: Curve
    """How much further between them and beyond them."""
    rate_doubt: float
    """By how much more than the clocks' tolerance the rest may still drift."""
    remark: str


def find_shape(hints: Points, tolerance: float) -> tuple[Shape | None, Points]:
    """None for a steady clock of a usual rate. Also gives stray hints that may show a leap."""
    hints = hints[hints.spread <= 3 * quantile(hints.spread, 0.25)]
    if len(hints) < _FEWEST_HINTS or hints.x[-1] == hints.x[0]:
        return None, hints[:0]
    x, half = hints.x, len(hints) // 2
    slope = median((hints.y[half:] - hints.y[:-half]) / np.maximum(x[half:] - x[:-half], 1))
    noise = 1.2 * median(bends(x, hints.y))  # a standard deviation
    limit = _CLEAR_DEPARTURE * max(quantile(hints.spread, 0.9), noise)
    # A leap tilts `slope`, but not the usual slope between neighbours.
    some = hints[:: 1 + len(x) // 64]
    local = _usual_slope(np.diff(some.y) / np.maximum(np.diff(some.x), 1), np.diff(some.x) + 1)
    smooth = running_median(hints.y - local * x, 5) + local * x
    is_stray = np.abs(hints.y - smooth) > limit
    is_at_an_end = np.logical_and.accumulate(is_stray) | np.logical_and.accumulate(is_stray[::-1])[::-1]
    # A clock that is set back near the end puts its last few operations among earlier ones.
    strays = hints[is_at_an_end | (np.abs(hints.y - smooth) > _FAR_STRAY * limit)]
    level = median(smooth - slope * x)
    if np.abs(smooth - slope * x - level).max() > limit:
        return _bent(Points.of(x, smooth), limit, tolerance), strays
    rate_error = 8 * noise / (x[-1] - x[0]) / math.sqrt(half)
    if abs(slope) < rate_error or abs(slope) + rate_error < tolerance:
        return None, strays
    if abs(slope) < tolerance + 3 * rate_error:
        # It may be a usual rate or not, so the bounds get the last word.
        return Shape(ZERO, 0.0, ZERO, 4 * rate_error, ""), strays
    remark = f"the rates differ by {abs(slope) * 1e6:,.0f} ppm, as PyTorch writes a step of the wall clock"
    return Shape(Curve.line(0.0, level, slope), 0.0, ZERO, 3 * rate_error, remark), strays


def _bent(points: Points, limit: float, tolerance: float) -> Shape:
    points = points[np.append(True, np.diff(points.x) > 1)]
    x, (knots, slack) = points.x, _knots(points, limit / 3)
    run, curve = np.diff(x), Curve(x[knots], points.y[knots])
    slopes = np.diff(curve(x)) / run
    usual = _usual_slope(slopes, run)
    first, last = (usual if abs(slope - usual) > 2 * tolerance else slope for slope in slopes[[0, -1]])
    curve = Curve(curve.x, curve.y, first, last)
    # Nobody knows when between two hints the rate changed, or the clock leapt.
    before, after = (curve(x[:-1]) - curve(x[:-1] - run)) / run, (curve(x[1:] + run) - curve(x[1:])) / run
    change = np.maximum(np.abs(slopes - before), np.abs(slopes - after))
    sizes = np.minimum(change, np.abs(slopes - usual)) * run
    is_leap = (np.abs(slopes - usual) > 2 * tolerance) & (sizes > limit)
    # An operation that spans a leap is stamped on one side of it, and a clock set back repeats its times.
    reach = np.where(is_leap, sizes + 2 * np.quantile(run, 0.9), 0)
    # Beyond the hints, the rate may go on as it last was or change as much as it ever did.
    is_sustained = (change < np.abs(slopes - usual)) & ~is_leap
    swing = 2 * float(np.abs(slopes - usual)[is_sustained].clip(max=2 * tolerance).max(initial=0))
    early, late = (swing + (abs(slopes[row] - usual) if is_sustained[row] else 0) for row in (0, -1))
    doubt = Curve.plateaus(x[:-1] - reach, x[1:] + reach, sizes) + Curve(
        x[[0, -1]], np.zeros(2), -early, late
    )
    remark = "one of the clocks was steered during the run, which was followed"
    if is_leap.any():
        leap = format_duration(sizes[is_leap].max())
        remark = f"one of the clocks leapt by {leap}, at a moment that is not known exactly"
    return Shape(curve, slack, doubt, 0.0, remark)


def _usual_slope(slopes: Floats, runs: Floats) -> float:
    """The median over time, but that no gap between profiling cycles outweighs all else."""
    weights = np.minimum(runs, np.quantile(runs, 0.95, method="lower"))
    return float(np.quantile(slopes, 0.5, weights=weights, method="inverted_cdf"))


def _knots(points: Points, limit: float) -> tuple[Ints, float]:
    """The rows of a polyline within `limit` of all points, by Douglas and Peucker, and how near it came."""
    knots = np.array([0, len(points) - 1])
    while True:
        misses = np.abs(points.y - np.interp(points.x, points.x[knots], points.y[knots]))
        if misses.max() <= limit or len(knots) >= _MOST_KNOTS:
            return knots, max(limit, float(misses.max()))
        part = np.searchsorted(knots, np.arange(len(points)), side="right").clip(max=len(knots) - 1) - 1
        worst = np.maximum.reduceat(misses, knots[:-1])[part]
        knots = np.union1d(knots, np.flatnonzero((misses == worst) & (misses > limit)))


def rising(offset: Curve) -> tuple[Curve, Curve]:
    """The nearest offset under which time never runs backwards, and how far it is from the given one."""
    paced: Floats = offset.y + (1 - _SLOWEST) * offset.x
    change = (np.maximum.accumulate(paced) + np.minimum.accumulate(paced[::-1])[::-1]) / 2 - paced
    mended = Curve(offset.x, offset.y + change, offset.slope_before, offset.slope_after)
    return mended, Curve(offset.x, np.abs(change))
