"""Turns begins and ends into slices, wherever in the file each half is.

Within a stack, in time order with file order on ties, a running sum gives every record its depth. A
begin's end is then the next record at its depth, so no record is visited in Python.
"""

from collections.abc import Callable, Sequence

import numpy as np
import pyarrow as pa

from .. import arrays
from ..arrays import Ints, Mask
from ..model import arguments, events
from ..model.events import Kind
from .batch_file import BatchFile
from .builder import RecordingBuilder
from .stacks import Matcher, Stacked, Stacks

LONE_END_NAME = "(end without begin)"


def match(records: Stacked) -> tuple[Ints, Ints]:
    """For each record, the position of its other half or -1, and its depth from 1."""
    order = np.lexsort((records.time, records.stack))
    step = records.step[order]
    depth, lone = _depths(step, arrays.run_starts(records.stack[order]))
    # An end is at the depth of its begin, and nothing else at that depth comes between them.
    halves = np.flatnonzero((step != 0) & ~lone)
    halves = halves[arrays.stable_order(depth[halves])]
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
    stacks: Stacks,
    show_lone_ends: bool,
    special: tuple[int, Matcher] | None,
    without_depth: Sequence[int],
) -> Callable[[Ints], Ints]:
    """Rewrite the recording with slices for halves. An end's arguments and arrows go to its slice.

    Returns what maps the id of an end to the id of its slice, and any other id to itself.
    """
    pairs, old = stacks.pairs(match, special), builder.start_over()
    for first, batch in old.numbered():
        if (paired := pairs.between(first, first + batch.num_rows)) is None:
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
            batch = _inherit(batch, rows[inherits], old, other[inherits])
        if lone.any():
            batch = _mark_lone(batch, rows[lone]) if show_lone_ends else batch
            fate = "shown as instants" if show_lone_ends else "left out"
            builder.findings.tallies[f"ends without a begin, {fate}"] += int(lone.sum())
        builder.add(batch)
    old.delete()
    builder.redirect_links(pairs.owners)
    return pairs.owners


def _inherit(batch: pa.RecordBatch, rows: Ints, file: BatchFile, end_ids: Ints) -> pa.RecordBatch:
    order = np.argsort(end_ids)
    rows, end_ids = rows[order], end_ids[order]
    homes = np.searchsorted(file.first_rows, end_ids, side="right") - 1
    ends = events.concatenate(
        [
            events.concatenate([events.take(file.read(home), end_ids[homes == home] - file.first_rows[home])])
            for home in np.unique(homes).tolist()
        ]
    )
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
