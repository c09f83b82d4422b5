"""All events in time order: as one stream, or window by window on the workers."""

import shutil
from collections import Counter
from collections.abc import Iterator
from functools import cached_property, partial
from typing import BinaryIO, TypeVar

import numpy as np
import pyarrow as pa

from tracemerge.timeline.arrays import INT64_MAX, INT64_MIN
from tracemerge.timeline.merged import WindowedBatches, WriteWindow

from ..analysis.member_arguments import MemberArguments
from ..read.stage import Progress
from ..relate.arrows import Arrows
from ..relate.stage import Layout
from ..workers.pool import Workers
from .loader import Loader, load
from .pieces import ALL_TIME, Piece
from .piles import few_at_once
from .sorting import BATCH_BYTES
from .survey import take_survey
from .window_task import WindowTask, Written, write_apart
from .windows import window_edges

Result = TypeVar("Result")

_SECONDS_PER_WINDOW = 0.2
_LARGE_EVENT_BYTES = 1024  # the time for such events goes into copying and compressing their texts


class Ordered(WindowedBatches):
    def __init__(
        self,
        layout: Layout,
        arrows: Arrows,
        members: MemberArguments,
        memory: int,
        workers: Workers,
        progress: Progress,
    ) -> None:
        self._memory, self._workers, self._progress = memory, workers, progress
        self._edges = window_edges(layout, memory)
        workers.expect(len(self._edges) * _SECONDS_PER_WINDOW)
        files = [source.recording.events for source in layout.sources]
        if sum(file.offsets[-1] for file in files) > _LARGE_EVENT_BYTES * sum(file.rows for file in files):
            workers.prefer_threads()
        self.survey = survey = take_survey(layout, self._edges, workers)
        self.further_lanes = sorted(survey.further_lanes)
        self.count = sum(batch.events for batch in survey.batches)
        self.reversed_arrows: Counter[int] = Counter()
        """Those whose effect had to be written before its cause, so far."""
        loader, pieces = workers.share(Loader(workers.share(layout), survey.lanes, arrows, members)), []
        for source, position, _, start, last, _ in survey.batches:
            file = layout.sources[source].recording.events
            size, rows = file.size_of(position), file.rows_of(position)
            pieces.append(Piece(start, last, size, rows, partial(load, loader, source, position)))
        self._pieces = few_at_once(pieces, memory, workers, partial(progress, "sorting"))
        clip = layout.filter.window if layout.filter.selection.clip else None
        self._task = partial(WindowTask, has_ties=arrows.has_ties, clip=clip)

    def __next__(self) -> pa.RecordBatch:
        self.is_untouched = False
        return next(self._stream)

    @cached_property
    def _stream(self) -> Iterator[pa.RecordBatch]:
        whole, done = self._task(ALL_TIME, self._pieces, [], BATCH_BYTES), 0
        for batch in whole.batches(self._workers.cores, self.reversed_arrows):
            yield batch
            done += len(batch)
            self._progress("writing", done, self.count)

    def write_windows(self, write: WriteWindow[Result], file: BinaryIO) -> Iterator[Result]:
        done = 0
        for written in self._written(write, file):
            self.reversed_arrows.update(written.reversed_arrows)
            done += written.events
            self._progress("writing", done, self.count)
            yield written.result

    def _written(self, write: WriteWindow[Result], file: BinaryIO) -> Iterator[Written[Result]]:
        workers, tasks = self._workers, list(self._window_tasks())
        threads = workers.threads_for(len(tasks))
        if workers.stay_here(len(tasks)) and threads == workers.cores:
            yield from (task.write(write, file, threads) for task in tasks)
            return
        for path, written in workers.map(
            partial(write_apart, workers.share(write), workers.scratch, threads), tasks
        ):
            with path.open("rb") as part:
                shutil.copyfileobj(part, file, 2**20)
            path.unlink()
            yield written

    def _window_tasks(self) -> Iterator[WindowTask]:
        starts, lasts = np.array([piece[:2] for piece in self._pieces], np.int64).reshape(-1, 2).T
        spans = zip([INT64_MIN, *self._edges.tolist()], [*(self._edges - 1).tolist(), INT64_MAX], strict=True)
        for window, span in enumerate(spans):
            own = [
                self._pieces[at] for at in np.flatnonzero((starts <= span[1]) & (lasts >= span[0])).tolist()
            ]
            yield self._task(span, own, self.survey.endings.get(window, []), self._memory // 4)
