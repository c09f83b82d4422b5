"""Works out which device work a stream or a blocking call waited for, and which kernels ended too late.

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

from collections.abc import Iterable, Iterator

import numpy as np

from tracemerge.timeline import Clock, Coded, Recorder, SliceRole, arrays
from tracemerge.timeline.arrays import Ints, Mask
from tracemerge.timeline.coded import distinct, groups
from tracemerge.timeline.model.clocks import NANOSECONDS_PER_SECOND
from tracemerge.timeline.model.facts import Fact
from tracemerge.timeline.store.batch_file import Columns, joined

from .calls import Call
from .correlated import BLOCKING_WORK, KERNEL, NONE, SYNC_RECORD, Correlated, Rows, is_work

# A driver lets a thread get only about a thousand launches ahead of its device.
_REMEMBERED_ROWS = 2**14
_LATER_LAUNCHES = 3


def is_needed(rows: Rows) -> Mask:
    needed: Mask = is_work(rows.kind) | (rows.kind == SYNC_RECORD) | (rows.kind >= Call.ASYNC_COPY)
    return needed


def state(blocks: Iterable[Columns], table: Correlated, out: Recorder, clock: Clock) -> None:
    """`blocks` are the needed rows of the table, in its order."""
    earlier: list[Rows] = []
    for block in blocks:
        rows, first_new_id = Rows(*joined([*earlier, block])), Rows(*block).id[0]
        for chosen in groups(rows.process):
            own = rows.take(chosen) if len(chosen) < len(rows.id) else rows
            if table.streams and (own.kind > 0).any():
                edges = _History(own, table).edges()
                causes, effects = edges[:, own.id[edges[1]] >= first_new_id]
                out.waits(own.event[causes], own.event[effects])
                out.role(own.event[effects[own.kind[effects] == Call.ASYNC_COPY]], SliceRole.SYNC)
        _state_overruns(rows, first_new_id, out, float(NANOSECONDS_PER_SECOND / clock.hz))
        earlier = [_worth_remembering(rows)]


def _state_overruns(rows: Rows, first_new_id: int, out: Recorder, tick_ns: float) -> None:
    """Finds kernels whose recorded end cannot be true, as when a profiler has read a stale timestamp.

    The next kernel may start a little early, and a short one may even finish first. But a kernel that is
    still running when several later launches have come and gone has worked only up to the start of the next.
    """
    kernels = np.flatnonzero(rows.kind == KERNEL)
    for own in map(kernels.take, groups(rows.stream[kernels])):
        ids, begin, end = rows.id[own], rows.begin[own], rows.end[own]
        found = np.flatnonzero(ids[_LATER_LAUNCHES:] >= first_new_id)
        for step in range(1, _LATER_LAUNCHES + 1):
            later = found + step
            # The kernels of one graph share an id, and may well run side by side.
            follows = (ids[later] > ids[later - 1]) & (begin[later] >= begin[later - 1])
            found = found[follows & (end[later] < end[found])]
        lengths = np.rint((begin[found + 1] - begin[found]) * tick_ns).astype(np.int64)
        out.facts(rows.event[own[found]], Fact.WORK_NS.of(lengths))


def _worth_remembering(rows: Rows) -> Rows:
    """For the next block: the latest rows and, however old, the last of each kind on each stream."""
    is_kept = np.arange(len(rows.id))[::-1] < _REMEMBERED_ROWS
    is_kept[::-1][distinct(rows.stream[::-1], rows.kind[::-1], rows.process[::-1])[0]] = True
    return rows.take(is_kept)


class _History:
    """Some rows of one process, in the order of their ids. Methods take and give positions among them."""

    def __init__(self, rows: Rows, table: Correlated) -> None:
        self._rows, self._size, self._work = rows, len(rows.id), np.flatnonzero(is_work(rows.kind))
        self._by_stream = np.sort(self._keys(rows.stream[self._work], self._work), kind="stable")
        calls, records = np.flatnonzero(rows.kind > 0), np.flatnonzero(rows.kind == SYNC_RECORD)
        # The driver's call may have the id of the runtime's call around it.
        self._calls = calls[arrays.run_starts(rows.id[calls])]
        self._kind = rows.kind[self._calls]
        at, has_record = arrays.find(rows.id[records], rows.id[self._calls])
        self._stream, self._event_stream, self._event_id = (
            np.where(has_record, np.append(column[records], NONE)[at], NONE)
            for column in (rows.stream, rows.awaited_stream, rows.awaited_id)
        )
        self._is_captured = table.is_captured(rows.process[0], rows.begin[self._calls])
        devices = Coded.from_list([(process, device) for process, (device, _) in table.streams])
        self._device_of_stream = devices.indices
        own = [number for number, (process, _) in enumerate(devices.values) if process == rows.process[0]]
        self._device = np.where(has_record, devices.indices[self._stream], own[0] if len(own) == 1 else NONE)

    def edges(self) -> Ints:
        """A row of causes, and a row of their effects."""
        rows, calls, kind = self._rows, self._calls, self._kind
        knows_event = self._event_id > 0
        before_event = self._last_before(self._event_stream, self._event_id)
        is_stream_wait = (kind == Call.STREAM_WAIT) & knows_event & ~self._is_captured
        is_stream_wait &= self._stream != self._event_stream
        is_event_sync = (kind == Call.EVENT_SYNC) & knows_event
        is_stream_sync = (kind == Call.STREAM_SYNC) & (self._stream != NONE)
        is_device_sync = (kind == Call.DEVICE_SYNC) & (self._device != NONE)
        is_unexplained = (kind >= Call.EVENT_SYNC) & ~(is_event_sync | is_stream_sync | is_device_sync)
        found = [
            (before_event[is_stream_wait], self._first_after(self._stream, rows.id[calls])[is_stream_wait]),
            (before_event[is_event_sync], calls[is_event_sync]),
            (self._last_before(self._stream, rows.id[calls])[is_stream_sync], calls[is_stream_sync]),
            *self._of_devices(calls[is_device_sync], self._device[is_device_sync]),
            self._of_only_busy_stream(calls[is_unexplained]),
            self._of_copies(),
        ]
        causes, effects = edges = np.hstack(found)
        deadline = np.where(rows.kind[effects] > 0, rows.end[effects], rows.begin[effects])
        reached = np.where(rows.kind[effects] >= Call.EVENT_SYNC, rows.begin[causes], rows.end[causes])
        kept = np.flatnonzero((causes != NONE) & (effects != NONE) & (reached <= deadline))
        return edges[:, kept[distinct(causes[kept], effects[kept])[0]]]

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
            return np.full(len(at), NONE)
        stream, row = np.divmod(self._by_stream.take(at, mode="clip"), self._size)
        return np.where((at >= 0) & (at < len(self._work)) & (stream == streams), row, NONE)

    def _work_of_each_stream(self) -> list[Ints]:
        streams, work = np.divmod(self._by_stream, self._size)
        return np.split(work, np.flatnonzero(arrays.run_starts(streams)))[1:]

    def _of_devices(self, calls: Ints, devices: Ints) -> Iterator[tuple[Ints, Ints]]:
        for work in self._work_of_each_stream() if len(calls) else ():
            stream = int(self._rows.stream[work[0]])
            own = calls[devices == self._device_of_stream[stream]]
            last = self._last_before(stream, self._rows.id[own])
            is_new = arrays.run_starts(last)
            yield last[is_new], own[is_new]

    def _of_only_busy_stream(self, calls: Ints) -> tuple[Ints, Ints]:
        """The last work that ended during each call, if no other stream's work did."""
        rows = self._rows
        causes, busy_streams = np.full(len(calls), NONE), np.zeros(len(calls), np.int64)
        for work in self._work_of_each_stream() if len(calls) else ():
            launched = np.searchsorted(rows.id[work], rows.id[calls])
            ends = np.maximum.accumulate(rows.end[work])
            ended = np.minimum(launched, np.searchsorted(ends, rows.end[calls], side="right"))
            is_busy = (ended > 0) & (ends[ended - 1] > rows.begin[calls])
            busy_streams += is_busy
            # If the stream still had work when the call returned, the call can only have meant an event.
            is_cause = is_busy & ((ended == launched) | (rows.kind[calls] == Call.EVENT_SYNC))
            causes[is_cause] = work[ended[is_cause] - 1]
        return np.where(busy_streams == 1, causes, NONE), calls

    def _of_copies(self) -> tuple[Ints, Ints]:
        rows = self._rows
        calls = self._calls[(self._kind == Call.ASYNC_COPY) | (self._kind == Call.BLOCKING_COPY)]
        at, is_copy = arrays.find(rows.id[calls], rows.id[self._work])
        copies, calls = self._work[is_copy], calls[at[is_copy]]
        blocks = (rows.kind[calls] == Call.BLOCKING_COPY) | (rows.kind[copies] == BLOCKING_WORK)
        return copies[blocks], calls[blocks]
