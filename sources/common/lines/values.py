"""Values as C-like logs print them: numbers, pointers, strings, names, `{ a: 1 }` and `[1, 2]`."""

import re
from collections.abc import Callable
from functools import lru_cache
from typing import Any

import numpy as np
import pyarrow as pa

from tracemerge.timeline import Pointer, arrays
from tracemerge.timeline.arrays import Ints
from tracemerge.timeline.model import arguments
from tracemerge.timeline.model.arguments import Type, Typed

from . import text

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
