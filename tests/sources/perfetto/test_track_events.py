"""Synthetic traces. What is expected is what Perfetto's trace processor makes of the original."""

import random

import pytest

from support.perfetto_traces import contents, framed, packets_of, pb
from support.reading import read
from support.trace_processor import Trace
from tracemerge import Source
from tracemerge.sources.perfetto import PerfettoReader, framing
from tracemerge.timeline import MONOTONIC, REALTIME, Kind, SliceRole
from tracemerge.timeline.store import event_writer, spill

THREAD = 'track{uuid: 1 thread{pid: 7 tid: 8 thread_name: "worker"}}'


def snapshot(**readings):
    ids = {"realtime": 1, "monotonic": 3, "raw": 5, "boottime": 6, "gpu": 200}
    clocks = " ".join(f"clocks{{clock_id: {ids[name]} ts: {time}}}" for name, time in readings.items())
    return f"clock_snapshot{{{clocks}}}"


def test_each_sequence_has_its_own_tables_defaults_and_delta_clock(unchanged):
    def start(sequence, time, unit, name):
        return (
            f"seq: {sequence} flags: 1 clock_snapshot{{clocks{{clock_id: 3 ts: {time}}}"
            f" clocks{{clock_id: 64 ts: 5 is_incremental: true unit_multiplier_ns: {unit}}}}}"
            f" trace_packet_defaults{{clock: 64 track_event_defaults{{track_uuid: {sequence}}}}}"
            f' interned_data{{event_names{{iid: 1 name: "{name}"}} event_categories{{iid: 1 name: "c{name}"}}'
            f' debug_annotation_names{{iid: 1 name: "k{name}"}}'
            f' debug_annotation_string_values{{iid: 1 str: "v{name}"}}}}'
        )

    event = (
        'event{BEGIN name_iid: 1 category_iids: 1 categories: "more" arg{name_iid: 1 string_value_iid: 1}}'
    )
    unchanged(
        f"""
        {snapshot(boottime=1_000_000, monotonic=1000)}
        {snapshot(boottime=2_000_000, monotonic=500_000)}
        track{{uuid: 2 name: "two"}}
        {start(2, 2000, 1, "a")}
        {start(3, 3000, 1000, "b")}
        seq: 2 flags: 2 ts: 10 {event}
        seq: 3 flags: 2 ts: 10 {event}
        seq: 2 flags: 2 ts: 600000 clock: 3 event{{INSTANT name: "absolute, after the second snapshot"}}
        seq: 2 flags: 2 ts: 7 track{{uuid: 3 name: "described after its event"}}
        seq: 2 flags: 2 ts: 0 event{{END }}
        seq: 3 flags: 2 ts: 5 event{{END }}
        {start(2, 9000, 1, "c")}
        seq: 2 flags: 2 ts: 1 {event}
        """,
        slices=4,
    )


def test_arguments_keep_their_types_and_nesting(unchanged):
    unchanged(
        rf"""
        flags: 1 {THREAD} interned_data{{debug_annotation_names{{iid: 4 name: "inner"}}}}
        ts: 1 event{{BEGIN track_uuid: 1 name: "a" arg{{name: "b" bool_value: true}} arg{{name: "none"}}}}
        ts: 2 event{{END track_uuid: 1 arg{{name: "late" double_value: -0.5}}}}
        ts: 3 event{{INSTANT name: "b" arg{{name: "i" int_value: -3}} arg{{name: "p" pointer_value: 255}}}}
        ts: 4 event{{INSTANT name: "c" arg{{name: "u" uint_value: {2**64 - 1}}} correlation_id: 5}}
        ts: 5 event{{INSTANT name: "d" arg{{name: "d" dict_entries{{name_iid: 4
        | array_values{{uint_value: 1}}}}}}}}
        ts: 6 event{{INSTANT arg{{name: "n" nested_value{{nested_type: DICT dict_keys: "k"
        | dict_values{{int_value: 2}}}}}}}}
        ts: 7 event{{INSTANT arg{{name: "j" legacy_json_value: "{{\"a\": [1, \"x\"], \"b\": null}}"}}}}
        ts: 8 event{{INSTANT arg{{name_iid: 4 proto_type_name: ".perfetto.protos.ChromeUserEvent"
        | proto_value: "\n\001z"}}}}
        """,
        slices=7,
    )


