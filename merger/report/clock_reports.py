"""Describes each fitted clock for the report, with enough points to plot it."""

from collections.abc import Sequence

import numpy as np

from tracemerge.clocksync.alignment import Alignment
from tracemerge.clocksync.curve import Points
from tracemerge.clocksync.mapping import Placement, Readings
from tracemerge.clocksync.participant import Participant
from tracemerge.clocksync.route.routes import Route
from tracemerge.timeline.arrays import Floats

from .model import ClockPlot, ClockReport

_POINTS_IN_ALL = 20_000
_MOST_POINTS = 200


def report_clocks(alignment: Alignment, sources: Sequence[Participant]) -> list[ClockReport]:
    needed: dict[Route, None] = {}
    for source in sources:
        for clock, use in enumerate(source.recording.clocks):
            route = alignment.routes[source.node(clock)] if use.span else None
            while route:
                needed |= {route: None} if route.hop else {}
                route = route.via and alignment.routes[route.via.node]
    points = min(_MOST_POINTS, max(8, _POINTS_IN_ALL // max(len(needed), 1)))
    return [_report(route, alignment, points) for route in needed]


def _report(route: Route, alignment: Alignment, most: int) -> ClockReport:
    assert route.hop and route.via
    evidence, fit = route.hop.evidence, route.hop.fit
    known = np.concatenate([evidence.upper.x, evidence.lower.x, evidence.hints.x])
    x = np.linspace(known.min(), max(known.max(), known.min() + 1), most)
    first, last = fit.offset(x[[0, -1]])
    slope = (last - first) / (x[-1] - x[0])

    def pairs(x: Floats, y: Floats) -> list[tuple[float, float]]:
        times = Readings(route.steps[0].origin, np.zeros(len(x), np.int64), x)
        for step in route.steps:
            times = step(times)
        since_start, bend = times.since(alignment.start - alignment.shift), y - first - slope * (x - start)
        return list(zip(since_start.round().tolist(), bend.round(1).tolist(), strict=True))

    def nearest(points: Points) -> list[tuple[float, float]]:
        chosen = Points(points.x, points.y, np.abs(points.y - fit.offset(points.x))).thinned(most)
        return pairs(chosen.x, chosen.y)

    start, hints = x[0], evidence.hints.thinned(most)
    error = fit.error(x).round(1).tolist() if fit.error else None
    node, reference = route.node, route.via.node
    return ClockReport(
        name=node.name,
        host=node.host,
        source=route.hop.pair.sides[node].source.label if node.owner >= 0 or node.machine.number else None,
        reference=reference.name,
        reference_host=reference.host,
        placement=(Placement.SAMPLED if route.hop.pair.sampled else Placement.INFERRED).value,
        rate_ppm=round(float(1 / (1 + slope) - 1) * 1e6, 4),
        bounds=len(evidence.upper) + len(evidence.lower),
        set_aside=fit.set_aside,
        plot=ClockPlot(
            fit=pairs(x, fit.offset(x)),
            error_ns=error,
            upper=nearest(evidence.upper),
            lower=nearest(evidence.lower),
            hints=pairs(hints.x, hints.y),
        ),
    )
