"""One protobuf trace: our mark and the clocks, then the carried packets, then the tracks and their events."""

from collections import Counter
from collections.abc import Iterator, Mapping
from itertools import chain
from typing import BinaryIO

import pyarrow as pa
from attrs import evolve

from tracemerge.timeline import Timeline, arrays
from tracemerge.timeline.merged import FirstScreen, Window, WindowedBatches
from tracemerge.timeline.wire import encoding
from tracemerge.timeline.wire.perfetto_schema import FORMAT, TRACE_PACKET

from . import compression
from .descriptors import Descriptors
from .header import header
from .machines import CrossingArrows, Machines
from .overview import Waits, overview_packets
from .packets import framed
from .windows import WindowWriter


def write(timeline: Timeline, file: BinaryIO) -> Mapping[str, int]:
    left_out: Counter[str] = Counter()
    batches, carried = timeline.batches, _carried_packets(timeline, left_out)
    windowed = batches if isinstance(batches, WindowedBatches) and batches.is_untouched else None
    overview, view = timeline.first_screen()
    tracks = [*timeline.tracks, *(overview.tracks if overview else ())]
    # What remains can be sent to the workers.
    timeline = evolve(timeline, tracks=tracks, batches=(), carried=(), first_screen=FirstScreen)
    machines = Machines(timeline)
    descriptors = Descriptors(timeline, machines, windowed.further_lanes if windowed else ())
    waits = Waits(overview, machines)
    file.write(b"".join(header(timeline, machines.hosts, view)))
    ahead = [
        arrays.binaries([framed(own, m) for own in descriptors.of_tracks(m)]) for m in range(len(machines))
    ]
    if overview:
        ahead.append(overview_packets(overview, timeline, machines, waits))
    compression.write(chain(carried, ahead), file, timeline.jobs)
    writer, crossing = WindowWriter(timeline, descriptors, machines, waits), CrossingArrows()
    whole = Window(batches, threads=timeline.jobs)
    for of_window in windowed.write_windows(writer, file) if windowed else [writer(whole, file)]:
        left_out["events' fields of another format"] += of_window.foreign_events
        crossing.join(of_window.crossing)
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
