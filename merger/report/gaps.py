"""Warns of sources that do not overlap in time, which is the commonest sign of a wrong merge."""

from collections.abc import Sequence

from tracemerge.clocksync.mapping import Placement
from tracemerge.timeline.wording import format_duration

from ..relate.placing import PlacedSource

_MOST_GAPS_TOLD = 3


def gaps_between(sources: Sequence[PlacedSource]) -> dict[int, list[str]]:
    """A warning for the first source after each time that no source covers, up to a few of them."""
    placed = sorted((*s.span, index) for index, s in enumerate(sources) if s.span and s.placement.is_placed)
    gaps: dict[int, list[str]] = {}
    reach, latest = placed[0][1:] if placed else (0, 0)
    for start, end, index in placed[1:]:
        if start > reach:
            gaps[index] = [_warning(sources[latest], sources[index], start - reach)]
        reach, latest = max((reach, latest), (end, index))
    if len(gaps) <= _MOST_GAPS_TOLD:
        return gaps
    index, (first,) = next(iter(gaps.items()))
    return {index: [f"{first}. {len(gaps) - 1} later sources also start after a gap"]}


def _warning(earlier: PlacedSource, later: PlacedSource, gap: int) -> str:
    reason = "they are probably from different runs, or different parts of one"
    if Placement.MANUAL in (earlier.placement, later.placement):
        reason = "check the offset"
    elif Placement.ASSUMED in (earlier.placement, later.placement):
        reason = "they are from different runs, or the hosts' wall clocks disagree"
    elif gap > 3600e9:
        reason = "they are from different runs or machines; give each machine a `host`"
    after = f"{format_duration(gap)} after its end"
    return f"does not overlap {earlier.participant.label} in time, but starts {after}; {reason}"
