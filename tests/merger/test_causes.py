"""The causes of a slow run. The truth is a fault that was planted, and the same job played without it."""

import json
import weakref
from itertools import pairwise

import pytest

import tracemerge
from support import nsys
from support.command import run
from support.data import CORPUS, FIXTURES, needs_corpus
from support.jobs import SECOND, Job, wall
from support.summaries import launch, write_events
from support.trace_processor import Trace
from support.training import ALL_REDUCE, MS, US, train
from tracemerge import Selection
from tracemerge.analysis.causes.naming import Names
from tracemerge.relate.placing import PlacedSource
from tracemerge.report.answer import answer
from tracemerge.sources.common import json_stream
from tracemerge.timeline.store import event_writer

PLANTED = FIXTURES / "planted"
EVERY_STEP = list(range(8))


def summarise(inputs, **settings):
    return tracemerge.summary(inputs, jobs=1, **settings)


def found(summary):
    return [(c["rank"], c["kind"], c["name"], c["steps"]) for c in summary.causes.to_pylist()]


def most_blamed(summary):
    return max(summary.ranks.to_pylist(), key=lambda row: row["caused_wait_ns"])["rank"]


@pytest.mark.parametrize(
    ("folder", "rank", "name", "steps", "cost"),
    [
        ("loader", 2, "enumerate(DataLoader)", [4, 7], 302),
        ("gc", 3, None, [6], 277),
        ("groups", 3, "attention", [4, 7], 200),
        ("pipe", 1, "stage_fwd", [4, 7], 200),
        ("pp-chain", 3, "python_gc", [4, 7], 200),
        ("tp-dp-chain", 7, "enumerate(DataLoader)", [4, 7], 200),
    ],
)
def test_a_planted_fault_comes_first_and_gets_the_blame(folder, rank, name, steps, cost):
    summary = summarise(PLANTED / folder)
    cause = summary.causes.to_pylist()[0]
    assert (cause["rank"], cause["name"] and cause["name"].partition("#")[0], cause["steps"]) == (
        rank,
        name,
        steps,
    )
    assert cause["lost_ns"] == pytest.approx(cost * MS, rel=0.15)
    assert most_blamed(summary) == rank


@pytest.mark.parametrize("folder", ["healthy", "healthy-again", "slower", "pipe-healthy", "pp-chain-healthy"])
def test_a_healthy_run_says_so_and_names_no_rank(folder):
    summary = summarise(PLANTED / folder)
    assert not len(summary.causes)
    assert "no cause of delay" in answer(summary)[0] and "for rank" not in " ".join(answer(summary))


def test_the_first_lines_are_the_answer():
    first, second, *_ = run("summary", PLANTED / "tp-dp-chain", "-j1").stdout.splitlines()
    assert first == "Steps took 316 ms; 200 ms (63%) was lost to one cause."
    assert second.startswith("rank 7, steps 4 and 7: enumerate(DataLoader) took 100 ms")


def test_where_no_slice_covers_the_time_the_log_is_quoted():
    summary = summarise(PLANTED / "gc")
    assert summary.causes["log"].to_pylist() == ["gc took 277 ms"]
    assert answer(summary)[1].endswith('the log says "gc took 277 ms"')


def test_waiting_for_a_recording_to_begin_is_nobodys_fault():
    summary = summarise(PLANTED / "start-skew")
    assert [row["rank"] for row in summary.ranks.to_pylist() if row["caused_wait_ns"]] == [2]
    assert "for rank 2. Another 48 s is only because" in " ".join(answer(summary))


@needs_corpus
def test_the_rank_whose_profiler_started_last_is_no_culprit():
    summary = summarise(CORPUS / "chrome/multirank/dlrm8")
    first = summary.collectives.to_pylist()[0]
    assert first["last_rank"] == 7 and summary.ranks["caused_wait_ns"][7].as_py() < first["wait_ns"] / 2
    assert not len(summary.causes)


