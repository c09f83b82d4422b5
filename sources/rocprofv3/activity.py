"""Records rows of kernels, copies, allocations and calls. Columns are named as in rocprofv3's CSV files."""

import re
from collections.abc import Callable, Iterable
from enum import Enum
from pathlib import PurePath

import numpy as np

from tracemerge.timeline import BOOTTIME, Clock, Coded, Group, Kind, Process, Recorder, Role, Thread, Track
from tracemerge.timeline.arrays import Ints, Mask
from tracemerge.timeline.coded import distinct
from tracemerge.timeline.model.roles import SliceRole
from tracemerge.timeline.model.tracks import AnyTrack
from tracemerge.timeline.store.recording import Whereabouts

from ..common.input import Input
from ..common.rows import Rows
from ..gpu import Correlation, GpuActivity, Recorded, queue_track
from ..gpu.calls import marker_roles
from ..gpu.queues import copy_track
from ..gpu.recorded import ANY_THREAD
from .run import DISPATCHES, Agents

TIMES = ("Start_Timestamp", "End_Timestamp")
_MAY_COPY = re.compile("(hip|hsa).*(copy|memcpy|memset|prefetch|launch|module)", re.IGNORECASE)
_MARKER = re.compile("MARKER_CORE")


class Table(Enum):
    """A kind of row. The value has the columns that hold its category and its name."""

    KERNELS = ("Kind", "Kernel_Name")
    COPIES = ("Kind", "Direction")
    OPERATIONS = ("Kind", "Operation")
    CALLS = ("Domain", "Function")

    @property
    def columns(self) -> tuple[str, ...]:
        return (*self.value, *TIMES)


def count_unshown(what: str, count: int, out: Recorder) -> None:
    if count:
        out.tally(f"{what}, which are not shown", count)
        out.note(f"its {what} are not shown ({count:,})")


