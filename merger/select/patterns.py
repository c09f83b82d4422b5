"""Matches a selection's globs against events and tracks."""

from collections.abc import Iterable, Iterator, Sequence
from glob import escape

import numpy as np

from tracemerge.timeline import Kind
from tracemerge.timeline.arrays import Ints, Mask
from tracemerge.timeline.merged import MergedTrack, TrackKind
from tracemerge.timeline.wording import is_like

from ..relate.placing import Events
from ..relate.stage import Related


def all_places(related: Related) -> Iterator[str]:
    """All that `Places` can match. The categories come last, since they must be read from disk."""
    for track in related.tracks.all:
        yield from _aliases(track)
    yield from (source.label for source in related.sources)
    for category in _texts(related, "category"):
        yield from (category, *category.split(","))


def all_names(related: Related) -> Iterator[str]:
    """All that `Names` can match."""
    yield from _texts(related, "name")
    for track in related.tracks.all:
        if track.kind is TrackKind.COUNTER:
            yield from (track.name, *track.name_parts)


def _texts(related: Related, column: str) -> Iterator[str]:
    for source in related.sources:
        for events in source.batches():
            yield from events.texts(column).take(events.exists).used().values


def _aliases(track: MergedTrack) -> list[str]:
    """All that selects a track and those below it."""
    return [track.name, *track.name_parts, "" if track.rank is None else f"rank {track.rank}"]


def _as_meant(patterns: Sequence[str], known: Iterable[str]) -> list[str]:
    """A glob that is some name in full means that name alone: `[memory]` is not `m` or `e`."""
    globs = {pattern for pattern in patterns if pattern != escape(pattern)}
    exact = globs.intersection(known) if globs else ()
    return [escape(pattern) if pattern in exact else pattern for pattern in patterns]


class Places:
    """Globs on where an event is: its rank, device, track, category or source."""

    def __init__(self, patterns: Sequence[str], related: Related) -> None:
        self._patterns = patterns = _as_meant(patterns, all_places(related))
        self.sources = [is_like([source.label], patterns) for source in related.sources]
        self._tracks = np.zeros(len(related.tracks.roots), bool)
        for index, track in enumerate(related.tracks.all):
            is_below_one = track.parent is not None and self._tracks[track.parent]
            self._tracks[index] = is_below_one or is_like(_aliases(track), patterns)

    def has_any(self, tracks: Ints) -> bool:
        return bool(self._tracks[tracks].any())

    def match(self, events: Events) -> Mask:
        matches = events.texts("category").where(
            lambda name: is_like([name, *name.split(",")], self._patterns)
        )
        matches |= self._tracks[events.track]
        return matches | self.sources[events.source]


class Names:
    """Globs on what an event is called. A counter's values are called after their track."""

    def __init__(self, patterns: Sequence[str], related: Related) -> None:
        self._patterns = patterns = _as_meant(patterns, all_names(related))
        self._counters = np.array(
            [
                t.kind is TrackKind.COUNTER and is_like([t.name, *t.name_parts], patterns)
                for t in related.tracks.all
            ]
        )

    def match(self, events: Events) -> Mask:
        named = events.texts("name").where(lambda name: is_like([name], self._patterns))
        return np.where(events.kind == Kind.COUNTER, self._counters[events.track], named) & events.exists
