"""Writes the selected events as Parquet files for DuckDB to read. `tables.sql` gives them their form."""

from collections.abc import Sequence
from contextlib import closing
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from attrs import frozen
from pyarrow.parquet import ParquetWriter

from tracemerge.timeline import Kind, SliceRole, arrays
from tracemerge.timeline.arrays import INT64_MAX, Ints
from tracemerge.timeline.coded import groups
from tracemerge.timeline.merged import TrackKind
from tracemerge.timeline.model import arguments, events
from tracemerge.timeline.model.roles import WORK, has_role

from ..relate.collectives import NOBODY
from ..relate.edges import EdgeKind
from ..relate.placing import TASK_EVENTS, Events
from ..relate.steps import NO_STEP, StepFinder, without_number
from ..select.stage import Selected, Verdict
from ..workers.pool import Shared, Workers, packed
from .activity import Doing, all_times, owners_tasks, work_ends
from .details import write_details
from .launching import launching_tasks, write_launching
from .stored import SCHEMAS, Files, words


def write_tables(selected: Selected, workers: Workers, folder: Path, for_figures: bool) -> None:
    """Each table becomes a folder with at least one file. Figures need launches, and queries need edges."""
    related = selected.related
    for table, schema in SCHEMAS.items():
        (folder / table).mkdir(parents=True)
        ParquetWriter(folder / table / "empty", schema, store_schema=False).close()
    steps = related.step_finder if len(related.steps.root) else None
    ranks = np.array(
        [NOBODY if track.rank is None else track.rank for track in related.tracks.all] or [NOBODY]
    )
    tables = _Tables(selected, steps, ranks, folder, has_edges=not for_figures)
    devices = [index for index, track in enumerate(related.tracks.all) if track.kind is TrackKind.DEVICE]
    by_source = packed(((source.index, source.weight) for source in related.sources), TASK_EVENTS)
    tasks = [(_Tables.events, sources) for sources in by_source]
    tasks += [(_Tables.activity, sources) for sources in owners_tasks(selected, devices)]
    if for_figures:
        related.launches  # noqa: B018 - found once here, and not by each worker
        tasks += [(_Tables.launching, sources) for sources in launching_tasks(selected)]
    used = set[int]().union(*workers.map(partial(_run, workers.share(tables)), tasks))
    with closing(Files(folder)) as files:
        tables.descriptions(files, used)
        tables.steps_and_members(files)


def _run(tables: Shared["_Tables"], task: tuple[Any, Sequence[int]]) -> set[int]:
    write, sources = task
    with closing(Files(tables.get().folder)) as files:
        used: set[int] = write(tables.get(), files, sources)
    return used


