"""One timeline with a typical step of each run. Each run is a group, and the two steps start together."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from attrs import evolve

from tracemerge.timeline import arrays
from tracemerge.timeline.arrays import Ints
from tracemerge.timeline.merged import FirstScreen, MergedTrack, Overview, StartView, Timeline, TrackKind
from tracemerge.timeline.model import events
from tracemerge.timeline.model.events import column
from tracemerge.timeline.store.batch_file import BatchFile
from tracemerge.timeline.wording import format_duration

from ..analysis.causes.row import ROW_NAME
from ..read.hosts import UNNAMED_HOST
from ..select.selection import UI_EVENTS
from ..workspace import Workspace
from .runs import Run

_CLOCK = "the start of each step"


class Shown(NamedTuple):
    """What is shown of one run, with times that count from its start."""

    title: str
    timeline: Timeline
    batches: BatchFile
    overview: Overview | None
    start: int
    length: int


def typical_part(work: Workspace, run: Run, side: str, scratch: Path) -> Shown:
    """A run without steps is shown whole."""
    chosen, step = work.selected.selection, run.typical_step
    chosen = evolve(chosen, fit=chosen.fit or UI_EVENTS // 2)
    work.choose(chosen if step is None else evolve(chosen, step=[range(step, step + 1)], clip=True))
    stream, batches = work.stream(), BatchFile.unique(scratch)
    timeline = stream.timeline(stream.batches)
    overview = timeline.first_screen().overview
    for batch in filter(len, timeline.batches):
        batches.append(batch)
    start, end = stream.so_far().span or (timeline.start, timeline.start)
    title = side if step is None else f"{side}: step {step}, {format_duration(run.steps[step])}"
    return Shown(title, timeline, batches, overview, start, end - start)


def side_by_side(sides: Sequence[Shown]) -> Timeline:
    tracks: list[MergedTrack] = []
    streams, drawn, sources = [], [], 0
    for number, side in enumerate(sides):
        group, own = len(tracks), [*side.timeline.tracks, *(side.overview.tracks if side.overview else ())]
        # The UI sorts top-level tracks by name.
        tracks.append(MergedTrack(TrackKind.GROUP, None, f"{number + 1}. {side.title}", UNNAMED_HOST))
        tracks += (_within(group, track) for track in own)
        place = np.arange(len(own)) + group + 1
        streams.append(_moved(side, place.copy(), sources, number))
        sources += len(side.timeline.sources)
        if side.overview:
            drawn.append(_overview(side, own, place, group, tracks))
    length = max(side.length for side in sides)
    overview = Overview([], events.concatenate(drawn)) if drawn else None
    view = StartView((0, length + 1), [track.name for track in tracks if track.parent is None])
    return Timeline(
        clock=_CLOCK,
        start=0,
        end=length,
        readings={},
        hosts=[UNNAMED_HOST],
        sources=[evolve(each, host=UNNAMED_HOST) for side in sides for each in side.timeline.sources],
        tracks=tracks,
        batches=_interleaved(streams),
        first_screen=lambda: FirstScreen(overview, view),
    )


def _within(group: int, track: MergedTrack) -> MergedTrack:
    """Processes and threads become plain tracks, since a viewer would not show them in a group."""
    is_task = track.kind in (TrackKind.PROCESS, TrackKind.THREAD)
    return MergedTrack(
        TrackKind.COUNTER if track.kind is TrackKind.COUNTER else TrackKind.TRACK,
        group if track.parent is None else group + 1 + track.parent,
        f"{track.name or track.kind.value} {track.number}" if is_task else track.name,
        UNNAMED_HOST,
        order=track.order,
        unit=track.unit,
        description=track.description,
        is_left_out=track.is_left_out,
    )


def _overview(
    side: Shown, own: Sequence[MergedTrack], place: Ints, group: int, tracks: list[MergedTrack]
) -> pa.RecordBatch:
    """The critical path goes on the group's own row, so that it shows with nothing expanded."""
    assert side.overview
    for at in range(len(side.timeline.tracks), len(own)):
        is_path = own[at].name == ROW_NAME
        tracks[place[at]].is_left_out = is_path or (
            own[at].parent is not None and own[own[at].parent or 0].name == ROW_NAME
        )
        place[at] = group if is_path else -1 if tracks[place[at]].is_left_out else place[at]
    slices = side.overview.slices
    track = place[column(slices, "track")]
    begin, end = ((column(slices, name) - side.start).clip(0, side.length) for name in ("begin", "end"))
    rows = np.flatnonzero((track >= 0) & (end > begin))
    moved = events.replace(slices, None, track=track, begin=begin, end=end)
    return events.take(moved, rows[arrays.stable_order(track[rows])])


def _moved(side: Shown, place: Ints, first_source: int, number: int) -> Iterator[pa.RecordBatch]:
    """The two runs' arrows get ids of their own. What only a single run's figures need is left out."""
    for batch in side.batches:
        arrows = {}
        for name in ("arrows_out", "arrows_in"):
            offsets, ids = arrays.list_parts(batch[name])
            arrows[name] = arrays.lists(offsets, arrays.to_arrow(arrays.to_numpy(ids) * 2 + number))
        yield events.replace(
            batch,
            None,
            track=place[column(batch, "track")],
            source=column(batch, "source") + first_source,
            **{name: column(batch, name) - side.start for name in ("begin", "end")},
            **arrows,
            carried=arrays.empty_binaries(len(batch)),
            facts=arrays.lists(np.zeros(len(batch) + 1, np.int64), batch["facts"].values[:0]),
        )


def _interleaved(streams: Sequence[Iterator[pa.RecordBatch]]) -> Iterator[pa.RecordBatch]:
    waiting = {stream: next(stream, None) for stream in streams}
    while heads := {stream: batch for stream, batch in waiting.items() if batch is not None}:
        last, parts = min(column(batch, "begin")[-1] for batch in heads.values()), []
        for stream, batch in heads.items():
            count = int(np.searchsorted(column(batch, "begin"), last, side="right"))
            parts.append(batch[:count])
            waiting[stream] = batch[count:] if count < len(batch) else next(stream, None)
        whole = events.concatenate(parts)
        yield events.take(whole, arrays.stable_order(column(whole, "begin")))
