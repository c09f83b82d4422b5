"""Chooses the timeline, and gives every clock of every source its mapping onto it."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

import numpy as np
from attrs import evolve, frozen

from tracemerge.timeline.errors import TracemergeError
from tracemerge.timeline.model.clocks import HOST_CLOCKS, REALTIME
from tracemerge.timeline.store.recorder import OrderedMap
from tracemerge.timeline.wording import format_duration

from .mapping import ClockMapping, Placement, Readings, covering
from .pairing.families import load_families
from .pairing.joins import Join
from .pairing.membership import Collectives, Position, find_collectives, with_members
from .pairing.pairs import Pairing
from .pairing.partners import Ties, doubt_hosts, tie_clocks
from .pairing.tools import pair_tools
from .participant import Node, Participant
from .route.clock_pairs import ClockPairs
from .route.machines import with_true_machines
from .route.roots import Clocks, Unaligned, sides_of
from .route.routes import Route, Router, explain

_TWO_DEVICE_CLOCKS = 10e3  # nanoseconds by which two profilers may differ in placing one kernel
_LONGEST = 2**62  # nanoseconds, or 146 years


@frozen(eq=False)
class Alignment:
    timeline: Node
    sources: Sequence[Participant]
    """Each is on the machine whose clocks it was found to have read."""
    mappings: list[list[ClockMapping]]
    """By source, then by its clock."""
    routes: dict[Node, Route]
    shift: int
    start: int
    end: int
    collectives: Sequence[Collectives]
    same_events: Sequence[Pairing]
    """Where two tools were proved to have timed one process."""
    matched: Sequence[Join]
    refused: Sequence[Join]
    """The joins whose times contradict each other. They get no arrows."""
    warnings: Mapping[int, Sequence[str]]
    """By source."""

    def moved(self, source: int) -> int | None:
        """The largest correction of a source against its own wall clock; None if it has none."""
        moves = []
        for side, mapping in zip(sides_of(self.sources[source]), self.mappings[source], strict=True):
            if side.node.name == REALTIME.name and (span := side.use.span):
                ticks = span[0] + np.linspace(0, span[1] - span[0], 512).astype(np.int64)
                wall = self._wall_route(self.routes[side.node])
                unmoved = ClockMapping(side.use, mapping.placement, wall.steps, shift=self.shift)
                moves += (mapping(ticks) - unmoved(ticks)).tolist()
        return max(moves, key=abs, default=None)

    def _wall_route(self, route: Route) -> Route:
        """The route of the wall clock that counts as right: the timeline's, or the last on the way to it."""
        own = self.routes.get(Node(self.timeline.machine, REALTIME.name))
        if own and own.placement.is_placed and route.placement.is_placed:
            return own
        wall = route
        while route.via:
            route = route.via
            wall = route if route.node.name == REALTIME.name else wall
        return wall

    def readings(self) -> dict[str, int]:
        """What each known clock of the timeline's host read at `start`."""
        readings = {}
        for name in HOST_CLOCKS:
            route = self.routes.get(Node(self.timeline.machine, name))
            if route and route.placement.is_placed:
                readings[name] = _reading_at(route, self.start - self.shift)
        return readings


def align(
    sources: Sequence[Participant], joins: Sequence[Join], infer: bool = True, map_tasks: OrderedMap = map
) -> Alignment:
    """`map_tasks` may spread the hosts and the fits over other cores."""
    warnings: defaultdict[int, list[str]] = defaultdict(list)
    families, tools = (load_families(sources), pair_tools(sources)) if infer else ((), [])
    ties = Ties((), {})
    if infer:
        doubted = {sources[index]: doubt for index, doubt in doubt_hosts(families, map_tasks).items()}
        sources, doubts = with_true_machines(sources, doubted, tools)
        for source, doubt in doubts:
            warnings[source.index].append(doubt)
        families = [family.with_sources(sources) for family in families]
        ties = tie_clocks(families, sources)
    timeline, router = _route(sources, joins, ties.proved, tools, infer, map_tasks)
    # A few proofs place the clocks well enough to match all other operations, and those tighten the bounds.
    membership = find_collectives(families, _positions(router, ties.proved))
    if membership.pairings:
        timeline, router = _route(
            sources, joins, with_members(ties.proved, membership), tools, infer, map_tasks
        )

    mappings = [[router.routes[side.node].mapping_for(side) for side in sides_of(s)] for s in sources]
    start, end = covering(mapping.span for row in mappings for mapping in row) or (0, 0)
    if end - start >= _LONGEST:
        labels = (
            s.label
            for s, row in zip(sources, mappings, strict=True)
            if any({start, end} & {*(m.span or ())} for m in row)
        )
        raise TracemergeError(
            f"{' and '.join(labels)}: the timeline would be {format_duration(end - start)} long; check the"
            " offsets and the clocks' rates"
        )
    shift = -start if start < 0 or end >= 2**63 else 0
    for source, warning in explain(sources, mappings, router, timeline, ties.refusals if infer else None):
        warnings[source.index].append(warning)
    mappings = [[evolve(mapping, shift=shift) for mapping in row] for row in mappings]
    return Alignment(
        timeline=timeline,
        sources=sources,
        mappings=mappings,
        routes=router.routes,
        shift=shift,
        start=start + shift,
        end=end + shift,
        collectives=membership.collectives,
        same_events=tools,
        matched=[join for join in joins if join not in router.refused_joins],
        refused=[join for join in joins if join in router.refused_joins],
        warnings=warnings,
    )


def _route(
    sources: Sequence[Participant],
    joins: Sequence[Join],
    ranks: Sequence[Pairing],
    tools: Sequence[Pairing],
    infer: bool,
    map_tasks: OrderedMap,
) -> tuple[Node, Router]:
    pairs = ClockPairs()
    for source in sources:
        pairs.add_own(source, infer)
    for join in joins if infer else ():
        pairs.add_join(join, sources)
    for pairing in ranks:
        pairs.add_pairing(pairing, sources, 0.0)
    for pairing in tools:
        pairs.add_pairing(pairing, sources, _TWO_DEVICE_CLOCKS if pairing.is_timed_by_a_device else 0.0)
    clocks = Clocks(sources, pairs)
    timeline = clocks.timeline()
    router = Router(pairs, clocks.assumptions(), clocks.spans, clocks.pinned, map_tasks)
    is_adrift = any(side.declared.needs_host for side in clocks.used.get(timeline, ()))
    router.spread(Route(timeline, Placement.UNALIGNED if is_adrift else Placement.SHARED))
    Unaligned(clocks, router).place()
    return timeline, router


def _positions(router: Router, proved: Sequence[Pairing]) -> dict[Node, Position]:
    """Partners are on one island even if the user's offset placed one of them."""
    islands = {node: route.island for node, route in router.routes.items()}
    for pairing in proved:
        own, other = islands[pairing.own.side.node], islands[pairing.other.side.node]
        if own != other:
            islands = {node: other if island == own else island for node, island in islands.items()}
    return {node: Position(route.steps, islands[node], route.leeway) for node, route in router.routes.items()}


def _reading_at(route: Route, time: int) -> int:
    reading = route.steps[0].origin if route.steps else time
    for _ in range(4):
        placed = Readings(reading, np.zeros(1, np.int64), np.zeros(1))
        for step in route.steps:
            placed = step(placed)
        reading += time - placed.base - round(float(placed.rest[0]))
    return reading
