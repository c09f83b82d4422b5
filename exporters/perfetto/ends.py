"""Puts each slice's END among the events that begin.

A Perfetto track is a stack, and packets with equal times keep their file order, so a wrong order changes
durations without any warning. An END goes before all that begins at its time, with two exceptions: the
slice's own BEGIN, and events of no length that the producer nested inside it.
"""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
from attrs import frozen

from tracemerge.timeline import Kind, arrays
from tracemerge.timeline.arrays import INT64_MAX, Ints
from tracemerge.timeline.model.events import column


@frozen(eq=False)
class Ends:
    """ENDs in file order."""

    time: Ints
    uuid: Ints
    before: Ints
    """The row of the batch that each one precedes."""

    def split(self, row: int) -> tuple["Ends", "Ends"]:
        """The ENDs for the rows before `row`, and for the rest as a batch of their own."""
        at = np.searchsorted(self.before, row)
        return (
            Ends(self.time[:at], self.uuid[:at], self.before[:at]),
            Ends(self.time[at:], self.uuid[at:], self.before[at:] - row),
        )


class _Slices(NamedTuple):
    end: Ints
    uuid: Ints
    depth: Ints
    after: Ints
    """The row that follows its BEGIN; 0 if that was in an earlier batch."""

    def take(self, rows: Ints) -> "_Slices":
        return _Slices(*(values.take(rows) for values in self))


class OpenSlices:
    """The slices whose BEGIN is written and whose END is not, by their end."""

    def __init__(self, end: Ints, uuid: Ints, depth: Ints) -> None:
        """It starts with the slices that began in an earlier window."""
        self._open = _Slices(end, uuid, depth, np.zeros(len(end), np.int64)).take(arrays.stable_order(end))

    @property
    def first_end(self) -> int:
        return int(self._open.end.min(initial=INT64_MAX))

    def advance(self, batch: pa.RecordBatch, uuid: Ints) -> Ends:
        """Open the batch's slices, and give the ENDs that are due by its last event."""
        begin, rows = column(batch, "begin"), np.flatnonzero(column(batch, "kind") == Kind.SLICE)
        opened = column(batch, "end").take(rows), uuid.take(rows), column(batch, "depth").take(rows), rows + 1
        slices = _Slices(*map(np.concatenate, zip(self._open, opened, strict=True)))
        slices = slices.take(arrays.stable_order(slices.end))
        count = np.searchsorted(slices.end, begin[-1], side="right")
        due, still_open = (_Slices(*(values[part] for values in slices)) for part in np.s_[:count, count:])
        self._open = still_open._replace(after=np.zeros_like(still_open.after))

        before = np.maximum(np.searchsorted(begin, due.end), due.after)
        _pass_children(batch, uuid, due, before)
        order = arrays.stable_order(before)
        order = order.take(arrays.stable_order(due.end.take(order)))
        return Ends(due.end.take(order), due.uuid.take(order), before.take(order))

    def until(self, last: int) -> Ends:
        due = self._open.take(np.flatnonzero(self._open.end <= last))
        return Ends(due.end, due.uuid, due.after)


def _pass_children(batch: pa.RecordBatch, uuid: Ints, due: _Slices, before: Ints) -> None:
    """Move each END past the events at its time, on its track, that are stated to be inside its slice."""
    begin, depth = column(batch, "begin"), column(batch, "depth")
    is_point = (column(batch, "end") == begin) & (column(batch, "kind") != Kind.UNFINISHED)
    point_depth = np.where(is_point, depth, 0)
    if point_depth.max() < 2:
        return
    tied = np.flatnonzero((due.depth > 0) & arrays.find(begin[point_depth > 1], due.end)[1])
    rows = np.flatnonzero(arrays.find(due.end[tied], begin)[1])
    rows = rows[np.argsort(uuid[rows], kind="stable")]
    keys, starts_anew = uuid[rows] * (len(begin) + 1) + rows, arrays.run_starts(uuid[rows], begin[rows])
    for level in np.unique(due.depth[tied]).tolist():
        own = tied[due.depth[tied] == level]
        first = np.searchsorted(keys, due.uuid[own] * (len(begin) + 1) + before[own])
        own, first = own[first < len(rows)], first[first < len(rows)]
        row = rows[first]
        is_child = (uuid[row] == due.uuid[own]) & (begin[row] == due.end[own]) & (point_depth[row] > level)
        stops = np.append(np.flatnonzero(starts_anew | (point_depth[rows] <= level)), len(rows))
        before[own[is_child]] = rows[stops[np.searchsorted(stops, first[is_child], side="right")] - 1] + 1
