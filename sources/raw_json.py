"""Columns from JSON values that msgspec left as raw text, so that each distinct one is decoded once."""

import json
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from itertools import chain
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tracemerge.timeline import Coded, arguments, arrays, decimals
from tracemerge.timeline.arguments import Type
from tracemerge.timeline.arrays import Ints, Mask, to_arrow, to_numpy

ABSENT = msgspec.Raw(b"")


def column(raws: Iterable[Any]) -> pa.BinaryArray:
    # No JSON text holds a NUL, so one join and one split move the whole column.
    listed = raws if isinstance(raws, list) else list(raws)
    if not listed:
        return arrays.empty_binaries(0)
    return pc.split_pattern(arrays.binaries([b"\0".join(listed)]), b"\0").values


def decode(raw: bytes) -> Any:
    if not raw:
        return None
    try:
        return msgspec.json.decode(raw)
    except (msgspec.MsgspecError, UnicodeError, RecursionError):
        text = raw.decode(errors="replace")
        try:
            return json.loads(text, strict=False)
        except (ValueError, RecursionError):
            return text


def distinct(raws: pa.BinaryArray) -> Coded[Any]:
    """The decoded values; None for an absent one."""
    coded = pc.dictionary_encode(raws)
    return Coded([decode(raw) for raw in coded.dictionary.to_pylist()], to_numpy(coded.indices))


def texts(raws: pa.BinaryArray) -> Coded[str]:
    values = distinct(raws)
    return Coded(["" if value is None else str(value) for value in values.values], values.indices)


def scaled_integers(raws: pa.BinaryArray, places: int) -> tuple[Ints, Mask]:
    """Exact numbers, quoted or not, times 10^places; and which rows held one."""
    if (arrays.binary_parts(raws)[1] == ord('"')).any():
        raws = pc.replace_substring(raws, b'"', b"")
    return decimals.scaled_integers(raws.view(pa.string()), places)


def argument_column(rows: Sequence[Mapping[str, msgspec.Raw]]) -> pa.ListArray:
    offsets = arrays.offsets_of(np.fromiter(map(len, rows), np.int64, len(rows)))
    if not offsets[-1]:
        return arguments.no_arguments(len(rows))
    keys = _key_column(rows, offsets)
    values = pc.dictionary_encode(column(chain.from_iterable(map(dict.values, rows))))  # type: ignore[arg-type]
    pairs = pc.dictionary_encode(to_arrow(keys.indices.astype(np.int64) << 32 | to_numpy(values.indices)))
    key_codes, value_codes = to_numpy(pairs.dictionary) >> 32, to_numpy(pairs.dictionary) & 0xFFFFFFFF
    kinds, numbers, text = _typed(values.dictionary)
    table = arguments.entries(
        arrays.strings(keys.values).take(to_arrow(key_codes)),
        kinds[value_codes],
        numbers[value_codes],
        text.take(to_arrow(value_codes)),
    )
    return arrays.lists(offsets, arrays.coded(to_numpy(pairs.indices), table))


def _key_column(rows: Sequence[Mapping[str, Any]], offsets: Ints) -> Coded[str]:
    """Events have few different sets of keys, so those sets are looked up, not each key."""
    shapes: dict[tuple[str, ...], int] = {}
    first_rows = np.fromiter(map(shapes.setdefault, map(tuple, rows), range(len(rows))), np.int64, len(rows))
    codes: dict[str, int] = {}
    flat = np.array([codes.setdefault(key, len(codes)) for shape in shapes for key in shape], np.int32)
    starts = np.zeros(len(rows), np.int64)
    starts[list(shapes.values())] = arrays.offsets_of(np.array([len(shape) for shape in shapes]))[:-1]
    return Coded(list(codes), flat[arrays.ranges(starts[first_rows], np.diff(offsets))])


def _typed(raws: pa.BinaryArray) -> tuple[Ints, Ints, pa.BinaryArray]:
    integer = arrays.to_mask(pc.match_substring_regex(raws, r"^-?\d{1,18}$"))
    kinds, numbers = np.full(len(raws), Type.INT, np.uint8), np.zeros(len(raws), np.int64)
    numbers[integer] = to_numpy(raws.filter(to_arrow(integer)).view(pa.string()).cast(pa.int64()))
    others = np.flatnonzero(~integer)
    typed = [
        (_typed_short if len(raw) < 512 else _typed_raw)(raw)
        for raw in raws.take(to_arrow(others)).to_pylist()
    ]
    text: Sequence[bytes] = ()
    if typed:
        kinds[others], numbers[others], text = zip(*typed, strict=True)
    lengths = np.zeros(len(raws), np.int64)
    lengths[others] = list(map(len, text))
    return kinds, numbers, arrays.binary_from(arrays.offsets_of(lengths), b"".join(text))


def _typed_raw(raw: bytes) -> arguments.Typed:
    return arguments.typed(decode(raw))


_typed_short = lru_cache(maxsize=2**14)(_typed_raw)
