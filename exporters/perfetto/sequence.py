"""Turns batches of events into the packets of one machine's sequence.

The packets of one track resemble each other, so they compress far better side by side than interleaved by
time, and Perfetto sorts them on loading. To keep timestamps small all the same, each track's packets are on
one of a few delta clocks: copies of the timeline's clock on which a timestamp counts from the one before.
"""

from collections.abc import Iterable, Iterator

import numpy as np
import pyarrow as pa

from tracemerge.timeline import Timeline, arrays
from tracemerge.timeline.arrays import Ints, Mask
from tracemerge.timeline.merged import Endings
from tracemerge.timeline.model.arguments import Type
from tracemerge.timeline.model.events import column
from tracemerge.timeline.wire import encoding
from tracemerge.timeline.wire import perfetto_schema as schema
from tracemerge.timeline.wire.encoding import Column
from tracemerge.timeline.wire.perfetto_schema import Packet

from .descriptors import Descriptors
from .ends import Ends, OpenSlices
from .header import DELTA_CLOCK_IDS, delta_snapshot, envelope, framed, packet
from .overview import OverviewArrows
from .track_events import NO_EVENTS, Interning, begins, detach_interned_data

MAX_NESTED_BYTES = 8 * 2**20


class EventSequence:
    """The part of a machine's sequence that lies in one window. Its methods give packets in file order."""

    def __init__(
        self,
        timeline: Timeline,
        descriptors: Descriptors,
        machine: int,
        arrows: OverviewArrows,
        endings: Endings,
    ) -> None:
        self._timeline, self._descriptors, self._machine = timeline, descriptors, machine
        self._overview_arrows, self._envelope = arrows, envelope(machine)
        self._is_from_perfetto = np.array([s.carried_format == schema.FORMAT for s in timeline.sources], bool)
        self._interning, self._clocks, self._is_started = Interning(), _DeltaClocks(0), False
        uuids = descriptors.uuids(endings.track, endings.lane)
        self._open_slices = OpenSlices(endings.end, uuids, endings.depth)
        self.foreign_events = 0
        """How many events had carried bytes of another format."""

    def events(self, batch: pa.RecordBatch) -> Iterator[pa.BinaryArray]:
        """The batch's events, and the ENDs that are due among them."""
        if not self._is_started:
            yield self._restart(min(int(column(batch, "begin")[0]), self._open_slices.first_end))
        elif self._interning.is_full:
            yield self._restart(self._clocks.latest)
        uuid = self._descriptors.uuids(column(batch, "track"), column(batch, "lane"))
        if lanes := self._descriptors.take_new():
            yield self._framed(lanes)
        yield from self._encode(batch, uuid, self._open_slices.advance(batch, uuid))

    def ends_until(self, last: int) -> Iterator[pa.BinaryArray]:
        """The ENDs that come after the window's last event, and no later than this time."""
        if len((ends := self._open_slices.until(last)).time):
            if not self._is_started:
                yield self._restart(int(ends.time[0]))
            clock, order = np.zeros(len(ends.time), np.uint8), np.arange(len(ends.time))
            timestamps = encoding.numbers(Packet.TIMESTAMP, self._clocks.advance(clock, ends.time))
            events = NO_EVENTS.with_ends(ends.uuid, order)
            yield events.packets(self._envelope, clock + DELTA_CLOCK_IDS.start, timestamps)

    def _restart(self, time: int) -> pa.BinaryArray:
        """Clears the interned texts, and starts the delta clocks at this time."""
        self._interning, self._clocks, self._is_started = Interning(), _DeltaClocks(time), True
        return self._framed(
            [packet(sequence_flags=schema.STATE_CLEARED), delta_snapshot(self._timeline, time)]
        )

    def _framed(self, packets: Iterable[bytes]) -> pa.BinaryArray:
        return arrays.binaries([framed(own, self._machine) for own in packets])

    def _encode(self, batch: pa.RecordBatch, uuid: Ints, ends: Ends) -> Iterator[pa.BinaryArray]:
        # A list or dict is written out for every event that has it, however small the batch is in memory.
        if len(batch) > 1 and _nested_bytes(batch["args"]) > MAX_NESTED_BYTES:
            half = len(batch) // 2
            for rows, own_ends in zip(np.s_[:half, half:], ends.split(half), strict=True):
                yield from self._encode(batch[rows], uuid[rows], own_ends)
            return
        is_from_perfetto = self._is_from_perfetto[column(batch, "source")]
        more = [self._carried(batch, is_from_perfetto), *self._overview_arrows.target_fields(batch)]
        if self._timeline.has_collectives:
            more += self._overview_arrows.member_fields(batch, is_from_perfetto)
        events = begins(batch, uuid, more, self._interning)
        yield from self._interning.take_new(self._envelope)

        # From here on, each column has the batch's rows and then the ENDs, and `order` arranges them.
        order, clock = _arrange(batch, uuid, ends)
        times = np.append(column(batch, "begin"), ends.time).take(order)
        rest = encoding.numbers(Packet.TIMESTAMP, self._clocks.advance(clock, times))
        offsets, facts = arrays.list_parts(batch["facts"])
        if len(facts):
            each = encoding.numbers(schema.FACT_FIELD, arrays.to_numpy(facts))
            rest = encoding.join(rest, each.grouped(np.pad(offsets, (0, len(ends.time)), "edge"))[order])
        yield events.with_ends(ends.uuid, order).packets(self._envelope, clock + DELTA_CLOCK_IDS.start, rest)

    def _carried(self, batch: pa.RecordBatch, is_from_perfetto: Mask) -> Column:
        """The fields that events brought along from a Perfetto input."""
        fields = Column.of(batch["carried"])
        if not (has_some := fields.sizes() > 0).any():
            return fields
        self.foreign_events += int(np.count_nonzero(has_some & ~is_from_perfetto))
        own, interned_data = detach_interned_data(fields[np.flatnonzero(is_from_perfetto)].array())
        self._interning.attach(interned_data)
        return own.spread(is_from_perfetto)