@frozen(eq=False)
class _Tables:
    selected: Selected
    step_finder: StepFinder | None
    ranks: Ints
    """By track."""
    folder: Path
    has_edges: bool

    def events(self, files: Files, sources: Sequence[int]) -> set[int]:
        """The slices, counters and edges of consecutive sources. Returns the tracks that they are on."""
        selected, used = self.selected, set[int]()
        for _, own, kept in (batch for source in sources for batch in selected.batches(source)):
            used.update(np.flatnonzero(np.bincount(own.track[kept])).tolist())
            is_counter = own.kind == Kind.COUNTER
            if (rows := kept & ~is_counter).any():
                self._slices(files, own, np.flatnonzero(rows))
            if (rows := kept & is_counter & ~events.is_no_reading(own.batch)).any():
                value = events.column(own.batch, "value")[rows]
                files.write(
                    "counter", track_id=own.track[rows], ts=self._clipped(own.begin[rows]), value=value
                )
            if not self.has_edges:
                write_details(selected, files, own, kept)
        all_links = selected.related.links if self.has_edges else ()
        for links in (each for each in all_links if sources[0] <= each.effect <= sources[-1]):
            for cause, effect, kind, rows in selected.edges(links):
                ids = (selected.related.slice_ids(end)[rows] for end in (cause, effect))
                files.write("edge", cause=next(ids), effect=next(ids), kind=words(EdgeKind, kind[rows]))
        return used

    def _slices(self, files: Files, own: Events, rows: Ints) -> None:
        related, (first, last) = self.selected.related, self.selected.window
        begin, end, role, track = own.begin[rows], own.end[rows], own.role[rows], own.track[rows]
        is_work = has_role(role, WORK) & related.tracks.on_device[track] & (own.kind[rows] == Kind.SLICE)
        work_end = np.minimum(work_ends(related.sources[own.source], own)[rows], last)
        step = self.step_finder.of(own)[rows] if self.step_finder else np.full(len(rows), NO_STEP)
        files.write(
            "slice",
            id=related.slice_ids(own)[rows],
            source=np.full(len(rows), own.source),
            track_id=track,
            rank=_unless(NOBODY, self.ranks[track]),
            ts=self._clipped(begin),
            dur=arguments.only(self._clipped(end) - self._clipped(begin), own.kind[rows] != Kind.UNFINISHED),
            name=own.batch["name"].take(arrays.to_arrow(rows)),
            category=own.batch["category"].take(arrays.to_arrow(rows)),
            role=words(SliceRole, role),
            step=arguments.only(np.append(related.steps.number, 0)[step], step != NO_STEP),
            work_ns=arguments.only((work_end - np.maximum(begin, first)).clip(min=0), is_work),
        )

    def _clipped(self, times: Ints) -> Ints:
        return times.clip(*self.selected.window) if self.selected.selection.clip else times

    def activity(self, files: Files, sources: Sequence[int]) -> set[int]:
        devices = set()
        for block in all_times(self.selected, sources, Verdict.DETAIL):
            devices.add(int(block.owner[0]))
            lengths, doing = block.end - block.begin, words(Doing, block.doing)
            files.write("activity", track_id=block.owner, ts=block.begin, dur=lengths, doing=doing)
        return devices

    def launching(self, files: Files, sources: Sequence[int]) -> set[int]:
        write_launching(self.selected, files, sources)
        return set()

    def descriptions(self, files: Files, used: set[int]) -> None:
        """The sources, and the tracks that are used or lie above one that is."""
        related, tracks = self.selected.related, self.selected.related.tracks
        for index in reversed(range(len(tracks.all))):
            if index in used and (parent := tracks.all[index].parent) is not None:
                used.add(parent)
        rows = []
        for index in sorted(used):
            own, root = tracks.all[index], tracks.all[tracks.roots[index]]
            device = root.name if tracks.on_device[index] else None
            number = own.number if own.number is not None and abs(own.number) <= INT64_MAX else None
            place = own.host, own.rank, device, number
            rows.append((index, own.parent, own.kind.value, own.name, *place, own.unit or None, own.order))
        files.write_rows("track", rows)
        for device_id, saved in related.device_times.items():
            if saved.left_out:
                files.write(
                    "lacking", device=np.full(len(saved.left_out), device_id), ts=saved.left_out.starts
                )
        files.write_rows(
            "source",
            (
                (
                    *(own.index, own.label, own.participant.format, own.participant.host, own.recording.rank),
                    *(
                        own.placement.value,
                        own.error.largest if own.error else None,
                        *(own.span or (None, None)),
                    ),
                )
                for own in related.sources
            ),
        )

    def steps_and_members(self, files: Files) -> None:
        """These hold the unselected ones too, since a selected member may have waited for one of those."""
        selected, related = self.selected, self.selected.related
        steps, members = related.steps, related.members
        files.write(
            "step",
            id=np.arange(len(steps.root)),
            rank=_unless(NOBODY, self.ranks[steps.root]),
            run=related.run_of_steps,
            number=steps.number,
            name=arrays.strings(list(map(without_number, steps.name))),
            ts=steps.begin,
            dur=steps.end - steps.begin,
            source=steps.source,
            slice_id=related.first_ids[steps.source] + steps.event,
            verdict=words(Verdict, selected.verdict_of_ids(steps.source, steps.event)),
        )
        step = np.full(len(members.event), NO_STEP)
        if self.step_finder:
            for rows in groups(members.source):
                step[rows] = self.step_finder.of_members(
                    related.sources[members.source[rows[0]]].take(members.event[rows])
                )
        files.write(
            "member",
            position=np.arange(len(step)),
            collective=members.collective,
            slice_id=related.first_ids[members.source] + members.event,
            source=members.source,
            owner=members.owner,
            rank=_unless(NOBODY, self.ranks[members.owner]),
            ts=members.begin,
            dur=members.end - members.begin,
            operation=arrays.strings(members.operation.tolist()),
            step_id=_unless(NO_STEP, step),
            size=members.size,
            last_rank=_unless(NOBODY, members.last_rank),
            wait_ns=members.wait,
            caused_ns=_unless(NOBODY, members.caused),
            bytes=_unless(NOBODY, members.bytes),
            group=arrays.strings(members.group.tolist()),
            missing=arrays.lists(
                arrays.offsets_of(np.fromiter(map(len, members.missing), np.int64)),
                arrays.to_arrow(np.fromiter(chain.from_iterable(members.missing), np.int64)),
            ),
            verdict=words(Verdict, selected.verdict_of_ids(members.source, members.event)),
        )


def _unless(unknown: int, values: Ints) -> pa.Array:
    return arguments.only(values.astype(np.int64), values != unknown)
