"""A block of packets as columns. Nothing here depends on earlier packets, so any core can do it."""

from collections.abc import Mapping
from hashlib import blake2b

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from attrs import frozen

from tracemerge.timeline import arrays
from tracemerge.timeline.arrays import Floats, Ints, Mask
from tracemerge.timeline.coded import dictionary_encoded
from tracemerge.timeline.wire import decoding
from tracemerge.timeline.wire import perfetto_schema as schema
from tracemerge.timeline.wire.decoding import Fields, Spans
from tracemerge.timeline.wire.perfetto_schema import Event, Legacy, Packet, TextTable
from tracemerge.timeline.wire.wire import DELIMITED, FIXED64, VARINT

from .framing import Block
from .protos import parse, pb

_CATEGORY_FIELDS = [Event.CATEGORY_IIDS, Event.CATEGORIES]
_RARE_NUMBERS = {
    Event.TIMESTAMP_DELTA_US: VARINT,
    Event.TIMESTAMP_ABSOLUTE_US: VARINT,
    Event.THREAD_TIME_DELTA_US: VARINT,
    Event.THREAD_TIME_ABSOLUTE_US: VARINT,
    Event.THREAD_INSTRUCTION_COUNT_DELTA: VARINT,
    Event.THREAD_INSTRUCTION_COUNT_ABSOLUTE: VARINT,
    Event.EXTRA_COUNTER_VALUES: VARINT,
    Event.EXTRA_COUNTER_TRACK_UUIDS: VARINT,
    Event.EXTRA_DOUBLE_COUNTER_VALUES: FIXED64,
    Event.EXTRA_DOUBLE_COUNTER_TRACK_UUIDS: VARINT,
    Event.FLOW_IDS: FIXED64,
    Event.FLOW_IDS_OLD: VARINT,
    Event.TERMINATING_FLOW_IDS: FIXED64,
    Event.TERMINATING_FLOW_IDS_OLD: VARINT,
}


@frozen(eq=False)
class Packets:
    spans: Spans
    broken: Mask
    kind: Ints
    """The number of the field that holds the packet's content, or 0."""
    machine: Ints
    sequence: Ints
    """With the machine in its upper half."""
    timestamp: Ints
    timed: Mask
    clock: Ints
    cleared: Mask
    needs_state: Mask
    dropped: Mask
    has_settings: Mask
    """It says something that holds for the rest of its sequence: defaults, clocks or a thread."""
    role: Ints
    facts: tuple[Ints, Ints]
    """The packet and the value of each. These two mean something only in our own output."""


@frozen(eq=False)
class InternedEntries:
    packet: Ints
    table: Ints
    iid: Ints
    value: list[bytes]
    """The text of an entry of a `TextTable`, and the whole entry of any other."""


@frozen(eq=False)
class RawEvents:
    """Track events, with their interned ids, defaults and deltas not yet resolved."""

    packet: Ints
    broken: Mask
    type: Ints
    name_iid: Ints
    name: pa.BinaryArray
    has_name: Mask
    category: pa.DictionaryArray
    """The fields that give the categories."""
    track: Ints
    has_track: Mask
    value: Floats
    has_value: Mask
    is_log_message: Mask
    annotation_owner: Ints
    annotations: pa.DictionaryArray
    numbers: Mapping[Event, tuple[Ints, Ints]]
    """The event and the value of each occurrence of a field that most events lack."""
    legacy_owner: Ints
    legacy: Fields
    referring: pa.DictionaryArray
    """Fields that we do not model and that refer to interned data."""
    others: pa.BinaryArray
    """All other fields that we do not model."""


@frozen(eq=False)
class Chunk:
    offset: int
    damage: int
    packets: Packets
    interned: InternedEntries
    descriptor_packet: Ints
    descriptors: pa.BinaryArray
    events: RawEvents

    @property
    def place(self) -> str:
        return f"after byte {self.offset:,}"


def decode(block: Block) -> Chunk:
    spans, is_spoiled = block.packets, _has_hole(block.packets)
    fields = decoding.scan(Spans(spans.data, spans.start, np.where(is_spoiled, spans.start, spans.end)))
    fields.broken[is_spoiled] = True
    described, descriptors = fields.last_message(Packet.TRACK_DESCRIPTOR)
    has_settings = fields.owners_of(
        fields.among([Packet.TRACE_PACKET_DEFAULTS, Packet.CLOCK_SNAPSHOT, Packet.THREAD_DESCRIPTOR])
    )
    of_threads = decoding.scan(descriptors).messages(pb.TrackDescriptor.THREAD_FIELD_NUMBER)[0]
    has_settings[described[of_threads]] = True
    packets = _packets(block.packets, fields, has_settings)
    events = _events(*fields.last_message(Packet.TRACK_EVENT))
    interned = _interned(fields)
    return Chunk(block.offset, block.damage, packets, interned, described, descriptors.array(), events)


