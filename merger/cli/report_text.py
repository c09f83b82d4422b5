"""The report as text: in brief after a merge, and in full for `inspect`."""

import os
from collections import defaultdict
from collections.abc import Iterator, Sequence

import click

from tracemerge.timeline.durations import format_duration

from ..report import Report, SourceReport

_MOST_LISTED = 5
_MOST_ROWS = 40


def summary(report: Report) -> str:
    lines = [*_table(report.sources), *_remarks(report), *_ignored(report)]
    lines += [f"not in the output: {reason} ({count:,})" for reason, count in report.not_exported.items()]
    if report.outputs:
        filtered = sum(source.filtered for source in report.sources)
        events = sum(source.events for source in report.sources) - filtered
        left_out = f" ({filtered:,} more filtered out)" * bool(filtered)
        lines.append(f"wrote {_some(report.outputs)}: {events:,} events{left_out}, {_timeline(report)}")
    return "\n".join(map(_printable, lines))


def details(report: Report) -> str:
    lines = []
    for source in report.sources:
        lines.append(_styled(source.path, bold=True))
        lines += [f"  {name:<10} {value}" for name, value in _facts(source, report) if value]
        lines += [f"  {_warning()} {warning}" for warning in source.warnings]
        lines += [*(f"  note: {note}" for note in source.notes), ""]
    lines += [f"{_warning()} {warning}" for warning in report.warnings]
    return "\n".join(map(_printable, [*lines, *_ignored(report), f"timeline: {_timeline(report)}"]))


def _facts(source: SourceReport, report: Report) -> Iterator[tuple[str, str]]:
    yield "format", source.format
    yield "events", f"{source.events:,}" + f", with {source.arrows:,} arrows" * bool(source.arrows)
    if source.start_ns is not None and source.end_ns is not None:
        length, start = source.end_ns - source.start_ns, source.start_ns - report.start_ns
        yield "span", f"{format_duration(length)}, from {format_duration(start)} into the timeline"
    yield "host", source.host if source.rank is None else f"{source.host} (rank {source.rank})"
    yield "clocks", _some(source.clocks)
    yield "devices", _some(source.devices)
    yield "placement", _placement(source)
    yield "losses", _losses(source) or "none"


def _table(sources: Sequence[SourceReport]) -> Iterator[str]:
    rows = [
        (s.path, s.format, f"{s.events:,} events", _placement(s), _losses(s)) for s in sources[:_MOST_ROWS]
    ]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        cells = (f"{cell:{side}{width}}" for cell, side, width in zip(row, "<<><<", widths, strict=True))
        yield "  ".join(cells).rstrip()
    if len(sources) > _MOST_ROWS:
        yield f"and {len(sources) - _MOST_ROWS:,} more; --report lists them all"


def _remarks(report: Report) -> Iterator[str]:
    """Each remark once, with the sources that it is about."""
    about = defaultdict(list)
    for source in report.sources:
        for kind, remarks in ((_warning(), source.warnings), ("note:", source.notes)):
            for remark in remarks:
                about[kind, remark].append(source.label)
    for (kind, remark), labels in sorted(about.items(), key=lambda item: item[0][0] != "note:"):
        yield f"{kind} {_some(labels, 2)}: {remark}"
    yield from (f"{_warning()} {warning}" for warning in report.warnings)


def _ignored(report: Report) -> list[str]:
    return [f"ignored: {_some(report.ignored)}"] if report.ignored else []


def _placement(source: SourceReport) -> str:
    return source.placement + (f" ±{format_duration(source.error_ns)}" if source.error_ns else "")


def _losses(source: SourceReport) -> str:
    lost = "an unknown number lost" if source.lost is None else f"{source.lost:,} lost" * bool(source.lost)
    return ", ".join(
        filter(None, [f"{source.skipped:,} skipped" * bool(source.skipped), lost, "damaged" * source.damaged])
    )


def _timeline(report: Report) -> str:
    shift = f", shifted by {report.shift_ns:,} ns" * bool(report.shift_ns)
    return f"{format_duration(report.end_ns - report.start_ns)} on the clock {report.timeline}{shift}"


def _some(names: Sequence[str], most: int = _MOST_LISTED) -> str:
    return ", ".join(names[:most]) + f" and {len(names) - most:,} more" * (len(names) > most)


def _warning() -> str:
    return _styled("warning:", fg="yellow")


def _styled(text: str, *, fg: str | None = None, bold: bool | None = None) -> str:
    return text if os.environ.get("NO_COLOR") else click.style(text, fg=fg, bold=bold)


def _printable(line: str) -> str:
    return " ".join(line.splitlines()).encode(errors="backslashreplace").decode()
