"""The sentences that a summary opens with: what cost the run time, who waited, and why a device was idle."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from operator import itemgetter

from tracemerge.timeline.wording import cut, format_duration, plural

from ..notation import number_ranges
from .cells import Row, column_sum, percent
from .summary import Summary

_MOST_CAUSES, _MOST_STEPS = 3, 4
_LONGEST_NAME, _LONGEST_LOG = 48, 100
_ALL = "all ranks"
_OPENINGS = {
    "slower_device": "the device is slower",
    "more_work": "there is more work",
    "slow_transfer": "a transfer is slow",
}
# As shares of a device's time.
_NOTABLY_IDLE, _BOUND_BY_HOST, _BOUND_BY_TRANSFERS = 0.1, 0.3, 0.3
_BOUND = "The run is bound by its host, which did not keep the device supplied with work."
_IDLE_REASONS = {
    "idle_unlaunched_ns": "before the host launched its next work",
    "idle_launching_ns": "during the launch",
    "idle_queued_ns": "with work already queued",
    "idle_unknown_ns": "before work whose launch is unknown",
}


def answer(summary: Summary) -> list[str]:
    if summary._has_several_runs:
        return summary.notes[-1:]
    causes, idle_time = list(_causes(summary)), list(_idle_time(summary))
    # A run that is steadily held back by its host has no cause, and that is the lesser news.
    if not len(summary.causes) and _BOUND in idle_time:
        return [*idle_time, *causes, *_waiting(summary), *_transfers(summary)]
    return [*causes, *_waiting(summary), *_transfers(summary), *idle_time]


def _causes(summary: Summary) -> Iterator[str]:
    if summary.judged_ns is None:
        return
    causes = summary.causes.to_pylist()
    took = f"{'Steps' if len(summary.steps) else 'The run'} took {format_duration(summary.judged_ns)}"
    if not causes:
        yield f"{took}; no cause of delay stands out from the noise."
        return
    lost, count = column_sum(summary.causes, "lost_ns"), len(causes)
    to = "one cause" if count == 1 else plural(count, "cause")
    yield f"{took}; {format_duration(lost)} ({percent(lost, summary.judged_ns)}) was lost to {to}."
    for cause in causes[:_MOST_CAUSES]:
        where = ", ".join(filter(None, [whose(cause, summary), which_steps(cause["steps"], summary)]))
        cost = f" ({format_duration(cause['lost_ns'])} lost)" if count > 1 else ""
        yield f"{where}{cost}: {what_happened(cause)}".lstrip(": ")
    if rest := causes[_MOST_CAUSES:]:
        cost = format_duration(sum(cause["lost_ns"] for cause in rest))
        yield f"and {len(rest):,} more ({cost} lost), which --json lists"


def whose(cause: Row, summary: Summary) -> str:
    """Some profilers do not say which rank they recorded, and then only the device or the process tells."""
    if cause["rank"] is not None:
        return f"rank {cause['rank']}"
    if cause["track"] is None:
        return _ALL
    is_alone = len(summary.report.sources) == 1 and len(summary.devices) <= 1 and not len(summary.collectives)
    return "" if is_alone else cause["track"]


def which_steps(steps: Sequence[int], summary: Summary) -> str:
    if len(steps) < 2:
        return "".join(f"step {number}" for number in steps)
    if len(steps) > 2 and set(steps) >= set(summary.steps["step"].unique().to_pylist()):
        return "every step"
    if len(steps) <= _MOST_STEPS:
        return f"steps {', '.join(map(str, steps[:-1]))} and {steps[-1]}"
    return f"steps {number_ranges(steps)}"


def what_happened(cause: Row) -> str:
    name, took, typical = cause["name"] and _short(cause["name"]), cause["took_ns"], cause["typical_ns"]
    if cause["kind"] == "never_entered":
        text = f"it never entered {name}, where the others waited {format_duration(took)}"
    elif name is None:
        text = f"the host spent {format_duration(took) if took else 'the time'} outside any range or operator"
        text += (
            f", against {format_duration(typical)} elsewhere"
            if took and typical and typical > took / 10
            else ""
        )
    elif took is None:
        text = f"{name} took longer than elsewhere"
    elif typical:
        text = f"{name} took {format_duration(took)}, against {format_duration(typical)} elsewhere"
    else:
        text = f"{name} took {format_duration(took)}, and does not usually run"
    if opening := _OPENINGS.get(cause["kind"]):
        text = f"{opening}; {text}"
    if cause["log"] and (name is None or cause["kind"] == "never_entered"):
        text += f'; the log says "{cut(cause["log"], _LONGEST_LOG)}"'
    return text


def _short(name: str) -> str:
    """PyTorch adds the class to a range's name after a `#`, and a kernel's name has its signature."""
    if len(name) <= _LONGEST_NAME:
        return name
    return cut(name.partition("#")[0].removeprefix("void ") or name, _LONGEST_NAME)


def _waiting(summary: Summary) -> Iterator[str]:
    """Someone comes last in a healthy run too, so a rank is named only if it has part in a cause."""
    at_start = sum(summary._waits_at_start.values())
    if not (waiting := column_sum(summary.collectives, "wait_ns") - at_start):
        return
    text = (
        f"Ranks waited {format_duration(waiting)} in all, in {plural(len(summary.collectives), 'collective')}"
    )
    caused = Counter({f"rank {row['rank']}": row["caused_wait_ns"] or 0 for row in summary.ranks.to_pylist()})
    if not caused and summary._waiting:
        for row in summary._waiting.to_pylist():
            caused[row["who"]] += row["caused_ns"]
    suspects = {whose(cause, summary) for cause in summary.causes.to_pylist()}
    for who, time in caused.most_common(1):
        if time and (suspects & {who, _ALL} or summary.judged_ns is None):
            text += f"; {percent(min(time, waiting), waiting)} of it was for {who}"
    if at_start > waiting / 20:
        text += (
            f". Another {format_duration(at_start)} is only because the recordings began at different times"
        )
    yield f"{text}."


def _a_device(summary: Summary) -> str:
    return "The device" if len(summary.devices) == 1 else "A typical device"


def _median_device(devices: Sequence[Row], time_of: Callable[[Row], int]) -> Row:
    """By that time's share of its span. So a device that the program hardly uses does not decide."""
    return sorted(devices, key=lambda each: time_of(each) / each["span_ns"])[(len(devices) - 1) // 2]


def _transfers(summary: Summary) -> Iterator[str]:
    """Transfers that take as long in every step are no cause, but they may be most of the run."""

    def communicating(device: Row) -> int:
        return int(device["communication_ns"] - (device["wait_ns"] or 0))

    if not (devices := [each for each in summary.devices.to_pylist() if each["span_ns"]]):
        return
    for what, time_of in (("copies", itemgetter("copy_ns")), ("communication", communicating)):
        device = _median_device(devices, time_of)
        if (time := time_of(device)) >= _BOUND_BY_TRANSFERS * device["span_ns"]:
            share = percent(time, device["span_ns"])
            yield f"{_a_device(summary)} spent {share} of its time on {what} that no computing hid."


def _idle_time(summary: Summary) -> Iterator[str]:
    def starved(device: Row) -> int:
        return int(device["idle_unlaunched_ns"] + device["idle_launching_ns"])

    devices = [each for each in summary.devices.to_pylist() if each["idle_unlaunched_ns"] is not None]
    if not devices:
        return
    device = _median_device(devices, starved)
    idle, span = device["idle_ns"], device["span_ns"]
    if idle < _NOTABLY_IDLE * span:
        return
    if starved(device) >= _BOUND_BY_HOST * span:
        yield _BOUND
    reasons = sorted((key for key in _IDLE_REASONS if device[key] >= idle / 10), key=lambda key: -device[key])
    parts = ", ".join(f"{percent(device[key], idle)} {_IDLE_REASONS[key]}" for key in reasons)
    yield f"{_a_device(summary)} was idle for {percent(idle, span)} of its time; of that, {parts}."
