"""Cuts the ordered stream into consecutive parts of about the same size."""

import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from tracemerge.timeline import Kind
from tracemerge.timeline.arrays import INT64_MAX, INT64_MIN
from tracemerge.timeline.model import events
from tracemerge.timeline.store.batch_file import BatchFile

from ..select.arrows import arrow_ids, without_arrows


class Part(NamedTuple):
    window: tuple[int, int]
    batches: Iterable[pa.RecordBatch]
    cut_arrows: int
    """Arrows into this part that come from an earlier one, and so cannot be drawn."""


def split(batches: Iterable[pa.RecordBatch], size: int, scratch: Path, stand_alone: bool) -> list[Part]:
    """Parts of about `size` events.

    To `stand_alone`, each repeats the slices and counter values that reach into it, and has no half arrow.
    """
    folder = Path(tempfile.mkdtemp(dir=scratch))
    files, starts, room = [BatchFile(folder / "0.part")], [INT64_MIN], size
    lasting: list[pa.RecordBatch] = []
    repeated = [0]
    for batch in batches:
        while batch.num_rows:
            begin = events.column(batch, "begin")
            if room <= 0:
                files.append(BatchFile(folder / f"{len(files)}.part"))
                starts.append(int(begin[0]))
                lasting, room = [_lasting(lasting, starts[-1])] if stand_alone else [], size
                repeated.append(sum(map(len, lasting)))
                if repeated[-1]:
                    files[-1].append(lasting[0])
            cut = int(np.searchsorted(begin, begin[min(room, len(begin)) - 1], side="right"))
            files[-1].append(head := events.concatenate([batch[:cut]]))
            if stand_alone:
                lasting = [_lasting([*lasting, head], int(begin[cut - 1]))]
            batch, room = batch[cut:], room - cut
    windows = zip(starts, [*(start - 1 for start in starts[1:]), INT64_MAX], strict=True)
    if not stand_alone:
        return [Part(window, file, 0) for file, window in zip(files, windows, strict=True)]
    return [_part(*each) for each in zip(files, windows, repeated, strict=True)]


def _lasting(batches: list[pa.RecordBatch], time: int) -> pa.RecordBatch:
    """The slices that are open at this time, and each counter's latest value."""
    batch = events.concatenate(batches)
    kind, track = events.column(batch, "kind"), events.column(batch, "track")
    lasts = (events.column(batch, "end") > time) | (kind == Kind.UNFINISHED)
    counters = np.flatnonzero(kind == Kind.COUNTER)[::-1]
    lasts[counters[np.unique(track[counters], return_index=True)[1]]] = True
    return events.concatenate([events.take(batch, np.flatnonzero(lasts))])


def _part(file: BatchFile, window: tuple[int, int], repeated: int) -> Part:
    # Copies, since a view would keep its whole batch in memory.
    ends = [[arrow_ids(batch, name)[0].copy() for name in ("arrows_out", "arrows_in")] for batch in file]
    leaving, entering = (np.concatenate([np.empty(0, np.int64), *(e[side] for e in ends)]) for side in (0, 1))
    seen_before = len(ends[0][1]) if repeated else 0
    halves = np.setxor1d(leaving, entering)

    def batches() -> Iterator[pa.RecordBatch]:
        yield from (without_arrows(batch, halves) for batch in file)
        file.delete()

    return Part(window, batches(), len(np.setdiff1d(entering[seen_before:], leaving)))
