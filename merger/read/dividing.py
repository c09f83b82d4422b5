"""Divides the recording of an earlier output among the sources that it was made of."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import groupby
from pathlib import Path
from typing import NamedTuple, TypeAlias

import numpy as np
import pyarrow as pa
from attrs import evolve

from tracemerge.timeline import Kind, Process, arrays
from tracemerge.timeline.arrays import INT64_MIN, Ints
from tracemerge.timeline.coded import groups
from tracemerge.timeline.model import events
from tracemerge.timeline.model.facts import Fact, unpacked
from tracemerge.timeline.model.tracks import ancestry
from tracemerge.timeline.store.batch_file import BatchFile, Columns, unique_path
from tracemerge.timeline.store.builder import RecordingBuilder
from tracemerge.timeline.store.event_column import EventColumn
from tracemerge.timeline.store.recording import LINKS_AT_ONCE, Recording
from tracemerge.timeline.store.spill import Spill
from tracemerge.timeline.threads import in_order

from ..workers.pool import Workers

_ROWS_AT_ONCE = 2**17
_DROPPED = -1

_Homes: TypeAlias = Callable[[Ints], tuple[Ints, Ints]]
"""For ids in the whole recording, the share that has each event, and its id there."""


class Links(NamedTuple):
    """Edges from the events of one source to those of another, or of the same."""

    cause: int
    effect: int
    file: BatchFile
    """The ids of the causes and of the effects."""
    is_drawn: bool


class Divided(NamedTuple):
    recordings: list[Recording]
    tracks: list[dict[int, int]]
    """For each share, its own number for each track of the whole."""
    links: list[Links]
    """Those that no recording holds. Their sources count from the first share."""


def divide(
    whole: Recording,
    shares_of_track: Mapping[int, Sequence[int]],
    count: int,
    first_tick: int,
    workers: Workers,
) -> Divided:
    """A track with several shares has them in the order that `Fact.SOURCE` counts.

    Events that begin before `first_tick` are dropped. The first share gets all that is on no track.
    """
    scratch = workers.scratch
    if count == 1 and first_tick == INT64_MIN:
        links = _links(_undrawn(whole, scratch), lambda ids: (0 * ids, ids), scratch, is_drawn=False)
        return Divided([whole], [{track: track for track in shares_of_track}], links)
    shares = [RecordingBuilder(unique_path(scratch)) for _ in range(count)]
    for builder in shares:
        builder.clocks = [use if builder is shares[0] else evolve(use, covered=()) for use in whole.clocks]
    # The reader declares a process 0 on each further machine, which may have only carried records.
    shares[0].tracks += (track for track in whole.tracks if isinstance(track, Process) and not track.pid)
    numbers = [dict[int, int]() for _ in shares]
    described = {track: track for track in whole.tracks}
    for track, own in shares_of_track.items():
        for share in own:
            numbers[share][track] = len(shares[share].tracks)
            shares[share].tracks += (described.get(each, each) for each in ancestry(whole.tracks[track]))
    homes = _divide_events(whole, shares, shares_of_track, numbers, first_tick, workers)
    for ids, facts in whole.facts.column_blocks(LINKS_AT_ONCE):
        home, own_id = homes(ids)
        for rows in groups(home):
            if home[rows[0]] != _DROPPED:
                shares[home[rows[0]]].add_facts(own_id[rows], facts[rows])
    links = _links(whole.links.column_blocks(LINKS_AT_ONCE), homes, scratch, is_drawn=True)
    links += _links(_undrawn(whole, scratch), homes, scratch, is_drawn=False)
    first, *others = (builder.build(carried_format=whole.carried_format) for builder in shares)
    return Divided([_with_the_rest(first, whole), *others], numbers, links)


def _divide_events(
    whole: Recording,
    shares: Sequence[RecordingBuilder],
    shares_of_track: Mapping[int, Sequence[int]],
    numbers: Sequence[Mapping[int, int]],
    first_tick: int,
    workers: Workers,
) -> _Homes:
    # Each track has a slot for each of its shares, and at least one.
    slots = [
        [(share, numbers[share][track]) for share in shares_of_track.get(track, ())] or [(_DROPPED, 0)]
        for track in range(len(whole.tracks))
    ]
    sizes = np.array(list(map(len, slots)), np.int64)
    share_of_slot, track_of_slot = (
        np.array([slot for own in slots for slot in own], np.int64).reshape(-1, 2).T
    )
    position, share_column, id_column = (EventColumn(unique_path(workers.scratch), "int64") for _ in range(3))
    for ids, facts in whole.facts.column_blocks(LINKS_AT_ONCE):
        tags, values = unpacked(facts)
        position.write(ids[tags == Fact.SOURCE], values[tags == Fact.SOURCE])

    def divided(positions: list[int]) -> tuple[Ints, Ints, int, list[tuple[Ints, pa.RecordBatch]]]:
        """Of these batches: the ids, their shares, how many are repeats, and each share's rows and events."""
        batch = events.concatenate(list(map(whole.batch, positions)))
        kind, track, begin = (events.column(batch, name) for name in ("kind", "track", "begin"))
        is_repeat, ids = (
            (kind != Kind.VOID) & (begin < first_tick),
            firsts[positions[0]] + np.arange(len(batch)),
        )
        slot = arrays.offsets_of(sizes)[track] + position.take(ids).clip(0, sizes[track] - 1)
        share = np.where((kind == Kind.VOID) | is_repeat, _DROPPED, share_of_slot[slot])
        batch = events.replace(batch, None, track=track_of_slot[slot])
        kept = (rows for rows in groups(share) if share[rows[0]] != _DROPPED)
        return (
            ids,
            share,
            int(is_repeat.sum()),
            [(rows, events.compact(events.take(batch, rows))) for rows in kept],
        )

    firsts = whole.events.first_rows
    neighbours = groupby(range(len(whole.events)), lambda at: firsts[at] // _ROWS_AT_ONCE)
    for ids, share, repeats, parts in in_order(
        divided, (list(own) for _, own in neighbours), workers.cores, ahead=2
    ):
        if repeats:
            shares[0].findings.tallies["events repeated from the split's previous part"] += repeats
        own_ids = np.zeros_like(ids)
        for rows, batch in parts:
            builder = shares[share[rows[0]]]
            own_ids[rows] = builder.events.rows + np.arange(len(rows))
            builder.add(batch)
        share_column.write(ids, share - _DROPPED)
        id_column.write(ids, own_ids)
    return lambda ids: (share_column.take(ids) + _DROPPED, id_column.take(ids))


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


def _undrawn(whole: Recording, scratch: Path) -> Iterator[Columns]:
    """The causes and effects of the edges that an output keeps as facts."""
    ends = Spill(unique_path(scratch))
    for ids, facts in whole.facts.column_blocks(LINKS_AT_ONCE):
        tags, edges = unpacked(facts)
        is_end = np.isin(tags, (Fact.WAIT_CAUSE, Fact.WAIT_EFFECT))
        ends.add(edges[is_end], tags[is_end], ids[is_end])
    for edges, tags, ids in ends.grouped(lambda columns: columns[0]):
        causes, effects = np.flatnonzero(tags == Fact.WAIT_CAUSE), np.flatnonzero(tags == Fact.WAIT_EFFECT)
        _, of_cause, of_effect = np.intersect1d(edges[causes], edges[effects], return_indices=True)
        yield ids[causes[of_cause]], ids[effects[of_effect]]


def _links(blocks: Iterator[Columns], homes: _Homes, scratch: Path, is_drawn: bool) -> list[Links]:
    files = defaultdict[tuple[int, int], BatchFile](lambda: BatchFile.unique(scratch))
    for causes, effects in blocks:
        (origin, cause), (target, effect) = homes(causes), homes(effects)
        for rows in groups(origin, target):
            if _DROPPED not in (shares := (int(origin[rows[0]]), int(target[rows[0]]))):
                files[shares].append_columns([cause[rows], effect[rows]])
    return [Links(*shares, file, is_drawn) for shares, file in files.items()]
