"""Decides which shift, if any, pairs some consecutive operations of one series with another series.

Each shift is scored in natural logarithms of the odds:

- *Coincidence.* True partners are early and late together, so their intervals agree better than those of the
  next best shift, which shows how irregular the work is. A regular or a short series earns nothing here.
- *Keys.* Sequence numbers and step numbers speak for one shift.
- *Hunches.* Other series of the same two ranks, each too short to prove anything, may point to one offset.
- *Wall clocks* are usually right to milliseconds, so the larger the move, the more it costs.

The best must beat every other shift by a margin. It must also beat "unrelated", and for that keys and clocks
count only where the two are sure to be of one group and were recorded at one time.
"""

import math
from collections.abc import Sequence
from enum import Enum, auto
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from tracemerge.timeline.arrays import Ints
from tracemerge.timeline.model.evidence import NO_STEP
from tracemerge.timeline.wording import format_duration

from ..curve import median
from .series import LONG, TIGHT_ENDS, Agreement, Series, typical

_MARGIN = math.log(100)
_PROVED = 7.0  # by chance, coincidence gets this far less than once in ten thousand times
_USUAL_SKEW, _DEAREST_MOVE = 3e6, 14.0
_STEP_WEIGHT, _NUMBER_WEIGHT, _MOST_FOR_NEARNESS = 5.0, 20.0, 3.0
_MOST_CELLS = 2**21
_USUAL_DRIFT = 100e-6
_MOST_OFFSETS = 8


class Kinship(Enum):
    """What is known of two series, apart from their times."""

    UNKNOWN = auto()
    SAME_GROUP = auto()
    """The same ranks take part in both, and they were recorded at about one time."""
    ALREADY_PAIRED = auto()
    """Other operations of these two are proved to be the same."""


class Hunch(NamedTuple):
    """The best pairing of two series, proved or not. Times are nanoseconds of each clock, from its zero."""

    time: float
    offset: float
    width: float
    odds: float

    @classmethod
    def of(cls, agreement: Agreement, odds: float = _PROVED) -> "Hunch":
        own, other = agreement.own.origin, agreement.other.origin
        reach = _USUAL_DRIFT * (agreement.times[-1] - agreement.times[0])
        offset = other - own + median(agreement.offsets)
        return cls(own + median(agreement.times), offset, agreement.lag + reach, odds)

    def suits(self, other: "Hunch") -> bool:
        play = self.width + other.width + _USUAL_DRIFT * abs(self.time - other.time)
        return abs(self.offset - other.offset) <= play


class Prior(NamedTuple):
    kinship: Kinship
    offset: float | None
    """The offset to expect, if there is one."""
    apart: bool = False
    """They were not recorded at one time, by their clocks."""
    numbered: bool = False
    """Their sequence numbers agree at shift 0."""
    hunches: Sequence[Hunch] = ()
    """From other series of the same two ranks."""


class Refusal(NamedTuple):
    reason: str
    """It completes the sentence "its operations and those of the other ..."."""
    clocks_disagree: bool = False
    """Whatever the pairing, the expected offset is wrong."""
    hunch: Hunch | None = None


class _Chance(NamedTuple):
    """How well the wrong shifts agree. Where the work repeats, another group or run would do as well."""

    scatter: float
    contradicted: float
    """The share of pairs whose bounds clash."""
    size: int


class _Scored(NamedTuple):
    score: float
    coincidence: float
    support: float
    """What hunches add to it."""
    move: float
    agreement: Agreement

    @property
    def stays(self) -> bool:
        return self.move <= self.agreement.lag


def prove(own: Series, other: Series, window: range, others: range, prior: Prior) -> Agreement | Refusal:
    """Pairs the rows `window` of `own` with some of the rows `others`."""
    shifts = _likely_shifts(own, other, window, others, prior)
    tried = [each for s in shifts if len(each := Agreement.at_shift(own, other, s, window, others))]
    return _best(tried, prior, _must_meet(own, other, window, prior))


