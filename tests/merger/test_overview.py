"""Collectives as objects, and the first screen. The synthetic job's own kernels are the truth."""

import json
import re
from collections import Counter, defaultdict
from pathlib import Path
from urllib.parse import parse_qs

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

import tracemerge
from support.jobs import ALL_REDUCE, EPOCH, MS, US, Job, wall
from support.perfetto_traces import packets_in
from support.trace_processor import Trace
from tracemerge.analysis.activity import Activity, flattened
from tracemerge.timeline.errors import TracemergeError
from tracemerge.timeline.store import spill
from tracemerge.viewer import open_trace

OVERVIEW = "category = 'tracemerge.overview'"
FIXTURES = Path(__file__).parents[2] / "fixtures"
STEPS = 12


def straggling(folder, clocks=None, late=5 * MS):
    """In step N, rank N % 3 computes for longer."""
    job = Job(1, 3)
    for step in range(STEPS):
        job.compute(job.ranks, 2 * MS)
        job.compute([step % 3], late)
        job.collective(job.ranks, 500 * US)
        job.next_step()
    folder.mkdir(exist_ok=True)
    job.write(folder, clocks or dict.fromkeys(job.ranks, wall()), hosts=None if clocks else ["node"] * 3)
    begins = [[k.begin for k in own if k.name == ALL_REDUCE] for own in job._kernels]
    return folder, np.array(begins)


def rows_of(*inputs, **settings):
    return pa.Table.from_batches(tracemerge.batches(inputs, jobs=1, **settings)).to_pylist()


def overview_of(trace):
    rows = Trace(trace.path, overview=True).slices(OVERVIEW)
    return [each for each in rows if each.path[0] != "Critical path"]


def kineto(path, *work):
    events = [
        {"ph": "X", "cat": category, "name": name, "pid": 0, "tid": stream, "ts": ts, "dur": dur, "args": {}}
        for category, name, stream, ts, dur in work
    ]
    events.append({"ph": "X", "cat": "cpu_op", "name": "op", "pid": 99, "tid": 99, "ts": 0, "dur": 1000})
    path.write_text(json.dumps({"deviceProperties": [], "traceEvents": events}))
    return path


@pytest.mark.parametrize("clocks", [None, {0: wall(), 1: wall(40 * MS), 2: wall(-7 * MS, 30)}])
def test_members_say_who_came_last_and_how_long_they_waited(tmp_path, clocks):
    folder, begins = straggling(tmp_path, clocks)
    members = [row for row in rows_of(folder) if row["collective"] is not None]
    assert len(members) == 3 * STEPS
    for row in members:
        step, args = row["collective"], json.loads(row["args"])
        assert (row["name"], row["last_rank"], args["tracemerge_members"]) == (ALL_REDUCE, step % 3, 3)
        true_wait = begins[:, step].max() - begins[row["rank"], step]
        assert row["wait_ns"] == pytest.approx(true_wait, abs=30 * US if clocks else 1)
        assert args["tracemerge_wait_ns"] + args["tracemerge_rest_ns"] == row["dur"]


def test_a_lead_within_the_scatter_of_the_ends_names_nobody(tmp_path):
    job = Job(2, 3, lag=0)
    for _ in range(STEPS):
        job.compute(job.ranks, 2 * MS)
        job._now = [max(job._now) + 100 * rank for rank in job.ranks]
        job.collective(job.ranks, 500 * US)
        job.next_step()
    rows = rows_of(job.write(tmp_path, dict.fromkeys(job.ranks, wall()), hosts=["node"] * 3))
    found = Counter((row["last_rank"], row["wait_ns"]) for row in rows if row["collective"] is not None)
    assert found == {(None, 0): STEPS, (None, 100): STEPS, (None, 200): STEPS}


def test_no_waits_are_made_of_clock_errors(tmp_path):
    folder, _ = straggling(tmp_path)
    moved = rows_of(folder, overrides={"*rank2*": {"offset": "3ms"}})
    assert all(row["collective"] is None for row in moved)
    assert all(row["collective"] is None for row in rows_of(folder, infer=False))


def test_a_wait_names_the_late_rank_and_leads_to_its_kernel(tmp_path, merged):
    folder, begins = straggling(tmp_path)
    trace = Trace(merged(folder).path, overview=True)
    arrows = [(a, b) for a, b in trace.arrows() if a.name.startswith("waiting")]
    assert len(arrows) == 2 * STEPS and not trace.problems()
    for wait, kernel in arrows:
        step, rank = wait.args["tracemerge_collective"], int(wait.path[0].split()[1])
        assert (wait.name, len(wait.path)) == (f"waiting for rank {step % 3}", 1)
        assert (wait.ts - EPOCH, wait.end - EPOCH) == (begins[rank, step], begins[step % 3, step])
        assert (kernel.name, kernel.ts, kernel.path[0][:6]) == (ALL_REDUCE, wait.end, f"rank {step % 3}")
    colours = "select count(*) from args join slice using (arg_set_id) where key = 'correlation_id'"
    assert trace.query(f"{colours} group by string_value") == [(3,)] * STEPS


