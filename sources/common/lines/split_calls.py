"""Calls that take more than one line: a begin and its end, or one line that something broke in two."""

import numpy as np

from tracemerge.timeline import Coded, arrays
from tracemerge.timeline.arrays import Ints, Mask
from tracemerge.timeline.coded import distinct
from tracemerge.timeline.store import pairing
from tracemerge.timeline.store.stacks import Stacked

from . import text
from .batch import Lines

# Some calls never log their end. These limits keep them from piling up, or from crowding out the others.
_OPEN_PER_KEY = 256
_OPEN_IN_ALL = 2**14
_OPEN_BYTES = 2**23

MAX_HELD_LINES = 2**12
_MAX_HELD_BYTES = 2**20


def pair(lines: Lines, name: Coded[str], begins: Mask, ends: Mask, *, last: bool) -> tuple[Ints, Mask]:
    """Pairs each end with the latest open begin of the same `thread` and name.

    Returns each row's partner or -1, and the open begins that should be read again with the next lines.
    """
    partner, waiting = np.full(len(lines), -1), np.zeros(len(lines), bool)
    rows = np.flatnonzero(begins | ends)
    threads = np.unique(lines.column("thread")[rows], return_inverse=True)[1]
    if "holes" in lines.more:  # other calls of the name may have been lost in a hole
        threads = distinct(threads, lines.column("holes")[rows])[1].astype(np.int64)
    keys = threads << 32 | name.indices[rows]
    if len(rows):
        other, _ = pairing.match(Stacked(rows, keys, rows, np.where(begins[rows], 1, -1), begins[rows]))
        partner[rows] = np.where(other < 0, -1, rows[other])
    if not last:
        is_open = begins[rows] & (partner[rows] < 0)
        newest_first, keys = rows[is_open][::-1], keys[is_open][::-1]
        order = np.argsort(keys, kind="stable")
        age = arrays.rows_since(arrays.run_starts(keys[order]))
        kept = newest_first[np.sort(order[age < _OPEN_PER_KEY])][:_OPEN_IN_ALL]
        waiting[kept[np.cumsum(text.lengths(lines.text)[kept]) <= _OPEN_BYTES]] = True
    return partner, waiting


def broken(starts: Mask, ends: Mask) -> tuple[Ints, Ints]:
    """The first and last row of each call that ends on a later line, before another one starts.

    A line end in a string breaks a call's line, and so does somebody else's output.
    """
    rows = np.flatnonzero(starts | ends)
    first, last = rows[:-1], rows[1:]
    is_broken = ~ends[first] & ~starts[last]
    return first[is_broken], last[is_broken]


def held_from(lines: Lines, row: int) -> tuple[Lines, Lines]:
    """The lines to read now, and those from `row` on that wait for more, unless they are too many."""
    if len(lines) - row > MAX_HELD_LINES or text.lengths(lines.text)[row:].sum() > _MAX_HELD_BYTES:
        return lines, Lines.none()
    return lines.split(row)
