"""Reads one file. Names come after the events and the epoch comes last, so its outline is read first."""

import re
from collections import Counter

import numpy as np

from tracemerge.timeline import REALTIME, Clock, Coded, Device, Group, Kind, Process, Recorder, Thread, Track
from tracemerge.timeline.arrays import Ints, Mask, to_arrow
from tracemerge.timeline.coded import distinct
from tracemerge.timeline.model.tracks import AnyTrack
from tracemerge.timeline.wording import UNKNOWN, plural

from ..common.input import Input
from ..gpu import GpuActivity, Recorded, stream_track, xla
from ..gpu.xla import Content
from .plane import EventDecoder, Events, Line, Plane
from .walking import Walker

_FILE_CLOCK = Clock("profile", advice="this profiler wrote no start time; later versions of it do")
_CLOCK_OF_DAMAGED = Clock("profile", advice="the damage took the file's start time; copy the file again")
_EPOCH_TIMES = 10**18  # a line's timestamp from here up is Unix time, and below it counts from the start
_MOST_MESSAGES = 20
_PLANES, _ERRORS, _WARNINGS, _HOSTNAMES = 1, 2, 3, 4  # the fields of the file's one message, XSpace
_DEVICE = re.compile(r"/device:([A-Za-z_]+):([0-9]{1,9})(?![0-9])[ :/]*(.*)")
_LAST_THREAD_ID = 2**22  # on Linux
# From the whole to its parts. Streams come before all of these.
_LEADING_LINES = ("Steps", "XLA Modules", xla.OPS_LINE, "Async XLA Ops")


def read(file: Input, out: Recorder, host_by_name: str | None) -> None:
    planes, hosts, messages = list[Plane](), list[str](), list[str]()
    with file.unpacked_path().open("rb") as stream:
        walker = Walker(stream)
        for field in walker.top_fields(_PLANES):
            if field.holds(_PLANES):
                planes.append(Plane.read(walker, field))
            elif field.holds(_HOSTNAMES) and (host := walker.text(field)) and host not in hosts:
                hosts.append(host)
            elif field.holds(_ERRORS) or field.holds(_WARNINGS):
                messages.append(walker.text(field))
        _report_damage(file, walker, out)
        _Writer(walker, planes, out).write()
    # A worker that was profiled from afar is named by its address and port.
    out.identify(host=re.sub(r":[0-9]+$", "", hosts[0]) if hosts else host_by_name)
    if len(hosts) > 1:
        out.warn(f"it names {len(hosts)} hosts, and all of it is taken to be from {hosts[0]}")
    for message in messages[:_MOST_MESSAGES]:
        out.warn(f"the profiler reported: {' '.join(message.split())[:300]}")
    out.tally("further messages of the profiler", len(messages[_MOST_MESSAGES:]))


def _report_damage(file: Input, walker: Walker, out: Recorder) -> None:
    if not walker.breaks:
        return
    if "\ufffd".encode() in file.head[:64]:
        raise file.error("is an XPlane file that went through a conversion to UTF-8; copy it again as binary")
    if walker.is_cut:
        out.cut(f"the file is cut at byte {walker.size:,}")
    else:
        first = min(walker.breaks)
        out.damage(f"the file is damaged at byte {first:,}; what is whole before and after that is kept")


