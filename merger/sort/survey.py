"""A look at each source before the merge, for all that one window cannot know by itself.

That is the lane of each slice, the times that each batch's selected events cover, and the slices that begin
in one window and end in another.
"""

import tempfile
from collections import Counter, defaultdict
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
from attrs import Factory, define

from tracemerge.timeline import Kind
from tracemerge.timeline.arrays import Ints, Mask
from tracemerge.timeline.coded import groups
from tracemerge.timeline.model.events import is_no_reading
from tracemerge.timeline.store.batch_file import BatchFile, Columns
from tracemerge.timeline.store.spill import Spill
from tracemerge.timeline.threads import in_order

from ..relate.placing import Located
from ..relate.sharing import independent_sources
from ..relate.stage import Layout
from ..workers.pool import Shared, Workers
from .lane_table import LaneFinder, LaneTable
from .lanes import UNFINISHED, Slices


class Selected(NamedTuple):
    """The selected events of a recorded batch that has some."""

    source: int
    position: int
    events: int
    first_begin: int
    last_begin: int
    last_end: int


@define
class Survey:
    batches: list[Selected] = Factory(list)
    filtered: Counter[int] = Factory(Counter)
    """How many events the selection leaves out, by source."""
    used_tracks: set[tuple[int, int]] = Factory(set)
    """Each source with each track on which it has selected events."""
    lanes: dict[int, LaneTable] = Factory(dict)
    """By source."""
    further_lanes: set[tuple[int, int]] = Factory(set)
    """Each track and lane, but for lanes 0."""
    endings: defaultdict[int, list[tuple[BatchFile, int]]] = Factory(lambda: defaultdict(list))
    """For each window, where the columns of its `Endings` are."""

    def add(self, other: "Survey") -> None:
        self.batches += other.batches
        self.filtered.update(other.filtered)
        self.used_tracks |= other.used_tracks
        self.lanes |= other.lanes
        self.further_lanes |= other.further_lanes
        for window, places in other.endings.items():
            self.endings[window] += places


def take_survey(layout: Layout, edges: Ints, workers: Workers) -> Survey:
    whole, tasks = Survey(), independent_sources(layout, np.arange(len(layout.tracks)))
    work = partial(
        _of_sources, workers.share(layout), edges, workers.scratch, workers.cores // max(1, len(tasks))
    )
    for part in workers.map(work, tasks):
        whole.add(part)
    whole.batches.sort()
    return whole


def _of_sources(
    shared: Shared[Layout], edges: Ints, scratch: Path, threads: int, sources: Sequence[int]
) -> Survey:
    layout, survey, folder = shared.get(), Survey(), Path(tempfile.mkdtemp(dir=scratch))
    finder, crossing = LaneFinder(layout, folder, threads), Spill(folder / "crossing")
    kinds = {index: layout.sources[index].recording.kinds for index in sources}
    survey.filtered.update({index: own.total() - own[Kind.VOID] for index, own in kinds.items()})
    needed = [
        (index, batch.position) for index in sources for batch in layout.filter.needed(layout.sources[index])
    ]
    for selected, located, is_kept in filter(
        None, in_order(lambda at: _selected(layout, *at), needed, threads, 2)
    ):
        survey.batches.append(selected)
        survey.filtered[selected.source] -= int(np.count_nonzero(is_kept & ~is_no_reading(located.batch)))
        used = np.flatnonzero(np.bincount(located.track[is_kept])).tolist()
        survey.used_tracks.update((selected.source, track) for track in used)
        slices = finder.add(selected.source, selected.position, located, is_kept)
        if len(edges):
            slices = slices.take(np.flatnonzero(_outlast_their_window(slices, edges)))
            end = (
                np.minimum(slices.end, layout.filter.window[1])
                if layout.filter.selection.clip
                else slices.end
            )
            crossing.add(
                np.searchsorted(edges, end, side="right"), slices.event, end, slices.track, slices.depth
            )
    table, survey.further_lanes = finder.finish()
    survey.lanes = dict.fromkeys(sources, table)
    file = BatchFile(folder / "endings")
    for window, event, *columns in crossing.grouped(_window_of):
        columns.append(table.of_events(event))
        for rows in groups(window):
            survey.endings[int(window[rows[0]])].append((file, len(file)))
            file.append_columns([column[rows] for column in columns])
    return survey


def _outlast_their_window(slices: Slices, edges: Ints) -> Mask:
    following = np.append(edges, UNFINISHED).take(np.searchsorted(edges, slices.begin, side="right"))
    outlast: Mask = (slices.end >= following) & (slices.end != UNFINISHED)
    return outlast


def _window_of(columns: Columns) -> Ints:
    return columns[0]


def _selected(layout: Layout, index: int, position: int) -> tuple[Selected, Located, Mask] | None:
    source = layout.sources[index]
    located = source.located(position)
    is_kept = layout.filter.keeps(located, source.participant.label)
    if not is_kept.any():
        return None
    begin = located.begin[is_kept]
    end = np.where(located.kind == Kind.SLICE, located.end, located.begin)[is_kept]
    return (
        Selected(index, position, len(begin), int(begin.min()), int(begin.max()), int(end.max())),
        located,
        is_kept,
    )
