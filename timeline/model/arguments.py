"""Event arguments as one typed, dictionary-coded column.

Each event holds a list of indices into the batch's table of (key, value) entries, so a pair that
repeats is typed, stored and encoded once. Lists and dicts keep their nesting as MessagePack.
"""

import struct
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from itertools import pairwise
from typing import Any, TypeAlias

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from .. import arrays
from ..arrays import INT64_MAX, INT64_MIN, Code, Ints, Mask, to_arrow, to_numpy
from ..coded import Coded
from ..errors import LimitError

Args: TypeAlias = Mapping[str, Any]

MAX_NESTING = 64
MAX_COPIED_BYTES = 256 * 2**20


class Pointer(int):
    """An address or a handle, shown in hexadecimal."""


class Unsigned(int):
    """A number that its producer typed as unsigned."""


class Type(Code):
    NULL = 0
    BOOL = 1
    INT = 2
    UNSIGNED = 3
    DOUBLE = 4
    STRING = 5
    POINTER = 6
    NESTED = 7


# `number` holds the 64 bits of any fixed-width value; `text` holds UTF-8 or MessagePack.
ENTRY = pa.struct([("key", pa.string()), ("type", pa.uint8()), ("number", pa.int64()), ("text", pa.binary())])
ARGS = pa.list_(pa.dictionary(pa.int32(), ENTRY))

Typed: TypeAlias = tuple[int, int, bytes]
_DOUBLE, _BITS = struct.Struct("<d"), struct.Struct("<q")
_MARKED = {Pointer: Type.POINTER, Unsigned: Type.UNSIGNED}


def typed(value: Any) -> Typed:
    """One value as the `type`, `number` and `text` of an entry."""
    if isinstance(value, str):
        return Type.STRING, 0, arrays.utf8(value)
    if isinstance(value, bool):
        return Type.BOOL, int(value), b""
    if isinstance(value, int):
        marked = _MARKED.get(type(value))
        if marked is None and INT64_MIN <= value <= INT64_MAX:
            return Type.INT, int(value), b""
        if 0 <= value < 2**64:
            return marked or Type.UNSIGNED, value - 2**64 if value > INT64_MAX else int(value), b""
        return Type.STRING, 0, (hex(value) if value.bit_length() > 4096 else str(value)).encode()
    if isinstance(value, float):
        return Type.DOUBLE, _BITS.unpack(_DOUBLE.pack(value))[0], b""
    if value is None:
        return Type.NULL, 0, b""
    if isinstance(value, Mapping | list | tuple):
        return Type.NESTED, 0, msgspec.msgpack.encode(_packable(value, MAX_NESTING))
    if isinstance(value, np.generic):
        return typed(value.item())
    return typed(value.hex() if isinstance(value, bytes) else str(value))


def _packable(value: Any, levels_left: int) -> Any:
    if (type(value) is int and INT64_MIN <= value <= INT64_MAX) or (type(value) is str and value.isascii()):
        return value
    if isinstance(value, Mapping | list | tuple):
        if not levels_left:
            return f"(nested deeper than {MAX_NESTING} levels)"
        if isinstance(value, Mapping):
            return {arrays.utf8(str(k)).decode(): _packable(v, levels_left - 1) for k, v in value.items()}
        return [_packable(item, levels_left - 1) for item in value]
    entry = typed(value)
    if entry[0] in (Type.POINTER, Type.UNSIGNED):
        return msgspec.msgpack.Ext(int(entry[0]), _BITS.pack(entry[1]))
    return untyped(*entry)


_unpack = msgspec.msgpack.Decoder(
    ext_hook=lambda code, data: untyped(code, _BITS.unpack(data)[0], b"")
).decode


def untyped(kind: int, number: int, text: bytes) -> Any:
    """The reverse of `typed`."""
    match kind:
        case Type.INT:
            return number
        case Type.STRING:
            return text.decode(errors="replace")
        case Type.NESTED:
            return _unpack(text)
        case Type.DOUBLE:
            return _DOUBLE.unpack(_BITS.pack(number))[0]
        case Type.POINTER:
            return Pointer(number % 2**64)
        case Type.UNSIGNED:
            return Unsigned(number % 2**64)
    return bool(number) if kind == Type.BOOL else None


def entries(keys: pa.Array, kinds: Ints, numbers: Ints, texts: pa.Array) -> pa.StructArray:
    columns = [keys, to_arrow(kinds, np.uint8), to_arrow(numbers, np.int64), texts]
    return pa.StructArray.from_arrays(columns, fields=list(ENTRY))


def copies(texts: pa.Array, codes: Ints) -> pa.Array:
    """The text for each code. Each entry has its own key and value, so a long one may be copied often."""
    check_copies(arrays.size_of_taken(texts, codes))
    return texts.take(to_arrow(codes))


def check_copies(size: int) -> None:
    if size > MAX_COPIED_BYTES:
        raise LimitError(f"repeats over {MAX_COPIED_BYTES >> 20} MiB of names and texts at once")


