"""Sorts the series of one name into groups of partners, once their clocks are aligned.

Where the files name a group, its series only have to meet. Elsewhere that is not enough, since groups that
run side by side overlap as well. Partners show themselves by *leaving together*: their ends agree to a few
microseconds, or far better than their starts do. A group that could be part of a larger one is not claimed.
"""

import math
from collections.abc import Hashable, Iterable, Iterator, Sequence
from functools import cached_property
from itertools import product

import numpy as np
from attrs import Factory, define, evolve, frozen

from tracemerge.timeline.arrays import Floats, Mask
from tracemerge.timeline.model.evidence import Direction, Pattern

from ..curve import median, running_median
from .families import Family
from .meeting import meet
from .series import LONG, Agreement, Series, typical

_TOGETHER = 3e3  # nanoseconds by which the ends of true partners usually scatter, at most
_PROVED = 5.0  # in natural logarithms of the odds
_CLEARLY = 2.5  # times
_MOST_TRIED, _PROBES = 8, 8


@frozen(eq=False)
class Placed:
    """A series on the timeline."""

    recorded: Series
    series: Series
    """The same rows, with times that count from the timeline's start."""
    island: Hashable
    """Times can be compared only within one: nothing but an assumption ties it to the others."""
    doubt: float
    """How far its clock may be from the others of its island."""
    span: tuple[float, float]
    """When its source was recording."""
    is_alone: bool
    """Its source has no other series."""

    def take(self, rows: Mask) -> "Placed":
        return evolve(self, recorded=self.recorded.take(rows), series=self.series.take(rows))

    def doubt_against(self, other: "Placed") -> float:
        return 0.0 if self.series.side.node == other.series.side.node else self.doubt + other.doubt

    def is_beside(self, other: "Placed") -> bool:
        return self.island == other.island and self.span[0] < other.span[1] and other.span[0] < self.span[1]

    def count_within(self, span: tuple[float, float]) -> int:
        return int(np.count_nonzero((self.series.begin >= span[0]) & (self.series.end <= span[1])))


@frozen(eq=False)
class Link:
    """A series, and its operations paired with those of a hub."""

    member: Placed
    hub: Placed
    pairs: Agreement

    @property
    def is_complete(self) -> bool:
        """Whether nearly all that both were recording is paired, on one side at least."""
        return len(self.pairs) >= 0.9 * min(self._counts)

    @property
    def is_mutual(self) -> bool:
        return len(self.pairs) >= 0.7 * max(self._counts)

    @cached_property
    def _counts(self) -> tuple[int, int]:
        return self.member.count_within(self.hub.span), self.hub.count_within(self.member.span)

    @cached_property
    def strays(self) -> Floats:
        """How far each pair's ends differ, apart from a steady offset, drift or lag."""
        pairs = self.pairs
        levels = pairs.levels - pairs.lag_share(pairs.lengths) * pairs.lengths
        return levels - median(levels)

    @cached_property
    def scatter(self) -> float:
        sizes = np.diff(self.strays) if len(self.pairs) > 2 else self.pairs.offsets
        return typical(np.abs(sizes) + max(100.0, self.member.series.side.resolution / 2))

    @cached_property
    def slips(self) -> bool:
        """Whether the ends part for good again and again, as those of two servers do with each step."""
        limit = 8 * self.scatter + 0.01 * self.pairs.lengths
        changes = np.abs(np.diff(running_median(self.strays, 5))) > limit[1:]
        return int(np.count_nonzero(changes)) > len(self.pairs) // 200

    @cached_property
    def is_proved(self) -> bool:
        pairs = self.pairs
        if not self.is_complete or self.slips:
            return False
        if _is_in_every_group(pairs.own, pairs.other) or _is_in_every_group(pairs.other, pairs.own):
            return True
        # Threads drift apart unless they wait for each other, and these have nothing else to wait in.
        is_on_threads = (pairs.own.patterns == Pattern.THREADS).all()
        if is_on_threads and self.member.is_alone and self.hub.is_alone and len(pairs) >= LONG:
            return len(pairs) >= 0.98 * min(self._counts)
        arrivals = pairs.other.begin[pairs.other_rows] - pairs.own.begin[pairs.rows]
        # Devices that run the same steps side by side may end as closely, but then they also start so.
        lateness = arrivals - pairs.offsets
        is_apart = np.abs(lateness - median(lateness)) > 8 * max(self.scatter, 500)
        together = np.count_nonzero(is_apart & (np.abs(self.strays) <= 4 * self.scatter))
        needed = 2 if self.scatter <= _TOGETHER else 3 + len(pairs) / 10
        if together >= max(needed, 0.7 * np.count_nonzero(is_apart)):
            return True
        ratio = typical(np.abs(np.diff(arrivals)) + 1) / self.scatter if len(pairs) > 2 else 0.0
        # Unrelated groups end as far apart as their last members start, which is somewhat less than others.
        return (
            ratio >= _CLEARLY and (len(pairs) - 1) * math.log(math.cosh(math.log(ratio / 1.5))) >= 2 * _PROVED
        )


