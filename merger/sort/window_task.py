"""Merges one window of time, and has an exporter write it."""

from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import BinaryIO, Generic, NamedTuple, TypeVar

import numpy as np
import pyarrow as pa
from attrs import frozen

from tracemerge.timeline.merged import Endings, Window, WriteWindow
from tracemerge.timeline.model import events
from tracemerge.timeline.store.batch_file import BatchFile, joined, unique_path

from ..relate.arrows import reversed_arrows, without_arrows
from ..workers.shared import Shared
from .blank_columns import with_blanks
from .clipping import clipped
from .pieces import Piece, Span
from .sorting import batch_rows, merged

Result = TypeVar("Result")


class Written(NamedTuple, Generic[Result]):
    result: Result
    events: int
    reversed_arrows: Counter[int]


@frozen(eq=False)
class WindowTask:
    span: Span
    pieces: Sequence[Piece]
    endings: Sequence[tuple[BatchFile, int]]
    gathered_bytes: int
    """How much of the pieces may be loaded before some of it is sorted."""
    has_ties: bool
    clip: Span | None

    def batches(self, threads: int, reversed_by_source: Counter[int]) -> Iterator[pa.RecordBatch]:
        """Counts the arrows whose effect had to come before their cause, and leaves those out."""
        ordered = merged(self.pieces, self.span, batch_rows(self.pieces), self.gathered_bytes, threads)
        batches: Iterator[pa.RecordBatch] = map(with_blanks, ordered)
        if self.has_ties:
            batches = (_with_forward_arrows(batch, reversed_by_source) for batch in batches)
        return clipped(batches, self.clip) if self.clip else batches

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


def write_apart(
    write: Shared[WriteWindow[Result]], scratch: Path, threads: int, task: WindowTask
) -> tuple[Path, Written[Result]]:
    path = unique_path(scratch)
    with path.open("wb") as file:
        return path, task.write(write.get(), file, threads)


def _with_forward_arrows(batch: pa.RecordBatch, reversed_by_source: Counter[int]) -> pa.RecordBatch:
    ids, rows = reversed_arrows(batch)
    reversed_by_source.update(events.column(batch, "source")[rows].tolist())
    return without_arrows(batch, ids) if len(ids) else batch
