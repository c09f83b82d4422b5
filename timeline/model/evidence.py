"""What a source knows about how clocks relate. Clocks are given by their index in the source's list."""

from enum import Enum
from typing import NamedTuple, TypeAlias

import numpy as np
from attrs import frozen
from numpy.typing import NDArray

from ..arrays import Ints, Mask
from ..table import Table


@frozen(eq=False)
class Samples(Table):
    """Readings of `clock`, each taken between two readings of `other`."""

    clock: int
    ticks: Ints
    other: int
    before: Ints
    after: Ints


@frozen(eq=False)
class Bounds(Table):
    """Each tick of `clock` was no later than its tick of `other`."""

    clock: int
    ticks: Ints
    other: int
    other_ticks: Ints


@frozen(eq=False)
class Hints(Table):
    """Each tick of `clock` was about the same moment as its tick of `other`."""

    clock: int
    ticks: Ints
    other: int
    other_ticks: Ints


Stated: TypeAlias = Samples | Bounds | Hints


class Role(Enum):
    """What a keyed span says about the span with the same series and key in another source."""

    OUTER = "outer"
    INNER = "inner"
    """An inner span lies within its outer one."""
    CAUSE = "cause"
    EFFECT = "effect"
    """An effect begins no earlier than its cause."""
    COLLECTIVE = "collective"
    """Nobody's span ends before everybody's has begun."""
    EXCHANGE = "exchange"
    """Shared by ranks, but any of them may finish before another starts. It bounds nothing."""
    SAME = "same"
    """Another tool may have timed the same things. Where it did, its spans overlap these."""


class Direction(Enum):
    BOTH = 0
    SENDS = 1
    RECEIVES = -1


class RankGroup(NamedTuple):
    """Who takes part in a series of operations."""

    is_certain: bool = False
    """All sources with a series of this name are known to be in one group."""
    is_named: bool = False
    direction: Direction = Direction.BOTH
    peer: int | None = None
    """The rank that is sent to or received from."""


NAMED_GROUP = RankGroup(is_certain=True, is_named=True)
NO_STEP = -1


class Operations(NamedTuple):
    """What helps to find the partners of spans that have no keys, or whose keys repeat in other runs."""

    group: RankGroup = NAMED_GROUP
    kinds: Ints | None = None
    """Only spans of one kind are partners."""
    synchronises: Mask | None = None
    """Unset where the span may have ended before a partner began."""
    steps: Ints | None = None


@frozen(eq=False)
class Keyed(Table):
    """Spans that other sources may know by the same key: dispatch 3, the 7th all-reduce of group 0."""

    role: Role
    series: str
    clock: int
    begin: Ints
    end: Ints
    keys: NDArray[np.generic] | None
    """None pairs spans by their position in time, which is trusted less."""
    events: Ints | None = None
    """Where both sides name their events, a one-to-one match gets an arrow."""
    tracks: Ints | None = None
    """Lets the other side ask which device a key was on."""
    run: str = ""
    """Sources that both name a run are joined only if it is the same."""
    from_start: bool = False
    """These inner spans begin about when their outer ones do, but may cover only a part of them."""
    group: RankGroup = NAMED_GROUP
    kinds: Ints | None = None
    synchronises: Mask | None = None
    steps: Ints | None = None
    """These four are those of `Operations`."""
    keys_are_positions: bool = False
    """The keys only count the spans, and the two sides have different numbers of them."""
    kernel: str = ""
    """The kernel that these inner spans ran in. They are not joined to an outer event of another name."""
