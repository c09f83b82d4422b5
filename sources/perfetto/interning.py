"""What a sequence has interned since its state was last cleared."""

from collections import defaultdict
from hashlib import blake2b
from itertools import islice
from typing import Any

import pyarrow as pa

from tracemerge.timeline import Coded, arrays
from tracemerge.timeline.arrays import Ints
from tracemerge.timeline.coded import dictionary_encoded
from tracemerge.timeline.model import arguments
from tracemerge.timeline.wire import perfetto_schema as schema
from tracemerge.timeline.wire import wire
from tracemerge.timeline.wire.perfetto_schema import TextTable

from .protos import parse, pb, text

# The table of `InternedData` that each field refers to.
_REFERENCES = {
    **dict.fromkeys(("source_location_iid", "posted_from_iid", "io_handler_location_iid"), 4),
    "function_name_id": 5,
    "frame_ids": 6,
    "callstack_iid": 7,
    "build_id": 16,
    "path_string_ids": 17,
    "source_path_iid": 18,
    "mapping_id": 19,
    "body_iid": 20,
    "name_iid": 25,
    "mojo_interface_method_iid": 28,
    "correlation_id_str_iid": 43,
}
_TEXT_TABLES = frozenset(TextTable)


# A track's dimensions are in no schema before v60: each field with an id, and the field for the text itself.
_DIMENSIONS, _DIMENSION_STRINGS, _DIMENSION_TEXT_FIELDS = 21, 52, {7: 1, 5: 3, 6: 4}
# These two are extensions, which the schema does not list.
COMPUTE_KERNELS, COMPUTE_ARG_NAMES = 1000, 1001
KNOWN_TABLES = sorted(
    {*pb.InternedData.DESCRIPTOR.fields_by_number, _DIMENSION_STRINGS, COMPUTE_KERNELS, COMPUTE_ARG_NAMES}
)


class Copies:
    """Counts the interned bytes that are handed out for one chunk, since a short id can ask for many."""

    def __init__(self) -> None:
        self.size = 0

    def of(self, copied: bytes) -> bytes:
        self.size += len(copied)
        arguments.check_copies(self.size)
        return copied


