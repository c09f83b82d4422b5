"""Everything that reading one source produced. It never changes: each step after reading makes a new one."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, Set
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple, SupportsInt, TypeAlias

import numpy as np
import pyarrow as pa
from attrs import Factory, define, evolve, frozen

from .. import arrays
from ..arrays import INT64_MAX, INT64_MIN, Ints
from ..model import arguments, events
from ..model.clocks import Clock
from ..model.events import Kind
from ..model.evidence import Keyed, Stated
from ..model.facts import Fact, unpacked
from ..model.step_names import has_step_name
from ..model.tracks import AnyTrack, Device, root_of
from .batch_file import BatchFile
from .event_column import EventColumn
from .keyed_file import KeyedFile

Correction: TypeAlias = Callable[[int, pa.RecordBatch], pa.RecordBatch]
"""Maps a batch, given the id of its first event, to the same rows with other kinds, clocks or times."""

LINKS_AT_ONCE = 2**18
PLAIN_COLUMNS = ("kind", "role", "clock", "track", "begin", "end")
_CORRECTED_COLUMNS = ("kind", "clock", "begin", "end")
_SAMPLED_BEGINS = 16
_BUCKETS = 2**16


@frozen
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
    covered: tuple[int, ...] = ()
    """Ticks that carried records reach to."""
    host: str | None = None
    """Set where a shared clock is another host's than the source's."""
    declared: Clock = Factory(lambda self: self.clock, takes_self=True)
    """As the reader first named it; `clock` changes when the manifest renames it."""

    @property
    def span(self) -> tuple[int, int] | None:
        """The first and last stored tick of all that is on this clock."""
        ticks = (*self.covered, self.first, self.last) if self.events else self.covered
        return (min(ticks), max(ticks)) if ticks else None

    def with_clock(self, **changes: Any) -> "ClockUse":
        return evolve(self, clock=evolve(self.clock, **changes))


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


class Occupancy(NamedTuple):
    """Where on a clock a source's events lie, to a small share of their span."""

    first: int
    last: int
    bits: bytes
    """One for each edge of a bucket that holds a begin or an end."""

    @property
    def ticks(self) -> Ints:
        """They closely enclose each begin and end."""
        edges = np.flatnonzero(np.unpackbits(np.frombuffer(self.bits, np.uint8)).view(bool))
        return (self.first + edges * _bucket_width(self.first, self.last)).clip(max=self.last)


def _bucket_width(first: int, last: int) -> int:
    return (last - first) // _BUCKETS + 1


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


@define
class Findings:
    """What the user must hear about a source. They grow only until a recording has them."""

    skipped: Counter[str] = Factory(Counter)
    """Records that could not be used, by reason."""
    first_skipped: dict[str, str] = Factory(dict)
    tallies: Counter[str] = Factory(Counter)
    """Records that needed no event and lose nothing, by kind: metadata, repeats, another program's lines."""
    lost: int | None = 0
    damaged: bool = False
    warnings: Sequence[str] = Factory(list)
    notes: Sequence[str] = Factory(list)

    def skip(self, reason: str, count: SupportsInt = 1, place: str | None = None) -> None:
        if int(count):
            self.skipped[reason] += int(count)
            if place:
                self.first_skipped.setdefault(reason, place)

    def tally(self, what: str, count: SupportsInt = 1) -> None:
        if int(count):
            self.tallies[what] += int(count)

    def __add__(self, later: "Findings") -> "Findings":
        return Findings(
            self.skipped + later.skipped,
            {**later.first_skipped, **self.first_skipped},
            self.tallies + later.tallies,
            None if self.lost is None or later.lost is None else self.lost + later.lost,
            self.damaged or later.damaged,
            list(dict.fromkeys([*self.warnings, *later.warnings])),
            list(dict.fromkeys([*self.notes, *later.notes])),
        )


