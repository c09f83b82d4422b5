"""Values as C-like logs print them, and lists of them between a call's parentheses, as typed arguments.

A value is a number, a pointer, a string, a name, `{ a: 1 }` or `[1, 2]`. Arrow cuts a list into items unless
it holds something nested, and each distinct item is typed once.
"""

import re
from collections.abc import Callable, Collection, Sequence
from functools import cached_property, lru_cache
from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tracemerge.timeline import Coded, Pointer, arrays
from tracemerge.timeline.arrays import Ints
from tracemerge.timeline.model import arguments
from tracemerge.timeline.model.arguments import Type, Typed, non_empty

from . import text
from .text import Shapes

_MAX_CACHED_LENGTH = 512
_MAX_DEPTH = 16

_LABEL = re.compile(r" *(\w+): ")
_FIELD = re.compile(r" *(\w+)(?:: ?| = )")
# Quotes in a string are not escaped, so it ends at one that is followed by a delimiter.
_TOKEN = re.compile(r'".*?(?:"(?=\Z|, | ?[}\]])|\Z)|[{}\[\]]|, ', re.DOTALL)
_SCALAR = re.compile(
    r"(?P<pointer>0x[0-9a-fA-F]{1,16}|0[0-9A-F]{15})|(?P<integer>-?[0-9]{1,20})"
    r"|(?P<float>-?(?:[0-9]{1,400}(?:\.[0-9]{1,400})?(?:e[+-]?[0-9]{1,3})?|inf)|NaN)"
)
_DIMENSIONS = re.compile(r"[0-9]{1,20}(?:,[0-9]{1,20})+")


class TypedTexts:
    """A column of values. Numbers are ever new, so Arrow converts those, and `parse` the rest."""

    def __init__(self, texts: pa.StringArray, parse: Callable[[str], Any]) -> None:
        pointer = text.matches(texts, r"^0x[0-9a-f]{1,16}$")
        integer = text.matches(texts, r"^(?:0|-?[1-9]\d{0,17})$")
        self._kinds = np.where(pointer, Type.POINTER, Type.INT)
        numbers = np.zeros(len(texts), np.int64)
        numbers[pointer] = arrays.to_numpy(text.pick(texts, pointer).cast(pa.uint64())).view(np.int64)
        numbers[integer] = arrays.to_numpy(text.pick(texts, integer).cast(pa.int64()))
        self._others = np.flatnonzero(~pointer & ~integer)
        self._parsed = [
            _cached_value(parse, other) if len(other) <= _MAX_CACHED_LENGTH else _value(parse, other)
            for other in text.pick(texts, self._others).to_pylist()
        ]
        kinds, bits, payloads = list(zip(*(typed for _, typed in self._parsed), strict=True)) or ((), (), ())
        self._kinds[self._others], numbers[self._others], self._numbers = kinds, bits, numbers
        self._payloads = arrays.substituted(
            arrays.empty_binaries(len(texts)), self._others, arrays.binaries(payloads)
        )

    def entries(self, keys: pa.StringArray, rows: Ints) -> pa.StructArray:
        """A table of arguments: each key with the value in its row."""
        return arguments.entries(
            keys, self._kinds[rows], self._numbers[rows], text.pick(self._payloads, rows)
        )

    def as_argument(self, key: str, rows: Ints) -> pa.ListArray:
        """One argument for each event, with the value in its row; none for row -1."""
        every = np.arange(len(self._kinds))
        table = self.entries(text.pick(arrays.strings([key]), np.zeros_like(every)), every)
        return arrays.lists(arrays.offsets_of(rows >= 0), arrays.coded(rows[rows >= 0], table))

    def integers(self, rows: Ints) -> Ints:
        """The 64 bits of each row's integer or pointer, or else 0."""
        is_integer = np.isin(self._kinds[rows], (Type.INT, Type.UNSIGNED, Type.POINTER))
        return np.where(is_integer, self._numbers[rows], 0)

    def values(self, rows: Ints) -> list[Any]:
        numbers = self._numbers[rows]
        values: list[Any] = numbers.tolist()
        for at in np.flatnonzero((numbers < 0) & (self._kinds[rows] == Type.POINTER)).tolist():
            values[at] += 2**64
        others, is_other = arrays.find(self._others, rows)
        for at, other in zip(np.flatnonzero(is_other).tolist(), others[is_other].tolist(), strict=True):
            values[at] = self._parsed[other][0]
        return values


