"""Points and piecewise-linear curves of offset against time, both in nanoseconds from a nearby origin."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from attrs import frozen

from tracemerge.timeline import arrays
from tracemerge.timeline.arrays import Floats, Ints, Mask


def least_of_each(values: Floats, most: int) -> Ints:
    """At most so many rows: that of the least value in each group of neighbours."""
    size = max(1, -(-len(values) // most))
    if size == 1:
        return np.arange(len(values))
    groups = np.pad(values, (0, -len(values) % size), constant_values=np.inf).reshape(-1, size)
    rows: Ints = groups.argmin(axis=1) + size * np.arange(len(groups))
    return rows


def median(values: Floats) -> float:
    """For short arrays, several times as fast as NumPy's. So is `quantile`."""
    ordered = np.sort(values)
    return float(ordered[len(ordered) // 2] + ordered[(len(ordered) - 1) // 2]) / 2


def quantile(values: Floats, share: float) -> float:
    return float(np.interp(share * (len(values) - 1), np.arange(len(values)), np.sort(values)))


def running_median(values: Floats, size: int) -> Floats:
    """It keeps a step sharp. Mirrored ends keep a stray first or last value out."""
    if len(values) <= size // 2:
        return values
    half = size // 2
    mirrored = np.concatenate([values[half:0:-1], values, values[-2 : -2 - half : -1]])
    windows = arrays.windows(mirrored, size).copy().view(values.dtype).reshape(-1, size)
    medians: Floats = np.sort(windows, axis=1)[:, half]
    return medians


def bends(x: Floats, y: Floats, apart: int = 1) -> Floats:
    """How far each point is from the line between its neighbours. No rate adds to that."""
    before, middle, after = slice(-2 * apart), slice(apart, -apart), slice(2 * apart, None)
    share = (x[middle] - x[before]) / np.maximum(x[after] - x[before], 1)
    distances: Floats = np.abs(y[middle] - y[before] - share * (y[after] - y[before]))
    return distances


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

    @classmethod
    def joined(cls, parts: Sequence["Points"]) -> "Points":
        return cls.of(*np.concatenate([[part.x, part.y, part.spread] for part in parts], axis=1))

    def __len__(self) -> int:
        return len(self.x)

    def __getitem__(self, rows: Ints | Mask | slice) -> "Points":
        return Points(self.x[rows], self.y[rows], self.spread[rows])

    def __neg__(self) -> "Points":
        return Points(self.x, -self.y, self.spread)

    def raised(self, by: float) -> "Points":
        return Points(self.x, self.y + by, self.spread)

    def without(self, curve: "Curve") -> "Points":
        return Points(self.x, self.y - curve(self.x), self.spread)

    def between(self, start: float, stop: float) -> "Points":
        return self[slice(*np.searchsorted(self.x, [start, stop]))]

    def within(self, first: float, last: float) -> "Points":
        return self.between(first, np.nextafter(last, np.inf))

    def thinned(self, most: int) -> "Points":
        """At most so many, evenly chosen: of each group of neighbours, the one with the least spread."""
        return self if len(self) <= most else self[least_of_each(self.spread, most)]


NO_POINTS = Points(np.empty(0), np.empty(0), np.empty(0))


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

    @classmethod
    def plateaus(cls, starts: Floats, stops: Floats, heights: Floats) -> "Curve":
        """Zero, but at least each height from its start to its stop. Those may be infinite."""
        starts, stops, heights = (column[heights > 0] for column in (starts, stops, heights))
        edges = np.concatenate([starts - 1, starts, stops, stops + 1])
        x = np.unique(np.append(edges[np.isfinite(edges)], 0.0))
        y = np.zeros(len(x))
        for first, stop, height in zip(
            np.searchsorted(x, starts), np.searchsorted(x, stops, "right"), heights, strict=True
        ):
            y[first:stop] = np.maximum(y[first:stop], height)
        return cls(x, y)

    def __add__(self, other: "Curve") -> "Curve":
        x = np.union1d(self.x, other.x)
        ends = self.slope_before + other.slope_before, self.slope_after + other.slope_after
        return Curve(x, self(x) + other(x), *ends)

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


ZERO = Curve.line(0.0, 0.0)
