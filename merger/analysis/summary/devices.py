"""Where each device's time went, and which kernels took it."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Set
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from tracemerge.timeline import Coded
from tracemerge.timeline.arrays import INT64_MAX, Mask
from tracemerge.timeline.merged import TrackKind
from tracemerge.timeline.model.work import Doing

from ...relate.stage import Layout
from ..activity import device_activity
from ..collectives import Collectives
from ..work import WorkBatch, work_batches
from .stalls import INSIDE_KERNELS
from .tables import DEVICES, KERNELS, table_of


def devices_of(layout: Layout, sources: Set[int]) -> Mask:
    """Which tracks are devices that one of these sources saw."""
    found = [
        track.kind is TrackKind.DEVICE and not sources.isdisjoint(track.sources) for track in layout.tracks
    ]
    return np.array(found or [False])


def device_table(layout: Layout, is_timed: Mask, collectives: Collectives, scratch: Path) -> pa.Table:
    times: defaultdict[int, Counter[Doing]] = defaultdict(Counter)
    firsts: dict[int, int] = {}
    lasts: dict[int, int] = {}
    for spans in device_activity(layout, collectives, scratch):
        owner, lengths = int(spans.owner[0]), spans.end - spans.begin
        if is_timed[owner]:
            times[owner].update({doing: int(lengths[spans.doing == doing].sum()) for doing in Doing})
            firsts.setdefault(owner, int(spans.begin[0]))
            lasts[owner] = int(spans.end[-1])
    rows, members = [], set(np.unique(collectives.members.owner).tolist())
    for owner in sorted(
        times, key=lambda owner: (layout.tracks[owner].rank or 0, layout.tracks[owner].order)
    ):
        track, own, span = layout.tracks[owner], times[owner], lasts[owner] - firsts[owner]
        rows.append(
            {
                "device": track.name,
                "rank": track.rank,
                "ts": firsts[owner],
                "span_ns": span,
                "busy_ns": own.total(),
                "compute_ns": own[Doing.COMPUTING],
                "communication_ns": own[Doing.COMMUNICATING] + own[Doing.WAITING],
                "copy_ns": own[Doing.COPYING],
                "idle_ns": span - own.total(),
                "wait_ns": own[Doing.WAITING] if owner in members else None,
            }
        )
    return table_of(DEVICES, rows)


def kernel_table(layout: Layout, is_timed: Mask) -> pa.Table:
    """The longest in total first."""
    rows: dict[tuple[str, str], dict[str, Any]] = {}
    for work in work_batches(layout):
        is_kernel = is_timed[work.owner] & (work.doing != Doing.COPYING)
        is_kernel &= ~Coded.from_arrow(work.located.batch["category"]).among(INSIDE_KERNELS)[work.rows]
        for found in _totals(work.take(is_kernel), layout.filter.window):
            row = rows.setdefault((found["name"], found["kind"]), found)
            if row is not found:
                row["count"] += found["count"]
                row["total_ns"] += found["total_ns"]
                row["min_ns"] = min(row["min_ns"], found["min_ns"])
                row["max_ns"] = max(row["max_ns"], found["max_ns"])
    return table_of(KERNELS, list(rows.values())).sort_by([("total_ns", "descending"), ("name", "ascending")])


def _totals(work: WorkBatch, window: tuple[int, int]) -> Iterable[dict[str, Any]]:
    located, rows = work.located, work.rows
    lengths = np.minimum(located.end[rows], window[1]) - np.maximum(located.begin[rows], window[0])
    kernels = Coded.from_columns(Coded.from_arrow(located.batch["name"]).take(rows), work.doing)
    total, longest = np.zeros((2, len(kernels.values)), np.int64)
    shortest, count = np.full_like(total, INT64_MAX), np.bincount(kernels.indices)
    np.add.at(total, kernels.indices, lengths)
    np.minimum.at(shortest, kernels.indices, lengths)
    np.maximum.at(longest, kernels.indices, lengths)
    for at, (name, doing) in enumerate(kernels.values):
        yield {
            "name": name,
            "kind": "compute" if doing == Doing.COMPUTING else "communication",
            "count": int(count[at]),
            "total_ns": int(total[at]),
            "min_ns": int(shortest[at]),
            "max_ns": int(longest[at]),
        }
