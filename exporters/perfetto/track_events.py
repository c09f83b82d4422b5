"""Encodes the rows of a batch, and the ENDs among them, as packets of `TrackEvent` messages.

Each field is encoded as a column, once for each distinct value. Names, categories and the texts of arguments
are interned: a packet defines each text once, and events refer to it by its number.

The order of the fields is chosen for deflate. Ids among the arguments, and the timestamp, differ in every
packet, and each of them ends a match. So the fields that seldom change all lie in one run between those two.
"""

import struct
from collections.abc import Iterator
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tracemerge.timeline import Kind, Pointer, Unsigned, arrays
from tracemerge.timeline.arrays import Ints
from tracemerge.timeline.coded import distinct
from tracemerge.timeline.model import arguments
from tracemerge.timeline.model.arguments import Type
from tracemerge.timeline.model.events import column
from tracemerge.timeline.wire import decoding, encoding, wire
from tracemerge.timeline.wire.encoding import Column
from tracemerge.timeline.wire.perfetto_schema import (
    ATTACHED_INTERNED_DATA,
    INTERNED_ID,
    INTERNED_TEXT,
    NUMBER_FIELDS,
    ROLE_FIELD,
    TRACE_PACKET,
    Annotation,
    Event,
    EventType,
    Packet,
    TextTable,
)

_TYPES = np.full(len(Kind), EventType.SLICE_BEGIN, np.uint8)
_TYPES[[Kind.INSTANT, Kind.COUNTER]] = EventType.INSTANT, EventType.COUNTER

MAX_TABLE_BYTES = 32 * 2**20
_BYTES_PER_ENTRY = 128  # what Python needs beside the text
_PACKET_BYTES = 64 * 1024
_INTEGER_TYPES = {bool: Type.BOOL, int: Type.INT, Unsigned: Type.UNSIGNED, Pointer: Type.POINTER}
_LARGEST_CACHED = 1024


