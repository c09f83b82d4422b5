"""The bytes that are allocated on each device.

Sorted by address, the call before each one tells whether a block was live there, so no call is visited
in Python.
"""

from typing import NamedTuple

import numpy as np

from tracemerge.timeline import Coded, arrays
from tracemerge.timeline.arrays import Ints, Mask

from ..common.lines.values import ArgumentLists
from . import functions

_ALLOCATE = (
    *("cuMemAlloc", "cuMemAllocManaged", "cuMemAllocPitch"),
    *("cuMemAllocAsync", "cuMemAllocFromPoolAsync", "cuMemCreate"),
)
_FREE = ("cuMemFree", "cuMemFreeAsync", "cuMemRelease")
# A program that leaks must not make us leak.
_MAX_BLOCKS = 2**20


class Changes(NamedTuple):
    """Calls that allocate or free."""

    rows: Ints
    address: Ints
    size: Ints
    """0 for a call that frees."""


def changes(name: Coded[str], args: ArgumentLists, worked: Mask) -> Changes:
    base = name.map(lambda name: functions.base_name(name).rpartition("::")[2])
    allocates, frees = (base.among(kind) & worked for kind in (_ALLOCATE, _FREE))
    address = _either(args.numbers("dptr"), args.numbers("handle"))
    size = _either(args.numbers("bytesize"), args.numbers("size"))
    size = _either(size, args.numbers("pPitch") * args.numbers("Height"))
    rows = np.flatnonzero((address != 0) & (frees | (allocates & (size > 0))))
    return Changes(rows, address[rows], np.where(allocates, size, 0)[rows])


class Memory:
    def __init__(self) -> None:
        self._live = np.empty((3, 0), np.int64)
        """The address, size and device of each block, oldest first."""
        self._allocated: dict[int, int] = {}

    def apply(self, changes: Changes, device: Ints) -> tuple[Ints, Ints, Ints]:
        """The rows that change a device's total, that device, and its new total.

        `device` is a number for the device of each call that allocates.
        """
        is_touched = np.isin(self._live[0], changes.address)
        known = np.count_nonzero(is_touched)
        calls = np.hstack([self._live[:, is_touched], [changes.address, changes.size, device]])
        order = np.argsort(calls[0], kind="stable")
        repeats = np.flatnonzero(~arrays.run_starts(calls[0, order]))
        earlier, later = order[repeats - 1], order[repeats]
        is_live = calls[1] > 0
        is_live[earlier] = False
        self._live = np.hstack([self._live[:, ~is_touched], calls[:, is_live]])[:, -_MAX_BLOCKS:]
        # An address that is handed out again was freed in some way that we did not see.
        ended = np.zeros_like(calls)
        ended[:, later] = calls[:, earlier]
        (_, size, device), (_, freed, freed_on) = calls[:, known:], ended[:, known:]
        shown_on, totals = np.where(size > 0, device, freed_on), np.zeros_like(size)
        for number in np.union1d(device[size > 0], freed_on[freed > 0]).tolist():
            steps = size * (device == number) - freed * (freed_on == number)
            total = self._allocated.get(number, 0) + np.cumsum(steps)
            self._allocated[number] = int(total[-1])
            totals[shown_on == number] = total[shown_on == number]
        shown = (size > 0) | (freed > 0)
        return changes.rows[shown], shown_on[shown], totals[shown]


def _either(first: Ints, second: Ints) -> Ints:
    return np.where(first != 0, first, second)
