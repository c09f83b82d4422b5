"""Turns begins and ends into slices, wherever in the file each half is.

Within a stack, in time order with file order on ties, a running sum gives every record its depth. A
begin's end is then the next record at its depth, so no record is visited in Python.

The records wait on disk, and are matched one span of time after the other. Only the begins that are still
open are carried from one span to the next.
"""

from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise
from typing import Any, NamedTuple, TypeAlias, TypeVar

import numpy as np
import pyarrow as pa

from .. import arrays
from ..arrays import INT64_MAX, Ints, Mask
from ..model import arguments, events
from ..model.events import Kind
from .batch_file import joined
from .builder import RecordingBuilder
from .event_column import EventColumn
from .spill import BLOCK_ROWS, Spill

LONE_END_NAME = "(end without begin)"
DEEPEST = 2**16 - 1
"""The greatest depth that is stored. It also stands for any beyond."""


class Stacked(NamedTuple):
    """Records that are on a stack. Those of one stack and time are in the order of the file."""

    ids: Ints
    stack: Ints
    time: Ints
    step: Ints
    """+1 for a begin, -1 for an end, 0 for what only needs its depth."""
    has_fields: Mask


class Paired(NamedTuple):
    ids: Ints
    step: Ints
    depth: Ints
    other: Ints
    """The id of the other half, or -1."""
    other_time: Ints
    inherits: Mask
    """The other half has fields, and they belong to this one."""


Columns = TypeVar("Columns", Stacked, Paired)
Matcher: TypeAlias = Callable[[Stacked], tuple[Ints, Ints]]
"""Like `match`, for records by rising id. Several begins may name one end."""


def match(records: Stacked) -> tuple[Ints, Ints]:
    """For each record, the position of its other half or -1, and its depth from 1."""
    order = arrays.stable_order(records.time)
    order = order[arrays.stable_order(arrays.narrowed(records.stack)[order])]
    step = records.step[order]
    depth, lone = _depths(step, arrays.run_starts(records.stack[order]))
    # An end is at the depth of its begin, and nothing else at that depth comes between them.
    halves = np.flatnonzero((step != 0) & ~lone)
    halves = halves[arrays.stable_order(arrays.narrowed(depth[halves]))]
    closing = np.flatnonzero(step[halves] < 0)
    ends, begins = order[halves[closing]], order[halves[closing - 1]]
    partner, depths = np.full(len(step), -1), np.empty_like(depth)
    partner[begins], partner[ends] = ends, begins
    depths[order] = depth
    return partner, depths


def _depths(step: Ints, starts_stack: Mask) -> tuple[Ints, Mask]:
    """For records by stack and time: the depth of each, and which are ends with no begin."""
    # Each stack starts far below the one before, so that one running minimum serves them all.
    after = np.cumsum(step - starts_stack * 2 * (len(step) + 1))
    after -= np.minimum.accumulate(after - step)
    return np.maximum(after + (step <= 0), 1), after < 0


def pair(
    builder: RecordingBuilder,
    stacked: Spill,
    show_lone_ends: bool,
    special: tuple[int, Matcher] | None,
    without_depth: Sequence[int],
) -> Callable[[Ints], Ints]:
    """Rewrite the recording with slices for halves. An end's arguments and arrows go to its slice.

    Returns what maps the id of an end to the id of its slice, and any other id to itself.
    """
    old = builder.start_over()
    results, to_begin = Spill(f"{old.events.name}.paired"), EventColumn(f"{old.events.name}.begins", "int64")
    for paired in matched(stacked, *special or (INT64_MAX, match)):
        results.add(*paired)
    numbered = zip(old.events.numbered(), _by_batch(results, old.events.first_rows), strict=True)
    for (first, batch), paired in numbered:
        if not len(paired.ids):
            builder.add(batch)
            continue
        rows, step, other = paired.ids - first, paired.step, paired.other
        kind, end, depth = (events.column(batch, name).copy() for name in ("kind", "end", "depth"))
        closed, lone = (step > 0) & (other >= 0), (step < 0) & (other < 0)
        kind[rows[step > 0]] = np.where(closed[step > 0], Kind.SLICE, Kind.UNFINISHED)
        kind[rows[step < 0]] = np.where(lone[step < 0] & show_lone_ends, Kind.INSTANT, Kind.VOID)
        end[rows[closed]] = paired.other_time[closed]
        depth[rows] = paired.depth
        depth[np.isin(events.column(batch, "track"), without_depth)] = 0
        batch = events.replace(batch, kind=kind, end=end, depth=depth)
        if (inherits := closed & paired.inherits).any():
            batch = _inherit(batch, rows[inherits], old.take(other[inherits], ("args", "carried")))
        if lone.any():
            batch = _mark_lone(batch, rows[lone]) if show_lone_ends else batch
            fate = "shown as instants" if show_lone_ends else "left out"
            builder.findings.tally(f"ends without a begin, {fate}", lone.sum())
        builder.add(batch)
        closing = (step < 0) & ~lone
        to_begin.write(paired.ids[closing], (other - paired.ids)[closing])
    old.events.delete()

    def owners(ids: Ints) -> Ints:
        return np.where(ids < 0, ids, ids + to_begin.take(ids.clip(0)))

    builder.redirect_links(owners)
    return owners


