"""What the tracing service says about the recording as a whole: its clock, its machines, and its losses."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from tracemerge.timeline import REALTIME, Clock, Group, Recorder, Track
from tracemerge.timeline.signature import CLOCK_KEY
from tracemerge.timeline.wire import perfetto_schema as schema
from tracemerge.timeline.wire.perfetto_schema import HOST_CLOCKS, ClockId, Packet

from . import command_lines
from .chunk import Chunk, Packets
from .clocks import Clocks, are_possible, clock_named, readings
from .protos import parse, pb, text
from .sequences import UNKNOWN_CLOCK, Context
from .tracks import Tracks

_EPOCH_NS = range(10**18, 4 * 10**18)  # the years 2001 to 2096
_UNNAMED_CLOCK = "trace time"
_MAX_LOSS_MARKS = 1000


def packets_of(chunk: Chunk, *kinds: int) -> Iterator[tuple[int, Any]]:
    """The row and the message of each packet of these kinds."""
    for row in np.flatnonzero(np.isin(chunk.packets.kind, kinds)).tolist():
        if (packet := parse(pb.TracePacket, chunk.packets.spans.bytes_at(row))) is not None:
            yield row, packet


class Session:
    def __init__(self, out: Recorder, tracks: Tracks, first: Chunk) -> None:
        self._out, self._tracks = out, tracks
        self._stated = stated = {
            text(attribute.key): text(attribute.string_value)
            for _, packet in packets_of(first, Packet.TRACE_ATTRIBUTES)
            for attribute in packet.trace_attributes.attribute
        }
        self.is_ours = schema.KNOWN_CLOCKS_ATTRIBUTE in stated
        # Perfetto needs a BOOTTIME in every trace, so our own output says which of its clocks are real.
        self._real_clocks = (
            frozenset(stated[schema.KNOWN_CLOCKS_ATTRIBUTE].split(",")) if self.is_ours else None
        )
        primary, main = _main_clock(first)
        if not self.is_ours and _calls_the_date_boottime(first):
            primary, main = ClockId.REALTIME, REALTIME
            self._real_clocks = frozenset(
                HOST_CLOCKS[each].name for each in HOST_CLOCKS if each != ClockId.BOOTTIME
            )
        if self._real_clocks is not None and main.name not in self._real_clocks:
            name = stated.get(CLOCK_KEY, "")
            main = clock_named(_UNNAMED_CLOCK if clock_named(name).shared or not name else name)
        self.clocks = Clocks(primary, main)
        self.tracing_started: int | None = None
        """On BOOTTIME. Perfetto ignores earlier kernel events, unless the recording asked to keep them."""
        self._keeps_kernel_buffer = False
        self.has_lost = False
        self._loss_marks = 0

    def read(self, chunk: Chunk) -> list[bytes]:
        """Returns the packets that relate clocks, which `relocate` needs again."""
        for _, packet in packets_of(
            chunk, Packet.CLOCK_SNAPSHOT, Packet.SERVICE_EVENT, Packet.TRACE_ATTRIBUTES
        ):
            self._tracks.concatenation.note(packet)
        clock_packets = []
        for row, packet in packets_of(chunk, Packet.CLOCK_SNAPSHOT, Packet.REMOTE_CLOCK_SYNC):
            if self.clocks.learn(packet):
                clock_packets.append(chunk.packets.spans.bytes_at(row))
        for _, packet in packets_of(chunk, Packet.TRACE_CONFIG):
            configs = [source.config.ftrace_config for source in packet.trace_config.data_sources]
            self._keeps_kernel_buffer |= any(config.preserve_ftrace_buffer for config in configs)
        for _, packet in packets_of(chunk, Packet.SERVICE_EVENT):
            if (
                packet.service_event.tracing_started
                and not packet.machine_id
                and not self._keeps_kernel_buffer
            ):
                self.tracing_started = self.tracing_started or packet.timestamp
        for _, packet in packets_of(chunk, Packet.SYSTEM_INFO):
            name = text(packet.system_info.machine_name)
            self._tracks.name_machine(packet.machine_id, name)
            self._out.identify(host=None if packet.machine_id else name)
        for row, packet in packets_of(chunk, Packet.PROCESS_DESCRIPTOR, Packet.THREAD_DESCRIPTOR):
            is_thread = chunk.packets.kind[row] == Packet.THREAD_DESCRIPTOR
            owner = packet.thread_descriptor if is_thread else packet.process_descriptor
            described = pb.TrackDescriptor(**{"thread" if is_thread else "process": owner})
            command_lines.shorten_in_descriptor(described)
            self._tracks.describe_owner(packet.machine_id, described)
        for _, packet in packets_of(chunk, Packet.TRACE_STATS):
            self._read_statistics(packet.trace_stats)
        return clock_packets

    def _read_statistics(self, statistics: Any) -> None:
        for buffer in statistics.buffer_stats:
            for count, what in (
                (buffer.chunks_overwritten, "a trace buffer wrapped around, so the earliest events are lost"),
                (buffer.chunks_discarded, "a trace buffer filled up, so the latest events are lost"),
                (buffer.trace_writer_packet_loss, "a producer wrote faster than its data was collected"),
            ):
                if count:
                    self.lose(what)

    def lose(self, warning: str) -> None:
        self.has_lost = True
        self._out.warn(warning)
        self._out.lose(None)

    def mark_loss(self, name: str, machine: int, clock_id: int, time: int) -> None:
        self._loss_marks += 1
        if self._loss_marks <= _MAX_LOSS_MARKS:
            clock, times = self.clocks.convert(machine, clock_id, np.array([time]))
            if are_possible(times)[0]:
                self._out.loss(clock, Track(Group(), "Lost events"), name, int(times[0]), None, None)

    def mark_dropped_packets(self, packets: Packets, context: Context) -> None:
        """Each gap is marked at its sequence's next packet with a time, or else at its last."""
        for row in context.after_loss[:_MAX_LOSS_MARKS].tolist():
            self.lose("the producer dropped packets")
            has_time = context.usable & (context.clock != UNKNOWN_CLOCK) & (context.time != 0)
            own = np.flatnonzero(has_time & (packets.sequence == packets.sequence[row]))
            if len(own := own[packets.kind[own] != Packet.CLOCK_SNAPSHOT]):
                near = own[min(int(np.searchsorted(own, row)), len(own) - 1)]
                place = packets.machine[near], context.clock[near], context.time[near]
                self.mark_loss("packets dropped", *map(int, place))

    def finish(self) -> None:
        if self.is_ours:
            self._out.earlier_output(self._stated, self._tracks.origins())
        self.clocks.give_evidence(self._out, self._real_clocks)