def _value(parse: Callable[[str], Any], written: str) -> tuple[Any, Typed]:
    value = parse(written)
    return value, arguments.typed(value)


_cached_value = lru_cache(maxsize=2**13)(_value)


def split(written: str) -> list[str] | None:
    """The items of a list, or None if its brackets do not balance."""
    depth, starts = 0, [0]
    labelled = _LABEL.match(written)
    for token in _TOKEN.finditer(written):
        depth += (token[0] in "{[") - (token[0] in "}]")
        if depth < 0:
            return None
        if token[0] == ", " and not depth:
            # Among labelled items, a comma with no label after it is part of some unquoted text.
            at = token.end()
            if not labelled or _FIELD.match(written, at) or written[at : at + 4] == "...":
                starts.append(at)
    stops = [start - 2 for start in starts[1:]] + [len(written)]
    return None if depth else [written[start:stop] for start, stop in zip(starts, stops, strict=True)]


def value(written: str, depth: int = 0) -> Any:
    """What the text stands for. What is not understood stays text."""
    written = written.strip()
    if scalar := _SCALAR.fullmatch(written):
        if scalar.lastgroup == "pointer":
            return Pointer(written, 16)
        return int(written) if scalar.lastgroup == "integer" else float(written)
    if written == "NULL":
        return Pointer(0)
    ends = written[0] + written[-1] if len(written) > 1 else ""
    if ends == '""':
        return written[1:-1]
    if ends in ("{}", "[]") and depth < _MAX_DEPTH:
        return _compound(written, depth + 1)
    return written


def _compound(written: str, depth: int) -> Any:
    inside = written[1:-1].strip()
    if _DIMENSIONS.fullmatch(inside):
        return [int(number) for number in inside.split(",")]
    if (items := split(inside)) is None:
        return written
    items = [item for item in items if item.strip(" .,")]
    fields = [field for item in items if (field := _FIELD.match(item))]
    if fields and len(fields) == len(items):
        return {field[1]: value(field.string[field.end() :], depth) for field in fields}
    # Braces with no fields are a GUID or the like.
    return [value(item, depth) for item in items] if written[0] == "[" else written


# A call's arguments


_PLAIN_ITEM = r'(?:[^,"{}\[\]]*|"[^",]*"|\{[^ "{}\[\]]*\})'
_LABELLED_ITEM = rf"\w+: {_PLAIN_ITEM}"
_BARE_ITEM = _PLAIN_ITEM.replace("[^,", "[^:,", 1)
_FLAT = rf"^(?:{_LABELLED_ITEM}(?:, {_LABELLED_ITEM})*|{_BARE_ITEM}(?:, {_PLAIN_ITEM})*)$"
_CUT = "\x1f"
_MAX_ITEMS = 256