def _by_batch(results: Spill, first_rows: Sequence[int]) -> Iterator[Paired]:
    """The results for each batch of events in turn."""
    firsts = np.array(first_rows)
    blocks = map(Paired._make, results.grouped(lambda columns: np.searchsorted(firsts, columns[0], "right")))
    block = next(blocks)
    for first, stop in pairwise(first_rows):
        if block.ids.max() < first:
            block = next(blocks, block)
        yield _take(block, (block.ids >= first) & (block.ids < stop))


def _inherit(batch: pa.RecordBatch, rows: Ints, ends: pa.RecordBatch) -> pa.RecordBatch:
    carried = batch.column("carried")
    if arrays.binary_parts(ends.column("carried"))[0][-1]:
        fields = carried.to_pylist()
        for row, more in zip(rows.tolist(), ends.column("carried").to_pylist(), strict=True):
            fields[row] += more
        carried = arrays.binaries(fields)
    args = arguments.extend(batch.column("args"), rows, ends.column("args"))
    return events.replace(batch, args=args, carried=carried)


def _mark_lone(batch: pa.RecordBatch, rows: Ints) -> pa.RecordBatch:
    names = batch.column("name")
    codes = arrays.to_numpy(names.indices).copy()
    nameless = np.diff(arrays.binary_parts(names.dictionary)[0])[codes[rows]] == 0
    codes[rows[nameless]] = len(names.dictionary)
    dictionary = pa.concat_arrays([names.dictionary, arrays.strings([LONE_END_NAME])])
    marks = arguments.from_rows([{"incomplete": "end without begin"}] * len(rows))
    args = arguments.extend(batch.column("args"), rows, marks)
    return events.replace(batch, name=arrays.coded(codes, dictionary), args=args)


# Matching in bounded memory


def matched(stacked: Spill, first_special: int, match_special: Matcher) -> Iterator[Paired]:
    """What becomes of every record, in any order. The stacks from `first_special` up are matched at once."""
    still_open, special = OpenBegins(), []
    for new in map(Stacked._make, stacked.grouped(lambda columns: Stacked(*columns).time)):
        if (is_special := new.stack >= first_special).any():
            special.append(_take(new, is_special))
            new = _take(new, ~is_special)
        paired = still_open.advance(new)
        yield _take(paired, (paired.step <= 0) | (paired.other >= 0))
    yield from still_open.unfinished()
    if special:
        records, special = Stacked(*joined(special)), []
        records = _take(records, arrays.stable_order(records.ids))
        yield _paired(records, *match_special(records))


class OpenBegins:
    """Begins that wait for an end. Any number may, so a span takes only those that it could close."""

    def __init__(self) -> None:
        # By stack, and within each from the bottom up.
        self._begins = Stacked._make(
            np.empty(0, kind) for kind in (np.int64, np.int64, np.int64, np.int8, bool)
        )

    def advance(self, new: Stacked) -> Paired:
        """Takes the next span. Gives some of the waiting begins, and then a row for each new record."""
        records = Stacked(*joined([self._take_closable(new), new]))
        partner, depths = match(records)
        paired = _paired(records, partner, depths + self._heights(records.stack))
        is_open = (records.step > 0) & (partner < 0)
        self._add(_take(records, is_open), depths[is_open])
        return paired

    def _heights(self, stacks: Ints) -> Ints:
        waiting = self._begins.stack
        heights: Ints = np.searchsorted(waiting, stacks, side="right") - np.searchsorted(waiting, stacks)
        return heights

    def _take_closable(self, new: Stacked) -> Stacked:
        """Removes, from the top of each stack, as many as the new records have ends for it."""
        stacks, ends = np.unique(new.stack[new.step < 0], return_counts=True)
        counts = np.minimum(ends, self._heights(stacks))
        rows = arrays.ranges(np.searchsorted(self._begins.stack, stacks, side="right") - counts, counts)
        taken = _take(self._begins, rows)
        if len(rows):
            self._begins = Stacked._make(np.delete(column, rows) for column in self._begins)
        return taken

    def _add(self, begins: Stacked, depths: Ints) -> None:
        begins = _take(begins, np.lexsort((depths, begins.stack)))
        tops = np.searchsorted(self._begins.stack, begins.stack, side="right")
        self._begins = Stacked._make(
            np.insert(old, tops, new) for old, new in zip(self._begins, begins, strict=True)
        )

    def unfinished(self) -> Iterator[Paired]:
        stack = self._begins.stack
        for start in range(0, len(stack), BLOCK_ROWS):
            rows = np.arange(start, min(start + BLOCK_ROWS, len(stack)))
            depths = rows - np.searchsorted(stack, stack[rows]) + 1
            yield _paired(_take(self._begins, rows), np.full(len(rows), -1), depths)


def _paired(records: Stacked, partner: Ints, depths: Ints) -> Paired:
    inherits = records.has_fields[partner] & (partner[partner] == np.arange(len(partner))) & (partner >= 0)
    other = np.where(partner >= 0, records.ids[partner], -1)
    depths = np.minimum(depths, DEEPEST).astype(np.uint16)
    return Paired(records.ids, records.step, depths, other, records.time[partner], inherits)


def _take(columns: Columns, rows: Any) -> Columns:
    return type(columns)._make(column[rows] for column in columns)
