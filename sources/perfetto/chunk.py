"""A block of packets as columns. Nothing here depends on earlier packets, so any core can do it."""

from hashlib import blake2b

import numpy as np
import pyarrow.compute as pc

from tracemerge.timeline import arrays
from tracemerge.timeline.arrays import Ints, Mask
from tracemerge.timeline.coded import dictionary_encoded
from tracemerge.timeline.wire import decoding
from tracemerge.timeline.wire import perfetto_schema as schema
from tracemerge.timeline.wire.decoding import Fields, Spans
from tracemerge.timeline.wire.perfetto_schema import Event, Legacy, Packet, TextTable
from tracemerge.timeline.wire.wire import DELIMITED, FIXED64, VARINT

from .framing import Block
from .protos import parse, pb

# An extension of a track event, which is not in the schema: the ids of the GPU stages that the event
# launched, and of those that it waited for.
GPU_CORRELATION, _LAUNCHED, _AWAITED = 3000, 1, 2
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
_MODELLED_FIELDS = (
    Event.TYPE,
    Event.NAME,
    Event.NAME_IID,
    Event.TRACK_UUID,
    Event.DEBUG_ANNOTATIONS,
    Event.LEGACY_EVENT,
    Event.COUNTER_VALUE,
    Event.DOUBLE_COUNTER_VALUE,
    *_CATEGORY_FIELDS,
    *_RARE_NUMBERS,
)


class Chunk:
    def __init__(self, block: Block) -> None:
        spans, is_spoiled = block.packets, _has_hole(block.packets)
        fields = decoding.scan(Spans(spans.data, spans.start, np.where(is_spoiled, spans.start, spans.end)))
        fields.broken[is_spoiled] = True
        self.place, self.damage = f"after byte {block.offset:,}", block.damage
        self.packets = Packets(spans, fields)
        self.interned = InternedEntries(fields)
        self.events = RawEvents(*fields.last_message(Packet.TRACK_EVENT))
        self.descriptor_packet, descriptors = fields.last_message(Packet.TRACK_DESCRIPTOR)
        self.descriptors = descriptors.array()
        of_threads = decoding.scan(descriptors).messages(pb.TrackDescriptor.THREAD_FIELD_NUMBER)[0]
        self.packets.has_settings[self.descriptor_packet[of_threads]] = True


class Packets:
    def __init__(self, spans: Spans, fields: Fields) -> None:
        self.spans, self.broken, self.kind = spans, fields.broken, kinds(fields)
        self.machine = fields.number(Packet.MACHINE_ID) & 0xFFFFFFFF
        self.sequence = self.machine << 32 | fields.number(Packet.SEQUENCE_ID) & 0xFFFFFFFF
        self.writer = fields.number(Packet.TRUSTED_PID) & 0x7FFFFFFF
        self.timestamp, self.timed = fields.optional(Packet.TIMESTAMP)
        self.clock = fields.number(Packet.TIMESTAMP_CLOCK_ID) & 0xFFFFFFFF
        flags = fields.number(Packet.SEQUENCE_FLAGS)
        self.cleared = (flags & schema.STATE_CLEARED | fields.number(Packet.INCREMENTAL_STATE_CLEARED)) != 0
        self.needs_state = flags & schema.NEEDS_STATE != 0
        self.dropped = fields.number(Packet.PREVIOUS_PACKET_DROPPED) != 0
        # Settings hold for the rest of a sequence: its defaults, its clocks and its thread.
        settings = Packet.TRACE_PACKET_DEFAULTS, Packet.CLOCK_SNAPSHOT, Packet.THREAD_DESCRIPTOR
        self.has_settings = fields.owners_of(fields.among(settings))
        # These mean something only in our own output.
        self.role = fields.number(schema.ROLE_FIELD)
        self.fact_packet, self.facts = fields.repeated(schema.FACT_FIELD)


