"""What changed between two runs. The truth is a change that was planted."""

import json
import re
import shutil

import numpy as np
import pytest

import tracemerge
from support.command import run
from support.data import FIXTURES
from support.summaries import launch, write_events, write_trace
from support.trace_processor import Trace
from support.training import MS, US, train
from tracemerge import Selection, UsageError
from tracemerge.compare import costs

PLANTED = FIXTURES / "planted"


def compared(before, after, **settings):
    found = tracemerge.diff(before, after, jobs=1, **settings)
    if found.delta_ns is not None:
        assert sum(found.changes["delta_ns"].to_pylist()) == found.delta_ns
        assert found.changes["kind"][-1].as_py() == "remainder"
    return found


def first(table, *columns):
    return tuple(table.to_pylist()[0][name] for name in columns)


@pytest.fixture(scope="module")
def baseline(tmp_path_factory):
    train(folder := tmp_path_factory.mktemp("baseline"), size=2)
    return folder


def test_a_new_range_explains_a_real_slower_run():
    found = compared(PLANTED / "healthy", PLANTED / "slower")
    assert (found.verdict, found.delta_ns) == ("slower", pytest.approx(10.0 * MS, abs=10 * US))
    assert first(found.changes, "name", "status", "before_count", "after_count") == (
        "clip_grads",
        "new",
        0,
        1,
    )
    assert first(found.changes, "delta_ns") == pytest.approx((9.38 * MS,), abs=50 * US)
    assert abs(found.changes["delta_ns"][-1].as_py()) < 0.2 * MS and not found.unlike
    back = compared(PLANTED / "slower", PLANTED / "healthy")
    assert (back.verdict, *first(back.changes, "name", "status")) == ("faster", "clip_grads", "vanished")


def test_the_same_program_twice_is_the_same():
    assert compared(PLANTED / "healthy", PLANTED / "healthy-again").verdict == "same"


def test_a_stall_of_one_rank_is_named_and_not_the_waiting_of_the_others():
    found = compared(PLANTED / "healthy", PLANTED / "loader")
    name, delta = first(found.changes, "name", "delta_ns")
    assert found.verdict == "slower" and name.startswith("enumerate(DataLoader)")
    assert delta == pytest.approx(2 * 151 * MS / 8, rel=0.02)


def test_pairs_without_a_change_seldom_fail_the_gate(tmp_path):
    """Each run has a speed of its own, its steps scatter, and now and then one stalls."""
    rng, failed = np.random.default_rng(0), 0
    for pair in range(20):
        for side in "ab":
            speeds = rng.normal(1, 0.02) * rng.normal(1, 0.02, 8) * np.where(rng.random(8) < 0.03, 2, 1)
            train(tmp_path / side, 1, seed=pair, scale=lambda rank, step, name, own=speeds: own[step])
        failed += compared(tmp_path / "a", tmp_path / "b").is_slower_by("0%")
    assert failed <= 1


def test_a_slower_kernel_with_other_numbers_of_steps_and_ranks(tmp_path, baseline):
    train(tmp_path, size=4, steps=5, seed=1, scale=lambda rank, step, name: name == "attention" and 1.5)
    found = compared(baseline, tmp_path)
    assert found.verdict == "slower" and found.unlike == ["before has 2 ranks, and after 4"]
    assert first(found.changes, "name", "kind", "within", "after_count") == (
        "attention",
        "compute",
        "aten::sdpa",
        3,
    )
    assert first(found.changes, "delta_ns") == pytest.approx((3 * MS,), rel=0.05)


def test_kernels_with_other_names_go_by_their_operator(tmp_path, baseline):
    train(
        tmp_path, size=2, suffix="_of_another_vendor", scale=lambda rank, step, name: name == "gemm" and 0.75
    )
    found = compared(baseline, tmp_path)
    assert (found.verdict, *first(found.changes, "name", "kind", "status")) == (
        "faster",
        "aten::mm",
        "compute",
        None,
    )
    assert first(found.changes, "delta_ns") == pytest.approx((-3 * MS,), rel=0.05)


