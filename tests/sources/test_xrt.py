"""XRT's host trace: our recording, and changes to it."""

import re
import shutil

import pytest

import tracemerge
from support.data import FIXTURES
from support.summaries import rows

RUN = FIXTURES / "xrt"
MS = 10**6


@pytest.fixture
def run(tmp_path):
    return shutil.copytree(RUN, tmp_path / "run", ignore=shutil.ignore_patterns("*.md", "*.txt", "*.cpp"))


def replace(path, pattern, new):
    path.write_text(re.sub(pattern, new, path.read_text(), count=1, flags=re.S))


def set_events(path, *events):
    replace(path, r"EVENTS\n.*\nDEP", "\n".join(["EVENTS", *events, "", "DEP"]))


def slices(inputs):
    sql = "SELECT name, dur, role FROM slice ORDER BY ts, id"
    return [tuple(row.values()) for row in tracemerge.query(inputs, sql, jobs=1).to_pylist()]


def test_each_range_lies_between_the_programs_own_readings(merged):
    readings = [
        int(each) for each in re.findall(r"_range .*realtime_ns=(\d+)", (RUN / "truth.txt").read_text())
    ]

    trace = merged(RUN, jobs=1)

    (source,) = trace.report.sources
    assert (trace.report.timeline, source.placement, source.events) == ("realtime", "inferred", 8)
    assert (trace.problems(), source.warnings) == ({}, [])
    ranges = trace.slices("name = 'step'")
    assert [each.args for each in ranges] == [{"tooltip": "one step, with a comma"}] * 3
    times = [time for each in ranges for time in (each.ts, each.end)]
    assert max(abs(time - true) for time, true in zip(times, readings, strict=True)) < MS <= source.error_ns
    assert {each.path[0] for each in trace.slices()} == {"app 13713"}


def test_the_calls_are_those_of_xrts_own_summary():
    own = re.findall(r"ENTRY:(\w+),(\d+),([\d.]+),", (RUN / "summary.csv").read_text())[::-1]
    found = rows(tracemerge.summary(RUN, jobs=1), "calls", "name", "count", "total_ns")
    # XRT reads the clock once more for its summary.
    assert found == [(name, int(n), pytest.approx(float(ms) * MS, abs=3000 * int(n))) for name, n, ms in own]


def test_calls_of_several_threads_end_their_own_begins(run):
    replace(run / "native_trace.csv", "MAPPING\n", "MAPPING\n6,xrt::run::wait\n7,xrt::bo::sync\n8,WRITE\n")
    set_events(
        run / "native_trace.csv",
        *(
            "20,0,1.0,1,API_CALL,6",
            "21,0,2.0,1,API_CALL,7",
            "22,0,2.0,3,API_CALL,8",
            "23,20,3.0,1,API_CALL,6",
        ),
        *("24,21,5.0,1,API_CALL,7", "25,22,5.0,3,API_CALL,8", "26,0,6.0,1,API_CALL,6"),
    )
    assert slices(run / "native_trace.csv") == [
        ("xrt::run::wait", 2 * MS, "sync"),
        ("xrt::bo::sync", 3 * MS, "call"),
        ("WRITE", 3 * MS, "duplicate"),
        ("xrt::run::wait", None, "sync"),
    ]


NESTED, CROSSED = "ready,step,1,4,4,4,4,\nstep,step,2,1,1,2,1,", "ready,step,1,2,2,2,2,\nstep,step,2,1,3,4,2,"


@pytest.mark.parametrize(
    ("starts", "stated", "lengths"),
    [
        ((0, 0), NESTED, [4, 1, 1]),
        ((0, 0), CROSSED, [0, 0, 0, 0, 1]),
        ((1, 2), CROSSED, [2, 3, 1]),
    ],
)
def test_overlapping_ranges_are_paired_only_with_evidence(run, starts, stated, lengths):
    set_events(
        run / "user_events.csv",
        *("1,0,1.0,1,USER_RANGE,1,3", "2,0,2.0,1,USER_RANGE,3,3"),
        *(f"3,{starts[0]},3.0,1,USER_RANGE", f"4,{starts[1]},5.0,1,USER_RANGE"),
        *("5,0,7.0,1,USER_RANGE,3,3", "6,0,8.0,1,USER_RANGE"),
    )
    replace(run / "summary.csv", r"step,one step[^\n]*", stated)

    assert [length / MS for _, length, _ in slices(run / "user_events.csv")] == lengths
    (source,) = tracemerge.inspect(run / "user_events.csv", jobs=1).sources
    assert bool(source.warnings) == (0 in lengths)


@pytest.mark.parametrize("change", ["missing", "later", "cut"])
def test_without_its_own_summary_it_is_not_on_the_wall_clock(run, change):
    summary = run / "summary.csv"
    replace(summary, *(("06:10:11", "06:15:00") if change == "later" else ("Guidance.*", "")))
    if change == "missing":
        summary.unlink()

    report = tracemerge.inspect(run, jobs=1)

    assert (report.timeline, report.sources[0].events) == ("XRT time", 8)
    assert bool(report.sources[0].warnings) == (change != "missing")


def test_a_number_that_a_spreadsheet_changed_is_not_taken_for_an_end(run):
    replace(run / "user_events.csv", "USER_RANGE,3,2", "USER_RANGE,3.0,2")
    assert tracemerge.inspect(run, jobs=1).sources[0].skipped == 1


def test_a_cut_file_keeps_its_whole_lines(run):
    replace(run / "native_trace.csv", r"(?<=8,7,83.1).*", "")
    (source,) = tracemerge.inspect(run / "native_trace.csv", jobs=1).sources
    assert (source.damaged, source.skipped) == (True, 1)
    assert [length for _, length, role in slices(run / "native_trace.csv") if role == "call"] == [
        102_472,
        None,
    ]
