"""Builds a recording. Only here do its files and lists grow."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa
from attrs import evolve, fields

from ..arrays import INT64_MAX, INT64_MIN, Ints, Mask
from ..errors import LimitError
from ..model import events
from ..model.arguments import check_copies
from ..model.clocks import Clock
from ..model.facts import unpacked
from ..model.tracks import AnyTrack, parent_of
from .batch_file import BatchFile
from .event_column import EventColumn
from .keyed_file import KeyedFile
from .recording import LINKS_AT_ONCE, Census, ClockUse, Findings, Recording

Ticks: TypeAlias = Ints | Sequence[int]


class RecordingBuilder:
    """Its attributes become those of the `Recording`. The names of its files begin with `stem`."""

    def __init__(self, stem: Path, most_tracks: int = INT64_MAX) -> None:
        self.stem = str(stem)
        self.events, self.links, self.waits, self.facts, self.carried = (
            BatchFile(f"{stem}.{name}") for name in ("events", "links", "waits", "facts", "carried")
        )
        self.roles = EventColumn(f"{stem}.roles", "uint8")
        self.keyed = KeyedFile(BatchFile(f"{stem}.keyed"))
        self.clocks: list[ClockUse] = []
        self.tracks: list[AnyTrack] = []
        self.stated_roles: set[int] = set()
        self.fact_tags: set[int] = set()
        self.findings = Findings()
        self.census = Census()
        self._clock_numbers: dict[Clock, int] = {}
        self._track_numbers: dict[AnyTrack, int] = {}
        self._most_tracks, self._name_bytes = most_tracks, 0
        # What is subtracted from each clock's ticks. The first ones that are seen decide it.
        self._bias: dict[int, int] = {}

    def build(self, **others: Any) -> Recording:
        """The recording as it is now. `others` are any further fields of it."""
        return Recording(
            events=self.events,
            roles=self.roles,
            corrections=BatchFile(f"{self.stem}.corrections"),
            links=self.links,
            waits=self.waits,
            facts=self.facts,
            carried=self.carried,
            keyed=self.keyed,
            tracks=self.tracks,
            stated_roles=self.stated_roles,
            fact_tags=self.fact_tags,
            findings=self.findings,
            **self.census.fields(self.clocks),
            **others,
        )

    # Events

    def add(self, batch: pa.RecordBatch) -> None:
        """Of schema `events.STORED`, or `events.RECORDED` to give the roles too."""
        if "role" in batch.schema.names:
            self.set_roles(self.events.rows + np.arange(len(batch)), events.column(batch, "role"))
            batch = batch.drop_columns("role")
        self.events.append(batch)
        self.census.add(batch)

    def set_roles(self, ids: Ints, roles: Ints | int) -> None:
        self.roles.write(ids, roles)
        self.stated_roles.update(np.flatnonzero(np.bincount(np.atleast_1d(roles))).tolist())

    def add_facts(self, ids: Ints, facts: Ints) -> None:
        self.facts.append_columns([ids.astype(np.int64), facts])
        self.fact_tags.update(np.flatnonzero(np.bincount(unpacked(facts)[0])).tolist())

    def start_over(self) -> Recording:
        """Forgets the events, so that they can be added again. The caller deletes the file of old ones."""
        old = self.build()
        self.events, self.census = self.events.successor(), Census()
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

    # Clocks and tracks are numbered as a reader mentions them.

    def clock(self, clock: Clock) -> int:
        index = self._clock_numbers.get(clock)
        if index is None:
            index = self._clock_numbers[clock] = len(self.clocks)
            self.clocks.append(ClockUse(clock))
        return index

    def change_clock(self, index: int, **changes: Any) -> None:
        self.clocks[index] = evolve(self.clocks[index], **changes)

    def track(self, track: AnyTrack) -> int:
        index = self._track_numbers.get(track)
        return self.describe(track) if index is None else index

    def describe(self, track: AnyTrack) -> int:
        """Like `track`, but a known track takes over the name and whatever else this one says of it."""
        if (parent := parent_of(track)) is not None:
            self.describe(parent)
        tracks = self.tracks
        index = self._track_numbers.setdefault(track, len(tracks))
        if index == len(tracks):
            tracks.append(track)
            self._name_bytes += len(track.name)
            check_copies(self._name_bytes)
            if index >= self._most_tracks:
                raise LimitError(f"has over {self._most_tracks:,} tracks, too many for its size")
        elif tracks[index] is not track:
            said: dict[str, Any] = {f.name: getattr(track, f.name) for f in fields(type(track)) if not f.eq}
            tracks[index] = evolve(tracks[index], **{name: value for name, value in said.items() if value})
        return index

    def move(self, track: AnyTrack, to: AnyTrack) -> None:
        self.tracks[self.track(track)] = self.tracks[self.describe(to)]

    def stored(self, clock: int, ticks: Ticks) -> tuple[Ints, Mask]:
        """Ticks as the columns hold them, and which of them fit. The others are stored as 0."""
        if not len(ticks):
            return np.empty(0, np.int64), np.empty(0, bool)
        if clock not in self._bias:
            self._bias[clock] = 2**63 if ticks[len(ticks) // 2] >= 2**62 else 0
            self.change_clock(clock, origin=self.clocks[clock].origin + self._bias[clock])
        bias = self._bias[clock]
        if isinstance(ticks, np.ndarray) and ticks.dtype != object:
            if ticks.dtype.kind not in "iu":
                raise TypeError(f"ticks must be integers, not {ticks.dtype}")
            fits = ticks >= 0 if bias else ticks <= INT64_MAX
            values = ticks.astype(np.int64, copy=False)
            values = values ^ INT64_MIN if bias else values
            return (values if fits.all() else np.where(fits, values, 0)), fits
        exact = np.array(ticks)
        if exact.dtype.kind in "iu":
            return self.stored(clock, exact)
        if not all(isinstance(tick, int | np.integer) for tick in ticks):
            raise TypeError("ticks must be integers")
        exact = np.array([int(tick) - bias for tick in ticks], object)
        fits = (exact >= INT64_MIN) & (exact <= INT64_MAX)
        return np.where(fits, exact, 0).astype(np.int64), fits
