"""Decodes XLA's stats, which are named values, into arguments."""

import zlib

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tracemerge.timeline import Coded, arrays
from tracemerge.timeline.arrays import Ints, Mask
from tracemerge.timeline.model import arguments
from tracemerge.timeline.model.arguments import Type
from tracemerge.timeline.wire import decoding
from tracemerge.timeline.wire.decoding import Fields, Spans
from tracemerge.timeline.wire.wire import FIXED64, VARINT
from tracemerge.timeline.wording import UNKNOWN

from ..common.input import valid_utf8
from .schema import Stat

_NUMBERS = (
    (Stat.DOUBLE, FIXED64, Type.DOUBLE),
    (Stat.UINT64, VARINT, Type.UNSIGNED),
    (Stat.INT64, VARINT, Type.INT),
)
_LONGEST_UNZIPPED = 2**16
_HOLE = bytes(32)


class Index:
    """Finds rows by their ids. An unknown id gets the row after the last."""

    def __init__(self, ids: Ints) -> None:
        self._order = np.append(np.argsort(ids, kind="stable"), len(ids))
        self._sorted = ids[self._order[:-1]]

    def rows(self, ids: Ints) -> Ints:
        positions, is_known = arrays.find(self._sorted, ids)
        return self._order[np.where(is_known, positions, -1)]


class Stats:
    """A plane's names for its stats. They also stand for the texts that many stats have as their value."""

    def __init__(self, ids: Ints, names: pa.BinaryArray, is_damaged: bool) -> None:
        self.is_damaged = is_damaged
        """Whether the plane has shown any damage so far."""
        self._may_lack_names = is_damaged
        self._index = Index(ids)
        self._names = pa.concat_arrays([self.whole_texts(names), arrays.binaries([UNKNOWN.encode()])])

    def note_damage(self, is_broken: Mask) -> None:
        if is_broken.any():
            self.is_damaged = True

    def whole_texts(self, texts: pa.BinaryArray) -> pa.BinaryArray:
        """As valid UTF-8. A hole that lies within one long text breaks no field, and shows only here."""
        data = arrays.binary_parts(texts)[1]
        if data.min(initial=1) > 0 and data.max(initial=0) < 0x80:
            return texts
        listed = texts.to_pylist()
        self.note_damage(np.array([_HOLE in text for text in listed]))
        return arrays.binaries([UNKNOWN.encode() if _HOLE in text else valid_utf8(text) for text in listed])

    def of_messages(self, messages: Fields, number: int) -> pa.ListArray:
        """The arguments of each message, from its field with this number."""
        owners, stats = messages.messages(number)
        return self.grouped(stats.array(), np.bincount(owners, minlength=len(messages.broken)))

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
        references, is_reference = stats.optional(Stat.REFERENCE)
        (plain, strings), (opaque, blobs), (zipped, packed) = map(
            stats.last_message, (Stat.STRING, Stat.BYTES, Stat.GZIPPED_STRING)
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
        keys = self._named(stats.number(Stat.METADATA_ID)).view(pa.string())
        return arguments.entries(keys, kinds, numbers, texts)

    def _named(self, ids: Ints) -> pa.BinaryArray:
        return self._names.take(arrays.to_arrow(self._index.rows(ids)))


def _unzipped(packed: bytes) -> bytes:
    unzip = zlib.decompressobj(wbits=32 + 15)
    try:
        text = valid_utf8(unzip.decompress(packed, _LONGEST_UNZIPPED))
    except zlib.error:
        return b"(%d bytes)" % len(packed)
    return text if unzip.eof else text + b" (cut)"


def integers(args: pa.ListArray, key: str) -> tuple[Ints, Mask]:
    """The 64 bits of each event's stat, whether it is signed or not; and which events have it."""
    rows, entries = arguments.lookup(args, key)
    values, is_stated = np.zeros(len(args), np.int64), np.zeros(len(args), bool)
    values[rows] = arrays.to_numpy(entries.field("number"))
    is_stated[rows] = np.isin(arrays.to_numpy(entries.field("type")), (Type.INT, Type.UNSIGNED))
    return values, is_stated


def texts(args: pa.ListArray, key: str) -> Coded[str]:
    """Each event's stat, or an empty text."""
    rows, entries = arguments.lookup(args, key)
    column = arrays.substituted(arrays.empty_binaries(len(args)), rows, entries.field("text"))
    return Coded.from_arrow(column.view(pa.string()))
