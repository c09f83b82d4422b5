"""A synthetic data-parallel job whose host runs ahead of its GPU. A run without the fault shows its cost."""

import json

import numpy as np

US, MS = 10**3, 10**6
BASE = 1_790_000_000 * 10**9
ALL_REDUCE = "ncclDevKernel_AllReduce_Sum_bf16_RING_LL"


class _Rank:
    def __init__(self, number):
        self.number, self.events, self.host, self.device = number, [], MS, 0

    def add(self, category, name, begin, end, **args):
        stream = args.get("stream")
        where = (
            {"pid": self.number, "tid": stream} if stream else dict.fromkeys(("pid", "tid"), 50 + self.number)
        )
        times = {"ts": round(begin) / US, "dur": (round(end) - round(begin)) / US}
        self.events.append({"ph": "X", "cat": category, "name": name, **where, **times, "args": args})

    def spend(self, category, name, length):
        if name:
            self.add(category, name, self.host, self.host + length)
        self.host += length + US

    def launch(self, operator):
        """Gives the launch's correlation, and when its kernel can begin."""
        correlation = len(self.events) + 1
        self.add(
            "cuda_runtime",
            "cudaLaunchKernel",
            self.host + 5 * US,
            self.host + 10 * US,
            correlation=correlation,
        )
        self.spend("cpu_op", operator, 20 * US)
        return correlation, max(self.host, self.device + US)

    def compute(self, operator, kernel, length):
        correlation, begin = self.launch(operator)
        self.device = begin + length
        self.add("kernel", kernel, begin, self.device, correlation=correlation, stream=7)


def train(folder, size=4, steps=8, seed=0, scale=None, pause=None, recorded=None, noise=0.01, suffix=""):
    """Writes the ranks that are `recorded`, and returns how long the job took.

    `scale(rank, step, name)` stretches the range `loader`, the kernels `gemm` and `attention`, or the `link`.
    `pause(rank, step)` may give a further range's name and length. A name of None leaves no slice.
    `suffix` is added to the kernels' names.
    """
    rng, ranks = np.random.default_rng(seed), list(map(_Rank, range(size)))

    def length(rank, step, name, usual):
        return usual * (1 + abs(rng.normal(0, noise))) * ((scale and scale(rank, step, name)) or 1)

    for step in range(steps):
        begins = [rank.host for rank in ranks]
        for rank in ranks:
            rank.spend("user_annotation", "loader", length(rank.number, step, "loader", MS))
            if paused := pause and pause(rank.number, step):
                rank.spend("user_annotation", *paused)
            for _ in range(3):
                rank.compute("aten::mm", f"gemm{suffix}", length(rank.number, step, "gemm", 4 * MS))
                rank.compute(
                    "aten::sdpa", f"attention{suffix}", length(rank.number, step, "attention", 2 * MS)
                )
        launches = [rank.launch("c10d::allreduce_") for rank in ranks]
        done = max(begin for _, begin in launches) + length(None, step, "link", 2 * MS)
        for rank, (correlation, begin), first in zip(ranks, launches, begins, strict=True):
            rank.device = done + rng.uniform(0, 3 * US)
            group = {"Collective name": "allreduce", "Process Group Name": "0", "Group size": size}
            group |= {"In msg nelems": 10**6, "dtype": "Float"}
            rank.add("kernel", ALL_REDUCE, begin, rank.device, correlation=correlation, stream=7, **group)
            rank.spend("cuda_runtime", "cudaDeviceSynchronize", rank.device - rank.host + 5 * US)
            rank.add("user_annotation", f"ProfilerStep#{step}", first, rank.host)
    folder.mkdir(exist_ok=True)
    for number in range(size) if recorded is None else recorded:
        head = {"baseTimeNanoseconds": BASE, "host_name": "node"}
        head["distributedInfo"] = {"rank": number, "world_size": size}
        (folder / f"rank{number}.json").write_text(json.dumps(head | {"traceEvents": ranks[number].events}))
    return max(rank.host for rank in ranks)
