"""How far a source's events can be off, and when. Where there is no event, the error does not count."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tracemerge.clocksync.mapping import ClockMapping
from tracemerge.timeline import arrays
from tracemerge.timeline.arrays import Floats, Ints
from tracemerge.timeline.store.recording import Recording

_LARGE = 4  # times the typical error
_MOST_SPANS = 8


class ErrorProfile(NamedTuple):
    """In nanoseconds."""

    largest: int
    typical: int
    large: list[tuple[int, int, int]]
    """The start, the end and the largest error of each time in which it is far above the typical one."""


def error_profile(recording: Recording, mappings: Sequence[ClockMapping]) -> ErrorProfile | None:
    """None if some clock has no bound."""
    used = {clock: mapping for clock, mapping in enumerate(mappings) if mapping.use.span}
    if not all(mapping.states_error for mapping in used.values()):
        return None
    if not used:
        return ErrorProfile(0, 0, [])
    if not any(mapping.steps for mapping in used.values()) and len(used) == 1:
        (mapping,) = used.values()
        return ErrorProfile(mapping.use.error_ns or 0, mapping.use.error_ns or 0, [])
    occupied = recording.occupied([clock for clock, m in used.items() if m.steps and m.use.events])
    ticks = [
        (
            mapping,
            np.append(
                occupied[clock].ticks if clock in occupied else mapping.use.span or (), mapping.use.covered
            ).astype(np.int64),
        )
        for clock, mapping in used.items()
    ]
    times = np.concatenate([mapping(own) for mapping, own in ticks])
    errors = np.concatenate([mapping.error(own) for mapping, own in ticks])
    order, typical = np.argsort(times), float(np.median(errors))
    large = _spans_above(times[order], errors[order], _LARGE * typical)
    return ErrorProfile(math.ceil(errors.max()), math.ceil(typical), large)


def _spans_above(times: Ints, errors: Floats, limit: float) -> list[tuple[int, int, int]]:
    """At most a few: those that lie nearest to each other are joined."""
    rows = np.flatnonzero(errors > limit)
    if not len(rows):
        return []
    breaks = np.flatnonzero(arrays.run_starts(rows - np.arange(len(rows))))[1:]
    widest = np.argsort(times[rows[breaks - 1]] - times[rows[breaks]])[: _MOST_SPANS - 1]
    spans = np.split(rows, np.sort(breaks[widest]))
    return [(int(times[own[0]]), int(times[own[-1]]), math.ceil(errors[own].max())) for own in spans]
