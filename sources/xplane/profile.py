"""Reads one file. Names come after the events and the epoch comes last, so its outline is read first."""

import re
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from attrs import Factory, define

from tracemerge.timeline import (
    REALTIME,
    Clock,
    Coded,
    Device,
    Group,
    Kind,
    Process,
    Recorder,
    Thread,
    Track,
    arrays,
)
from tracemerge.timeline.arrays import Ints
from tracemerge.timeline.model.tracks import AnyTrack
from tracemerge.timeline.wire import wire
from tracemerge.timeline.wire.decoding import Spans
from tracemerge.timeline.wording import UNKNOWN, plural

from ..common.input import Input
from ..gpu import GpuActivity, Recorded, stream_track, xla
from ..gpu.recorded import integer_argument
from ..gpu.xla import Content
from .plane import EventDecoder, Events, Line, Plane
from .walking import PLANE_START, Field, Walker

_FILE_CLOCK = Clock("profile", advice="this profiler wrote no start time; later versions of it do")
_CLOCK_OF_DAMAGED = Clock("profile", advice="its start time is near its end, and is lost; copy it again")
_EPOCH_TIMES = 10**18  # a line's timestamp from here up is Unix time, and below it counts from the start
_MOST_MESSAGES = 20
_PLANES, _ERRORS, _WARNINGS, _HOSTNAMES = 1, 2, 3, 4  # the fields of the file's one message, XSpace
_DEVICE = re.compile(r"/device:([A-Za-z_]+):([0-9]{1,9})(?![0-9])[ :/]*(.*)")
_LAST_THREAD_ID = 2**22  # on Linux
# From the whole to its parts. Streams come before all of these.
_LEADING_LINES = ("Steps", "XLA Modules", xla.OPS_LINE, "Async XLA Ops")


@define
class _Outline:
    planes: list[Plane] = Factory(list)
    """Those with events."""
    start: int | None = None
    hosts: list[str] = Factory(list)
    messages: list[str] = Factory(list)


def read(file: Input, out: Recorder, host_by_name: str | None) -> None:
    with file.unpacked_path().open("rb") as stream:
        walker = Walker(stream)
        outline = _outline(walker)
        _report_damage(file, walker, out)
        _record(walker, outline, out)
    # A worker that was profiled from afar is named by its address and port.
    out.identify(host=re.sub(r":[0-9]+$", "", outline.hosts[0]) if outline.hosts else host_by_name)
    if len(outline.hosts) > 1:
        out.warn(f"it names {len(outline.hosts)} hosts, and all of it is taken to be from {outline.hosts[0]}")
    for message in outline.messages[:_MOST_MESSAGES]:
        out.warn(f"the profiler reported: {' '.join(message.split())[:300]}")
    out.tally("further messages of the profiler", len(outline.messages[_MOST_MESSAGES:]))


def _outline(walker: Walker) -> _Outline:
    outline = _Outline()
    for field in _top_fields(walker):
        if field.holds(_PLANES):
            _add_plane(outline, Plane.read(walker, field))
        elif field.holds(_HOSTNAMES) and (host := walker.text(field)) and host not in outline.hosts:
            outline.hosts.append(host)
        elif field.holds(_ERRORS) or field.holds(_WARNINGS):
            outline.messages.append(walker.text(field))
    return outline


def _top_fields(walker: Walker) -> Iterator[Field]:
    """After damage between planes, the next one is known by its name."""
    start: int | None = 0
    while start is not None:
        for field in walker.fields(Field(0, wire.DELIMITED, walker.size - start, walker.size), _PLANES):
            yield field
            start = field.end
        start = walker.find(PLANE_START, start + 1) if start < walker.size else None


def _add_plane(outline: _Outline, plane: Plane) -> None:
    if plane.lines:
        outline.planes.append(plane)
    start = plane.facts.get("profile_start_time")
    if isinstance(start, int) and _EPOCH_TIMES <= start < 2**62:
        outline.start = int(start)


def _report_damage(file: Input, walker: Walker, out: Recorder) -> None:
    if not walker.breaks:
        return
    if "\ufffd".encode() in file.head[:64]:
        raise file.error("is an XPlane file that went through a conversion to UTF-8; copy it again as binary")
    if walker.is_cut:
        out.cut(f"the file is cut at byte {walker.size:,}")
    else:
        out.damage(
            f"the file is damaged at byte {min(walker.breaks):,}; what is whole before and after that is kept"
        )


def _record(walker: Walker, outline: _Outline, out: Recorder) -> None:
    stamps = [line.timestamp_ns for plane in outline.planes for line in plane.lines]
    own_clock = _CLOCK_OF_DAMAGED if walker.breaks else _FILE_CLOCK
    clock = REALTIME if outline.start or max(stamps, default=0) >= _EPOCH_TIMES else own_clock
    writer = _Writer(out, clock, outline.start or 0)
    for plane in outline.planes:
        writer.add_plane(walker, plane)
    writer.finish()


class _Ends(NamedTuple):
    """Producers and consumers. Those with the same type and id belong together."""

    id: Ints
    type: Ints
    is_consumer: Ints
    event: Ints


class _Writer:
    def __init__(self, out: Recorder, clock: Clock, start: int) -> None:
        self._out, self._clock, self._start = out, clock, start
        self._gpu, self._ends = GpuActivity(out, clock), out.spill()

    def add_plane(self, walker: Walker, plane: Plane) -> None:
        decode, tracks = EventDecoder(walker, plane), _tracks_of(plane)
        blocks: Iterator[tuple[Line, Spans]] = (
            (line, b) for line in plane.lines for b in line.blocks(walker)
        )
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
        stats = usable_stats = events.args
        if len(usable) < len(kind):
            usable_stats = events.args.take(arrays.to_arrow(usable))
        category = xla.stream_categories(events.name, stats) if content is Content.STREAM else ""
        ids = self._out.columns(self._clock, *columns, kind=kind, category=category, args=events.args)
        xla.hand_over(self._out, self._gpu, Recorded(ids, *columns).take(usable), usable_stats, content)
        for is_consumer, (type_key, id_key) in enumerate((("_pt", "_p"), ("_ct", "_c"))):
            numbers, has_id = integer_argument(usable_stats, id_key)
            if has_id.any():
                types, sides = (
                    integer_argument(usable_stats, type_key)[0],
                    np.full(len(numbers), is_consumer, np.int8),
                )
                self._ends.add(*(column[has_id] for column in _Ends(numbers, types, sides, ids[usable])))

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
        tracks[line.id] = (
            Track(parent, name if seen[name] == 1 else f"{name} ({seen[name]})", key=line.id),
            Content.HOST,
        )
    return tracks
