"""Render stages as PyTorch's exporter writes them, and as Mesa's and Android's drivers do by their source."""

import json
from collections import Counter

import pytest

import tracemerge
from support.data import FIXTURES
from support.perfetto_traces import framed, packets_of
from support.reading import read
from support.trace_processor import Trace
from tracemerge.sources.perfetto import PerfettoReader
from tracemerge.timeline import SliceRole
from tracemerge.timeline.store import spill

DRIVERS = FIXTURES / "faults/drivers"
RANKS = DRIVERS / "torch-pftrace"
EXPORTED, AS_JSON = DRIVERS / "torch-export.pftrace.gz", FIXTURES / "demo/torch.pt.trace.json.gz"


def rows(inputs, sql):
    return [tuple(row.values()) for row in tracemerge.query(inputs, sql).to_pylist()]


def stage(time, duration, more="", **numbers):
    fields = " ".join(
        f"{key}: {value}" for key, value in {"event_id": 0, "duration": duration, **numbers}.items()
    )
    return f"ts: {time} gpu_render_stage_event{{{fields} {more}}}"


def submit(time, number, more=""):
    return f"ts: {time} vulkan_api_event{{vk_queue_submit{{submission_id: {number} duration_ns: 5 {more}}}}}"


def interned(*names, more=""):
    described = " ".join(
        f'gpu_specifications{{iid: {iid} name: "{name}"}}' for iid, name in enumerate(names, 1)
    )
    return f"flags: 1 interned_data{{{described} {more}}}"


def correlated(packet, *fields):
    """Adds the extension 3000, which the schema lacks. Each field is its number and an event id."""
    listed = b"".join(bytes([number << 3, event_id]) for number, event_id in fields)
    packet.track_event.MergeFromString(b"\xc2\xbb\x01" + bytes([len(listed)]) + listed)


@pytest.fixture
def found(written):
    return lambda *lines: read(PerfettoReader(), written("\n".join(lines)))


def roles(found):
    return [(event.name, event.role.name.lower()) for event in sorted(found.events, key=lambda e: e.begin)]


def arrows(found):
    return sorted((cause.begin, effect.begin) for cause, effect in found.links)


# PyTorch


def test_the_ids_of_two_files_never_meet(merged):
    result = merged(RANKS, jobs=1, overview=False)
    assert result.report.timeline == "realtime" and len(result.arrows()) == 40
    assert not result.problems()
    assert result.query(
        "select distinct b.ts - a.ts from flow, slice a, slice b where a.id = slice_out and b.id = slice_in"
    ) == [(10_000,)]
    assert rows(RANKS, "SELECT role, count(*) FROM slice GROUP BY ALL ORDER BY 1") == [
        ("call", 40),
        ("communication", 20),
        ("compute", 20),
    ]


def test_its_dates_are_not_taken_for_boottime(tmp_path):
    tracemerge.sample_clocks(tmp_path / "clocks.csv")
    report = tracemerge.inspect([RANKS, tmp_path / "clocks.csv"], jobs=1)
    original = Trace(RANKS / "rank0.pftrace.gz").value("select min(ts) from slice")
    assert (report.timeline, report.sources[0].start_ns) == ("realtime", original)


def test_pytorchs_export_gives_what_its_json_does():
    work = """SELECT b.ts, b.dur, b.role, if(b.role = 'copy', '', b.name), b.step, a.name, a.ts FROM edge
        JOIN slice a ON a.id = cause JOIN slice b ON b.id = effect WHERE edge.kind = 'launch'
        AND b.role IN ('compute', 'copy') ORDER BY ALL"""
    assert len(expected := rows(AS_JSON, work)) == 150
    assert rows(EXPORTED, work) == expected
    on_host = (
        "SELECT role, count(*) FROM slice WHERE role IN ('operator', 'call', 'sync') GROUP BY ALL ORDER BY 1"
    )
    assert rows(EXPORTED, on_host)[1] == rows(AS_JSON, on_host)[1]
    first = "SELECT args FROM slice WHERE role = 'compute' ORDER BY ts LIMIT 1"
    own, theirs = (json.loads(rows(path, first)[0][0]) for path in (EXPORTED, AS_JSON))
    assert [own[key] for key in ("grid_size", "workgroup_size", "registers_per_thread", "stream id")] == [
        *(theirs[key] for key in ("grid", "block", "registers per thread")),
        str(theirs["stream"]),
    ]
    assert not tracemerge.inspect(EXPORTED).sources[0].warnings


