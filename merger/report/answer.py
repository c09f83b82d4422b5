"""The sentences that a summary opens with."""

from collections.abc import Iterator

from tracemerge.timeline.wording import format_duration, plural

from .sections import column_sum, culprit, leading, percent
from .summary import Summary

# As shares of a device's time.
_NOTABLY_IDLE, _BOUND_BY_HOST = 0.1, 0.3
_IDLE_REASONS = {
    "idle_unlaunched_ns": "before the host launched its next work",
    "idle_launching_ns": "during the launch",
    "idle_queued_ns": "with work already queued",
    "idle_unknown_ns": "before work whose launch is unknown",
}


def answer(summary: Summary) -> list[str]:
    return [*_waiting(summary), *_idle_time(summary)]


def _waiting(summary: Summary) -> Iterator[str]:
    if not len(summary.collectives):
        return
    waiting = column_sum(summary.collectives, "wait_ns")
    text = (
        f"Ranks waited {format_duration(waiting)} in all, in {plural(len(summary.collectives), 'collective')}"
    )
    # Some profilers do not say which rank they recorded, and then only the input tells who was late.
    blamed = summary.collectives.filter(summary.collectives["last_input"].is_valid())
    by_culprit = blamed.group_by(["last_rank", "last_track"], use_threads=False).aggregate(
        [("wait_ns", "sum")]
    )
    worst = leading(by_culprit, "wait_ns_sum", 1)
    if not worst or not worst[0]["wait_ns_sum"]:
        yield f"{text}; no rank was clearly late."
    else:
        yield f"{text}; {percent(worst[0]['wait_ns_sum'], waiting)} of it was for {culprit(worst[0])}."


def _idle_time(summary: Summary) -> Iterator[str]:
    """It speaks of the median device, so that one that the program hardly uses does not decide."""
    devices = [each for each in summary.devices.to_pylist() if each["idle_unlaunched_ns"] is not None]
    if not devices:
        return
    shares = [(each["idle_unlaunched_ns"] + each["idle_launching_ns"]) / each["span_ns"] for each in devices]
    host_share, position = sorted(zip(shares, range(len(devices)), strict=True))[(len(devices) - 1) // 2]
    device = devices[position]
    idle, span = device["idle_ns"], device["span_ns"]
    if idle < _NOTABLY_IDLE * span:
        return
    if host_share >= _BOUND_BY_HOST:
        yield "The run is bound by its host, which did not keep the device supplied with work."
    reasons = sorted((key for key in _IDLE_REASONS if device[key] >= idle / 10), key=lambda key: -device[key])
    parts = ", ".join(f"{percent(device[key], idle)} {_IDLE_REASONS[key]}" for key in reasons)
    which = "The device" if len(summary.devices) == 1 else "A typical device"
    yield f"{which} was idle for {percent(idle, span)} of its time; of that, {parts}."
