"""What a reader writes to."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, SupportsInt, TypeAlias, TypeVar

import numpy as np
import pyarrow as pa
from attrs import evolve

from .. import arrays
from ..arrays import Ints
from ..coded import Coded
from ..model.arguments import Args
from ..model.clocks import Clock
from ..model.communication import CommunicationNames, operation_name
from ..model.events import Kind, column
from ..model.evidence import Bounds, Hints, Keyed, Operations, Role, Samples, Stated
from ..model.facts import RESULT_KEYS, Fact
from ..model.jobs import JobEvidence
from ..model.roles import WORK, SliceRole, has_role
from ..model.tracks import AnyTrack, Device, Group, Key, Track, root_of
from ..threads import in_order
from . import thinning
from .builder import Ticks
from .event_writer import EventWriter
from .recording import Recording, Whereabouts
from .spill import Spill

Job = TypeVar("Job")
Result = TypeVar("Result")
OrderedMap: TypeAlias = Callable[[Callable[[Any], Any], Iterable[Any]], Iterator[Any]]

LOSS_CATEGORY, LOST_KEY = "tracemerge.loss", "events lost"


class Recorder(EventWriter):
    """Takes a source's events, its evidence about clocks, and what was skipped or lost.

    Times are integer ticks of the clock that is named with them, and may come in any order. The names
    of the recording's files begin with `stem`.
    """

    def __init__(
        self,
        stem: Path,
        ordered_map: OrderedMap = map,
        threads: int = 1,
        most_tracks: int = arrays.INT64_MAX,
        communication_names: CommunicationNames | None = None,
    ) -> None:
        super().__init__(stem, most_tracks)
        self.communication_names = communication_names or CommunicationNames()
        self.unpaired_jobs: list[JobEvidence] = []
        """A reader adds to these, and the reading stage pairs them before it calls `finish`."""
        self._findings = self._builder.findings
        # Dictionaries keep the order, and each message once.
        self._warnings: dict[str, None] = {}
        self._notes: dict[str, None] = {}
        self._fields: dict[str, Any] = {}
        """Those of the `Recording` that are a single value."""
        self._evidence: list[Stated] = []
        self._operations: dict[str, int] = {}
        self._origins: dict[int, str] = {}
        self._steps: dict[int, int] = {}
        self._bridges: dict[int, int] = {}
        self._frame_categories: set[str] = set()
        self._ordered_map, self._threads = ordered_map, threads
        self._cuts: list[str] = []
        self._new_readings = self._spills = self._carried_records = 0

    # Who wrote the source

    def identify(self, *, host: str | None = None, rank: int | None = None, boot: int | None = None) -> None:
        """Say what the file knows of its origin. `boot` is realtime minus boottime, in nanoseconds."""
        given = {"host": host or None, "rank": rank, "boot": boot}
        self._fields |= {name: value for name, value in given.items() if value is not None}

    def earlier_output(self, stated: Mapping[str, str], origins: Mapping[AnyTrack, str]) -> None:
        """Say that tracemerge wrote the file, and pass on what it states of itself and of its tracks."""
        self._fields["stated"] = dict(stated)
        self._origins |= {self._builder.track(track): text for track, text in origins.items()}

    def locate(self, whereabouts: Whereabouts) -> None:
        """Say that this source shares a host with another of its kind only if the evidence allows it."""
        self._fields["whereabouts"] = whereabouts

    # Tracks

    def declare(self, track: AnyTrack) -> int:
        """Name or describe a track, before or after its events. Returns its number in `recorded()`."""
        return self._builder.describe(track)

    def move(self, track: AnyTrack, to: AnyTrack) -> None:
        """Put all events of a stand-in track on another, once the file has said where they belong."""
        self._builder.move(track, to)

    def focus(self, event: int) -> None:
        """Ask that a viewer start zoomed to this source, with the groups above this event expanded."""
        self._fields["focus"] = event

    # What events mean

    def device_work(self, events: Ints, role: SliceRole | Ints = SliceRole.COMPUTE) -> None:
        """These slices keep their device busy. If a source never says so, all slices on its devices do."""
        self._builder.stated_roles.add(SliceRole.COMPUTE.value)
        self.role(events, role)

    def communication(self, events: Ints, operations: Coded[str]) -> None:
        """These slices communicate between ranks. An operation is the producer's word, like `AllReduce`."""
        known, names = self._operations, operations.used().map(operation_name)
        numbers = np.array([known.setdefault(name, len(known)) for name in names.values], np.int64)
        self.role(events, SliceRole.COMMUNICATION)
        self.facts(events, Fact.OPERATION.of(numbers[names.indices]))

    def waits(self, causes: Ints, effects: Ints) -> None:
        """Each effect, which is device work or a `SYNC` call, waited for its cause. No arrow is drawn."""
        if len(causes):
            self._builder.waits.append_columns([causes.astype(np.int64), effects.astype(np.int64)])

    def device_waits(self, events: Ints) -> None:
        """These calls return only when all work that was launched on the device before them has ended."""
        self.role(events, SliceRole.SYNC)
        self.facts(events, Fact.WAITS_FOR_DEVICE.of(np.zeros_like(events)))

    def failures(self, events: Ints, key: str) -> None:
        """These calls failed. Their argument `key`, which is one of `RESULT_KEYS`, says how."""
        self.facts(events, Fact.FAILED.of(np.full(len(events), RESULT_KEYS.index(key))))

    def facts(self, events: Ints, facts: Ints) -> None:
        """One `Fact` for each of these events. The readers of our own outputs pass on what those hold."""
        if len(events):
            self._builder.add_facts(events, facts)

    def steps(self, events: Ints, numbers: Ints) -> None:
        """These slices on host threads are the training steps with these numbers."""
        self._steps.update(zip(events.tolist(), numbers.tolist(), strict=True))

    def frames(self, category: str) -> None:
        """This category holds Python's stack frames, which are the first to go from a trace that must fit."""
        self._frame_categories.add(category)

    # Clocks

    def rebind(self, clock: Clock, to: Clock, origin: int = 0) -> None:
        """Say, at any point, that tick 0 of a stand-in clock is tick `origin` of another."""
        index = self._builder.clock(clock)
        self._builder.change_clock(index, clock=to, origin=self._builder.clocks[index].origin + origin)

    def prefer(self, clock: Clock) -> None:
        """Ask that this clock be the timeline's. The first source that asks gets its way.

        A clock that nothing ties to a host gives way to one that is tied.
        """
        self._fields["primary_clock"] = self._builder.clock(clock)

    def estimated(self, clock: Clock, error_ns: int | None) -> None:
        """Say that times on this clock were worked out, not measured, and how far off they may be."""
        index = self._builder.clock(clock)
        known = self._builder.clocks[index].error_ns
        worst = None if error_ns is None or known is None else max(error_ns, known)
        self._builder.change_clock(index, estimated=True, error_ns=worst)

    def samples(self, clock: Clock, ticks: Ticks, reference: Clock, before: Ticks, after: Ticks) -> None:
        """Readings of `clock`, each taken between two readings of `reference`."""
        self._state(Samples, clock, ticks, reference, before, after)

    def bounds(self, clock: Clock, ticks: Ticks, later_clock: Clock, later_ticks: Ticks) -> None:
        """Each tick of `clock` was no later than its tick of `later_clock`."""
        self._state(Bounds, clock, ticks, later_clock, later_ticks)

    def hints(self, clock: Clock, ticks: Ticks, other_clock: Clock, other_ticks: Ticks) -> None:
        """Each pair of ticks was about the same moment. Hints choose within bounds, and state no error."""
        self._state(Hints, clock, ticks, other_clock, other_ticks)

    def keyed(
        self,
        role: Role,
        series: str,
        keys: Sequence[Key] | Ints | None,
        clock: Clock,
        begin: Ticks,
        end: Ticks | None = None,
        *,
        events: Sequence[int] | Ints | None = None,
        tracks: AnyTrack | Coded[AnyTrack] | None = None,
        run: str = "",
        from_start: bool = False,
        operations: Operations | None = None,
        kernel: str = "",
    ) -> None:
        """Spans that another source may know by the same series and key. `Keyed` explains each part."""
        index = self._builder.clock(clock)
        (begins, ends), fits = self._stored((index, begin), (index, begin if end is None else end))
        if fits.any():
            own_keys = None if keys is None else np.asarray(keys)
            ids = None if events is None else np.asarray(events, np.int64)
            rows = None if tracks is None else self._track_column(tracks, len(fits))
            details = operations or Operations()
            keyed = Keyed(role, series, index, begins, ends, own_keys, ids, rows, run, from_start, *details)
            self._builder.keyed.append(evolve(keyed, kernel=kernel).take(fits))

    def _state(
        self, kind: type[Stated], clock: Clock, ticks: Ticks, other_clock: Clock, *other_ticks: Ticks
    ) -> None:
        own, other = self._builder.clock(clock), self._builder.clock(other_clock)
        (stored, *others), fits = self._stored((own, ticks), *((other, each) for each in other_ticks))
        self._evidence.append(kind(own, stored, other, *others).take(fits))
        self._new_readings += int(fits.sum()) + thinning.PART_READINGS
        if self._new_readings > 2 * thinning.KEPT_READINGS:
            wrapping = {index for index, use in enumerate(self._builder.clocks) if use.clock.bits}
            given = sum(len(part.ticks) for part in self._evidence)
            self._evidence, self._new_readings = thinning.thinned(self._evidence, wrapping), 0
            kept = sum(len(part.ticks) for part in self._evidence)
            self.tally("clock readings among denser ones, not needed", given - kept)

    def _stored(self, *columns: tuple[int, Ticks]) -> tuple[Sequence[Ints], arrays.Mask]:
        """The ticks of each clock as they are stored, and the rows in which they all fit."""
        values, fits = zip(*(self._builder.stored(clock, ticks) for clock, ticks in columns), strict=True)
        usable = np.logical_and.reduce(fits)
        self.skip("clock reading out of range", np.count_nonzero(~usable))
        return values, usable

    # What the user must hear

    def skip(self, reason: str, count: SupportsInt = 1, place: str | None = None) -> None:
        """Count records that could not be used. `place` is like `"line 12"`. This fails `--strict`."""
        self._findings.skip(reason, count, place)

    def tally(self, what: str, count: SupportsInt = 1) -> None:
        """Count records that need no event and lose nothing, such as repeats or another program's lines."""
        self._findings.tally(what, count)

    def warn(self, message: str) -> None:
        self._warnings[message] = None

    def note(self, message: str) -> None:
        """Something worth knowing that is nobody's fault."""
        self._notes[message] = None

    def damage(self, message: str) -> None:
        """Warn that the file is broken, and say where. This fails `--strict`."""
        self._findings.damaged = True
        self.warn(message)

    def cut(self, message: str) -> None:
        """Like `damage`, for a file that stops early. The cut is marked after the last event."""
        self.damage(message)
        self._cuts.append(message)

    def lose(self, count: int | None) -> None:
        """Count events that the producer lost; None for an unknown number."""
        known = self._findings.lost
        self._findings.lost = None if count is None or known is None else known + count

    def loss(
        self,
        clock: Clock,
        track: AnyTrack,
        name: str,
        begin: int,
        end: int | None,
        count: int | None,
        *,
        args: Args | None = None,
        until: Clock | None = None,
    ) -> int:
        """Like `lose`, and draw where it happened: as a span, or with no `end` as an instant.

        In place of `end`, `until` names a later clock. The span then reaches to its first event.
        """
        self.lose(count)
        args = {LOST_KEY: "unknown" if count is None else count, **(args or {})}
        kind = Kind.INSTANT if end is None else Kind.SLICE
        event = self.event(
            kind, clock, track, name, begin, end, category=LOSS_CATEGORY, args=args, role=SliceRole.LOSS
        )
        if end is None and until is not None:
            self._bridges[event] = self._builder.clock(until)
        return event

    # Bytes that we do not model

    def carry(self, format: str, payloads: Sequence[bytes] = ()) -> None:
        """Keep records, in order, for an exporter of the same format; see `CarryingReader`.

        This also gives the format of the `carried` bytes of this source's events and tracks.
        """
        self._fields["carried_format"] = format
        if payloads:
            self._builder.carried.append(pa.record_batch([arrays.binaries(payloads)], ["payload"]))

    def cover(self, clock: Clock, first: int, last: int, records: int = 0) -> None:
        """Say that carried records reach from one tick to another, so that the timeline includes them."""
        index = self._builder.clock(clock)
        (ticks,), fits = self._stored((index, [first, last]))
        known = self._builder.clocks[index].covered
        self._builder.change_clock(index, covered=(*known, *ticks[fits].tolist()))
        self._carried_records += records

    # Work

    def map(self, function: Callable[[Job], Result], jobs: Iterable[Job]) -> Iterator[Result]:
        """Like the built-in, but on other cores when some are idle. Both sides must be picklable."""
        return self._ordered_map(function, jobs)

    def map_on_threads(self, function: Callable[[Job], Result], jobs: Iterable[Job]) -> Iterator[Result]:
        """Like `map`, for work on NumPy and Arrow columns. The function must leave the recorder alone."""
        return in_order(function, jobs, self._threads, ahead=min(self._threads, 4))

    def spill(self) -> Spill:
        """A place for rows that are needed only at the end of the file."""
        self._spills += 1
        return Spill(f"{self._builder.stem}.spill{self._spills}")

    def finish(self) -> Recording:
        """For the reading stage, after the reader has returned."""
        self.flush()
        if self._cuts:
            self._mark_cut(self._cuts[0])
        for first, batch in self.recorded() if self._frame_categories else ():
            is_frame = Coded.from_arrow(batch["category"]).among(self._frame_categories)
            self.role(first + np.flatnonzero(is_frame), SliceRole.FRAME)
        globs = self._apply_added_communication() if self.communication_names.added else set()
        self._findings.warnings, self._findings.notes = list(self._warnings), list(self._notes)
        return self._builder.build(
            evidence=self._evidence,
            operations=self._operations,
            communication_globs=globs,
            origins=self._origins,
            steps=self._steps,
            bridges=self._bridges,
            carried_records=self._carried_records,
            **self._fields,
        )

    def _mark_cut(self, cause: str) -> None:
        """Draws an instant after the last event of the clock that has the most."""
        clocks = self._builder.build().clocks
        main = max(reversed(clocks), key=lambda use: use.events, default=None)
        if main and main.events:
            self.instant(
                main.clock,
                Track(Group(), "Damage"),
                "input cut short",
                main.origin + main.last,
                category=LOSS_CATEGORY,
                args={"cause": cause},
                role=SliceRole.LOSS,
            )
            self.flush()

    def _apply_added_communication(self) -> set[str]:
        """Make communication of the device work that the manifest names. Returns the globs that matched."""
        stated_roles, globs = set(self._builder.stated_roles), set[str]()
        # Where a reader tells work from the rest, a slice with no role is no work.
        work = (*WORK, SliceRole.UNSTATED) if stated_roles.isdisjoint(WORK) else WORK
        on_device = np.array([isinstance(root_of(track), Device) for track in self._builder.tracks], bool)
        for first, batch in self.recorded():
            kind, role, track = (column(batch, name) for name in ("kind", "role", "track"))
            is_slice = (kind == Kind.SLICE) | (kind == Kind.UNFINISHED)
            is_known = role == SliceRole.COMMUNICATION
            entries = Coded.from_arrow(batch["name"]).map(self.communication_names.added_entry)
            matched = entries.where(bool) & is_slice & (is_known | on_device[track] & has_role(role, work))
            globs.update(each[0] for each in entries.take(matched).used().values if each)
            if len(rows := np.flatnonzero(matched & ~is_known)):
                self.communication(first + rows, entries.take(rows).map(lambda each: each[1] if each else ""))
        # The reader has stated nothing more, so its other slices keep their default roles.
        self._builder.stated_roles = stated_roles
        return globs
