"""Makes a bundle of kernel events mean the same in a merged trace as in its own."""

from bisect import bisect_left, bisect_right
from itertools import accumulate
from operator import attrgetter
from typing import Any

import numpy as np

from tracemerge.timeline import arrays
from tracemerge.timeline.arrays import Ints
from tracemerge.timeline.wire import wire
from tracemerge.timeline.wire.perfetto_schema import ClockId

from . import inner_times
from .clocks import Clocks
from .inner_times import Stamp

_MONOTONIC_RAW = 4  # of FtraceClock
_COMPACT_KINDS = ("switch", "waking")


def put_on_boottime(bundle: Any, machine: int, clocks: Clocks) -> bool:
    """Change its times to BOOTTIME from whichever clock the kernel used. Returns whether that can be done."""
    if not bundle.ftrace_clock:
        return True
    has_pair = bundle.HasField("ftrace_timestamp") and bundle.HasField("boot_timestamp")
    if not has_pair and not (
        bundle.ftrace_clock == _MONOTONIC_RAW and clocks.relates(machine, ClockId.MONOTONIC_RAW)
    ):
        return False

    def move(stamp: Stamp, times: Ints) -> Ints:
        if stamp.clock != ClockId.BOOTTIME:
            return times
        if not has_pair:
            return clocks.step(machine, ClockId.MONOTONIC_RAW, ClockId.BOOTTIME, times)
        return times + wire.signed(bundle.boot_timestamp - bundle.ftrace_timestamp)

    layout = {**inner_times.FTRACE_BUNDLE, **dict.fromkeys(inner_times.FTRACE_CLOCK_FIELDS)}
    moved = inner_times.rewritten(arrays.binaries([bundle.SerializeToString()]), layout, move)
    bundle.ParseFromString(moved[0].as_py())
    return True


def span(bundle: Any) -> Ints:
    """The times of the first and last event of each list. One CPU's events are in order."""
    times = [bundle.event[end].timestamp for end in (0, -1)] if bundle.event else []
    for kind in _COMPACT_KINDS:
        deltas = getattr(bundle.compact_sched, f"{kind}_timestamp")
        times += [deltas[0], sum(deltas)] if deltas else []
    return np.array([wire.signed(time) for time in times if time], np.int64)


def count(bundle: Any) -> int:
    return (
        len(bundle.event)
        + len(bundle.compact_sched.switch_timestamp)
        + len(bundle.compact_sched.waking_timestamp)
    )


def trim(bundle: Any, first: int, last: int = 2**64) -> int:
    """Keep only the events from one time to another. Returns how many went."""
    before, time_of = count(bundle), attrgetter("timestamp")
    del bundle.event[bisect_right(bundle.event, last, key=time_of) :]
    del bundle.event[: bisect_left(bundle.event, first, key=time_of)]
    compact = bundle.compact_sched
    for kind in _COMPACT_KINDS:
        deltas = getattr(compact, f"{kind}_timestamp")
        if not deltas or (first <= deltas[0] and last == 2**64):
            continue
        times = list(accumulate(deltas))
        start, stop = bisect_left(times, first), bisect_right(times, last)
        for field, values in compact.ListFields():
            if field.name.startswith(kind):
                del values[stop:], values[:start]
        if start < stop:
            deltas[0] = times[start] % 2**64
    return before - count(bundle)
