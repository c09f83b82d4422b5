"""A series of operations, and how well two series agree if some of their operations are the same ones."""

import math
from collections.abc import Hashable, Iterator
from functools import cached_property
from typing import Any

import numpy as np
from attrs import frozen
from numpy.typing import NDArray

from tracemerge.timeline import Device, Process, arrays
from tracemerge.timeline.arrays import Floats, Ints, Mask
from tracemerge.timeline.coded import Coded, groups
from tracemerge.timeline.model.clocks import DEFAULT_TOLERANCE
from tracemerge.timeline.model.evidence import NO_STEP, Direction, Pattern, RankGroup, Role
from tracemerge.timeline.model.tracks import AnyTrack, root_of
from tracemerge.timeline.table import Table

from ..curve import bends, median
from ..mapping import Readings
from ..participant import Participant, Side
from .joins import Parked

# A rank ends steadily later than its partners by its place in the ring. On real GPUs that has been 22 µs of a
# short operation and hundreds of a long one.
LAG_SHARE = 0.12
# By `Pattern`: the share of an operation by which ends may differ for good, though the clocks agree. In trees
# it has been up to 39%. A move can be wrong by that much, so it must be half as large again to do no harm.
_LAG_SHARES = np.array([LAG_SHARE, 0.6, 1.0, 1.0, 1.0, 1.0])
# Profilers place GPU work on the host's clock only this well, in nanoseconds.
DEVICE_PLACING = 50e3
TIGHT_ENDS = 25e3  # nanoseconds; the ends of kernels that waited for each other scatter less
_ENOUGH_FOR_A_RATE, _ENOUGH_FOR_ANY_RATE = 4, 16
_NEIGHBOURS = 3
LONG = 24  # operations; with fewer, another run of the program cannot be told by how its offsets wander
_WANDERING = 10e3  # nanoseconds
# A few dozen independent offsets reach this correlation once in a hundred times. A random walk mostly does.
_MOST_MEMORY = 0.45
_MOST_SURPRISES = 512  # intervals that are looked at
_FINEST = 100.0  # nanoseconds; ends that agree better than this do so by chance


@frozen(eq=False)
class Series(Table):
    """The operations of one rank in one group, or on one stream, in the order in which they began."""

    side: Side
    name: str
    group: RankGroup
    owner: AnyTrack | None
    """The device or process that they ran on."""
    stream: str
    origin: int
    begin: Floats
    end: Floats
    """Nanoseconds since `origin`."""
    kinds: Ints
    synchronises: Mask
    patterns: Ints
    steps: Ints
    places: Ints
    """Each one's position within its step."""
    keys: NDArray[Any] | None
    events: Ints | None

    def __len__(self) -> int:
        return len(self.end)

    @property
    def source(self) -> Participant:
        return self.side.source

    @property
    def rank(self) -> int | None:
        return self.source.recording.rank

    @cached_property
    def party(self) -> Hashable:
        """Who takes part: a rank, or one process or device of a file that holds several."""
        if self.rank is None:
            return self.source.label, self.owner
        return self.rank, self.owner if isinstance(self.owner, Device) else None

    @property
    def identity(self) -> Hashable:
        """The same for all parts of one series."""
        return self.source.index, self.name, self.group, self.owner, self.stream

    @property
    def is_unaddressed(self) -> Mask:
        unaddressed: Mask = self.patterns == Pattern.UNADDRESSED
        return unaddressed

    @cached_property
    def ends_meet(self) -> Mask:
        """Set where partners end at about the same time. A send may return long before its receive."""
        return (self.patterns <= Pattern.TREE) & (self.group.direction is Direction.BOTH)

    @property
    def lag_shares(self) -> Floats:
        return _LAG_SHARES[self.patterns]

    @property
    def placing(self) -> float:
        """By how much these may miss a partner on the same clock, with no clock being wrong."""
        return DEVICE_PLACING if isinstance(self.owner, Device) else 2000.0

    @property
    def pid(self) -> int | None:
        return self.owner.pid if isinstance(self.owner, Process) else None

    @property
    def doubt(self) -> float:
        """How far these times may be off on their own clock."""
        mended = self.source.recording.device_doubts
        own = mended.get(self.owner, 0) if isinstance(self.owner, Device) else 0
        return own + self.side.resolution

    def readings(self, times: Floats) -> Readings:
        return Readings(self.origin, np.zeros(len(times), np.int64), times)


