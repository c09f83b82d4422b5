"""When the driver sent each job and heard back, from a tracefs instance of our own."""

import os
import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from tracemerge.sources.xdna.records import Job
from tracemerge.sources.xdna.tracepoints import EVENTS, job_in
from tracemerge.timeline.errors import TracemergeError

from .driver import Kernel
from .ring import UNKNOWN_LOSS, Record

_MOUNTS = ("sys/kernel/tracing", "sys/kernel/debug/tracing")
_GROUPS = ("amdxdna", "amdxdna_trace")  # the second is the legacy module's
_INSTANCE = "instances/tracemerge-npu"
_BUFFER_KB = 2048  # for each CPU: some seconds of the fastest stream of jobs
# An instance inherits the options of the top level, and these change what a line looks like.
_OPTIONS = {"context-info": "1", "latency-format": "0", "raw": "0", "hex": "0", "bin": "0", "fields": "0"}
_LINE = re.compile(rb" (?P<seconds>\d+)\.(?P<micros>\d{6}): xdna_job(?:_queue)?: (?P<text>.*)")
_LOST = re.compile(rb"CPU:\d+ \[LOST (\d+) EVENTS\]")
_READ_BYTES, _MOST_READS = 1 << 16, 4096


def find_events(kernel: Kernel) -> tuple[Path, list[Path]]:
    """Where tracefs is mounted, and the driver's events below that."""
    mount = next((kernel.root / each for each in _MOUNTS if (kernel.root / each / "events").is_dir()), None)
    if mount is None:
        raise TracemergeError("tracefs is not mounted; run `mount -t tracefs nodev /sys/kernel/tracing`")
    if not (mount / "instances").is_dir() or "mono_raw" not in (mount / "trace_clock").read_text():
        raise TracemergeError("this kernel's tracefs has no instances, or lacks the clock mono_raw")
    events = [Path("events", group, name) for group in _GROUPS for name in EVENTS]
    if not (events := [event for event in events if (mount / event).is_dir()]):
        raise TracemergeError("the amdxdna driver was built without its tracepoint xdna_job")
    return mount, events


class Tracepoints:
    def __init__(self, pipe: int) -> None:
        self._pipe, self._unfinished = pipe, b""

    def read(self) -> list[Record]:
        """A `jobs` record of all that has happened since the last call, if anything has."""
        *lines, self._unfinished = (self._unfinished + b"".join(self._available())).split(b"\n")
        jobs, lost = list[Job](), 0
        for line in lines:
            try:
                jobs += filter(None, [_job_in(line)])
            except ValueError:
                # Only our events are on, so any other line stands for jobs that we cannot know.
                counted = _LOST.match(line)
                lost = min(lost + int(counted[1]), UNKNOWN_LOSS) if counted else UNKNOWN_LOSS
        return [{"type": "jobs", "lost": lost, "jobs": jobs}] if jobs or lost else []

    def _available(self) -> Iterator[bytes]:
        with suppress(BlockingIOError):
            for _ in range(_MOST_READS):
                if not (data := os.read(self._pipe, _READ_BYTES)):
                    return
                yield data


def _job_in(line: bytes) -> Job | None:
    if not (found := _LINE.search(line)):
        raise ValueError(line)
    return job_in(found["text"].decode().strip(), int(found["seconds"] + found["micros"]) * 1000)


@contextmanager
def tracing(kernel: Kernel) -> Iterator[Tracepoints]:
    mount, events = find_events(kernel)
    instance = mount / _INSTANCE
    with ExitStack() as undo:
        # One that a killed recording left. The kernel refuses to remove one that is being read.
        if instance.exists():
            kernel.rmdir(instance)
        kernel.mkdir(instance)
        undo.callback(kernel.rmdir, instance)
        (instance / "trace_clock").write_text("mono_raw")
        (instance / "buffer_size_kb").write_text(str(_BUFFER_KB))
        for name, value in _OPTIONS.items():
            if (option := instance / "options" / name).exists():
                option.write_text(value)
        pipe = os.open(instance / "trace_pipe", os.O_RDONLY | os.O_NONBLOCK)
        undo.callback(os.close, pipe)
        for event in events:
            (instance / event / "enable").write_text("1")
        yield Tracepoints(pipe)
