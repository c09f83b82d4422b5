"""Points and piecewise-linear curves of offset against time, both in nanoseconds from a nearby origin."""

from typing import Any

import numpy as np
from attrs import frozen

from tracemerge.timeline.arrays import Floats, Ints, Mask


@frozen(eq=False)
class Points:
    """In order of `x`."""

    x: Floats
    y: Floats
    spread: Floats
    """For a hint, how far off `y` may be. For a bound, how much was added to `y` to allow for rounding."""

    @classmethod
    def of(cls, x: Floats, y: Floats, spread: Floats | None = None) -> "Points":
        return cls(x, y, np.zeros(len(x)) if spread is None else spread)[np.argsort(x, kind="stable")]

    def __len__(self) -> int:
        return len(self.x)

    def __getitem__(self, rows: Ints | Mask | slice) -> "Points":
        return Points(self.x[rows], self.y[rows], self.spread[rows])

    def __neg__(self) -> "Points":
        return Points(self.x, -self.y, self.spread)

    def raised(self, by: float) -> "Points":
        return Points(self.x, self.y + by, self.spread)

    def between(self, start: float, stop: float) -> "Points":
        return self[slice(*np.searchsorted(self.x, [start, stop]))]

    def thinned(self, most: int) -> "Points":
        """At most so many, evenly chosen: of each group of neighbours, the one with the least spread."""
        size = -(-len(self) // most)
        if size <= 1:
            return self
        groups = np.pad(self.spread, (0, -len(self) % size), constant_values=np.inf).reshape(-1, size)
        return self[groups.argmin(axis=1) + size * np.arange(len(groups))]


@frozen(eq=False)
class Curve:
    """Straight between its knots, and going on at a stated slope beyond each end."""

    x: Floats
    y: Floats
    slope_before: float = 0.0
    slope_after: float = 0.0

    @classmethod
    def line(cls, x: float, y: float, slope: float = 0.0) -> "Curve":
        return cls(np.array([x], float), np.array([y], float), slope, slope)

    def __call__(self, x: Any) -> Floats:
        y: Floats = np.interp(x, self.x, self.y)
        if self.slope_before:
            y += self.slope_before * np.minimum(x - self.x[0], 0)
        if self.slope_after:
            y += self.slope_after * np.maximum(x - self.x[-1], 0)
        return y

    def __neg__(self) -> "Curve":
        return Curve(self.x, -self.y, -self.slope_before, -self.slope_after)

    @property
    def is_constant(self) -> bool:
        return len(self.x) == 1 and not self.slope_before and not self.slope_after

    def highest(self, start: float, stop: float) -> float:
        return float(self(np.append(self.x[(self.x > start) & (self.x < stop)], [start, stop])).max())
