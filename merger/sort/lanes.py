"""Spreads each track's slices over lanes, so that those of one lane nest.

Viewers keep one stack for each track, and would swap the ends of two slices that partly overlap. Lane 0 is
the track itself. It keeps all but the `misfits`, and only those are walked slice by slice to give them
lanes.

Where more than their times keeps slices apart, such as a stated depth, all are walked, from one moment when
the track is idle to the next. A track's lanes depend on no other track.
"""

import heapq
from bisect import bisect_left, insort
from collections.abc import Iterable, Iterator
from itertools import pairwise
from typing import TypeAlias

import numpy as np

from tracemerge.timeline import arrays
from tracemerge.timeline.arrays import Ints, Mask
from tracemerge.timeline.store.stacks import DEEPEST

from .misfits import find_misfits
from .slices import UNFINISHED, Slices, open_before

MAX_DEPTH = 500  # Perfetto drops slices below 512 levels
WINDOW_ROWS = 2**17
_MOST_LANES_TRIED = 16

_Open: TypeAlias = tuple[int, int, int]
"""The end, the lane and the stated depth of an open slice."""


def assign_lanes(blocks: Iterable[Slices]) -> Iterator[tuple[Slices, Ints]]:
    """The slices again, each with its lane. They must come as `Slices.by_track` orders them.

    A long track is decided a window at a time. The slices that reach into the next one keep their lanes.
    """
    left_over: _LeftOver | None = None
    for window in _windows(blocks):
        if left_over is None or left_over.track != window.track[0]:
            left_over = _LeftOver(window)
        known = left_over.slices.size
        slices = Slices.joined([left_over.slices, window]) if known else window
        lanes = _lanes(slices, left_over)
        left_over.advance(slices, lanes)
        yield window, lanes[known:]


def _windows(blocks: Iterable[Slices]) -> Iterator[Slices]:
    """Whole tracks, or the next `WINDOW_ROWS` slices of one that has more."""
    rest: Slices | None = None
    for block in blocks:
        rest = block if rest is None else Slices.joined([rest, block])
        while rest.size > WINDOW_ROWS:
            cut = int(np.searchsorted(rest.track, rest.track[WINDOW_ROWS])) or WINDOW_ROWS
            yield rest.take(slice(cut))
            rest = rest.take(slice(cut, None))
    if rest is not None:
        yield rest


class _LeftOver:
    """What a track's earlier windows leave to the next."""

    def __init__(self, window: Slices) -> None:
        self.track = window.track[0]
        self.slices = window.take(slice(0))
        self.lanes: Ints = np.empty(0, np.int32)
        self.sealed: set[int] = set()
        """Lanes that are full of unfinished slices. Those need not be kept."""

    def advance(self, slices: Slices, lanes: Ints) -> None:
        is_open = (slices.track == self.track) & (slices.end > slices.begin[-1])
        unfinished = np.bincount(lanes[is_open & (slices.end == UNFINISHED)])
        full = np.flatnonzero(unfinished >= MAX_DEPTH)
        self.sealed.update(full.tolist())
        is_open &= ~np.isin(lanes, full)
        self.slices, self.lanes = slices.take(is_open), lanes[is_open]


def _lanes(slices: Slices, left_over: _LeftOver) -> Ints:
    """The first rows are the left-over ones."""
    known, apart = left_over.slices.size, slices.on_one_axis()
    lanes = np.zeros(slices.size, np.int32)
    lanes[:known] = left_over.lanes
    if not (left_over.sealed or (apart.end[:-1] > apart.begin[1:]).any()):
        return lanes
    aside, is_hard = lanes > 0, np.zeros(slices.size, bool)
    rows = np.flatnonzero(~aside)
    aside[rows], is_hard[rows] = find_misfits(apart.take(rows), rows < known)
    rows = np.flatnonzero(~aside & ~is_hard)
    is_hard[rows] = _cannot_nest(apart.take(rows))
    is_hard |= aside & (slices.depth > 0)
    if 0 in left_over.sealed:
        is_hard |= slices.track == left_over.track
    rows = np.flatnonzero(aside | _in_bursts_with(is_hard, apart))
    bounds = [*np.flatnonzero(arrays.run_starts(slices.track[rows])).tolist(), len(rows)]
    for own in (rows[start:stop] for start, stop in pairwise(bounds)):
        old, new = own[own < known], own[own >= known]
        sealed = left_over.sealed if slices.track[own[0]] == left_over.track else set()
        lanes[new] = _Walk(slices.take(old), lanes[old], sealed).place(slices.take(new), aside[new])
    return lanes


