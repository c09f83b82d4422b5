"""Logical devices. A handle is an address, so it may stand for another device after a destroy."""

from typing import NamedTuple

import numpy as np

from tracemerge.timeline import Device
from tracemerge.timeline.arrays import INT64_MIN

from .matching import DEVICE_KIND
from .records import Table


class Created(NamedTuple):
    device: Device
    handle: int | None
    time: int
    """The least possible one if the trace began later."""


class Devices:
    """Numbers the devices of each process in the order of their creation."""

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