def _has_hole(packets: Spans) -> Mask:
    """The packets that a hole of zeros has broken. Other damage is noticed only when its field is read."""
    is_zero = packets.data[: packets.end[-1] // 8 * 8].view(np.uint64) == 0
    places = 8 * np.flatnonzero(is_zero[:-1] & is_zero[1:])
    has_hole = np.zeros(len(packets), bool)
    for row in np.unique(np.searchsorted(packets.end, places, side="right")).tolist():
        has_hole[row] = parse(pb.TracePacket, packets.bytes_at(row)) is None
    return has_hole


def kinds(fields: Fields) -> Ints:
    kind, at = np.zeros(len(fields.broken), np.int64), np.flatnonzero(~fields.among(schema.ENVELOPE_FIELDS))
    kind[fields.owner[at]] = fields.tag[at] >> 3
    # A field that a newer producer adds to the envelope must not hide the content.
    for number in (Packet.FTRACE_EVENTS, Packet.TRACK_DESCRIPTOR, Packet.CLOCK_SNAPSHOT, Packet.TRACK_EVENT):
        kind[fields.owner[fields.where(number, DELIMITED)]] = number
    return kind


def _packets(spans: Spans, fields: Fields, has_settings: Mask) -> Packets:
    flags, machine = fields.number(Packet.SEQUENCE_FLAGS), fields.number(Packet.MACHINE_ID) & 0xFFFFFFFF
    timestamp, timed = fields.optional(Packet.TIMESTAMP)
    return Packets(
        spans,
        fields.broken,
        kinds(fields),
        machine,
        sequence=machine << 32 | fields.number(Packet.SEQUENCE_ID) & 0xFFFFFFFF,
        timestamp=timestamp,
        timed=timed,
        clock=fields.number(Packet.TIMESTAMP_CLOCK_ID) & 0xFFFFFFFF,
        cleared=(flags & schema.STATE_CLEARED | fields.number(Packet.INCREMENTAL_STATE_CLEARED)) != 0,
        needs_state=flags & schema.NEEDS_STATE != 0,
        dropped=fields.number(Packet.PREVIOUS_PACKET_DROPPED) != 0,
        has_settings=has_settings,
        role=fields.number(schema.ROLE_FIELD),
        facts=fields.repeated(schema.FACT_FIELD),
    )


def _interned(packet_fields: Fields) -> InternedEntries:
    packet, messages = packet_fields.messages(Packet.INTERNED_DATA)
    tables = decoding.scan(messages)
    at = tables.in_file_order(tables.tag & 7 == DELIMITED)
    whole = tables.contents(at)
    entries = decoding.scan(whole)
    is_text = arrays.to_arrow(tables.among(TextTable)[at])
    values = pc.if_else(is_text, entries.text(schema.INTERNED_TEXT), whole.array()).to_pylist()
    iids, has_iid = entries.optional(schema.INTERNED_ID)
    # An entry of a table that we do not know may have no id, and must not be taken for a repeat of another.
    for row in np.flatnonzero(~has_iid & ~tables.among(TextTable)[at]).tolist():
        iids[row] = int.from_bytes(blake2b(values[row], digest_size=8).digest(), signed=True)
    return InternedEntries(packet[tables.owner[at]], tables.tag[at] >> 3, iids, values)


def _events(packet: Ints, messages: Spans) -> RawEvents:
    fields = decoding.scan(messages)
    legacy_owner, legacy_events = fields.last_message(Event.LEGACY_EVENT)
    legacy = decoding.scan(Spans.of(legacy_events.array()))
    name_iid = np.zeros(len(packet), np.int64)
    name_iid[legacy_owner] = legacy.number(Legacy.NAME_IID)
    name_iid = np.where(own := fields.number(Event.NAME_IID), own, name_iid)
    whole, is_whole = fields.optional(Event.COUNTER_VALUE)
    bits, is_double = fields.optional(Event.DOUBLE_COUNTER_VALUE, FIXED64)
    annotation_owner, annotations = fields.messages(Event.DEBUG_ANNOTATIONS)
    track, has_track = fields.optional(Event.TRACK_UUID)
    return RawEvents(
        packet,
        fields.broken,
        type=fields.number(Event.TYPE),
        name_iid=name_iid,
        name=fields.text(Event.NAME),
        has_name=(name_iid != 0) | fields.owners_of(fields.where(Event.NAME, DELIMITED)),
        category=dictionary_encoded(fields.joined(fields.among(_CATEGORY_FIELDS))),
        track=track,
        has_track=has_track,
        value=np.where(is_whole, whole, bits.view(np.float64)),
        has_value=is_whole | is_double,
        is_log_message=fields.owners_of(fields.where(schema.LOG_MESSAGE, DELIMITED)),
        annotation_owner=annotation_owner,
        annotations=dictionary_encoded(annotations.array()),
        numbers={field: fields.repeated(field, wire_type) for field, wire_type in _RARE_NUMBERS.items()},
        legacy_owner=legacy_owner,
        legacy=legacy,
        referring=dictionary_encoded(fields.joined(fields.among(schema.REFERRING_FIELDS))),
        others=fields.joined(~fields.among([*Event, *schema.REFERRING_FIELDS])),
    )
