"""What an output states beyond its drawing comes back when it is read: roles, facts and kinds of track."""

import pytest

from support.perfetto_traces import framed, pb
from support.reading import read
from support.timelines import Row, export, timeline_of, track
from support.trace_processor import Trace
from tracemerge.sources.parquet import ParquetReader
from tracemerge.sources.perfetto import PerfettoReader
from tracemerge.timeline import Device, Group, Kind, Process, SliceRole, Thread
from tracemerge.timeline.model.facts import Fact
from tracemerge.timeline.model.origins import Origin
from tracemerge.timeline.wire import wire
from tracemerge.timeline.wire.perfetto_schema import ROLE_FIELD

READERS = {"pftrace": PerfettoReader(), "parquet": ParquetReader()}
LONG = Origin("x" * 700_000, "a", 3, "shared", 0)
TRACKS = [
    track("device", None, "odd · thing (7)"),
    track("track", 0, "Stream 7", origin=LONG),
    track("process", None, "python", number=40),
    track("thread", 2, "main", number=41, origin=Origin("y", "a", None, "manual", 5)),
    track("group", None, "GPU 0"),
]
ROWS = [
    Row("step", 10, 90, track=3, role=SliceRole.RANGE, facts=(-5 << 6 | Fact.STEP,)),
    Row("kernel", 20, 30, role=SliceRole.COMPUTE, facts=(Fact.WAIT_CAUSE, 2**50 << 6 | Fact.WAIT_NS)),
    Row("crossing", 25, 35, lane=1, role=SliceRole.COPY),
    Row("plain", 40, kind=Kind.INSTANT, track=4),
    Row("aside", 50, 95, track=3, lane=1, role=SliceRole.OPERATOR),
    Row("open", 60, kind=Kind.UNFINISHED, track=3, role=SliceRole.SYNC),
]


@pytest.fixture(params=READERS)
def found(request, tmp_path):
    export(timeline_of(ROWS, TRACKS, batch_rows=2), path := tmp_path / f"out.{request.param}")
    return read(READERS[request.param], path)


def test_roles_and_facts_come_back(found):
    assert {e.name: e.role for e in found.events} == {row.name: row.role for row in ROWS}
    assert sorted((event.name, fact) for event, fact in found.facts) == sorted(
        (row.name, fact) for row in ROWS for fact in row.facts
    )


def test_each_track_comes_back_as_what_it_was_with_all_its_lanes(found):
    tracks = {event.name: event.track for event in found.events}
    assert tracks["kernel"] == tracks["crossing"]
    assert (tracks["kernel"].parent, tracks["kernel"].name) == (Device("odd · thing (7)"), "Stream 7")
    assert tracks["step"] == tracks["aside"] == Thread(Process(40), 41)
    assert (tracks["aside"].process.name, tracks["aside"].name) == ("python", "main")
    assert tracks["plain"] == Group("GPU 0")
    origins = {(found.recording.tracks[index].name, text) for index, text in found.recording.origins.items()}
    assert origins == {(own.name, own.origin.to_json()) for own in TRACKS if own.origin}


def test_perfetto_sees_nothing_of_roles_and_facts(tmp_path):
    export(timeline_of(ROWS, TRACKS), path := tmp_path / "out.pftrace")
    trace = Trace(path)
    assert trace.problems() == {}
    assert trace.value("select count(*) from slice join args using (arg_set_id)") == 0


def test_an_unknown_role_and_a_foreign_file_state_nothing(tmp_path):
    export(timeline_of([Row("odd", 1, 2, role=200)]), ours := tmp_path / "ours.pftrace")
    packet = pb.TracePacket(timestamp=1, trusted_packet_sequence_id=1, track_event={"type": 3, "name": "x"})
    packet.MergeFromString(wire.number_field(ROLE_FIELD, SliceRole.COMPUTE))
    (foreign := tmp_path / "foreign.pftrace").write_bytes(framed([packet]))
    for path in (ours, foreign):
        assert [event.role for event in read(PerfettoReader(), path).events] == [SliceRole.UNSTATED]