@frozen(eq=False)
class Recording:
    """Small enough to keep for every source: events, links, carried bytes and keyed spans stay on disk."""

    events: BatchFile
    """As the reader left them. Read them through `batch`, `batches` or `take`."""
    roles: EventColumn
    corrections: BatchFile
    """For each batch, the columns that replace the reader's. It is empty if nothing was corrected."""
    links: BatchFile
    waits: BatchFile
    """Like `links`, but never drawn."""
    facts: BatchFile
    """Event ids, each with a `Fact`."""
    carried: BatchFile
    keyed: KeyedFile

    # What is known of the events without reading them.
    clocks: Sequence[ClockUse]
    tracks: Sequence[AnyTrack]
    shown: Set[tuple[int, int]]
    """The (track, clock) pairs that have events."""
    kinds: Counter[Kind]
    """A counter value that is no reading counts as `VOID`."""
    extents: Sequence[Mapping[int, Extent]]
    """For each batch, by clock."""
    with_step_names: Sequence[int]
    """The batches in which a slice may be named like a step."""
    stated_roles: Set[int]
    """Every `SliceRole` that the reader gave to some event."""
    fact_tags: Set[int]
    """Every `Fact` that some event has."""
    occupancy: Mapping[int, Occupancy] = Factory(dict)
    """By clock, where it was worked out in advance."""

    # What the source says besides its events.
    findings: Findings = Factory(Findings)
    operations: Mapping[str, int] = Factory(dict)
    """The numbers that `Fact.OPERATION` uses."""
    communication_globs: Set[str] = frozenset()
    """The entries of the manifest's `[communication]` that matched some slice."""
    evidence: Sequence[Stated] = ()
    bridges: Mapping[int, int] = Factory(dict)
    """Events that last until the first event of another clock: that clock, by event id."""
    device_doubts: Mapping[Device, int] = Factory(dict)
    """How far the times of a device whose launches contradicted them may still be off, in nanoseconds."""
    steps: Mapping[int, int] = Factory(dict)
    """The slices that are training steps: their numbers, by event id."""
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
    stated: Mapping[str, str] = Factory(dict)
    """What an earlier output says of itself. Empty for any other file."""
    origins: Mapping[int, str] = Factory(dict)
    """An earlier output's `Origin` of each track, as JSON."""

    @property
    def main_clock(self) -> int | None:
        """The clock that most events are on, of those that tell the time."""
        timed = [index for index, use in enumerate(self.clocks) if use.span and not use.clock.order_only]
        return max(timed, key=lambda index: self.clocks[index].events, default=None)

    def roots(self, without: type | tuple[()] = ()) -> set[AnyTrack]:
        """The processes, devices and groups that have events, leaving out tracks of one class."""
        tracks = (self.tracks[track] for track, _ in self.shown)
        return {root_of(track) for track in tracks if not isinstance(track, without)}

    # Reading events

    def batch(self, position: int) -> pa.RecordBatch:
        """Of schema `events.RECORDED`, with every correction applied."""
        stored = self.events.read(position)
        role = arrays.to_arrow(self.roles.between(self.events.first_rows[position], len(stored)))
        batch = stored.append_column(events.RECORDED.field("role"), role)
        if not len(self.corrections):
            return batch
        corrected = zip(_CORRECTED_COLUMNS, self.corrections.read(position).columns, strict=True)
        return events.replace(batch, None, **dict(corrected))

    def batches(self) -> Iterator[tuple[int, pa.RecordBatch]]:
        """Each batch after the id of its first event."""
        return ((self.events.first_rows[at], self.batch(at)) for at in range(len(self.events)))

    def take(self, ids: Ints, columns: Sequence[str]) -> pa.RecordBatch:
        """The events with these ids, in this order. An id that no event has gives a `Kind.VOID`."""
        parts, order, count = [_void_event().select(columns)], np.zeros(len(ids), np.int64), 1
        for position, at, rows in self.events.holding(ids):
            part = events.take(self.batch(position).select(columns), rows)
            # The copy lets go of the texts that these rows do not use.
            parts.append(events.concatenate([part]))
            order[at], count = np.arange(count, count + len(at)), count + len(at)
        return events.take(events.concatenate(parts), order)

    def plain(self, ids: Ints, columns: Sequence[str] = PLAIN_COLUMNS) -> list[Ints]:
        """Like `take`, for columns of numbers."""
        taken = [np.repeat(events.column(_void_event(), name), len(ids)) for name in columns]
        for position, at, rows in self.events.holding(ids):
            batch = self.batch(position)
            for name, column in zip(columns, taken, strict=True):
                column[at] = events.column(batch, name).take(rows)
        return taken

    def stated_facts(self, fact: Fact) -> tuple[Ints, Ints]:
        """The events that have this fact, by rising id, and its value for each."""
        if fact not in self.fact_tags:
            return np.empty(0, np.int64), np.empty(0, np.int64)
        found = []
        for ids, facts in self.facts.column_blocks(LINKS_AT_ONCE):
            tags, values = unpacked(facts)
            found.append(np.stack([ids, values])[:, tags == fact])
        ids, values = np.concatenate(found, axis=1)
        order = np.argsort(ids, kind="stable")
        return ids[order], values[order]

    def occupied(self, clocks: Sequence[int]) -> dict[int, Occupancy]:
        """For clocks that have events. Reads them all, unless it is known already."""
        held = {clock: np.zeros(_BUCKETS + 2, bool) for clock in clocks if clock not in self.occupancy}
        for position, by_clock in enumerate(self.extents):
            if not (wanted := held.keys() & by_clock.keys()):
                continue
            batch = self.batch(position)
            for clock in wanted:
                is_on, use = events.on_clock(batch, clock), self.clocks[clock]
                rows, width = slice(None) if is_on.all() else is_on, _bucket_width(use.first, use.last)
                for name in ("begin", "end"):
                    held[clock][(events.column(batch, name)[rows] - use.first) // width] = True
        known = dict(self.occupancy)
        for clock, buckets in held.items():
            edges, use = np.packbits(buckets | np.roll(buckets, 1)), self.clocks[clock]
            known[clock] = Occupancy(use.first, use.last, edges.tobytes())
        return {clock: known[clock] for clock in clocks}

    # New recordings that share this one's files

    def corrected(self, correction: Correction) -> "Recording":
        """The same events, seen through one more correction.

        It is called once for each batch, in order, and the columns that it gives go to a small new file. So
        reading stays cheap, and workers never need the function itself.
        """
        file, census = self.new_file(), Census()
        for first, batch in self.batches():
            batch = correction(first, batch)
            file.append(batch.select(_CORRECTED_COLUMNS))
            census.add(batch)
        return evolve(self, corrections=file, occupancy={}, **census.fields(self.clocks))

    def with_keyed(self, parts: Iterable[Keyed]) -> "Recording":
        """With these keyed spans in place of its own."""
        keyed = KeyedFile(self.new_file())
        for part in parts:
            keyed.append(part)
        return evolve(self, keyed=keyed)

    def with_use(self, clock: int, use: ClockUse) -> "Recording":
        """With this in place of one of its clocks."""
        return evolve(self, clocks=[*self.clocks[:clock], use, *self.clocks[clock + 1 :]])

    def with_findings(self, more: Findings) -> "Recording":
        return evolve(self, findings=self.findings + more)

    def with_warning(self, message: str) -> "Recording":
        return self.with_findings(Findings(warnings=[message]))

    def new_file(self) -> BatchFile:
        """An empty one in the same temporary folder."""
        return BatchFile.unique(Path(self.events.name).parent)


class Census:
    """Counts the batches of a recording in turn, so that later stages know them without reading them."""

    def __init__(self) -> None:
        self.extents: list[dict[int, Extent]] = []
        self._with_step_names: list[int] = []
        self._kinds: Counter[Kind] = Counter()
        self._shown: set[tuple[int, int]] = set()
        self._totals = defaultdict[int, tuple[int, int, int]](lambda: (0, INT64_MAX, INT64_MIN))
        """For each clock: the number of events, and their first and last tick."""

    def add(self, batch: pa.RecordBatch) -> None:
        kind = events.column(batch, "kind")
        counts = np.bincount(np.where(events.is_no_reading(batch), np.uint8(Kind.VOID), kind))
        self._kinds.update({Kind(k): n for k, n in enumerate(counts.tolist()) if n})
        live = slice(None) if kind.max() < Kind.VOID else kind != Kind.VOID
        clock, track, begin, end = (events.column(batch, n)[live] for n in ("clock", "track", "begin", "end"))
        present = np.flatnonzero(np.bincount(clock)).tolist()
        is_open = (kind == Kind.UNFINISHED).any()
        if (kind == Kind.SLICE).any() and has_step_name(batch["name"].dictionary):
            self._with_step_names.append(len(self.extents))
        self.extents.append({})
        for index in present:
            rows = clock == index if len(present) > 1 else slice(None)
            own, tracks = begin[rows], np.flatnonzero(np.bincount(track[rows]))
            first, last = int(own.min()), int(end[rows].max())
            sample = own[:: 1 + len(own) // _SAMPLED_BEGINS].copy()
            reach = INT64_MAX if is_open else last
            self.extents[-1][index] = Extent(first, int(own.max()), reach, len(own), sample, tracks)
            count, earliest, latest = self._totals[index]
            self._totals[index] = count + len(own), min(earliest, first), max(latest, last)
            self._shown.update((t, index) for t in tracks.tolist())

    def fields(self, clocks: Sequence[ClockUse]) -> dict[str, Any]:
        """The fields of a `Recording` that follow from its events."""
        totals = ((use, self._totals[index]) for index, use in enumerate(clocks))
        return {
            "clocks": [evolve(use, events=n, first=first, last=last) for use, (n, first, last) in totals],
            "shown": self._shown,
            "kinds": self._kinds,
            "extents": self.extents,
            "with_step_names": self._with_step_names,
        }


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
