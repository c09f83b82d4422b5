"""Gives all events in time order: as one stream, or as windows of time that the workers write apart.

A window holds the events that begin in it. Its edges depend on the data and never on the workers, so the
output does not either. The survey tells each window what it cannot see by itself: the lanes, and the slices
of earlier windows that end in it.
"""

import shutil
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property, partial
from pathlib import Path
from typing import BinaryIO, Generic, NamedTuple, TypeVar

import numpy as np
import pyarrow as pa
from attrs import frozen

from tracemerge.timeline import Coded, Kind, arrays
from tracemerge.timeline.arrays import INT64_MAX, INT64_MIN, Ints
from tracemerge.timeline.merged import Endings, Window, WindowedBatches, WriteWindow
from tracemerge.timeline.model import arguments, events
from tracemerge.timeline.store.batch_file import BatchFile, joined, unique_path

from ..read.stage import Progress
from ..select.arrows import Arrows, reversed_arrows, without_arrows
from ..select.stage import Selected
from ..workers.pool import Shared, Workers
from .loader import Loader, load
from .provenance import Derived
from .sorter import (
    ALL_TIME,
    BATCH_BYTES,
    Span,
    StoredBatch,
    batch_rows,
    merged,
    peak_overlap,
    spill_sorted_runs,
)
from .survey import take_survey

Result = TypeVar("Result")

WINDOW_BYTES = 16 * 2**20
# A window loads every batch that reaches into it. So it must not be much smaller than those together.
_MOST_RELOADS = 4
_WINDOWS_PER_WORKER = 2  # it takes so many to pay for starting one
_CLIPPED_EDGES = ("", "start", "end", "both")


