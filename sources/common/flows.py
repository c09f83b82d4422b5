"""Flow events to arrows. A flow event names no slice: it is bound to one by its track and its time."""

from collections.abc import Hashable
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import ArrayLike

from tracemerge.timeline import Coded, Kind, Recorder, arrays
from tracemerge.timeline.arrays import INT64_MAX, INT64_MIN, Ints
from tracemerge.timeline.model import events

START, STEP, FINISH = range(3)
PHASES = ("s", "t", "f")
"""The letter by which trace formats give each of those roles."""
_UNBOUND = -1


class _Points(NamedTuple):
    """Flow events. A flow is a family, such as a category and a name, and a number within that."""

    family: Ints
    number: Ints
    role: Ints
    time: Ints
    track: Ints
    to_next: Ints
    """Nonzero to bind to the next slice that begins, in place of the enclosing one."""
    event: Ints

    def flow_key(self) -> Ints:
        """The same for all points of a flow, and for few others."""
        return self.family + self.number


class FlowEvents:
    def __init__(self, out: Recorder) -> None:
        self._out = out
        self._families: dict[tuple[Hashable, ...], int] = {}
        self._points = out.spill()

    def family(self, *key: Hashable) -> int:
        return self._families.setdefault(key, len(self._families))

    def families(self, keys: Coded[tuple[Any, ...]]) -> Ints:
        return np.array([self.family(*key) for key in keys.values], np.int32)[keys.indices]

    def add(
        self,
        family: ArrayLike,
        number: ArrayLike,
        role: Ints,
        time: Ints,
        *,
        track: ArrayLike = 0,
        to_next: ArrayLike = False,
        event: ArrayLike = _UNBOUND,
    ) -> None:
        """Give either the `track` on which to look for each one's slice, or that slice as `event`."""
        points = _Points(
            family=np.asarray(family, np.int32),
            number=np.asarray(number, np.int64),
            role=role.astype(np.int8),
            time=time.astype(np.int64),
            track=np.asarray(track, np.int32),
            to_next=np.asarray(to_next, np.int8),
            event=np.asarray(event, np.int64),
        )
        self._points.add(*(np.broadcast_to(column, len(time)).copy() for column in points))

    def draw_arrows(self) -> None:
        bound = self._out.spill()
        for points in map(_Points._make, self._points.blocks()):
            bound.add(*points._replace(event=self._bind(points)))
        for block in bound.grouped(lambda columns: _Points(*columns).flow_key()):
            self._connect(_Points(*block))

    def _connect(self, points: _Points) -> None:
        order = np.lexsort((points.role, points.time, points.number, points.family))
        flow = np.cumsum(arrays.run_starts(points.family[order], points.number[order]))
        role, event = points.role[order], points.event[order]
        # Each point follows the latest start or step, so one start can feed several finishes.
        positions = np.arange(len(flow))
        previous = arrays.latest_before(role != FINISH)
        follows = (role != START) & (previous >= 0) & (flow[previous] == flow)
        # A finish stamped before its only start is still that flow's; the layout reports such arrows.
        sizes = np.bincount(flow)[flow]
        early = (sizes == 2) & (role == FINISH) & arrays.run_starts(flow) & (np.roll(role, -1) == START)
        previous, follows = np.where(early, positions + 1, previous), follows | early
        causes, effects = previous[follows], positions[follows]
        drawn = (event[causes] != _UNBOUND) & (event[effects] != _UNBOUND) & (event[causes] != event[effects])
        self._out.link(event[causes[drawn]], event[effects[drawn]])
        used = np.count_nonzero(np.bincount(np.append(causes[drawn], effects[drawn])))
        self._out.tally("flow events with no other end or no slice", len(flow) - used)

    def _bind(self, points: _Points) -> Ints:
        """The event of each point. Batches are searched in turn, and `best` has the keys to beat."""
        time, track, to_next = points.time, points.track, points.to_next > 0
        event, best = points.event.copy(), np.full((2, len(time)), INT64_MAX)

        def search(waiting: Ints, first_time: int, last_time: int) -> None:
            waiting = waiting[np.lexsort((time[waiting], to_next[waiting], track[waiting]))]
            starts = np.flatnonzero(arrays.run_starts(track[waiting], to_next[waiting]))
            groups = [(own, time[own]) for own in np.split(waiting, starts[1:])]
            tracks = track[waiting[starts]]
            for first, batch in self._out.recorded(first_time, last_time):
                begin, end, on = _extents(batch)
                by_track = arrays.stable_order(on.astype(np.int64))
                lows, highs = (np.searchsorted(on[by_track], tracks, side) for side in ("left", "right"))
                for group in np.flatnonzero(highs > lows).tolist():
                    (own, times), rows = groups[group], by_track[lows[group] : highs[group]]
                    choose = _next_to_begin if to_next[own[0]] else _innermost
                    found, slices, keys = choose(times, begin[rows], end[rows])
                    at = own[found]
                    better = (keys[0] < best[0, at]) | ((keys[0] == best[0, at]) & (keys[1] < best[1, at]))
                    best[:, at[better]], event[at[better]] = keys[:, better], first + rows[slices[better]]

        if len(unbound := np.flatnonzero(event == _UNBOUND)):
            search(unbound, int(time[unbound].min()), last := int(time[unbound].max()))
            # The next slice can begin at any later time.
            if len(late := unbound[to_next[unbound] & (best[0, unbound] > last)]):
                search(late, last, int(best[0, late].max()))
        return event


