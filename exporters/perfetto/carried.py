"""The fields that events and tracks bring along from a Perfetto input."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tracemerge.timeline import arrays

from . import wire
from .columns import Column

# The reader attaches, in this field of the event, the `InternedData` that its other fields refer to. The ids
# in there are hashes of the content, so those of different inputs can share our sequence.
_ATTACHED_INTERNED_DATA = 2**29 - 1


def detach_interned_data(fields: pa.BinaryArray) -> tuple[Column, list[bytes]]:
    """Each event's fields without that one, and its contents."""
    tag = wire.tag(_ATTACHED_INTERNED_DATA, wire.DELIMITED)
    if not arrays.to_mask(pc.match_substring(fields, tag)).any():
        return Column.of(fields), []
    from google.protobuf.empty_pb2 import Empty
    from google.protobuf.unknown_fields import UnknownFieldSet

    distinct = pc.dictionary_encode(fields)
    plain, attached = distinct.dictionary.to_pylist(), []
    for row in np.flatnonzero(arrays.to_mask(pc.match_substring(distinct.dictionary, tag))).tolist():
        for field in UnknownFieldSet(Empty.FromString(plain[row])):  # type: ignore[attr-defined]
            if field.field_number == _ATTACHED_INTERNED_DATA and isinstance(field.data, bytes):
                attached.append(field.data)
                plain[row] = plain[row].replace(wire.message(_ATTACHED_INTERNED_DATA, field.data), b"")
    return Column(arrays.binaries(plain), arrays.to_numpy(distinct.indices)), attached


def merged_descriptor(own: bytes, carried: bytes) -> bytes:
    """Both may hold part of the process, thread or counter, and Perfetto would read only the later part."""
    from perfetto.protos.perfetto.trace.perfetto_trace_pb2 import TrackDescriptor

    return bytes(TrackDescriptor.FromString(own + carried).SerializeToString())
