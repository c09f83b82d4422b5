"""From the evidence about one pair of clocks to the offset between them, and its error."""

import math
from itertools import pairwise

import numpy as np
from attrs import evolve, frozen

from tracemerge.timeline.wording import format_duration

from ..curve import NO_POINTS, ZERO, Curve, Points
from . import estimate, leaps, outliers
from .band import Band, Slopes, forced_slopes
from .outliers import find_spikes

# Timestamps have a noise of their own. Bounds that miss each other by no more than this are loosened.
_SLACKS = (0.0, 250.0, 2000.0)
_SLOWEST = -0.999  # time never stands still
_ODD_BEND = 100e-6
_RATE_REACH = 4  # times the length of the evidence


class Contradiction(Exception):
    """The evidence cannot be true, even without a few of its parts."""


@frozen(eq=False)
class Evidence:
    """What is known of the offset: the other clock's reading minus this one's, against this one's."""

    upper: Points
    lower: Points
    hints: Points
    tolerance: float
    wander: float
    sampled: bool = False
    """Each hint is the middle of a bracket, and its spread is half the bracket's width."""
    expected: float | None = None
    """The offset if both clocks are right. It stands unless the evidence speaks against it."""
    lag: float | None = None
    """Set where hints are the ends of operations: how far those can differ for good on clocks that agree."""
    suspects: Points = NO_POINTS
    """Offsets that are not believed, but that the error must allow for."""

    def between(self, start: float, stop: float) -> "Evidence":
        upper, lower, hints = (points.between(start, stop) for points in (self.upper, self.lower, self.hints))
        return evolve(self, upper=upper, lower=lower, hints=hints)


@frozen(eq=False)
class Fit:
    offset: Curve
    error: Curve | None
    """None if the evidence leaves a side open."""
    set_aside: int = 0
    remarks: tuple[str, ...] = ()


def fit(evidence: Evidence) -> Fit:
    """Raises `Contradiction`."""
    if evidence.lag is not None:
        return _fit_operations(evidence)
    slope = leaps.other_rate(evidence.hints, evidence.tolerance) if evidence.sampled else None
    nominal = slope or 0.0
    reach = evidence.tolerance * (1 + nominal)
    allowed = Slopes(max(nominal - reach, _SLOWEST * (1 + nominal) + nominal), nominal + reach)
    evidence = evolve(evidence, wander=evidence.wander * (1 + nominal))
    gaps = leaps.find_leaps(evidence.hints, allowed) if evidence.sampled else []
    cuts = [-math.inf, *((last + first) / 2 for last, first in gaps), math.inf]
    fitted, *later = (_fit_steady(evidence.between(*ends), allowed, nominal) for ends in pairwise(cuts))
    for part, gap in zip(later, gaps, strict=True):
        fitted = _across_leap(fitted, part, *gap)
    if slope is not None:
        remark = (
            f"the samples show {1 / (1 + slope):.6g} times the stated rate, and were followed; check `hz`"
        )
        return evolve(fitted, remarks=(remark, *fitted.remarks))
    return fitted


def _fit_operations(evidence: Evidence) -> Fit:
    shape, strays = leaps.find_shape(evidence.hints, evidence.tolerance)
    reach, steady = evidence.tolerance, evidence
    if shape:
        reach += shape.rate_doubt
        steady = evolve(
            evidence,
            upper=evidence.upper.without(shape.curve).raised(shape.slack),
            lower=evidence.lower.without(shape.curve).raised(-shape.slack),
            hints=evidence.hints.without(shape.curve),
            expected=evidence.expected if shape.curve is ZERO else None,
        )
    fitted = _fit_steady(steady, Slopes(-reach, reach), 0.0)
    offset, error, remarks = fitted.offset, fitted.error, fitted.remarks
    if shape:
        offset, bent_by = leaps.rising(offset + shape.curve)
        error = error and error + shape.doubt + bent_by + Curve.line(0.0, shape.slack)
        remarks = (*filter(None, [shape.remark]), *remarks)
    if error and (doubt := outliers.error_for_suspects(strays, evidence.suspects, evidence.hints, offset)):
        error += doubt
        remarks = (*remarks, "a few operations do not fit the rest, so the error is larger around them")
    return Fit(offset, error, fitted.set_aside, remarks)


