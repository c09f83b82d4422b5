"""Packets that we do not model, in a synthetic system trace and in real ones."""

from collections import Counter

import pytest

from support.data import CORPUS, needs_corpus
from support.perfetto_traces import contents, framed, new_problems, packets_of
from support.trace_processor import Trace
from tracemerge import Selection, Source

SECOND = 10**9
EPOCH = 17 * 10**17
START = 100 * SECOND


def switch(time, previous, following):
    pids = f"prev_pid: {previous} next_pid: {following}"
    return f"event {{ts: {time} pid: {previous} sched_switch{{{pids}}}}}"


def system_trace(boot=EPOCH):
    clocks = {6: START, 1: boot + START, 3: START - 7 * SECOND, 4: START - 7 * SECOND, 5: START - 8 * SECOND}
    snapshot = " ".join(f"clocks{{clock_id: {clock} ts: {time}}}" for clock, time in clocks.items())
    compact = (
        f"switch_timestamp: [{START + 100}, 50, 200] switch_prev_state: [0, 1, 0] switch_next_pid: [8, 9, 8]"
        ' switch_next_prio: [1, 1, 1] intern_table: "app" switch_next_comm_index: [0, 0, 0]'
    )
    marks = " ".join(
        f'event {{ts: {START + time} pid: 8 print{{buf: "{mark}"}}}}'
        for time, mark in ((20, "B|7|atrace"), (30, "E|7"))
    )
    frames = (
        'function_names{iid: 1 str: "main"} mappings{iid: 1} frames{iid: 1 function_name_id: 1 mapping_id: 1}'
    )
    return f"""
        clock_snapshot{{{snapshot}}}
        ts: {START} service_event{{tracing_started: true}}
        process_tree{{processes{{pid: 7 cmdline: "app"}} threads{{tid: 8 tgid: 7}}}}
        seq: 2 ftrace_events{{cpu: 0 {switch(START - 5, 3, 4)} {switch(START + 10, 0, 8)} {marks}
        | {switch(START + 40, 8, 0)}}}
        seq: 2 ftrace_events{{cpu: 1 compact_sched{{{compact}}}}}
        seq: 2 ftrace_events{{cpu: 2 ftrace_clock: FTRACE_CLOCK_GLOBAL ftrace_timestamp: 1000
        | boot_timestamp: {START} {switch(1500, 0, 5)} {switch(1600, 5, 0)}}}
        seq: 3 ts: {START + 60} sys_stats{{meminfo{{key: MEMINFO_MEM_FREE value: 4}}}}
        seq: 3 android_log{{events{{pid: 7 tid: 8 ts: {boot + START + 70} message: "hello"}}}}
        seq: 3 ts: {START} power_rails{{rail_descriptor{{index: 0 rail_name: "cpu"}}
        | energy_data{{index: 0 timestamp_ms: 100002 energy: 5}}}}
        seq: 4 flags: 1 clock_snapshot{{clocks{{clock_id: 6 ts: {START}}}
        | clocks{{clock_id: 64 is_incremental: true}}}} trace_packet_defaults{{clock: 64}}
        seq: 4 ts: 80 event{{INSTANT name: "beside"}}
        seq: 4 flags: 2 ts: 5 gpu_log{{severity: LOG_SEVERITY_INFO tag: "driver" log_message: "ready"}}
        seq: 5 flags: 1 thread_descriptor{{pid: 7 tid: 8 reference_timestamp_us: 93000001}}
        | interned_data{{{frames} callstacks{{iid: 1 frame_ids: 1}}}}
        seq: 5 streaming_profile_packet{{callstack_iid: 1 timestamp_delta_us: 2}}
        seq: 5 streaming_profile_packet{{callstack_iid: 1 timestamp_delta_us: 3}}
        seq: 6 flags: 1 interned_data{{{frames} callstacks{{iid: 1 frame_ids: 1}}}}
        seq: 6 ts: {START + 90} profile_packet{{index: 0 process_dumps{{pid: 7 ts: {93 * SECOND + 90}
        | samples{{callstack_id: 1 self_allocated: 8 alloc_count: 1}}}}}}
    """


def everything(trace, shift=0):
    tables = ("cpu_profile_stack_sample", "heap_profile_allocation")
    samples = " union all ".join(f"select ts - {shift} from {table}" for table in tables)
    return {**contents(trace, shift), "samples": Counter(trace.query(samples))}


def added(*parts):
    return {name: sum((part[name] for part in parts), Counter()) for name in parts[0]}


def test_a_system_trace_alone_is_unchanged(unchanged):
    result = unchanged(
        system_trace(),
        "select ts, callsite_id not null from cpu_profile_stack_sample",
        "select ts, size from heap_profile_allocation",
        slices=3,
        sched=6,
        counters=2,
        logs=1,
    )
    source = result.report.sources[0]
    assert (source.start_ns, source.end_ns) == (START, START + 2_000_000)
    assert source.tallies["kernel events from before the recording"] == 1


