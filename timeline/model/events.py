"""Events as Arrow batches: the form that they travel in from the readers to the exporters."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from .. import arrays
from ..arrays import Code
from .arguments import ARGS, without_repeats
from .derived import NO_READING_CATEGORY


class Kind(Code):
    SLICE = 0
    INSTANT = 1
    COUNTER = 2
    UNFINISHED = 3
    """A slice whose end was not recorded."""
    # The rest never reach an exporter.
    BEGIN = 4
    END = 5
    """One half of a slice, until the recorder pairs them."""
    VOID = 6
    """A row that is no event any more. It stays because an event's id is its row number."""


TEXT = pa.dictionary(pa.int32(), pa.string())

_COMMON = [
    ("kind", pa.uint8()),
    ("track", pa.int32()),
    ("begin", pa.int64()),
    ("end", pa.int64()),  # equals `begin` for all but slices
    ("value", pa.float64()),  # of a counter
    ("depth", pa.uint16()),  # from 1 where the producer stated the nesting, else 0
    ("name", TEXT),
    ("category", TEXT),
    ("args", ARGS),
    ("carried", pa.binary()),  # fields that only the source's own format can hold
]

# As read: times are ticks of `clock`, and `clock` and `track` index the source's own lists.
STORED = pa.schema([*_COMMON, ("clock", pa.int32())])
# A reader may state a role long after the event, so roles have a file of their own.
RECORDED = STORED.append(pa.field("role", pa.uint8()))

# As exported: times are nanoseconds of the timeline, and `track` indexes the timeline's tracks.
PLACED = pa.schema(
    [
        *_COMMON,
        ("role", pa.uint8()),  # a `SliceRole`
        ("source", pa.int32()),
        ("lane", pa.int32()),  # slices of one track and lane nest
        ("tie", pa.uint8()),  # among events that begin together, a cause has a lower one than its effect
        ("arrows_out", pa.list_(pa.int64())),
        ("arrows_in", pa.list_(pa.int64())),
        ("facts", pa.list_(pa.int64())),  # see `facts.py`
    ]
)


def column(batch: pa.RecordBatch, name: str) -> NDArray[Any]:
    return arrays.to_numpy(batch.column(name))


def on_clock(batch: pa.RecordBatch, clock: int) -> arrays.Mask:
    """The rows of a recorded batch that are events of this clock."""
    rows: arrays.Mask = (column(batch, "clock") == clock) & (column(batch, "kind") != Kind.VOID)
    return rows


def is_no_reading(batch: pa.RecordBatch) -> arrays.Mask:
    """The counter values that are only there to be drawn; see `derived.NO_READING_CATEGORY`."""
    if Kind.COUNTER.value not in column(batch, "kind"):
        return np.zeros(len(batch), bool)
    categories = batch.column("category")
    is_it = arrays.to_mask(pc.is_in(categories.dictionary, arrays.strings([NO_READING_CATEGORY])))
    return is_it.take(arrays.to_numpy(categories.indices))


def build(schema: pa.Schema, columns: dict[str, Any]) -> pa.RecordBatch:
    """A batch from NumPy and Arrow columns."""
    converted = [
        arrays.to_arrow(values, str(field.type)) if isinstance(values, np.ndarray) else values
        for field, values in ((field, columns[field.name]) for field in schema)
    ]
    return pa.RecordBatch.from_arrays(converted, schema=schema)


def replace(batch: pa.RecordBatch, schema: pa.Schema | None = None, **changes: Any) -> pa.RecordBatch:
    return build(schema or batch.schema, dict(zip(batch.schema.names, batch.columns, strict=True)) | changes)


def take(batch: pa.RecordBatch, rows: arrays.Ints) -> pa.RecordBatch:
    return pc.take(batch, arrays.to_arrow(rows), boundscheck=False)


def compact(batch: pa.RecordBatch) -> pa.RecordBatch:
    """The batch with dictionaries that hold little more than its rows use."""
    return replace(batch, None, **{name: _join([batch[name]]) for name in ("name", "category", "args")})


def concatenate(batches: Sequence[pa.RecordBatch]) -> pa.RecordBatch:
    """The batches as one, that is compact and keeps none of them alive."""
    schema = batches[0].schema
    return build(schema, {name: _join([batch.column(name) for batch in batches]) for name in schema.names})


def _join(parts: list[pa.Array]) -> pa.Array:
    if parts[0].type == TEXT:
        joined = arrays.join_coded(parts, exact=False)
        if len(parts) == 1:
            return joined
        distinct = pc.dictionary_encode(joined.dictionary)
        codes = arrays.to_numpy(distinct.indices).take(arrays.to_numpy(joined.indices))
        return arrays.coded(codes, distinct.dictionary)
    if parts[0].type == ARGS:
        offsets, items = zip(*map(arrays.list_parts, parts), strict=True)
        lengths = np.concatenate([np.diff(part) for part in offsets])
        joined = arrays.join_coded(items, exact=False)
        return arrays.lists(
            arrays.offsets_of(lengths), joined if len(parts) == 1 else without_repeats(joined)
        )
    return pa.concat_arrays(parts)
