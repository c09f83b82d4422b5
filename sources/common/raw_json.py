"""Columns from JSON values that msgspec left as raw text, so that each distinct one is decoded once."""

import json
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache
from itertools import chain, count
from typing import Any, NamedTuple, TypeVar

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tracemerge.timeline import Coded, arrays, decimals
from tracemerge.timeline.arrays import Ints, Mask, to_arrow, to_numpy
from tracemerge.timeline.coded import distinct as distinct_rows
from tracemerge.timeline.model import arguments
from tracemerge.timeline.model.arguments import Type

from . import limits

T = TypeVar("T")

ABSENT = msgspec.Raw(b"")
DECODE_ERRORS = (msgspec.MsgspecError, UnicodeError, RecursionError)
MEMBERS = msgspec.json.Decoder(dict[str, msgspec.Raw])
_SHORT_BYTES = 1024  # Python is done with less before Arrow has started


def attempt(decoder: Callable[[bytes], T], text: bytes) -> T | None:
    """What the text decodes to, or None if the decoder does not accept it."""
    try:
        return decoder(text)
    except DECODE_ERRORS:
        return None


def column(raws: Iterable[Any]) -> pa.BinaryArray:
    listed = raws if isinstance(raws, list) else list(raws)
    return split([joined(listed)] if listed else [])


def joined(raws: list[Any]) -> bytes:
    """Some values as one object. No JSON text holds a NUL, so `split` can tell them apart again."""
    return b"\0".join(raws)


def split(parts: list[bytes]) -> pa.BinaryArray:
    if len(parts) == 1 and len(parts[0]) < _SHORT_BYTES:
        return arrays.binaries(parts[0].split(b"\0"))
    return pc.split_pattern(arrays.binaries(parts), b"\0").values


def bracketed(values: memoryview) -> bytes:
    return b"".join((b"[", values, b"]"))


def decode(raw: bytes) -> Any:
    if not raw:
        return None
    limits.check_json_values(raw)
    try:
        return msgspec.json.decode(raw)
    except DECODE_ERRORS:
        text = raw.decode(errors="replace")
        try:
            return json.loads(text, strict=False)
        except (ValueError, RecursionError):
            return text


def distinct(raws: pa.BinaryArray) -> Coded[Any]:
    """The decoded values; None for an absent one."""
    return Coded.from_arrow(raws).map(decode)


def texts(raws: pa.BinaryArray) -> Coded[str]:
    return as_texts(distinct(raws))


def as_texts(values: Coded[Any]) -> Coded[str]:
    return values.map(lambda value: "" if value is None else str(value))


def scaled_integers(raws: pa.BinaryArray, places: int) -> tuple[Ints, Mask]:
    """Exact numbers, quoted or not, times 10^places; and which rows held one."""
    if (arrays.binary_parts(raws)[1] == ord('"')).any():
        raws = pc.replace_substring(raws, b'"', b"")
    return decimals.scaled_integers(raws.view(pa.string()), places)


def plain_integers(raws: pa.BinaryArray) -> tuple[Ints, Mask]:
    """The values that are written as integers of up to 18 characters, and which those are."""
    offsets, data = arrays.binary_parts(raws)
    texts = raws.view(pa.string())
    digits = pc.ascii_ltrim(texts, "-") if (data == ord("-")).any() else texts
    is_plain = arrays.to_mask(pc.ascii_is_decimal(digits)) & (np.diff(offsets) <= 18)
    numbers = np.zeros(len(raws), np.int64)
    numbers[is_plain] = to_numpy(
        (texts if is_plain.all() else texts.filter(to_arrow(is_plain))).cast(pa.int64())
    )
    return numbers, is_plain


class Members(NamedTuple):
    """The members of some objects, end to end."""

    offsets: Ints
    keys: list[str]
    key_codes: Ints
    raws: pa.BinaryArray

    def arguments(self) -> pa.ListArray:
        return arrays.lists(self.offsets, entries(self.keys, self.key_codes, self.raws))


class MemberColumns:
    """Gathers the members of objects, a few objects at a time."""

    def __init__(self) -> None:
        # Objects have few different sets of keys, so those sets are looked up, not each key.
        self._shapes: defaultdict[tuple[str, ...], int] = defaultdict(count().__next__)
        self._shape_of_row: list[int] = []
        self._values: list[bytes] = []

    def add(self, rows: Sequence[dict[str, msgspec.Raw]]) -> None:
        self._shape_of_row += map(self._shapes.__getitem__, map(tuple, rows))
        if values := list(chain.from_iterable(map(dict.values, rows))):
            self._values.append(joined(values))

    def finish(self) -> Members:
        keys: defaultdict[str, int] = defaultdict(count().__next__)
        keys_of_shapes = np.array([keys[key] for shape in self._shapes for key in shape], np.int64)
        sizes = np.array([len(shape) for shape in self._shapes], np.int64)
        shape = np.array(self._shape_of_row, np.int64)
        key_codes = keys_of_shapes[arrays.ranges(arrays.offsets_of(sizes)[shape], sizes[shape])]
        return Members(arrays.offsets_of(sizes[shape]), list(keys), key_codes, split(self._values))


def argument_column(rows: Sequence[dict[str, msgspec.Raw]]) -> pa.ListArray:
    (gathered := MemberColumns()).add(rows)
    return gathered.finish().arguments()


def entries(keys: list[str], key_codes: Ints, raws: pa.BinaryArray) -> pa.DictionaryArray:
    """An argument for each key and value."""
    values = pc.dictionary_encode(raws)
    pairs = pc.dictionary_encode(to_arrow(key_codes << 32 | to_numpy(values.indices)))
    key_codes, value_codes = to_numpy(pairs.dictionary) >> 32, to_numpy(pairs.dictionary) & 0xFFFFFFFF
    kinds, numbers, text = _typed(values.dictionary)
    table = arguments.entries(
        arguments.copies(arrays.strings(keys), key_codes),
        kinds[value_codes],
        numbers[value_codes],
        arguments.copies(text, value_codes),
    )
    return arrays.coded(to_numpy(pairs.indices), table)


def number_entries(keys: list[str], key_codes: Ints, raws: pa.BinaryArray) -> pa.DictionaryArray:
    """Like `entries`, for well-formed numbers. Integers are told apart more quickly than their texts."""
    offsets, text = arrays.binary_parts(raws)
    if np.diff(offsets).max(initial=0) > 18 or (text < ord("0")).any():
        return entries(keys, key_codes, raws)
    numbers = to_numpy(raws.view(pa.string()).cast(pa.int64()))
    rows, codes = distinct_rows(numbers, key_codes)
    names, kinds = arguments.copies(arrays.strings(keys), key_codes.take(rows)), np.full(len(rows), Type.INT)
    return arrays.coded(
        codes, arguments.entries(names, kinds, numbers.take(rows), arrays.empty_binaries(len(rows)))
    )


def _typed(raws: pa.BinaryArray) -> tuple[Ints, Ints, pa.BinaryArray]:
    numbers, integer = plain_integers(raws)
    kinds = np.full(len(raws), Type.INT, np.uint8)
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
