"""Measures one run: how long its steps took, what they were spent on, and what it was recorded on."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from enum import StrEnum
from typing import NamedTuple

import numpy as np
from attrs import Factory, frozen

from tracemerge.clocksync.mapping import Placement
from tracemerge.timeline import Coded, Kind, SliceRole, arrays
from tracemerge.timeline.arrays import INT64_MAX, Floats, Ints, Mask
from tracemerge.timeline.merged import TrackKind
from tracemerge.timeline.model import arguments
from tracemerge.timeline.model.roles import WORK, has_role
from tracemerge.timeline.store.batch_file import joined

from ..analysis.causes.stage import Replay
from ..relate.intervals import Intervals
from ..relate.placing import Events
from ..relate.tracks import SEPARATOR
from ..report.summary import Summary
from ..select.stage import Selected, Verdict
from .costs import HOST_ROLES, Costs, Named, Stack, Windows, find_costs

_NUMBERED = re.compile(r"(\S+) [0-9]+")
_LEAST_PAUSE = 0.01  # of a step; less between two steps is only the profiler's own
_MOST_BEHIND = 0.05
_BACKLOG = Named("the device's backlog at the start and end", "idle")


class Unit(StrEnum):
    """What is compared."""

    STEP = "step"
    RUN = "run"
    WAVES = "waves"
    """The time in which the waves of a thread trace ran."""


class Setup(NamedTuple):
    """What two runs should have in common."""

    devices: frozenset[str]
    ranks: int
    formats: frozenset[str]
    has_stacks: bool
    shapes: frozenset[str] | None
    """None if it has no operators with arguments."""


@frozen(eq=False)
class Run:
    unit: Unit
    time: float | None
    """Of the mean step, or of the whole run. None if it has no times."""
    costs: Costs
    setup: Setup
    steps: Mapping[int, float] = Factory(dict)
    """By number, the mean over the ranks."""
    steps_until_done: Mapping[int, float] = Factory(dict)
    """The same, from the end of the device's earlier work to the end of the step's own."""
    waves: int = 0
    costs_by_line: Costs = Factory(dict)
    notes: list[str] = Factory(list)

    @property
    def typical_step(self) -> int | None:
        return (
            sorted(self.steps, key=self.steps.__getitem__)[(len(self.steps) - 1) // 2] if self.steps else None
        )


def measure(selected: Selected, replay: Callable[[], Replay], summary: Callable[[], Summary]) -> Run:
    sources, setup = selected.related.sources, _setup(selected)
    has_waves = any(SliceRole.WAVE in source.recording.stated_roles for source in sources)
    return (
        (has_waves and _by_waves(selected, summary(), setup))
        or _by_steps(replay(), setup)
        or _as_a_whole(replay(), setup)
    )


def _by_steps(replay: Replay, setup: Setup) -> Run | None:
    selected, spans, (first, last) = replay.selected, replay.periods.spans, replay.selected.window
    # A saved output that lacks events has steps, but was not replayed.
    steps = replay.graph.work.steps if len(replay.graph.work.steps.root) else selected.related.steps
    is_timed = np.array([each.placement is not Placement.ORDER_ONLY for each in selected.related.sources])
    is_chosen = selected.verdict_of_ids(steps.source, steps.event) > Verdict.LEFT_OUT
    is_chosen &= is_timed[steps.source] & (steps.begin >= first) & (steps.end <= last)
    if not is_chosen.any():
        return None
    if steps is selected.related.steps:
        note = "an earlier merge left events out, so the changes cannot be listed"
        times = _by_number(steps.number[is_chosen], (steps.end - steps.begin)[is_chosen])
        mean = float((steps.end - steps.begin)[is_chosen].mean())
        return Run(Unit.STEP, mean, {}, setup, times, times, notes=[note])
    rows = np.flatnonzero(np.append(is_chosen, False)[spans.step])
    (begin, stop), pause, left = replay.period_times, spans.stop - spans.end, spans.stop
    if pause[rows].sum() <= _LEAST_PAUSE * (stop - begin)[rows].sum():
        stop, left = np.where(stop == spans.stop, np.maximum(spans.end, begin), stop), spans.end
    elif len(np.unique(spans.label[has_next := rows[pause[rows] > 0]])) > 1:
        # The time up to the next step counts, so a step that has no next one would seem short.
        rows = has_next
    costs = find_costs(
        replay, Windows(spans.process, begin, stop).take(rows), np.isin(replay.periods.of_work, rows)
    )
    lengths, until_done, notes = (left - spans.begin)[rows], (stop - begin)[rows], list(_notes(replay))
    if until_done.sum() > (1 + _MOST_BEHIND) * lengths.sum():
        lengths = until_done
        notes.append("the device falls behind its host, so a step counts until its work is done")
    costs[(_BACKLOG,)] = np.array([0, 1, 1]) * (lengths - until_done).mean()
    times, done = (_by_number(spans.label[rows], each) for each in (lengths, until_done))
    return Run(Unit.STEP, float(lengths.mean()), costs, setup, times, done, notes=notes)


def _by_number(numbers: Ints, lengths: Ints) -> dict[int, float]:
    steps = Coded.from_integers(numbers)
    means = np.bincount(steps.indices, lengths) / np.bincount(steps.indices)
    return dict(zip(steps.values, means.tolist(), strict=True))


def _as_a_whole(replay: Replay, setup: Setup) -> Run:
    """From the first work or call to the last. The job that ran longest explains it."""
    selected, work = replay.selected, replay.graph.work
    count = len(work.process_of)
    begin, stop, is_timed = np.full(count, INT64_MAX), np.zeros(count, np.int64), np.zeros(count, bool)
    for events, rows in _kept(selected, (*HOST_ROLES, *WORK)):
        job = replay.graph.job_of[work.process_of[events.track[rows]]]
        np.minimum.at(begin, job, events.begin[rows])
        np.maximum.at(stop, job, events.end[rows])
        is_timed[job] |= selected.related.sources[events.source].placement is not Placement.ORDER_ONLY
    if not (is_used := begin <= stop).any():
        return Run(Unit.RUN, None, {}, setup, notes=["it has no slices, or the selection keeps none"])
    is_used &= is_timed | (not is_timed.any())
    first, last = np.clip([begin[is_used].min(), stop[is_used].max()], *selected.window).tolist()
    longest = np.array([np.where(is_used, stop - begin, -1).argmax()])
    windows = Windows(longest, np.array([first]), np.array([last]))
    is_counted = (replay.graph.job_of[work.process] == longest) & windows.hold(work.slices.begin)
    costs = find_costs(replay, windows, is_counted)
    if not is_timed.any() or first == last:
        counts = {stack: own * [1, 0, 0] for stack, own in costs.items() if own[0]}
        return Run(Unit.RUN, None, counts, setup, notes=["it has no times, so only counts are compared"])
    return Run(Unit.RUN, float(last - first), costs, setup, notes=list(_notes(replay)))


def _kept(selected: Selected, roles: tuple[SliceRole, ...]) -> Iterator[tuple[Events, Mask]]:
    for source in selected.related.sources:
        for _, events, kept in selected.batches(source.index):
            if (rows := kept & has_role(events.role, roles) & (events.kind != Kind.COUNTER)).any():
                yield events, rows


def _notes(replay: Replay) -> Iterator[str]:
    if replay.graph.work.last_read is not None:
        yield "it has too many kernels to explain them all; choose some steps with --step"


def _by_waves(selected: Selected, summary: Summary, setup: Setup) -> Run | None:
    """Each instruction has the same share of the time as it has of all waves' cycles."""
    waves = [(events.begin[rows], events.end[rows]) for events, rows in _kept(selected, (SliceRole.WAVE,))]
    if not waves:
        return None
    running = Intervals.covering(*joined(waves))
    time, count = float((running.stops - running.starts).sum()), sum(len(begin) for begin, _ in waves)
    stalls = summary.stalls.to_pylist()
    cycles = sum(each["total_cycles"] for each in stalls) or 1

    def costs(stack_of: Callable[[Mapping[str, str]], Stack]) -> Costs:
        sums = defaultdict[Stack, Floats](lambda: np.zeros(3))
        for each in stalls:
            share = time * each["total_cycles"] / cycles
            sums[stack_of(each)] += [each["count"] / count, share, share]
        return dict(sums)

    def instruction(row: Mapping[str, str]) -> Stack:
        return Named(row["instruction"].partition(" ")[0], "operator"), Named(
            row["instruction"], "instruction"
        )

    def line(row: Mapping[str, str]) -> Stack:
        """Without its folder, which differs from build to build."""
        return (Named((row["source"] or "no source line").rpartition("/")[2], "line"),)

    by_line = costs(line) if len(summary.lines) else {}
    notes = [note for note in summary.notes if "--detail" in note]
    return Run(Unit.WAVES, time, costs(instruction), setup, waves=count, costs_by_line=by_line, notes=notes)


