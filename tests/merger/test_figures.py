"""Figures that are easy to get wrong. The right ones follow from how each synthetic input was made."""

import json
import shutil

import pytest

import tracemerge
from support.data import FIXTURES
from support.jobs import ALL_REDUCE, MS, US, Job, wall
from support.summaries import launch, rows, write_events, write_trace
from tracemerge import Selection
from tracemerge.timeline.store import spill

FIGURES = FIXTURES / "faults/figures"


def summarise(inputs, **settings):
    return tracemerge.summary(inputs, jobs=1, **settings)


@pytest.mark.parametrize("order", [1, -1])
def test_work_that_two_tools_saw_counts_once(order):
    inputs = [FIGURES / "two-tools/run/torch.json", *FIGURES.glob("two-tools/run/*.csv")][::order]
    assert rows(summarise(inputs), "kernels", "name", "count", "total_ns") == [("gemm", 60, 12 * MS)]
    roles = tracemerge.query(inputs, "SELECT role, count(*) AS n FROM slice GROUP BY role ORDER BY role")
    assert roles.to_pydict() == {"role": ["call", "compute", "duplicate"], "n": [60, 60, 120]}


def test_what_only_the_second_tool_saw_still_counts(tmp_path):
    trace = json.loads((FIGURES / "two-tools/run/torch.json").read_text())
    trace["traceEvents"] = [e for e in trace["traceEvents"] if e.get("args", {}).get("correlation", 0) <= 45]
    (tmp_path / "torch.json").write_text(json.dumps(trace))
    summary = summarise([tmp_path / "torch.json", *FIGURES.glob("two-tools/run/*.csv")])
    assert rows(summary, "kernels", "count", "total_ns") == [(60, 12 * MS)]


def test_a_call_that_only_one_tool_saw_is_no_duplicate(tmp_path):
    shutil.copytree(FIGURES / "two-tools/run", tmp_path, dirs_exist_ok=True)
    with (tmp_path / "4100_hip_api_trace.csv").open("a") as calls:
        calls.write('"HIP_RUNTIME_API","hipGetDevice",4100,4100,99,5000001764000,5000001765000\n')
    found = tracemerge.query(tmp_path, "SELECT role FROM slice WHERE name = 'hipGetDevice'")
    assert found["role"].to_pylist() == ["call"]


def test_two_processes_on_one_card_are_no_duplicates(tmp_path):
    for pid in (50, 51):
        write_events(tmp_path / f"{pid}.json", launch("gemm", 1, at=0, runs=(10, 100), pid=pid))
    assert rows(summarise(tmp_path), "kernels", "count") == [(2,)]


def test_the_time_between_two_profiled_windows_is_not_idle():
    (device,) = summarise(FIGURES / "two-windows").devices.to_pylist()
    assert (device["idle_ns"], device["span_ns"]) == (1900 * US, device["busy_ns"] + 1900 * US)


@pytest.mark.parametrize("block_rows", [2, spill.BLOCK_ROWS])
def test_a_kernel_that_overruns_its_stream_counts_up_to_the_next(monkeypatch, block_rows):
    monkeypatch.setattr(spill, "BLOCK_ROWS", block_rows)
    summary = summarise(FIGURES / "overrun")
    assert ("attention_bwd", 200 * US) in rows(summary, "kernels", "name", "total_ns")
    assert rows(summary, "devices", "compute_ns") == [((200 + 20 * 150) * US,)]
    assert "each counts only until the next" in summary.notes[0]
    recorded = tracemerge.query(FIGURES / "overrun", "SELECT dur FROM slice WHERE name = 'attention_bwd'")
    assert recorded["dur"].to_pylist() == [5 * MS]


def test_kernels_that_overlap_a_little_or_are_of_one_graph_count_whole(tmp_path):
    events = [e for n in range(8) for e in launch("early", n + 1, at=n, runs=(100 + 90 * n, 100))]
    graph = [launch("branch", 9, at=9, runs=(1000 + 10 * n, 5 if n else 100)) for n in range(6)]
    summary = summarise(
        write_events(tmp_path / "a.json", events + graph[0] + [each[1] for each in graph[1:]])
    )
    assert rows(summary, "kernels", "name", "total_ns") == [("early", 800 * US), ("branch", 125 * US)]
    assert not summary.notes


def test_a_chosen_step_is_judged_over_its_whole_time():
    (device,) = summarise(FIGURES / "idle-before-first-kernel", select=Selection(step=2)).devices.to_pylist()
    assert round(device["idle_ns"] / device["span_ns"], 2) == 0.8


