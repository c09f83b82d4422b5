"""What each profiler's slices are, and the figures that follow. The small traces are synthetic."""

from collections import Counter

import pytest

import tracemerge
from support import nsys
from support.chrome import event, labelled, named, write_trace
from support.data import FIXTURES
from support.reading import read
from tracemerge.sources.chrome import ChromeReader
from tracemerge.sources.nsys import NsysReader
from tracemerge.sources.rocprofv3 import Rocprofv3Reader
from tracemerge.sources.xplane import XplaneReader
from tracemerge.timeline import Role

FIGURES = FIXTURES / "faults/figures"


@pytest.fixture
def chrome(tmp_path):
    return lambda events: read(ChromeReader(), write_trace(tmp_path / "t.json", events))


def roles(result):
    return {each.name: each.role.name for each in result.events}


def figures(path):
    """In microseconds: each device's time by kind, and each kernel's runs and total."""
    summary = tracemerge.summary(path).to_dict()
    kinds = ("compute_ns", "communication_ns", "copy_ns")
    devices = [tuple(device[kind] // 1000 for kind in kinds) for device in summary["devices"]]
    return devices, {each["name"]: (each["count"], each["total_ns"] // 1000) for each in summary["kernels"]}


@pytest.mark.parametrize(
    ("folder", "device", "kernels"),
    [
        ("kernels-twice-onnx", (660, 0, 0), {"conv": (2, 610), "relu": (1, 50)}),
        ("kernels-twice-proton", (102, 0, 0), {"add": (2, 22), "matmul": (1, 80)}),
        ("tpu-async", (248, 752, 0), None),
        ("tpu-json", (200, 200, 0), {"fusion.1": (1, 100), "fusion.2": (1, 100), "all-reduce.1": (1, 200)}),
        ("ascend-summary", (300, 400, 0), None),
        ("mtia", (700, 0, 50), {"pe_exe": (2, 700), "dma_request": (1, 50)}),
    ],
)
def test_figures(folder, device, kernels):
    found = figures(FIGURES / folder)
    assert found[0] == [device]
    assert kernels is None or found[1] == kernels


def test_kineto(chrome):
    expected = {
        ("cpu_op", "aten::mm"): "OPERATOR",
        ("cpu_op", "symm_mem::one_shot_all_reduce"): "OPERATOR",
        ("user_annotation", "nccl:all_reduce"): "RANGE",
        ("user_annotation", "gloo:all_reduce"): "COMMUNICATION",
        ("python_function", "train.py(3): main"): "FRAME",
        ("cuda_runtime", "cudaLaunchKernel"): "CALL",
        ("cuda_runtime", "cudaEventQuery"): "CALL",
        ("cuda_runtime", "cudaStreamWaitEvent"): "CALL",
        ("cuda_runtime", "hipStreamSynchronize"): "SYNC",
        ("cuda_driver", "cuCtxSynchronize"): "SYNC",
        ("kernel", "device_topk"): "COMPUTE",
        ("kernel", "__amd_rocclr_copyBuffer"): "COPY",
        ("kernel", "ncclDevKernel_SendRecv"): "COMMUNICATION",
        ("gpu_memset", "Memset (Device)"): "COPY",
        ("gpu_user_annotation", "gloo:all_gather"): "ANNOTATION",
        ("cuda_sync", "Stream Sync"): "WAIT",
        ("mtia_ccp_events", "event_wait"): "WAIT",
        ("mtia_ccp_events", "event_record"): "ANNOTATION",
        ("Node", "MatMul_0_kernel_time"): "OPERATOR",
        ("FEE", "main (app.py:1)"): "FRAME",
    }
    result = chrome([event(name, 10, 5, cat=category) for category, name in expected])
    assert roles(result) == {name: role for (_, name), role in expected.items()}


@pytest.mark.parametrize(
    ("name", "is_evidence"),
    [
        ("ncclDevKernel_SendRecv", True),
        ("void vllm::cross_device_reduce_1stage<half, 8>()", True),
        ("void deep_ep::internode::dispatch<false>()", True),
        ("void deep_ep::intranode::combine<half>()", True),
        ("nvshmemi_proxy_rma_entrypoint(void*)", False),
        ("broadcast_on_stream_kernel", False),
    ],
)
def test_one_sided_communication_is_no_evidence(chrome, name, is_evidence):
    result = chrome([event(name, 10, 5, cat="kernel", args={"correlation": 1})])
    assert roles(result) == {name: "COMMUNICATION"}
    assert any(keyed.role is not Role.SAME for keyed in result.keyed) == is_evidence


def test_the_halves_of_a_tpus_collectives_are_no_evidence():
    result = read(XplaneReader(), FIGURES / "tpu-async/host.xplane.pb")
    assert {keyed.role for keyed in result.keyed} == {Role.SAME}


@pytest.mark.parametrize(
    "folder", ["kernels-twice-onnx/profile.json", "kernels-twice-proton/run.chrome_trace"]
)
def test_a_kernel_is_stated_once(folder):
    result = read(ChromeReader(), FIGURES / folder)
    assert sum(len(keyed.begin) for keyed in result.keyed if keyed.series == "kernels") == 3


def rows(*described):
    """One slice, named for its row, for each process, row and arguments."""
    events, pids = [], {}
    for tid, (process, row, args) in enumerate(described, 1):
        pid = pids.setdefault(process, len(pids) + 1)
        events += [named(pid, process), named(pid, row, tid), event(row, 10, 5, pid=pid, tid=tid, args=args)]
    return events


@pytest.mark.parametrize(
    "expected",
    [
        pytest.param(
            [
                ("/host:CPU", "$api.py:1 jit", {}, "FRAME"),
                ("/host:CPU", "dot.1", {"hlo_op": "dot.1"}, "OPERATOR"),
                ("/host:CPU", "psum.1", {"hlo_op": "psum.1", "run_id": "4"}, "COMMUNICATION"),
                ("/host:CPU", "all-reduce.1", {"hlo_op": "all-reduce.1"}, "OPERATOR"),
                ("/host:CPU", "hipLaunchKernel", {"correlation_id": "1"}, "CALL"),
                ("/device:GPU:0", "Stream #1", {}, "COMPUTE"),
                ("/device:GPU:0", "Stream #2", {"memset_details": "size:4"}, "COPY"),
                ("/device:GPU:0", "Framework Ops", {}, "DUPLICATE"),
                ("/device:GPU:0", "Steps", {}, "ANNOTATION"),
                ("/device:TPU:0", "XLA Ops", {"hlo_category": "while"}, "ANNOTATION"),
            ],
            id="JAX",
        ),
        pytest.param(
            [
                ("/device:GPU:0/stream:7 Compute", "on a stream", {}, "COMPUTE"),
                ("/device:GPU:0/stream:all Compute", "on all", {}, "DUPLICATE"),
            ],
            id="TensorFlow's timeline",
        ),
        pytest.param(
            [
                ("CPU HIP API", "hipDeviceSynchronize", {}, "SYNC"),
                ("GPU0", "kernel", {}, "COMPUTE"),
                ("GPU Barriers0", "barrier", {}, "WAIT"),
            ],
            id="rocprof",
        ),
        pytest.param([("core_trace for tile2,1", "LOCK_STALL", {}, "STATE")], id="mlir-aie"),
    ],
)
def test_other_producers(chrome, expected):
    assert roles(chrome(rows(*(each[:3] for each in expected)))) == {each[1]: each[3] for each in expected}


@pytest.mark.parametrize("has_operations", [True, False])
def test_an_ascend_collective_counts_once(chrome, has_operations):
    tasks = {"AI_VECTOR_CORE": "COMPUTE", "EVENT_WAIT_SQE": "WAIT", "EVENT_RECORD": "ANNOTATION"}
    tasks |= {"MEMCPY_ASYNC": "COPY", "RDMA_SEND": "DUPLICATE" if has_operations else "COMMUNICATION"}
    expected = {f"Stream {task}": role for task, role in tasks.items()}
    described = [("Ascend Hardware", f"Stream {task}", {"Task Type": task}) for task in tasks]
    if has_operations:
        layer = {"Group 5 Communication": "COMMUNICATION", "Group 5 Aicpu Communication": "DUPLICATE"}
        expected |= layer | {"Plane 0": "DUPLICATE"}
        described += [("Communication", row, {}) for row in (*layer, "Plane 0")]
    assert roles(chrome([*rows(*described), labelled(1, "NPU"), labelled(2, "NPU")])) == expected


def test_xplane_knows_a_copy_by_its_stats():
    result = read(XplaneReader(), FIGURES / "xplane-copies/host.xplane.pb")
    found = Counter((each.category, each.role.name) for each in result.events)
    assert found == {("gpu_memcpy", "COPY"): 2, ("kernel", "COMPUTE"): 1}


def test_nsight(tmp_path):
    thread = {"start": 1, "end": 9, "globalTid": nsys.global_id(10, 10)}
    tables = {
        nsys.RUNTIME: [nsys.call("cudaGraphLaunch_v10000", 1, 2, 1), nsys.call("cudaMemcpy_v3020", 3, 9, 2)],
        "CUPTI_ACTIVITY_KIND_GRAPH_TRACE": [nsys.work(3, 5, 1)],
        "CUPTI_ACTIVITY_KIND_MEMCPY": [nsys.work(6, 8, 2, copyKind=2)],
        "NVTX_EVENTS": [nsys.nvtx("ProfilerStep#4, op_id = 1", 0, 10)],
        "MPI_COLLECTIVES_EVENTS": [thread | {"textId": "MPI_Allreduce"}],
        "MPI_P2P_EVENTS": [thread | {"textId": "MPI_Send"}],
        "MPI_OTHER_EVENTS": [thread | {"textId": "MPI_Init"}],
    }
    result = read(NsysReader(), nsys.write(tmp_path / "t.sqlite", **tables))
    assert roles(result) == {
        "cudaGraphLaunch": "CALL",
        "cudaMemcpy": "SYNC",
        "Graph": "COMPUTE",
        "Memcpy DtoH": "COPY",
        "ProfilerStep#4, op_id = 1": "RANGE",
        "MPI_Allreduce": "COMMUNICATION",
        "MPI_Send": "COMMUNICATION",
        "MPI_Init": "CALL",
    }


def test_an_mpi_call_with_several_requests_is_one_slice():
    result = read(NsysReader(), FIGURES / "mpi-waitall/report.sqlite")
    assert [(each.name, each.args) for each in result.events] == [
        ("MPI_Waitall", {"requestHandles": "1000, 1001"})
    ] * 3
    assert sum(result.findings.tallies.values()) == 3


def test_openacc_constructs_are_shown():
    result = read(NsysReader(), FIGURES / "openacc/report.sqlite")
    constructs = [each for each in result.events if each.category == "openacc"]
    assert Counter(each.name for each in constructs) == {"Compute Construct": 2, "Wait": 2, "Enter Data": 2}
    assert constructs[0].args == {"lineNo": 28, "srcFile": "solve.c", "funcName": "main"}


def test_rocprofv3():
    first, *others = sorted((FIXTURES / "att/host").glob("*_trace.csv"))
    found = {(each.category, each.role.name) for each in read(Rocprofv3Reader(), first, *others).events}
    assert found >= {
        ("KERNEL_DISPATCH", "COMPUTE"),
        ("HIP_RUNTIME_API_EXT", "CALL"),
        ("MARKER_CORE_API", "RANGE"),
    }
