"""The timeline as one plain table, and what else the formats need that have no tree of tracks."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tracemerge.timeline import Kind, SliceRole, Timeline, arrays
from tracemerge.timeline.arrays import INT64_MAX, INT64_MIN
from tracemerge.timeline.flat_table import KINDS, SCHEMA
from tracemerge.timeline.merged import MergedTrack, TrackKind
from tracemerge.timeline.model import arguments, derived, events
from tracemerge.timeline.model.arguments import only
from tracemerge.timeline.model.events import column

from . import json_text

_ROLE_NAMES = arrays.strings([role.name.lower() for role in SliceRole])


class TrackPath(NamedTuple):
    """A track's place, for formats that know only two levels."""

    root: int
    """The top-level track that this one is, or is under."""
    name: str
    """The names below the root, like `Engine 0 / Wave 3`. A root has its own."""
    thread: int | None
    """The thread that this track is, or is under."""


def track_paths(tracks: Sequence[MergedTrack]) -> list[TrackPath]:
    paths: list[TrackPath] = []
    for index, track in enumerate(tracks):
        name = track.name or ("" if track.number is None else f"{track.kind.value} {track.number}")
        above = TrackPath(index, "", None) if track.parent is None else paths[track.parent]
        if track.parent not in (None, above.root):
            name = f"{above.name} / {name}"
        paths.append(TrackPath(above.root, name, index if track.kind is TrackKind.THREAD else above.thread))
    return paths


def counting_carried(timeline: Timeline, left_out: Counter[str]) -> Iterator[pa.RecordBatch]:
    """The timeline's batches that have rows, for a format that has no place for carried bytes.

    Once they are used up, `left_out` counts all that was carried.
    """
    for batch in filter(len, timeline.batches):
        sizes = np.diff(arrays.binary_parts(batch["carried"])[0])
        left_out["events' fields of another format"] += int(np.count_nonzero(sizes))
        yield batch
    left_out["tracks' fields of another format"] += sum(bool(track.carried) for track in timeline.tracks)
    for carried in timeline.carried:
        left_out[f"{carried.format} records"] += len(carried.payloads)


def flat_batches(timeline: Timeline) -> Iterator[pa.RecordBatch]:
    """The events in time order, as batches of `SCHEMA`."""
    of_tracks = _track_columns(timeline.tracks)
    labels = arrays.strings([source.label for source in timeline.sources])
    for batch in filter(len, map(_measured, timeline.batches)):
        for rows in json_text.parts(batch):
            yield _flatten(batch[rows], of_tracks, labels)


def _measured(batch: pa.RecordBatch) -> pa.RecordBatch:
    is_only_drawn = events.is_no_reading(batch)
    return events.take(batch, np.flatnonzero(~is_only_drawn)) if is_only_drawn.any() else batch


def _flatten(batch: pa.RecordBatch, of_tracks: dict[str, pa.Array], labels: pa.Array) -> pa.RecordBatch:
    kind, duration = column(batch, "kind"), column(batch, "end") - column(batch, "begin")
    is_counter = kind == Kind.COUNTER
    columns = {name: values.take(batch["track"]) for name, values in of_tracks.items()}
    columns |= {
        "kind": arrays.strings(KINDS).take(batch["kind"]),
        "ts": batch["begin"],
        "dur": only(duration, (kind == Kind.SLICE) | (kind == Kind.INSTANT)),
        "name": pc.if_else(arrays.to_arrow(is_counter), columns["name"], batch["name"].dictionary_decode()),
        "category": batch["category"].dictionary_decode(),
        "value": only(batch["value"], is_counter),
        "source": labels.take(batch["source"]),
        "track_id": batch["track"],
        "args": json_text.objects(batch["args"]),
        "arrows_out": batch["arrows_out"],
        "arrows_in": batch["arrows_in"],
        "role": only(_ROLE_NAMES.take(batch["role"]), column(batch, "role") != SliceRole.UNSTATED),
        "facts": batch["facts"],
    }
    return events.build(SCHEMA, columns | _collective_columns(batch["args"]))


def _collective_columns(args: pa.ListArray) -> dict[str, pa.Array]:
    keys = {"collective": derived.COLLECTIVE, "last_rank": derived.LAST_RANK, "wait_ns": derived.WAIT}
    if not len(arguments.lookup(args, derived.COLLECTIVE)[0]):
        return dict.fromkeys(keys, pa.nulls(len(args), pa.int64()))
    return {name: only(*arguments.numbers(args, key)) for name, key in keys.items()}


def _track_columns(tracks: Sequence[MergedTrack]) -> dict[str, pa.Array]:
    paths = track_paths(tracks)
    roots = [tracks[path.root] for path in paths]
    return {
        "name": arrays.strings([track.name for track in tracks]),
        "host": arrays.strings([track.host for track in tracks]),
        "rank": _numbers([root.rank for root in roots]),
        "root": arrays.strings([paths[path.root].name for path in paths]),
        "track": arrays.strings([path.name for path in paths]),
        "pid": _numbers([root.number if root.kind is TrackKind.PROCESS else None for root in roots]),
        "tid": _numbers([None if path.thread is None else tracks[path.thread].number for path in paths]),
    }


def _numbers(values: list[int | None]) -> pa.Array:
    fits = [value is not None and INT64_MIN <= value <= INT64_MAX for value in values]
    numbers = np.array([value if fit else 0 for value, fit in zip(values, fits, strict=True)], np.int64)
    return only(numbers, np.array(fits, bool))
