"""Reduces a device's exact activity to about what a screen can show.

A span that is at least a *grain* long stays as it is. Shorter ones are gathered, a grain at a time, into one
slice that shows what the device did most, and that knows how much of it was busy.
"""

from typing import NamedTuple

import numpy as np

from tracemerge.timeline import arrays
from tracemerge.timeline.arrays import Ints, Mask

from .activity import Activity, Doing


class Coarse(NamedTuple):
    """Slices of one owner, in time order."""

    begin: Ints
    end: Ints
    doing: Ints
    member: Ints
    busy: Ints
    """Nanoseconds."""
    is_gathered: Mask

    @property
    def is_mostly_idle(self) -> Mask:
        return self.busy < (self.end - self.begin) // 2

    def take(self, rows: Ints | Mask) -> "Coarse":
        return Coarse._make(column[rows] for column in self)


def gathered(spans: Activity, origin: int, grain: int) -> Coarse:
    """`spans` is a block of `busy_times`."""
    length = spans.end - spans.begin
    is_long = length >= grain
    is_first = arrays.run_starts((spans.begin - origin) // grain) | is_long | np.roll(is_long, 1)
    firsts, group = np.flatnonzero(is_first), np.cumsum(is_first) - 1
    totals = np.bincount(group * len(Doing) + spans.doing, length, len(firsts) * len(Doing))
    doing = totals.reshape(-1, len(Doing)).argmax(axis=1)
    # The longest span of the chosen kind says which collective a wait is for.
    weight = np.where(spans.doing == doing[group], length, 0)
    longest = np.flatnonzero(weight == np.maximum.reduceat(weight, firsts)[group])
    longest = longest[arrays.run_starts(group[longest])]
    end, busy = np.maximum.reduceat(spans.end, firsts), np.add.reduceat(length, firsts)
    return Coarse(spans.begin[firsts], end, doing, spans.member[longest], busy, ~is_long[firsts])


def joined(slices: Coarse, grain: int) -> Coarse:
    """Neighbours that look alike become one, unless a gap between them would show."""
    is_first = arrays.run_starts(slices.doing, slices.member, slices.is_mostly_idle)
    gap = slices.begin[1:] - slices.end[:-1]
    both_gathered = slices.is_gathered[1:] & slices.is_gathered[:-1]
    is_first[1:] |= gap >= np.where(both_gathered, grain, 1)
    firsts = np.flatnonzero(is_first)
    end, busy = np.maximum.reduceat(slices.end, firsts), np.add.reduceat(slices.busy, firsts)
    return slices.take(firsts)._replace(end=end, busy=busy)