def _is_in_every_group(own: Series, other: Series) -> bool:
    """Then `own` takes part in all of `other`'s operations, whichever group they are of."""
    choices = [ranks for ranks in other.group.choices if len(ranks) != 1]
    return bool(choices) and all(own.rank in ranks for ranks in choices)


@define(eq=False)
class Group:
    hub: Placed
    links: list[Link] = Factory(list)
    is_certain: bool = True
    """The files say that these belong together."""
    absent: frozenset[Hashable] = frozenset()
    """The parties that belong to it and have a series, which does not meet the hub's."""
    is_partial: bool = False
    """It may have further members."""
    unrecorded: int = 0
    """About how many of its members have no file."""

    @property
    def members(self) -> list[Placed]:
        return [self.hub, *(link.member for link in self.links)]


def form_groups(family: Family, placed: Sequence[Placed]) -> list[Group]:
    """The longest series of a group is its hub. Those that find no partner are groups of one."""
    groups: list[Group] = []
    rivals: list[tuple[Group, Group, Link]] = []
    ends = _EndIndex(placed)
    for own in sorted(placed, key=lambda each: -len(each.series)):
        possible = [
            g for g in groups if own.is_beside(g.hub) and family.may_be_partners(own.series, g.hub.series)
        ]
        met = [(group, link) for group in ends.nearest(own, possible) if (link := _link(own, group.hub))]
        home, link = _choose(family, met) or (Group(own), None)
        if link:
            home.links.append(link)
            home.is_certain &= _is_certain(family, link)
        else:
            groups.append(home)
        if not (link and _is_certain(family, link)):
            rivals += [(home, group, each) for group, each in met if group is not home and each.is_mutual]
    homes = _join_parts(groups, rivals)
    apart = [
        (homes[own], homes[other], link) for own, other, link in rivals if homes[own] is not homes[other]
    ]
    doubted = {group for *both, link in apart for group in both if _may_be_member(link, group)}
    settled = [group for group in groups if homes[group] is group and group not in doubted]
    return [each for group in settled if (each := _checked(group, family, placed))]


def _join_parts(groups: list[Group], rivals: list[tuple[Group, Group, Link]]) -> dict[Group, Group]:
    """The group that each has become part of.

    A series that always arrives with its group's hub proves nothing with that, but may with another member.
    """
    homes, tried = {group: group for group in groups}, set()
    for own, other, link in rivals:
        main, part = sorted((homes[own], homes[other]), key=groups.index)
        sizes = main, len(main.links), part, len(part.links)
        if main is part or sizes in tried or not (_may_be_member(link, main) or _may_be_member(link, part)):
            continue
        tried.add(sizes)
        if {each.series.party for each in main.members} & {each.series.party for each in part.members}:
            continue
        links = [each for member in part.members if (each := _link(member, main.hub)) and each.is_complete]
        across = (_link(*both) for both in product(part.members[:_MOST_TRIED], main.members[:_MOST_TRIED]))
        if len(links) == len(part.members) and any(
            each and each.scatter < _CLEARLY * link.scatter and each.is_proved for each in across
        ):
            main.links += links
            main.is_certain = False
            homes = {group: main if home is part else home for group, home in homes.items()}
    return homes


def _link(own: Placed, hub: Placed) -> Link | None:
    pairs = meet(own.series, hub.series, own.doubt_against(hub))
    return Link(own, hub, pairs) if pairs else None


def _is_certain(family: Family, link: Link) -> bool:
    own = link.member.series
    return family.are_of_one_group(own, link.hub.series) and not own.is_unaddressed.any()


