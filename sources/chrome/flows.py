"""Flow events to arrows. A flow event names no slice: it is bound to one by its thread and its time."""

from collections import defaultdict
from itertools import count
from typing import Any

import numpy as np
import pyarrow as pa

from tracemerge.timeline import Kind, Recorder, arrays, events
from tracemerge.timeline.arrays import INT64_MAX, INT64_MIN, Ints, Mask

from .. import raw_json
from .async_events import scoped_id
from .chunk import Chunk, among, opaque_id, values_at

PHASES = ("s", "t", "f")
_START, _STEP, _FINISH = range(3)
_UNBOUND = -1


class Flows:
    def __init__(self, out: Recorder) -> None:
        self._out = out
        self._families: defaultdict[tuple[Any, ...], int] = defaultdict(count().__next__)
        # Columns: the flow's family, its number there, role, time, track, binds to the next slice, event.
        self._points: list[tuple[Any, ...]] = []

    def read(self, chunk: Chunk, rows: Ints, tracks: Ints) -> None:
        roles = np.array([PHASES.index(p) if p in PHASES else 0 for p in chunk.phase.values], np.int8)
        roles = roles[chunk.phase.indices[rows]]
        to_next = (roles == _FINISH) & ~among(chunk.field("bp", rows), ("e",))
        columns = roles, chunk.begin[rows], tracks.astype(np.int32), to_next, np.full(len(rows), _UNBOUND)
        self._points.append((*self._identify(chunk, rows), *columns))

    def add(
        self, kinds: list[tuple[str, str]], ids: Ints, roles: Ints, times: Ints, tracks: Ints, to_next: Mask
    ) -> None:
        """Like `read`, for another encoding of the same events. `kinds` has each one's category and name."""
        families = [self._families[kind] for kind in kinds]
        self._points.append((families, ids, roles, times, tracks, to_next, np.full(len(ids), _UNBOUND)))

    def _identify(self, chunk: Chunk, rows: Ints) -> tuple[Ints, Ints]:
        """A flow is its category, name and id. Ids that are plain numbers need no object each."""
        numbers, is_plain = raw_json.plain_integers(chunk.raw["id"].take(arrays.to_arrow(rows)))
        is_plain &= among(chunk.field("id2", rows), (None,))
        codes = chunk.category.indices[rows].astype(np.int64) << 32 | chunk.name.indices[rows]
        codes, indices = np.unique(codes, return_inverse=True)
        kinds = [(chunk.category.values[c >> 32], chunk.name.values[c & 0xFFFFFFFF]) for c in codes.tolist()]
        families = np.array([self._families[kind] for kind in kinds], np.int32)[indices]
        others = np.flatnonzero(~is_plain)
        columns = [values_at(chunk.field(name, rows[others])) for name in ("id", "id2")]
        for at, (pid, _), *ids in zip(others, values_at(chunk.thread, rows[others]), *columns, strict=True):
            scope, own = scoped_id(ids[0], ids[1], pid)
            if scope is None and isinstance(own, int) and abs(own) <= INT64_MAX:
                numbers[at] = own
            else:
                families[at], numbers[at] = self._families[*kinds[indices[at]], scope, own], 0
        return families, numbers

    def read_bound(self, chunk: Chunk, rows: Ints, ids: Ints) -> None:
        """The second style, in which the slice itself says that a flow enters or leaves it."""
        enters, leaves = (among(chunk.field(name, rows), (True,)) for name in ("flow_in", "flow_out"))
        if (chosen := enters | leaves).any():
            bound = values_at(chunk.field("bind_id", rows[chosen]))
            families = [self._families[opaque_id(value),] for value in bound]
            roles = np.where(enters, np.where(leaves, _STEP, _FINISH), _START)[chosen]
            unused = np.zeros(len(families), np.int8)
            self._points.append(
                (families, unused, roles, chunk.begin[rows[chosen]], unused, unused > 0, ids[chosen])
            )

    def link(self) -> None:
        if not self._points:
            return
        family, number, role, time, track, to_next, event = map(
            np.concatenate, zip(*self._points, strict=True)
        )
        self._points.clear()
        self._bind(time, track, to_next, event)
        order = np.lexsort((role, time, number, family))
        flow = np.cumsum(arrays.run_starts(family[order], number[order]))
        role, event = role[order], event[order]
        del family, number, time, track, order
        # Each point follows the latest start or step, so one start can feed several finishes.
        positions = np.arange(len(flow))
        latest = np.maximum.accumulate(np.where(role != _FINISH, positions, -1))
        previous = np.concatenate([[-1], latest[:-1]])
        follows = (role != _START) & (previous >= 0) & (flow[previous] == flow)
        # A finish stamped before its only start is still that flow's; the engine reports such arrows.
        sizes = np.bincount(flow)[flow]
        early = (sizes == 2) & (role == _FINISH) & arrays.run_starts(flow) & (np.roll(role, -1) == _START)
        previous, follows = np.where(early, positions + 1, previous), follows | early
        causes, effects = previous[follows], positions[follows]
        drawn = (event[causes] != _UNBOUND) & (event[effects] != _UNBOUND) & (event[causes] != event[effects])
        self._out.link(event[causes[drawn]], event[effects[drawn]])
        used = np.count_nonzero(np.bincount(np.append(causes[drawn], effects[drawn])))
        self._out.tally("flow events with no other end or no slice", len(flow) - used)

    def _bind(self, time: Ints, track: Ints, to_next: Mask, event: Ints) -> None:
        waiting = np.flatnonzero(event == _UNBOUND)
        waiting = waiting[np.lexsort((time[waiting], to_next[waiting], track[waiting]))]
        groups = np.split(waiting, np.flatnonzero(arrays.run_starts(track[waiting], to_next[waiting]))[1:])
        groups = [group for group in groups if len(group)]
        times = [time[group] for group in groups]
        best = np.full((2, len(time)), INT64_MAX)
        for first, batch in self._out.recorded() if groups else ():
            begin, end, on = _extents(batch)
            for points, sorted_times in zip(groups, times, strict=True):
                rows = np.flatnonzero(on == track[points[0]])
                if not len(rows):
                    continue
                search = _next_to_begin if to_next[points[0]] else _innermost
                found, slices, keys = search(sorted_times, begin[rows], end[rows])
                at = points[found]
                better = (keys[0] < best[0, at]) | ((keys[0] == best[0, at]) & (keys[1] < best[1, at]))
                best[:, at[better]], event[at[better]] = keys[:, better], first + rows[slices[better]]


