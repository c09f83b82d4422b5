"""A synthetic trace as the Perfetto SDK writes one: a sequence per thread, interned names, delta times."""

from pathlib import Path

import numpy as np
from perfetto.protos.perfetto.trace import perfetto_trace_pb2 as pb

_THREADS, _NAMES, _SLICES_PER_CHUNK, _DISTINCT_CHUNKS = 8, 200, 250, 16
_BEGIN, _END = 1, 2
_CLEARED, _NEEDS_STATE = 1, 2
_BOOTTIME, _DELTA_CLOCK = 6, 64


def make(folder: Path, scale: float) -> tuple[Path, int]:
    dice, path = np.random.default_rng(1), folder / "sdk.pftrace"
    # Times count from the packet before, so a run of packets can be written many times over.
    chunks = [[_chunk(dice, thread) for _ in range(_DISTINCT_CHUNKS)] for thread in range(1, _THREADS + 1)]
    rounds = max(1, round(400 * scale))
    with path.open("wb") as file:
        file.writelines(_start(thread) for thread in range(1, _THREADS + 1))
        for turn in range(rounds):
            file.writelines(own[turn % _DISTINCT_CHUNKS] for own in chunks)
    return path, rounds * _THREADS * _SLICES_PER_CHUNK


def _start(thread: int) -> bytes:
    trace = pb.Trace()
    packet = trace.packet.add(trusted_packet_sequence_id=thread, sequence_flags=_CLEARED)
    packet.clock_snapshot.clocks.add(clock_id=_BOOTTIME, timestamp=10**12)
    packet.clock_snapshot.clocks.add(clock_id=_DELTA_CLOCK, is_incremental=True)
    packet.trace_packet_defaults.timestamp_clock_id = _DELTA_CLOCK
    packet.trace_packet_defaults.track_event_defaults.track_uuid = 2**63 + thread
    packet.interned_data.event_categories.add(iid=1, name="work")
    for iid in range(1, _NAMES + 1):
        packet.interned_data.event_names.add(iid=iid, name=f"Renderer::step{iid}")
    for iid, name in enumerate(("size", "buffer"), 1):
        packet.interned_data.debug_annotation_names.add(iid=iid, name=name)
    described = trace.packet.add(trusted_packet_sequence_id=thread).track_descriptor
    described.uuid, described.thread.pid, described.thread.tid = 2**63 + thread, 100, 100 + thread
    return bytes(trace.SerializeToString())


def _chunk(dice: np.random.Generator, thread: int) -> bytes:
    trace = pb.Trace()
    envelope = {"trusted_packet_sequence_id": thread, "sequence_flags": _NEEDS_STATE, "trusted_uid": 1000}
    for kind in (_BEGIN, _BEGIN, _END, _END) * (_SLICES_PER_CHUNK // 2):
        event = trace.packet.add(timestamp=int(dice.integers(100, 50_000)), **envelope).track_event
        event.type = kind
        if kind == _BEGIN:
            event.name_iid = int(dice.integers(1, _NAMES + 1))
            event.category_iids.append(1)
            event.debug_annotations.add(name_iid=1, uint_value=int(dice.integers(2**16)))
            event.debug_annotations.add(name_iid=2, pointer_value=2**46 + 4096 * int(dice.integers(64)))
    return bytes(trace.SerializeToString())
