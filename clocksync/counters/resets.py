"""Rewrites recordings so that every clock only rises: wraps are undone, and a reset begins a new clock."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from attrs import evolve

from tracemerge.timeline.arrays import Floats, Ints
from tracemerge.timeline.model import events
from tracemerge.timeline.model.clocks import HOST_CLOCKS, NANOSECONDS_PER_SECOND
from tracemerge.timeline.model.evidence import Samples
from tracemerge.timeline.store.recording import ClockUse, Recording
from tracemerge.timeline.wording import plural

from ..participant import Node, Participant
from .wraps import undo_wraps


class _Epoch(NamedTuple):
    """The nanoseconds that the clock's samples cover between two resets."""

    first: int
    last: int


def straighten_clocks(sources: Sequence[Participant]) -> None:
    undo_wraps(sources)
    epochs: dict[Node, list[_Epoch]] = {}
    users: defaultdict[Node, list[tuple[Participant, int]]] = defaultdict(list)
    for source in sources:
        for clock, use in enumerate(source.recording.clocks):
            users[source.node(clock)] += [(source, clock)] if use.events else []
        for samples in [stated for stated in source.recording.evidence if isinstance(stated, Samples)]:
            node = source.node(samples.clock)
            if node.name not in HOST_CLOCKS and node not in epochs and (found := _split(source, samples)):
                epochs[node] = found
    for node, found in epochs.items():
        for source, clock in users[node]:
            _spread_events(source, clock, found)


def _epoch_clock(recording: Recording, clock: int, number: int) -> int:
    """The index of the clock that runs after `number` resets."""
    if not number:
        return clock
    use = recording.clocks[clock]
    earlier = f"{use.clock.name} #{number}" if number > 1 else use.clock.name
    later = evolve(use.clock, name=f"{use.clock.name} #{number + 1}", follows=earlier)
    recording.clocks.append(ClockUse(later, use.origin, host=use.host))
    return len(recording.clocks) - 1


def _split(source: Participant, samples: Samples) -> list[_Epoch]:
    if len(samples.ticks) < 2:
        return []
    order = np.argsort(samples.before, kind="stable")
    ticks, before, after = samples.ticks[order], samples.before[order], samples.after[order]
    clocks = source.recording.clocks
    elapsed: Floats = (before - before[0]) * float(
        clocks[samples.clock].clock.hz / clocks[samples.other].clock.hz
    )
    parts = _runs_between_resets(ticks, elapsed)
    if len(parts) == 1:
        return []
    source.recording.evidence.remove(samples)
    epochs = []
    for number, part in enumerate(parts):
        clock, rows = _epoch_clock(source.recording, samples.clock, number), slice(part.start, part.stop)
        source.recording.evidence.append(
            Samples(clock, ticks[rows], samples.other, before[rows], after[rows])
        )
        use = clocks[samples.clock]
        ends = (
            (use.origin + int(ticks[row])) * NANOSECONDS_PER_SECOND // use.clock.hz
            for row in (part[0], part[-1])
        )
        epochs.append(_Epoch(*ends))
    return epochs


def _spread_events(source: Participant, clock: int, epochs: list[_Epoch]) -> None:
    """Put each event in its epoch: by file order where that shows the resets, else by its reading."""
    recording, use = source.recording, source.recording.clocks[clock]
    ranges = np.array(
        [[time * use.clock.hz // NANOSECONDS_PER_SECOND - use.origin for time in s] for s in epochs]
    )
    least_fall = min(earlier[1] - later[0] for earlier, later in pairwise(ranges))
    falls = _falls(recording, clock, least_fall // 2)
    indices = [_epoch_clock(recording, clock, number) for number in range(len(epochs))]
    advice = "the counter was reset, and these readings occur on both sides; keep the rows in time order"
    unknown = evolve(
        use.clock, name=f"{use.clock.name}, before or after a reset", shared=False, advice=advice
    )
    recording.clocks.append(ClockUse(unknown, use.origin))
    choices = np.array([*indices, len(recording.clocks) - 1])
    old = recording.start_over()
    for first, batch in old.numbered():
        clocks, begin = events.column(batch, "clock"), events.column(batch, "begin")
        if len(falls) == len(epochs) - 1:
            number = np.searchsorted(falls, first + np.arange(len(begin)), side="right")
        else:
            distance = np.maximum(ranges[:, :1] - begin, begin - ranges[:, 1:])
            number = np.where((distance <= 0).sum(axis=0) > 1, len(epochs), distance.argmin(axis=0))
        recording.add(events.replace(batch, clock=np.where(clocks == clock, choices[number], clocks)))
    old.delete()
    resets = plural(len(epochs) - 1, "time")
    recording.findings.warn(f"clock {use.clock.name!r} was reset {resets}; each epoch is aligned by itself")


def _falls(recording: Recording, clock: int, least: int) -> Ints:
    """The events that begin at least so many ticks before the one above them in the file."""
    found, previous = [np.empty(0, np.int64)], None
    for first, batch in recording.events.numbered():
        rows = np.flatnonzero(events.on_clock(batch, clock))
        if len(rows):
            begin = events.column(batch, "begin")[rows]
            found.append(
                first + rows[np.diff(begin, prepend=begin[0] if previous is None else previous) < -least]
            )
            previous = begin[-1]
    return np.concatenate(found)


def _runs_between_resets(ticks: Ints, elapsed: Floats) -> list[range]:
    """The runs of samples between resets. A reset sets the counter back for good; a wrong sample does not."""
    drift = (ticks - ticks[0]) - (elapsed - elapsed[0])
    starts = [0]
    for row in (np.flatnonzero(np.diff(ticks) < 0) + 1).tolist():
        before, after = drift[max(starts[-1], row - 3) : row], drift[row : row + 3]
        fall = drift[row - 1] - drift[row]
        is_noise = fall < 0.01 * (elapsed[-1] - elapsed[0]) / len(ticks)
        if not is_noise and before.min() - after.max() > fall / 2 and min(len(before), len(after)) > 1:
            starts.append(row)
    return [range(*ends) for ends in pairwise([*starts, len(ticks)])]