def _calls_the_date_boottime(first: Chunk) -> bool:
    """PyTorch's times are dates. To make Perfetto show that, its snapshot gives both clocks one reading."""
    found = (readings(packet.clock_snapshot) for _, packet in packets_of(first, Packet.CLOCK_SNAPSHOT))
    both = next((own for own in found if ClockId.BOOTTIME in own), {})
    return both.get(ClockId.REALTIME, 0) in _EPOCH_NS and both[ClockId.BOOTTIME] == both[ClockId.REALTIME]


def _main_clock(first: Chunk) -> tuple[int, Clock]:
    """The id of the clock that unlabelled times are on, and what that clock is."""
    packets = first.packets
    snapshots = [packet.clock_snapshot for _, packet in packets_of(first, Packet.CLOCK_SNAPSHOT)]
    if primary := next((s.primary_trace_clock for s in snapshots if s.primary_trace_clock), None):
        return primary, HOST_CLOCKS.get(primary) or clock_named(_UNNAMED_CLOCK)
    named = {clock.clock_id for snapshot in snapshots for clock in snapshot.clocks}
    from_kernel = (packets.kind == Packet.FTRACE_EVENTS).any()
    if ClockId.BOOTTIME in named or (packets.clock == ClockId.BOOTTIME).any() or from_kernel:
        return ClockId.BOOTTIME, HOST_CLOCKS[ClockId.BOOTTIME]
    # A script that writes a trace by hand counts from wherever it likes.
    times = np.sort(packets.timestamp[packets.timed & (packets.clock == ClockId.TRACE)])
    if len(times) and int(times[len(times) // 2]) in _EPOCH_NS:
        return ClockId.REALTIME, REALTIME
    return ClockId.BOOTTIME, clock_named(_UNNAMED_CLOCK)
