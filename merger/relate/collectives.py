"""Finds who waited for whom in each collective, from the members that alignment has matched.

A member *waits* from its own start to the last start among the members. The rest is the operation's own work.
If a rank never came, all of it is waiting.
"""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tracemerge.clocksync.alignment import Alignment
from tracemerge.clocksync.pairing.membership import Collectives
from tracemerge.timeline import Coded, Kind, SliceRole, arrays
from tracemerge.timeline.arrays import Ints, Mask
from tracemerge.timeline.model.evidence import Direction
from tracemerge.timeline.model.facts import Fact
from tracemerge.timeline.store.batch_file import Columns, joined

from ..read.earlier_outputs import Saved
from ..workers.pool import Shared, Workers, packed
from .placing import TASK_EVENTS, PlacedSource
from .tracks import Tracks

NOBODY = -1
_EVENT_BITS = 40
_MOST_LISTED = 8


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
    bytes: Ints
    """What this member gave or got, whichever is more. `NOBODY` if its file does not say."""
    collective: Ints
    """They are numbered by their first start, whatever is selected."""
    size: Ints
    """How many members the collective has."""
    unrecorded: Ints
    """About how many more it has among the ranks without a file. `NOBODY` if none."""
    last_rank: Ints
    """`NOBODY` if the last member states no rank, or if it is not clearly the last."""
    wait: Ints
    caused: Ints
    """For the member that clearly came last, the sum of all waits. `NOBODY` for the others."""
    group: NDArray[np.object_]
    """What the program calls the group, and its ranks. Empty if neither is known."""
    missing: NDArray[np.object_]
    """A tuple of the ranks that never entered the collective."""

    def take(self, rows: Ints | Mask) -> "Members":
        return Members._make(column[rows] for column in self)

    @property
    def texts(self) -> dict[Fact, list[str]]:
        """The columns that an output keeps as positions in a list. An empty text is left out."""
        return {
            Fact.OPERATION: self.operation.tolist(),
            Fact.GROUP: self.group.tolist(),
            Fact.MISSING: [" ".join(map(str, ranks)) if ranks else "" for ranks in self.missing],
        }


MEMBER_FACTS = {
    "bytes": Fact.BYTES,
    "collective": Fact.COLLECTIVE,
    "size": Fact.MEMBERS,
    "unrecorded": Fact.UNRECORDED,
    "last_rank": Fact.LAST_RANK,
    "wait": Fact.WAIT_NS,
    "caused": Fact.CAUSED_NS,
}
"""The columns that an output keeps as numbers. A value of `NOBODY` is left out."""


class _Operations(NamedTuple):
    """Slices that communicate. These are the first columns of `Members`."""

    source: Ints
    event: Ints
    owner: Ints
    begin: Ints
    end: Ints
    operation: NDArray[np.object_]
    bytes: Ints

    def take(self, rows: Ints | Mask) -> "_Operations":
        return _Operations._make(column[rows] for column in self)


_TEXT_COLUMNS = ("operation", "group", "missing")
_NO_MEMBERS = Members._make(np.empty(0, object if n in _TEXT_COLUMNS else np.int64) for n in Members._fields)


def find_members(
    sources: Sequence[PlacedSource],
    tracks: Tracks,
    alignment: Alignment,
    saved: Mapping[int, Saved],
    workers: Workers,
) -> Members:
    members = _matched(sources, tracks, alignment, workers)
    for output in dict.fromkeys(each.output for each in saved.values()):
        own = (sources[index] for index, each in saved.items() if each.output == output)
        restored = Members._make(joined([_restored(source, tracks) for source in own]))
        restored = restored._replace(collective=restored.collective + members.collective.max(initial=-1) + 1)
        members = Members._make(
            joined([members, restored.take(np.lexsort((restored.begin, restored.collective)))])
        )
    return members


def _matched(
    sources: Sequence[PlacedSource], tracks: Tracks, alignment: Alignment, workers: Workers
) -> Members:
    found = [own for own in alignment.collectives if all(each.events is not None for each in own.members)]
    if not found:
        return _NO_MEMBERS
    indices = sorted({member.source.index for own in found for member in own.members})
    tasks = packed(((index, sources[index].weight) for index in indices), TASK_EVENTS)
    work = partial(_operations_of, workers.share(sources), workers.share(tracks))
    operations = _Operations._make(joined(list(workers.map(work, tasks))))
    keys, parts, count = _keys(operations.source, operations.event), [], 0
    ranks = np.array([NOBODY if track.rank is None else track.rank for track in tracks.all])
    for own in found:
        columns = zip(own.members, own.rows.T, strict=True)
        wanted = [
            _keys(each.source.index, each.events[rows]) for each, rows in columns if each.events is not None
        ]
        rows, is_found = arrays.find(keys, np.stack(wanted, axis=1))
        # Where a better tool saw a kernel too, the collective is that tool's.
        if (is_whole := np.asarray(is_found.all(axis=1))).any():
            part = _with_waits(own, is_whole, operations.take(rows[is_whole]), ranks, alignment)
            parts.append(part._replace(collective=part.collective + count))
            count += int(is_whole.sum())
    members = Members._make(joined([_NO_MEMBERS, *parts]))
    members = members.take(arrays.stable_order(members.begin))
    numbers = Coded.from_integers(members.collective).indices.astype(np.int64)
    return members._replace(collective=numbers).take(arrays.stable_order(numbers))


