"""Judges the difference between two runs against the noise.

The steps show how much they scatter, but one run cannot show how much runs do. So a share of the time is set
aside for that: the same program on the same machine moves by 3 or 4%.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from statistics import fmean
from typing import NamedTuple

import numpy as np

from tracemerge.timeline.arrays import Floats, Ints
from tracemerge.timeline.wording import format_duration, plural, some

from ..report.model import Report
from .changes import Change
from .runs import Run, Unit

# As shares of the first run's time.
_SAME, _BETWEEN_RUNS, _OF_ONE_SAMPLE, _LEAST_ADDED = 0.045, 0.06, 0.1, 0.01
_STALL = 0.25  # of a step
_IF_STEPS = "if it has steps, give --step-name"
_OF_UNIT = {Unit.STEP: "has steps", Unit.RUN: "has no steps", Unit.WAVES: "is a thread trace"}


class Judgement(NamedTuple):
    verdict: str
    noise: float | None
    """A difference of this size may be chance."""
    reason: str = ""
    """Why it is unclear, if that is not for the noise."""


def judge(before: Run, after: Run, changes: Sequence[Change]) -> Judgement:
    if before.unit is not after.unit:
        reason = f"before {_OF_UNIT[before.unit]}, and after {_OF_UNIT[after.unit]}"
        return Judgement(
            "unclear", None, reason + "; see --step-name" * (Unit.STEP in (before.unit, after.unit))
        )
    if not before.time or not after.time:
        return Judgement("unclear", None)
    found = _weigh(before.time, after.time, (before.steps, after.steps), before.unit, changes)
    if reason := _unequal_work(before, after, changes, is_as_long=found.verdict == "same"):
        return Judgement("unclear", found.noise, reason)
    # With few steps, much depends on how far behind the device was when the recording began and ended.
    steps = before.steps_until_done, after.steps_until_done
    if steps != (before.steps, after.steps):
        first, second = (fmean(each.values()) for each in steps)
        if _weigh(first, second, steps, before.unit, changes).verdict != found.verdict:
            times = f"{format_duration(second)}, against {format_duration(first)}"
            return Judgement("unclear", found.noise, f"measured on the device, a step took {times}")
    return found


def _weigh(
    before: float, after: float, steps: Sequence[Mapping[int, float]], unit: Unit, changes: Sequence[Change]
) -> Judgement:
    delta, of_steps = after - before, _noise_of_steps(*(np.array(list(each.values())) for each in steps))
    if of_steps is None:
        noise = (_BETWEEN_RUNS if unit is Unit.WAVES else _OF_ONE_SAMPLE) * before
    else:
        noise = math.hypot(of_steps, (_LEAST_ADDED if _is_added(changes, delta) else _BETWEEN_RUNS) * before)
    if abs(delta) > noise:
        return Judgement("slower" if delta > 0 else "faster", noise)
    is_same = abs(delta) <= _SAME * before and (of_steps or 0) <= 2 * _OF_ONE_SAMPLE * before
    return Judgement("same" if is_same else "unclear", noise)


def _noise_of_steps(before: Floats, after: Floats) -> float | None:
    """Half of Welch's 95% interval for the difference of the means. None if neither run has two steps."""
    sides = [
        _without_recurring_stalls(*both) for both in ((before, after), (after, before)) if len(both[0]) > 1
    ]
    if not sides:
        return None
    variances = np.array([own.var(ddof=1) / len(own) for own in sides])
    total = variances.sum() + (sides[0].var(ddof=1) if len(sides) == 1 else 0)
    if not total:
        return 0.0
    freedom = variances.sum() ** 2 / (variances**2 / [len(own) - 1 for own in sides]).sum()
    student = 1.96 + 2.4 / freedom + 3 / freedom**2 + 5.3 / freedom**4
    return float(student * math.sqrt(total))


