"""Finds the stretches in which a clock that changes its rate was steady.

A change of rate leaves a lasting mark on the offset, however short it was. So where several bounds in a row
fit one line, the rate did not change between them. Each stretch grows from a seed, both ways, for as long as
its bounds prove no bend. The number of seeds is limited, and so is the work.
"""

from bisect import bisect_left
from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from tracemerge.timeline.arrays import Floats

from ..curve import Points
from .band import RISING, Band, Slopes, forced_slopes

STEADY_BEND = 100e-6  # neither a crystal's heat nor NTP's routine steering changes a rate by more
_FEWEST = 5  # bounds on each side
_MOST_SEEDS = 256
_LONGEST_PAUSE = 0.4  # of a stretch; two clusters of bounds fit a line whatever happened between them
_CLEAR = 8  # times the room that the bounds leave


class Stretch(NamedTuple):
    """The bounds from one time to another, and the slopes that they force."""

    upper: Points
    lower: Points
    rise: float
    fall: float

    @classmethod
    def of(cls, upper: Points, lower: Points) -> "Stretch":
        return cls(upper, lower, *(forced.slope for forced in forced_slopes(upper, lower, RISING)))

    @classmethod
    def joined(cls, parts: Sequence["Stretch"]) -> "Stretch":
        return cls.of(
            Points.joined([part.upper for part in parts]), Points.joined([part.lower for part in parts])
        )

    @property
    def times(self) -> Floats:
        return np.union1d(self.upper.x, self.lower.x)

    @property
    def start(self) -> float:
        return float(min(self.upper.x[0], self.lower.x[0]))

    @property
    def stop(self) -> float:
        return float(max(self.upper.x[-1], self.lower.x[-1]))

    @property
    def slope(self) -> float:
        return (self.rise + self.fall) / 2

    @property
    def bend(self) -> float:
        """By what share the rate must have changed. It is negative if a line fits with room to spare."""
        return (self.rise - self.fall) / (1 + self.rise)

    @property
    def room(self) -> float:
        """How far apart its upper and lower bounds usually are."""
        high, low = (np.median(side.y - self.slope * side.x) for side in (self.upper, self.lower))
        return abs(float(high - low))

    @property
    def has_enough(self) -> bool:
        """True if its bounds are enough to show a rate, and that it lasted."""
        return min(len(self.upper), len(self.lower)) >= _FEWEST and self.fall < RISING.most

    @property
    def could_show_a_bend(self) -> bool:
        """False if its bounds come from two moments, since those fit a line whatever happened between."""
        times = self.times
        return len(times) > 2 and bool(np.diff(times).max() < 0.9 * (times[-1] - times[0]))

    def upper_at(self, time: float) -> float:
        """Where the line through its upper bounds is at that time."""
        return float(np.median(self.upper.y + self.slope * (time - self.upper.x)))

    def slopes(self, margin: float) -> Slopes:
        """Those that it may have, and so much more, as a share of its rate."""
        least, most = sorted((self.rise, self.fall))
        return Slopes(RISING.clip(least - margin * (1 + least)), most + margin * (1 + most))

    def part(self, start: float, stop: float) -> "Stretch":
        return Stretch.of(self.upper.within(start, stop), self.lower.within(start, stop))

    def loosened(self, by: float) -> "Stretch":
        return Stretch.of(self.upper.raised(by), self.lower.raised(-by))


