"""Finds each clock's way to the timeline: the path of least error, over the best kind of evidence."""

import heapq
import math
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from enum import IntEnum
from itertools import count
from typing import NamedTuple

import numpy as np
from attrs import evolve, frozen

from tracemerge.timeline.model.clocks import HOST_CLOCKS, REALTIME
from tracemerge.timeline.store.recorder import OrderedMap

from ..fit.offset import Contradiction, Evidence, Fit, fit
from ..mapping import ClockMapping, Placement, Step
from ..pairing.joins import Join, better_shift
from ..participant import Node, Participant, Side
from .clock_pairs import ClockPair, ClockPairs

_NO_EVIDENCE = "no collective, [[sync]] or [[match]] ties the hosts together"


class _Tier(IntEnum):
    """A later tier is used only when no earlier one reaches a further clock."""

    BOUNDED = 0
    UNBOUNDED = 1
    ASSUMED = 2


@frozen(eq=False)
class Hop:
    """The fit that takes a clock to the next one."""

    pair: ClockPair
    evidence: Evidence
    fit: Fit


@frozen(eq=False)
class Route:
    node: Node
    placement: Placement
    steps: tuple[Step, ...] = ()
    via: "Route | None" = None
    hop: Hop | None = None
    cost: float = 0.0
    leeway: float = 0.0
    """How far from `island` its clock is likely to be at most. That is often far less than its error."""
    move: float = 0.0
    """About how far operations have moved this wall clock against that of its island."""

    def extended(self, node: Node, placement: Placement, step: Step, hop: Hop | None, cost: float) -> "Route":
        worst, leeway = Placement.worst(self.placement, placement), 0.0
        if hop:
            lag = hop.evidence.lag
            leeway = self.leeway + cost if lag is None else math.hypot(self.leeway, min(lag, cost or lag))
        return Route(node, worst, (step, *self.steps), self, hop, self.cost + cost, leeway)

    @property
    def island(self) -> Node:
        """The last clock on the way to the timeline that evidence ties this one to."""
        route = self
        while route.hop and route.via:
            route = route.via
        return route.node

    def mapping_for(self, side: Side) -> ClockMapping:
        use, offset = side.use, side.source.offset
        placement = Placement.worst(self.placement, Placement.INFERRED if use.estimated else Placement.SHARED)
        if use.clock.order_only:
            placement = Placement.ORDER_ONLY
        elif offset is not None and (placement.is_placed or not self.steps):
            placement = Placement.MANUAL
        return ClockMapping(use, placement, self.steps, offset or 0)


class _Crossing(NamedTuple):
    """What is known of a further clock, `node`, against one that has its route."""

    pair: ClockPair
    node: Node
    evidence: Evidence
    origin: int
    next_origin: int


class Router:
    """Dijkstra's search. A pair of clocks is fitted once, when the search first wants to cross it."""

    def __init__(
        self,
        pairs: ClockPairs,
        assumptions: Iterable[list[Node]],
        spans: dict[Node, tuple[int, int]],
        pinned: Collection[Node],
        map_tasks: OrderedMap,
    ) -> None:
        """`spans` are the nanoseconds that events take up. Other sources cannot move a `pinned` clock."""
        self._pairs, self._spans, self._pinned, self._map = pairs, spans, pinned, map_tasks
        self._assumed: defaultdict[Node, list[list[Node]]] = defaultdict(list)
        for equal in assumptions:
            for node in equal:
                self._assumed[node].append(equal)
        self.routes: dict[Node, Route] = {}
        self.refusals: dict[Node, str] = {}
        self.refused_joins: set[Join] = set()

    def spread(self, root: Route) -> list[Node]:
        """Route all that can be reached from here, and return those clocks."""
        order = count()
        frontier, reached = [(_Tier.BOUNDED, 0.0, next(order), root)], []
        while frontier:
            *_, route = heapq.heappop(frontier)
            if route.node in self.routes:
                continue
            self.routes[route.node] = route
            reached.append(route.node)
            for tier, further in self._onward(route):
                heapq.heappush(frontier, (tier, further.cost, next(order), further))
        return reached

    def _onward(self, route: Route) -> Iterable[tuple[_Tier, Route]]:
        crossings = []
        for pair in self._pairs.at(route.node):
            node = pair.other(route.node)
            if node in self.routes or (pair.across_sources and node in self._pinned):
                continue
            if rival := next(filter(None, map(better_shift, pair.joins)), None):
                self._refuse(pair, node, route.node, rival)
                continue
            evidence, *origins = pair.seen_from(node)
            crossings.append(_Crossing(pair, node, _expecting_no_move(evidence, pair, node, route), *origins))
        fits = self._map(_fit_or_refusal, [crossing.evidence for crossing in crossings])
        for crossing, fitted in zip(crossings, fits, strict=True):
            if isinstance(fitted, str):
                self._refuse(crossing.pair, crossing.node, route.node, fitted)
            else:
                yield self._cross(route, crossing, fitted)
        for equal in self._assumed[route.node]:
            for node in equal:
                yield _Tier.ASSUMED, route.extended(node, Placement.ASSUMED, Step.shift(0), None, 0.0)
            # They can all be reached through this one, so the set need not be offered again.
            equal.clear()

    def _cross(self, route: Route, crossing: _Crossing, fitted: Fit) -> tuple[_Tier, Route]:
        pair, node, evidence, origin, next_origin = crossing
        cost = 0.0
        if fitted.error:
            # A clock with no events serves others, wherever its evidence reaches.
            times = self._spans.get(node) or [t for each in self._pairs.at(node) for t in each.times_of(node)]
            span = np.linspace(float(min(times) - origin), float(max(times) - origin), 64)
            cost = float(np.mean(fitted.error(span)))
        step = Step(origin, next_origin, fitted.offset, fitted.error)
        placement = Placement.SAMPLED if pair.sampled else Placement.INFERRED
        further = route.extended(node, placement, step, Hop(pair, evidence, fitted), cost)
        if evidence.expected is not None and evidence.hints:
            move = float(fitted.offset(np.median(evidence.hints.x))) - evidence.expected
            further = evolve(further, move=move)
        return _Tier.BOUNDED if fitted.error else _Tier.UNBOUNDED, further

    def _refuse(self, pair: ClockPair, node: Node, other: Node, contradiction: str) -> None:
        what = "samples" if pair.sampled else "matched events"
        partner = pair.sides[other].source.label if pair.across_sources else f"clock {other.name!r}"
        self.refusals[node] = f"the {what} that tie it to {partner} were refused: {contradiction}"
        self.refused_joins.update(pair.joins)


