"""What people write when they have no tracemerge. Each runs as a process: peers.py NAME OUTPUT INPUT..."""

import json
import sys
from pathlib import Path


def json_script(output: str, *inputs: str) -> None:
    events = [event for path in inputs for event in json.loads(Path(path).read_bytes())["traceEvents"]]
    with Path(output).open("w") as file:
        json.dump({"traceEvents": events}, file)


def streaming_builder(output: str, path: str) -> None:
    import pyarrow.parquet
    from perfetto.protos.perfetto.trace.perfetto_trace_pb2 import TrackEvent
    from perfetto.trace_builder.proto_builder import StreamingTraceProtoBuilder

    uuids: dict[str, int] = {}
    with Path(output).open("wb") as file:
        builder = StreamingTraceProtoBuilder(file)
        for batch in pyarrow.parquet.ParquetFile(path).iter_batches():
            for begin, duration, name, track, step, size in zip(*batch.to_pydict().values(), strict=True):
                if track not in uuids:
                    packet = builder.create_packet()
                    packet.track_descriptor.uuid = uuids[track] = len(uuids) + 1
                    packet.track_descriptor.name = track
                    builder.write_packet(packet)
                for time, kind in (
                    (begin, TrackEvent.TYPE_SLICE_BEGIN),
                    (begin + duration, TrackEvent.TYPE_SLICE_END),
                ):
                    packet = builder.create_packet()
                    packet.timestamp, packet.trusted_packet_sequence_id = time, 1
                    event = packet.track_event
                    event.type, event.track_uuid = kind, uuids[track]
                    if kind == TrackEvent.TYPE_SLICE_BEGIN:
                        event.name = name
                        event.debug_annotations.add(name="step", int_value=step)
                        event.debug_annotations.add(name="bytes", int_value=size)
                    builder.write_packet(packet)


def plain_read(_output: str, *inputs: str) -> None:
    for path in inputs:
        with Path(path).open("rb") as file:
            while file.read(2**20):
                pass


if __name__ == "__main__":
    {peer.__name__: peer for peer in (json_script, streaming_builder, plain_read)}[sys.argv[1]](*sys.argv[2:])