def test_around_keeps_the_work_that_the_range_launched():
    summary = summarise(FIGURES / "serving-range", select=Selection(around="execute_*"))
    assert rows(summary, "kernels", "name", "count", "total_ns") == [("gemm", 12, 12 * 1400 * US)]


def test_around_leaves_out_what_another_process_launched_meanwhile(tmp_path):
    events = [range_("forward", 0, 50), *launch("own", 1, at=10, runs=(200, 10))]
    write_events(tmp_path / "a.json", [*events, *launch("later", 2, at=60, runs=(100, 10))])
    write_events(tmp_path / "b.json", launch("other", 1, at=10, runs=(150, 10), pid=51))
    assert rows(summarise(tmp_path, select=Selection(around="forward")), "kernels", "name") == [("own",)]


GAPPED = [("kernel", "big", 7, 0, 100), ("kernel", "small", 7, 110, 5), ("kernel", "big", 7, 200, 100)]


@pytest.mark.parametrize(
    ("chosen", "compute", "left_out"),
    [(Selection(fit=2), 205, 0), (Selection(min_duration="50us"), 205, 0), (Selection(name="big"), 200, 5)],
)
def test_work_that_was_left_out_is_not_idle(tmp_path, chosen, compute, left_out):
    summary = summarise(write_trace(tmp_path / "a.json", GAPPED), select=chosen)
    found = rows(summary, "devices", "span_ns", "idle_ns", "compute_ns", "left_out_ns")
    assert found == [(300 * US, 95 * US, compute * US, left_out * US)]
    assert rows(summary, "kernels", "name") == [("big",)]


def range_(name, start, length, pid=50):
    return {
        "ph": "X",
        "cat": "user_annotation",
        "name": name,
        "pid": pid,
        "tid": pid,
        "ts": start,
        "dur": length,
    }


@pytest.mark.parametrize(
    ("names", "step_name", "numbers"),
    [
        (["execute_context_1(512)_generation_0(0)", "execute_context_0(0)_generation_8(8)"], (), [0, 1]),
        (["step[EXTEND bs=1 toks=5]", "step[DECODE bs=1]"], (), [0, 1]),
        (["frame 7", "frame 8"], "frame *", [7, 8]),
        (["batch of 32", "batch of 32"], ["batch of*"], [0, 1]),
    ],
)
def test_serving_ranges_and_the_user_s_own_are_steps(tmp_path, names, step_name, numbers):
    events = [range_(name, 100 * n, 90) for n, name in enumerate(names)]
    # Each kernel runs a step after its launch.
    events += [e for n in range(2) for e in launch(f"k{n}", n + 1, at=100 * n + 5, runs=(100 * n + 120, 10))]
    path = write_events(tmp_path / "a.json", events)
    assert rows(summarise(path, step_name=step_name), "steps", "step", "name") == list(
        zip(numbers, names, strict=True)
    )
    chosen = summarise(path, step_name=step_name, select=Selection(step=numbers[0]))
    assert rows(chosen, "kernels", "name") == [("k0",)]


def test_a_step_name_that_matches_nothing_is_pointed_out():
    summary = summarise(FIGURES / "serving-range", step_name="execute")
    assert not len(summary.steps)
    assert "did you mean 'execute_context_0_generation_32'" in summary.report.warnings[0]


def test_a_wait_counts_in_the_step_that_launched_it_whatever_the_step_is_called(tmp_path):
    job, late = Job(5, 2, labels=("groups",)), [0, 1, 1, 0, 1, 0, 0, 1]
    for step, rank in enumerate(late):
        job.compute(job.ranks, 2 * MS)
        job.compute([rank], (1 + step) * MS)
        job.collective(job.ranks, 500 * US)
        job.next_step()
    for path in job.write(tmp_path, dict.fromkeys(job.ranks, wall()), hosts="aa").iterdir():
        trace = json.loads(path.read_text())
        calls = [e for e in trace["traceEvents"] if e["cat"] == "cuda_runtime"]
        ids = [e["args"]["correlation"] for e in trace["traceEvents"] if e["name"] == ALL_REDUCE]
        # The host starts the next step as soon as it has launched the all-reduce.
        ends = [call["ts"] + call["dur"] for call in calls if call["args"]["correlation"] in ids]
        starts = [calls[0]["ts"], *ends[:-1]]
        trace["traceEvents"] += [range_("train_step", a, b - a) for a, b in zip(starts, ends, strict=True)]
        path.write_text(json.dumps(trace))
    assert rows(summarise(tmp_path), "collectives", "step", "last_rank") == list(enumerate(late))
