"""A synthetic training job. It runs in true time, and each rank writes a PyTorch trace on its own clock."""

import json
from collections import Counter
from typing import NamedTuple

import numpy as np
import pyarrow as pa

import tracemerge

US, MS, SECOND = 10**3, 10**6, 10**9
EPOCH = 1_790_000_000 * SECOND
ALL_REDUCE = "ncclDevKernel_AllReduce_Sum_bf16_RING_LL"
SEND_RECEIVE = "ncclDevKernel_SendRecv"
LAUNCH_DELAY = 8 * US


def wall(offset=0, ppm=0.0, leap=(0, 0), slew=(0, 0, 0)):
    """True time to a reading. `leap` is (when, size), and `slew` is (from, to, ppm)."""

    def read(time):
        drift = ppm * time + slew[2] * (min(max(time, slew[0]), slew[1]) - slew[0])
        return time + offset + round(drift / 1e6) + (leap[1] if time >= leap[0] else 0)

    return read


class Kernel(NamedTuple):
    step: int
    begin: int
    end: int
    name: str
    stream: int
    args: dict


class Job:
    """`labels` says what the files tell of operations: any of "groups", "numbers" and "steps"."""

    def __init__(self, seed, size, labels=("groups", "steps"), jitter=0.03, lag=10 * US, start=SECOND):
        self.rng, self.ranks = np.random.default_rng(seed), range(size)
        self._labels, self._jitter = labels, jitter
        self._now = (start + self.rng.integers(0, 100 * US, size)).tolist()
        self._lags = self.rng.uniform(0, lag, size)
        self._kernels = [[] for _ in self.ranks]
        self._step, self._groups, self._numbers = 0, {}, Counter()
        self.members = []
        """The true ranks of each operation, by the argument `operation` of its kernels."""

    def _vary(self, length):
        return length * (1 + abs(self.rng.normal(0, self._jitter)))

    def _run(self, rank, end, name, stream, args):
        self._kernels[rank].append(Kernel(self._step, self._now[rank], round(end), name, stream, args))
        self._now[rank] = round(end) + 3 * US

    def compute(self, ranks, length):
        for rank in ranks:
            self._run(rank, self._now[rank] + self._vary(length), "gemm", 7, {})

    def collective(self, ranks, length, name=ALL_REDUCE, kinds=None, lags=None, within=None, absent=()):
        """`lags` are shares of the length by which each rank ends later. `within` is the group, if larger."""
        listed = list(within or ranks)
        group = self._groups.setdefault(tuple(listed), len(self._groups))
        self._numbers[group] += 1
        self.members.append(sorted(set(ranks) - set(absent)))
        length = self._vary(length)
        done = max(self._now[rank] for rank in ranks) + length
        for position, rank in enumerate(ranks):
            args = {"operation": len(self.members) - 1}
            args |= {"Seq": self._numbers[group]} if "numbers" in self._labels else {}
            if "groups" in self._labels:
                args |= {"Process Group Name": str(group), "Process Group Ranks": str(listed)}
                args["Collective name"] = kinds[position] if kinds else "allreduce"
            late = self._lags[rank] + self.rng.uniform(0, min(length / 20, 10 * US))
            if rank not in absent:
                self._run(
                    rank, done + late + (lags[position] * length if lags else 0), name, 20 + group, args
                )

    def send(self, source, target):
        kinds = ("send", "recv") if source < target else ("recv", "send")
        self.collective(sorted((source, target)), 150 * US, SEND_RECEIVE, kinds)

    def batch(self, ranks):
        """A send and a receive that name no peer, only the whole job's group."""
        self.collective(ranks, 150 * US, SEND_RECEIVE, ["coalesced"] * len(ranks), within=self.ranks)

    def next_step(self, pause=0):
        self._step += 1
        self._now = [now + pause for now in self._now]

    def train(self, steps=8, groups=None, compute=20 * MS, transfer=500 * US, pause=0, **how):
        for _ in range(steps):
            for group in [*(groups or [self.ranks])] * 3:
                self.compute(group, compute)
                self.collective(group, transfer, **how)
            self.next_step(pause)
        return self

    def write(self, folder, clocks, hosts=None, keep=None, device_error=None, tag="", gpus=None):
        """`clocks` has the ranks to write. `keep` and `device_error` take a rank and a `Kernel`."""
        for rank, clock in clocks.items():
            kernels = [each for each in self._kernels[rank] if not keep or keep(rank, each)]
            events, gpu = [], gpus[rank] if gpus else rank
            for number, kernel in enumerate(kernels, 1):
                launch, args = kernel.begin - LAUNCH_DELAY, {"correlation": number}
                events.append(_slice("cuda_runtime", "cudaLaunchKernel", 50, clock(launch), 4 * US, args))
                events[-1]["args"] = args | {"true": EPOCH + launch}
                begin = clock(kernel.begin) + (device_error(rank, kernel) if device_error else 0)
                events.append(
                    _slice("kernel", kernel.name, gpu, begin, kernel.end - kernel.begin, args | kernel.args)
                )
                events[-1]["tid"] = kernel.stream
                if "steps" in self._labels and (number == 1 or kernels[number - 2].step != kernel.step):
                    events.append(
                        _slice(
                            "user_annotation", f"ProfilerStep#{kernel.step}", 50, clock(launch), 5 * US, {}
                        )
                    )
            head = {"baseTimeNanoseconds": EPOCH - 100 * SECOND}
            head["distributedInfo"] = {"rank": rank, "world_size": len(self.ranks)}
            head |= {"host_name": hosts[rank]} if hosts else {}
            (folder / f"rank{rank}{tag}.json").write_text(json.dumps({**head, "traceEvents": events}))
        return folder


def _slice(category, name, pid, begin, length, args):
    times = {"ts": (begin + 100 * SECOND) / US, "dur": length / US}
    return {"ph": "X", "cat": category, "name": name, "pid": pid, "tid": pid, **times, "args": args}


class Outcome(NamedTuple):
    report: tracemerge.SourceReport
    misses: np.ndarray
    """How far each launch is from its true time. The first source's clock must be true."""
    times: np.ndarray


def outcomes(inputs, **settings):
    """By label. Every stated error is checked against the truth on the way."""
    report = tracemerge.inspect(inputs, jobs=1, **settings)
    rows = pa.Table.from_batches(tracemerge.batches(inputs, jobs=1, **settings)).to_pylist()
    found = {}
    for source in report.sources:
        own = [row for row in rows if row["source"] == source.label and row["name"] == "cudaLaunchKernel"]
        times = np.array([row["ts"] for row in own])
        misses = np.abs(times - np.array([json.loads(row["args"])["true"] for row in own]))
        assert source.error_ns is None or misses.max() <= source.error_ns + 2, source
        found[source.label.removesuffix(".json")] = Outcome(source, misses, times)
    return found
