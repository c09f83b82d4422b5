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
                edges = _edges(own, table)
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


def _edges(rows: Rows, table: Correlated) -> Ints:
    """For the rows of one process: the positions of the causes, and those of their effects."""
    calls, work = np.flatnonzero(rows.kind > 0), np.flatnonzero(is_work(rows.kind))
    # The driver's call may have the id of the runtime's call around it.
    calls = calls[arrays.run_starts(rows.id[calls])]
    copying = np.isin(rows.kind[calls], (Call.ASYNC_COPY, Call.BLOCKING_COPY))
    found = [_of_copies(rows, calls[copying], work), *_of_syncs(rows, calls[~copying], work, table)]
    causes, effects = edges = np.hstack(found)
    deadline = np.where(rows.kind[effects] > 0, rows.end[effects], rows.begin[effects])
    reached = np.where(rows.kind[effects] >= Call.EVENT_SYNC, rows.begin[causes], rows.end[causes])
    kept = np.flatnonzero((causes != NONE) & (effects != NONE) & (reached <= deadline))
    return edges[:, kept[distinct(causes[kept], effects[kept])[0]]]


def _of_copies(rows: Rows, calls: Ints, work: Ints) -> tuple[Ints, Ints]:
    at, is_copy = arrays.find(rows.id[calls], rows.id[work])
    copies, calls = work[is_copy], calls[at[is_copy]]
    blocks = (rows.kind[calls] == Call.BLOCKING_COPY) | (rows.kind[copies] == BLOCKING_WORK)
    return copies[blocks], calls[blocks]


def _of_syncs(rows: Rows, calls: Ints, all_work: Ints, table: Correlated) -> Iterator[tuple[Ints, Ints]]:
    """Goes through the streams, and looks among each one's work for what the calls meant."""
    ids, kind, process = rows.id[calls], rows.kind[calls], rows.process[0]
    records = np.flatnonzero(rows.kind == SYNC_RECORD)
    at, has_record = arrays.find(rows.id[records], ids)
    stream, event_stream, event_id = (
        np.where(has_record, np.append(column[records], NONE)[at], NONE)
        for column in (rows.stream, rows.awaited_stream, rows.awaited_id)
    )
    devices = Coded.from_list([(owner, device) for owner, (device, _) in table.streams])
    used = [number for number, (owner, _) in enumerate(devices.values) if owner == process]
    device = np.where(has_record, devices.indices[stream], used[0] if len(used) == 1 else NONE)
    is_stream_wait = (kind == Call.STREAM_WAIT) & (event_id > 0) & (stream != event_stream)
    is_stream_wait &= ~table.is_captured(process, rows.begin[calls])
    is_event_sync = (kind == Call.EVENT_SYNC) & (event_id > 0)
    is_stream_sync = (kind == Call.STREAM_SYNC) & has_record
    is_device_sync = (kind == Call.DEVICE_SYNC) & (device != NONE)
    causes, effects = np.full(len(calls), NONE), np.where(is_stream_wait, NONE, calls)
    streams = [all_work[own] for own in groups(rows.stream[all_work])] if len(calls) else []
    for work in streams:
        # A search that falls off either end finds `NONE`.
        number, launched, found = rows.stream[work[0]], rows.id[work], np.append(work, NONE)
        own = (is_stream_wait | is_event_sync) & (event_stream == number)
        causes[own] = found[np.searchsorted(launched, event_id[own]) - 1]
        own = is_stream_wait & (stream == number)
        effects[own] = found[np.searchsorted(launched, ids[own], side="right")]
        own = is_stream_sync & (stream == number)
        causes[own] = found[np.searchsorted(launched, ids[own]) - 1]
        own = is_device_sync & (device == devices.indices[number])
        last = found[np.searchsorted(launched, ids[own]) - 1]
        is_new = arrays.run_starts(last)
        yield last[is_new], calls[own][is_new]
    yield causes, effects
    is_explained = is_event_sync | is_stream_sync | is_device_sync
    yield _of_only_busy_stream(rows, calls[(kind >= Call.EVENT_SYNC) & ~is_explained], streams)


def _of_only_busy_stream(rows: Rows, calls: Ints, streams: list[Ints]) -> tuple[Ints, Ints]:
    """The last work that ended during each call, if no other stream's work did."""
    causes, busy_streams = np.full(len(calls), NONE), np.zeros(len(calls), np.int64)
    for work in streams if len(calls) else ():
        launched = np.searchsorted(rows.id[work], rows.id[calls])
        ends = np.maximum.accumulate(rows.end[work])
        ended = np.minimum(launched, np.searchsorted(ends, rows.end[calls], side="right"))
        is_busy = (ended > 0) & (ends[ended - 1] > rows.begin[calls])
        busy_streams += is_busy
        # If the stream still had work when the call returned, the call can only have meant an event.
        is_cause = is_busy & ((ended == launched) | (rows.kind[calls] == Call.EVENT_SYNC))
        causes[is_cause] = work[ended[is_cause] - 1]
    return np.where(busy_streams == 1, causes, NONE), calls