def _fit_steady(evidence: Evidence, allowed: Slopes, nominal: float) -> Fit:
    count = max(len(evidence.upper), len(evidence.lower))
    most = max(count // 4, int(count >= 3))
    upper, lower, slack = _consistent(evidence, allowed, most)
    set_aside = len(evidence.upper) + len(evidence.lower) - len(upper) - len(lower)
    bad_upper, bad_lower = find_spikes(upper, lower, allowed, evidence.wander, most - set_aside)
    set_aside += int(bad_upper.sum() + bad_lower.sum())
    rise, fall = (forced.slope for forced in forced_slopes(upper, lower, allowed))
    doubt = rise - fall
    if bad_upper.any() or bad_lower.any():
        # At either end a spike looks like a true bend, so the error must allow for both.
        at_an_end = any(bad[0] or bad[-1] for bad in (bad_upper, bad_lower))
        upper, lower = upper[~bad_upper], lower[~bad_lower]
        rise, fall = (forced.slope for forced in forced_slopes(upper, lower, allowed))
        doubt = doubt if at_an_end else rise - fall
    if not (upper or lower) and (evidence.sampled or not evidence.hints):
        raise Contradiction("the pairs of times contradict each other")
    wander = max(evidence.wander, 2 * doubt)
    band = Band.of(upper, lower, Slopes(allowed.clip(rise - wander), allowed.clip(fall + wander)))

    precision = (allowed.most - allowed.least) / 20
    hints = evidence.hints
    if evidence.sampled:
        hints = hints[np.abs(band.clamp(hints.x, hints.y) - hints.y) <= hints.spread + slack]
    if hints:
        curve, scatter = estimate.from_hints(hints, Slopes(*sorted((rise, fall))).clip(nominal), precision)
    elif upper and lower:
        curve, scatter = estimate.between_bounds(
            upper, lower, rise, fall, _likely_slope(rise, fall, nominal, precision)
        )
    elif upper:
        curve, scatter = estimate.under_bounds(upper, allowed, nominal).curve, math.inf
    else:
        curve, scatter = -estimate.under_bounds(-lower, -allowed, -nominal).curve, math.inf
    if evidence.expected is not None and hints and band.slopes.clip(0.0) == 0.0:
        curve = _levelled_off(curve, hints.x[0], hints.x[-1])
    curve = band.confine(curve)
    if evidence.expected is not None and band.slopes.clip(0.0) == 0.0:
        unmoved, times = Curve.line(0.0, evidence.expected), hints.x if hints else curve.x
        if np.abs(curve(times) - evidence.expected).max() <= max(scatter, evidence.lag or 0) and band.holds(
            unmoved
        ):
            curve = unmoved

    remarks = []
    if set_aside:
        remarks.append(f"{set_aside:,} of {count:,} pairs of times contradict the rest, and were set aside")
    if slack == _SLACKS[-1]:
        remarks.append(
            f"the times miss each other by up to {format_duration(2 * slack)}; the error allows for that"
        )
    if rise - fall > max(_ODD_BEND, evidence.wander):
        remarks.append(
            f"the rate has to change by {(rise - fall) * 1e6:.0f} ppm, so some evidence may be wrong"
        )
    error = band.error_of(curve, slack)
    if error and evidence.sampled and rise - fall > evidence.wander:
        error += leaps.possible_leaps(hints, evidence.wander)
    if error and set_aside:
        given = evidence.upper.raised(slack), evidence.lower.raised(-slack)
        error += outliers.error_for_set_aside(given, (upper, lower), curve)
    return Fit(curve, error, set_aside, tuple(remarks))


def _levelled_off(curve: Curve, first: float, last: float) -> Curve:
    """A rate that was seen for a second says nothing of the next hour."""
    if not (curve.slope_before or curve.slope_after):
        return curve
    reach = _RATE_REACH * (last - first)
    # The slope of a short last piece is mostly noise.
    slope = float(curve(last) - curve(first)) / max(last - first, 1)
    curve, x = Curve(curve.x, curve.y, slope, slope), np.union1d(curve.x, [first - reach, last + reach])
    return Curve(x, curve(x))


def _likely_slope(rise: float, fall: float, nominal: float, precision: float) -> float:
    """The nominal rate, unless the bounds pin down the true one or rule the nominal one out."""
    if fall - rise < precision:
        return (rise + fall) / 2
    if rise <= nominal <= fall:
        return nominal
    # The very edge would leave the line no room between the bounds.
    return Slopes(rise + precision / 2, fall - precision / 2).clip(nominal)


def _consistent(evidence: Evidence, allowed: Slopes, most: int) -> tuple[Points, Points, float]:
    """The bounds that can all be true, and by how much they were loosened."""
    # Noise can be told from a wrong match only where there are several.
    for slack in _SLACKS if most else _SLACKS[:2]:
        upper, lower = evidence.upper.raised(slack), evidence.lower.raised(-slack)
        bad_upper, bad_lower = outliers.impossible(upper, lower, allowed)
        wrong = int(bad_upper.sum() + bad_lower.sum())
        if wrong <= most:
            return upper[~bad_upper], lower[~bad_lower], slack
    count = max(len(upper), len(lower))
    raise Contradiction(f"{min(wrong, count):,} of {count:,} pairs of times contradict the others")


def _across_leap(before: Fit, after: Fit, last: float, first: float) -> Fit:
    """Nobody knows when in the gap the clock leapt. The old offset holds for as long as it can."""
    leap = float(after.offset(first) - before.offset(last))
    held = max(last, first + min(leap, 0.0) - 1)

    def joined(old: Curve, new: Curve, gap: dict[float, float]) -> Curve:
        knots = {last: float(old(last)), first: float(new(first))} | gap
        early, late = old.x < last, new.x > first
        x = np.concatenate([old.x[early], sorted(knots), new.x[late]])
        y = np.concatenate([old.y[early], [knots[time] for time in sorted(knots)], new.y[late]])
        return Curve(x, y, old.slope_before, new.slope_after)

    error = None
    if before.error and after.error:
        drift = abs(before.offset(first) - before.offset(last)) + abs(
            after.offset(first) - after.offset(last)
        )
        worst = abs(leap) + float(drift + before.error(first) + after.error(last))
        inside = np.nextafter([last, first], [first, last]).tolist()
        error = joined(before.error, after.error, dict.fromkeys(inside, worst))
    remark = f"one of the clocks leapt by {format_duration(abs(leap))} between two samples"
    offset = joined(before.offset, after.offset, {held: float(before.offset(last))})
    return Fit(offset, error, before.set_aside + after.set_aside, (*before.remarks, remark, *after.remarks))
