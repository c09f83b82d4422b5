"""Begins a new clock, an *epoch*, wherever the samples of a counter show that it was reset."""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from attrs import evolve

from tracemerge.timeline.arrays import Floats, Ints
from tracemerge.timeline.model import events
from tracemerge.timeline.model.clocks import HOST_CLOCKS, NANOSECONDS_PER_SECOND
from tracemerge.timeline.model.evidence import Samples
from tracemerge.timeline.store.recording import ClockUse, Recording
from tracemerge.timeline.wording import plural

from ..participant import Node, Participant


class _Epoch(NamedTuple):
    """The nanoseconds that the clock's samples cover between two resets."""

    first: int
    last: int

    @classmethod
    def of(cls, use: ClockUse, samples: Samples) -> "_Epoch":
        ends = samples.ticks[[0, -1]].tolist()
        return cls(*((use.origin + tick) * NANOSECONDS_PER_SECOND // use.clock.hz for tick in ends))


def split_at_resets(sources: Sequence[Participant]) -> list[Participant]:
    """The first samples that show resets of a counter decide its epochs for every source."""
    recordings = [source.recording for source in sources]
    epochs: dict[Node, list[_Epoch]] = {}
    for position, source in enumerate(sources):
        for samples in source.recording.evidence:
            node = source.node(samples.clock)
            if isinstance(samples, Samples) and node.name not in HOST_CLOCKS and node not in epochs:
                parts = _between_resets(source.recording, samples)
                if len(parts) > 1:
                    recordings[position] = _with_split_samples(recordings[position], samples, parts)
                    epochs[node] = [_Epoch.of(source.recording.clocks[samples.clock], part) for part in parts]
    for node, found in epochs.items():
        for position, source in enumerate(sources):
            for clock, use in enumerate(source.recording.clocks):
                if use.events and source.node(clock) == node:
                    recordings[position] = _with_split_events(recordings[position], clock, found)
    return list(map(Participant.with_recording, sources, recordings))


def _between_resets(recording: Recording, samples: Samples) -> list[Samples]:
    if len(samples.ticks) < 2:
        return [samples]
    samples = samples.take(np.argsort(samples.before, kind="stable"))
    rate = recording.clocks[samples.clock].clock.hz / recording.clocks[samples.other].clock.hz
    runs = _runs_between_resets(samples.ticks, (samples.before - samples.before[0]) * float(rate))
    return [samples.take(rows) for rows in runs]


def _with_epoch_clocks(recording: Recording, clock: int, count: int) -> tuple[Recording, list[int]]:
    """Adds a clock for each epoch after the first. Also returns the index of every epoch's clock."""
    use, known = recording.clocks[clock], len(recording.clocks)
    names = [use.clock.name, *(f"{use.clock.name} #{number}" for number in range(2, count + 1))]
    later = [
        ClockUse(evolve(use.clock, name=name, follows=earlier), use.origin, host=use.host)
        for earlier, name in pairwise(names)
    ]
    return evolve(recording, clocks=[*recording.clocks, *later]), [clock, *range(known, known + len(later))]


def _with_split_samples(recording: Recording, samples: Samples, parts: list[Samples]) -> Recording:
    recording, clocks = _with_epoch_clocks(recording, samples.clock, len(parts))
    others = [stated for stated in recording.evidence if stated is not samples]
    split = [evolve(part, clock=clock) for part, clock in zip(parts, clocks, strict=True)]
    return evolve(recording, evidence=[*others, *split])


def _with_split_events(recording: Recording, clock: int, epochs: list[_Epoch]) -> Recording:
    """Put each event in its epoch: by file order where that shows the resets, else by its reading."""
    use = recording.clocks[clock]
    ranges = np.array(
        [[time * use.clock.hz // NANOSECONDS_PER_SECOND - use.origin for time in s] for s in epochs]
    )
    least_fall = min(earlier[1] - later[0] for earlier, later in pairwise(ranges))
    falls = _falls(recording, clock, least_fall // 2)
    recording, indices = _with_epoch_clocks(recording, clock, len(epochs))
    advice = "the counter was reset, and these readings occur on both sides; keep the rows in time order"
    unknown = evolve(
        use.clock, name=f"{use.clock.name}, before or after a reset", shared=False, advice=advice
    )
    recording = evolve(recording, clocks=[*recording.clocks, ClockUse(unknown, use.origin)])
    choices = np.array([*indices, len(recording.clocks) - 1])

    def on_epoch_clocks(first: int, batch: pa.RecordBatch) -> pa.RecordBatch:
        clocks, begin = events.column(batch, "clock"), events.column(batch, "begin")
        if len(falls) == len(epochs) - 1:
            number = np.searchsorted(falls, first + np.arange(len(begin)), side="right")
        else:
            distance = np.maximum(ranges[:, :1] - begin, begin - ranges[:, 1:])
            number = np.where((distance <= 0).sum(axis=0) > 1, len(epochs), distance.argmin(axis=0))
        return events.replace(batch, clock=np.where(clocks == clock, choices[number], clocks))

    resets = plural(len(epochs) - 1, "time")
    warning = f"clock {use.clock.name!r} was reset {resets}; each epoch is aligned by itself"
    return recording.corrected(on_epoch_clocks).with_warning(warning)


def _falls(recording: Recording, clock: int, least: int) -> Ints:
    """The events that begin at least so many ticks before the one above them in the file."""
    found, previous = [np.empty(0, np.int64)], None
    for first, batch in recording.batches():
        rows = np.flatnonzero(events.on_clock(batch, clock))
        if len(rows):
            begin = events.column(batch, "begin")[rows]
            found.append(
                first + rows[np.diff(begin, prepend=begin[0] if previous is None else previous) < -least]
            )
            previous = begin[-1]
    return np.concatenate(found)


def _runs_between_resets(ticks: Ints, elapsed: Floats) -> list[slice]:
    """The runs of samples between resets. A reset sets the counter back for good; a wrong sample does not."""
    drift = (ticks - ticks[0]) - (elapsed - elapsed[0])
    starts = [0]
    for row in (np.flatnonzero(np.diff(ticks) < 0) + 1).tolist():
        before, after = drift[max(starts[-1], row - 3) : row], drift[row : row + 3]
        fall = drift[row - 1] - drift[row]
        is_noise = fall < 0.01 * (elapsed[-1] - elapsed[0]) / len(ticks)
        if not is_noise and before.min() - after.max() > fall / 2 and min(len(before), len(after)) > 1:
            starts.append(row)
    return [slice(*ends) for ends in pairwise([*starts, len(ticks)])]
