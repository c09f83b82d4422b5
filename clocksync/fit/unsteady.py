"""The offset of a clock that changes its rate, and its error, given the stretches in which it was steady.

A throttled counter may have done anything between two bounds, except to run backwards. So an event there is
known only to lie between the bound before it and the bound after it, which is what *monotony* allows. The
estimate is a string pulled taut from one steady stretch to the next, through the bounds in between.
"""

from collections.abc import Sequence
from itertools import zip_longest
from typing import NamedTuple

import numpy as np
from attrs import evolve

from tracemerge.timeline import arrays
from tracemerge.timeline.arrays import Floats, Mask

from ..curve import ZERO, Curve, Points
from .band import EPSILON, RISING, Band, Slopes
from .stretches import STEADY_BEND, Stretch

THROTTLED = 0.01  # a rate that is off by a smaller share is taken to be steered
_MOST_STEPS = 2**14


class SteadyPart(NamedTuple):
    """The fit of one stretch."""

    stretch: Stretch
    offset: Curve
    error: Curve


def believed(upper: Points, lower: Points, parts: Sequence[SteadyPart]) -> tuple[Points, Points]:
    """All bounds but those that were left out of the stretches."""
    if not parts:
        return upper, lower
    inside = Stretch.joined([part.stretch for part in parts])
    return (
        upper[_is_outside(upper, parts) | np.isin(upper.x, inside.upper.x)],
        lower[_is_outside(lower, parts) | np.isin(lower.x, inside.lower.x)],
    )


def _edges(parts: Sequence[SteadyPart]) -> Floats:
    return np.array([edge for part in parts for edge in (part.stretch.start, part.stretch.stop)])


def _is_outside(bounds: Points, parts: Sequence[SteadyPart]) -> Mask:
    edges = _edges(parts)
    is_outside: Mask = (np.searchsorted(edges, bounds.x) % 2 == 0) & ~np.isin(bounds.x, edges)
    return is_outside


def remark(whole: Stretch) -> str:
    slow, fast = sorted(1 / (1 + slope) for slope in (whole.rise, whole.fall))
    if whole.bend <= 0:
        return (
            f"the samples show {1 / (1 + whole.slope):.6g} times the stated rate, and are too few to show"
            " that it is steady; check `hz`, or take more"
        )
    if fast - slow < THROTTLED * fast:
        return f"the rate changes by {(1 - slow / fast) * 1e6:,.0f} ppm, which was followed"
    return f"the rate changes between {slow:.3g} and {fast:.3g} times the stated one, which was followed"


# The estimate


def offset_through(whole: Stretch, parts: Sequence[SteadyPart]) -> Curve:
    """The parts' own offsets, and between them the shortest way through the bounds."""
    rough = _joined(parts) if parts else _mean_line(whole)
    upper, lower = (side[_is_outside(side, parts)].without(rough) for side in (whole.upper, whole.lower))
    return rough + _taut(upper, lower, _edges(parts))


def _joined(parts: Sequence[SteadyPart]) -> Curve:
    x, y = [], []
    for part, later in zip_longest(parts, parts[1:]):
        ends = part.stretch.start, part.stretch.stop
        x.append(np.union1d(part.offset.x.clip(*ends), [*ends, *(_corner(part, later) if later else ())]))
        y.append(part.offset(x[-1]))
    return Curve(
        np.concatenate(x), np.concatenate(y), parts[0].offset.slope_before, parts[-1].offset.slope_after
    )


def _corner(earlier: SteadyPart, later: SteadyPart) -> list[float]:
    """Where the two lines meet, if that is between the stretches. One change of rate is the likeliest."""
    ends = np.array([earlier.stretch.stop, later.stretch.start])
    before, after = earlier.offset(ends) - later.offset(ends)
    corner = ends[0] + (ends[1] - ends[0]) * before / (before - after) if before * after < 0 else ends[0]
    return [corner] if ends[0] < corner < ends[1] else []


def _mean_line(whole: Stretch) -> Curve:
    upper, lower = whole.upper, whole.lower
    rise = upper.y[-1] - upper.y[0] + lower.y[-1] - lower.y[0]
    return Curve.line(lower.x[0], lower.y[0], RISING.clip(rise / (np.ptp(upper.x) + np.ptp(lower.x))))


