"""Finds keys that are off by a few. In regular work they nearly fit, and only a rival gives them away."""

import numpy as np

from tracemerge.timeline import arrays
from tracemerge.timeline.arrays import Ints
from tracemerge.timeline.model.evidence import Role

from .band import Slopes, forced_slopes
from .curve import Points
from .joins import Join

_FEWEST, _MOST = 8, 2048
_SHIFTS = (1, -1, 2, -2, 3, -3)


def better_shift(join: Join) -> str | None:
    """Words for a shift at which every inner span fits its outer one, if as joined they do not."""
    outer, inner = join.lead.keyed, join.follower.keyed
    rows = np.lexsort((join.lead_rows, outer.begin))
    starts = np.flatnonzero(arrays.run_starts(join.lead_rows[rows]))
    if inner.role != Role.INNER or len(starts) < _FEWEST:
        return None
    lead, follower = join.lead.source, join.follower.source
    opening, closing = (
        lead.times(outer.clock, ticks[rows[starts]][:_MOST]) for ticks in (outer.begin, outer.end)
    )
    first = follower.times(inner.clock, np.minimum.reduceat(inner.begin[rows], starts)[:_MOST])
    last = follower.times(inner.clock, np.maximum.reduceat(inner.end[rows], starts)[:_MOST])
    opens, closes = opening.since(opening.base), closing.since(opening.base)
    begins, ends = first.since(first.base), last.since(first.base)
    clocks = lead.recording.clocks[outer.clock].clock, follower.recording.clocks[inner.clock].clock
    tolerance, wander = max(clock.tolerance for clock in clocks), max(clock.wander for clock in clocks)
    play = max(lead.resolution(outer.clock), follower.resolution(inner.clock))

    def fits(shift: int, own: Ints) -> bool:
        own = own[(own + shift >= 0) & (own + shift < len(opens))]
        upper = Points.of(ends[own], closes[own + shift] - ends[own] + play)
        lower = Points.of(begins[own], opens[own + shift] - begins[own] - play)
        rise, fall = forced_slopes(upper, lower, Slopes(-tolerance, tolerance))
        return rise.slope - fall.slope <= wander

    # One wrong key spoils only one half.
    every = np.arange(len(begins))
    if fits(0, every[::2]) or fits(0, every[1::2]):
        return None
    for shift in _SHIFTS:
        if fits(shift, every):
            others = f"{abs(shift)} {'later' if shift > 0 else 'earlier'}"
            return (
                f"the inner events do not fit in the outer ones that have their keys, but do in those"
                f" {others}; check where each side starts counting"
            )
    return None
