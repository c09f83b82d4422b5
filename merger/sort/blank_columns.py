"""Most sources leave half the columns blank: no arrows, no counter values. Sorting need not move those."""

from collections.abc import Collection

import numpy as np
import pyarrow as pa

from tracemerge.timeline import arrays
from tracemerge.timeline.model import events

_MAY_BE_BLANK = ("kind", "value", "depth", "carried", "source", "lane", "tie", "arrows_out", "arrows_in")


def without_blanks(batch: pa.RecordBatch) -> pa.RecordBatch:
    names = batch.schema.names
    return batch.select(
        [i for i, n in enumerate(names) if n not in _MAY_BE_BLANK or not _is_blank(batch.column(i))]
    )


def with_blanks(batch: pa.RecordBatch, names: Collection[str] = events.PLACED.names) -> pa.RecordBatch:
    """The batch with these columns of `events.PLACED`."""
    present = batch.schema.names
    if len(present) == len(names):
        return batch
    fields = [field for field in events.PLACED if field.name in names]
    columns = [batch[f.name] if f.name in present else _blank(f.type, batch.num_rows) for f in fields]
    return pa.RecordBatch.from_arrays(columns, schema=pa.schema(fields))


def _is_blank(column: pa.Array) -> bool:
    if pa.types.is_list(column.type):
        return not len(arrays.list_parts(column)[1])
    if pa.types.is_binary(column.type):
        return not len(arrays.binary_parts(column)[1])
    return not arrays.to_numpy(column).view(np.uint8).max(initial=0)


def _blank(kind: pa.DataType, count: int) -> pa.Array:
    if pa.types.is_list(kind):
        return arrays.lists(np.zeros(count + 1, np.int32), arrays.to_arrow(np.empty(0, np.int64)))
    if pa.types.is_binary(kind):
        return arrays.empty_binaries(count)
    return arrays.to_arrow(np.zeros(count, str(kind)))
