"""Turns begins and ends into slices, wherever in the file each half is.

Within a stack, in time order with file order on ties, a running sum gives every record its depth. A
begin's end is then the next record at its depth, so no record is visited in Python.

Most stacks are written in time order. Those are matched a batch at a time, with only their open begins
carried from one batch to the next. The others must be sorted, and are read back a few stacks at a time.
"""

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias, TypeVar

import numpy as np
import pyarrow as pa

from .. import arrays
from ..arrays import INT64_MAX, Ints, Mask
from ..model import arguments, events
from ..model.events import Kind
from .batch_file import BatchFile, joined
from .builder import RecordingBuilder

LONE_END_NAME = "(end without begin)"
BATCH_ROWS = 2**16
SORTED_ROWS = 2**19
DEEPEST = 2**16 - 1
"""The greatest depth that is stored. It also stands for any beyond."""


class Stacked(NamedTuple):
    """Records that are on a stack, by rising id."""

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
"""Gives each record the position of its other half or -1, and its depth. Several begins may name one end."""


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
    stacks: "Stacks",
    show_lone_ends: bool,
    special: tuple[int, Matcher] | None,
    without_depth: Sequence[int],
) -> Callable[[Ints], Ints]:
    """Rewrite the recording with slices for halves. An end's arguments and arrows go to its slice.

    Returns what maps the id of an end to the id of its slice, and any other id to itself.
    """
    pairs, old = stacks.pairs(special), builder.start_over()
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


# Matching in bounded memory


class Pairs:
    """What became of every record, as runs on disk that are each in the order of their ids."""

    def __init__(self, path: Path) -> None:
        self._file = BatchFile(path)
        self._id_ranges: list[tuple[int, int]] = []

    def add(self, paired: Paired) -> None:
        for start in range(0, len(paired.ids), BATCH_ROWS):
            part = _take(paired, slice(start, start + BATCH_ROWS))
            self._file.append_columns(part)
            self._id_ranges.append((int(part.ids[0]), int(part.ids[-1])))

    def between(self, first: int, stop: int) -> Paired | None:
        parts = [
            _take(part, slice(*np.searchsorted(part.ids, [first, stop]))) for part in self._parts(first, stop)
        ]
        return _joined(parts) if parts else None

    def owners(self, ids: Ints) -> Ints:
        """The id of its slice for the id of an end, and any other id as it is."""
        owners, order = ids.copy(), np.argsort(ids)
        rising = ids[order]
        for part in self._parts(int(rising[0]), int(rising[-1]) + 1) if len(ids) else ():
            rows = order[slice(*np.searchsorted(rising, [part.ids[0], part.ids[-1] + 1]))]
            at, found = arrays.find(part.ids, ids[rows])
            found &= (part.step[at] < 0) & (part.other[at] >= 0)
            owners[rows[found]] = part.other[at[found]]
        return owners

    def _parts(self, first: int, stop: int) -> Iterator[Paired]:
        for index, (lowest, highest) in enumerate(self._id_ranges):
            if lowest < stop and highest >= first:
                yield Paired._make(self._file.read_columns(index))


