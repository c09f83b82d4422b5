"""Ties each epoch to the host through the driver's jobs, as far as `job_proof` can prove whose they are."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

from tracemerge.timeline import MONOTONIC_RAW, Clock, Recorder, arrays
from tracemerge.timeline.arrays import Floats, Ints
from tracemerge.timeline.model.clocks import NANOSECONDS_PER_SECOND
from tracemerge.timeline.wording import plural

from .chunk import Chunk
from .contexts import Contexts
from .job_proof import Commands, Doubt, Limits, prove
from .jobs import NO_JOB, Jobs, Windows
from .meaning import Half, Meaning
from .pairs import Entries
from .records import NO_TIME

# The driver sends other messages, such as CONFIG_CU, without a job.
_SENT_FOR_A_JOB = ("EXEC", "SYNC_BO", "CONFIG_DEBUG_BUF")
_FROM_ENTRIES = {"epoch": "i4", "segment": "i4", "lifetime": "i4", "time": "u8", "end": "u8"}
_COMMAND = np.dtype([*_FROM_ENTRIES.items(), ("event", "i8")])
_READ = np.dtype([("epoch", "i4"), ("time", "u8"), ("read_at", "i8")])
_TRIED_ALONE = 16


class JobPairing:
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

    def finish(self, contexts: Contexts) -> None:
        all_reads = np.concatenate(self._reads)
        reads = {int(part["epoch"][0]): part for part in _split(all_reads, "epoch")}
        for number, part in reads.items():
            self._out.bounds(self._clocks[number], part["time"], MONOTONIC_RAW, part["read_at"])
        if not self._jobs.are_recorded:
            return
        windows, doubts = self._jobs.finish(), Counter[Doubt]()
        pids: dict[int, set[int]] = {}
        for commands in _split(np.concatenate(self._commands), "epoch"):
            number = int(commands["epoch"][0])
            epoch = _Epoch(self._clocks[number], commands, reads.get(number, all_reads[:0]), windows)
            proved = False
            for series, verdict in zip(epoch.series, epoch.verdicts(), strict=True):
                if isinstance(verdict, Doubt):
                    doubts[verdict] += len(series)
                else:
                    proved = True
                    self._state(epoch.clock, series, verdict, windows)
                    pids.setdefault(int(series["lifetime"][0]), set()).add(int(windows.pids[verdict].max()))
            if not proved:
                self._out.warn(
                    f"no command of the clock {epoch.clock.name} is paired with its job, so its error has no"
                    " bound; record a longer run, from the application's start"
                )
        for lifetime, (pid, *others) in pids.items():
            if pid and not others:
                contexts.name_process(lifetime, pid, self._out)
        for doubt, count in doubts.items():
            self._out.note(f"{plural(count, 'command')} not paired with the driver's jobs: {doubt.value}")

    def _state(self, clock: Clock, series: Any, jobs: Ints, windows: Windows) -> None:
        opens, closes, causes = windows.opens[jobs], windows.closes[jobs], windows.events[jobs]
        has_run, is_done, is_drawn = np.isfinite(opens), np.isfinite(closes), causes != NO_JOB
        before, after = (
            times.astype(np.int64) + windows.origin for times in (opens[has_run], closes[is_done])
        )
        if len(before):
            self._out.bounds(MONOTONIC_RAW, before, clock, series["time"][has_run])
        if len(after):
            self._out.bounds(clock, series["end"][is_done], MONOTONIC_RAW, after)
        self._out.link(causes[is_drawn & has_run], series["event"][is_drawn & has_run])


class _Epoch:
    """The commands on one clock, in series: those of one context between two breaks."""

    def __init__(self, clock: Clock, commands: Any, reads: Any, windows: Windows) -> None:
        self.clock, self._windows, self._origin = clock, windows, commands["time"].min()
        in_order = commands[np.argsort(commands["time"], kind="stable")]
        self.series = sorted(_split(in_order, "lifetime", "segment"), key=len, reverse=True)
        self._commands = [Commands(self._ns(each["time"]), self._ns(each["end"])) for each in self.series]
        time = self._ns(reads["time"])
        self._reads = Limits(time, np.full(len(time), -np.inf), reads["read_at"] - windows.origin - time)

    def verdicts(self) -> list[Ints | Doubt]:
        """The longest series are tried alone. What they prove of the offset then settles the others."""
        verdicts: list[Ints | Doubt] = [Doubt.RIVALS] * len(self.series)
        for tried in (_TRIED_ALONE, len(verdicts)):
            known = self._limits(verdicts)
            for index, commands in enumerate(self._commands[:tried]):
                if isinstance(verdicts[index], Doubt):
                    tolerance = self.clock.tolerance
                    verdicts[index] = prove(
                        commands, self._windows, known.at(commands.begin, tolerance), tolerance
                    )
        if self._agree(verdicts):
            return verdicts
        return [each if isinstance(each, Doubt) else Doubt.CONTRADICTION for each in verdicts]

    def _limits(self, verdicts: list[Ints | Doubt]) -> Limits:
        proved = [
            commands.limits(self._windows, jobs)
            for commands, jobs in zip(self._commands, verdicts, strict=True)
            if not isinstance(jobs, Doubt)
        ]
        return Limits.tightened([self._reads, *proved], self.clock.tolerance)

    def _agree(self, verdicts: list[Ints | Doubt]) -> bool:
        """One offset must suit all, and no job has two commands. Among many misfits, a fit is chance."""
        limits = self._limits(verdicts)
        jobs = np.concatenate([np.empty(0, np.int64), *(v for v in verdicts if not isinstance(v, Doubt))])
        jobs = jobs[jobs != NO_JOB]
        misfits = sum(
            len(s) for s, verdict in zip(self.series, verdicts, strict=True) if verdict is Doubt.NO_FIT
        )
        return bool((limits.least <= limits.most).all()) and misfits < len(jobs) == len(np.unique(jobs))

    def _ns(self, ticks: Ints) -> Floats:
        nanoseconds: Floats = (ticks - self._origin).view(np.int64) * float(
            NANOSECONDS_PER_SECOND / self.clock.hz
        )
        return nanoseconds


def _is_command(meaning: Meaning) -> bool:
    return (
        meaning.half == Half.BEGIN
        and meaning.context is not None
        and meaning.name.startswith(_SENT_FOR_A_JOB)
    )


def _split(table: Any, *names: str) -> list[Any]:
    """The rows that agree in these columns, each part in its former order."""
    table = table[np.lexsort([table[name] for name in names])]
    return np.split(table, np.flatnonzero(arrays.run_starts(*(table[name] for name in names))))[1:]
