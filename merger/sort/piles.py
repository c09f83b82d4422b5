"""Makes sure that the pieces which overlap in time fit in memory.

Producers write roughly in time order, so the batches as they were read usually do. Where they do not, they
are sorted into *piles* that fill the budget, and each pile goes to disk as small pieces. So are a great many
small batches, which every window would otherwise load one by one.
"""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from itertools import chain
from pathlib import Path
from statistics import median
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from tracemerge.timeline.model import events
from tracemerge.timeline.store.batch_file import BatchFile

from ..workers.packing import packed
from ..workers.pool import Workers
from .blank_columns import without_blanks
from .pieces import ALL_TIME, Piece, Span, most_at_once, rows_in
from .sorting import in_time_order, merged

_PIECE_ROWS, _PIECE_BYTES = 32_768, 2 * 2**20
_MOST_IN_PILE, _SMALL_BYTES = 128, 2**17
_COPIES = 4  # sorting a pile needs its batches, their concatenation and the parts that are under way


class _Pile(NamedTuple):
    file: BatchFile
    pieces: list[Piece]


def few_at_once(
    pieces: list[Piece], memory: int, workers: Workers, progress: Callable[[int, int], None]
) -> list[Piece]:
    """The same events. Equal ones keep their order."""
    is_splintered = len(pieces) > 2 * _MOST_IN_PILE and median(p.size for p in pieces) < _SMALL_BYTES
    if is_splintered or most_at_once((piece.start, piece.last, piece.size) for piece in pieces) > memory // 2:
        budget = memory // _COPIES
        tasks, piles = packed(((p, max(p.size, budget / _MOST_IN_PILE)) for p in pieces), budget), []
        for pile in workers.map(
            partial(_sorted_pile, workers.scratch, workers.threads_for(len(tasks))), tasks
        ):
            piles.append(pile)
            progress(len(piles), len(tasks))
        pieces = _pieces_of(_few_enough(piles, memory // 2, workers))
    progress(1, 1)
    return pieces


def _few_enough(piles: list[_Pile], budget: int, workers: Workers) -> list[_Pile]:
    """Merges piles until the budget holds a piece of each."""
    fan_in = max(4, budget // max((piece.size for piece in _pieces_of(piles)), default=1))
    while len(piles) > fan_in:
        # Merging the fewest piles that leave few enough saves a pass over the rest.
        surplus, groups = len(piles) - fan_in, []
        while surplus > 0 and len(piles) > 1:
            groups.append(piles[: min(surplus + 1, fan_in)])
            piles, surplus = piles[len(groups[-1]) :], surplus - len(groups[-1]) + 1
        merge = partial(_merged_pile, workers.scratch, workers.threads_for(len(groups)))
        piles = [*workers.map(merge, list(map(_pieces_of, groups))), *piles]
        for pile in chain.from_iterable(groups):
            pile.file.delete()
    return piles


def _pieces_of(piles: Iterable[_Pile]) -> list[Piece]:
    return [piece for pile in piles for piece in pile.pieces]


def _piece_rows(pieces: Sequence[Piece]) -> int:
    return min(rows_in(_PIECE_BYTES, pieces), _PIECE_ROWS)


def _sorted_pile(scratch: Path, threads: int, pieces: Sequence[Piece]) -> _Pile:
    batches = [without_blanks(piece.load(ALL_TIME)) for piece in pieces]
    return _stored(in_time_order(batches, _piece_rows(pieces), threads), scratch)


def _merged_pile(scratch: Path, threads: int, pieces: Sequence[Piece]) -> _Pile:
    return _stored(merged(pieces, ALL_TIME, _piece_rows(pieces), 2 * _PIECE_BYTES, threads), scratch)


def _stored(batches: Iterable[pa.RecordBatch], scratch: Path) -> _Pile:
    file, pieces = BatchFile.unique(scratch), []
    for position, batch in enumerate(batches):
        file.append(batch)
        begin, load = events.column(batch, "begin"), partial(_load, file, position)
        pieces.append(Piece(int(begin[0]), int(begin[-1]), file.size_of(position), len(batch), load))
    return _Pile(file, pieces)


def _load(file: BatchFile, position: int, span: Span) -> pa.RecordBatch:
    batch = file.read(position)
    begin = events.column(batch, "begin")
    return batch[int(np.searchsorted(begin, span[0])) : int(np.searchsorted(begin, span[1], side="right"))]
