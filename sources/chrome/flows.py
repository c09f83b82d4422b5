"""Reads flow events from their JSON fields. `common.flows` makes arrows of them.

They wait for the end of the file. Only then is it known whether their row is a thread or a stream, and
which launches already have an arrow from their correlation id.
"""

from typing import NamedTuple

import numpy as np

from tracemerge.timeline import Coded, Recorder, arrays
from tracemerge.timeline.arrays import INT64_MAX, Ints, Mask
from tracemerge.timeline.coded import distinct
from tracemerge.timeline.store.spill import Spill

from ..common import flows, raw_json
from .async_events import scoped_id
from .chunk import Chunk, opaque_id
from .layout import Layout

PHASES = flows.PHASES
_LINKED = len(PHASES)
"""The role of a point that stands for work which already has an arrow from its correlation id."""
_REPLACED = "launch flow events, replaced by correlation ids"
_UNUSED = "flow events with no other end or no slice"


class _Points(NamedTuple):
    family: Ints
    number: Ints
    role: Ints
    time: Ints
    row: Ints
    """The number of the (pid, tid) while they wait, and of the track after that."""
    to_next: Ints

    def take(self, rows: Mask) -> "_Points":
        return _Points(*(column[rows] for column in self))


class Flows:
    def __init__(self, out: Recorder, layout: Layout) -> None:
        self._out, self._layout = out, layout
        self._events = flows.FlowEvents(out)
        self._launches, self._others = out.spill(), out.spill()

    def read(self, chunk: Chunk, rows: Ints, is_launch: Mask) -> None:
        roles = np.array([PHASES.index(p) if p in PHASES else 0 for p in chunk.phase.values], np.int8)
        roles = roles[chunk.phase.indices[rows]]
        to_next = (roles == flows.FINISH) & ~chunk.field("bp", rows).among(("e",))
        threads = self._layout.thread_numbers(chunk, rows)
        family, number = self._identify(chunk, rows)
        points = _Points(family, number, roles, chunk.begin[rows], threads, to_next.view(np.int8))
        self._launches.add(*points.take(is_launch))
        self._others.add(*points.take(~is_launch))

    def _identify(self, chunk: Chunk, rows: Ints) -> tuple[Ints, Ints]:
        """A flow is its category, name and id. Ids that are plain numbers need no object each."""
        numbers, is_plain = raw_json.plain_integers(chunk.raw["id"].take(arrays.to_arrow(rows)))
        is_plain &= chunk.field("id2", rows).among((None,))
        kinds = Coded.from_columns(chunk.category.take(rows), chunk.name.take(rows))
        families = self._events.families(kinds)
        others = np.flatnonzero(~is_plain)
        columns = [chunk.field(name, rows[others]).to_list() for name in ("id", "id2")]
        threads = chunk.thread.take(rows[others]).to_list()
        for at, (pid, _), *ids in zip(others, threads, *columns, strict=True):
            scope, own = scoped_id(ids[0], ids[1], pid)
            if scope is None and isinstance(own, int) and abs(own) <= INT64_MAX:
                numbers[at] = own
            else:
                families[at] = self._events.family(*kinds.values[kinds.indices[at]], scope, own)
                numbers[at] = -1 - families[at]  # so that it equals no correlation id
        return families, numbers

    def read_bound(self, chunk: Chunk, rows: Ints, ids: Ints) -> None:
        """The second style, in which the slice itself says that a flow enters or leaves it."""
        enters, leaves = (chunk.field(name, rows).among((True,)) for name in ("flow_in", "flow_out"))
        if (chosen := enters | leaves).any():
            bound = chunk.field("bind_id", rows[chosen]).to_list()
            families = [self._events.family(opaque_id(value)) for value in bound]
            roles = np.where(enters, np.where(leaves, flows.STEP, flows.FINISH), flows.START)[chosen]
            self._events.add(families, 0, roles, chunk.begin[rows[chosen]], event=ids[chosen])

    def link(self, linked: Spill) -> None:
        """`linked` is as `Launches` leaves it."""
        # A small pid and tid can be both a thread and a stream.
        host_first, device_first = self._layout.track_numbers("twd"), self._layout.track_numbers("dtw")
        for points in map(_Points._make, self._others.blocks()):
            self._hand_over(points._replace(row=host_first[points.row]))
        if self._launches:
            for ids, tracks, begin in linked.blocks():
                zeros = np.zeros(len(ids), np.int8)
                self._launches.add(zeros.astype(np.int32), ids, zeros + _LINKED, begin, tracks, zeros)
            self._hand_over_launches(host_first, device_first)
        self._events.draw_arrows()

    def _hand_over_launches(self, host_tracks: Ints, device_tracks: Ints) -> None:
        """Only the launch flows whose work has no arrow yet are needed.

        A flow's id is its launch's correlation id. A tool that joined files may have changed only one of the
        two, so the remaining flows are also compared with the linked work by where they end.
        """
        by_time, has_flows = self._out.spill(), False
        for points in map(_Points._make, self._launches.grouped(lambda columns: _Points(*columns).number)):
            _, flow = distinct(points.number)
            is_linked, is_start = points.role == _LINKED, points.role == flows.START
            starts, ends = (np.bincount(flow, which)[flow] for which in (is_start, ~is_start & ~is_linked))
            is_open = np.bincount(flow, is_linked)[flow] == 0
            is_needed = is_open & (starts == 1) & (ends > 0)
            self._out.tally(_REPLACED, np.count_nonzero(~is_open & ~is_linked))
            self._out.tally("launch flow events whose id repeats", np.count_nonzero(is_open & (starts > 1)))
            self._out.tally(_UNUSED, np.count_nonzero(is_open & (starts <= 1) & ~is_needed))
            tracks = points.row.copy()
            for chosen, numbers in ((is_start, host_tracks), (~is_start & ~is_linked, device_tracks)):
                tracks[chosen] = numbers[tracks[chosen]]
            by_time.add(*points._replace(row=tracks).take(is_needed | is_linked))
            has_flows |= bool(is_needed.any())
        blocks = by_time.grouped(lambda columns: _Points(*columns).time) if has_flows else ()
        for points in map(_Points._make, blocks):
            _, place = distinct(points.time, points.row)
            is_linked = points.role == _LINKED
            is_replaced = (np.bincount(place, is_linked)[place] > 0) & (points.role == flows.FINISH)
            self._out.tally(_REPLACED, np.count_nonzero(is_replaced))
            self._hand_over(points.take(~is_linked & ~is_replaced))

    def _hand_over(self, points: _Points) -> None:
        family, number, role, time, track, to_next = points
        self._events.add(family, number, role, time, track=track, to_next=to_next)
