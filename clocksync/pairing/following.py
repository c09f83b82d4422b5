"""Extends a proof for some operations to the whole of two series.

Pairs go on by position until their offset jumps. That is a leap of a clock or a lost record, and which of
them cannot be seen there. So what lies beyond is proved afresh, expecting the offset that held before.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from attrs import evolve

from tracemerge.timeline.arrays import Mask
from tracemerge.timeline.model.clocks import DEFAULT_TOLERANCE
from tracemerge.timeline.model.evidence import NO_STEP

from ..curve import median, running_median
from .joins import pair_keys
from .proof import Kinship, Prior, Refusal, prove, prove_by_ends
from .series import LONG, TIGHT_ENDS, Agreement, Series

_WINDOW, _SHORTEST_WINDOW = 128, 8
_MOST_PROOFS = 256
_ENOUGH_SURPRISE = 10.0


class Followed(NamedTuple):
    pairs: Agreement
    unexplained: Agreement
    """What is left over in both series, paired by position. A clock may have leapt there."""

    @classmethod
    def whole(cls, pairs: Agreement) -> "Followed":
        return cls(pairs, pairs.take(slice(0)))


class _Rest(NamedTuple):
    """Rows of both series that are still unpaired."""

    rows: range
    other_rows: range
    prior: Prior
    backward: bool = False
    """The proved pairs come after them."""


def pair_series(own: Series, other: Series, prior: Prior) -> Followed | Refusal:
    if own.is_unaddressed.all():
        return _by_ends(own, other, prior._replace(kinship=Kinship.UNKNOWN))
    if own.keys is not None and other.keys is not None:
        theirs, rows = pair_keys(other.keys, own.keys)
        refusal = Refusal("have no sequence number in common")
        if len(rows):
            numbered = _by_number(own.take(rows), other.take(theirs), prior)
            if not isinstance(numbered, Refusal):
                return Followed.whole(Agreement(own, other, rows, theirs))
            refusal = numbered
        # Ranks that count differently can still prove themselves partners by their times.
        own, other = (evolve(each, steps=np.full(len(each), NO_STEP)) for each in (own, other))
        found = _by_position(own, other, prior._replace(kinship=Kinship.UNKNOWN, apart=True))
        return refusal if isinstance(found, Refusal) else found
    return _by_position(own, other, prior)


def _by_ends(own: Series, other: Series, prior: Prior) -> Followed | Refusal:
    """There is no order to follow, so each window is proved by itself."""
    parts, refusals = [], []
    for rows in np.array_split(np.arange(len(own)), -(-len(own) // _WINDOW)):
        verdict = prove_by_ends(own.take(rows), other, prior)
        if isinstance(verdict, Refusal):
            refusals.append(verdict)
        else:
            parts.append(Agreement(own, other, rows[verdict.rows], verdict.other_rows))
        if len(refusals) > len(parts) + 1:
            break
    return Followed.whole(_joined(parts)) if len(parts) > len(refusals) else refusals[0]


def _by_number(own: Series, other: Series, prior: Prior) -> Agreement | Refusal:
    """Numbers do not slip, so a proof anywhere holds for all."""
    refusals = []
    for window in _windows(_Rest(range(len(own)), range(len(other)), prior)):
        verdict = prove(own, other, window, range(len(other)), prior._replace(numbered=True))
        if not isinstance(verdict, Refusal):
            return verdict
        refusals.append(verdict)
    return refusals[0]


def _by_position(own: Series, other: Series, prior: Prior) -> Followed | Refusal:
    first = _unbroken(own, other, _Rest(range(len(own)), range(len(other)), prior))
    if isinstance(first, Refusal):
        return first
    parts, waiting = [first], list(_around(first, range(len(own)), range(len(other))))
    while waiting and len(parts) < _MOST_PROOFS:
        rest = waiting.pop()
        if not isinstance(part := _unbroken(own, other, rest), Refusal):
            parts.append(part)
            waiting += _around(part, rest.rows, rest.other_rows)
    parts.sort(key=lambda part: part.rows[0])
    pairs = _joined(parts)
    if _may_be_chance(pairs, prior):
        return Refusal("agree only for a few steps that are much alike, so they could be of another group")
    return Followed(pairs, _unexplained(pairs, parts[0].shift, parts[-1].shift))


def _may_be_chance(pairs: Agreement, prior: Prior) -> bool:
    """Whether unrelated ranks that run the same steps would agree as well, as two servers do.

    Within a step those keep pace to a microsecond, so its many operations are one piece of evidence.
    """
    if pairs.scatter > TIGHT_ENDS or len(pairs.own) < 2 * LONG:
        return False
    stays = prior.offset is not None and abs(median(pairs.offsets) - prior.offset) <= pairs.lag
    if prior.kinship is Kinship.SAME_GROUP and (stays or pairs.step_vote > 0):
        return False
    return pairs.surprise() < _ENOUGH_SURPRISE


def _unexplained(pairs: Agreement, first_shift: int, last_shift: int) -> Agreement:
    own, other = pairs.own, pairs.other
    rows = np.setdiff1d(np.arange(len(own)), pairs.rows, assume_unique=True)
    other_rows = np.setdiff1d(np.arange(len(other)), pairs.other_rows, assume_unique=True)
    # A clock that is set back near the end puts its last operations among earlier ones, in any order.
    if len(rows) == len(other_rows) > 0 and (rows[-1] == len(own) - 1 or other_rows[-1] == len(other) - 1):
        return Agreement(own, other, np.tile(rows, 2), np.append(other_rows, other_rows[::-1]))
    head = Agreement.at_shift(own, other, first_shift, range(pairs.rows[0]), range(len(other)))
    tail = Agreement.at_shift(own, other, last_shift, range(pairs.rows[-1] + 1, len(own)), range(len(other)))
    return _joined([head, tail])


def _joined(parts: list[Agreement]) -> Agreement:
    rows, other_rows = np.concatenate([[part.rows, part.other_rows] for part in parts], axis=1)
    return Agreement(parts[0].own, parts[0].other, rows, other_rows)


def _windows(rest: _Rest) -> Iterator[range]:
    """The rows to try. A window with a jump in it may prove nothing, so other and shorter ones follow."""
    rows, kinship = rest.rows, rest.prior.kinship
    size = min(len(rows), _WINDOW)
    for _ in range({Kinship.UNKNOWN: 2, Kinship.SAME_GROUP: 3, Kinship.ALREADY_PAIRED: 5}[kinship]):
        room = len(rows) - size
        shares = (1, 0) if rest.backward else (0, 1) if kinship is Kinship.ALREADY_PAIRED else (0.5, 0, 1)
        for start in dict.fromkeys(int(share * room) for share in shares):
            yield rows[start : start + size]
        if (size := size // 2) < _SHORTEST_WINDOW:
            return


def _unbroken(own: Series, other: Series, rest: _Rest) -> Agreement | Refusal:
    """Some proved pairs, and all that follow on from them without a jump."""
    refusals = []
    for window in _windows(rest):
        proved = prove(own, other, window, rest.other_rows, rest.prior)
        if isinstance(proved, Refusal):
            refusals.append(proved)
            continue
        whole = Agreement.at_shift(own, other, proved.shift, rest.rows, rest.other_rows)
        part = np.cumsum(_jumps(whole, proved))
        typical_row = proved.rows[np.argsort(proved.levels)[len(proved) // 2]]
        found = whole.take(part == part[np.searchsorted(whole.rows, typical_row)])
        inside = range(max(window.start, found.rows[0]), min(window.stop, found.rows[-1] + 1))
        if inside.start <= proved.rows[0] and inside.stop > proved.rows[-1]:
            return found
        # The proof may have rested on what the jump cut off.
        again = prove(own, other, inside, rest.other_rows, rest.prior)
        if not isinstance(again, Refusal) and again.shift == proved.shift:
            return found
        refusals.append(Refusal("agree only here and there"))
    return refusals[0]._replace(clocks_disagree=all(each.clocks_disagree for each in refusals))


def _jumps(whole: Agreement, proved: Agreement) -> Mask:
    """The pairs whose offset differs from the one before: by their bounds, or by their ends for good."""
    if len(whole) < 2:
        return np.zeros(len(whole), bool)
    levels = whole.offsets - proved.rate * whole.times
    limit = max(8 * proved.scatter, proved.lag) + DEFAULT_TOLERANCE * whole.intervals
    lasting = np.abs(np.diff(running_median(levels, 5))) > limit
    return np.append(False, whole.clashes(1, proved.rate) | lasting)


def _around(part: Agreement, rows: range, other_rows: range) -> Iterator[_Rest]:
    before = range(rows.start, part.rows[0]), range(other_rows.start, part.other_rows[0])
    after = range(part.rows[-1] + 1, rows.stop), range(part.other_rows[-1] + 1, other_rows.stop)
    if all(before):
        yield _Rest(*before, Prior(Kinship.ALREADY_PAIRED, median(part.offsets[:5])), backward=True)
    if all(after):
        yield _Rest(*after, Prior(Kinship.ALREADY_PAIRED, median(part.offsets[-5:])))
