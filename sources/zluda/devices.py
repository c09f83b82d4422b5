"""Marks launches and copies on their device's streams, and counts its allocated bytes."""

from pathlib import PurePath
from typing import Any

import numpy as np

from tracemerge.timeline import Coded, Counter, Device, Track
from tracemerge.timeline.arrays import Ints
from tracemerge.timeline.tracks import AnyTrack

from ..input import Input
from ..lines import text
from ..lines.argument_lists import ArgumentLists
from ..lines.batch import UNKNOWN, Lines
from ..lines.kernels import KernelNames
from ..lines.log import Writer
from ..lines.pen import Pen
from .driver import DEFAULT_STREAM, PER_THREAD_STREAM, Driver, Ordinal, Usage, Work, launches_kernel
from .results import Outcome

_STREAM_NAMES = {DEFAULT_STREAM: "Default stream", PER_THREAD_STREAM: "Per-thread streams"}
_STREAM_DESCRIPTION = "When work was enqueued. The log does not say when the GPU ran it."
_MAX_EVENTS = 2**16


class Devices:
    def __init__(self, pen: Pen, file: Input, writer: Writer, kernel_names: KernelNames) -> None:
        self._pen, self._kernel_names, self._driver = pen, kernel_names, Driver()
        # Ordinals mean something only within one process, so these devices join no other source's.
        self._scope, self._key = _scope(file, writer), file.shown
        self._recorded: dict[str, int] = {}

    def follow(self, lines: Lines, name: Coded[str], args: ArgumentLists, outcome: Ints) -> dict[str, Any]:
        """Draws what the calls did on the devices. Returns further arguments for the calls."""
        handlers = [self._driver.handler(function) for function in name.values]
        worked = outcome == Outcome.SUCCESS
        rows = np.flatnonzero(
            text.holds(Coded(handlers, name.indices), bool) & worked | text.holds(name, launches_kernel)
        )
        kernels = [""] * len(lines)
        works: dict[int, Work] = {}
        usages: dict[int, Usage] = {}
        calls = zip(rows.tolist(), name.indices[rows].tolist(), worked[rows].tolist(), strict=True)
        for (row, function, succeeded), values in zip(calls, args.of_rows(rows), strict=True):
            handler = handlers[function]
            effect = handler(values) if handler and succeeded else None
            if isinstance(effect, Work):
                works[row] = effect
                if effect.kind == "kernel":
                    kernels[row] = effect.subject
            elif effect:
                usages[row] = effect
            elif not succeeded:
                kernels[row] = self._driver.kernel(values)
        kernel_args = self._kernel_names.arguments(text.coded(kernels))
        captured = np.zeros(len(lines), bool)
        captured[[row for row, work in works.items() if work.captured]] = True
        self._mark(lines, {row: work for row, work in works.items() if not work.captured}, args)
        self._count(lines, usages)
        return {**kernel_args, "captured": Coded([True], np.where(captured, 0, -1))}

    def finish(self) -> None:
        for ordinal in sorted(self._driver.devices_used & set(self._driver.device_names), key=str):
            self._pen.out.declare(self._device(ordinal))
        if len(self._driver.devices_used - {None}) > 1:
            self._pen.out.note(
                "the log names no threads, so work is put on the device that any thread made current last"
            )

    def _mark(self, lines: Lines, works: dict[int, Work], args: ArgumentLists) -> None:
        if not works:
            return
        rows, work = np.array(list(works)), text.coded(list(works.values()))
        ids = self._pen.draw(
            lines[rows],
            text.converted(work, self._stream),
            self._kernel_names.readable(text.converted(work, _title)),
            text.converted(work, lambda work: f"cuda.enqueue.{work.kind}"),
            self._kernel_names.arguments(text.converted(work, lambda w: w.subject * (w.kind == "kernel"))),
            parsed=text.pick(args.column, rows),
        )
        events = np.flatnonzero(text.holds(work, lambda work: work.kind in ("record", "wait")))
        for event, code in zip(ids[events].tolist(), work.indices[events].tolist(), strict=True):
            self._link(event, work.values[code])

    def _link(self, event: int, work: Work) -> None:
        """A wait depends on the latest recording of its event."""
        if work.kind == "record":
            if len(self._recorded) >= _MAX_EVENTS:
                self._recorded.clear()
            self._recorded[work.subject] = event
        elif work.subject in self._recorded:
            self._pen.out.link(self._recorded[work.subject], event)

    def _count(self, lines: Lines, usages: dict[int, Usage]) -> None:
        if usages:
            ordinals, sizes = zip(*usages.values(), strict=True)
            track, time = text.converted(text.coded(ordinals), self._memory), lines.time[list(usages)]
            self._pen.out.columns(self._pen.clock, track, "", time, value=np.array(sizes, np.float64))

    def _device(self, ordinal: Ordinal) -> Device:
        return Device("GPU", ordinal, self._driver.device_names.get(ordinal, ""), scope=self._scope)

    def _memory(self, ordinal: Ordinal) -> AnyTrack:
        return Counter(self._device(ordinal), "Allocated memory", key=self._key, unit="bytes")

    def _stream(self, work: Work) -> AnyTrack:
        name = _STREAM_NAMES.get(work.stream, f"Stream {work.stream:#x}")
        return Track(
            self._device(work.device), f"{name}, enqueued", key=self._key, description=_STREAM_DESCRIPTION
        )


def _title(work: Work) -> str:
    return f"{work.kind} event {work.subject}" if work.kind in ("record", "wait") else work.subject


def _scope(file: Input, writer: Writer) -> str:
    if writer.pid != UNKNOWN:
        return f"pid {writer.pid}"
    # In a dump folder, each process has a folder of its own with a `log.txt` in it.
    folder = PurePath(file.shown).parent.name
    return writer.label or (folder if file.name == "log.txt" and folder else file.name)