def find_stretches(whole: Stretch) -> tuple[list[Stretch], float]:
    """The steady stretches in order, and the share of the bounds that lie in one, as the seeds show it."""
    times = whole.times
    size = -(-_FEWEST * len(times) // min(len(np.unique(side.x)) for side in (whole.upper, whole.lower)))
    seeds = np.unique(np.linspace(0, len(times) - 1, _MOST_SEEDS).astype(int)).tolist()

    def is_steady(first: int, last: int) -> bool:
        return whole.part(times[first], times[last]).bend <= STEADY_BEND

    found, free, covered = [], 0, 0
    for seed in seeds:
        if seed < free or seed + size > len(times) or not is_steady(seed, seed + size - 1):
            continue
        last = _furthest(range(seed + size - 1, len(times)), lambda row, seed=seed: is_steady(seed, row))
        first = _furthest(range(seed, free - 1, -1), lambda row, last=last: is_steady(row, last))
        first, last = _without_long_pauses(times, first, last, seed)
        stretch = whole.part(times[first], times[last])
        if stretch.has_enough and (stretch := _without_loose_ends(stretch)).has_enough:
            found.append(stretch)
            free = int(np.searchsorted(times, stretch.stop, "right"))
            covered += bisect_left(seeds, free) - bisect_left(seeds, first)
    return found, covered / len(seeds)


def _furthest(rows: range, holds: Callable[..., bool]) -> int:
    """The last row for which it holds, given that it does for the first. The work grows with the answer."""
    step = 1
    while step < len(rows) and holds(rows[step]):
        step *= 2
    fails = bisect_left(rows, True, step // 2 + 1, min(step, len(rows)), key=lambda row: not holds(row))
    return rows[fails - 1]


def _without_long_pauses(times: Floats, first: int, last: int, seed: int) -> tuple[int, int]:
    while first < last:
        pause = first + int(np.diff(times[first : last + 1]).argmax())
        if times[pause + 1] - times[pause] <= _LONGEST_PAUSE * (times[last] - times[first]):
            break
        first, last = (first, pause) if seed <= pause else (pause + 1, last)
    return first, last


def _without_loose_ends(stretch: Stretch) -> Stretch:
    """A bound that lies far from the line fits it even if the rate has changed."""
    near = []
    for side in stretch.upper, stretch.lower:
        heights = side.y - stretch.slope * side.x
        near.append(side.x[np.abs(heights - np.median(heights)) <= stretch.room])
    return stretch.part(min(x.min(initial=np.inf) for x in near), max(x.max(initial=-np.inf) for x in near))


def rejoined(whole: Stretch, stretches: Sequence[Stretch]) -> list[Stretch]:
    """Where the offset leaves a line for a moment and comes back to it, the bounds that left it are wrong.

    Two such stretches become one, without those bounds.
    """
    groups = [[stretch] for stretch in stretches[:1]]
    for earlier, later in pairwise(stretches):
        if between := _good_between(whole, earlier, later):
            groups[-1] += [between, later]
        else:
            groups.append([later])
    return list(map(Stretch.joined, groups))


def _good_between(whole: Stretch, earlier: Stretch, later: Stretch) -> Stretch | None:
    """None unless the two lie on one line, and only a moment's bounds between them miss it."""
    both = Stretch.joined([earlier, later])
    if both.bend > max(STEADY_BEND / 4, earlier.bend, later.bend):
        return None
    band = Band.of(both.upper, both.lower, both.slopes(max(both.bend, 0.0)))
    pause = np.nextafter(earlier.stop, np.inf), later.start
    upper, lower = whole.upper.between(*pause), whole.lower.between(*pause)
    too_low, too_high = upper.y < band.clamp(upper.x, upper.y), lower.y > band.clamp(lower.x, lower.y)
    wrong = np.append(upper.x[too_low], lower.x[too_high])
    if not len(wrong) or 2 * np.ptp(wrong) > later.start - earlier.stop:
        return None
    return Stretch.of(upper[~too_low], lower[~too_high])


def shows_a_clock(whole: Stretch, stretches: Sequence[Stretch], share: float) -> bool:
    """True if matched events miss a steady clock because of the clock, and not because the keys are wrong.

    Events that are matched with the wrong calls, or with those of another run, rise together too. But their
    offset walks at random, and jumps where the program paused, while a clock keeps each rate for a while.
    So most bounds must lie in stretches. If those all have one rate, the keys need a proof of their own.
    """
    if share < 0.5:
        return False
    slopes = np.array([each.slope for each in stretches])
    doubts = np.array([_CLEAR * each.room / (each.stop - each.start) for each in stretches])
    if (slopes - doubts).max() > (slopes + doubts).min():
        return True
    are_apart = [
        abs(later.upper_at(later.start) - earlier.upper_at(later.start)) > 2 * (earlier.room + later.room)
        for earlier, later in pairwise(stretches)
    ]
    return 2 * sum(are_apart) >= len(are_apart) and _intervals_coincide(whole.upper)


def _intervals_coincide(bounds: Points) -> bool:
    """True if the intervals on the two clocks agree far better as they are matched than at any shift."""
    own, other = (np.log(np.diff(times).clip(1)) for times in (bounds.x, bounds.x + bounds.y))
    own, other, count = own - own.mean(), other - other.mean(), len(own)
    if count < 2 * _FEWEST:
        return False

    def sums(first: Floats, second: Floats) -> Floats:
        """Of the products of the two, at each shift."""
        return np.fft.irfft(np.fft.rfft(first, 2 * count) * np.fft.rfft(second, 2 * count).conj())

    ones = np.ones(count)
    overlaps = sums(ones, ones).round()
    misfits = (sums(own**2, ones) + sums(ones, other**2) - 2 * sums(own, other)) / overlaps.clip(1)
    return bool(_CLEAR * misfits[0] < misfits[1:][overlaps[1:] >= min(count // 2, 32)].min())
