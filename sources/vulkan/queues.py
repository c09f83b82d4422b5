"""Finds the devices and queues of a trace, and the submit that each dispatch came from.

Each tracked queue has a worker thread. It waits until the queue's semaphore reaches k, which the k-th submit
signals, and then writes that submit's dispatches with their past times. So the last wait before a dispatch,
in the file, names its submit. Their times do not: several submits may be in flight.
"""

from collections import Counter
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from attrs import frozen

from tracemerge.timeline import Device, Track
from tracemerge.timeline.arrays import INT64_MAX, INT64_MIN, Ints, Mask
from tracemerge.timeline.coded import distinct

from ..gpu.queues import queue_track
from .matching import DEVICE_KIND
from .records import Name, Table, with_same


class Created(NamedTuple):
    device: Device
    handle: int | None
    time: int
    """INT64_MIN if the trace began after the device was created."""


class Devices:
    """Numbers the logical devices of each process in the order of their creation.

    A handle is an address, so it may stand for another device once the first is destroyed.
    """

    def __init__(self, creations: Table) -> None:
        self._by_process: dict[int, list[Created]] = {}
        for creation in creations[np.argsort(creations["time"], kind="stable")]:
            self._add(int(creation["pid"]), int(creation["handle"]), int(creation["time"]))

    def find(self, pid: int, handle: int | None, time: int) -> Created:
        known = self._by_process.get(pid, [])
        alive = [created for created in known if created.handle == handle and created.time <= time]
        return max(alive, key=lambda created: created.time) if alive else self._add(pid, handle, INT64_MIN)

    def _add(self, pid: int, handle: int | None, time: int) -> Created:
        known = self._by_process.setdefault(pid, [])
        device = Device(DEVICE_KIND, scope=f"pid {pid}")
        if handle is not None:
            device = Device(
                DEVICE_KIND, len(known), scope=f"pid {pid}", description=f"VkDevice {handle % 2**64:#x}"
            )
        known.append(Created(device, handle, time))
        return known[-1]


def title_of(device: Device) -> str:
    number = "" if device.index is None else f" {device.index}"
    return f"{device.kind}{number} of {device.scope}"


@frozen(eq=False)
class Queue:
    track: Track
    title: str
    dispatches: Table
    waits: Table
    reports: Table
    """The slices in which the worker wrote dispatches."""
    submits: Table
    """In time order."""
    last_heard: int
    """When the worker last did anything."""
    saw_creation: bool

    def miscount(self) -> str | None:
        """Why the k-th submit in the trace may not be the queue's k-th."""
        waited_for = int(self.waits["number"].max(initial=0))
        # A recording that stops mid-run may end with submits that the worker never heard of.
        heard_of = np.count_nonzero(self.submits["time"] <= self.last_heard)
        if heard_of != waited_for:
            return f"the trace holds {heard_of:,} submits where the layer counted {waited_for:,}"
        if not self.saw_creation and self.waits["number"].min(initial=INT64_MAX) > 1:
            return "the trace begins after the queue's first submit"
        return None

    def submit_of_each_dispatch(self) -> tuple[Ints, Mask]:
        """Its position in `submits`, and whether that is known."""
        counts, _ = self._last_before(self.waits, "number")
        return counts - 1, (counts >= 1) & (counts <= len(self.submits)) & (self.miscount() is None)

    def report_times(self) -> Ints:
        """For each dispatch, a moment by which it was over."""
        times, found = self._last_before(self.reports, "time")
        return np.where(found, times, INT64_MAX)

    def _last_before(self, records: Table, name: str) -> tuple[Ints, Mask]:
        following = np.searchsorted(records["position"], self.dispatches["position"])
        return np.concatenate([[0], records[name]])[following], following > 0


class _Worker(NamedTuple):
    first: Table
    """Its first record on the queue's track."""
    queue_handle: int | None
    created: Created
    last_heard: int


def find_queues(
    tables: Mapping[str, Table], devices: Devices, handles: Mapping[int, int]
) -> dict[int, Queue]:
    """By the spot of each one's track. `handles` are those in the tracks' names, by sequence."""
    on_tracks = np.concatenate([tables[Name.QUEUE_NAME], tables[Name.DISPATCH]])
    firsts = on_tracks[distinct(on_tracks["spot"])[0]]
    workers = [
        _worker(first, tables, devices, handles)
        for first in firsts[np.argsort(firsts["time"], kind="stable")]
    ]
    queues, counts = {}, Counter[Device]()
    for worker in workers:
        first, handle, device = worker.first, worker.queue_handle, worker.created.device
        number = counts[device]
        counts[device] += 1
        description = "" if handle is None else f"VkQueue {handle % 2**64:#x}"
        queues[int(first["spot"])] = Queue(
            queue_track(device, number, description=description),
            f"{title_of(device)}, queue {number}",
            dispatches=with_same(tables[Name.DISPATCH], first, "spot"),
            waits=with_same(tables[Name.WAIT], first, "sequence"),
            reports=with_same(tables[Name.REPORT], first, "sequence"),
            submits=_submits(with_same(tables[Name.SUBMIT], first, "pid"), worker, workers),
            last_heard=worker.last_heard,
            saw_creation=worker.created.time > INT64_MIN,
        )
    return queues


def _worker(
    first: Table, tables: Mapping[str, Table], devices: Devices, handles: Mapping[int, int]
) -> _Worker:
    own = [
        with_same(tables[name], first, "sequence")
        for name in (Name.IDLE, Name.QUEUE_NAME, Name.WAIT, Name.REPORT)
    ]
    idle, times = own[0], np.concatenate(own)["time"]
    queue = int(idle["handle"][0]) if len(idle) else handles.get(int(first["sequence"]))
    device = int(idle["number"][0]) if len(idle) else None
    created = devices.find(int(first["pid"]), device, int(times.min(initial=INT64_MAX)))
    return _Worker(first, queue, created, int(times.max(initial=0)))


def _submits(of_process: Table, worker: _Worker, workers: list[_Worker]) -> Table:
    """Those on the queue's handle, from its device's creation until a later device has a queue there."""
    address, since = (worker.first["pid"], worker.queue_handle), worker.created.time
    creations = [
        other.created.time for other in workers if (other.first["pid"], other.queue_handle) == address
    ]
    until = min((time for time in creations if time > since), default=INT64_MAX)
    own = of_process[of_process["handle"] == worker.queue_handle]
    own = own[(own["time"] >= since) & (own["time"] < until)]
    in_order: Table = own[np.argsort(own["time"], kind="stable")]
    return in_order