def test_computing_hides_the_rest_and_annotations_are_no_work(tmp_path, merged):
    path = kineto(
        tmp_path / "one.json",
        ("gpu_user_annotation", "step", 7, 0, 1000),
        ("kernel", "gemm", 7, 100, 200),
        ("kernel", ALL_REDUCE, 8, 200, 300),
        ("gpu_memcpy", "Memcpy HtoD", 9, 450, 150),
        ("cuda_sync", "Stream Sync", 7, 600, 300),
    )
    trace = merged(path)
    start = trace.value("select min(ts) from slice")
    found = [(each.name, (each.ts - start) // US, each.dur // US) for each in overview_of(trace)]
    assert found == [("computing", 100, 200), ("communicating", 300, 200), ("copying", 500, 100)]


def test_ranks_that_a_tool_joined_into_one_file_have_their_rows(tmp_path, merged):
    events = [
        {"ph": "X", "cat": "kernel", "name": name, "pid": f"[TP0{rank}] 0", "tid": 7, "ts": 1, "dur": 5}
        for rank, name in enumerate(["gemm", ALL_REDUCE])
    ]
    (path := tmp_path / "joined.json").write_text(json.dumps({"deviceProperties": [], "traceEvents": events}))
    assert sorted(each.name for each in overview_of(merged(path))) == ["communicating", "computing"]


def test_a_log_of_what_was_enqueued_says_nothing_of_the_device(merged):
    trace = merged(FIXTURES / "logs/zluda")
    assert any(each.path[0].startswith("GPU") for each in trace.slices()) and not overview_of(trace)


def test_ranks_are_in_order_and_a_nameless_process_is_called_one(tmp_path, merged):
    job = Job(3, 11).train(steps=1)
    trace = merged(job.write(tmp_path, dict.fromkeys(job.ranks, wall())))
    packets = packets_in(trace.path.read_bytes())
    described = [each.track_descriptor for each in packets if each.HasField("track_descriptor")]
    processes = sorted((d.sibling_order_rank, d.process.process_name) for d in described if d.process.pid)
    assert [name for _, name in processes] == [f"rank {rank:02} · process" for rank in job.ranks]
    assert described[0].process_ordering == described[0].PROCESS_ORDERING_EXPLICIT


def test_many_short_kernels_become_a_few_slices_that_tell_busy_from_idle(tmp_path, merged):
    work = [("kernel", "k", 7, 10 * i, 9) for i in range(20_000)]
    work += [("kernel", "k", 7, 300_000 + 10 * i, 1) for i in range(20_000)]
    busy, idle, *rest = overview_of(merged(kineto(tmp_path / "one.json", *work)))
    # The last kernel may have a grain to itself.
    assert [each.dur for each in rest] in ([], [US])
    assert (busy.name, busy.dur, busy.args) == ("computing", 199_999 * US, {"busy_percent": 90})
    assert (idle.name, idle.ts - busy.ts) == ("mostly idle, else computing", 300 * MS)


@given(st.lists(st.tuples(st.integers(0, 30), st.integers(1, 9), st.integers(0, 3)), min_size=1))
def test_each_moment_gets_the_first_activity_that_holds(spans):
    begin, length, doing = np.array(spans).T
    flat = flattened(Activity(0 * begin, begin, begin + length, doing, 0 * begin - 1))
    found = [(t, d) for b, e, d in zip(flat.begin, flat.end, flat.doing, strict=True) for t in range(b, e)]
    holding = {t: [d for b, n, d in spans if b <= t < b + n] for t in range(40)}
    assert found == [(t, min(kinds)) for t, kinds in holding.items() if kinds]


def test_small_blocks_give_the_same_overview(tmp_path, merged, monkeypatch):
    folder, _ = straggling(tmp_path)
    whole = merged(folder, jobs=1).path.read_bytes()
    monkeypatch.setattr(spill, "BLOCK_ROWS", 7)
    assert merged(folder, jobs=1).path.read_bytes() == whole


def test_the_overview_is_no_sources_and_goes_when_asked_or_read_again(tmp_path, merged):
    folder, _ = straggling(tmp_path)
    shown, without = merged(folder), merged(folder, overview=False)
    again = merged(shown.path)
    assert overview_of(shown) and not overview_of(without)
    assert not overview_of(merged(shown.path, overview=False))
    events = sum(source.events for source in shown.report.sources)
    assert events == len(without.slices()) == sum(source.events for source in again.report.sources)
    assert len(again.arrows()) == len(without.arrows()) and not again.problems()
    tracemerge.merge(folder, tmp_path / "out.json")
    assert "tracemerge.overview" not in (tmp_path / "out.json").read_text()


def test_parts_share_the_overview_between_them(tmp_path, merged):
    folder, _ = straggling(tmp_path / "in")
    # A part without the cause says so on a row of its own.
    total = f"select sum(dur) from slice where {OVERVIEW} and name != 'causes: elsewhere'"
    whole = Trace(merged(folder).path, overview=True).value(total)
    parts = [
        Trace(p, overview=True) for p in tracemerge.merge(folder, tmp_path / "p.pftrace", split=100).outputs
    ]
    assert len(parts) > 1 and not any(part.problems() for part in parts)
    assert sum(part.value(total) for part in parts) == pytest.approx(whole, abs=5 * len(parts))


def test_ranks_whose_collectives_run_on_the_host_show_their_waits(merged):
    names = defaultdict(set)
    for each in overview_of(merged(FIXTURES / "ranks/offsets")):
        names[each.path[0].split(" · ")[1]].add(each.name)
    assert sorted(names) == ["rank 0", "rank 1", "rank 2", "rank 3"]
    for rank, own in names.items():
        assert any(name.startswith("waiting for rank") for name in own) and f"waiting for {rank}" not in own


def link_parameters(trace):
    invitations = []
    with pytest.raises(TracemergeError, match="did not fetch"):
        options = {"ui": "http://ui.invalid", "port": 0, "browser": False, "timeout": 0.01}
        open_trace(trace.path, announce=invitations.append, **options)
    return {key: value for key, (value,) in parse_qs(invitations[0].link.partition("#!/?")[2]).items()}


def test_a_thread_trace_opens_on_its_waves(merged):
    trace = merged(FIXTURES / "att")
    parameters, waves = link_parameters(trace), trace.slices("category = 'wave'")
    start, end = int(parameters["visStart"]), int(parameters["visEnd"])
    first, last = min(wave.ts for wave in waves), max(wave.end for wave in waves)
    assert start <= first < last <= end and end - start < 2 * (last - first)
    (command,) = json.loads(parameters["startupCommands"])
    traced = trace.slices("category = 'instruction'")[0]
    assert all(re.search(command["args"][0], group) for group in traced.path[:-1])


@pytest.mark.parametrize(("length", "is_zoomed"), [(20, True), (400, False)])
def test_the_view_starts_on_the_devices_work_if_that_is_a_sliver(tmp_path, merged, length, is_zoomed):
    trace = merged(kineto(tmp_path / "one.json", ("kernel", "gemm", 7, 500, length)))
    (kernel,), parameters = trace.slices("name = 'gemm'"), link_parameters(trace)
    del parameters["url"]
    zoomed = {"visStart": str(kernel.ts - US), "visEnd": str(kernel.end + US)}
    assert parameters == (zoomed if is_zoomed else {})


def test_the_view_starts_on_the_first_cause(merged):
    trace = merged(FIXTURES / "planted/loader")
    parameters = link_parameters(trace)
    start, end = int(parameters["visStart"]), int(parameters["visEnd"])
    stalls = trace.slices("name glob 'enumerate*' and dur > 100000000")
    assert any(start < each.ts and each.end < end and end - start < 3 * each.dur for each in stalls)
    assert "startupCommands" not in parameters


def test_the_critical_path_is_pinned_if_a_name_sorts_before_it(tmp_path, merged):
    folder, _ = straggling(tmp_path)
    (folder / "a.log").write_text(
        "2026-09-21T14:13:21.000Z INFO started\n2026-09-21T14:13:21.010Z INFO ended\n"
    )
    trace = merged(folder)
    assert json.loads(link_parameters(trace)["startupCommands"]) == [
        {"id": "dev.perfetto.PinTracksByRegex", "args": ["^Critical path$"]}
    ]


def test_a_healthy_recorded_run_opens_on_its_profiled_part(merged):
    trace = merged(FIXTURES / "planted/healthy")
    parameters, steps = link_parameters(trace), trace.slices("name glob 'ProfilerStep*'")
    start, end = int(parameters["visStart"]), int(parameters["visEnd"])
    first, last = min(step.ts for step in steps), max(step.end for step in steps)
    assert start <= first and last <= end and end - start < 1.5 * (last - first)
