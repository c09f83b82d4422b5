"""The summary, and what a reader sees of it: the leading rows of each table, for a terminal or a page."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from statistics import median
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc
from attrs import frozen

from tracemerge.timeline.arrays import utf8
from tracemerge.timeline.wording import format_duration, plural

from .model import Report, json_text

Row = Mapping[str, Any]


_TABLES = ("collectives", "ranks", "steps", "devices", "kernels", "stalls")


@frozen(kw_only=True, eq=False, repr=False)
class Summary(Mapping[str, pa.Table]):
    """Who was late and where the time went, as Arrow tables: `summary.kernels` or `summary["kernels"]`."""

    collectives: pa.Table
    ranks: pa.Table
    steps: pa.Table
    devices: pa.Table
    kernels: pa.Table
    stalls: pa.Table
    notes: list[str]
    """What the figures leave out, and why."""
    report: Report
    """How the inputs were read and placed."""

    def __getitem__(self, name: str) -> pa.Table:
        if name not in _TABLES:
            raise KeyError(name)
        return getattr(self, name)

    def __iter__(self) -> Iterator[str]:
        return iter(_TABLES)

    def __len__(self) -> int:
        return len(_TABLES)

    def __repr__(self) -> str:
        return f"<Summary: {', '.join(f'{name} {len(table):,}' for name, table in self.items())}>"

    def to_dict(self) -> dict[str, Any]:
        lists = {name: table.to_pylist() for name, table in self.items()}
        notes = [utf8(note).decode() for note in self.notes]
        return {"timeline": utf8(self.report.timeline).decode(), **lists, "notes": notes}

    def to_json(self) -> str:
        return json_text(self.to_dict())


class Section(NamedTuple):
    table: str
    """The name of the summary's table that it shows."""
    title: str
    remark: str
    rows: Sequence[Mapping[str, str]]
    """Cells by their heading."""
    texts: Sequence[str] = ()
    """The headings of the columns that hold names, which may be long. The others hold figures."""


def headline(summary: Summary) -> str:
    """The answer to "who was late", if there are collectives."""
    if not len(summary.collectives):
        return ""
    waiting, collectives = (
        _sum(summary.collectives, "wait_ns"),
        plural(len(summary.collectives), "collective"),
    )
    text = f"Ranks waited {format_duration(waiting)} in all, in {collectives}"
    # Some profilers do not say which rank they recorded, and then only the input tells who was late.
    blamed = summary.collectives.filter(summary.collectives["last_input"].is_valid())
    by_culprit = blamed.group_by(["last_rank", "last_input"], use_threads=False).aggregate(
        [("wait_ns", "sum")]
    )
    worst = _leading(by_culprit, "wait_ns_sum", 1)
    if not worst or not worst[0]["wait_ns_sum"]:
        return f"{text}; no rank was clearly late."
    return f"{text}; {_share(worst[0]['wait_ns_sum'], waiting)} of it was for {_culprit(worst[0])}."


def sections(summary: Summary, most: int) -> Iterator[Section]:
    """Ranks, steps and devices get `most` rows, and the top lists half as many. An empty table gets none."""
    top = (most + 1) // 2
    for section in (
        _ranks(summary, most),
        _collectives(summary, top),
        _steps(summary, most),
        _devices(summary, most),
        _kernels(summary, top),
        _stalls(summary, top),
    ):
        # A column that says nothing, such as waiting where there is one rank, is left out.
        headings = {heading for row in section.rows for heading, cell in row.items() if cell}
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
    waiting, has_collectives = _sum(summary.collectives, "wait_ns"), len(summary.collectives) > 0
    order = "caused_wait_ns" if has_collectives else "mean_step_ns"
    rows = []
    for rank in _leading(summary.ranks, order, most) if len(summary.ranks) > 1 else ():
        row = {"rank": str(rank["rank"])}
        if has_collectives:
            row["made others wait"] = _duration(rank["caused_wait_ns"])
            row["share"] = "" if rank["caused_wait_ns"] is None else _share(rank["caused_wait_ns"], waiting)
            row["came last"] = "" if rank["times_last"] is None else plural(rank["times_last"], "time")
            row["waited"] = _duration(rank["wait_ns"])
        rows.append(row | {"mean step": _duration(rank["mean_step_ns"])})
    which = "most waited for" if has_collectives else "slowest"
    return Section("ranks", "Ranks", _remark(which, rows, len(summary.ranks)), rows)


