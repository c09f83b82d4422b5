"""Legacy async events: an id names an operation, within which an end looks for the begin of its name."""

from typing import Any

import numpy as np

from tracemerge.timeline import Kind, Track, arrays, pairing
from tracemerge.timeline.arrays import INT64_MIN, Ints, Mask

from . import grouping
from .events import Events
from .protos import text
from .schema import Legacy
from .tracks import Spot, Tracks
from .wire import Fields

KINDS = {
    **dict.fromkeys("bS", Kind.BEGIN),
    **dict.fromkeys("eF", Kind.END),
    **dict.fromkeys("nTp", Kind.INSTANT),
}
_SCOPED_BY_NAME = list(b"STpF")
_TRACKS_PER_NAME = 256
_FIRST_STACK = 2**40  # above any spot
_ANY_NAME = -1


def ids_of(fields: Fields) -> tuple[Ints, Mask]:
    """Each legacy event's id, and whether it is local to its process."""
    local, is_local = fields.optional(Legacy.LOCAL_ID)
    return local | fields.number(Legacy.UNSCOPED_ID) | fields.number(Legacy.GLOBAL_ID), is_local


class AsyncEvents:
    def __init__(self, tracks: Tracks) -> None:
        self._tracks = tracks
        self._operations: dict[tuple[Any, ...], tuple[int, int]] = {}
        """The spot and the stack of each."""
        self._families: list[int] = []
        """By operation: a number that those share which Perfetto draws on the same rows."""
        self._first_names: dict[tuple[Spot, int], str] = {}
        self._numbers: dict[Any, int] = {}
        # Columns: event, operation, name.
        self._recorded: list[tuple[Ints, ...]] = []

    def place(self, events: Events, at: Ints) -> None:
        """`at` indexes the chunk's legacy events."""
        fields, rows = events.raw.legacy, events.raw.legacy_owner[at]
        ids, is_local = (column[at] for column in ids_of(fields))
        by_name = np.isin(fields.number(Legacy.PHASE)[at], _SCOPED_BY_NAME)
        names, categories = events.name.indices[rows], events.category.indices[rows]
        scopes = grouping.coded(fields.text(Legacy.ID_SCOPE).take(arrays.to_arrow(at)))
        scope_codes = np.where(by_name, -1 - names, categories)
        firsts, codes = grouping.distinct(ids, events.spot[rows], is_local * 1, scope_codes, scopes.indices)
        found = []
        for first in firsts.tolist():
            name, category = events.name.values[names[first]], events.category.values[categories[first]]
            stated = text(scopes.values[scopes.indices[first]])
            scope = f"{category}:{stated}" if stated else name if by_name[first] else category
            spot = self._tracks.spots[events.spot[rows[first]]]
            pid = self._tracks.pid_of(spot) if is_local[first] else None
            found.append(
                self._operation(Spot(spot.machine, pid=pid), int(ids[first]), scope, name or category)
            )
        events.spot[rows], events.stack[rows] = np.array(found, np.int64).reshape(-1, 2)[codes].T

    def _operation(self, owner: Spot, number: int, scope: str, name: str) -> tuple[int, int]:
        if (owner, number, scope) not in self._operations:
            count = len(self._operations)
            spot = self._tracks.number(owner._replace(below=Track(None, name, key=count % _TRACKS_PER_NAME)))
            self._operations[owner, number, scope] = spot, _FIRST_STACK + count
            first_name = self._first_names.setdefault((owner, number), name)
            self._families.append(self._number((owner, scope, first_name)))
        return self._operations[owner, number, scope]

    def _number(self, value: Any) -> int:
        return self._numbers.setdefault(value, len(self._numbers))

    def note(self, events: Events, ids: Ints) -> None:
        """Take note of events that were just recorded."""
        if len(rows := np.flatnonzero((events.stack >= _FIRST_STACK) & (ids >= 0))):
            firsts, codes = grouping.distinct(events.name.indices[rows])
            names = [self._number(events.name.values[code]) for code in events.name.indices[rows[firsts]]]
            labels = np.where(events.raw.has_name[rows], np.array(names)[codes], _ANY_NAME)
            self._recorded.append((ids[rows], events.stack[rows] - _FIRST_STACK, labels))

    def match(self, records: pairing.Stacked) -> tuple[Ints, Ints]:
        """Like `pairing.match`. Only an operation in which that pairs different names is walked again."""
        partner, depths = pairing.match(records)
        if not self._recorded:
            return partner, depths
        ids, operation, names = map(np.concatenate, zip(*self._recorded, strict=True))
        at, found = arrays.find(records.ids, ids)
        at, family = at[found], np.array(self._families)[operation[found]]
        labels = np.full(len(partner), _ANY_NAME)
        labels[at] = names[found]
        ends = at[(records.step[at] < 0) & (partner[at] >= 0) & (labels[at] != _ANY_NAME)]
        tangled = np.isin(records.stack[at], records.stack[ends[labels[ends] != labels[partner[ends]]]])
        last_times = np.full(len(self._numbers), INT64_MIN)
        opens = (records.step[at] > 0) & (depths[at] == 1)
        np.maximum.at(last_times, family[opens], records.time[at[opens]])
        at, family = at[tangled], family[tangled]
        for rows in grouping.groups(records.stack[at]):
            own = at[rows][np.lexsort((at[rows], records.time[at[rows]]))]
            _walk(records, own, labels, int(last_times[family[rows[0]]]), partner, depths)
        return partner, depths


def _walk(
    records: pairing.Stacked, own: Ints, labels: Ints, last_time: int, partner: Ints, depths: Ints
) -> None:
    partner[own] = -1
    begins: list[int] = []
    for position, step, label in zip(
        own.tolist(), records.step[own].tolist(), labels[own].tolist(), strict=True
    ):
        depths[position] = min(len(begins) + 1, np.iinfo(np.uint16).max)
        if step > 0:
            begins.append(position)
        elif step < 0:
            levels = reversed(range(len(begins)))
            level = next((level for level in levels if label in (_ANY_NAME, labels[begins[level]])), None)
            if level is not None:
                partner[position], partner[begins[level]] = begins[level], position
                # Perfetto ends what was left open inside, but only when a later operation takes those rows.
                partner[begins[level + 1 :]] = position if records.time[position] < last_time else -1
                del begins[level:]
