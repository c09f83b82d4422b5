"""Turns a clock's ticks into the timeline's nanoseconds.

Whole nanoseconds and all origins stay integers. Floats hold only differences and corrections, which are
rounded once, at the end.
"""

import math
from collections.abc import Iterable
from enum import StrEnum
from fractions import Fraction
from functools import cached_property
from typing import Any

import numpy as np
from attrs import frozen

from tracemerge.timeline.arrays import Floats, Ints
from tracemerge.timeline.model.clocks import NANOSECONDS_PER_SECOND
from tracemerge.timeline.store.recording import ClockUse

from .curve import ZERO, Curve


class Placement(StrEnum):
    """How something got onto the timeline, from best to worst."""

    SHARED = "shared"
    SAMPLED = "sampled"
    INFERRED = "inferred"
    MANUAL = "manual"
    ASSUMED = "assumed"
    UNALIGNED = "unaligned"
    ORDER_ONLY = "order-only"

    @classmethod
    def worst(cls, *placements: "Placement") -> "Placement":
        return max(placements, key=list(cls).index, default=cls.SHARED)

    @property
    def is_placed(self) -> bool:
        """True if its times can be compared with those of other clocks."""
        return self not in (Placement.UNALIGNED, Placement.ORDER_ONLY)


def covering(spans: Iterable[tuple[int, int] | None]) -> tuple[int, int] | None:
    """The shortest span that holds them all."""
    known = list(filter(None, spans))
    return (min(first for first, _ in known), max(last for _, last in known)) if known else None


@frozen(eq=False)
class Readings:
    """Nanoseconds of one clock, as `base + whole + rest`."""

    base: int
    whole: Ints
    rest: Any

    @classmethod
    def of(cls, use: ClockUse, ticks: Ints, offset: int = 0, pivot: int | None = None) -> "Readings":
        if pivot is None:
            pivot = int(np.partition(ticks, len(ticks) // 2)[len(ticks) // 2]) if len(ticks) else 0
        hz, steps = use.clock.hz, ticks - pivot
        whole, rest = divmod(NANOSECONDS_PER_SECOND * hz.denominator, hz.numerator)
        if not rest:
            return cls((use.origin + pivot) * whole + offset, steps if whole == 1 else steps * whole, 0.0)
        tick = NANOSECONDS_PER_SECOND / hz
        base, fraction = divmod((use.origin + pivot) * tick + offset, Fraction(1))
        return cls(base, np.zeros(len(ticks), np.int64), steps * float(tick) + float(fraction))

    def __len__(self) -> int:
        return len(self.whole)

    def since(self, origin: int) -> Floats:
        times: Floats = self.whole + float(self.base - origin) + self.rest
        return times


@frozen(eq=False)
class Step:
    """From one clock to the next on the way to the timeline."""

    origin: int
    next_origin: int
    offset: Curve
    error: Curve | None

    @classmethod
    def shift(cls, nanoseconds: int) -> "Step":
        return cls(0, nanoseconds, ZERO, None)

    def __call__(self, times: Readings) -> Readings:
        offset = self.offset.y[0] if self.offset.is_constant else self.offset(times.since(self.origin))
        return Readings(times.base + self.next_origin - self.origin, times.whole, times.rest + offset)


@frozen(eq=False)
class ClockMapping:
    """From one clock of a source to the timeline. It never runs backwards."""

    use: ClockUse
    placement: Placement
    steps: tuple[Step, ...] = ()
    offset: int = 0
    """The user's, in nanoseconds."""
    shift: int = 0
    """Added to the whole timeline, to keep it above zero."""

    def __call__(self, ticks: Ints) -> Ints:
        """Timeline nanoseconds for ticks as they are stored."""
        times = self._placed(ticks)
        # A `VOID` row may hold any time, and the cast must not overflow on it.
        rest = np.fmax(np.fmin(np.floor(times.rest + 0.5), 2.0**62), -(2.0**62)).astype(np.int64)
        rounded: Ints = times.whole + (rest + ((times.base + self.shift + 2**63) % 2**64 - 2**63))
        return rounded

    def at(self, tick: int) -> int:
        """Like a call, for one tick, and never overflows."""
        times = self._placed(np.array([tick]))
        return (
            times.base + self.shift + int(times.whole[0]) + math.floor(float(np.ravel(times.rest)[0]) + 0.5)
        )

    @cached_property
    def span(self) -> tuple[int, int] | None:
        span = self.use.span
        return span and (self.at(span[0]), self.at(span[1]))

    @property
    def states_error(self) -> bool:
        is_bounded = self.placement in (Placement.SHARED, Placement.SAMPLED, Placement.INFERRED)
        return is_bounded and self.use.error_ns is not None and all(step.error for step in self.steps)

    def error(self, ticks: Ints) -> Floats:
        """How far from the truth each placed tick can be, in nanoseconds. Infinite if nobody can say."""
        total: Floats = np.full(
            len(ticks), (self.use.error_ns or 0.0) if self.states_error else np.inf, float
        )
        times = self._own(ticks)
        for step in self.steps if self.states_error else ():
            assert step.error
            x = times.since(step.origin)
            # An error on one clock is longer or shorter on the next, by their rates.
            if total.any() and not step.offset.is_constant:
                offsets = step.offset(x)
                total = total + np.maximum(step.offset(x + total) - offsets, offsets - step.offset(x - total))
            total = total + step.error(x)
            times = step(times)
        return total + 0.5 * bool(self.steps)

    def _own(self, ticks: Ints) -> Readings:
        return Readings.of(self.use, ticks, self.offset, self._pivot)

    @cached_property
    def _pivot(self) -> int | None:
        """One for all calls, so that a tick is always rounded the same way."""
        return self.use.span[0] if self.use.span else None

    def _placed(self, ticks: Ints) -> Readings:
        times = self._own(ticks)
        for step in self.steps:
            times = step(times)
        return times
