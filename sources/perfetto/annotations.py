"""Debug annotations as arguments. Each distinct one is decoded once; lists and dicts in `nested`."""

import numpy as np
import pyarrow as pa

from tracemerge.timeline import Coded, arrays
from tracemerge.timeline.arrays import Ints, to_arrow, to_numpy
from tracemerge.timeline.coded import distinct
from tracemerge.timeline.model import arguments
from tracemerge.timeline.model.arguments import Type
from tracemerge.timeline.wire import decoding, encoding, wire
from tracemerge.timeline.wire.decoding import Fields, Spans
from tracemerge.timeline.wire.perfetto_schema import NUMBER_FIELDS, Annotation, TextTable

from . import interning
from .chunk import RawEvents
from .interning import Interned
from .nested import NestedValues
from .protos import text

_SCALAR_FIELDS = set(Annotation) - {Annotation.DICT_ENTRIES, Annotation.ARRAY_VALUES}


def resolve(
    events: RawEvents, interned: Coded[Interned], nested_values: NestedValues
) -> tuple[pa.ListArray, pa.BinaryArray]:
    """The arguments of each event, and as fields of the event those annotations that cannot be arguments."""
    owners, count = events.annotation_owner, len(events.packet)
    if not len(owners):
        return arguments.no_arguments(count), arrays.empty_binaries(count)
    raw_codes, generations = to_numpy(events.annotations.indices), interned.indices[owners]
    firsts, codes = distinct(generations, raw_codes)
    spans = Spans.of(events.annotations.dictionary.take(to_arrow(raw_codes[firsts])))
    fields, tables = decoding.scan(spans), Coded(interned.values, generations[firsts])
    kinds, numbers, texts = _scalars(fields, tables)
    nested_rows = np.flatnonzero(fields.owners_of(~fields.among(_SCALAR_FIELDS)) & (kinds == Type.NULL))
    nested_tables = tables.take(nested_rows).to_list()
    nested = nested_values.decode(zip(spans[nested_rows].array().to_pylist(), nested_tables, strict=True))
    kinds[nested_rows], numbers[nested_rows] = [v.kind for v in nested], [v.number for v in nested]
    packed = arrays.binaries([value.text for value in nested])
    texts = encoding.join(texts, encoding.by_owner(packed, nested_rows, len(spans))).array()
    table = arguments.entries(_keys(fields, tables), kinds, numbers, texts)
    kept = kinds[codes] != Type.NULL
    offsets = arrays.offsets_of(np.bincount(owners[kept], minlength=count))
    opaque = encoding.by_owner(arrays.binaries([value.carried for value in nested]), nested_rows, len(spans))
    carried = encoding.by_owner(arguments.copies(opaque, codes[~kept]), owners[~kept], count)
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
