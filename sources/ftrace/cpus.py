"""What ran on each CPU, and where its buffer lost events.

A task runs from the switch to it until the CPU's next switch. That is drawn only if the next switch is from
the same task, with no loss between them. So a recording of a single process gives no false slice.
"""

import numpy as np

from tracemerge.timeline import Coded, Group, Kind, SliceRole, Track, arrays
from tracemerge.timeline.arrays import Ints, Mask
from tracemerge.timeline.model.arguments import non_empty
from tracemerge.timeline.store.recorder import LOST_KEY

from ..common.lines import text
from ..common.lines.batch import UNKNOWN, LineRecorder, Lines
from .grammar import LOSS, SWITCHES

_IDLE = 0


def cpu_tracks(cpus: Ints, suffix: str = "") -> Coded[Track]:
    return Coded.from_integers(cpus).map(lambda cpu: _track(cpu, suffix))


def _track(cpu: int, suffix: str = "") -> Track:
    return Track(Group(), "Some CPU" if cpu == UNKNOWN else f"CPU {cpu}{suffix}")


class Cpus:
    def __init__(self, recorder: LineRecorder) -> None:
        self._recorder = recorder
        self._latest: dict[int, int] = {}
        """By CPU, the time of its last event."""
        self._first: int | None = None
        self._open = Lines.none()
        """The last switch of each CPU."""

    def read(self, lines: Lines, is_switch: Mask, losses: Lines, *, last: bool = False) -> None:
        """Takes all events that name their CPU, and the lines that match `LOSS`."""
        if self._first is None and len(lines):
            self._first = int(lines.time[0])
        losses = self._draw_losses(lines, losses)
        self._latest |= zip(*(column.tolist() for column in _last_of_each(lines)), strict=True)
        switches = self._open + (lines[is_switch] + losses).in_order()
        if len(switches):
            self._draw_switches(switches[arrays.stable_order(switches.column("cpu"))], last)

    def _draw_losses(self, events: Lines, losses: Lines) -> Lines:
        """Each reaches back to its CPU's event before it. Returns them with their `cpu`."""
        found = text.Captures(losses.text, LOSS)
        cpus = np.maximum.reduce([found.integers("cpu"), found.integers("late_cpu"), losses.column("cpu")])
        counts = np.maximum(found.integers("lost"), found.integers("lost_by_perf"))
        # The header has counted what was overwritten in a buffer that starts late.
        is_late = found.has("late_cpu")
        before = np.searchsorted(events.number, losses.number)
        for row, cpu in enumerate(cpus.tolist()):
            earlier = events.time[: before[row]][events.column("cpu")[: before[row]] == cpu]
            begin = int(earlier[-1]) if len(earlier) else self._latest.get(cpu, self._first)
            end, count = int(losses.time[row]), None if counts[row] == UNKNOWN else int(counts[row])
            self._recorder.out.loss(
                self._recorder.clock,
                _track(cpu),
                "events overwritten" if is_late[row] else "events lost",
                end if begin is None else min(begin, end),
                end,
                0 if is_late[row] else count,
                args={LOST_KEY: "unknown"} if is_late[row] else None,
            )
        return losses.having(cpu=cpus, is_loss=np.ones(len(losses), np.int64))

    def _draw_switches(self, lines: Lines, last: bool) -> None:
        """The lines are in order of their CPUs. A loss among them matches no task."""
        forms = [text.Captures(lines.shapes, pattern) for pattern in SWITCHES]
        before, after, priority = (
            np.where(forms[0].found, *(form.integers(key) for form in forms))
            for key in ("prev", "next", "priority")
        )
        task, state = (
            text.joined(forms[0].text(key), text.blanked(forms[1].text(key), forms[0].found))
            for key in ("task", "state")
        )
        cpu, holes = lines.column("cpu"), lines.column("holes")
        following = np.roll(np.arange(len(lines)), -1)
        is_last, end = arrays.run_starts(cpu)[following], lines.time[following]
        is_whole = ~is_last & (after != UNKNOWN) & (after == before[following]) & (end >= lines.time)
        is_whole &= holes == holes[following]
        is_open = is_last & (after != UNKNOWN)
        runs = (is_whole | (is_open & last)) & (after != _IDLE)
        ends_one = np.roll(is_whole & runs, 1) | (lines.column("ends_one") > 0)
        self._open = lines.having(ends_one=ends_one.astype(np.int64))[is_open]
        args = {
            "tid": after[runs],
            "priority": priority[runs],
            "end_state": non_empty(text.pick(text.blanked(text.pick(state, following), ~is_whole), runs)),
        }
        self._recorder.draw(
            lines[runs],
            cpu_tracks(cpu[runs]),
            text.pick(task, runs),
            "sched",
            args,
            kind=np.where(is_whole[runs], Kind.SLICE, Kind.UNFINISHED),
            end=end[runs],
            role=SliceRole.STATE,
        )
        rest = ~runs & (~is_open | last) & (lines.column("is_loss") == UNKNOWN)
        lone = lines[rest & ~(ends_one & (after == _IDLE))]
        tracks = cpu_tracks(lone.column("cpu"), " events")
        self._recorder.draw(lone, tracks, "sched_switch", "sched", {"text": lone.text})


def _last_of_each(events: Lines) -> tuple[Ints, Ints]:
    """The CPUs, and the time of the last event of each."""
    cpus, rows = np.unique(events.column("cpu")[::-1], return_index=True)
    return cpus, events.time[::-1][rows]
