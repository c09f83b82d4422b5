"""Writes the whole trace: the header, the carried packets, the tracks, the overview, and then the events.

A trace is packets end to end. Each window of time starts its packet sequences afresh, so workers can write
the windows apart, and their bytes are simply joined. All packets after the header are compressed in chunks.
"""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from functools import partial
from itertools import chain
from typing import BinaryIO

import numpy as np
import pyarrow as pa
from attrs import evolve
from isal import isal_zlib

from tracemerge.timeline import Timeline, arrays
from tracemerge.timeline.merged import FirstScreen, Window, WindowedBatches
from tracemerge.timeline.threads import in_order
from tracemerge.timeline.wire import encoding, wire
from tracemerge.timeline.wire.perfetto_schema import FORMAT, TRACE_PACKET, Packet

from .descriptors import Descriptors
from .header import CrossingArrows, Machines, header
from .overview import OverviewArrows, overview_packets
from .sequence import EventSequence

# Perfetto asks for packets under 512 KB. This leaves room for data that deflate makes larger.
CHUNK_BYTES = 440_000
_LARGEST_COMPRESSED = 500_000


def write(timeline: Timeline, file: BinaryIO) -> Mapping[str, int]:
    """Returns what the trace could not hold, by reason."""
    left_out: Counter[str] = Counter()
    batches, carried = timeline.batches, _carried_packets(timeline, left_out)
    windowed = batches if isinstance(batches, WindowedBatches) and batches.is_untouched else None
    overview, _ = screen = timeline.first_screen()
    tracks = [*timeline.tracks, *(overview.tracks if overview else ())]
    # Without its streams and callbacks, the timeline can be sent to the workers.
    timeline = evolve(timeline, tracks=tracks, batches=(), carried=(), first_screen=FirstScreen)
    machines = Machines(timeline)
    descriptors = Descriptors(timeline, machines, windowed.further_lanes if windowed else ())
    overview_arrows = OverviewArrows(overview, machines)

    file.write(b"".join(header(timeline, machines.hosts, screen)))
    drawn = overview_packets(overview, timeline, machines, overview_arrows) if overview else ()
    _write_compressed(chain(carried, [descriptors.packets()], drawn), file, timeline.jobs)
    write_window = partial(_write_window, timeline, machines, descriptors, overview_arrows)
    if windowed:
        results = windowed.write_windows(write_window, file)
    else:
        results = iter([write_window(Window(batches, threads=timeline.jobs), file)])

    crossing = CrossingArrows()
    for foreign_events, own_crossing in results:
        left_out["events' fields of another format"] += foreign_events
        crossing.join(own_crossing)
    left_out["arrows between machines, which Perfetto does not draw"] = crossing.count
    left_out["tracks' fields of another format"] = sum(
        bool(track.carried) and track.carried_format != FORMAT for track in timeline.tracks
    )
    return dict(+left_out)


def _carried_packets(timeline: Timeline, left_out: Counter[str]) -> Iterator[pa.BinaryArray]:
    for carried in timeline.carried:
        if carried.format != FORMAT:
            left_out[f"{carried.format} records"] += len(carried.payloads)
        elif carried.payloads:
            yield encoding.messages(TRACE_PACKET, arrays.binaries(carried.payloads)).array()


def _write_window(
    timeline: Timeline,
    machines: Machines,
    descriptors: Descriptors,
    overview_arrows: OverviewArrows,
    window: Window,
    file: BinaryIO,
) -> tuple[int, CrossingArrows]:
    """Returns how many events carried bytes of another format, and the arrows between machines."""
    ending_on, crossing = machines.of_track[window.endings.track], CrossingArrows()
    sequences = [
        EventSequence(
            timeline, descriptors, machine, overview_arrows, window.endings.take(ending_on == machine)
        )
        for machine in range(len(machines))
    ]

    def packets() -> Iterator[pa.BinaryArray]:
        for batch in filter(len, window.batches):
            for machine, own in machines.split(batch, crossing):
                yield from sequences[machine].events(own)
        for sequence in sequences:
            yield from sequence.ends_until(window.last)

    _write_compressed(packets(), file, window.threads)
    return sum(sequence.foreign_events for sequence in sequences), crossing


def _write_compressed(packets: Iterable[pa.BinaryArray], file: BinaryIO, threads: int) -> None:
    file.writelines(in_order(compress, _chunks(packets), threads, ahead=16 + threads))


def _chunks(batches: Iterable[pa.BinaryArray]) -> Iterator[bytes]:
    """Whole packets, at most `CHUNK_BYTES` at a time. One that is larger comes alone."""
    parts: list[memoryview] = []
    room = CHUNK_BYTES
    for packets in batches:
        offsets, data = arrays.binary_parts(packets)
        first = 0
        while first < len(packets):
            stop = int(np.searchsorted(offsets, np.int32(offsets[first] + room), side="right")) - 1
            stop = stop if parts else max(stop, first + 1)
            if stop > first:
                parts.append(data[offsets[first] : offsets[stop]].data)
                room, first = max(0, room - len(parts[-1])), stop
            if first < len(packets):
                yield b"".join(parts)
                parts, room = [], CHUNK_BYTES
    if parts:
        yield b"".join(parts)


def compress(chunk: bytes) -> bytes:
    """A framed packet that holds the chunk, or the chunk itself where that packet would be too large.

    It uses zlib, because Perfetto before v58 reads zstd packets as empty.
    """
    # Unless a stream opens with a short block, ISA-L's output now and then differs between threads.
    stream, data = isal_zlib.compressobj(2), memoryview(chunk)
    opening = stream.compress(data[:16]) + stream.flush(isal_zlib.Z_SYNC_FLUSH)
    packed = b"".join([opening, stream.compress(data[16:]), stream.flush()])
    if len(packed) > _LARGEST_COMPRESSED:
        return chunk
    return wire.message_field(TRACE_PACKET, wire.message_field(Packet.COMPRESSED_PACKETS, packed))