FAULTS = {
    "a slower device": (
        {"scale": lambda rank, step, name: rank == 2 and name in ("gemm", "attention") and 1.2},
        (2, "slower_device", "gemm", EVERY_STEP),
    ),
    "longer sequences": (
        {"scale": lambda rank, step, name: (rank, name) == (1, "attention") and 2},
        (1, "more_work", "attention", EVERY_STEP),
    ),
    "a slow link": (
        {"scale": lambda rank, step, name: name == "link" and step in (2, 5) and 10},
        (None, "slow_transfer", ALL_REDUCE, [2, 5]),
    ),
    "a loader that stalls on any rank": (
        {"scale": lambda rank, step, name: name == "loader" and rank == step % 4 and 15},
        (None, "stalled_host", "loader", EVERY_STEP),
    ),
    "a checkpoint on all ranks": (
        {"pause": lambda rank, step: step == 5 and ("checkpoint", 60 * MS)},
        (None, "stalled_host", "checkpoint", [5]),
    ),
    "a pause without a slice": (
        {"pause": lambda rank, step: (rank, step) == (3, 4) and (None, 40 * MS)},
        (3, "stalled_host", None, [4]),
    ),
}


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("fault", FAULTS)
def test_each_kind_is_told_with_its_true_cost(tmp_path, fault, seed):
    how, expected = FAULTS[fault]
    cost = train(tmp_path, seed=seed, **how) - train(tmp_path / "unused", seed=seed, recorded=())
    summary = summarise(tmp_path)
    assert found(summary) == [expected]
    assert summary.causes["lost_ns"][0].as_py() == pytest.approx(cost, rel=0.1)


@pytest.mark.parametrize("noise", [0.002, 0.05])
@pytest.mark.parametrize("size", [1, 2, 8])
def test_noise_is_no_cause(tmp_path, size, noise):
    train(tmp_path, size, noise=noise)
    summary = summarise(tmp_path)
    assert summary.judged_ns and not found(summary)


def test_one_gpu_is_held_against_its_other_steps(tmp_path):
    train(tmp_path, size=1, scale=lambda rank, step, name: (step, name) == (3, "loader") and 50)
    assert found(summarise(tmp_path)) == [(0, "stalled_host", "loader", [3])]


def test_two_ranks_that_are_late_together_share_the_cost(tmp_path):
    cost = train(tmp_path, 8, scale=lambda rank, step, name: rank in (1, 6) and name == "loader" and 9)
    cost -= train(tmp_path / "unused", 8, recorded=())
    summary = summarise(tmp_path)
    assert sorted(summary.causes["rank"].to_pylist()) == [1, 6]
    assert sum(summary.causes["lost_ns"].to_pylist()) == pytest.approx(cost, rel=0.1)
    assert "hide each other" in summary.notes[0]


def test_a_wait_for_a_rank_without_a_file_is_no_slow_transfer(tmp_path):
    train(tmp_path, pause=lambda rank, step: (rank, step) == (3, 4) and ("gc", 40 * MS), recorded=range(3))
    summary = summarise(tmp_path)
    assert not found(summary) and "a rank that was not recorded" in summary.notes[0]


@pytest.mark.parametrize("recorded", [(0, 1, 2, 3), (0, 1, 3)])
def test_a_rank_that_never_came_has_all_the_blame(tmp_path, recorded):
    job = Job(1, 4).train(steps=4)
    job.collective(job.ranks, 10 * SECOND, absent=[2])
    summary = summarise(job.write(tmp_path, dict.fromkeys(recorded, wall()), hosts="aaaa"))
    assert found(summary)[0][:2] == (2, "never_entered")
    assert summary.ranks["caused_wait_ns"][2].as_py() > 30 * SECOND


def test_two_steps_of_one_gpu_are_not_judged(tmp_path):
    train(tmp_path, size=1, steps=2)
    summary = summarise(tmp_path)
    assert summary.judged_ns is None and "no cause was looked for" in summary.notes[-1]


@pytest.mark.parametrize(
    ("chosen", "steps"),
    [
        ({"step": "4"}, [[4]]),
        ({"step": "5-6"}, []),
        ({"rank": 0}, [[4, 7]]),
        ({"min_duration": "5ms"}, [[4, 7]]),
    ],
)
def test_a_selection_chooses_steps_and_hides_no_cause(chosen, steps):
    assert summarise(PLANTED / "loader", select=Selection(**chosen)).causes["steps"].to_pylist() == steps


@pytest.mark.parametrize("suffix", [".pftrace", ".parquet"])
def test_a_saved_output_has_the_same_causes_and_a_thinned_one_invents_none(tmp_path, suffix):
    saved = tmp_path / f"saved{suffix}"
    for folder in "gc", "tp-dp-chain":
        tracemerge.merge(PLANTED / folder, saved, jobs=1)
        assert summarise(saved).causes == summarise(PLANTED / folder).causes
    tracemerge.merge(PLANTED / "pp-chain-healthy", saved, jobs=1, select=Selection(min_duration="6ms"))
    assert not found(thinned := summarise(saved)) and "no cause was looked for" in thinned.notes[-1]


def test_a_saved_rank_still_knows_whose_fault_its_waits_were(tmp_path):
    tracemerge.merge(PLANTED / "tp-dp-chain", tmp_path / "one.parquet", jobs=1, select=Selection(rank=0))
    assert most_blamed(summarise(tmp_path / "one.parquet")) == 7


