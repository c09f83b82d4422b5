"""The driver's jobs and the firmware's commands, which `clocksync` pairs to tie the NPU to the host.

Where there is no firmware trace, the jobs themselves are drawn as the NPU's work.
"""

import re
from array import array
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from attrs import define, evolve, fields, frozen

from tracemerge.timeline import (
    MONOTONIC_RAW,
    Clock,
    Coded,
    Device,
    Group,
    Kind,
    Process,
    Recorder,
    SliceRole,
    Track,
    arrays,
)
from tracemerge.timeline.arrays import Ints, Mask
from tracemerge.timeline.model.facts import Fact
from tracemerge.timeline.model.jobs import NO_JOB, CommandClock, Commands, JobEvidence, JobWindows
from tracemerge.timeline.store.recorder import LOST_KEY
from tracemerge.timeline.table import Table

from .entries import Chunk, Meaning
from .pairs import Entries
from .records import LARGEST, NO_OP, NO_TIME, Job, Record

_ROUNDING_NS = 1000  # tracefs prints whole microseconds
# The firmware may stamp a command's end just after it has replied. AMD does not say which comes first.
_END_AFTER_REPLY_NS = 20_000
_MOST_FILLED_IN = 2**20
# The driver sends other messages, such as CONFIG_CU, without a job.
_SENT_FOR_A_JOB = ("EXEC", "SYNC_BO", "CONFIG_DEBUG_BUF")
_ONLY_JOBS = (
    "there is no firmware trace, so the driver's jobs are shown as the NPU's work; their times include"
    " sending the job, waiting for other contexts and receiving the reply"
)
_FROM_ENTRIES = {"epoch": "i4", "segment": "i4", "lifetime": "i4", "time": "u8", "end": "u8"}
_COMMAND = np.dtype([*_FROM_ENTRIES.items(), ("event", "i8")])
_READ = np.dtype([("epoch", "i4"), ("time", "u8"), ("read_at", "i8")])


@frozen(eq=False)
class _JobTable(Table):
    context: Ints
    seq: Ints
    run: Ints
    done: Ints
    sent: Ints
    timeout: Ints
    op: Ints


@define
class _Context:
    number: int
    seen: int = -1
    sent: int = -1
    done: int = -1
    """The last of its jobs of which anything was heard, that was sent, and that was done."""

    def is_over_before(self, job: Job) -> bool:
        """A process that gets the same slot again gets the same name, and counts from 0 again."""
        return (
            (job.run != NO_TIME and job.seq <= self.seen)
            or (job.sent != NO_TIME and job.seq <= self.sent)
            or (job.done != NO_TIME and job.seq < self.done)
        )