def _extents(batch: pa.RecordBatch) -> tuple[Ints, Ints, Ints]:
    kind, begin, end, track = (events.column(batch, name) for name in ("kind", "begin", "end", "track"))
    usable = (kind != Kind.VOID) & (kind != Kind.COUNTER) & (begin > INT64_MIN)
    return begin, np.where(kind == Kind.UNFINISHED, INT64_MAX - 1, end), np.where(usable, track, -1)


def _innermost(times: Ints, begin: Ints, end: Ints) -> tuple[Ints, Ints, Ints]:
    """The points that some slice encloses, that slice, and keys that are lower for a better one."""
    order = np.lexsort((-end, begin))
    begin, end = begin[order], end[order]
    first, stop = np.searchsorted(times, begin[0]), np.searchsorted(times, end.max(), side="right")
    begun = np.searchsorted(begin, times[first:stop], side="right") - 1
    enclosed = np.flatnonzero(np.maximum.accumulate(end)[begun] >= times[first:stop])
    points = first + enclosed
    slices = _last_reaching(end, begun[enclosed], times[points])
    return points, order[slices], np.stack([-begin[slices], end[slices]])


def _last_reaching(end: Ints, rows: Ints, times: Ints) -> Ints:
    """For each row, the last one up to it that ends no earlier than its time. There must be one.

    Rows that end too early are passed over in runs of halving length, so depth costs nothing.
    """
    if not len(late := np.flatnonzero(end[rows] < times)):
        return rows
    latest_ends = [end]  # of the 1, 2, 4 and so on rows up to each
    for level in range(len(end).bit_length() - 1):
        shorter, half = latest_ends[-1], 2**level
        latest_ends.append(np.append(shorter[:half], np.maximum(shorter[half:], shorter[:-half])))
    found, at, times = rows.copy(), rows[late], times[late]
    for level in reversed(range(len(latest_ends))):
        at -= (latest_ends[level][at] < times) * 2**level
    found[late] = at
    return found


def _next_to_begin(times: Ints, begin: Ints, end: Ints) -> tuple[Ints, Ints, Ints]:
    order = np.lexsort((-end, begin))
    following = np.searchsorted(begin[order], times)
    points = np.flatnonzero(following < len(order))
    slices = order[following[points]]
    return points, slices, np.stack([begin[slices], -end[slices]])