def test_the_critical_path_crosses_the_ranks_and_leads_to_the_cause(merged):
    trace = Trace(merged(PLANTED / "pp-chain").path, overview=True)
    path = [each for each in trace.slices() if each.path == ("Critical path",)]
    assert all(0 <= later.ts - earlier.end < MS for earlier, later in pairwise(path))
    assert {each.name.removeprefix("cause 1 · ")[:6] for each in path} == {f"rank {n}" for n in range(4)}
    stalls = [(each.ts, each.dur) for each in trace.slices("name = 'python_gc'")]
    led = [(a, b) for a, b in trace.arrows() if a.path == ("Critical path",) and a.name.startswith("cause 1")]
    assert [(a.ts, a.dur) for a, _ in led] == [(b.ts, b.dur) for _, b in led] == stalls
    assert not trace.problems()


def test_the_path_is_left_out_with_the_overview_and_is_never_read_back(merged):
    plain = Trace(merged(PLANTED / "pp-chain", overview=False).path, overview=True)
    assert not [each for each in plain.slices() if each.path[0] == "Critical path"]
    again = merged(merged(PLANTED / "pp-chain").path)
    assert sum(source.events for source in again.report.sources) == len(plain.slices())


def test_two_programs_that_used_one_stream_in_turn_each_have_a_path(tmp_path, merged):
    for pid, at in (50, 0), (60, 1000):
        write_events(tmp_path / f"{pid}.json", launch("gemm", 1, at, (at + 10, 100), pid=pid))
    trace = Trace(merged(tmp_path).path, overview=True)
    assert [each.dur for each in trace.slices("name glob '*computing: gemm'")] == [
        pytest.approx(100 * US, rel=0.1)
    ] * 2


def test_naming_a_long_time_on_the_host_keeps_few_batches(tmp_path, monkeypatch):
    monkeypatch.setattr(json_stream, "BLOCK_BYTES", 2000)
    monkeypatch.setattr(event_writer, "BATCH_ROWS", 40)
    operator = {"ph": "X", "cat": "cpu_op", "name": "aten::add", "pid": 50, "tid": 50, "dur": 5}
    events = [operator | {"ts": 100 + 10 * n} for n in range(1000)]
    events += [*launch("gemm", 1, 0, (10, 10)), *launch("gemm", 2, 20_000, (20_010, 10))]
    loaded, alive, load, profile = [], [], PlacedSource._loaded, Names.profile

    def watched(source, position):
        loaded.append(weakref.ref((batch := load(source, position)).id))
        alive.append(sum(each() is not None for each in loaded))
        return batch

    def watched_profile(*given):
        with monkeypatch.context() as patch:
            patch.setattr(PlacedSource, "_loaded", watched)
            return profile(*given)

    monkeypatch.setattr(Names, "profile", watched_profile)
    tracemerge.merge(write_events(tmp_path / "a.json", events), tmp_path / "out.pftrace", jobs=1)
    assert len(loaded) > 30 and max(alive) < 8


def test_a_name_stays_text(tmp_path):
    name = "\x1b[2J<img src=x>"
    train(tmp_path / "run", pause=lambda rank, step: (rank, step) == (3, 4) and (name, 40 * MS))
    printed = run("summary", tmp_path / "run", "-j1", "--report", tmp_path / "page.html").stdout
    assert "<img src=x>" in printed and "\x1b" not in printed
    assert "<img" not in (tmp_path / "page.html").read_text()
    assert json.loads(run("summary", tmp_path / "run", "-j1", "--json").stdout)["causes"][0]["name"] == name


def test_an_operator_that_emit_nvtx_numbers_anew_each_time_is_one_cause(tmp_path):
    marks, calls, kernels, now = [], [], [], 0
    for step in range(8):
        took = 50 * MS if step in (3, 6) else MS
        marks.append(nsys.nvtx(f"step {step}", now, now + took + 9 * MS))
        marks.append(nsys.nvtx(f"aten::item, seq = {step}, op_id = {step}", now + US, now + US + took))
        calls.append(nsys.call("cudaLaunchKernel", now + took + MS, now + took + MS + 5 * US, step + 1))
        kernels.append(nsys.work(now + took + 2 * MS, now + took + 8 * MS, step + 1, demangledName="k"))
        now += took + 9 * MS
    nsys.write(tmp_path / "a.sqlite", NVTX_EVENTS=marks, **{nsys.RUNTIME: calls, nsys.KERNEL: kernels})
    summary = summarise(tmp_path / "a.sqlite")
    assert found(summary) == [(None, "stalled_host", "aten::item", [3, 6])]
    assert summary.causes["lost_ns"].to_pylist() == [2 * 49 * MS]
