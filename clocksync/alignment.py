"""Chooses the timeline, and gives every clock of every source its mapping onto it."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

import numpy as np
from attrs import frozen

from tracemerge.timeline.clocks import HOST_CLOCKS

from .collectives import add_collectives
from .explanations import explain
from .joins import Join
from .links import Links, Side
from .mapping import ClockMapping, Placement, Readings, Step
from .participant import Node, Participant
from .routes import Route, Router

_GAP_BETWEEN_STRETCHES = 1000  # nanoseconds; enough to keep their order


@frozen(eq=False)
class Alignment:
    timeline: Node
    mappings: list[list[ClockMapping]]
    """By source, then by its clock."""
    routes: dict[Node, Route]
    shift: int
    start: int
    end: int

    def readings(self) -> dict[str, int]:
        """What each known clock of the timeline's host read at `start`."""
        readings = {}
        for name in HOST_CLOCKS:
            route = self.routes.get(Node(self.timeline.host, name, -1))
            if route and route.placement.is_placed:
                readings[name] = _reading_at(route, self.start - self.shift)
        return readings


def align(sources: Sequence[Participant], joins: Sequence[Join], infer: bool = True) -> Alignment:
    """Warnings go to each source's findings."""
    links = Links()
    for source in sources:
        links.add_own(source, infer)
    for join in joins if infer else ():
        links.add_join(join)
    reasons = add_collectives(sources, links) if infer else {}
    clocks = _Clocks(sources, links)
    timeline = clocks.best_root(list(clocks.used), preferred=True)
    clocks.router.spread(Route(timeline, Placement.SHARED))
    clocks.place_the_rest()

    mappings = [[clocks.mapping(side) for side in _sides(source)] for source in sources]
    spans = [span for row in mappings for mapping in row if (span := mapping.span)] or [(0, 0)]
    start, end = min(first for first, _ in spans), max(last for _, last in spans)
    shift = -start if start < 0 or end >= 2**63 else 0
    explain(sources, mappings, clocks.router, timeline, reasons if infer else None)
    mappings = [[mapping.shifted(shift) for mapping in row] for row in mappings]
    return Alignment(timeline, mappings, clocks.router.routes, shift, start + shift, end + shift)


def _sides(source: Participant) -> list[Side]:
    return [Side(source, clock) for clock in range(len(source.recording.clocks))]


