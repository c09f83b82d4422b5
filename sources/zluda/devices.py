"""Marks launches and copies on their device's streams, and counts its allocated bytes."""

from collections import defaultdict
from pathlib import PurePath
from typing import Any

import numpy as np
import pyarrow as pa

from tracemerge.timeline import Coded, Counter, Device, SliceRole, Track
from tracemerge.timeline.arrays import Ints, Mask
from tracemerge.timeline.model.arguments import only

from ..common.input import Input
from ..common.lines import text
from ..common.lines.batch import UNKNOWN, LineRecorder, Lines
from ..common.lines.calls import KernelNames
from ..common.lines.log import Writer
from ..common.lines.values import mappings, numbers
from .driver import (
    ARGUMENTS,
    DEFAULT_STREAM,
    NO_WORK,
    PER_THREAD_STREAM,
    Driver,
    Handles,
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


class Devices:
    def __init__(
        self, recorder: LineRecorder, file: Input, writer: Writer, kernel_names: KernelNames
    ) -> None:
        self._recorder, self._kernel_names, self._driver = recorder, kernel_names, Driver()
        # Ordinals mean something only within one process, so these devices join no other source's.
        self._scope, self._key = _scope(file, writer), file.shown
        self._blocks: Handles[tuple[int, Ordinal]] = Handles()
        """The size and the device of each live block of memory, by its address."""
        self._allocated: defaultdict[Ordinal, int] = defaultdict(int)
        self._recorded: dict[str, int] = {}

    def follow(self, lines: Lines, name: Coded[str], args: pa.ListArray, worked: Mask) -> dict[str, Any]:
        """Draws what the calls did on the devices. Returns further arguments for the calls."""
        base = name.map(lambda name: base_name(name).rpartition("::")[2])
        address, size = numbers(args, "dptr", "handle"), numbers(args, "bytesize", "size")
        size = np.where(size != 0, size, numbers(args, "pPitch") * numbers(args, "Height"))
        allocates = worked & (address != 0) & base.among(_ALLOCATE) & (size > 0)
        frees = worked & (address != 0) & base.among(_FREE)
        work = self._replay(name, args, worked, allocates)
        captured = work.where(lambda work: work.captured)
        enqueued = worked & ~captured & ~allocates & work.where(lambda work: work.kind)
        self._mark(lines, np.flatnonzero(enqueued), work, args)
        rows = np.flatnonzero(allocates | frees)
        self._count(lines.time[rows], address[rows], (size * allocates)[rows], work.take(rows))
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

    def _replay(self, name: Coded[str], args: pa.ListArray, worked: Mask, allocates: Mask) -> Coded[Work]:
        """Each call's work. What a handle means depends on the calls before, so they go one by one."""
        driver = self._driver
        handlers = [*map(driver.handler, name.values), driver.allocation, driver.failed_launch]
        failed_launch = ~worked & name.where(launches_kernel)
        handler = np.select([allocates, failed_launch], [len(handlers) - 2, len(handlers) - 1], name.indices)
        rows = np.flatnonzero(Coded(handlers, handler).where(callable) & (worked | failed_launch))
        values = mappings(text.pick(args, rows), ARGUMENTS)
        calls = zip(Coded(handlers, handler[rows]).to_list(), values.to_list(), strict=True)
        work = Coded.from_list([NO_WORK, *(handle(given) or NO_WORK for handle, given in calls if handle)])
        codes = np.zeros(len(worked), np.int32)
        codes[rows] = work.indices[1:]
        return Coded(work.values, codes)

    def _mark(self, lines: Lines, rows: Ints, work: Coded[Work], args: pa.ListArray) -> None:
        if not len(rows):
            return
        work = work.take(rows).used()
        ids = self._recorder.draw(
            lines[rows],
            work.map(self._stream),
            self._kernel_names.readable(work.map(_title)),
            work.map(lambda work: f"cuda.enqueue.{work.kind}"),
            self._kernel_names.arguments(work.map(_kernel)),
            parsed=text.pick(args, rows),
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

    def _count(self, time: Ints, address: Ints, size: Ints, work: Coded[Work]) -> None:
        """Takes the calls that allocate, and those that free, whose size is 0."""
        times, devices, totals = [], [], []
        calls = (time.tolist(), address.tolist(), size.tolist(), work.to_list())
        for at, block, allocated, done in zip(*calls, strict=True):
            # An address that is handed out again was freed in some way that we did not see.
            freed, device = self._blocks.pop(block, (0, None))
            self._allocated[device] -= freed
            if allocated:
                device = done.device
                self._blocks.bind(block, (allocated, device))
                self._allocated[device] += allocated
            if allocated or freed:
                times.append(at)
                devices.append(device)
                totals.append(self._allocated[device])
        if times:
            homes = Coded.from_list(devices).map(self._device)
            track = homes.map(lambda each: Counter(each, "Allocated memory", key=self._key, unit="bytes"))
            out, clock = self._recorder.out, self._recorder.clock
            out.columns(clock, track, "", np.array(times), value=np.array(totals, np.float64))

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
