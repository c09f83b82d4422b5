"""The report as text: in brief after a merge, and in detail for `inspect`."""

import os
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence

import click

from tracemerge.timeline.wording import describe_move, format_duration, plural, some

from ..inputs.lookalikes import NOT_READ
from ..notation import exact_duration, number_ranges
from ..read.hosts import rank_host
from ..relate.tracks import natural_order
from ..report.model import Report, SourceReport, folded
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


def _table(sources: list[SourceReport]) -> Iterator[str]:
    # Manifests in several folders may each have a file of one name.
    namesakes = Counter(source.path for source in sources)
    apart, healthy = folded(sources)
    rows = [
        (
            printable(s.label if namesakes[s.path] > 1 else s.path),
            s.format,
            plural(s.events, "event"),
            placement(s),
            losses(s),
        )
        for s in apart[:MOST_ROWS]
    ]
    alike = defaultdict(list)
    for source in healthy:
        alike[source.format, source.placement].append(source)
    for (kind, _), own in alike.items():
        worst = max(own, key=lambda source: source.error_ns or 0)
        how = (
            f"{worst.placement} ±{format_duration(worst.error_ns)} or better"
            if worst.error_ns
            else worst.placement
        )
        if furthest := max((source.moved_ns or 0 for source in own), key=abs):
            how += f", moved by up to {format_duration(abs(furthest))}"
        events = plural(sum(source.events for source in own), "event")
        rows.append((printable(some([source.path for source in own], 1)), kind, events, how, ""))
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        cells = (f"{cell:{side}{width}}" for cell, side, width in zip(row, "<<><<", widths, strict=True))
        yield "  ".join(cells).rstrip()
    if len(apart) > MOST_ROWS:
        yield f"and {len(apart) - MOST_ROWS:,} more; --report lists them all"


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


_MOST_RANKS_APART, _MOST_NAMES, _MOST_OUTCOMES = 3, 12, 4


def details(report: Report, in_full: bool = False) -> str:
    """Unless `in_full`, four or more ranks of one format share one block, and long lists are cut short."""
    text = []
    for sources in _blocks(report.sources, in_full):
        if len(sources) == 1:
            (source,) = sources
            title, facts = source.path, _of_source(source, report)
            notes = [f"{WARNING} {warning}" for warning in source.warnings]
            notes += [f"note: {note}" for note in source.notes]
        else:
            title = f"ranks {_ranks(sources)}: {some([source.path for source in sources], 1)}"
            facts, notes = _of_ranks(sources), list(remarks(sources, report))
        rows = [("format", sources[0].format), *_extent(sources, report), *facts]
        rows += _choices(sources, report, in_full)
        lines = [f"{name:<10} {value}" for name, value in rows if value] + notes
        text += [styled(printable(title), bold=True), *(shown(f"  {line}") for line in lines), ""]
    lines = [f"{WARNING} {warning}" for warning in report.warnings]
    lines += ignored(report, MOST_ROWS)
    length = format_duration(report.end_ns - report.start_ns)
    lines.append(f"timeline: {length} {on_clock(report)}, from @{report.start_ns}")
    return "\n".join([*text, *map(shown, lines)])


def _blocks(sources: Sequence[SourceReport], in_full: bool) -> list[list[SourceReport]]:
    ranked = Counter(source.format for source in sources if source.rank is not None)
    blocks: defaultdict[str | int, list[SourceReport]] = defaultdict(list)
    for index, source in enumerate(sources):
        is_one_of_many = source.rank is not None and ranked[source.format] > _MOST_RANKS_APART
        blocks[source.format if is_one_of_many and not in_full else index].append(source)
    return list(blocks.values())


def _extent(sources: Sequence[SourceReport], report: Report) -> Iterator[tuple[str, str]]:
    counts, arrows = [source.events for source in sources], sum(source.arrows for source in sources)
    each = f" ({min(counts):,} to {max(counts):,} in a file)" if len(sources) > 1 else ""
    linked = f", with {plural(arrows, 'arrow')}" if arrows else ""
    yield "events", f"{sum(counts):,}{each}{linked}"
    if times := [time for s in sources for time in (s.start_ns, s.end_ns) if time is not None]:
        yield "span", _span(min(times), max(times), report)


def _span(start: int, end: int, report: Report) -> str:
    first, last = (exact_duration(time - report.start_ns) for time in (start, end))
    return f"{format_duration(end - start)}: --from {first} --to {last}"


def _of_source(source: SourceReport, report: Report) -> Iterator[tuple[str, str]]:
    is_rank_said = source.rank is None or source.host == rank_host(source.rank)
    yield "host", source.host if is_rank_said else f"{source.host} (rank {source.rank})"
    yield "clocks", some(source.clocks)
    yield "devices", some(source.devices)
    yield "placement", placement(source)
    yield "wall clock", _wall_clock(source)
    yield "error", where_large(source, report)
    yield "losses", losses(source) or "none"


def _of_ranks(sources: Sequence[SourceReport]) -> Iterator[tuple[str, str]]:
    yield "hosts", some(_distinct(source.host for source in sources), 3)
    yield "clocks", some(_distinct(clock for source in sources for clock in source.clocks))
    yield "devices", some(_distinct(device for source in sources for device in source.devices), 2)
    errors: defaultdict[str, int] = defaultdict(int)
    for source in sources:
        errors[source.placement] = max(errors[source.placement], source.error_ns or 0)

    def at_worst(source: SourceReport) -> str:
        if not source.error_ns:
            return source.placement
        return f"{source.placement} ±{format_duration(errors[source.placement])} or better"

    yield "placement", _by_outcome(sources, at_worst)
    if moved := list(filter(_wall_clock, sources)):
        furthest = max(moved, key=lambda source: abs(source.moved_ns or 0))
        yield "wall clock", f"{_wall_clock(furthest)}, on rank {furthest.rank}"
    yield "losses", _by_outcome(sources, losses) or "none"


def _by_outcome(sources: Sequence[SourceReport], outcome: Callable[[SourceReport], str]) -> str:
    """Each outcome once, with its ranks unless all have it."""
    having = defaultdict(list)
    for source in sources:
        having[outcome(source)].append(source)
    if len(having) == 1:
        return next(iter(having))
    return some([f"{text} (rank {_ranks(own)})" for text, own in having.items() if text], _MOST_OUTCOMES)


def _choices(sources: Sequence[SourceReport], report: Report, in_full: bool) -> Iterator[tuple[str, str]]:
    def listed(names: Sequence[str]) -> str:
        return some(names, len(names) if in_full else _MOST_NAMES)

    yield "steps", _by_outcome(sources, lambda source: number_ranges(step[0] for step in source.steps))
    for number, start, end in sources[0].steps if in_full else ():
        yield f"step {number}", _span(start, end, report)
    categories = sum((Counter(source.categories) for source in sources), Counter[str]())
    yield "categories", listed([f"{name} ({count:,})" for name, count in categories.most_common()])
    yield "groups", listed(_distinct(group for source in sources for group in source.tracks))
    yield "tracks", listed(_distinct(name for s in sources for names in s.tracks.values() for name in names))


def _wall_clock(source: SourceReport) -> str:
    if not source.moved_ns or source.placement == "manual":
        return ""
    side = "behind" if source.moved_ns > 0 else "ahead of"
    return f"up to {format_duration(abs(source.moved_ns))} {side} the timeline's"


def _ranks(sources: Iterable[SourceReport]) -> str:
    return number_ranges(source.rank for source in sources if source.rank is not None)


def _distinct(names: Iterable[str]) -> list[str]:
    return sorted(dict.fromkeys(names), key=natural_order)
