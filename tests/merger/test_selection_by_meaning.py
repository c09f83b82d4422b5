"""Selecting by name, rank, step and event, and clipping and fitting. The traces are synthetic."""

import csv
import json
import random

import pytest
from attrs import evolve

import tracemerge
from support.chrome import event, load, phase, write_trace
from support.command import error_line, run
from support.data import CORPUS, FIXTURES, needs_corpus
from tracemerge import Selection, Source, UsageError

BASE = 10**18


def steps(late=0, pid=1, gpu=0, numbers=(1, 2, 3)):
    """Step N is from 100 N to 100 (N + 1) µs. Its second kernel runs well into the next one."""
    events = []
    for n in numbers:
        start, host = 100 * n + late, {"pid": pid}
        events.append(event(f"ProfilerStep#{n}", start, 100, cat="user_annotation", **host))
        for letter, launched, ran in (("a", 10, 50), ("b", 90, 120)):
            link = {"args": {"correlation": 100 * n + launched}}
            events.append(
                event(f"launch {n}{letter}", start + launched, 2, cat="cuda_runtime", **host, **link)
            )
            events.append(event(f"kernel {n}{letter}", start + ran, 20, cat="kernel", pid=gpu, tid=7, **link))
        events.append(event(f"range {n}", start + 50, 90, cat="gpu_user_annotation", pid=gpu, tid=7))
    return events


def write_rank(folder, rank, events):
    keys = {"baseTimeNanoseconds": BASE, "distributedInfo": {"rank": rank}}
    return write_trace(folder / f"{rank}.json", events, **keys)


@pytest.fixture
def job(tmp_path):
    levels = [
        {"ph": "C", "name": "load", "pid": 1, "ts": ts, "args": {"": ts}} for ts in (110, 150, 250, 390)
    ]
    write_rank(tmp_path, 0, steps() + levels)
    write_rank(tmp_path, 1, steps(late=60))
    return tmp_path


def rows(inputs, **selection):
    return tracemerge.batches(inputs, select=Selection(**selection)).read_all().to_pylist()


def names(inputs, **selection):
    return sorted(row["name"] for row in rows(inputs, **selection) if row["kind"] != "counter")


def ticks(*times):
    marks = [{"name": f"tick {time}", "begin": BASE + 1000 * time} for time in times]
    return Source(marks, clock="realtime", label="ticks")


def step_names(n):
    return [f"ProfilerStep#{n}", f"kernel {n}a", f"kernel {n}b", f"launch {n}a", f"launch {n}b", f"range {n}"]


@pytest.mark.parametrize("rank", [0, 1])
def test_a_step_is_the_ranks_own_with_the_work_that_it_launched(job, rank):
    assert names(job, step=2, rank=rank) == step_names(2)
    assert sorted(
        row["name"] for row in rows(job, step="1,3", exclude="load") if row["rank"] == rank
    ) == sorted(step_names(1) + step_names(3))


def test_ranks_that_were_joined_into_one_file_have_their_own_steps(tmp_path):
    events = steps(pid="[TP00] 1", gpu="[TP00] 0") + steps(60, "[TP01] 1", "[TP01] 0")
    assert names(write_trace(tmp_path / "all.json", events), step=2) == sorted(2 * step_names(2))


@pytest.mark.parametrize(("rank", "kept"), [(None, [200, 339, 399]), (0, [200, 339]), (1, [339, 399])])
def test_a_source_without_steps_keeps_their_time(job, rank, kept):
    marks = [event(f"tick {time}", time, pid=9) for time in (199, 200, 339, 399, 400)]
    write_trace(job / "marks.json", marks, baseTimeNanoseconds=BASE, distributedInfo={"rank": rank})
    assert names(job, step=2, name="tick*") == [f"tick {time}" for time in kept]


def test_a_counter_holds_through_the_step(job):
    assert [row["value"] for row in rows(job, step=2, rank=0, name="load")] == [150, 250]


def test_options_intersect_and_their_values_add_up(job):
    found = rows(job, name=["kernel ?a", "launch 1*"], rank="1,4-7", end="250us")
    assert [(row["rank"], row["name"]) for row in found] == [
        (1, name) for name in ("launch 1a", "kernel 1a", "launch 1b", "kernel 2a")
    ]


def test_around_events_leaves_out_the_time_between_them(job):
    found = names([job, ticks(149, 150, 200, 229, 230, 350)], around="kernel [13]a", only="ticks")
    assert found == ["tick 150", "tick 229", "tick 350"]


def test_around_a_source(job):
    assert names([job, ticks(215, 255)], around="ticks", only="kernel", rank=0) == ["kernel 1b", "kernel 2a"]
    assert names([job, ticks(159, 160, 500, 501)], around=str(job / "1.json"), only="ticks") == [
        "tick 160",
        "tick 500",
    ]