def _without_recurring_stalls(own: Floats, other: Floats) -> Floats:
    """Stalls that come again and again in one run, and never in the other, are a change and not noise."""

    def stalls(times: Floats) -> Ints:
        usual = np.median(times)
        return np.flatnonzero(times - usual > max(_STALL * usual, 8 * np.median(np.abs(times - usual))))

    found = stalls(own)
    # The first steps may be a warm-up.
    later = np.count_nonzero(found != np.arange(len(found)))
    is_frequent = later >= min(max(2, len(own) / 6), 5) and later * len(other) >= 1.5 * len(own)
    return np.delete(own, found) if is_frequent and not len(stalls(other)) else own


def _is_added(changes: Sequence[Change], delta: float) -> bool:
    """Whether the difference is work that each step has gained or lost. No noise between runs does that."""
    parts = []
    for each in changes:
        fewer, more = sorted((each.before, each.after), key=lambda own: own[0])
        if more[0] - fewer[0] >= 0.5:
            sign = 1 if (more is each.after) == (delta > 0) else -1
            parts.append(sign * min(more[1] * (1 - fewer[0] / more[0]), abs(each.delta)))
    along, against = sum(part for part in parts if part > 0), -sum(part for part in parts if part < 0)
    return bool(along > 2 / 3 * abs(delta) and against < along / 4)


def _unequal_work(before: Run, after: Run, changes: Sequence[Change], is_as_long: bool) -> str:
    """Without steps, more of the same passes for a slowdown, and a recording of fixed length hides one."""
    if before.unit is Unit.WAVES and not 0.9 < after.waves / before.waves < 1.1:
        return f"before has {plural(before.waves, 'traced wave')}, and after {after.waves:,}"
    both = [each for each in changes if each.before[0] and each.after[0] and each.before[2] + each.after[2]]
    if before.unit is not Unit.RUN or not both:
        return ""
    ratios = [each.after[0] / each.before[0] for each in both]
    counts, _, times = np.transpose([each.before + each.after for each in both])
    quartiles = np.quantile(ratios, [0.25, 0.75], weights=counts, method="inverted_cdf")
    most = min(quartiles, key=lambda ratio: abs(ratio - 1))
    if len(both) > 1 and not 0.9 < most < 1.1:
        return f"the second run did most things {most:.2g} times as often; {_IF_STEPS}"
    done = np.quantile(ratios, 0.5, weights=times, method="inverted_cdf")
    if is_as_long and abs(done - 1) > _SAME:
        reason = f"the second run did {done:.0%} of the first's work in that time, as if both were cut off"
        return f"{reason}; {_IF_STEPS}"
    return ""


def unlike(before: Run, after: Run, changes: Sequence[Change], reports: Sequence[Report]) -> Iterator[str]:
    """What differs in how the two were run or recorded."""
    first, second = before.setup, after.setup
    for what, *both in (
        ("devices", first.devices, second.devices),
        ("formats", first.formats, second.formats),
    ):
        if all(both) and both[0] != both[1]:
            earlier, later = (some(sorted(each), 3) for each in both)
            yield f"the {what} differ: {earlier} before, and {later} after"
    named = [each for each in changes if each.named.kind not in ("host", "idle")]
    times = [(each.before[2] + each.after[2], each.status) for each in named]
    if sum(time for time, status in times if status) > 0.9 * sum(time for time, _ in times):
        yield "the two have few names in common, so they may be different programs"
    if max(first.ranks, 1) != max(second.ranks, 1):
        yield f"before has {plural(max(first.ranks, 1), 'rank')}, and after {max(second.ranks, 1):,}"
    for side, own, other, report in zip(
        ("before", "after"), (first, second), (second, first), reports, strict=True
    ):
        if own.has_stacks and not other.has_stacks:
            yield f"only {side} recorded Python's stacks, which slows the host"
        if own.shapes and other.shapes is not None and not other.shapes:
            yield f"only {side} recorded its operators' {some(sorted(own.shapes), 3)}, which slows the host"
        if lossy := [each.label for each in report.sources if each.lost != 0 or each.skipped or each.damaged]:
            yield f"{side} has lost or damaged records in {some(lossy, 2)}"
