"""Turns debug annotations into arguments. Each distinct annotation of a chunk is decoded once.

Numbers and texts are decoded as columns. Lists, dicts, JSON and typed messages are decoded one by one.
"""

from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import lru_cache
from typing import Any

import numpy as np
import pyarrow as pa

from tracemerge.timeline import Coded, Pointer, Unsigned, arrays
from tracemerge.timeline.arrays import Ints, to_arrow, to_numpy
from tracemerge.timeline.coded import distinct
from tracemerge.timeline.model import arguments
from tracemerge.timeline.model.arguments import Type
from tracemerge.timeline.wire import decoding, encoding, wire
from tracemerge.timeline.wire.decoding import Fields, Spans
from tracemerge.timeline.wire.perfetto_schema import NUMBER_FIELDS, Annotation, Event, TextTable

from ..common import raw_json
from . import interning
from .chunk import RawEvents
from .interning import Copies, Interned
from .protos import parse, pb, text

_LARGEST_CACHED = 1024
_NAME_FIELDS = (Annotation.NAME, Annotation.NAME_IID)
_SCALARS: Mapping[str, Callable[[Any], Any]] = {
    "bool_value": bool,
    "uint_value": Unsigned,
    "int_value": int,
    "double_value": float,
    "string_value": text,
    "pointer_value": Pointer,
}


class _TypedMessageError(Exception):
    """The value holds a protobuf message, which only Perfetto can decode."""


def resolve(events: RawEvents, interned: Coded[Interned]) -> tuple[pa.ListArray, pa.BinaryArray]:
    """The arguments of each event, and as fields of the event those annotations that cannot be arguments."""
    owners, count = events.annotation_owner, len(events.packet)
    if not len(owners):
        return arguments.no_arguments(count), arrays.empty_binaries(count)
    raw_codes, generations = to_numpy(events.annotations.indices), interned.indices[owners]
    firsts, codes = distinct(generations, raw_codes)
    spans = Spans.of(events.annotations.dictionary.take(to_arrow(raw_codes[firsts])))
    fields, tables = decoding.scan(spans), Coded(interned.values, generations[firsts])
    kinds, numbers, texts = _scalars(fields, tables)
    nested = np.flatnonzero(fields.owners_of(~fields.among(_NAME_FIELDS)) & (kinds == Type.NULL))
    decoded = list(map(_decoded, spans[nested].array().to_pylist(), tables.take(nested).to_list()))
    own_kinds, own_numbers, packed, opaque = zip(*decoded, strict=True) if decoded else ((), (), (), ())
    kinds[nested], numbers[nested] = own_kinds, own_numbers
    texts = arrays.substituted(texts, nested, arrays.binaries(packed))
    table = arguments.entries(_keys(fields, tables), kinds, numbers, texts)
    kept = kinds[codes] != Type.NULL
    offsets = arrays.offsets_of(np.bincount(owners[kept], minlength=count))
    as_fields = encoding.by_owner(arrays.binaries(opaque), nested, len(spans))
    carried = encoding.by_owner(arguments.copies(as_fields, codes[~kept]), owners[~kept], count)
    return arrays.lists(offsets, arrays.coded(codes[kept], table)), carried


def _scalars(fields: Fields, tables: Coded[Interned]) -> tuple[Ints, Ints, pa.BinaryArray]:
    kinds, numbers = np.zeros(len(fields.broken), np.uint8), np.zeros(len(fields.broken), np.int64)
    is_text = fields.among([Annotation.STRING_VALUE, Annotation.STRING_VALUE_IID])
    kinds[fields.owner[is_text]] = Type.STRING
    for kind, field in NUMBER_FIELDS.items():
        at = fields.where(*field)
        kinds[fields.owner[at]] = kind
        numbers[fields.owner[at]] = fields.value[at] != 0 if kind == Type.BOOL else fields.value[at]
    table = TextTable.DEBUG_ANNOTATION_STRING_VALUES
    texts = _texts(fields, Annotation.STRING_VALUE, Annotation.STRING_VALUE_IID, table, tables)
    return kinds, numbers, arguments.copies(texts.dictionary, to_numpy(texts.indices))


