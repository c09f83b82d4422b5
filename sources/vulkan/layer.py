"""What the layer's events mean together: devices, queues, and the way from a submit to its dispatches."""

import re
from collections import defaultdict

import numpy as np
from attrs import evolve

from tracemerge.timeline import Clock, Coded, Group, Kind, Pointer, Recorder, Track, arrays
from tracemerge.timeline.arrays import Ints, Mask
from tracemerge.timeline.coded import groups
from tracemerge.timeline.model import arguments
from tracemerge.timeline.model.tracks import AnyTrack
from tracemerge.timeline.wire import wire
from tracemerge.timeline.wire.perfetto_schema import ClockId

from ..perfetto.events import Events, recorded_column
from ..perfetto.trace import Trace
from . import gpu_clock, matching, names
from .devices import Devices, title_of
from .queues import Queue, find_queues
from .records import Records, Table, agreeing

_CATEGORY = "vksp"
# The arguments to keep as `handle` and `number`.
_GATHERED = {
    **{name: (handle, "dispatchId") for name, handle in matching.MATCHED.items()},
    names.CREATED: ("device", ""),
    names.UNTRACKED: ("device", ""),
    names.IDLE: ("queue", "device"),
    names.WAIT: ("", "value"),
    names.REPORT: ("", ""),
    names.PRINT: ("", ""),
}
_NOT_TRACKED = "submissions not tracked"
# Which clock the dispatches are really on is known only at the end.
_GPU_CLOCK = Clock("dispatch times")


class Layer:
    def __init__(self, trace: Trace, out: Recorder) -> None:
        self._trace, self._out = trace, out
        self._records = Records()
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
        may_be_dispatch = starts & events.raw.has_track & ~events.name.among([names.RECORDING])
        dispatches = dispatches[may_be_dispatch[dispatches]]
        queue_names = self._queue_names(events, starts)
        on_queue = self._split_queue_tracks(events, np.concatenate([dispatches, queue_names]))
        self._last_time = int(events.time[events.placed & ~on_queue].max(initial=self._last_time))
        on_gpu = on_queue & (events.kind != Kind.INSTANT) & (events.stated_clock == ClockId.BOOTTIME)
        on_gpu &= events.sequence >> 32 == 0
        events.clock[on_gpu], events.time[on_gpu] = len(events.clocks), events.stated_time[on_gpu]
        events.clocks.append(_GPU_CLOCK)
        self._has_gpu_times |= bool(on_gpu.any())
        ids = self._trace.record(events)
        self._records.add(names.DISPATCH, events, ids, dispatches, number="dispatchId")
        self._records.add(names.QUEUE_NAME, events, ids, queue_names)
        for name, keys in _GATHERED.items():
            self._records.add(name, events, ids, np.flatnonzero(starts & events.name.among([name])), *keys)
        self._records.events_seen += len(ids)
        prints = np.flatnonzero(starts & events.name.among([names.PRINT]))
        printed = arguments.to_rows(events.args.take(arrays.to_arrow(prints)))
        for event, args in zip(ids[prints].tolist(), printed, strict=True):
            if match := re.search(r"'(?:vk)?(\w{1,100})' is missing", str(args.get("message"))):
                self._missing[event] = f"vk{match[1]}"

    def _queue_names(self, events: Events, starts: Mask) -> Ints:
        rows = []
        for row in np.flatnonzero(starts & events.raw.has_track & (events.kind == Kind.INSTANT)).tolist():
            if match := re.fullmatch(r"vksp-queue_(\d{1,20})", events.name.values[events.name.indices[row]]):
                self._queue_handles[int(events.sequence[row])] = wire.signed(int(match[1]))
                rows.append(row)
        return np.array(rows, np.int64)

    def _split_queue_tracks(self, events: Events, telling_rows: Ints) -> Mask:
        """A track's id comes from the queue's address, which a later queue may get. Its worker is its own."""
        tracks = self._trace.tracks
        self._queue_spots.update(np.unique(events.spot[telling_rows]).tolist())
        on_queue = np.isin(events.spot, list(self._queue_spots))
        rows = np.flatnonzero(on_queue)
        for group in groups(events.spot[rows], events.sequence[rows]):
            own = rows[group]
            spot = tracks.spots[events.spot[own[0]]]._replace(tid=int(events.sequence[own[0]]))
            events.spot[own] = events.stack[own] = tracks.number(spot)
        return on_queue

    def finish(self) -> None:
        tracks = self._trace.tracks
        tables = self._records.close(np.array([tracks.pid_of(spot) or 0 for spot in tracks.spots], np.int64))
        devices = Devices(tables[names.CREATED])
        queues = find_queues(tables, devices, self._queue_handles)
        for queue in queues.values():
            self._draw_arrows(queue)
        self._mark_untracked(tables, devices)
        if self._has_gpu_times:
            clocks = self._trace.session.clocks
            clock = gpu_clock.true_clock(list(queues.values()), tables[names.RECORDING], clocks, self._out)
            self._out.rebind(_GPU_CLOCK, clock)
        special: dict[int, AnyTrack] = {spot: queue.track for spot, queue in queues.items()}
        self._trace.finish(special)
        if self._trace.is_whole and len(tables[names.CREATED]):
            self._state_calls(tables, list(queues.values()))

    def _draw_arrows(self, queue: Queue) -> None:
        at, found = queue.submit_of_each_dispatch()
        self._out.link(queue.submits["id"][at[found]], queue.dispatches["id"][found])
        if unmatched := np.count_nonzero(~found):
            reason = queue.miscount() or "the layer's wait for their submit is not in the trace"
            self._out.warn(
                f"{queue.title}: {unmatched:,} dispatches have no arrow from their submit: {reason}"
            )

    def _mark_untracked(self, tables: defaultdict[str, Table], devices: Devices) -> None:
        for mark in tables[names.UNTRACKED]:
            begin, handle = int(mark["time"]), int(mark["handle"])
            created = devices.find(int(mark["pid"]), handle, begin)
            prints = agreeing(tables[names.PRINT], mark, "sequence")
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

    def _state_calls(self, tables: defaultdict[str, Table], queues: list[Queue]) -> None:
        clock = self._trace.session.clocks.main
        for name in matching.MATCHED:
            if len(own := tables[name]):
                keys = matching.keys_of(own["handle"], own["time"])
                ends = recorded_column(self._out, own["id"], "end")
                tracks = _queue_tracks(own, queues) if name == names.SUBMIT else None
                matching.state_slices(self._out, name, keys, clock, own["time"], ends, tracks)


def _queue_tracks(submits: Table, queues: list[Queue]) -> Coded[AnyTrack]:
    codes = np.full(len(submits), len(queues))
    for code, queue in enumerate(queues):
        codes[np.isin(submits["id"], queue.submits["id"])] = code
    return Coded([*(queue.track for queue in queues), Group()], codes)
