"""The times of the sources and events that `Selection.around` names."""

from collections.abc import Sequence

import numpy as np
from attrs import frozen

from tracemerge.timeline import Kind
from tracemerge.timeline.errors import UsageError
from tracemerge.timeline.merged import MergedTrack

from ..inputs.claims import Claim
from ..relate.placing import PlacedSource
from .patterns import Names
from .spans import Spans, stops_of

MOST_SPANS = 1_000_000


@frozen
class Around:
    pattern: str
    times: Spans
    unplaced: Sequence[str]
    """The sources that gave some of these times, though nothing ties them to the timeline."""


def find_around(
    pattern: str, tracks: Sequence[MergedTrack], sources: Sequence[PlacedSource], claims: Sequence[Claim]
) -> Around:
    """Events come before sources, so that `nccl*` means the kernels even beside a `nccl.log`."""
    found = {source: source.span for source in sources if source.participant.label == pattern}
    if pattern and not found:
        if (of_events := _of_events(pattern, tracks, sources)).times:
            return of_events
        found = {s: s.span for s, claim in zip(sources, claims, strict=True) if claim.is_called(pattern)}
    times = Spans.union(Spans.between(span[0], span[1] + 1) for span in found.values() if span)
    return Around(pattern, times, _unplaced(list(found)))


def _of_events(pattern: str, tracks: Sequence[MergedTrack], sources: Sequence[PlacedSource]) -> Around:
    names, times, holders = Names([pattern], tracks, sources), Spans.union([]), []
    for source in sources:
        for located in source.all_located():
            if not (source.span and len(rows := np.flatnonzero(names.of(located)))):
                continue
            stops = np.where(located.kind == Kind.UNFINISHED, source.span[1] + 1, stops_of(located))
            times = Spans.union([times, Spans(located.begin[rows], stops[rows])])
            holders.append(source)
            if len(times) > MOST_SPANS:
                raise UsageError(
                    f"--around {pattern!r} matches over {MOST_SPANS:,} separate times; name something rarer"
                )
    return Around(pattern, times, _unplaced(list(dict.fromkeys(holders))))


def _unplaced(sources: Sequence[PlacedSource]) -> list[str]:
    return [s.participant.label for s in sources if s.span and not s.placement.is_placed]
