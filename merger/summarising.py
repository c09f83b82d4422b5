"""`tracemerge.summary`"""

from typing import Unpack

from .analysis.summary.stage import NOTHING_SELECTED
from .analysis.summary.tables import Summary
from .inputs.manifest import AnyPath
from .outputs import target_path
from .report.near_values import why_nothing_is_kept
from .workspace import Inputs, Settings, Workspace

__all__ = ["Summary", "summary"]


def summary(
    inputs: Inputs, *, report: AnyPath | None = None, force: bool = False, **settings: Unpack[Settings]
) -> Summary:
    """Who was late and where the time went, as Arrow tables. It writes no trace.

    `report` also saves the report, as JSON or, for `.html`, as a page that draws the summary.
    """
    report_path = None if report is None else target_path(report)
    with Workspace(inputs, settings, {report_path: True} if report_path else {}, force) as work:
        found = work.summary(work.report())
        if NOTHING_SELECTED in found.summary.notes:
            found.summary.report.warnings += why_nothing_is_kept(work.layout)
        work.save(found.summary.report, report_path, found)
        work.outputs.publish()
        return found.summary
