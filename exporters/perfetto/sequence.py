"""The packet sequence that holds a machine's track events, with its interned texts and its delta clocks."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import TypeAlias

import numpy as np
import pyarrow as pa

from tracemerge.timeline import Timeline, arrays
from tracemerge.timeline.arrays import Ints
from tracemerge.timeline.coded import distinct
from tracemerge.timeline.merged import Endings
from tracemerge.timeline.model.arguments import Type
from tracemerge.timeline.model.events import column
from tracemerge.timeline.wire import encoding, wire
from tracemerge.timeline.wire import perfetto_schema as schema
from tracemerge.timeline.wire.encoding import Column
from tracemerge.timeline.wire.perfetto_schema import TRACE_PACKET, Packet

from . import carried, clocks, track_events
from .descriptors import Descriptors
from .ends import Ends, OpenSlices
from .interning import Interning
from .overview import Waits
from .packets import envelope, framed, packet
from .timestamps import DeltaClocks, arrange

Packets: TypeAlias = Callable[[], pa.BinaryArray]
"""Gives framed packets. It needs nothing of the sequence's state, so any thread can call it."""

MAX_NESTED_BYTES = 8 * 2**20


class EventSequence:
    """One window's part of it. Its methods give packets in file order."""

    def __init__(
        self, timeline: Timeline, descriptors: Descriptors, machine: int, waits: Waits, endings: Endings
    ) -> None:
        self._waits = waits
        self._timeline, self._descriptors, self._machine = timeline, descriptors, machine
        self._envelope = envelope(machine)
        self._interning = Interning()
        self._is_ours = np.array(
            [source.carried_format == schema.FORMAT for source in timeline.sources], bool
        )
        self._clocks = DeltaClocks(0)
        self._open_slices = OpenSlices(
            endings.end, descriptors.uuids(endings.track, endings.lane), endings.depth
        )
        self._is_started = False
        self.foreign_events = 0
        """How many events had carried bytes of another format."""

    def events(self, batch: pa.RecordBatch) -> Iterator[Packets]:
        if not self._is_started:
            yield self._restart(min(int(column(batch, "begin")[0]), self._open_slices.first_end))
        elif self._interning.is_full:
            yield self._restart(self._clocks.latest)
        uuid = self._descriptors.uuids(column(batch, "track"), column(batch, "lane"))
        if lanes := self._descriptors.take_new():
            yield self._packets_of(lanes)
        yield from self._encode(batch, uuid, self._open_slices.advance(batch, uuid))

    def last_ends(self, last: int) -> Iterator[Packets]:
        """Those up to this time."""
        if len((ends := self._open_slices.until(last)).time):
            if not self._is_started:
                yield self._restart(int(ends.time[0]))
            clock = role = np.zeros(len(ends.time), np.uint8)
            timestamps = encoding.numbers(Packet.TIMESTAMP, self._clocks.advance(clock, ends.time))
            yield partial(self._framed_events, track_events.of_ends(ends.uuid), clock, role, timestamps)

    def _packets_of(self, packets: Iterable[bytes]) -> Packets:
        return partial(arrays.binaries, [framed(own, self._machine) for own in packets])

    def _restart(self, time: int) -> Packets:
        self._interning, self._clocks, self._is_started = Interning(), DeltaClocks(time), True
        cleared = packet(sequence_flags=schema.STATE_CLEARED)
        return self._packets_of([cleared, clocks.delta_snapshot(self._timeline, time)])

    def _encode(self, batch: pa.RecordBatch, uuid: Ints, ends: Ends) -> Iterator[Packets]:
        # A list or dict is written out for every event that has it, however small the batch is in memory.
        if len(batch) > 1 and _nested_bytes(batch["args"]) > MAX_NESTED_BYTES:
            half = len(batch) // 2
            for rows, own_ends in zip(np.s_[:half, half:], ends.split(half), strict=True):
                yield from self._encode(batch[rows], uuid[rows], own_ends)
            return
        fields = track_events.of_rows(batch, uuid, self._carried(batch), self._interning)
        if self._timeline.has_collectives:
            fields += self._waits.member_fields(batch, self._is_ours[column(batch, "source")])
        for interned in self._interning.take_new():
            on_sequence = Column(arrays.binaries([self._envelope]), np.zeros_like(interned.codes))
            yield encoding.messages(TRACE_PACKET, interned, on_sequence).array
        order, clock = arrange(batch, uuid, ends)
        elapsed = self._clocks.advance(clock, np.concatenate([column(batch, "begin"), ends.time]).take(order))

        def assemble() -> pa.BinaryArray:
            rows_first = encoding.chain(encoding.join(*fields), track_events.of_ends(ends.uuid))
            role = np.append(column(batch, "role"), np.zeros(len(ends.time), np.uint8)).take(order)
            rest = encoding.numbers(Packet.TIMESTAMP, elapsed)
            offsets, facts = arrays.list_parts(batch["facts"])
            if len(facts):
                bounds = np.pad(offsets, (0, len(ends.time)), "edge")
                stated = encoding.numbers(schema.FACT_FIELD, arrays.to_numpy(facts)).grouped(bounds)
                rest = encoding.join(rest, stated[order])
            return self._framed_events(rows_first[order], clock, role, rest)

        yield assemble

    def _carried(self, batch: pa.RecordBatch) -> Column:
        fields = Column.of(batch["carried"])
        if not (has_some := fields.sizes() > 0).any():
            return fields
        is_ours = self._is_ours[column(batch, "source")]
        self.foreign_events += int(np.count_nonzero(has_some & ~is_ours))
        own, interned_data = carried.detach_interned_data(fields[np.flatnonzero(is_ours)].array())
        self._interning.attach(interned_data)
        return own.spread(is_ours)

    def _framed_events(self, events: Column, clock: Ints, role: Ints, rest: Column) -> pa.BinaryArray:
        """A packet for each `TrackEvent`. `rest` holds the packet's further fields."""
        # All that precedes an event's fields depends on these few numbers, and they take few values.
        event_size, rest_size = events.sizes(), rest.sizes()
        firsts, codes = distinct(
            event_size, rest_size.astype(np.int64) << 11 | role.astype(np.int16) << 3 | clock
        )
        event_size, rest_size, role = event_size[firsts], rest_size[firsts], role[firsts]
        opening = encoding.join(
            encoding.numbers(Packet.TIMESTAMP_CLOCK_ID, clock[firsts] + clocks.DELTA_CLOCK_IDS.start),
            encoding.numbers(schema.ROLE_FIELD, role, present=role > 0),
            encoding.varints(self._envelope + wire.tag(Packet.TRACK_EVENT, wire.DELIMITED), event_size),
        )
        frame = encoding.varints(
            wire.tag(TRACE_PACKET, wire.DELIMITED), opening.sizes() + event_size + rest_size
        )
        return encoding.join(encoding.join(frame, opening)[codes], events, rest).array()


def _nested_bytes(args: pa.ListArray) -> int:
    items = arrays.list_parts(args)[1]
    is_nested = arrays.to_numpy(items.dictionary.field("type")) == Type.NESTED
    if not is_nested.any():
        return 0
    sizes = Column.of(items.dictionary.field("text")).sizes() * is_nested
    return int(sizes.take(arrays.to_numpy(items.indices)).sum())
