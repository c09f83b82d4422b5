"""Divides a recording among several, by the tracks of its events."""

from collections.abc import Mapping
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

import numpy as np
from attrs import evolve

from tracemerge.timeline import Kind, Process
from tracemerge.timeline.arrays import INT64_MIN, Ints
from tracemerge.timeline.coded import groups
from tracemerge.timeline.model import events
from tracemerge.timeline.model.tracks import ancestry
from tracemerge.timeline.store.batch_file import BatchFile, unique_path
from tracemerge.timeline.store.builder import RecordingBuilder
from tracemerge.timeline.store.recording import LINKS_AT_ONCE, Recording

_ROWS_AT_ONCE = 2**17
_DROPPED = -1


class Share(NamedTuple):
    recording: Recording
    arrows_in: dict[int, BatchFile]
    """Causes and effects, by the share that has the causes."""


def divide(
    whole: Recording, share_of: Mapping[int, int], count: int, first_tick: int, scratch: Path
) -> list[Share]:
    """Events that begin before `first_tick` are dropped. The first share gets all that is on no track."""
    if count == 1 and first_tick == INT64_MIN:
        return [Share(whole, {})]
    builders = [RecordingBuilder(unique_path(scratch)) for _ in range(count)]
    for builder in builders:
        builder.clocks = [use if builder is builders[0] else evolve(use, covered=()) for use in whole.clocks]
    # The reader declares a process 0 on each further machine, which may have only carried records.
    builders[0].tracks += (track for track in whole.tracks if isinstance(track, Process) and not track.pid)
    home, new_track = np.full((2, len(whole.tracks)), _DROPPED, np.int32)
    described = {track: track for track in whole.tracks}
    for index, share in share_of.items():
        tracks = builders[share].tracks
        home[index], new_track[index] = share, len(tracks)
        tracks += (described.get(each, each) for each in ancestry(whole.tracks[index]))
    # For each event, its share and its id there.
    places = np.memmap(unique_path(scratch), np.int64, "w+", shape=(2, max(whole.events.rows, 1)))
    for _, numbered in groupby(whole.batches(), lambda each: each[0] // _ROWS_AT_ONCE):
        firsts, batches = zip(*numbered, strict=True)
        batch = events.concatenate(batches)
        kind, track, begin = (events.column(batch, name) for name in ("kind", "track", "begin"))
        is_repeat = (kind != Kind.VOID) & (begin < first_tick)
        if is_repeat.any():
            builders[0].findings.tallies["events that the part before has too"] += int(is_repeat.sum())
        shared = np.where((kind == Kind.VOID) | is_repeat, _DROPPED, home[track])
        places[0, firsts[0] : firsts[0] + len(batch)] = shared
        batch = events.replace(batch, None, track=new_track[track])
        for rows in groups(shared):
            if shared[rows[0]] != _DROPPED:
                builder = builders[shared[rows[0]]]
                places[1, firsts[0] + rows] = builder.events.rows + np.arange(len(rows))
                builder.add(events.compact(events.take(batch, rows)))
    arrows_in: list[dict[int, BatchFile]] = [{} for _ in builders]
    for ends in whole.links.column_blocks(LINKS_AT_ONCE):
        causes, effects = (np.asarray(places[:, ids]) for ids in ends)
        _divide_links(builders, arrows_in, causes, effects, scratch)
    first, *others = (builder.build(carried_format=whole.carried_format) for builder in builders)
    return list(map(Share, [_with_the_rest(first, whole), *others], arrows_in))


def _with_the_rest(first: Recording, whole: Recording) -> Recording:
    return evolve(
        first,
        findings=whole.findings + first.findings,
        evidence=whole.evidence,
        primary_clock=whole.primary_clock,
        carried=whole.carried,
        carried_records=whole.carried_records,
        boot=whole.boot,
    )


def _divide_links(
    builders: list[RecordingBuilder],
    arrows_in: list[dict[int, BatchFile]],
    causes: Ints,
    effects: Ints,
    scratch: Path,
) -> None:
    for rows in groups(causes[0], effects[0]):
        (origin, cause), (target, effect) = (
            (int(ends[0, rows[0]]), ends[1, rows]) for ends in (causes, effects)
        )
        if _DROPPED in (origin, target):
            continue
        if origin == target:
            builders[target].add_links(cause, effect)
        else:
            arrows_in[target].setdefault(origin, BatchFile.unique(scratch)).append_columns([cause, effect])
