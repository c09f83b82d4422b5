"""Draws a job's output as events, on the tracks of those who wrote it.

A line that the program stamped itself begins a message, and lines with no time continue it. In a log with no
such stamps, each line is an instant.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from attrs import evolve

from tracemerge.timeline import Clock, Coded, Group, Process, Recorder, Thread, Track, arrays
from tracemerge.timeline.arrays import Ints, Mask
from tracemerge.timeline.coded import groups
from tracemerge.timeline.model.arguments import non_empty, only
from tracemerge.timeline.model.tracks import AnyTrack

from ..common.input import Input
from ..common.lines import text
from ..common.lines.batch import UNKNOWN, LineRecorder, Lines, Timing
from ..common.lines.log import SEVERAL_HOSTS, Writer
from . import grammar
from .calendar import Written
from .headers import Grade, Headers, Tagged, TimeFormat
from .times import NO_TIMES, Timed, Times

_MOST_LINES = 200
"""In one event. Output that goes on for longer is not one message."""
# A log's first stamps are judged together, and lines before the first of them wait for its time.
_GATHERED_LINES, _GATHERED_BYTES = 2**15, 2**23


class Messages:
    def __init__(
        self,
        file: Input,
        out: Recorder,
        track_name: str,
        untimed: Callable[[Lines], None],
        on_timed: Callable[[Lines, Clock, Ints], None],
    ) -> None:
        """`untimed` gets lines while the log has shown no time.

        `on_timed` hears of the lines that have their own, with their clock and the step of their last digit.
        """
        self._file, self._out, self._track_name = file, out, track_name
        self._untimed, self._on_timed = untimed, on_timed
        self._form = TimeFormat(file) if "time_format" in file.options else None
        self._held, self._first_stamp = Lines.none(), 0
        self._times: Times | None = None
        self._latest: tuple[int, int] | None = None
        self._hosts: set[str] = set()
        self._misfits, self._first_misfit = 0, ""

    def add(self, lines: Lines) -> None:
        """Takes lines that are not empty. The last message waits, as the next lines may continue it."""
        if not self._first_stamp and len(lines):
            is_stamped = Headers.of(lines.shapes, self._form).grade >= Grade.PLAIN
            self._first_stamp = int(lines.number[is_stamped.argmax()]) if is_stamped.any() else 0
        lines, self._held = self._held + lines, Lines.none()
        has_enough_stamps = (
            self._first_stamp and len(lines) and lines.number[-1] - self._first_stamp >= _GATHERED_LINES
        )
        if not self._times and not has_enough_stamps and lines.text.nbytes < _GATHERED_BYTES:
            self._held = lines
        elif len(lines):
            headers = Headers.of(lines.shapes, self._form)
            grades = headers.grade[-_MOST_LINES:]
            last = int(arrays.latest(grades >= max(grades.max(), Grade.PLAIN))[-1])
            lines, self._held = lines.split(len(lines) - len(grades) + (last if last >= 0 else len(grades)))
            if len(lines):
                self._read(lines, headers.first(len(lines)))

    def finish(self) -> None:
        if len(self._held):
            self._read(self._held, Headers.of(self._held.shapes, self._form))
        if not self._times:
            if form := self._file.options.get("time_format"):
                raise self._file.error(f"no line has a time like `time_format`, which is {form!r}")
            return
        self._times.finish()
        if self._misfits:
            self._out.note(
                "lines whose time does not fit the log's are kept as text:"
                f" {self._misfits:,}, first at {self._first_misfit}"
            )
        if len(self._hosts) > 1 and self._latest:
            self._out.note(SEVERAL_HOSTS)
            self._out.estimated(self._times.clocks[self._latest[1]], None)

    def _read(self, lines: Lines, headers: Headers) -> None:
        timed = self._own_times(lines, headers)
        if not self._times or not (self._latest or len(timed.rows)):
            self._untimed(lines)
            return
        is_timed, times, clocks = np.zeros(len(lines), bool), *np.zeros((2, len(lines)), np.int64)
        is_timed[timed.rows], times[timed.rows], clocks[timed.rows] = True, timed.time, timed.clock
        is_at_start = not self._latest
        time, clock = self._latest or (int(timed.time[0]), int(timed.clock[0]))
        lines = lines.timed(times, is_timed, Timing.MEASURED, time)
        lines = lines.having(clock=arrays.forward_filled(clocks, is_timed, clock))
        self._latest = int(lines.time[-1]), int(lines.column("clock")[-1])
        for own in groups(timed.clock) if len(timed.rows) else ():
            self._on_timed(lines[timed.rows[own]], self._times.clocks[timed.clock[own[0]]], timed.unit[own])
        # Ray gives the address only for processes on other machines.
        self._hosts |= {tag.host or tag.address for tag in headers.writers.values if tag.host or tag.pid}
        self._draw(lines, headers, is_timed, is_at_start)

    def _own_times(self, lines: Lines, headers: Headers) -> Timed:
        rows = np.flatnonzero(headers.grade > Grade.NONE)
        if not len(rows):
            return NO_TIMES
        written, grades = Written.of(text.pick(headers.stamps, rows)), headers.grade[rows]
        if not self._times:
            possible = grades[written.is_possible]
            # A few lines with doubtful times make no log.
            if not (possible >= Grade.PLAIN).any() and 2 * len(possible) < len(lines):
                return NO_TIMES
            self._times = Times(self._file, self._out, written.take(written.is_possible), possible)
        timed = self._times.of(written, grades)
        is_misfit = headers.grade >= Grade.PLAIN
        is_misfit[rows[timed.rows]] = False
        count, place = lines.count_and_place(is_misfit)
        self._misfits, self._first_misfit = self._misfits + count, self._first_misfit or place or ""
        return timed._replace(rows=rows[timed.rows])

    def _draw(self, lines: Lines, headers: Headers, is_timed: Mask, is_at_start: bool) -> None:
        assert self._times
        texts = pc.if_else(arrays.to_arrow(is_timed), headers.messages(), headers.rest)
        is_traceback = text.matches(lines.shapes, "Traceback")
        is_traceback[is_traceback] = text.matches(text.pick(texts, is_traceback), grammar.TRACEBACK)
        # A marked line whose time is of no use is still a message, and keeps that time as text.
        begins = _beginnings(is_timed | is_traceback | (headers.grade == Grade.MARKED), headers.writers)
        banner = _banner_length(begins, is_timed, is_traceback) if is_at_start else 0
        begins[:banner] = False

        origins = _origins_of(headers, begins, is_timed, self._track_name)
        names, whole = text.titles(text.pick(texts, begins))
        if (is_empty := text.lengths(names) == 0).any():
            whole_lines = text.titles(text.pick(headers.rest, begins))[0]
            others = pc.coalesce(non_empty(text.expanded(origins.sources)), whole_lines)
            names = pc.if_else(arrays.to_arrow(is_empty), others, names)
        categories = Coded(
            [*origins.categories.values, "log.error"],
            np.where(is_traceback[begins], len(origins.categories.values), origins.categories.indices),
        )
        args = {
            **origins.args,
            "message": whole,
            "continued": _continuations(texts[banner:], begins[banner:]),
        }
        if banner:
            only_first = np.where(np.arange(len(names)) == 0, 0, -1)
            args["banner"] = Coded(["\n".join(lines.text[:banner].to_pylist())], only_first)
        self._out.tally("lines with no time, kept in a message's arguments", np.count_nonzero(~begins))
        events = lines[begins]
        for index, clock in enumerate(self._times.clocks):
            if (own := events.column("clock") == index).any():
                LineRecorder(self._out, clock).draw(
                    events[own],
                    origins.tracks.take(own),
                    text.pick(names, own),
                    categories.take(own),
                    {
                        key: each.take(own) if isinstance(each, Coded) else text.pick(each, own)
                        for key, each in args.items()
                    },
                )


def _banner_length(begins: Mask, is_timed: Mask, is_traceback: Mask) -> int:
    """Lines before the first time have none to take, so they go with the first message."""
    length = int(is_timed.argmax())
    is_one_text = np.count_nonzero(begins[:length]) == 1 and not is_traceback[:length].any()
    return length if is_one_text else 0


def _beginnings(is_first: Mask, writers: Coded[Tagged]) -> Mask:
    """The lines that begin an event. Only the first line of a message need have its writer's tags."""
    is_tagged = writers.where(any)
    writer = writers.indices[np.maximum(arrays.latest(is_tagged | is_first), 0)]
    begins = is_first | arrays.run_starts(writer)
    since: Ints = arrays.rows_since(begins)
    return np.asarray(since % _MOST_LINES == 0)


