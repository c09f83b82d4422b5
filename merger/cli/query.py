"""`tracemerge query`"""

import shutil
import sys
from collections.abc import Iterator
from contextlib import ExitStack
from itertools import chain
from typing import Any

import click
import pyarrow as pa

from ..api import answering
from ..report.model import json_text
from .options import selection_options, settings_from, shared_options
from .summary import print_warnings
from .summary_text import table_lines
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
    if report == "-":
        raise click.BadParameter("the rows go to standard output; name a file", param_hint="--report")
    with ExitStack() as stack:
        with progress_bar(quiet) as progress:
            settings = settings_from(progress=progress, **given)
            result, batches = stack.enter_context(answering(inputs, sql, None, report, force, settings))
        if not quiet:
            print_warnings(result)
        try:
            for text in _as_json(batches) if as_json else _as_text(batches):
                click.echo(text, nl=False)
        except BrokenPipeError:  # as after `| head`, which Click ends quietly
            stack.close()
            raise


def _as_json(batches: pa.RecordBatchReader) -> Iterator[str]:
    separator = "[\n"
    for batch in filter(len, batches):
        yield separator + json_text(_with_dates_as_text(batch).to_pylist()).removeprefix("[\n").removesuffix(
            "\n]\n"
        )
        separator = ",\n"
    yield "[]\n" if separator == "[\n" else "\n]\n"


def _as_text(batches: pa.RecordBatchReader) -> Iterator[str]:
    """Each batch is set by itself, so that none waits for the rest. Texts are cut only to fit a terminal."""
    width = shutil.get_terminal_size().columns if sys.stdout.isatty() else sys.maxsize
    texts = [field.name for field in batches.schema if not _is_number(field.type)]
    filled = filter(len, batches)
    for number, batch in enumerate(chain([next(filled, batches.schema.empty_table())], filled)):
        columns = _with_dates_as_text(batch).to_pydict().items()
        cells = {name: ["NULL" if cell is None else str(cell) for cell in own] for name, own in columns}
        heading, *lines = table_lines(cells, texts, width)
        yield "".join(f"{line}\n" for line in (lines if number else [heading, *lines]))


def _with_dates_as_text(batch: pa.RecordBatch) -> pa.RecordBatch:
    """Python's dates cannot hold nanoseconds."""
    types = [pa.string() if pa.types.is_timestamp(field.type) else field.type for field in batch.schema]
    return batch.cast(pa.schema(zip(batch.schema.names, types, strict=True)))


def _is_number(kind: pa.DataType) -> bool:
    return any(test(kind) for test in (pa.types.is_integer, pa.types.is_floating, pa.types.is_decimal))
