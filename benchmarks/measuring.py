"""Times whole processes, and counts what a trace holds without any of tracemerge's code."""

import os
import subprocess
import time
import zlib
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from statistics import median
from typing import NamedTuple

import psutil
from perfetto.protos.perfetto.trace.perfetto_trace_pb2 import Trace, TracePacket, TrackEvent


class Cost(NamedTuple):
    seconds: float
    megabytes: float
    """The peak of the resident memory of all its processes together."""
    cpu_seconds: float


Command = list[str | Path]


def measure(*commands: Command, repeats: int = 1) -> list[Cost]:
    """The median time and the highest memory of each. They take turns, so a busy moment hits them alike."""
    rounds = [[_run(command) for command in commands] for _ in range(repeats)]
    return [
        Cost(
            median(cost.seconds for cost in own),
            max(cost.megabytes for cost in own),
            median(cost.cpu_seconds for cost in own),
        )
        for own in zip(*rounds, strict=True)
    ]


def _run(command: Command) -> Cost:
    if "-o" in command:
        # Replacing a file makes some file systems write it to the disk at once.
        Path(command[command.index("-o") + 1]).unlink(missing_ok=True)
    start, peak, family, polls = time.perf_counter(), 0, [], 0
    cpu_seconds: dict[int, float] = {}  # by pid, since nobody may wait for a worker
    process = psutil.Popen(command, stdout=subprocess.DEVNULL)
    # Left as a zombie, it can still be asked for its CPU time.
    while not os.waitid(os.P_PID, process.pid, os.WEXITED | os.WNOHANG | os.WNOWAIT):
        with suppress(psutil.Error):
            # Finding the children costs far more than asking for their memory.
            family = [process, *process.children(recursive=True)] if polls % 25 == 5 else family
            peak = max(peak, sum(member.memory_info().rss for member in family))
            cpu_seconds |= {member.pid: sum(member.cpu_times()[:2]) for member in family}
        polls += 1
        # Polling takes from the cores that are measured, so it is frequent only in short runs.
        time.sleep(min(0.05, 0.001 + (time.perf_counter() - start) / 100))
    seconds, cpu_seconds[process.pid] = time.perf_counter() - start, sum(process.cpu_times()[:2])
    if process.wait():
        raise SystemExit(f"failed: {' '.join(map(str, command))}")
    return Cost(seconds, peak / 1e6, sum(cpu_seconds.values()))


def _packets(data: bytes) -> Iterator[TracePacket]:
    for packet in Trace.FromString(data).packet:
        yield from (
            _packets(zlib.decompress(packet.compressed_packets)) if packet.compressed_packets else [packet]
        )


class Counts(NamedTuple):
    slices: int
    """With instants."""
    counter_values: int
    arguments: int


def count_events(path: Path) -> Counts:
    """Without the overview, which has packet sequences of its own."""
    types, arguments, overview = Counter(), 0, set()
    for packet in _packets(path.read_bytes()):
        if packet.HasField("interned_data"):
            if any(
                category.name == "tracemerge.overview" for category in packet.interned_data.event_categories
            ):
                overview.add(packet.trusted_packet_sequence_id)
        elif packet.trusted_packet_sequence_id not in overview:
            event = packet.track_event
            types[event.type] += 1
            arguments += len(event.debug_annotations)
    slices = types[TrackEvent.TYPE_SLICE_BEGIN] + types[TrackEvent.TYPE_INSTANT]
    return Counts(slices, types[TrackEvent.TYPE_COUNTER], arguments)