def test_a_small_addition_to_every_step_is_no_noise(tmp_path, baseline):
    train(tmp_path / "a", size=2, pause=lambda rank, step: ("log_metrics", 700 * US))
    train(tmp_path / "b", size=2, scale=lambda rank, step, name: 1.033)
    assert [compared(baseline, tmp_path / name).verdict for name in "ab"] == ["slower", "same"]


def test_one_stall_leaves_it_unclear(tmp_path, baseline):
    train(tmp_path, size=2, pause=lambda rank, step: step == 4 and ("gc", 60 * MS))
    found = compared(baseline, tmp_path)
    assert (found.verdict, found.is_slower_by("5%"), *first(found.changes, "name")) == (
        "unclear",
        False,
        "gc",
    )


def stepped(path, kernel=900, side=100, period=1000, wrap=False, steps=6):
    """A host that launches a kernel on each of two streams in each step. Times are in microseconds."""
    events, free = [], 0
    for step in range(steps):
        at = step * period
        ranges = [(f"ProfilerStep#{step}", period), *([("wrapper", 30)] * wrap)]
        events += (
            {"ph": "X", "cat": "user_annotation", "name": name, "pid": 50, "tid": 50, "ts": at, "dur": length}
            for name, length in ranges
        )
        begin = max(at + 20, free)
        events += launch("main", 2 * step + 1, at + 10, (begin, kernel))
        events += launch("side", 2 * step + 2, at + 12, (at + 22, side), stream=8)
        free = begin + kernel + 1
    return write_events(path, events)


def test_hidden_work_is_listed_apart(tmp_path):
    found = compared(stepped(tmp_path / "a.json"), stepped(tmp_path / "b.json", side=400))
    assert found.verdict == "same" and "side" not in found.changes["name"].to_pylist()
    assert first(found.hidden, "name", "delta_ns") == ("side", 300 * US)


def test_a_device_that_falls_behind_its_host_is_slower_though_the_ranges_are_not(tmp_path):
    found = compared(stepped(tmp_path / "a.json", 3000), stepped(tmp_path / "b.json", 3600))
    assert (found.verdict, found.delta_ns, *first(found.changes, "name")) == ("slower", 600 * US, "main")


def test_a_range_around_old_work_adds_nothing(tmp_path):
    found = compared(stepped(tmp_path / "a.json", 3000), stepped(tmp_path / "b.json", 3000, wrap=True))
    assert max(map(abs, found.changes["delta_ns"].to_pylist())) < 30 * US


def test_the_result_does_not_depend_on_how_much_is_read_at_once(monkeypatch):
    whole = compared(PLANTED / "healthy", PLANTED / "loader").to_dict()
    monkeypatch.setattr(costs, "_EVENTS_AT_ONCE", 100)
    assert compared(PLANTED / "healthy", PLANTED / "loader").to_dict() == whole


def repeated(path, count, length):
    ranges = [
        ("user_annotation", name, 1, (2 * n + at) * length, length)
        for n in range(count)
        for at, name in enumerate("ab")
    ]
    return write_trace(path, ranges)


def test_runs_without_steps_are_compared_whole_unless_one_did_more(tmp_path):
    before = repeated(tmp_path / "a.json", 10, 100)
    found = compared(before, repeated(tmp_path / "b.json", 10, 150))
    assert (found.verdict, found.delta_ns, found.before.unit) == ("slower", MS, "run")
    more = compared(before, repeated(tmp_path / "c.json", 20, 100))
    assert more.verdict == "unclear" and "2 times as often" in more.notes[0]


