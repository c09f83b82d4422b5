"""Proves which of the host's jobs each command of a device was, and so ties the device's clock to the host.

A command has no job number, but a context runs its jobs in order, so the job of one command settles
all. Each command lies within its job, under an offset that changes no faster than clocks drift. The true
pairing always satisfies that. So every pairing is tried, and one is proved if no other is left.

That holds only if the true one was among them. Where jobs went unrecorded, pairings that reach beyond the
recorded ones are tried too, and the work must be so irregular that unrelated jobs would not have fitted.
"""

from collections import Counter
from collections.abc import Sequence
from enum import Enum
from typing import NamedTuple

import numpy as np
from attrs import evolve

from tracemerge.timeline import Clock, Recorder, Track, arrays
from tracemerge.timeline.arrays import Floats, Ints
from tracemerge.timeline.model.clocks import NANOSECONDS_PER_SECOND
from tracemerge.timeline.model.jobs import NO_JOB, CommandClock, Commands, JobWindows
from tracemerge.timeline.wording import plural

_TRIED_ALONE = 16
_BLOCK_CELLS, _MOST_CELLS = 2**17, 2**26
# Unrelated work would have to get past each of these by chance.
_CLASHES_NEEDED = 8
_SHIFTS_TRIED, _COMMANDS_TRIED = 64, 2**14


class _Doubt(Enum):
    """Each value says why commands were not paired."""

    NO_FIT = "no series of jobs fits them"
    RIVALS = "several series fit, since they are few or very regular"
    UNRELATED = "some jobs went unrecorded, and they are too few or too regular to be told from those"
    CONTRADICTION = "the series that fit contradict other commands"


def pair_jobs(out: Recorder) -> None:
    """Records the bounds and arrows that follow from the jobs which a reader left unpaired."""
    for windows, clocks in out.unpaired_jobs:
        doubts = Counter[_Doubt]()
        pids: dict[tuple[Track, ...], set[int]] = {}
        for timed in clocks:
            series = sorted(timed.series, key=lambda commands: len(commands.begin), reverse=True)
            verdicts = _verdicts(timed, series, windows)
            for commands, verdict in zip(series, verdicts, strict=True):
                if isinstance(verdict, _Doubt):
                    doubts[verdict] += len(commands.begin)
                else:
                    _record(out, timed.clock, commands, verdict, windows)
                    pids.setdefault(tuple(commands.tracks), set()).add(int(windows.pids[verdict].max()))
            if all(isinstance(verdict, _Doubt) for verdict in verdicts):
                out.warn(
                    f"no command of the clock {timed.clock.name} is paired with its job, so its error has no"
                    " bound; record a longer run, from the application's start"
                )
        for (context, *rows), (pid, *others) in pids.items():
            if pid and not others:
                out.move(context, named := evolve(context, name=f"{context.name} · pid {pid}"))
                for row in rows:
                    out.move(row, evolve(row, parent=named))
        for doubt, count in doubts.items():
            out.note(f"{plural(count, 'command')} not paired with the driver's jobs: {doubt.value}")


def _record(out: Recorder, clock: Clock, commands: Commands, jobs: Ints, windows: JobWindows) -> None:
    opens, closes, causes = windows.opens[jobs], windows.closes[jobs], windows.events[jobs]
    has_run, is_done, is_drawn = np.isfinite(opens), np.isfinite(closes), causes != NO_JOB
    before, after = (times.astype(np.int64) + windows.origin for times in (opens[has_run], closes[is_done]))
    if len(before):
        out.bounds(windows.clock, before, clock, commands.begin[has_run])
    if len(after):
        out.bounds(clock, commands.end[is_done], windows.clock, after)
    out.link(causes[is_drawn & has_run], commands.events[is_drawn & has_run])


class _Limits(NamedTuple):
    """The least and the most that the offset, host minus device, can be at some times of the device."""

    time: Floats
    least: Floats
    most: Floats

    @classmethod
    def tightened(cls, parts: list["_Limits"], tolerance: float) -> "_Limits":
        """In order of time, and each as narrow as the others make it."""
        time, least, most = (np.concatenate(columns) for columns in zip(*parts, strict=True))
        order = np.argsort(time, kind="stable")
        drift = tolerance * time[order]
        return cls(time[order], _highest(least[order], drift), -_highest(-most[order], drift))

    def at(self, time: Floats, tolerance: float) -> "_Limits":
        """What tightened limits imply for other times."""
        if not len(self.time):
            return _Limits(time, np.full(len(time), -np.inf), np.full(len(time), np.inf))
        rows = (np.searchsorted(self.time, time) - [[1], [0]]).clip(0, len(self.time) - 1)
        drift = tolerance * np.abs(self.time[rows] - time)
        return _Limits(time, (self.least[rows] - drift).max(axis=0), (self.most[rows] + drift).min(axis=0))


def _highest(values: Floats, drift: Floats) -> Floats:
    from_earlier = np.maximum.accumulate(values + drift) - drift
    highest: Floats = np.maximum(from_earlier, np.maximum.accumulate((values - drift)[::-1])[::-1] + drift)
    return highest


class _Times(NamedTuple):
    """Those of some commands, in the device's nanoseconds."""

    begin: Floats
    end: Floats

    def limits(self, windows: JobWindows, jobs: Ints, rows: slice = slice(None)) -> _Limits:
        """What follows if these are their jobs. `jobs` may hold several pairings, one to a row."""
        begin, end = self.begin[rows], self.end[rows]
        return _Limits(begin, windows.opens[jobs] - begin, windows.closes[jobs] - end)


