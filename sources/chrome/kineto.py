"""PyTorch's dialect, which its profiler Kineto writes.

`Kineto` hands launches, waits and collectives to `GpuActivity`, and reads memory totals and the rank.
`KinetoTracks` decides which rows belong to a device, to a thread or to the profiler itself.
"""

import collections
import re
from itertools import repeat
from typing import Any

import numpy as np
import pyarrow as pa
from attrs import evolve

from tracemerge.timeline import Clock, Coded, Counter, Device, Process, Recorder, SliceRole, Thread, Track
from tracemerge.timeline.arrays import Ints, Mask, to_arrow
from tracemerge.timeline.model import arguments
from tracemerge.timeline.model.tracks import AnyTrack

from ..gpu import Correlation, GpuActivity, Recorded, stream_track
from ..gpu.collectives import Collective
from ..gpu.queues import device_counter
from ..gpu.recorded import integer_argument
from .chunk import Chunk, Id, opaque_id
from .container import Container
from .kineto_collectives import MESSAGE_OPERATORS, described, job_of, message
from .layout import Layout, Spot

# By category. Those with capitals are the spelling of 2021. Whatever else a device has is an annotation.
_ROLES = {
    **dict.fromkeys(("kernel", "Kernel", "mtia_ccp_events"), SliceRole.COMPUTE),
    **dict.fromkeys(("gpu_memcpy", "gpu_memset", "Memcpy", "Memset"), SliceRole.COPY),
    **dict.fromkeys(("cpu_op", "Operator"), SliceRole.OPERATOR),
    "cuda_sync": SliceRole.WAIT,
    "xpu_sync": SliceRole.SYNC,
    "user_annotation": SliceRole.RANGE,
    "python_function": SliceRole.FRAME,
    **dict.fromkeys(("Trace", "overhead"), SliceRole.ANNOTATION),
    # Other producers have categories too: ONNX Runtime for its nodes, and viztracer for function calls.
    "Node": SliceRole.OPERATOR,
    **dict.fromkeys(("FEE", "fee"), SliceRole.FRAME),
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
_ROCM_KEYS = ("roctracer", "rocprofiler", "hip_")
_SYNC_ARGUMENTS = ("stream", "wait_on_stream", "wait_on_cuda_event_record_corr_id")
_TO_PAGEABLE = "Memcpy DtoH (Device -> Pageable)"
_MEMORY_TOTALS = {"Total Allocated": "Memory allocated", "Total Reserved": "Memory reserved"}
_CPU, _CUDA, _HIP = 0, 1, 6  # c10::DeviceType
# A pid does not tell a device from a process, but the category does. Capitals are the spelling of 2021.
_GPU_CATEGORIES = {"kernel", "gpu_memcpy", "gpu_memset", "gpu_user_annotation", "cuda_sync", "cuda_event"}
_GPU_CATEGORIES |= {"cuda_profiler_range", "hardware_counters", "xpu_scope_profiler"}
_GPU_CATEGORIES |= {"Kernel", "Memcpy", "Memset"}
_MTIA_CATEGORIES = {"mtia_ccp_events", "mtia_insight", "mtia_counters"}
_DEVICE_TITLE = re.compile(r"[A-Z]+ (\d{1,9})(?: Counters)?")
_COUNTERS_TITLE = re.compile(r"GPU \d{1,9} Counters")
_RANK_MARK = re.compile(r"\[[^\]]+\]|rank[ _-]?\d+", re.IGNORECASE)
_FIRST_SYNC_ROW = 1_000_000
_OVERHEAD_PID = -1


def launch_flows(chunk: Chunk) -> Mask:
    """The flow events of launches. Correlation ids replace them, since those also cover graph launches."""
    old_spelling = chunk.category.among(("async",)) & chunk.name.among(("launch",))
    return chunk.category.among(("ac2g", "async_gpu", "async_cpu_to_gpu")) | old_spelling


def _role_of(category: str) -> SliceRole:
    is_call = category.endswith(_CALL_CATEGORY_ENDINGS)
    return SliceRole.CALL if is_call else _ROLES.get(category, SliceRole.UNSTATED)


def roles(chunk: Chunk, rows: Ints) -> Ints:
    """What these events are, as far as their categories say. `GpuActivity` refines some of them."""
    category = chunk.category.take(rows)
    found = np.array(category.map(_role_of).values, np.uint8)[category.indices]
    found[(found == SliceRole.UNSTATED) & _on_device(chunk)[rows]] = SliceRole.ANNOTATION
    if len(own := np.flatnonzero(category.among(("mtia_ccp_events",)))):
        by_name = chunk.name.take(rows[own]).map(lambda name: _MTIA_ROLES.get(name, SliceRole.COMPUTE))
        found[own] = np.array(by_name.values, np.uint8)[by_name.indices]
    # ONNX Runtime has the category `Kernel` too, on the pid that Kineto keeps for its own overhead.
    is_foreign = chunk.thread.take(rows).where(lambda thread: thread[0] == _OVERHEAD_PID)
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
        marks = [_split_rank(pid)[0] for pid, _ in chunk.thread.values]
        ranks = np.array([self._ranks.setdefault(mark, len(self._ranks)) for mark in marks])
        rank, lasts = ranks[chunk.thread.indices[rows]], chunk.has_duration[rows]
        # A source counts as one rank, so the collectives of joined ranks would be taken for one series.
        is_matched = lasts & (rank == 0)
        is_range = (role == SliceRole.RANGE) | (role == SliceRole.OPERATOR)
        is_range &= lasts & recorded.name.where(_is_step_or_collective)
        if is_range.any():
            self._gpu.steps(recorded.take(is_range & ~is_matched))
            own = np.flatnonzero(is_range & is_matched)
            self._read_ranges(recorded.take(own), chunk.thread.take(rows[own]), args, own)
        is_call, is_device = role == SliceRole.CALL, _on_device(chunk)[rows] & (role != SliceRole.UNSTATED)
        if is_call.any() or is_device.any():
            ids, is_known = integer_argument(args, "correlation")
            self._recognised |= bool((is_known & is_device).any())
            correlation = Correlation(ids, is_known, rank)
            self._gpu.calls(recorded.take(is_call), correlation.take(is_call))
            if len(own := np.flatnonzero(is_device)):
                # On a device the pid is its number, and the tid is the stream.
                events = evolve(recorded, stream=chunk.thread.take(rows)).take(own)
                self._read_device(events, correlation.take(own), args, own, role[own], is_matched[own])

    def _read_ranges(
        self, ranges: Recorded, threads: Coded[tuple[Id, Id]], args: pa.ListArray, rows: Ints
    ) -> None:
        """`rows` are the places of these ranges in `args`."""
        known = ranges.name.used().map(self._gpu.collective_of_range)
        self._gpu.ranges(ranges, _collectives(known, known.where(bool), args, rows, threads))
        if len(own := np.flatnonzero(ranges.name.among(MESSAGE_OPERATORS))):
            stated = arguments.to_rows(args.take(to_arrow(rows[own])))
            messages = list(map(message, ranges.name.take(own).to_list(), stated))
            self._gpu.collectives.add_callers(ranges.take(own), Coded.from_list(messages))

    def _read_device(
        self,
        events: Recorded,
        correlation: Correlation,
        args: pa.ListArray,
        rows: Ints,
        role: Ints,
        is_matched: Mask,
    ) -> None:
        """`rows` are the places of these events in `args`."""
        gpu, is_kernel = self._gpu, role == SliceRole.COMPUTE
        if kernels := events.take(own := np.flatnonzero(is_kernel & is_matched)):
            names = kernels.name.used()
            known = names.map(gpu.collective_of_kernel)
            is_described = arguments.has_any(args, ("Collective name",))
            # PyTorch's own helper kernels inherit the arguments of the collective that they prepare.
            is_no_helper = names.where(lambda name: "at::native" not in name)
            chosen = known.where(bool) | (is_described[rows[own]] & is_no_helper)
            gpu.kernels(kernels, correlation.take(own), _collectives(known, chosen, args, rows[own]))
        gpu.unmatched_kernels(events.take(is_kernel & ~is_matched), correlation.take(is_kernel & ~is_matched))
        others = events.take(~is_kernel)
        blocks = others.name.among((_TO_PAGEABLE,))
        gpu.work(others, correlation.take(~is_kernel), role[~is_kernel], blocks_caller=blocks)
        if events.stream is not None and len(own := np.flatnonzero(role == SliceRole.WAIT)):
            device = events.stream.take(own).map(lambda stream: stream[0])
            stream, event_stream, record = (
                integer_argument(args, key)[0][rows[own]] for key in _SYNC_ARGUMENTS
            )
            streams = Coded.from_columns(device, stream), Coded.from_columns(device, event_stream)
            gpu.table.add_sync_records(correlation.take(own), *streams, record)

    def _count_memory(self, chunk: Chunk, rows: Ints) -> None:
        args = chunk.args_of(rows)
        (kinds, _), (indices, _) = integer_argument(args, "Device Type"), integer_argument(args, "Device Id")
        for key, name in _MEMORY_TOTALS.items():
            total, stated = integer_argument(args, key)
            owners = Coded.from_columns(kinds[stated], indices[stated], chunk.thread.take(rows[stated]))
            tracks = Coded([self.tracks.memory(name, *owner) for owner in owners.values], owners.indices)
            times = chunk.begin[rows[stated]]
            self._out.columns(self._clock, tracks, "", times, value=total[stated].astype(float))

    def finish(self, container: Container) -> bool:
        """States the rank and decides the tracks. Returns whether the trace is PyTorch's at all."""
        if not self._recognised and _OWN_KEYS.isdisjoint(container.keys):
            return False
        if len(self._ranks) > 1:
            self._out.note("another tool joined ranks into this file, so their clocks are left as they are")
        else:
            self._out.identify(rank=job_of(container).rank)
        self.tracks.decide(container)
        return True


def _is_step_or_collective(name: str) -> bool:
    return GpuActivity.is_step_or_collective(name) or name in MESSAGE_OPERATORS


def _collectives(
    by_name: Coded[Collective | None],
    is_chosen: Mask,
    args: pa.ListArray,
    rows: Ints,
    threads: Coded[tuple[Id, Id]] | None = None,
) -> Coded[Collective | None]:
    """Adds what their arguments say to the chosen events. `rows` are the places of all events in `args`."""
    if not is_chosen.any():
        return by_name
    stated = arguments.to_rows(args.take(to_arrow(rows[is_chosen])))
    tids = [tid for _, tid in threads.take(is_chosen).to_list()] if threads else repeat(None)
    found = list(map(described, by_name.take(is_chosen).to_list(), stated, tids))
    return Coded([None, *found], np.where(is_chosen, np.cumsum(is_chosen), 0))


def _on_device(chunk: Chunk) -> Mask:
    return chunk.category.among(_GPU_CATEGORIES | _MTIA_CATEGORIES)


def scopes(chunk: Chunk) -> Ints:
    """The character code of each event's `Spot.scope`."""
    on_host = np.where(chunk.category.among(("xpu_sync",)), ord("w"), ord("t"))
    return np.where(_on_device(chunk), ord("d"), on_host)


def _split_rank(pid: Id) -> tuple[str, Id]:
    """Tools that join ranks into one file mark the pids, like `[TP00] 100`. Returns the mark and the pid."""
    if isinstance(pid, str) and (mark := _RANK_MARK.search(pid)):
        return mark[0].strip("[]"), opaque_id(pid.replace(mark[0], "", 1).strip(" _-:/()"))
    return "", pid


class KinetoTracks:
    def __init__(self, out: Recorder, layout: Layout) -> None:
        self._out, self._layout = out, layout
        self._host_events: collections.Counter[Id] = collections.Counter()
        self._mtia_pids: set[Id] = set()
        self._counter_pids: set[Id] = set()
        self._with_memory: set[Device] = set()
        self._is_rocm = False

    def note_events(self, chunk: Chunk, rows: Ints) -> None:
        on_host = rows[~_on_device(chunk)[rows]]
        counts = np.bincount(chunk.thread.indices[on_host], minlength=len(chunk.thread.values))
        for (pid, _), count in zip(chunk.thread.values, counts.tolist(), strict=True):
            self._host_events[pid] += count
        self._mtia_pids |= _pids(chunk, rows[chunk.category.among(_MTIA_CATEGORIES)[rows]])

    def note_counters(self, chunk: Chunk, rows: Ints) -> None:
        # The CUPTI monitor gives its counters no category, and a pid like `GPU 0 Counters`.
        is_titled = chunk.thread.where(lambda at: isinstance(at[0], str) and _COUNTERS_TITLE.fullmatch(at[0]))
        self._counter_pids |= _pids(chunk, rows[(_on_device(chunk) | is_titled)[rows]])
        self._mtia_pids |= _pids(chunk, rows[chunk.category.among(_MTIA_CATEGORIES)[rows]])

    def memory(self, name: str, kind: int, index: int, thread: tuple[Id, Id]) -> AnyTrack:
        """The counter for a total of a `[memory]` event. `kind` and `index` name its device."""
        if kind not in (_CUDA, _HIP):
            where = "CPU" if kind == _CPU else f"device {index} of type {kind}"
            return self._layout.of_process(thread[0], Counter(None, f"{name} ({where})", unit="bytes"))
        self._with_memory.add(gpu := Device("GPU", index, scope=_split_rank(thread[0])[0]))
        self._is_rocm |= kind == _HIP
        return device_counter(gpu, name, "bytes")

    def decide(self, container: Container) -> None:
        layout = self._layout
        # Every process is labelled "CPU", which says nothing once devices have groups of their own.
        layout.process_labels = {pid: label for pid, label in layout.process_labels.items() if label != "CPU"}
        main_pids: dict[str, Id] = {}
        for pid, count in self._host_events.most_common():
            mark, own = _split_rank(pid)
            if count and isinstance(own, int) and own >= 0:
                main_pids.setdefault(mark, pid)
        streams = [spot for spot in layout.spots if self._is_stream(spot, main_pids)]
        devices = self._devices({spot.pid for spot in streams} | self._counter_pids, container)
        for spot in layout.spots:
            layout.tracks[spot] = self._host_track(spot, main_pids)
        for spot in streams:
            layout.tracks[spot] = self._stream(spot, devices[spot.pid])
        layout.homes |= {pid: devices[pid] for pid in self._counter_pids if pid not in main_pids.values()}

    def _is_stream(self, spot: Spot, main_pids: dict[str, Id]) -> bool:
        """Where we do not know the category, the row's name can still show that it is a stream."""
        is_named_so = self._layout.thread_names.get(spot[:2], "").startswith("stream ")
        return spot.scope == "d" or (spot.scope == "t" and is_named_so and spot.pid not in main_pids.values())

    def _host_track(self, spot: Spot, main_pids: dict[str, Id]) -> AnyTrack:
        layout, (mark, pid) = self._layout, _split_rank(spot.pid)
        if (main := main_pids.get(mark)) is not None:
            # Python threads that were started before the profiler may have pid 0.
            is_early = pid == 0 and spot.scope == "t" and Spot(main, spot.tid, "t") not in layout.spots
            if spot.scope == "w" or is_early:
                spot = Spot(main, spot.tid, "t")
            elif spot.scope == "g" or isinstance(pid, str) or pid < 0:
                title = "Profiler overhead" if pid == _OVERHEAD_PID else "Profiler"
                return Track(layout.process(main), title)
        track = layout.track(spot)
        if isinstance(track, Thread) and isinstance(track.process, Process):
            # The UI adds the tid itself.
            return evolve(track, name=re.sub(r"^thread -?\d+ \((.+)\)$", r"\1", track.name))
        return track

    def _stream(self, spot: Spot, device: Device) -> Track:
        """Kineto puts a stream's waits on a row of their own, whose tid is the stream's plus a million."""
        name = self._layout.thread_names.get(spot[:2], "(sync)")
        if isinstance(spot.tid, int) and spot.tid // _FIRST_SYNC_ROW == 1 and name.endswith("(sync)"):
            return stream_track(device, f"{spot.tid - _FIRST_SYNC_ROW} waits")
        return stream_track(device, str(spot.tid).removeprefix("stream ").strip())

    def _devices(self, pids: set[Id], container: Container) -> dict[Id, Device]:
        listed = _listed_gpus(container)
        devices = {pid: self._as_numbered(pid) for pid in sorted(pids, key=str)}
        if self._is_rocm or any(key.startswith(_ROCM_KEYS) for key in container.keys):
            renumbered = self._by_device_number(set(devices.values()), listed)
            devices = {pid: renumbered.get(device, device) for pid, device in devices.items()}
        for gpu in listed.values():
            self._out.declare(gpu)
        for pid, device in devices.items():
            if device.kind == "GPU" and (card := listed.get(device.index)):
                # A joined file lists the cards of only one of its ranks.
                devices[pid] = evolve(device, name=card.name) if device.scope else card
        return devices

    def _as_numbered(self, pid: Id) -> Device:
        mark, own = _split_rank(pid)
        titled = _DEVICE_TITLE.fullmatch(self._layout.process_labels.get(pid) or str(own))
        index = int(titled[1]) if titled else own if isinstance(own, int) else None
        return Device("MTIA" if pid in self._mtia_pids else "GPU", index, scope=mark)

    def _by_device_number(self, busy: set[Device], listed: dict[int | None, Device]) -> dict[Device, Device]:
        """Gives GPUs the numbers that the program used. ROCm's tracer also counts CPUs and hidden GPUs."""
        renumbered = {}
        for mark in sorted({device.scope for device in busy}):
            agents = sorted(each.index for each in busy if each.scope == mark and each.index is not None)
            numbers = sorted(each.index or 0 for each in self._with_memory if each.scope == mark)
            numbers = numbers or ([index or 0 for index in listed] if len(listed) == len(agents) else [])
            if len(numbers) == len(agents) and len(set(np.subtract(agents, numbers))) == 1:
                for agent, number in zip(agents, numbers, strict=True):
                    renumbered[Device("GPU", agent, scope=mark)] = Device("GPU", number, scope=mark)
            elif not set(agents) <= set(numbers):
                self._out.note(
                    "a GPU's number may be that of its ROCm agent, not the one that the program used; "
                    "`profile_memory=True` records both"
                )
        return renumbered


def _pids(chunk: Chunk, rows: Ints) -> set[Id]:
    return {pid for pid, _ in chunk.thread.take(rows).used().values}


def _listed_gpus(container: Container) -> dict[int | None, Device]:
    gpus: dict[int | None, Device] = {}
    for position, listed in enumerate(container.key("deviceProperties", list)):
        if isinstance(listed, dict) and isinstance(index := opaque_id(listed.get("id", position)), int):
            name, uuid = (str(listed.get(key) or "") for key in ("name", "uuid"))
            gpus[index] = Device("GPU", index, name, uuid=uuid, bus_id=_bus_id(listed))
    return gpus


def _bus_id(properties: dict[str, Any]) -> str:
    """CUDA and HIP give the parts of the address as numbers."""
    domain, bus, slot = parts = [properties.get(f"pci{part}ID") for part in ("Domain", "Bus", "Device")]
    return f"{domain:04x}:{bus:02x}:{slot:02x}.0" if all(isinstance(part, int) for part in parts) else ""
