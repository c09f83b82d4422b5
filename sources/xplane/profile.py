"""Reads one file. Names come after the events and the epoch comes last, so its outline is read first."""

import re
from collections.abc import Iterator

import numpy as np
from attrs import Factory, define

from tracemerge.timeline import REALTIME, Clock, Coded, Kind, Recorder, arrays
from tracemerge.timeline.model.tracks import AnyTrack
from tracemerge.timeline.wire import wire
from tracemerge.timeline.wire.decoding import Spans
from tracemerge.timeline.wording import UNKNOWN, plural

from ..common.input import Input
from ..gpu import Recorded
from .plane import EventDecoder, Events, Line, Plane
from .relations import Relations, stream_categories
from .schema import PLANE_START, Space
from .tracks import Content, tracks_of
from .walking import Field, Walker

_FILE_CLOCK = Clock("profile", advice="this profiler wrote no start time; later versions of it do")
_CLOCK_OF_DAMAGED = Clock("profile", advice="its start time is near its end, and is lost; copy it again")
_EPOCH_TIMES = 10**18  # a line's timestamp from here up is Unix time, and below it counts from the start
_MOST_MESSAGES = 20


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
        if field.holds(Space.PLANES):
            _add_plane(outline, Plane.read(walker, field))
        elif field.holds(Space.HOSTNAMES) and (host := walker.text(field)) and host not in outline.hosts:
            outline.hosts.append(host)
        elif field.holds(Space.ERRORS) or field.holds(Space.WARNINGS):
            outline.messages.append(walker.text(field))
    return outline


def _top_fields(walker: Walker) -> Iterator[Field]:
    """After damage between planes, the next one is known by its name."""
    start: int | None = 0
    while start is not None:
        for field in walker.fields(Field(0, wire.DELIMITED, walker.size - start, walker.size), Space.PLANES):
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


class _Writer:
    def __init__(self, out: Recorder, clock: Clock, start: int) -> None:
        self._out, self._clock, self._start = out, clock, start
        self._relations = Relations(out, clock)

    def add_plane(self, walker: Walker, plane: Plane) -> None:
        decode, tracks = EventDecoder(walker, plane), tracks_of(plane)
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

    def finish(self) -> None:
        self._relations.finish()

    def _add(self, events: Events, line: Line, track: AnyTrack, content: Content, place: str) -> None:
        origin = line.timestamp_ns + (self._start if line.timestamp_ns < _EPOCH_TIMES else 0)
        kind = np.where(events.is_instant, Kind.INSTANT, Kind.SLICE)
        for reason, is_unusable in events.unusable.items():
            self._out.skip(reason, np.count_nonzero(is_unusable), place)
            kind[is_unusable] = Kind.VOID
        tracks = Coded([track], np.zeros(len(kind), np.int32))
        columns = tracks, events.name, events.begin + origin, events.end + origin
        category = stream_categories(events.name) if content is Content.STREAM else ""
        ids = self._out.columns(self._clock, *columns, kind=kind, category=category, args=events.args)
        usable = np.flatnonzero(kind != Kind.VOID)
        args = events.args if len(usable) == len(kind) else events.args.take(arrays.to_arrow(usable))
        self._relations.add(Recorded(ids, *columns).take(usable), args, content)
