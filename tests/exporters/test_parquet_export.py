import pyarrow as pa
import pyarrow.parquet as pq

from support.timelines import Row, export, timeline_of, track
from tracemerge.exporters.flat import SCHEMA, flat_batches
from tracemerge.timeline import Kind, Pointer, SliceRole
from tracemerge.timeline.merged import Carried

TRACKS = [
    track("device", None, "GPU 0", rank=3),
    track("group", 0, "Engine 1"),
    track("track", 1, "Wave 2"),
    track("counter", 0, "Memory"),
    track("process", None, "python", "b", number=40),
    track("thread", 4, "", "b", number=41),
]
ROWS = [
    Row(
        "launch",
        10,
        25,
        track=5,
        category="cuda",
        args={"at": Pointer(255), "n": [1]},
        arrows_out=(7,),
        role=SliceRole.CALL,
    ),
    Row("wave", 30, kind=Kind.UNFINISHED, track=2, arrows_in=(7,), carried=b"x", facts=(18, -1)),
    Row("", 40, kind=Kind.COUNTER, track=3, value=0.5),
    Row("mark", 50, kind=Kind.INSTANT, track=0),
]
EXPECTED = {
    "kind": ["slice", "unfinished", "counter", "instant"],
    "ts": [10, 30, 40, 50],
    "dur": [15, None, None, 0],
    "name": ["launch", "wave", "Memory", "mark"],
    "category": ["cuda", "", "", ""],
    "value": [None, None, 0.5, None],
    "source": ["first"] * 4,
    "host": ["b", "a", "a", "a"],
    "rank": [None, 3, 3, 3],
    "root": ["python", "GPU 0", "GPU 0", "GPU 0"],
    "track": ["thread 41", "Engine 1 / Wave 2", "Memory", "GPU 0"],
    "track_id": [5, 2, 3, 0],
    "pid": [40, None, None, None],
    "tid": [41, None, None, None],
    "args": ['{"at":"0xff","n":[1]}', "{}", "{}", "{}"],
    "arrows_out": [[7], [], [], []],
    "arrows_in": [[], [7], [], []],
    "collective": [None] * 4,
    "last_rank": [None] * 4,
    "wait_ns": [None] * 4,
    "role": ["call", None, None, None],
    "facts": [[], [18, -1], [], []],
}


def test_flat_batches():
    batches = flat_batches(timeline_of(ROWS, TRACKS, batch_rows=3))
    assert pa.Table.from_batches(batches, SCHEMA).to_pydict() == EXPECTED


def test_parquet_holds_the_flat_table_and_its_clock(tmp_path):
    path, carried = tmp_path / "out.parquet", [Carried("perfetto", 0, [b"a"])]
    timeline = timeline_of(ROWS, TRACKS, batch_rows=3, readings={"realtime": 900}, carried=carried)
    assert export(timeline, path) == {"events' fields of another format": 1, "perfetto records": 1}
    table = pq.read_table(path)
    assert table.schema.equals(SCHEMA)
    assert table.to_pydict() == EXPECTED
    stated = pq.read_metadata(path).metadata
    keys = b"tracemerge.clock", b"tracemerge.start", b"tracemerge.start.realtime"
    assert [stated[key] for key in keys] == [b"boottime", b"10", b"900"]
