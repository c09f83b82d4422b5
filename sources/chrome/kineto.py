"""What PyTorch's profiler adds to the format: launches, collectives, memory totals and ranks."""

from typing import Any

import numpy as np
import pyarrow as pa
from attrs import evolve

from tracemerge.timeline import Clock, Coded, Counter, Device, Recorder, SliceRole, Track
from tracemerge.timeline.arrays import Ints, Mask

from ..gpu import Correlation, GpuActivity, Recorded
from ..gpu.launches import Linked
from ..gpu.queues import device_counter
from ..gpu.steps import mark_steps
from .chunk import Chunk, opaque_id
from .container import Container
from .integer_args import integers
from .kineto_tracks import KinetoTracks, on_device, split_rank
from .layout import Layout

_LAUNCH_CATEGORY_ENDINGS = ("_runtime", "_driver", "Runtime")
_KERNEL_CATEGORIES = {"kernel", "Kernel"}
# Not the copies of these ranges on GPU streams, which cover only the GPU's part.
_RANGE_CATEGORIES = {"user_annotation", "cpu_op", "Operator"}
_TELLING_CATEGORIES = {"cpu_op", "cuda_runtime", "cuda_driver", "gpu_memcpy", "gpu_user_annotation"}
_TELLING_KEYS = {"deviceProperties", "distributedInfo", "computeProperties"}
_MEMORY_TOTALS = {"Total Allocated": "Memory allocated", "Total Reserved": "Memory reserved"}
_CPU, _CUDA, _HIP = 0, 1, 6  # c10::DeviceType


def launch_flows(chunk: Chunk) -> Mask:
    """The flow events that `args.correlation` can replace. Unlike them, it covers graph launches."""
    old_spelling = chunk.category.among(("async",)) & chunk.name.among(("launch",))
    return chunk.category.among(("ac2g", "async_gpu", "async_cpu_to_gpu")) | old_spelling


class Kineto:
    def __init__(self, out: Recorder, clock: Clock, layout: Layout) -> None:
        self._out, self._clock, self._layout = out, clock, layout
        self._activity = GpuActivity(out, clock)
        self.tracks = KinetoTracks(out, layout)
        self._ranks = {"": 0}
        """A number for each rank that a tool has joined into this file, by its mark."""
        self._recognised = False

    def read(self, chunk: Chunk, rows: Ints, recorded: Recorded, args: pa.ListArray) -> None:
        """Take note of slices and instants that were just recorded."""
        self._recognised |= not _TELLING_CATEGORIES.isdisjoint(chunk.category.values)
        self.tracks.note_events(chunk, rows)
        marks = [split_rank(pid)[0] for pid, _ in chunk.thread.values]
        ranks = np.array([self._ranks.setdefault(mark, len(self._ranks)) for mark in marks])
        rank, is_work = ranks[chunk.thread.indices[rows]], on_device(chunk)[rows]
        category = chunk.category.take(rows)
        self._out.role(recorded.ids[category.among(("python_function",))], SliceRole.FRAME)
        is_call = category.where(lambda name: name.endswith(_LAUNCH_CATEGORY_ENDINGS))
        if "[memory]" in chunk.name.values:
            self._count_memory(chunk, rows[chunk.name.among(("[memory]",))[rows]])
        if not (
            is_call.any() or is_work.any() or category.among({*_KERNEL_CATEGORIES, *_RANGE_CATEGORIES}).any()
        ):
            return
        ids, is_known = integers(args, "correlation")
        self._recognised |= bool((is_known & is_work).any())
        # A source counts as one rank, so the collectives of joined ranks would be taken for one series.
        may_be_collective = chunk.has_duration[rows] & (rank == 0)
        is_kernel = category.among(_KERNEL_CATEGORIES) & may_be_collective
        for add, events, chosen in (
            (self._activity.calls, recorded, is_call),
            (self._activity.work, recorded, is_work & ~is_kernel),
            (self._activity.kernels, evolve(recorded, args=args), is_kernel),
        ):
            if len(own := np.flatnonzero(chosen)):
                add(events.take(own), Correlation(ids[own], is_known[own], rank[own]))
        if len(own := np.flatnonzero(category.among(_KERNEL_CATEGORIES) & (rank > 0))):
            self._activity.busy(recorded.take(own))
        is_range = category.among(_RANGE_CATEGORIES) & may_be_collective
        is_range &= recorded.name.where(GpuActivity.is_telling)
        if is_range.any():
            self._activity.ranges(evolve(recorded, args=args).take(np.flatnonzero(is_range)))
        if len(of_joined := np.flatnonzero(category.among(_RANGE_CATEGORIES) & (rank > 0))):
            mark_steps(self._out, recorded.take(of_joined))

    def _count_memory(self, chunk: Chunk, rows: Ints) -> None:
        args = chunk.args_of(rows)
        (kinds, _), (indices, _) = integers(args, "Device Type"), integers(args, "Device Id")
        owners = np.stack([kinds, indices, chunk.thread.indices[rows]], axis=1)
        for key, name in _MEMORY_TOTALS.items():
            total, stated = integers(args, key)
            for kind, index, thread in sorted(Coded.from_columns(*owners[stated].T).values):
                pid = chunk.thread.values[thread][0]
                if kind in (_CUDA, _HIP):
                    gpu = Device("GPU", index, scope=split_rank(pid)[0])
                    self.tracks.note_memory(gpu, is_rocm=kind == _HIP)
                    track: Track = device_counter(gpu, name, "bytes")
                else:
                    where = "CPU" if kind == _CPU else f"device {index} of type {kind}"
                    track = self._layout.of_process(pid, Counter(None, f"{name} ({where})", unit="bytes"))
                chosen = stated & (owners == (kind, index, thread)).all(axis=1)
                self._out.columns(
                    self._clock, track, "", chunk.begin[rows[chosen]], value=total[chosen].astype(float)
                )

    def finish(self, container: Container) -> Linked | None:
        """Record launches and rank, and decide tracks. None if this is no trace of PyTorch's."""
        if not self._recognised and _TELLING_KEYS.isdisjoint(container.keys):
            return None
        job = container.key("distributedInfo", dict)
        linked = self._activity.finish(
            world_size=_count(job.get("world_size")), group_sizes=_group_sizes(job)
        )
        if len(self._ranks) > 1:
            self._out.note("another tool joined ranks into this file, so their clocks are left as they are")
        else:
            self._out.identify(rank=rank_of(container))
        self.tracks.decide(container)
        return linked


def rank_of(container: Container) -> int | None:
    stated = container.key("distributedInfo", dict).get("rank")
    rank = None if stated is None else opaque_id(stated)
    return rank if isinstance(rank, int) and rank >= 0 else None


def _group_sizes(job: dict[str, Any]) -> list[int]:
    """0 for a group whose size is not given."""
    listed = job.get("pg_config")
    groups = [group for group in listed if isinstance(group, dict)] if isinstance(listed, list) else []
    return [_count(group.get("pg_size") or group.get("ranks")) for group in groups]


def _count(value: Any) -> int:
    count = len(value) if isinstance(value, list) else opaque_id(value)
    return count if isinstance(count, int) else 0
