"""Slices as plain columns: all that is needed to decide their lanes."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from tracemerge.timeline import arrays
from tracemerge.timeline.arrays import INT64_MAX, Ints, Mask
from tracemerge.timeline.store.batch_file import joined

from .event_order import event_order

UNFINISHED = INT64_MAX


class Slices(NamedTuple):
    track: Ints
    begin: Ints
    end: Ints
    """`UNFINISHED` if none was recorded."""
    depth: Ints
    """From 1 where the producer stated the nesting, else 0."""
    event: Ints
    """A number by which the caller knows each."""

    @classmethod
    def joined(cls, parts: Sequence["Slices"]) -> "Slices":
        return cls._make(joined(parts))

    @property
    def size(self) -> int:
        return len(self.track)

    def take(self, rows: Ints | Mask | slice) -> "Slices":
        return Slices._make(column[rows] for column in self)

    def by_track(self) -> "Slices":
        """Track by track, each in the order in which the merge will give its events."""
        apart = self.on_one_axis()
        names = ["track", "begin", "end", "depth"]
        batch = pa.record_batch([arrays.to_arrow(getattr(apart, name)) for name in names], names)
        return self.take(event_order(batch))

    def on_one_axis(self) -> "Slices":
        """With times that lay the tracks end to end, so that one comparison serves them all.

        Within a track, times keep their order. An unfinished slice ends after all the others of its track.
        """
        begin, end, is_open = self.begin, self.end, self.end == UNFINISHED
        first = int(begin.min())
        last = int(np.where(is_open, begin, end).max())
        position = self.track.astype(np.int64) - self.track.min()
        if (last - first + 2) * (int(position.max()) + 1) > INT64_MAX:
            times, ranks = np.unique(np.concatenate([begin, end]), return_inverse=True)
            (begin, end), first, last = np.split(ranks, 2), 0, len(times)
        shift = position * (last - first + 2)
        end = np.where(is_open, last - first + 1, end - first)
        return self._replace(begin=begin - first + shift, end=end + shift)

    def stops(self) -> Ints:
        """For slices in order on one axis: the first later row that begins when each is over."""
        stops: Ints = np.maximum(np.searchsorted(self.begin, self.end), np.arange(1, self.size + 1))
        return stops


def open_before(stops: Ints) -> Ints:
    """How many earlier slices are still open when each begins."""
    count = len(stops)
    levels: Ints = np.arange(count) - np.cumsum(np.bincount(stops, minlength=count)[:count])
    return levels
