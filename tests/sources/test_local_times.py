"""The hour that the end of summer time repeats. In Oslo, 03:00 is 02:00 on 2026-10-25, at 01:00 UTC."""

from datetime import UTC, datetime

import pytest

from support.data import FIXTURES
from support.logs import read_text
from support.reading import read
from tracemerge.sources.common import text_blocks
from tracemerge.sources.table import TableReader
from tracemerge.sources.telemetry import TelemetryReader

MINUTE = 60 * 10**9
CHANGE = int(datetime(2026, 10, 25, 1, tzinfo=UTC).timestamp()) * 10**9
FOLDER = FIXTURES / "faults" / "loss" / "telemetry-dst"
ZONE = {"timezone": "Europe/Oslo"}


def minutes(events):
    return [(event.begin - CHANGE) / MINUTE for event in events]


@pytest.mark.parametrize("block_bytes", [2**20, 1])
def test_a_table_and_a_monitors_log_keep_all_rows(monkeypatch, block_bytes):
    monkeypatch.setattr(text_blocks, "BLOCK_BYTES", block_bytes)
    table = read(TableReader(), FOLDER / "table.csv", begin="t", value="v", **ZONE)
    log = read(TelemetryReader(), FOLDER / "gpu.csv", **ZONE)
    assert (
        minutes(table.events) == minutes(e for e in log.events if e.value == 300) == [*range(-120, 120, 10)]
    )
    assert not table.findings.skipped


@pytest.mark.parametrize(
    ("times", "expected"),
    [
        ("01:50 02:00 02:10", [-70, -60, -50]),
        ("02:40 02:50 03:00", [40, 50, 60]),
        ("02:50 02:10", [-10, 10]),
        ("01:20 02:05 02:50 02:35 03:20", [-100, -55, -10, 35, 80]),
        ("01:50 02:50 02:10 03:10 01:50 02:50 02:10 03:10", [-70, -10, 10, 70] * 2),
        ("02:10 02:20", []),
        ("01:50 02:10 02:50 03:10", [-70, 70]),
        ("01:50 02:40 02:10 02:30 02:20 03:10", [-70, 70]),
        ("03:10 02:50 02:30 02:10 01:50", [70, -70]),
    ],
    ids=[
        *("ends in it", "begins in it", "crosses it", "sparse", "two series"),
        *("wholly within", "lacks an hour", "unsorted", "falling"),
    ],
)
def test_the_order_tells_the_pass_or_the_rows_are_skipped(tmp_path, times, expected):
    (tmp_path / "t").write_text("t\n" + "".join(f"2026-10-25 {time}:00\n" for time in times.split()))
    found = read(TableReader(), tmp_path / "t", begin="t", **ZONE)
    assert minutes(found.events) == expected
    assert found.findings.skipped.total() == len(times.split()) - len(expected)


def test_an_end_is_the_first_such_time_after_its_begin(tmp_path):
    rows = [("02:40", "02:45"), ("02:50", "02:05"), ("02:10", "02:20")]
    (tmp_path / "t").write_text("t,u\n" + "".join(f"2026-10-25 {t},2026-10-25 {u}\n" for t, u in rows))
    events = read(TableReader(), tmp_path / "t", begin="t", end="u", **ZONE).events
    assert (minutes(events), [(e.end - e.begin) / MINUTE for e in events]) == ([-20, -10, 10], [5, 15, 10])


def test_the_hour_that_summer_time_leaves_out_holds_no_row(tmp_path):
    (tmp_path / "t").write_text("t\n2026-03-29 01:50\n2026-03-29 02:10\n2026-03-29 03:00\n")
    first, last = read(TableReader(), tmp_path / "t", begin="t", **ZONE).events
    assert last.begin - first.begin == 10 * MINUTE


LOG_LINES = ["2026-10-25 {} INFO step", "[2026-10-25 {}] node kernel: step", "41 {} close(3) = 0"]


@pytest.mark.parametrize("line", LOG_LINES)
@pytest.mark.parametrize(
    ("times", "expected", "is_clear"),
    [
        ("02:50:00 02:10:00", [-600, 600], True),
        ("02:40:00 02:50:00 03:00:00", [2400, 3000, 3600], True),
        ("02:59:58 02:00:01 02:59:59 02:00:02", [-2, 1, -1, 2], True),
        ("02:10:00 02:20:00", [-3000, -2400], False),
    ],
    ids=["crosses it", "begins in it", "out of order at the change", "wholly within"],
)
def test_logs_follow_the_same_rule_but_keep_their_lines(line, times, expected, is_clear):
    found = read_text(*map(line.format, times.split()), date="2026-10-25", **ZONE)
    assert [(event.begin - CHANGE) // 10**9 for event in found.events] == expected
    assert any("an hour off" in warning for warning in found.findings.warnings) != is_clear


def test_a_doubtful_line_of_a_log_follows_the_lines_around_it():
    stamps = ("02:50:00 INFO", "02:10:00 INFO", "02:15:00", "02:20:00 INFO")
    found = read_text(*(f"2026-10-25 {stamp} step" for stamp in stamps), **ZONE)
    assert minutes(found.events) == [-10, 10, 15, 20]