def load_series(parked: Parked) -> Iterator[Series]:
    """Where kernels name no group, their stream is the best sign of one."""
    spans = parked.load()
    keyed = spans.keyed
    on: Coded[AnyTrack | None] = Coded([None], np.zeros(len(spans), np.int32))
    if keyed.tracks is not None:
        on = Coded(spans.source.recording.tracks, keyed.tracks).used()
    is_by_stream = keyed.role is Role.COLLECTIVE and not keyed.group.is_named

    def home(track: AnyTrack | None) -> AnyTrack | None:
        root = track and root_of(track)
        return track if is_by_stream and isinstance(root, Device) else root

    homes = Coded.from_list(on.map(home).values).take(on.indices)
    for rows in groups(homes.indices):
        own = keyed.take(rows[arrays.stable_order(keyed.begin[rows])])
        begin, end = spans.side.times(own.begin), spans.side.times(own.end)
        steps = np.full(len(rows), NO_STEP) if own.steps is None else own.steps
        track = homes.values[homes.indices[rows[0]]]
        yield Series(
            side=spans.side,
            name=keyed.series,
            group=keyed.group,
            owner=track and root_of(track),
            stream=track.name if track else "",
            origin=begin.base,
            begin=begin.since(begin.base),
            end=end.since(begin.base),
            kinds=np.zeros(len(rows), np.int64) if own.kinds is None else own.kinds,
            synchronises=np.ones(len(rows), bool) if own.synchronises is None else own.synchronises,
            patterns=np.full(len(rows), Pattern.RING) if own.patterns is None else own.patterns,
            steps=steps,
            places=arrays.rows_since(arrays.run_starts(steps)),
            keys=own.keys,
            events=own.events,
        )


def typical(sizes: Floats) -> float:
    """The geometric mean of the middle half, which neither a few leaps nor a few zeros can move."""
    logs, quarter = np.log(np.sort(sizes)), len(sizes) // 4
    return math.exp(logs[quarter : len(logs) - quarter].mean())


def nearest_ends(own: Series, other: Series, offset: float = 0.0) -> tuple[Ints, Floats, Floats]:
    """For each of `own`: the row of that kind in `other` that ends nearest, how near, and how near the next.

    The distances are infinite where there is no such row.
    """
    # Complex numbers sort by their real part first.
    keys = other.kinds + 1j * other.end
    order, ends = np.argsort(keys), own.end + offset
    around = np.searchsorted(keys[order], own.kinds + 1j * ends) + np.arange(-2, 2)[:, None]
    rows = order.take(around, mode="clip")
    is_usable = (around >= 0) & (around < len(order)) & (other.kinds[rows] == own.kinds)
    distances = np.where(is_usable, np.abs(other.end[rows] - ends), math.inf)
    nearest, second = np.sort(distances, axis=0)[:2]
    return rows[distances.argmin(axis=0), np.arange(len(own))], nearest, second