def test_recordings_of_a_fixed_length_are_not_the_same_if_one_did_less(tmp_path):
    before = repeated(tmp_path / "a.json", 100, 92)
    slower = compared(before, repeated(tmp_path / "b.json", 92, 100))
    assert (slower.verdict, slower.delta_ns) == ("unclear", 0) and "did 92% of" in slower.notes[0]
    assert compared(before, repeated(tmp_path / "c.json", 99, 93)).verdict == "same"


def test_steps_cannot_be_held_against_a_whole_run(tmp_path, baseline):
    found = compared(baseline, repeated(tmp_path / "a.json", 10, 100))
    assert (found.verdict, found.delta_ns, len(found.changes)) == ("unclear", None, 0)
    assert "--step-name" in found.notes[0]


@pytest.mark.parametrize(("has_lines", "name"), [(True, "saxpy.hip:5"), (False, "s_waitcnt vmcnt(0)")])
def test_thread_traces_go_by_source_line_or_else_by_instruction(tmp_path, has_lines, name):
    """In every wave, the wait for the two loads takes 1,000 cycles longer."""
    (original,), changed = (FIXTURES / "att").glob("ui_output*"), tmp_path / "ui_output_agent_1_dispatch_2"
    shutil.copytree(original, changed)
    for path in changed.glob("se*_wv*.json"):
        wave = (whole := json.loads(path.read_text()))["wave"]
        wait, *later = wave["instructions"][5:]
        wait[2], wait[3], wave["end"] = wait[2] + 1000, wait[3] + 1000, wave["end"] + 1000
        for instruction in later:
            instruction[0] += 1000
        path.write_text(json.dumps(whole))
    occupancy = json.loads((changed / "occupancy.json").read_text())
    for engine in "012":
        occupancy[engine] = sorted([time + 1000 * (not row[3]), *row] for time, *row in occupancy[engine])
    (changed / "occupancy.json").write_text(json.dumps(occupancy))
    if not has_lines:
        (changed / "code.json").write_text(
            re.sub(r'"[^"]*saxpy.hip:[0-9]+"', '""', (original / "code.json").read_text())
        )
    found = compared(original, changed)
    assert (found.verdict, found.before.unit, *first(found.changes, "name")) == ("slower", "waves", name)


def test_what_makes_two_runs_unlike(tmp_path, baseline):
    for side, model in ("a", "H100"), ("b", "MI300X"):
        shutil.copytree(baseline, tmp_path / side)
        for path in (tmp_path / side).iterdir():
            trace = json.loads(path.read_text())
            trace["deviceProperties"] = [{"id": number, "name": model} for number in range(2)]
            for event in trace["traceEvents"]:
                event["args"] |= {"Input Dims": [[4]]} if side == "b" else {"id": 1}
            text = json.dumps(trace)
            path.write_text(text[:-300] if (side, path.name) == ("b", "rank1.json") else text)
    devices, shapes, damage = compared(tmp_path / "a", tmp_path / "b").unlike[-3:]
    assert "H100 before" in devices and "MI300X" in devices
    assert "only after recorded its operators' Input Dims" in shapes and "rank1.json" in damage


@pytest.mark.parametrize("suffix", [".pftrace", ".parquet"])
def test_a_saved_baseline_gives_the_same(tmp_path, suffix):
    tracemerge.merge(PLANTED / "healthy", saved := tmp_path / f"baseline{suffix}", jobs=1)
    assert (
        compared(saved, PLANTED / "slower").to_dict()
        == compared(PLANTED / "healthy", PLANTED / "slower").to_dict()
    )
    tracemerge.merge(PLANTED / "healthy", saved, jobs=1, select=Selection(min_duration="1ms"))
    thinned = compared(saved, PLANTED / "slower")
    assert thinned.verdict == "slower" and len(thinned.changes) == 1 and "be listed" in thinned.notes[0]


def test_a_selection_applies_to_both():
    found = compared(PLANTED / "healthy", PLANTED / "loader", select=Selection(step="2,3,5,6,8,9"))
    assert (found.verdict, found.before.steps, found.after.steps) == ("same", 6, 6)


