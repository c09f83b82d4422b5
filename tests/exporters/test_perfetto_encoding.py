"""The encoder, judged by the `perfetto` package's classes."""

import random
from collections import defaultdict
from io import BytesIO

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from perfetto.protos.perfetto.trace import perfetto_trace_pb2 as pb

from support.generated import argument_sets, nested_rows, texts
from support.perfetto_traces import packets_in
from support.timelines import GPU_TRACKS, Row, timeline_of, track
from tracemerge.exporters.perfetto import PerfettoExporter, sequence, track_events
from tracemerge.timeline import Kind, Pointer, Unsigned
from tracemerge.timeline.merged import Carried, MergedSource
from tracemerge.timeline.wire import encoding
from tracemerge.timeline.wire import perfetto_schema as schema


def written(timeline):
    file = BytesIO()
    left_out = PerfettoExporter().write(timeline, file, ".pftrace")
    return file.getvalue(), left_out


def events_in(data):
    """Each track event, by time, after that time and the texts that were interned by then."""
    found, tables, now = [], None, {}
    for packet in packets_in(data):
        if packet.sequence_flags & pb.TracePacket.SEQ_INCREMENTAL_STATE_CLEARED:
            tables, now = defaultdict(dict), {}
        now |= {clock.clock_id: clock.timestamp for clock in packet.clock_snapshot.clocks}
        for table, entries in packet.interned_data.ListFields():
            for entry in entries:
                assert entry.iid not in tables[table.name]
                tables[table.name][entry.iid] = entry.name if hasattr(entry, "name") else entry.str.decode()
        if packet.HasField("track_event"):
            now[packet.timestamp_clock_id] += packet.timestamp
            found.append((now[packet.timestamp_clock_id], tables, packet.track_event))
    return sorted(found, key=lambda event: event[0])


def decoded(annotation, tables):
    if annotation.dict_entries:
        return {entry.name: decoded(entry, tables) for entry in annotation.dict_entries}
    if annotation.array_values:
        return [decoded(item, tables) for item in annotation.array_values]
    field = annotation.WhichOneof("value")
    if field == "string_value_iid":
        return "string_value", tables["debug_annotation_string_values"][annotation.string_value_iid]
    return field, getattr(annotation, field)


def arguments_of(event, tables):
    names = tables["debug_annotation_names"]
    return [(names[entry.name_iid], decoded(entry, tables)) for entry in event.debug_annotations]


