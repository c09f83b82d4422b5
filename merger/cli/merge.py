"""`tracemerge merge`"""

import sys
from typing import Any

import click
from click.core import ParameterSource

from tracemerge.timeline.errors import UsageError

from .. import api
from ..report.model import StrictError
from .open import show, ui_option
from .options import settings_from, shared_options
from .progress import progress_bar
from .report_text import summary
from .selection_options import selection_options
from .terminal import print_warning

_EXAMPLES = """\b
Examples:
  tracemerge merge ranks/ -o all.pftrace --open
  tracemerge merge merge.toml -o run.pftrace --report report.html
  tracemerge merge torch.json.gz npu.bin --offset npu.bin=3.2ms -o run.pftrace
  tracemerge merge ranks/ --from 2s --to 2.5s --only 'rank [0-3]' -o window.pftrace
  tracemerge merge ranks/ --step 12 --rank 0,4-7 --clip -o step.pftrace
  tracemerge merge huge/ --fit -o fits.pftrace
"""


@click.command("merge", epilog=_EXAMPLES)
@click.option(
    "-o",
    "--output",
    required=True,
    type=click.Path(readable=False),
    help="A .pftrace, .json, .json.gz or .parquet; - sends a .pftrace to standard output.",
)
@click.option("--strict", is_flag=True, help="Fail if anything is skipped, damaged or unaligned.")
@click.option("--open", "then_open", is_flag=True, help="Show the result in the Perfetto UI.")
@ui_option
@click.option("--no-overview", is_flag=True, help="Leave each device's own row of a .pftrace empty.")
@shared_options
@selection_options
@click.option("--split", is_flag=True, help="Write numbered parts that each open in the UI.")
@click.option(
    "--part-size", type=click.IntRange(1), metavar="EVENTS", help="Like --split, with parts of this size."
)
def command(
    inputs: tuple[str, ...], output: str, report: str | None, force: bool, quiet: bool, **given: Any
) -> None:
    """Merge traces into one timeline.

    An INPUT is a file, a folder, a glob, an archive, a manifest (*.toml) or - for standard input.
    """
    strict, split, part_size, then_open, ui = map(
        given.pop, ("strict", "split", "part_size", "then_open", "ui")
    )
    overview = not given.pop("no_overview")
    if output == "-" and (then_open or sys.stdout.isatty()):
        raise UsageError("-o - writes a binary trace, for a pipe only and without --open; name a file")
    has_ui = click.get_current_context().get_parameter_source("ui") is ParameterSource.COMMANDLINE
    if has_ui and not (then_open or quiet):
        print_warning("--ui has no effect without --open")
    try:
        with progress_bar(quiet) as progress:
            settings = settings_from(progress=progress, **given)
            result = api.merge(
                inputs,
                output,
                report=report,
                force=force,
                strict=strict,
                split=part_size or split,
                overview=overview,
                **settings,
            )
    except StrictError as error:
        if not quiet:
            click.echo(summary(error.report), err=True)
        raise
    if not quiet:
        click.echo(summary(result), err=True)
    if then_open:
        show(result.outputs[0], ui)
