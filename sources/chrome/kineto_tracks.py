"""Which rows of a PyTorch trace belong to a device, to a thread or to the profiler itself."""

import re
from collections import Counter
from typing import Any

import numpy as np
from attrs import evolve

from tracemerge.timeline import Device, Process, Recorder, Thread, Track
from tracemerge.timeline.arrays import Ints, Mask
from tracemerge.timeline.model.tracks import AnyTrack

from ..gpu import stream_track
from .chunk import Chunk, Id, opaque_id
from .container import Container
from .layout import Layout, Spot

# A pid does not tell a device from a process, but the category does. Capitals are the spelling of 2021.
_GPU_CATEGORIES = {"kernel", "gpu_memcpy", "gpu_memset", "gpu_user_annotation", "cuda_sync", "cuda_event"}
_GPU_CATEGORIES |= {"cuda_profiler_range", "hardware_counters", "xpu_scope_profiler"}
_GPU_CATEGORIES |= {"Kernel", "Memcpy", "Memset"}
_MTIA_CATEGORIES = {"mtia_ccp_events", "mtia_insight", "mtia_counters"}
_DEVICE_TITLE = re.compile(r"[A-Z]+ (\d{1,9})(?: Counters)?")
_RANK_MARK = re.compile(r"\[[^\]]+\]|rank[ _-]?\d+", re.IGNORECASE)
_FIRST_SYNC_ROW = 1_000_000
OVERHEAD_PID = -1


def on_device(chunk: Chunk) -> Mask:
    return chunk.category.among(_GPU_CATEGORIES | _MTIA_CATEGORIES)


def scopes(chunk: Chunk) -> Ints:
    """The character code of each event's `Spot.scope`."""
    on_host = np.where(chunk.category.among(("xpu_sync",)), ord("w"), ord("t"))
    return np.where(on_device(chunk), ord("d"), on_host)


def split_rank(pid: Id) -> tuple[str, Id]:
    """Tools that join ranks into one file mark the pids, like `[TP00] 100`. Returns the mark and the pid."""
    if isinstance(pid, str) and (mark := _RANK_MARK.search(pid)):
        return mark[0].strip("[]"), opaque_id(pid.replace(mark[0], "", 1).strip(" _-:/()"))
    return "", pid


class KinetoTracks:
    def __init__(self, out: Recorder, layout: Layout) -> None:
        self._out, self._layout = out, layout
        self._host_events: Counter[Id] = Counter()
        self._mtia_pids: set[Id] = set()
        self._counter_pids: set[Id] = set()
        self._with_memory: set[Device] = set()
        self._is_rocm = False

    def note_events(self, chunk: Chunk, rows: Ints) -> None:
        on_host = rows[~on_device(chunk)[rows]]
        counts = np.bincount(chunk.thread.indices[on_host], minlength=len(chunk.thread.values))
        for (pid, _), count in zip(chunk.thread.values, counts.tolist(), strict=True):
            self._host_events[pid] += count
        self._mtia_pids |= _pids(chunk, rows[chunk.category.among(_MTIA_CATEGORIES)[rows]])

    def note_counters(self, chunk: Chunk, rows: Ints) -> None:
        self._counter_pids |= _pids(chunk, rows[on_device(chunk)[rows]])
        self._mtia_pids |= _pids(chunk, rows[chunk.category.among(_MTIA_CATEGORIES)[rows]])

    def note_memory(self, gpu: Device, is_rocm: bool) -> None:
        self._with_memory.add(gpu)
        self._is_rocm |= is_rocm

    def decide(self, container: Container) -> None:
        layout = self._layout
        # Every process is labelled "CPU", which says nothing once devices have groups of their own.
        layout.process_labels = {pid: label for pid, label in layout.process_labels.items() if label != "CPU"}
        main_pids: dict[str, Id] = {}
        for pid, count in self._host_events.most_common():
            mark, own = split_rank(pid)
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
        """A category that we do not know can still be told by the name of its row."""
        is_named_so = self._layout.thread_names.get(spot[:2], "").startswith("stream ")
        return spot.scope == "d" or (spot.scope == "t" and is_named_so and spot.pid not in main_pids.values())

    def _host_track(self, spot: Spot, main_pids: dict[str, Id]) -> AnyTrack:
        layout, (mark, pid) = self._layout, split_rank(spot.pid)
        if (main := main_pids.get(mark)) is not None:
            # Python threads that were started before the profiler may have pid 0.
            if spot.scope == "w" or (
                pid == 0 and spot.scope == "t" and Spot(main, spot.tid, "t") not in layout.spots
            ):
                spot = Spot(main, spot.tid, "t")
            elif spot.scope == "g" or isinstance(pid, str) or pid < 0:
                return Track(layout.process(main), "Profiler overhead" if pid == OVERHEAD_PID else "Profiler")
        track = layout.track(spot)
        if isinstance(track, Thread) and isinstance(track.process, Process):
            # The UI adds the tid itself.
            return evolve(track, name=re.sub(r"^thread -?\d+ \((.+)\)$", r"\1", track.name))
        return track

    def _stream(self, spot: Spot, device: Device) -> Track:
        """A stream's waits have a row of their own, a million further on."""
        name = self._layout.thread_names.get(spot[:2], "(sync)")
        if isinstance(spot.tid, int) and spot.tid // _FIRST_SYNC_ROW == 1 and name.endswith("(sync)"):
            return stream_track(device, f"{spot.tid - _FIRST_SYNC_ROW} waits")
        return stream_track(device, str(spot.tid).removeprefix("stream ").strip())

    def _devices(self, pids: set[Id], container: Container) -> dict[Id, Device]:
        listed = _listed_gpus(container)
        devices = {pid: self._as_numbered(pid) for pid in sorted(pids, key=str)}
        if self._is_rocm or any(
            key.startswith(("roctracer", "rocprofiler", "hip_")) for key in container.keys
        ):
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
        mark, own = split_rank(pid)
        titled = _DEVICE_TITLE.fullmatch(self._layout.process_labels.get(pid) or str(own))
        index = int(titled[1]) if titled else own if isinstance(own, int) else None
        return Device("MTIA" if pid in self._mtia_pids else "GPU", index, scope=mark)

    def _by_device_number(self, busy: set[Device], listed: dict[int | None, Device]) -> dict[Device, Device]:
        """ROCm's tracer numbers a GPU by its agent, among CPUs and hidden GPUs. All else counts as HIP."""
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
