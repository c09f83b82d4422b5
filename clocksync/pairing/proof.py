"""Decides which shift, if any, pairs some consecutive operations of one series with another series.

Each shift is scored in natural logarithms of the odds:

- *Coincidence.* True partners are early and late together, so their intervals agree better than those of the
  next best shift, which shows how irregular the work is. A regular or a short series earns nothing here.
- *Keys.* Sequence numbers and step numbers speak for one shift.
- *Wall clocks* are usually right to milliseconds, so the larger the move, the more it costs.

The best must beat every other shift by a margin. It must also beat "unrelated", and for that keys and clocks
count only where the two are sure to be of one group and were recorded at one time.
"""

import math
from enum import Enum, auto
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from tracemerge.timeline.arrays import Ints
from tracemerge.timeline.wording import format_duration

from .series import LONG, Agreement, Series, median, typical

_MARGIN = math.log(100)
_PROVED = 7.0  # by chance, coincidence gets this far less than once in ten thousand times
_USUAL_SKEW, _DEAREST_MOVE = 3e6, 14.0
_STEP_WEIGHT, _NUMBER_WEIGHT, _MOST_FOR_NEARNESS = 5.0, 20.0, 3.0
_TIGHT_ENDS = 25e3  # nanoseconds
_MOST_CELLS = 2**21


class Kinship(Enum):
    """What is known of two series, apart from their times."""

    UNKNOWN = auto()
    SAME_GROUP = auto()
    """The same ranks take part in both, and they were recorded at about one time."""
    ALREADY_PAIRED = auto()
    """Other operations of these two are proved to be the same."""


class Prior(NamedTuple):
    kinship: Kinship
    offset: float | None
    """The offset to expect, if there is one."""
    apart: bool = False
    """They were not recorded at one time, by their clocks."""
    numbered: bool = False
    """Their sequence numbers agree at shift 0."""


class Refusal(NamedTuple):
    reason: str
    """It completes the sentence "its operations and those of the other ..."."""
    clocks_disagree: bool = False
    """Whatever the pairing, the expected offset is wrong."""


class _Chance(NamedTuple):
    """How well the wrong shifts agree. Where the work repeats, another group or run would do as well."""

    scatter: float
    contradicted: float
    """The share of pairs whose bounds clash."""
    size: int


class _Scored(NamedTuple):
    score: float
    coincidence: float
    move: float
    agreement: Agreement

    @property
    def stays(self) -> bool:
        return self.move <= self.agreement.lag


