"""Tells the user what is doubtful about each source's place, and what would settle it."""

from collections.abc import Iterator, Mapping, Sequence

from tracemerge.timeline.model.clocks import HOST_CLOCKS, REALTIME

from .mapping import ClockMapping, Placement
from .participant import Node, Participant
from .routes import Route, Router

_NO_EVIDENCE = "no collective, [[sync]] or [[match]] ties the hosts together"


def explain(
    sources: Sequence[Participant],
    mappings: Sequence[Sequence[ClockMapping]],
    router: Router,
    timeline: Node,
    reasons: Mapping[int, str] | None,
) -> Iterator[tuple[Participant, str]]:
    """`reasons` say why a source's collectives were of no use; None if inference is off."""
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
