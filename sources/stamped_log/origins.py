"""Who wrote a line and how grave it is, from its launcher's tags and its header."""

from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from attrs import evolve

from tracemerge.timeline import Coded, Group, Process, Thread, Track, arrays
from tracemerge.timeline.model.arguments import non_empty, only
from tracemerge.timeline.model.tracks import AnyTrack

from ..common.lines import text
from ..common.lines.batch import UNKNOWN, LineRecorder, Lines
from ..common.lines.log import Writer
from ..common.lines.text import Shapes
from . import grammar
from .headers import Fields, Grade, Headers

_CATEGORIES = {
    "WARNING": "log.warning",
    **dict.fromkeys(("ERROR", "SEVERE", "CRITICAL", "FATAL", "PANIC"), "log.error"),
}
# Larger numbers are addresses, which Python's loggers print in place of the kernel's id.
_LARGEST_TID = 2**22


class Tagged(NamedTuple):
    """What launchers put before a line. What they left out is empty."""

    container: str
    pod: str
    host: str
    task: str
    mpi: str
    role: str
    program: str
    pid: str
    address: str
    rank: str


class Tags(NamedTuple):
    rest: pa.StringArray
    writers: Coded[Tagged]
    """Equal writers have equal codes, however their tags are spaced."""

    @classmethod
    def of(cls, lines: pa.StringArray | Shapes) -> "Tags":
        tags = text.Captures(lines, f"^(?P<all>{grammar.TAGS})")
        written = Coded.from_arrow(tags.text("all"))
        parts = text.Captures(arrays.strings(written.values), f"^{grammar.TAGS}")
        columns = (parts.text(name).to_pylist() for name in Tagged._fields)
        each = Coded.from_list([Tagged(*row) for row in zip(*columns, strict=True)])
        return cls(tags.after("all"), Coded(each.values, each.indices[written.indices]))

    def first(self, count: int) -> "Tags":
        return Tags(self.rest[:count], Coded(self.writers.values, self.writers.indices[:count]))


class Origins(NamedTuple):
    """How lines are to be drawn, but for their names and times."""

    tracks: Coded[AnyTrack]
    categories: Coded[str]
    args: dict[str, Any]


def origins_of(writers: Coded[Tagged], fields: Coded[Fields], track_name: str) -> Origins:
    ranks = np.array([int(each.rank or each.mpi or UNKNOWN) for each in writers.values])[writers.indices]
    threads = np.array([each.thread for each in fields.values], np.int64)[fields.indices]
    args = {
        "level": non_empty(fields.map(lambda each: each.level)),
        "rank": only(ranks, ranks != UNKNOWN),
        "thread": only(threads, threads != UNKNOWN),
        "source": non_empty(fields.map(lambda each: each.source)),
        "logger": non_empty(fields.map(lambda each: each.logger)),
    }
    workers = Coded.from_list([each.worker for each in fields.values]).take(fields.indices)
    tracks = Coded.from_columns(writers, workers, threads).map(lambda parts: _track(track_name, *parts))
    return Origins(tracks, fields.map(lambda each: _CATEGORIES.get(each.level, "log")), args)


def _track(name: str, writer: Tagged, worker: str, thread: int) -> AnyTrack:
    """Ids join the host's processes and threads, unless the log may gather several machines' lines."""
    rank = writer.rank or writer.mpi
    task = [f"rank {rank}"] if rank else [writer.task and f"task {writer.task}", writer.role]
    label = " ".join(filter(None, (writer.container, writer.pod, writer.host, *task)))
    if writer.pid and (writer.address or label):
        label = " ".join(filter(None, (label, writer.address, writer.program, writer.pid)))
    process = Process(int(writer.pid), writer.program) if writer.pid and not label else None
    if not label and 0 < thread <= _LARGEST_TID:
        return Thread(process, thread)
    name = worker or (name if thread == UNKNOWN else f"Thread {thread}")
    return Track(process or (Track(Group(), label) if label else Group()), name)


# Lines that have no time of their own, or that a collector stamped


def draw_instants(
    lines: Lines, recorder: LineRecorder, writers: list[Writer], track_name: str, *, is_one_track: bool
) -> None:
    """One instant for each line. A header still gives rank, thread and level, but its time stays as text."""
    if not len(lines):
        return
    names, whole = text.titles(lines.text)
    tags, everything = Tags.of(lines.shapes), np.ones(len(lines), bool)
    headers = Headers.of(tags.rest)
    origins = origins_of(tags.writers, headers.fields(everything, headers.grade == Grade.MARKED), track_name)
    tracks = origins.tracks
    if is_one_track:
        tracks = Coded([Track(Group(), track_name)], np.zeros(len(lines), np.int32))
    elif (is_named := lines.column("writer") > 0).any():
        named = Coded.from_columns(np.maximum(lines.column("writer"), 0), lines.column("tid"))
        named_tracks = [writers[writer].track(tid, track_name) for writer, tid in named.values]
        indices = np.where(is_named, named.indices, len(named_tracks) + tracks.indices)
        tracks = Coded([*named_tracks, *tracks.values], indices).used()
    recorder.draw(lines, tracks, names, origins.categories, {**origins.args, "message": whole})


def spread_out(lines: Lines) -> Lines:
    """A viewer stacks instants of one time, so lines that share one are put a nanosecond apart."""
    return evolve(lines, time=lines.time + arrays.rows_since(arrays.run_starts(lines.time)))
