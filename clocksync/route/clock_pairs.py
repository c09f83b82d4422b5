"""Gathers the evidence by pair of clocks, as bounds and hints in nanoseconds."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from attrs import Factory, define

from tracemerge.timeline import arrays
from tracemerge.timeline.arrays import Floats, Ints
from tracemerge.timeline.model.clocks import BOOTTIME, REALTIME, STEERED_TOGETHER
from tracemerge.timeline.model.evidence import Direction, Hints, Role, Samples

from ..curve import Points
from ..fit.offset import Evidence
from ..mapping import Readings
from ..pairing.joins import Join
from ..pairing.pairs import Pairing
from ..participant import Node, Participant, Side


class _Times(NamedTuple):
    node: Node
    times: Readings
    other_times: Readings
    play: Floats | float


@define(eq=False)
class ClockPair:
    """All evidence of one kind between two clocks."""

    sides: dict[Node, Side]
    sampled: bool
    across_sources: bool = False
    joins: list[Join] = Factory(list)
    lags: list[float] = Factory(list)
    """For each pairing of operations: how far their ends can differ for good, though the clocks agree."""
    plausible: dict[Node, float] = Factory(dict)
    """For each clock, the most that the other can be steadily ahead of it, by those ends."""
    _bounds: list[_Times] = Factory(list)
    _hints: list[_Times] = Factory(list)
    _suspects: list[_Times] = Factory(list)

    def other(self, node: Node) -> Node:
        return next(other for other in self.sides if other != node)

    def bound(self, earlier: Side, times: Readings, later: Side, later_times: Readings) -> None:
        # Either time may have been rounded to its clock's step.
        step = max(earlier.resolution, later.resolution)
        self._bounds.append(_Times(earlier.node, times, later_times, step))

    def hint(self, side: Side, times: Readings, other: Side, other_times: Readings, spread: Floats) -> None:
        step = max(side.resolution, other.resolution)
        self._hints.append(_Times(side.node, times, other_times, spread + step))

    def suspect(self, side: Side, times: Readings, other_times: Readings) -> None:
        """Like a hint that is not believed, but that the error must allow for."""
        self._suspects.append(_Times(side.node, times, other_times, 0.0))

    def times_of(self, node: Node) -> Iterator[int]:
        """The first and last nanosecond of that clock in each piece of evidence."""
        for both in self._bounds:
            own = both.times if both.node == node else both.other_times
            yield from (own.base + int(time) for time in np.quantile(own.since(own.base), [0, 1]))

    def seen_from(self, node: Node) -> tuple[Evidence, int, int]:
        """The evidence for mapping `node` onto the other clock, and the origins that it counts from."""
        first = max(self._bounds + self._hints, key=lambda both: len(both.times))
        origins = (first.times.base, first.other_times.base)[:: 1 if first.node == node else -1]

        def points(group: list[_Times], sign: int) -> Points:
            columns = [np.empty((3, 0))]
            for both in group:
                own, other = (both.times, both.other_times)[:: 1 if both.node == node else -1]
                x, play = own.since(origins[0]), np.broadcast_to(both.play, len(own))
                columns.append(np.stack([x, other.since(origins[1]) - x + sign * play, play]))
            return Points.of(*np.concatenate(columns, axis=1))

        clocks = [side.declared for side in self.sides.values()]
        names, hosts = {other.name for other in self.sides}, {other.machine for other in self.sides}
        are_shared = all(clock.shared for clock in clocks)
        # Profilers convert a counter to their clock by one straight line, so their times drift from it.
        can_drift = bool(self.lags) or not (are_shared and len(hosts) == 1 and names <= STEERED_TOGETHER)
        evidence = Evidence(
            upper=points([both for both in self._bounds if both.node == node], 1),
            lower=points([both for both in self._bounds if both.node != node], -1),
            hints=points(self._hints, 0),
            tolerance=max(clock.tolerance for clock in clocks) * can_drift,
            wander=max(clock.wander for clock in clocks) * can_drift,
            sampled=self.sampled,
            can_leap=not names.isdisjoint({REALTIME.name, BOOTTIME.name}),
            may_warm=can_drift and not any(clock.is_wander_stated for clock in clocks),
            suspects=points(self._suspects, 0),
            lag=min(self.lags, default=None),
            expected=float(origins[0] - origins[1])
            if names == {REALTIME.name} and not self.sampled
            else None,
        )
        return evidence, origins[0], origins[1]


class ClockPairs:
    def __init__(self) -> None:
        self._pairs: defaultdict[Node, dict[tuple[Node, bool], ClockPair]] = defaultdict(dict)

    def at(self, node: Node) -> Iterator[ClockPair]:
        return iter(self._pairs[node].values())

    def between(self, side: Side, other: Side, *, sampled: bool = False) -> ClockPair | None:
        """None if there is nothing to learn: the clocks are one, or one of them tells no time."""
        if side.node == other.node or side.declared.order_only or other.declared.order_only:
            return None
        new = ClockPair({side.node: side, other.node: other}, sampled)
        pair = self._pairs[side.node].setdefault((other.node, sampled), new)
        self._pairs[other.node][side.node, sampled] = pair
        pair.across_sources |= side.source is not other.source
        return pair

    def add_own(self, source: Participant, infer: bool) -> None:
        """What a source says by itself. Bounds between its private clocks are no inference."""
        for stated in source.recording.evidence:
            if not len(stated.ticks):
                continue
            side, other = Side(source, stated.clock), Side(source, stated.other)
            is_allowed = infer or not (side.declared.shared or other.declared.shared)
            if isinstance(stated, Samples):
                self._add_samples(side, other, stated)
            elif is_allowed and (pair := self.between(side, other)):
                times, other_times = side.readings(stated.ticks), other.readings(stated.other_ticks)
                if isinstance(stated, Hints):
                    pair.hint(side, times, other, other_times, np.zeros(len(times)))
                else:
                    pair.bound(side, times, other, other_times)

    def _add_samples(self, side: Side, reference: Side, samples: Samples) -> None:
        if pair := self.between(side, reference, sampled=True):
            times = side.readings(samples.ticks)
            before, after = reference.readings(samples.before), reference.readings(samples.after)
            half_width = (after.since(before.base) - before.since(before.base)) / 2
            pair.bound(reference, before, side, times)
            pair.bound(side, times, reference, after)
            middle = Readings(before.base, before.whole, before.rest + half_width)
            pair.hint(side, times, reference, middle, np.abs(half_width))

    def add_pairing(self, pairing: Pairing, sources: Sequence[Participant], extra_doubt: float) -> None:
        """Nobody leaves a collective before everybody has arrived, so each start bounds the other's end.

        Starts differ by however late a rank was, so only ends serve as hints.
        """
        own, other = pairing.own, pairing.other
        side, other_side = (Side(sources[each.source.index], each.side.clock) for each in (own, other))
        if not len(own) or not (pair := self.between(side, other_side)):
            return
        doubt = own.doubt + other.doubt + extra_doubt
        # The pair allows for the clocks' own resolution.
        doubt -= side.resolution + other_side.resolution
        overlaps = np.isfinite(pairing.play)
        for first, first_side, second, second_side in (
            (own, side, other, other_side),
            (other, other_side, own, side),
        ):
            if overlaps.any() and first.group.direction is not Direction.RECEIVES:
                begins = first.readings((first.begin - pairing.play - doubt)[overlaps])
                pair.bound(first_side, begins, second_side, second.readings(second.end[overlaps]))
        other_ends = other.readings(other.end - pairing.lags)
        pair.hint(side, own.readings(own.end), other_side, other_ends, pairing.spreads + doubt / 6)
        pair.lags.append(pairing.leeway)
        least, most = pairing.plausible_offsets
        for node, ahead in ((side.node, most), (other_side.node, -least)):
            pair.plausible[node] = min(ahead, pair.plausible.get(node, math.inf))
        own, other = pairing.unexplained
        if len(own):
            pair.suspect(side, own.readings(own.end), other.readings(other.end))

    def add_join(self, join: Join, sources: Sequence[Participant]) -> None:
        lead, follower = (
            Side(sources[spans.source.index], spans.keyed.clock) for spans in (join.lead, join.follower)
        )
        if not (pair := self.between(follower, lead)):
            return
        pair.joins.append(join)
        outer, inner = join.lead.keyed, join.follower.keyed
        rows = (
            _plausible_rows(join, lead, follower) if inner.role == Role.INNER else np.argsort(join.lead_rows)
        )
        # Of all the spans with one lead, only the first and the last say anything.
        starts = np.flatnonzero(arrays.run_starts(join.lead_rows[rows]))
        first = follower.times(np.minimum.reduceat(inner.begin[rows], starts))
        opening = lead.times(outer.begin[rows[starts]])
        pair.bound(lead, opening, follower, first)
        if inner.from_start:
            pair.hint(follower, first, lead, opening, np.zeros(len(first)))
        if inner.role == Role.INNER:
            last = follower.times(np.maximum.reduceat(inner.end[rows], starts))
            pair.bound(follower, last, lead, lead.times(outer.end[rows[starts]]))


def _plausible_rows(join: Join, lead: Side, follower: Side) -> Ints:
    """The rows by lead, without inner spans that lie too far from their fellows to share an outer one."""
    outer, inner = join.lead.keyed, join.follower.keyed
    rows = np.lexsort((inner.begin, join.lead_rows))
    starts = np.flatnonzero(arrays.run_starts(join.lead_rows[rows]))
    sizes = np.diff(starts, append=len(rows))
    distance = np.abs(inner.begin[rows] - np.repeat(inner.begin[rows[starts + sizes // 2]], sizes))
    room = (outer.end - outer.begin + lead.declared.resolution)[rows] / float(lead.declared.hz)
    stray = (distance / float(follower.declared.hz) > 2 * room) & np.repeat(sizes >= 3, sizes)
    # Many strays are no accident. They stay, and the fit refuses the match.
    return rows[~stray] if 4 * stray.sum() <= len(rows) else rows
