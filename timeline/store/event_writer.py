"""The half of the recorder that takes events: a row at a time for ease, or as columns for speed."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from .. import arrays
from ..arrays import INT64_MAX, INT64_MIN, Floats, Ints
from ..coded import Coded
from ..model import arguments, events
from ..model.arguments import Args
from ..model.clocks import Clock
from ..model.events import Kind
from ..model.roles import SliceRole
from ..model.tracks import AnyTrack
from . import pairing
from .builder import RecordingBuilder, Ticks
from .pairing import Matcher, Stacked
from .spill import Spill

BATCH_ROWS, BATCH_BYTES = 32_768, 16 * 2**20
NO_STACK = -1

Text: TypeAlias = str | Coded[str] | pa.Array
_Row: TypeAlias = tuple[int, int, int, str, int, int, float, str, Args | None, bytes, int, int]


class EventWriter:
    """Every event gets an id, counting from 0, by which `link` and `keyed` can refer to it."""

    def __init__(self, stem: Path, most_tracks: int = INT64_MAX) -> None:
        self._builder = RecordingBuilder(stem, most_tracks)
        self._rows: list[_Row] = []
        self._pending: list[pa.RecordBatch] = []
        self._pending_bytes = 0
        self._stacks = Spill(f"{stem}.stacks")
        self._links: list[tuple[int, int]] = []
        self._count = 0

    def slice(
        self,
        clock: Clock,
        track: AnyTrack,
        name: str,
        begin: int,
        end: int | None,
        *,
        category: str = "",
        args: Args | None = None,
        role: SliceRole = SliceRole.UNSTATED,
    ) -> int:
        """A span of time, in ticks. With no `end` it is shown as unfinished."""
        kind = Kind.UNFINISHED if end is None else Kind.SLICE
        return self.event(kind, clock, track, name, begin, end, category=category, args=args, role=role)

    def instant(
        self,
        clock: Clock,
        track: AnyTrack,
        name: str,
        time: int,
        *,
        category: str = "",
        args: Args | None = None,
        role: SliceRole = SliceRole.UNSTATED,
    ) -> int:
        return self.event(Kind.INSTANT, clock, track, name, time, category=category, args=args, role=role)

    def counter(self, clock: Clock, track: AnyTrack, time: int, value: float) -> int:
        """A value of a `Counter` track. It holds until the next one."""
        return self.event(Kind.COUNTER, clock, track, "", time, value=value)

    def event(
        self,
        kind: Kind,
        clock: Clock,
        track: AnyTrack,
        name: str,
        time: int,
        end: int | None = None,
        *,
        value: float = 0.0,
        category: str = "",
        args: Args | None = None,
        carried: bytes = b"",
        stack: int = NO_STACK,
        role: SliceRole = SliceRole.UNSTATED,
    ) -> int:
        """Any one event. This is the way to record a `Kind.BEGIN` or a `Kind.END`.

        Those are paired after reading, in time order with file order on ties, within their `stack`: a
        number of the reader's choice, by default one per track. Other kinds that name a stack keep their
        place in its nesting.
        """
        end = time if end is None else end
        on, row = self._builder.clock(clock), self._builder.track(track)
        self._rows.append((kind, on, row, name, time, end, value, category, args, carried, stack, role))
        self._count += 1
        if len(self._rows) >= BATCH_ROWS:
            self._flush_rows()
        return self._count - 1

    def columns(
        self,
        clock: Clock,
        track: AnyTrack | Coded[AnyTrack],
        name: Text,
        begin: Ticks,
        end: Ticks | None = None,
        *,
        kind: Kind | Ints | None = None,
        value: Floats | None = None,
        category: Text = "",
        args: Mapping[str, Any] | pa.ListArray | None = None,
        carried: pa.BinaryArray | None = None,
        stack: Ints | None = None,
        depth: Ints | None = None,
        role: SliceRole | Ints | None = None,
    ) -> Ints:
        """Many events at once; returns their ids.

        They are slices if `end` is given, counter values if `value` is, and else instants, unless `kind`
        says otherwise. `args` maps each key to a NumPy, Arrow or `Coded` column. `depth` is for a reader
        that has paired begins and ends itself.
        """
        self._flush_rows()
        count, index = len(begin), self._builder.clock(clock)
        ids = np.arange(self._count, self._count + count)
        if not count:
            return ids
        if kind is None:
            kind = Kind.SLICE if end is not None else Kind.INSTANT if value is None else Kind.COUNTER
        begins, fits = self._builder.stored(index, begin)
        ends, end_fits = (begins, fits) if end is None else self._builder.stored(index, end)
        columns = {
            "kind": np.broadcast_to(kind, count).astype(np.uint8),
            "clock": np.full(count, index, np.int32),
            "track": self._track_column(track, count),
            "name": _text_column(name, count),
            "category": _text_column(category, count),
            "begin": begins,
            "end": ends,
            "value": np.zeros(count) if value is None else value,
            "args": args if isinstance(args, pa.Array) else arguments.from_columns(args or {}, count),
            "carried": arrays.empty_binaries(count) if carried is None else carried,
            "depth": np.zeros(count, np.uint16) if depth is None else depth,
        }
        self._count += count
        self._store(columns, fits & end_fits, np.full(count, NO_STACK) if stack is None else stack)
        if role is not None:
            self.role(ids, role)
        return ids

    def role(self, events: Ints, role: SliceRole | Ints) -> None:
        """Say what events are, if that was not known when they were recorded. The last word counts."""
        if len(events):
            self._flush_rows()
            self._builder.set_roles(events, role)

    def link(self, cause: int | Ints, effect: int | Ints) -> None:
        """An arrow from one event to another, or one for each pair of ids."""
        if isinstance(cause, np.ndarray) or isinstance(effect, np.ndarray):
            self._builder.add_links(*np.broadcast_arrays(cause, effect))
            return
        self._links.append((cause, effect))
        if len(self._links) >= BATCH_ROWS:
            self._flush_links()

    def recorded(self, first: int = INT64_MIN, last: int = INT64_MAX) -> Iterator[tuple[int, pa.RecordBatch]]:
        """The events so far, with begins and ends paired: each batch after the id of its first row.

        Batches that lie wholly outside of `first` and `last`, in ticks as they hold them, are passed over.
        """
        self.flush()
        recording = self._builder.build()
        return (
            (recording.events.first_rows[position], recording.batch(position))
            for position, by_clock in enumerate(recording.extents)
            if not by_clock
            or any(own.first_begin <= last and own.last_end >= first for own in by_clock.values())
        )

    def take(self, ids: Ints, columns: Sequence[str]) -> pa.RecordBatch:
        """Some of the events so far, with begins and ends paired; see `Recording.take`."""
        self.flush()
        return self._builder.build().take(ids, columns)

    def flush(self) -> None:
        """Put everything so far on disk. A begin still open now stays unfinished."""
        self.pair()

    def pair(
        self,
        *,
        show_lone_ends: bool = True,
        special: tuple[int, Matcher] | None = None,
        without_depth: Sequence[int] = (),
    ) -> Callable[[Ints], Ints]:
        """Like `flush`. Returns what maps the id of an end to that of its slice, and others to themselves.

        `special` is a stack number, and how to match the stacks from there up in place of `pairing.match`.
        `without_depth` are the numbers of tracks on which the nesting is not the producer's own.
        """
        self._flush_rows()
        self._flush_pending()
        self._flush_links()
        if not self._stacks:
            return lambda ids: ids
        return pairing.pair(self._builder, self._stacks, show_lone_ends, special, without_depth)

    def _flush_rows(self) -> None:
        if not self._rows:
            return
        kind, clock, track, name, begin, end, value, category, args, carried, stack, role = zip(
            *self._rows, strict=True
        )
        count, self._rows = len(kind), []
        clocks = np.array(clock, np.int32)
        times, fits = np.empty((2, count), np.int64), np.ones(count, bool)
        for index in np.unique(clocks).tolist():
            rows = np.flatnonzero(clocks == index)
            for stored, ticks in zip(times, (begin, end), strict=True):
                own = ticks if len(rows) == count else [ticks[row] for row in rows.tolist()]
                stored[rows], fit = self._builder.stored(index, own)
                fits[rows] &= fit
        columns = {
            "kind": np.array(kind, np.uint8),
            "clock": clocks,
            "track": np.array(track, np.int32),
            "name": _text_column(Coded.from_list(name), count),
            "category": _text_column(Coded.from_list(category), count),
            "begin": times[0],
            "end": times[1],
            "value": np.array(value, np.float64),
            "args": arguments.from_rows(args),
            "carried": arrays.binaries(carried),
            "depth": np.zeros(count, np.uint16),
        }
        self._store(columns, fits, np.array(stack))
        if any(role):
            self.role(np.arange(self._count - count, self._count), np.array(role, np.uint8))

    def _store(self, columns: dict[str, Any], fits: arrays.Mask, stack: Ints) -> None:
        kind, begin = columns["kind"], columns["begin"]
        end = columns["end"] = np.where(kind == Kind.SLICE, columns["end"], begin)
        live = kind != Kind.VOID
        backward = fits & (end < begin)
        if backward.any():
            # A counter that wraps may end below its begin.
            backward &= np.array([not use.clock.bits for use in self._builder.clocks])[columns["clock"]]
        for reason, bad in (("time out of range", ~fits), ("ends before it begins", backward)):
            self._builder.findings.skip(reason, np.count_nonzero(bad & live))
            kind[bad] = Kind.VOID
        batch = events.build(events.STORED, columns)
        self._note_stacked(batch, stack)
        self._pending.append(batch)
        self._pending_bytes += batch.get_total_buffer_size()
        if sum(map(len, self._pending)) >= BATCH_ROWS // 4 or self._pending_bytes >= BATCH_BYTES // 4:
            self._flush_pending()

    def _note_stacked(self, batch: pa.RecordBatch, stack: Ints) -> None:
        kind = events.column(batch, "kind")
        if kind.max() < Kind.BEGIN and (stack == NO_STACK).all():
            return
        step = (kind == Kind.BEGIN).astype(np.int8) - (kind == Kind.END)
        rows = np.flatnonzero(((step != 0) | (stack != NO_STACK)) & (kind != Kind.VOID))
        if len(rows):
            stacks = np.where(stack == NO_STACK, -1 - events.column(batch, "track"), stack)
            sizes = np.diff(arrays.list_parts(batch.column("args"))[0])
            sizes += np.diff(arrays.binary_parts(batch.column("carried"))[0])
            ids = rows + self._count - batch.num_rows
            time = events.column(batch, "begin")
            self._stacks.add(*Stacked(ids, stacks[rows], time[rows], step[rows], sizes[rows] > 0))

    def _flush_pending(self) -> None:
        if not self._pending:
            return
        batch = self._pending[0] if len(self._pending) == 1 else events.concatenate(self._pending)
        self._pending, self._pending_bytes = [], 0
        if batch.num_rows <= 4 * BATCH_ROWS:
            self._builder.add(batch)
            return
        for start in range(0, batch.num_rows, 2 * BATCH_ROWS):
            self._builder.add(events.concatenate([batch.slice(start, 2 * BATCH_ROWS)]))

    def _flush_links(self) -> None:
        if self._links:
            self._builder.add_links(*np.array(self._links).T)
            self._links = []

    def _track_column(self, track: AnyTrack | Coded[AnyTrack], count: int) -> Ints:
        if isinstance(track, Coded):
            return np.array(track.map(self._builder.track).values, np.int32).take(track.indices)
        return np.full(count, self._builder.track(track), np.int32)


def _text_column(text: Text, count: int) -> pa.DictionaryArray:
    if isinstance(text, str):
        return arrays.coded(np.zeros(count, np.int32), arrays.strings([text]))
    if isinstance(text, Coded):
        return arrays.coded(text.indices, arrays.strings(text.values))
    if text.type == events.TEXT and not text.null_count:
        return text
    return pc.dictionary_encode(text.cast(pa.string()).fill_null(""))
