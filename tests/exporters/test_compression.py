"""A chunk's compressed bytes depend on the chunk alone."""

import random
import threading
import zlib
from concurrent.futures import ThreadPoolExecutor

from perfetto.protos.perfetto.trace.perfetto_trace_pb2 import Trace

from tracemerge.exporters.perfetto import trace

THREADS = 300


def test_every_thread_gives_the_same_bytes(monkeypatch):
    monkeypatch.setattr(trace, "CHUNK_BYTES", 1000)
    dice, all_started = random.Random(1), threading.Barrier(THREADS)
    chunks = [dice.randbytes(500) * 2 for _ in range(200)]

    def compress_all(_):
        all_started.wait()  # so that each has a stack of its own
        return tuple(map(trace.compress, chunks))

    with ThreadPoolExecutor(THREADS) as pool:
        outcomes = set(pool.map(compress_all, range(THREADS)))
    assert len(outcomes) == 1
    packets = Trace.FromString(b"".join(outcomes.pop())).packet
    assert [zlib.decompress(packet.compressed_packets) for packet in packets] == chunks
