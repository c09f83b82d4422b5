"""Debug annotations as arguments. Each distinct one is decoded once, and only nested ones in Python."""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tracemerge.timeline import Coded, Pointer, Unsigned, arguments, arrays
from tracemerge.timeline.arguments import Type
from tracemerge.timeline.arrays import Ints, to_arrow, to_numpy

from .. import raw_json
from . import grouping, interning, wire
from .chunk import RawEvents
from .interning import Interned
from .protos import parse, pb, text
from .schema import Annotation, Event, TextTable
from .wire import Fields, Spans

_NUMBERS = {
    Type.POINTER: (Annotation.POINTER_VALUE, wire.VARINT),
    Type.DOUBLE: (Annotation.DOUBLE_VALUE, wire.FIXED64),
    Type.INT: (Annotation.INT_VALUE, wire.VARINT),
    Type.UNSIGNED: (Annotation.UINT_VALUE, wire.VARINT),
    Type.BOOL: (Annotation.BOOL_VALUE, wire.VARINT),
}
_SCALARS = {"bool_value": bool, "uint_value": Unsigned, "int_value": int, "double_value": float}
_SCALARS |= {"string_value": text, "pointer_value": Pointer}  # type: ignore[dict-item]


class _TypedMessageError(Exception):
    """The value holds a protobuf message, which only Perfetto can decode."""


def resolve(events: RawEvents, interned: Coded[Interned]) -> tuple[pa.ListArray, pa.BinaryArray]:
    """The arguments of each event, and as fields of the event those annotations that cannot be arguments."""
    owners, count = events.annotation_owner, len(events.packet)
    if not len(owners):
        return arguments.no_arguments(count), arrays.empty_binaries(count)
    raw_codes, generations = to_numpy(events.annotations.indices), interned.indices[owners]
    firsts, codes = grouping.distinct(generations, raw_codes)
    spans = Spans.of(events.annotations.dictionary.take(to_arrow(raw_codes[firsts])))
    fields, tables = wire.scan(spans), Coded(interned.values, generations[firsts])
    kinds, numbers, texts = _scalars(fields, tables)
    nested_rows = np.flatnonzero(fields.owners_of(~fields.among(Annotation)) & (kinds == Type.NULL))
    nested = [
        _nested(spans.bytes_at(row), tables.values[tables.indices[row]]) for row in nested_rows.tolist()
    ]
    kinds[nested_rows], numbers[nested_rows], packed = arguments.typed_columns(value for value, _ in nested)
    texts = wire.join(texts, wire.grouped(packed, nested_rows, len(spans)))
    table = arguments.entries(_keys(fields, tables), kinds, numbers, texts)
    kept = kinds[codes] != Type.NULL
    offsets = arrays.offsets_of(np.bincount(owners[kept], minlength=count))
    opaque = wire.grouped(arrays.binaries([field for _, field in nested]), nested_rows, len(spans))
    carried = wire.grouped(opaque.take(to_arrow(codes[~kept])), owners[~kept], count)
    return arrays.lists(offsets, arrays.coded(codes[kept], table)), carried


def _scalars(fields: Fields, tables: Coded[Interned]) -> tuple[Ints, Ints, pa.BinaryArray]:
    kinds, numbers = np.zeros(len(fields.broken), np.uint8), np.zeros(len(fields.broken), np.int64)
    kinds[fields.owners_of(fields.among([Annotation.STRING_VALUE, Annotation.STRING_VALUE_IID]))] = (
        Type.STRING
    )
    for kind, field in _NUMBERS.items():
        at = fields.where(*field)
        kinds[fields.owner[at]] = kind
        numbers[fields.owner[at]] = fields.value[at] != 0 if kind == Type.BOOL else fields.value[at]
    table = TextTable.DEBUG_ANNOTATION_STRING_VALUES
    return kinds, numbers, _texts(fields, Annotation.STRING_VALUE, Annotation.STRING_VALUE_IID, table, tables)


