"""Flow ids to arrows, by Perfetto's rule: events that share an id are chained in time order."""

from collections.abc import Callable
from enum import IntEnum
from operator import itemgetter

import numpy as np

from tracemerge.timeline import Kind, Recorder, arrays
from tracemerge.timeline.arrays import Ints, Mask
from tracemerge.timeline.model.events import column
from tracemerge.timeline.wire.perfetto_schema import FIRST_OVERVIEW_FLOW, Event, Legacy

from .events import Events


class _Role(IntEnum):
    """The first three are the values of the legacy `flow_direction`."""

    IN = 1
    OUT = 2
    IN_AND_OUT = 3
    STEP = 4
    """Starts a chain, or goes on with one."""
    TERMINATE = 5


_UNUSED = "flow ids with no other end"
_ROLES = {
    Event.FLOW_IDS: _Role.STEP,
    Event.FLOW_IDS_OLD: _Role.STEP,
    Event.TERMINATING_FLOW_IDS: _Role.TERMINATE,
    Event.TERMINATING_FLOW_IDS_OLD: _Role.TERMINATE,
}


class Flows:
    def __init__(self, out: Recorder, is_ours: bool) -> None:
        self._out, self._is_ours = out, is_ours
        self._points = out.spill()  # columns: machine, flow, role, time, event
        self._some_on_ends = False

    def read(self, events: Events, ids: Ints) -> None:
        raw = events.raw
        bind_id, is_bound = raw.legacy.optional(Legacy.BIND_ID)
        direction = raw.legacy.number(Legacy.FLOW_DIRECTION)
        is_bound &= (direction >= _Role.IN) & (direction <= _Role.IN_AND_OUT)
        found = [(raw.legacy_owner[is_bound], bind_id[is_bound], direction[is_bound])]
        found += [(*raw.numbers[f], np.full(len(raw.numbers[f][0]), role)) for f, role in _ROLES.items()]
        rows, flows, roles = map(np.concatenate, zip(*found, strict=True))
        kept = (ids[rows] >= 0) & (events.kind[rows] != Kind.COUNTER)
        if self._is_ours:
            kept &= flows < FIRST_OVERVIEW_FLOW
        if len(rows := rows[kept]):
            machines = events.machine[rows].astype(np.uint32)
            flows, roles = flows[kept].astype(np.int64), roles[kept].astype(np.uint8)
            self._points.add(machines, flows, roles, events.time[rows], ids[rows])
            self._some_on_ends |= bool((events.kind[rows] == Kind.END).any())

    def draw_arrows(self, slice_of: Callable[[Ints], Ints]) -> None:
        """`slice_of` maps the id of an end to that of the slice that it closed."""
        placed = self._out.spill()
        for machine, flow, role, time, written in self._points.blocks():
            event = slice_of(written)
            begin, exists = time, np.ones(len(time), bool)
            if self._some_on_ends:
                slices = self._out.take(event, ("kind", "begin"))
                begin, exists = column(slices, "begin"), column(slices, "kind") != Kind.VOID
            placed.add(*(own[exists] for own in (machine, flow, role, time, written, event, begin)))
            self._out.tally(_UNUSED, np.count_nonzero(~exists))
        for points in placed.grouped(itemgetter(1)):
            self._connect(*points)

    def _connect(
        self, machine: Ints, flow: Ints, role: Ints, time: Ints, written: Ints, event: Ints, begin: Ints
    ) -> None:
        order = np.lexsort((role, written, time, flow, machine))
        earlier, later = (
            order[at] for at in _chain(arrays.run_starts(machine[order], flow[order]), role[order])
        )
        # An arrow leaves the slice that begins first, even if the id is on its end.
        backwards = begin[earlier] > begin[later]
        self._out.link(event[np.where(backwards, later, earlier)], event[np.where(backwards, earlier, later)])
        is_used = np.zeros(len(event), bool)
        is_used[earlier] = is_used[later] = True
        self._out.tally(_UNUSED, np.count_nonzero(~is_used))


def _chain(new_flow: Mask, role: Ints) -> tuple[Ints, Ints]:
    """The two points of each arrow, from points sorted by flow and time."""
    new_chain = new_flow | np.roll(role == _Role.TERMINATE, 1)
    chain_start = arrays.latest(new_chain)
    opens = (role == _Role.OUT) | (role == _Role.STEP)
    is_open = arrays.latest_before(opens) >= chain_start
    leads_on = np.where(is_open, (role == _Role.STEP) | (role == _Role.IN_AND_OUT), opens)
    later = np.flatnonzero(is_open & (role != _Role.OUT))
    return arrays.latest_before(leads_on)[later], later
