"""The summary in a terminal and on a page."""

import json
import re
from html.parser import HTMLParser

import numpy as np
import pyarrow as pa
import pytest

import tracemerge
from support.command import run
from support.data import FIXTURES
from support.jobs import MS, Job, wall
from support.summaries import write_trace
from tracemerge.cli import report_text
from tracemerge.cli.summary_text import screen
from tracemerge.report.html import render
from tracemerge.report.html.summary import wait_grid
from tracemerge.report.model import Report, SourceReport
from tracemerge.report.sections import sections


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.texts = [], []
        self.feed(path.read_text())

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.texts.append(data)


def test_a_thousand_ranks_fit_one_screen_and_the_late_one_leads():
    schemas = {name: table.schema for name, table in tracemerge.summary(FIXTURES / "att", jobs=1).items()}

    def table(name, **changes):
        schema = schemas[name]
        plain = {field.name: "name " * 50 if field.type == "string" else 5 for field in schema}
        plain |= {field.name: [] for field in schema if pa.types.is_list(field.type)}
        rows = [plain | {key: value(at) for key, value in changes.items()} for at in range(1000)]
        return pa.Table.from_pylist(rows, schema)

    summary = tracemerge.Summary(
        collectives=table("collectives", last_rank=lambda at: 617 if at < 800 else at),
        ranks=table("ranks", rank=int, caused_wait_ns=lambda rank: 4000 if rank == 617 else 1),
        steps=table("steps", step=lambda at: at // 10, rank=int),
        devices=table("devices", rank=int),
        **{name: table(name) for name in ("gaps", "operators", "ranges", "kernels")},
        **{name: schemas[name].empty_table() for name in ("calls", "commands", "waves", "stalls", "lines")},
        causes=table("causes", rank=lambda at: 617 + at, kind=lambda _: "stalled_host")[:1],
        judged_ns=100,
        notes=[],
        report=Report(timeline="realtime"),
    )
    lines = screen(summary, 100).splitlines()
    assert len(lines) <= 50 and max(map(len, lines)) <= 100
    assert lines[0] == "Steps took 100 ns; 5 ns (5%) was lost to one cause."
    assert "Ranks waited 5 µs in all, in 1,000 collectives; 80% of it was for rank 617." in lines
    assert lines[lines.index("") + 3].split()[0] == "617"


def test_without_ranks_the_late_input_is_named(tmp_path):
    job = Job(3, 2)
    for _ in range(6):
        job.compute([1], 10 * MS)
        job.train(1, compute=MS)
    for path in job.write(tmp_path, dict.fromkeys(job.ranks, wall()), hosts="ab").iterdir():
        trace = json.loads(path.read_text())
        del trace["distributedInfo"]
        path.write_text(json.dumps(trace))
    summary = tracemerge.summary(tmp_path, jobs=1)
    first = summary.collectives.to_pylist()[0]
    assert (first["last_rank"], first["last_input"]) == (None, "rank1.json")
    _, cause, waiting, *_ = screen(summary, 200).splitlines()
    assert cause.startswith("b · GPU 1, every step: ") and waiting.endswith("of it was for b · GPU 1.")
    assert [step["input"] for step in summary.steps.to_pylist() if step["caused_wait_ns"] > 9 * MS] == [
        "rank1.json"
    ] * 6


def test_rows_and_columns_of_zeros_are_left_out(tmp_path):
    job = Job(3, 3)
    for _ in range(6):
        job.compute([1], 10 * MS)
        job.train(1, compute=MS)
    summary = tracemerge.summary(job.write(tmp_path, dict.fromkeys(job.ranks, wall())), jobs=1)
    shown = {section.table: section.rows for section in sections(summary, 16)}
    assert "1" in [row["rank"] for row in shown["ranks"]] and "copies" not in shown["devices"][0]
    assert "0 ns" not in [row["made others wait"] for row in shown["ranks"]]


def test_ranges_that_differ_in_a_number_share_a_row(tmp_path):
    ranges = [("user_annotation", f"batch {n}", 1, 10 * n, 5) for n in range(20)]
    ranges += [("user_annotation", f"layer {n}", 1, 300 + 10 * n, 2 - n) for n in range(2)]
    summary = tracemerge.summary(write_trace(tmp_path / "a.json", ranges), jobs=1)
    (section,) = sections(summary, 16)
    assert [tuple(row.values()) for row in section.rows] == [
        ("100 µs", "20", "batch #"),
        ("2 µs", "1", "layer 0"),
        ("1 µs", "1", "layer 1"),
    ]
    assert len(summary.ranges) == 22


def test_many_healthy_sources_are_folded_and_a_damaged_one_is_not():
    sources = [
        SourceReport(
            path=f"{n}.json", label=f"{n}.json", format="chrome", placement="inferred", events=5, error_ns=n
        )
        for n in range(1, 21)
    ]
    sources[7].skipped = 3
    report = Report(timeline="realtime", sources=sources)
    assert [" ".join(line.split()) for line in report_text.summary(report).splitlines()] == [
        "8.json chrome 5 events inferred ±8 ns 3 skipped",
        "1.json and 18 more chrome 95 events inferred ±20 ns or better",
    ]
    shown, folded = render(report).split("<details>")
    assert "8.json" in shown and "9.json" not in shown and "19 sources are whole" in folded


def test_users_text_stays_text(tmp_path):
    name = "\x1b[2J\u202e</td><img src=x>"
    trace = write_trace(
        tmp_path / "a.json", [("kernel", name, 7, 0, 100), ("gpu_memcpy", "Memcpy", 7, 100, 5)]
    )
    printed = run("summary", trace, "-j1", "--report", tmp_path / "a.html").stdout
    assert r"\x1b[2J\u202e</td>" in printed
    assert not re.search("[\x1b\u202e]", printed + tracemerge.summary(trace, jobs=1).to_json())
    page = Page(tmp_path / "a.html")
    assert name in page.texts and "img" not in dict(page.tags)
    (tmp_path / "cell.html").write_text(tracemerge.summary(trace, jobs=1)._repr_html_())
    cell = Page(tmp_path / "cell.html")
    assert name in cell.texts and not {"img", "html"} & dict(cell.tags).keys()


@pytest.mark.parametrize("labels", [("groups", "steps"), ("groups",)])
def test_the_page_of_a_merge_marks_the_late_rank(tmp_path, labels):
    job, late = Job(2, 3, labels), [1, 2, 0, 1]
    for rank in late:
        job.compute([rank], 10 * MS)
        job.train(1, compute=MS)
    job.write(tmp_path, dict.fromkeys(job.ranks, wall()))
    tracemerge.merge(tmp_path, tmp_path / "a.pftrace", report=tmp_path / "a.html", jobs=1)
    page = Page(tmp_path / "a.html")
    cells = [named for tag, named in page.tags if "opacity" in named]
    places = [text.partition(":")[0] for text in page.texts if "made the others wait" in text and ":" in text]
    strong = {
        place
        for place, cell in zip(places, cells, strict=True)
        if cell["class"] == "caused" and float(cell["opacity"]) > 0.5
    }
    unit, apart = ("step", 1) if "steps" in labels else ("collective", 3)
    assert strong == {f"rank {rank}, {unit} {apart * at}" for at, rank in enumerate(late)}


def test_a_picture_of_many_ranks_and_steps_adds_them_up():
    rank, step = (column.ravel() for column in np.indices((1000, 200)))
    waits = {"waited_ns": np.ones_like(rank), "caused_ns": np.where(rank == 999, 7, 0)}
    grid = wait_grid(
        pa.table({"unit": ["step"] * len(rank), "who": rank.astype(str), "number": step, **waits})
    )
    assert (len(grid.ranks), grid.omitted_ranks, grid.ranks[-1]) == (64, 936, "999")
    assert (grid.columns[0], grid.columns[-1]) == ((0, 2), (198, 199))
    assert (grid.waited[0].sum(), grid.caused[-1, 0]) == (200, 21)
