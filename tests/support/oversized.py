"""Small files that stand for far more than any real trace of their size. Each function gives one's bytes."""

import gzip
import io
import zlib

import numpy as np
import pyarrow as pa
import pyarrow.parquet

from support.perfetto_traces import framed, pb
from tracemerge.timeline.wire import wire

MB = 10**6
EVENT = b'{"ph":"%b","name":%b,"pid":1,"tid":%d,"ts":1,"dur":1,"args":{%b}}'


def packed(*parts):
    return gzip.compress(b"".join(parts), 6)


def event(args=b"", phase=b"X", name=b'"a"', tid=1):
    return EVENT % (phase, name, tid, args)


def chrome(*events, keys=b""):
    return packed(b'{%b"traceEvents":[' % keys, b",".join(events), b"]}")


def wide_list(items=15 * MB):
    return b"[%b[]]" % (b"[]," * items)


def members(count):
    return b",".join(b'"%d":1' % key for key in range(count))


def parquet(columns, **options):
    file = io.BytesIO()
    pyarrow.parquet.write_table(pa.table(columns), file, compression="zstd", store_schema=False, **options)
    return file.getvalue()


def arrow(columns):
    file, table = io.BytesIO(), pa.table(columns)
    with pa.ipc.new_file(file, table.schema, options=pa.ipc.IpcWriteOptions(compression="zstd")) as writer:
        writer.write_table(table)
    return file.getvalue()


def repeated(text, rows):
    return pa.DictionaryArray.from_arrays(np.zeros(rows, np.int32), pa.array([text]))


def timed(column):
    return {"t": np.arange(len(column)), "s": column}


def one_list(items):
    return pa.ListArray.from_arrays([0, len(items)], items)


def views(text, rows):
    one = pa.array([text], pa.string_view())
    buffers = [None, pa.py_buffer(one.buffers()[1].to_pybytes()[:16] * rows), *one.buffers()[2:]]
    return pa.Array.from_buffers(pa.string_view(), rows, buffers)


def perfetto(interned, *events):
    """The events, each the bytes or the fields of a `TrackEvent`, after one packet of interned data."""
    first = pb.TracePacket(trusted_packet_sequence_id=1, sequence_flags=1, interned_data=interned)
    opening = pb.TracePacket(trusted_packet_sequence_id=1, timestamp=1).SerializeToString()
    bodies = (own if isinstance(own, bytes) else pb.TrackEvent(**own).SerializeToString() for own in events)
    packets = (wire.message_field(1, opening + wire.message_field(11, b"\x48\x03" + own)) for own in bodies)
    return framed([pb.TracePacket(compressed_packets=zlib.compress(framed([first]) + b"".join(packets)))])


def long_entry(table, field, size=2 * MB):
    return {table: [{"iid": 1, field: b"x" * size}]}