def _continuations(texts: pa.StringArray, begins: Mask) -> pa.StringArray:
    """For each event, its further lines as one text, or null."""
    further = np.diff(np.flatnonzero(begins), append=len(begins)) - 1
    lists = arrays.lists(arrays.offsets_of(further), text.pick(texts, ~begins))
    return non_empty(pc.binary_join(lists, arrays.strings(["\n"])[0]))


# Who wrote a line and how grave it is


_CATEGORIES = {
    "WARNING": "log.warning",
    **dict.fromkeys(("ERROR", "SEVERE", "CRITICAL", "FATAL", "PANIC"), "log.error"),
}
# Larger numbers are addresses, which Python's loggers print in place of the kernel's id.
_LARGEST_TID = 2**22


class _Origins(NamedTuple):
    """How lines are to be drawn, but for their names and times."""

    tracks: Coded[AnyTrack]
    categories: Coded[str]
    sources: Coded[str]
    args: dict[str, Any]


def _origins_of(headers: Headers, rows: Mask, is_used: Mask, track_name: str) -> _Origins:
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
    return _Origins(tracks, fields.map(lambda each: _CATEGORIES.get(each.level, "log")), sources, args)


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
    origins = _origins_of(headers, np.ones(len(lines), bool), headers.grade == Grade.MARKED, track_name)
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