class Interned:
    def __init__(self, copies: Copies) -> None:
        self._copies = copies
        self.tables: defaultdict[int, dict[int, bytes]] = defaultdict(dict)
        self._sent: dict[int, int] = {}
        self._portable: dict[tuple[int, int], tuple[int, dict[bytes, None]]] = {}

    def raw_text(self, table: TextTable, iid: int) -> bytes:
        entries = self.tables[table]
        found = entries.get(iid) or entries.get(wire.signed(iid))
        if found is None:
            return b"unknown(%d)" % (iid % 2**64)
        return self._copies.of(found)

    def text(self, table: TextTable, iid: int) -> str:
        return text(self.raw_text(table, iid))

    def message(self, table: int, iid: int, message_type: Any) -> Any:
        """An entry of a table that is no `TextTable`. It is empty if there is none."""
        raw = self.tables.get(table, {}).get(wire.signed(iid), b"")
        return parse(message_type, self._copies.of(raw)) or message_type()

    def categories(self, fields: bytes) -> str:
        event = parse(pb.TrackEvent, fields) or pb.TrackEvent()
        interned = [self.text(TextTable.EVENT_CATEGORIES, iid) for iid in event.category_iids]
        return ",".join([*interned, *map(text, event.categories)])

    def standalone_descriptor(self, descriptor: bytes) -> bytes:
        """A track's descriptor with texts in place of ids, since it is written on another sequence."""
        if _DIMENSION_STRINGS not in self.tables:
            return descriptor
        parts = []
        for tag, size, start, end in wire.fields_of(descriptor, 0, len(descriptor)) or ():
            if tag == _DIMENSIONS << 3 | wire.DELIMITED:
                parts.append(wire.message_field(_DIMENSIONS, self._dimension(descriptor[end - size : end])))
            else:
                parts.append(descriptor[start:end])
        return b"".join(parts) or descriptor

    def _dimension(self, dimension: bytes) -> bytes:
        parts = []
        for tag, iid, start, end in wire.fields_of(dimension, 0, len(dimension)) or ():
            if tag & 7 == wire.VARINT and (field := _DIMENSION_TEXT_FIELDS.get(tag >> 3)):
                entry = parse(
                    pb.InternedString, self._copies.of(self.tables[_DIMENSION_STRINGS].get(iid, b""))
                )
                parts.append(
                    wire.message_field(field, entry.str if entry and entry.iid else b"unknown(%d)" % iid)
                )
            else:
                parts.append(dimension[start:end])
        return b"".join(parts)

    def take_unsent(self, with_texts: bool) -> bytes:
        """The entries that are new since the last call, as `InternedData`.

        The texts are mostly those of track events, which a selection may leave out.
        """
        fields = []
        for table, entries in self.tables.items():
            if table in _TEXT_TABLES and not with_texts:
                continue
            for iid, value in islice(reversed(entries.items()), len(entries) - self._sent.get(table, 0)):
                if table in _TEXT_TABLES:
                    value = wire.number_field(schema.INTERNED_ID, iid) + wire.message_field(
                        schema.INTERNED_TEXT, value
                    )
                fields.append(wire.message_field(table, value))
            self._sent[table] = len(entries)
        return b"".join(reversed(fields))

    def portable(self, event_fields: bytes) -> bytes:
        """Fields of an event, fit for any sequence: what they refer to comes along, under a hash."""
        event = parse(pb.TrackEvent, event_fields) if event_fields else None
        if event is None:
            return b""
        attached = b"".join(map(self._copies.of, self._renumber(event)))
        own: bytes = event.SerializeToString()
        return own + wire.message_field(schema.ATTACHED_INTERNED_DATA, attached) if attached else own

    def _renumber(self, message: Any) -> dict[bytes, None]:
        needed: dict[bytes, None] = {}
        for field, value in message.ListFields():
            if field.message_type:
                for part in [value] if hasattr(value, "ListFields") else value:
                    needed |= self._renumber(part)
            elif table := _REFERENCES.get(field.name):
                found = [self._entry(table, iid) for iid in ([value] if isinstance(value, int) else value)]
                if isinstance(value, int):
                    setattr(message, field.name, found[0][0])
                else:
                    value[:] = [iid for iid, _ in found]
                needed |= {entry: None for _, entries in found for entry in entries}
        return needed

    def _entry(self, table: int, iid: int) -> tuple[int, dict[bytes, None]]:
        """An entry's new id, and the fields of `InternedData` that define it and all that it refers to."""
        if (table, iid) not in self._portable:
            self._portable[table, iid] = iid, {}
            raw = self.tables[table].get(wire.signed(iid))
            data = parse(pb.InternedData, wire.message_field(table, raw) if raw else b"") or pb.InternedData()
            for _, (entry,) in data.ListFields():
                needed = self._renumber(entry)
                entry.iid = 0
                digest = blake2b(entry.SerializeToString(), digest_size=7).digest()
                entry.iid = int.from_bytes(digest, "little") + 1
                self._portable[table, iid] = entry.iid, needed | {data.SerializeToString(): None}
        return self._portable[table, iid]


def texts(
    inline: pa.BinaryArray, rows: Ints, iids: Ints, table: TextTable, interned: Coded[Interned]
) -> pa.DictionaryArray:
    """Each row's text: the inline one, but for `rows`, which give an id in their sequence's table."""
    written, by_id = dictionary_encoded(inline), Coded.from_columns(interned.take(rows), iids)
    codes = arrays.to_numpy(written.indices).copy()
    codes[rows] = by_id.indices + len(written.dictionary)
    found = arrays.binaries([tables.raw_text(table, iid) for tables, iid in by_id.values])
    return arrays.coded(codes, pa.concat_arrays([written.dictionary, found]))
