"""What the layer's events mean together: devices, queues, and the way from a submit to its dispatches."""

import re
from collections.abc import Mapping, Sequence

import numpy as np
from attrs import evolve

from tracemerge.timeline import (
    MONOTONIC,
    Clock,
    Coded,
    Group,
    Kind,
    Pointer,
    Recorder,
    SliceRole,
    Track,
    arrays,
)
from tracemerge.timeline.arrays import INT64_MIN, Ints, Mask
from tracemerge.timeline.coded import groups
from tracemerge.timeline.model import arguments
from tracemerge.timeline.model.events import column
from tracemerge.timeline.model.tracks import AnyTrack
from tracemerge.timeline.wire import wire
from tracemerge.timeline.wire.perfetto_schema import HOST_CLOCKS, ClockId
from tracemerge.timeline.wording import format_duration, plural

from ..perfetto.clocks import Clocks
from ..perfetto.events import Events
from ..perfetto.trace import Trace
from . import matching
from .queues import RECORD, Devices, Name, Queue, Table, find_queues, title_of, with_same

_CATEGORY = "vksp"
# The arguments to keep as `handle` and `number`.
_GATHERED = {
    **{name: (handle, "dispatchId") for name, handle in matching.MATCHED.items()},
    Name.CREATED: ("device", ""),
    Name.UNTRACKED: ("device", ""),
    Name.IDLE: ("queue", "device"),
    Name.WAIT: ("", "value"),
    Name.REPORT: ("", ""),
    Name.PRINT: ("", ""),
}
_BLOCKING_CALLS = ("vkWaitForFences", "vkWaitSemaphores", "vkQueueWaitIdle", "vkDeviceWaitIdle")
_NOT_TRACKED = "submissions not tracked"
# Which clock the dispatches are really on is known only at the end.
_GPU_CLOCK = Clock("dispatch times")
# Less than this is no suspend, but the error of a snapshot or of the layer's calibration.
_SLACK_NS = 10**6