def size_of_texts(column: pa.ListArray) -> int:
    """The size of the keys and texts, with each counted for every event that has it."""
    items = arrays.list_parts(column)[1]
    codes = to_numpy(items.indices)
    return sum(arrays.size_of_taken(items.dictionary.field(part), codes) for part in ("key", "text"))


def typed_columns(values: Iterable[Any]) -> tuple[Ints, Ints, pa.BinaryArray]:
    """The `type`, `number` and `text` columns of some Python values."""
    kinds, numbers, texts = list(zip(*map(typed, values), strict=True)) or ((), (), ())
    return np.array(kinds, np.uint8), np.array(numbers, np.int64), arrays.binaries(texts)


def no_arguments(count: int) -> pa.ListArray:
    table = entries(arrays.strings([]), *typed_columns([]))
    return arrays.lists(np.zeros(count + 1, np.int32), arrays.coded(np.empty(0, np.int32), table))


def from_rows(rows: Sequence[Args | None]) -> pa.ListArray:
    """The column for one mapping per event."""
    known: dict[tuple[str, type, Any], int] = {}
    keys: list[str] = []
    values: list[Any] = []
    indices, offsets = [], [0]
    for row in rows:
        for key, value in row.items() if row else ():
            kind = type(value)
            # Equal is not enough for the rest: 0.0 equals -0.0, and [1] equals [True].
            same = (key, kind, value if kind is str or isinstance(value, int) else typed(value))
            index = known.get(same)
            if index is None:
                index = known[same] = len(keys)
                keys.append(key)
                values.append(value)
            indices.append(index)
        offsets.append(len(indices))
    check_copies(sum(map(len, keys)))
    table = entries(arrays.strings(keys), *typed_columns(values))
    return arrays.lists(np.array(offsets), arrays.coded(np.array(indices, np.int32), table))


def from_columns(columns: Mapping[str, Any], count: int) -> pa.ListArray:
    """The column for one array per key: NumPy, Arrow or `Coded`. A null leaves the key off that event."""
    if not columns:
        return no_arguments(count)
    indices = np.empty((count, len(columns)), np.int32)
    parts, size = [], 0
    for position, column in enumerate(columns.values()):
        codes, values = _distinct(column)
        indices[:, position] = np.where(codes < 0, -1, codes + size)
        parts.append(values)
        size += len(values[0])
    kinds, numbers, texts = zip(*parts, strict=True)
    keys = copies(arrays.strings(list(columns)), np.repeat(np.arange(len(parts)), list(map(len, kinds))))
    table = entries(keys, np.concatenate(kinds), np.concatenate(numbers), pa.concat_arrays(texts))
    if (present := indices >= 0).all():
        return arrays.lists(np.arange(count + 1) * len(columns), arrays.coded(indices.ravel(), table))
    return arrays.lists(arrays.offsets_of(present.sum(axis=1)), arrays.coded(indices[present], table))


def only(column: Any, where: Mask) -> Any:
    """A column for `from_columns`, of any kind that it takes, whose key is left off the other rows."""
    if isinstance(column, Coded):
        return Coded(column.values, np.where(where, column.indices, np.int32(-1)))
    if isinstance(column, np.ndarray):
        return to_arrow(column, valid=where)
    return pc.if_else(to_arrow(where), column, pa.nulls(1, column.type)[0])


def non_empty(texts: Coded[Any] | pa.StringArray) -> Any:
    """Like `only`, for the rows that have a text."""
    if isinstance(texts, Coded):
        return only(texts, texts.where(bool))
    return only(texts, np.diff(arrays.binary_parts(texts)[0]) > 0)


def _distinct(column: Any) -> tuple[Ints, tuple[Ints, Ints, pa.Array]]:
    """A code per row, below zero for none, and the typed values that the codes stand for."""
    if isinstance(column, Coded):
        return column.indices.astype(np.int32, copy=False), typed_columns(column.values)
    column = to_arrow(column) if isinstance(column, np.ndarray) else column
    if pa.types.is_nested(column.type) or pa.types.is_null(column.type):
        codes = np.where(arrays.to_mask(column.is_valid()), np.arange(len(column)), -1)
        return codes, typed_columns(column.to_pylist())
    column = column if pa.types.is_dictionary(column.type) else pc.dictionary_encode(column)
    if len(column.dictionary) > len(column):  # a file's dictionary serves all its batches
        column = pc.dictionary_encode(column.dictionary_decode())
    codes, values = to_numpy(column.indices).astype(np.int32, copy=False), column.dictionary
    if column.null_count:
        codes = np.where(arrays.to_mask(column.indices.is_valid()), codes, -1)
    zeros, no_text = np.zeros(len(values), np.int64), arrays.empty_binaries(len(values))
    if values.null_count:
        return codes, typed_columns(values.to_pylist())
    if pa.types.is_integer(values.type):
        numbers = to_numpy(values)
        kinds = np.where(numbers > INT64_MAX, Type.UNSIGNED, Type.INT)
        return codes, (kinds, numbers.astype(np.int64), no_text)
    if pa.types.is_floating(values.type):
        return codes, (zeros + Type.DOUBLE, to_numpy(values.cast(pa.float64())).view(np.int64), no_text)
    if pa.types.is_temporal(values.type):
        values = values.cast(pa.string())
    if pa.types.is_string(values.type) or pa.types.is_large_string(values.type):
        return codes, (zeros + Type.STRING, zeros, values.cast(pa.binary()))
    return codes, typed_columns(values.to_pylist())