def _with_waits(
    found: Collectives, chosen: Mask, own: _Operations, ranks: Ints, alignment: Alignment
) -> Members:
    """Each column of `own` has a row for each of the `chosen` collectives, and in it their members."""
    begin, end = own.begin, own.end
    count, size = begin.shape
    awaited = begin.max(axis=1, keepdims=True)
    if found.is_ring:
        awaited = np.maximum(begin, np.maximum(np.roll(begin, 1, axis=1), np.roll(begin, -1, axis=1)))
    wait = (end if found.missing else np.minimum(awaited, end)) - begin
    last = np.arange(count), begin.argmax(axis=1)
    is_clear = _is_clearly_last(found, chosen, begin, end, alignment)
    caused = np.full(begin.shape, NOBODY)
    caused[last] = np.where(is_clear, wait.sum(axis=1), NOBODY)
    last_rank = np.where(is_clear, ranks[own.owner[last]], NOBODY)
    group, missing = np.empty((2, begin.size), object)
    group.fill(_group_title(found, ranks[own.owner[0]].tolist()))
    missing.fill(tuple(found.missing))
    return Members(
        *_Operations._make(column.ravel() for column in own),
        collective=np.repeat(np.arange(count), size),
        size=np.full(begin.size, size),
        unrecorded=np.full(begin.size, found.unrecorded or NOBODY),
        last_rank=np.repeat(last_rank, size),
        wait=wait.ravel(),
        caused=caused.ravel(),
        group=group,
        missing=missing,
    )


def _is_clearly_last(found: Collectives, chosen: Mask, begin: Ints, end: Ints, alignment: Alignment) -> Mask:
    """Whether the member that started last did so by more than the clocks may be off."""
    if found.missing or found.is_ring or begin.shape[1] < 2:
        return np.zeros(len(begin), bool)
    starts = np.sort(begin, axis=1)
    lead, doubt = starts[:, -1] - starts[:, -2], np.full(len(begin), found.scatter)
    # A send may return long before its receive.
    if found.members[0].group.direction is Direction.BOTH:
        doubt = np.maximum(doubt, np.ptp(end, axis=1))
    if len(clocks := {member.side.node for member in found.members}) > 1:
        doubt = np.maximum(doubt, max(alignment.routes[clock].leeway for clock in clocks) / 2)
    if found.usual_work is not None:
        # If it took longer than usual, this member may have waited for one that was not recorded.
        doubt = np.maximum(doubt, (found.work - found.usual_work)[chosen])
    is_clear: Mask = lead > doubt
    return is_clear


def _group_title(found: Collectives, present: list[int]) -> str:
    """Like `default_pg: 0-7`, or `0, 8, 16`."""
    stated = found.members[0].group
    is_listed = stated.direction is Direction.BOTH and not found.members[0].is_unaddressed.any()
    ranks = sorted(stated.ranks if stated.ranks and is_listed else set(present) - {NOBODY})
    listed = ", ".join(map(str, ranks))
    if len(ranks) > 2 and ranks[-1] - ranks[0] == len(ranks) - 1:
        listed = f"{ranks[0]}-{ranks[-1]}"
    elif len(ranks) > _MOST_LISTED:
        listed = f"{ranks[0]}, {ranks[1]}, …, {ranks[-1]}"
    return ": ".join(filter(None, (stated.title, listed)))


def _restored(source: PlacedSource, tracks: Tracks) -> Members:
    operations = _operations(source, tracks)
    columns: dict[str, Any] = operations._asdict()
    columns |= {name: _stated(source, fact, operations.event) for name, fact in MEMBER_FACTS.items()}
    group, listed = (
        _texts(source, _stated(source, f, operations.event), "") for f in (Fact.GROUP, Fact.MISSING)
    )
    ranks = (
        tuple(int(word) for word in text.split() if word.isdecimal() and len(word) < 10) for text in listed
    )
    missing = np.fromiter(ranks, object, len(listed))
    restored = Members(**columns, group=group, missing=missing)
    return restored.take(restored.collective != NOBODY)


def _operations_of(
    sources: Shared[Sequence[PlacedSource]], tracks: Shared[Tracks], indices: Sequence[int]
) -> Columns:
    return joined([_operations(sources.get()[index], tracks.get()) for index in indices])


def _operations(source: PlacedSource, tracks: Tracks) -> _Operations:
    """By event id."""
    ids, numbers = source.recording.stated_facts(Fact.OPERATION)
    events = source.take(ids)
    found = _Operations(
        np.full(len(ids), source.index),
        ids,
        tracks.roots[events.track],
        events.begin,
        events.end,
        _texts(source, numbers, "collective"),
        _stated(source, Fact.BYTES, ids),
    )
    return found.take((events.kind == Kind.SLICE) & (events.role == SliceRole.COMMUNICATION))


def _stated(source: PlacedSource, fact: Fact, events: Ints) -> Ints:
    ids, values = source.recording.stated_facts(fact)
    at, is_stated = arrays.find(ids, events)
    return np.where(is_stated, np.append(values, 0)[at], NOBODY)


def _texts(source: PlacedSource, positions: Ints, default: str) -> NDArray[np.object_]:
    """A damaged output may point beyond its list."""
    texts = np.array([*source.recording.operations, default], object)
    found: NDArray[np.object_] = texts[positions.clip(-1, len(texts) - 1)]
    return found


def _keys(source: Ints | int, events: Ints) -> Ints:
    keys: Ints = events.astype(np.int64) + (source << _EVENT_BITS)
    return keys
