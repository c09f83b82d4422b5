"""What ties a profile's events together: launches, producers and consumers, and collectives."""

import re
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from attrs import evolve

from tracemerge.timeline import Clock, Coded, Recorder, arrays
from tracemerge.timeline.arrays import Ints, Mask
from tracemerge.timeline.model import arguments
from tracemerge.timeline.wording import UNKNOWN

from ..gpu import Correlation, GpuActivity, Recorded
from . import stats
from .tracks import Content

KERNEL = "kernel"
# XLA's words for collectives, and those that `GpuActivity` knows from PyTorch.
_COLLECTIVES = {
    "all-reduce": "all_reduce",
    "all-gather": "all_gather",
    "reduce-scatter": "reduce_scatter",
    "all-to-all": "all_to_all",
}
# On a CPU, only its name says that an op is one. JAX names it for the function that made it.
_CPU_COLLECTIVES = {
    **_COLLECTIVES,
    **{word: word for word in _COLLECTIVES.values()},
    **dict.fromkeys(("psum", "pmax", "pmin"), "all_reduce"),
    "psum_scatter": "reduce_scatter",
}
# These ops only hold others.
_CONTROL_FLOW = ("while", "conditional", "call")
_CPU_OP = re.compile(r"(.*?)(?:_invariant)?(?:\.[0-9]+)*", re.DOTALL)


def stream_categories(names: Coded[str]) -> Coded[str]:
    """As for PyTorch. XLA's tracers give copies and memsets fixed names."""
    prefixes = {"Memcpy": "gpu_memcpy", "Memset": "gpu_memset"}
    return names.map(lambda name: "" if name == UNKNOWN else prefixes.get(name[: len("Memcpy")], KERNEL))


class _Ends(NamedTuple):
    """Producers and consumers. Those with the same type and id belong together."""

    id: Ints
    type: Ints
    is_consumer: Ints
    event: Ints


class Relations:
    def __init__(self, out: Recorder, clock: Clock) -> None:
        self._out, self._gpu, self._ends = out, GpuActivity(out, clock), out.spill()

    def add(self, events: Recorded, args: pa.ListArray, content: Content) -> None:
        for is_consumer, (type_key, id_key) in enumerate((("_pt", "_p"), ("_ct", "_c"))):
            ids, has_id = stats.integers(args, id_key)
            if has_id.any():
                types, roles = stats.integers(args, type_key)[0], np.full(len(ids), is_consumer, np.int8)
                self._ends.add(*(column[has_id] for column in _Ends(ids, types, roles, events.ids)))
        if content is Content.HOST:
            self._add_host(events, args)
        elif content is Content.STREAM:
            ids, is_known = stats.integers(args, "correlation_id")
            is_kernel = stream_categories(events.name).among([KERNEL])
            for hand_over, chosen in ((self._gpu.kernels, is_kernel), (self._gpu.work, ~is_kernel)):
                hand_over(events.take(np.flatnonzero(chosen)), Correlation(ids[chosen], is_known[chosen]))
        elif content is Content.OPS:
            categories = stats.texts(args, "hlo_category")
            kinds = categories.map(_COLLECTIVES.get)
            named = Coded(kinds.values, np.where(kinds.where(bool), kinds.indices, -1))
            described = evolve(events, args=arguments.from_columns({"Collective name": named}, len(args)))
            ops = described.take(np.flatnonzero(~categories.among(_CONTROL_FLOW)))
            self._gpu.kernels(ops, Correlation(np.zeros(len(ops.ids), np.int64), is_known=False))

    def _add_host(self, events: Recorded, args: pa.ListArray) -> None:
        ids, is_call = stats.integers(args, "correlation_id")
        self._gpu.calls(events.take(np.flatnonzero(is_call)), Correlation(ids[is_call]))
        lasts = events.end > events.begin
        numbers, is_step = stats.integers(args, "step_num")
        self._out.steps(events.ids[is_step & lasts], numbers[is_step & lasts])
        if len(rows := np.flatnonzero(events.name.where(GpuActivity.is_telling) & lasts)):
            self._gpu.ranges(evolve(events, args=args).take(rows))
        if len(rows := np.flatnonzero(_is_cpu_collective(events.name, args) & lasts)):
            # XLA runs them through Gloo. Each op of each program is a series of its own.
            ops = Coded.from_columns(stats.texts(args, "hlo_module").take(rows), events.name.take(rows))
            names = ops.map(lambda op: f"gloo:{_cpu_collective(op[1])} {op[0]} {op[1]}")
            self._gpu.ranges(evolve(events.take(rows), name=names))

    def finish(self) -> None:
        self._gpu.finish()
        for block in self._ends.grouped(lambda columns: _Ends(*columns).id):
            self._link(_Ends(*block))

    def _link(self, ends: _Ends) -> None:
        """Each consumer gets an arrow if it has just one producer."""
        order = np.lexsort((ends.is_consumer, ends.type, ends.id))
        ends = _Ends(*(column[order] for column in ends))
        is_first, is_consumer = arrays.run_starts(ends.id, ends.type), ends.is_consumer > 0
        group = np.cumsum(is_first) - 1
        producers = np.bincount(group[~is_consumer], minlength=group[-1] + 1)[group]
        linked = is_consumer & (producers == 1)
        self._out.link(ends.event[is_first][group[linked]], ends.event[linked])
        for what, chosen in (("no producer", producers == 0), ("several producers", producers > 1)):
            self._out.tally(
                f"consumers with {what}, which get no arrow", np.count_nonzero(is_consumer & chosen)
            )


def _cpu_collective(name: str) -> str | None:
    found = _CPU_OP.fullmatch(name)
    return _CPU_COLLECTIVES.get(found[1]) if found else None


def _is_cpu_collective(names: Coded[str], args: pa.ListArray) -> Mask:
    """Ops of the CPU backend have a `run_id`. A GPU's host may mark the same names as it enqueues them."""
    is_named = names.where(_cpu_collective)
    if not is_named.any():
        return is_named
    return is_named & stats.integers(args, "run_id")[1] & stats.texts(args, "hlo_op").where(bool)
