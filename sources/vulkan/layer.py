"""What the layer's events mean together: devices, queues, and the way from a submit to its dispatches."""

import re
from collections import Counter, defaultdict

import numpy as np
from attrs import evolve

from tracemerge.timeline import Clock, Coded, Device, Group, Kind, Pointer, Recorder, Track, arguments, arrays
from tracemerge.timeline.arrays import INT64_MAX, Ints, Mask
from tracemerge.timeline.tracks import AnyTrack

from ..perfetto import grouping
from ..perfetto.events import Events, recorded_column
from ..perfetto.schema import ClockId
from ..perfetto.trace import Trace
from . import gpu_clock, matching
from .devices import Created, Devices
from .queues import Queue
from .records import Records, Table

_CATEGORY = "vksp"
_SUBMIT, _RECORDING = "vkQueueSubmit", "vkCmdDispatch"
_CREATED, _UNTRACKED, _PRINT = "vkCreateDevice-enabled", "vkCreateDevice-submissions-not-tracked", "PRINT"
_IDLE, _WAIT, _REPORT = "vksp_wait", "vkWaitSemaphores", "GenerateTraces"
_DISPATCH, _QUEUE_NAME = "(dispatch)", "(queue name)"
# The arguments to keep as `handle` and `number`.
_GATHERED = {
    **{name: (handle, "dispatchId") for name, handle in matching.MATCHED.items()},
    _CREATED: ("device", ""),
    _UNTRACKED: ("device", ""),
    _IDLE: ("queue", "device"),
    _WAIT: ("", "value"),
    _REPORT: ("", ""),
    _PRINT: ("", ""),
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
        starts = events.in_category(_CATEGORY) & np.isin(events.kind, (Kind.BEGIN, Kind.INSTANT))
        dispatches = arguments.lookup(events.args, "dispatchId")[0]
        dispatches = dispatches[(starts & events.raw.has_track & ~events.named(_RECORDING))[dispatches]]
        queue_names = self._queue_names(events, starts)
        on_queue = self._split_queue_tracks(events, np.concatenate([dispatches, queue_names]))
        self._last_time = int(events.time[events.placed & ~on_queue].max(initial=self._last_time))
        on_gpu = on_queue & (events.kind != Kind.INSTANT) & (events.stated_clock == ClockId.BOOTTIME)
        on_gpu &= events.sequence >> 32 == 0
        events.clock[on_gpu], events.time[on_gpu] = len(events.clocks), events.stated_time[on_gpu]
        events.clocks.append(_GPU_CLOCK)
        self._has_gpu_times |= bool(on_gpu.any())
        ids = self._trace.record(events)
        self._records.add(_DISPATCH, events, ids, dispatches, number="dispatchId")
        self._records.add(_QUEUE_NAME, events, ids, queue_names)
        for name, keys in _GATHERED.items():
            self._records.add(name, events, ids, np.flatnonzero(starts & events.named(name)), *keys)
        self._records.events_seen += len(ids)
        prints = np.flatnonzero(starts & events.named(_PRINT))
        for event, args in zip(
            ids[prints].tolist(), arguments.to_rows(events.args.take(arrays.to_arrow(prints))), strict=True
        ):
            if match := re.search(r"'(?:vk)?(\w{1,100})' is missing", str(args.get("message"))):
                self._missing[event] = f"vk{match[1]}"

    def _queue_names(self, events: Events, starts: Mask) -> Ints:
        rows = []
        for row in np.flatnonzero(starts & events.raw.has_track & (events.kind == Kind.INSTANT)).tolist():
            if match := re.fullmatch(r"vksp-queue_(\d{1,20})", events.name.values[events.name.indices[row]]):
                self._queue_handles[int(events.sequence[row])] = (int(match[1]) + 2**63) % 2**64 - 2**63
                rows.append(row)
        return np.array(rows, np.int64)

    def _split_queue_tracks(self, events: Events, telling_rows: Ints) -> Mask:
        """A track's id comes from the queue's address, which a later queue may get. Its worker is its own."""
        tracks = self._trace.tracks
        self._queue_spots.update(np.unique(events.spot[telling_rows]).tolist())
        on_queue = np.isin(events.spot, list(self._queue_spots))
        rows = np.flatnonzero(on_queue)
        for group in grouping.groups(events.spot[rows], events.sequence[rows]):
            own = rows[group]
            spot = tracks.spots[events.spot[own[0]]]._replace(tid=int(events.sequence[own[0]]))
            events.spot[own] = events.stack[own] = tracks.number(spot)
        return on_queue

    def finish(self) -> None:
        tracks = self._trace.tracks
        tables = self._records.close(np.array([tracks.pid_of(spot) or 0 for spot in tracks.spots], np.int64))
        devices = Devices(tables[_CREATED])
        queues = self._queues(tables, devices)
        for queue in queues.values():
            self._link(queue)
        self._mark_untracked(tables, devices)
        if self._has_gpu_times:
            clocks = self._trace.session.clocks
            self._out.rebind(
                _GPU_CLOCK, gpu_clock.true_clock(list(queues.values()), tables[_RECORDING], clocks, self._out)
            )
        special: dict[int, AnyTrack] = {spot: queue.track for spot, queue in queues.items()}
        self._trace.finish(special)
        if self._trace.is_whole and len(tables[_CREATED]):
            self._state_calls(tables, list(queues.values()))

    def _queues(self, tables: defaultdict[str, Table], devices: Devices) -> dict[int, Queue]:
        """By the spot of each one's track."""
        on_tracks = np.concatenate([tables[_QUEUE_NAME], tables[_DISPATCH]])
        of_workers = np.concatenate([tables[name] for name in (_QUEUE_NAME, _IDLE, _WAIT, _REPORT)])
        workers: list[tuple[Table, int | None, Created, int]] = []
        for first in on_tracks[grouping.distinct(on_tracks["spot"])[0]]:
            idle, times = _of(tables[_IDLE], first, "sequence"), _of(of_workers, first, "sequence")["time"]
            handle = int(idle["handle"][0]) if len(idle) else self._queue_handles.get(int(first["sequence"]))
            device = int(idle["number"][0]) if len(idle) else None
            created = devices.find(int(first["pid"]), device, int(times.min(initial=INT64_MAX)))
            workers.append((first, handle, created, int(times.max(initial=0))))
        queues, counts = {}, Counter[Device]()
        for first, handle, created, last_heard in sorted(workers, key=lambda worker: int(worker[0]["time"])):
            heirs = [
                c.time
                for f, h, c, _ in workers
                if (f["pid"], h) == (first["pid"], handle) and c.time > created.time
            ]
            submits = _of(tables[_SUBMIT], first, "pid")
            submits = submits[
                (submits["handle"] == handle)
                & (submits["time"] >= created.time)
                & (submits["time"] < min(heirs, default=INT64_MAX))
            ]
            name = f"Queue {counts[created.device]}"
            counts[created.device] += 1
            queues[int(first["spot"])] = Queue(
                Track(
                    created.device, name, description="" if handle is None else f"VkQueue {handle % 2**64:#x}"
                ),
                f"{_title(created.device)}, {name.lower()}",
                _of(tables[_DISPATCH], first, "spot"),
                _of(tables[_WAIT], first, "sequence"),
                _of(tables[_REPORT], first, "sequence"),
                submits[np.argsort(submits["time"], kind="stable")],
                last_heard,
            )
        return queues

    def _link(self, queue: Queue) -> None:
        at, found = queue.submit_of_each_dispatch()
        self._out.link(queue.submits["id"][at[found]], queue.dispatches["id"][found])
        if unlinked := np.count_nonzero(~found):
            reason = queue.miscount() or "the layer's wait for their submit is not in the trace"
            self._out.warn(
                f"{queue.title}: {unlinked:,} dispatches have no arrow from their submit: {reason}"
            )

    def _mark_untracked(self, tables: defaultdict[str, Table], devices: Devices) -> None:
        for mark in tables[_UNTRACKED]:
            begin, handle = int(mark["time"]), int(mark["handle"])
            created = devices.find(int(mark["pid"]), handle, begin)
            prints = _of(tables[_PRINT], mark, "sequence")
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
            self._out.warn(f"{_title(device)}: {_NOT_TRACKED}, so its GPU work is not shown: {reason}")

    def _state_calls(self, tables: defaultdict[str, Table], queues: list[Queue]) -> None:
        clock = self._trace.session.clocks.main
        for name in matching.MATCHED:
            if len(own := tables[name]):
                keys, ends = (
                    matching.keys_of(own["handle"], own["time"]),
                    recorded_column(self._out, own["id"], "end"),
                )
                tracks = _queue_tracks(own, queues) if name == _SUBMIT else None
                matching.state_slices(self._out, name, keys, clock, own["time"], ends, tracks)


def _queue_tracks(submits: Table, queues: list[Queue]) -> Coded[AnyTrack]:
    codes = np.full(len(submits), len(queues))
    for code, queue in enumerate(queues):
        codes[np.isin(submits["id"], queue.submits["id"])] = code
    return Coded([*(queue.track for queue in queues), Group()], codes)


def _of(table: Table, record: Table, column: str) -> Table:
    """The records that agree with one in a column."""
    chosen: Table = table[table[column] == record[column]]
    return chosen


def _title(device: Device) -> str:
    return f"{device.kind} {'' if device.index is None else device.index}".strip() + f" of {device.scope}"
