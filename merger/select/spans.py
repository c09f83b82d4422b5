"""A set of times, as spans that do not touch."""

from collections.abc import Iterable

import numpy as np
from attrs import frozen

from tracemerge.timeline import Kind
from tracemerge.timeline.arrays import INT64_MAX, Ints, Mask

from ..relate.placing import Located


def stops_of(located: Located) -> Ints:
    """The first nanosecond after each event. One of no length fills a nanosecond."""
    return np.where(located.kind == Kind.UNFINISHED, INT64_MAX, np.maximum(located.end, located.begin + 1))


@frozen(eq=False)
class Spans:
    """Each span holds its start but not its stop, so an event that merely touches it lies outside."""

    starts: Ints
    stops: Ints

    @classmethod
    def covering(cls, starts: Ints, stops: Ints) -> "Spans":
        order = np.argsort(starts)
        starts, reach = starts[order], np.maximum.accumulate(stops[order])
        is_first = np.ones(len(starts), bool)
        is_first[1:] = starts[1:] > reach[:-1]
        return cls(starts[is_first], reach[np.roll(is_first, -1)])

    @classmethod
    def between(cls, start: int, stop: int) -> "Spans":
        return cls(np.array([start]), np.array([stop]))

    @classmethod
    def union(cls, several: Iterable["Spans"]) -> "Spans":
        parts = [np.stack([each.starts, each.stops]) for each in several]
        return cls.covering(*np.concatenate([np.empty((2, 0), np.int64), *parts], axis=1))

    def __len__(self) -> int:
        return len(self.starts)

    @property
    def extent(self) -> tuple[int, int] | None:
        return (int(self.starts[0]), int(self.stops[-1])) if len(self) else None

    def following(self, times: Ints) -> Ints:
        """The first span that is not over at each time."""
        return np.searchsorted(self.stops, times, side="right")

    def overlap(self, begin: Ints, stop: Ints) -> Mask:
        overlaps: Mask = np.append(self.starts, INT64_MAX)[self.following(begin)] < stop
        return overlaps
