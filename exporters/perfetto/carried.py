"""The fields that events and tracks bring along from a Perfetto input."""

import pyarrow as pa
import pyarrow.compute as pc

from tracemerge.timeline import arrays
from tracemerge.timeline.wire import decoding, wire
from tracemerge.timeline.wire.encoding import Column
from tracemerge.timeline.wire.perfetto_schema import ATTACHED_INTERNED_DATA


def detach_interned_data(events: pa.BinaryArray) -> tuple[Column, list[bytes]]:
    """Each event's fields without `ATTACHED_INTERNED_DATA`, and the contents of those."""
    if not arrays.to_mask(pc.match_substring(events, wire.tag(ATTACHED_INTERNED_DATA, wire.DELIMITED))).any():
        return Column.of(events), []
    distinct = pc.dictionary_encode(events)
    fields = decoding.scan(decoding.Spans.of(distinct.dictionary))
    plain = fields.joined(fields.tag >> 3 != ATTACHED_INTERNED_DATA)
    attached = fields.messages(ATTACHED_INTERNED_DATA)[1].array().to_pylist()
    return Column(plain, arrays.to_numpy(distinct.indices)), attached
