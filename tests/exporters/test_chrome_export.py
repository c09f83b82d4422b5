import gzip
import json
import math
from decimal import Decimal

import pytest
from hypothesis import given

from support.generated import argument_sets, texts
from support.timelines import GPU_TRACKS, Row, export, timeline_of, track
from support.trace_processor import Trace
from tracemerge.exporters import json_text
from tracemerge.timeline import Kind, Pointer
from tracemerge.timeline.merged import Carried

ROWS = [
    Row("launch", 1, 2001, track=4, category="cuda", args={"dims": [1, 2]}, arrows_out=(0, 1)),
    Row("overlaps", 150, 2500, track=4, lane=1),
    Row("first", 3000, 4000, arrows_in=(0,), arrows_out=(2,)),
    Row("second", 3500, 4500, lane=1, arrows_in=(1,)),
    Row("empty", 4200, 4200),
    Row("", 4200, kind=Kind.COUNTER, track=2, value=2.5),
    Row("open", 5000, kind=Kind.UNFINISHED),
    Row("mark", 6000, kind=Kind.INSTANT, track=4, arrows_in=(2,)),
]


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return tmp_path_factory.mktemp("chrome") / "out.json"


def parsed(path, **options):
    return json.loads(path.read_bytes(), parse_constant=pytest.fail, **options)


def test_the_trace_processor_reads_every_kind_of_event(path):
    assert export(timeline_of(ROWS, batch_rows=3), path) == {}
    trace = Trace(path)
    assert trace.problems() == {}
    assert trace.query(
        "select slice.name, ts, dur, process.name, thread.name from slice"
        " join thread_track on track_id = thread_track.id join thread using (utid) join process using (upid)"
        " order by ts"
    ) == [
        ("launch", 1, 2000, "python", "main"),
        ("overlaps", 150, 2350, "python", "main (overlapping)"),
        ("first", 3000, 1000, "GPU 0", "Stream 7"),
        ("second", 3500, 1000, "GPU 0", "Stream 7 (overlapping)"),
        ("empty", 4200, 0, "GPU 0", "Stream 7"),
        ("open", 5000, -1, "GPU 0", "Stream 7"),
        ("mark", 6000, 0, "python", "main"),
    ]
    arrows = [(a.name, b.name) for a, b in trace.arrows()]
    assert arrows == [("launch", "first"), ("launch", "second"), ("first", "mark")]
    assert [(name[-1], values) for name, values in trace.counters().items()] == [
        ("Memory (bytes) value", [(4200, 2.5)])
    ]


def test_gzip_and_small_parts_give_the_same_text(path, monkeypatch):
    export(timeline_of(ROWS), path)
    monkeypatch.setattr(json_text, "MAX_PART_BYTES", 8)
    export(timeline_of(ROWS), packed := path.with_suffix(".json.gz"))
    assert gzip.decompress(packed.read_bytes()) == path.read_bytes()


def plain(value):
    if isinstance(value, dict):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(plain, value))
    if isinstance(value, Pointer):
        return f"0x{value:x}"
    return {math.inf: "inf", -math.inf: "-inf"}.get(value, value)


@given(texts, texts, argument_sets)
def test_texts_and_arguments_come_back(path, name, category, args):
    export(timeline_of([Row(name, 5, 6, category=category, args=args)]), path)
    event = parsed(path)["traceEvents"][-1]
    assert (event["name"], event["cat"], event["args"]) == (name, category, plain(args))


def test_epoch_times_stay_exact_in_a_double(path):
    begin = 1_700_000_000_123_456_789
    export(timeline_of([Row("k", begin, begin + 1001)], clock="realtime"), path)
    trace = parsed(path, parse_float=lambda text: Decimal(str(float(text))))
    event = trace["traceEvents"][-1]
    assert (trace["baseTimeNanoseconds"] + event["ts"] * 1000, event["dur"] * 1000) == (begin, 1001)


def test_what_json_cannot_hold_is_counted(path):
    rows = [
        Row("cause with a twin", 0, 20, track=4, arrows_out=(0,), carried=b"x"),
        Row("twin", 0, 10, track=4, arrows_out=(1, 2)),
        Row("effect", 30, 40, arrows_in=(0, 1)),
        Row("effect with a twin", 50, 70, arrows_in=(2,)),
        Row("other twin", 50, 60),
        Row("", 80, kind=Kind.COUNTER, track=2, value=math.nan),
    ]
    timeline = timeline_of(rows, batch_rows=1, carried=[Carried("perfetto", 0, [b"a", b"b"])])
    assert export(timeline, path) == {
        "arrows that would attach to another slice": 2,
        "counter values that are not finite": 1,
        "events' fields of another format": 1,
        "perfetto records": 2,
    }
    assert len([event for event in parsed(path)["traceEvents"] if event["ph"] in "XC"]) == 5
    assert [(a.name, b.name) for a, b in Trace(path).arrows()] == [("twin", "effect")]


def test_namesakes_stay_apart(path):
    tracks = [
        *GPU_TRACKS,
        track("process", None, "other", "b", number=40),
        track("thread", 5, "t", "b", number=41),
    ]
    tracks.append(track("counter", 0, "Memory", unit="bytes"))
    rows = [Row("", 0, kind=Kind.COUNTER, track=n) for n in (2, 7)] + [
        Row("k", 1, 2, track=n) for n in (4, 6)
    ]
    export(timeline_of(rows, tracks), path)
    assert [event["pid"] for event in parsed(path)["traceEvents"][-2:]] == [40, 10_000_040]
    assert Trace(path).value("select count(distinct track_id) from counter") == 2


def test_an_empty_timeline_is_valid_json(path):
    export(timeline_of([], tracks=[]), path)
    assert parsed(path)["traceEvents"] == []