class Layer:
    def __init__(self, trace: Trace, out: Recorder) -> None:
        self._trace, self._out = trace, out
        self._records: dict[str, list[Table]] = {name: [np.empty(0, RECORD)] for name in (*Name, *_GATHERED)}
        self._events_seen = 0
        self._queue_spots: set[int] = set()
        self._queue_handles: dict[int, int] = {}
        """By the worker's sequence."""
        self._missing: dict[int, str] = {}
        """The function that a diagnostic says the driver lacks, by the event's id."""
        self._last_time = 0
        self._has_gpu_times = False

    def record(self, events: Events) -> None:
        starts = events.category.among([_CATEGORY]) & np.isin(events.kind, (Kind.BEGIN, Kind.INSTANT))
        dispatches = arguments.lookup(events.args, "dispatchId")[0]
        may_be_dispatch = starts & events.raw.has_track & ~events.name.among([Name.RECORDING])
        dispatches = dispatches[may_be_dispatch[dispatches]]
        queue_names = self._queue_names(events, starts)
        on_queue = self._split_queue_tracks(events, np.concatenate([dispatches, queue_names]))
        self._last_time = int(events.time[events.placed & ~on_queue].max(initial=self._last_time))
        on_gpu = on_queue & (events.kind != Kind.INSTANT) & (events.stated_clock == ClockId.BOOTTIME)
        on_gpu &= events.machine == 0
        events.clock[on_gpu], events.time[on_gpu] = len(events.clocks), events.stated_time[on_gpu]
        events.clocks.append(_GPU_CLOCK)
        self._has_gpu_times |= bool(on_gpu.any())
        ids = self._trace.record(events)
        roles = np.array(events.name.map(_role).values, np.uint8).take(events.name.indices)
        roles[dispatches] = SliceRole.COMPUTE
        self._out.role(ids[starts], roles[starts])
        self._gather(Name.DISPATCH, events, ids, dispatches, number="dispatchId")
        self._gather(Name.QUEUE_NAME, events, ids, queue_names)
        for name, keys in _GATHERED.items():
            if len(rows := np.flatnonzero(starts & events.name.among([name]))):
                self._gather(name, events, ids, rows, *keys)
        self._events_seen += len(ids)
        prints = np.flatnonzero(starts & events.name.among([Name.PRINT]))
        printed = arguments.to_rows(events.args.take(arrays.to_arrow(prints)))
        for event, args in zip(ids[prints].tolist(), printed, strict=True):
            if match := re.search(r"'(?:vk)?(\w{1,100})' is missing", str(args.get("message"))):
                self._missing[event] = f"vk{match[1]}"

    def _gather(
        self, name: str, events: Events, ids: Ints, rows: Ints, handle: str = "", number: str = ""
    ) -> None:
        table, args = np.zeros(len(rows), RECORD), events.args.take(arrays.to_arrow(rows))
        table["id"], table["position"] = ids[rows], self._events_seen + rows
        table["sequence"], table["spot"], table["time"] = (
            events.sequence[rows],
            events.spot[rows],
            events.time[rows],
        )
        table["handle"], table["number"] = (arguments.numbers(args, key)[0] for key in (handle, number))
        table["device"] = arguments.numbers(args, "device")[0]
        self._records[name].append(table)

    def _queue_names(self, events: Events, starts: Mask) -> Ints:
        rows = []
        for row in np.flatnonzero(starts & events.raw.has_track & (events.kind == Kind.INSTANT)).tolist():
            if match := re.fullmatch(r"vksp-queue_(\d{1,20})", events.name.values[events.name.indices[row]]):
                self._queue_handles[int(events.sequence[row])] = wire.signed(int(match[1]))
                rows.append(row)
        return np.array(rows, np.int64)

    def _split_queue_tracks(self, events: Events, queue_rows: Ints) -> Mask:
        """Gives each queue a spot of its own, and returns which events are on a queue.

        A track's id comes from the queue's address, which a later queue may get too. But each queue has its
        own worker thread, and so its own sequence. `queue_rows` are events known to be on a queue's track.
        """
        tracks = self._trace.tracks
        self._queue_spots.update(np.unique(events.spot[queue_rows]).tolist())
        on_queue = np.isin(events.spot, list(self._queue_spots))
        rows = np.flatnonzero(on_queue)
        for group in groups(events.spot[rows], events.sequence[rows]):
            own = rows[group]
            spot = tracks.spots[events.spot[own[0]]]._replace(tid=int(events.sequence[own[0]]))
            events.spot[own] = events.stack[own] = tracks.number(spot)
        return on_queue

    def finish(self) -> None:
        tracks = self._trace.tracks
        pids = np.array([tracks.pid_of(spot) or 0 for spot in tracks.spots], np.int64)
        tables = {name: np.concatenate(parts) for name, parts in self._records.items()}
        for table in tables.values():
            table["pid"] = pids[table["spot"]]
        devices = Devices(tables[Name.CREATED])
        queues = find_queues(tables, devices, self._queue_handles)
        for queue in queues.values():
            self._draw_arrows(queue)
        self._mark_untracked(tables, devices)
        self._mark_untimed(tables, devices)
        if self._has_gpu_times:
            clocks = self._trace.session.clocks
            clock = _dispatch_clock(list(queues.values()), tables[Name.RECORDING], clocks, self._out)
            self._out.rebind(_GPU_CLOCK, clock)
        special: dict[int, AnyTrack] = {spot: queue.track for spot, queue in queues.items()}
        self._trace.finish(special)
        if self._trace.is_whole and len(tables[Name.CREATED]):
            self._state_calls(tables, list(queues.values()))

    def _draw_arrows(self, queue: Queue) -> None:
        at, found = queue.submit_of_each_dispatch()
        self._out.link(queue.submits["id"][at[found]], queue.dispatches["id"][found])
        if unmatched := np.count_nonzero(~found):
            reason = queue.miscount() or "the layer's wait for their submit is not in the trace"
            self._out.warn(
                f"{queue.title}: {unmatched:,} dispatches have no arrow from their submit: {reason}"
            )

    def _mark_untracked(self, tables: Mapping[str, Table], devices: Devices) -> None:
        for mark in tables[Name.UNTRACKED]:
            begin, handle = int(mark["time"]), int(mark["handle"])
            created = devices.find(int(mark["pid"]), handle, begin)
            prints = with_same(tables[Name.PRINT], mark, "sequence")
            own = prints["id"][(prints["time"] >= created.time) & (prints["time"] <= begin)].tolist()
            missing = ", ".join(
                dict.fromkeys(self._missing[event] for event in own if event in self._missing)
            )
            reason = f"the driver lacks {missing or 'a function that the layer needs'}"
            device = evolve(created.device, name=_NOT_TRACKED)
            track = Track(device, _NOT_TRACKED.capitalize())
            self._out.declare(track)
            args = {"VkDevice": Pointer(handle % 2**64), "missing": missing or "unknown"}
            clock, end = self._trace.session.clocks.main, max(begin, self._last_time)
            self._out.loss(clock, track, f"{_NOT_TRACKED}: {reason}", begin, end, None, args=args)
            self._out.warn(f"{title_of(device)}: {_NOT_TRACKED}, so its GPU work is not shown: {reason}")

    def _mark_untimed(self, tables: Mapping[str, Table], devices: Devices) -> None:
        """Reports the calls of vkCmdDispatch on a tracked device that have no slice on a queue."""
        recordings, timed, untracked = (
            tables[name] for name in (Name.RECORDING, Name.DISPATCH, Name.UNTRACKED)
        )
        for own in map(recordings.take, groups(recordings["pid"], recordings["device"])):
            first = own[own["time"].argmin()]
            if first["device"] in with_same(untracked, first, "pid")["device"]:
                continue
            count = int(np.count_nonzero(~np.isin(own["number"], with_same(timed, first, "pid")["number"])))
            device = devices.find(int(first["pid"]), int(first["device"]), int(first["time"])).device
            dispatches = f"{title_of(device)}: {plural(len(own), 'dispatch was', 'dispatches were')} recorded"
            if count == len(own):
                cause = "the program probably submits with vkQueueSubmit2, which the layer does not see"
                if (with_same(tables[Name.SUBMIT], first, "pid")["time"] > first["time"]).any():
                    cause = f"the trace ended before they ran, or lost their times, or {cause}"
                self._out.warn(f"{dispatches} and none was timed: {cause}")
                clock, track = self._trace.session.clocks.main, Track(device, "Not timed")
                self._out.loss(clock, track, "first dispatch without a time", int(first["time"]), None, count)
            elif count:
                self._out.note(
                    f"{dispatches} and {count:,} not timed: the trace ended before they were submitted, or "
                    "they were submitted with vkQueueSubmit2, which the layer does not see"
                )

    def _state_calls(self, tables: Mapping[str, Table], queues: list[Queue]) -> None:
        clock = self._trace.session.clocks.main
        for name in matching.MATCHED:
            if len(own := tables[name]):
                keys = matching.keys_of(own["handle"], own["time"])
                ends = column(self._out.take(own["id"], ("end",)), "end")
                tracks = _queue_tracks(own, queues) if name == Name.SUBMIT else None
                matching.state_slices(self._out, name, keys, clock, own["time"], ends, tracks)


