"""What a reader sees of a summary: the leading rows of each table, for a terminal or a page."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import count
from statistics import median
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from tracemerge.timeline.wording import format_duration, plural, some

from ..notation import number_ranges
from .summary import Summary

Row = Mapping[str, Any]

_NOTHING = ("", "0%", "0.0%", "0 ns", "0 times")
# A shorter gap, as a share of its device's time, is not worth a line.
_LEAST_GAP = 0.005
_MOST_NAMESAKES = 8


class Section(NamedTuple):
    table: str
    """The name of the summary's table that it shows."""
    title: str
    remark: str
    rows: Sequence[Mapping[str, str]]
    """Cells by their heading."""
    texts: Sequence[str] = ()
    """The headings of the columns that hold names, which may be long. The others hold figures."""

    @property
    def heading(self) -> str:
        return f"{self.title} ({self.remark})" if self.remark else self.title


def sections(summary: Summary, most: int) -> Iterator[Section]:
    """Ranks, steps and devices get `most` rows, and the top lists half as many. An empty table gets none."""
    top = (most + 1) // 2
    return without_empty_columns(
        *([] if summary._has_several_runs else [_ranks(summary, most)]),
        _collectives(summary, top),
        _runs(summary, most) if summary._has_several_runs else _steps(summary, most),
        _devices(summary, most),
        _gaps(summary, (top + 1) // 2),
        _scopes(summary, "ranges", top),
        _scopes(summary, "operators", top),
        _kernels(summary, top),
        _commands(summary, top),
        _failures(summary, top),
        _calls(summary, most),
        _waves(summary, top),
        _stalls(summary, top),
        _lines(summary, top),
    )


def without_empty_columns(*whole: Section) -> Iterator[Section]:
    """Leaves out a column that says nothing, such as waiting where there is one rank, and such a table."""
    for section in whole:
        headings = {heading for row in section.rows for heading, cell in row.items() if cell not in _NOTHING}
        rows = [{key: cell for key, cell in row.items() if key in headings} for row in section.rows]
        if len(headings) > 1:
            yield section._replace(rows=rows)


def is_healthy(summary: Summary) -> bool:
    """Some rank comes last in a healthy run too, but is not shown as a culprit."""
    return summary.judged_ns is not None and not len(summary.causes)


def shown_devices(summary: Summary, most: int) -> list[Row]:
    """All of them or, of too many, those that computed most and least."""
    devices: list[Row] = summary.devices.to_pylist()
    if len(devices) <= most:
        return devices
    devices.sort(key=lambda device: -device["compute_ns"])
    return devices[: most - most // 2] + devices[len(devices) - most // 2 :]


def _ranks(summary: Summary, most: int) -> Section:
    waiting = column_sum(summary.collectives, "wait_ns") - sum(summary._waits_at_start.values())
    blames = len(summary.collectives) > 0 and not is_healthy(summary)
    order = "caused_wait_ns" if blames else "mean_step_ns"
    rows = []
    for rank in _leading(summary.ranks, order, most) if len(summary.ranks) > 1 else ():
        if not rank[order]:
            break
        row = {"rank": str(rank["rank"])}
        if blames:
            row["made others wait"] = _duration(rank["caused_wait_ns"])
            row["share"] = percent(rank["caused_wait_ns"], waiting)
            row["came last"] = "" if rank["times_last"] is None else plural(rank["times_last"], "time")
        rows.append(
            row | {"waited": _duration(rank["wait_ns"]), "mean step": _duration(rank["mean_step_ns"])}
        )
    which = "most waited for" if blames else "slowest"
    return Section("ranks", "Ranks", _remark(which, rows, len(summary.ranks)), rows)


def _collectives(summary: Summary, most: int) -> Section:
    at_start = pc.is_in(summary.collectives["id"], pa.array(summary._waits_at_start, pa.int64()))
    rows = [
        {
            "id": str(collective["id"]),
            "at": format_duration(collective["ts"] - summary.report.start_ns),
            "step": "" if collective["step"] is None else str(collective["step"]),
            "waiting": format_duration(collective["wait_ns"]),
            "transfer": _duration(collective["transfer_ns"]),
            "size": _size(collective["bytes"], "B"),
            "bandwidth": _size(collective["bytes_per_second"], "B/s"),
            "came last": _culprit(collective),
            "kind": collective["kind"],
            "group": collective["group"] or plural(collective["members"], "rank"),
        }
        for collective in _leading(summary.collectives.filter(pc.invert(at_start)), "dur_ns", most)
    ]
    remark = _remark("longest", rows, len(summary.collectives))
    return Section("collectives", "Collectives", remark, rows, ["came last", "kind", "group"])


def _steps(summary: Summary, most: int) -> Section:
    by_number: defaultdict[int, list[Row]] = defaultdict(list)
    by_length = summary.steps.select(["step", "dur_ns"]).sort_by("dur_ns").to_pydict()
    longest = Counter(dict(zip(by_length["step"], by_length["dur_ns"], strict=True)))
    numbers = pa.array([number for number, _ in longest.most_common(most)], pa.int64())
    for row in summary.steps.filter(pc.is_in(summary.steps["step"], numbers)).to_pylist():
        by_number[row["step"]].append(row)
    rows = []
    for number, ranks in sorted(by_number.items()):
        row = {"step": str(number)}
        ranks.sort(key=lambda rank: rank["dur_ns"])
        late = max(ranks, key=lambda rank: rank["caused_wait_ns"] or 0)
        if len(longest) == len(summary.steps):
            row["time"] = format_duration(ranks[0]["dur_ns"])
        else:
            row["fastest"] = _of_rank(ranks[0], "dur_ns")
            row["median"] = format_duration(median(rank["dur_ns"] for rank in ranks))
            row["slowest"] = _of_rank(ranks[-1], "dur_ns")
        row["waiting"] = _duration(sum(rank["wait_ns"] or 0 for rank in ranks) or None)
        is_blamed = late["caused_wait_ns"] and not is_healthy(summary)
        row["most waited for"] = _of_rank(late, "caused_wait_ns") if is_blamed else ""
        rows.append(row)
    remark = _remark("slowest", rows, len(longest))
    if remark:
        remark += f"; the median is {format_duration(median(longest.values()))}"
    return Section("steps", "Steps", remark, rows, ["fastest", "slowest", "most waited for"])


def _runs(summary: Summary, most: int) -> Section:
    inputs = summary.steps.group_by("input", use_threads=False).aggregate(
        [("dur_ns", "count"), ("dur_ns", "mean")]
    )
    rows = [
        {
            "steps": f"{each['dur_ns_count']:,}",
            "mean step": format_duration(each["dur_ns_mean"]),
            "input": each["input"],
        }
        for each in inputs[:most].to_pylist()
    ]
    return Section("steps", "Steps of each input", _remark("first", rows, len(inputs)), rows, ["input"])


def _devices(summary: Summary, most: int) -> Section:
    rows = [
        {
            "span": format_duration(device["span_ns"]),
            "compute": percent(device["compute_ns"], device["span_ns"]),
            "comm.": percent(device["communication_ns"], device["span_ns"]),
            "waiting": percent(device["wait_ns"], device["span_ns"]),
            "copies": percent(device["copy_ns"], device["span_ns"]),
            "idle": percent(device["idle_ns"], device["span_ns"]),
            "unlaunched": percent(device["idle_unlaunched_ns"], device["span_ns"]),
            "left out": percent(device["left_out_ns"], device["span_ns"]) if device["left_out_ns"] else "",
            "comm. hidden": _tenths(device["hidden_communication_share"]),
            "device": device["device"],
        }
        for device in shown_devices(summary, most)
    ]
    remark = _remark("with the most and the least compute", rows, len(summary.devices))
    return Section("devices", "Devices", remark, rows, ["device"])


def _gaps(summary: Summary, most: int) -> Section:
    spans = {device["device"]: device["span_ns"] for device in summary.devices.to_pylist()}
    rows = [
        {
            "idle": format_duration(gap["dur_ns"]),
            "at": format_duration(gap["ts"] - summary.report.start_ns),
            "step": "" if gap["step"] is None else str(gap["step"]),
            "device": gap["device"] if len(spans) > 1 else "",
            "the host was in": gap["name"] or "",
            "within": gap["range"] if gap["range"] not in (None, gap["name"]) else "",
            "after": gap["after_sync"] or "",
        }
        for gap in summary.gaps[:most].to_pylist()
        if gap["dur_ns"] >= _LEAST_GAP * spans[gap["device"]]
    ]
    return Section("gaps", "Longest gaps", "", rows, ["device", "the host was in", "within", "after"])


def _scopes(summary: Summary, table: str, most: int) -> Section:
    """Operators show their own time, and ranges all that is inside them. Steps have their own section."""
    scopes, prefix = summary[table], "total_" if table == "ranges" else ""
    if table == "ranges":
        is_step = pc.is_in(scopes["name"], summary.steps["name"].unique())
        scopes = _by_family(scopes.filter(pc.invert(is_step)))
    order = f"{prefix}device_ns" if column_sum(summary[table], "device_ns") else f"{prefix}host_ns"
    work = column_sum(summary.kernels, "total_ns")
    rows = [
        {
            "device": _duration(scope[f"{prefix}device_ns"]),
            "share": percent(scope[f"{prefix}device_ns"], work),
            "host": format_duration(scope[f"{prefix}host_ns"]),
            "count": f"{scope['count']:,}",
            "name": scope["name"],
        }
        for scope in _leading(scopes, order, most)
        if scope[order]
    ]
    which = "that launched most work" if "device" in order else "longest on the host"
    return Section(table, table.title(), _remark(which, rows, len(scopes)), rows, ["name"])


def _by_family(ranges: pa.Table) -> pa.Table:
    """Many names that differ only in their numbers, like `batch 17`, become one, like `batch #`."""
    family = pc.replace_substring_regex(ranges["name"], "[0-9]+", "#")
    sizes = pc.value_counts(family)
    large = sizes.field("values").filter(pc.greater(sizes.field("counts"), _MOST_NAMESAKES))
    if not len(large):
        return ranges
    ranges = ranges.set_column(0, "name", pc.if_else(pc.is_in(family, large), family, ranges["name"]))
    figures = ranges.column_names[1:]
    sums = ranges.group_by("name", use_threads=False).aggregate([(key, "sum") for key in figures])
    return sums.rename_columns(ranges.column_names)


def _kernels(summary: Summary, most: int) -> Section:
    total = column_sum(summary.kernels, "total_ns")
    rows = [
        {
            "total": format_duration(kernel["total_ns"]),
            "share": percent(kernel["total_ns"], total),
            "count": f"{kernel['count']:,}",
            "mean": format_duration(kernel["total_ns"] / kernel["count"]),
            "name": kernel["name"],
        }
        for kernel in summary.kernels[:most].to_pylist()
        if kernel["total_ns"]
    ]
    title = "Kernels and copies" if "copy" in summary.kernels["kind"].unique().to_pylist() else "Kernels"
    return Section("kernels", title, _remark("longest in total", rows, len(summary.kernels)), rows, ["name"])


def _commands(summary: Summary, most: int) -> Section:
    commands, has_one_device = summary.commands.to_pylist(), len(summary.commands["device"].unique()) == 1
    rows = [
        {
            "total": _duration(command["total_ns"]),
            "count": f"{command['count']:,}",
            "longest": _duration(command["max_ns"]),
            "mean delay": _duration(command["mean_delay_ns"]),
            "longest delay": _duration(command["max_delay_ns"]),
            "device": "" if has_one_device else command["device"],
            "context": command["context"],
            "name": command["name"],
        }
        for command in commands[:most]
    ]
    remarks = [_remark("longest in total", rows, len(commands))]
    if None in (shares := {command["hidden_share"] for command in commands}):
        remarks.append("gaps hide an unknown share of the run")
    elif any(shares):
        remarks.append(f"gaps hide {'up to ' * (len(shares) > 1)}{_tenths(max(shares))} of the run")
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
            "first at": _since_start(call["first_failure_ts"], summary),
            "line": str(call.get("first_failure_line") or ""),
            "name": call["name"],
            "result": call["first_failure_result"] or "",
        }
        for call in shown
    ]
    return Section(
        "calls", "Failed calls", _remark("earliest of their APIs", rows, len(calls)), rows, ["name", "result"]
    )


