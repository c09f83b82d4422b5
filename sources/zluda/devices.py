"""Marks launches and copies on their device's streams, and counts its allocated bytes."""

from pathlib import PurePath
from typing import Any

import numpy as np

from tracemerge.timeline import Coded, Counter, Device, SliceRole, Track
from tracemerge.timeline.arrays import Ints, Mask

from ..common.input import Input
from ..common.lines import text
from ..common.lines.batch import UNKNOWN, LineRecorder, Lines
from ..common.lines.calls import KernelNames
from ..common.lines.log import Writer
from ..common.lines.values import ArgumentLists
from . import memory
from .driver import ARGUMENTS, DEFAULT_STREAM, NO_WORK, PER_THREAD_STREAM, Driver, Ordinal, Work
from .functions import launches_kernel

_STREAM_NAMES = {DEFAULT_STREAM: "Default stream", PER_THREAD_STREAM: "Per-thread streams"}
_STREAM_DESCRIPTION = "When work was enqueued. The log does not say when the GPU ran it."
_MAX_EVENTS = 2**16


class Devices:
    def __init__(
        self, recorder: LineRecorder, file: Input, writer: Writer, kernel_names: KernelNames
    ) -> None:
        self._recorder, self._kernel_names, self._driver = recorder, kernel_names, Driver()
        # Ordinals mean something only within one process, so these devices join no other source's.
        self._scope, self._key = _scope(file, writer), file.shown
        self._memory = memory.Memory()
        self._numbers: dict[Ordinal, int] = {}
        self._recorded: dict[str, int] = {}

    def follow(self, lines: Lines, name: Coded[str], args: ArgumentLists, worked: Mask) -> dict[str, Any]:
        """Draws what the calls did on the devices. Returns further arguments for the calls."""
        changes = memory.changes(name, args, worked)
        allocates = np.zeros(len(lines), bool)
        allocates[changes.rows] = changes.size > 0
        work = self._replay(name, args, worked, allocates)
        captured = work.where(lambda work: work.captured)
        enqueued = worked & ~captured & ~allocates & work.where(lambda work: work.kind)
        self._mark(lines, np.flatnonzero(enqueued), work, args)
        self._count(lines, changes, work)
        return {
            **self._kernel_names.arguments(work.map(_kernel)),
            "captured": Coded([True], np.where(captured, 0, -1)),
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

    def _count(self, lines: Lines, changes: memory.Changes, work: Coded[Work]) -> None:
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
