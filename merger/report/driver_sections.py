"""The sections on calls, on an NPU's commands and on thread traces."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import count

import pyarrow.compute as pc

from tracemerge.timeline.wording import some

from .cells import (
    Row,
    Section,
    column_sum,
    duration,
    percent,
    remark_on,
    since_start,
    tenths,
)
from .summary import Summary


def driver_sections(summary: Summary, most: int) -> Iterator[Section]:
    top = (most + 1) // 2
    yield from (_commands(summary, top), _failures(summary, top), _calls(summary, most))
    yield from (_waves(summary, top), _stalls(summary, top), _lines(summary, top))


def _commands(summary: Summary, most: int) -> Section:
    commands, has_one_device = summary.commands.to_pylist(), len(summary.commands["device"].unique()) == 1
    rows = [
        {
            "total": duration(command["total_ns"]),
            "count": f"{command['count']:,}",
            "longest": duration(command["max_ns"]),
            "mean delay": duration(command["mean_delay_ns"]),
            "longest delay": duration(command["max_delay_ns"]),
            "device": "" if has_one_device else command["device"],
            "context": command["context"],
            "name": command["name"],
        }
        for command in commands[:most]
    ]
    remarks = [remark_on("longest in total", rows, len(commands))]
    if None in (shares := {command["hidden_share"] for command in commands}):
        remarks.append("events were lost in an unknown share of the run")
    elif any(shares):
        remarks.append(f"events were lost in {'up to ' * (len(shares) > 1)}{tenths(max(shares))} of the run")
    remark = "; ".join(filter(None, remarks))
    return Section("commands", "NPU commands", remark, rows, ["device", "context", "name"])


def _failures(summary: Summary, most: int) -> Section:
    tables = (table.filter(pc.greater(table["failures"], 0)) for table in (summary.calls, summary.commands))
    calls = [call for table in tables for call in table.to_pylist()]
    calls.sort(key=lambda call: (call["first_failure_ts"] or 0, call.get("first_failure_line") or 0))
    # The APIs take turns, since a loader's search for its libraries fails early and often.
    counts = defaultdict[str | None, Iterator[int]](count)
    turns = sorted((next(counts[call.get("api")]), position) for position, call in enumerate(calls))
    shown = [calls[position] for position in sorted(position for _, position in turns[:most])]
    rows = [
        {
            "failed": f"{call['failures']:,} of {call['count']:,}",
            "first at": since_start(call["first_failure_ts"], summary),
            "line": str(call.get("first_failure_line") or ""),
            "name": call["name"],
            "result": call["first_failure_result"] or "",
        }
        for call in shown
    ]
    return Section(
        "calls",
        "Failed calls",
        remark_on("that failed first in each API", rows, len(calls)),
        rows,
        ["name", "result"],
    )


def _calls(summary: Summary, most: int) -> Section:
    """Operators and collectives say more than the calls inside them, so they get the room."""
    if len(summary.operators) or len(summary.collectives):
        most = 0
    calls = summary.calls[: (most + 1) // 2 if len(summary.kernels) else most].to_pylist()
    has_several_apis = len({call["api"] for call in calls}) > 1
    rows = [
        {
            "total": duration(call["total_ns"]),
            "count": f"{call['count']:,}",
            "longest": duration(call["max_ns"]),
            "at": since_start(call["max_ts"], summary),
            "unfinished": f"{call['unfinished']:,}" if call["unfinished"] else "",
            "api": call["api"] if has_several_apis else "",
            "side": call["side"] or "",
            "name": call["name"],
        }
        for call in calls
    ]
    which = "longest in total" if column_sum(summary.calls, "total_ns") else "most frequent"
    return Section(
        "calls", "Calls", remark_on(which, rows, len(summary.calls)), rows, ["api", "side", "name"]
    )


def _waves(summary: Summary, most: int) -> Section:
    rows = [
        {
            "waves": f"{kernel['count']:,}",
            "cycles": f"{kernel['total_cycles']:,}",
            **_split(kernel),
            "kernel": kernel["kernel"],
        }
        for kernel in summary.waves[:most].to_pylist()
    ]
    return Section("waves", "Traced waves", remark_on("longest", rows, len(summary.waves)), rows, ["kernel"])


def _stalls(summary: Summary, most: int) -> Section:
    rows = [
        {
            **_cycles(stall, summary),
            "hits": f"{stall['count']:,}",
            "address": "" if stall["address"] is None else hex(stall["address"]),
            "instruction": stall["instruction"],
            "waits for": some(list(map(hex, stall["waits_for"] or ())), 3),
            "source": _without_folder(stall["source"]),
            "kernel": _kernel_if_several(stall, summary),
        }
        for stall in summary.stalls[:most].to_pylist()
    ]
    remark = remark_on("that take longest", rows, len(summary.stalls))
    return Section("stalls", "Instructions", remark, rows, ["instruction", "waits for", "source", "kernel"])


def _lines(summary: Summary, most: int) -> Section:
    rows = [
        {
            **_cycles(line, summary),
            "source": _without_folder(line["source"]),
            "kernel": _kernel_if_several(line, summary),
        }
        for line in summary.lines[:most].to_pylist()
    ]
    remark = remark_on("that take longest", rows, len(summary.lines))
    return Section("lines", "Source lines", remark, rows, ["source", "kernel"])


def _cycles(row: Row, summary: Summary) -> dict[str, str]:
    share = percent(row["total_cycles"], column_sum(summary.stalls, "total_cycles"))
    return {"cycles": f"{row['total_cycles']:,}", "share": share, **_split(row, ("stall", "idle"))}


def _split(row: Row, parts: Sequence[str] = ("issue", "stall", "idle")) -> dict[str, str]:
    return {part: percent(row[f"{part}_cycles"], row["total_cycles"]) for part in parts}


def _without_folder(source: str | None) -> str:
    return (source or "").rpartition("/")[2]


def _kernel_if_several(row: Row, summary: Summary) -> str:
    return (row["kernel"] or "") if len(summary.stalls["kernel"].unique()) > 1 else ""