class Jobs:
    """When each job was sent to the NPU, and when the reply came."""

    def __init__(self, out: Recorder, clock: Clock = MONOTONIC_RAW) -> None:
        self._out, self._clock = out, clock
        self.are_recorded = False
        self.is_complete = True
        self._after_unreadable = False
        self._names: list[str] = []
        self._latest: dict[str, _Context] = {}
        """By name."""
        self._rows = array("q")

    def may_lack_some(self) -> None:
        """A record could not be read. That matters if commands follow, since their jobs come first."""
        self._after_unreadable = True

    def expect_commands(self) -> None:
        self.is_complete &= not self._after_unreadable

    def add(self, record: Record) -> None:
        self.are_recorded = True
        if record.lost:
            self.is_complete = False
            count = None if record.lost >= LARGEST else record.lost
            if record.read_at is None:
                self._out.lose(count)
            else:
                track = Track(Group(), "Discontinuities")
                self._out.loss(MONOTONIC_RAW, track, "tracepoints lost", record.read_at, None, count)
        for job in record.jobs or ():
            self.add_half(job)

    def add_half(self, job: Job) -> None:
        context = self._latest.get(job.context)
        if context is None or context.is_over_before(job):
            context = self._latest[job.context] = _Context(len(self._names))
            self._names.append(job.context)
        context.seen = max(context.seen, job.seq)
        context.sent = context.sent if job.sent == NO_TIME else job.seq
        context.done = context.done if job.done == NO_TIME else job.seq
        self._rows.extend((context.number, job.seq, job.run, job.done, job.sent, job.timeout, job.op))

    def finish_as_work(self, device: Device) -> None:
        """In place of `finish`, where the firmware recorded nothing."""
        if not self._rows:
            return
        self._out.note(_ONLY_JOBS)
        jobs = self._joined(is_evidence=False)
        submits = self._draw(jobs)
        begin, end, is_running = _running_times(jobs)
        # After a loss, a job with no reply may well be done.
        rows = np.flatnonzero((jobs.run != NO_TIME) & ((end != NO_TIME) | (is_running & self.is_complete)))
        jobs, begin, end = jobs.take(rows), begin[rows], end[rows]
        timed_out = jobs.timeout != NO_TIME
        work = self._out.columns(
            self._clock,
            Coded(self._names, jobs.context).map(lambda name: _context_track(device, name)),
            Coded.from_integers(jobs.op).map(lambda op: "job" if op == NO_OP else f"job op={op}"),
            begin,
            end,
            kind=np.where(end == NO_TIME, Kind.UNFINISHED, Kind.SLICE),
            category="amdxdna",
            args={"seq": jobs.seq, "error": Coded(["timed out"], np.where(timed_out, 0, -1))},
        )
        self._out.device_work(work)
        self._out.facts(work, Fact.COMMAND.of(np.zeros_like(work)))
        self._out.failures(work[timed_out], "error")
        self._out.link(submits[rows], work)
        # A job that was recorded in part is missing only after a loss. Otherwise it was never sent by itself.
        missing = np.diff(jobs.seq) - (np.diff(rows) if self.is_complete else 1)
        track = Track(device, "Discontinuities", order=-1)
        for row in np.flatnonzero((missing > 0) & (np.diff(jobs.context) == 0)).tolist():
            count, span = int(missing[row]), sorted((int(end[row]), int(begin[row + 1])))
            # A loss that the kernel has stated is counted already.
            lost = count if self.is_complete else 0
            self._out.loss(self._clock, track, "missing jobs", span[0], span[1], lost, args={LOST_KEY: count})

    def finish(self) -> JobWindows:
        """Records the jobs as events, and returns the window of each."""
        jobs = self._joined(is_evidence=True)
        events = self._draw(jobs)
        follows = ~arrays.run_starts(jobs.context)
        is_complete = self.is_complete and not (follows & (np.diff(jobs.seq, prepend=0) > 1)).any()
        if is_complete:
            # A job with no reply, though a later one has had its own, failed before it was sent.
            last_done = np.full(len(self._names), -1)
            np.maximum.at(last_done, jobs.context, np.where(jobs.done == NO_TIME, -1, jobs.seq))
            sent = (jobs.done != NO_TIME) | (jobs.seq > last_done[jobs.context])
            jobs, events = jobs.take(sent), events[sent]
            holes = np.zeros(len(events), np.int64)
        else:
            holes = np.where(follows, np.diff(jobs.seq, prepend=0) - 1, 0)
        return self._windows(jobs, events, holes, is_complete)

    def _joined(self, *, is_evidence: bool) -> _JobTable:
        """A row for each job, from one for each of its halves. As evidence, only `run` says when it began."""
        halves = _JobTable(*np.array(self._rows, np.int64).reshape(-1, len(fields(_JobTable))).T)
        halves = halves.take(np.lexsort((halves.seq, halves.context)))
        starts = np.flatnonzero(arrays.run_starts(halves.context, halves.seq))
        jobs = _JobTable(*(np.maximum.reduceat(column, starts) for column in halves.columns.values()))
        if not is_evidence:
            # A quick reply may be heard before the driver has said that it sent the job.
            sent = np.where(jobs.done == NO_TIME, jobs.sent, np.minimum(jobs.sent, jobs.done))
            jobs = evolve(jobs, run=np.where(jobs.run == NO_TIME, sent, jobs.run))
        is_sound = np.where(jobs.done == NO_TIME, jobs.run != NO_TIME, jobs.run <= jobs.done)
        self._out.skip("job with no time, or done before it ran", np.count_nonzero(~is_sound))
        self.is_complete &= bool(is_sound.all())
        return jobs.take(is_sound)

    def _draw(self, jobs: _JobTable) -> Ints:
        is_whole = (jobs.run != NO_TIME) & (jobs.done != NO_TIME)
        end = np.maximum(jobs.run, jobs.done)
        return self._out.columns(
            self._clock,
            Coded(self._names, jobs.context).map(_track),
            Coded(["NPU job (incomplete)", "NPU job"], is_whole.astype(np.int32)),
            np.where(is_whole, jobs.run, end),
            end,
            kind=np.where(is_whole, Kind.SLICE, Kind.INSTANT),
            category="amdxdna",
            args={"seq": jobs.seq},
            role=SliceRole.CALL,
        )

    def _windows(self, jobs: _JobTable, events: Ints, holes: Ints, is_complete: bool) -> JobWindows:
        """`holes` are the numbers of unrecorded jobs before each. A huge one splits its context."""
        is_split = holes > _MOST_FILLED_IN // max(int(np.count_nonzero(holes)), 1)
        rows = np.cumsum(np.where(is_split, 0, holes) + 1) - 1
        size = int(rows.max(initial=-1)) + 1
        starts = rows[arrays.run_starts(jobs.context) | is_split]
        lengths = np.diff(starts, append=size)
        origin = int(np.maximum(jobs.run, jobs.done)[:1].sum())
        opens, closes = np.full(size + 1, -np.inf), np.full(size + 1, np.inf)
        opens[rows] = np.where(jobs.run == NO_TIME, -np.inf, jobs.run - origin - _ROUNDING_NS)
        closes[rows] = np.where(
            jobs.done == NO_TIME, np.inf, jobs.done - origin + _ROUNDING_NS + _END_AFTER_REPLY_NS
        )
        slices, pids = np.full(size + 1, NO_JOB), np.zeros(size + 1, np.int64)
        slices[rows] = events
        pids[rows] = np.array([_pid(name) for name in self._names], np.int64)[jobs.context]
        first, stop = np.repeat(starts, lengths), np.repeat(starts + lengths, lengths)
        return JobWindows(MONOTONIC_RAW, opens, closes, origin, first, stop, slices, pids, is_complete)


