"""Finds the devices and queues of a trace, and the submit that each dispatch came from.

Each tracked queue has a worker thread. It waits until the queue's semaphore reaches k, which the k-th submit
signals, and then writes that submit's dispatches with their past times. So the last wait before a dispatch,
in the file, names its submit. Their times do not: several submits may be in flight.
"""

from collections import Counter
from collections.abc import Mapping
from enum import StrEnum
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from tracemerge.timeline import Device
from tracemerge.timeline.arrays import INT64_MAX, INT64_MIN, Ints, Mask
from tracemerge.timeline.coded import distinct

from ..gpu.queues import queue_track
from .matching import DEVICE_KIND

# One of the events that tie a trace together. `handle`, `number` and `device` are its arguments.
_COLUMNS = ("id", "position", "sequence", "spot", "pid", "time", "handle", "number", "device")
RECORD = np.dtype([(name, np.int64) for name in _COLUMNS])
Table: TypeAlias = NDArray[Any]
"""The records of one `Name`, in file order. Their `position` counts the events of the whole file."""


class Name(StrEnum):
    SUBMIT = "vkQueueSubmit"
    RECORDING = "vkCmdDispatch"
    CREATED = "vkCreateDevice-enabled"
    UNTRACKED = "vkCreateDevice-submissions-not-tracked"
    PRINT = "PRINT"

    # What a queue's worker does, in turn.
    IDLE = "vksp_wait"
    WAIT = "vkWaitSemaphores"
    REPORT = "GenerateTraces"

    # These stand for events whose names vary.
    DISPATCH = "(dispatch)"
    QUEUE_NAME = "(queue name)"


def with_same(table: Table, record: Table, column: str) -> Table:
    """The records that have the same value in a column as this one."""
    chosen: Table = table[table[column] == record[column]]
    return chosen


def _by_time(table: Table) -> Table:
    return table[np.argsort(table["time"], kind="stable")]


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
        self.queue_counts = Counter[Device]()
        for creation in _by_time(creations):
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


class Queue:
    def __init__(
        self, first: Table, tables: Mapping[str, Table], devices: Devices, named: int | None
    ) -> None:
        """`first` is the first record on its track, and `named` the handle in that track's name."""
        kinds = Name.IDLE, Name.QUEUE_NAME, Name.WAIT, Name.REPORT
        idle, names, self.waits, self.reports = (with_same(tables[kind], first, "sequence") for kind in kinds)
        self.dispatches = with_same(tables[Name.DISPATCH], first, "spot")
        times = np.concatenate([idle, names, self.waits, self.reports])["time"]
        self._last_heard = int(times.max(initial=0))

        pid = int(first["pid"])
        handle = int(idle["handle"][0]) if len(idle) else named
        device_handle = int(idle["number"][0]) if len(idle) else None
        device, _, self.created = devices.find(pid, device_handle, int(times.min(initial=INT64_MAX)))
        number = devices.queue_counts[device]
        devices.queue_counts[device] += 1
        description = "" if handle is None else f"VkQueue {handle % 2**64:#x}"
        self.track = queue_track(device, number, description=description)
        self.title, self.address = f"{title_of(device)}, queue {number}", (pid, handle)

        submits = with_same(tables[Name.SUBMIT], first, "pid")
        self.submits = _by_time(submits[(submits["handle"] == handle) & (submits["time"] >= self.created)])

    def miscount(self) -> str | None:
        """Why the k-th submit in the trace may not be the queue's k-th."""
        waited_for = int(self.waits["number"].max(initial=0))
        # A recording that stops mid-run may end with submits that the worker never heard of.
        heard_of = np.count_nonzero(self.submits["time"] <= self._last_heard)
        if heard_of != waited_for:
            return f"the trace holds {heard_of:,} submits where the layer counted {waited_for:,}"
        if self.created == INT64_MIN and self.waits["number"].min(initial=INT64_MAX) > 1:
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


def find_queues(
    tables: Mapping[str, Table], devices: Devices, handles: Mapping[int, int]
) -> dict[int, Queue]:
    """By the spot of each one's track. `handles` are those in the tracks' names, by sequence."""
    on_tracks = np.concatenate([tables[Name.QUEUE_NAME], tables[Name.DISPATCH]])
    queues = {
        int(first["spot"]): Queue(first, tables, devices, handles.get(int(first["sequence"])))
        for first in _by_time(on_tracks[distinct(on_tracks["spot"])[0]])
    }
    for queue in queues.values():
        # Once a later device has a queue at the same address, the submits are that queue's.
        creations = (other.created for other in queues.values() if other.address == queue.address)
        until = min((time for time in creations if time > queue.created), default=INT64_MAX)
        queue.submits = queue.submits[queue.submits["time"] < until]
    return queues
