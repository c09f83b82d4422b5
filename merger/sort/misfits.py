"""Chooses the fewest slices to set aside, so that the rest of each track nests.

Two slices *cross* if one begins inside the other and ends after it. Those that cross none always stay, and
in a call stack that is nearly all. Among the others, the best choice inside a slice does not depend on what
happens around it. So, from the inside out, each gets a worth: its own weight, and that of the best sequence
of slices that fit in it one after another. The best such sequence in the whole track then decides.
"""

from typing import NamedTuple

import numpy as np

from tracemerge.timeline import arrays
from tracemerge.timeline.arrays import Ints, Mask

from .slices import Slices, open_before

# The search takes a step for each crossing slice that begins in another. A track may take this many for each
# of its slices, and a few milliseconds' worth besides.
STEPS_PER_SLICE, FREE_STEPS = 8, 2**14
_ABOVE_ALL_WEIGHTS = 2**40


class Misfits(NamedTuple):
    aside: Mask
    undecided: Mask
    """They cross others, on a track where the search would take too long."""


def find_misfits(slices: Slices, fixed: Mask) -> Misfits:
    """For slices in order on one axis. The `fixed` ones nest already, and stay whatever that costs."""
    aside, undecided = np.zeros((2, slices.size), bool)
    lasting = np.flatnonzero(slices.end > slices.begin)
    rows = lasting[_crosses_another(slices.take(lasting))]
    if len(rows):
        undecided[rows] = _is_too_dense(slices.take(rows), slices.track)
        rows = rows[~undecided[rows]]
        weights = np.where(fixed, _ABOVE_ALL_WEIGHTS, _weights(slices))
        aside[rows] = True
        aside[rows[_Search(slices.take(rows), weights[rows]).kept()]] = False
    return Misfits(aside, undecided)


def _crosses_another(slices: Slices) -> Mask:
    """A slice crosses none if those that begin inside it are the ones that end inside it.

    One that only ends inside has a lower row than any that begins inside. So the two sets are the same if
    they have the same size and their rows have the same sum.
    """
    rows, stops = np.arange(slices.size), slices.stops()
    by_end = rows[::-1][arrays.stable_order(slices.end[::-1])]  # of equal ends, the inner one is first
    ended_by_begin, ended_by_end = rows - open_before(stops), np.empty_like(rows)
    ended_by_end[by_end] = rows
    begun_sums, ended_sums = arrays.offsets_of(rows), arrays.offsets_of(by_end)
    crosses: Mask = stops - rows - 1 != ended_by_end - ended_by_begin
    crosses |= begun_sums[stops] - begun_sums[1:] != ended_sums[ended_by_end] - ended_sums[ended_by_begin]
    return crosses


def _holds_another(slices: Slices) -> Mask:
    earliest_end = np.minimum.accumulate(slices.end[::-1])[::-1]
    holds = np.zeros(slices.size, bool)
    holds[:-1] = earliest_end[1:] <= slices.end[:-1]
    return holds


def _is_too_dense(crossing: Slices, all_tracks: Ints) -> Mask:
    steps = (crossing.stops() - np.arange(crossing.size) - 1) * _holds_another(crossing)
    allowed = FREE_STEPS + STEPS_PER_SLICE * np.bincount(all_tracks)[crossing.track]
    is_too_dense: Mask = np.bincount(crossing.track, steps)[crossing.track] > allowed
    return is_too_dense


def _weights(slices: Slices) -> Ints:
    """How many slices leave with each: itself, and those that its producer stated to be inside it."""
    rows, outermost = np.arange(slices.size), np.append(np.flatnonzero(slices.depth == 1), slices.size)
    if not slices.depth.any():
        return np.ones_like(rows)
    stops = np.minimum(slices.stops(), outermost[np.searchsorted(outermost, rows, side="right")])
    inner = arrays.offsets_of(slices.depth > 1)
    return np.where(slices.depth > 0, 1 + inner[stops] - inner[1:], 1)


class _Search:
    def __init__(self, slices: Slices, weights: Ints) -> None:
        self._ends: list[int] = slices.end.tolist()
        self._stops: list[int] = slices.stops().tolist()
        self._holds: list[bool] = _holds_another(slices).tolist()
        self._worth: list[int] = weights.tolist()
        self._best = [0] * (slices.size + 1)
        for row in reversed(range(slices.size)):
            if self._holds[row]:
                self._worth[row] += self._rate(row + 1, self._stops[row], self._ends[row])

    def _rate(self, first: int, stop: int, limit: int) -> int:
        """The worth of the best sequence of these rows that ends by `limit`. `_best` has it from each on."""
        ends, stops, worth, best = self._ends, self._stops, self._worth, self._best
        best[stop] = most = 0
        for row in range(stop - 1, first - 1, -1):
            if ends[row] <= limit and (with_it := worth[row] + best[stops[row]]) > most:
                most = with_it
            best[row] = most
        return most

    def kept(self) -> Ints:
        """The rows of the best choice. Of two that are equally good, it has the slice that begins first."""
        ends, stops, worth, best = self._ends, self._stops, self._worth, self._best
        kept, waiting = [], [(0, len(ends), max(ends, default=0))]
        while waiting:
            row, stop, limit = waiting.pop()
            self._rate(row, stop, limit)
            while row < stop:
                if ends[row] > limit or worth[row] + best[stops[row]] < best[row]:
                    row += 1
                    continue
                kept.append(row)
                if self._holds[row]:
                    waiting.append((row + 1, stops[row], ends[row]))
                row = stops[row]
        return np.array(kept, np.int64)
