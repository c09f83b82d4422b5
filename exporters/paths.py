"""Flattens the tree of tracks, for formats that know only two levels."""

from collections.abc import Sequence
from typing import NamedTuple

from tracemerge.timeline.merged import MergedTrack, TrackKind


class TrackPath(NamedTuple):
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
