"""`tracemerge query`"""

from contextlib import ExitStack
from typing import Any

import click

from .options import selection_options, settings_from, shared_options
from .summary import print_warnings
from .terminal import progress_bar

_EXAMPLES = """\b
Examples:
  tracemerge query run/ --sql "SELECT role, count(*), sum(dur) FROM slice GROUP BY role"
  tracemerge query run.pftrace --step 3 --sql "FROM collective" --json
  tracemerge query run/ --sql "DESCRIBE slice"

The tables are source, track, slice, counter, edge, step, member, collective and activity.
"""


@click.command("query", epilog=_EXAMPLES)
@click.option("--sql", required=True, metavar="QUERY", help="The question, in DuckDB's SQL.")
@click.option("--json", "as_json", is_flag=True, help="Print the rows as a list of objects.")
@shared_options
@selection_options
def command(
    inputs: tuple[str, ...],
    sql: str,
    as_json: bool,
    report: str | None,
    force: bool,
    quiet: bool,
    **given: Any,
) -> None:
    """Ask a question about the aligned events in SQL."""
    from ..api import answering
    from . import query_text

    if report == "-":
        raise click.BadParameter("the rows go to standard output; name a file", param_hint="--report")
    with ExitStack() as stack:
        with progress_bar(quiet) as progress:
            settings = settings_from(progress=progress, **given)
            result, batches = stack.enter_context(answering(inputs, sql, None, report, force, settings))
        if not quiet:
            print_warnings(result)
        try:
            for text in query_text.as_json(batches) if as_json else query_text.as_text(batches):
                click.echo(text, nl=False)
        except BrokenPipeError:  # as after `| head`, which Click ends quietly
            stack.close()
            raise