def prove_by_ends(own: Series, other: Series, prior: Prior) -> Agreement | Refusal:
    """For sends that do not say their peers. Only some of each series are partners, so no shift pairs them.

    But those end together. So each offset at which many ends coincide is a hypothesis.
    """
    middle = int(np.searchsorted(other.end, median(own.end) + (prior.offset or 0)))
    reach = _MOST_CELLS // len(own) // 8
    differences = np.sort(other.end[max(middle - reach, 0) : middle + reach] - own.end[:, None], axis=None)
    near = float(np.quantile(own.end - own.begin, 0.1)) / 2 + _USUAL_DRIFT * (own.end[-1] - own.end[0])
    votes = np.searchsorted(differences, differences + near / 4) - np.arange(len(differences))
    tried: list[Agreement] = []
    while len(tried) < _MOST_OFFSETS and votes[best := int(votes.argmax())] > 1:
        offset = differences[best + votes[best] // 2]
        votes[slice(*np.searchsorted(differences, [offset - 2 * near, offset + 2 * near]))] = 0
        pairs = Agreement.at_offset(own, other, offset)
        is_near = np.abs(pairs.offsets - offset) <= near
        tried += [_ByEnds(own, other, pairs.rows[is_near], pairs.other_rows[is_near])] * bool(is_near.any())
    # A stage at the end of a pipeline has one neighbour, so the right offset gives all its sends a partner.
    most = max(map(len, tried), default=0)
    whole = [each for each in tried if 2 * len(each) >= most and _leaves_none_out(each)]
    return _best(whole or tried, prior, must_meet=False)


class _ByEnds(Agreement):
    @cached_property
    def scatter(self) -> float:
        """Sends end a little before or after their receives, but only true partners never stray further."""
        return typical(np.abs(self.levels - median(self.levels)) + 1000) * 1.4


def _leaves_none_out(pairs: Agreement) -> bool:
    own, other = pairs.own.end + median(pairs.offsets), pairs.other.end
    first, last = max(own[0], other[0]), min(own[-1], other[-1])
    counts = (int(np.count_nonzero((ends >= first) & (ends <= last))) for ends in (own, other))
    return len(pairs) >= 0.97 * min(counts)


def _best(tried: list[Agreement], prior: Prior, must_meet: bool) -> Agreement | Refusal:
    chance = _chance(tried)
    possible = (each for each in tried if each.contradictions <= len(each) // 8)
    scored = sorted((_score(each, chance, prior) for each in possible), key=lambda each: -each.score)
    clocks_disagree = must_meet and not any(each.stays for each in scored)
    if not scored:
        return Refusal("do not match at any shift", clocks_disagree)
    best = scored[0]
    if reason := _unrelated(best, prior) or _rival(best, scored[1:], prior):
        return Refusal(reason, clocks_disagree, Hunch.of(best.agreement, max(best.coincidence, 0)))
    return best.agreement


def _must_meet(own: Series, other: Series, window: range, prior: Prior) -> bool:
    """Whether, if the expected offset is right, some of these operations are sure to have their partners."""
    if prior.kinship is not Kinship.SAME_GROUP or prior.offset is None or not own.synchronises.any():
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
        most = math.inf if is_long else max(50e3, _change_between_steps(agreement) / 2)
        odds, assumed = 0.0, typical(np.minimum(0.03 * intervals, most))
        assumed = min(assumed, max(chance.scatter, 5000) if chance else math.inf)
    ratio = max(math.log(assumed / agreement.scatter), 0)
    return max(odds, 0.7 * count * (ratio - (1 - math.exp(-2 * ratio)) / 2)) - 2 * agreement.contradictions


def _change_between_steps(agreement: Agreement) -> float:
    """How much an interval differs from the same one a step later. Another run would not repeat that."""
    own, rows = agreement.own, agreement.rows
    period = int(own.places[rows].max()) + 1
    if own.steps[rows[0]] == NO_STEP or len(agreement.intervals) < period + 2:
        return 0.0
    return typical(np.abs(agreement.intervals[period:] - agreement.intervals[:-period]) + 1)


def _support(agreement: Agreement, coincidence: float, prior: Prior) -> float:
    """Hunches say little of which step is which, so without keys they only add to what these show."""
    if not prior.hunches:
        return 0.0
    own = Hunch.of(agreement)
    odds = sum(hunch.odds for hunch in prior.hunches if hunch.suits(own))
    return odds if _is_keyed(agreement, prior) else min(odds, 3 * max(coincidence, 0))


def _is_keyed(agreement: Agreement, prior: Prior) -> bool:
    return (prior.numbered and not agreement.shift) or agreement.step_vote > 0


def _score(agreement: Agreement, chance: _Chance | None, prior: Prior) -> _Scored:
    coincidence, move = _coincidence(agreement, chance), math.inf
    support = _support(agreement, coincidence, prior)
    score = coincidence + support + _STEP_WEIGHT * agreement.step_vote
    if prior.numbered and not agreement.shift:
        score += _NUMBER_WEIGHT
    if prior.offset is not None:
        move = abs(median(agreement.offsets) - prior.offset)
        score += _nearness(agreement, move) - _cost(move)
    return _Scored(score, coincidence, support, move, agreement)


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


def _unrelated(best: _Scored, prior: Prior) -> str | None:
    agreement = best.agreement
    is_keyed = _is_keyed(agreement, prior)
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
    elif not best.stays and agreement.scatter > TIGHT_ENDS and not agreement.is_memoryless():
        needed, rival = _PROVED, "another job"
    elif is_keyed:
        needed, rival = -_MARGIN, "another job"
    else:
        # The two recordings may have no operation in common.
        needed = _MARGIN + _cost(best.move) - nearness - _cost(_overlap(agreement, prior.offset))
        rival = "other steps"
    if agreement.step_vote < 0 and not prior.numbered:
        needed += _STEP_WEIGHT
    if best.coincidence + best.support >= needed and not agreement.wanders():
        return None
    move = "" if best.stays or prior.offset is None else f", as a move of {format_duration(best.move)} needs"
    return f"are not early and late together{move}, so they could be of {rival}"


def _overlap(agreement: Agreement, offset: float) -> float:
    """The least move that would part the two series."""
    own, other = agreement.own, agreement.other
    return max(min(own.end[-1] + offset - other.end[0], other.end[-1] - own.end[0] - offset), 0.0)