class Stacks:
    def __init__(self, path: str | Path) -> None:
        self._file = BatchFile(path)
        self._waiting: list[Stacked] = []
        self._numbers = self._latest = self._disordered = np.empty(0, np.int64)

    def __bool__(self) -> bool:
        return bool(self._waiting or self._file.rows)

    def add(self, records: Stacked) -> None:
        self._waiting.append(records)
        if sum(len(part.ids) for part in self._waiting) >= BATCH_ROWS:
            self._spill()

    def _spill(self) -> None:
        records, self._waiting = _joined(self._waiting), []
        self._file.append_columns(records)
        stack, time = (
            np.concatenate([self._numbers, records.stack]),
            np.concatenate([self._latest, records.time]),
        )
        order = np.argsort(stack, kind="stable")
        stack, time = stack[order], time[order]
        goes_on = stack[1:] == stack[:-1]
        self._disordered = np.union1d(self._disordered, stack[1:][goes_on & (time[1:] < time[:-1])])
        is_last = np.append(~goes_on, True)
        self._numbers, self._latest = stack[is_last], time[is_last]

    def pairs(self, special: tuple[int, Matcher] | None) -> Pairs:
        """`special` is another way to match the stacks from some number on, which gets them all at once."""
        if self._waiting:
            self._spill()
        pairs = Pairs(Path(f"{self._file.name}.pairs"))
        first_special, special_match = special or (INT64_MAX, match)
        disordered = self._disordered[self._disordered < first_special]
        self._match_in_order(pairs, lambda stack: (stack < first_special) & ~np.isin(stack, disordered))
        for some in np.array_split(disordered, min(len(disordered), self._file.rows // SORTED_ROWS) + 1):
            self._match_at_once(pairs, match, some)
        self._match_at_once(pairs, special_match, self._numbers[self._numbers >= first_special])
        self._file.delete()
        return pairs

    def _chosen(self, is_wanted: Callable[[Ints], Mask]) -> Iterator[Stacked]:
        for records in map(Stacked._make, self._file.column_blocks()):
            if (wanted := is_wanted(records.stack)).any():
                yield records if wanted.all() else _take(records, wanted)

    def _match_at_once(self, pairs: Pairs, matcher: Matcher, stacks: Ints) -> None:
        if len(stacks):
            records = _joined(list(self._chosen(lambda stack: np.isin(stack, stacks))))
            pairs.add(_paired(records, *matcher(records)))

    def _match_in_order(self, pairs: Pairs, is_wanted: Callable[[Ints], Mask]) -> None:
        still_open = _OpenBegins()
        late: list[Paired] = []
        for new in self._chosen(is_wanted):
            records = _joined([still_open.take_closable(new), new])
            partner, depths = match(records)
            depths = depths + still_open.heights(records.stack)
            paired = _paired(records, partner, depths)
            is_open, is_old = (paired.step > 0) & (paired.other < 0), paired.ids < new.ids[0]
            pairs.add(_take(paired, ~is_open & ~is_old))
            late.append(_take(paired, ~is_open & is_old))
            still_open.add(_take(records, is_open))
        if late:
            rest = _joined(late)
            pairs.add(_take(rest, np.argsort(rest.ids)))
        for paired in still_open.unfinished():
            pairs.add(paired)


class _OpenBegins:
    """Begins that wait for an end. Any number may, so a batch takes only those that it could close."""

    def __init__(self) -> None:
        # By stack, and within each from the bottom up.
        self._begins = Stacked._make(
            np.empty(0, kind) for kind in (np.int64, np.int64, np.int64, np.int8, bool)
        )

    def heights(self, stacks: Ints) -> Ints:
        waiting = self._begins.stack
        heights: Ints = np.searchsorted(waiting, stacks, side="right") - np.searchsorted(waiting, stacks)
        return heights

    def take_closable(self, new: Stacked) -> Stacked:
        """Removes, from the top of each stack, as many as the new records have ends for it."""
        stacks, ends = np.unique(new.stack[new.step < 0], return_counts=True)
        counts = np.minimum(ends, self.heights(stacks))
        rows = arrays.ranges(np.searchsorted(self._begins.stack, stacks, side="right") - counts, counts)
        taken = _take(self._begins, rows)
        if len(rows):
            self._begins = Stacked._make(np.delete(column, rows) for column in self._begins)
        return taken

    def add(self, begins: Stacked) -> None:
        begins = _take(begins, np.argsort(begins.stack, kind="stable"))
        tops = np.searchsorted(self._begins.stack, begins.stack, side="right")
        self._begins = Stacked._make(
            np.insert(old, tops, new) for old, new in zip(self._begins, begins, strict=True)
        )

    def unfinished(self) -> Iterator[Paired]:
        by_id = np.argsort(self._begins.ids)
        for start in range(0, len(by_id), BATCH_ROWS):
            begins = _take(self._begins, rows := by_id[start : start + BATCH_ROWS])
            depths = rows - np.searchsorted(self._begins.stack, begins.stack) + 1
            yield _paired(begins, np.full(len(rows), -1), depths)


def _paired(records: Stacked, partner: Ints, depths: Ints) -> Paired:
    inherits = records.has_fields[partner] & (partner[partner] == np.arange(len(partner))) & (partner >= 0)
    other = np.where(partner >= 0, records.ids[partner], -1)
    depths = np.minimum(depths, DEEPEST).astype(np.uint16)
    return Paired(records.ids, records.step, depths, other, records.time[partner], inherits)


def _take(columns: Columns, rows: Any) -> Columns:
    return type(columns)._make(column[rows] for column in columns)


def _joined(parts: list[Columns]) -> Columns:
    return type(parts[0])._make(joined(parts))