def _extents(batch: pa.RecordBatch) -> tuple[Ints, Ints, Ints]:
    kind, begin, end, track = (events.column(batch, name) for name in ("kind", "begin", "end", "track"))
    usable = (kind != Kind.VOID) & (kind != Kind.COUNTER) & (begin > INT64_MIN)
    return begin, np.where(kind == Kind.UNFINISHED, INT64_MAX - 1, end), np.where(usable, track, -1)


def _innermost(times: Ints, begin: Ints, end: Ints) -> tuple[Ints, Ints, Ints]:
    """The points that some slice encloses, that slice, and keys that are lower for a better one."""
    first = np.searchsorted(times, begin)
    counts = np.searchsorted(times, end, side="right") - first
    points, slices = arrays.ranges(first, counts), np.repeat(np.arange(len(begin)), counts)
    order = np.lexsort((-slices, end[slices], -begin[slices], points))
    order = order[arrays.run_starts(points[order])]
    return points[order], slices[order], np.stack([-begin[slices[order]], end[slices[order]]])


def _next_to_begin(times: Ints, begin: Ints, end: Ints) -> tuple[Ints, Ints, Ints]:
    order = np.lexsort((-end, begin))
    following = np.searchsorted(begin[order], times)
    points = np.flatnonzero(following < len(order))
    slices = order[following[points]]
    return points, slices, np.stack([begin[slices], -end[slices]])