def _keys(fields: Fields, tables: Coded[Interned]) -> pa.StringArray:
    keys = _texts(fields, Annotation.NAME, Annotation.NAME_IID, TextTable.DEBUG_ANNOTATION_NAMES, tables)
    names = [text(key) or "(unnamed)" for key in keys.dictionary.to_pylist()]
    return arguments.copies(arrays.strings(names), to_numpy(keys.indices))


def _texts(
    fields: Fields, inline: int, by_id: int, table: TextTable, tables: Coded[Interned]
) -> pa.DictionaryArray:
    at = fields.where(by_id, wire.VARINT)
    return interning.texts(fields.text(inline), fields.owner[at], fields.value[at], table, tables)


def _decoded(raw: bytes, interned: Interned) -> tuple[int, int, bytes, bytes]:
    """An annotation's typed value, or else the field of the event that carries it."""
    if len(raw) <= _LARGEST_CACHED and (known := _standalone(raw)):
        return *known, b""
    annotation = parse(pb.DebugAnnotation, raw) or pb.DebugAnnotation()
    try:
        return *arguments.typed(_value(annotation, interned)), b""
    except _TypedMessageError:
        inline_texts(annotation, interned)
        field = wire.message_field(Event.DEBUG_ANNOTATIONS, annotation.SerializeToString())
        return *arguments.typed(None), field


@lru_cache(maxsize=2**14)
def _standalone(raw: bytes) -> arguments.Typed | None:
    """The value if it has no interned text, and so is the same in every chunk, like a tensor's shape."""
    no_texts = Interned(Copies())
    with suppress(_TypedMessageError):
        value = _value(parse(pb.DebugAnnotation, raw) or pb.DebugAnnotation(), no_texts)
        return None if no_texts.tables else arguments.typed(value)  # looking up a text makes its table
    return None


def _value(annotation: Any, interned: Interned) -> Any:
    """None for an empty one, which Perfetto leaves out."""
    field = annotation.WhichOneof("value")
    if field in _SCALARS:
        return _SCALARS[field](getattr(annotation, field))
    if annotation.HasField("proto_value"):
        raise _TypedMessageError
    if field == "string_value_iid":
        return interned.text(TextTable.DEBUG_ANNOTATION_STRING_VALUES, annotation.string_value_iid)
    if field == "nested_value":
        return _nested_value(annotation.nested_value)
    if field == "legacy_json_value":
        return _from_json(text(annotation.legacy_json_value))
    if items := annotation.array_values:
        return _pruned([_value(item, interned) for item in items])
    return _pruned({_name(entry, interned): _value(entry, interned) for entry in annotation.dict_entries})


def _nested_value(nested: Any) -> Any:
    """Like `_value`, for the `NestedValue` of older producers."""
    for field, value in nested.ListFields():
        if convert := _SCALARS.get(field.name):
            return convert(value)
    if items := nested.array_values:
        return _pruned(list(map(_nested_value, items)))
    return _pruned(
        dict(zip(map(text, nested.dict_keys), map(_nested_value, nested.dict_values), strict=False))
    )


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


def inline_texts(annotation: Any, interned: Interned) -> None:
    """Replaces ids by their texts, so that the annotation can be written on another sequence."""
    for by_id, inline, table in (
        ("name_iid", "name", TextTable.DEBUG_ANNOTATION_NAMES),
        ("string_value_iid", "string_value", TextTable.DEBUG_ANNOTATION_STRING_VALUES),
        ("proto_type_name_iid", "proto_type_name", TextTable.DEBUG_ANNOTATION_VALUE_TYPE_NAMES),
    ):
        if annotation.HasField(by_id):
            # Each pair is a `oneof`, so setting the text clears the id.
            setattr(annotation, inline, interned.text(table, getattr(annotation, by_id)))
    for child in (*annotation.dict_entries, *annotation.array_values):
        inline_texts(child, interned)