def test_too_many_separate_times_are_refused(job, monkeypatch):
    monkeypatch.setattr("tracemerge.select.times.MOST_INTERVALS", 3)
    with pytest.raises(UsageError, match="something rarer"):
        rows(job, around="launch*")


@pytest.mark.parametrize("batch_rows", [1, 65_536])
def test_clipped_slices_keep_their_nesting_and_say_what_they_were(merged, tmp_path, monkeypatch, batch_rows):
    monkeypatch.setattr("tracemerge.sort.sorter.BATCH_ROWS", batch_rows)
    events = [
        event("child", 20, 60),
        event("parent", 10, 80),
        event("before", 30, 10),
        event("whole", 45, 5),
        event("late", 55, 10),
        event("across", 35, 12, tid=3),
        event("overlapping", 38, 32, tid=3),
        event("after", 60, 5, tid=4),
        phase("B", "open", 0, tid=5),
        {"ph": "C", "name": "load", "pid": 1, "ts": 5, "args": {"": 7}},
    ]
    path = write_trace(tmp_path / "a.json", events)
    trace = merged(path, select=Selection(start="40us", end="60us", clip=True, args=False))
    found = trace.query(
        "select name, ts, dur, depth, extract_arg(arg_set_id, 'debug.clipped') as edge,"
        " extract_arg(arg_set_id, 'debug.unclipped_ts') as was_at,"
        " extract_arg(arg_set_id, 'debug.unclipped_dur') as lasted from slice"
    )
    assert {row[0]: tuple(row[1:]) for row in found} == {
        "parent": (40_000, 20_000, 0, "both", 10_000, 80_000),
        "child": (40_000, 20_000, 1, "both", 20_000, 60_000),
        "whole": (45_000, 5_000, 2, None, None, None),
        "late": (55_000, 5_000, 2, "end", 55_000, 10_000),
        "across": (40_000, 7_000, 0, "start", 35_000, 12_000),
        "overlapping": (40_000, 20_000, 0, "both", 38_000, 32_000),
        "open": (40_000, -1, 0, "start", 0, None),
    }
    assert list(trace.counters().values()) == [[(40_000, 7)]]
    assert trace.report.written_ns == trace.report.window_ns == [40_000, 60_000]
    assert not trace.problems()


def test_clipping_a_step_leaves_its_work_whole(tmp_path):
    path = write_rank(tmp_path, 0, [event("train", 0, 1000), *steps()])
    found = {row["name"]: (row["ts"] - BASE, row["dur"]) for row in rows(path, step=2, clip=True)}
    assert (found["train"], found["kernel 2b"]) == ((200_000, 140_000), (320_000, 20_000))


@pytest.mark.parametrize("most", [1, 99, 100, 101, 250, 299, 300, 301])
def test_fit_keeps_the_most_telling(tmp_path, most):
    lengths, tiers = random.Random(most), {"python_function": 0, "cpu_op": 1, "kernel": 2}
    made = [
        (tier, category, lengths.choice([1, 2, 70, 70_000, 10**7]))
        for category, tier in tiers.items()
        for _ in range(100)
    ]
    for rank in (0, 1):
        events = [
            event("x", n * 10**7, length, cat=category, pid=0 if tier == 2 else 1)
            for n, (tier, category, length) in enumerate(made[rank::2])
        ]
        write_rank(tmp_path, rank, events)
    batches = tracemerge.batches(tmp_path, select=Selection(fit=most))
    found = sorted((tiers[row["category"]], row["dur"]) for row in batches.read_all().to_pylist())
    assert found == sorted((tier, 1000 * length) for tier, _, length in made)[-most:]
    assert sum(batches.report.left_out_to_fit.values()) == max(300 - most, 0)


def test_fit_counts_only_selected_slices_shares_the_cut_and_says_what_went(merged, job):
    trace = merged(job, select=Selection(fit=12, exclude="gpu_user_annotation"))
    assert sorted(found.path[0][:6] for found in trace.slices("category = 'kernel'")) == 3 * [
        "rank 0"
    ] + 3 * ["rank 1"]
    assert trace.report.left_out_to_fit == {"all host slices": 12, "device slices of up to 20 µs": 6}
    assert len(trace.slices("name GLOB 'ProfilerStep*'")) == 6
    assert [len(values) for values in trace.counters().values()] == [4]
    assert not trace.problems()


@pytest.mark.parametrize(
    ("words", "count"),
    [(["--fit", "."], 36), ([".", "--fit"], 36), (["--fit", "7", "."], 7), (["--fit=0.01k", "."], 10)],
)
def test_the_count_of_fit_is_optional(job, words, count):
    result = run("merge", "-o", "out.json", "--exclude", "load", *words, cwd=job)
    assert f"wrote out.json: {count} events" in result.stderr
    assert ("left out to fit: all host slices (12)" in result.stderr) == (count < 36)


def test_a_count_that_is_also_a_folder_is_refused(job):
    (job / "7").mkdir()
    assert "--fit=7 or ./7" in error_line(run("merge", "--fit", "7", ".", "-o", "out.json", cwd=job), 2)


