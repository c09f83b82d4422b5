"""Chooses the timeline's clock, and finds a place for the clocks that no evidence ties to it."""

from collections import Counter, defaultdict
from collections.abc import Container, Iterable, Iterator, Sequence

from attrs import evolve

from tracemerge.timeline import Thread
from tracemerge.timeline.model.clocks import BOOTTIME, DATES, HOST_CLOCKS, MONOTONIC, REALTIME

from ..mapping import ClockMapping, Placement, Step, covering
from ..participant import Machine, Node, Participant, Side
from .clock_pairs import ClockPairs
from .routes import Route, Router

_GAP_BETWEEN_EPOCHS = 1000  # nanoseconds; enough to keep their order


def sides_of(source: Participant) -> list[Side]:
    return [Side(source, clock) for clock in range(len(source.recording.clocks))]


def _is_host_clock(node: Node) -> bool:
    return node.owner < 0 and node.name in HOST_CLOCKS


class Clocks:
    """All clocks of all sources, lowest rank first, and then those of no rank."""

    def __init__(self, sources: Sequence[Participant], pairs: ClockPairs) -> None:
        self._sources, self._pairs = sources, pairs
        by_rank = sorted(sources, key=lambda each: (each.recording.rank is None, each.recording.rank or 0))
        self.sides = [side for source in by_rank for side in sides_of(source)]
        self.used: defaultdict[Node, list[Side]] = defaultdict(list)
        """The clocks that events are on."""
        self.spans: dict[Node, tuple[int, int]] = {}
        """The time that each clock's events cover, in its own nanoseconds."""
        for side in self.sides:
            if span := ClockMapping(side.use, Placement.SHARED).span:
                self.used[side.node].append(side)
                known = self.spans.get(side.node, span)
                self.spans[side.node] = min(span[0], known[0]), max(span[1], known[1])
        self.dated = [
            node
            for node, sides in self.used.items()
            if sides[0].declared.may_be_wall and all(time in DATES for time in self.spans[node])
        ]
        """The clocks that a device has set from its host's wall clock."""
        moved = (node for node, sides in self.used.items() if all(s.source.offset is not None for s in sides))
        self.pinned = dict.fromkeys(moved)
        """The clocks that the user placed, by giving all their sources an offset."""

    def timeline(self) -> Node:
        free = [node for node in self.used if node not in self.pinned]
        has_host_clock = self._lead_to_host(free)
        for source in self._sources:
            if source.recording.primary_clock is not None and (source.offset is None or not free):
                node = source.node(source.recording.primary_clock)
                # On a clock that nothing ties to a host, every well-timed source would be unaligned.
                if self._lead_to_host([node]) or not has_host_clock or source.recording.is_primary_chosen:
                    return node
        if not self.used:
            return self.sides[0].node if self.sides else Node(Machine(""), "none")
        root = self.best_root(free or list(self.used), ())
        return Node(root.machine, REALTIME.name) if root in self.dated else root

    def _lead_to_host(self, nodes: Sequence[Node]) -> bool:
        return any(_is_host_clock(near) or near in self.dated for near in self._within_reach(nodes, ()))

    def assumptions(self) -> list[list[Node]]:
        """Sets of clocks that are taken to be equal where no evidence ties them."""
        nodes = dict.fromkeys(side.node for side in self.sides)
        walls = [node for node in nodes if node.name == REALTIME.name and node.owner < 0]
        walls += [Node(node.machine, REALTIME.name) for node in self.dated]
        sets = [walls, *([Node(node.machine, REALTIME.name), node] for node in self.dated)]
        # These two differ only by the time that the machine has slept.
        twins = ([node, node._replace(name=BOOTTIME.name)] for node in nodes if node.name == MONOTONIC.name)
        return sets + [both for both in twins if both[1] in nodes and both[0].owner < 0]

    def best_root(self, nodes: Sequence[Node], taken: Container[Node]) -> Node:
        """The host clock that most of their events are on or lead to, or else the busiest of them."""
        events: Counter[str] = Counter()
        for node in nodes:
            events[node.name] += sum(side.use.events for side in self.used[node])
        nodes = sorted(nodes, key=lambda node: (self.drawbacks(node), -events[node.name]))
        for node in self._within_reach(nodes, taken):
            if _is_host_clock(node):
                return node
        # A clock that times threads is some host clock, though its file does not say which.
        return next(filter(self._times_threads, self._within_reach(nodes[:1], taken)), nodes[0])

    def _times_threads(self, node: Node) -> bool:
        return any(
            clock == side.clock and isinstance(side.source.recording.tracks[track], Thread)
            for side in self.used.get(node, ())
            for track, clock in side.source.recording.shown
        )

    def drawbacks(self, node: Node) -> tuple[bool, bool]:
        """What makes a clock a poor root: it tells no time, or it began at a reset."""
        clock = self.used[node][0].declared
        return clock.order_only, clock.follows is not None

    def _within_reach(self, nodes: Sequence[Node], taken: Container[Node]) -> Iterator[Node]:
        """These clocks and then, nearest first, those that evidence leads to."""
        queue, seen = list(nodes), set(nodes)
        for node in queue:
            yield node
            for pair in self._pairs.at(node):
                if (other := pair.other(node)) not in seen and other not in taken:
                    seen.add(other)
                    queue.append(other)


