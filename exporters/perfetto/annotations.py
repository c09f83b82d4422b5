"""Arguments as debug annotations. Each distinct entry of a batch is encoded once."""

import struct
from functools import lru_cache
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tracemerge.timeline import Pointer, Unsigned, arrays
from tracemerge.timeline.arrays import Ints
from tracemerge.timeline.model import arguments
from tracemerge.timeline.model.arguments import Type
from tracemerge.timeline.wire import encoding, wire
from tracemerge.timeline.wire.encoding import Column
from tracemerge.timeline.wire.perfetto_schema import NUMBER_FIELDS, Annotation, Event, TextTable

from .interning import Interning

_INTEGER_TYPES = {bool: Type.BOOL, int: Type.INT, Unsigned: Type.UNSIGNED, Pointer: Type.POINTER}
_LARGEST_CACHED = 1024


def encode(args: pa.ListArray, interning: Interning) -> Column:
    """All the `debug_annotations` fields of each event."""
    offsets, items = arrays.list_parts(args)
    if not len(items):
        return Column.of(arrays.empty_binaries(len(args)))
    items = arrays.join_coded([items])
    keys = pc.dictionary_encode(items.dictionary.field("key"))
    names = encoding.numbers(
        Annotation.NAME_IID, interning.iids(TextTable.DEBUG_ANNOTATION_NAMES, keys.dictionary)
    )
    entries = encoding.messages(
        Event.DEBUG_ANNOTATIONS,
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
    return encoding.chain(*by_type)[positions]


def _of_type(kind: Type, entries: pa.StructArray, rows: Ints, interning: Interning) -> Column:
    numbers = arrays.to_numpy(entries.field("number")).take(rows)
    if kind in NUMBER_FIELDS:
        field, wire_type = NUMBER_FIELDS[kind]
        return (encoding.numbers if wire_type == wire.VARINT else encoding.fixed64s)(field, numbers)
    if kind == Type.NULL:
        return Column(arrays.binaries([_value(None)]), np.zeros(len(rows), np.int32))
    texts = pc.dictionary_encode(entries.field("text").take(arrays.to_arrow(rows)))
    if kind == Type.STRING:
        iids = interning.iids(TextTable.DEBUG_ANNOTATION_STRING_VALUES, texts.dictionary)
        return encoding.numbers(Annotation.STRING_VALUE_IID, iids)[arrays.to_numpy(texts.indices)]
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
    if kind := _INTEGER_TYPES.get(type(value)):
        return wire.number_field(NUMBER_FIELDS[kind][0], value)
    match value:
        case float():
            return wire.tag(Annotation.DOUBLE_VALUE, wire.FIXED64) + struct.pack("<d", value)
        case list() if value:
            return b"".join(
                [_plain_item(item) if type(item) in (int, str) else _item(item) for item in value]
            )
        case dict() if value:
            return b"".join(
                wire.message_field(Annotation.DICT_ENTRIES, _text(Annotation.NAME, key) + _value(item))
                for key, item in value.items()
            )
    # Perfetto drops an annotation with no value and renumbers the later items, so null, [] and {} are text.
    return _text(Annotation.STRING_VALUE, "null" if value is None else str(value))


def _item(value: Any) -> bytes:
    return wire.message_field(Annotation.ARRAY_VALUES, _value(value))


def _plain_item(value: int | str) -> bytes:
    """Shapes and types are lists of the same few numbers and words."""
    return _item(value) if isinstance(value, str) and len(value) > _LARGEST_CACHED else _cached_item(value)


_cached_item = lru_cache(maxsize=4096)(_item)


def _text(field: int, text: str) -> bytes:
    return wire.message_field(field, arrays.utf8(text))
