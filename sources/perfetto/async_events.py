"""Legacy async events: an id names an operation, within which an end looks for the begin of its name."""

from typing import Any

import numpy as np

from tracemerge.timeline import Kind, Track, arrays
from tracemerge.timeline.arrays import INT64_MIN, Ints, Mask
from tracemerge.timeline.coded import Coded, distinct, groups
from tracemerge.timeline.store import pairing
from tracemerge.timeline.store.stacks import Stacked
from tracemerge.timeline.wire.decoding import Fields
from tracemerge.timeline.wire.perfetto_schema import Legacy

from .events import Events
from .protos import text
from .tracks import Spot, Tracks

KINDS = {
    **dict.fromkeys("bS", Kind.BEGIN),
    **dict.fromkeys("eF", Kind.END),
    **dict.fromkeys("nTp", Kind.INSTANT),
}
_SCOPED_BY_NAME = list(b"STpF")
_TRACKS_PER_NAME = 256
FIRST_STACK = 2**40  # above any spot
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
        self._ids_and_scopes: list[tuple[int, int]] = []
        """By operation, as numbers."""
        self._numbers: dict[Any, int] = {}
        # Columns: event, operation, name.
        self._recorded: list[tuple[Ints, ...]] = []

    def place(self, events: Events, at: Ints) -> None:
        """`at` indexes the chunk's legacy events."""
        fields, rows = events.raw.legacy, events.raw.legacy_owner[at]
        all_ids, all_local = ids_of(fields)
        ids, is_local = all_ids[at], all_local[at]
        by_name = np.isin(fields.number(Legacy.PHASE)[at], _SCOPED_BY_NAME)
        names, categories = events.name.indices[rows], events.category.indices[rows]
        scopes = Coded.from_arrow(fields.text(Legacy.ID_SCOPE).take(arrays.to_arrow(at)))
        scope_codes = np.where(by_name, -1 - names, categories)
        firsts, codes = distinct(ids, events.spot[rows], is_local.view(np.uint8), scope_codes, scopes.indices)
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
            self._operations[owner, number, scope] = spot, FIRST_STACK + count
            self._ids_and_scopes.append((self._number((owner, number)), self._number((owner, scope))))
        return self._operations[owner, number, scope]

    def _number(self, value: Any) -> int:
        return self._numbers.setdefault(value, len(self._numbers))

    def note(self, events: Events, ids: Ints) -> None:
        """Take note of events that were just recorded."""
        if len(rows := np.flatnonzero((events.stack >= FIRST_STACK) & (ids >= 0))):
            names = events.name.take(rows).used().map(self._number)
            labels = np.where(events.raw.has_name[rows], np.array(names.values)[names.indices], _ANY_NAME)
            self._recorded.append((ids[rows], events.stack[rows] - FIRST_STACK, labels))

    def match(self, records: Stacked) -> tuple[Ints, Ints]:
        """Like `pairing.match`. Only an operation in which that pairs different names is walked again."""
        partner, depths = pairing.match(records)
        if not self._recorded:
            return partner, depths
        ids, operation, names = map(np.concatenate, zip(*self._recorded, strict=True))
        at, found = arrays.find(records.ids, ids)
        at, operation, names = at[found], operation[found], names[found]
        labels = np.full(len(partner), _ANY_NAME)
        labels[at] = names
        ends = at[(records.step[at] < 0) & (partner[at] >= 0) & (names != _ANY_NAME)]
        mismatched = records.stack[ends[labels[ends] != labels[partner[ends]]]]
        if len(tangled := np.flatnonzero(np.isin(records.stack[at], mismatched))):
            opens = (records.step[at] > 0) & (depths[at] == 1)
            reused = self._last_openings(operation, names, records.time[at], opens)
            for group in groups(records.stack[at[tangled]]):
                own = at[tangled[group]]
                own = own[np.lexsort((own, records.time[own]))]
                _walk(records, own, labels, int(reused[tangled[group[0]]]), partner, depths)
        return partner, depths

    def _last_openings(self, operation: Ints, names: Ints, times: Ints, opens: Mask) -> Ints:
        """For each record, when the last operation began that Perfetto draws on the same rows.

        It shares rows among those of one scope whose ids first came with the same name.
        """
        ids, scopes = np.array(self._ids_and_scopes)[operation].T
        by_time = np.argsort(times, kind="stable")
        firsts, codes = distinct(ids[by_time])
        first_names = np.empty_like(names)
        first_names[by_time] = names[by_time[firsts]][codes]
        firsts, families = distinct(scopes, first_names)
        latest = np.full(len(firsts), INT64_MIN)
        np.maximum.at(latest, families[opens], times[opens])
        return latest[families]


def _walk(records: Stacked, own: Ints, labels: Ints, last_time: int, partner: Ints, depths: Ints) -> None:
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
