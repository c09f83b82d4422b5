"""What PyTorch's profiler, Kineto, adds to the format: launches, waits, collectives, memory and ranks."""

import re
from typing import Any

import numpy as np
import pyarrow as pa
from attrs import evolve

from tracemerge.timeline import Clock, Coded, Counter, Device, Recorder, SliceRole, Track, arrays
from tracemerge.timeline.arrays import Ints, Mask
from tracemerge.timeline.model import arguments
from tracemerge.timeline.model.communication import is_part
from tracemerge.timeline.model.evidence import Direction

from ..gpu import Correlation, GpuActivity, Recorded
from ..gpu.collectives import Collective
from ..gpu.queues import device_counter
from ..gpu.recorded import integer_argument
from ..gpu.waits import SyncRecords
from .chunk import Chunk, opaque_id
from .container import Container
from .kineto_tracks import OVERHEAD_PID, KinetoTracks, on_device, split_rank
from .layout import Layout

# By category. Those with capitals are the spelling of 2021. Whatever else a device has is an annotation.
_ROLES = {
    **dict.fromkeys(("kernel", "Kernel", "mtia_ccp_events"), SliceRole.COMPUTE),
    **dict.fromkeys(("gpu_memcpy", "gpu_memset", "Memcpy", "Memset"), SliceRole.COPY),
    **dict.fromkeys(("cpu_op", "Operator"), SliceRole.OPERATOR),
    "cuda_sync": SliceRole.WAIT,
    "xpu_sync": SliceRole.SYNC,
    "user_annotation": SliceRole.RANGE,
    "python_function": SliceRole.FRAME,
}
_CALL_CATEGORY_ENDINGS = ("_runtime", "_driver", "Runtime")
# All of an MTIA's events have one category, and those with other names than these are its kernels.
_MTIA_ROLES = {
    "dma_request": SliceRole.COPY,
    "event_wait": SliceRole.WAIT,
    "event_record_and_wait": SliceRole.WAIT,
    "event_record": SliceRole.ANNOTATION,
}
# Only Kineto writes these.
_OWN_CATEGORIES = {"cpu_op", "cuda_runtime", "cuda_driver", "gpu_memcpy", "gpu_user_annotation"}
_OWN_KEYS = {"deviceProperties", "distributedInfo", "computeProperties"}
_TO_PAGEABLE = "Memcpy DtoH (Device -> Pageable)"
_MEMORY_TOTALS = {"Total Allocated": "Memory allocated", "Total Reserved": "Memory reserved"}
_CPU, _CUDA, _HIP = 0, 1, 6  # c10::DeviceType


def launch_flows(chunk: Chunk) -> Mask:
    """The flow events that `args.correlation` can replace. Unlike them, it covers graph launches."""
    old_spelling = chunk.category.among(("async",)) & chunk.name.among(("launch",))
    return chunk.category.among(("ac2g", "async_gpu", "async_cpu_to_gpu")) | old_spelling


def _role_of(category: str) -> SliceRole:
    is_call = category.endswith(_CALL_CATEGORY_ENDINGS)
    return SliceRole.CALL if is_call else _ROLES.get(category, SliceRole.UNSTATED)


def roles(chunk: Chunk, rows: Ints) -> Ints:
    """What these events are, as far as Kineto's categories say. `GpuActivity` refines some of them."""
    category = chunk.category.take(rows)
    found = np.array(category.map(_role_of).values, np.uint8)[category.indices]
    found[(found == SliceRole.UNSTATED) & on_device(chunk)[rows]] = SliceRole.ANNOTATION
    if len(own := np.flatnonzero(category.among(("mtia_ccp_events",)))):
        by_name = chunk.name.take(rows[own]).map(lambda name: _MTIA_ROLES.get(name, SliceRole.COMPUTE))
        found[own] = np.array(by_name.values, np.uint8)[by_name.indices]
    # ONNX Runtime has the category `Kernel` too, on the pid that Kineto keeps for its own overhead.
    is_foreign = chunk.thread.take(rows).where(lambda thread: thread[0] == OVERHEAD_PID)
    found[is_foreign & (found == SliceRole.COMPUTE)] = SliceRole.UNSTATED
    return found


