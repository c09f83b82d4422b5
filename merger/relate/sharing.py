"""Which sources must be looked at together, because they share a track."""

from collections import defaultdict
from itertools import chain

from tracemerge.timeline.arrays import Ints

from ..workers.pool import packed
from .placing import PlacedSource
from .stage import Layout

TASK_EVENTS = 2**15
UNWANTED = -1
_EVENTS_PER_SOURCE = 256  # that take as long as an empty source


def weight_of(source: PlacedSource) -> int:
    return source.recording.events.rows + _EVENTS_PER_SOURCE


def independent_sources(layout: Layout, key_of_track: Ints) -> list[list[int]]:
    """Tasks' worth of sources, of which no two tasks have events on tracks with the same key.

    Sources whose tracks are all `UNWANTED` are left out.
    """
    leaders: dict[int, int] = {}
    first_with_key: dict[int, int] = {}

    def leader(index: int) -> int:
        while leaders[index] != index:
            leaders[index] = leaders[leaders[index]]
            index = leaders[index]
        return index

    for index, source in enumerate(layout.sources):
        for key in set(key_of_track[source.shown_tracks].tolist()) - {UNWANTED}:
            leaders.setdefault(index, index)
            leaders[leader(index)] = leader(first_with_key.setdefault(key, index))
    together = defaultdict(list)
    for index in leaders:
        together[leader(index)].append(index)
    weighed = ((own, sum(weight_of(layout.sources[i]) for i in own)) for own in together.values())
    return [list(chain.from_iterable(pack)) for pack in packed(weighed, TASK_EVENTS)]
