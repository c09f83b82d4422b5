"""Decodes a plane, which is one device or the host. It holds lines, and a line holds events.

Stats are named values, which become arguments. Events and stats have ids in place of names, and the plane's
tables of metadata give the names.
"""

import zlib
from collections import defaultdict
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from attrs import frozen

from tracemerge.timeline import Coded, arrays
from tracemerge.timeline.arrays import Ints, Mask
from tracemerge.timeline.errors import LimitError
from tracemerge.timeline.model import arguments
from tracemerge.timeline.model.arguments import Type
from tracemerge.timeline.wire import decoding, wire
from tracemerge.timeline.wire.decoding import Fields, Spans
from tracemerge.timeline.wire.wire import FIXED64, VARINT
from tracemerge.timeline.wording import UNKNOWN

from ..common import limits
from ..common.input import valid_utf8
from .walking import Field, Walker


# The field numbers of XLA's messages.
class _PlaneField:
    NAME, LINES, EVENT_METADATA, STAT_METADATA, STATS = 2, 3, 4, 5, 6


class _LineField:
    ID, NAME, TIMESTAMP_NS, EVENTS, DISPLAY_NAME = 1, 2, 3, 4, 11


class _EventField:
    METADATA_ID, OFFSET_PS, DURATION_PS, STATS, OCCURRENCES = 1, 2, 3, 4, 5


class _StatField:
    METADATA_ID, DOUBLE, UINT64, INT64, STRING, BYTES, REFERENCE, GZIPPED_STRING = 1, 2, 3, 4, 5, 6, 7, 8


class _MetadataField:
    """Of events and of stats. The latter have only a name."""

    NAME, DISPLAY_NAME, STATS = 2, 4, 5


_MAP_KEY, _MAP_VALUE = 1, 2
_TABLES = (_PlaneField.EVENT_METADATA, _PlaneField.STAT_METADATA, _PlaneField.STATS)
_NUMBERS = (
    (_StatField.DOUBLE, FIXED64, Type.DOUBLE),
    (_StatField.UINT64, VARINT, Type.UNSIGNED),
    (_StatField.INT64, VARINT, Type.INT),
)
_LONGEST_UNZIPPED = 2**16
_HOLE = bytes(32)


def _rows_of(wanted: Ints, ids: Ints) -> Ints:
    """The row of each wanted id. An unknown one gets the row after the last."""
    return arrays.to_numpy(pc.index_in(arrays.to_arrow(wanted), arrays.to_arrow(ids)).fill_null(len(ids)))


