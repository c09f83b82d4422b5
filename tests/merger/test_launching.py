"""Why a device was idle, and who launched its work. The small traces can be worked out by hand."""

import random
from collections import Counter
from itertools import pairwise

import pytest

import tracemerge
from support import nsys
from support.command import run
from support.data import CORPUS, FIXTURES, needs_corpus
from support.jobs import ALL_REDUCE, US
from support.summaries import launch, rows, write_events, write_trace
from tracemerge import Selection
from tracemerge.timeline.store import spill

REASONS = [f"idle_{reason}_ns" for reason in ("unlaunched", "launching", "queued", "unknown")]
TIMES = ("name", "count", "device_ns", "total_device_ns", "host_ns", "total_host_ns")
OPERATOR, RANGE = "cpu_op", "user_annotation"


def summarise(inputs, **settings):
    return tracemerge.summary(inputs, jobs=1, **settings)


def host(category, name, start, length, thread=50):
    return {"ph": "X", "cat": category, "name": name, "pid": 50, "tid": thread, "ts": start, "dur": length}


def on_thread(thread, call, kernel):
    return [call | {"tid": thread}, kernel]


def in_us(table):
    return [
        tuple(cell // US if isinstance(cell, int) and cell >= US else cell for cell in row) for row in table
    ]


# Each launch takes 1 µs.
STARVED = [
    host(RANGE, "ProfilerStep#3", 0, 500),
    host(RANGE, "forward", 0, 50),
    host(OPERATOR, "aten::linear", 2, 20),
    host(OPERATOR, "aten::mm", 4, 8),
    *launch("gemm", 1, at=5, runs=(10, 50)),
    *launch("bias", 2, at=15, runs=(63, 37)),  # queued for 3
    host("cuda_runtime", "cudaStreamSynchronize", 30, 72),
    host(RANGE, "load", 105, 200),
    host(OPERATOR, "aten::stack", 110, 150),
    host(OPERATOR, "aten::mm", 310, 10),
    *launch("gemm", 3, at=315, runs=(320, 80)),  # unlaunched for 215, launching for 1, queued for 4
    launch("stray", 4, at=0, runs=(420, 10))[1],  # unknown for 20
]


@pytest.fixture
def starved(tmp_path):
    return write_events(tmp_path / "a.json", STARVED)


def test_idle_time_has_reasons_and_a_gap_names_what_the_host_did(starved):
    summary = summarise(starved)
    assert in_us(rows(summary, "devices", "idle_ns", *REASONS)) == [(243, 215, 1, 7, 20)]
    assert in_us(rows(summary, "gaps", "dur_ns", "unlaunched_ns", "step", "name", "range", "after_sync")) == [
        (220, 215, 3, "aten::stack", "load", "cudaStreamSynchronize"),
        (20, None, 3, "ProfilerStep#3", "ProfilerStep#3", None),
        (3, 0, 3, "cudaStreamSynchronize", "ProfilerStep#3", None),
    ]
    assert run("summary", starved, "-j1").stdout.count("bound by its host") == 1


def test_a_busy_device_is_not_bound_by_its_host_and_no_launches_give_no_reasons(tmp_path):
    events = [event for n in range(9) for event in launch("k", n + 1, at=2 * n, runs=(5 + 100 * n, 60))]
    printed = run("summary", write_events(tmp_path / "a.json", events), "-j1").stdout
    assert "bound by" not in printed and "100% with work already queued" in printed
    summary = summarise(write_events(tmp_path / "b.json", events[1::2]))
    assert in_us(rows(summary, "devices", *REASONS)) == [(None, None, None, 320)]


@pytest.mark.parametrize(("computing", "said"), [(20, "80% of its time on copies"), (80, None)])
def test_the_answer_names_copies_that_fill_a_device(tmp_path, computing, said):
    call, copy = launch("Memcpy HtoD", 1, at=0, runs=(10, 100))
    copy |= {"cat": "gpu_memcpy", "tid": 8}
    events = [call, copy, *launch("k", 2, at=2, runs=(10, computing))]
    printed = run("summary", write_events(tmp_path / "a.json", events), "-j1").stdout
    assert said in printed if said else "of its time on" not in printed


def test_work_counts_for_its_innermost_scope_and_in_the_totals_of_the_others(starved):
    summary = summarise(starved)
    assert in_us(rows(summary, "operators", *TIMES)) == [
        ("aten::mm", 2, 130, 130, 18, 18),
        ("aten::linear", 1, 37, 87, 12, 20),
        ("aten::stack", 1, 0, 0, 150, 150),
    ]
    assert in_us(rows(summary, "ranges", *TIMES)) == [
        ("ProfilerStep", 1, 80, 167, 250, 500),
        ("forward", 1, 87, 87, 50, 50),
        ("load", 1, 0, 0, 200, 200),
    ]


def test_a_window_keeps_the_launches_before_it_and_the_work_after_it(starved):
    summary = summarise(starved, select=Selection(start="80us", end="200us"))
    assert in_us(rows(summary, "devices", "idle_ns", *REASONS)) == [(100, 100, 0, 0, 0)]
    assert in_us(rows(summary, "operators", "name", "count", "device_ns", "host_ns")) == [
        ("aten::linear", 0, 20, 0),
        ("aten::stack", 1, 0, 90),
    ]


@pytest.mark.parametrize("chosen", [Selection(only="kernel"), Selection(min_duration="9us")])
def test_leaving_out_the_launches_changes_no_reason_and_no_owner(starved, chosen):
    summary = summarise(starved, select=chosen)
    assert summary.devices == summarise(starved).devices
    assert in_us(rows(summary, "operators", "name", "device_ns"))[:2] == [
        ("aten::mm", 130),
        ("aten::linear", 37),
    ]


@pytest.mark.parametrize("suffix", [".pftrace", ".parquet"])
def test_a_saved_output_gives_the_same_and_does_not_guess_about_what_it_lacks(tmp_path, starved, suffix):
    whole, part = tmp_path / f"whole{suffix}", tmp_path / f"part{suffix}"
    tracemerge.merge(starved, whole, jobs=1)
    saved, expected = summarise(whole), summarise(starved)
    assert all(saved[name] == expected[name] for name in ("devices", "gaps", "operators", "ranges"))
    tracemerge.merge(starved, part, select=Selection(name=["gemm", "cuda*"]), jobs=1)
    assert in_us(rows(summarise(part), "devices", *REASONS)) == [(215, 1, 4, 23)]


def test_the_backward_pass_counts_for_the_range_in_which_the_main_thread_waits(tmp_path):
    events = [
        host(RANGE, "backward", 0, 100),
        host(OPERATOR, "MmBackward0", 10, 30, thread=51),
        *on_thread(51, *launch("grad", 1, at=12, runs=(20, 7))),
        host(RANGE, "nccl:all_reduce", 20, 10, thread=51),
        *on_thread(51, *launch("reduce", 2, at=22, runs=(30, 5))),
        host(RANGE, "prefetch", 50, 10, thread=52),  # this thread has a range of its own
        *on_thread(52, *launch("copy", 3, at=52, runs=(60, 3))),
        host(OPERATOR, "aten::add", 70, 10),  # the main thread is not waiting
        *on_thread(52, *launch("copy", 4, at=72, runs=(80, 2))),
    ]
    found = rows(summarise(write_events(tmp_path / "a.json", events)), "ranges", "name", *TIMES[2:4])
    assert in_us(found) == [("backward", 7, 12), ("nccl:all_reduce", 5, 5), ("prefetch", 3, 3)]


@pytest.mark.parametrize("block_rows", [16, spill.BLOCK_ROWS])
def test_random_nesting_agrees_with_a_plain_count(tmp_path, monkeypatch, block_rows):
    monkeypatch.setattr(spill, "BLOCK_ROWS", block_rows)
    rng, events, stack, free = random.Random(1), [], [], 0
    own, total, on_host = Counter(), Counter(), Counter()
    for time in range(0, 1500, 3):
        choice = rng.choice(("enter", "leave", "launch"))
        if choice == "enter" and len(stack) < 6:
            stack.append(host(OPERATOR, rng.choice("abcd"), time, 1500 - time))
            events.append(stack[-1])
        elif choice == "leave" and stack:
            left = stack.pop()
            left["dur"] = time - left["ts"]
        elif choice == "launch":
            start, length = max(free, time + 1), rng.randint(1, 9)
            events += launch("k", time + 1, at=time, runs=(start, length))
            own.update({scope["name"]: length * US for scope in stack[-1:]})
            total.update({scope["name"]: length * US for scope in stack})
            free = start + length
        on_host.update({scope["name"]: 3 * US for scope in stack[-1:]})
    summary = summarise(write_events(tmp_path / "a.json", events))
    found = rows(summary, "operators", "name", "device_ns", "total_device_ns", "host_ns")
    assert sorted(found) == [(name, own[name], total[name], on_host[name]) for name in "abcd"]
    starts = [(each["ts"], each["ts"] + each["dur"]) for each in events if each["cat"] == "kernel"]
    gaps = [(later[0] - earlier[1]) * US for earlier, later in pairwise(starts)]
    assert summary.gaps["dur_ns"].to_pylist() == sorted(filter(None, gaps), reverse=True)[:100]


def test_nvtx_ranges_and_the_operators_that_pytorch_marks_with_them(tmp_path):
    marks = [nsys.nvtx("epoch", 0, 900, kind=60), nsys.nvtx("layer, op_id = 1", 100, 400)]
    marks += [nsys.nvtx(f"aten::mm, seq = {n}, op_id = {n}", 100 * n, 100 * n + 50) for n in (2, 5)]
    calls = [nsys.call("cudaLaunchKernel", 100 * n + 10, 100 * n + 20, n) for n in (2, 5)]
    kernels = [nsys.work(100 * n + 30, 100 * n + 30 + 10 * n, n, demangledName="k") for n in (2, 5)]
    nsys.write(tmp_path / "a.sqlite", NVTX_EVENTS=marks, **{nsys.RUNTIME: calls, nsys.KERNEL: kernels})
    summary = summarise(tmp_path / "a.sqlite")
    assert rows(summary, "operators", *TIMES[:3]) == [("aten::mm", 2, 70)]
    assert rows(summary, "ranges", *TIMES[:4]) == [("epoch", 1, 50, 70), ("layer", 1, 20, 20)]


@pytest.mark.parametrize(
    ("chosen", "hidden", "share"),
    [(None, 30, 0.25), (Selection(name="nccl*"), 30, 0.25), (Selection(start="110us"), 20, 20 / 110)],
)
def test_communication_that_compute_hides(tmp_path, chosen, hidden, share):
    work = [("kernel", "gemm", 7, 0, 120), ("kernel", "relu", 8, 105, 10), ("kernel", "gemm", 7, 210, 50)]
    work += [("kernel", ALL_REDUCE, 9, 100, 100), ("kernel", ALL_REDUCE, 10, 150, 70)]
    work += [("gpu_memcpy", "Memcpy", 11, 130, 50)]
    summary = summarise(write_trace(tmp_path / "a.json", work), select=chosen)
    found = rows(summary, "devices", "hidden_communication_ns", "hidden_communication_share")
    assert found == [(hidden * US, pytest.approx(share))]


def test_without_a_device_the_host_s_time_is_still_known():
    summary = summarise(FIXTURES / "ranks/offsets", select=Selection(rank=0))
    barrier = summary.operators.to_pylist()[0]
    assert (barrier["name"], barrier["count"], barrier["device_ns"]) == ("c10d::barrier", 71, None)
    assert not any(name.startswith("PyTorch Profiler") for name in summary.ranges["name"].to_pylist())


@needs_corpus
def test_a_real_run_that_is_bound_by_its_host():
    """The figures are from the raw JSON, by plain Python."""
    summary = summarise(CORPUS / "chrome/kineto/hta_nccl.json.gz")
    found = rows(summary, "devices", "idle_ns", "idle_unlaunched_ns", "hidden_communication_ns")
    assert found == [(503_050_991, 471_913_020, 7_317_025)]
    assert rows(summary, "gaps", "dur_ns", "name")[0] == (15_718_606, "aten::unflatten_dense_tensors")
    assert ("aten::convolution_backward", 39_529_069) in rows(summary, "operators", "name", "device_ns")
