"""Gathers the summary. It reads the recordings a batch at a time, and needs no sorted stream of events."""

from collections.abc import Iterator, Set
from pathlib import Path
from typing import NamedTuple

import numpy as np

from tracemerge.clocksync.mapping import Placement
from tracemerge.timeline.wording import plural, some

from ...read.stage import Read
from ...relate.stage import Layout
from ...report.model import Report
from ..collectives import Collectives
from .devices import device_table, devices_of, kernel_table
from .stalls import Stalls
from .steps import StepGatherer
from .tables import Summary
from .wait_grid import WaitGrid
from .waits import Waits

NOTHING_SELECTED = "the selection keeps no event"
_NO_INSTRUCTIONS = "instructions left out by `detail`"


class Summarised(NamedTuple):
    summary: Summary
    grid: WaitGrid | None


def summarise(
    read: Read, layout: Layout, collectives: Collectives, report: Report, scratch: Path
) -> Summarised:
    merged = {source.index for source in read.sources if source.earlier_placement}
    untimed = {index for index, each in enumerate(layout.sources) if each.placement is Placement.ORDER_ONLY}
    usable = set(range(len(layout.sources))) - merged - untimed
    steps, stalls, is_selected = StepGatherer(layout), Stalls(), np.zeros(len(layout.tracks), bool)
    for index, source in enumerate(layout.sources):
        for located in source.all_located():
            kept = layout.filter.keeps(located, source.participant.label)
            is_selected[located.track[kept]] = True
            stalls.add(index, located.batch, kept)
            if index in usable:
                steps.add(index, located, kept)
    ranks = {layout.tracks[track].rank for track in np.flatnonzero(is_selected).tolist()}
    waits, is_timed = Waits(layout, collectives, steps.finish()), devices_of(layout, usable)
    summary = Summary(
        collectives=waits.collective_table(),
        ranks=waits.rank_table({rank for rank in ranks if rank is not None}),
        steps=waits.step_table(),
        devices=device_table(layout, is_timed, collectives, scratch),
        kernels=kernel_table(layout, is_timed),
        stalls=stalls.table(),
        notes=list(_left_out(layout, merged, untimed, report)),
        report=report,
    )
    summary.notes.extend(_unmatched(summary, collectives))
    if layout.tracks and not is_selected.any():
        summary.notes.append(NOTHING_SELECTED)
    elif not summary.notes and not any(len(table) for name, table in summary.items() if name != "ranks"):
        summary.notes.append("there are no collectives, steps, kernels or thread traces")
    return Summarised(summary, waits.grid())


def _left_out(layout: Layout, merged: Set[int], untimed: Set[int], report: Report) -> Iterator[str]:
    reasons = {
        "a merged trace does not say which slices are a rank's kernels; give the recordings instead": merged,
        "the records have an order but no times": untimed,
    }
    for reason, sources in reasons.items():
        if labels := [layout.sources[index].participant.label for index in sorted(sources)]:
            yield f"no times from {some(labels, 2)}: {reason}"
    if left_out := sum(source.tallies.get(_NO_INSTRUCTIONS, 0) for source in report.sources):
        yield f"the stalls lack {plural(left_out, 'instruction')}; --detail instructions reads them all"


def _unmatched(summary: Summary, collectives: Collectives) -> Iterator[str]:
    if len(collectives):
        ranks = [f"rank {row['rank']}" for row in summary.ranks.to_pylist() if row["times_last"] is None]
        if ranks:
            yield f"no collective of {some(ranks, 3)} was matched with proof, so waiting there is unknown"
    elif len(summary.ranks) > 1 or "communication" in summary.kernels["kind"].to_pylist():
        yield "no collective was matched with proof between the files of two ranks, so waiting is unknown"
