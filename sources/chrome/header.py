"""What the keys around the events say: where the times count from, and what the producer lost."""

import re

import numpy as np
from attrs import define, evolve

from tracemerge.timeline import MONOTONIC, REALTIME, Clock, Group, Recorder, Track
from tracemerge.timeline.arrays import INT64_MAX, INT64_MIN, Ints
from tracemerge.timeline.model.clocks import HOST_CLOCKS, exact_rate
from tracemerge.timeline.wording import plural

from ..common.input import Input
from .container import Container

_EPOCH_NS = range(10**18, 4 * 10**18)  # the years 2001 to 2096
_ADVICE = "the file does not say where its times count from; name its `clock` in a manifest or with --set"
# `ts` is read to three decimal places, whatever it counts.
_TICKS_PER_UNIT = 1000
_NOMINAL_TILE_HZ = 10**9


@define
class Times:
    """A summary of the times in a file."""

    first: int = INT64_MAX
    last: int = INT64_MIN
    are_whole: bool = True
    epoch_lead: int = 0
    """By how many the epoch times outnumber the others. Zero is what producers write for no time at all."""

    def note(self, times: Ints) -> None:
        self.first, self.last = min(self.first, int(times.min())), max(self.last, int(times.max()))
        self.are_whole = self.are_whole and not (times % _TICKS_PER_UNIT).any()
        in_epoch = np.count_nonzero((times >= _EPOCH_NS.start) & (times < _EPOCH_NS.stop))
        self.epoch_lead += int(2 * in_epoch - np.count_nonzero(times))


def stated_origin(container: Container, times: Times, from_chromium: bool) -> tuple[Clock, int] | None:
    """The host clock of the file's times, and its reading in nanoseconds at their zero."""
    if times.epoch_lead > 0:
        return REALTIME, 0
    viztracer_base = container.key("viztracer_metadata", dict).get("baseTimeNanoseconds")
    base = container.key("baseTimeNanoseconds", int) or container.key("beginningOfTime", int) * 1000
    base = base or (viztracer_base if isinstance(viztracer_base, int) else 0)
    if 0 < base < _EPOCH_NS.stop:
        return REALTIME, base
    if from_chromium or "viztracer_metadata" in container.keys:
        return MONOTONIC, 0
    return None


def own_clock(file: Input, out: Recorder, counts_cycles: bool) -> Clock:
    """The clock of a file that states none. Its `ts` is in microseconds unless it is known to count ticks."""
    hz, named = file.options.get("hz"), file.clock
    if hz is not None and not 1e-6 <= hz <= 1e15:
        raise file.error(f"`hz` must be a rate above zero, not {hz}")
    if hz is None and named and named.is_rate_stated and named.name not in HOST_CLOCKS:
        return evolve(named, hz=named.hz * _TICKS_PER_UNIT, bits=None)
    if not counts_cycles:
        return Clock("trace time", exact_rate(hz or 10**6) * _TICKS_PER_UNIT, advice=_ADVICE)
    if hz is None:
        out.note("times are a tile's cycles, shown as nanoseconds; give `hz` for the tile's real rate")
    advice = "a tile's trace has no tie to host time; give the source an `offset`, or a `[[match]]`"
    return Clock(
        "tile cycles", exact_rate(hz or _NOMINAL_TILE_HZ) * _TICKS_PER_UNIT, needs_host=True, advice=advice
    )


def with_resolution(clock: Clock, times: Times) -> Clock:
    return evolve(clock, resolution=_TICKS_PER_UNIT if times.are_whole else 1)


def report_losses(
    container: Container, out: Recorder, clock: Clock, times: Times, missing_kernels: int
) -> None:
    marks = Track(Group(), "Lost events")
    log = "\n".join(map(str, container.key("INFO", list)))
    if re.search(r"stopped early\? = [1-9]", log):
        out.warn("the profiler's buffers filled up, and it stopped recording GPU work early")
        out.loss(clock, marks, "GPU recording stopped early", times.last, None, None)
    if (found := re.search(r"Out-of-range = ([1-9]\d{0,15})", log)) is not None:
        left_out = f"the profiler left out {plural(int(found[1]), 'record')} as outside its capture window"
        # Healthy traces have thousands, from the warm-up. They are a loss if kernels of the window are gone.
        if missing_kernels:
            out.warn(left_out)
            out.lose(max(0, int(found[1]) - missing_kernels))
        else:
            out.note(left_out)
    for line in container.key("ERROR", list)[:5]:
        out.warn(f"the profiler logged an error: {line}")
    if container.key("viztracer_metadata", dict).get("overflow"):
        out.warn("the tracer's buffer overflowed, so the earliest events are lost")
        out.loss(clock, marks, "earlier events overwritten", times.first, None, None)
    if (dropped := container.key("dropped_events", int)) > 0:
        out.warn(f"the producer dropped {plural(dropped, 'event')}")
        out.loss(clock, marks, "events dropped", times.last, None, dropped)
    for key in ("samples", "systemTraceEvents"):
        if len(container.keys.get(key, b"")) > len(b"null"):
            out.skip(f'the "{key}" section, which is not read')