@pytest.mark.parametrize(("limit", "status"), [("5%", 3), ("20%", 0), ("9ms", 3), ("5", 2)])
def test_the_gate(limit, status):
    result = run("diff", PLANTED / "healthy", PLANTED / "slower", "--fail-above", limit, "--json", "-j1")
    assert result.returncode == status
    assert "no limit" in result.stderr if status == 2 else json.loads(result.stdout)["verdict"] == "slower"


def test_a_name_stays_text(tmp_path, baseline):
    name = "a|b <img src=x> `c` [d](http://e) *f* @g\n\x1b[2J"
    train(tmp_path / "run", size=2, pause=lambda rank, step: (name, 9 * MS))
    printed = run(
        "diff", baseline, tmp_path / "run", "--markdown", "--report", tmp_path / "page.html", "-j1"
    ).stdout
    header, _, row, *_ = (line for line in printed.splitlines() if line.startswith("|"))
    cell = row.partition("<code>")[2].partition("</code>")[0]
    assert row.count("|") == header.count("|") and "@g" in cell and not set(cell) & set("<`[*\x1b")
    assert "<img" not in (tmp_path / "page.html").read_text()
    assert "\x1b" not in run("diff", baseline, tmp_path / "run", "-j1").stdout


def test_the_timeline_has_a_typical_step_of_each_run_from_one_start(tmp_path):
    compared(PLANTED / "pp-chain-healthy", PLANTED / "tp-dp-chain", output=tmp_path / "both.pftrace")
    trace = Trace(tmp_path / "both.pftrace")
    steps = trace.slices("name glob 'ProfilerStep*'")
    groups = sorted({each.path[0] for each in steps})
    assert [group.partition(":")[0] for group in groups] == ["1. before", "2. after"]
    for group, ranks in zip(groups, (4, 8), strict=True):
        own = [each for each in steps if each.path[0] == group]
        assert (len(own), len({each.name for each in own}), min(each.ts for each in own)) == (ranks, 1, 0)
        assert max(each.dur for each in own) < 70 * MS
    assert trace.arrows() and all(a.path[0] == b.path[0] for a, b in trace.arrows()) and not trace.problems()


def test_no_input_is_replaced(tmp_path, baseline):
    tracemerge.merge(baseline, saved := tmp_path / "saved.pftrace", jobs=1)
    with pytest.raises(UsageError, match="also an input"):
        compared(saved, baseline, output=saved)


def test_separate_runs_are_not_pooled():
    both = [PLANTED / "healthy", PLANTED / "loader"]
    summary = tracemerge.summary(both, jobs=1)
    assert (
        summary.ranks["mean_step_ns"].null_count == 4 and not len(summary.causes) and len(summary.steps) == 64
    )
    assert "tracemerge diff" in "".join(run("summary", *both, "-j1").stdout.splitlines()[:2])
    answer = run(
        "query", *both, "--sql", "SELECT run, count(*) AS n FROM step GROUP BY 1 ORDER BY 1", "--json", "-j1"
    )
    assert json.loads(answer.stdout) == [{"run": 0, "n": 32}, {"run": 1, "n": 32}] and "diff" in answer.stderr
    with pytest.raises(UsageError, match="before holds 2 separate runs"):
        compared(both, PLANTED / "slower")


def test_the_profiling_cycles_of_one_run_are_one_run(tmp_path):
    for cycle in range(2):
        steps = [
            ("user_annotation", f"ProfilerStep#{n}", 1, 100 * n, 90)
            for n in range(10 * cycle, 10 * cycle + 3)
        ]
        write_trace(tmp_path / f"cycle{cycle}.json", steps, rank=0)
    assert tracemerge.summary(tmp_path, jobs=1).ranks["mean_step_ns"].to_pylist() == [90 * US]