def _keys(fields: Fields, tables: Coded[Interned]) -> pa.StringArray:
    table = TextTable.DEBUG_ANNOTATION_NAMES
    keys = grouping.coded(_texts(fields, Annotation.NAME, Annotation.NAME_IID, table, tables))
    return arrays.strings([text(key) or "(unnamed)" for key in keys.values]).take(to_arrow(keys.indices))


def _texts(
    fields: Fields, inline: int, by_id: int, table: TextTable, tables: Coded[Interned]
) -> pa.BinaryArray:
    iids, is_interned = fields.optional(by_id)
    rows = np.flatnonzero(is_interned)
    found = interning.texts(table, Coded(tables.values, tables.indices[rows]), iids[rows])
    looked_up = wire.grouped(arrays.binaries(found.values).take(to_arrow(found.indices)), rows, len(iids))
    return pc.if_else(to_arrow(is_interned), looked_up, fields.text(inline))


def _nested(raw: bytes, interned: Interned) -> tuple[Any, bytes]:
    """The value of an annotation, or else the field that carries it."""
    annotation = parse(pb.DebugAnnotation, raw)
    if annotation is None:
        return None, b""
    try:
        return _value(annotation, interned), b""
    except _TypedMessageError:
        _inline(annotation, interned)
        return None, wire.message_field(Event.DEBUG_ANNOTATIONS, annotation.SerializeToString())


def _value(annotation: Any, interned: Interned) -> Any:
    """None for an empty one, which Perfetto leaves out."""
    fields = {field.name: value for field, value in annotation.ListFields()}
    if scalar := next((name for name in fields if name in _SCALARS), None):
        return _SCALARS[scalar](fields[scalar])
    if "proto_value" in fields:
        raise _TypedMessageError
    if "string_value_iid" in fields:
        return interned.text(TextTable.DEBUG_ANNOTATION_STRING_VALUES, annotation.string_value_iid)
    if "nested_value" in fields:
        return _value(annotation.nested_value, interned)
    if "legacy_json_value" in fields:
        return _from_json(text(annotation.legacy_json_value))
    if "array_values" in fields:
        return _pruned([_value(item, interned) for item in annotation.array_values])
    entries = [(_name(entry, interned), entry) for entry in fields.get("dict_entries", ())]
    entries += zip(map(text, fields.get("dict_keys", ())), fields.get("dict_values", ()), strict=False)
    return _pruned({name: _value(entry, interned) for name, entry in entries})


def _name(annotation: Any, interned: Interned) -> str:
    if annotation.HasField("name_iid"):
        return interned.text(TextTable.DEBUG_ANNOTATION_NAMES, annotation.name_iid)
    return text(annotation.name)


def _pruned(values: list[Any] | dict[str, Any]) -> Any:
    if isinstance(values, list):
        return [value for value in values if value is not None] or None
    return {name: value for name, value in values.items() if value is not None} or None


def _from_json(source: str) -> Any:
    def without_empties(value: Any) -> Any:
        if isinstance(value, list):
            return _pruned(list(map(without_empties, value)))
        if isinstance(value, dict):
            return _pruned({name: without_empties(item) for name, item in value.items()})
        return value

    try:
        return without_empties(raw_json.decode(source.encode()))
    except RecursionError:
        return source


def _inline(annotation: Any, interned: Interned) -> None:
    for by_id, inline, table in (
        ("name_iid", "name", TextTable.DEBUG_ANNOTATION_NAMES),
        ("string_value_iid", "string_value", TextTable.DEBUG_ANNOTATION_STRING_VALUES),
        ("proto_type_name_iid", "proto_type_name", TextTable.DEBUG_ANNOTATION_VALUE_TYPE_NAMES),
    ):
        if annotation.HasField(by_id):
            # Each pair is a `oneof`, so setting the text clears the id.
            setattr(annotation, inline, interned.text(table, getattr(annotation, by_id)))
    for child in (*annotation.dict_entries, *annotation.array_values):
        _inline(child, interned)
