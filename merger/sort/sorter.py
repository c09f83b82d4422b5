"""Merges batches on disk into one stream in time order, in bounded memory.

Batches are loaded in the order of their first times. Whatever was loaded and begins before the next batch can
no longer be preceded by anything, so it is sorted as one column and sent on. Memory thus holds only the
batches that overlap in time. Equal events keep the order in which they came.

Producers write roughly in time order, so few batches overlap. Where too many do, `spill_sorted_runs` first
sorts as many as fit in memory into a *run*, a file of small batches that follow one another in time. The
merge then holds one batch of each run.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from itertools import chain, pairwise
from pathlib import Path
from statistics import median
from typing import NamedTuple, TypeAlias

import numpy as np
import pyarrow as pa
from sortedcontainers import SortedDict

from tracemerge.timeline import Kind, arrays
from tracemerge.timeline.arrays import INT64_MAX, INT64_MIN, Ints
from tracemerge.timeline.model import events
from tracemerge.timeline.store.batch_file import BatchFile
from tracemerge.timeline.threads import in_order

from ..workers.pool import Workers, packed

Span: TypeAlias = tuple[int, int]
"""A first and a last time."""

ALL_TIME: Span = INT64_MIN, INT64_MAX

# The size of a sorted batch. A few are under way at any time, and each takes several times that to encode.
BATCH_ROWS, BATCH_BYTES = 65_536, 4 * 2**20
_MOST_CUTS = 16  # each cut is a search in every loaded batch

_RUN_BATCH_ROWS, _RUN_BATCH_BYTES = 32_768, 2 * 2**20
_MOST_BATCHES_PER_RUN, _SMALL_BATCH_BYTES = 128, 2**17
_COPIES_TO_SORT = 4  # the loaded batches, their concatenation, and the sorted batches that are under way


class StoredBatch(NamedTuple):
    """A batch on disk, with all that the merge must know before it loads it."""

    first_begin: int
    last_begin: int
    size: int
    """In bytes, on disk."""
    rows: int
    load: Callable[[Span], pa.RecordBatch]
    """Gives the events that begin in the span, as `events.PLACED`, in any process."""


def event_order(batch: pa.RecordBatch) -> Ints:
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
            end[stated] = _keys_for_stated_order(begin[rows[stated]], track[stated], end[stated])
        order[tied] = rows[np.lexsort((-end, tie, begin[rows]))]
    return order


def _keys_for_stated_order(begin: Ints, track: Ints, end: Ints) -> Ints:
    """Sort keys that keep the producer's order on ties, to be used in place of the ends.

    Each is the latest end among the event and those after it that have the same track and begin.
    """
    backwards = np.lexsort((track, begin))[::-1]
    values, ranks = np.unique(end[backwards], return_inverse=True)
    floors = np.cumsum(arrays.run_starts(begin[backwards], track[backwards])) * len(values)
    raised = np.empty_like(end)
    raised[backwards] = values[np.maximum.accumulate(floors + ranks) - floors]
    return raised


def merged(
    stored: Sequence[StoredBatch], span: Span, rows: int, buffer_bytes: int, threads: int = 1
) -> Iterator[pa.RecordBatch]:
    """The events that begin in the span, in batches of about `rows`. Those that begin together are in one.

    About `buffer_bytes` are loaded between one sort and the next.
    """
    step = max(rows, min(_rows_in(buffer_bytes, stored), BATCH_ROWS))
    for ready in _ready_to_sort(stored, span, buffer_bytes, threads):
        for parts in _cut_by_time(ready, step):
            yield from _sorted(parts, rows)


def batch_rows(stored: Sequence[StoredBatch]) -> int:
    """How many of these events an exporter should get at once."""
    return min(_rows_in(BATCH_BYTES, stored), BATCH_ROWS)


def _rows_in(size: int, stored: Sequence[StoredBatch]) -> int:
    """How many of these events take `size` bytes, on average."""
    return max(1, size * sum(each.rows for each in stored) // max(1, sum(each.size for each in stored)))


def _ready_to_sort(
    stored: Sequence[StoredBatch], span: Span, buffer_bytes: int, threads: int
) -> Iterator[list[pa.RecordBatch]]:
    """Lists of parts of the batches. Each list holds all the remaining events up to some time."""
    positions = sorted(range(len(stored)), key=lambda position: stored[position].first_begin)
    queue = [stored[position] for position in positions]
    held, buffered = SortedDict(), 0  # by position, which decides between equal events
    loaded = in_order(partial(_load_by_begin, span), queue, threads, ahead=2)
    for done, (position, batch) in enumerate(zip(positions, loaded, strict=True), 1):
        held[position] = batch
        buffered += stored[position].size  # even a few of its events keep all its texts in memory
        is_last = done == len(queue)
        if not is_last and (buffered < buffer_bytes or queue[done].first_begin <= span[0]):
            continue
        parts, buffered = [], 0
        for key, rest in list(held.items()):
            begin = events.column(rest, "begin")
            cut = len(rest) if is_last else int(np.searchsorted(begin, queue[done].first_begin))
            parts += [rest[:cut]] if cut else []
            held[key] = rest[cut:]
            if cut == len(rest):
                del held[key]
        yield parts


def _load_by_begin(span: Span, stored: StoredBatch) -> pa.RecordBatch:
    batch = stored.load(span)
    begin = events.column(batch, "begin")
    return batch if (begin[1:] >= begin[:-1]).all() else events.take(batch, arrays.stable_order(begin))


def _cut_by_time(parts: list[pa.RecordBatch], step: int) -> Iterator[list[pa.RecordBatch]]:
    """Batches that all start together come ready at once. Sorting them in one go triples their memory."""
    count = min(sum(map(len, parts)) // (2 * step), _MOST_CUTS)
    if count < 2:
        yield parts
        return
    begins = [events.column(part, "begin") for part in parts]
    sample = np.sort(np.concatenate([begin[:: 1 + step // 1000] for begin in begins]))
    times = sample[len(sample) * np.arange(1, count) // count]
    cuts = [[0, *np.searchsorted(begin, times).tolist(), len(begin)] for begin in begins]
    for number in range(count):
        between = (part[at[number] : at[number + 1]] for part, at in zip(parts, cuts, strict=True))
        yield list(filter(len, between))


def _sorted(batches: list[pa.RecordBatch], rows: int) -> Iterator[pa.RecordBatch]:
    """In batches of about `rows`. Empties the list, so that its memory is free while the result is used."""
    if not batches:
        return
    whole = events.concatenate(batches)
    batches.clear()
    order = event_order(whole)
    begin = events.column(whole, "begin").take(order)
    even_cuts = np.linspace(0, len(order), max(round(len(order) / rows), 1) + 1)[1:-1].astype(np.int64)
    cuts = np.unique([0, *np.searchsorted(begin, begin[even_cuts]), len(order)]).tolist()
    was_sorted = (np.diff(order) > 0).all()
    for start, stop in pairwise(cuts):
        batch = whole[start:stop] if was_sorted else events.take(whole, order[start:stop])
        yield events.compact(batch) if was_sorted or len(cuts) > 2 else batch


class _Run(NamedTuple):
    file: BatchFile
    batches: list[StoredBatch]


def peak_overlap(batches: Iterable[tuple[int, int, int]]) -> int:
    """The most bytes that overlap in time, given each batch's first begin, last begin and size."""
    changes = [change for first, last, size in batches for change in ((first, size), (last + 1, -size))]
    return int(np.cumsum([0, *(size for _, size in sorted(changes))]).max())