def test_stages_can_be_selected_and_written_as_json(tmp_path):
    select = tracemerge.Selection(only=["GPU 1*"])
    tracemerge.merge(RANKS, tmp_path / "out.json", select=select, jobs=1)
    events = json.loads((tmp_path / "out.json").read_text())["traceEvents"]
    assert Counter(event["name"][:4] for event in events if event["ph"] == "X") == {"gemm": 10, "nccl": 10}


def test_pytorchs_counters_in_json_are_under_their_gpu():
    (counter,) = rows(
        DRIVERS / "torch-counters.json", "SELECT DISTINCT device FROM counter JOIN track ON id = track_id"
    )
    assert counter[0].startswith("GPU 0")


# Ids


def test_launches_and_waits_by_event_id(written):
    packets = packets_of(f"""
        {interned("stream", "Kernel")}
        ts: 10 event{{INSTANT name: "launch"}}
        ts: 20 event{{BEGIN name: "wait"}}
        ts: 300 event{{END }}
        {stage(100, 50, event_id=1, hw_queue_iid=1, stage_iid=2)}
        {stage(200, 50, event_id=2, hw_queue_iid=1, stage_iid=2, event_wait_ids=1)}
        {stage(400, 50, event_id=3, hw_queue_iid=1, stage_iid=2)}
        {stage(500, 50, event_id=3, hw_queue_iid=1, stage_iid=2)}
    """)
    correlated(packets[1], (1, 1), (1, 2), (1, 3), (1, 9))
    correlated(packets[3], (2, 2))
    found = read(PerfettoReader(), written(framed(packets)))
    assert arrows(found) == [(10, 100), (10, 200), (100, 200), (200, 20)]
    assert [(cause.begin, effect.begin) for cause, effect in found.waits] == [(200, 20), (100, 200)]
    assert found.named("wait")[0].role == SliceRole.SYNC
    assert "1 arrow to GPU stages cannot be drawn" in found.findings.warnings[0]


@pytest.mark.parametrize("block_rows", [2, 1000])
def test_each_process_counts_its_own_submissions(found, monkeypatch, block_rows):
    monkeypatch.setattr(spill, "BLOCK_ROWS", block_rows)
    result = found(
        *(f"seq: {pid} trusted_pid: {pid} {submit(pid + 2 * n, n)}" for pid in (10, 20) for n in (0, 1)),
        *(
            f"seq: {pid + 1} trusted_pid: {pid} {stage(10 * pid + 20 * n, 9, submission_id=n)}"
            for pid in (10, 20, 30)
            for n in (0, 1)
        ),
    )
    assert arrows(result) == [(10, 100), (12, 120), (20, 200), (22, 220)]
    assert not result.findings.warnings


@pytest.mark.parametrize(
    "lines",
    [
        [submit(10, 1, "vk_queue: 1"), submit(20, 1, "vk_queue: 2"), stage(100, 9, submission_id=1)],
        [submit(10, 1), stage(100, 9, submission_id=1, context=1), stage(200, 9, submission_id=1, context=2)],
    ],
)
def test_a_submission_id_that_repeats_gives_no_arrow(found, lines):
    result = found(*lines)
    assert not result.links and "cannot be drawn" in result.findings.warnings[0]


# Drivers

TURNIP_STAGES = ("Command Buffer", "Annotation", "Render Pass", "Binning", "GMEM", "GMEM Store", "Blit")
TURNIP_QUEUES = 'hw_queue{name: "GPU Queue 0" description: "Default"} hw_queue{name: "Annotations"}'
GPU_TIME = 5_000_000


def turnip(*stages):
    """It lists its queues and stages once, times them on a clock of its sequence, and has one event id."""
    listed = " ".join(f'stage{{name: "{name}"}}' for name in TURNIP_STAGES)
    return [
        f"seq: 2 clock_snapshot{{clocks{{clock_id: 6 ts: 0}} clocks{{clock_id: 64 ts: {GPU_TIME}}}}}",
        f"seq: 2 flags: 1 ts: 0 gpu_render_stage_event{{specifications{{{TURNIP_QUEUES} {listed}}}}}",
        f"seq: 3 {submit(10, 7)}",
        *(
            "seq: 2 clock: 64 "
            + stage(
                GPU_TIME + begin,
                end - begin,
                stage_id=TURNIP_STAGES.index(name),
                hw_queue_id=int(name == "Annotation"),
                submission_id=7,
            )
            for name, begin, end in stages
        ),
    ]


