"""Logs in which the program writes the times. The lines are synthetic."""

from datetime import UTC, datetime

import pytest

import tracemerge
from support.chrome import event, write_trace
from support.logs import MOMENT, PLACED, SECOND, glog, names, read_text, reader_of
from support.reading import read
from tracemerge import Source
from tracemerge.sources.common.lines import decoding
from tracemerge.sources.text_log import StampedLogReader
from tracemerge.timeline import Group, InputError, Process, Thread, Track

LOG = Track(Group(), "Log")


def under(label, name="Log"):
    return Track(Track(Group(), label), name)


@pytest.mark.parametrize(
    ("header", "nanoseconds", "track", "level"),
    [
        ("I0301 10:00:10.123456    4100 a.cc:1]", 123456000, Thread(None, 4100), "INFO"),
        ("E20260301 10:00:10.123456 4100 a.cc:1]", 123456000, Thread(None, 4100), "ERROR"),
        (
            "I0301 10:00:10.5 139799205713024 a.py:1]",
            5 * 10**8,
            Track(Group(), "Thread 139799205713024"),
            "INFO",
        ),
        (
            "[rank3]:W0301 10:00:10.123000 41 torch/a.py:1]",
            123000000,
            under("rank 3", "Thread 41"),
            "WARNING",
        ),
        ("[rank3]:[E301 10:00:10.987654321 Group.cpp:1]", 0, under("rank 3"), "ERROR"),
        (" 1: [default0]:[W301 10:00:10.987654321 Group.cpp:1]", 0, under("task 1 default0"), "WARNING"),
        ("INFO 03-01 10:00:10 engine.py:1]", 0, LOG, "INFO"),
        (
            "\x1b[1;36m(Worker pid=41)\x1b[0;0m INFO 03-01 10:00:10 [a.py:1]",
            0,
            Track(Process(41), "Log"),
            "INFO",
        ),
        (
            "(Actor pid=7) (Worker pid=41) DEBUG 03-01 10:00:10.5 [a.py:1]",
            5 * 10**8,
            Track(Process(41), "Log"),
            "DEBUG",
        ),
        ("(Actor pid=7, ip=10.0.0.2) INFO 03-01 10:00:10 [a.py:1]", 0, under("10.0.0.2 Actor 7"), "INFO"),
        ("[2026-03-01 10:00:10 DP0 TP1]", 0, Track(Group(), "DP0 TP1"), None),
        ("2026-03-01 10:00:10.000007: W runtime.cc:1]", 7000, LOG, "WARNING"),
        ("[1,2]<stdout>:2026-03-01 10:00:10,123 - ERROR -", 123000000, under("rank 2"), "ERROR"),
        ("2026-03-01 10:00:10:", 0, LOG, None),
    ],
)
def test_headers(header, nanoseconds, track, level):
    (found,) = read_text(f"{header} the text", **PLACED).events
    assert (found.name, found.begin, found.clock.name) == ("the text", MOMENT + nanoseconds, "realtime")
    assert (found.track, found.args.get("level"), found.args.get("timing")) == (track, level, None)


def test_the_arguments_and_the_category():
    (found,) = read_text("[rank3]:W0301 10:00:10.123000 41 torch/a.py:7] slow").events
    assert found.args == {"level": "WARNING", "rank": 3, "thread": 41, "source": "torch/a.py:7", "line": 1}
    assert (found.category, found.clock.name) == ("log.warning", "local time of day")


def test_whole_seconds_are_an_error_of_a_second():
    (coarse,) = read_text(glog(10), "INFO 03-01 10:00:11 [a.py:1] b", **PLACED).recording.clocks
    (fine,) = read_text(glog(10), **PLACED).recording.clocks
    assert (coarse.error_ns, fine.error_ns) == (SECOND, 0)