class Activity:
    """The rows of one run."""

    def __init__(self, out: Recorder, agents: Agents, run: str, machine: str = "") -> None:
        """`machine` is empty for the first host of a file, which is the source's own."""
        self._out, self._agents, self._run, self._machine = out, agents, run, machine
        advice = "give each host's own file as an input"
        self._clock = Clock(f"boottime of {machine}", advice=advice) if machine else BOOTTIME
        self._gpu = GpuActivity(out, self._clock)
        self._processes: dict[str, int] = {}
        self._threads: dict[tuple[str, int], int] = {}

    def read(self, table: Table, batches: Iterable[Rows], where: str) -> int:
        """Returns the number of rows."""
        count = 0
        for rows in batches:
            self._record(table, rows, where)
            count += rows.count
        return count

    def finish(self, file: Input) -> None:
        self._gpu.finish()
        if not self._machine:
            folder, run = str(PurePath(file.shown).parent), self._run or file.name
            self._out.locate(Whereabouts(folder, run, run.isdecimal(), self._threads, self._agents.serials))

    def _record(self, table: Table, rows: Rows, where: str) -> None:
        begin, end, usable = self._times(table, rows, where)
        kind = np.where((begin == end) & (table is Table.CALLS), Kind.INSTANT, Kind.SLICE)
        consumed = [*table.columns, "Guid", *(("Process_Id", "Thread_Id") if table is Table.CALLS else ())]
        shown = set(map(rows.spelling, consumed))
        tracks, names = self._tracks(table, rows), rows.distinct(table.value[1])
        kind, columns = np.where(usable, kind, Kind.VOID), (tracks, names, begin, end)
        category, args = rows.texts(table.value[0]), rows.arguments(without=shown)
        events = self._out.columns(self._clock, *columns, kind=kind, category=category, args=args)
        if table is Table.OPERATIONS:
            self._out.role(events, SliceRole.ANNOTATION)
        if table is not Table.OPERATIONS or rows.spelling("Thread_Id"):
            self._hand_over(table, rows, Recorded(events, *columns), np.flatnonzero(usable))
        if table is Table.KERNELS:
            dispatches, numbered = rows.integers("Dispatch_Id")
            keep = usable & numbered
            self._out.keyed(
                Role.OUTER,
                DISPATCHES,
                dispatches[keep].astype(np.int64),
                self._clock,
                begin[keep],
                end[keep],
                events=events[keep],
                tracks=tracks.take(keep),
                # The prefix of an export from rocpd is not that of the run.
                run="" if rows.spelling("Guid") else self._run,
            )

    def _times(self, table: Table, rows: Rows, where: str) -> tuple[Ints, Ints, Mask]:
        (begin, has_begin), (end, has_end) = map(rows.integers, TIMES)
        begin, end = begin.astype(np.int64), end.astype(np.int64)
        categories, names = map(rows.distinct, table.value)
        faults = {
            # A dispatch that never completed has zeros, and a row cut within its last time ends too early.
            "no usable time": ~(has_begin & has_end & (begin > 0) & (end >= begin)),
            "time that a spreadsheet has rounded": np.logical_or(*map(rows.is_rounded, TIMES)),
            "row with no name or kind, like a total": names.among({""}) & categories.where(_is_no_kind),
        }
        usable = np.ones(rows.count, bool)
        for reason, bad in faults.items():
            count, place = rows.count_and_place(usable & bad)
            self._out.skip(reason, count, f"{where}, {place}")
            usable &= ~bad
        return begin, end, usable

    def _hand_over(self, table: Table, rows: Rows, recorded: Recorded, usable: Ints) -> None:
        """Every run counts its ids from 1, and files of several runs can share a folder.

        So an equal id is not enough: the thread must agree too or, where a copy names none, the call must be
        one that copies.
        """
        (ids, is_known), (threads, is_named) = map(rows.integers, ("Correlation_Id", "Thread_Id"))
        kinds = rows.distinct(table.value[0])
        for row in distinct(kinds.indices, threads)[0].tolist():
            if thread := int(threads[row]):
                self._threads.setdefault((kinds.values[kinds.indices[row]], thread), int(recorded.begin[row]))
        guids = rows.distinct("Guid")
        processes = [self._processes.setdefault(guid, len(self._processes)) for guid in guids.values]
        threads = np.where(is_named, threads.astype(np.int64), ANY_THREAD)
        correlation = Correlation(ids, is_known & (ids > 0), np.take(processes, guids.indices), threads)
        recorded, correlation = recorded.take(usable), correlation.take(usable)
        match table:
            case Table.KERNELS:
                self._gpu.kernels(recorded, correlation)
            case Table.COPIES:
                self._gpu.work(recorded, correlation)
            case Table.OPERATIONS:
                self._gpu.work(recorded, correlation, SliceRole.ANNOTATION)
            case Table.CALLS:
                domains = kinds.take(usable)
                called = Coded.from_columns(domains, recorded.name)
                may_copy = called.where(lambda words: _MAY_COPY.match(" ".join(words)))
                self._gpu.calls(recorded, correlation, may_launch_unnamed=may_copy)
                # A marker has a correlation id like a call, but is a range of the program's own.
                markers = recorded.take(domains.where(_MARKER.match))
                self._out.role(markers.ids, marker_roles(markers.name))
                self._gpu.steps(markers.take(markers.end > markers.begin))

    def _tracks(self, table: Table, rows: Rows) -> Coded[AnyTrack]:
        ways: dict[Table, tuple[Callable[..., AnyTrack], tuple[str, ...]]] = {
            Table.KERNELS: (self._queue, ("Agent_Id", "Queue_Id")),
            Table.COPIES: (self._copies, ("Direction", "Source_Agent_Id", "Destination_Agent_Id")),
            Table.OPERATIONS: (self._operations, ("Kind", "Agent_Id")),
            Table.CALLS: (self._thread, ("Process_Id", "Thread_Id")),
        }
        track_of, columns = ways[table]
        return Coded.from_columns(*map(rows.distinct, columns)).map(lambda cells: track_of(*cells))

    def _queue(self, agent: str, queue: str) -> AnyTrack:
        # Each process numbers its own queues.
        return queue_track(self._agents.gpu(agent) or Group(), queue, key=self._run)

    def _copies(self, direction: str, source: str, destination: str) -> AnyTrack:
        words = direction.removeprefix("MEMORY_COPY_").replace("_", " ").lower()
        agent = {"device to host": source, "host to host": ""}.get(words, destination)
        return copy_track(self._agents.gpu(agent) or Group(), words)

    def _operations(self, kind: str, agent: str) -> AnyTrack:
        name = kind.replace("_", " ").capitalize() or "Operations"
        return Track(self._agents.gpu(agent) or Group(), name, order=2)

    def _thread(self, pid: str, tid: str) -> AnyTrack:
        process = Process(number, machine=self._machine) if (number := _id(pid)) else None
        # A range that starts on one thread and stops on another has thread 0.
        return Thread(process, number) if (number := _id(tid)) else Track(process or Group(), "Ranges")


def _is_no_kind(category: str) -> bool:
    """Every kind that rocprofv3 writes has an underscore, as in `KERNEL_DISPATCH`."""
    return "_" not in category


def _id(cell: str) -> int:
    digits = cell.removesuffix(".0")
    return int(digits) if digits.isdecimal() and len(digits) < 19 else 0