FRAME = [
    ("Annotation", 90, 900),
    ("Command Buffer", 100, 800),
    ("Render Pass", 110, 500),
    ("Binning", 120, 200),
    ("GMEM", 210, 490),
    ("GMEM Store", 400, 490),
    ("Blit", 600, 700),
]


def test_perfetto_shows_the_same_times_and_names(written, merged):
    path, sql = written("\n".join(turnip(*FRAME[::-1]))), "select ts, dur, name from slice order by 1"
    expected = Trace(path).query(sql)
    assert len(expected) == 8 and merged(path, jobs=1, overview=False).query(sql) == expected
    assert rows(
        path,
        "SELECT name FROM track WHERE device IS NOT NULL AND id IN (SELECT track_id FROM slice) ORDER BY 1",
    ) == [
        ("Annotations",),
        ("GPU Queue 0",),
    ]


def test_nested_stages_count_once(found):
    result = found(*turnip(*FRAME))
    work = {name: role for name, role in roles(result) if role != "annotation"}
    assert work == {"vkQueueSubmit": "call", "Binning": "compute", "GMEM": "compute", "Blit": "copy"}
    assert arrows(result) == [(10, begin) for _, begin, _ in FRAME[1:]]


@pytest.mark.parametrize(("shown", "work"), [(2, ["Command Buffer"]), (3, ["Render Pass"])])
def test_the_finest_level_that_is_shown_is_the_work(found, shown, work):
    assert [name for name, role in roles(found(*turnip(*FRAME[:shown]))) if role == "compute"] == work


def test_intel_has_a_queue_for_each_level(found):
    queues = [
        f"vkcube-render0-{name}"
        for name in ("01-frame", "02-cmd-buffer", "04-stall", "08-render-pass", "10-draw")
    ]
    kinds = ["frame", "my label", "stall", "render_pass", "draw(36)"]
    spans = [(5, 900), (100, 800), (110, 120), (130, 700), (140, 400), (150, 300)]
    result = found(
        interned(*queues, *kinds, more="graphics_contexts{iid: 1 pid: 40}"),
        submit(10, 0, "pid: 40 tid: 41"),
        *(
            stage(
                begin,
                end - begin,
                hw_queue_iid=min(n, 5),
                stage_iid=5 + min(n, 5),
                context=1,
                submission_id=0,
            )
            for n, (begin, end) in enumerate(spans, 1)
        ),
    )
    assert [role for _, role in roles(result)] == [
        *("annotation", "call", "annotation", "wait", "annotation"),
        *("compute", "compute"),
    ]
    assert arrows(result) == [(10, 110), (10, 130), (10, 140), (10, 150)]
    (call,) = result.named("vkQueueSubmit")
    assert (call.track.process.pid, call.track.tid) == (40, 41)


def test_handles_have_the_names_that_they_had_at_the_time(found):
    def naming(name):
        named = f'object_type: 18 object: 16 object_name: "{name}"'
        return f"ts: 1 vulkan_api_event{{vk_debug_utils_object_name{{{named}}}}}"

    extra = 'extra_data{name: "width" value: "640"}'
    first, second, third = (stage(time, 5, extra, render_pass_handle=16) for time in (10, 20, 30))
    result = found(first, naming("shadows"), second, naming("bloom"), third)
    assert [event.args.get("render_pass_name") for event in result.events] == [None, "shadows", "bloom"]
    assert {(event.args["render_pass"], event.args["width"]) for event in result.events} == {(16, "640")}


def test_devices_are_named_and_processes_have_their_own_tracks(found):
    result = found(
        'gpu_info{gpus{name: "small"} gpus{name: "large" pci_bdf: "0000:03:00.0"}}',
        interned("compute", more="graphics_contexts{iid: 1 pid: 40} graphics_contexts{iid: 2 pid: 50}"),
        *(stage(10, 5, gpu_id=1, hw_queue_iid=1, context=context) for context in (1, 2)),
    )
    assert [(e.track.name, e.track.parent.index, e.track.parent.name) for e in result.events] == [
        ("compute (pid 40)", 1, "large"),
        ("compute (pid 50)", 1, "large"),
    ]


def test_stages_without_a_usable_time_are_counted(found):
    result = found(
        stage(10, 5), f"clock: 64 {stage(20, 5)}", stage(30, 2**63), "gpu_render_stage_event{event_id: 1}"
    )
    assert [(event.name, event.track.name) for event in result.events] == [("render stage(0)", "Queue 0")]
    assert result.findings.skipped == {"event without a usable time": 3}
