"""The summary's `calls`, for each source that has some."""

import gzip
import re
from collections import Counter

import pytest

import tracemerge
from support import nsys
from support.data import FIXTURES
from support.summaries import launch, rows, write_events
from tracemerge import Selection
from tracemerge.cli.summary_text import screen

FIRST_FAILURE = ("failures", "first_failure_ts", "first_failure_line", "first_failure_result")
START = 1_790_000_000 * 10**9
STRACE = """\
7 1790000000.000100 openat(AT_FDCWD, "a", O_RDONLY) = 3 <0.000010>
7 1790000000.000200 openat(AT_FDCWD, "b", O_RDONLY) = -1 EACCES (Permission denied) <0.000030>
7 1790000000.000300 openat(AT_FDCWD, "c", O_RDONLY) = -1 ENOENT (No such file or directory) <0.000020>
7 1790000000.000400 read(3, "", 8) = ? ERESTARTSYS (To be restarted if SA_RESTART is set) <0.000005>
7 1790000000.000500 read(3,  <unfinished ...>
"""


def summarise(inputs, **settings):
    return tracemerge.summary(inputs, jobs=1, **settings)


@pytest.fixture
def strace(tmp_path):
    (path := tmp_path / "calls.log").write_text(STRACE)
    return path


def test_times_and_failures(strace):
    columns = ("name", "count", "unfinished", "total_ns", "max_ns", "max_ts", *FIRST_FAILURE)
    summary = summarise(strace)

    assert rows(summary, "calls", *columns) == [
        ("openat", 3, 0, 60_000, 30_000, START + 200_000, 2, START + 200_000, 2, "EACCES"),
        ("read", 2, 1, 5_000, 5_000, START + 400_000, 0, None, None, None),
    ]
    assert "2 of 3 100 µs 2 openat EACCES" in " ".join(screen(summary, 100).split())


def test_a_window_counts_its_own_time_and_failures(strace):
    summary = summarise(strace, select=Selection(start="205us", end="250us"))
    assert rows(summary, "calls", "count", "total_ns", "failures", "first_failure_result") == [
        (1, 15_000, 1, "ENOENT")
    ]


def test_failures_outlive_the_arguments(strace, tmp_path):
    tracemerge.merge(strace, saved := tmp_path / "bare.pftrace", select=Selection(args=False), jobs=1)
    assert rows(summarise(saved), "calls", "failures", "first_failure_result") == [(2, None), (None, None)]


def test_real_logs_give_what_their_lines_say():
    with gzip.open(FIXTURES / "logs/pair/strace.log.gz", "rt") as file:
        opens = [line for line in file if re.match(r"\d+ +[\d.]+ openat\(", line)]
    returns = re.findall(r"(\w+): Returned (hipError\w+)", (FIXTURES / "logs/pair/hip.log").read_text())

    summary = summarise(FIXTURES / "logs/pair")

    calls = {call["name"]: call for call in summary.calls.to_pylist()}
    assert [calls["openat"][key] for key in ("count", "failures", "total_ns")] == [
        len(opens),
        sum("= -1 E" in line for line in opens),
        sum(1000 * int(line.rpartition("<0.")[2][:6]) for line in opens),
    ]
    failed = {name: call for name, call in calls.items() if call["api"] == "hip" and call["failures"]}
    assert {name: call["failures"] for name, call in failed.items()} == Counter(name for name, _ in returns)
    assert {name: call["first_failure_result"] for name, call in failed.items()} == dict(returns[::-1])


def test_a_log_without_times_has_counts_and_lines():
    summary = summarise(FIXTURES / "logs/zluda/saxpy")

    assert summary.calls["total_ns"].null_count == len(summary.calls)
    first = rows(summary, "calls", "name", "count", *FIRST_FAILURE)[0]
    assert first == ("cuMemAlloc_v2", 4, 1, None, 28, "CUDA_ERROR_OUT_OF_MEMORY")


def test_each_side_of_a_remote_call_counts_by_itself():
    sides = Counter()
    for side, count in rows(summarise(FIXTURES / "logs/orc/both_ts.log"), "calls", "side", "count"):
        sides[side] += count
    assert sides == {"Calls made": 25, "Calls served": 25}


def test_vulkan_errors_are_failures_but_an_answer_is_not(tmp_path):
    calls = [
        ("vkGetPhysicalDeviceImageFormatProperties", "VK_ERROR_FORMAT_NOT_SUPPORTED (-11)"),
        ("vkWaitForFences", "VK_TIMEOUT (2)"),
        ("vkWaitForFences", "VK_ERROR_DEVICE_LOST (-4)"),
    ]
    (path := tmp_path / "dump.txt").write_text(
        "".join(
            f"Thread 0, Frame 0:\n{name}(device) returns VkResult {result}:\n    device: VkDevice = 0x10\n\n"
            for name, result in calls
        )
    )
    assert rows(summarise(path), "calls", "count", "total_ns", "failures", "first_failure_result") == [
        (2, None, 1, "VK_ERROR_DEVICE_LOST"),
        (1, None, 0, None),
    ]


def test_cuda_errors_of_nsight_systems(tmp_path):
    results = [("cudaMalloc_v3020", 0), ("cudaMalloc_v3020", 2), ("cudaEventQuery_v3020", 600)]
    calls = [
        nsys.call(name, 100 * at, 100 * at + 10, at) | {"returnValue": result}
        for at, (name, result) in enumerate(results, 1)
    ]
    nsys.write(path := tmp_path / "report.sqlite", **{nsys.RUNTIME: calls})
    assert rows(summarise(path), "calls", "name", *FIRST_FAILURE) == [
        ("cudaMalloc", 1, nsys.EPOCH + 200, None, "2"),
        ("cudaEventQuery", 0, None, None, None),
    ]
    tracemerge.merge(path, saved := tmp_path / "merged.json", jobs=1)
    assert not any(failures == 0 for (failures,) in rows(summarise(saved), "calls", "failures"))


def test_lines_that_arrived_together_give_a_call_no_length(tmp_path):
    lines = (FIXTURES / "logs/orc/both_ts.log").read_text().splitlines()
    (path := tmp_path / "orc.log").write_text(
        "".join(f"1790000000.000001 {line.partition(' ')[2]}\n" for line in lines)
    )
    calls = summarise(path).calls
    assert calls["total_ns"].null_count == len(calls) > 0


def test_failures_are_unknown_where_no_results_are_recorded(tmp_path):
    summary = summarise(write_events(tmp_path / "a.json", launch("gemm", 1, 10, (20, 5))))
    assert rows(summary, "calls", "name", "total_ns", "failures") == [("cudaLaunchKernel", 1000, None)]


@pytest.mark.parametrize("suffix", [".pftrace", ".parquet"])
def test_a_saved_output_has_the_same_calls_and_commands(tmp_path, suffix):
    logs = [
        FIXTURES / "logs" / name for name in ("pair/hip.log", "strace/ff", "zluda/saxpy", "orc/both_ts.log")
    ]
    inputs = [*logs, FIXTURES / "npu/run", FIXTURES / "vulkan/api-dump-text"]
    tracemerge.merge(inputs, saved := tmp_path / f"merged{suffix}", jobs=1)

    first, again = summarise(inputs), summarise(saved)

    assert (again.calls, again.commands) == (first.calls, first.commands)
    assert len(first.commands) == 4 and len(first.calls["api"].unique()) >= 5
