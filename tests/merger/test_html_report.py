from html.parser import HTMLParser

import pytest

from tracemerge.report.html import render
from tracemerge.report.model import ClockPlot, ClockReport, Report, SourceReport
from tracemerge.timeline.signature import is_our_output


class Page(HTMLParser):
    def __init__(self, report):
        super().__init__()
        self.tags, self.texts = [], []
        self.feed(render(report))

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.texts.append(data)

    def all(self, name):
        return [attributes for tag, attributes in self.tags if tag == name]


def report_of(text="x", **plot):
    empty = {"fit": [], "error_ns": None, "upper": [], "lower": [], "hints": []}
    names = dict.fromkeys(("name", "host", "source", "reference", "reference_host"), text)
    clock = ClockReport(
        **names, placement="sampled", rate_ppm=4.4, bounds=2, set_aside=1, plot=ClockPlot(**empty | plot)
    )
    source = SourceReport(
        **dict.fromkeys(("path", "label", "format", "host"), text),
        **{key: [text] for key in ("devices", "warnings", "notes")},
        **{key: {text: 1} for key in ("skipped_by_reason", "tallies")},
    )
    lists = {key: [text] for key in ("outputs", "ignored", "unreadable", "warnings")}
    return Report(timeline=text, sources=[source], clocks=[clock], not_exported={text: 1}, **lists)


def test_users_text_stays_text():
    text = '</title>"><img src=x>&amp;'
    plain, page = Page(report_of()), Page(report_of(text))
    assert [(tag, list(named)) for tag, named in page.tags] == [
        (tag, list(named)) for tag, named in plain.tags
    ]
    assert text in page.texts


def test_the_page_stands_alone_and_is_known_as_ours():
    report = report_of("not UTF-8: \udcff")
    assert is_our_output(render(report).encode())
    assert not [tag for tag, named in Page(report).tags if tag == "script" or named.keys() & {"src", "href"}]


def test_a_source_shows_its_span_placement_error_and_losses():
    facts = {"events": 1920, "skipped": 3, "lost": None, "placement": "sampled", "error_ns": 1500}
    source = SourceReport(path="p", label="blocks", format="table", start_ns=1250, end_ns=1750, **facts)
    page = Page(Report(timeline="boottime", start_ns=1000, end_ns=2000, sources=[source]))
    assert [(bar["x"], bar["width"]) for bar in page.all("rect")] == [("25.00%", "50.00%")]
    row = page.texts.index("blocks")
    assert page.texts[row : row + 7] == ["blocks", "table", "sampled", "±1.5 µs", "1,920", "3", "unknown"]


def test_a_stray_bound_does_not_flatten_the_bend():
    fit = [(0, 0), (5e9, 3000), (10e9, 0)]
    upper = [(time, offset + 600) for time, offset in fit] + [(1e9, 5e6)]
    page = Page(report_of(fit=fit, error_ns=[600] * 3, upper=upper))
    (line,) = page.all("polyline")
    heights = [float(point.split(",")[1]) for point in line["points"].split()]
    assert heights[0] == heights[2] > heights[1] + 100
    assert len(page.all("polygon")) == 1
    assert any("1 far point not drawn" in text for text in page.texts)
    assert {"2 µs", "4 s"} <= set(page.texts)


@pytest.mark.parametrize("time", [0, 1e18])
def test_a_single_point_is_drawn(time):
    page = Page(report_of(fit=[(time, 0)], hints=[(time, 0)]))
    assert [path["d"][:12] for path in page.all("path") if path["d"]] == ["M526.0 150.0"]
