"""Merges pieces into one stream in time order.

It loads them in the order of their first times. Whatever was loaded and begins before the next piece can no
longer be preceded by anything, so it is sorted as one column and sent on. Memory thus holds the pieces that
overlap in time. Equal events keep the order in which they came.
"""

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import chain, islice, pairwise

import numpy as np
import pyarrow as pa
from sortedcontainers import SortedDict

from tracemerge.timeline import arrays
from tracemerge.timeline.model import events
from tracemerge.timeline.threads import in_order

from .blank_columns import with_blanks, without_blanks
from .event_order import event_order
from .pieces import Piece, Span, rows_in

# A few batches are under way at any time, and each takes several times its size to encode.
BATCH_ROWS, BATCH_BYTES = 65_536, 4 * 2**20
_MOST_TURNS = 16  # each costs a look at every piece


def batch_rows(pieces: Sequence[Piece]) -> int:
    return min(rows_in(BATCH_BYTES, pieces), BATCH_ROWS)


def merged(
    pieces: Sequence[Piece], span: Span, rows: int, gathered_bytes: int, threads: int
) -> Iterator[pa.RecordBatch]:
    """The events that begin in the span, in batches of about `rows`. Those that begin together are in one."""
    # These are many short operations. Threads for them pay only once the exporter has cores of its own.
    threads = threads if threads > 2 else 1
    step = max(rows, min(rows_in(gathered_bytes, pieces), BATCH_ROWS))
    turns = (
        turn for parts in _ready(pieces, span, gathered_bytes, threads) for turn in _in_turns(parts, step)
    )

    def started(parts: list[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        """Most turns give one batch. The further ones of a long turn are made when they are needed."""
        batches = in_time_order(parts, rows, 1)
        return chain(list(islice(batches, 1)), batches)

    return chain.from_iterable(in_order(started, turns, threads, ahead=1))


def _ready(
    pieces: Sequence[Piece], span: Span, gathered_bytes: int, threads: int
) -> Iterator[list[pa.RecordBatch]]:
    """Parts of the pieces that, taken together, hold all events up to some time."""
    arrivals = sorted(range(len(pieces)), key=lambda arrival: pieces[arrival].start)
    queue = [pieces[arrival] for arrival in arrivals]
    frontier, fresh = SortedDict(), 0
    batches = in_order(partial(_by_begin, span), queue, threads, ahead=2)
    for done, (arrival, batch) in enumerate(zip(arrivals, batches, strict=True), 1):
        frontier[arrival] = batch
        fresh += pieces[arrival].size  # even a few of its events keep all its texts in memory
        if done < len(queue) and (fresh < gathered_bytes or queue[done].start <= span[0]):
            continue
        parts, fresh = [], 0
        for key, rest in list(frontier.items()):
            begin = events.column(rest, "begin")
            cut = int(np.searchsorted(begin, queue[done].start)) if done < len(queue) else len(rest)
            parts += [rest[:cut]] if cut else []
            frontier[key] = rest[cut:]
            if cut == len(rest):
                del frontier[key]
        yield parts


def _by_begin(span: Span, piece: Piece) -> pa.RecordBatch:
    batch = without_blanks(piece.load(span))
    begin = events.column(batch, "begin")
    return batch if (begin[1:] >= begin[:-1]).all() else events.take(batch, arrays.stable_order(begin))


def _in_turns(parts: list[pa.RecordBatch], step: int) -> Iterator[list[pa.RecordBatch]]:
    """Pieces that all start together come ready at once. Sorting them in one go would triple their memory."""
    turns = min(sum(map(len, parts)) // (2 * step), _MOST_TURNS)
    if turns < 2:
        yield parts
        return
    begins = [events.column(part, "begin") for part in parts]
    sample = np.sort(np.concatenate([begin[:: 1 + step // 1000] for begin in begins]))
    times = sample[len(sample) * np.arange(1, turns) // turns]
    cuts = [[0, *np.searchsorted(begin, times).tolist(), len(begin)] for begin in begins]
    for turn in range(turns):
        own = (part[at[turn] : at[turn + 1]] for part, at in zip(parts, cuts, strict=True))
        yield list(filter(len, own))


def in_time_order(batches: list[pa.RecordBatch], rows: int, threads: int) -> Iterator[pa.RecordBatch]:
    """In batches of about `rows`. Empties the list, so that its memory is free while the result is used."""
    if not batches:
        return
    names = {name for batch in batches for name in batch.schema.names}
    whole = events.concatenate([with_blanks(batch, names) for batch in batches])
    batches.clear()
    order = event_order(whole)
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
