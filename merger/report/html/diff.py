"""The page of `tracemerge diff`."""

from collections.abc import Iterator
from xml.etree.ElementTree import Element

from tracemerge.timeline.wording import format_duration

from ..diff import Diff, diff_sections, headline, remarks
from .markup import tag
from .page import as_cell, as_page
from .tables import box, figures_table

_MOST_ROWS = 30


def render_diff(diff: Diff) -> str:
    return as_page("What changed", list(_draw(diff)))


def diff_cell(diff: Diff) -> str:
    return as_cell(list(_draw(diff)))


def _draw(diff: Diff) -> Iterator[Element]:
    yield tag("p", headline(diff), class_="headline")
    yield from (tag("p", text, class_="answer") for text in remarks(diff))
    for side, own in (("before", diff.before), ("after", diff.after)):
        yield from (tag("p", f"{side}: {warning}", class_="warning") for warning in own.report.warnings)
    for section in diff_sections(diff, _MOST_ROWS):
        yield tag("h2", section.title, tag("span", f" {section.remark}", class_="remark"))
        header, *rows = (table := figures_table(section)).iter("tr")
        deltas = getattr(diff, section.table)["delta_ns"].to_pylist()[: len(rows)]
        if section.table == "changes" and diff.delta_ns is not None:
            deltas[-1] = diff.delta_ns - sum(deltas[:-1])
        largest = max(map(abs, deltas)) or 1
        header.insert(1, tag("th"))
        for row, delta in zip(rows, deltas, strict=True):
            width = 50 * abs(delta) / largest
            bar = box(
                50 - width * (delta < 0), width, "caused" if delta > 0 else "compute", format_duration(delta)
            )
            row.insert(1, tag("td", tag("svg", bar), class_="span parts"))
        yield table
