"""The calls and device records that have a correlation id, as one table in the order of those ids.

Each process counts its ids up as it makes its calls, and a stream runs its work in that order. So one sort
brings each call together with its work, and also lines up the work of each stream.
"""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from tracemerge.timeline import Coded, Recorder
from tracemerge.timeline.arrays import Ints, Mask

from .calls import Call
from .recorded import Correlation, Recorded, Stream, stream_of

NONE = -1
# The kinds of rows that are no `Call`. The first three are work. The call of a `BLOCKING_WORK` waits for it.
KERNEL, OTHER_WORK, BLOCKING_WORK, NO_WORK, SYNC_RECORD = -1, -2, -3, -4, -5


class Rows(NamedTuple):
    """A column that a row does not have holds `NONE`."""

    id: Ints
    process: Ints
    thread: Ints
    event: Ints
    begin: Ints
    end: Ints
    awaited_id: Ints
    kind: Ints
    track: Ints
    function: Ints
    stream: Ints
    awaited_stream: Ints

    def take(self, rows: Ints | Mask) -> "Rows":
        rows = np.flatnonzero(rows) if rows.dtype == bool else rows
        return Rows(*(column.take(rows) for column in self))


_NARROW = {"kind": np.int8, **dict.fromkeys(("track", "function", "stream", "awaited_stream"), np.int32)}


def is_work(kinds: Ints) -> Mask:
    return (kinds <= KERNEL) & (kinds >= BLOCKING_WORK)


class Correlated:
    """Rows may come in any order, and wait on disk."""

    def __init__(self, out: Recorder) -> None:
        self._out, self._rows = out, out.spill()
        self.functions: dict[str, int] = {}
        self.streams: dict[tuple[int, Stream], int] = {}
        """The numbers that rows have for the names of calls, and for each stream of each process."""
        self._captures: defaultdict[int, list[tuple[int, bool]]] = defaultdict(list)
        """For each process, when the capture of a graph began or ended, and whether it began."""

    def add_calls(self, calls: Recorded, correlation: Correlation, kinds: Ints) -> None:
        processes = np.broadcast_to(correlation.process, len(calls))
        for row in np.flatnonzero((kinds == Call.BEGIN_CAPTURE) | (kinds == Call.END_CAPTURE)):
            self._captures[processes[row]].append((calls.begin[row], kinds[row] == Call.BEGIN_CAPTURE))
        numbers = [self.functions.setdefault(name, len(self.functions)) for name in calls.name.values]
        self._add_events(calls, correlation, kind=kinds, function=np.take(numbers, calls.name.indices))

    def add_effects(self, effects: Recorded, correlation: Correlation, kinds: Ints) -> None:
        numbers, rows = np.full(len(effects), NONE), np.flatnonzero(is_work(kinds) & correlation.is_known)
        streams = effects.stream or effects.track.used().map(stream_of)
        numbers[rows] = self._stream_numbers(correlation.take(rows), streams.take(rows))
        self._add_events(effects, correlation, kind=kinds, stream=numbers)

    def add_sync_records(
        self, correlation: Correlation, stream: Coded[Stream], awaited_stream: Coded[Stream], awaited_id: Ints
    ) -> None:
        """What a profiler says about calls that wait. Each record has the correlation id of its call.

        `stream` is the one that the call was given; for other calls only its device matters. The last two say
        on which stream, and by which call, the awaited event was recorded. The id is 0 if that is unknown.
        """
        own, awaited = (self._stream_numbers(correlation, each) for each in (stream, awaited_stream))
        self._add(correlation, kind=SYNC_RECORD, stream=own, awaited_stream=awaited, awaited_id=awaited_id)

    def _stream_numbers(self, correlation: Correlation, streams: Coded[Stream]) -> Ints:
        keys = Coded.from_columns(np.broadcast_to(correlation.process, len(correlation.id)), streams)
        numbers = [self.streams.setdefault(key, len(self.streams)) for key in keys.values]
        return np.array(numbers, np.int32)[keys.indices]

    def _add_events(self, events: Recorded, correlation: Correlation, **columns: Ints) -> None:
        tracks = events.track.used().map(self._out.declare)
        track = np.take(tracks.values, tracks.indices)
        self._add(correlation, event=events.ids, begin=events.begin, end=events.end, track=track, **columns)

    def _add(self, correlation: Correlation, **columns: Ints | int) -> None:
        columns |= {"id": correlation.id, "process": correlation.process, "thread": correlation.thread}
        rows = Rows(*(np.empty(len(correlation.id), _NARROW.get(name, np.int64)) for name in Rows._fields))
        for name, column in rows._asdict().items():
            column[:] = columns.get(name, NONE)
        is_known = np.broadcast_to(correlation.is_known, len(rows.id))
        self._rows.add(*(rows if is_known.all() else rows.take(is_known)))

    def sorted_blocks(self) -> Iterator[Rows]:
        """The rows with one id are in one block. A call comes before the calls and the work within it."""
        for rows in map(Rows._make, self._rows.grouped(lambda columns: Rows(*columns).id)):
            yield rows.take(
                np.lexsort((-rows.end, rows.kind < 0, rows.begin, rows.thread, rows.process, rows.id))
            )

    def is_captured(self, process: int, times: Ints) -> Mask:
        """Which calls only add to a graph. The capture's begin or its end may lie outside the trace."""
        marks = sorted(self._captures[process])
        following = np.searchsorted([time for time, _ in marks], times)
        after_begin = np.array([False, *(begins for _, begins in marks)])
        before_end = np.array([*(not begins for _, begins in marks), False])
        captured: Mask = after_begin[following] | before_end[following]
        return captured