def _fit_or_refusal(evidence: Evidence) -> Fit | str:
    try:
        return fit(evidence)
    except Contradiction as contradiction:
        return str(contradiction)


def _expecting_no_move(evidence: Evidence, pair: ClockPair, node: Node, route: Route) -> Evidence:
    """A good wall clock agrees with the timeline's, which the one that it is compared with may not."""
    if evidence.expected is None or evidence.lag is None:
        return evidence
    # That one may also be a little off, and have stayed where it was.
    play = math.hypot(route.leeway, evidence.lag) - evidence.lag
    stays = -pair.plausible[route.node] - play <= -route.move <= pair.plausible[node] + play
    return evolve(evidence, expected=evidence.expected - route.move, ends_agree=stays)


# Warnings for the user


def explain(
    sources: Sequence[Participant],
    mappings: Sequence[Sequence[ClockMapping]],
    router: Router,
    timeline: Node,
    reasons: Mapping[int, str] | None,
) -> Iterator[tuple[Participant, str]]:
    """Says what is doubtful about each source's place, and what would settle it.

    `reasons` say why a source's collectives were of no use. They are None if inference is off.
    """
    goal = f"the timeline's clock {timeline.name!r}"
    if timeline in router.routes and not router.routes[timeline].placement.is_placed:
        goal = "a host's clock"
    elif timeline.owner >= 0:
        goal = f"the timeline, which is on the clock of {sources[timeline.owner].label}"
    for source, own in zip(sources, mappings, strict=True):
        unaligned: dict[str, list[str]] = {}
        reason = "inference is off" if reasons is None else reasons.get(source.index, _NO_EVIDENCE)
        for clock, mapping in enumerate(own):
            if not mapping.use.span:
                continue
            node, advice = source.node(clock), mapping.use.clock.advice
            for remark in _remarks(router.routes[node], router):
                yield source, remark
            if mapping.placement == Placement.UNALIGNED:
                unaligned.setdefault(advice or _remedy(node, timeline), []).append(node.name)
            elif mapping.placement == Placement.ORDER_ONLY:
                yield source, "; ".join(filter(None, ["order-only: the records have no times", advice]))
            elif mapping.placement == Placement.ASSUMED:
                yield source, f"assumed: {_assumption(router.routes[node], router, reason, advice)}"
        for advice, names in unaligned.items():
            clocks = f"clock {names[0]!r}" + (f" and {len(names) - 1} more" if names[1:] else "")
            yield source, f"unaligned: nothing ties its {clocks} to {goal}; {advice}"


def _assumption(route: Route, router: Router, reason: str, advice: str) -> str:
    """What was taken for granted on the way to the timeline."""
    while route.via and route.hop:
        route = route.via
    if route.node.owner >= 0 or (route.via and route.via.node.owner >= 0):
        return f"its times read like dates, and are taken for the host's wall clock; for a bound, {advice}"
    if route.node.name != REALTIME.name:
        return (
            "monotonic and boottime are taken as equal, which holds unless the machine has been suspended;"
            " `tracemerge sample-clocks` during the run would settle it"
        )
    reason = "the evidence was refused" if route.node in router.refusals else reason
    return f"its host's wall clock is taken as equal to the timeline's, since {reason}"


def _remarks(route: Route | None, router: Router) -> Iterator[str]:
    while route:
        about = f"clock {route.node.name!r}"
        if refusal := router.refusals.get(route.node):
            yield f"{about}: {refusal}"
        if route.hop and route.via:
            other = route.hop.pair.sides[route.via.node]
            is_namesake = other.node.name == route.node.name
            about += (
                f" against that of {other.source.label}" if is_namesake else f" against {other.node.name!r}"
            )
            yield from (f"{about}: {remark}" for remark in route.hop.fit.remarks)
            if not route.hop.fit.error:
                yield f"{about}: the evidence does not bound it from both sides, so no error can be stated"
        route = route.via


def _remedy(node: Node, timeline: Node) -> str:
    if node.name in HOST_CLOCKS and timeline.name in HOST_CLOCKS:
        if node.machine != timeline.machine:
            return (
                f"that is the clock of {timeline.host!r}, and nothing shows that this ran there; record"
                " `tracemerge sample-clocks` on each host, or give both one `host` if they share it"
            )
        return (
            "record `tracemerge sample-clocks -o clocks.csv` in the run and merge it too, or add a [[sync]]"
        )
    return "add a [[sync]] with paired readings of the two, a [[match]] of related events, or an offset"
