"""Finds two tools that timed one process on different clocks, by the launches or kernels that both saw."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import lru_cache

import numpy as np
from attrs import evolve

from tracemerge.timeline.model.evidence import Role

from ..participant import Participant
from .following import Followed, pair_series
from .joins import Parked, gather
from .pairs import Pairing
from .proof import Kinship, Prior
from .series import Series, load_series

_KEPT_FOR_TOOLS = 2**14
_MOST_TRIED = 16
# Two tools time one thing alike to about a microsecond. Two ranks of one job keep step, but not so closely.
_SAME_EVENT = 10e3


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