class _Writer:
    def __init__(self, walker: Walker, planes: list[Plane], out: Recorder) -> None:
        self._walker, self._planes, self._out = walker, [plane for plane in planes if plane.lines], out
        starts = (plane.facts.get("profile_start_time") for plane in reversed(planes))
        self._start = next((int(n) for n in starts if isinstance(n, int) and _EPOCH_TIMES <= n < 2**62), 0)
        has_epoch = any(line.timestamp_ns >= _EPOCH_TIMES for plane in planes for line in plane.lines)
        own_clock = _CLOCK_OF_DAMAGED if walker.breaks else _FILE_CLOCK
        self._clock = REALTIME if self._start or has_epoch else own_clock
        self._gpu, self._producers_and_consumers = GpuActivity(out, self._clock), out.spill()

    def write(self) -> None:
        for plane in self._planes:
            self._add_plane(plane)
        self._gpu.finish()
        for block in self._producers_and_consumers.grouped(lambda columns: columns[0]):
            self._link(*block)

    def _add_plane(self, plane: Plane) -> None:
        decode, tracks = EventDecoder(self._walker, plane), _tracks_of(plane)
        blocks = ((line, block) for line in plane.lines for block in line.blocks(self._walker))
        unnamed = 0
        for line, events in self._out.map_on_threads(lambda job: (job[0], decode(job[1])), blocks):
            self._add(events, line, *tracks[line.id], f"{plane.name}, line {line.name[:60]!r}")
            unnamed += int(events.name.among([UNKNOWN]).sum())
        if plane.stats.is_damaged:
            names = f"; the names of {plural(unnamed, 'event')} are lost" if unnamed else ""
            self._out.damage(f"the plane {plane.name[:60]!r} is not whole{names}")

    def _add(self, events: Events, line: Line, track: AnyTrack, content: Content, place: str) -> None:
        origin = line.timestamp_ns + (self._start if line.timestamp_ns < _EPOCH_TIMES else 0)
        kind = np.where(events.is_instant, Kind.INSTANT, Kind.SLICE)
        for reason, is_unusable in events.unusable.items():
            self._out.skip(reason, np.count_nonzero(is_unusable), place)
            kind[is_unusable] = Kind.VOID
        tracks = Coded([track], np.zeros(len(kind), np.int32))
        columns = tracks, events.name, events.begin + origin, events.end + origin
        usable = np.flatnonzero(kind != Kind.VOID)
        stats = xla.EventStats(events.args)
        category = xla.stream_categories(events.name, stats) if content is Content.STREAM else ""
        ids = self._out.columns(self._clock, *columns, kind=kind, category=category, args=events.args)
        if len(usable) < len(kind):
            stats = xla.EventStats(events.args.take(to_arrow(usable)))
        xla.hand_over(self._out, self._gpu, Recorded(ids, *columns).take(usable), stats, content)
        for is_consumer, type_key, id_key in ((False, "_pt", "_p"), (True, "_ct", "_c")):
            numbers, has_id = stats.integers(id_key)
            if has_id.any():
                types = stats.integers(type_key)[0]
                ends = numbers, types, np.full(len(usable), is_consumer), ids[usable]
                self._producers_and_consumers.add(*(column[has_id] for column in ends))

    def _link(self, ids: Ints, types: Ints, is_consumer: Mask, events: Ints) -> None:
        """Each consumer gets an arrow if just one producer has its type and its id."""
        _, group = distinct(ids, types)
        producer = np.zeros(len(group), np.int64)
        producer[group[~is_consumer]] = events[~is_consumer]
        counts = np.bincount(group, ~is_consumer)[group[is_consumer]]
        self._out.link(producer[group[is_consumer]][counts == 1], events[is_consumer][counts == 1])
        self._out.tally("consumers with no producer, which get no arrow", np.count_nonzero(counts == 0))
        self._out.tally("consumers with several producers, which get no arrow", np.count_nonzero(counts > 1))


def _tracks_of(plane: Plane) -> dict[int, tuple[AnyTrack, Content]]:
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
    content = Content.on_device(line.name, is_tpu=isinstance(device, Device) and device.kind == "TPU")
    if stream := xla.STREAM_LINE.match(line.name):
        return stream_track(device, stream[1]), content
    order = _LEADING_LINES.index(line.name) if line.name in _LEADING_LINES else len(_LEADING_LINES)
    return Track(device, line.name or f"Line {line.id}", order=1 + order), content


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
        title = name if seen[name] == 1 else f"{name} ({seen[name]})"
        tracks[line.id] = Track(parent, title, key=line.id), Content.HOST
    return tracks
