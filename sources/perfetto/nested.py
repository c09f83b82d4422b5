"""Debug annotations that hold lists, dicts, JSON or a typed message. These are decoded one by one."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

from tracemerge.timeline import Pointer, Unsigned
from tracemerge.timeline.model import arguments
from tracemerge.timeline.wire import wire
from tracemerge.timeline.wire.perfetto_schema import Event, TextTable

from ..common import raw_json
from .interning import Interned
from .protos import parse, pb, text

_SCALARS: Mapping[str, Callable[[Any], Any]] = {
    "bool_value": bool,
    "uint_value": Unsigned,
    "int_value": int,
    "double_value": float,
    "string_value": text,
    "pointer_value": Pointer,
}


class Decoded(NamedTuple):
    """The value as an entry of the arguments, or else the field of the event that carries it."""

    kind: int
    number: int
    text: bytes
    carried: bytes


class _TypedMessageError(Exception):
    """The value holds a protobuf message, which only Perfetto can decode."""


class NestedValues:
    """Remembers one chunk's values, since the next is likely to have many of them again."""

    def __init__(self) -> None:
        self._recent: dict[tuple[bytes, Interned], Decoded] = {}

    def decode(self, annotations: Iterable[tuple[bytes, Interned]]) -> list[Decoded]:
        found = [(key, self._recent.get(key) or _decoded(*key)) for key in annotations]
        self._recent = {key: value for key, value in found if not key[1].has_missed}
        return [value for _, value in found]


def _decoded(raw: bytes, interned: Interned) -> Decoded:
    annotation = parse(pb.DebugAnnotation, raw)
    try:
        value, carried = None if annotation is None else _value(annotation, interned), b""
    except _TypedMessageError:
        inline_texts(annotation, interned)
        value, carried = None, wire.message_field(Event.DEBUG_ANNOTATIONS, annotation.SerializeToString())
    return Decoded(*arguments.typed(value), carried)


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
        return _older_value(annotation.nested_value)
    if field == "legacy_json_value":
        return _from_json(text(annotation.legacy_json_value))
    if items := annotation.array_values:
        return _pruned([_value(item, interned) for item in items])
    return _pruned({_name(entry, interned): _value(entry, interned) for entry in annotation.dict_entries})


def _older_value(nested: Any) -> Any:
    """Like `_value`, for a `NestedValue`."""
    for field, value in nested.ListFields():
        if convert := _SCALARS.get(field.name):
            return convert(value)
    if items := nested.array_values:
        return _pruned(list(map(_older_value, items)))
    return _pruned(
        dict(zip(map(text, nested.dict_keys), map(_older_value, nested.dict_values), strict=False))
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
