"""Everything that reading one source produced."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from pathlib import Path
from typing import NamedTuple, SupportsInt, TypeAlias

import numpy as np
import pyarrow as pa
from attrs import Factory, define, evolve

from .. import arrays
from ..arrays import INT64_MAX, INT64_MIN, Ints
from ..model import arguments, events
from ..model.clocks import Clock
from ..model.events import Kind
from ..model.evidence import Stated
from ..model.facts import Fact, unpacked
from ..model.tracks import AnyTrack, Device
from .batch_file import BatchFile
from .event_column import EventColumn
from .keyed_file import KeyedFile
from .occupancy import Occupancy, occupancies

Correction: TypeAlias = Callable[[int, pa.RecordBatch], pa.RecordBatch]
"""Maps a batch, given its position in the recording, to the same rows with other kinds, clocks or times."""

LINKS_AT_ONCE = 2**18
PLAIN_COLUMNS = ("kind", "role", "clock", "track", "begin", "end")
_SAMPLED_BEGINS = 16
_MOST_CATEGORIES = 64


@define(slots=False)
class ClockUse:
    """A clock as one source used it."""

    clock: Clock
    origin: int = 0
    """The tick that a stored 0 stands for, so that ticks beyond 2^63 fit the columns."""
    events: int = 0
    first: int = INT64_MAX
    last: int = INT64_MIN
    estimated: bool = False
    """The reader worked these times out from other records."""
    error_ns: int | None = 0
    """How far off the times may be on this clock itself; None if nobody can say."""
    covered: list[int] = Factory(list)
    """Ticks that carried records reach to."""
    host: str | None = None
    """Set where a shared clock is another host's than the source's."""
    declared: Clock = Factory(lambda self: self.clock, takes_self=True)
    """As the reader first named it; `clock` changes when the manifest renames it."""

    @property
    def span(self) -> tuple[int, int] | None:
        """The first and last stored tick of all that is on this clock."""
        ticks = [*self.covered, self.first, self.last] if self.events else self.covered
        return (min(ticks), max(ticks)) if ticks else None


class Extent(NamedTuple):
    """What is known of one batch's events on one clock without reading them. Times are ticks."""

    first_begin: int
    last_begin: int
    last_end: int
    """INT64_MAX if the batch has an unfinished slice."""
    events: int
    begins: Ints
    """An even sample."""
    tracks: Ints


class Whereabouts(NamedTuple):
    """What a profile of one process shows of its machine, besides a name."""

    folder: str
    run: str
    """The prefix of its files."""
    is_named_by_pid: bool
    """That is the profiler's default, which also makes a folder for each host."""
    threads: dict[tuple[str, int], int]
    """The time of each thread's first record of each kind. Only a copy of these records has the same."""
    serials: dict[str, str]
    """What differs between machines of one make, by where it is: a card's UUID by its address, say."""


@define(slots=False)
class Findings:
    """What the user must hear about a source."""

    skipped: Counter[str] = Factory(Counter)
    """Records that could not be used, by reason."""
    first_skipped: dict[str, str] = Factory(dict)
    tallies: Counter[str] = Factory(Counter)
    """Records that needed no event and lose nothing, by kind: metadata, repeats, another program's lines."""
    lost: int | None = 0
    damaged: bool = False
    warnings: list[str] = Factory(list)
    notes: list[str] = Factory(list)

    def skip(self, reason: str, count: SupportsInt = 1, place: str | None = None) -> None:
        if int(count):
            self.skipped[reason] += int(count)
            if place:
                self.first_skipped.setdefault(reason, place)

    def warn(self, message: str) -> None:
        if message not in self.warnings:
            self.warnings.append(message)

    def __add__(self, later: "Findings") -> "Findings":
        return Findings(
            self.skipped + later.skipped,
            later.first_skipped | self.first_skipped,
            self.tallies + later.tallies,
            None if self.lost is None or later.lost is None else self.lost + later.lost,
            self.damaged or later.damaged,
            list(dict.fromkeys(self.warnings + later.warnings)),
            list(dict.fromkeys(self.notes + later.notes)),
        )