class _Clocks:
    def __init__(self, sources: Sequence[Participant], links: Links) -> None:
        self._sources, self._links = sources, links
        by_rank = sorted(sources, key=lambda source: source.recording.rank or 0)
        self._all = [side for source in by_rank for side in _sides(source)]
        self.used: defaultdict[Node, list[Side]] = defaultdict(list)
        """The clocks that events are on, lowest rank first."""
        spans: dict[Node, tuple[int, int]] = {}
        for side in self._all:
            if span := ClockMapping(side.source.recording.clocks[side.clock], Placement.SHARED).span:
                self.used[side.node].append(side)
                known = spans.get(side.node, span)
                spans[side.node] = min(span[0], known[0]), max(span[1], known[1])
        moved = [node for node, sides in self.used.items() if all(s.source.offset is not None for s in sides)]
        self._pinned = dict.fromkeys(moved)
        self.router = Router(links, dict.fromkeys(side.node for side in self._all), spans, self._pinned)

    def best_root(self, nodes: list[Node], preferred: bool = False) -> Node:
        """The clock that these should be shown on."""
        nodes = [node for node in nodes if node not in self._pinned] or nodes
        for source in self._sources if preferred else ():
            primary = source.recording.primary_clock
            if primary is not None and (source.offset is None or set(self._pinned) >= set(nodes)):
                return source.node(primary)
        events: Counter[str] = Counter()
        for node in nodes:
            events[node.name] += sum(s.source.recording.clocks[s.clock].events for s in self.used[node])
        nodes = sorted(nodes, key=lambda node: (self._comes_late(node), -events[node.name]))
        fallback = nodes[0] if nodes else self._all[0].node if self._all else Node("", "none", -1)
        in_reach = self._within_reach(nodes)
        return next((node for node in in_reach if node.owner < 0 and node.name in HOST_CLOCKS), fallback)

    def _comes_late(self, node: Node) -> tuple[bool, bool]:
        clock = self.used[node][0].declared
        return clock.order_only, clock.follows is not None

    def _within_reach(self, nodes: list[Node]) -> Iterator[Node]:
        """These clocks and then, nearest first, those without a route that evidence leads to."""
        queue, seen = list(nodes), set(nodes)
        for node in queue:
            yield node
            for link in self._links.at(node):
                if (other := link.other(node)) not in seen and other not in self.router.routes:
                    seen.add(other)
                    queue.append(other)

    def mapping(self, side: Side) -> ClockMapping:
        use, offset = side.source.recording.clocks[side.clock], side.source.offset
        route = self.router.routes[side.node]
        placement = Placement.worst(
            route.placement, Placement.INFERRED if use.estimated else Placement.SHARED
        )
        if offset is not None and placement.is_placed:
            placement = Placement.MANUAL
        return ClockMapping(
            use, Placement.ORDER_ONLY if use.clock.order_only else placement, route.steps, offset or 0
        )

    def _span(self, nodes: Sequence[Node]) -> tuple[int, int] | None:
        spans = [self.mapping(side).span for node in nodes for side in self.used.get(node, ())]
        return (min(s[0] for s in spans if s), max(s[1] for s in spans if s)) if spans else None

    def place_the_rest(self) -> None:
        """Route the clocks that no evidence ties to the timeline. Those tied to each other move as one."""
        routes = self.router.routes
        for node in self._pinned:
            if node not in routes and not any(self._comes_late(node)):
                self.router.spread(Route(self.best_root([node]), Placement.MANUAL, (Step.shift(0),)))
        start = (self._span(list(routes)) or (0, 0))[0]
        for node in [*self.used, *(side.node for side in self._all)]:
            while node not in routes:
                root = self.best_root([node]) if node in self.used else node
                # How far to move is known only once the group is, so the last step is filled in afterwards.
                group = self.router.spread(Route(root, Placement.UNALIGNED))
                move = Step.shift(self._move(group, start))
                for member in group:
                    old = routes[member]
                    routes[member] = Route(member, old.placement, (*old.steps, move), old.via, old.hop)

    def _move(self, group: list[Node], start: int) -> int:
        if not (span := self._span(group)):
            return 0
        sides = [side for node in group for side in self.used.get(node, ())]
        for side in sides:
            earlier = [other for other in _sides(side.source) if other.declared.name == side.declared.follows]
            if before := self._span(
                [o.node for o in earlier if o.node in self.router.routes and o.node not in group]
            ):
                return before[1] + _GAP_BETWEEN_STRETCHES - span[0]
        limit = self._room_before(sides[0])
        return (
            start - span[0] + (sides[0].source.offset or 0)
            if limit is None
            else min(start - span[0], limit - span[1])
        )

    def _room_before(self, side: Side) -> int | None:
        """The latest that a stretch may end, if one that comes after it is already placed."""
        needed, name = _GAP_BETWEEN_STRETCHES, side.declared.name
        for later in _sides(side.source):
            if later.declared.follows != name:
                continue
            name, use = later.declared.name, later.source.recording.clocks[later.clock]
            if later.node in self.router.routes and (span := self._span([later.node])):
                return span[0] - needed
            first, last = ClockMapping(use, Placement.UNALIGNED).span or (0, 0)
            needed += last - first + _GAP_BETWEEN_STRETCHES
        return None


def _reading_at(route: Route, time: int) -> int:
    reading = route.steps[0].origin if route.steps else time
    for _ in range(4):
        placed = Readings(reading, np.zeros(1, np.int64), np.zeros(1))
        for step in route.steps:
            placed = step(placed)
        reading += time - placed.base - round(float(placed.rest[0]))
    return reading