class Stats:
    """Decodes a plane's stats. A stat refers to its name by an id, and often to its value too."""

    def __init__(self, ids: Ints, names: pa.BinaryArray, is_damaged: bool) -> None:
        self.is_damaged = is_damaged
        """Whether the plane has shown any damage so far."""
        self._may_lack_names = is_damaged
        self._ids = ids
        self._names = pa.concat_arrays([self.whole_texts(names), arrays.binaries([UNKNOWN.encode()])])

    def note_damage(self, is_broken: Mask) -> None:
        if is_broken.any():
            self.is_damaged = True

    def whole_texts(self, texts: pa.BinaryArray) -> pa.BinaryArray:
        """The texts as valid UTF-8. A hole within one long text breaks no field, so it is noticed here."""
        data = arrays.binary_parts(texts)[1]
        if data.min(initial=1) > 0 and data.max(initial=0) < 0x80:
            return texts
        listed = texts.to_pylist()
        self.note_damage(np.array([_HOLE in text for text in listed]))
        return arrays.binaries([UNKNOWN.encode() if _HOLE in text else valid_utf8(text) for text in listed])

    def grouped(self, stats: pa.BinaryArray, counts: Ints) -> pa.ListArray:
        # Most stats repeat byte for byte, and each is decoded once.
        distinct = pc.dictionary_encode(stats)
        fields, codes = decoding.scan(Spans.of(distinct.dictionary)), arrays.to_numpy(distinct.indices)
        self.note_damage(fields.broken)
        entries, offsets = self._entries(fields), arrays.offsets_of(counts)
        # A value means nothing without its name.
        is_named = ~fields.broken
        if self._may_lack_names:
            is_named &= ~Coded.from_arrow(entries.field("key")).among(["", UNKNOWN])
        if not is_named.all():
            offsets, codes = arrays.offsets_of(is_named[codes])[offsets], codes[is_named[codes]]
        return arrays.lists(offsets, arrays.coded(codes, entries))

    def _entries(self, stats: Fields) -> pa.StructArray:
        kinds, numbers = np.full(len(stats.broken), Type.NULL), np.zeros(len(stats.broken), np.int64)
        for field, wire_type, kind in _NUMBERS:
            values, is_present = stats.optional(field, wire_type)
            kinds[is_present], numbers[is_present] = kind, values[is_present]
        references, is_reference = stats.optional(_StatField.REFERENCE)
        (plain, strings), (opaque, blobs), (zipped, packed) = map(
            stats.last_message, (_StatField.STRING, _StatField.BYTES, _StatField.GZIPPED_STRING)
        )
        texts = arrays.empty_binaries(len(kinds))
        for rows, own in (
            (plain, self.whole_texts(strings.array())),
            (np.flatnonzero(is_reference), self._named(references[is_reference])),
            # These are messages of XLA's own, up to whole programs.
            (opaque, arrays.binaries([b"(%d bytes)" % size for size in (blobs.end - blobs.start).tolist()])),
            (zipped, arrays.binaries([_unzipped(packed.bytes_at(row)) for row in range(len(packed))])),
        ):
            kinds[rows], texts = Type.STRING, arrays.substituted(texts, rows, own)
        keys = self._named(stats.number(_StatField.METADATA_ID)).view(pa.string())
        return arguments.entries(keys, kinds, numbers, texts)

    def _named(self, ids: Ints) -> pa.BinaryArray:
        return self._names.take(arrays.to_arrow(_rows_of(ids, self._ids)))


def _unzipped(packed: bytes) -> bytes:
    unzip = zlib.decompressobj(wbits=32 + 15)
    try:
        text = valid_utf8(unzip.decompress(packed, _LONGEST_UNZIPPED))
    except zlib.error:
        return b"(%d bytes)" % len(packed)
    return text if unzip.eof else text + b" (cut)"


@frozen
class Line:
    """A thread, a stream or another timeline."""

    field: Field
    id: int
    name: str
    timestamp_ns: int

    @classmethod
    def read(cls, walker: Walker, message: Field) -> "Line | None":
        """None if it has no events. Its name for display comes after them."""
        numbers, names, has_events = {}, {}, False
        for field in walker.with_runs(message, [_LineField.EVENTS]):
            if isinstance(field, Spans):
                has_events = True
            elif field.wire_type == wire.VARINT:
                numbers[field.number] = field.value
            elif field.holds(_LineField.NAME) or field.holds(_LineField.DISPLAY_NAME):
                names[field.number] = walker.text(field)
        name = names.get(_LineField.DISPLAY_NAME) or names.get(_LineField.NAME, "")
        line = cls(message, numbers.get(_LineField.ID, 0), name, numbers.get(_LineField.TIMESTAMP_NS, 0))
        return line if has_events else None

    def blocks(self, walker: Walker) -> Iterator[Spans]:
        return walker.blocks(self.field, [_LineField.EVENTS])


@frozen(eq=False)
class Plane:
    name: str
    lines: list[Line]
    stats: Stats
    facts: dict[str, Any]
    """The plane's own stats."""
    event_metadata: list[Field]
    """Where it lies in the file. It can be large, so only one plane's is held at a time."""

    @classmethod
    def read(cls, walker: Walker, message: Field) -> "Plane":
        name, lines = "", []
        stretches: defaultdict[int, list[Field]] = defaultdict(list)
        position, breaks = message.start, len(walker.breaks)
        for field in walker.fields(message, _PlaneField.LINES):
            if field.holds(_PlaneField.NAME):
                name = walker.text(field)
            elif field.holds(_PlaneField.LINES) and (line := Line.read(walker, field)):
                lines.append(line)
            elif field.number in _TABLES:
                own = stretches[field.number]
                start = own.pop().start if own and own[-1].end == position else position
                own.append(field._replace(value=field.end - start))
            position = field.end
        ids, named = _map(_messages(walker, stretches[_PlaneField.STAT_METADATA]))
        is_cut = walker.is_cut and message.end == walker.size
        is_damaged = is_cut or len(walker.breaks) > breaks or bool(named.broken.any())
        stats = Stats(ids, named.text(_MetadataField.NAME), is_damaged)
        own_stats = _messages(walker, stretches[_PlaneField.STATS])
        (facts,) = arguments.to_rows(stats.grouped(own_stats, np.array([len(own_stats)])))
        return cls(name, lines, stats, facts, stretches[_PlaneField.EVENT_METADATA])


