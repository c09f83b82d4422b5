"""Builds an exporter's input from plain values, without the engine."""

from itertools import groupby
from typing import NamedTuple

import pyarrow as pa

from tracemerge.exporters.registry import exporter_for
from tracemerge.timeline import Kind, Timeline
from tracemerge.timeline.merged import MergedSource, MergedTrack, TrackKind
from tracemerge.timeline.model import arguments, events


class Row(NamedTuple):
    name: str
    begin: int
    end: int | None = None
    kind: Kind = Kind.SLICE
    track: int = 1
    lane: int = 0
    depth: int = 0
    value: float = 0.0
    category: str = ""
    args: dict | None = None
    carried: bytes = b""
    source: int = 0
    tie: int = 0
    arrows_out: tuple = ()
    arrows_in: tuple = ()
    role: int = 0
    facts: tuple = ()


def track(kind, parent, name, host="a", **more):
    return MergedTrack(TrackKind(kind), parent, name, host, **more)


GPU_TRACKS = (
    track("device", None, "GPU 0"),
    track("track", 0, "Stream 7"),
    track("counter", 0, "Memory", unit="bytes", order=1),
    track("process", None, "python", number=40),
    track("thread", 3, "main", number=41),
)


def batch_of(rows):
    rows = [row._replace(end=row.begin) if row.end is None else row for row in rows]
    columns = {
        field.name: pa.array([getattr(row, field.name) for row in rows], field.type)
        for field in events.PLACED
        if field.name != "args"
    }
    return events.build(events.PLACED, columns | {"args": arguments.from_rows([row.args for row in rows])})


def timeline_of(rows, tracks=GPU_TRACKS, batch_rows=1000, **changes):
    """The rows must be in the stream's order already."""
    parts = [[]]
    for _, together in groupby(rows, lambda row: row.begin):
        if len(parts[-1]) >= batch_rows:
            parts.append([])
        parts[-1] += together
    fields = {
        "clock": "boottime",
        "start": rows[0].begin if rows else 0,
        "end": max((row.end or row.begin for row in rows), default=0),
        "readings": {},
        "hosts": list(dict.fromkeys(track.host for track in tracks)),
        "sources": [MergedSource("first", "a", "")],
        "tracks": tracks,
        "batches": map(batch_of, parts),
    }
    return Timeline(**fields | changes)


def export(timeline, path):
    """Writes the file, and gives what was left out of it."""
    exporter, suffix = exporter_for(path)
    with path.open("wb") as file:
        return exporter.write(timeline, file, suffix)
