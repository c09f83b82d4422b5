"""Packs framed packets into `compressed_packets`: zlib, because versions before v58 read zstd as empty."""

from collections.abc import Iterable, Iterator
from typing import BinaryIO

import numpy as np
import pyarrow as pa
from isal import isal_zlib

from tracemerge.timeline import arrays
from tracemerge.timeline.threads import in_order
from tracemerge.timeline.wire import wire
from tracemerge.timeline.wire.perfetto_schema import TRACE_PACKET, Packet

# Perfetto asks for packets under 512 KB. This leaves room for data that deflate makes larger.
CHUNK_BYTES = 440_000


def write(batches: Iterable[pa.BinaryArray], file: BinaryIO, threads: int) -> None:
    for compressed in in_order(compress, chunks(batches), threads, ahead=16 + threads):
        file.write(compressed)


def chunks(batches: Iterable[pa.BinaryArray]) -> Iterator[bytes]:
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
    """A framed packet that holds the chunk, or the chunk itself where that packet would be too large."""
    # Unless a stream opens with a short block, ISA-L's output now and then differs between threads.
    stream, data = isal_zlib.compressobj(1), memoryview(chunk)
    opening = stream.compress(data[:16]) + stream.flush(isal_zlib.Z_SYNC_FLUSH)
    packed = b"".join([opening, stream.compress(data[16:]), stream.flush()])
    if len(packed) > 500_000:
        return chunk
    return wire.message_field(TRACE_PACKET, wire.message_field(Packet.COMPRESSED_PACKETS, packed))
