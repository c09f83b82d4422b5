"""What a reader sees of a summary: the leading rows of each table, for a terminal or a page."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from statistics import median

import pyarrow as pa
import pyarrow.compute as pc

from tracemerge.timeline.wording import format_duration, plural

from ..notation import number_ranges
from .cells import (
    Row,
    Section,
    column_sum,
    duration,
    leading,
    percent,
    remark_on,
    since_start,
    size_of,
    tenths,
    without_empty_columns,
)
from .driver_sections import driver_sections
from .summary import Summary

# A shorter gap, as a share of its device's time, is not worth a line.
_LEAST_GAP = 0.005
_MOST_NAMESAKES = 8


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
        *driver_sections(summary, most),
    )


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
    for rank in leading(summary.ranks, order, most) if len(summary.ranks) > 1 else ():
        if not rank[order]:
            break
        row = {"rank": str(rank["rank"])}
        if blames:
            row["made others wait"] = duration(rank["caused_wait_ns"])
            row["share"] = percent(rank["caused_wait_ns"], waiting)
            row["came last"] = "" if rank["times_last"] is None else plural(rank["times_last"], "time")
        rows.append(row | {"waited": duration(rank["wait_ns"]), "mean step": duration(rank["mean_step_ns"])})
    which = "most waited for" if blames else "slowest"
    return Section("ranks", "Ranks", remark_on(which, rows, len(summary.ranks)), rows)


def _collectives(summary: Summary, most: int) -> Section:
    at_start = pc.is_in(summary.collectives["id"], pa.array(summary._waits_at_start, pa.int64()))
    rows = [
        {
            "id": str(collective["id"]),
            "at": since_start(collective["ts"], summary),
            "step": "" if collective["step"] is None else str(collective["step"]),
            "waiting": format_duration(collective["wait_ns"]),
            "transfer": duration(collective["transfer_ns"]),
            "size": size_of(collective["bytes"], "B"),
            "bandwidth": size_of(collective["bytes_per_second"], "B/s"),
            "came last": _culprit(collective),
            "kind": collective["kind"],
            "group": collective["group"] or plural(collective["members"], "rank"),
        }
        for collective in leading(summary.collectives.filter(pc.invert(at_start)), "dur_ns", most)
    ]
    remark = remark_on("longest", rows, len(summary.collectives))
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
        row["waiting"] = duration(sum(rank["wait_ns"] or 0 for rank in ranks) or None)
        is_blamed = late["caused_wait_ns"] and not is_healthy(summary)
        row["most waited for"] = _of_rank(late, "caused_wait_ns") if is_blamed else ""
        rows.append(row)
    remark = remark_on("slowest", rows, len(longest))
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
    return Section("steps", "Steps of each input", remark_on("first", rows, len(inputs)), rows, ["input"])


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
            "comm. hidden": tenths(device["hidden_communication_share"]),
            "device": device["device"],
        }
        for device in shown_devices(summary, most)
    ]
    remark = remark_on("with the most and the least compute", rows, len(summary.devices))
    return Section("devices", "Devices", remark, rows, ["device"])


def _gaps(summary: Summary, most: int) -> Section:
    spans = {device["device"]: device["span_ns"] for device in summary.devices.to_pylist()}
    rows = [
        {
            "idle": format_duration(gap["dur_ns"]),
            "at": since_start(gap["ts"], summary),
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
            "device": duration(scope[f"{prefix}device_ns"]),
            "share": percent(scope[f"{prefix}device_ns"], work),
            "host": format_duration(scope[f"{prefix}host_ns"]),
            "count": f"{scope['count']:,}",
            "name": scope["name"],
        }
        for scope in leading(scopes, order, most)
        if scope[order]
    ]
    which = "that launched most work" if "device" in order else "longest on the host"
    return Section(table, table.title(), remark_on(which, rows, len(scopes)), rows, ["name"])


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
    return Section(
        "kernels", title, remark_on("longest in total", rows, len(summary.kernels)), rows, ["name"]
    )


def _culprit(collective: Row) -> str:
    if collective.get("missing"):
        return f"never: rank {number_ranges(collective['missing'])}"
    rank = collective["last_rank"]
    if rank is not None:
        return f"rank {rank}"
    return collective["last_track"] or "unclear"


def _of_rank(row: Row, column: str) -> str:
    time = format_duration(row[column])
    return f"{time} ({row['input']})" if row["rank"] is None else f"{time} (rank {row['rank']})"