class ArgumentLists:
    """One list for each call. An item with no label is named by `signature`, or else `arg0`, `arg1`..."""

    def __init__(
        self, texts: pa.StringArray, names: Coded[str], signature: Callable[[str], Sequence[str]]
    ) -> None:
        self._offsets, items = _items(texts)
        coded = pc.dictionary_encode(items)
        codes = arrays.to_numpy(coded.indices)
        item = text.Captures(coded.dictionary, r"^ *(?P<label>\w+):(?P<gap> |$)")
        self._values = TypedTexts(item.after("gap"), value)
        counts = np.diff(self._offsets)
        # An item with no label is another argument in each function and position.
        positions = np.arange(len(items)) - np.repeat(self._offsets[:-1], counts)
        slots = np.repeat(names.indices.astype(np.int64), counts) * (_MAX_ITEMS + 1) + positions
        entries = pc.dictionary_encode(arrays.to_arrow(np.where(item.found[codes], 0, slots) << 32 | codes))
        self._indices = arrays.to_numpy(entries.indices)
        slots, self._items = np.divmod(arrays.to_numpy(entries.dictionary), 2**32)
        unlabelled = np.flatnonzero(~item.found[self._items])
        places = Coded.from_integers(slots[unlabelled]).map(lambda slot: divmod(slot, _MAX_ITEMS + 1))
        keys = text.expanded(places.map(lambda place: _key(signature(names.values[place[0]]), place[1])))
        self._keys = arrays.substituted(text.pick(item.text("label"), self._items), unlabelled, keys)

    @cached_property
    def column(self) -> pa.ListArray:
        table = self._values.entries(self._keys, self._items)
        return arrays.lists(self._offsets, arrays.coded(self._indices, table))

    def numbers(self, key: str) -> Ints:
        """Each row's integer or pointer of this name, or else 0."""
        rows, entries = self._named({key})
        numbers = np.zeros(len(self._offsets) - 1, np.int64)
        numbers[rows] = self._values.integers(self._items[entries])
        return numbers

    def mappings(self, rows: Ints, keys: Collection[str]) -> Coded[dict[str, Any]]:
        """Those arguments of the rows that have one of these names. Rows that agree in them share a dict."""
        owners, entries = self._named(keys)
        offsets = arrays.offsets_of(np.bincount(owners, minlength=len(self._offsets) - 1))
        lists = arrays.binary_from(offsets * entries.itemsize, entries.view(np.uint8))
        coded = pc.dictionary_encode(text.pick(lists, rows))
        offsets, data = arrays.binary_parts(coded.dictionary)
        used, positions = np.unique(data.view(entries.dtype), return_inverse=True)
        known = list(
            zip(text.pick(self._keys, used).to_pylist(), self._values.values(self._items[used]), strict=True)
        )
        pairs = list(map(known.__getitem__, positions.tolist()))
        bounds = pairwise((offsets // entries.itemsize).tolist())
        mappings = [dict(pairs[start:stop]) for start, stop in bounds]
        return Coded(mappings, arrays.to_numpy(coded.indices))

    def _named(self, keys: Collection[str]) -> tuple[Ints, Ints]:
        """The row and the entry of every argument that has one of the names."""
        positions = np.flatnonzero(self._distinct_keys.among(keys)[self._indices])
        return np.searchsorted(self._offsets, positions, "right") - 1, self._indices[positions]

    @cached_property
    def _distinct_keys(self) -> Coded[str]:
        return Coded.from_arrow(self._keys)


def _key(parameters: Sequence[str], position: int) -> str:
    return parameters[position] if position < len(parameters) else f"arg{position}"


def _items(texts: pa.StringArray) -> tuple[Ints, pa.StringArray]:
    texts = pc.ascii_trim_whitespace(texts)
    elided = np.flatnonzero(text.ends_with(texts, "..."))
    noted = pc.replace_substring_regex(text.pick(texts, elided), r"(^|, )\.\.\.$", r"\1arguments: not logged")
    texts = arrays.substituted(texts, elided, noted)
    nested = np.flatnonzero(~text.matches(Shapes(texts), _FLAT))
    cut = Coded.from_arrow(text.pick(texts, nested)).map(_cut)
    texts = pc.replace_substring(texts, ", ", _CUT)
    texts = arrays.substituted(texts, nested, text.expanded(cut))
    return arrays.list_parts(pc.split_pattern(non_empty(texts), _CUT, max_splits=_MAX_ITEMS))


def _cut(whole: str) -> str:
    whole = whole.replace(_CUT, " ")
    return _CUT.join(split(whole) or [f'arguments: "{whole}"'])
