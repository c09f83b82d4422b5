"""Spreads each track's slices over lanes, so that those of one lane nest.

Viewers keep one stack for each track, and would swap the ends of two slices that *cross*: one begins inside
the other and ends after it. Lane 0 is the track itself. It keeps all but the *misfits*, which are the fewest
slices that must leave for the rest to nest. Only those are walked slice by slice to give them lanes.

Where more than their times keeps slices apart, such as a stated depth, all are walked, from one moment when
the track is idle to the next. A track's lanes depend on no other track.
"""

import heapq
from bisect import bisect_left, insort
from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple, TypeAlias

import numpy as np
import pyarrow as pa

from tracemerge.timeline import arrays
from tracemerge.timeline.arrays import INT64_MAX, Ints, Mask
from tracemerge.timeline.store.batch_file import joined
from tracemerge.timeline.store.pairing import DEEPEST

from .sorter import event_order

MAX_DEPTH = 500  # Perfetto drops slices below 512 levels
CHUNK_ROWS = 2**17
_MOST_LANES_TRIED = 16
# The search for misfits takes a step for each crossing slice that begins in another. A track may take this
# many for each of its slices, and a few milliseconds' worth besides.
STEPS_PER_SLICE, FREE_STEPS = 8, 2**14
_ABOVE_ALL_WEIGHTS = 2**40

_Open: TypeAlias = tuple[int, int, int]
"""The end, the lane and the stated depth of an open slice."""


UNFINISHED = INT64_MAX


class Slices(NamedTuple):
    """Slices as plain columns: all that is needed to decide their lanes."""

    track: Ints
    begin: Ints
    end: Ints
    """`UNFINISHED` if none was recorded."""
    depth: Ints
    """From 1 where the producer stated the nesting, else 0."""
    event: Ints
    """A number by which the caller knows each."""

    @classmethod
    def joined(cls, parts: Sequence["Slices"]) -> "Slices":
        return cls._make(joined(parts))

    @property
    def size(self) -> int:
        return len(self.track)

    def take(self, rows: Ints | Mask | slice) -> "Slices":
        return Slices._make(column[rows] for column in self)

    def by_track(self) -> "Slices":
        """Track by track, each in the order in which the merge will give its events."""
        apart = self.on_one_axis()
        names = ["track", "begin", "end", "depth"]
        batch = pa.record_batch([arrays.to_arrow(getattr(apart, name)) for name in names], names)
        return self.take(event_order(batch))

    def on_one_axis(self) -> "Slices":
        """With times that lay the tracks end to end, so that one comparison serves them all.

        Within a track, times keep their order. An unfinished slice ends after all the others of its track.
        """
        begin, end, is_open = self.begin, self.end, self.end == UNFINISHED
        first = int(begin.min())
        last = int(np.where(is_open, begin, end).max())
        position = self.track.astype(np.int64) - self.track.min()
        if (last - first + 2) * (int(position.max()) + 1) > INT64_MAX:
            times, ranks = np.unique(np.concatenate([begin, end]), return_inverse=True)
            (begin, end), first, last = np.split(ranks, 2), 0, len(times)
        shift = position * (last - first + 2)
        end = np.where(is_open, last - first + 1, end - first)
        return self._replace(begin=begin - first + shift, end=end + shift)

    def stops(self) -> Ints:
        """For slices in order on one axis: the first later row that begins when each is over."""
        stops: Ints = np.maximum(np.searchsorted(self.begin, self.end), np.arange(1, self.size + 1))
        return stops


def open_before(stops: Ints) -> Ints:
    """How many earlier slices are still open when each begins."""
    count = len(stops)
    levels: Ints = np.arange(count) - np.cumsum(np.bincount(stops, minlength=count)[:count])
    return levels


def assign_lanes(blocks: Iterable[Slices]) -> Iterator[tuple[Slices, Ints]]:
    """The slices again, each with its lane. They must come as `Slices.by_track` orders them.

    A long track is decided a chunk at a time. The slices that reach into the next one keep their lanes.
    """
    left_over: _LeftOver | None = None
    for chunk in _chunks(blocks):
        if left_over is None or left_over.track != chunk.track[0]:
            left_over = _LeftOver(chunk)
        known = left_over.slices.size
        slices = Slices.joined([left_over.slices, chunk]) if known else chunk
        lanes = _lanes(slices, left_over)
        left_over.advance(slices, lanes)
        yield chunk, lanes[known:]


def _chunks(blocks: Iterable[Slices]) -> Iterator[Slices]:
    """Whole tracks, or the next `CHUNK_ROWS` slices of one that has more."""
    rest: Slices | None = None
    for block in blocks:
        rest = block if rest is None else Slices.joined([rest, block])
        while rest.size > CHUNK_ROWS:
            cut = int(np.searchsorted(rest.track, rest.track[CHUNK_ROWS])) or CHUNK_ROWS
            yield rest.take(slice(cut))
            rest = rest.take(slice(cut, None))
    if rest is not None:
        yield rest


class _LeftOver:
    """What a track's earlier chunks leave to the next."""

    def __init__(self, chunk: Slices) -> None:
        self.track = chunk.track[0]
        self.slices = chunk.take(slice(0))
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


class Misfits(NamedTuple):
    aside: Mask
    undecided: Mask
    """They cross others, on a track where the search would take too long."""


def find_misfits(slices: Slices, fixed: Mask) -> Misfits:
    """For slices in order on one axis. The `fixed` ones nest already, and stay whatever that costs.

    Slices that cross none always stay, and in a call stack that is nearly all.
    """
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
    """Finds the heaviest set of slices that nest.

    The best choice inside a slice does not depend on what happens around it. So, from the inside out, each
    gets a worth: its own weight, and that of the best sequence of slices that fit in it one after another.
    The best such sequence in the whole track then decides.
    """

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
