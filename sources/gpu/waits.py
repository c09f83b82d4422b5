"""Works out which device work a stream or a blocking call waited for.

A stream runs its work in the order of the launches, and correlation ids count the calls of a process. So
"the last work on this stream before that call" is a search among ids, and needs no timestamps.

| The call | Cause | Effect |
|---|---|---|
| makes a stream wait for an event | the last work before the event's record | the stream's next work |
| waits for an event | the last work before the event's record | the call |
| waits for a stream | the stream's last work | the call |
| waits for a device | the last work of each stream, if it is new since the previous such call | the call |
| copies, and blocks | that copy | the call |

Profilers write which stream or event a call meant in a record of its own, and often leave that out. A
blocking call then gets a cause only if all the work that ended during it is on one stream.

An edge that the timestamps contradict is not stated. But a device's times can be some microseconds off the
host's, so it is enough that the work began before a synchronising call returned.
"""

from typing import NamedTuple

import numpy as np

from tracemerge.timeline import Coded, Recorder, SliceRole, arrays
from tracemerge.timeline.arrays import Ints, Mask
from tracemerge.timeline.coded import distinct, groups
from tracemerge.timeline.store.batch_file import joined

from .calls import Call
from .recorded import Correlation, Recorded, Stream, stream_of

_NONE = -1
# The kinds of rows that are no `Call`.
_WORK, _BLOCKING_WORK, _SYNC_RECORD = -1, -2, -3
# A driver lets a thread get only about a thousand launches ahead of its device.
_REMEMBERED_ROWS = 2**14


class SyncRecords(NamedTuple):
    """What a profiler says about calls that wait. Each record has the correlation id of its call."""

    correlation: Correlation
    stream: Coded[Stream]
    """The stream that the call was given. For other calls only the device in it matters."""
    event_stream: Coded[Stream]
    event_correlation: Ints
    """On which stream, and by which call, the awaited event was recorded. The id is 0 if that is unknown."""


class _Rows(NamedTuple):
    """Work, calls and sync records. Each fills only the columns that it has."""

    id: Ints
    process: Ints
    kind: Ints
    stream: Ints
    event: Ints
    begin: Ints
    end: Ints
    event_stream: Ints
    event_correlation: Ints

    def take(self, rows: Ints | Mask) -> "_Rows":
        return _Rows(*(column[rows] for column in self))


_TYPES = ("i8", "i8", "i1", "i4", "i8", "i8", "i8", "i4", "i8")
"""Of those columns."""


class Waits:
    """Rows may come in any order, and wait on disk."""

    def __init__(self, out: Recorder) -> None:
        self._out, self._rows = out, out.spill()
        self._streams: dict[tuple[int, Stream], int] = {}
        """A number for each stream of each process."""
        self._has_waits = False

    def add_calls(self, calls: Recorded, correlation: Correlation, kinds: Ints) -> None:
        is_capture = (kinds == Call.BEGIN_CAPTURE) | (kinds == Call.END_CAPTURE)
        if len(rows := np.flatnonzero((is_capture | (kinds >= Call.ASYNC_COPY)) & correlation.is_known)):
            _, ids, process, _ = correlation.take(rows).known()
            self._add(ids, process, kinds[rows], _NONE, calls.ids[rows], calls.begin[rows], calls.end[rows])
            self._has_waits = True

    def add_work(self, work: Recorded, correlation: Correlation, blocks_caller: Mask | bool = False) -> None:
        rows, ids, process, _ = correlation.known()
        if len(rows):
            streams = work.stream.take(rows) if work.stream else work.track.take(rows).used().map(stream_of)
            kinds = np.broadcast_to(np.where(blocks_caller, _BLOCKING_WORK, _WORK), len(work))[rows]
            numbers = self._numbers(process, streams)
            self._add(ids, process, kinds, numbers, work.ids[rows], work.begin[rows], work.end[rows])

    def add_records(self, records: SyncRecords) -> None:
        rows, ids, process, _ = records.correlation.known()
        if len(rows):
            own, other = (
                self._numbers(process, s.take(rows)) for s in (records.stream, records.event_stream)
            )
            self._add(ids, process, _SYNC_RECORD, own, _NONE, 0, 0, other, records.event_correlation[rows])

    def _numbers(self, process: Ints, streams: Coded[Stream]) -> Ints:
        keys = Coded.from_columns(process, streams)
        numbers = [self._streams.setdefault(key, len(self._streams)) for key in keys.values]
        return np.array(numbers)[keys.indices]

    def _add(self, *columns: Ints | int) -> None:
        """The columns of `_Rows`, of which the last two may be left out."""
        filled = np.broadcast_arrays(*(*columns, _NONE, _NONE)[: len(_Rows._fields)])
        self._rows.add(*(column.astype(dtype) for column, dtype in zip(filled, _TYPES, strict=True)))

    def finish(self) -> None:
        if not self._has_waits or not self._streams:
            return
        processes = np.array([process for process, _ in self._streams])
        devices = Coded.from_list([(process, device) for process, (device, _) in self._streams]).indices
        earlier: list[_Rows] = []
        for block in self._rows.grouped(lambda columns: _Rows(*columns).id):
            first_new_id = _Rows(*block).id.min()
            rows = _Rows(*joined([*earlier, block]))
            rows = rows.take(np.lexsort((rows.begin, rows.id)))
            for chosen in groups(rows.process):
                own = rows.take(chosen) if len(chosen) < len(rows.id) else rows
                own_devices = np.unique(devices[processes == own.process[0]])
                history = _History(own, devices, own_devices[0] if len(own_devices) == 1 else _NONE)
                causes, effects = history.edges()
                is_new = own.id[effects] >= first_new_id
                causes, effects = causes[is_new], effects[is_new]
                self._out.waits(own.event[causes], own.event[effects])
                self._out.role(own.event[effects[own.kind[effects] == Call.ASYNC_COPY]], SliceRole.SYNC)
            earlier = [_worth_remembering(rows)]


