"""Chooses which series of different ranks to compare, to tie their clocks or to check that they share one.

A proof is costly, and the work must grow with the number of ranks, not with its square. So ranks are taken in
order, and each series is compared with a few earlier ones, and only while nothing ties their clocks at that
time. All other operations are matched after alignment, which needs no proof of an offset.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from functools import partial
from itertools import chain, islice
from typing import NamedTuple

import numpy as np
from attrs import evolve

from tracemerge.timeline.arrays import Floats, Ints
from tracemerge.timeline.model.clocks import REALTIME
from tracemerge.timeline.model.evidence import Direction, Role
from tracemerge.timeline.store.recorder import OrderedMap
from tracemerge.timeline.wording import format_duration

from ..participant import Node, Participant
from .families import Families, Family, most_kept
from .following import Followed, pair_series
from .joins import gather
from .meeting import meet
from .pairs import Pairing
from .proof import Hunch, Kinship, Prior, Refusal
from .series import Series

_SAME_TIME = 1e9  # nanoseconds; no job starts again as soon as this
_LOWEST_TRIED, _LATEST_TRIED, _MOST_FAILURES, _MOST_LOOKED_AT = 8, 2, 16, 256
_ENOUGH_TO_VOUCH = 8
_REMEDY = "Record more steps on all ranks at once, keep runs in separate folders, or add a [[sync]]"


class Ties(NamedTuple):
    proved: Sequence[Pairing]
    refusals: Mapping[int, str]
    """By source: why some of its operations could not be used."""


def tie_clocks(families: Families, sources: Sequence[Participant]) -> Ties:
    search = _Search(families, most_kept(families), lambda series: series.side.node)
    proved = list(search.run())
    refusals: dict[int, str] = {}
    for own, other, refusal in search.refusals:
        for first, second in ((own, other), (other, own)):
            reason = f"its {first.name} and those of {second.source.label} {refusal.reason}. {_REMEDY}"
            refusals.setdefault(first.source.index, reason)
    for name, family in gather(sources, Role.EXCHANGE).items():
        for parked in family if len({each.source for each in family}) > 1 else ():
            reason = f"its {name} operations need not overlap on all ranks, so they bound nothing"
            refusals.setdefault(parked.source.index, reason)
    return Ties(proved, refusals)


def doubt_hosts(families: Families, map_tasks: OrderedMap) -> dict[int, str]:
    """The sources whose collectives show that they are not on the clock of others that name their host."""
    by_node: defaultdict[Node, list[Family]] = defaultdict(list)
    for family in families:
        members = defaultdict(list)
        for series in family.series:
            if ordered := series.take(~series.is_unaddressed) if series.is_unaddressed.any() else series:
                members[series.side.node].append(ordered)
        for node, own in members.items():
            by_node[node].append(family._replace(series=own))
    return dict(chain.from_iterable(map_tasks(partial(_doubts, most_kept(families)), by_node.values())))


def _doubts(most: int, of_one_clock: Families) -> list[tuple[int, str]]:
    search = _Search(of_one_clock, most, lambda series: series.source.index, vouches=True)
    faults = [
        (pairing.own, pairing.other, f"end {format_duration(miss)} apart")
        for pairing in search.run()
        if (miss := pairing.disagreement())
    ]
    faults += (
        (own, other, "do not overlap if both are on one clock")
        for own, other, why in search.refusals
        if why.clocks_disagree
    )
    return [
        (own.source.index, f"the collectives of {own.source.label} and {other.source.label} {fault}")
        for own, other, fault in faults
    ]


class _Tie(NamedTuple):
    """When a unit was tied to another, by its own clock, and how closely."""

    start: float
    stop: float
    leeway: float


class _Search:
    """Ties *units* together: clocks, or else the sources that claim one clock."""

    def __init__(
        self, families: Families, most: int, unit_of: Callable[[Series], Hashable], vouches: bool = False
    ) -> None:
        """With `vouches`, series that meet as they are tie their units without a proof."""
        self._families, self._most, self._vouches, self._unit_of = families, most, vouches, unit_of
        units = dict.fromkeys(unit_of(series) for family in families for series in family.series)
        self._numbers = {unit: number for number, unit in enumerate(units)}
        self._sets = np.arange(len(units))
        """Units that are tied, directly or not, have the same number here."""
        self._ties: defaultdict[int, list[_Tie]] = defaultdict(list)
        self._hunches: defaultdict[Hashable, dict[tuple[Hashable, ...], Hunch]] = defaultdict(dict)
        """By the two parties, and then by the two series."""
        self._tried: dict[Hashable, int] = {}
        """By the two series: how many hunches there were at their last comparison."""
        self.refusals: list[tuple[Series, Series, Refusal]] = []

    def run(self) -> Iterator[Pairing]:
        """Operations whose ends meet give the best ties, so they go first."""

        def firm(series: Series) -> Series | None:
            return series if series.ends_meet.any() else None

        def loose(series: Series) -> Series | None:
            return None if series.ends_meet.any() or series.is_unaddressed.all() else series

        def unaddressed(series: Series) -> Series | None:
            return series.take(series.is_unaddressed) if series.is_unaddressed.any() else None

        # The later rounds try again where there are new hunches.
        for part in (firm, loose, unaddressed, firm, loose) if len(self._sets) > 1 else ():
            for family in self._families:
                yield from self._search(family._replace(series=[*filter(None, map(part, family.series))]))

    def _search(self, family: Family) -> Iterator[Pairing]:
        series, failures = list(family.series), Counter[int]()
        units = np.array([self._numbers[self._unit_of(each)] for each in series], np.int64)
        spans = np.array(list(map(_span, series)))
        for row, unit in enumerate(units.tolist()):
            is_tied, is_chain = self._is_tied(unit, series[row]), _is_in_chain(series[row])
            if is_chain:
                # What a stage shares with one neighbour is of no use with the other, tied or not.
                is_open = len(set(self._sets[units])) > 1 or not is_tied
                rows = _neighbours(family, row) if is_open else []
            else:
                apart = self._sets[units[: row + 1]] if is_tied else units[: row + 1]
                rows = _worth_trying(family, row, np.flatnonzero(apart != apart[-1]), spans)
            # Where one of a rank's cycles nearly gave a proof, its others need not be tried.
            promising: set[Hashable] = set()
            for at in rows:
                sets = self._sets[unit], self._sets[units[at]]
                if series[at].party in promising or (is_tied and sets[0] == sets[1] and not is_chain):
                    continue
                # Failures count against the smaller set, so that a few odd ranks do not stop the search.
                smaller = min(sets, key=lambda each: np.count_nonzero(self._sets == each))
                if failures[smaller] >= _MOST_FAILURES:
                    continue
                verdict = self._compare(family, series[row], series[at])
                if isinstance(verdict, Followed):
                    yield self._tie(unit, int(units[at]), verdict)
                    is_tied = self._is_tied(unit, series[row])
                    if is_chain:
                        paired = verdict.pairs.own.begin[verdict.pairs.rows]
                        series[row] = series[row].take(~np.isin(series[row].begin, paired)) or series[row]
                elif verdict:
                    self.refusals.append((series[row], series[at], verdict))
                    is_sure = family.are_of_one_group(series[row], series[at])
                    if is_sure and verdict.hunch and verdict.hunch.odds > 1:
                        promising.add(series[at].party)
                    else:
                        failures[smaller] += 1

    def _tie(self, unit: int, other_unit: int, followed: Followed) -> Pairing:
        pairing = Pairing.of(followed, self._most)
        if unit != other_unit and len(pairing.own):
            self._sets[self._sets == self._sets[unit]] = self._sets[other_unit]
            self._ties[unit].append(_Tie(*_span(pairing.own), pairing.leeway))
            self._ties[other_unit].append(_Tie(*_span(pairing.other), pairing.leeway))
        return pairing

    def _is_tied(self, unit: int, own: Series) -> bool:
        """Whether these operations can be matched by their times, once the ties so far have been fitted."""
        (first, last), untied = _span(own), 0.0
        spacing, reached = (last - first) / len(own), first
        for tie in sorted(self._ties[unit][-_MOST_LOOKED_AT:]):
            if tie.leeway <= spacing / 2 or not own.ends_meet.any():
                margin = max(_SAME_TIME, (tie.stop - tie.start) / 4)
                untied += max(min(tie.start - margin, last) - reached, 0)
                reached = max(reached, min(tie.stop + margin, last))
        return bool(self._ties[unit]) and untied + last - reached <= 0.1 * (last - first)

    def _compare(self, family: Family, own: Series, other: Series) -> Followed | Refusal | None:
        """None if there is nothing new to compare."""
        is_sure = family.are_of_one_group(own, other) and not own.is_unaddressed.all()
        known = self._hunches[own.party, other.party] if is_sure else {}
        both = own.identity, other.identity
        hunches = [
            hunch for of, hunch in known.items() if of[0] != both[0] and of[1] != both[1] and hunch.odds
        ]
        key = *both, own.is_unaddressed.all()
        if self._tried.get(key, -1) >= len(hunches):
            return None
        self._tried[key] = len(hunches)
        if not len(common := np.intersect1d(own.kinds, other.kinds)):
            return None
        own, other = (each.take(np.isin(each.kinds, common)) for each in (own, other))
        met = _as_they_are(own, other) if self._vouches else None
        verdict = met or pair_series(own, other, _prior(own, other, is_sure)._replace(hunches=hunches))
        if isinstance(verdict, Followed):
            self._tried[key], known[both] = _MOST_LOOKED_AT, Hunch.of(verdict.pairs)
        elif verdict.hunch:
            known[both] = verdict.hunch
        return verdict


def _as_they_are(own: Series, other: Series) -> Followed | None:
    """The pairs of two series on one clock, if nearly all of them meet."""
    offset = own.origin - other.origin
    own = evolve(own, origin=other.origin, begin=own.begin + offset, end=own.end + offset)
    pairs = meet(own, other, 0.0)
    if not pairs or len(pairs) < 0.98 * min(len(own), len(other)):
        return None
    is_enough = len(pairs) >= _ENOUGH_TO_VOUCH or (own.group.is_certain and other.group.is_certain)
    return Followed.whole(pairs) if is_enough else None


def _is_in_chain(series: Series) -> bool:
    """True for the batches of a known group, which as a rule are those of a pipeline's stage."""
    return series.group.is_certain and bool(series.group.ranks) and bool(series.is_unaddressed.all())


