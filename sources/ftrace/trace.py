"""Takes the head off each line, and passes it on: to its CPU, to the markers or to the NPU's jobs."""

import re

import numpy as np
from attrs import evolve

from tracemerge.timeline import Clock, Coded, Device, Recorder
from tracemerge.timeline.arrays import INT64_MAX, Mask
from tracemerge.timeline.model.arguments import non_empty, only
from tracemerge.timeline.model.clocks import HOST_CLOCKS

from ..common.input import Input
from ..common.lines import sniffing, text
from ..common.lines.batch import UNKNOWN, LineRecorder, Lines, Timing
from ..common.lines.log import NOTHING, Dialect, Log
from ..common.lines.stamps import Prefix
from ..xdna import tracepoints
from ..xdna.jobs import Jobs
from .cpus import Cpus, cpu_tracks
from .grammar import COMMENT, HEAD, LOSS, MARK, REMNANT, STACK, WHOLE
from .markers import Markers

_SECOND = 10**9
_DIALECT = Dialect(mark=MARK, start=r"\s*\S", whole=WHOLE, other=NOTHING)
_UNNAMED = Clock(
    "trace clock",
    advice="record on one of the host's clocks and say which, as with"
    " `trace-cmd record -C mono_raw` and `--set clock=monotonic_raw`",
)
_RELATIVE = "its times count from its first event; run `perf script` without --reltime"
_PERF_CLOCK = re.compile(rb"(?m)^# clockid: (\w+)")
_ENTRIES = re.compile(rb"(?m)^# entries-in-buffer/entries-written: (\d{1,18})/(\d{1,18})")
# A kernel may add a suffix to the function's name, or not know it.
_MARKER = re.compile(r"tracing_mark_write\S*|print|0")


