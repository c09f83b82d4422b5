"""Loads the series of all ranks, and says which of them the files allow to be partners."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import chain, pairwise
from typing import NamedTuple, TypeAlias

from attrs import evolve

from tracemerge.timeline.model.evidence import Role

from ..participant import Participant, Side
from .joins import gather
from .series import Series, load_series

# How many operations become evidence: over all ranks and series, and at least for each.
_KEPT_IN_ALL, _FEWEST_KEPT = 2**18, 64


class Family(NamedTuple):
    """All series of one name, lowest rank first."""

    series: Sequence[Series]
    has_twins: bool
    """Some rank was recorded twice at one time, as when two jobs lie in one folder."""

    def may_be_partners(self, own: Series, other: Series) -> bool:
        mine, theirs = own.group, other.group
        if own.party == other.party or mine.direction.value != -theirs.direction.value:
            return False
        if own.source is not other.source and own.rank is not None and own.rank == other.rank:
            return False
        if self.has_twins and own.source.format != other.source.format:
            return False
        if mine.is_named and theirs.is_named and mine.name != theirs.name:
            return False
        return _admits(own, other.rank) and _admits(other, own.rank)

    def are_of_one_group(self, own: Series, other: Series) -> bool:
        """Whether the files say so of two that may be partners."""
        return own.group.is_certain and other.group.is_certain and not self.has_twins

    def with_sources(self, sources: Sequence[Participant]) -> "Family":
        """The same series, of later versions of their sources."""
        sides = (Side(sources[each.source.index], each.side.clock) for each in self.series)
        return self._replace(
            series=[evolve(s, side=side) for s, side in zip(self.series, sides, strict=True)]
        )


Families: TypeAlias = Sequence[Family]


def _admits(series: Series, rank: int | None) -> bool:
    listed = series.group.peers or series.group.ranks
    return rank is None or not listed or rank in listed


def load_families(sources: Sequence[Participant]) -> Families:
    families = []
    for parked in gather(sources, Role.COLLECTIVE).values():
        series = [*chain.from_iterable(map(load_series, parked))]
        if len({each.party for each in series}) > 1:
            series.sort(key=lambda each: (each.rank is None, each.rank))
            family = Family(series, _has_twins([each.source for each in parked]))
            families.append(family._replace(series=_with_one_peer(family)))
    return families


def _has_twins(sources: list[Participant]) -> bool:
    spans = defaultdict(list)
    for source in dict.fromkeys(sources):
        if source.recording.rank is not None and (span := source.wall_span):
            spans[source.recording.rank].append(span)
    return any(a[1] > b[0] for own in spans.values() for a, b in pairwise(sorted(own)))


def _with_one_peer(family: Family) -> list[Series]:
    """Of the ranks that a peer's number may stand for, the right one names this rank in return."""
    by_rank = defaultdict(list)
    for series in family.series:
        by_rank[series.rank].append(series)

    def settled(own: Series) -> Series:
        if len(own.group.peers) < 2:
            return own
        peers = tuple(p for p in own.group.peers if any(family.may_be_partners(own, s) for s in by_rank[p]))
        return evolve(
            own, group=own.group._replace(peers=peers or own.group.peers, is_certain=len(peers) == 1)
        )

    return list(map(settled, family.series))


def most_kept(families: Families) -> int:
    """How many pairs of two series may become evidence."""
    return max(_FEWEST_KEPT, _KEPT_IN_ALL // max(1, sum(len(family.series) for family in families)))
