"""A set of times."""

from collections.abc import Iterable

import numpy as np
from attrs import frozen

from tracemerge.timeline import arrays
from tracemerge.timeline.arrays import INT64_MAX, Ints, Mask


@frozen(eq=False)
class Intervals:
    """They are in order and do not touch. Each holds its start but not its stop."""

    starts: Ints
    stops: Ints

    @classmethod
    def covering(cls, starts: Ints, stops: Ints) -> "Intervals":
        order = np.argsort(starts)
        starts, reach = starts[order], np.maximum.accumulate(stops[order])
        is_first = np.ones(len(starts), bool)
        is_first[1:] = starts[1:] > reach[:-1]
        return cls(starts[is_first], reach[np.roll(is_first, -1)])

    @classmethod
    def between(cls, start: int, stop: int) -> "Intervals":
        return cls(np.array([start]), np.array([stop]))

    @classmethod
    def union(cls, several: Iterable["Intervals"]) -> "Intervals":
        parts = [np.stack([each.starts, each.stops]) for each in several]
        return cls.covering(*np.concatenate([np.empty((2, 0), np.int64), *parts], axis=1))

    def __len__(self) -> int:
        return len(self.starts)

    def __and__(self, other: "Intervals") -> "Intervals":
        edges = arrays.sorted_distinct(np.concatenate([self.starts, self.stops, other.starts, other.stops]))
        starts, stops = edges[:-1], edges[1:]
        in_both = self.overlap(starts, stops) & other.overlap(starts, stops)
        return Intervals(starts[in_both], stops[in_both])

    def __invert__(self) -> "Intervals":
        """The rest of the timeline, which has no negative times."""
        return Intervals(np.append(0, self.stops), np.append(self.starts, INT64_MAX))

    @property
    def extent(self) -> tuple[int, int] | None:
        return (int(self.starts[0]), int(self.stops[-1])) if len(self) else None

    @property
    def pairs(self) -> tuple[tuple[int, int], ...]:
        return tuple(zip(self.starts.tolist(), self.stops.tolist(), strict=True))

    def following(self, times: Ints) -> Ints:
        """The first interval that is not over at each time."""
        return np.searchsorted(self.stops, times, side="right")

    def overlap(self, begin: Ints, stop: Ints) -> Mask:
        overlaps: Mask = np.append(self.starts, INT64_MAX)[self.following(begin)] < stop
        return overlaps


NEVER = Intervals.union([])
