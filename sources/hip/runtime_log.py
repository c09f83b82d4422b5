"""Takes the header off each HIP line, and sends the message to where it belongs."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
from attrs import evolve

from tracemerge.timeline import MONOTONIC, Clock, Coded
from tracemerge.timeline.arrays import Ints, Mask
from tracemerge.timeline.model.arguments import non_empty

from ..common.lines import text
from ..common.lines.batch import LineRecorder, Lines
from ..common.lines.calls import KernelNames
from ..common.lines.log import Dialect, Log, Writer
from ..common.lines.stamps import SYNC_ADVICE
from .calls import Calls, written_kernels
from .grammar import CALL, HEADER, KERNEL, MARK, PLACE, WINDOWS
from .threads import Threads

DIALECT = Dialect(
    mark=MARK,
    start=r": ?\d:",
    whole=r": Returned \w+(?: :| :.* us)$|: Returned hipSuccess$|\w \( .* \)$",
    remnant=r"\w: Returned hip[SE]",
)


class Times(NamedTuple):
    """The HIP lines that have a time."""

    number: Ints
    time: Ints


class RuntimeLog:
    def __init__(self, log: Log, first_lines: pa.StringArray) -> None:
        """Its first lines show its clock."""
        self._log = log
        time, timed = _times(_headers(Lines.numbered(first_lines))[2])
        self.first_time = int(time[timed][0]) if timed.any() else None
        self._last_time = self.first_time or 0
        self.recorder = (
            log.recorder if self.first_time is None else LineRecorder(log.out, _clock(first_lines))
        )
        self._threads, self._kernel_names = Threads(), KernelNames()
        self.has_calls = False
        self._calls = Calls(self.recorder, self._threads, self._kernel_names)

    def read(self, writer: Writer, lines: Lines) -> tuple[Lines, Times]:
        """Draws HIP's lines, and returns the others."""
        ours, start, header = _headers(lines)
        times = Times(lines.number[:0], lines.time[:0])
        if not ours.any():
            return lines, times
        others = (lines[~ours] + lines.glued_before(start)).in_order()
        lines = lines[ours]
        if self.first_time is not None:
            time, timed = _times(header)
            times = Times(lines.number[timed], time[timed])
            lines = self._log.with_own_times(lines, self.recorder.clock, time, timed, self._last_time)
            self._last_time = int(lines.time[-1])
        thread = self._threads.number(writer, Coded.from_arrow(header.text("ids")))
        lines = lines.with_text(header.after("end")).having(thread=thread)
        is_call, is_kernel = text.matches(lines.shapes, CALL), text.matches(lines.shapes, KERNEL)
        self.has_calls |= bool(is_call.any())
        self._calls.read(lines[is_call | is_kernel])
        self._kernels(lines[is_kernel])
        rest = ~is_call & ~is_kernel
        self._messages(lines[rest], header.integers("level")[rest], text.pick(header.text("place"), rest))
        return others, times

    def finish(self) -> None:
        self._calls.finish()

    def _kernels(self, lines: Lines) -> None:
        written = written_kernels(lines.text)
        names, args = self._kernel_names.readable(written), self._kernel_names.arguments(written)
        self.recorder.draw(lines, self._threads.tracks(lines.column("thread")), names, "hip.enqueue", args)

    def _messages(self, lines: Lines, level: Ints, place: pa.StringArray) -> None:
        names, whole = text.titles(lines.text)
        places = Coded.from_arrow(place).map(_file_and_line)
        tracks = self._threads.tracks(lines.column("thread"), messages=True)
        category = Coded(("hip.log", "hip.log.error"), (level == 1).astype(np.int32))
        args = {"message": whole, "level": level, "source": non_empty(places)}
        self.recorder.draw(lines, tracks, names, category, args)


def _headers(lines: Lines) -> tuple[Mask, Ints, text.Captures]:
    """Which lines are HIP's, where it begins, and its headers. It may follow output that had no line end."""
    plain = text.matches(lines.shapes, f"^:{PLACE}")
    ours, start = plain.copy(), np.zeros(len(plain), np.int32)
    if plain.all():
        return ours, start, text.Captures(lines.shapes, f"^:{HEADER}")
    late = text.Captures(lines[~plain].shapes, f"(?P<start>{MARK})")
    ours[~plain], start[~plain] = late.found, late.span("start")[0]
    return ours, start, text.Captures(text.between(text.pick(lines.text, ours), start[ours]), f"^:?{HEADER}")


def _times(header: text.Captures) -> tuple[Ints, Mask]:
    # Before the unit was printed, it was 100 ns.
    return header.integers("ticks", 0) * np.where(header.has("unit"), 1000, 100), header.has("ticks")


def _clock(lines: pa.StringArray) -> Clock:
    if text.matches(lines, WINDOWS).any():
        return Clock("performance counter", shared=True, resolution=1000, advice="give it an `offset`")
    return evolve(MONOTONIC, resolution=1000, advice=SYNC_ADVICE)


def _file_and_line(place: str) -> str:
    path, _, line = place.rpartition(":")
    name = path.strip().replace("\\", "/").rpartition("/")[2]
    return name and f"{name}:{line.strip()}"
