"""From the evidence about one pair of clocks to the offset between them, and its error.

Samples are first cut where a clock leapt. Each piece is fitted as a steady clock, and if that leaves a sharp
bend or a lasting miss, as one that changes its rate. The ends of ranks' operations have a fit of their own.
"""

import math
from contextlib import suppress
from itertools import pairwise

import numpy as np
from attrs import evolve, frozen

from tracemerge.timeline.wording import format_duration

from ..curve import NO_POINTS, ZERO, Curve, Points
from . import estimate, leaps, outliers, unsteady
from .band import RISING, WARMING, Band, Slopes, error_for_warming, forced_slopes
from .outliers import find_spikes
from .stretches import STEADY_BEND, Stretch, find_stretches, rejoined, shows_a_clock
from .unsteady import THROTTLED, SteadyPart

# Timestamps have a noise of their own. Bounds that miss each other by no more than this are loosened.
_SLACKS = (0.0, 250.0, 2000.0)
_SLOWEST = -0.999  # time never stands still
_WIDEST_WANDER = 10
_FEWEST_WITNESSES = 4  # bounds that must agree before another is taken for a spike
_RATE_REACH = 4  # times the length of the evidence
_SET_ASIDE = "{:,} of {:,} pairs of times contradict the rest, and were set aside"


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
    ends_agree: bool = False
    """The ends give no reason to leave `expected`, so only a bound can."""
    suspects: Points = NO_POINTS
    """Offsets that are not believed, but that the error must allow for."""
    can_leap: bool = False
    """One of the clocks may be set, or jumps over a suspend."""
    may_warm: bool = False
    """Nobody stated the wander, so a larger one is allowed for where the bounds are minutes apart."""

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
    believed: tuple[Points, Points] = NO_POINTS, NO_POINTS
    """The upper and the lower bounds that a steady fit kept."""


def fit(evidence: Evidence) -> Fit:
    """Raises `Contradiction`."""
    if evidence.lag is not None:
        return _fit_operations(evidence)
    # A counter that slows by a share w takes w / (1 - w) longer for each tick.
    evidence = evolve(evidence, wander=evidence.wander / max(1 - evidence.wander, 1 / _WIDEST_WANDER))
    nominal, gaps = 0.0, []
    if evidence.sampled:
        nominal = leaps.other_rate(evidence.hints, evidence.tolerance) or 0.0
        gaps = leaps.find_leaps(evidence.hints, _around(nominal, evidence.tolerance), evidence.can_leap)
    cuts = [-math.inf, *((last + first) / 2 for last, first in gaps), math.inf]
    fitted, *later = (_fit_between_leaps(evidence.between(*ends), nominal) for ends in pairwise(cuts))
    for part, gap in zip(later, gaps, strict=True):
        fitted = _across_leap(fitted, part, *gap)
    return fitted


def _around(slope: float, share: float) -> Slopes:
    return Slopes(slope + max(-share, _SLOWEST) * (1 + slope), slope + share * (1 + slope))


def _fit_between_leaps(evidence: Evidence, nominal: float) -> Fit:
    """A steady clock if that explains the evidence, and else one that changes its rate."""
    try:
        steady = _fit_at_rate(evidence, nominal)
    except Contradiction:
        return _fit_unsteady(evidence)
    if not _explains(steady, evidence, nominal):
        with suppress(Contradiction):
            return _fit_unsteady(evidence)
    return steady


def _fit_at_rate(evidence: Evidence, nominal: float) -> Fit:
    allowed = _around(nominal, max(evidence.tolerance, evidence.wander))
    fitted = _fit_steady(evolve(evidence, wander=evidence.wander * (1 + nominal)), allowed, nominal)
    if abs(nominal) <= evidence.tolerance:
        return fitted
    what = "samples" if evidence.sampled else "matched events"
    remark = f"the {what} show {1 / (1 + nominal):.6g} times the stated rate, and were followed; check `hz`"
    return evolve(fitted, remarks=(remark, *fitted.remarks))


def _explains(steady: Fit, evidence: Evidence, nominal: float) -> bool:
    """False if the bounds that a steady fit bends for, or sets aside, may rather show a change of rate."""
    if not (evidence.tolerance and evidence.upper and evidence.lower):
        return True
    if steady.set_aside and min(map(len, steady.believed)) < _FEWEST_WITNESSES:
        return False
    believed = Stretch.of(*steady.believed)
    if abs(nominal) >= THROTTLED and not believed.could_show_a_bend:
        return False
    if not steady.set_aside:
        return believed.bend <= max(STEADY_BEND, min(evidence.wander, evidence.tolerance))
    if believed.bend > STEADY_BEND / 4:
        return False
    # After a wrong bound the offset comes back. At either end, nothing shows that it does.
    slopes = outliers.slopes_to_the_last((evidence.upper, evidence.lower), steady.believed, steady.offset)
    if len(slopes) == 1 == steady.set_aside:
        return evidence.can_leap or not 1 / leaps.LEAP_PACE < 1 + slopes[0] / (1 + nominal) < leaps.LEAP_PACE
    return 2 * len(slopes) <= steady.set_aside


