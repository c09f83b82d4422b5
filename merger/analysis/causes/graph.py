"""What each moment of a run waited for, and the replay.

A node is a moment: a launch, the begin or the end of some work, or the moment at which a collective's members
have arrived. It comes a time of its *own* after the latest of the nodes that it depends on:

| Node | Depends on | Own time |
|---|---|---|
| a launch, or the edge of a step | its process's previous one, and the work awaited since | the host's |
| the begin of work | its launch, its stream's previous work, and the work that the stream awaited | a delay |
| the end of work | its begin or, in a collective, the arrival of the members | the work's |
| an arrival | the begins of those members | none |

So the graph gives the recorded run exactly, and a replay needs only to say how much sooner each node comes:
its *gain*. That is the least, over its edges, of the cause's gain plus the edge's slack, and then what was
saved of its own time. Own times are measured on one clock, so clock errors reach only the slack.

Profilers leave many waits out. A wait that passed for a host's own time would blame the rank that waited, so
where a host or a stream may have waited, it is taken to have.
"""

from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

import numpy as np

from tracemerge.timeline import SliceRole, arrays
from tracemerge.timeline.arrays import INT64_MAX, INT64_MIN, Ints, Mask
from tracemerge.timeline.coded import groups

from ...relate.intervals import Intervals
from .work import LONG_NS, NONE, Work

_PROMPT_NS = 5_000  # from the end of a kernel to the begin of the next, if that was ready
_LATENCY_NS = 30_000  # from a launch to its kernel on an idle device
_PLAY_NS = 50_000  # between a GPU's times and its host's
_FULL_QUEUE = 512  # a driver blocks a thread that is about a thousand launches ahead
_MOST_REORDERINGS = 200

_Edges = tuple[Ints, Ints]


class Met(NamedTuple):
    """The members of the collectives that were read whole, by collective and begin."""

    member: Ints
    """The row in `Members`."""
    work: Ints
    collective: Ints
    """Counted from 0."""
    arrival: Ints
    """The node that its end depends on."""
    has_met_all: Mask
    """False if it ended before the last member began, as a buffered send does."""
    error: Ints
    """Of its clock."""