def _verdicts(timed: CommandClock, series: Sequence[Commands], windows: JobWindows) -> list[Ints | _Doubt]:
    """The longest series are tried alone. What they prove of the offset then settles the others."""
    origin, tolerance = min(commands.begin[0] for commands in series), timed.clock.tolerance

    def nanoseconds(ticks: Ints) -> Floats:
        times: Floats = (ticks - origin).view(np.int64) * float(NANOSECONDS_PER_SECOND / timed.clock.hz)
        return times

    times = [_Times(nanoseconds(commands.begin), nanoseconds(commands.end)) for commands in series]
    seen = nanoseconds(timed.ticks)
    given = _Limits(seen, np.full(len(seen), -np.inf), timed.seen_at - windows.origin - seen)
    verdicts: list[Ints | _Doubt] = [_Doubt.RIVALS] * len(series)

    def proved() -> list[tuple[_Times, Ints]]:
        return [
            (own, jobs) for own, jobs in zip(times, verdicts, strict=True) if not isinstance(jobs, _Doubt)
        ]

    def limits() -> _Limits:
        return _Limits.tightened([given, *(own.limits(windows, jobs) for own, jobs in proved())], tolerance)

    for tried in (_TRIED_ALONE, len(series)):
        known = limits()
        for index, commands in enumerate(times[:tried]):
            if isinstance(verdicts[index], _Doubt):
                verdicts[index] = _prove(commands, windows, known.at(commands.begin, tolerance), tolerance)
    # One offset must suit all, and no job has two commands. Among many misfits, a fit is chance.
    known, jobs = limits(), np.concatenate([np.empty(0, np.int64), *(jobs for _, jobs in proved())])
    jobs = jobs[jobs != NO_JOB]
    misfits = sum(len(own.begin) for own, each in zip(times, verdicts, strict=True) if each is _Doubt.NO_FIT)
    if (known.least <= known.most).all() and misfits < len(jobs) == len(np.unique(jobs)):
        return verdicts
    return [each if isinstance(each, _Doubt) else _Doubt.CONTRADICTION for each in verdicts]


def _prove(commands: _Times, windows: JobWindows, known: _Limits, tolerance: float) -> Ints | _Doubt:
    """The job of each command. `known` are the limits that hold for them whatever the pairing."""
    count = len(commands.begin)
    # A pairing is named by the job of the middle command, which has one in all that are tried.
    steps, middles = np.arange(count) - count // 2, _worth_trying(windows, count)
    floor, ceiling = np.full((len(middles), 1), -np.inf), np.full((len(middles), 1), np.inf)
    done = cells = 0
    while done < count and len(middles):
        rows = slice(done, done + max(1, _BLOCK_CELLS // len(middles)))
        time, least, most = commands.limits(windows, windows.neighbours(middles[:, None], steps[rows]), rows)
        least, most, drift = (
            np.maximum(least, known.least[rows]),
            np.minimum(most, known.most[rows]),
            tolerance * time,
        )
        # The limits that all earlier commands leave, kept with the drift since time 0 taken out.
        floor = np.maximum(floor, np.maximum.accumulate(least + drift, axis=1))
        ceiling = np.minimum(ceiling, np.minimum.accumulate(most - drift, axis=1))
        fits = (floor - drift <= ceiling + drift).all(axis=1)
        middles, floor, ceiling = middles[fits], floor[fits, -1:], ceiling[fits, -1:]
        done, cells = rows.stop, cells + least.size
        if cells > _MOST_CELLS and len(middles) > 1:
            return _Doubt.RIVALS
    if len(middles) > 1:
        return _Doubt.RIVALS
    if not len(middles):
        return _Doubt.NO_FIT if windows.is_complete else _Doubt.UNRELATED
    jobs = windows.neighbours(middles, steps)
    if not windows.is_complete and not _is_irregular(commands, windows, jobs, tolerance):
        return _Doubt.UNRELATED
    return jobs


def _worth_trying(windows: JobWindows, count: int) -> Ints:
    middles = np.arange(len(windows.first))
    starts = np.maximum(middles - count // 2, windows.first)
    stops = np.minimum(middles - count // 2 + count, windows.stop)
    if windows.is_complete:
        return np.flatnonzero(stops - starts == count)
    recorded = arrays.offsets_of(np.isfinite(windows.closes - windows.opens))
    return np.flatnonzero(2 * (recorded[stops] - recorded[starts]) > count)


def _is_irregular(commands: _Times, windows: JobWindows, jobs: Ints, tolerance: float) -> bool:
    """Whether neighbours clash again and again once they are given the wrong jobs, as other work's would."""
    rows = np.flatnonzero(jobs != NO_JOB)[:_COMMANDS_TRIED]
    commands, jobs = _Times(commands.begin[rows], commands.end[rows]), jobs[rows]
    for shift in range(1, min(len(jobs) // 2, _SHIFTS_TRIED) + 1):
        time, least, most = commands.limits(windows, jobs[shift:], slice(-shift))
        apart = np.maximum(least[1:] - most[:-1], least[:-1] - most[1:])
        if np.count_nonzero(apart > tolerance * np.diff(time)) < _CLASHES_NEEDED:
            return False
    return len(jobs) > _CLASHES_NEEDED
