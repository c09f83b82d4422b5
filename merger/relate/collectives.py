"""Joins the proved pairs of operations into collectives, and finds who waited for whom in each.

A member *waits* from its own start to the last start among the members. The rest is the operation's own work.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tracemerge.clocksync.pairing.following import Pairing
from tracemerge.clocksync.pairing.series import LAG_SHARE
from tracemerge.timeline import Coded, Kind, SliceRole, arrays
from tracemerge.timeline.arrays import Floats, Ints, Mask
from tracemerge.timeline.model.evidence import Direction
from tracemerge.timeline.model.facts import Fact
from tracemerge.timeline.store.batch_file import joined

from ..read.earlier_outputs import Saved
from .placing import PlacedSource
from .tracks import Tracks

NOBODY = -1
_EVENT_BITS = 40
# Profilers place GPU work on the host's clock only this well.
_PLAY_NS = 50_000


class Members(NamedTuple):
    """A row for each rank's part in a collective, by collective and then by start.

    Each row holds all that the figures need, since a saved output may have only some of the members.
    """

    source: Ints
    event: Ints
    owner: Ints
    """The top-level track: a device, or a process if the collective ran on the host."""
    begin: Ints
    end: Ints
    operation: NDArray[np.object_]
    collective: Ints
    """They are numbered by their first start, whatever is selected."""
    size: Ints
    """How many members the collective has."""
    last_rank: Ints
    """`NOBODY` if the last member states no rank, or if its lead is within the scatter of the ends."""
    wait: Ints
    caused: Ints
    """For the member that clearly came last, the sum of all waits. `NOBODY` for the others."""

    def take(self, rows: Ints | Mask) -> "Members":
        return Members._make(column[rows] for column in self)


MEMBER_FACTS = {
    "collective": Fact.COLLECTIVE,
    "size": Fact.MEMBERS,
    "last_rank": Fact.LAST_RANK,
    "wait": Fact.WAIT_NS,
    "caused": Fact.CAUSED_NS,
}
"""The columns that an output keeps. A value of `NOBODY` is left out."""


class _Operations(NamedTuple):
    """Slices that communicate. These are the first columns of `Members`."""

    source: Ints
    event: Ints
    owner: Ints
    begin: Ints
    end: Ints
    operation: NDArray[np.object_]

    def take(self, rows: Ints) -> "_Operations":
        return _Operations._make(column[rows] for column in self)


class _Pairs(NamedTuple):
    """Rows of `_Operations` that are one collective."""

    own: Ints
    other: Ints
    scatter: Floats
    ends_meet: Mask
    """False for a send, which may return long before its receive."""


_NO_OPERATIONS = _Operations._make([*np.empty((5, 0), np.int64), np.empty(0, object)])
_NO_PAIRS = _Pairs(np.empty(0, np.int64), np.empty(0, np.int64), np.empty(0), np.empty(0, bool))


def find_members(
    sources: Sequence[PlacedSource], tracks: Tracks, pairings: Sequence[Pairing], saved: Mapping[int, Saved]
) -> Members:
    members = _from_pairings(sources, tracks, [each for each in pairings if _is_placed(each, sources)])
    for output in dict.fromkeys(each.output for each in saved.values()):
        own = (sources[index] for index, each in saved.items() if each.output == output)
        restored = Members._make(joined([_restored(source, tracks) for source in own]))
        restored = restored._replace(collective=restored.collective + members.collective.max(initial=-1) + 1)
        members = Members._make(
            joined([members, restored.take(np.lexsort((restored.begin, restored.collective)))])
        )
    return members


def _from_pairings(sources: Sequence[PlacedSource], tracks: Tracks, pairings: Sequence[Pairing]) -> Members:
    paired = sorted({series.source.index for each in pairings for series in (each.own, each.other)})
    operations = _Operations._make(
        joined([_NO_OPERATIONS, *(_operations(sources[i], tracks) for i in paired)])
    )
    keys = _keys(operations.source, operations.event)
    pairs = _Pairs._make(
        joined([_NO_PAIRS, *(_pairs_that_meet(each, operations, keys) for each in pairings)])
    )
    rows, collective = _members(operations, pairs)
    own, sizes = operations.take(rows), np.bincount(collective)
    firsts, lasts = np.cumsum(sizes) - sizes, np.cumsum(sizes) - 1
    is_clear = own.begin[lasts] - own.begin[lasts - 1] > _scatter(operations, pairs, rows, firsts)
    ranks = np.array([NOBODY if each.recording.rank is None else each.recording.rank for each in sources])
    last_rank = np.where(is_clear, ranks[own.source[lasts]], NOBODY)
    wait = np.minimum(own.begin[lasts][collective], own.end) - own.begin
    caused = np.full(len(rows), NOBODY)
    caused[lasts[is_clear]] = np.add.reduceat(wait, firsts)[is_clear]
    return Members(*own, collective, sizes[collective], last_rank[collective], wait, caused)


def _restored(source: PlacedSource, tracks: Tracks) -> Members:
    operations, columns = _operations(source, tracks), {}
    for name, fact in MEMBER_FACTS.items():
        events, values = source.recording.stated_facts(fact)
        at, is_stated = arrays.find(events, operations.event)
        columns[name] = np.where(is_stated, np.append(values, 0)[at], NOBODY)
    return Members(*operations, **columns).take(columns["collective"] != NOBODY)


def _is_placed(pairing: Pairing, sources: Sequence[PlacedSource]) -> bool:
    sides = pairing.own.side, pairing.other.side
    return all(sources[side.source.index].mappings[side.clock].placement.is_placed for side in sides)


def _operations(source: PlacedSource, tracks: Tracks) -> _Operations:
    """By event id."""
    ids, numbers = source.recording.stated_facts(Fact.OPERATION)
    # A damaged output may point beyond its list of names.
    events, names = source.take(ids), np.array([*source.recording.operations, "collective"], object)
    found = _Operations(
        np.full(len(ids), source.index),
        ids,
        tracks.roots[events.track],
        events.begin,
        events.end,
        names.take(numbers, mode="clip"),
    )
    return found.take(np.flatnonzero((events.kind == Kind.SLICE) & (events.role == SliceRole.COMMUNICATION)))


def _keys(source: Ints | int, events: Ints) -> Ints:
    keys: Ints = events.astype(np.int64) + (source << _EVENT_BITS)
    return keys


def _pairs_that_meet(pairing: Pairing, operations: _Operations, keys: Ints) -> _Pairs:
    """None if alignment refused the pairing or an offset overruled it: the waits would be clock errors."""
    own_events, other_events = pairing.events or (np.empty(0, np.int64), np.empty(0, np.int64))
    own, has_own = arrays.find(keys, _keys(pairing.own.source.index, own_events))
    other, has_other = arrays.find(keys, _keys(pairing.other.source.index, other_events))
    own, other = own[has_own & has_other], other[has_own & has_other]
    if not len(own):
        return _NO_PAIRS
    begin, end, direction = operations.begin, operations.end, pairing.own.group.direction
    play, scatter = _PLAY_NS + pairing.own.doubt + pairing.other.doubt, float(np.median(pairing.scatter))
    meets = (begin[own] <= end[other] + play) | (direction is Direction.RECEIVES)
    meets &= (begin[other] <= end[own] + play) | (direction is Direction.SENDS)
    is_off = meets.mean() < 0.9
    if direction is Direction.BOTH:
        lag = max(6 * scatter, LAG_SHARE * float(np.mean(pairing.work)))
        is_off |= abs(np.median(end[own] - end[other])) > lag + play
    if is_off:
        return _NO_PAIRS
    count = np.count_nonzero(meets)
    return _Pairs(
        own[meets], other[meets], np.full(count, scatter), np.full(count, direction is Direction.BOTH)
    )


def _scatter(operations: _Operations, pairs: _Pairs, rows: Ints, firsts: Ints) -> Floats:
    """How far apart each collective's members end, and at least how far those ranks' ends usually differ."""
    usual, ends_meet = np.zeros(len(operations.event)), np.zeros(len(operations.event), bool)
    for side in (pairs.own, pairs.other):
        np.maximum.at(usual, side, pairs.scatter)
        ends_meet[side] = pairs.ends_meet
    ends = operations.end[rows]
    spread = np.maximum.reduceat(ends, firsts) - np.minimum.reduceat(ends, firsts)
    scatter: Floats = np.maximum(np.maximum.reduceat(usual[rows], firsts), spread * ends_meet[rows[firsts]])
    return scatter


def _members(operations: _Operations, pairs: _Pairs) -> tuple[Ints, Ints]:
    """The rows of the operations that are members, by collective and start, and the collective of each."""
    # Hubs chain, so each row takes the least label among its partners until none changes.
    label = np.arange(len(operations.event))
    while (label[pairs.own] != label[pairs.other]).any():
        least = np.minimum(label[pairs.own], label[pairs.other])
        np.minimum.at(label, pairs.own, least)
        np.minimum.at(label, pairs.other, least)
        label = label[label]
    rows = np.union1d(pairs.own, pairs.other)
    # Pairings that lead to two operations of one device contradict each other.
    rows = rows[np.lexsort((operations.owner[rows], label[rows]))]
    is_repeat = ~arrays.run_starts(label[rows], operations.owner[rows])
    rows = rows[~np.isin(label[rows], label[rows[is_repeat]])]
    rows = rows[arrays.stable_order(operations.begin[rows])]
    collective = Coded.from_integers(label[rows]).indices.astype(np.int64)
    order = arrays.stable_order(collective)
    return rows[order], collective[order]