class Kineto:
    def __init__(self, out: Recorder, clock: Clock, layout: Layout, gpu: GpuActivity) -> None:
        self._out, self._clock, self._layout, self._gpu = out, clock, layout, gpu
        self.tracks = KinetoTracks(out, layout)
        self._ranks = {"": 0}
        """A number for each rank that a tool has joined into this file, by its mark."""
        self._recognised = False

    def read(self, chunk: Chunk, rows: Ints, recorded: Recorded, args: pa.ListArray, role: Ints) -> None:
        """Takes the slices and instants that were just recorded, with their `roles`."""
        self._recognised |= not _OWN_CATEGORIES.isdisjoint(chunk.category.values)
        self.tracks.note_events(chunk, rows)
        if "[memory]" in chunk.name.values:
            self._count_memory(chunk, rows[chunk.name.among(("[memory]",))[rows]])
        if not role.any():
            return
        marks = [split_rank(pid)[0] for pid, _ in chunk.thread.values]
        ranks = np.array([self._ranks.setdefault(mark, len(self._ranks)) for mark in marks])
        rank, lasts = ranks[chunk.thread.indices[rows]], chunk.has_duration[rows]
        # A source counts as one rank, so the collectives of joined ranks would be taken for one series.
        is_matched = lasts & (rank == 0)
        is_range = (role == SliceRole.RANGE) | (role == SliceRole.OPERATOR)
        self._gpu.steps(recorded.take(is_range & lasts & ~is_matched))
        if ranges := recorded.take(own := np.flatnonzero(is_range & is_matched)):
            known = ranges.name.used().map(self._gpu.collective_of_range)
            self._gpu.ranges(ranges, _collectives(known, known.where(bool), args, own))
        is_call, is_device = role == SliceRole.CALL, on_device(chunk)[rows] & (role != SliceRole.UNSTATED)
        if is_call.any() or is_device.any():
            ids, is_known = integer_argument(args, "correlation")
            self._recognised |= bool((is_known & is_device).any())
            correlation = Correlation(ids, is_known, rank)
            self._gpu.calls(recorded.take(is_call), correlation.take(is_call))
            if len(own := np.flatnonzero(is_device)):
                # On a device the pid is its number, and the tid is the stream.
                events = evolve(recorded, stream=chunk.thread.take(rows)).take(own)
                own_args = args.take(arrays.to_arrow(own))
                self._read_device(events, correlation.take(own), own_args, role[own], is_matched[own])

    def _read_device(
        self, events: Recorded, correlation: Correlation, args: pa.ListArray, role: Ints, is_matched: Mask
    ) -> None:
        gpu, is_kernel = self._gpu, role == SliceRole.COMPUTE
        if kernels := events.take(own := np.flatnonzero(is_kernel & is_matched)):
            names = kernels.name.used()
            known, is_described = names.map(gpu.collective_of_kernel), np.zeros(len(events), bool)
            is_described[arguments.lookup(args, "Collective name")[0]] = True
            # PyTorch's own helper kernels inherit the arguments of the collective that they prepare.
            chosen = known.where(bool) | (
                is_described[own] & names.where(lambda name: "at::native" not in name)
            )
            gpu.kernels(kernels, correlation.take(own), _collectives(known, chosen, args, own))
        gpu.unmatched_kernels(events.take(is_kernel & ~is_matched), correlation.take(is_kernel & ~is_matched))
        others = events.take(~is_kernel)
        blocks = others.name.among((_TO_PAGEABLE,))
        gpu.work(others, correlation.take(~is_kernel), role[~is_kernel], blocks_caller=blocks)
        if events.stream and len(own := np.flatnonzero(role == SliceRole.WAIT)):
            pids, args = (
                events.stream.take(own).map(lambda thread: thread[0]),
                args.take(arrays.to_arrow(own)),
            )
            stream, awaited, record = (
                integer_argument(args, key)[0]
                for key in ("stream", "wait_on_stream", "wait_on_cuda_event_record_corr_id")
            )
            streams = Coded.from_columns(pids, stream), Coded.from_columns(pids, awaited)
            gpu.sync_records(SyncRecords(correlation.take(own), *streams, record))

    def _count_memory(self, chunk: Chunk, rows: Ints) -> None:
        args = chunk.args_of(rows)
        (kinds, _), (indices, _) = integer_argument(args, "Device Type"), integer_argument(args, "Device Id")
        owners = np.stack([kinds, indices, chunk.thread.indices[rows]], axis=1)
        for key, name in _MEMORY_TOTALS.items():
            total, stated = integer_argument(args, key)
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

    def finish(self, container: Container) -> bool:
        """States the rank and decides the tracks. Returns whether the trace is PyTorch's at all."""
        if not self._recognised and _OWN_KEYS.isdisjoint(container.keys):
            return False
        if len(self._ranks) > 1:
            self._out.note("another tool joined ranks into this file, so their clocks are left as they are")
        else:
            self._out.identify(rank=rank_of(container))
        self.tracks.decide(container)
        return True


def _collectives(
    by_name: Coded[Collective | None], is_chosen: Mask, args: pa.ListArray, rows: Ints
) -> Coded[Collective | None]:
    """Adds what their arguments say to the chosen events. `rows` are the places of all events in `args`."""
    if not is_chosen.any():
        return by_name
    stated = arguments.to_rows(args.take(arrays.to_arrow(rows[is_chosen])))
    found = list(map(_collective, by_name.take(is_chosen).to_list(), stated))
    return Coded([None, *found], np.where(is_chosen, np.cumsum(is_chosen), 0))


def _collective(by_name: Collective | None, args: dict[str, Any]) -> Collective:
    known = by_name or Collective("Generic", is_whole=False)
    if operation := args.get("Collective name"):
        known = known._replace(operation=str(operation), is_evidence=not is_part(known.operation))
    members = str(args.get("Process Group Ranks", ""))
    return known._replace(
        group=str(args["Process Group Name"]) if "Process Group Name" in args else None,
        members=members,
        is_pair=re.fullmatch(r"\[\d+, ?\d+\]", members) is not None,
        sequence=_natural(args.get("Seq")),
        peer=_natural(args.get("Dst Rank" if known.direction is Direction.SENDS else "Src Rank")),
        size=str(args.get("In msg nelems") or args.get("Input Dims") or ""),
    )


def _natural(value: Any) -> int | None:
    number = None if value is None else opaque_id(value)
    return number if isinstance(number, int) and 0 <= number <= arrays.INT64_MAX else None


def rank_of(container: Container) -> int | None:
    return _natural(container.key("distributedInfo", dict).get("rank"))


def job_sizes(container: Container) -> tuple[int, list[int]]:
    """The number of ranks in the job, and in each group of this rank. It is 0 where it is not given."""
    job = container.key("distributedInfo", dict)
    listed = job.get("pg_config")
    groups = [group for group in listed if isinstance(group, dict)] if isinstance(listed, list) else []
    return _count(job.get("world_size")), [
        _count(group.get("pg_size") or group.get("ranks")) for group in groups
    ]


def _count(value: Any) -> int:
    return len(value) if isinstance(value, list) else _natural(value) or 0