class Trace:
    def __init__(self, file: Input, out: Recorder) -> None:
        self._file, self._out = file, out
        self._log = Log(file, out, _DIALECT, Prefix())
        self._recorder = LineRecorder(out, _clock(file))
        self._cpus, self._markers = Cpus(self._recorder), Markers(self._recorder)
        self._jobs = Jobs(out, self._recorder.clock)
        self._untimed = Lines.none()
        """Lines that tell of a loss. They take the time of the event that follows them."""
        self._last_time, self._losses, self._others = UNKNOWN, 0, 0
        self._gaps = 0
        """The losses and the holes of zeros before the last event."""

    def read(self) -> None:
        if (entries := _ENTRIES.search(self._file.text_head)) and int(entries[2]) > int(entries[1]):
            self._out.lose(int(entries[2]) - int(entries[1]))
            self._out.warn("the oldest events were overwritten; raise buffer_size_kb, or read trace_pipe")
            self._jobs.is_complete = False
        for lines in self._log:
            self._take(self._untimed + lines)
        if self._last_time == UNKNOWN and self._others:
            raise self._file.error(
                "has no event with a time in seconds; record with the tracer `nop`, the option"
                " `nolatency-format` and a `trace_clock` like `mono_raw`"
            )
        if self._last_time != UNKNOWN:
            time = np.full(len(self._untimed), self._last_time)
            self._cpus.read(Lines.none(), np.zeros(0, bool), evolve(self._untimed, time=time), last=True)
        self._markers.finish(self._gaps + len(self._untimed))
        self._jobs.is_complete &= not len(self._untimed)
        self._jobs.finish_as_work(Device("NPU", 0))

    def _take(self, lines: Lines) -> None:
        head = text.Captures(lines.shapes, HEAD)
        seconds = head.integers("seconds", 0)
        is_event = head.found & ~text.starts_with(lines.text, "#") & (seconds < INT64_MAX // _SECOND)
        is_loss = text.matches(lines.shapes, LOSS)
        self._count_the_rest(lines[~is_event & ~is_loss])
        # Each line takes the time of the first event at or after it.
        following = np.append(np.flatnonzero(is_event), UNKNOWN)[np.cumsum(is_event) - is_event]
        self._untimed, is_loss = lines[is_loss & (following == UNKNOWN)], is_loss & (following != UNKNOWN)
        if not is_event.any():
            return
        time = (seconds * _SECOND + head.nanoseconds("fraction"))[following]
        lines = evolve(lines, time=time, timing=np.full(len(lines), Timing.MEASURED)).having(
            tid=head.integers("tid"),
            pid=np.maximum(head.integers("pid"), head.integers("tgid")),
            cpu=np.maximum(head.integers("cpu"), head.integers("bare_cpu")),
            gaps=self._losses + np.cumsum(is_loss) + lines.column("holes").clip(min=0),
        )
        self._last_time, self._losses = int(time[is_event][-1]), self._losses + int(is_loss.sum())
        self._gaps = int(lines.column("gaps")[is_event][-1])
        self._jobs.is_complete &= not is_loss.any()
        self._events(lines.with_text(head.after("end")), head, is_event & ~is_loss, lines[is_loss])

    def _events(self, lines: Lines, head: text.Captures, is_event: Mask, losses: Lines) -> None:
        """The lines have lost their heads."""
        name = Coded.from_arrow(head.text("event"))
        group, task = Coded.from_arrow(head.text("group")), Coded.from_arrow(head.text("task"))
        on_cpu = is_event & (lines.column("cpu") != UNKNOWN)
        is_switch = on_cpu & name.among({"sched_switch"})
        self._cpus.read(lines[on_cpu], is_switch[on_cpu], losses)
        is_marker = is_event & name.where(_MARKER.fullmatch)
        is_probe = is_event & group.where(lambda group: group.startswith("sdt_"))
        on_thread = is_event & (is_marker | is_probe | ~on_cpu)
        self._markers.learn(lines[on_thread], task.take(on_thread))
        self._markers.read(lines[is_marker], lines[is_probe], name.take(is_probe))
        rest = is_event & ~is_switch & ~is_marker & ~is_probe
        is_job = rest & name.among(tracepoints.EVENTS)
        rest[is_job] = ~self._take_jobs(lines[is_job])
        for rows in (rest & on_cpu, rest & ~on_cpu):
            own = lines[rows]
            cpu, tid = own.column("cpu"), own.column("tid")
            tracks = self._markers.threads(tid) if (cpu == UNKNOWN).any() else cpu_tracks(cpu, " events")
            args = {"text": non_empty(own.text), "task": task.take(rows), "tid": only(tid, tid != UNKNOWN)}
            category = group.take(rows).map(lambda group: group or "ftrace")
            self._recorder.draw(own, tracks, name.take(rows), category, args)

    def _take_jobs(self, lines: Lines) -> Mask:
        """Returns which lines were taken. The others, such as `job free`, are events of their CPU."""
        is_taken = np.zeros(len(lines), bool)
        for row, (body, time) in enumerate(zip(lines.text.to_pylist(), lines.time.tolist(), strict=True)):
            try:
                job = tracepoints.job_in(body, time)
            except ValueError:
                self._out.skip("NPU job in an unknown form", place=f"line {lines.number[row]}")
                continue
            if job:
                self._jobs.add_half(job)
                is_taken[row] = True
        return is_taken

    def _count_the_rest(self, lines: Lines) -> None:
        lines = lines[~text.matches(lines.text, COMMENT)]
        is_stack = text.matches(lines.text, STACK)
        self._out.tally("lines of call stacks, not shown", np.count_nonzero(is_stack))
        self._others += len(lines)
        is_broken = ~is_stack & text.matches(lines.text, REMNANT)
        self._out.skip("broken line", *lines.count_and_place(is_broken))
        self._log.foreign(lines[~is_stack & ~is_broken])


def _clock(file: Input) -> Clock:
    first = text.Captures(sniffing.lines_like(file, HEAD)[:1], HEAD)
    resolution = 10 ** (9 - int(text.lengths(first.text("fraction")).max(initial=1)))
    if ((first.integers("seconds") == 0) & (first.integers("fraction") == 0)).any():
        if file.clock and file.clock.name in HOST_CLOCKS:
            raise file.error(f"cannot be on {file.clock.name}: {_RELATIVE}")
        return evolve(_UNNAMED, resolution=resolution, advice=_RELATIVE)
    named = _PERF_CLOCK.search(file.text_head)
    return evolve(HOST_CLOCKS.get(named[1].decode(), _UNNAMED) if named else _UNNAMED, resolution=resolution)
