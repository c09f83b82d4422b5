"""Pairs the operations of two series that are on one clock, or on clocks that have been aligned.

Partners run their operations in one order, so as a rule one shift pairs them all, and the clocks only have to
say which. Where records were lost no shift does, and then each operation is paired only if its time leaves no
doubt. Whether the two are partners at all is not decided here.
"""

import numpy as np

from tracemerge.timeline.arrays import Mask
from tracemerge.timeline.model.evidence import NO_STEP, Direction

from ..curve import median, running_median
from .joins import pair_keys
from .series import Agreement, Series, nearest_ends

_MOST_SHIFTS = 3
_RUN = 7  # operations; if most of so many in a row do not suit a shift, it has slipped there
_ENOUGH_FOR_A_SCATTER = 8


def meet(own: Series, other: Series, doubt: float) -> Agreement | None:
    """Both count from one origin, to within `doubt` nanoseconds."""
    play = doubt + max(own.placing, other.placing) + own.doubt + other.doubt
    if own.keys is not None and other.keys is not None:
        theirs, rows = pair_keys(other.keys, own.keys)
        numbered = Agreement(own, other, rows, theirs).take(own.kinds[rows] == other.kinds[theirs])
        if len(numbered) and (is_possible := _is_possible(numbered, play)).mean() >= 0.9:
            return _unless_apart(numbered.take(is_possible), play)
    nearest, distances, seconds = nearest_ends(own, other)
    closest = Agreement(own, other, np.arange(len(own)), nearest)
    is_near = np.isfinite(distances) & (closest.gaps <= play)
    if not is_near.any():
        return None
    shifts, votes = np.unique((nearest - closest.rows)[is_near], return_counts=True)
    likeliest = shifts[np.argsort(-votes, kind="stable")[:_MOST_SHIFTS]].tolist()
    if (seconds[is_near] <= play + 2 * distances[is_near]).any():
        likeliest += [likeliest[0] - 1, likeliest[0] + 1]
    whole = (_at_shift(own, other, shift, distances, play) for shift in dict.fromkeys(likeliest))
    viable = [each for each in whole if each]
    # A shift that pairs only the edges of the two leaves out the rest.
    if viable := [each for each in viable if 2 * len(each) >= np.count_nonzero(is_near)]:
        best = _best(viable, play)
        return best and _unless_apart(best, play)
    mutual = Agreement.at_offset(own, other)
    is_clear = (is_near & (seconds > play + 2 * distances))[mutual.rows]
    return _unless_apart(mutual.take(is_clear), play) if is_clear.any() else None


def _is_possible(pairs: Agreement, play: float) -> Mask:
    least, most = pairs.brackets
    is_possible: Mask = (least <= play) & (most >= -play)
    return is_possible


def _at_shift(own: Series, other: Series, shift: int, nearest: np.ndarray, play: float) -> Agreement | None:
    """The pairs at this shift, if it holds throughout. `nearest` is how near any end is to each own one."""
    rows = np.arange(max(0, -shift), min(len(own), len(other) - shift))
    pairs = Agreement(own, other, rows, rows + shift)
    fits = _is_possible(pairs, play) & (own.kinds[rows] == other.kinds[rows + shift])
    if not len(rows) or fits.mean() < 0.9 or not (pairs.gaps <= play).any():
        return None
    # Operations that follow each other closely overlap at a wrong shift too, but then other ends are nearer.
    suits = fits & (~own.ends_meet[rows] | (np.abs(pairs.offsets) <= 2 * nearest[rows] + play))
    if pairs.step_vote > 0:
        # A receive is after its send at any later shift as well, so only steps can show a slip.
        steps = own.steps[rows], other.steps[rows + shift]
        suits &= own.ends_meet[rows] | (steps[0] == steps[1]) | (np.minimum(*steps) == NO_STEP)
    if not suits.all() and not running_median(suits.astype(float), _RUN).all():
        return None
    return pairs if fits.all() else pairs.take(fits)


def _best(viable: list[Agreement], play: float) -> Agreement | None:
    """The shift whose ends are nearest. None if the clocks are too rough to say, and nothing else does."""
    if len(viable) == 1:
        return viable[0]
    overlapping = [np.abs(each.offsets[each.gaps <= play]) for each in viable]
    most = max(map(len, overlapping))
    ranked = [
        (median(own), each) for own, each in zip(overlapping, viable, strict=True) if 2 * len(own) > most
    ]
    (distance, best), *rest = sorted(ranked, key=lambda each: each[0])
    rivals = [each for own, each in rest if own <= 2 * distance + play]
    if not rivals:
        return best
    by_step = [each for each in (best, *rivals) if each.step_vote > 0]
    if len(by_step) == 1:
        return by_step[0]
    if len(best) == len(best.own) == len(best.other):
        return best
    tightest, second, *_ = sorted((best, *rivals), key=lambda each: each.scatter)
    return (
        tightest if len(tightest) >= _ENOUGH_FOR_A_SCATTER and 3 * tightest.scatter < second.scatter else None
    )


def _unless_apart(pairs: Agreement, play: float) -> Agreement | None:
    """Long operations overlap even on clocks that differ, as after a user's offset. Their waits would lie."""
    firm = pairs.take(pairs.own.ends_meet[pairs.rows])
    if len(firm) and (distance := abs(median(firm.offsets))) > play and distance > 2 * firm.lag + play:
        return None
    # A receive that never waited for its send would fit a later send as well.
    is_message = pairs.own.group.direction is not Direction.BOTH
    is_keyed = pairs.own.keys is not None or not is_message or pairs.step_vote > 0
    return pairs if is_keyed or np.mean(pairs.gaps <= play) >= 0.25 else None
