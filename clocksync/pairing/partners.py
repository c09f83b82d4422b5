"""Chooses which series to compare: those of different ranks, and those of two tools in one process.

The work must grow with the number of ranks, and not with its square. So ranks are taken in order, and one
that its predecessors do not account for becomes a *hub*, which later ranks are compared with. A group thus
has one hub, or a few if its lowest rank lost records.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import chain, pairwise

import numpy as np
from attrs import Factory, define, evolve, frozen

from tracemerge.timeline.arrays import Floats
from tracemerge.timeline.model.clocks import REALTIME
from tracemerge.timeline.model.evidence import Role

from ..participant import Participant
from .following import Followed, Pairing, pair_series
from .joins import Parked, gather
from .proof import Kinship, Prior, Refusal
from .series import Series, load_series

# How many operations become evidence: over all ranks and series, and at least for each.
_KEPT_IN_ALL, _FEWEST_KEPT = 2**18, 64
_SAME_TIME = 1e9  # nanoseconds; no job starts again as soon as this
_LOWEST_HUBS, _LATEST_HUBS = 8, 2
_ENOUGH_PAIRED = 0.8
_REMEDY = "Record more steps on all ranks at once, keep runs in separate folders, or add a [[sync]]"
_KEPT_FOR_TOOLS = 2**14
_MOST_TRIED = 16
# Two tools time one thing alike to about a microsecond. Two ranks of one job keep step, but not so closely.
_SAME_EVENT = 10e3


@frozen
class RankPairings:
    proved: Sequence[Pairing] = ()
    refusals: dict[int, str] = Factory(dict)
    """By source: why some of its operations could not be used."""
    disagreeing: Sequence[tuple[Participant, Participant]] = ()
    """Their operations are not paired, but cannot be on one clock."""


@define(eq=False)
class _Hub:
    series: Series
    shortest: Floats
    """Each operation's length on the rank that came last, which is about that of its own work."""


