"""Decides which edges can truly be drawn as arrows, and gives each edge an id of its own.

A viewer draws an arrow from whichever end comes first in the file. So one whose effect precedes its cause
is left out and counted, and where both ends begin together, the cause is sorted first.
"""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from attrs import Factory, define, frozen

from tracemerge.timeline import arrays
from tracemerge.timeline.arrays import Code, Ints
from tracemerge.timeline.model import events
from tracemerge.timeline.store.batch_file import BatchFile, Columns, joined

from ..read.dividing import Links
from ..relate.edges import EdgeKind
from ..relate.placing import TASK_EVENTS
from ..workers.pool import Shared, Workers, packed
from .stage import Selected

_MOST_TIES = 255


class End(Code):
    """Which end of what kind of edge an event is."""

    ARROW_OUT = 0
    ARROW_IN = 1
    UNDRAWN_CAUSE = 2
    UNDRAWN_EFFECT = 3


@define(eq=False)
class _Found:
    """The edges of one task, numbered from 1."""

    file: BatchFile
    stored: defaultdict[tuple[int, int], list[int]] = Factory(lambda: defaultdict(list))
    """Where in that file their ends are, by the source and the position of the events' batch."""
    count: int = 0
    drawn: Counter[int] = Factory(Counter)
    backward: Counter[int] = Factory(Counter)
    tied: list[Ints] = Factory(list)


class _Stored(NamedTuple):
    file: BatchFile
    indices: Sequence[int]
    earlier: int
    """How many edges have lower ids than this file's."""

    def read(self) -> Columns:
        row, end, edge = self.file.read_columns(*self.indices)
        return row, end, edge + self.earlier


@frozen(eq=False)
class Arrows:
    stored: Mapping[tuple[int, int], Sequence[_Stored]]
    drawn: Counter[int]
    backward: Counter[int]
    """Both by the source of the effect."""
    tie_keys: tuple[Ints, Ints]
    tie_levels: Ints

    @property
    def has_ties(self) -> bool:
        return len(self.tie_keys[0]) > 0

    def of_batch(self, source: int, position: int) -> Columns:
        """The row, the `End` and the edge's id of each end in a recorded batch."""
        stored = self.stored.get((source, position))
        return joined([part.read() for part in stored]) if stored else tuple(np.empty((3, 0), np.int64))

    def ties(self, track: Ints, begin: Ints) -> Ints:
        """The `tie` column. All that begins together on one track gets the same, to keep its nesting."""
        tie = np.zeros(len(begin), np.uint8)
        if self.has_ties:
            times, keys = self.tie_keys
            at, found = arrays.find(times, begin)
            at, also_found = arrays.find(keys, at[found] << 32 | track[found])
            tie[np.flatnonzero(found)[also_found]] = self.tie_levels[at[also_found]]
        return tie


def find_arrows(selected: Selected, workers: Workers) -> Arrows:
    related = selected.related
    tasks = packed(((links, related.sources[links.effect].weight) for links in related.links), TASK_EVENTS)
    stored, drawn, backward, tied = defaultdict(list), Counter[int](), related.contradicted.copy(), []
    earlier = 0
    for found in workers.map(partial(_find, workers.share(selected)), tasks):
        for batch, indices in found.stored.items():
            stored[batch].append(_Stored(found.file, indices, earlier))
        earlier += found.count
        drawn.update(found.drawn)
        backward.update(found.backward)
        tied += found.tied
    return Arrows(dict(stored), drawn, backward, *_tie_levels(tied))


def _find(shared: Shared[Selected], task: Sequence[Links]) -> _Found:
    selected = shared.get()
    found = _Found(BatchFile.unique(selected.related.scratch))
    for links in task:
        for cause, effect, kind, is_kept in selected.edges(links):
            is_drawn = is_kept & (effect.begin >= cause.begin) & links.is_drawn
            found.drawn[links.effect] += int(np.count_nonzero(is_drawn))
            found.backward[links.effect] += int(np.count_nonzero(is_kept & ~is_drawn & links.is_drawn))
            # A launch that cannot be drawn still says which step its work belongs to.
            rows = np.flatnonzero(is_drawn | (is_kept & ((kind == EdgeKind.LAUNCH) | (not links.is_drawn))))
            ids, found.count = found.count + 1 + np.arange(len(rows)), found.count + len(rows)
            cause_end = np.where(is_drawn[rows], End.ARROW_OUT, End.UNDRAWN_CAUSE).astype(np.uint8)
            for own, end in ((cause, cause_end), (effect, cause_end + 1)):
                for position, at, row in selected.related.sources[own.source].recording.events.holding(
                    own.id[rows]
                ):
                    found.stored[own.source, position].append(len(found.file))
                    found.file.append_columns([row, end[at], ids[at]])
            if (tied := is_drawn & (effect.begin == cause.begin)).any():
                found.tied.append(np.stack([cause.begin[tied], cause.track[tied], effect.track[tied]]))
    return found


def _tie_levels(tied: list[Ints]) -> tuple[tuple[Ints, Ints], Ints]:
    """For each (time, track) at which a tied arrow ends, the length of the longest chain that leads there."""
    time, cause, effect = np.concatenate([np.empty((3, 0), np.int64), *tied], axis=1)
    times, at = np.unique(time, return_inverse=True)
    keys, nodes = np.unique(np.concatenate([at << 32 | cause, at << 32 | effect]), return_inverse=True)
    causes, effects = nodes.reshape(2, -1)[:, cause != effect]
    levels = np.zeros(len(keys), np.int64)
    for _ in range(_MOST_TIES):
        if (levels[effects] > levels[causes]).all():
            break
        np.maximum.at(levels, effects, levels[causes] + 1)
    return (times, keys), levels


def lists_by_row(rows: Ints, ids: Ints, count: int) -> pa.ListArray:
    """A column of `count` lists, each with the ids of its row."""
    offsets = (
        arrays.offsets_of(np.bincount(rows, minlength=count)) if len(rows) else np.zeros(count + 1, np.int32)
    )
    return arrays.lists(offsets, arrays.to_arrow(ids[np.argsort(rows, kind="stable")]))


def arrow_ids(batch: pa.RecordBatch, name: str) -> tuple[Ints, Ints]:
    """The arrows in one of the two columns, and the row of each."""
    offsets, items = arrays.list_parts(batch[name])
    return arrays.to_numpy(items), np.repeat(np.arange(batch.num_rows), np.diff(offsets))


def without_arrows(batch: pa.RecordBatch, unwanted: Ints) -> pa.RecordBatch:
    columns = {}
    for name in ("arrows_out", "arrows_in"):
        ids, rows = arrow_ids(batch, name)
        kept = ~np.isin(ids, unwanted)
        columns[name] = lists_by_row(rows[kept], ids[kept], batch.num_rows)
    return events.replace(batch, None, **columns)


def reversed_arrows(batch: pa.RecordBatch) -> tuple[Ints, Ints]:
    """The arrows whose effect had to come first after all, as a parent does, and the effects' rows."""
    leaving, cause_rows = arrow_ids(batch, "arrows_out")
    entering, effect_rows = arrow_ids(batch, "arrows_in")
    order = np.argsort(leaving)
    at, found = arrays.find(leaving[order], entering)
    found[found] = cause_rows[order[at[found]]] > effect_rows[found]
    return entering[found], effect_rows[found]