def test_fields_that_refer_to_interned_data_keep_their_meaning(unchanged):
    def logged(sequence, name):
        return f"""
        seq: {sequence} flags: 1
        | interned_data{{source_locations{{iid: 1 file_name: "{name}.cc" line_number: 3}}}}
        seq: {sequence} interned_data{{log_message_body{{iid: 1 body: "said by {name}"}}}}
        seq: {sequence} ts: {sequence} event{{BEGIN track_uuid: 1 task_execution{{posted_from_iid: 1}}}}
        seq: {sequence} ts: {sequence} event{{END track_uuid: 1
        | log_message{{source_location_iid: 1 body_iid: 1}}}}
        """

    unchanged(THREAD + logged(2, "a") + logged(3, "b"), slices=2, logs=2)


def test_counters_with_multipliers_deltas_and_values_on_other_events(unchanged):
    unchanged(
        f"""
        flags: 1 {THREAD} trace_packet_defaults{{track_event_defaults{{extra_counter_track_uuids: 3}}}}
        track{{uuid: 2 name: "memory" counter{{unit: UNIT_SIZE_BYTES unit_multiplier: 1024}}}}
        track{{uuid: 3 parent_uuid: 1 counter{{type: COUNTER_THREAD_TIME_NS is_incremental: true}}}}
        track{{uuid: 4 name: "power" counter{{unit_name: "W"}}}}
        ts: 1 event{{COUNTER track_uuid: 2 counter_value: -3}}
        ts: 2 event{{BEGIN track_uuid: 1 name: "a" extra_counter_values: 100}}
        ts: 3 event{{END track_uuid: 1 extra_counter_values: 20}}
        ts: 4 event{{INSTANT extra_counter_track_uuids: [2, 4] extra_counter_values: [1, 2]}}
        ts: 5 event{{INSTANT extra_double_counter_track_uuids: 4 extra_double_counter_values: 0.25}}
        ts: 6 event{{COUNTER track_uuid: 4 double_counter_value: 1.5}}
        """,
        counters=7,
    )


@pytest.mark.parametrize("in_blocks", [False, True])
def test_any_mix_of_flow_ids_gives_the_same_arrows(unchanged, monkeypatch, in_blocks):
    if in_blocks:
        monkeypatch.setattr(framing, "BLOCK_BYTES", 500)
        monkeypatch.setattr(event_writer, "BATCH_ROWS", 40)
        monkeypatch.setattr(spill, "BLOCK_ROWS", 30)
    dice, lines = random.Random(4), []
    for time in range(1, 600):
        flow = dice.choice([1, 2, 3, 2**63 + 5])
        fields = dice.choice(
            [
                *(f"{name}: {flow}" for name in ("flow_ids", "terminating_flow_ids", "flow_ids_old")),
                *(
                    f"legacy_event{{bind_id: {flow} flow_direction: FLOW_{way}}}"
                    for way in ("IN", "OUT", "INOUT")
                ),
            ]
        )
        kind = dice.choice(["BEGIN", "END", "END", "INSTANT"])
        name = "" if kind == "END" else f'name: "e{time}"'
        lines.append(f"ts: {time} event{{{kind} track_uuid: {dice.randrange(1, 4)} {name} {fields}}}")
    dice.shuffle(lines)
    result = unchanged("\n".join(lines))
    assert result.report.sources[0].arrows > 100


def test_legacy_phases_and_microsecond_times(unchanged):
    def legacy(phase, delta, name="", more="", own=""):
        name = name and f'name: "{name}"'
        fields = f'timestamp_delta_us: {delta} {name} categories: "c" {own}'
        return f"event{{{fields} legacy_event{{phase: {ord(phase)} {more}}}}}"

    events = [
        legacy("B", 1, "outer", own="thread_time_delta_us: 5"),
        legacy("s", 1, "flow", "unscoped_id: 9"),
        legacy("X", 1, "whole", "duration_us: 2"),
        legacy("R", 5, "mark"),
        legacy("E", 1, own="thread_time_delta_us: 3"),
        legacy("f", 1, "flow", "unscoped_id: 9 tid_override: 9"),
        legacy("X", 1, "elsewhere", "duration_us: 1 tid_override: 9"),
        legacy("I", 1, "process", "instant_event_scope: SCOPE_PROCESS"),
        legacy("I", 1, "global", "instant_event_scope: SCOPE_GLOBAL"),
        legacy("b", 1, "request", "local_id: 1"),
        legacy("b", 1, "never ended", "local_id: 1"),
        legacy("e", 1, "never begun", "local_id: 1"),
        legacy("n", 1, "progress", "local_id: 1"),
        legacy("e", 1, "request", "local_id: 1"),
        legacy("b", 1, "request", "local_id: 2"),
        legacy("e", 1, more="local_id: 2"),
        legacy("S", 1, "old", "unscoped_id: 3"),
        legacy("T", 1, "old", "unscoped_id: 3"),
        legacy("F", 1, "old", "unscoped_id: 3"),
        legacy("O", 1, "object", "unscoped_id: 4", 'arg{name: "size" int_value: 6}'),
    ]
    unchanged(
        f"""
        {snapshot(boottime=5_000_000, monotonic=0)}
        incremental_state_cleared: true process_descriptor{{pid: 7 process_name: "old"}}
        thread_descriptor{{pid: 7 tid: 8 reference_timestamp_us: 100 reference_thread_time_us: 10}}
        """
        + "\n".join(events),
        "select ts, extract_arg(arg_set_id, 'debug.size') from __intrinsic_chrome_raw",
        "select name from process where pid = 7",
        slices=12,
        arrows=1,
        counters=2,
    )