class Graph:
    """The nodes are the launches by process and time, then the begins, the ends and the arrivals."""

    def __init__(self, work: Work) -> None:
        self.work, slices = work, work.slices
        self.on_device = work.related.tracks.on_device[slices.track]
        self.shift = _shifts(work)
        """By process. Added to the times, it lays the processes end to end, so one search serves all."""
        self._begin, self._end = (times + self.shift[work.process] for times in (slices.begin, slices.end))
        self._by_end = arrays.stable_order(self._end)
        self._follows = ~arrays.run_starts(slices.track, work.process) & self.on_device
        is_guessed = self._lacks_launches()
        launch_process, launch_time = self._find_launches(is_guessed)
        count = len(slices.id)
        self.begins, self.ends, self.arrivals = (len(launch_time) + part * count for part in range(3))
        """The first node of each kind."""
        meeting, last_begun = self._find_meetings()
        self.time = np.concatenate([launch_time, slices.begin, slices.end, slices.begin[last_begun]])
        self.process = np.concatenate([launch_process, work.process, work.process, work.process[last_begun]])
        self.job_of = self._jobs()
        """By process. Processes that collectives join are one job, which has the number of its first."""

        self.before = np.full(len(self.time), NONE)
        """The latest of the nodes that each depends on."""
        self._ready = np.full(len(self.time), INT64_MIN)
        self._edges: list[_Edges] = []
        for edges in (*self._of_hosts(is_guessed), *self._of_work(), *meeting):
            self._add(*edges)
        self._add(*self._of_other_streams())
        self.own = np.where(self.before == NONE, 0, self.time - self.time[self.before])
        self._add(*self._of_late_recordings())

    def _add(self, causes: Ints, effects: Ints) -> None:
        self._edges.append((causes.astype(np.int32), effects.astype(np.int32)))
        times = self.time[causes]
        np.maximum.at(self._ready, effects, times)
        is_latest = times == self._ready[effects]
        self.before[effects[is_latest]] = causes[is_latest]

    # Nodes

    def _lacks_launches(self) -> Mask:
        """The work on devices for which no launch was recorded at all."""
        device = self.work.related.tracks.roots[self.work.slices.track]
        has_some = np.zeros(len(self.shift), bool)
        has_some[device[self.work.call != NONE]] = True
        lacks: Mask = self.on_device & ~has_some[device]
        return lacks

    @cached_property
    def _running(self) -> Ints:
        """For each piece of work, how many others of its process were running at its end."""
        ended = np.empty(len(self._end), np.int64)
        ended[self._by_end] = np.arange(1, len(ended) + 1)
        running: Ints = np.searchsorted(np.sort(self._begin, kind="stable"), self._end) - ended
        return running

    def _find_launches(self, is_guessed: Mask) -> tuple[Ints, Ints]:
        """Sets the launch of each piece of work and the nodes of the steps. Gives their processes and times.

        A host's communication is its own launch. So is work that wakes a device without recorded launches.
        """
        work, steps, slices = self.work, self.work.steps, self.work.slices
        launched = np.flatnonzero(work.call != NONE)
        times = work.calls.end.copy()
        np.minimum.at(times, work.call[launched], slices.begin[launched])
        is_used = np.zeros(len(times), bool)
        is_used[work.call[launched]] = True
        is_own = ~self.on_device
        if is_guessed.any():
            busy = Intervals.covering(self._begin, self._end + _LATENCY_NS)
            is_own |= is_guessed & arrays.find(busy.starts, self._begin)[1]
        stepping = work.process_of[steps.root]
        process = np.concatenate(
            [stepping, stepping, work.process_of[work.calls.track[is_used]], work.process[is_own]]
        )
        time = np.concatenate([steps.end, steps.begin, times[is_used], slices.begin[is_own]])
        order = arrays.stable_order(time + self.shift[process])
        node = np.empty(len(order), np.int64)
        node[order] = np.arange(len(order))
        self.step_ends, _, of_calls, of_own = np.split(
            node, np.cumsum([len(stepping), len(stepping), np.count_nonzero(is_used)])
        )
        self.launch = np.full(len(slices.id), NONE)
        self.launch[launched] = of_calls[(np.cumsum(is_used) - 1)[work.call[launched]]]
        self.launch[is_own] = of_own
        return process[order], time[order]

    def _find_meetings(self) -> tuple[list[_Edges], Ints]:
        """Sets `met`. Gives the edges through the arrivals, and for each arrival the work that began last.

        A member depends on those that began before it ended, as far as the clocks can tell.
        """
        work, members = self.work, self.work.related.members
        is_read = work.members != NONE
        counts = np.bincount(members.collective[is_read], minlength=members.collective.max(initial=0) + 1)
        member = np.flatnonzero(is_read & (counts[members.collective] == members.size))
        member = member[np.lexsort((members.begin[member], members.collective[member]))]
        rows, is_first = work.members[member], arrays.run_starts(members.collective[member])
        collective, firsts = np.cumsum(is_first) - 1, np.flatnonzero(is_first)
        lasts = np.append(firsts[1:], len(member))[collective] - 1
        errors = np.array([source.error.typical if source.error else 0 for source in work.related.sources])
        begin, error = work.slices.begin[rows], errors[members.source[member]]
        play = np.where(members.operation[member] == "send", 0, _PLAY_NS + error + error[lasts])
        deadline = work.slices.end[rows] + play
        # A binary search in each collective for the last member that began by then.
        met, high = np.arange(len(member)), lasts
        while (met < high).any():
            middle = (met + high + 1) // 2
            has_begun = begin[middle] <= deadline
            met, high = np.where(has_begun, middle, met), np.where(has_begun, high, middle - 1)
        closing = np.unique(met)
        arrival = self.arrivals + np.searchsorted(closing, np.arange(len(member)))
        self.met = Met(member, rows, collective, arrival[met], met == lasts, error)
        self._unseen = _unseen_lateness(begin, firsts, members.unrecorded[member[firsts]])[
            collective[closing]
        ]
        later = self.arrivals + np.flatnonzero(~arrays.run_starts(collective[closing]))
        edges = [(self.begins + rows, arrival), (later - 1, later), (arrival[met], self.ends + rows)]
        return edges, rows[closing]

    def _jobs(self) -> Ints:
        job, process = np.arange(len(self.shift)), self.work.process[self.met.work]
        together = np.flatnonzero(~arrays.run_starts(self.met.collective))
        own, other = process[together], process[together - 1]
        while (job[own] != job[other]).any():
            np.minimum.at(job, np.maximum(job[own], job[other]), np.minimum(job[own], job[other]))
            while (job != job[job]).any():
                job = job[job]
        return job

    # Edges

    def _of_hosts(self, is_guessed: Mask) -> Iterator[_Edges]:
        work, slices, process = self.work, self.work.slices, self.process[: self.begins]
        later = np.flatnonzero(~arrays.run_starts(process))
        yield later - 1, later

        times = self.time[: self.begins] + self.shift[process]
        is_awaited, woken = self._in_blocking_calls()
        following = np.maximum(np.searchsorted(times, woken), self.launch + 1)
        # A device's clock may be a little late, so that the launch which ends a long silence seems too early.
        latest, silence = (
            np.append(times, 0)[following - 1],
            np.append(np.diff(times, prepend=0), 0)[following - 1],
        )
        is_reaction = (self._end - latest < np.minimum(silence // 20, _PLAY_NS)) & (silence > LONG_NS)
        following -= is_reaction & ~is_awaited & (following - 1 > self.launch) & (self.launch != NONE)
        quiet = self._end - np.append(times, 0)[following - 1]
        reaction = np.append(times, INT64_MAX)[following] - self._end
        is_awaited |= ~self.on_device
        is_awaited |= (quiet > LONG_NS) & (slices.role == SliceRole.COMMUNICATION)
        is_awaited |= (self.launch != NONE) & (following - self.launch > _FULL_QUEUE)
        may_wake = is_guessed | ((quiet > LONG_NS) & (reaction < quiet // 4))
        if (may_wake & ~is_awaited).any():
            is_awaited |= may_wake & (self._running <= 0)
        is_awaited &= ~work.in_background
        rows = np.flatnonzero(is_awaited & (np.append(process, NONE)[following] == work.process))
        # The last work of a stream stands for the earlier.
        rows = rows[
            np.roll(arrays.run_starts(slices.track[rows], following[rows]), -1) | ~self.on_device[rows]
        ]
        yield self.ends + rows, following[rows]

    def _in_blocking_calls(self) -> tuple[Mask, Ints]:
        """The work that ended while a thread that launches was blocked, and each end as the host saw it.

        A device's clock may be a little late, so that a call seems to return before its work has ended.
        """
        work = self.work
        calls = work.blocking.take(work.launching_threads()[work.blocking.track])
        shift = self.shift[work.process_of[calls.track]]
        blocked = Intervals.covering(calls.begin + shift, calls.end + shift)
        latest = np.searchsorted(blocked.starts, self._end, side="right") - 1
        start, stop = (np.append(times, 0)[latest] for times in (blocked.starts, blocked.stops))
        is_awaited = (self._begin < stop) & (self._end <= stop + np.maximum((stop - start) // 20, _PLAY_NS))
        return is_awaited, np.where(is_awaited, np.minimum(self._end, stop), self._end)

    def _of_work(self) -> Iterator[_Edges]:
        rows, (causes, effects) = np.flatnonzero(self._follows), self.work.stream_waits
        yield self.ends + rows - 1, self.begins + rows
        rows = np.flatnonzero(self.launch != NONE)
        yield self.launch[rows], self.begins + rows
        is_true = self.on_device[effects] & (self._end[causes] <= self._begin[effects])
        is_true &= self.work.process[causes] == self.work.process[effects]
        yield self.ends + causes[is_true], self.begins + effects[is_true]
        rows = np.delete(np.arange(len(self._end)), self.met.work)
        yield self.begins + rows, self.ends + rows

    def _of_other_streams(self) -> _Edges:
        """Work that began late for no recorded reason waited for its process's work that ended last."""
        begin, before = self.work.slices.begin, self.before[self.begins : self.ends]
        ready = self._ready[self.begins : self.ends]
        rows = np.flatnonzero(ready < begin - np.where(before == self.launch, _LATENCY_NS, _PROMPT_NS))
        ended = np.searchsorted(self._end[self._by_end], self._begin[rows], side="right") - 1
        causes = self._by_end[ended]
        is_cause = (ended >= 0) & (self.work.process[causes] == self.work.process[rows])
        is_cause &= (self.work.slices.end[causes] > ready[rows]) & (begin[causes] < begin[rows])
        return self.ends + causes[is_cause], self.begins + rows[is_cause]

    def _of_late_recordings(self) -> _Edges:
        """A recording that begins in the middle of its job moves with it, and does not hold it in place."""
        starts, causes = np.flatnonzero(self.before == NONE), []
        ends, effects = self.ends + self.met.work, []
        for rows in groups(self.job_of[self.process[ends]]):
            own = ends[rows[arrays.stable_order(self.time[ends[rows]])]]
            late = starts[self.job_of[self.process[starts]] == self.job_of[self.process[own[0]]]]
            latest = np.searchsorted(self.time[own], self.time[late]) - 1
            causes.append(own[latest[latest >= 0]])
            effects.append(late[latest >= 0])
        return np.concatenate([starts[:0], *causes]), np.concatenate([starts[:0], *effects])

    # Questions

    @cached_property
    def finals(self) -> dict[int, Ints]:
        """By job, the nodes with which it may end: those of the work, or else of the steps."""
        is_last = np.roll(~self._follows, -1)
        is_idle = ~np.isin(self.process[self.step_ends], self.work.process[is_last])
        nodes = np.append(self.ends + np.flatnonzero(is_last), self.step_ends[is_idle])
        jobs = self.job_of[self.process[nodes]]
        return {int(jobs[rows[0]]): nodes[rows] for rows in groups(jobs)}

    @cached_property
    def critical_paths(self) -> dict[int, Ints]:
        """By job, from its first node to its last."""
        return {job: self.path_to(int(own[self.time[own].argmax()])) for job, own in self.finals.items()}

    def path_to(self, node: int) -> Ints:
        # No node is taken twice, even if wrong times have made a cycle.
        path, before = dict[int, None](), self.before.data
        while node != NONE and node not in path:
            path[node], node = None, before[node]
        return np.fromiter(reversed(path), np.int64, len(path))

    @cached_property
    def _replay_order(self) -> tuple[Ints, Ints, Ints, Ints]:
        """The job, cause, effect and slack of each edge, by job, and with every cause settled before its use.

        Time gives that order, except at ties and where a clock's error puts an effect before its cause.
        """
        causes, effects = map(np.concatenate, zip(*self._edges, strict=True))
        position = self.time.copy()
        for _ in range(_MOST_REORDERINGS):
            if not len(wrong := np.flatnonzero(position[effects] <= position[causes])):
                break
            np.maximum.at(position, effects[wrong], position[causes[wrong]] + 1)
        job = self.job_of[self.process[effects]]
        order = np.lexsort((position[effects], job))
        causes, effects = causes[order], effects[order]
        slack, rows = self._ready[effects] - self.time[causes], np.flatnonzero(effects >= self.arrivals)
        slack[rows] = (slack[rows] - self._unseen[effects[rows] - self.arrivals]).clip(min=0)
        return job[order], causes, effects, slack

    def replay(self, job: int, saved: Ints) -> Ints:
        """The gain of each node of the job, if it saves so much of its own time."""
        jobs, *columns = self._replay_order
        first, stop = np.searchsorted(jobs, [job, job + 1])
        causes, effects, slack = (column[first:stop] for column in columns)
        # No gain is larger than all that is saved, and nothing gains before the first saving.
        rows = np.flatnonzero(slack <= saved.sum())
        rows = rows[np.argmax(((saved[effects] > 0) | (saved[causes] > 0))[rows]) :] if len(rows) else rows
        causes, effects, gains = causes[rows], effects[rows], saved.copy()
        gains[effects] = saved.sum()
        gain = gains.data
        for cause, effect, more in zip(
            causes.data, effects.data, (slack[rows] + saved[effects]).data, strict=True
        ):
            if (sooner := gain[cause] + more) < gain[effect]:
                gain[effect] = sooner
        return gains

    def origins(self, nodes: Ints, saved: Ints) -> Ints:
        """On the way that led to each node, the latest node that saves something."""
        origin = np.where((self.before == NONE) | (saved > 0), np.arange(len(saved)), self.before)
        for _ in range(len(saved).bit_length() if len(nodes) else 0):
            origin = origin[origin]
        return np.where(saved[origin[nodes]] > 0, origin[nodes], NONE)

    def time_gained(self, job: int, saved: Ints) -> int:
        """How much sooner the job ends."""
        finals = self.finals[job]
        times = self.time[finals]
        return int(times.max() - (times - self.replay(job, saved)[finals]).max())


def _unseen_lateness(begin: Ints, firsts: Ints, unrecorded: Ints) -> Ints:
    """For each collective, by how much its ranks without a file would likely be later than the others.

    A mended rank would still wait for those. The last of n arrivals is about sqrt(2 ln n) deviations late.
    """
    count = np.diff(firsts, append=len(begin))
    deviation = (begin[firsts + (count - 1) * 3 // 4] - begin[firsts + (count - 1) // 4]) / 1.35
    recorded, whole = np.sqrt(2 * np.log([count, count + unrecorded.clip(min=0)]))
    lateness: Ints = (deviation * (whole - recorded)).astype(np.int64)
    return lateness


def _shifts(work: Work) -> Ints:
    first, last = np.full(len(work.process_of), INT64_MAX), np.zeros(len(work.process_of), np.int64)
    spans = [(work.process, work.slices.begin, work.slices.end)]
    spans += [(work.process_of[work.steps.root], work.steps.begin, work.steps.end)]
    spans += [(work.process_of[own.track], own.begin, own.end) for own in (work.calls, work.blocking)]
    for process, begin, end in spans:
        np.minimum.at(first, process, begin)
        np.maximum.at(last, process, end)
    first = np.minimum(first, last)
    shifts: Ints = arrays.offsets_of(last - first + 2 * _LATENCY_NS)[:-1] - first
    return shifts
