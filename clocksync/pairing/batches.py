"""Finds the partners of sends and receives that do not say their peers, as NCCL's batches do not.

In a *ring*, every rank's nth batch meets that of both its neighbours, and all of them are one operation.
In a *pipeline*, each batch has one partner, which changes from batch to batch. Stages often end at about the
same time by chance, so nearness alone would pair wrongly. But the first stage has only one neighbour, and
what it takes is no longer open to the others. So a pair is claimed only once one of the two has no other
choice.
"""

from collections.abc import Iterator, Sequence
from itertools import combinations

import numpy as np

from tracemerge.timeline import arrays
from tracemerge.timeline.arrays import Mask
from tracemerge.timeline.model.evidence import Direction

from ..curve import median
from .families import Family
from .groups import Group, Link, Placed
from .meeting import meet
from .series import Agreement

_MOST_SERIES = 64  # all pairs of them are compared
_FEWEST_PAIRS = 4
_SAME_END = 0.05  # of an operation; partners that both send and receive end within this of each other


def find_ring(placed: Sequence[Placed]) -> Group | None:
    """`placed` are all of one group's series at one time, lowest rank first."""
    stated = placed[0].series.group
    if not (stated.is_certain and stated.direction is Direction.BOTH and len(placed) == stated.size > 2):
        return None
    if len({each.series.party for each in placed}) < len(placed):
        return None
    hub, links, shift = placed[0], [], 0
    for own, before in zip([*placed[1:], hub], placed, strict=True):
        pairs = meet(own.series, before.series, own.doubt_against(before))
        if not pairs or not (link := Link(own, before, pairs)).is_mutual or not link.is_complete:
            return None
        if np.ptp(pairs.other_rows - pairs.rows):
            return None
        shift += pairs.shift
        at_shift = Agreement.at_shift(
            own.series, hub.series, shift, range(len(own.series)), range(len(hub.series))
        )
        links.append(Link(own, hub, at_shift))
    # Once round the ring, each batch must be itself again.
    return None if shift else Group(hub, links[:-1])


def find_exchanges(family: Family, placed: Sequence[Placed]) -> Iterator[Group]:
    """Groups of two, each with the operations that those two series share."""
    size = max(each.series.group.size for each in placed)
    # If a partner was not recorded, a batch's only choice may be a wrong one.
    if len(placed) > _MOST_SERIES or len({each.series.party for each in placed}) < size:
        return
    links = _between_neighbours(family, placed)
    if not links:
        return
    firsts = dict(
        zip(placed, arrays.offsets_of(np.array([len(each.series) for each in placed])), strict=False)
    )
    own = np.concatenate([firsts[link.member] + link.pairs.rows for link in links])
    other = np.concatenate([firsts[link.hub] + link.pairs.other_rows for link in links])
    is_forced = np.split(_forced(own, other), np.cumsum([len(link.pairs) for link in links])[:-1])
    for link, chosen in zip(links, is_forced, strict=True):
        if np.count_nonzero(chosen) < _FEWEST_PAIRS:
            continue
        pairs = link.pairs.take(chosen)
        strays = np.abs(pairs.offsets - median(pairs.offsets))
        arrivals = pairs.other.begin[pairs.other_rows] - pairs.own.begin[pairs.rows]
        # Ranks that only run side by side start as nearly together as they end.
        if 3 * median(strays) < median(np.abs(arrivals - median(pairs.offsets))):
            pairs = pairs.take(strays <= np.maximum(20 * median(strays), 0.25 * pairs.lengths))
            yield Group(link.hub, [Link(link.member, link.hub, pairs)], is_certain=False)


def _between_neighbours(family: Family, placed: Sequence[Placed]) -> list[Link]:
    """The possible pairs of those series that often end at one distance. To take too many is safe."""
    widths: dict[Link, float] = {}
    for hub, own in combinations(placed, 2):
        if not family.may_be_partners(own.series, hub.series):
            continue
        pairs = Agreement.at_offset(own.series, hub.series)
        pairs = pairs.take(pairs.gaps <= own.doubt_against(hub) + own.series.placing)
        count = max(_FEWEST_PAIRS, min(len(own.series), len(hub.series)) // 4)
        if len(offsets := np.sort(pairs.offsets)) >= count:
            width = float((offsets[count - 1 :] - offsets[: len(offsets) - count + 1]).min())
            widths[Link(own, hub, pairs)] = width + max(1000.0, own.series.side.resolution)
    least = dict.fromkeys(placed, np.inf)
    for link, width in widths.items():
        least[link.member], least[link.hub] = min(least[link.member], width), min(least[link.hub], width)
    return [
        link
        for link, width in widths.items()
        if width <= max(4 * least[link.member], 4 * least[link.hub], _SAME_END * median(link.pairs.lengths))
    ]


def _forced(own: np.ndarray, other: np.ndarray) -> Mask:
    """Of possible pairs of operations, those that must hold if each operation has one partner."""
    count = max(own.max(), other.max()) + 1
    is_open, is_forced = np.ones(len(own), bool), np.zeros(len(own), bool)

    def uses(chosen: Mask) -> np.ndarray:
        return np.bincount(np.append(own[chosen], other[chosen]), minlength=count)

    while True:
        choices = uses(is_open)
        is_needed = is_open & ((choices[own] == 1) | (choices[other] == 1))
        if not is_needed.any():
            return is_forced
        # An operation that two others need has several partners, or a record is missing.
        taken = uses(is_needed)
        is_forced |= is_needed & (taken[own] == 1) & (taken[other] == 1)
        is_open &= (taken[own] == 0) & (taken[other] == 0)