def prove(own: Series, other: Series, window: range, others: range, prior: Prior) -> Agreement | Refusal:
    """Pairs the rows `window` of `own` with some of the rows `others`."""
    shifts = _likely_shifts(own, other, window, others, prior)
    tried = [each for s in shifts if len(each := Agreement.at_shift(own, other, s, window, others))]
    chance = _chance(tried)
    possible = (each for each in tried if each.contradictions <= len(each) // 8)
    scored = sorted((_score(each, chance, prior) for each in possible), key=lambda each: -each.score)
    clocks_disagree = _must_meet(own, other, window, prior) and not any(each.stays for each in scored)
    if not scored:
        return Refusal("do not match at any shift", clocks_disagree)
    reason = _unrelated(scored[0], scored[1:], prior) or _rival(scored[0], scored[1:], prior)
    return Refusal(reason, clocks_disagree) if reason else scored[0].agreement


def _must_meet(own: Series, other: Series, window: range, prior: Prior) -> bool:
    """Whether, if the expected offset is right, some of these operations are sure to have their partners."""
    if prior.kinship is not Kinship.SAME_GROUP or prior.offset is None:
        return False
    ends = own.end[window.start : window.stop] + prior.offset
    return prior.numbered or int(((ends > other.end[0]) & (ends < other.end[-1])).sum()) > 2


def _likely_shifts(own: Series, other: Series, window: range, others: range, prior: Prior) -> list[int]:
    """Those whose intervals agree best, those nearest to the expected offset, and those that keys suggest."""
    size = min(len(window), max(12, _MOST_CELLS // len(others)))
    rows = slice(start := window.start + (len(window) - size) // 2, start + size)

    def slid(column: np.ndarray, blank: float) -> np.ndarray:
        """A row for each shift, with what lies opposite the window."""
        return sliding_window_view(
            np.pad(column[others.start : others.stop], size - 1, constant_values=blank), size
        )

    ends = slid(other.end, np.nan)
    shifts = np.arange(len(ends)) + (others.start - start - size + 1)
    overlap = np.count_nonzero(~np.isnan(ends), axis=1)
    is_alike = np.count_nonzero(slid(other.kinds, -1) == own.kinds[rows], axis=1) >= 0.7 * overlap
    ends, shifts, overlap = ends[is_alike], shifts[is_alike], overlap[is_alike]
    chosen = [np.array([0] if prior.numbered else [], np.int64), _by_step(own, other, window, others)]
    if prior.offset is not None and len(ends):
        moves = np.nanmin(np.abs(ends - own.end[rows] - prior.offset), axis=1)
        chosen.append(shifts[np.argsort(moves, kind="stable")[:3]])
    if size > 1 and len(ends):
        intervals, own_intervals = np.diff(ends), np.diff(own.end[rows])
        ratios = np.sort(intervals / np.maximum(own_intervals, 1), axis=1)  # NaN sorts last
        ratio = ratios[np.arange(len(ends)), (overlap - 1) // 2 - (overlap > 1) * (overlap % 2)].clip(
            0.8, 1.2
        )
        misfits = np.log(np.abs(intervals - ratio[:, None] * own_intervals) + 1000)
        misfit = np.nansum(misfits, axis=1) / np.maximum(overlap - 1, 1)
        order, is_long = np.argsort(misfit, kind="stable"), 2 * overlap >= overlap.max()
        chosen += [shifts[order[is_long[order]][:4]], shifts[order[(~is_long & (overlap > 4))[order]][:2]]]
    elif len(ends):
        chosen.append(shifts[:2])
    return list(dict.fromkeys(np.concatenate(chosen).tolist()))


def _by_step(own: Series, other: Series, window: range, others: range) -> Ints:
    """The shift at which most of the window has the same place in the same step."""
    steps, places = own.steps[window.start : window.stop], own.places[window.start : window.stop]
    theirs = other.steps[others.start : others.stop]
    first = np.searchsorted(theirs, steps).clip(max=len(theirs) - 1)
    shifts = first + others.start - other.places[first + others.start] + places - np.array(window)
    values, counts = np.unique(shifts[(theirs[first] == steps) & (steps >= 0)], return_counts=True)
    return values[np.argsort(-counts, kind="stable")[:2]]


def _chance(tried: list[Agreement]) -> _Chance | None:
    """Taken from the shifts that overlap well, without the best of them."""
    longest = max(map(len, tried), default=0)
    long = sorted((each for each in tried if len(each) >= max(3, longest / 2)), key=lambda each: each.scatter)
    if len(long) < 2:
        return None
    return _Chance(long[1].scatter, min(each.contradictions / len(each) for each in long[1:]), len(long[1]))


def _coincidence(agreement: Agreement, chance: _Chance | None) -> float:
    count = agreement.freedom
    if not count:
        return 0.0
    intervals, is_long = agreement.intervals, len(agreement) >= LONG
    if chance and chance.size > 6 and chance.scatter < typical(intervals) / 2:
        irregularity = chance.scatter if is_long else min(chance.scatter, typical(intervals) / 20)
        # A likelihood ratio for two samples' scales, halved since neighbouring intervals share an end.
        odds = count / 2 * math.log(math.cosh(max(math.log(irregularity / agreement.scatter), 0)))
        # Where ends scatter widely, the bounds say more. But a few may clash only because a step ends there.
        odds += math.log(2) * count * max(chance.contradicted - 1 / 8, 0)
        # No independent work keeps step as closely as this, however regular it is.
        assumed = typical(np.minimum(intervals / 2000, 5000))
    else:
        # Nothing repeats, so nobody can tell how well another step or run would agree.
        odds, assumed = 0.0, typical(np.minimum(0.03 * intervals, math.inf if is_long else 50e3))
        assumed = min(assumed, max(chance.scatter, 5000) if chance else math.inf)
    ratio = max(math.log(assumed / agreement.scatter), 0)
    return max(odds, 0.7 * count * (ratio - (1 - math.exp(-2 * ratio)) / 2)) - 2 * agreement.contradictions


def _score(agreement: Agreement, chance: _Chance | None, prior: Prior) -> _Scored:
    coincidence, move = _coincidence(agreement, chance), math.inf
    score = coincidence + _STEP_WEIGHT * agreement.step_vote
    if prior.numbered and not agreement.shift:
        score += _NUMBER_WEIGHT
    if prior.offset is not None:
        move = abs(median(agreement.offsets) - prior.offset)
        score += _nearness(agreement, move) - _cost(move)
    return _Scored(score, coincidence, move, agreement)


def _cost(move: float) -> float:
    return min(math.log1p((move / _USUAL_SKEW) ** 2), _DEAREST_MOVE)


def _nearness(agreement: Agreement, move: float) -> float:
    """Chance would put an end anywhere between two others, and seldom right on one."""
    own = agreement.own
    interval = (own.end[-1] - own.end[0]) / max(len(own) - 1, 1)
    return min(math.log(max(interval / 2 / (move + agreement.scatter), 1)), _MOST_FOR_NEARNESS)


def _rival(best: _Scored, rest: list[_Scored], prior: Prior) -> str | None:
    if prior.numbered:
        return None if not best.agreement.shift else "agree better at another shift than by their numbers"
    for rival in rest:
        # Step numbers count from wherever each profiler was started, so alone they overrule no clock.
        spares_a_move = (
            rival.stays and not best.stays and best.coincidence < _PROVED and len(rival.agreement) > 2
        )
        if best.score - rival.score < _MARGIN or spares_a_move:
            apart = abs(median(rival.agreement.offsets) - median(best.agreement.offsets))
            return f"fit about as well {format_duration(apart)} earlier or later, so either could be wrong"
    return None


def _unrelated(best: _Scored, rest: list[_Scored], prior: Prior) -> str | None:
    agreement = best.agreement
    is_keyed = (prior.numbered and not agreement.shift) or agreement.step_vote > 0
    nearness = _nearness(agreement, best.move)
    if prior.kinship is Kinship.ALREADY_PAIRED:
        return (
            None if best.stays or is_keyed or best.coincidence >= _PROVED else "are not shown to be the same"
        )
    if prior.apart or prior.offset is None:
        needed, rival = _PROVED + (1 if is_keyed else 5), "another run"
    elif prior.kinship is Kinship.UNKNOWN:
        needed, rival = _PROVED + (-2 if is_keyed else min(_cost(best.move), 5)) - nearness, "another group"
        needed = max(needed, _MARGIN)
    elif not best.stays and agreement.scatter > _TIGHT_ENDS and not agreement.is_memoryless():
        needed, rival = _PROVED, "another job"
    elif is_keyed:
        needed, rival = -_MARGIN, "another job"
    else:
        # The two recordings may have no operation in common.
        needed = _MARGIN + _cost(best.move) - nearness - _cost(_overlap(agreement, prior.offset))
        rival = "other steps"
    if agreement.step_vote < 0 and not prior.numbered:
        needed += _STEP_WEIGHT
    if best.coincidence >= needed and not agreement.wanders():
        return None
    move = "" if best.stays or prior.offset is None else f", as a move of {format_duration(best.move)} needs"
    return f"are not early and late together{move}, so they could be of {rival}"


def _overlap(agreement: Agreement, offset: float) -> float:
    """The least move that would part the two series."""
    own, other = agreement.own, agreement.other
    return max(min(own.end[-1] + offset - other.end[0], other.end[-1] - own.end[0] - offset), 0.0)