def _fit_unsteady(evidence: Evidence) -> Fit:
    """Believes all bounds that rise together. Raises `Contradiction`."""
    count = max(len(evidence.upper), len(evidence.lower))
    upper, lower, slack = _consistent(evidence, RISING, count // 4)
    if not all(side and side.x[0] < side.x[-1] for side in (upper, lower)):
        raise Contradiction("the pairs of times contradict each other")
    loose = Stretch.of(upper, lower).loosened(_SLACKS[-1])
    found, share = find_stretches(loose)
    found = rejoined(loose, found)
    is_as_declared = max(loose.bend, STEADY_BEND) <= evidence.wander
    if not (evidence.sampled or is_as_declared or shows_a_clock(loose, found, share)):
        raise Contradiction(
            "they fit only if the clock's rate changes every few events; check the keys, or set"
            " `wander_ppm` if it really does"
        )
    parts = [part for stretch in found if (part := _fit_stretch(evidence, stretch, slack))]
    whole = Stretch.of(*unsteady.believed(upper, lower, parts))
    if whole.bend <= STEADY_BEND and whole.could_show_a_bend:
        with suppress(Contradiction):
            return _fit_at_rate(evidence, whole.slope)
    offset, bent_by = leaps.rising(unsteady.offset_through(whole, parts))
    error = unsteady.error_of(offset, whole, parts, evidence.wander) + bent_by + Curve.line(0.0, slack)
    remarks = [unsteady.remark(whole)]
    if set_aside := len(evidence.upper) + len(evidence.lower) - len(whole.upper) - len(whole.lower):
        given = evidence.upper.raised(slack), evidence.lower.raised(-slack)
        error += outliers.error_for_set_aside(given, (whole.upper, whole.lower), offset)
        remarks.append(_SET_ASIDE.format(set_aside, count))
    return Fit(offset, error, set_aside, tuple(remarks))


def _fit_stretch(evidence: Evidence, loose: Stretch, slack: float) -> SteadyPart | None:
    stretch, hints = loose.loosened(slack - _SLACKS[-1]), evidence.hints.within(loose.start, loose.stop)
    # With so much wander, none of its bounds looks like a spike.
    wander = max(evidence.wander * (1 + loose.slope), 2 * (stretch.rise - stretch.fall))
    own = Evidence(stretch.upper, stretch.lower, hints, evidence.tolerance, wander, evidence.sampled)
    try:
        fitted = _fit_steady(own, stretch.slopes(2 * STEADY_BEND), loose.slope)
    except Contradiction:
        return None
    return SteadyPart(stretch, fitted.offset, fitted.error) if fitted.error else None


def _fit_operations(evidence: Evidence) -> Fit:
    shape, strays = leaps.find_shape(evidence.hints, evidence.tolerance)
    shape = None if evidence.ends_agree else shape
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
    most_spikes = most - set_aside if count > _FEWEST_WITNESSES or evidence.lag is not None else 0
    bad_upper, bad_lower = find_spikes(upper, lower, allowed, evidence.wander, most_spikes)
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
        curve = estimate.through_brackets(curve, hints, slack) if evidence.sampled else curve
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
        is_near = np.abs(curve(times) - evidence.expected).max() <= max(scatter, evidence.lag or 0)
        if (is_near or evidence.ends_agree) and band.holds(unmoved):
            curve = unmoved

    remarks = []
    if set_aside:
        remarks.append(_SET_ASIDE.format(set_aside, count))
    if slack == _SLACKS[-1]:
        remarks.append(
            f"the times miss each other by up to {format_duration(2 * slack)}; the error allows for that"
        )
    if rise - fall > max(STEADY_BEND, evidence.wander):
        remarks.append(
            f"the rate has to change by {(rise - fall) * 1e6:.0f} ppm, so some evidence may be wrong"
        )
    error = band.error_of(curve, slack)
    if error and evidence.sampled and rise - fall > evidence.wander:
        error += leaps.possible_leaps(hints, evidence.wander)
    if error and set_aside:
        given = evidence.upper.raised(slack), evidence.lower.raised(-slack)
        error += outliers.error_for_set_aside(given, (upper, lower), curve)
    if error and evidence.may_warm and evidence.lag is None and wander < WARMING:
        warm = Slopes(allowed.clip(rise - WARMING), allowed.clip(fall + WARMING))
        error += error_for_warming(band, Band.of(upper, lower, warm), curve)
    return Fit(curve, error, set_aside, tuple(remarks), (upper, lower))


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
