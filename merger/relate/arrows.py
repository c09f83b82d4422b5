"""Decides which arrows can truly be drawn, and gives each an id of its own.

A viewer draws an arrow from whichever end comes first in the file. So one whose effect precedes its cause
is left out and counted, and where both ends begin together, the cause is sorted first.
"""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from attrs import Factory, define, frozen

from tracemerge.clocksync.pairing.joins import Join
from tracemerge.timeline import Kind, Role, arrays
from tracemerge.timeline.arrays import Ints, Mask
from tracemerge.timeline.model import events
from tracemerge.timeline.store.batch_file import BatchFile, Columns, joined
from tracemerge.timeline.store.recording import LINKS_AT_ONCE

from ..workers.pool import Shared, Workers, packed
from .sharing import TASK_EVENTS, weight_of
from .stage import Layout

_MOST_TIES = 255


class _Ends(NamedTuple):
    """One end of each of some arrows."""

    source: int
    event: Ints
    time: Ints
    track: Ints
    kept: Mask

    def part(self, rows: slice) -> "_Ends":
        columns: list[Any] = [column[rows] for column in self[1:]]
        return _Ends(self.source, *columns)


@define(eq=False)
class _Found:
    """Some of the arrows, numbered from 1."""

    file: BatchFile
    stored: defaultdict[tuple[int, int], list[int]] = Factory(lambda: defaultdict(list))
    """Where in that file they are, by the source and the position of their events' batch."""
    drawn: Counter[int] = Factory(Counter)
    backward: Counter[int] = Factory(Counter)
    tied: list[Ints] = Factory(list)


class _Stored(NamedTuple):
    file: BatchFile
    indices: Sequence[int]
    earlier: int
    """How many arrows have lower ids than this file's."""

    def read(self) -> Columns:
        row, arrow = self.file.read_columns(*self.indices)
        return row, arrow + self.earlier * np.sign(arrow)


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

    def of_batch(self, source: int, position: int, count: int) -> tuple[pa.ListArray, pa.ListArray]:
        """The ids of the arrows that leave, and that enter, each event of a recorded batch."""
        stored = self.stored.get((source, position))
        row, arrow = joined([part.read() for part in stored]) if stored else np.empty((2, 0), np.int64)
        order = arrays.stable_order(row)
        row, arrow = row[order], arrow[order]
        return (
            _arrow_column(row[arrow > 0], arrow[arrow > 0], count),
            _arrow_column(row[arrow < 0], -arrow[arrow < 0], count),
        )

    def ties(self, track: Ints, begin: Ints) -> Ints:
        """The `tie` column. All that begins together on one track gets the same, to keep its nesting."""
        tie = np.zeros(len(begin), np.uint8)
        if self.has_ties:
            times, keys = self.tie_keys
            at, found = arrays.find(times, begin)
            at, also_found = arrays.find(keys, at[found] << 32 | track[found])
            tie[np.flatnonzero(found)[also_found]] = self.tie_levels[at[also_found]]
        return tie


def find_arrows(
    layout: Layout, joins: Sequence[Join], links: Sequence[tuple[int, int, BatchFile]], workers: Workers
) -> Arrows:
    """`joins` and `links` lead from one source to another."""
    linked = [(index, weight_of(s)) for index, s in enumerate(layout.sources) if s.recording.links]
    within = partial(_within_sources, workers.share(layout), workers.scratch)
    parts = list(workers.map(within, packed(linked, TASK_EVENTS)))
    between = _Finder(layout, workers.scratch)
    for join in joins:
        between.add_join(join)
    for cause, effect, file in links:
        for causes, effects in file.column_blocks(LINKS_AT_ONCE):
            between.add(between.look_up(cause, causes), between.look_up(effect, effects))
    stored, drawn, backward, tied = defaultdict(list), Counter[int](), Counter[int](), []
    earlier = 0
    for found in (*parts, between.found):
        for batch, indices in found.stored.items():
            stored[batch].append(_Stored(found.file, indices, earlier))
        earlier += found.drawn.total()
        drawn.update(found.drawn)
        backward.update(found.backward)
        tied += found.tied
    return Arrows(dict(stored), drawn, backward, *_tie_levels(tied))


def _within_sources(shared: Shared[Layout], scratch: Path, indices: Sequence[int]) -> _Found:
    layout = shared.get()
    finder = _Finder(layout, scratch)
    for index in indices:
        for causes, effects in layout.sources[index].recording.links.column_blocks(LINKS_AT_ONCE):
            ends = finder.look_up(index, np.concatenate([causes, effects]))
            finder.add(ends.part(slice(len(causes))), ends.part(slice(len(causes), None)))
    return finder.found


