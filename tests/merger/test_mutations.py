"""Whatever happens to a file, a whole merge gives a sound trace or our own error."""

import json
import os
import random
import shutil

import pytest

from support.chrome import event
from support.data import FIXTURES
from support.mutating import merge_or_refuse, mutated, unpacked
from support.trace_processor import Trace

ROUNDS = int(os.environ.get("MUTATIONS", 6))
FILES = [
    "demo/merge.toml",
    "demo/blocks.csv",
    "demo/gpu_clock_samples.csv",
    "demo/torch.pt.trace.json.gz",
    "demo/vulkan.pftrace",
    "att/host/4100_kernel_trace.csv",
    "att/ui_output_agent_40961_dispatch_2/realtime.json",
    "att/ui_output_agent_40961_dispatch_2/occupancy.json",
    "npu/run/npu.jsonl",
    "npu/run/gpu_profile.jsonl",
    "npu/xrt-smi/trace.bin",
    "npu/timer/record_timer_ts.json",
    "xrt/user_events.csv",
    "faults/drivers/ftrace-text/ftrace.txt",
    "logs/zluda/with_hip.log",
    "logs/strace/stderr.log",
    "logs/orc/both_ts.log",
    "logs/job/train.log",
    "telemetry/gpu.csv",
    "vulkan/gfxreconstruct.jsonl.gz",
]
PHASES = [
    event(
        "x",
        1,
        2,
        cat="gloo",
        args={"Seq": 1, "correlation": 2, "Device Type": 1, "Device Id": 0, "Total Allocated": 5},
    )
    | {"ph": ph, "id": 7, "name": name, "cat": category, "s": "p", "bp": "e"}
    for ph in "XBEiCbnesftM"
    for name, category in (
        ("[memory]", "cpu_op"),
        ("ncclKernel_AllReduce", "kernel"),
        ("thread_name", "cuda_runtime"),
    )
]


def survives_mutation(file, inputs, output):
    original = unpacked(file)
    assert merge_or_refuse(inputs, output)
    for seed in range(ROUNDS):
        file.write_bytes(mutated(original, random.Random(seed)))
        if (report := merge_or_refuse(inputs, output)) and seed % 3 == 0:
            assert 0 <= report.start_ns <= report.end_ns < 2**63
            assert not {"misplaced_end_event", "trace_sorter_negative_timestamp_dropped"} & set(
                Trace(output).problems()
            )


@pytest.mark.parametrize("name", FILES)
def test_a_fixture(tmp_path, name):
    shutil.copytree(FIXTURES / (family := name.partition("/")[0]), tmp_path / family)
    inputs = {"demo": tmp_path / family, "att": tmp_path / family, "npu": (tmp_path / name).parent}
    survives_mutation(tmp_path / name, inputs.get(family, tmp_path / name), tmp_path / "out.pftrace")


def test_every_phase_on_two_ranks(tmp_path):
    for rank in (0, 1):
        keys = {
            "distributedInfo": {"rank": rank},
            "baseTimeNanoseconds": 10**18,
            "deviceProperties": [{"id": 1}],
        }
        (tmp_path / f"{rank}.json").write_text(json.dumps({**keys, "traceEvents": PHASES}))
    survives_mutation(tmp_path / "1.json", tmp_path / "*.json", tmp_path / "out.pftrace")
