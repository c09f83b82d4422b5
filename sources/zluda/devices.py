"""Marks launches and copies on their device's streams, and counts its allocated bytes."""

from pathlib import PurePath
from typing import Any, NamedTuple

import numpy as np

from tracemerge.timeline import Coded, Counter, Device, SliceRole, Track, arrays
from tracemerge.timeline.arrays import Ints, Mask
from tracemerge.timeline.model.arguments import only

from ..common.input import Input
from ..common.lines import text
from ..common.lines.batch import UNKNOWN, LineRecorder, Lines
from ..common.lines.calls import KernelNames
from ..common.lines.log import Writer
from ..common.lines.values import ArgumentLists
from .driver import (
    ARGUMENTS,
    DEFAULT_STREAM,
    NO_WORK,
    PER_THREAD_STREAM,
    Driver,
    Ordinal,
    Work,
    base_name,
    launches_kernel,
)

_STREAM_NAMES = {DEFAULT_STREAM: "Default stream", PER_THREAD_STREAM: "Per-thread streams"}
_STREAM_DESCRIPTION = "When work was enqueued. The log does not say when the GPU ran it."
_MAX_EVENTS = 2**16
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


class Devices:
    def __init__(
        self, recorder: LineRecorder, file: Input, writer: Writer, kernel_names: KernelNames
    ) -> None:
        self._recorder, self._kernel_names, self._driver = recorder, kernel_names, Driver()
        # Ordinals mean something only within one process, so these devices join no other source's.
        self._scope, self._key = _scope(file, writer), file.shown
        self._memory = Memory()
        self._numbers: dict[Ordinal, int] = {}
        self._recorded: dict[str, int] = {}

    def follow(self, lines: Lines, name: Coded[str], args: ArgumentLists, worked: Mask) -> dict[str, Any]:
        """Draws what the calls did on the devices. Returns further arguments for the calls."""
        changes = _memory_changes(name, args, worked)
        allocates = np.zeros(len(lines), bool)
        allocates[changes.rows] = changes.size > 0
        work = self._replay(name, args, worked, allocates)
        captured = work.where(lambda work: work.captured)
        enqueued = worked & ~captured & ~allocates & work.where(lambda work: work.kind)
        self._mark(lines, np.flatnonzero(enqueued), work, args)
        self._count(lines, changes, work)
        return {
            **self._kernel_names.arguments(work.map(_kernel)),
            "captured": only(captured, captured),
        }

    def finish(self) -> None:
        for ordinal in sorted(self._driver.devices_used & set(self._driver.device_names), key=str):
            self._recorder.out.declare(self._device(ordinal))
        if len(self._driver.devices_used - {None}) > 1:
            self._recorder.out.note(
                "the log names no threads, so work is put on the device that any thread made current last"
            )

    def _replay(self, name: Coded[str], args: ArgumentLists, worked: Mask, allocates: Mask) -> Coded[Work]:
        """Each call's work. What a handle means depends on the calls before, so they go one by one."""
        driver = self._driver
        handlers = [*map(driver.handler, name.values), driver.allocation, driver.failed_launch]
        failed_launch = ~worked & name.where(launches_kernel)
        handler = np.select([allocates, failed_launch], [len(handlers) - 2, len(handlers) - 1], name.indices)
        rows = np.flatnonzero(Coded(handlers, handler).where(callable) & (worked | failed_launch))
        values = args.mappings(rows, ARGUMENTS)
        calls = zip(Coded(handlers, handler[rows]).to_list(), values.to_list(), strict=True)
        work = Coded.from_list([NO_WORK, *(handle(given) or NO_WORK for handle, given in calls if handle)])
        codes = np.zeros(len(worked), np.int32)
        codes[rows] = work.indices[1:]
        return Coded(work.values, codes)

    def _mark(self, lines: Lines, rows: Ints, work: Coded[Work], args: ArgumentLists) -> None:
        if not len(rows):
            return
        work = work.take(rows).used()
        ids = self._recorder.draw(
            lines[rows],
            work.map(self._stream),
            self._kernel_names.readable(work.map(_title)),
            work.map(lambda work: f"cuda.enqueue.{work.kind}"),
            self._kernel_names.arguments(work.map(_kernel)),
            parsed=text.pick(args.column, rows),
            role=SliceRole.ANNOTATION,
        )
        events = np.flatnonzero(work.where(lambda work: work.kind in ("record", "wait")))
        for event, done in zip(ids[events].tolist(), work.take(events).to_list(), strict=True):
            self._link(event, done)

    def _link(self, event: int, work: Work) -> None:
        """A wait depends on the latest recording of its event."""
        if work.kind == "record":
            if len(self._recorded) >= _MAX_EVENTS:
                self._recorded.clear()
            self._recorded[work.subject] = event
        elif work.subject in self._recorded:
            self._recorder.out.link(self._recorded[work.subject], event)

    def _count(self, lines: Lines, changes: Changes, work: Coded[Work]) -> None:
        numbers = [self._numbers.setdefault(w.device, len(self._numbers)) for w in work.values]
        rows, device, total = self._memory.apply(changes, np.array(numbers)[work.indices[changes.rows]])
        if len(rows):
            devices = Coded(list(self._numbers), device).used().map(self._device)
            track = devices.map(lambda each: Counter(each, "Allocated memory", key=self._key, unit="bytes"))
            out, clock = self._recorder.out, self._recorder.clock
            out.columns(clock, track, "", lines.time[rows], value=total.astype(np.float64))

    def _device(self, ordinal: Ordinal) -> Device:
        return Device("GPU", ordinal, self._driver.device_names.get(ordinal, ""), scope=self._scope)

    def _stream(self, work: Work) -> Track:
        name = _STREAM_NAMES.get(work.stream, f"Stream {work.stream:#x}") + ", enqueued"
        return Track(self._device(work.device), name, key=self._key, description=_STREAM_DESCRIPTION)


def _kernel(work: Work) -> str:
    return work.subject if work.kind == "kernel" else ""


def _title(work: Work) -> str:
    return f"{work.kind} event {work.subject}" if work.kind in ("record", "wait") else work.subject


def _scope(file: Input, writer: Writer) -> str:
    if writer.pid != UNKNOWN:
        return f"pid {writer.pid}"
    # In a dump folder, each process has a folder of its own with a `log.txt` in it.
    folder = PurePath(file.shown).parent.name
    return writer.label or (folder if file.name == "log.txt" and folder else file.name)


def _memory_changes(name: Coded[str], args: ArgumentLists, worked: Mask) -> Changes:
    base = name.map(lambda name: base_name(name).rpartition("::")[2])
    allocates, frees = (base.among(kind) & worked for kind in (_ALLOCATE, _FREE))
    address = _either(args.numbers("dptr"), args.numbers("handle"))
    size = _either(args.numbers("bytesize"), args.numbers("size"))
    size = _either(size, args.numbers("pPitch") * args.numbers("Height"))
    rows = np.flatnonzero((address != 0) & (frees | (allocates & (size > 0))))
    return Changes(rows, address[rows], np.where(allocates, size, 0)[rows])


class Memory:
    """The bytes that are allocated on each device.

    With the calls sorted by address, the one before each tells whether a block was live there, so Python
    visits no call.
    """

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
