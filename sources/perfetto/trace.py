"""Takes a trace through the stages of reading, a chunk at a time."""

from collections.abc import Iterator, Mapping
from itertools import chain, islice

import numpy as np

from tracemerge.timeline import Clock, Coded, Kind, Recorder, arrays
from tracemerge.timeline.arrays import Ints, Mask
from tracemerge.timeline.event_writer import NO_STACK
from tracemerge.timeline.tracks import AnyTrack

from ..input import Input
from . import chunk as chunks
from . import counters, events, grouping, legacy
from .chunk import Chunk
from .events import Events
from .flows import Flows
from .framing import Framing, TooLargeError
from .passthrough import CONSUMED, Passthrough
from .schema import EventType, Packet
from .sequences import UNKNOWN_CLOCK, Context, Sequences
from .session import Session
from .tracks import Tracks


def decoded_chunks(file: Input, out: Recorder) -> Iterator[Chunk]:
    """Raises the file's error if there is none."""
    with file.open() as stream:
        framing = Framing(stream)
        try:
            runs = framing.runs()
            first = list(islice(runs, 3))
            if not first:
                raise file.error("it holds no whole trace packet")
            yield from (map if len(first) < 3 else out.map)(chunks.decode, chain(first, runs))
        except TooLargeError as error:
            raise file.error(str(error)) from None
    if framing.gaps:
        out.skip("damaged data", len(framing.gaps), f"byte {framing.gaps[0]:,}")
        out.damage(f"passed over damaged data, first near byte {framing.gaps[0]:,}")
    if framing.cut_at is not None:
        out.skip("packet cut short", place=f"byte {framing.cut_at:,}")
        out.cut(f"the file ends inside the packet at byte {framing.cut_at:,}")