def test_tracks_keep_their_tree_names_and_order(written, merged):
    path = written(f"""
        track{{uuid: 9 process{{pid: 7 process_labels: "tab"}}}}
        track{{uuid: 9 process{{pid: 7 process_name: "app"}}}}
        {THREAD}
        track{{uuid: 2 parent_uuid: 9 static_name: "group" child_ordering: EXPLICIT}}
        track{{uuid: 3 parent_uuid: 2 name: "b" sibling_order_rank: 1}}
        track{{uuid: 4 parent_uuid: 2 name: "a" sibling_order_rank: 2}}
        track{{uuid: 5 parent_uuid: 2 sibling_order_rank: 3}}
        ts: 1 event{{INSTANT track_uuid: 1}}
        ts: 2 event{{INSTANT track_uuid: 3}}
        ts: 3 event{{INSTANT track_uuid: 4}}
        ts: 5 event{{INSTANT track_uuid: 5 name: "later"}}
        ts: 4 event{{INSTANT track_uuid: 5 name: "earliest"}}
    """)
    expected, result = [found.path for found in Trace(path).slices()], merged(path)
    assert [found.path for found in result.slices()] == expected
    assert result.query(
        "select name from track where parent_id not null"
        " order by extract_arg(source_arg_set_id, 'sibling_order_rank')"
    ) == [("b",), ("a",), ("earliest",)]
    assert (
        result.value("select extract_arg(arg_set_id, 'chrome.process_label[0]') from process where pid = 7")
        == "tab"
    )


def test_tracks_with_a_missing_parent_or_a_loop_keep_their_events(written):
    path = written("""
        track{uuid: 1 parent_uuid: 99 name: "orphan"}
        track{uuid: 2 parent_uuid: 3 name: "hen"}
        track{uuid: 3 parent_uuid: 2 name: "egg"}
        ts: 1 event{INSTANT track_uuid: 1}
        ts: 2 event{INSTANT track_uuid: 2}
    """)
    assert [event.track.name for event in read(PerfettoReader(), path).events] == ["orphan", "hen"]


def test_states_become_slices(written):
    path = written("""
        ts: 1 event{STATE track_uuid: 1 name: "idle"}
        ts: 5 event{STATE track_uuid: 1 name: "replaced at once"}
        ts: 5 event{STATE track_uuid: 1 name: "busy"}
        ts: 9 event{STATE track_uuid: 1}
    """)
    events = read(PerfettoReader(), path).events
    assert [event[:4] for event in events] == [(Kind.SLICE, "idle", 1, 5), (Kind.SLICE, "busy", 5, 9)]


def test_dropped_packets_are_marked_and_nothing_after_them_is_guessed(written):
    start = "flags: 1 clock_snapshot{clocks{clock_id: 6 ts: %d} clocks{clock_id: 64 is_incremental: true}}"
    result = read(
        PerfettoReader(),
        written(f"""
            previous_packet_dropped: 1 {start % 100}
            flags: 2 ts: 1 clock: 64 event{{INSTANT name: "before"}}
            previous_packet_dropped: 1 flags: 2 ts: 1 clock: 64 event{{INSTANT name: "needs the state"}}
            ts: 1 clock: 64 event{{INSTANT name: "counts from an unknown time"}}
            {start % 500}
            flags: 2 ts: 1 clock: 64 event{{INSTANT name: "after"}}
        """),
    )
    assert sorted((event.begin, event.name) for event in result.events) == [
        (101, "before"),
        (501, "after"),
        (501, "packets dropped"),
    ]
    assert (result.findings.lost, result.findings.skipped.total()) == (None, 2)


