"""Decides which slices are the steps of a program, for selections and summaries alike.

A profiler's own marks are sure. Only where no source has any do ranges count that are named like steps.
"""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from tracemerge.timeline import Kind
from tracemerge.timeline.arrays import Ints, Mask
from tracemerge.timeline.coded import groups
from tracemerge.timeline.merged import MergedTrack
from tracemerge.timeline.model.evidence import NO_STEP

from ..select.patterns import on_devices, roots_of, texts
from .placing import PlacedSource

_STEP = re.compile(
    r"(ProfilerStep|(?:train(?:ing)?[ _])?(?:step|iter|iteration))(?:[ _#:]+([0-9]{1,9}))?", re.IGNORECASE
)


class _Name(NamedTuple):
    stem: str
    is_numbered: bool


class _Ranges(NamedTuple):
    source: Ints
    root: Ints
    event: Ints
    number: Ints
    begin: Ints
    end: Ints

    def take(self, rows: Ints | Mask) -> "_Ranges":
        return _Ranges._make(column[rows] for column in self)


def step_marks(tracks: Sequence[MergedTrack], sources: Sequence[PlacedSource]) -> list[Mapping[int, int]]:
    """For each source, the numbers of its steps by event id."""
    if any(source.recording.steps for source in sources):
        return [source.recording.steps for source in sources]
    marks: list[dict[int, int]] = [{} for _ in sources]
    if found := _named_like_steps(tracks, sources):
        # The length tells a training step from the optimiser's step within it.
        name = max(found, key=lambda name: (name.is_numbered, (found[name].end - found[name].begin).sum()))
        ranges = found[name]
        series = [_outermost(ranges.take(rows)) for rows in groups(ranges.source, ranges.root)]
        for steps in series if name.is_numbered else _counted(series):
            marks[steps.source[0]].update(zip(steps.event.tolist(), steps.number.tolist(), strict=True))
    return list(marks)


def without_number(name: str) -> str:
    return step[1] if (step := _STEP.fullmatch(name)) else name


def _named_like_steps(tracks: Sequence[MergedTrack], sources: Sequence[PlacedSource]) -> dict[_Name, _Ranges]:
    parts: defaultdict[_Name, list[_Ranges]] = defaultdict(list)
    # A device's copy of a range covers only the work that the range launched.
    roots, on_host = roots_of(tracks), ~on_devices(tracks)
    for index, source in enumerate(sources):
        for located in source.all_located():
            is_range = (located.kind == Kind.SLICE) & on_host[located.track]
            if not is_range.any():  # a log has as many names as lines
                continue
            matches = texts(located, "name").map(_STEP.fullmatch)
            rows = np.flatnonzero(matches.where(bool) & is_range)
            for at in groups(matches.indices[rows]) if len(rows) else ():
                own = rows[at]
                step = matches.values[matches.indices[own[0]]]
                assert step
                parts[_Name(step[1], step[2] is not None)].append(
                    _Ranges(
                        source=np.full(len(own), index),
                        root=roots[located.track[own]],
                        event=located.first + own,
                        number=np.full(len(own), int(step[2] or NO_STEP)),
                        begin=located.begin[own],
                        end=located.end[own],
                    )
                )
    return {name: _Ranges._make(map(np.concatenate, zip(*own, strict=True))) for name, own in parts.items()}


def _outermost(ranges: _Ranges) -> _Ranges:
    """In time order."""
    ranges = ranges.take(np.lexsort((-ranges.end, ranges.begin)))
    return ranges.take(np.append(True, ranges.end[1:] > np.maximum.accumulate(ranges.end)[:-1]))


def _counted(series: Sequence[_Ranges]) -> Iterator[_Ranges]:
    """Numbers from 0. Ranks may start recording at different steps, so steps that coincide get one number."""
    longest = max(series, key=lambda steps: len(steps.begin))
    firsts = []
    for steps in series:
        middles = steps.begin + (steps.end - steps.begin) // 2
        there = np.searchsorted(longest.begin, middles, side="right") - 1
        shifts = (there - np.arange(len(there)))[(there >= 0) & (middles <= longest.end[there])]
        firsts.append(int(np.median(shifts)) if len(shifts) else 0)
    for steps, first in zip(series, firsts, strict=True):
        yield steps._replace(number=first - min(firsts) + np.arange(len(steps.begin)))