class Interning:
    """The texts that one sequence has defined since its state was last cleared."""

    def __init__(self) -> None:
        self._tables: dict[TextTable, dict[bytes, int]] = {table: {} for table in TextTable}
        self._unsent: list[Column] = []
        self._attached: set[bytes] = set()
        self._size = 0

    @property
    def is_full(self) -> bool:
        return self._size > MAX_TABLE_BYTES

    def iids(self, table: TextTable, texts: pa.Array) -> Ints:
        """The number of each text. New ones wait for `take_new`."""
        known, values = self._tables[table], texts.view(pa.binary()).to_pylist()
        if new := [value for value in dict.fromkeys(values) if value not in known]:
            first = len(known) + 1
            known.update(zip(new, range(first, first + len(new)), strict=True))
            self._size += sum(map(len, new)) + _BYTES_PER_ENTRY * len(new)
            iids = encoding.numbers(INTERNED_ID, np.arange(first, first + len(new)))
            strings = encoding.messages(INTERNED_TEXT, arrays.binaries(new))
            self._unsent.append(encoding.messages(table, iids, strings))
        return np.fromiter(map(known.__getitem__, values), np.int64, len(values))

    def attach(self, interned_data: list[bytes]) -> None:
        """Add the entries that carried fields refer to. They have their ids, and are of other tables."""
        if new := [entries for entries in dict.fromkeys(interned_data) if entries not in self._attached]:
            self._attached.update(new)
            self._size += sum(map(len, new)) + _BYTES_PER_ENTRY * len(new)
            self._unsent.append(Column.of(arrays.binaries(new)))

    def take_new(self, envelope: bytes) -> Iterator[pa.BinaryArray]:
        """The packets that define the texts that are new since the last call."""
        unsent, self._unsent = self._unsent, []
        if unsent:
            entries = encoding.chain(*unsent)
            starts = np.flatnonzero(arrays.run_starts(np.cumsum(entries.sizes()) // _PACKET_BYTES))
            data = encoding.messages(Packet.INTERNED_DATA, entries.grouped(np.append(starts, len(entries))))
            yield encoding.messages(TRACE_PACKET, data, Column.repeated(envelope, len(data))).array()


class Events(NamedTuple):
    """Track events, with what their packets say of them."""

    fields: Column
    """All but the type and the track."""
    type: Ints
    uuid: Ints
    role: Ints

    def with_ends(self, uuid: Ints, order: Ints) -> "Events":
        """Adds an END on each of these tracks. `order` arranges the events, with the ENDs numbered last."""
        return Events(
            encoding.chain(self.fields, Column.repeated(b"", len(uuid)))[order],
            np.append(self.type, np.full(len(uuid), EventType.SLICE_END, np.uint8)).take(order),
            np.append(self.uuid, uuid).take(order),
            np.append(self.role, np.zeros(len(uuid), np.uint8)).take(order),
        )

    def packets(self, envelope: bytes, clock_id: Ints, rest: Column) -> pa.BinaryArray:
        """Framed packets. A track has one clock, and `rest` holds the timestamp and any further fields."""
        # What precedes and follows an event's own fields depends on a few numbers, which take few values.
        firsts, kinds = distinct(self.uuid << 8 | self.role << 3 | self.type)
        in_event = encoding.join(
            encoding.numbers(Event.TYPE, self.type[firsts]),
            encoding.numbers(Event.TRACK_UUID, self.uuid[firsts]),
        )
        closing = encoding.join(
            in_event,
            encoding.numbers(Packet.TIMESTAMP_CLOCK_ID, clock_id[firsts]),
            encoding.numbers(ROLE_FIELD, self.role[firsts], present=self.role[firsts] > 0),
            Column.repeated(envelope, len(firsts)),
        )
        event_size = self.fields.sizes() + in_event.sizes().take(kinds)
        after_event = (closing.sizes() - in_event.sizes()).take(kinds) + rest.sizes()
        firsts, sizes = distinct(event_size, after_event)
        opening = encoding.varints(wire.tag(Packet.TRACK_EVENT, wire.DELIMITED), event_size[firsts])
        packet_size = opening.sizes() + event_size[firsts] + after_event[firsts]
        frame = encoding.varints(wire.tag(TRACE_PACKET, wire.DELIMITED), packet_size)
        return encoding.join(encoding.join(frame, opening)[sizes], self.fields, closing[kinds], rest).array()


NO_EVENTS = Events(
    Column.repeated(b"", 0), np.empty(0, np.uint8), np.empty(0, np.int64), np.empty(0, np.uint8)
)


def begins(batch: pa.RecordBatch, uuid: Ints, more: list[Column], interning: Interning) -> Events:
    """Each row's BEGIN, instant or counter value. `more` holds further fields."""
    kind = column(batch, "kind")
    fields = [_interned(batch["name"], Event.NAME_IID, TextTable.EVENT_NAMES, interning)]
    for name, field in (("arrows_out", Event.FLOW_IDS), ("arrows_in", Event.TERMINATING_FLOW_IDS)):
        offsets, arrows = arrays.list_parts(batch[name])
        if len(arrows):
            fields.append(encoding.fixed64s(field, arrays.to_numpy(arrows) + 1).grouped(offsets))
    if (is_counter := kind == Kind.COUNTER).any():
        values = column(batch, "value")[is_counter]
        fields.append(encoding.fixed64s(Event.DOUBLE_COUNTER_VALUE, values).spread(is_counter))
    category = _interned(batch["category"], Event.CATEGORY_IIDS, TextTable.EVENT_CATEGORIES, interning)
    joined = encoding.join(*fields, _annotations(batch["args"], interning), *more, category)
    return Events(joined, _TYPES.take(kind), uuid, column(batch, "role"))


def _interned(texts: pa.DictionaryArray, field: int, table: TextTable, interning: Interning) -> Column:
    """The field that refers to each text. An empty text gets none."""
    texts = arrays.join_coded([texts])
    is_given = Column.of(texts.dictionary).sizes() > 0
    iids = interning.iids(table, texts.dictionary.filter(arrays.to_arrow(is_given)))
    return encoding.numbers(field, iids).spread(is_given)[arrays.to_numpy(texts.indices)]


def _annotations(args: pa.ListArray, interning: Interning) -> Column:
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
    """The value fields of each distinct argument, encoded one type at a time."""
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
        return Column.repeated(_value(None), len(rows))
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
    """Cached, since the shapes and types of tensors are lists of the same few numbers and words."""
    return _item(value) if isinstance(value, str) and len(value) > _LARGEST_CACHED else _cached_item(value)


_cached_item = lru_cache(maxsize=4096)(_item)


def _text(field: int, text: str) -> bytes:
    return wire.message_field(field, arrays.utf8(text))


def detach_interned_data(events: pa.BinaryArray) -> tuple[Column, list[bytes]]:
    """Splits carried fields into those of each event, and the interned data that our reader attached."""
    if not arrays.to_mask(pc.match_substring(events, wire.tag(ATTACHED_INTERNED_DATA, wire.DELIMITED))).any():
        return Column.of(events), []
    distinct = pc.dictionary_encode(events)
    fields = decoding.scan(decoding.Spans.of(distinct.dictionary))
    plain = fields.joined(fields.tag >> 3 != ATTACHED_INTERNED_DATA)
    attached = fields.messages(ATTACHED_INTERNED_DATA)[1].array().to_pylist()
    return Column(plain, arrays.to_numpy(distinct.indices)), attached
