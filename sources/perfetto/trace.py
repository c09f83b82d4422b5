"""Takes a trace through the stages of reading, a chunk at a time."""

from collections import Counter
from collections.abc import Iterator, Mapping
from itertools import chain

import numpy as np

from tracemerge.timeline import Clock, Coded, Kind, Recorder, arrays
from tracemerge.timeline.arrays import Ints, Mask
from tracemerge.timeline.coded import distinct
from tracemerge.timeline.model.roles import SliceRole
from tracemerge.timeline.model.tracks import AnyTrack
from tracemerge.timeline.store.event_writer import NO_STACK
from tracemerge.timeline.store.pairing import OpenBegins, Stacked
from tracemerge.timeline.wire.perfetto_schema import OVERVIEW_SEQUENCES, EventType, Packet

from ..common.async_events import FIRST_STACK
from ..common.input import Input
from ..common.limits import Repetition
from . import events, legacy
from .chunk import Chunk
from .events import CLOCK_BITS, Events
from .flows import Flows
from .framing import Framing
from .passthrough import Passthrough
from .protos import CONSUMED
from .render_stages import RenderStages
from .sequences import Context, Sequences
from .session import Session
from .tracks import Tracks


class Trace:
    """Call `record` for each item of `events`, then `finish`. A dialect may change the events between."""

    def __init__(self, file: Input, out: Recorder) -> None:
        self._out = out
        chunks = _decoded_chunks(file, out)
        first = next(chunks)
        self._chunks = chain([first], chunks)
        self.tracks = Tracks(out)
        self.session = Session(out, self.tracks, first)
        self._sequences = Sequences(self.session.clocks)
        self._passthrough = Passthrough(out, self.session, self.tracks)
        self._legacy = legacy.LegacyEvents(out, self.tracks)
        self._flows = Flows(out, self.session.is_ours)
        self._events_by_clock = Counter({self.session.clocks.main: 0})
        self._repetition = Repetition(file.size)
        self._stages = RenderStages(out, self.session.clocks, self.tracks, self._repetition)
        self._open_begins, self._seen = OpenBegins(), 0
        self._has_skipped = False

    @property
    def is_whole(self) -> bool:
        """No packet before the end of the file was lost or skipped."""
        return not (self._has_skipped or self.session.has_lost)

    def events(self) -> Iterator[Events]:
        for chunk in self._chunks:
            self._passthrough.keep(self.session.read(chunk))
            context = self._sequences.resolve(chunk)
            self.session.mark_dropped_packets(chunk.packets, context)
            self._describe_tracks(chunk, context)
            unmodelled = self._unmodelled_packets(chunk, context)
            if len(chunk.events.packet):
                yield self._resolve(chunk, context, unmodelled)
            # Only the first release's outputs have stages, whose ids are those of several sources.
            if not self.session.is_ours:
                self._stages.read(chunk, context, unmodelled)
            self._passthrough.keep_chosen(chunk, context, unmodelled)
            self._passthrough.keep_unknown_tables(chunk, context)

    def _describe_tracks(self, chunk: Chunk, context: Context) -> None:
        rows = chunk.descriptor_packet
        columns = chunk.packets.machine[rows], context.interned(rows), Coded.from_arrow(chunk.descriptors)
        for machine, interned, descriptor in Coded.from_columns(*columns).values:
            self.tracks.describe(machine, interned.standalone_descriptor(descriptor))

    def _unmodelled_packets(self, chunk: Chunk, context: Context) -> Mask:
        """The packets to pass through. This also counts those that are used up or unusable."""
        kind, broken = chunk.packets.kind, chunk.packets.broken
        consumed = np.isin(kind, CONSUMED) | ((kind == Packet.TRACE_ATTRIBUTES) & self.session.is_ours)
        self._out.tally("descriptors, snapshots and service packets", np.count_nonzero(consumed & ~broken))
        self._skip("broken packet", chunk, broken)
        self._skip("packet whose sequence lost its state", chunk, ~context.usable & ~broken & ~consumed)
        if broken.any() or chunk.events.broken.any():
            self._out.damage("some packets are broken")
        self._has_skipped |= chunk.damage > 0
        unmodelled: Mask = context.usable & ~consumed & (kind != Packet.TRACK_EVENT)
        return unmodelled

    def _skip(self, reason: str, chunk: Chunk, chosen: Mask) -> None:
        self._has_skipped |= bool(chosen.any())
        self._out.skip(reason, np.count_nonzero(chosen), chunk.place)

    def _resolve(self, chunk: Chunk, context: Context, unmodelled: Mask) -> Events:
        """Also adds to `unmodelled` the packets of the events that are neither slices nor counters."""
        found = Events(chunk, context, self.session.clocks, self.tracks)
        self._repetition.add(found.repeated_bytes())
        if found.has_hole_in_a_text():
            self._out.damage("zero bytes stand in place of a part of an argument's text, as after a crash")
        raw = chunk.events
        is_flow, is_other = self._legacy.read(found)
        packets = raw.packet[is_other]
        unmodelled[packets] = chunk.packets.timed[packets] = True
        context.clock[packets] = found.stated_clock[is_other]
        context.time[packets] = found.stated_time[is_other]
        self._skip("broken event", chunk, raw.broken)
        self._skip(
            "event without a usable time", chunk, context.usable[raw.packet] & ~raw.broken & ~found.placed
        )
        unread = found.placed & (found.kind == Kind.VOID) & ~is_flow & ~is_other
        self._skip("counter without a value", chunk, unread & (raw.type == EventType.COUNTER))
        self._skip("event of unknown type", chunk, unread & (raw.type != EventType.COUNTER))
        if self.session.is_ours:
            self._drop_overview(found)
        else:
            found.drop_gpu_correlations()
        events.read_counters(found, self.tracks, self._out)
        self._end_states(found)
        if self.session.is_ours:
            self._pair_at_once(found)
        return found

    def _pair_at_once(self, found: Events) -> None:
        """We write each track in time order, so a slice that ends in its own chunk need not wait on disk."""
        rows = np.flatnonzero((found.kind != Kind.VOID) & (found.stack == found.spot))
        kind, time = found.kind[rows], found.time[rows]
        step = (kind == Kind.BEGIN).astype(np.int8) - (kind == Kind.END)
        ids = self._seen + rows
        paired = self._open_begins.advance(
            Stacked(ids, found.stack[rows], time, step, np.zeros(len(rows), bool))
        )
        depth, other, other_time = (column[len(column) - len(rows) :] for column in paired[2:5])
        is_settled = (other >= self._seen) | (step == 0)
        self._seen += len(found.kind)
        if not found.have_bare_ends():
            return
        closed = is_settled & (step > 0)
        found.kind[rows[closed]], found.duration[rows[closed]] = Kind.SLICE, (other_time - time)[closed]
        found.kind[rows[is_settled & (step < 0)]] = Kind.VOID
        found.stack[rows[is_settled]] = NO_STACK
        found.depth[rows] = depth * ~Coded.from_integers(found.spot[rows]).where(self.tracks.is_further_lane)

    def _drop_overview(self, found: Events) -> None:
        sequence = found.sequence & 0xFFFFFFFF
        is_overview = (sequence >= OVERVIEW_SEQUENCES.start) & (sequence < OVERVIEW_SEQUENCES.stop)
        count = np.count_nonzero(is_overview & (found.kind == Kind.BEGIN))
        self._out.tally("overview slices of an earlier merge", count)
        found.kind[is_overview] = Kind.VOID

    def _end_states(self, found: Events) -> None:
        """A state lasts until the next one on its track, so it is a slice. One with no name is a pause."""
        rows = np.flatnonzero((found.raw.type == EventType.STATE) & (found.kind == Kind.BEGIN))[::-1]
        if not len(rows):
            return
        lasting = rows[distinct(found.spot[rows], found.time[rows])[0]][::-1]
        self._out.tally("states replaced at once", len(rows) - len(lasting))
        found.kind[rows] = Kind.VOID
        found.kind[lasting[found.raw.has_name[lasting]]] = Kind.BEGIN
        for clock, own in found.by_clock(lasting):
            tracks, stacks = self.tracks.stand_ins(found.spot[own]), self._stacks(found.stack[own], clock)
            self._out.columns(clock, tracks, "", found.time[own], kind=Kind.END, stack=stacks)

    def record(self, found: Events) -> Ints:
        """Returns the id of each event, or -1."""
        ids, live = np.full(len(found.kind), -1), np.flatnonzero(found.kind != Kind.VOID)
        starts = live[found.kind[live] != Kind.END]
        names = found.name.take(starts)
        self.tracks.note_first_events(found.spot[starts], found.time[starts], names)
        for clock, rows in found.by_clock(live):
            is_all, chosen = len(rows) == len(ids), arrays.to_arrow(rows)
            ids[rows] = self._out.columns(
                clock,
                self.tracks.stand_ins(found.spot[rows]),
                found.name.take(rows),
                found.time[rows],
                found.time[rows] + found.duration[rows],
                kind=found.kind[rows],
                value=found.value[rows],
                category=found.category.take(rows),
                args=found.args if is_all else found.args.take(chosen),
                carried=found.carried if is_all else found.carried.take(chosen),
                stack=self._stacks(found.stack[rows], clock),
                depth=found.depth[rows],
            )
        if self.session.is_ours:
            self._restore_roles_and_facts(found, ids)
        else:
            self._out.role(ids[found.raw.is_log_message & (ids >= 0)], SliceRole.LOG)
            self._stages.work.read_host(found, ids)
        self._flows.read(found, ids)
        self._legacy.operations.note(found, ids)
        return ids

    def _restore_roles_and_facts(self, found: Events, ids: Ints) -> None:
        packets = found.chunk.packets
        id_of_packet = np.full(len(packets.kind), -1)
        id_of_packet[found.raw.packet] = np.where(found.kind == Kind.END, -1, ids)
        rows = np.flatnonzero((id_of_packet >= 0) & (packets.role > 0) & (packets.role <= max(SliceRole)))
        self._out.role(id_of_packet[rows], packets.role[rows])
        owners = id_of_packet[packets.fact_packet]
        self._out.facts(owners[owners >= 0], packets.facts[owners >= 0])

    def _stacks(self, stacks: Ints, clock: Clock) -> Ints:
        """Gives each clock stacks of its own, since the times of unrelated clocks cannot be compared."""
        self._events_by_clock[clock] += len(stacks)
        return np.where(
            stacks == NO_STACK, NO_STACK, stacks << CLOCK_BITS | list(self._events_by_clock).index(clock)
        )

    def finish(self, special_tracks: Mapping[int, AnyTrack]) -> None:
        """`special_tracks` holds, by the number of their spot, those that a dialect has decided."""
        by_name = FIRST_STACK << CLOCK_BITS, self._legacy.operations.match
        # A depth within a further lane says nothing of the slice's place in its whole track.
        lanes = self.tracks.further_lanes()
        slice_of = self._out.pair(show_lone_ends=False, special=by_name, without_depth=lanes)
        self._flows.draw_arrows(slice_of)
        self._stages.finish(slice_of)
        self._legacy.draw_arrows()
        if self._legacy.uses_extensions:
            self._passthrough.keep([legacy.extension_descriptor()])
        self.tracks.settle(special_tracks)
        self._passthrough.finish()
        self.session.finish()
        main, busiest = self.session.clocks.main, self._events_by_clock.most_common(1)[0][0]
        self._out.prefer(main)  # `relocation` asks for this clock, so it must be mentioned in any case
        if not (main.shared or self._events_by_clock[main]):
            self._out.prefer(busiest)


def _decoded_chunks(file: Input, out: Recorder) -> Iterator[Chunk]:
    """Raises the file's error if there is none."""
    with file.open() as stream:
        framing = Framing(stream, file.size)
        blocks = framing.blocks()
        if (first := next(blocks, None)) is None:
            raise file.error("it holds no whole trace packet")
        # A chunk is larger than its bytes, so fetching it from a worker would take as long as decoding it.
        yield from out.map_on_threads(Chunk, chain([first], blocks))
    out.skip("packet cut short", framing.spoiled)
    if framing.gaps:
        out.skip("stretch of damaged data", len(framing.gaps), f"near byte {framing.gaps[0]:,}")
        out.damage("passed over damaged data")
    if framing.cut_at is not None:
        out.skip("packet cut short", place=f"byte {framing.cut_at:,}")
        out.cut(f"the file ends inside the packet at byte {framing.cut_at:,}")