def _choose(family: Family, met: list[tuple[Group, Link]]) -> tuple[Group, Link] | None:
    if certain := [each for each in met if _is_certain(family, each[1])]:
        # Several streams may serve groups of the same ranks.
        return max(certain, key=lambda each: (len(each[1].pairs), -median(np.abs(each[1].pairs.offsets))))
    # A stage of a pipeline shares only some of its sends with each neighbour.
    complete = [
        (group, link)
        for group, link in met
        if link.is_complete
        and not link.slips
        and (link.is_mutual or not link.member.series.is_unaddressed.any())
    ]
    best = min(complete, key=lambda each: each[1].scatter, default=None)
    return best if best and best[1].is_proved else None


def _may_be_member(link: Link, group: Group) -> bool:
    """Whether a series that meets the group, but is not in it, agrees about as well as its members."""
    if not group.links or group.is_certain or link.slips:
        return False
    return link.scatter < _CLEARLY * max(median(np.array([own.scatter for own in group.links])), _TOGETHER)


def _checked(group: Group, family: Family, placed: Sequence[Placed]) -> Group | None:
    """Compares the group with what the files say of it. None if it cannot be whole."""
    if not group.links:
        return group
    members = [each.series for each in group.members]
    parties, stated = {each.party for each in members}, members[0].group
    if stated.direction is not Direction.BOTH:
        return group if len(parties) == 2 else None
    # A series on another island may have been recorded at the same time, whatever its clock says.
    others = [
        each
        for each in placed
        if each.series.party not in parties and (each.island != group.hub.island or each.is_beside(group.hub))
    ]
    if certain := next((each for each in members if each.group.is_certain), None):
        absent = frozenset(
            each.series.party for each in others if family.may_be_partners(certain, each.series)
        )
        unrecorded = max(certain.group.size - len(parties | absent), 0)
        return evolve(group, absent=absent, is_partial=unrecorded > 0, unrecorded=unrecorded)
    ranks = {each.rank for each in members}
    if stated.choices:
        beside = {each.series.rank for each in others}
        sizes = [len(listed) for listed in stated.choices if _is_recorded_part(ranks, listed, beside)]
        unrecorded = min(sizes, default=0) - len(ranks)
        return evolve(group, is_partial=unrecorded > 0, unrecorded=unrecorded) if sizes else None
    # Had a long series any partners on another island, they would have tied the two.
    if len(members[0]) < LONG and any(each.island != group.hub.island for each in others):
        return None
    recorded = {each.series.rank for each in placed if each.series.rank is not None}
    lacking = max(stated.size, max(recorded) + 1) / len(recorded) - 1 if recorded else 0
    return evolve(group, is_partial=len(parties) < stated.size, unrecorded=math.ceil(len(parties) * lacking))


def _is_recorded_part(ranks: set[int | None], listed: Sequence[int], beside: Iterable[int | None]) -> bool:
    return all(rank in listed for rank in ranks) and not any(rank in listed for rank in beside)


class _EndIndex:
    """Picks the hubs whose ends are nearest, so that many groups need not all be tried."""

    def __init__(self, placed: Sequence[Placed]) -> None:
        self._placed = placed

    @cached_property
    def _numbers(self) -> dict[Placed, int]:
        return {each: number for number, each in enumerate(self._placed)}

    @cached_property
    def _keys(self) -> np.ndarray:
        """Complex numbers sort by their real part first."""
        return np.concatenate([n + 1j * np.sort(each.series.end) for each, n in self._numbers.items()])

    def nearest(self, own: Placed, groups: list[Group]) -> Iterator[Group]:
        if len(groups) <= _MOST_TRIED:
            return iter(groups)
        probes = own.series.end[np.linspace(0, len(own.series) - 1, _PROBES).astype(int)]
        wanted = np.array([self._numbers[group.hub] for group in groups])[:, None] + 1j * probes
        found = self._keys.take(np.searchsorted(self._keys, wanted) - [[[1]], [[0]]], mode="clip")
        offsets = np.where(found.real == wanted.real, found.imag - probes, np.inf)
        offsets = np.take_along_axis(offsets, np.abs(offsets).argmin(axis=0)[None], axis=0)[0].clip(max=1e18)
        # A partner's ends are near, and keep their distance.
        spread = np.median(np.abs(np.diff(offsets)), axis=1) + 0.1 * np.median(np.abs(offsets), axis=1)
        return (groups[row] for row in np.argsort(spread, kind="stable")[:_MOST_TRIED])