@frozen(eq=False)
class Agreement:
    """Row `rows[i]` of `own` is taken to be row `other_rows[i]` of `other`.

    An offset is what `own`'s times need added, as they count from their origins.
    """

    own: Series
    other: Series
    rows: Ints
    other_rows: Ints

    @classmethod
    def at_shift(cls, own: Series, other: Series, shift: int, within: range, others: range) -> "Agreement":
        """Pairs by position, without those of unlike kinds."""
        rows = np.arange(max(within.start, others.start - shift), min(within.stop, others.stop - shift))
        rows = rows[own.kinds[rows] == other.kinds[rows + shift]]
        return cls(own, other, rows, rows + shift)

    @classmethod
    def at_offset(cls, own: Series, other: Series, offset: float = 0.0) -> "Agreement":
        """Pairs those that end nearest to each other, and that are of one kind."""
        theirs, distances, _ = nearest_ends(own, other, offset)
        is_mutual = nearest_ends(other, own, -offset)[0][theirs] == np.arange(len(own))
        rows = np.flatnonzero(is_mutual & np.isfinite(distances))
        return cls(own, other, rows, theirs[rows])

    def __len__(self) -> int:
        return len(self.rows)

    def take(self, chosen: Ints | Mask | slice) -> "Agreement":
        return Agreement(self.own, self.other, self.rows[chosen], self.other_rows[chosen])

    @property
    def shift(self) -> int:
        return int(self.other_rows[0] - self.rows[0])

    @cached_property
    def times(self) -> Floats:
        return self.own.end[self.rows]

    @cached_property
    def offsets(self) -> Floats:
        return self.other.end[self.other_rows] - self.times

    @cached_property
    def intervals(self) -> Floats:
        return np.abs(np.diff(self.times)) + 1

    @cached_property
    def lengths(self) -> Floats:
        """Of the shorter of each two. An operation's own work takes no longer than that."""
        own = self.times - self.own.begin[self.rows]
        lengths: Floats = np.minimum(own, self.other.end[self.other_rows] - self.other.begin[self.other_rows])
        return lengths

    @cached_property
    def gaps(self) -> Floats:
        """How far each two are from overlapping at offset 0. Negative where they do overlap."""
        own, other = self.own.begin[self.rows], self.other.begin[self.other_rows]
        gaps: Floats = np.maximum(other - self.times, own - self.times - self.offsets)
        return gaps

    @cached_property
    def rate(self) -> float:
        """How fast the offset grows. A few operations cannot show a rate that clocks seldom have."""
        if len(self) < _ENOUGH_FOR_A_RATE:
            return 0.0
        apart = len(self) // 4
        run = np.maximum(self.times[apart:] - self.times[:-apart], 1)
        rate = median((self.offsets[apart:] - self.offsets[:-apart]) / run)
        limit = 0.2 if len(self) >= _ENOUGH_FOR_ANY_RATE else DEFAULT_TOLERANCE
        return min(max(rate, -limit), limit)

    @property
    def freedom(self) -> int:
        """How many intervals are left to compare once the rate has been chosen to suit them."""
        return len(self) - (2 if len(self) >= _ENOUGH_FOR_A_RATE else 1)

    @cached_property
    def levels(self) -> Floats:
        """The offsets without their steady growth."""
        levels: Floats = self.offsets - self.rate * (self.times - self.times[0])
        return levels

    @cached_property
    def scatter(self) -> float:
        """By how much the two series' intervals differ, which is about the deviation of one offset."""
        finest = max(_FINEST, self.own.side.resolution / 2, self.other.side.resolution / 2)
        return typical(np.abs(np.diff(self.levels)) + finest) if len(self) > 1 else finest

    @cached_property
    def lag(self) -> float:
        """How far the ends can differ between clocks that agree."""
        return max(3 * self.scatter, median(self.own.lag_shares[self.rows] * self.lengths))

    def lag_share(self, work: Floats) -> float:
        """How much later `other` ends for each nanosecond of an operation's `work`.

        Such a lag grows with the operation, and an offset does not. So it shows in how the offset changes
        from one operation to a longer or shorter next one, which no leap or drift disturbs.
        """
        growth, change = np.diff(work), np.diff(self.levels)
        differs = np.abs(growth) > np.maximum(work[1:], work[:-1]) / 4
        growth, change = growth[differs], change[differs]
        if len(growth) < _ENOUGH_FOR_A_RATE:
            return 0.0
        weights = np.minimum(np.abs(growth), np.quantile(np.abs(growth), 0.9, method="lower"))
        share = float(np.quantile(change / growth, 0.5, weights=weights, method="inverted_cdf"))
        # It counts as far as the operations differ enough to show it.
        variance = (3 * median(np.abs(change - share * growth))) ** 2 / float(weights @ weights)
        expected = median(self.own.lag_shares[self.rows]) / 3
        return share * expected**2 / (expected**2 + 4 * variance) if abs(share) < 1 else 0.0

    @cached_property
    def brackets(self) -> tuple[Floats, Floats]:
        """The least and the greatest offset at which each two overlap. A send may end before its receive."""
        is_free = (self.own.patterns[self.rows] == Pattern.SPARSE) | (
            self.other.patterns[self.other_rows] == Pattern.SPARSE
        )
        doubt = np.where(is_free, math.inf, self.own.doubt + self.other.doubt)
        direction = self.own.group.direction
        least = self.other.begin[self.other_rows] - self.times - doubt
        most = self.other.end[self.other_rows] - self.own.begin[self.rows] + doubt
        return (
            least - math.inf if direction is Direction.SENDS else least,
            most + math.inf if direction is Direction.RECEIVES else most,
        )

    def clashes(self, apart: int, rate: float) -> Mask:
        """From row `apart` on: whether no one offset suits both it and the one that many before."""
        least, most = self.brackets
        run = self.times[apart:] - self.times[:-apart]
        growth, play = rate * run, DEFAULT_TOLERANCE * np.abs(run)
        return (least[apart:] - growth > most[:-apart] + play) | (
            most[apart:] - growth < least[:-apart] - play
        )

    @cached_property
    def contradictions(self) -> int:
        clashing = np.zeros(len(self), bool)
        for apart in range(1, min(_NEIGHBOURS + 1, len(self))):
            clashing[apart:] |= self.clashes(apart, self.rate)
        return int(np.count_nonzero(clashing))

    @cached_property
    def step_vote(self) -> int:
        """1 if the pairs have the same place in the same step, -1 if their steps differ, else 0."""
        own, other = self.own.steps[self.rows], self.other.steps[self.other_rows]
        known = (own != NO_STEP) & (other != NO_STEP)
        if 2 * np.count_nonzero(known) <= len(self):
            return 0
        same_step = (own == other)[known]
        same_place = same_step & (self.own.places[self.rows] == self.other.places[self.other_rows])[known]
        if same_place.mean() >= 0.9 or (same_step.all() and same_place.any()):
            return 1
        return 0 if same_step.all() else -1

    def wanders(self) -> bool:
        """Whether the offsets stray ever further, as those of two runs of one program do."""
        if len(self) < LONG:
            return False
        near, far = (
            typical(bends(self.times, self.levels, apart) + _FINEST) for apart in (1, min(8, len(self) // 5))
        )
        return far > max(2 * near, LAG_SHARE * median(self.lengths), _WANDERING)

    def surprise(self) -> float:
        """How unlikely it is that the two have the same intervals by chance, in logarithms of the odds.

        An interval counts as far as it is rare after the two before it. So steps that are all alike, and
        the many operations of a step that is slow throughout, add next to nothing.
        """
        first = max(0, len(self) - _MOST_SURPRISES) // 2
        some = self.take(slice(first, first + _MOST_SURPRISES))
        start = max(0, int(some.rows[0]) - _MOST_SURPRISES // 2)
        intervals = np.diff(self.own.end[start : start + 2 * _MOST_SURPRISES])
        is_judged = (np.diff(some.rows) == 1) & (some.rows[:-1] - start < len(intervals))
        agrees = np.abs(np.diff(some.levels)) <= 4 * self.scatter
        rows = some.rows[:-1][is_judged & agrees] - start
        alike = np.abs(intervals[:, None] - intervals) <= 8 * self.scatter
        follows = np.zeros_like(alike)
        follows[2:, 2:] = alike[1:-1, 1:-1] & alike[:-2, :-2]
        # Where the two before it occur nowhere else, any interval may follow them.
        follows[follows.sum(axis=1) <= 1] = True
        shares = (follows & alike)[rows].sum(axis=1) / follows[rows].sum(axis=1)
        return float(-np.log(shares[shares < 0.2]).sum())

    def is_memoryless(self) -> bool:
        """Whether each offset is clearly independent of the one before, as only true partners' are."""
        if len(self) < LONG:
            return False
        ranks = np.argsort(np.argsort(self.levels))
        return bool(np.corrcoef(ranks[1:], ranks[:-1])[0, 1] < _MOST_MEMORY)
