"""What people write when they have no tracemerge. Each runs as a process: peers.py NAME OUTPUT INPUT..."""

import sqlite3
import sys
from pathlib import Path


def hta_breakdowns(_output: str, folder: str) -> None:
    from hta.trace_analysis import TraceAnalysis

    analysis = TraceAnalysis(trace_dir=folder, include_last_profiler_step=True)
    analysis.get_temporal_breakdown(visualize=False)
    analysis.get_idle_time_breakdown(visualize=False)
    analysis.get_gpu_kernel_breakdown(visualize=False)


def sqlite_rows(_output: str, path: str) -> None:
    connection = sqlite3.connect(path)
    for (table,) in connection.execute("select name from sqlite_master where type = 'table'").fetchall():
        connection.execute(f'select * from "{table}"').fetchall()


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
    peers = (hta_breakdowns, sqlite_rows, streaming_builder, plain_read)
    {peer.__name__: peer for peer in peers}[sys.argv[1]](*sys.argv[2:])