@pytest.mark.parametrize(
    ("packet", "clock", "shared"),
    [
        ("ts: 5", "trace time", False),
        (f"ts: {17 * 10**17}", REALTIME.name, True),
        ("ts: 5 clock: 3", MONOTONIC.name, True),
        ("ts: 5 clock: 200", "clock 200", False),
    ],
)
def test_a_trace_without_snapshots_claims_no_clock_that_it_does_not_name(written, packet, clock, shared):
    (event,) = read(PerfettoReader(), written(packet + " event{INSTANT }")).events
    assert (event.clock.name, event.clock.shared) == (clock, shared)


def test_snapshots_place_the_hosts_other_sources(written, merged, tmp_path):
    trace = written(f"""
        {snapshot(boottime=10**9, monotonic=4 * 10**8, realtime=17 * 10**17)}
        ts: {10**9} event{{INSTANT name: "in the trace"}}
    """)
    table = tmp_path / "log.csv"
    table.write_text(f"name,begin,end\nin the table,{4 * 10**8 + 50},{4 * 10**8 + 60}\n")
    source = Source(table, format="table", clock="monotonic", name="{name}", begin="begin", end="end")
    result = merged(source, trace)
    assert [(found.name, found.ts) for found in result.slices()][1] == ("in the table", 10**9 + 50)
    assert (result.report.timeline, result.report.sources[0].placement) == ("boottime", "sampled")


def test_state_lasts_from_one_chunk_to_the_next(written, merged, monkeypatch):
    packets = packets_of(
        "flags: 1 trace_packet_defaults{clock: 64 track_event_defaults{track_uuid: 1}}"
        " clock_snapshot{clocks{clock_id: 6 ts: 9} clocks{clock_id: 64 is_incremental: true}}"
    )
    for number in range(1, 400):
        packet = pb.TracePacket(trusted_packet_sequence_id=1, timestamp=number % 3, sequence_flags=2)
        packet.track_event.type = (1, 1, 2, 3, 2)[number % 5]
        if packet.track_event.type != 2:
            packet.interned_data.event_names.add(iid=number, name=f"name {number}")
            packet.track_event.name_iid = packets[len(packets) // 2].track_event.name_iid or number
            packet.track_event.flow_ids.append(number // 100)
        packets.append(packet)
    path = written(packets)
    expected = contents(Trace(path))
    monkeypatch.setattr(framing, "BLOCK_BYTES", 1500)
    assert contents(merged(path, jobs=1)) == expected


def test_a_nested_argument_that_recurs_follows_its_sequence_s_tables(written, monkeypatch):
    monkeypatch.setattr(framing, "BLOCK_BYTES", 16)
    event = 'ts: 1 event{INSTANT name: "e" arg{name: "a" dict_entries{name_iid: 1 int_value: 5}}}'
    lines = [
        *("flags: 1", event, event),
        *('interned_data{debug_annotation_names{iid: 1 name: "late"}}', event, event),
        *('flags: 1 interned_data{debug_annotation_names{iid: 1 name: "afresh"}}', event, event),
    ]
    events = read(PerfettoReader(), written("\n".join(lines))).events
    keys = ["unknown(1)", "unknown(1)", "late", "late", "afresh", "afresh"]
    assert [event.args for event in events] == [{"a": {key: 5}} for key in keys]


def test_impossible_times_are_counted_and_do_not_shift_the_rest(written, merged):
    result = merged(
        written(f"""
            {snapshot(boottime=10, realtime=2**63)}
            ts: {2**63} event{{INSTANT }}
            ts: {2**63} sys_stats{{}}
            ts: 20 event{{INSTANT }}
        """)
    )
    assert ([found.ts for found in result.slices()], result.report.sources[0].skipped) == ([20], 2)


def test_a_log_message_has_the_role_of_one(tmp_path):
    fields = [{"name": "plain"}, {"name": "logged", "log_message": {"body_iid": 1}}]
    packets = [
        pb.TracePacket(timestamp=1, trusted_packet_sequence_id=1, track_event={"type": 3, **f})
        for f in fields
    ]
    (path := tmp_path / "log.pftrace").write_bytes(framed(packets))
    assert [event.role for event in read(PerfettoReader(), path).events] == [
        SliceRole.UNSTATED,
        SliceRole.LOG,
    ]