def _taut(upper: Points, lower: Points, zeros: Floats) -> Curve:
    """The shortest curve between the bounds that is zero at these times, and level beyond its ends.

    Of each run of bounds that the curve so far misses on one side, the worst is a corner of the final one.
    """
    signs = np.repeat([-1.0, 1.0], [len(upper), len(lower)])
    bounds = Points.of(np.append(upper.x, lower.x), np.append(upper.y, lower.y), signs)
    x, y = zeros, np.zeros(len(zeros))
    while True:
        curve = Curve(x, y) if len(x) else ZERO
        misses = bounds.spread * (bounds.y - curve(bounds.x)) * ~np.isin(bounds.x, x)
        missed, misses = bounds[misses > EPSILON], misses[misses > EPSILON]
        if not missed:
            return curve
        starts = arrays.run_starts(missed.spread * (1 + np.searchsorted(x, missed.x)))
        worst = missed[np.lexsort((-misses, np.cumsum(starts)))[starts]]
        x, rows = np.unique(np.append(x, worst.x), return_index=True)
        y = np.append(y, worst.y)[rows]


# The error


def error_of(offset: Curve, whole: Stretch, parts: Sequence[SteadyPart], wander: float) -> Curve:
    """`wander` is the change of rate that the clock was declared to have. It serves if the bounds agree."""
    # Each interval between two bounds gets one error: what the rates allow, or monotony if that is less.
    times, change = whole.times, max(whole.rise - whole.fall, 0.0)
    least, most = sorted((whole.rise, whole.fall))
    if max(change, STEADY_BEND) <= wander:
        slopes, hidden = Slopes(max(most - wander, -1.0), least + wander), 0.0
    elif max(most, 0.0) - min(least, 0.0) < THROTTLED:
        # The change that an interval shows may have come all at once.
        slopes, hidden = Slopes(least - change, most + change), change
    else:
        # These slopes serve only beyond the bounds, where monotony says nothing.
        slopes, hidden = Slopes((1 + least) / 2 - 1, (1 + most) * 2 - 1), np.inf
    by_rate = Band.of(whole.upper, whole.lower, slopes).error_of(offset, 0.0)
    assert by_rate
    x = np.union1d(
        times, np.concatenate([by_rate.x, *(part.error.x for part in parts)]).clip(*times[[0, -1]])
    )
    pauses = np.diff(times)[np.searchsorted(times, x[:-1], "right") - 1]
    latest, earliest = (Points.of(side.x, side.x + side.y) for side in (whole.upper, whole.lower))
    errors = np.minimum(
        _larger_end(by_rate(x)) + hidden * pauses, _if_rising(latest, earliest, x, x + offset(x))
    )
    # Before the first bound of a side and after its last, monotony leaves that side open.
    errors = np.where(np.isfinite(errors), errors, _larger_end(by_rate(x)))
    for part in parts:
        first, last = np.searchsorted(x, [part.stretch.start, part.stretch.stop])
        errors[first:last] = np.minimum(errors[first:last], _in_stretch(part, x[first : last + 1]))
    return evolve(_in_steps(x, errors), slope_before=by_rate.slope_before, slope_after=by_rate.slope_after)


def _in_steps(x: Floats, heights: Floats) -> Curve:
    """At least each interval's height, in few steps, and none so short that the report could overlook it."""
    edges = np.unique(np.linspace(x[0], x[-1], _MOST_STEPS + 1))
    rows = (np.searchsorted(x, edges, "right") - 1).clip(max=len(heights) - 1)
    heights = np.maximum(np.maximum.reduceat(heights, rows[:-1]), heights[rows[1:]])
    firsts = np.flatnonzero(arrays.run_starts(heights))
    stops = np.nextafter(edges[np.append(firsts[1:], -1)], -np.inf)
    return Curve(np.stack([edges[firsts], stops], axis=1).ravel(), np.repeat(heights[firsts], 2))


def _in_stretch(part: SteadyPart, x: Floats) -> Floats:
    """A change that the bounds of a stretch did not notice is no larger than the room that they leave."""
    upper, lower = part.stretch.upper.without(part.offset), part.stretch.lower.without(part.offset)
    level = np.zeros(len(x))
    unnoticed = np.maximum(_if_rising(upper, lower, x, level), _if_rising(-lower, -upper, x, level))
    errors: Floats = _larger_end(part.error(x)) + unnoticed.clip(0) + part.stretch.room
    return errors


def _if_rising(upper: Points, lower: Points, x: Floats, estimate: Floats) -> Floats:
    """For each interval of `x`, how far from a rising estimate a curve can be that never falls."""
    ceilings = np.minimum.accumulate(np.append(upper.y, np.inf)[::-1])[::-1]
    floors = np.maximum.accumulate(np.append(-np.inf, lower.y))
    high, low = ceilings[np.searchsorted(upper.x, x[1:])], floors[np.searchsorted(lower.x, x[:-1], "right")]
    distances: Floats = np.maximum(high - estimate[:-1], estimate[1:] - low)
    return distances


def _larger_end(values: Floats) -> Floats:
    larger: Floats = np.maximum(values[:-1], values[1:])
    return larger
