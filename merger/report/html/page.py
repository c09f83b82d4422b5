"""The page's sections: the summary, the sources, and a plot for each fitted clock."""

from collections.abc import Iterator, Sequence
from xml.etree.ElementTree import Element, tostring

from tracemerge.timeline.arrays import utf8
from tracemerge.timeline.signature import MARK
from tracemerge.timeline.wording import format_duration, plural

from ..model import FOLDED_FROM, ClockReport, Report, SourceReport, folded
from ..summary import Summary
from . import plot
from .markup import Content, tag
from .plot import Axis
from .style import CELL_STYLE, PAGE_STYLE
from .summary import draw as draw_summary

_PLACEMENTS = {
    "shared": ("bounded", "already on the timeline's clock"),
    "sampled": ("bounded", "through paired clock readings"),
    "inferred": ("bounded", "through cause and effect between sources"),
    "manual": ("unbounded", "by the given offset"),
    "assumed": ("unbounded", "two clocks, taken as equal"),
    "unaligned": ("unplaced", "no evidence; it starts at the timeline's start"),
    "order-only": ("unplaced", "its records have an order but no times"),
}
_LEGEND = (
    ("fit", "━", "fit"),
    ("band", "█", "error band"),
    ("upper", "▼", "the offset was at most this"),
    ("lower", "▲", "at least this"),
    ("hints", "●", "about this"),
)


def render(report: Report, summary: Summary | None = None) -> str:
    """The report as an HTML page that needs no other file and runs no script."""
    figures = () if summary is None else draw_summary(summary)
    parts = [*_totals(report), *figures, *_sources(report), *_clocks(report), *_ignored(report)]
    return as_page(f"Merge report: {report.outputs[0]}" if report.outputs else "Merge report", parts)


def as_page(title: str, parts: Sequence[Element]) -> str:
    head = tag(
        "head",
        tag("meta", charset="utf-8"),
        tag("meta", name="viewport", content="width=device-width, initial-scale=1"),
        tag(
            "meta",
            http_equiv="Content-Security-Policy",
            content="default-src 'none'; style-src 'unsafe-inline'",
        ),
        tag("title", title),
        tag("style", PAGE_STYLE),
    )
    body = tag("body", tag("h1", title), *parts)
    page = tostring(tag("html", head, body, lang="en", data_kind=MARK), "unicode", method="html")
    return utf8(f"<!doctype html>\n{page}\n").decode()


def notebook_cell(summary: Summary) -> str:
    warnings = _list([("warning", warning) for warning in summary.report.warnings])
    return as_cell([*draw_summary(summary), *warnings])


def as_cell(parts: Sequence[Element]) -> str:
    cell = tag("div", tag("style", CELL_STYLE), *parts, class_="tracemerge")
    return utf8(tostring(cell, "unicode", method="html")).decode()


def _totals(report: Report) -> Iterator[Element]:
    events = plural(sum(source.events for source in report.sources), "event")
    length = format_duration(report.end_ns - report.start_ns)
    sources = plural(len(report.sources), "source")
    text = f"{events} from {sources}, over {length} on the {report.timeline} clock."
    if report.written_ns:
        start, end = (format_duration(time - report.start_ns) for time in report.written_ns)
        text += f" A selection was written, from {start} to {end}."
    if report.shift_ns:
        text += f" All times are {format_duration(report.shift_ns)} later, so that none is negative."
    yield tag("p", text, class_="faint")
    items = [("loss", f"Left out: {error}") for error in report.unreadable]
    items += [("loss", f"Not in this format: {n:,} {what}") for what, n in report.not_exported.items()]
    yield from _list(items + [("warning", warning) for warning in report.warnings])


def _sources(report: Report) -> Iterator[Element]:
    axis = Axis(0, max(report.end_ns - report.start_ns, 1), 0, 100)
    labels = [tag("text", label, x=f"{at:.2f}%", y=14, text_anchor="middle") for at, label in axis.ticks(6)]
    header = tag(
        "tr",
        *(tag("th", name) for name in ("Source", "Placement")),
        *(tag("th", name, class_="number") for name in ("Error", "Moved", "Events", "Skipped", "Lost")),
        tag("th", tag("svg", *labels), class_="span"),
    )

    def table(sources: list[SourceReport]) -> Element:
        return tag("table", tag("thead", header), *(_source(each, axis, report.start_ns) for each in sources))

    shown, healthy = folded(report.sources)
    yield tag("h2", "Sources")
    if shown:
        yield table(shown)
    if healthy:
        error = max(source.error_ns or 0 for source in healthy)
        placed = f"placed within ±{format_duration(error)}" if error else "on the timeline's clock"
        yield tag(
            "details", tag("summary", f"{len(healthy):,} sources are whole, and {placed}"), table(healthy)
        )


def _source(source: SourceReport, axis: Axis, start: int) -> Element:
    trust, meaning = _PLACEMENTS.get(source.placement, ("unbounded", ""))
    rank = "" if source.rank is None else f"rank {source.rank}"
    # With several hosts or ranks, a device's name already says whose it is.
    owners = [owner for owner in (source.host, rank) if not any(owner in name for name in source.devices)]
    facts = " · ".join(filter(None, [source.format, *owners, *source.devices]))
    has_events = source.start_ns is not None
    row = tag(
        "tr",
        tag("td", source.label, tag("small", facts), title=source.path),
        tag("td", source.placement if has_events else "", class_=f"placement {trust}", title=meaning),
        tag("td", _error(source.error_ns) if has_events else "", class_="number"),
        tag("td", _moved(source.moved_ns), class_="number", title="against its own wall clock"),
        tag("td", f"{source.events:,}", class_="number"),
        *(_loss(count) for count in (source.skipped, source.lost)),
        tag("td", tag("svg", *_span(source, axis, start)), class_=f"span {trust}"),
    )
    findings = (tag("tr", tag("td", items, colspan=len(row))) for items in _list(_findings(source)))
    return tag("tbody", row, *findings)


