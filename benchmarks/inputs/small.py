"""Many short ranks with collectives."""

import json
import random
from pathlib import Path

_EPOCH = 1_767_225_600 * 10**9
_COLLECTIVES = 40


def _slice(category: str, name: str, pid: int, tid: int, ts: float, dur: float, **args: object) -> dict:
    return {
        "ph": "X",
        "cat": category,
        "name": name,
        "pid": pid,
        "tid": tid,
        "ts": ts,
        "dur": dur,
        "args": args,
    }


def short_ranks(folder: Path, count: int) -> tuple[Path, int]:
    """Eight on each host, whose clock is off by up to 2 ms. In each step they compute and then all-reduce."""
    chance = random.Random(0)
    ends = [20_000 * (step + 1) + chance.uniform(0, 6000) for step in range(_COLLECTIVES)]
    offsets = [chance.uniform(-2000, 2000) for _ in range(count)]
    for rank in range(count):
        events, pid, gpu, offset = [], 1000 + rank, rank % 8, offsets[rank // 8]
        for step, end in enumerate(ends):
            start = end - 500 - chance.uniform(0, 3000)
            group = {"Collective name": "allreduce", "Process Group Name": "0", "Group size": count}
            kernels = (
                ("gemm", start - 5000, 4900, {}),
                ("ncclDevKernel_AllReduce_Sum_f32_RING_LL", start, end - start + chance.uniform(0, 5), group),
            )
            for number, (name, ts, dur, args) in enumerate(kernels, 2 * step + 1):
                ts = round(ts + offset, 3)
                events += [
                    _slice(
                        "cuda_runtime", "cudaLaunchKernel", pid, pid, round(ts - 20, 3), 8, correlation=number
                    ),
                    _slice(
                        "kernel",
                        name,
                        gpu,
                        7,
                        ts,
                        round(dur, 3),
                        correlation=number,
                        device=gpu,
                        stream=7,
                        **args,
                    ),
                ]
        document = {
            "schemaVersion": 1,
            "distributedInfo": {"backend": "nccl", "rank": rank, "world_size": count},
            "host_name": f"node{rank // 8}",
            "baseTimeNanoseconds": _EPOCH,
            "traceEvents": events,
        }
        (folder / f"rank{rank}.json").write_text(json.dumps(document))
    return folder, 4 * _COLLECTIVES * count
