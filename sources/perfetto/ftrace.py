"""Makes a bundle of kernel events mean the same in a merged trace as in its own."""

from bisect import bisect_left
from itertools import accumulate
from typing import Any

import numpy as np

from tracemerge.timeline import arrays
from tracemerge.timeline.arrays import Ints

from . import inner_times, varints
from .clocks import Clocks
from .inner_times import Stamp
from .protos import parse, pb
from .schema import ClockId

_MONOTONIC_RAW = 4  # of FtraceClock
_COMPACT_KINDS = ("switch", "waking")


def on_boottime(bundle: Any, machine: int, clocks: Clocks) -> Any:
    """The bundle with BOOTTIME for whichever clock the kernel used; None if nothing relates the two."""
    if not bundle.ftrace_clock:
        return bundle
    has_pair = bundle.HasField("ftrace_timestamp") and bundle.HasField("boot_timestamp")
    if not has_pair and bundle.ftrace_clock != _MONOTONIC_RAW:
        return None

    def move(stamp: Stamp, times: Ints) -> Ints:
        if stamp.clock != ClockId.BOOTTIME:
            return times
        if not has_pair:
            return clocks.step(machine, ClockId.MONOTONIC_RAW, ClockId.BOOTTIME, times)
        return times + varints.signed(bundle.boot_timestamp - bundle.ftrace_timestamp)

    layout = {**inner_times.FTRACE_BUNDLE, **dict.fromkeys(inner_times.FTRACE_CLOCK_FIELDS)}
    moved = inner_times.rewritten(arrays.binaries([bundle.SerializeToString()]), layout, move)
    return parse(pb.FtraceEventBundle, moved[0].as_py())


def span(bundle: Any) -> Ints:
    """The times of the first and last event of each list. One CPU's events are in order."""
    times = [bundle.event[end].timestamp for end in (0, -1)] if bundle.event else []
    for kind in _COMPACT_KINDS:
        deltas = getattr(bundle.compact_sched, f"{kind}_timestamp")
        times += [deltas[0], sum(deltas)] if deltas else []
    return np.array([varints.signed(time) for time in times if time], np.int64)


def drop_before(bundle: Any, start: int) -> int:
    """Remove what lay in the kernel's buffer before the recording began, as Perfetto does. Returns how much."""
    dropped = bisect_left(bundle.event, start, key=lambda event: event.timestamp)
    del bundle.event[:dropped]
    compact = bundle.compact_sched
    for kind in _COMPACT_KINDS:
        times = list(accumulate(getattr(compact, f"{kind}_timestamp")))
        if stale := bisect_left(times, start):
            for field, values in compact.ListFields():
                if field.name.startswith(kind):
                    del values[:stale]
            if stale < len(times):
                getattr(compact, f"{kind}_timestamp")[0] = times[stale] % 2**64
        dropped += stale
    return dropped