def test_every_kind_of_time_moves_with_its_host_and_survives_a_second_merge(written, merged):
    first, second = written(system_trace()), written(system_trace(boot=EPOCH + 3 * SECOND))
    original = Trace(first)
    expected, problems = added(everything(original), everything(original, -3 * SECOND)), original.problems()
    result = merged(Source(first, host="a"), Source(second, host="b"))
    assert everything(result) == expected
    assert not new_problems(result.problems(), problems, problems)
    assert (
        result.value("select count(distinct machine_id) from process where pid = 7 and machine_id > 0") == 1
    )
    again = merged(result.path)
    assert everything(again) == expected
    assert again.value("select count(*) from process where pid = 7") == 2


def test_inner_times_are_right_on_a_timeline_of_another_clock(written, merged):
    wall = written(f"""
        clock_snapshot{{clocks{{clock_id: 1 ts: {EPOCH + START}}} clocks{{clock_id: 6 ts: {START}}}
        | primary_trace_clock: BUILTIN_CLOCK_REALTIME}}
        ts: {EPOCH + START} sys_stats{{}}
    """)
    system = written(system_trace())
    expected, result = everything(Trace(system)), merged(wall, system)
    assert result.report.timeline == "realtime"
    assert everything(result, EPOCH) == expected


def test_what_cannot_be_moved_is_counted_and_never_misplaced(written, merged):
    unknown_kind = b"\n\x07\x50\x01\xe2\x12\x02\x08\x05"  # field 300 with no timestamp
    path = written(framed(packets_of(system_trace())) + unknown_kind)
    assert merged(path).report.sources[0].skipped == 0
    plain = written("ts: 5 event{INSTANT }")
    moved = merged(plain, Source(path, host="b", offset="1s")).report.sources[1]
    assert moved.skipped_by_reason["packets with field 300 cannot be moved to the merged timeline"] == 1
    assert any("field 300" in warning for warning in moved.warnings)


def test_ids_of_two_traces_on_one_host_never_meet(written, merged):
    def trace(name, time):
        return written(f"""
            track{{uuid: 1 name: "track"}}
            ts: {time} clock: 6 event{{BEGIN track_uuid: 1 name: "{name}" flow_ids: 1}}
            ts: {time + 20} clock: 6 event{{END track_uuid: 1}}
            seq: 2 flags: 1 interned_data{{gpu_specifications{{iid: 1 name: "{name} stage"}}}}
            seq: 2 ts: {time} gpu_render_stage_event{{event_id: 1 duration: 1 hw_queue_iid: 1 stage_iid: 1}}
        """)

    result = merged(trace("a", 10), trace("b", 20))
    found = sorted((found.name, found.ts, found.dur) for found in result.slices())
    assert found == [("a", 10, 20), ("a stage", 10, 1), ("b", 20, 20), ("b stage", 20, 1)]
    assert not result.arrows()


def test_a_machine_within_a_trace_keeps_its_arrows_and_its_offset(unchanged):
    def clocks(time):
        return f"{{clocks{{clock_id: 6 ts: {time}}}}}"

    rounds = " ".join(
        f"synced_clocks{{client_clocks{clocks(5000 + t)} host_clocks{clocks(1010 + t)}}}" for t in (0, 20)
    )
    unchanged(
        f"""
        clock_snapshot{clocks(1000)}
        ts: 1100 clock: 6 event{{INSTANT track_uuid: 1 name: "here" flow_ids: 1}}
        machine_id: 77 seq: 2 remote_clock_sync{{{rounds}}}
        machine_id: 77 seq: 2 track{{uuid: 2 thread{{pid: 1 tid: 2}}}}
        machine_id: 77 seq: 2 ts: 5200 clock: 6 event{{INSTANT track_uuid: 2 name: "launch" flow_ids: 1}}
        machine_id: 77 seq: 2 ts: 5300 clock: 6 event{{INSTANT track_uuid: 1 name: "kernel" flow_ids: 1}}
        machine_id: 77 seq: 2 ftrace_events{{cpu: 0 {switch(5400, 0, 2)} {switch(5500, 2, 0)}}}
        """,
        slices=3,
        arrows=1,
        sched=2,
    )


def test_a_time_window_cuts_kernel_events(written, merged):
    result = merged(written(system_trace()), select=Selection(start="35ns", end="200ns"))
    times = [time - START for (time,) in result.query("select ts from sched order by ts")]
    assert times == [40, 150]


def test_losses_in_the_kernel_and_the_service_are_reported(written, merged):
    result = merged(
        written(f"""
            ftrace_events{{cpu: 3 lost_events: true {switch(50, 0, 1)}}}
            trace_stats{{buffer_stats{{chunks_overwritten: 2}}}}
        """)
    )
    assert [(found.name, found.ts) for found in result.slices()] == [("kernel events lost on CPU 3", 50)]
    assert result.report.sources[0].lost is None
    assert any("wrapped" in warning for warning in result.report.sources[0].warnings)


@needs_corpus
@pytest.mark.parametrize("name", ["android-api32-startup", "chrome-page-loads", "rocprofv3-matmul"])
def test_a_real_trace_alone_is_unchanged(merged, name):
    original = Trace(CORPUS / "perfetto" / f"{name}.pftrace")
    # Chrome leaves some slices unfinished inside finished ones, and those get a lane of their own.
    depth = "iif(category = 'navigation', 0, depth)"
    expected, problems = contents(original, depth=depth), original.problems()
    result = merged(original.path)
    assert contents(result, depth=depth) == expected
    assert not new_problems(result.problems(), problems)
