"""`tracemerge summary`"""

import shutil
from typing import TYPE_CHECKING, Any

import click

from tracemerge.timeline.wording import some

from .options import selection_options, settings_from, shared_options
from .terminal import print_warning, progress_bar

if TYPE_CHECKING:
    from ..report.model import Report

_MOST_WARNINGS = 3
_EXAMPLES = """\b
Examples:
  tracemerge summary ranks/
  tracemerge summary ranks/ --from 2s --to 2.5s --json
  tracemerge summary ranks/ --report summary.html
"""


@click.command("summary", epilog=_EXAMPLES)
@click.option("--json", "as_json", is_flag=True, help="Print every row of every table as JSON.")
@shared_options
@selection_options
def command(
    inputs: tuple[str, ...], as_json: bool, report: str | None, force: bool, quiet: bool, **given: Any
) -> None:
    """Say why a run was slow and where the time went, on one screen."""
    from ..api import summary
    from .summary_text import screen

    with progress_bar(quiet) as progress:
        result = summary(inputs, report=report, force=force, **settings_from(progress=progress, **given))
    if not quiet:
        print_warnings(result.report)
    if report == "-":
        return
    if as_json:
        click.echo(result.to_json(), nl=False)
    elif not quiet:
        click.echo(screen(result, shutil.get_terminal_size((120, 0)).columns))


def print_warnings(report: "Report", whose: str = "") -> None:
    """Lost events and wrong clocks change the figures, so they are said, but briefly."""
    about: dict[str, list[str]] = {}
    for source in report.sources:
        for warning in source.warnings:
            about.setdefault(warning, []).append(source.label)
    warnings = [*report.warnings, *(f"{some(labels, 2)}: {warning}" for warning, labels in about.items())]
    for warning in warnings[:_MOST_WARNINGS]:
        print_warning(whose + warning)
    if len(warnings) > _MOST_WARNINGS:
        print_warning(f"{whose}{len(warnings) - _MOST_WARNINGS:,} more, which `tracemerge inspect` shows")
