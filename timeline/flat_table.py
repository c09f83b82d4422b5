"""The table that the Parquet exporter writes and its reader reads: the columns, and the file's metadata."""

import msgspec
import pyarrow as pa

from .merged import TrackKind

SCHEMA = pa.schema(
    [
        ("kind", pa.string()),
        ("ts", pa.int64()),
        ("dur", pa.int64()),
        ("name", pa.string()),
        ("category", pa.string()),
        ("value", pa.float64()),
        ("source", pa.string()),
        ("host", pa.string()),
        ("rank", pa.int64()),
        ("root", pa.string()),
        ("track", pa.string()),
        ("track_id", pa.int32()),
        ("pid", pa.int64()),
        ("tid", pa.int64()),
        ("args", pa.string()),
        ("arrows_out", pa.list_(pa.int64())),
        ("arrows_in", pa.list_(pa.int64())),
        ("collective", pa.int64()),
        ("last_rank", pa.int64()),
        ("wait_ns", pa.int64()),
        ("role", pa.string()),
        ("facts", pa.list_(pa.int64())),
    ]
)
KINDS = ("slice", "instant", "counter", "unfinished")
"""The words for `Kind`, in its order."""

START_KEY = "tracemerge.start"
"""The timeline's first time. With a dot and a clock's name after it, what that clock read then."""
TRACKS_KEY = "tracemerge.tracks"
"""A JSON list of `StoredTrack`, with parents first."""


class StoredTrack(msgspec.Struct, frozen=True, omit_defaults=True):
    id: int
    kind: TrackKind
    parent: int | None
    name: str
    root: str
    path: str
    """These two are what its rows have as `root` and `track`."""
    number: int = 0
    """A pid or tid that no other process, or no other thread of its process, has."""
    order: int = 0
    unit: str = ""
    description: str = ""
    origin: str = ""