def _setup(selected: Selected) -> Setup:
    related = selected.related
    busy = {int(related.tracks.roots[track]) for source in related.sources for track in source.shown_tracks}
    tracks = [related.tracks.all[root] for root in busy]
    recordings = [source.recording for source in related.sources]
    # An earlier output has a format of its own, whatever its sources had.
    formats = {each.participant.format for each in related.sources if not each.participant.earlier_placement}
    return Setup(
        frozenset(filter(None, (_model(track.name) for track in tracks if track.kind is TrackKind.DEVICE))),
        len({track.rank for track in tracks} - {None}),
        frozenset(formats),
        any(SliceRole.FRAME in recording.stated_roles for recording in recordings),
        _shapes(selected),
    )


def _model(name: str) -> str:
    """The part that follows the device's number, as in `rank 3 · GPU 0 · NVIDIA H200`."""
    parts = name.split(SEPARATOR)
    numbered = (
        at for at, part in enumerate(parts) if (found := _NUMBERED.fullmatch(part)) and found[1] != "rank"
    )
    model = parts[next(numbered, len(parts)) + 1 :]
    return model[0] if model and not model[0].startswith("pid ") else ""


def _shapes(selected: Selected) -> frozenset[str] | None:
    """The lists that the first operators have as arguments, which show that the profiler recorded shapes."""
    for source in selected.related.sources:
        for events in source.batches() if SliceRole.OPERATOR in source.recording.stated_roles else ():
            if len(rows := np.flatnonzero(events.role == SliceRole.OPERATOR)[:64]):
                listed = arguments.to_rows(events.batch["args"].take(arrays.to_arrow(rows)))
                lists = frozenset(key for own in listed for key in own if isinstance(own[key], list))
                return lists if any(listed) else None
    return None