def _collectives(summary: Summary, most: int) -> Section:
    waiting = _sum(summary.collectives, "wait_ns")
    rows = [
        {
            "id": str(collective["id"]),
            "at": format_duration(collective["ts"] - summary.report.start_ns),
            "step": "" if collective["step"] is None else str(collective["step"]),
            "waiting": format_duration(collective["wait_ns"]),
            "share": _share(collective["wait_ns"], waiting),
            "came last": _culprit(collective),
            "members": f"{collective['members']:,}",
            "kind": collective["kind"],
        }
        for collective in _leading(summary.collectives, "wait_ns", most)
    ]
    remark = _remark("costliest", rows, len(summary.collectives))
    return Section("collectives", "Collectives", remark, rows, ["came last", "kind"])


def _steps(summary: Summary, most: int) -> Section:
    by_number: defaultdict[int, list[Row]] = defaultdict(list)
    longest = summary.steps.group_by("step", use_threads=False).aggregate([("dur_ns", "max")])
    numbers = pa.array([row["step"] for row in _leading(longest, "dur_ns_max", most)], pa.int64())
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
        remark += f"; the median is {format_duration(median(longest['dur_ns_max'].to_pylist()))}"
    return Section("steps", "Steps", remark, rows, ["fastest", "slowest", "most waited for"])


def _devices(summary: Summary, most: int) -> Section:
    rows = [
        {
            "span": format_duration(device["span_ns"]),
            "busy": format_duration(device["busy_ns"]),
            "compute": _share(device["compute_ns"], device["span_ns"]),
            "communication": _share(device["communication_ns"], device["span_ns"]),
            "copies": _share(device["copy_ns"], device["span_ns"]),
            "idle": "" if device["idle_ns"] is None else _share(device["idle_ns"], device["span_ns"]),
            "left out": _share(device["left_out_ns"], device["span_ns"]) if device["left_out_ns"] else "",
            "device": device["device"],
        }
        for device in shown_devices(summary, most)
    ]
    remark = _remark("with the most and the least compute", rows, len(summary.devices))
    return Section("devices", "Devices", remark, rows, ["device"])


def _kernels(summary: Summary, most: int) -> Section:
    total = _sum(summary.kernels, "total_ns")
    rows = [
        {
            "total": format_duration(kernel["total_ns"]),
            "share": _share(kernel["total_ns"], total),
            "count": f"{kernel['count']:,}",
            "mean": format_duration(kernel["total_ns"] / kernel["count"]),
            "name": kernel["name"],
        }
        for kernel in summary.kernels[:most].to_pylist()
    ]
    return Section(
        "kernels", "Kernels", _remark("longest in total", rows, len(summary.kernels)), rows, ["name"]
    )


def _stalls(summary: Summary, most: int) -> Section:
    total, has_one_kernel = _sum(summary.stalls, "stall_cycles"), len(summary.stalls["kernel"].unique()) == 1
    rows = [
        {
            "cycles": f"{stall['stall_cycles']:,}",
            "share": _share(stall["stall_cycles"], total),
            "hits": f"{stall['count']:,}",
            "address": "" if stall["address"] is None else hex(stall["address"]),
            "instruction": stall["instruction"],
            "source": (stall["source"] or "").rpartition("/")[2],
            "kernel": "" if has_one_kernel else stall["kernel"] or "",
        }
        for stall in summary.stalls[:most].to_pylist()
    ]
    remark = _remark("that stall most", rows, len(summary.stalls))
    return Section("stalls", "Stalled instructions", remark, rows, ["instruction", "source", "kernel"])


def _culprit(collective: Row) -> str:
    rank = collective["last_rank"]
    if rank is not None:
        return f"rank {rank}"
    return collective["last_input"] or "unclear"


def _leading(table: pa.Table, column: str, most: int) -> list[Row]:
    rows: list[Row] = table.take(pc.sort_indices(table, [(column, "descending")])[:most]).to_pylist()
    return rows


def _remark(which: str, shown: Sequence[Row], count: int) -> str:
    return f"of {count:,}, the {len(shown)} {which}" if count > len(shown) else ""


def _sum(table: pa.Table, column: str) -> int:
    return int(pc.sum(table[column], min_count=0).as_py())


def _share(part: int, whole: int) -> str:
    if 0 < part < whole / 200:
        return "<1%"
    if 0 < whole - part < whole / 200:
        return ">99%"
    return f"{part / whole:.0%}" if whole else ""


def _duration(nanoseconds: int | None) -> str:
    return "" if nanoseconds is None else format_duration(nanoseconds)


def _of_rank(row: Row, column: str) -> str:
    time = format_duration(row[column])
    return f"{time} ({row['input']})" if row["rank"] is None else f"{time} (rank {row['rank']})"