def _neighbours(family: Family, row: int) -> list[int]:
    """The series of the group's rank before this one. Ranks further apart only pass each other's pace on."""
    own = family.series[row]
    before = max((rank for rank in own.group.ranks if rank < (own.rank or 0)), default=None)
    rows = (at for at in range(row) if family.series[at].rank == before)
    return [at for at in rows if family.may_be_partners(own, family.series[at])]


def _worth_trying(family: Family, row: int, earlier: Ints, spans: Floats) -> list[int]:
    """Some of the `earlier` rows, nearest in time first. A rank's partners are the lowest or the latest."""
    own = family.series[row]
    gaps = np.maximum(spans[earlier, 0] - spans[row, 1], spans[row, 0] - spans[earlier, 1]).clip(_SAME_TIME)

    def possible(rows: Ints, count: int) -> list[int]:
        found = (at for at in rows.tolist() if family.may_be_partners(own, family.series[at]))
        if own.group.is_named:
            return list(islice(found, count))
        alike_first = sorted(islice(found, 8 * count), key=lambda at: family.series[at].stream != own.stream)
        return alike_first[:count]

    lowest = possible(earlier[np.argsort(gaps, kind="stable")], _LOWEST_TRIED)
    latest = possible(earlier[gaps == gaps.min(initial=np.inf)][::-1], _LATEST_TRIED)
    is_sure = own.group.is_certain and own.group.direction is Direction.BOTH
    return list(dict.fromkeys([*lowest, *latest] if is_sure else [*lowest[:1], *latest, *lowest]))


def _prior(own: Series, other: Series, is_sure: bool) -> Prior:
    are_walls = own.side.declared.name == other.side.declared.name == REALTIME.name
    if not are_walls and own.side.node != other.side.node:
        return Prior(Kinship.SAME_GROUP if is_sure else Kinship.UNKNOWN, None)
    offset = float(own.origin - other.origin)
    is_apart = max(own.begin[0] + offset - other.end[-1], other.begin[0] - own.end[-1] - offset) > _SAME_TIME
    return Prior(Kinship.SAME_GROUP if is_sure and not is_apart else Kinship.UNKNOWN, offset, is_apart)


def _span(series: Series) -> tuple[float, float]:
    return series.origin + series.begin[0], series.origin + series.end[-1]