def pair_ranks(sources: Sequence[Participant]) -> RankPairings:
    families = gather(sources, Role.COLLECTIVE)
    search = _Search(max(_FEWEST_KEPT, _KEPT_IN_ALL // max(1, sum(map(len, families.values())))))
    proved = [pairing for family in families.values() for pairing in search.pair_family(family)]
    for name, family in gather(sources, Role.EXCHANGE).items():
        for parked in family if len({each.source for each in family}) > 1 else ():
            reason = f"its {name} operations need not overlap on all ranks, so they bound nothing"
            search.refusals.setdefault(parked.source.index, reason)
    return RankPairings(proved, search.refusals, search.disagreeing)


class _Search:
    def __init__(self, most: int) -> None:
        self._most = most
        self.refusals: dict[int, str] = {}
        self.disagreeing: list[tuple[Participant, Participant]] = []

    def pair_family(self, family: list[Parked]) -> Iterator[Pairing]:
        """A family is all the series of one name."""
        if len({parked.source for parked in family}) < 2:
            return
        family = sorted(
            family, key=lambda each: (each.source.recording.rank is None, each.source.recording.rank)
        )
        has_twins, hubs = _has_twins([parked.source for parked in family]), _Hubs()
        found: list[tuple[Pairing, _Hub]] = []
        for own in chain.from_iterable(map(load_series, family)):
            is_paired = np.zeros(len(own), bool)
            for hub in hubs.to_try(own):
                if followed := self._compare(own, hub.series, has_twins):
                    pairs = followed.pairs
                    is_paired[np.searchsorted(own.begin, pairs.own.begin[pairs.rows])] = True
                    at = np.searchsorted(hub.series.begin, pairs.other.begin[pairs.other_rows])
                    hub.shortest[at] = np.minimum(hub.shortest[at], pairs.lengths)
                    found.append((Pairing.of(followed, self._most), hub))
                if is_paired.mean() >= _ENOUGH_PAIRED:
                    break
            else:
                hubs.add(own)
        for pairing, hub in found:
            yield evolve(pairing, work=hub.shortest[np.searchsorted(hub.series.begin, pairing.other.begin)])

    def _compare(self, own: Series, other: Series, has_twins: bool) -> Followed | None:
        common = np.intersect1d(own.kinds, other.kinds)
        if not len(common):
            return None
        own, other = (each.take(np.isin(each.kinds, common)) for each in (own, other))
        verdict = pair_series(own, other, _prior(own, other, has_twins))
        if isinstance(verdict, Followed):
            return verdict
        self._refuse(own, other, verdict)
        return None

    def _refuse(self, own: Series, other: Series, refusal: Refusal) -> None:
        for first, second in ((own, other), (other, own)):
            reason = f"its {first.name} and those of {second.source.label} {refusal.reason}. {_REMEDY}"
            self.refusals.setdefault(first.source.index, reason)
        if refusal.clocks_disagree:
            self.disagreeing.append((own.source, other.source))


def _prior(own: Series, other: Series, has_twins: bool) -> Prior:
    are_walls = own.side.declared.name == other.side.declared.name == REALTIME.name
    if not are_walls and own.side.node != other.side.node:
        is_certain = own.group.is_certain and other.group.is_certain
        return Prior(Kinship.SAME_GROUP if is_certain else Kinship.UNKNOWN, None)
    offset = float(own.origin - other.origin)
    gap = max(own.begin[0] + offset - other.end[-1], other.begin[0] - own.end[-1] - offset)
    is_certain = own.group.is_certain and other.group.is_certain and not has_twins and gap <= _SAME_TIME
    return Prior(Kinship.SAME_GROUP if is_certain else Kinship.UNKNOWN, offset, apart=gap > _SAME_TIME)


def _has_twins(sources: list[Participant]) -> bool:
    """Whether some rank was recorded twice at one time, as when two jobs lie in one folder."""
    spans = defaultdict(list)
    for source in dict.fromkeys(sources):
        if source.recording.rank is not None and (span := source.wall_span):
            spans[source.recording.rank].append(span)
    return any(a[1] > b[0] for own in spans.values() for a, b in pairwise(sorted(own)))


class _Hubs:
    def __init__(self) -> None:
        self._hubs: list[_Hub] = []
        self._spans: Floats = np.empty((0, 2))
        self._by_rank: defaultdict[int | None, list[_Hub]] = defaultdict(list)

    def add(self, series: Series) -> None:
        hub = _Hub(series, series.end - series.begin)
        self._hubs.append(hub)
        self._by_rank[series.rank].append(hub)
        self._spans = np.vstack([self._spans, _span(series)])

    def to_try(self, own: Series) -> list[_Hub]:
        """The nearest in time. Ranks in a row have the latest hub, and strided ones one of the lowest."""
        first, last = _span(own)
        gaps = np.maximum(self._spans[:, 0] - last, first - self._spans[:, 1]).clip(_SAME_TIME)
        order = np.argsort(gaps, kind="stable")
        nearest = order[gaps[order] == gaps.min(initial=np.inf)]
        rows = [*nearest[-_LATEST_HUBS:][::-1]] if not own.group.is_certain else []
        hubs = [self._hubs[row] for row in dict.fromkeys([*order[:1], *rows, *order[:_LOWEST_HUBS]])]
        if own.group.peer is not None:
            hubs = self._by_rank[own.group.peer]
        hubs = [hub for hub in hubs if _may_be_partners(own, hub.series)]
        return sorted(hubs, key=lambda hub: not own.group.is_named and hub.series.stream != own.stream)


def _span(series: Series) -> tuple[float, float]:
    return series.origin + series.begin[0], series.origin + series.end[-1]


def _may_be_partners(own: Series, other: Series) -> bool:
    if own.source is other.source or (own.rank is not None and own.rank == other.rank):
        return False
    return own.group.direction.value == -other.group.direction.value and other.group.peer in (None, own.rank)


# Two tools in one process


def pair_tools(sources: Sequence[Participant]) -> list[Pairing]:
    """Pairs the launches that two tools timed in one process or, failing those, the kernels."""
    found: dict[frozenset[Participant], Pairing] = {}
    load = lru_cache(maxsize=_MOST_TRIED + 1)(lambda parked: list(load_series(parked)))
    # Launches come first, since they are timed on the host's clock itself.
    for _, family in sorted(gather(sources, Role.SAME).items(), reverse=True):
        for own, others in _candidates(family):
            if any(frozenset((own.source, other.source)) in found for other in others):
                continue
            pairs = [(series, other) for series in load(own) for each in others for other in load(each)]
            proved = list(filter(None, (_compare_tools(*pair) for pair in pairs[: 4 * _MOST_TRIED])))
            if proved:
                best = Pairing.of(min(proved, key=lambda each: each.pairs.scatter), _KEPT_FOR_TOOLS)
                found[frozenset((own.source, best.other.source))] = best
    return list(found.values())


def _candidates(family: list[Parked]) -> Iterator[tuple[Parked, list[Parked]]]:
    """Each source with the earlier ones that may have watched its process, on another clock."""
    earlier: defaultdict[tuple[str, int | None], list[Parked]] = defaultdict(list)
    by_clock: defaultdict[str, list[Parked]] = defaultdict(list)
    for own in family:
        node, rank = own.source.node(own.heading.clock), own.source.recording.rank
        clock = node.name if node.owner < 0 else f"{node.name} {node.owner}"
        # On one kind of clock, sources are ranks or runs, unless only one of two knows its rank.
        others = [each for name, known in by_clock.items() if name != clock for each in known]
        if rank is not None:
            others += earlier[clock, None][:_MOST_TRIED] + earlier[clock, rank]
        else:
            others += [
                each for each in by_clock[clock][:_MOST_TRIED] if each.source.recording.rank is not None
            ]
        pids = own.source.pids
        others = [
            each
            for each in others
            if each.source is not own.source and each.source.node(each.heading.clock) != node
            if None in (rank, each.source.recording.rank) or rank == each.source.recording.rank
            if not (pids and each.source.pids) or pids & each.source.pids
        ]
        if others:
            yield own, others[:_MOST_TRIED]
        earlier[clock, rank].append(own)
        by_clock[clock].append(own)


def _compare_tools(own: Series, other: Series) -> Followed | None:
    if None not in (own.pid, other.pid) and own.pid != other.pid:
        return None
    is_known = [np.isin(each.kinds, np.intersect1d(own.kinds, other.kinds)) for each in (own, other)]
    if max(known.mean() for known in is_known) >= 0.5:
        own, other = own.take(is_known[0]), other.take(is_known[1])
    else:  # one tool writes names mangled or cut short
        own, other = (evolve(each, kinds=np.zeros_like(each.kinds)) for each in (own, other))
    verdict = pair_series(own, other, Prior(Kinship.UNKNOWN, None))
    return verdict if isinstance(verdict, Followed) and verdict.pairs.scatter <= _SAME_EVENT else None
