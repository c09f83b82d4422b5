"""What can be done with a set of inputs. The command line is a thin shell over these."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Unpack

import pyarrow as pa

from tracemerge.exporters.registry import exporter_for, exporters
from tracemerge.timeline.errors import UsageError

from .inputs.manifest import AnyPath
from .outputs import STANDARD_OUTPUT, PartNames, target_path
from .relate.runs import separate_runs
from .report.contents import add_contents
from .report.diff import Diff
from .report.model import Report
from .report.near_values import why_nothing_is_kept
from .report.stage import add_written_span
from .report.summary import Summary
from .select.selection import UI_EVENTS, Selection
from .settings import Inputs, Settings
from .sort.splitting import split as split_stream
from .sort.stage import Streamed
from .streaming import Batches, BatchesAndReports
from .workspace import Workspace

PART_EVENTS = 2_000_000


def merge(
    inputs: Inputs,
    output: AnyPath,
    *,
    report: AnyPath | None = None,
    strict: bool = False,
    split: bool | int = False,
    force: bool = False,
    overview: bool = True,
    **settings: Unpack[Settings],
) -> Report:
    """Merge the inputs into `output`, whose suffix chooses the format: .pftrace, .json, .json.gz, .parquet.

    `report` also saves the returned report, as JSON or, for `.html`, as a page. With `strict`, anything
    skipped, damaged or unaligned raises `StrictError` and no output is written. `split` writes numbered parts
    that each open in the UI, or that have the given number of events. An earlier output is replaced,
    but a file that may be a recording only with `force`, and an input never. `overview` shows in each
    device's own row of a .pftrace what it was doing. Raises `TracemergeError`.
    """
    output, report_path = target_path(output), _optional_target(report)
    _check_apart(output, report_path)
    exporter, suffix = exporter_for(output)
    if split and output == STANDARD_OUTPUT:
        raise UsageError("parts cannot go to standard output; name a file for --split")
    names, is_signed = PartNames(output, suffix), exporter.name not in exporters().plugins
    targets = {output: is_signed}
    if split and output.name:
        targets = {names.of(1)[0]: is_signed}
        if not force:
            names.check(names.of(1)[0])
    if report_path:
        targets[report_path] = True
    with Workspace(inputs, settings, targets, force) as work:
        if strict:
            work.refuse_faults(work.report(), report_path)
        stream = work.stream(overview)
        parts = {output: stream.timeline(stream.batches)}
        not_exported: dict[str, int] = {}
        if split:
            # A table's parts are read together, so a row that one repeats would be counted twice.
            size, stand_alone = PART_EVENTS if split is True else split, suffix != ".parquet"
            pieces = split_stream(stream.batches, size, work.scratch, stand_alone)
            parts = {}
            for number, (path, piece) in enumerate(zip(names.of(len(pieces)), pieces, strict=True), 1):
                if not force:
                    names.check(path)
                mark = names.mark(
                    number, piece.window[0] if stand_alone and number > 1 else None, len(pieces)
                )
                parts[path] = stream.timeline(piece.batches, piece.window, mark)
            not_exported["arrows between parts"] = sum(piece.cut_arrows for piece in pieces)
        for path, timeline in parts.items():
            with work.outputs.create(path, is_signed=is_signed) as file:
                for reason, count in exporter.write(timeline, file, suffix).items():
                    not_exported[reason] = not_exported.get(reason, 0) + count
        streamed = stream.so_far()
        result = _report_after(work, streamed)
        result.outputs = list(map(str, parts))
        result.not_exported = {reason: count for reason, count in not_exported.items() if count}
        result.warnings += exporters().warnings + _size_warnings(
            streamed.kept, work.selected.selection, bool(split), suffix
        )
        if strict:
            work.refuse_faults(result, report_path)
        work.save(result, report_path)
        work.outputs.publish()
        for stale in set(names.earlier()) - parts.keys() if split else ():
            if not work.outputs.is_input(stale):
                stale.unlink(missing_ok=True)
        return result


def inspect(
    inputs: Inputs, *, report: AnyPath | None = None, force: bool = False, **settings: Unpack[Settings]
) -> Report:
    """Read and align the inputs, but write no trace. The report says how a merge would place them."""
    with _with_report(inputs, report, force, settings) as (work, result):
        add_contents(result, work.selected.related)
        return result


def summary(
    inputs: Inputs, *, report: AnyPath | None = None, force: bool = False, **settings: Unpack[Settings]
) -> Summary:
    """Why a run was slow and where the time went, as Arrow tables. It writes no trace.

    `report` also saves the report, as JSON or, for `.html`, as a page that draws the summary.
    """
    from .analysis import tables  # noqa: F401 (before the workers are forked)

    with _with_report(inputs, report, force, settings) as (work, result):
        return work.summary(result)


def diff(
    before: Inputs,
    after: Inputs,
    *,
    output: AnyPath | None = None,
    report: AnyPath | None = None,
    force: bool = False,
    **settings: Unpack[Settings],
) -> Diff:
    """Whether `after` is slower than `before`, and what changed. The settings apply to both.

    `output` is a .pftrace with a typical step of each. `report` saves the result, as JSON or as `.html`.
    """
    from .compare.stage import compare

    output, report = _optional_target(output), _optional_target(report)
    _check_apart(output, report)
    return compare((before, after), output, report, force, settings)


def query(inputs: Inputs, sql: str, parameters: object = None, **settings: Unpack[Settings]) -> pa.Table:
    """The answer to a question about the aligned events, in DuckDB's SQL.

    `parameters` is a list for each `?` in the query, or a dict for each `$name`.
    """
    with answering(inputs, sql, parameters, None, False, settings) as (_, batches):
        table = batches.read_all()
    # DuckDB gives any sum of integers 128 bits, which Arrow holds as a decimal.
    for position, field in enumerate(table.schema):
        if field.type == pa.decimal128(38, 0):
            with suppress(pa.ArrowInvalid):
                table = table.set_column(position, field.name, table[position].cast(pa.int64()))
    return table


@contextmanager
def answering(
    inputs: Inputs, sql: str, parameters: object, report: AnyPath | None, force: bool, settings: Settings
) -> Iterator[tuple[Report, pa.RecordBatchReader]]:
    """Like `query`, but the rows come a batch at a time."""
    from .analysis.database import check_syntax

    check_syntax(sql)
    with _with_report(inputs, report, force, settings) as (work, result), work.database() as database:
        if (runs := work.selected.runs) > 1:
            result.warnings.insert(0, f"{separate_runs(runs)}. The column `step.run` tells them apart")
        yield result, database.batches(sql, parameters)


def batches(inputs: Inputs, **settings: Unpack[Settings]) -> Batches:
    """The aligned events in time order, as Arrow batches with the columns of the Parquet output."""
    from tracemerge.exporters.flat import flat_batches
    from tracemerge.timeline.flat_table import SCHEMA

    def items() -> BatchesAndReports:
        with Workspace(inputs, settings, {}) as work:
            yield work.report()
            stream = work.stream()
            yield from flat_batches(stream.timeline(stream.batches))
            streamed = stream.so_far()
            result = _report_after(work, streamed)
        yield result
        if not streamed.kept:
            yield pa.RecordBatch.from_pylist([], SCHEMA)

    return Batches(SCHEMA, items())


@contextmanager
def _with_report(
    inputs: Inputs, report: AnyPath | None, force: bool, settings: Settings
) -> Iterator[tuple[Workspace, Report]]:
    """For the commands that write no trace. The report is saved at the end, if it has a path."""
    path = _optional_target(report)
    with Workspace(inputs, settings, {path: True} if path else {}, force) as work:
        result = work.report()
        yield work, result
        work.save(result, path)
        work.outputs.publish()


def _optional_target(given: AnyPath | None) -> Path | None:
    return None if given is None else target_path(given)


def _check_apart(output: Path | None, report: Path | None) -> None:
    if output and report and os.path.realpath(report) == os.path.realpath(output):
        raise UsageError(f"{output} cannot be both the output and the report")


def _report_after(work: Workspace, streamed: Streamed) -> Report:
    report = work.report(streamed)
    add_written_span(report, work.selected, work.filter, streamed.span)
    if not streamed.kept and any(source.filtered for source in report.sources):
        report.warnings += [
            "the selection left out every event",
            *why_nothing_is_kept(work.selected.related, work.filter),
        ]
    return report


def _size_warnings(kept: int, selection: Selection, is_split: bool, suffix: str) -> list[str]:
    slices = min(kept, selection.fit or kept)
    if slices <= UI_EVENTS or is_split or suffix == ".parquet":
        return []
    return [
        f"{kept:,} events are more than the Perfetto UI can hold (about {UI_EVENTS:,}); cut the trace down"
        " with --fit, --step, --rank, --from and --to, --only, --exclude or --min-duration, or use --split"
    ]
