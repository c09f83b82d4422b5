"""Extends a proof for some operations to the whole of two series.

Pairs go on by position until their offset jumps. That is a leap of a clock or a lost record, and which of
them cannot be seen there. So what lies beyond is proved afresh, expecting the offset that held before.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from attrs import evolve, frozen

from tracemerge.timeline import Device
from tracemerge.timeline.arrays import Floats, Ints, Mask
from tracemerge.timeline.coded import groups
from tracemerge.timeline.model.clocks import DEFAULT_TOLERANCE
from tracemerge.timeline.model.evidence import NO_STEP

from ..curve import least_of_each, running_median
from .joins import pair_keys
from .proof import Kinship, Prior, Refusal, prove
from .series import LAG_SHARE, Agreement, Series, median

_WINDOW, _SHORTEST_WINDOW = 128, 8
_MOST_PROOFS = 256
_ENOUGH_FOR_A_SCATTER = 8
# Profilers place GPU work on the host's clock only this well, so a smaller miss says nothing against a host.
_DEVICE_PLACING = 50e3


class Followed(NamedTuple):
    pairs: Agreement
    unexplained: Agreement
    """What is left over in both series, paired by position. A clock may have leapt there."""


class _Rest(NamedTuple):
    """Rows of both series that are still unpaired."""

    rows: range
    other_rows: range
    prior: Prior
    backward: bool = False
    """The proved pairs come after them."""


def pair_series(own: Series, other: Series, prior: Prior) -> Followed | Refusal:
    if own.keys is not None and other.keys is not None:
        theirs, rows = pair_keys(other.keys, own.keys)
        refusal = Refusal("have no sequence number in common")
        if len(rows):
            numbered = _by_number(own.take(rows), other.take(theirs), prior)
            if not isinstance(numbered, Refusal):
                pairs = Agreement(own, other, rows, theirs)
                return Followed(pairs, pairs.take(slice(0)))
            refusal = numbered
        # Ranks that count differently can still prove themselves partners by their times.
        own, other = (evolve(each, steps=np.full(len(each), NO_STEP)) for each in (own, other))
        found = _by_position(own, other, prior._replace(kinship=Kinship.UNKNOWN, apart=True))
        return refusal if isinstance(found, Refusal) else found
    return _by_position(own, other, prior)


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
    return Followed(pairs, _unexplained(pairs, parts[0].shift, parts[-1].shift))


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


# The pairs that serve as evidence


@frozen(eq=False)
class Pairing:
    """Row by row, the same operations in two series."""

    own: Series
    other: Series
    scatter: Floats
    """How far each one's two ends may differ by chance."""
    work: Floats
    """How long each one took once all had arrived."""
    unexplained: tuple[Series, Series]
    events: tuple[Ints, Ints] | None
    """The event ids of every pair, where the series have them. The rows above are only the tightest."""

    @classmethod
    def of(cls, followed: Followed, most: int) -> "Pairing":
        pairs = followed.pairs
        scatter = _scatter_by_kind(pairs)
        own, other = pairs.own.take(pairs.rows), pairs.other.take(pairs.other_rows)
        # An operation that need not wait for all, or may be another group's, counts only if its ends meet.
        is_sure = own.synchronises & other.synchronises & own.group.is_certain
        stray = np.abs(pairs.levels - running_median(pairs.levels, 5))
        coincides = stray <= np.maximum(6 * scatter, LAG_SHARE * pairs.lengths)
        rows: Ints = np.flatnonzero(is_sure | coincides)
        events = None
        if own.events is not None and other.events is not None:
            events = own.events[rows], other.events[rows]
        # The shorter an operation is on a rank, the closer its start there is to everybody's end.
        rows = rows[np.union1d(*(least_of_each((s.end - s.begin)[rows], most // 2) for s in (own, other)))]
        rest = followed.unexplained.take(least_of_each(np.zeros(len(followed.unexplained)), most))
        unexplained = pairs.own.take(rest.rows), pairs.other.take(rest.other_rows)
        return cls(own.take(rows), other.take(rows), scatter[rows], pairs.lengths[rows], unexplained, events)

    @property
    def is_timed_by_a_device(self) -> bool:
        return isinstance(self.own.owner, Device) or isinstance(self.other.owner, Device)

    def disagreement(self) -> float:
        """By how much the two miss each other if they are on one clock; 0 if that could be so."""
        own, other = self.own, self.other
        pairs = Agreement(own, other, *np.tile(np.arange(len(own)), (2, 1)))
        offset, play = (
            float(own.origin - other.origin),
            _DEVICE_PLACING if self.is_timed_by_a_device else 2000,
        )
        least, most = pairs.brackets
        misses = np.maximum(least - offset, offset - most)
        # Ends that differ by more than any lag speak too, where the operations are too long to miss.
        apart = np.abs(running_median(pairs.offsets, 5) - offset)
        lag = np.maximum(6 * self.scatter, LAG_SHARE * self.work) + own.doubt + other.doubt
        against = (misses > play) | (apart > lag + play)
        is_shown = np.count_nonzero(against) >= max(min(2, len(own)), len(own) / 50)
        return float(np.median(np.abs(pairs.offsets - offset)[against])) if is_shown else 0.0


def _scatter_by_kind(pairs: Agreement) -> Floats:
    """Ends agree far better for some operations than for others."""
    scatter = np.full(len(pairs), pairs.scatter)
    for rows in groups(pairs.own.kinds[pairs.rows]):
        if _ENOUGH_FOR_A_SCATTER <= len(rows) < len(pairs):
            scatter[rows] = pairs.take(rows).scatter
    return scatter
