"""Finds the slice that encloses each event on its track."""

from collections.abc import Iterable
from functools import partial
from pathlib import Path

import numpy as np

from tracemerge.timeline import arrays
from tracemerge.timeline.arrays import Ints, Mask
from tracemerge.timeline.model.events import column
from tracemerge.timeline.store.batch_file import Columns, joined, unique_path
from tracemerge.timeline.store.event_column import EventColumn
from tracemerge.timeline.store.spill import Spill

from .placing import Events


def find_parents(
    chosen: Iterable[tuple[Events, Mask]], first_ids: Ints, span: tuple[int, int], tracks: int, scratch: Path
) -> EventColumn:
    """For each chosen event, the id of its parent plus one. A source's ids count from its `first_ids`.

    The parent is the chosen slice that began last among those that cover the event.
    """
    spill, parents = Spill(unique_path(scratch)), EventColumn(unique_path(scratch), "int64")
    for events, rows in chosen:
        depth, ids = column(events.batch, "depth"), first_ids[events.source] + events.id
        spill.add(*(each[rows] for each in (events.track, events.begin, events.stop, depth, ids)))
    still_open: list[Columns] = []
    for block in spill.grouped(partial(track_and_time, *span, tracks)):
        track, begin, stop, depth, ids = block
        order = np.lexsort((ids, depth, -stop, begin, track))
        track, begin, stop, _, ids = block = joined([*still_open, tuple(each[order] for each in block)])
        parent, known = nearest_cover(track, stop), len(track) - len(order)
        parents.write(ids[known:], np.where(parent >= 0, ids[parent] + 1, 0)[known:])
        is_open = (track == track[-1]) & (stop > begin[-1])
        still_open = [tuple(each[is_open] for each in block)]
    return parents


def nearest_cover(track: Ints, stop: Ints) -> Ints:
    """For rows by track and start: the nearest earlier row of the track that ends no sooner, or -1.

    If a candidate ends too soon, so do all the rows that it has passed over. So the search jumps to that
    row's own candidate, and takes few rounds.
    """
    parent = np.arange(len(track)) - 1
    parent[np.flatnonzero(track[1:] != track[:-1]) + 1] = -1
    rows = np.arange(len(track))
    while len(rows := rows[(parent[rows] >= 0) & (stop[parent[rows]] < stop[rows])]):
        parent[rows] = parent[parent[rows]]
    return parent


def innermost(begin: Ints, stop: Ints, times: Ints) -> Ints:
    """The row that began last among those that are open at each time, or -1. Both are in time order."""
    count, is_new = len(begin), arrays.run_starts(times)
    order = np.argsort(np.concatenate([begin, times[is_new]]), kind="stable")
    cover = nearest_cover(np.zeros(len(order), int), np.concatenate([stop, times[is_new] + 1])[order])
    found: Ints = np.append(order, -1)[cover[order >= count]][np.cumsum(is_new) - 1]
    return found


def track_and_time(first: int, last: int, tracks: int, block: Columns) -> Ints:
    """A sort key for columns that start with a track and a begin. It has as much of the begin as fits."""
    (track, begin, *_), needed = block, (last - first).bit_length()
    time_bits = min(needed, 62 - tracks.bit_length())
    time: Ints = (begin.clip(first, last) - first) >> needed - time_bits
    return (track.astype(np.int64) << time_bits) + time