def without_repeats(items: pa.DictionaryArray) -> pa.DictionaryArray:
    """The same items over a table that has each entry once, where that is likely to pay."""
    table = items.dictionary
    if not 0 < len(table) < min(len(items) // 4, 2**20):
        return items
    same = np.zeros(len(table), np.int64)
    for name in ("key", "text", "number"):
        same = same << 20 | to_numpy(pc.dictionary_encode(table.field(name)).indices)
    distinct = pc.dictionary_encode(to_arrow(same << 3 | to_numpy(table.field("type"))))
    codes, kept = to_numpy(distinct.indices), np.empty(len(distinct.dictionary), np.int32)
    kept[codes] = np.arange(len(table), dtype=np.int32)
    return arrays.coded(codes.take(to_numpy(items.indices)), table.take(to_arrow(kept)))


def entry_values(table: pa.StructArray) -> list[Any]:
    """The value of each entry, as Python sees it."""
    return list(map(untyped, *(table.field(name).to_pylist() for name in ("type", "number", "text"))))


def to_rows(column: pa.ListArray) -> list[dict[str, Any]]:
    """One dict per event."""
    offsets, items = arrays.list_parts(column)
    items = arrays.join_coded([items])
    pairs = list(zip(items.dictionary.field("key").to_pylist(), entry_values(items.dictionary), strict=True))
    flat = [pairs[index] for index in to_numpy(items.indices).tolist()]
    return [dict(flat[start:stop]) for start, stop in pairwise(offsets.tolist())]


def lookup(column: pa.ListArray, key: str) -> tuple[Ints, pa.StructArray]:
    """The events that have the argument `key`, and its entry for each of them."""
    rows, codes = _with_keys(column, (key,))
    table = column.values.dictionary
    return rows, table.take(to_arrow(codes)) if len(codes) else table[:0]


def has_any(column: pa.ListArray, keys: tuple[str, ...]) -> Mask:
    """Which events have one of these arguments."""
    return np.bincount(_with_keys(column, keys)[0], minlength=len(column)) > 0


def _with_keys(column: pa.ListArray, keys: tuple[str, ...]) -> tuple[Ints, Ints]:
    """The event and the entry of each argument that has one of these keys."""
    known = column.values.dictionary.field("key")
    is_wanted = np.logical_or.reduce([arrays.to_mask(pc.equal(known, _scalar(key))) for key in keys])
    if not is_wanted.any():
        return np.empty(0, np.int64), np.empty(0, np.int32)
    offsets, items = arrays.list_parts(column)
    positions = np.flatnonzero(is_wanted.take(codes := to_numpy(items.indices)))
    return np.searchsorted(offsets, positions, side="right") - 1, codes.take(positions)


@lru_cache(maxsize=256)
def _scalar(text: str) -> pa.Scalar:
    return arrays.strings([text])[0]


def numbers(column: pa.ListArray, key: str) -> tuple[Ints, Mask]:
    """The `number` of each event's argument `key`, or 0; and which events have that argument."""
    rows, found = lookup(column, key)
    values, present = np.zeros(len(column), np.int64), np.zeros(len(column), bool)
    values[rows], present[rows] = to_numpy(found.field("number")), True
    return values, present


def extend(column: pa.ListArray, rows: Ints, more: pa.ListArray) -> pa.ListArray:
    """The column with `more[i]` added after the arguments of event `rows[i]`."""
    (offsets, items), (more_offsets, more_items) = arrays.list_parts(column), arrays.list_parts(more)
    owners = np.concatenate(
        [np.repeat(np.arange(len(column)), np.diff(offsets)), np.repeat(rows, np.diff(more_offsets))]
    )
    joined = arrays.join_coded([items, more_items]).take(to_arrow(np.argsort(owners, kind="stable")))
    return arrays.lists(arrays.offsets_of(np.bincount(owners, minlength=len(column))), joined)


def without(column: pa.ListArray, keys: Sequence[str]) -> pa.ListArray:
    """The column with no argument of these keys."""
    offsets, items = arrays.list_parts(column)
    is_unwanted = arrays.to_mask(pc.is_in(items.dictionary.field("key"), arrays.strings(keys)))
    if not is_unwanted.any():
        return column
    is_kept = ~is_unwanted[to_numpy(items.indices)]
    return arrays.lists(arrays.offsets_of(is_kept)[offsets], items.filter(to_arrow(is_kept)))
