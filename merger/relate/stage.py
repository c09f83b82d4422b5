"""The layout stage: decides where every event goes, without touching one."""

from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

import numpy as np
from attrs import frozen

from tracemerge.clocksync.alignment import Alignment
from tracemerge.timeline.arrays import Ints, Mask
from tracemerge.timeline.merged import MergedTrack, TrackKind

from ..read.stage import Read
from ..select.filtering import Filter
from ..select.patterns import roots_of
from ..select.selection import Selection
from .placing import PlacedSource
from .track_names import name_tracks
from .track_tree import TrackTree


@frozen
class Layout:
    sources: Sequence[PlacedSource]
    tracks: Sequence[MergedTrack]
    filter: Filter

    @cached_property
    def roots(self) -> Ints:
        """The top-level track of each track."""
        return roots_of(self.tracks)

    @cached_property
    def is_device(self) -> Mask:
        return np.array([track.kind is TrackKind.DEVICE for track in self.tracks] or [False])


def lay_out(read: Read, alignment: Alignment, selection: Selection, scratch: Path) -> Layout:
    mappings = alignment.mappings[: len(read.sources)]
    tree = TrackTree(read.sources, mappings, read.devices)
    moves = map(alignment.moved, range(len(read.sources)))
    sources = [PlacedSource(*parts) for parts in zip(read.sources, mappings, tree.ids, moves, strict=True)]
    name_tracks(tree, sources)
    chosen = Filter(selection, (alignment.start, alignment.end), tree.tracks, sources, read.claims, scratch)
    return Layout(sources, tree.tracks, chosen)