@pytest.mark.parametrize(
    "given",
    [{"rank": "7-4"}, {"rank": "a"}, {"step": -1}, {"step": "1,"}, {"fit": 0}, {"fit": "1.5"}, {"rank": 0.5}],
)
def test_bad_values_are_refused(given):
    with pytest.raises(UsageError):
        Selection(**given)


def test_numbers_can_be_written_in_many_ways():
    selection = Selection(rank="0, 4-7", fit="2M")
    assert selection == Selection(rank=[0, range(4, 8)], fit="2,000,000") == evolve(selection)
    assert Selection(fit=True).fit == 4_000_000


@pytest.mark.parametrize(
    ("selection", "advice"),
    [
        ({"step": 9}, "the inputs have step 1-3"),
        ({"rank": "2-5"}, "the inputs have rank 0-1"),
        ({"name": "Step#2"}, "did you mean 'ProfilerStep#2'?"),
        ({"name": "cuda_runtime"}, "write --only 'cuda_runtime'"),
        ({"only": "kernal"}, "did you mean 'kernel'"),
        ({"only": "launch*"}, "--name selects by it"),
        ({"around": "kernel 2c"}, "'kernel 2a'"),
        ({"start": "2s", "only": "kernel"}, f"from 0s to 400us, or from @{BASE + 100_000}"),
        ({"start": "2s", "clip": True}, "lie outside the trace"),
        ({"around": ""}, "matches no event or source"),
        ({"step": 3, "end": "1us"}, "--step is from 200us to 400us"),
        ({"min_duration": "1s", "only": "kernel"}, "the longest slice to choose from lasts 20us"),
        ({"only": "kernel", "name": "launch 1a"}, "without --only, 2 events would be left"),
    ],
)
def test_a_selection_of_nothing_suggests_near_values(job, selection, advice):
    batches = tracemerge.batches(job, select=Selection(**selection))
    assert batches.read_all().num_rows == 0
    assert advice in "\n".join(batches.report.warnings)


def test_a_rank_that_lacks_the_step_is_named(job):
    write_rank(job, 2, steps(numbers=(3, 4)))
    (warning,) = tracemerge.inspect(job, select=Selection(step=2)).warnings
    assert warning == "--step 2 keeps no slice of rank 2, where the steps are 3-4"


def test_inspect_lists_what_to_choose_from(job):
    source = json.loads(run("inspect", job, "--json").stdout)["sources"][1]
    assert source["steps"] == [
        [n, BASE + 100_000 * n + 60_000, BASE + 100_000 * n + 160_000] for n in (1, 2, 3)
    ]
    assert source["categories"] == {
        "cuda_runtime": 6,
        "kernel": 6,
        "user_annotation": 3,
        "gpu_user_annotation": 3,
    }
    assert source["tracks"]["GPU 0"] == ["Stream 7"]


def test_inspect_is_short_for_many_ranks_and_its_times_can_be_pasted(tmp_path):
    for rank in range(40):
        write_rank(tmp_path, rank, steps(late=rank * 1.001))
    text = run("inspect", tmp_path).stdout
    assert len(text.splitlines()) < 20
    assert all(part in text for part in ("ranks 0-39", "steps      1-3", "kernel (240)", "Stream 7"))
    assert "--from 0s --to 379.039us" in text
    assert "step 2     100 µs: --from 139.039us --to 239.039us" in run("inspect", tmp_path, "--all").stdout


def test_a_step_of_jax_begins_when_the_program_saw_it_begin():
    with (FIXTURES / "xplane/node-0_truth.csv").open() as file:
        truth = list(csv.DictReader(file))[7]
    (step,) = rows(FIXTURES / "xplane/node-0.xplane.pb.xz", step=7, name="train*")
    assert int(truth["realtime_before"]) <= step["ts"] <= int(truth["realtime_inside"])


@needs_corpus
@pytest.mark.parametrize("name", ["hta_mi250", "hta_nccl", "hta_ns_resolution"])
def test_each_real_step_has_the_kernels_that_it_launched(name):
    path = CORPUS / f"chrome/kineto/{name}.json.gz"
    events = [each for each in load(path)["traceEvents"] if each["ph"] == "X"]
    launched_at = {
        e["args"]["correlation"]: e["ts"] for e in events if e.get("cat") in ("cuda_runtime", "cuda_driver")
    }
    kernels = {e["args"]["correlation"] for e in events if e.get("cat") == "kernel"} & launched_at.keys()
    marks = [e for e in events if e["name"].startswith("ProfilerStep#") and not e["cat"].startswith("gpu")]
    assert len(marks) > 1 and kernels
    for mark in marks:
        expected = {id for id in kernels if mark["ts"] <= launched_at[id] < mark["ts"] + mark["dur"]}
        found = rows(path, step=mark["name"].partition("#")[2], only="kernel")
        assert {json.loads(row["args"])["correlation"] for row in found} & kernels == expected