def spill_sorted_runs(
    stored: list[StoredBatch], memory: int, workers: Workers, progress: Callable[[int, int], None]
) -> list[StoredBatch]:
    """The same events, in batches that `merged` can take within the memory. Equal ones keep their order.

    A great many small batches become runs too, since every window would otherwise load them one by one.
    """
    are_many_and_small = (
        len(stored) > 2 * _MOST_BATCHES_PER_RUN and median(each.size for each in stored) < _SMALL_BATCH_BYTES
    )
    overlap = peak_overlap((each.first_begin, each.last_begin, each.size) for each in stored)
    if are_many_and_small or overlap > memory // 2:
        budget, runs = memory // _COPIES_TO_SORT, []
        tasks = packed(((each, max(each.size, budget / _MOST_BATCHES_PER_RUN)) for each in stored), budget)
        for run in workers.map(partial(_sort_into_run, workers.scratch), tasks):
            runs.append(run)
            progress(len(runs), len(tasks))
        stored = _batches_of(_fewer_runs(runs, memory // 2, workers))
    progress(1, 1)
    return stored


def _fewer_runs(runs: list[_Run], budget: int, workers: Workers) -> list[_Run]:
    """Merges runs until the budget holds a batch of each."""
    fan_in = max(4, budget // max((each.size for each in _batches_of(runs)), default=1))
    while len(runs) > fan_in:
        # Merging the fewest runs that leave few enough saves a pass over the rest.
        surplus, groups = len(runs) - fan_in, []
        while surplus > 0 and len(runs) > 1:
            groups.append(runs[: min(surplus + 1, fan_in)])
            runs, surplus = runs[len(groups[-1]) :], surplus - len(groups[-1]) + 1
        tasks = list(map(_batches_of, groups))
        runs = [*workers.map(partial(_merge_into_run, workers.scratch), tasks), *runs]
        for run in chain.from_iterable(groups):
            run.file.delete()
    return runs


def _batches_of(runs: Iterable[_Run]) -> list[StoredBatch]:
    return [each for run in runs for each in run.batches]


def _run_batch_rows(stored: Sequence[StoredBatch]) -> int:
    return min(_rows_in(_RUN_BATCH_BYTES, stored), _RUN_BATCH_ROWS)


def _sort_into_run(scratch: Path, stored: Sequence[StoredBatch]) -> _Run:
    return _write_run(_sorted([each.load(ALL_TIME) for each in stored], _run_batch_rows(stored)), scratch)


def _merge_into_run(scratch: Path, stored: Sequence[StoredBatch]) -> _Run:
    return _write_run(merged(stored, ALL_TIME, _run_batch_rows(stored), 2 * _RUN_BATCH_BYTES), scratch)


def _write_run(batches: Iterable[pa.RecordBatch], scratch: Path) -> _Run:
    file, stored = BatchFile.unique(scratch), []
    for position, batch in enumerate(batches):
        file.append(batch)
        begin, load = events.column(batch, "begin"), partial(_load_from_run, file, position)
        stored.append(StoredBatch(int(begin[0]), int(begin[-1]), file.size_of(position), len(batch), load))
    return _Run(file, stored)


def _load_from_run(file: BatchFile, position: int, span: Span) -> pa.RecordBatch:
    batch = file.read(position)
    begin = events.column(batch, "begin")
    return batch[int(np.searchsorted(begin, span[0])) : int(np.searchsorted(begin, span[1], side="right"))]