class Ordered(WindowedBatches):
    """One pass over the events. An exporter either iterates over it or calls `write_windows`."""

    def __init__(
        self,
        selected: Selected,
        arrows: Arrows,
        traced: Ints,
        memory: int,
        workers: Workers,
        progress: Progress,
    ) -> None:
        self._memory, self._workers, self._progress = memory, workers, progress
        self._edges = window_edges(selected, memory)
        workers.scale(len(self._edges) // _WINDOWS_PER_WORKER)
        self.survey = survey = take_survey(selected, self._edges, workers)
        self.further_lanes = sorted(survey.further_lanes)
        self.count = sum(batch.events for batch in survey.batches)
        self.reversed_arrows: Counter[int] = Counter()
        """By source, how many arrows so far were left out because their effect came before their cause."""
        self.derived = Derived(selected, survey.used_tracks, traced)
        loader, stored = (
            workers.share(Loader(workers.share(selected), survey.lanes, arrows, self.derived)),
            [],
        )
        for source, position, _, first, last, _ in survey.batches:
            file = selected.related.sources[source].recording.events
            size, rows = file.size_of(position), file.rows_of(position)
            stored.append(StoredBatch(first, last, size, rows, partial(load, loader, source, position)))
        self._stored = spill_sorted_runs(stored, memory, workers, partial(progress, "sorting"))
        clip = selected.window if selected.selection.clip else None
        self._task = partial(WindowTask, has_ties=arrows.has_ties, clip=clip)

    def __next__(self) -> pa.RecordBatch:
        self.is_untouched = False
        return next(self._stream)

    @cached_property
    def _stream(self) -> Iterator[pa.RecordBatch]:
        whole, done = self._task(ALL_TIME, self._stored, [], BATCH_BYTES), 0
        for batch in whole.batches(self._workers.cores, self.reversed_arrows):
            yield batch
            done += len(batch)
            self._progress("writing", done, self.count)

    def write_windows(self, write: WriteWindow[Result], file: BinaryIO) -> Iterator[Result]:
        done = 0
        for written in self._write_each(write, file):
            self.reversed_arrows.update(written.reversed_arrows)
            done += written.events
            self._progress("writing", done, self.count)
            yield written.result

    def _write_each(self, write: WriteWindow[Result], file: BinaryIO) -> Iterator["Written[Result]"]:
        """Each worker writes a window to a file of its own, and this process joins those in order."""
        workers, tasks = self._workers, list(self._window_tasks())
        threads = max(1, workers.cores // len(tasks))
        if len(tasks) == 1:
            yield tasks[0].write(write, file, threads)
            return
        work = partial(_write_apart, workers.share(write), workers.scratch, threads)
        for path, written in workers.map(work, tasks):
            with path.open("rb") as part:
                shutil.copyfileobj(part, file, 2**20)
            path.unlink()
            yield written

    def _window_tasks(self) -> Iterator["WindowTask"]:
        firsts, lasts = np.array([each[:2] for each in self._stored], np.int64).reshape(-1, 2).T
        spans = zip([INT64_MIN, *self._edges.tolist()], [*(self._edges - 1).tolist(), INT64_MAX], strict=True)
        for window, span in enumerate(spans):
            reaching = np.flatnonzero((firsts <= span[1]) & (lasts >= span[0])).tolist()
            stored = [self._stored[position] for position in reaching]
            yield self._task(span, stored, self.survey.endings.get(window, []), self._memory // 4)


def window_edges(selected: Selected, memory: int) -> Ints:
    """The time at which each window but the first starts. All lie within the selection."""
    batches = [
        (batch, source.recording.events.size_of(batch.position))
        for source in selected.related.sources
        for batch in selected.outlines[source.index]
    ]
    if sum(size for _, size in batches) < WINDOW_BYTES:
        return np.empty(0, np.int64)
    # Each batch has a sample of its begins, and each of those stands for an equal share of its bytes.
    times = np.concatenate([batch.begins for batch, _ in batches])
    sizes = np.concatenate([np.full(len(batch.begins), size / len(batch.begins)) for batch, size in batches])
    first, last = selected.window
    rows = np.flatnonzero((times > first) & (times <= last))
    rows = rows[arrays.stable_order(times[rows])]
    overlap = min(peak_overlap((batch.start, batch.last, size) for batch, size in batches), memory // 2)
    total = sizes[rows].sum()
    count = round(total / max(WINDOW_BYTES, overlap / _MOST_RELOADS))
    cuts = np.searchsorted(np.cumsum(sizes[rows]), np.linspace(0, total, count + 1)[1:-1])
    return np.unique(times[rows[cuts]])


class Written(NamedTuple, Generic[Result]):
    result: Result
    events: int
    reversed_arrows: Counter[int]


@frozen(eq=False)
class WindowTask:
    """All that a worker needs to merge one window."""

    span: Span
    stored: Sequence[StoredBatch]
    endings: Sequence[tuple[BatchFile, int]]
    """Where the columns of its `Endings` are."""
    buffer_bytes: int
    has_ties: bool
    """Some arrow's cause and effect begin together, so their order must be checked."""
    clip: Span | None

    def batches(self, threads: int, reversed_by_source: Counter[int]) -> Iterator[pa.RecordBatch]:
        """Counts the arrows whose effect had to come before their cause, and leaves those out."""
        # Loading is many short operations. Threads for it pay only once the exporter has cores of its own.
        threads = threads if threads > 2 else 1
        batches = merged(self.stored, self.span, batch_rows(self.stored), self.buffer_bytes, threads)
        if self.has_ties:
            batches = (_with_forward_arrows(batch, reversed_by_source) for batch in batches)
        return _clipped(batches, self.clip) if self.clip else batches

    def write(self, write: WriteWindow[Result], file: BinaryIO, threads: int) -> Written[Result]:
        reversed_by_source, sizes = Counter[int](), []

        def counted() -> Iterator[pa.RecordBatch]:
            for batch in self.batches(threads, reversed_by_source):
                sizes.append(len(batch))
                yield batch

        parts = [stored.read_columns(index) for stored, index in self.endings]
        endings = Endings(*(joined(parts) if parts else np.empty((4, 0), np.int64)))
        result = write(Window(counted(), self.span[1], endings, threads), file)
        return Written(result, sum(sizes), reversed_by_source)


def _write_apart(
    write: Shared[WriteWindow[Result]], scratch: Path, threads: int, task: WindowTask
) -> tuple[Path, Written[Result]]:
    path = unique_path(scratch)
    with path.open("wb") as file:
        return path, task.write(write.get(), file, threads)


def _with_forward_arrows(batch: pa.RecordBatch, reversed_by_source: Counter[int]) -> pa.RecordBatch:
    ids, rows = reversed_arrows(batch)
    reversed_by_source.update(events.column(batch, "source")[rows].tolist())
    return without_arrows(batch, ids) if len(ids) else batch


def _clipped(batches: Iterable[pa.RecordBatch], span: Span) -> Iterator[pa.RecordBatch]:
    """Cuts the slices at the edges of the selected time.

    This comes after sorting and lanes. Slices that are cut to the same times can then no longer trade places,
    and those that nested still do.
    """
    # Events that begin together must be in one batch, and all that reach into the span now do.
    early: list[pa.RecordBatch] = []
    for batch in filter(len, batches):
        if events.column(batch, "begin")[-1] <= span[0]:
            early.append(batch)
            continue
        yield _clip(events.concatenate([*early, batch]) if early else batch, *span)
        early = []
    if early:
        yield _clip(events.concatenate(early), *span)


def _clip(batch: pa.RecordBatch, first: int, last: int) -> pa.RecordBatch:
    kind, begin, end = (events.column(batch, name) for name in ("kind", "begin", "end"))
    edges = (begin < first) + 2 * (end > last)
    if not edges.any():
        return batch
    rows = np.flatnonzero((edges > 0) & (kind != Kind.COUNTER))
    whole = arguments.only(end[rows] - begin[rows], kind[rows] != Kind.UNFINISHED)
    marks = {
        "clipped": Coded(_CLIPPED_EDGES, edges[rows]),
        "unclipped_ts": begin[rows],
        "unclipped_dur": whole,
    }
    args = arguments.extend(batch["args"], rows, arguments.from_columns(marks, len(rows)))
    return events.replace(batch, None, begin=begin.clip(first, last), end=end.clip(first, last), args=args)