def _running_times(jobs: _JobTable) -> tuple[Ints, Ints, Mask]:
    """Each job's begin, its end or `NO_TIME`, and whether it is the first that its context still owes.

    A context runs its jobs in order, so a job that was sent early begins when the one before has ended.
    """
    end = np.where(jobs.done == NO_TIME, jobs.timeout, jobs.done)
    has_end, rows = end != NO_TIME, np.arange(len(end))
    earlier = arrays.latest_before(has_end)
    free_at = np.where((earlier >= 0) & (jobs.context[earlier] == jobs.context), end[earlier], NO_TIME)
    begin = np.maximum(jobs.run, np.where(has_end, np.minimum(free_at, end), free_at))
    last_ended = np.full(int(jobs.context.max(initial=0)) + 1, -1)
    np.maximum.at(last_ended, jobs.context[has_end], rows[has_end])
    is_owed = rows > last_ended[jobs.context]
    return begin, end, is_owed & arrays.run_starts(jobs.context, is_owed)


def _pid(context: str) -> int:
    """From a name like `hwctx.4242.5`; 0 if it holds none."""
    found = re.fullmatch(r"[a-z]+\.([0-9]{1,9})\.[0-9]+", context)
    return int(found[1]) if found else 0


def _track(context: str) -> Track:
    return Track(Process(pid) if (pid := _pid(context)) else Group(), f"NPU jobs of {context}")


def _context_track(device: Device, context: str) -> Track:
    pid = _pid(context)
    return Track(device, f"Context {context.rpartition('.')[2]} · pid {pid}" if pid else f"Context {context}")


class CommandLog:
    """Collects the commands, and the times at which the host read the ring."""

    def __init__(self, jobs: Jobs, out: Recorder, clocks: Sequence[Clock]) -> None:
        self._jobs, self._out, self._clocks = jobs, out, clocks
        self._commands, self._reads = [np.empty(0, _COMMAND)], [np.empty(0, _READ)]

    def add_reads(self, chunk: Chunk, epoch: Ints) -> None:
        """The last entry of each read was written before that read returned, whatever its job."""
        if chunk.read_at is not None:
            is_last = np.roll(arrays.run_starts(chunk.read_at, epoch), -1) & (chunk.read_at != NO_TIME)
            self._reads.append(np.rec.fromarrays([epoch, chunk.time, chunk.read_at], _READ)[is_last])

    def add_commands(self, entries: Entries, rows: Ints, events: Ints) -> None:
        """`rows` were drawn as `events`."""
        if self._jobs.are_recorded:
            is_command = np.array([_is_command(each) for each in entries.meanings], bool)[entries.code[rows]]
            columns = [getattr(entries, name)[rows] for name in _FROM_ENTRIES]
            self._commands.append(np.rec.fromarrays([*columns, events], _COMMAND)[is_command])

    def finish(self, tracks: Mapping[int, Sequence[Track]]) -> None:
        """`tracks` are those of each lifetime of a context."""
        all_reads = np.concatenate(self._reads)
        reads = {int(part["epoch"][0]): part for part in _split(all_reads, "epoch")}
        for epoch, part in reads.items():
            self._out.bounds(self._clocks[epoch], part["time"], MONOTONIC_RAW, part["read_at"])
        if not self._jobs.are_recorded:
            return
        clocks = []
        for commands in _split(np.concatenate(self._commands), "epoch"):
            epoch, in_order = int(commands["epoch"][0]), commands[np.argsort(commands["time"], kind="stable")]
            series = [
                Commands(part["time"], part["end"], part["event"], tracks[int(part["lifetime"][0])])
                for part in _split(in_order, "lifetime", "segment")
            ]
            read = reads.get(epoch, all_reads[:0])
            clocks.append(CommandClock(self._clocks[epoch], series, read["time"], read["read_at"]))
        self._out.unpaired_jobs.append(JobEvidence(self._jobs.finish(), clocks))


def _is_command(meaning: Meaning) -> bool:
    return meaning.begins_command and meaning.name.startswith(_SENT_FOR_A_JOB)


def _split(table: Any, *names: str) -> list[Any]:
    """The rows that agree in these columns, each part in its former order."""
    table = table[np.lexsort([table[name] for name in names])]
    return np.split(table, np.flatnonzero(arrays.run_starts(*(table[name] for name in names))))[1:]
