"""Reads two runs one after the other, and compares them."""

import tempfile
from collections.abc import Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path

from tracemerge.exporters.registry import exporter_for
from tracemerge.timeline.errors import UsageError

from ..analysis import tables  # noqa: F401 (before the workers are forked)
from ..outputs import is_page
from ..report.diff import Diff, Side
from ..report.html.diff import diff_cell, render_diff
from ..report.model import Report
from ..settings import Inputs, Settings
from ..workspace import Workspace
from .changes import find_changes, hidden, on_the_path
from .runs import Run, measure
from .timeline import side_by_side, typical_part
from .verdict import judge, unlike

_SIDES = ("before", "after")


def compare(
    inputs: Sequence[Inputs], output: Path | None, page: Path | None, force: bool, settings: Settings
) -> Diff:
    if output and exporter_for(output)[0].name != "perfetto":
        raise UsageError(f"the two runs can only be shown in a .pftrace, not in {output}")
    targets, runs, reports, shown = dict.fromkeys(filter(None, (output, page)), True), [], [], []
    with ExitStack() as outer, ExitStack() as stack:
        for side, given in zip(_SIDES, inputs, strict=True):
            stack.close()
            work = stack.enter_context(Workspace(given, settings, targets, force))
            reports.append(report := work.report())
            if (count := work.selected.runs) > 1:
                raise UsageError(f"{side} holds {count} separate runs; give one run on each side")
            work.stop_workers()  # the replay needs their memory
            runs.append(measure(work.selected, work.replay, partial(work.summary, report)))
            if output:
                folder = tempfile.TemporaryDirectory(prefix="tracemerge-", dir=settings.get("temp_dir"))
                shown.append(typical_part(work, runs[-1], side, Path(outer.enter_context(folder))))
        result = _result(runs[0], runs[1], reports)
        if output:
            exporter, suffix = exporter_for(output)
            with work.outputs.create(output) as file:
                exporter.write(side_by_side(shown), file, suffix)
        if page:
            with work.outputs.create(page) as file:
                file.write((render_diff(result) if is_page(page) else result.to_json()).encode())
        work.outputs.publish()
    return result


def _result(before: Run, after: Run, reports: Sequence[Report]) -> Diff:
    costs = [run.costs_by_line for run in (before, after)]
    costs = costs if all(costs) else [before.costs, after.costs]
    # Against a run whose time is not explained, everything would look new.
    changes = find_changes(*costs) if all(costs) and before.unit is after.unit else []
    verdict, noise, reason = judge(before, after, changes)
    first, second = (None if run.time is None else round(run.time) for run in (before, after))
    is_comparable = before.unit is after.unit and first is not None and second is not None
    notes = [
        f"{side}: {note}" for side, run in zip(_SIDES, (before, after), strict=True) for note in run.notes
    ]
    return Diff(
        verdict=verdict,
        delta_ns=(second or 0) - (first or 0) if is_comparable else None,
        noise_ns=None if noise is None else round(noise),
        before=Side(before.unit.value, first, len(before.steps), before.setup.ranks, reports[0]),
        after=Side(after.unit.value, second, len(after.steps), after.setup.ranks, reports[1]),
        changes=on_the_path(changes, *((first, second) if is_comparable else (None, None))),
        hidden=hidden(changes),
        unlike=list(unlike(before, after, changes, reports)),
        notes=[*filter(None, [reason]), *notes],
        as_html=diff_cell,
    )