class Events(NamedTuple):
    """Times are in nanoseconds from the timestamp of their line."""

    name: Coded[str]
    begin: Ints
    end: Ints
    is_instant: Mask
    args: pa.ListArray
    unusable: dict[str, Mask]
    """By the reason."""


class EventDecoder:
    """Events name a row of their plane's metadata, which has their name and the stats common to them."""

    def __init__(self, walker: Walker, plane: Plane) -> None:
        ids, metadata = _map(_messages(walker, plane.event_metadata), blanks=1)
        self._ids, self._stats = ids, plane.stats
        plane.stats.note_damage(metadata.broken)
        names, shown = (
            plane.stats.whole_texts(metadata.text(n)).view(pa.string())
            for n in (_MetadataField.NAME, _MetadataField.DISPLAY_NAME)
        )
        self._names = pc.if_else(pc.equal(shown, ""), names, shown)
        # The name of a TPU op is its whole HLO instruction. JAX's own JSON keeps that under this key too.
        long_names = arguments.only(names, arrays.to_mask(pc.not_equal(names, self._names)))
        common, rows = self._args(metadata, _MetadataField.STATS), np.arange(len(names))
        more = arguments.from_columns({"long_name": long_names}, len(names))
        self._common = arguments.extend(common, rows, more)

    def _args(self, messages: Fields, number: int) -> pa.ListArray:
        """The arguments of each message, from its field with this number."""
        owners, stats = messages.messages(number)
        return self._stats.grouped(stats.array(), np.bincount(owners, minlength=len(messages.broken)))

    def __call__(self, block: Spans) -> Events:
        fields = decoding.scan(block)
        self._stats.note_damage(fields.broken)
        rows = _rows_of(fields.number(_EventField.METADATA_ID), self._ids)
        used = Coded.from_integers(rows)
        names = Coded(self._names.take(arrays.to_arrow(np.array(used.values))).to_pylist(), used.indices)
        args = self._args(fields, _EventField.STATS)
        if len(self._common.values):
            args = arguments.extend(args, np.arange(len(rows)), self._common.take(arrays.to_arrow(rows)))
        offset, duration = fields.number(_EventField.OFFSET_PS), fields.number(_EventField.DURATION_PS)
        is_total = fields.optional(_EventField.OCCURRENCES)[1]
        unusable = {
            "damaged event": fields.broken,
            "total without a time": is_total,
            "ends before it begins": (duration < 0) & ~is_total,
        }
        # These are picoseconds. Rounding the end, and not the duration, keeps each event inside its parent.
        begin, end = (offset + 500) // 1000, (offset + duration + 500) // 1000
        return Events(names.map(lambda name: name or UNKNOWN), begin, end, duration == 0, args, unusable)


def _messages(walker: Walker, stretches: list[Field]) -> pa.BinaryArray:
    if sum(stretch.value for stretch in stretches) > limits.MAX_HEADER_BYTES:
        raise LimitError(f"the names of a plane take over {limits.MAX_HEADER_BYTES >> 20} MiB")
    blocks = [block.array() for stretch in stretches for block in walker.blocks(stretch, _TABLES)]
    return pa.concat_arrays([arrays.empty_binaries(0), *blocks])


def _map(entries: pa.BinaryArray, blanks: int = 0) -> tuple[Ints, Fields]:
    """The keys of a protobuf map, and the fields of its values, followed by `blanks` empty values."""
    fields = decoding.scan(Spans.of(entries))
    values = pa.concat_arrays([fields.text(_MAP_VALUE), arrays.empty_binaries(blanks)])
    members = decoding.scan(Spans.of(values))
    members.broken[: len(entries)] |= fields.broken
    return fields.number(_MAP_KEY), members
