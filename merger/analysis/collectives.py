"""Joins the proved pairs of operations into collectives, and finds who waited for whom in each.

A member *waits* from its own start to the last start among the members. The rest is the operation's own work.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from attrs import frozen

from tracemerge.clocksync.alignment import Alignment
from tracemerge.clocksync.pairing.evidence import Pairing
from tracemerge.clocksync.pairing.series import LAG_SHARE
from tracemerge.timeline import Coded, arrays
from tracemerge.timeline.arrays import Floats, Ints, Mask
from tracemerge.timeline.model.evidence import Direction
from tracemerge.timeline.model.work import Doing

from ..relate.stage import Layout
from .work import stated_work

NOBODY = -1
_EVENT_BITS = 40
# Profilers place GPU work on the host's clock only this well.
_PLAY_NS = 50_000


class Members(NamedTuple):
    """A row for each rank's part in a collective, by collective and then by start, in timeline time."""

    collective: Ints
    source: Ints
    event: Ints
    rank: Ints
    """`NOBODY` if the source does not say."""
    owner: Ints
    """The top-level track: a device, or a process if the collective ran on the host."""
    begin: Ints
    end: Ints
    wait: Ints
    is_selected: Mask


@frozen(eq=False)
class Collectives:
    """A row for each collective, by first start. Its id is its row, whatever is selected."""

    members: Members
    offsets: Ints
    """Collective `i` has the members from `offsets[i]` up to `offsets[i + 1]`."""
    kind: Coded[str]
    last: Ints
    """The row of the member that came last; `NOBODY` if its lead is within the scatter of the ends."""

    def __len__(self) -> int:
        return len(self.last)

    @property
    def begin(self) -> Ints:
        return self.members.begin[self.offsets[:-1]]

    @property
    def last_rank(self) -> Ints:
        return np.where(self.last == NOBODY, NOBODY, self.members.rank[self.last])


class _Operations(NamedTuple):
    """Every communicating slice of the paired sources, by `key`."""

    key: Ints
    owner: Ints
    begin: Ints
    end: Ints
    kind: Ints
    is_selected: Mask

    def take(self, rows: Ints) -> "_Operations":
        return _Operations._make(column[rows] for column in self)


class _Pairs(NamedTuple):
    """Rows of `_Operations` that are one collective."""

    own: Ints
    other: Ints
    scatter: Floats
    ends_meet: Mask
    """Not so for a send, which may return long before its receive."""


_NO_PAIRS = _Pairs(np.empty(0, np.int64), np.empty(0, np.int64), np.empty(0), np.empty(0, bool))


def find_collectives(alignment: Alignment, layout: Layout) -> Collectives:
    pairings = [pairing for pairing in alignment.pairings if _is_placed(pairing, alignment)]
    sources = sorted({series.source.index for each in pairings for series in (each.own, each.other)})
    operations, kinds = _operations(layout, sources)
    found = [_NO_PAIRS, *(_pairs_that_meet(pairing, operations) for pairing in pairings)]
    pairs = _Pairs(*map(np.concatenate, zip(*found, strict=True)))
    rows, collective = _members(operations, pairs)
    key, owner, begin, end, kind, is_selected = operations.take(rows)
    offsets = arrays.offsets_of(np.bincount(collective))
    firsts, lasts = offsets[:-1], offsets[1:] - 1
    is_clear = begin[lasts] - begin[lasts - 1] > _scatter(operations, pairs, rows, firsts)
    source, event = np.divmod(key, 2**_EVENT_BITS)
    ranks = [NOBODY if each.recording.rank is None else each.recording.rank for each in layout.sources]
    wait = np.minimum(begin[lasts][collective], end) - begin
    members = Members(
        collective, source, event, np.array(ranks)[source], owner, begin, end, wait, is_selected
    )
    return Collectives(members, offsets, Coded(kinds, kind[firsts]), np.where(is_clear, lasts, NOBODY))


def _is_placed(pairing: Pairing, alignment: Alignment) -> bool:
    sides = pairing.own.side, pairing.other.side
    return all(alignment.mappings[side.source.index][side.clock].placement.is_placed for side in sides)


def _operations(layout: Layout, sources: Sequence[int]) -> tuple[_Operations, list[str]]:
    roots, nothing = layout.roots, np.empty(0, np.int64)
    parts = [_Operations(nothing, nothing, nothing, nothing, nothing, np.empty(0, bool))]
    kinds: dict[str, int] = {}
    for index in sources:
        source = layout.sources[index]
        for work in stated_work(index, source, roots, only=Doing.COMMUNICATING):
            located, rows = work.located, work.rows
            # A send and its receive are one operation.
            names = work.kind.map(lambda k: "send_recv" if k.operation in ("send", "recv") else k.operation)
            codes = np.array([kinds.setdefault(name, len(kinds)) for name in names.values])
            parts.append(
                _Operations(
                    key=_keys(index, located.first + rows),
                    owner=work.owner,
                    begin=located.begin[rows],
                    end=located.end[rows],
                    kind=codes[names.indices],
                    is_selected=layout.filter.keeps(located, source.participant.label)[rows],
                )
            )
    found = _Operations(*map(np.concatenate, zip(*parts, strict=True)))
    return found.take(np.argsort(found.key)), list(kinds)


def _keys(source: int, events: Ints) -> Ints:
    return events.astype(np.int64) + (source << _EVENT_BITS)


def _pairs_that_meet(pairing: Pairing, operations: _Operations) -> _Pairs:
    """None if alignment refused the pairing or an offset overruled it: the waits would be clock errors."""
    own_events, other_events = pairing.events or (np.empty(0, np.int64), np.empty(0, np.int64))
    own, has_own = arrays.find(operations.key, _keys(pairing.own.source.index, own_events))
    other, has_other = arrays.find(operations.key, _keys(pairing.other.source.index, other_events))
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
    usual, ends_meet = np.zeros(len(operations.key)), np.zeros(len(operations.key), bool)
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
    label = np.arange(len(operations.key))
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