def _calls(summary: Summary, most: int) -> Section:
    """Operators and collectives say more than the calls inside them, so they get the room."""
    if len(summary.operators) or len(summary.collectives):
        most = 0
    calls = summary.calls[: (most + 1) // 2 if len(summary.kernels) else most].to_pylist()
    has_several_apis = len({call["api"] for call in calls}) > 1
    rows = [
        {
            "total": _duration(call["total_ns"]),
            "count": f"{call['count']:,}",
            "longest": _duration(call["max_ns"]),
            "at": _since_start(call["max_ts"], summary),
            "unfinished": f"{call['unfinished']:,}" if call["unfinished"] else "",
            "api": call["api"] if has_several_apis else "",
            "side": call["side"] or "",
            "name": call["name"],
        }
        for call in calls
    ]
    which = "longest in total" if column_sum(summary.calls, "total_ns") else "most frequent"
    return Section("calls", "Calls", _remark(which, rows, len(summary.calls)), rows, ["api", "side", "name"])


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
    return Section("waves", "Traced waves", _remark("longest", rows, len(summary.waves)), rows, ["kernel"])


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
    remark = _remark("that take longest", rows, len(summary.stalls))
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
    remark = _remark("that take longest", rows, len(summary.lines))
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


def _since_start(time: int | None, summary: Summary) -> str:
    return "" if time is None else format_duration(time - summary.report.start_ns)


def _culprit(collective: Row) -> str:
    if collective.get("missing"):
        return f"never: rank {number_ranges(collective['missing'])}"
    rank = collective["last_rank"]
    if rank is not None:
        return f"rank {rank}"
    return collective["last_track"] or "unclear"


def _leading(table: pa.Table, column: str, most: int) -> list[Row]:
    rows: list[Row] = table.take(pc.sort_indices(table, [(column, "descending")])[:most]).to_pylist()
    return rows


def _remark(which: str, shown: Sequence[Row], count: int) -> str:
    return (
        f"of {count:,}, the {'one' if len(shown) == 1 else len(shown)} {which}" if count > len(shown) else ""
    )


def column_sum(table: pa.Table, column: str) -> int:
    return int(pc.sum(table[column], min_count=0).as_py())


def percent(part: int | None, whole: int) -> str:
    if part is None:
        return ""
    if 0 < part < whole / 200:
        return "<1%"
    if 0 < whole - part < whole / 200:
        return ">99%"
    return f"{part / whole:.0%}" if whole else ""


def _size(amount: float | None, unit: str) -> str:
    if amount is None:
        return ""
    rounded = float(f"{amount:.3g}")
    power = sum(rounded >= 1000**power for power in range(1, 5))
    return f"{rounded / 1000**power:g} {' kMGT'[power].strip()}{unit}"


def _tenths(share: float | None) -> str:
    return "" if share is None else f"{share:.1%}"


def _duration(nanoseconds: int | None) -> str:
    return "" if nanoseconds is None else format_duration(nanoseconds)


def _of_rank(row: Row, column: str) -> str:
    time = format_duration(row[column])
    return f"{time} ({row['input']})" if row["rank"] is None else f"{time} (rank {row['rank']})"