class Trace:
    """Call `record` for each item of `events`, then `finish`. A dialect may change the events between."""

    def __init__(self, file: Input, out: Recorder) -> None:
        self._out = out
        self._chunks = decoded_chunks(file, out)
        self._first = next(self._chunks)
        self.tracks = Tracks(out)
        self.session = Session(out, self.tracks, self._first)
        self._sequences = Sequences(self.session.clocks)
        self._passthrough = Passthrough(out, self.session, self.tracks)
        self._legacy = legacy.LegacyEvents(out, self.tracks)
        self._flows = Flows(out)
        self._events_by_clock: dict[Clock, int] = {self.session.clocks.main: 0}
        self._has_skipped = False

    @property
    def is_whole(self) -> bool:
        """No packet before the end of the file was lost or skipped."""
        return not (self._has_skipped or self.session.has_lost)

    def events(self) -> Iterator[Events]:
        for chunk in chain([self._first], self._chunks):
            self._passthrough.keep(self.session.read(chunk))
            context = self._sequences.resolve(chunk)
            self._describe_tracks(chunk)
            found = (
                events.resolve(chunk, context, self.session.clocks, self.tracks)
                if len(chunk.events.packet)
                else None
            )
            kind = chunk.packets.kind
            consumed = np.isin(
                kind, (*CONSUMED, Packet.TRACE_ATTRIBUTES) if self.session.is_ours else CONSUMED
            )
            kept = context.usable & ~consumed & (kind != Packet.TRACK_EVENT)
            self._out.tally(
                "descriptors, snapshots and service packets",
                np.count_nonzero(consumed & ~chunk.packets.broken),
            )
            self._report_losses(chunk, context, consumed)
            if found:
                self._prepare(found, context, kept)
            self._passthrough.read(chunk, context, kept)
            if found:
                yield found

    def _describe_tracks(self, chunk: Chunk) -> None:
        described, machines = (
            grouping.coded(chunk.descriptors),
            chunk.packets.machine[chunk.descriptor_packet],
        )
        for row in grouping.distinct(machines, described.indices)[0].tolist():
            self.tracks.describe(int(machines[row]), described.values[described.indices[row]])

    def _report_losses(self, chunk: Chunk, context: Context, consumed: Mask) -> None:
        packets = chunk.packets
        if packets.broken.any():
            self._skip("broken packet", chunk, packets.broken)
            self._out.damage("some packets are broken")
        self._skip("the start of its sequence was lost", chunk, ~context.usable & ~packets.broken & ~consumed)
        self._has_skipped |= chunk.damage > 0
        if not len(context.after_loss):
            return
        self.session.lose("the producer dropped packets")
        timed = np.flatnonzero(
            context.usable
            & packets.timed
            & (context.clock != UNKNOWN_CLOCK)
            & (packets.kind != Packet.CLOCK_SNAPSHOT)
        )
        for row in context.after_loss[:1000].tolist():
            own = timed[packets.sequence[timed] == packets.sequence[row]]
            # The first packet after the gap that has a time, or else the last one before it.
            for near in (own[own >= row][:1] if len(own) and own[-1] >= row else own[-1:]).tolist():
                clock, times = self.session.clocks.convert(
                    int(packets.machine[near]), int(context.clock[near]), context.time[[near]]
                )
                self.session.mark_loss("packets dropped", clock, int(times[0]))

    def _skip(self, reason: str, chunk: Chunk, chosen: Mask) -> None:
        self._has_skipped |= bool(chosen.any())
        self._out.skip(reason, np.count_nonzero(chosen), f"after byte {chunk.offset:,}")

    def _prepare(self, found: Events, context: Context, kept: Mask) -> None:
        """Also adds to `kept` the packets of the events that we do not model."""
        raw, chunk = found.raw, found.chunk
        is_flow, is_unmodelled = self._legacy.read(found)
        packets = raw.packet[is_unmodelled]
        kept[packets] = chunk.packets.timed[packets] = True
        context.clock[packets], context.time[packets] = (
            found.stated_clock[is_unmodelled],
            found.stated_time[is_unmodelled],
        )
        self._skip("broken event", chunk, raw.broken)
        self._skip(
            "event without a usable time", chunk, context.usable[raw.packet] & ~raw.broken & ~found.placed
        )
        unread = found.placed & (found.kind == Kind.VOID) & ~is_flow & ~is_unmodelled
        self._skip("counter without a value", chunk, unread & (raw.type == EventType.COUNTER))
        self._skip("event of unknown type", chunk, unread & (raw.type != EventType.COUNTER))
        counters.read(found, self.tracks, self._out)
        self._end_states(found)

    def _end_states(self, found: Events) -> None:
        """A state lasts until the next one on its track, so it is a slice. One with no name is a pause."""
        rows = np.flatnonzero((found.raw.type == EventType.STATE) & (found.kind == Kind.BEGIN))[::-1]
        if not len(rows):
            return
        lasting = rows[grouping.distinct(found.spot[rows], found.time[rows])[0]][::-1]
        self._out.tally("states replaced at once", len(rows) - len(lasting))
        found.kind[rows] = Kind.VOID
        found.kind[lasting[~found.named("")[lasting]]] = Kind.BEGIN
        for group in grouping.groups(found.clock[lasting]):
            own, clock = lasting[group], found.clocks[found.clock[lasting[group[0]]]]
            tracks, stack = self.tracks.stand_ins(found.spot[own]), self._stacks(found.stack[own], clock)
            self._out.columns(clock, tracks, "", found.time[own], kind=Kind.END, stack=stack)

    def record(self, found: Events) -> Ints:
        """Returns the id of each event, or -1."""
        ids, live = np.full(len(found.kind), -1), np.flatnonzero(found.kind != Kind.VOID)
        starts = live[found.kind[live] != Kind.END]
        self.tracks.note_first_events(
            found.spot[starts], found.time[starts], Coded(found.name.values, found.name.indices[starts])
        )
        for group in grouping.groups(found.clock[live]):
            rows, clock = live[group], found.clocks[found.clock[live[group[0]]]]
            is_all, chosen = len(rows) == len(ids), arrays.to_arrow(rows)
            ids[rows] = self._out.columns(
                clock,
                self.tracks.stand_ins(found.spot[rows]),
                Coded(found.name.values, found.name.indices[rows]),
                found.time[rows],
                found.time[rows] + found.duration[rows],
                kind=found.kind[rows],
                value=found.value[rows],
                category=Coded(found.category.values, found.category.indices[rows]),
                args=found.args if is_all else found.args.take(chosen),
                carried=found.carried if is_all else found.carried.take(chosen),
                stack=self._stacks(found.stack[rows], clock),
            )
            self._events_by_clock[clock] += len(rows)
        self._flows.read(found, ids)
        return ids

    def _stacks(self, stacks: Ints, clock: Clock) -> Ints:
        """Times of unrelated clocks cannot be compared, so their begins and ends must not meet."""
        self._events_by_clock.setdefault(clock, 0)
        return np.where(stacks == NO_STACK, NO_STACK, stacks << 16 | list(self._events_by_clock).index(clock))

    def finish(self, special_tracks: Mapping[int, AnyTrack]) -> None:
        """`special_tracks` holds, by the number of their spot, those that a dialect has decided."""
        self._flows.link(self._out.pair(show_lone_ends=False))
        self._legacy.link()
        if self._legacy.uses_extensions:
            self._passthrough.keep([legacy.extension_descriptor()])
        self.tracks.settle(special_tracks)
        self._passthrough.finish()
        self.session.finish()
        main = self.session.clocks.main
        busiest = max(self._events_by_clock, key=self._events_by_clock.__getitem__)
        self._out.prefer(main if self._events_by_clock[main] else busiest)
