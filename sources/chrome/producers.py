"""What each producer's top-level keys say about the origin of its times, and about what it lost."""

import re

from tracemerge.timeline import MONOTONIC, REALTIME, Clock, Group, Recorder, Track

from .container import Container

_EPOCH_NS = range(10**18, 4 * 10**18)  # the years 2001 to 2096
_ADVICE = "the file does not say where its times count from; name its `clock` in a manifest"


def true_clock(container: Container, typical_time: int, from_chromium: bool) -> tuple[Clock, int]:
    """The clock of the file's times, and its reading in nanoseconds at their zero."""
    if typical_time in _EPOCH_NS:
        return REALTIME, 0
    viztracer_base = container.key("viztracer_metadata", dict).get("baseTimeNanoseconds")
    base = container.key("baseTimeNanoseconds", int) or container.key("beginningOfTime", int) * 1000
    base = base or (viztracer_base if isinstance(viztracer_base, int) else 0)
    if 0 < base < _EPOCH_NS.stop:
        return REALTIME, base
    if from_chromium or "viztracer_metadata" in container.keys:
        return MONOTONIC, 0
    return Clock("trace time", advice=_ADVICE), 0


def report_losses(container: Container, out: Recorder, clock: Clock, first: int, last: int) -> None:
    marks = Track(Group(), "Lost events")
    log = "\n".join(map(str, container.key("INFO", list)))
    if re.search(r"stopped early\? = [1-9]", log):
        out.warn("the profiler's buffers filled up, and it stopped recording GPU work early")
        out.loss(clock, marks, "GPU recording stopped early", last, None, None)
    if (outside := re.search(r"Out-of-range = ([1-9]\d{0,15})", log)) is not None:
        out.note(f"the profiler left out {int(outside[1]):,} records as outside its capture window")
    for line in container.key("ERROR", list)[:5]:
        out.warn(f"the profiler logged an error: {line}")
    if container.key("viztracer_metadata", dict).get("overflow"):
        out.warn("the tracer's buffer overflowed, so the earliest events are lost")
        out.loss(clock, marks, "earlier events overwritten", first, None, None)
    if (dropped := container.key("dropped_events", int)) > 0:
        out.warn(f"the producer dropped {dropped:,} events")
        out.loss(clock, marks, "events dropped", last, None, dropped)
    for key in ("samples", "systemTraceEvents"):
        if len(container.keys.get(key, b"")) > len(b"null"):
            out.skip(f'the "{key}" section, which is not read')