def _nested_bytes(args: pa.ListArray) -> int:
    """The size of the lists and dicts among the arguments, once each event has its own copy."""
    items = arrays.list_parts(args)[1]
    is_nested = arrays.to_numpy(items.dictionary.field("type")) == Type.NESTED
    if not is_nested.any():
        return 0
    sizes = Column.of(items.dictionary.field("text")).sizes() * is_nested
    return int(sizes.take(arrays.to_numpy(items.indices)).sum())


def _arrange(batch: pa.RecordBatch, uuid: Ints, ends: Ends) -> tuple[Ints, Ints]:
    """The file order of the rows and the ENDs, which are numbered after the rows, and the clock of each."""
    order = _by_time(len(batch), ends.before)
    clock = _clocks_of(np.concatenate([uuid, ends.uuid]))
    key: Ints = clock.take(order)
    if len(tied := _tied_effects(batch)):
        # On a tie, file order gives an arrow its direction. So no packet may move past such an effect.
        is_barrier = np.zeros(len(order), bool)
        is_barrier[tied] = True
        key = np.cumsum(is_barrier.take(order)) << 8 | key
    order = order.take(np.argsort(key, kind="stable"))
    return order, clock.take(order)


def _clocks_of(uuid: Ints) -> Ints:
    """Neighbouring tracks share a clock. They are of one process or device, so their packets are alike."""
    place = np.cumsum(np.bincount(uuid) > 0)
    clocks: Ints = (place - 1) * len(DELTA_CLOCK_IDS) // place.max(initial=1)
    return clocks.astype(np.uint8).take(uuid)


def _by_time(rows: int, before: Ints) -> Ints:
    """The rows and the ENDs in time order. `before` is the row that each END precedes."""
    order = np.empty(rows + len(before), np.int64)
    row, end = np.arange(rows), np.arange(len(before))
    order[row + np.cumsum(np.bincount(before, minlength=rows))[:rows]] = row
    order[end + before] = end + rows
    return order


def _tied_effects(batch: pa.RecordBatch) -> Ints:
    """The rows where an arrow ends at a time when one starts."""
    causes, effects = (
        np.flatnonzero(np.diff(arrays.list_parts(batch[name])[0])) for name in ("arrows_out", "arrows_in")
    )
    begin = column(batch, "begin")
    return effects[arrays.find(begin[causes], begin[effects])[1]]


class _DeltaClocks:
    """The present reading of each delta clock."""

    def __init__(self, start: int) -> None:
        self._now = np.full(len(DELTA_CLOCK_IDS), start, np.int64)

    @property
    def latest(self) -> int:
        return int(self._now.max())

    def advance(self, clock: Ints, times: Ints) -> Ints:
        """The timestamp that moves each packet's clock to its time."""
        deltas = np.empty_like(times)
        np.subtract(times[1:], times[:-1], out=deltas[1:])
        firsts = np.flatnonzero(arrays.run_starts(clock))
        lasts = np.append(firsts[1:], len(times)) - 1
        by_clock = np.argsort(clock[firsts], kind="stable")
        firsts, lasts = firsts[by_clock], lasts[by_clock]
        own = clock[firsts]
        is_earliest = arrays.run_starts(own)
        deltas[firsts] = times[firsts] - np.where(is_earliest, self._now[own], np.roll(times[lasts], 1))
        np.maximum.at(self._now, own, times[lasts])
        return deltas
