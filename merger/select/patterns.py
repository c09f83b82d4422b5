"""Matches a selection's globs against events and tracks."""

from collections.abc import Iterable, Iterator, Sequence
from fnmatch import fnmatchcase
from glob import escape

import numpy as np

from tracemerge.timeline import Coded, Kind, arrays
from tracemerge.timeline.arrays import Ints, Mask
from tracemerge.timeline.merged import MergedTrack, TrackKind
from tracemerge.timeline.model import events

from ..relate.placing import Located, Outline, PlacedSource


def is_like(names: Iterable[str], patterns: Sequence[str]) -> bool:
    """A name like `[memory]` also matches itself."""
    return any(
        name == pattern or fnmatchcase(name, pattern) for name in names if name for pattern in patterns
    )


def as_meant(patterns: Sequence[str], known: Iterable[str]) -> list[str]:
    """A glob that is some name in full means that name alone: `[memory]` is not `m` or `e`."""
    globs = {pattern for pattern in patterns if pattern != escape(pattern)}
    exact = globs.intersection(known) if globs else ()
    return [escape(pattern) if pattern in exact else pattern for pattern in patterns]


def all_places(tracks: Sequence[MergedTrack], sources: Sequence[PlacedSource]) -> Iterator[str]:
    """All that `Places` can match. The categories come last, since they may have to be fetched from disk."""
    for track in tracks:
        yield from track_aliases(track)
    yield from (source.participant.label for source in sources)
    for source in sources:
        for batch in source.outlines:
            known = batch.categories
            for category in _used(source, batch.position, "category") if known is None else known:
                yield from (category, *category.split(","))


def all_names(tracks: Sequence[MergedTrack], sources: Sequence[PlacedSource]) -> Iterator[str]:
    """All that `Names` can match."""
    for source in sources:
        for batch in source.outlines:
            yield from _used(source, batch.position, "name")
    for track in tracks:
        if track.kind is TrackKind.COUNTER:
            yield from (track.name, *track.name_parts)


def _used(source: PlacedSource, position: int, column: str) -> Sequence[str]:
    batch = source.recording.batch(position)
    return Coded.from_arrow(batch[column]).take(events.column(batch, "kind") != Kind.VOID).used().values


def texts(located: Located, column: str) -> Coded[str]:
    coded = located.batch[column]
    return Coded(coded.dictionary.to_pylist(), arrays.to_numpy(coded.indices))


def track_aliases(track: MergedTrack) -> list[str]:
    """All that selects a track and those below it."""
    return [track.name, *track.name_parts, "" if track.rank is None else f"rank {track.rank}"]


def roots_of(tracks: Sequence[MergedTrack]) -> Ints:
    """The top-level track that each track is, or is under."""
    roots = np.zeros(max(len(tracks), 1), np.int64)
    for index, track in enumerate(tracks):
        roots[index] = index if track.parent is None else roots[track.parent]
    return roots


def on_devices(tracks: Sequence[MergedTrack]) -> Mask:
    return np.array([track.kind is TrackKind.DEVICE for track in tracks] or [False])[roots_of(tracks)]


class Places:
    """Globs on where an event is: its rank, device, track, category or source."""

    def __init__(
        self, patterns: Sequence[str], tracks: Sequence[MergedTrack], sources: Sequence[PlacedSource]
    ) -> None:
        self._patterns = patterns = as_meant(patterns, all_places(tracks, sources))
        self._tracks = np.zeros(max(len(tracks), 1), bool)
        for index, track in enumerate(tracks):
            is_below_one = track.parent is not None and self._tracks[track.parent]
            self._tracks[index] = is_below_one or is_like(track_aliases(track), patterns)

    def has_source(self, label: str) -> bool:
        return is_like([label], self._patterns)

    def has_any(self, tracks: Ints) -> bool:
        return bool(self._tracks[tracks].any())

    def keeps(self, located: Located, label: str) -> Mask:
        matches = texts(located, "category").where(self._has_category)
        matches |= self._tracks[located.track]
        return matches | self.has_source(label)

    def leaves(self, located: Located, label: str) -> Mask:
        return ~self.keeps(located, label)

    def may_keep_any(self, batch: Outline, label: str) -> bool:
        has_category = batch.categories is None or any(map(self._has_category, batch.categories))
        return has_category or self.has_any(batch.tracks) or self.has_source(label)

    def may_leave_any(self, batch: Outline, label: str) -> bool:
        has_other = batch.categories is None or not all(map(self._has_category, batch.categories))
        return has_other and not self._tracks[batch.tracks].all() and not self.has_source(label)

    def _has_category(self, name: str) -> bool:
        return is_like([name, *name.split(",")], self._patterns)


class Names:
    """Globs on what an event is called. A counter's values are called after their track."""

    def __init__(
        self, patterns: Sequence[str], tracks: Sequence[MergedTrack], sources: Sequence[PlacedSource]
    ) -> None:
        self._patterns = patterns = as_meant(patterns, all_names(tracks, sources))
        self._counters = np.array(
            [t.kind is TrackKind.COUNTER and is_like([t.name, *t.name_parts], patterns) for t in tracks]
        )

    def of(self, located: Located) -> Mask:
        named = texts(located, "name").where(lambda name: is_like([name], self._patterns))
        matches = np.where(located.kind == Kind.COUNTER, self._counters[located.track], named)
        matches &= located.kind != Kind.VOID
        return matches
