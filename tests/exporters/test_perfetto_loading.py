"""The Perfetto exporter, judged by the real trace processor."""

import random

import pytest

from support.timelines import Row, export, timeline_of, track
from support.trace_processor import Trace
from tracemerge.exporters.perfetto import track_events
from tracemerge.timeline import Kind, Pointer


@pytest.fixture
def loaded(tmp_path):
    def load(*arguments, **options):
        assert export(timeline_of(*arguments, **options), tmp_path / "out.pftrace") == {}
        trace = Trace(tmp_path / "out.pftrace")
        assert trace.problems() == {}
        return trace

    return load


def test_every_kind_of_event(loaded):
    args = {"n": -1, "at": Pointer(255), "none": None, "dims": [[], [2, 0.5], {"ok": True}, {}]}
    trace = loaded(
        [
            Row("launch", 0, 200, track=4, category="cuda", args=args, arrows_out=(0, 1)),
            Row("overlaps", 150, 250, track=4, lane=1),
            Row("first", 300, 400, arrows_in=(0,)),
            Row("second", 350, 450, lane=1, arrows_in=(1,)),
            Row("empty", 400, 400),
            Row("", 400, kind=Kind.COUNTER, track=2, value=2.5),
            Row("open", 500, kind=Kind.UNFINISHED),
            Row("mark", 600, kind=Kind.INSTANT),
        ],
        batch_rows=2,
    )
    stream, thread = ("GPU 0", "Stream 7"), ("python 40", "main 41")
    assert [found[:4] for found in trace.slices()] == [
        ("launch", 0, 200, thread),
        ("overlaps", 150, 100, (*thread, "main (overlapping)")),
        ("first", 300, 100, stream),
        ("second", 350, 100, stream),
        ("empty", 400, 0, stream),
        ("open", 500, -1, stream),
        ("mark", 600, 0, stream),
    ]
    launch = trace.slices()[0]
    assert launch.category == "cuda"
    assert launch.args == {
        "n": -1,
        "at": 255,
        "none": "null",
        "dims[0]": "[]",
        "dims[1][0]": 2,
        "dims[1][1]": 0.5,
        "dims[2].ok": True,
        "dims[3]": "{}",
    }
    assert [(a.name, b.name) for a, b in trace.arrows()] == [("launch", "first"), ("launch", "second")]
    assert trace.counters() == {("GPU 0", "Memory"): [(400, 2.5)]}


def test_an_arrow_between_events_that_begin_together_keeps_its_direction(loaded):
    rows = [
        Row("earlier", 0, 5, track=1),
        Row("cause", 10, 20, track=4, arrows_out=(0,)),
        Row("middle", 10, 30, track=1, tie=1, arrows_in=(0,), arrows_out=(1,)),
        Row("effect", 10, 15, track=4, tie=2, arrows_in=(1,)),
    ]
    trace = loaded(rows)
    assert [(a.name, b.name) for a, b in trace.arrows()] == [("cause", "middle"), ("middle", "effect")]
    assert [found[:3] for found in trace.slices()] == [(r.name, r.begin, r.end - r.begin) for r in rows]


def test_many_tracks_across_batches_and_cleared_tables(loaded, monkeypatch):
    monkeypatch.setattr(track_events, "MAX_TABLE_BYTES", 50_000)
    chance, rows, epoch = random.Random(3), [], 1_700_000_000 * 10**9
    for index in range(150):
        times = sorted(epoch + chance.randrange(10**6) for _ in range(20))
        rows += [Row(f"{index}/{n}", *times[n : n + 2], track=index) for n in range(19)]
    rows.sort(key=lambda row: (row.begin, -row.end))
    tracks = [track("track", None, f"t{index}") for index in range(150)]
    trace = loaded(rows, tracks, batch_rows=400, clock="realtime")
    found = {found.name: (found.ts, found.end, found.path) for found in trace.slices()}
    assert found == {row.name: (row.begin, row.end, (f"t{row.track}",)) for row in rows}


@pytest.mark.parametrize("clock", ["boottime", "monotonic", "monotonic_raw", "a device's"])
def test_times_are_kept_and_wall_time_shows(loaded, clock):
    readings = {"boottime": 77, "realtime": 1_700_000_000 * 10**9, clock: 5000}
    trace = loaded([Row("a", 5000, 5001), Row("b", 5123, 5200)], clock=clock, readings=readings)
    assert trace.query("select ts, abs_time_str(ts) from slice where name = 'b'") == [
        (5123, "2023-11-14T22:13:20.000000123")
    ]


def test_processes_and_threads_never_blend(loaded):
    people = [
        ("b", 7, 7),
        ("a", 7, 7),
        ("b", 7, 8),
        ("a", 0, 0),
        ("a", -1, 2**40),
        ("a", None, None),
        ("a", 9, 7),
    ]
    tracks, rows = [], []
    for n, (host, pid, tid) in enumerate(people):
        tracks += [track("process", None, f"p{n}", host, number=pid)]
        tracks += [track("thread", 2 * n, f"t{n}", host, number=tid)]
        rows.append(Row(str(n), n, 100 + n, track=2 * n + 1))
    paths = [found.path for found in loaded(rows, tracks, hosts=["a", "b"]).slices() if found.dur == 100]
    assert [[name.split()[0] for name in path] for path in paths] == [[f"p{n}", f"t{n}"] for n in range(7)]
    assert paths[:3] == [("p0 10000007", "t0 10000007"), ("p1 7", "t1 7"), ("p2 20000007", "t2 8")]


def test_a_timeline_without_events(loaded):
    assert loaded([]).slices() == []
