"""Finds the members of each collective, once the clocks are aligned.

A collective is whole or is not claimed: every rank of its group that was recorded has to be in it. The one
exception is a collective that never ended because some rank never entered it.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from attrs import evolve

from tracemerge.timeline.arrays import Floats, Ints, Mask
from tracemerge.timeline.model.evidence import Direction, Ranks

from ..curve import median
from ..mapping import Step
from ..participant import Node
from .batches import find_exchanges, find_ring
from .families import Families, Family, most_kept
from .following import Followed
from .groups import Group, Placed, form_groups
from .pairs import Pairing, scatter_by_kind
from .series import Agreement, Series

_NONE = -1
# An operation that took this many nanoseconds, and this many times the longest before it, was given up.
_STUCK, _STUCK_RATIO = 1e9, 10
_DRAINING = 10e6  # nanoseconds in which the operations that were queued behind it are given up too


class Position(NamedTuple):
    """Where a clock is on the timeline."""

    steps: Sequence[Step]
    island: Node
    doubt: float


class Collectives(NamedTuple):
    """Some collectives with the same members: a row for each, and a column for each member."""

    members: Sequence[Series]
    rows: Ints
    """Which of the member's operations it is."""
    work: Floats
    """How long each took on the rank that waited least."""
    scatter: float
    """How far the members' ends usually differ."""
    usual_work: Floats | None
    """Set if ranks that were not recorded may take part: how long each takes when nobody waits for those."""
    is_ring: bool
    """Each member waits only for those in the columns beside it."""
    missing: Sequence[int]
    """The ranks that never entered."""
    unrecorded: int


class Membership(NamedTuple):
    collectives: Sequence[Collectives]
    pairings: Sequence[Pairing]
    """The evidence that these give about the clocks."""


def find_collectives(families: Families, positions: Mapping[Node, Position]) -> Membership:
    collectives: list[Collectives] = []
    pairings: list[Pairing] = []
    most, placing = most_kept(families), _Placing(families, positions)
    for family in families:
        for group, is_ring in _groups(family, list(map(placing.place, family.series))):
            own = list(_collectives(group, len(family.series), is_ring))
            collectives += own
            pairings += () if is_ring or not own else _evidence(group, most)
    return Membership(collectives, pairings)


def with_members(proved: Sequence[Pairing], membership: Membership) -> list[Pairing]:
    """All evidence: the proved pairings, and those of the other series that met."""
    known = {frozenset((each.own.identity, each.other.identity)) for each in proved}
    further = (e for e in membership.pairings if frozenset((e.own.identity, e.other.identity)) not in known)
    pairings = [*proved, *further]
    by_series = defaultdict(list)
    for own in membership.collectives:
        for member, rows in zip(own.members, own.rows.T, strict=True):
            by_series[member.identity].append((member.begin[rows], own.work))

    def with_work(pairing: Pairing) -> Pairing:
        if not (parts := by_series[pairing.own.identity]):
            return pairing
        begins, work = np.concatenate(parts, axis=1)
        order = np.argsort(begins)
        at = order.take(np.searchsorted(begins[order], pairing.own.begin), mode="clip")
        return pairing.with_work(np.where(begins[at] == pairing.own.begin, work[at], np.inf))

    return list(map(with_work, pairings))


class _Placing:
    """Times count from the first that is placed, so that floats hold them to the nanosecond."""

    def __init__(self, families: Families, positions: Mapping[Node, Position]) -> None:
        self._positions = positions
        self._counts = Counter(series.source for family in families for series in family.series)
        self._origin: int | None = None

    def place(self, series: Series) -> Placed:
        side, position = series.side, self._positions[series.side.node]
        span = side.times(np.array(side.use.span or (0, 0))).since(series.origin)
        span = np.array([min(span[0], series.begin[0]), max(span[1], series.end.max())])
        times = series.readings(np.concatenate([span, series.begin, series.end]))
        for step in position.steps:
            times = step(times)
        self._origin = times.base if self._origin is None else self._origin
        (first, last), begin, end = np.split(times.since(self._origin), [2, 2 + len(series)])
        on_timeline = evolve(series, origin=self._origin, begin=begin, end=end)
        return Placed(
            series,
            on_timeline,
            position.island,
            position.doubt,
            (first, last),
            self._counts[side.source] == 1,
        )


def _groups(family: Family, placed: Sequence[Placed]) -> Iterator[tuple[Group, bool]]:
    """Each with whether it is a ring."""

    def part(own: Placed, rows: Mask) -> list[Placed]:
        return [own] if rows.all() else [own.take(rows)] if rows.any() else []

    ordered = [each for own in placed for each in part(own, ~own.series.is_unaddressed)]
    yield from ((group, False) for group in form_groups(family, ordered) if group.links)
    for batches in _side_by_side([each for own in placed for each in part(own, own.series.is_unaddressed)]):
        if ring := find_ring(batches):
            yield ring, True
            continue
        # Without their arguments, the kernels of an all-to-all look like batches too.
        unnamed = [each for each in batches if not each.series.group.is_named]
        found = [group for group in form_groups(family, unnamed) if group.links]
        taken = {member for group in found for member in group.members}
        rest = [each for each in batches if each not in taken]
        yield from ((group, False) for group in (*found, *(find_exchanges(family, rest) if rest else ())))