def _role(name: str) -> SliceRole:
    """A name like `vkCreateShaderModule-compile` marks a part of a call, and is no call itself."""
    if name in _BLOCKING_CALLS:
        return SliceRole.SYNC
    if re.fullmatch(r"vk[A-Z]\w*", name):
        return SliceRole.CALL
    return SliceRole.LOG if name == Name.PRINT else SliceRole.UNSTATED


def _queue_tracks(submits: Table, queues: list[Queue]) -> Coded[AnyTrack]:
    codes = np.full(len(submits), len(queues))
    for code, queue in enumerate(queues):
        codes[np.isin(submits["id"], queue.submits["id"])] = code
    return Coded([*(queue.track for queue in queues), Group()], codes)


def _dispatch_clock(queues: Sequence[Queue], recordings: Table, clocks: Clocks, out: Recorder) -> Clock:
    """The clock that dispatches are really timed by. `recordings` are the calls of vkCmdDispatch.

    The layer reads MONOTONIC and labels it BOOTTIME. The two differ by all the time that the machine has
    spent suspended. A later version may mend that, so the label is overruled only where cause and effect
    demand it.
    """
    labelled = clocks.main if clocks.primary == ClockId.BOOTTIME else HOST_CLOCKS[ClockId.BOOTTIME]
    if not queues or not (clocks.relates(0, ClockId.MONOTONIC) and clocks.relates(0, ClockId.BOOTTIME)):
        return labelled
    ticks = np.concatenate([queue.dispatches["time"] for queue in queues])
    as_labelled, as_read = (
        clocks.convert(0, clock, ticks)[1] for clock in (ClockId.BOOTTIME, ClockId.MONOTONIC)
    )
    suspended = int((as_read - as_labelled).max(initial=0))
    if suspended < _SLACK_NS:
        return labelled
    earliest = np.concatenate([_earliest(queue, recordings) for queue in queues])
    latest = np.concatenate([queue.report_times() for queue in queues])
    wrong_as_labelled, wrong_as_read = (
        np.count_nonzero((times + _SLACK_NS // 2 < earliest) | (times - _SLACK_NS // 2 > latest))
        for times in (as_labelled, as_read)
    )
    length = format_duration(suspended)
    if wrong_as_read < wrong_as_labelled:
        out.warn(
            f"moved {len(ticks):,} dispatches {length} later: the layer timed them by MONOTONIC"
            " and labelled that BOOTTIME, which is ahead by the time that the machine was suspended"
        )
        return MONOTONIC
    if wrong_as_read == wrong_as_labelled:
        out.warn(f"dispatches may be shown {length} early, after a suspend; no call in the trace can tell")
    return labelled


def _earliest(queue: Queue, recordings: Table) -> Ints:
    """No dispatch begins before it was recorded, or before it was submitted."""
    earliest = np.full(len(queue.dispatches), INT64_MIN)
    own = recordings[np.isin(recordings["pid"], queue.dispatches["pid"][:1])]
    own = own[np.argsort(own["number"], kind="stable")]
    at, found = arrays.find(own["number"], queue.dispatches["number"])
    earliest[found] = own["time"][at[found]]
    at, found = queue.submit_of_each_dispatch()
    earliest[found] = queue.submits["time"][at[found]]
    return earliest
