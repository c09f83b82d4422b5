"""The rows of a batch, and the ENDs among them, as `TrackEvent` messages."""

import numpy as np
import pyarrow as pa

from tracemerge.timeline import Kind, arrays
from tracemerge.timeline.arrays import Ints
from tracemerge.timeline.coded import distinct
from tracemerge.timeline.model.events import column
from tracemerge.timeline.wire import encoding
from tracemerge.timeline.wire.encoding import Column
from tracemerge.timeline.wire.perfetto_schema import Event, EventType, TextTable

from . import annotations
from .interning import Interning

_TYPES = np.full(len(Kind), EventType.SLICE_BEGIN, np.int64)
_TYPES[[Kind.INSTANT, Kind.COUNTER]] = EventType.INSTANT, EventType.COUNTER


def of_rows(batch: pa.RecordBatch, uuid: Ints, carried: Column, interning: Interning) -> list[Column]:
    """The fields of each row, to be joined."""
    kind = column(batch, "kind")
    is_counter = kind == Kind.COUNTER
    fields = [
        _type_and_track(_TYPES.take(kind), uuid),
        _interned(batch["category"], Event.CATEGORY_IIDS, TextTable.EVENT_CATEGORIES, interning),
        _interned(batch["name"], Event.NAME_IID, TextTable.EVENT_NAMES, interning),
        annotations.encode(batch["args"], interning),
        carried,
    ]
    if is_counter.any():
        values = column(batch, "value")[is_counter]
        fields.append(encoding.fixed64s(Event.DOUBLE_COUNTER_VALUE, values).spread(is_counter))
    for name, field in (("arrows_out", Event.FLOW_IDS), ("arrows_in", Event.TERMINATING_FLOW_IDS)):
        offsets, arrows = arrays.list_parts(batch[name])
        if len(arrows):
            fields.append(encoding.fixed64s(field, arrays.to_numpy(arrows) + 1).grouped(offsets))
    return fields


def of_ends(uuid: Ints) -> Column:
    return _type_and_track(EventType.SLICE_END, uuid)


def _type_and_track(types: Ints | int, uuid: Ints) -> Column:
    keys = uuid << 3 | types
    firsts, codes = distinct(keys)
    keys = keys[firsts]
    fields = encoding.numbers(Event.TYPE, keys & 7), encoding.numbers(Event.TRACK_UUID, keys >> 3)
    return encoding.join(*fields)[codes]


def _interned(texts: pa.DictionaryArray, field: int, table: TextTable, interning: Interning) -> Column:
    """The field that refers to each text. An empty text gets none."""
    texts = arrays.join_coded([texts])
    is_given = Column.of(texts.dictionary).sizes() > 0
    iids = interning.iids(table, texts.dictionary.filter(arrays.to_arrow(is_given)))
    return encoding.numbers(field, iids).spread(is_given)[arrays.to_numpy(texts.indices)]
