"""Arguments as debug annotations. Each distinct entry of a batch is encoded once."""

from functools import lru_cache
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tracemerge.timeline import Pointer, Unsigned, arguments, arrays
from tracemerge.timeline.arguments import Type
from tracemerge.timeline.arrays import Ints

from . import columns, wire
from .columns import Column
from .interning import Interning
from .schema import DebugAnnotation, InternedData, TrackEvent

_INTEGER_FIELDS = {
    Type.BOOL: DebugAnnotation.BOOL_VALUE,
    Type.INT: DebugAnnotation.INT_VALUE,
    Type.UNSIGNED: DebugAnnotation.UINT_VALUE,
    Type.POINTER: DebugAnnotation.POINTER_VALUE,
}
_LARGEST_CACHED = 1024


def encode(args: pa.ListArray, interning: Interning) -> Column:
    """All the `debug_annotations` fields of each event."""
    offsets, items = arrays.list_parts(args)
    if not len(items):
        return Column.of(arrays.empty_binaries(len(args)))
    items = arrays.join_coded([items])
    keys = pc.dictionary_encode(items.dictionary.field("key"))
    names = columns.numbers(
        DebugAnnotation.NAME_IID, interning.iids(InternedData.DEBUG_ANNOTATION_NAMES, keys.dictionary)
    )
    entries = columns.messages(
        TrackEvent.DEBUG_ANNOTATIONS,
        names[arrays.to_numpy(keys.indices)],
        _values(items.dictionary, interning),
    )
    return entries[arrays.to_numpy(items.indices)].grouped(offsets)


def _values(entries: pa.StructArray, interning: Interning) -> Column:
    types = arrays.to_numpy(entries.field("type"))
    present = np.flatnonzero(np.bincount(types)).tolist()
    rows = [np.flatnonzero(types == kind) for kind in present]
    by_type = [_of_type(Type(kind), entries, own, interning) for kind, own in zip(present, rows, strict=True)]
    positions = np.empty(len(types), np.int64)
    positions[np.concatenate(rows)] = np.arange(len(types))
    return columns.chain(*by_type)[positions]


def _of_type(kind: Type, entries: pa.StructArray, rows: Ints, interning: Interning) -> Column:
    numbers = arrays.to_numpy(entries.field("number")).take(rows)
    if kind in _INTEGER_FIELDS:
        return columns.numbers(_INTEGER_FIELDS[kind], numbers)
    if kind == Type.DOUBLE:
        return columns.fixed64s(DebugAnnotation.DOUBLE_VALUE, numbers)
    if kind == Type.NULL:
        return Column(arrays.binaries([_value(None)]), np.zeros(len(rows), np.int32))
    texts = pc.dictionary_encode(entries.field("text").take(arrays.to_arrow(rows)))
    if kind == Type.STRING:
        iids = interning.iids(InternedData.DEBUG_ANNOTATION_STRING_VALUES, texts.dictionary)
        return columns.numbers(DebugAnnotation.STRING_VALUE_IID, iids)[arrays.to_numpy(texts.indices)]
    nested = [
        _cached_nested(packed) if len(packed) <= _LARGEST_CACHED else _nested(packed)
        for packed in texts.dictionary.to_pylist()
    ]
    return Column(arrays.binaries(nested), arrays.to_numpy(texts.indices))


def _nested(packed: bytes) -> bytes:
    return _value(arguments.untyped(Type.NESTED, 0, packed))


_cached_nested = lru_cache(maxsize=8192)(_nested)


def _value(value: Any) -> bytes:
    """The value fields of one annotation."""
    match value:
        case bool():
            return wire.number(DebugAnnotation.BOOL_VALUE, value)
        case Pointer():
            return wire.number(DebugAnnotation.POINTER_VALUE, value)
        case Unsigned():
            return wire.number(DebugAnnotation.UINT_VALUE, value)
        case int():
            return wire.number(DebugAnnotation.INT_VALUE, value)
        case float():
            return wire.double(DebugAnnotation.DOUBLE_VALUE, value)
        case list() if value:
            return b"".join(wire.message(DebugAnnotation.ARRAY_VALUES, _value(item)) for item in value)
        case dict() if value:
            return b"".join(
                wire.message(DebugAnnotation.DICT_ENTRIES, wire.text(DebugAnnotation.NAME, key), _value(item))
                for key, item in value.items()
            )
    # Perfetto drops an annotation with no value and renumbers the later items, so null, [] and {} are text.
    return wire.text(DebugAnnotation.STRING_VALUE, "null" if value is None else str(value))