class Unaligned:
    """Places the clocks that have no route to the timeline. Those that are tied together move as one."""

    def __init__(self, clocks: Clocks, router: Router) -> None:
        self._clocks, self._router, self._routes = clocks, router, router.routes
        by_name = {(side.source, side.declared.name): side for side in clocks.sides}
        self._earlier = {
            s: by_name[key] for s in clocks.sides if (key := (s.source, s.declared.follows or "")) in by_name
        }
        self._later = {earlier: later for later, earlier in self._earlier.items()}

    def place(self) -> None:
        clocks, routes = self._clocks, self._routes
        for node in clocks.pinned:
            if node not in routes and not any(clocks.drawbacks(node)):
                self._router.spread(
                    Route(clocks.best_root([node], routes), Placement.MANUAL, (Step.shift(0),))
                )
        start = (self._span(routes) or (0, 0))[0]
        for node in [*clocks.used, *(side.node for side in clocks.sides)]:
            while node not in routes:
                root = clocks.best_root([node], routes) if node in clocks.used else node
                group = self._router.spread(Route(root, Placement.UNALIGNED))
                move = Step.shift(self._distance_to_move(group, start))
                routes |= {node: evolve(routes[node], steps=(*routes[node].steps, move)) for node in group}

    def _span(self, nodes: Iterable[Node]) -> tuple[int, int] | None:
        sides = [side for node in nodes if node in self._routes for side in self._clocks.used.get(node, ())]
        return covering(self._routes[side.node].mapping_for(side).span for side in sides)

    def _distance_to_move(self, group: list[Node], start: int) -> int:
        if not (span := self._span(group)):
            return 0
        sides = [side for node in group for side in self._clocks.used.get(node, ())]
        for side in sides:
            earlier = self._earlier.get(side)
            if earlier and earlier.node not in group and (before := self._span([earlier.node])):
                return before[1] + _GAP_BETWEEN_EPOCHS - span[0]
        distance, limit = start - span[0] + (sides[0].source.offset or 0), self._latest_end(sides[0])
        return distance if limit is None else min(distance, limit - span[1])

    def _latest_end(self, side: Side) -> int | None:
        """How late an epoch may end, if one that comes after it is already placed."""
        needed, seen = _GAP_BETWEEN_EPOCHS, {side}
        while (side := self._later.get(side, side)) not in seen:
            if span := self._span([side.node]):
                return span[0] - needed
            first, last = self._clocks.spans.get(side.node, (0, 0))
            needed += last - first + _GAP_BETWEEN_EPOCHS
            seen.add(side)
        return None
