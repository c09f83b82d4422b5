"""JSON text for whole columns. Each distinct value is encoded once."""

import math
from collections.abc import Iterator
from itertools import pairwise
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tracemerge.timeline import Pointer, arrays
from tracemerge.timeline.arrays import Ints
from tracemerge.timeline.model import arguments
from tracemerge.timeline.model.arguments import Type

MAX_PART_BYTES = 16 * 2**20


def parts(batch: pa.RecordBatch) -> Iterator[slice]:
    """Ranges of rows that stay small when each row gets its own copy of the texts that they share."""
    offsets, items = arrays.list_parts(batch["args"])
    ends = arrays.offsets_of(_sizes(items.dictionary.field("text"), items))[offsets[1:]]
    ends += np.cumsum(_sizes(batch["name"].dictionary, batch["name"]))
    starts = np.flatnonzero(arrays.run_starts(ends // MAX_PART_BYTES)).tolist()
    return (slice(start, stop) for start, stop in pairwise([*starts, len(batch)]))


def _sizes(texts: pa.Array, coded: pa.DictionaryArray) -> Ints:
    return np.diff(arrays.binary_parts(texts)[0]).take(arrays.to_numpy(coded.indices))


def concatenate(*pieces: pa.Array | str) -> pa.StringArray:
    return pc.binary_join_element_wise(*pieces, "")


def integers(values: Ints) -> pa.StringArray:
    return arrays.to_arrow(values).cast(pa.string())


def quoted(texts: pa.DictionaryArray) -> pa.StringArray:
    texts = arrays.join_coded([texts])
    values = [text.decode(errors="replace") for text in texts.dictionary.view(pa.binary()).to_pylist()]
    return _encoded(values).take(texts.indices)


def objects(args: pa.ListArray) -> pa.StringArray:
    """Each event's arguments as one object."""
    offsets, items = arrays.list_parts(args)
    items = arrays.join_coded([items])
    keys = quoted(pc.dictionary_encode(items.dictionary.field("key")))
    members = concatenate(keys, ":", _values(items.dictionary)).take(items.indices)
    return concatenate("{", pc.binary_join(arrays.lists(offsets, members), ","), "}")


def _values(entries: pa.StructArray) -> pa.StringArray:
    is_other = pc.not_equal(entries.field("type"), int(Type.INT))
    others = _encoded([_plain(value) for value in arguments.entry_values(entries.filter(is_other))])
    return pc.replace_with_mask(entries.field("number").cast(pa.string()), is_other, others)


def _encoded(values: list[Any]) -> pa.StringArray:
    return arrays.binaries(list(map(msgspec.json.encode, values))).view(pa.string())


def _plain(value: Any) -> Any:
    """The value, with text in place of what JSON has no form for."""
    match value:
        case str() | bool() | None:
            return value
        case Pointer():
            return hex(value)
        case int():
            return int(value)
        case list():
            return list(map(_plain, value))
        case dict():
            return {key: _plain(item) for key, item in value.items()}
    return value if math.isfinite(value) else str(value)