def _worth_remembering(rows: _Rows) -> _Rows:
    """For the next block: the latest rows and, however old, the last of each kind on each stream."""
    is_kept = np.arange(len(rows.id))[::-1] < _REMEMBERED_ROWS
    is_kept[::-1][distinct(rows.stream[::-1], rows.kind[::-1], rows.process[::-1])[0]] = True
    return rows.take(is_kept)


class _History:
    """Some rows of one process, in the order of their ids. Methods take and give positions among them."""

    def __init__(self, rows: _Rows, devices: Ints, only_device: int) -> None:
        """`devices` has a number for the device of each stream."""
        self._rows, self._devices, self._size = rows, devices, len(rows.id)
        self._work = np.flatnonzero((rows.kind == _WORK) | (rows.kind == _BLOCKING_WORK))
        self._by_stream = np.sort(self._keys(rows.stream[self._work], self._work), kind="stable")
        calls, records = np.flatnonzero(rows.kind > 0), np.flatnonzero(rows.kind == _SYNC_RECORD)
        # The driver's call may have the id of the runtime's call around it.
        self._calls = calls[arrays.run_starts(rows.id[calls])]
        self._kind = rows.kind[self._calls]
        at, has_record = arrays.find(rows.id[records], rows.id[self._calls])
        self._stream, self._event_stream, self._event_correlation = (
            np.where(has_record, np.append(column[records], _NONE)[at], _NONE)
            for column in (rows.stream, rows.event_stream, rows.event_correlation)
        )
        self._device = np.where(has_record, devices[self._stream], only_device)

    def edges(self) -> tuple[Ints, Ints]:
        """Each cause and its effect."""
        rows, calls, kind = self._rows, self._calls, self._kind
        knows_event = self._event_correlation > 0
        before_event = self._last_before(self._event_stream, self._event_correlation)
        is_stream_wait = (kind == Call.STREAM_WAIT) & knows_event & ~self._is_captured()
        is_stream_wait &= self._stream != self._event_stream
        is_event_sync = (kind == Call.EVENT_SYNC) & knows_event
        is_stream_sync = (kind == Call.STREAM_SYNC) & (self._stream != _NONE)
        is_device_sync = (kind == Call.DEVICE_SYNC) & (self._device != _NONE)
        is_unexplained = (kind >= Call.EVENT_SYNC) & ~(is_event_sync | is_stream_sync | is_device_sync)
        found = [
            (before_event[is_stream_wait], self._first_after(self._stream, rows.id[calls])[is_stream_wait]),
            (before_event[is_event_sync], calls[is_event_sync]),
            (self._last_before(self._stream, rows.id[calls])[is_stream_sync], calls[is_stream_sync]),
            self._of_devices(calls[is_device_sync], self._device[is_device_sync]),
            self._of_only_busy_stream(calls[is_unexplained]),
            self._of_copies(),
        ]
        causes, effects = map(np.concatenate, zip(*found, strict=True))
        deadline = np.where(rows.kind[effects] > 0, rows.end[effects], rows.begin[effects])
        reached = np.where(rows.kind[effects] >= Call.EVENT_SYNC, rows.begin[causes], rows.end[causes])
        kept = np.flatnonzero((causes != _NONE) & (effects != _NONE) & (reached <= deadline))
        kept = kept[distinct(causes[kept], effects[kept])[0]]
        return causes[kept], effects[kept]

    def _keys(self, streams: Ints | int, rows: Ints) -> Ints:
        """Numbers that sort rows by their stream, and those of one stream by their ids."""
        keys: Ints = np.multiply(streams, self._size, dtype=np.int64) + rows
        return keys

    def _last_before(self, streams: Ints | int, ids: Ints) -> Ints:
        starts = np.searchsorted(self._rows.id, ids)
        return self._work_at(np.searchsorted(self._by_stream, self._keys(streams, starts)) - 1, streams)

    def _first_after(self, streams: Ints, ids: Ints) -> Ints:
        starts = np.searchsorted(self._rows.id, ids, side="right")
        return self._work_at(np.searchsorted(self._by_stream, self._keys(streams, starts)), streams)

    def _work_at(self, at: Ints, streams: Ints | int) -> Ints:
        """The work at these places of `_by_stream`, if it is on these streams."""
        if not len(self._work):
            return np.full(len(at), _NONE)
        stream, row = np.divmod(self._by_stream.take(at, mode="clip"), self._size)
        return np.where((at >= 0) & (at < len(self._work)) & (stream == streams), row, _NONE)

    def _is_captured(self) -> Mask:
        """During the capture of a graph, a wait only adds an edge to that graph."""
        marks = np.flatnonzero((self._kind == Call.BEGIN_CAPTURE) | (self._kind == Call.END_CAPTURE))
        after_begin = np.append(False, self._kind[marks] == Call.BEGIN_CAPTURE)
        captured: Mask = after_begin[np.searchsorted(marks, np.arange(len(self._kind)))]
        return captured

    def _work_of_each_stream(self) -> list[Ints]:
        streams, work = np.divmod(self._by_stream, self._size)
        return np.split(work, np.flatnonzero(arrays.run_starts(streams)))[1:]

    def _of_devices(self, calls: Ints, devices: Ints) -> tuple[Ints, Ints]:
        found = [np.empty((2, 0), np.int64)]
        for work in self._work_of_each_stream() if len(calls) else ():
            stream = int(self._rows.stream[work[0]])
            own = calls[devices == self._devices[stream]]
            last = self._last_before(stream, self._rows.id[own])
            found.append(np.stack([last, own])[:, arrays.run_starts(last)])
        causes, effects = np.concatenate(found, axis=1)
        return causes, effects

    def _of_only_busy_stream(self, calls: Ints) -> tuple[Ints, Ints]:
        """The last work that ended during each call, if no other stream's work did."""
        rows = self._rows
        causes, busy_streams = np.full(len(calls), _NONE), np.zeros(len(calls), np.int64)
        for work in self._work_of_each_stream() if len(calls) else ():
            launched = np.searchsorted(rows.id[work], rows.id[calls])
            ends = np.maximum.accumulate(rows.end[work])
            ended = np.minimum(launched, np.searchsorted(ends, rows.end[calls], side="right"))
            is_busy = (ended > 0) & (ends[ended - 1] > rows.begin[calls])
            busy_streams += is_busy
            # If the stream still had work when the call returned, the call can only have meant an event.
            is_cause = is_busy & ((ended == launched) | (rows.kind[calls] == Call.EVENT_SYNC))
            causes[is_cause] = work[ended[is_cause] - 1]
        return np.where(busy_streams == 1, causes, _NONE), calls

    def _of_copies(self) -> tuple[Ints, Ints]:
        rows = self._rows
        calls = self._calls[(self._kind == Call.ASYNC_COPY) | (self._kind == Call.BLOCKING_COPY)]
        at, is_copy = arrays.find(rows.id[calls], rows.id[self._work])
        copies, calls = self._work[is_copy], calls[at[is_copy]]
        blocks = (rows.kind[calls] == Call.BLOCKING_COPY) | (rows.kind[copies] == _BLOCKING_WORK)
        return copies[blocks], calls[blocks]