def expected(value):
    if value in (None, [], {}):
        return "string_value", {"None": "null"}.get(str(value), str(value))
    if isinstance(value, dict):
        return {key: expected(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(expected, value))
    names = {bool: "bool", int: "int", Unsigned: "uint", Pointer: "pointer", float: "double", str: "string"}
    return f"{names[type(value)]}_value", value


def test_field_numbers_are_perfettos():
    for table in schema.TextTable:
        assert pb.InternedData.DESCRIPTOR.fields_by_name[table.name.lower()].number == table


@given(st.lists(st.integers(-(2**63), 2**63 - 1) | st.sampled_from([0, 127, 128, 255, 2**16, 2**32])))
def test_varints_are_protobufs(values):
    encoded = encoding.numbers(schema.Annotation.INT_VALUE, np.array(values, np.int64))
    theirs = [pb.DebugAnnotation(int_value=value).SerializeToString() for value in values]
    assert encoded.array().to_pylist() == theirs


@given(
    st.lists(st.tuples(st.integers(0, 2**63 - 1), texts, texts, argument_sets), unique_by=lambda row: row[0]),
    st.integers(1, 4),
)
def test_times_texts_and_arguments_come_back(contents, batch_rows):
    contents.sort()
    rows = [Row(name, time, kind=Kind.INSTANT, category=cat, args=args) for time, name, cat, args in contents]
    found = events_in(written(timeline_of(rows, batch_rows=batch_rows))[0])
    for row, (time, tables, event) in zip(rows, found, strict=True):
        assert (time, event.type, event.track_uuid) == (row.begin, pb.TrackEvent.TYPE_INSTANT, 2)
        assert tables["event_names"].get(event.name_iid, "") == row.name
        assert "".join(tables["event_categories"][iid] for iid in event.category_iids) == row.category
        assert arguments_of(event, tables) == [(key, expected(value)) for key, value in row.args.items()]


def replayed(data):
    """The begin, end and depth of each named event, as a stack per track gives them."""
    stacks, spans = defaultdict(list), {}
    for time, tables, event in events_in(data):
        stack = stacks[event.track_uuid]
        if event.type == pb.TrackEvent.TYPE_SLICE_END:
            spans[stack.pop()][1] = time
            continue
        name, begins = tables["event_names"][event.name_iid], event.type == pb.TrackEvent.TYPE_SLICE_BEGIN
        spans[name] = [time, None if begins else time, len(stack) + 1]
        stack += [name] * begins
    return spans


@pytest.mark.parametrize("stated_depth", [False, True])
@given(data=st.data(), batch_rows=st.integers(1, 30))
def test_slices_keep_their_ends_and_their_stated_depth(stated_depth, data, batch_rows):
    rows = data.draw(nested_rows(stated_depth))
    spans = replayed(written(timeline_of(rows, batch_rows=batch_rows))[0])
    assert len(spans) == len(rows)
    for row in rows:
        begin, end, depth = spans[row.name]
        assert (begin, end) == (row.begin, None if row.kind == Kind.UNFINISHED else row.end)
        assert depth == row.depth or not stated_depth


def test_a_batch_of_large_lists_is_encoded_in_parts(monkeypatch):
    monkeypatch.setattr(sequence, "MAX_NESTED_BYTES", 20)
    rows = [Row(str(n), n // 2 * 10, n // 2 * 10 + 10 - n % 2, args={"l": [0] * 8}) for n in range(21)]
    data, _ = written(timeline_of(rows))
    assert sum(packet.HasField("interned_data") for packet in packets_in(data)) > 5
    assert replayed(data) == {row.name: [row.begin, row.end, 1 + int(row.name) % 2] for row in rows}


def test_full_tables_are_cleared_and_sent_again(monkeypatch):
    monkeypatch.setattr(track_events, "MAX_TABLE_BYTES", 1000)
    rows = [Row(f"k{n}", n * 10, n * 10 + 5, args={"same": "text"}) for n in range(40)]
    data, _ = written(timeline_of(rows, batch_rows=3))
    assert replayed(data) == {row.name: [row.begin, row.end, 1] for row in rows}
    begins = [(tables, event) for _, tables, event in events_in(data) if event.name_iid]
    assert max(len(tables["event_names"]) for tables, _ in begins) < 10
    assert all(arguments_of(event, tables) == [("same", expected("text"))] for tables, event in begins)


def test_packets_are_small_and_the_same_for_any_number_of_threads():
    noise = random.Random(1)
    rows = [Row("k", n, n + 1, args={"noise": noise.randbytes(1500).hex()}) for n in range(1000)]
    data, _ = written(timeline_of(rows, jobs=1))
    sizes = [packet.ByteSize() for packet in pb.Trace.FromString(data).packet]
    assert len(sizes) > 6 and max(sizes) < 512_000
    assert len(events_in(data)) == 2000
    assert written(timeline_of(rows, jobs=3))[0] == data


def test_carried_records_are_written_or_counted():
    huge = pb.TracePacket(synchronization_marker=random.Random(1).randbytes(700_000))
    small = pb.TracePacket(trusted_uid=7)
    payloads = [packet.SerializeToString() for packet in (small, huge, small)]
    sources = [MergedSource("one", "a", "perfetto"), MergedSource("two", "a", "ctf")]
    extra = pb.TrackEvent(correlation_id=5).SerializeToString()
    rows = [Row("k", n, kind=Kind.INSTANT, carried=extra, source=n % 2) for n in range(3)]
    never_merge = pb.TrackDescriptor(sibling_merge_behavior=2).SerializeToString()
    tracks = [
        track("track", None, name, carried=never_merge, carried_format=name) for name in ("perfetto", "ctf")
    ]
    carried = [Carried("perfetto", 0, payloads), Carried("ctf", 1, [b"a", b"b"])]

    data, left_out = written(timeline_of(rows, tracks, sources=sources, carried=carried))

    packets = list(packets_in(data))
    assert packets[2:5] == [small, huge, small]
    assert [event.correlation_id for *_, event in events_in(data)] == [5, 0, 5]
    descriptors = [packet.track_descriptor for packet in packets if packet.HasField("track_descriptor")]
    assert [descriptor.sibling_merge_behavior for descriptor in descriptors] == [2, 0]
    assert left_out == {
        "ctf records": 2,
        "events' fields of another format": 1,
        "tracks' fields of another format": 1,
    }


def test_tracks_state_their_order_unit_and_description():
    tracks = [*GPU_TRACKS, track("counter", 0, "Power", unit="W", order=2, description="sampled")]
    packets = packets_in(written(timeline_of([], tracks))[0])
    by_name = {packet.track_descriptor.name: packet.track_descriptor for packet in packets}
    assert by_name["GPU 0"].child_ordering == pb.TrackDescriptor.EXPLICIT
    assert [by_name[name].sibling_order_rank for name in ("Stream 7", "Memory", "Power")] == [0, 1, 2]
    assert by_name["Memory"].counter.unit == pb.CounterDescriptor.UNIT_SIZE_BYTES
    assert (by_name["Power"].counter.unit_name, by_name["Power"].description) == ("W", "sampled")


@pytest.mark.parametrize(
    ("clock", "readings", "primary", "snapshot", "known"),
    [
        ("boottime", {"realtime": 900}, 6, {6: 100, 1: 900}, "realtime,boottime"),
        ("monotonic", {"monotonic": 100, "boottime": 130}, 3, {3: 100, 6: 130}, "monotonic,boottime"),
        ("realtime", {}, 1, {1: 100, 6: 100}, "realtime"),
        ("gpu ticks", {}, 6, {6: 100}, ""),
        ("monotonic", {"monotonic": -20, "realtime": 900}, 6, {6: 100, 1: 900}, "realtime"),
    ],
)
def test_the_snapshot_holds_boottime_and_says_which_readings_are_real(
    clock, readings, primary, snapshot, known
):
    first, second, *_ = packets_in(written(timeline_of([Row("k", 100)], clock=clock, readings=readings))[0])
    stated = {entry.key: entry.string_value for entry in first.trace_attributes.attribute}
    assert (stated["tracemerge.clock"], stated["tracemerge.known_clocks"]) == (clock, known)
    assert second.clock_snapshot.primary_trace_clock == primary
    assert {clock.clock_id: clock.timestamp for clock in second.clock_snapshot.clocks} == snapshot
