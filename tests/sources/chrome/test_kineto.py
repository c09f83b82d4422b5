"""PyTorch's rows and arrows. The small traces are synthetic, after what Kineto's writer does."""

from collections import Counter

import pytest

import tracemerge
from support.chrome import arrows, event, labelled, named, phase, write_trace
from support.data import CORPUS, FIXTURES, needs_corpus
from tracemerge.timeline import Device
from tracemerge.timeline.store import spill

REPLACED = "launch flow events, replaced by correlation ids"
CARD = [{"id": 0, "name": "X1"}]


def call(number, ts, name="cudaLaunchKernel", dur=4, **fields):
    return event(
        name, ts, dur, **{"cat": "cuda_runtime", "pid": 100, "args": {"correlation": number}, **fields}
    )


def kernel(number, ts, name="k", **fields):
    return event(
        name, ts, 5, **{"cat": "kernel", "pid": 0, "tid": 7, "args": {"correlation": number}, **fields}
    )


def with_flow(number, start, finish, cat="ac2g"):
    ends = [
        phase(ph, cat, of["ts"], cat=cat, id=number, pid=of["pid"], tid=of["tid"], bp="e")
        for ph, of in (("s", start), ("f", finish))
    ]
    return [start, finish, *ends]


def times(result):
    return sorted((cause.begin // 1000, effect.begin // 1000) for cause, effect in result.links)


def memory(index, kind=6):
    return event("[memory]", 1, pid=100, args={"Device Type": kind, "Device Id": index, "Total Allocated": 8})


@pytest.fixture(params=[4, spill.BLOCK_ROWS], ids=["on disk", "in memory"])
def _any_size(request, monkeypatch):
    monkeypatch.setattr(spill, "BLOCK_ROWS", request.param)


@pytest.mark.usefixtures("_any_size")
@pytest.mark.parametrize("flow_ids_differ", [False, True])
def test_ranks_that_a_tool_joined_keep_their_own_arrows(chrome, flow_ids_differ):
    events = []
    for rank in (0, 1):
        for n in (1, 2, 3):
            launch = call(n, 20 * n + rank, f"launch {rank}", pid=f"[TP0{rank}] 100")
            work = kernel(n, 20 * n + 10, f"ncclKernel_AllReduce {rank}", pid=f"[TP0{rank}] 0")
            events += with_flow(n + 10 * (rank + 1) * flow_ids_differ, launch, work)
    result = chrome(events, deviceProperties=CARD, distributedInfo={"rank": 0})
    assert Counter(arrows(result)) == {(f"launch {r}", f"ncclKernel_AllReduce {r}"): 3 for r in (0, 1)}
    assert {(e.track.parent, e.track.parent.name) for _, e in result.links} == {
        (Device("GPU", 0, scope=mark), "X1") for mark in ("TP00", "TP01")
    }
    assert result.recording.rank is None
    assert not [keyed for keyed in result.keyed if keyed.role.value == "collective"]


def test_an_id_that_two_processes_use_at_once_gets_no_arrow(chrome):
    events = with_flow(1, call(1, 10), kernel(1, 20)) + with_flow(
        1, call(1, 11, pid=101), kernel(1, 21, pid=1)
    )
    result = chrome([*events, call(2, 30), kernel(2, 40)])
    assert times(result) == [(30, 40)]
    assert "cannot tell the launch of 2 device events" in result.findings.warnings[0]
    assert not result.findings.tallies[REPLACED]


def test_flows_settle_an_id_that_repeats(chrome):
    events = with_flow(1, call(1, 10), kernel(1, 21)) + with_flow(
        2, call(1, 11, pid=101), kernel(1, 20, pid=1)
    )
    assert times(chrome(events)) == [(10, 21), (11, 20)]


def test_ids_may_start_again_in_a_later_run(chrome):
    events = [call(2, 0, "cudaGetDevice")]
    for start in (100, 900):
        inner = call(1, start + 1, "cuLaunchKernel", dur=1, cat="cuda_driver")
        events += [kernel(1, start + 10), inner, call(1, start)]
    result = chrome([*events, call(2, 950), kernel(2, 960)])
    assert times(result) == [(100, 110), (900, 910), (950, 960)]
    assert not result.findings.warnings


@pytest.mark.usefixtures("_any_size")
def test_a_flow_is_replaced_only_if_its_launch_got_an_arrow(chrome):
    events = with_flow(1, call(1, 10), kernel(1, 15))
    events += with_flow(2, call(2, 20, cat="vendor_api"), kernel(2, 25))
    events += with_flow(3, call(3, 30, "go"), kernel(3, 35, "odd", cat="vendor_task", tid=8))
    result = chrome([*events, named(0, "stream 8", 8)])
    assert times(result) == [(10, 15), (20, 25), (30, 35)]
    assert result.findings.tallies[REPLACED] == 2
    assert result.named("odd")[0].track.parent == Device("GPU", 0)


def test_any_flow_may_end_on_a_kernel(chrome):
    events = with_flow(1, event("op", 1, 4, cat="cpu_op"), kernel(9, 10), cat="critical path")
    assert arrows(chrome(events)) == [("op", "k")]


@pytest.mark.usefixtures("_any_size")
@pytest.mark.parametrize(("log", "lost"), [([], 2), (["Record counts: Out-of-range = 37, Other = 0"], 37)])
def test_launches_without_their_kernels_are_a_loss(chrome, log, lost):
    result = chrome([*(call(n, 10 * n) for n in (1, 2, 3, 4)), kernel(1, 15), kernel(3, 35)], INFO=log)
    assert result.findings.lost == lost
    assert "no kernel was recorded for 2 launches" in result.findings.warnings[0]
    assert result.named("first launch without its kernel")[0].begin == 20_000


@pytest.mark.parametrize(
    "others",
    [
        [call(2, 20, "cudaStreamBeginCapture"), call(3, 30), call(4, 40, "cudaStreamEndCapture")],
        [call(3, 0), call(4, 5, "hipStreamEndCapture")],
        [call(2, 20, "cuStreamBeginCapture_v2"), call(3, 30)],
        [call(2, 20, "cudaLaunchHostFunc"), call(3, 30, "cudaMemcpyAsync")],
        [call(2, 11, "cuLaunchKernel", dur=1)],
    ],
    ids=["captured", "capture began earlier", "capture ends later", "no kernel", "inner call"],
)
def test_calls_that_need_no_kernel_are_no_loss(chrome, others):
    result = chrome([call(1, 10), kernel(1, 15), *others], INFO=["Out-of-range = 4181"])
    assert (result.findings.lost, result.findings.warnings) == (0, [])


@needs_corpus
@pytest.mark.parametrize("path", ["speed/sglang_decode.json.xz", "chrome/kineto/hta_cupti_counters.json.gz"])
def test_real_launches_that_need_no_kernel_are_no_loss(path):
    (source,) = tracemerge.inspect(CORPUS / path).sources
    assert (source.lost, source.warnings) == (0, [])


@pytest.mark.parametrize(
    ("agents", "others", "listed", "numbers"),
    [
        ([2], [memory(0)], 8, [0]),
        ([9], [], 1, [0]),
        ([2, 3], [memory(0), memory(1)], 8, [0, 1]),
        ([1], [memory(0), memory(1)], 2, [1]),
        ([2], [], 8, [2]),
    ],
)
def test_rocm_agents_become_the_programs_gpus(chrome, agents, others, listed, numbers):
    events = [each for pid in agents for each in (kernel(1, 5, pid=pid), labelled(pid, f"GPU {pid}"))]
    cards = [{"id": n, "name": "MI"} for n in range(listed)]
    result = chrome(events + others, deviceProperties=cards, roctracer_version=4.1)
    assert [(e.track.parent.index, e.track.parent.name) for e in result.named("k")] == [
        (n, "MI") for n in numbers
    ]
    assert bool(result.findings.notes) == (not others and listed > 1)


def test_cuda_numbers_are_left_alone(chrome):
    result = chrome([kernel(1, 5, pid=2), memory(0, kind=1)], deviceProperties=CARD)
    assert result.named("k")[0].track.parent.index == 2


def test_newer_rows_go_to_their_device_or_thread(merged, tmp_path):
    events = [
        event("op", 0, 90, cat="cpu_op", pid=100, tid=100),
        event("frame", 0, 90, cat="python_function", pid=0, tid=5),
        kernel(1, 10),
        kernel(2, 20, "record", cat="cuda_event"),
        kernel(3, 30, "Stream Sync", cat="cuda_sync", tid=1_000_007),
        named(0, "stream 7 (sync)", 1_000_007),
        event("wait", 40, 5, cat="xpu_sync", pid=-1, tid=100),
        phase("C", "cycles", 5, cat="hardware_counters", pid="GPU 0 Counters", args={"": 3}),
        phase("C", "HBM", 5, cat="mtia_counters", pid=4, args={"read": 2}),
    ]
    trace = merged(write_trace(tmp_path / "t.json", events, deviceProperties=CARD))
    assert {found.name: found.path for found in trace.slices()} == {
        "op": ("100", "100"),
        "frame": ("100", "5"),
        "wait": ("100", "100"),
        "k": ("GPU 0 · X1", "Stream 7"),
        "record": ("GPU 0 · X1", "Stream 7"),
        "Stream Sync": ("GPU 0 · X1", "Stream 7 waits"),
    }
    assert set(trace.counters()) == {("GPU 0 · X1", "cycles"), ("MTIA 4", "HBM read")}


def test_our_own_json_merges_again_unchanged(merged, tmp_path):
    original = FIXTURES / "demo/torch.pt.trace.json.gz"
    tracemerge.merge([original], tmp_path / "once.json")

    def summary(trace):
        kernels = {found.path for found in trace.slices("category = 'kernel'")}
        ends = sorted((cause.ts, effect.ts) for cause, effect in trace.arrows())
        return kernels, ends, sorted(trace.counters().values())

    assert summary(merged(tmp_path / "once.json")) == summary(merged(original))


def test_graph_launches_without_kernels_are_a_loss():
    (source,) = tracemerge.inspect(FIXTURES / "faults/loss/empty-graphs").sources
    assert source.lost == 3 and "no kernel was recorded for 3 launches" in source.warnings[0]


@pytest.mark.parametrize(
    ("others", "lost"),
    [
        pytest.param([], 1, id="no graph has kernels"),
        pytest.param([call(2, 21, "cuGraphLaunch", dur=1)], 1, id="an inner call with its id"),
        pytest.param([call(3, 21, "cuGraphLaunch", dur=1), kernel(3, 30)], 0, id="an inner call has them"),
        pytest.param([kernel(3, 30)], 0, id="a kernel has an id of no call"),
        pytest.param([kernel(3, 30, args={})], 0, id="a kernel has no id"),
        pytest.param(
            [call(3, 25, "cudaStreamEndCapture"), call(4, 18, "cudaStreamBeginCapture")], 0, id="captured"
        ),
    ],
)
def test_the_only_graph_launch_is_lost_unless_something_explains_it(chrome, others, lost):
    result = chrome([call(1, 10), kernel(1, 15), call(2, 20, "cudaGraphLaunch"), *others])
    assert result.findings.lost == lost