def _side_by_side(placed: Sequence[Placed]) -> list[list[Placed]]:
    """Splits series into those of one island and one time, such as a profiling cycle."""
    cohorts: list[list[Placed]] = []
    for own in placed:
        if cohort := next((each for each in cohorts if own.is_beside(each[0])), None):
            cohort.append(own)
        else:
            cohorts.append([own])
    return cohorts


def _collectives(group: Group, family_size: int, is_ring: bool) -> Iterator[Collectives]:
    members, hub = group.members, group.hub.series
    rows = np.full((len(hub), len(members)), _NONE)
    rows[:, 0] = np.arange(len(hub))
    # One stream may serve several groups. Only the ends can then tell another group's operation.
    may_be_mixed = not group.is_certain and (group.is_partial or family_size > len(members))
    for column, link in enumerate(group.links, 1):
        pairs = link.pairs
        if may_be_mixed and hub.ends_meet.all():
            limit = 8 * np.maximum(scatter_by_kind(pairs), link.scatter) + 0.01 * pairs.lengths
            pairs = pairs.take((np.abs(link.strays) <= limit) | (pairs.lengths > _STUCK))
        rows[pairs.other_rows, column] = pairs.rows
    lengths = np.stack(
        [(m.series.end - m.series.begin)[own] for m, own in zip(members, rows.T, strict=True)], 1
    )
    work = np.where(rows == _NONE, np.inf, lengths).min(axis=1)
    scatter = median(np.array([link.pairs.scatter for link in group.links])) if hub.ends_meet.any() else 0.0
    usual = _usual_work(hub, work) if group.is_partial else None
    # A party has several series here if its cycles are in several files.
    presences, which = np.unique(rows != _NONE, axis=0, return_inverse=True)
    everybody = {member.series.party for member in members} | group.absent
    for number, is_present in enumerate(presences):
        chosen = np.flatnonzero(which.ravel() == number)
        present = [member.recorded for member, is_in in zip(members, is_present, strict=True) if is_in]
        parties = {each.party for each in present}
        if len(parties) < len(present) or group.absent:
            continue
        is_stuck = work[chosen] > np.maximum(_STUCK, _STUCK_RATIO * _longest_before(work)[chosen])
        # If the job went on, the rank did come, though its recording may have ended.
        is_stuck &= hub.begin[-1] <= hub.end[chosen] + _DRAINING
        absent = [column for column, member in enumerate(members) if member.series.party not in parties]
        # A rank that went on to later operations has only lost a record.
        for column in absent:
            is_stuck &= chosen == np.flatnonzero(rows[:, column] != _NONE).max(initial=-2) + 1
        missing = _missing([members[column].series for column in absent], present)
        is_stuck &= bool(missing) and hub.group.direction is Direction.BOTH
        for own, lacks in ((chosen[is_stuck], missing), (chosen[~is_stuck & (parties == everybody)], [])):
            if len(own):
                own_usual = None if usual is None else usual[own]
                yield Collectives(
                    present,
                    rows[own][:, is_present],
                    work[own],
                    scatter,
                    own_usual,
                    is_ring,
                    lacks,
                    group.unrecorded,
                )


def _longest_before(work: Floats) -> Floats:
    """Infinite for the first, which cannot be judged."""
    return np.append(np.inf, np.maximum.accumulate(work)[:-1])


def _missing(absent: Sequence[Series], present: Sequence[Series]) -> list[int]:
    """The ranks to name if a collective never ended: those with no record of it, or the one with no file."""
    if absent:
        return sorted({each.rank for each in absent if each.rank is not None})
    listed: Ranks = next((each.group.ranks for each in present if each.group.is_certain), ())
    return sorted(set(listed) - {each.rank for each in present}) if len(listed) == len(present) + 1 else []


def _usual_work(hub: Series, work: Floats) -> Floats:
    usual = np.empty(len(work))
    for kind in np.unique(hub.kinds):
        usual[hub.kinds == kind] = median(work[hub.kinds == kind])
    return usual


def _evidence(group: Group, most: int) -> Iterator[Pairing]:
    hub = group.hub.recorded
    for link in group.links:
        if (own := link.member.recorded).side.node != hub.side.node:
            pairing = Pairing.of(
                Followed.whole(Agreement(own, hub, link.pairs.rows, link.pairs.other_rows)), most
            )
            if len(pairing.own):
                yield pairing