@pytest.mark.parametrize(
    "dated", ["2026-01-01 10:00:10,000 INFO b", "I20260101 10:00:10.000000 41 a.cc:1] b"]
)
def test_one_line_with_a_year_dates_the_others(dated):
    found = read_text(glog(10, day="1231"), dated, glog(10, day="1231"), glog(10, day="0102"), timezone="UTC")
    days = [str(datetime.fromtimestamp(each.begin // SECOND, UTC).date()) for each in found.events]
    assert days == ["2025-12-31", "2026-01-01", "2025-12-31", "2026-01-02"]


def test_abseils_first_lines_have_unix_seconds():
    early = f"W0000 00:00:{MOMENT // SECOND - 1}.250000   41 cuda.cc:1] early"
    first, second = read_text(early, glog(10), timezone="+01:00", date="2026-03-01").events
    assert (first.name, first.begin, second.begin) == ("early", MOMENT - 75 * 10**7, MOMENT - 3600 * SECOND)
    local, unix = read_text(glog(10), early).events
    assert (local.clock.name, local.begin) == ("local time", MOMENT)
    assert (unix.clock.name, unix.begin) == ("realtime", MOMENT - 75 * 10**7)


def test_glogs_own_file_says_its_year():
    banner = ["Log file created at: 2026/03/01 10:00:10", "Running on machine: box"]
    (found,) = read_text(*banner, glog(10), timezone="UTC").events
    assert (found.begin, found.args["banner"]) == (MOMENT, "\n".join(banner))


TRACEBACK = ["Traceback (most recent call last):", '  File "train.py", line 3, in <module>', "ValueError: no"]


@pytest.mark.parametrize("tag", ["", "[rank1]: "])
def test_a_traceback_is_one_event_at_the_time_before_it(tag):
    first, crash, last = read_text(
        glog(10), "more", *(tag + line for line in TRACEBACK), glog(12), **PLACED
    ).events
    assert (first.args["continued"], last.begin) == ("more", MOMENT + 2 * SECOND)
    assert (crash.name, crash.args["continued"]) == (TRACEBACK[0], "\n".join(TRACEBACK[1:]))
    assert (crash.begin, crash.args["timing"], crash.category) == (MOMENT, "bounded", "log.error")


def test_the_lines_of_two_ranks_are_not_one_message():
    found = read_text(glog(10), "[rank0]: a", "[rank1]: b", "c", "[rank0]: d")
    assert [(e.name, e.args.get("rank"), e.args.get("continued")) for e in found.events[1:]] == [
        ("a", 0, None),
        ("b", 1, "c"),
        ("d", 0, None),
    ]


@pytest.mark.parametrize("block_bytes", [2**20, 300])
def test_no_line_is_lost(monkeypatch, block_bytes):
    monkeypatch.setattr(decoding, "BLOCK_BYTES", block_bytes)
    monkeypatch.setattr(decoding, "GATHERED_BYTES", block_bytes)
    texts = [f"line {number}" for number in range(700)]
    lines = [glog(10, text) if number in (250, 251, 690) else text for number, text in enumerate(texts)]
    found = read_text("\n".join(lines).encode())
    parts = [part for e in found.events for part in (e.args.get("banner"), e.name, e.args.get("continued"))]
    assert "\n".join(filter(None, parts)).split("\n") == texts
    assert not found.findings.damaged


def test_a_message_stays_whole_where_a_block_ends(monkeypatch):
    monkeypatch.setattr(decoding, "BLOCK_BYTES", 10_007)
    monkeypatch.setattr(decoding, "GATHERED_BYTES", 10_007)
    found = read_text(*[glog(10), "a", "b", "c" * 40] * 1000)
    assert [each.args["continued"] for each in found.events] == ["a\nb\n" + "c" * 40] * 1000


def test_another_encoding():
    assert names(read_text(f"{glog(10, 'größe')}\n".encode("cp1252"), encoding="cp1252").events) == ["größe"]


def test_an_impossible_time_stays_in_the_text():
    found = read_text(glog(10), glog(11, day="1399"), **PLACED).events[1]
    assert (found.name, found.begin, found.args["timing"]) == (glog(11, day="1399"), MOMENT, "bounded")


def test_a_collectors_time_is_kept_and_the_job_still_gives_rank_and_level():
    lines = [f"2026-03-01T10:00:10.{n}Z [rank{n}]:[E301 03:00:10.123456789 Group.cpp:1] x" for n in (1, 2)]
    found = read_text(*lines).events[1]
    assert (found.begin, found.track, found.category) == (MOMENT + 2 * 10**8, under("rank 2"), "log.error")


@pytest.mark.parametrize(
    ("time_format", "line", "name", "nanoseconds"),
    [
        (
            "%d/%b/%Y:%H:%M:%S %z",
            "a [01/Mar/2026:11:00:10 +0100] GET",
            "a [01/Mar/2026:11:00:10 +0100] GET",
            0,
        ),
        ("%m/%d/%y %I:%M:%S.%f %p", "3/1/26 10:00:10.123456789 AM up", "up", 123456789),
        ("%b %e %T", "Mar  1 10:00:10 up", "up", 0),
        ("%Hh%Mm%Ss (%f)", "10h00m10s (25) up", "up", 25 * 10**7),
        ("t=%s.%f", f"t={MOMENT // SECOND}.5 up", "up", 5 * 10**8),
        ("%Y年%m月%d日 %T", "2026年03月01日 10:00:10 up", "up", 0),
    ],
)
def test_time_format(tmp_path, time_format, line, name, nanoseconds):
    (tmp_path / "any.dat").write_text(f"{line}\nmore\n")
    options = {**PLACED, "time_format": time_format}
    assert tracemerge.inspect([Source(tmp_path / "any.dat", **options)]).sources[0].format == "log"
    (found,) = read(StampedLogReader(), tmp_path / "any.dat", **options).events
    assert (found.name, found.begin, found.args["continued"]) == (name, MOMENT + nanoseconds, "more")


@pytest.mark.parametrize(
    ("time_format", "cause"),
    [("%H:%M:%Q", "may have"), ("%H:%M:%M", "once"), ("yyyy-MM-dd", "needs %H"), ("%H.%M", "no line")],
)
def test_a_time_format_that_cannot_work_is_named(tmp_path, time_format, cause):
    (tmp_path / "a.log").write_text("10:00:10 up\n")
    with pytest.raises(InputError, match=cause):
        read(StampedLogReader(), tmp_path / "a.log", time_format=time_format)


SHORT = "library banner\n2026-03-01T10:00:10Z step 0\n2026-03-01T10:00:11Z step 1\nlibrary goodbye"
QUOTING = f"How to run it\n\nIt then prints\n{glog(10)}\n{glog(11)}\nand stops.\n"


@pytest.mark.parametrize(
    "name", ["app.log", "app.log.1", "slurm-41.out", "job.o41", "stderr", "train_log.txt"]
)
def test_a_file_that_is_named_like_a_log_needs_only_one_time(tmp_path, name):
    (tmp_path / name).write_text("banner\n" * 300 + glog(10))
    assert reader_of(tmp_path / name).name == "log"


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("README", SHORT),
        ("CHANGELOG.txt", SHORT),
        ("howto.txt", QUOTING),
        ("log_config.yaml", QUOTING),
        ("log.go", QUOTING),
        ("schedule.toml", SHORT),
        ("build.log", "compiling\n12:00:00 linking\ndone\n"),
        ("numbers.out", "t x\n1700000000.500 1\n1700000001.500 2\nend\n"),
    ],
)
def test_what_only_quotes_a_log_is_left_alone(tmp_path, name, content):
    (tmp_path / name).write_text(content)
    assert reader_of(tmp_path / name) is None


def test_a_short_log_in_a_folder_is_merged(merged, tmp_path):
    write_trace(tmp_path / "app.json", [event("work", MOMENT // 1000, 3_000_000)])
    (tmp_path / "notes2.txt").write_text(SHORT)
    trace = merged(tmp_path, strict=True)
    assert [(s.name, s.ts - MOMENT) for s in trace.slices("dur = 0")] == [("step 0", 0), ("step 1", SECOND)]


@pytest.mark.parametrize("line", [glog(10, day="9999"), "2026-99-99 10:00:10 x", "0000-00-00 00:00:00: no"])
def test_a_log_whose_times_are_all_impossible_does_not_stop_a_folder(tmp_path, line):
    write_trace(tmp_path / "app.json", [event("work", MOMENT // 1000, 3)])
    (tmp_path / "app.log").write_text(f"{line} text\n")
    assert names(read_text(f"{line} text").events) == [f"{line} text"]
    assert len(tracemerge.inspect([tmp_path]).sources) == 2
