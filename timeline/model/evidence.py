"""What a source knows about how clocks relate. Clocks are given by their index in the source's list."""

from enum import Enum
from typing import NamedTuple, TypeAlias

import numpy as np
from attrs import frozen
from numpy.typing import NDArray

from ..arrays import Code, Ints, Mask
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


class Pattern(Code):
    """How an operation passes its data on, which decides how far apart its members can end."""

    RING = 0
    """They end nearly together. So do a send and the receive that waited for it."""
    TREE = 1
    """Some end steadily later than others, by a good part of the operation. Also any unknown algorithm."""
    THREADS = 2
    """Each ends when its host next runs the thread that slept in it, as with Gloo."""
    EXCHANGE = 3
    """Each ends when its own shares have arrived, as in an all-to-all."""
    SPARSE = 4
    """An exchange in which some shares are empty, so one member may end before another begins."""
    UNADDRESSED = 5
    """Sends or receives that do not say their peers. Each may have other partners than the one before."""


Ranks: TypeAlias = range | tuple[int, ...]


class RankGroup(NamedTuple):
    """Who takes part in a series of operations."""

    is_certain: bool = False
    """The file shows which group it is."""
    is_named: bool = False
    direction: Direction = Direction.BOTH
    peers: tuple[int, ...] = ()
    """The ranks that may be the one sent to or received from. Empty if it may be any."""
    name: str = ""
    """What the producer calls the group on all its ranks."""
    title: str = ""
    """What the program calls it."""
    size: int = 0
    """How many ranks it has, or the job has if the group is not certain. 0 if that is not known."""
    ranks: Ranks = ()
    """Those of a certain group, if they are known."""
    choices: tuple[Ranks, ...] = ()
    """The groups that an uncertain one may be, if they are known."""
    lane: int = 0
    """Tells apart the series of one source that are otherwise alike."""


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
    patterns: Ints | None = None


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
    patterns: Ints | None = None
    """These five are those of `Operations`."""
    keys_are_positions: bool = False
    """The keys only count the spans, and the two sides have different numbers of them."""
    kernel: str = ""
    """The kernel that these inner spans ran in. They are not joined to an outer event of another name."""
