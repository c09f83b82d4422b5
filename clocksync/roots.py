"""Chooses the clock that a set of sources is shown on."""

from collections import Counter, defaultdict
from collections.abc import Container, Iterator, Sequence

from tracemerge.timeline import Thread
from tracemerge.timeline.model.clocks import BOOTTIME, DATES, HOST_CLOCKS, MONOTONIC, REALTIME

from .clock_pairs import ClockPairs
from .mapping import ClockMapping, Placement
from .participant import Machine, Node, Participant, Side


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
        """Those that events are on."""
        self.spans: dict[Node, tuple[int, int]] = {}
        """The nanoseconds of its own that each one's events take up."""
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
        """Those that a device has set from its host's wall clock."""
        moved = (node for node, sides in self.used.items() if all(s.source.offset is not None for s in sides))
        self.pinned = dict.fromkeys(moved)
        """Those that the user placed, by giving all their sources an offset."""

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
        nodes = sorted(nodes, key=lambda node: (self.comes_late(node), -events[node.name]))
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

    def comes_late(self, node: Node) -> tuple[bool, bool]:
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