@define(slots=False)
class Recording:
    """Small enough to keep for every source: events, links, carried bytes and keyed spans stay on disk."""

    events: BatchFile
    links: BatchFile
    carried: BatchFile
    waits: BatchFile
    """Like `links`, but never drawn."""
    facts: BatchFile
    """Event ids, each with a `Fact`."""
    keyed: KeyedFile
    roles: EventColumn
    stated_roles: set[int] = Factory(set)
    """Every `SliceRole` that the reader gave to some event."""
    operations: dict[str, int] = Factory(dict)
    """The numbers that `Fact.OPERATION` uses."""
    communication_globs: set[str] = Factory(set)
    """The entries of the manifest's `[communication]` that matched some slice."""
    corrections: tuple[Correction, ...] = ()
    clocks: list[ClockUse] = Factory(list)
    tracks: list[AnyTrack] = Factory(list)
    shown: set[tuple[int, int]] = Factory(set)
    """The (track, clock) pairs that have events."""
    kinds: Counter[Kind] = Factory(Counter)
    """A counter value that is no reading counts as `VOID`."""
    extents: list[dict[int, Extent]] = Factory(list)
    """For each batch, by clock."""
    categories: list[list[str] | None] = Factory(list)
    """For each batch, all that it may have; None if they are too many to keep."""
    occupancy: dict[int, Occupancy] = Factory(dict)
    """By clock, as far as it was worked out since the last event."""
    evidence: list[Stated] = Factory(list)
    bridges: dict[int, int] = Factory(dict)
    """Events that last until the first event of another clock: that clock, by event id."""
    device_doubts: dict[Device, int] = Factory(dict)
    """How far the times of a device whose launches contradicted them may still be off, in nanoseconds."""
    steps: dict[int, int] = Factory(dict)
    """The slices that are training steps: their numbers, by event id."""
    findings: Findings = Factory(Findings)
    host: str | None = None
    rank: int | None = None
    boot: int | None = None
    whereabouts: Whereabouts | None = None
    primary_clock: int | None = None
    is_primary_chosen: bool = False
    """The user made that clock the timeline's, whatever becomes of the other sources."""
    focus: int | None = None
    """The event that a viewer should start on."""
    carried_format: str = ""
    carried_records: int = 0
    """How many of the carried records stand for something on the timeline."""
    stated: dict[str, str] = Factory(dict)
    """What an earlier output says of itself. Empty for any other file."""
    origins: dict[int, str] = Factory(dict)
    """An earlier output's `Origin` of each track, as JSON."""

    @classmethod
    def at(cls, stem: Path) -> "Recording":
        suffixes = (".events", ".links", ".carried", ".waits", ".facts", ".keyed")
        rows, links, carried, waits, facts, keyed = (BatchFile(f"{stem}{suffix}") for suffix in suffixes)
        return cls(
            rows, links, carried, waits, facts, KeyedFile(keyed), EventColumn(f"{stem}.roles", "uint8")
        )

    @property
    def files(self) -> list[BatchFile]:
        return [self.events, self.links, self.carried, self.waits, self.facts, self.keyed.file]

    def batch(self, position: int) -> pa.RecordBatch:
        """Of schema `events.RECORDED`, with every correction applied."""
        batch = self.events.read(position)
        roles = arrays.to_arrow(self.roles.between(self.events.first_rows[position], len(batch)))
        batch = pa.RecordBatch.from_arrays([*batch.columns, roles], schema=events.RECORDED)
        for correct in self.corrections:
            batch = correct(position, batch)
        return batch

    def batches(self) -> Iterator[tuple[int, pa.RecordBatch]]:
        """Each batch after the id of its first event."""
        return ((self.events.first_rows[at], self.batch(at)) for at in range(len(self.events)))

    def take(self, ids: Ints, columns: Sequence[str] = PLAIN_COLUMNS) -> pa.RecordBatch:
        """The events with these ids, in this order. An id that no event has gives a `Kind.VOID`."""
        parts, order, count = [_void_event().select(columns)], np.zeros(len(ids), np.int64), 1
        for position, at, rows in self.events.holding(ids):
            # The copy lets go of the texts that these rows do not use.
            parts.append(events.concatenate([events.take(self.batch(position).select(columns), rows)]))
            order[at], count = np.arange(count, count + len(at)), count + len(at)
        return events.take(events.concatenate(parts), order)

    def stated_facts(self, fact: Fact) -> tuple[Ints, Ints]:
        """The events that have this fact, by rising id, and its value for each."""
        found = [np.empty((2, 0), np.int64)]
        for ids, facts in self.facts.column_blocks(LINKS_AT_ONCE):
            tags, values = unpacked(facts)
            found.append(np.stack([ids, values])[:, tags == fact])
        ids, values = np.concatenate(found, axis=1)
        order = np.argsort(ids, kind="stable")
        return ids[order], values[order]

    def corrected(self, correction: Correction) -> "Recording":
        """The same files, seen through one more correction. It must pickle, since workers apply it."""
        clocks = [evolve(use, events=0, first=INT64_MAX, last=INT64_MIN) for use in self.clocks]
        corrections = (*self.corrections, correction)
        new = evolve(
            self,
            corrections=corrections,
            clocks=clocks,
            shown=set(),
            kinds=Counter(),
            extents=[],
            categories=[],
        )
        for _, batch in new.batches():
            new._count(batch)
        return new

    def add(self, batch: pa.RecordBatch) -> None:
        self.events.append(batch)
        self._count(batch)

    def _count(self, batch: pa.RecordBatch) -> None:
        self.occupancy = {}
        kind = events.column(batch, "kind")
        counts = np.bincount(np.where(events.is_no_reading(batch), np.uint8(Kind.VOID), kind))
        self.kinds.update({Kind(k): n for k, n in enumerate(counts.tolist()) if n})
        live = slice(None) if kind.max() < Kind.VOID else kind != Kind.VOID
        clock, track, begin, end = (events.column(batch, n)[live] for n in ("clock", "track", "begin", "end"))
        present = np.flatnonzero(np.bincount(clock)).tolist()
        is_open = (kind == Kind.UNFINISHED).any()
        self.extents.append({})
        categories = batch["category"].dictionary
        self.categories.append(categories.to_pylist() if len(categories) <= _MOST_CATEGORIES else None)
        for index in present:
            rows = clock == index if len(present) > 1 else slice(None)
            use = self.clocks[index]
            own, tracks = begin[rows], np.flatnonzero(np.bincount(track[rows]))
            first, last = int(own.min()), int(end[rows].max())
            sample = own[:: 1 + len(own) // _SAMPLED_BEGINS].copy()
            reach = INT64_MAX if is_open else last
            self.extents[-1][index] = Extent(first, int(own.max()), reach, len(own), sample, tracks)
            use.events += len(own)
            use.first, use.last = min(use.first, first), max(use.last, last)
            self.shown.update((t, index) for t in tracks.tolist())

    def occupied(self, clocks: Sequence[int]) -> dict[int, Occupancy]:
        """For clocks that have events. Reads them all, unless it is known already."""
        spans = {c: (self.clocks[c].first, self.clocks[c].last) for c in clocks if c not in self.occupancy}
        known = self.occupancy | occupancies((batch for _, batch in self.batches()), spans)
        return {clock: known[clock] for clock in clocks}

    def start_over(self) -> BatchFile:
        """Forget the events so that corrected ones can be added. The caller deletes the old file."""
        old, self.events = self.events, self.events.successor()
        self.shown, self.kinds, self.extents, self.categories = set(), Counter(), [], []
        for use in self.clocks:
            use.events, use.first, use.last = 0, INT64_MAX, INT64_MIN
        return old

    def add_links(self, causes: Ints, effects: Ints) -> None:
        for start in range(0, len(causes), LINKS_AT_ONCE):
            rows = slice(start, start + LINKS_AT_ONCE)
            self.links.append_columns([causes[rows].astype(np.int64), effects[rows].astype(np.int64)])

    def redirect_links(self, new_id: Callable[[Ints], Ints]) -> None:
        old, self.links = self.links, self.links.successor()
        for causes, effects in old.column_blocks(LINKS_AT_ONCE):
            self.add_links(new_id(causes), new_id(effects))
        old.delete()


@cache
def _void_event() -> pa.RecordBatch:
    zero, no_text = np.zeros(1, np.int32), arrays.coded(np.zeros(1, np.int32), arrays.strings([""]))
    columns = dict.fromkeys(events.RECORDED.names, zero) | {"name": no_text, "category": no_text}
    others = {
        "kind": zero + Kind.VOID,
        "args": arguments.no_arguments(1),
        "carried": arrays.empty_binaries(1),
    }
    return events.build(events.RECORDED, columns | others)
