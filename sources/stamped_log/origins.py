"""Who wrote a line and how grave it is, from its launcher's tags and its header."""

from typing import Any, NamedTuple

import numpy as np
from attrs import evolve

from tracemerge.timeline import Coded, Group, Process, Thread, Track, arrays
from tracemerge.timeline.arrays import Mask
from tracemerge.timeline.model.arguments import non_empty, only
from tracemerge.timeline.model.tracks import AnyTrack

from ..common.lines import text
from ..common.lines.batch import UNKNOWN, LineRecorder, Lines
from ..common.lines.log import Writer
from .headers import Grade, Headers, Tagged

_CATEGORIES = {
    "WARNING": "log.warning",
    **dict.fromkeys(("ERROR", "SEVERE", "CRITICAL", "FATAL", "PANIC"), "log.error"),
}
# Larger numbers are addresses, which Python's loggers print in place of the kernel's id.
_LARGEST_TID = 2**22


class Origins(NamedTuple):
    """How lines are to be drawn, but for their names and times."""

    tracks: Coded[AnyTrack]
    categories: Coded[str]
    sources: Coded[str]
    args: dict[str, Any]


def origins_of(headers: Headers, rows: Mask, is_used: Mask, track_name: str) -> Origins:
    """For some rows. Where a header is not used, only the tags before it count."""
    writers, fields = headers.writers.take(rows), headers.fields(rows, is_used)
    ranks = np.array([int(each.rank or each.mpi or UNKNOWN) for each in writers.values])[writers.indices]
    threads = np.array([each.thread for each in fields.values], np.int64)[fields.indices]
    sources = fields.map(lambda each: each.source)
    args = {
        "level": non_empty(fields.map(lambda each: each.level)),
        "rank": only(ranks, ranks != UNKNOWN),
        "thread": only(threads, threads != UNKNOWN),
        "source": non_empty(sources),
        "logger": non_empty(fields.map(lambda each: each.logger)),
    }
    workers = Coded.from_list([each.worker for each in fields.values]).take(fields.indices)
    tracks = Coded.from_columns(writers, workers, threads).map(lambda parts: _track(track_name, *parts))
    return Origins(tracks, fields.map(lambda each: _CATEGORIES.get(each.level, "log")), sources, args)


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
    headers = Headers.of(lines.shapes)
    origins = origins_of(headers, np.ones(len(lines), bool), headers.grade == Grade.MARKED, track_name)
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
