"""Where each line is drawn, and what kind of events it holds."""

import re
from collections import Counter
from enum import Enum, auto

from tracemerge.timeline import Device, Group, Process, Thread, Track
from tracemerge.timeline.model.tracks import AnyTrack

from ..gpu import stream_track
from .plane import Line, Plane

_DEVICE = re.compile(r"/device:([A-Za-z_]+):([0-9]{1,9})(?![0-9])[ :/]*(.*)")
_STREAM = re.compile(r"Stream #([0-9]+)")
_LAST_THREAD_ID = 2**22  # on Linux
_TPU_OPS = "XLA Ops"
# From the whole to its parts. Streams come before all of these.
_LEADING_LINES = ("Steps", "XLA Modules", _TPU_OPS, "Async XLA Ops")


class Content(Enum):
    HOST = auto()
    STREAM = auto()
    OPS = auto()
    """What a TPU executes."""
    OTHER = auto()
    """Such as lines that XLA derives from the streams, which repeat their time."""


def tracks_of(plane: Plane) -> dict[int, tuple[AnyTrack, Content]]:
    """By line id. Lines with one id are one timeline."""
    lines = {line.id: line for line in reversed(plane.lines)}
    if not plane.name.startswith("/device:"):
        return _threads(plane, [lines[number] for number in dict.fromkeys(line.id for line in plane.lines)])
    device = _device(plane)
    return {number: _on_device(device, line) for number, line in lines.items()}


def _device(plane: Plane) -> Device | Group:
    found = _DEVICE.fullmatch(plane.name)
    if not found:
        return Group(plane.name.removeprefix("/device:"))
    model = plane.facts.get("device_type_string") or plane.facts.get("gpu_device_name") or ""
    return Device(found[1], int(found[2]), str(model), scope=found[3])


def _on_device(device: Device | Group, line: Line) -> tuple[AnyTrack, Content]:
    if stream := _STREAM.match(line.name):
        return stream_track(device, stream[1]), Content.STREAM
    is_tpu = isinstance(device, Device) and device.kind == "TPU"
    order = _LEADING_LINES.index(line.name) if line.name in _LEADING_LINES else len(_LEADING_LINES)
    track = Track(device, line.name or f"Line {line.id}", order=1 + order)
    return track, Content.OPS if is_tpu and line.name == _TPU_OPS else Content.OTHER


def _threads(plane: Plane, lines: list[Line]) -> dict[int, tuple[AnyTrack, Content]]:
    pid, is_cpu = plane.facts.get("process_id"), plane.name.startswith("/host:CPU")
    process = Process(int(pid)) if is_cpu and isinstance(pid, int) and 0 < pid < 2**31 else None
    parent = process or Group("" if is_cpu else plane.name.removeprefix("/host:"))
    tracks: dict[int, tuple[AnyTrack, Content]] = {}
    seen: Counter[str] = Counter()
    for line in lines:
        name = line.name.removesuffix(f"/{line.id}")
        if is_cpu and 0 < line.id <= _LAST_THREAD_ID:
            tracks[line.id] = Thread(process, line.id, name), Content.HOST
            continue
        # Such an id is a hash, which says nothing to a reader and matches no other tool's thread.
        name = name or "Thread"
        seen[name] += 1
        tracks[line.id] = (
            Track(parent, name if seen[name] == 1 else f"{name} ({seen[name]})", key=line.id),
            Content.HOST,
        )
    return tracks