def _error(error_ns: int | None) -> str:
    return "no bound" if error_ns is None else f"±{format_duration(error_ns)}" if error_ns else "0"


def _moved(moved_ns: int | None) -> str:
    if not moved_ns:
        return "" if moved_ns is None else "0"
    return f"{'+' if moved_ns > 0 else '−'}{format_duration(abs(moved_ns))}"


def _loss(count: int | None) -> Element:
    return tag(
        "td", "unknown" if count is None else f"{count:,}", class_="number" if count == 0 else "number loss"
    )


def _span(source: SourceReport, axis: Axis, start: int) -> Iterator[Element]:
    for at, _ in axis.ticks(6):
        yield tag("line", x1=f"{at:.2f}%", x2=f"{at:.2f}%", y1=0, y2=20)
    if source.start_ns is not None and source.end_ns is not None:
        begin, end = source.start_ns - start, source.end_ns - start
        left, right = (min(max(axis(time), 0), 100) for time in (begin, end))
        words = tag("title", f"{format_duration(begin)} to {format_duration(end)}")
        yield tag("rect", words, x=f"{left:.2f}%", width=f"{max(right - left, 0.05):.2f}%", y=6, height=8)
    for begin, end, error in source.large_errors:
        left, right = axis(begin - start), axis(end - start)
        words = tag("title", f"here the error is up to {format_duration(error)}")
        yield tag(
            "rect",
            words,
            x=f"{left:.2f}%",
            width=f"{max(right - left, 0.4):.2f}%",
            y=2,
            height=16,
            class_="doubt",
        )


def _findings(source: SourceReport) -> list[tuple[str, str]]:
    items = [("loss", f"{count:,} skipped: {reason}") for reason, count in source.skipped_by_reason.items()]
    items += [("warning", warning) for warning in source.warnings]
    items += [("faint", note) for note in source.notes]
    if source.large_errors:
        typical = format_duration(source.typical_error_ns or 0)
        items.append(("faint", f"The error is typically ±{typical}, and far larger where the bar is marked."))
    counted = {
        "filtered out": source.filtered,
        "effects before their cause": source.effects_before_cause,
        **source.tallies,
    }
    return items + [("faint", f"{what}: {count:,}") for what, count in counted.items() if count]


def _clocks(report: Report) -> Iterator[Element]:
    if not report.clocks:
        return
    yield tag("h2", "Clocks")
    yield tag(
        "p",
        "Each plot is a clock's offset from its reference over the run, less its steady drift. "
        "A bend means that its rate changed.",
        class_="faint",
    )
    legend: list[Content] = []
    for kind, symbol, meaning in _LEGEND:
        legend += tag("span", symbol, class_=kind), meaning
    yield tag("p", *legend, class_="legend faint")
    several_hosts = len({source.host for source in report.sources}) > 1
    quiet = [clock for clock in report.clocks if not clock.set_aside]
    is_folded = len(quiet) >= FOLDED_FROM
    yield from (_clock(clock, several_hosts) for clock in report.clocks if clock.set_aside or not is_folded)
    if is_folded:
        words = tag("summary", f"{len(quiet):,} clocks fit all their evidence")
        yield tag("details", words, *(_clock(clock, several_hosts) for clock in quiet))


def _clock(clock: ClockReport, several_hosts: bool) -> Element:
    own = f"{clock.name} of {clock.source}" if clock.source else clock.name
    title = f"{own} against {clock.reference}"
    if several_hosts:
        title = f"{own} on {clock.host} against {clock.reference} on {clock.reference_host}"
    picture, outside = plot.draw(clock.plot, title)
    facts = [f"{clock.placement} from {plural(clock.bounds, 'bound')}", f"drift {clock.rate_ppm:+.3f} ppm"]
    if clock.plot.error_ns:
        least, most = (_error(round(extreme(clock.plot.error_ns))) for extreme in (min, max))
        varying = "" if most == least else f" near the evidence, {most} away from it"
        facts.append(f"error {least}{varying}")
    if clock.set_aside:
        facts.append(f"{clock.set_aside:,} set aside as wrong")
    if outside:
        facts.append(f"{plural(outside, 'far point')} not drawn")
    return tag("section", tag("h3", title), tag("p", " · ".join(facts), class_="faint"), picture)


def _ignored(report: Report) -> Iterator[Element]:
    if report.ignored:
        yield tag("h2", "Ignored")
        summary = tag("summary", f"{plural(len(report.ignored), 'file')} not read")
        reasons = report.ignored_reasons
        lines = [f"{path}: {reasons[path]}" if path in reasons else path for path in report.ignored]
        yield tag("details", summary, *_list([("faint", line) for line in lines]))


def _list(items: list[tuple[str, str]]) -> Iterator[Element]:
    """From the style and text of each item; nothing if there are none."""
    if items:
        yield tag("ul", *(tag("li", text, class_=style) for style, text in items))
