"""An external merge sort of event batches.

Batches gather until they fill the budget, are sorted, and go to disk as a run of small pieces. The merge
keeps a frontier with each run's next piece, ordered by its first time. Whatever was loaded and begins before
the frontier can no longer be preceded by anything, so it is sorted as one column and sent on. Memory holds
about one piece for each run. Equal events keep the order in which they came.
"""

from collections.abc import Iterable, Iterator, Sequence
from itertools import count, pairwise
from pathlib import Path

import numpy as np
import pyarrow as pa
from attrs import Factory, define
from sortedcontainers import SortedList

from tracemerge.timeline import Kind, arrays, events
from tracemerge.timeline.arrays import INT64_MAX, Ints
from tracemerge.timeline.batch_file import BatchFile
from tracemerge.timeline.threads import in_order

from .blank_columns import with_blanks, without_blanks

BATCH_ROWS = 32_768
_PIECE_ROWS = 8192
# Sorting needs the batches, their concatenation and a few columns of indices.
_COPIES = 4


@define
class _Run:
    file: BatchFile
    starts: list[int] = Factory(list)
    largest_piece: int = 0

    def extend(self, pieces: Iterable[pa.RecordBatch]) -> "_Run":
        for piece in pieces:
            self.file.append(piece)
            self.starts.append(int(events.column(piece, "begin")[0]))
            self.largest_piece = max(self.largest_piece, piece.get_total_buffer_size())
        return self


def sort_events(
    batches: Iterable[pa.RecordBatch], scratch: Path, memory: int, threads: int
) -> Iterator[pa.RecordBatch]:
    """Events that begin together come out in one batch."""
    return map(with_blanks, _sort(map(without_blanks, batches), scratch, memory, threads))


def _sort(
    batches: Iterable[pa.RecordBatch], scratch: Path, memory: int, threads: int
) -> Iterator[pa.RecordBatch]:
    paths, budget = (scratch / f"{number}.run" for number in count()), memory // _COPIES

    def spilled(pieces: Iterable[pa.RecordBatch]) -> _Run:
        return _Run(BatchFile(next(paths))).extend(pieces)

    runs: list[_Run] = []
    held: list[pa.RecordBatch] = []
    size = 0
    for batch in batches:
        if size > budget:
            runs.append(spilled(_sorted(held, _PIECE_ROWS, threads)))
            size = 0
        held.append(batch)
        size += batch.get_total_buffer_size()
    if not runs:
        yield from _sorted(held, BATCH_ROWS, threads)
        return
    runs.append(spilled(_sorted(held, _PIECE_ROWS, threads)))
    fan_in = max(4, memory // 2 // max(run.largest_piece for run in runs))
    while len(runs) > fan_in:
        # Merging the fewest runs that leave few enough saves a pass over the rest.
        surplus, fewer = len(runs) - fan_in, []
        while runs:
            group = runs[: min(max(surplus, 0) + 1, fan_in)]
            runs, surplus = runs[len(group) :], surplus - len(group) + 1
            fewer.append(spilled(_merged(group, _PIECE_ROWS, threads)) if len(group) > 1 else group[0])
        runs = fewer
    yield from _merged(runs, BATCH_ROWS, threads)


def _merged(runs: Sequence[_Run], rows: int, threads: int) -> Iterator[pa.RecordBatch]:
    for batches in in_order(lambda ready: list(_sorted(ready, rows, 1)), _ready(runs), threads, ahead=1):
        yield from batches


def _ready(runs: Sequence[_Run]) -> Iterator[list[pa.RecordBatch]]:
    """Parts of the runs that, taken together, hold the next stretch of time."""
    frontier = SortedList((run.starts[0], number, 0) for number, run in enumerate(runs))
    loaded: list[list[pa.RecordBatch]] = [[] for _ in runs]
    while frontier:
        fresh = 0
        while frontier and fresh < BATCH_ROWS:
            _, number, piece = frontier.pop(0)
            run = runs[number]
            loaded[number].append(run.file.read(piece))
            fresh += loaded[number][-1].num_rows
            if piece + 1 < len(run.starts):
                frontier.add((run.starts[piece + 1], number, piece + 1))
            else:
                run.file.delete()
        ready = []
        for pieces in loaded:
            cuts = [
                np.searchsorted(events.column(p, "begin"), frontier[0][0]) if frontier else len(p)
                for p in pieces
            ]
            ready += [piece[:cut] for piece, cut in zip(pieces, cuts, strict=True) if cut]
            pieces[:] = [piece[cut:] for piece, cut in zip(pieces, cuts, strict=True) if cut < len(piece)]
        yield ready


def _sorted(batches: list[pa.RecordBatch], rows: int, threads: int) -> Iterator[pa.RecordBatch]:
    """In batches of about `rows`. Empties the list, so that its memory is free while the result is used."""
    if not batches:
        return
    names = {name for batch in batches for name in batch.schema.names}
    whole = events.concatenate([with_blanks(batch, names) for batch in batches])
    batches.clear()
    order = _order(whole)
    begin = events.column(whole, "begin").take(order)
    even_cuts = np.linspace(0, len(order), max(round(len(order) / rows), 1) + 1)[1:-1].astype(np.int64)
    cuts = np.unique([0, *np.searchsorted(begin, begin[even_cuts]), len(order)])
    if (np.diff(order) > 0).all():
        yield from (events.compact(whole[start:stop]) for start, stop in pairwise(cuts.tolist()))
    elif len(cuts) == 2:
        yield events.take(whole, order)
    else:
        parts = (order[start:stop] for start, stop in pairwise(cuts.tolist()))
        yield from in_order(lambda part: events.compact(events.take(whole, part)), parts, threads, ahead=4)


def _order(batch: pa.RecordBatch) -> Ints:
    """By begin; then causes before effects; then outer slices before those inside them."""
    begin = events.column(batch, "begin")
    order = arrays.stable_order(begin)
    same = np.diff(begin.take(order)) == 0
    tied = np.flatnonzero(np.append(same, False) | np.append(False, same))
    if len(tied):
        rows = order[tied]
        kind, end, track, depth, tie = (
            events.column(batch, name)[rows] if name in batch.schema.names else np.zeros(len(rows), np.uint8)
            for name in ("kind", "end", "track", "depth", "tie")
        )
        end = np.where(kind == Kind.UNFINISHED, INT64_MAX, end)
        if len(stated := np.flatnonzero(depth)):
            end[stated] = _in_stated_order(begin[rows[stated]], track[stated], end[stated])
        order[tied] = rows[np.lexsort((-end, tie, begin[rows]))]
    return order


def _in_stated_order(begin: Ints, track: Ints, end: Ints) -> Ints:
    """Ends under which events keep the order that their producer wrote, even one of no length."""
    backwards = np.lexsort((track, begin))[::-1]
    values, ranks = np.unique(end[backwards], return_inverse=True)
    floors = np.cumsum(arrays.run_starts(begin[backwards], track[backwards])) * len(values)
    raised = np.empty_like(end)
    raised[backwards] = values[np.maximum.accumulate(floors + ranks) - floors]
    return raised
