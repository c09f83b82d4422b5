"""What a reader sees of a summary: the leading rows of each table, for a terminal or a page."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from statistics import median
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from tracemerge.timeline.wording import format_duration, plural

from ..notation import number_ranges
from .summary import Summary

Row = Mapping[str, Any]

_NOTHING = ("", "0%", "0 ns", "0 times")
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


def sections(summary: Summary, most: int) -> Iterator[Section]:
    """Ranks, steps and devices get `most` rows, and the top lists half as many. An empty table gets none."""
    top = (most + 1) // 2
    for section in (
        _ranks(summary, most),
        _collectives(summary, top),
        _steps(summary, most),
        _devices(summary, most),
        _gaps(summary, (top + 1) // 2),
        _scopes(summary, "ranges", top),
        _scopes(summary, "operators", top),
        _kernels(summary, top),
        _stalls(summary, top),
    ):
        # A column that says nothing, such as waiting where there is one rank, is left out.
        headings = {heading for row in section.rows for heading, cell in row.items() if cell not in _NOTHING}
        rows = [{key: cell for key, cell in row.items() if key in headings} for row in section.rows]
        if len(headings) > 1:
            yield section._replace(rows=rows)


def shown_devices(summary: Summary, most: int) -> list[Row]:
    """All of them or, of too many, those that computed most and least."""
    devices: list[Row] = summary.devices.to_pylist()
    if len(devices) <= most:
        return devices
    devices.sort(key=lambda device: -device["compute_ns"])
    return devices[: most - most // 2] + devices[len(devices) - most // 2 :]


def _ranks(summary: Summary, most: int) -> Section:
    waiting, has_collectives = column_sum(summary.collectives, "wait_ns"), len(summary.collectives) > 0
    order = "caused_wait_ns" if has_collectives else "mean_step_ns"
    rows = []
    for rank in leading(summary.ranks, order, most) if len(summary.ranks) > 1 else ():
        if not rank[order]:
            break
        row = {"rank": str(rank["rank"])}
        if has_collectives:
            row["made others wait"] = _duration(rank["caused_wait_ns"])
            row["share"] = percent(rank["caused_wait_ns"], waiting)
            row["came last"] = "" if rank["times_last"] is None else plural(rank["times_last"], "time")
            row["waited"] = _duration(rank["wait_ns"])
        rows.append(row | {"mean step": _duration(rank["mean_step_ns"])})
    which = "most waited for" if has_collectives else "slowest"
    return Section("ranks", "Ranks", _remark(which, rows, len(summary.ranks)), rows)


def _collectives(summary: Summary, most: int) -> Section:
    rows = [
        {
            "id": str(collective["id"]),
            "at": format_duration(collective["ts"] - summary.report.start_ns),
            "step": "" if collective["step"] is None else str(collective["step"]),
            "waiting": format_duration(collective["wait_ns"]),
            "transfer": _duration(collective["transfer_ns"]),
            "size": _size(collective["bytes"], "B"),
            "bandwidth": _size(collective["bytes_per_second"], "B/s"),
            "came last": culprit(collective),
            "kind": collective["kind"],
            "group": collective["group"] or plural(collective["members"], "rank"),
        }
        for collective in leading(summary.collectives, "dur_ns", most)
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
        row["most waited for"] = _of_rank(late, "caused_wait_ns") if late["caused_wait_ns"] else ""
        rows.append(row)
    remark = _remark("slowest", rows, len(longest))
    if remark:
        remark += f"; the median is {format_duration(median(longest.values()))}"
    return Section("steps", "Steps", remark, rows, ["fastest", "slowest", "most waited for"])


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
        for scope in leading(scopes, order, most)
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


def _stalls(summary: Summary, most: int) -> Section:
    total, has_one_kernel = (
        column_sum(summary.stalls, "stall_cycles"),
        len(summary.stalls["kernel"].unique()) == 1,
    )
    rows = [
        {
            "cycles": f"{stall['stall_cycles']:,}",
            "share": percent(stall["stall_cycles"], total),
            "hits": f"{stall['count']:,}",
            "address": "" if stall["address"] is None else hex(stall["address"]),
            "instruction": stall["instruction"],
            "source": (stall["source"] or "").rpartition("/")[2],
            "kernel": "" if has_one_kernel else stall["kernel"] or "",
        }
        for stall in summary.stalls[:most].to_pylist()
        if stall["stall_cycles"]
    ]
    remark = _remark("that stall most", rows, len(summary.stalls))
    return Section("stalls", "Stalled instructions", remark, rows, ["instruction", "source", "kernel"])


def culprit(collective: Row) -> str:
    if collective.get("missing"):
        return f"never: rank {number_ranges(collective['missing'])}"
    rank = collective["last_rank"]
    if rank is not None:
        return f"rank {rank}"
    return collective["last_track"] or "unclear"


def leading(table: pa.Table, column: str, most: int) -> list[Row]:
    rows: list[Row] = table.take(pc.sort_indices(table, [(column, "descending")])[:most]).to_pylist()
    return rows


def _remark(which: str, shown: Sequence[Row], count: int) -> str:
    return f"of {count:,}, the {len(shown)} {which}" if count > len(shown) else ""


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