class InternedEntries:
    """A `value` is the text of an entry of a `TextTable`, and the whole entry of any other."""

    def __init__(self, packet_fields: Fields) -> None:
        packet, messages = packet_fields.messages(Packet.INTERNED_DATA)
        tables = decoding.scan(messages)
        at = tables.in_file_order(tables.tag & 7 == DELIMITED)
        whole, is_text = tables.contents(at), tables.among(TextTable)[at]
        entries = decoding.scan(whole)
        self.packet, self.table = packet[tables.owner[at]], tables.tag[at] >> 3
        values = pc.if_else(arrays.to_arrow(is_text), entries.text(schema.INTERNED_TEXT), whole.array())
        self.value: list[bytes] = values.to_pylist()
        self.iid, has_iid = entries.optional(schema.INTERNED_ID)
        # An entry of a table that we do not know may have no id, and must not be taken for a repeat.
        for row in np.flatnonzero(~has_iid & ~is_text).tolist():
            self.iid[row] = int.from_bytes(blake2b(self.value[row], digest_size=8).digest(), signed=True)


class RawEvents:
    """Track events, with their interned ids, defaults and deltas not yet resolved."""

    def __init__(self, packet: Ints, messages: Spans) -> None:
        fields = decoding.scan(messages)
        self.packet, self.broken, self.type = packet, fields.broken, fields.number(Event.TYPE)
        self.track, self.has_track = fields.optional(Event.TRACK_UUID)
        self.legacy_owner, legacy_events = fields.last_message(Event.LEGACY_EVENT)
        self.legacy = decoding.scan(Spans.of(legacy_events.array()))

        legacy_iid = np.zeros(len(packet), np.int64)
        legacy_iid[self.legacy_owner] = self.legacy.number(Legacy.NAME_IID)
        self.name_iid = np.where(own := fields.number(Event.NAME_IID), own, legacy_iid)
        self.name = fields.text(Event.NAME)
        self.has_name = (self.name_iid != 0) | fields.owners_of(fields.where(Event.NAME, DELIMITED))
        self.category_fields = dictionary_encoded(fields.joined(fields.among(_CATEGORY_FIELDS)))

        whole, is_whole = fields.optional(Event.COUNTER_VALUE)
        bits, is_double = fields.optional(Event.DOUBLE_COUNTER_VALUE, FIXED64)
        self.value, self.has_value = np.where(is_whole, whole, bits.view(np.float64)), is_whole | is_double
        self.is_log_message = fields.owners_of(fields.where(Event.LOG_MESSAGE, DELIMITED))
        self.annotation_owner, annotations = fields.messages(Event.DEBUG_ANNOTATIONS)
        self.annotations = dictionary_encoded(annotations.array())
        # For each field that most events lack: the event and the value of each occurrence.
        self.numbers = {int(field): fields.repeated(field, type_) for field, type_ in _RARE_NUMBERS.items()}
        owners, correlations = fields.messages(GPU_CORRELATION)
        lists = map(decoding.scan(correlations).repeated, (_LAUNCHED, _AWAITED))
        self.launched, self.awaited = ((owners[at], ids) for at, ids in lists)

        # The fields that we do not model: those that refer to interned data, and all others.
        self.referring = dictionary_encoded(fields.joined(fields.among(schema.REFERRING_FIELDS)))
        self.others = fields.joined(~fields.among([*_MODELLED_FIELDS, *schema.REFERRING_FIELDS]))


def _has_hole(packets: Spans) -> Mask:
    """The packets that a hole of zeros has broken. Other damage is noticed only when its field is read."""
    is_zero = packets.data[: packets.end[-1] // 8 * 8].view(np.uint64) == 0
    places = 8 * np.flatnonzero(is_zero[:-1] & is_zero[1:])
    has_hole = np.zeros(len(packets), bool)
    for row in np.unique(np.searchsorted(packets.end, places, side="right")).tolist():
        has_hole[row] = parse(pb.TracePacket, packets.bytes_at(row)) is None
    return has_hole


def kinds(fields: Fields) -> Ints:
    """For each packet, the number of the field that holds its content, or 0."""
    kind, at = np.zeros(len(fields.broken), np.int64), np.flatnonzero(~fields.among(schema.ENVELOPE_FIELDS))
    kind[fields.owner[at]] = fields.tag[at] >> 3
    # A field that a newer producer adds to the envelope must not hide the content.
    for number in (Packet.FTRACE_EVENTS, Packet.TRACK_DESCRIPTOR, Packet.CLOCK_SNAPSHOT, Packet.TRACK_EVENT):
        kind[fields.owner[fields.where(number, DELIMITED)]] = number
    return kind