class _Finder:
    def __init__(self, layout: Layout, scratch: Path) -> None:
        self._sources, self._filter = layout.sources, layout.filter
        self.found, self._count = _Found(BatchFile.unique(scratch)), 0

    def look_up(self, index: int, ids: Ints) -> _Ends:
        source = self._sources[index]
        time, track = np.zeros(len(ids), np.int64), np.zeros(len(ids), np.int32)
        kept, needed = np.zeros(len(ids), bool), {batch.position for batch in self._filter.needed(source)}
        for position, at, rows in source.recording.events.holding(ids):
            if position in needed:
                located = source.located(position)
                time[at], track[at] = located.begin[rows], located.track[rows]
                is_selected = self._filter.keeps(located, source.participant.label)[rows]
                kept[at] = is_selected & (located.kind[rows] != Kind.COUNTER)
        return _Ends(index, ids, time, track, kept)

    def add(self, cause: _Ends, effect: _Ends) -> None:
        found = self.found
        real = cause.kept & effect.kept & ((cause.event != effect.event) | (cause.source != effect.source))
        found.backward[effect.source] += int(np.count_nonzero(real & (effect.time < cause.time)))
        rows = np.flatnonzero(real & (effect.time >= cause.time))
        if not len(rows):
            return
        ids = self._count + 1 + np.arange(len(rows))
        self._count += len(rows)
        found.drawn[effect.source] += len(rows)
        for ends, signed in ((cause, ids), (effect, -ids)):
            for position, at, own in self._sources[ends.source].recording.events.holding(ends.event[rows]):
                found.stored[ends.source, position].append(len(found.file))
                found.file.append_columns([own, signed[at]])
        if len(tied := rows[effect.time[rows] == cause.time[rows]]):
            found.tied.append(np.stack([cause.time[tied], cause.track[tied], effect.track[tied]]))

    def add_join(self, join: Join) -> None:
        lead, follower = join.lead.keyed, join.follower.keyed
        sources = join.lead.source.index, join.follower.source.index
        theirs = self._sources[sources[0]].mappings[lead.clock]
        own = self._sources[sources[1]].mappings[follower.clock]
        if not (theirs.placement.is_placed and own.placement.is_placed):
            return
        # An overhang within the stated error contradicts nothing.
        error = theirs.error(lead.begin) + own.error(follower.begin)
        error = np.where(np.isfinite(error), error, 0) + join.lead.source.resolution(lead.clock)
        early = theirs(lead.begin) - own(follower.begin) > error
        late = (own(follower.end) - theirs(lead.end) > error) & (follower.role == Role.INNER)
        self.found.backward[sources[1]] += int(np.count_nonzero(early | late))
        rows = np.flatnonzero((np.bincount(join.lead_rows)[join.lead_rows] == 1) & ~early & ~late)
        if lead.events is not None and follower.events is not None and len(rows):
            self.add(
                self.look_up(sources[0], lead.events[rows]), self.look_up(sources[1], follower.events[rows])
            )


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


def _arrow_column(rows: Ints, ids: Ints, count: int) -> pa.ListArray:
    offsets = (
        arrays.offsets_of(np.bincount(rows, minlength=count)) if len(rows) else np.zeros(count + 1, np.int32)
    )
    return arrays.lists(offsets, arrays.to_arrow(ids))


def arrow_ids(batch: pa.RecordBatch, name: str) -> tuple[Ints, Ints]:
    """The arrows in one of the two columns, and the row of each."""
    offsets, items = arrays.list_parts(batch[name])
    return arrays.to_numpy(items), np.repeat(np.arange(batch.num_rows), np.diff(offsets))


def without_arrows(batch: pa.RecordBatch, unwanted: Ints) -> pa.RecordBatch:
    columns = {}
    for name in ("arrows_out", "arrows_in"):
        ids, rows = arrow_ids(batch, name)
        kept = ~np.isin(ids, unwanted)
        columns[name] = _arrow_column(rows[kept], ids[kept], batch.num_rows)
    return events.replace(batch, None, **columns)


def reversed_arrows(batch: pa.RecordBatch) -> tuple[Ints, Ints]:
    """The arrows whose effect had to come first after all, as a parent does, and the effects' rows."""
    leaving, cause_rows = arrow_ids(batch, "arrows_out")
    entering, effect_rows = arrow_ids(batch, "arrows_in")
    order = np.argsort(leaving)
    at, found = arrays.find(leaving[order], entering)
    found[found] = cause_rows[order[at[found]]] > effect_rows[found]
    return entering[found], effect_rows[found]
