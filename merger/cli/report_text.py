"""The report as text: in brief, as it is printed after a merge."""

import os
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

import click

from tracemerge.timeline.wording import describe_move, format_duration, plural, some

from ..inputs.lookalikes import NOT_READ
from ..notation import exact_duration
from ..report.model import Report, SourceReport
from .terminal import printable

_MOST_IGNORED = 5
MOST_ROWS = 40
WARNING = "warning:"


def summary(report: Report) -> str:
    lines = [*_table(report.sources), *remarks(report.sources, report)]
    lines += [f"{WARNING} {warning}" for warning in report.warnings]
    lines += ignored(report, _MOST_IGNORED)
    lines += [f"left out to fit: {what} ({count:,})" for what, count in report.left_out_to_fit.items()]
    lines += [f"not in the output: {reason} ({count:,})" for reason, count in report.not_exported.items()]
    if report.outputs:
        lines.append(_written(report))
    return "\n".join(map(shown, lines))


def _written(report: Report) -> str:
    filtered = sum(source.filtered for source in report.sources)
    events = plural(sum(source.events for source in report.sources) - filtered, "event")
    if filtered:
        events += f" ({filtered:,} more filtered out)"
    names = "to standard output" if report.outputs == ["-"] else some(report.outputs)
    if filtered and not report.written_ns:
        return f"wrote {names}: {events}"
    start, end = report.written_ns or (report.start_ns, report.end_ns)
    line = f"wrote {names}: {events}, {format_duration(end - start)} {on_clock(report)}"
    if (window := report.window_ns) and (start < window[0] or end > window[1]):
        line += f"; what reaches into the chosen {format_duration(window[1] - window[0])} is kept whole"
    return line


def _table(sources: Sequence[SourceReport]) -> Iterator[str]:
    # Manifests in several folders may each have a file of one name.
    namesakes = Counter(source.path for source in sources)
    rows = [
        (
            printable(s.label if namesakes[s.path] > 1 else s.path),
            s.format,
            plural(s.events, "event"),
            placement(s),
            losses(s),
        )
        for s in sources[:MOST_ROWS]
    ]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        cells = (f"{cell:{side}{width}}" for cell, side, width in zip(row, "<<><<", widths, strict=True))
        yield "  ".join(cells).rstrip()
    if len(sources) > MOST_ROWS:
        yield f"and {len(sources) - MOST_ROWS:,} more; --report lists them all"


def remarks(sources: Sequence[SourceReport], report: Report) -> Iterator[str]:
    """Each remark once, with the sources that it is about."""
    about = defaultdict(list)
    for source in sources:
        varying = [f"the error is {where}"] if (where := where_large(source, report)) else []
        for kind, texts in ((WARNING, source.warnings), ("note:", source.notes + varying)):
            for remark in texts:
                about[kind, remark].append(source.label)
    for (kind, remark), labels in sorted(about.items(), key=lambda item: item[0][0] != "note:"):
        yield f"{kind} {some(labels, 2)}: {remark}"


def ignored(report: Report, most: int) -> Iterator[str]:
    """Each reason once, with its files. Those that have a warning are not repeated."""
    by_reason, warnings = defaultdict(list), "\n".join(report.warnings)
    for name, reason in report.ignored_reasons.items():
        if f"{name}: {reason}" not in warnings:
            by_reason[reason].append(name)
    # Another profiler's recording is what the user is likeliest to miss.
    groups = sorted(by_reason.items(), key=lambda group: not group[0].startswith(NOT_READ))
    for reason, names in groups[:most]:
        yield f"ignored: {some(names, 3)}: {reason}"
    if rest := sum(len(names) for _, names in groups[most:]):
        yield f"ignored: {plural(rest, 'more file')}; --report lists them all"


def placement(source: SourceReport) -> str:
    error = f" ±{format_duration(source.error_ns)}" if source.error_ns else ""
    return source.placement + error + (f", {describe_move(source.moved_ns)}" if source.moved_ns else "")


def where_large(source: SourceReport, report: Report) -> str:
    spans = [
        f"±{format_duration(error)} from {exact_duration(max(start - report.start_ns, 0))}"
        f" to {exact_duration(end - report.start_ns)}"
        for start, end, error in sorted(source.large_errors, key=lambda span: -span[2])
    ]
    return (
        f"typically ±{format_duration(source.typical_error_ns or 0)}, but {some(spans, 2)}" if spans else ""
    )


def losses(source: SourceReport) -> str:
    found = []
    if source.skipped:
        found.append(f"{source.skipped:,} skipped")
    if source.lost != 0:
        found.append("an unknown number lost" if source.lost is None else f"{source.lost:,} lost")
    if source.damaged:
        found.append("damaged")
    return ", ".join(found)


def on_clock(report: Report) -> str:
    shift = f", {report.shift_ns:,} ns later so that no time is negative" if report.shift_ns else ""
    return f"on the clock {report.timeline!r}{shift}"


def shown(line: str) -> str:
    """The line is made harmless before our own colour is added to it."""
    line = printable(line)
    return (
        line.replace(WARNING, styled(WARNING, fg="yellow"), 1) if line.lstrip().startswith(WARNING) else line
    )


def styled(text: str, *, fg: str | None = None, bold: bool | None = None) -> str:
    return text if os.environ.get("NO_COLOR") else click.style(text, fg=fg, bold=bold)