def _cannot_nest(slices: Slices) -> Mask:
    """Among slices whose times nest: those that are too deep, or stated to be no deeper than their parent."""
    level = open_before(slices.stops()).clip(max=MAX_DEPTH)
    cannot: Mask = level == MAX_DEPTH
    if slices.depth.any():
        by_level = np.argsort(level.astype(np.uint16), kind="stable")
        keys = level[by_level] * slices.size + by_level
        parent = np.empty(slices.size, np.int64)
        parent[by_level] = by_level[np.searchsorted(keys, keys - slices.size) - 1]
        cannot |= (level > 0) & (slices.depth > 0) & (slices.depth <= slices.depth[parent])
    return cannot


def _in_bursts_with(chosen: Mask, slices: Slices) -> Mask:
    """The chosen slices, and all the others between the idle moments before and after each."""
    if not chosen.any():
        return chosen
    starts = arrays.run_starts(slices.track)
    starts[1:] |= ((slices.end > slices.begin)[1:]) & (
        np.maximum.accumulate(slices.end)[:-1] <= slices.begin[1:]
    )
    burst = np.cumsum(starts)
    return np.isin(burst, burst[chosen])


class _Walk:
    """Places one track's slices in turn, each on lane 0 if it may and can go there.

    Otherwise it goes into the tightest open slice that holds it, or else onto the lowest empty lane.
    """

    def __init__(self, open_slices: Slices, lanes: Ints, sealed: set[int]) -> None:
        self._stacks: list[list[_Open]] = [[] for _ in range(max([0, *lanes.tolist(), *sealed]) + 1)]
        for own in zip(open_slices.end.tolist(), lanes.tolist(), open_slices.depth.tolist(), strict=True):
            self._stacks[own[1]].append(own)
        self._room_on_first = 0 if 0 in sealed else MAX_DEPTH
        # These two hold only the further lanes.
        self._tops = sorted(stack[-1] for stack in self._stacks[1:] if stack)
        self._empty = [n for n, stack in enumerate(self._stacks) if n and not stack and n not in sealed]

    def place(self, slices: Slices, aside: Mask) -> list[int]:
        stacks, tops, first, lanes = self._stacks, self._tops, self._stacks[0], []
        columns = (slices.begin, slices.end, slices.depth, aside)
        for begin, end, depth, is_aside in zip(*(column.tolist() for column in columns), strict=True):
            # What has no length can still be inside a slice that ends at its time, if the producer says so.
            point_depth = depth if end == begin else 0
            while (
                first
                and first[-1][0] <= begin
                and not (first[-1][0] == begin and 0 < first[-1][2] < point_depth)
            ):
                first.pop()
            while tops and tops[0][0] <= begin and not (tops[0][0] == begin and 0 < tops[0][2] < point_depth):
                self._close(tops.pop(0)[1])
            stays = not is_aside and len(first) < self._room_on_first
            if stays and first:
                stays = end <= first[-1][0] and not (0 < depth <= first[-1][2] and depth < DEEPEST)
            at = self._tightest(end, depth) if tops and (depth > 1 or not stays) else None
            if stays and not (at is not None and _is_stated_parent(tops[at], first, depth)):
                lane = 0
            elif at is not None:
                lane = tops.pop(at)[1]
            else:
                lane = self._empty_lane()
            stacks[lane].append(top := (end, lane, depth))
            if lane and (end < UNFINISHED or len(stacks[lane]) < MAX_DEPTH):
                insort(tops, top)
            lanes.append(lane)
        return lanes

    def _close(self, lane: int) -> None:
        stack = self._stacks[lane]
        stack.pop()
        if stack:
            insort(self._tops, stack[-1])
        else:
            heapq.heappush(self._empty, lane)

    def _tightest(self, end: int, depth: int) -> int | None:
        """The position among the tops of the one to go into."""
        at = start = bisect_left(self._tops, (end,))
        while at < len(self._tops) and at < start + _MOST_LANES_TRIED:
            _, lane, above = self._tops[at]
            if not (0 < depth <= above and depth < DEEPEST) and len(self._stacks[lane]) < MAX_DEPTH:
                return at
            at += 1
        return None

    def _empty_lane(self) -> int:
        if self._empty:
            return heapq.heappop(self._empty)
        self._stacks.append([])
        return len(self._stacks) - 1


def _is_stated_parent(holder: _Open, first_lane: list[_Open], depth: int) -> bool:
    """Does a slice of this depth belong in `holder`, rather than in what is open on lane 0?"""
    end, _, above = holder
    if above != depth - 1:
        return False
    return not first_lane or first_lane[-1][2] != above or end < first_lane[-1][0]
