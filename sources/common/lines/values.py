"""Values as C-like logs print them, and lists of them between a call's parentheses, as typed arguments.

A value is a number, a pointer, a string, a name, `{ a: 1 }` or `[1, 2]`. Arrow cuts a list into items unless
it holds something nested, and each distinct item is typed once.
"""

import re
from collections.abc import Callable, Sequence
from functools import lru_cache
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


def typed_entries(keys: pa.StringArray, texts: pa.StringArray, parse: Callable[[str], Any]) -> pa.StructArray:
    """A table of arguments. Numbers are ever new, so Arrow converts those, and `parse` the other texts."""
    pointer = text.matches(texts, r"^0x[0-9a-f]{1,16}$")
    integer = text.matches(texts, r"^(?:0|-?[1-9]\d{0,17})$")
    kinds, numbers = np.where(pointer, Type.POINTER, Type.INT), np.zeros(len(texts), np.int64)
    numbers[pointer] = arrays.to_numpy(text.pick(texts, pointer).cast(pa.uint64())).view(np.int64)
    numbers[integer] = arrays.to_numpy(text.pick(texts, integer).cast(pa.int64()))
    others = np.flatnonzero(~pointer & ~integer)
    typed = [
        (_cached_typed if len(other) <= _MAX_CACHED_LENGTH else _typed)(parse, other)
        for other in text.pick(texts, others).to_pylist()
    ]
    kinds[others], numbers[others], payloads = list(zip(*typed, strict=True)) or ((), (), ())
    payloads = arrays.substituted(arrays.empty_binaries(len(texts)), others, arrays.binaries(payloads))
    return arguments.entries(keys, kinds, numbers, payloads)


def _typed(parse: Callable[[str], Any], written: str) -> Typed:
    return arguments.typed(parse(written))


_cached_typed = lru_cache(maxsize=2**13)(_typed)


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


def argument_lists(
    texts: pa.StringArray, names: Coded[str], signature: Callable[[str], Sequence[str]]
) -> pa.ListArray:
    """The arguments of each call. An item with no label is named by `signature`, or else `arg0`, `arg1`..."""
    offsets, items = _items(texts)
    coded = pc.dictionary_encode(items)
    codes, counts = arrays.to_numpy(coded.indices), np.diff(offsets)
    item = text.Captures(coded.dictionary, r"^ *(?P<label>\w+):(?P<gap> |$)")
    # An item with no label is another argument in each function and position.
    positions = np.arange(len(items)) - np.repeat(offsets[:-1], counts)
    slots = np.repeat(names.indices.astype(np.int64), counts) * (_MAX_ITEMS + 1) + positions
    entries = pc.dictionary_encode(arrays.to_arrow(np.where(item.found[codes], 0, slots) << 32 | codes))
    slots, codes = np.divmod(arrays.to_numpy(entries.dictionary), 2**32)
    unlabelled = np.flatnonzero(~item.found[codes])
    places = Coded.from_integers(slots[unlabelled]).map(lambda slot: divmod(slot, _MAX_ITEMS + 1))
    keys = text.expanded(places.map(lambda place: _key(signature(names.values[place[0]]), place[1])))
    keys = arrays.substituted(text.pick(item.text("label"), codes), unlabelled, keys)
    table = typed_entries(keys, text.pick(item.after("gap"), codes), value)
    return arrays.lists(offsets, arrays.coded(arrays.to_numpy(entries.indices), table))


def numbers(calls: pa.ListArray, *keys: str) -> Ints:
    """Each call's integer or pointer under the first of the keys that has one other than 0, or else 0."""
    found = np.zeros(len(calls), np.int64)
    for key in reversed(keys):
        rows, entries = arguments.lookup(calls, key)
        kind, number = (arrays.to_numpy(entries.field(name)) for name in ("type", "number"))
        is_usable = np.isin(kind, (Type.INT, Type.UNSIGNED, Type.POINTER)) & (number != 0)
        found[rows[is_usable]] = number[is_usable]
    return found


def mappings(calls: pa.ListArray, keys: Sequence[str]) -> Coded[dict[str, Any]]:
    """Each call's arguments that have one of these keys. Calls that agree in them share a dict."""
    offsets, items = arrays.list_parts(calls)
    codes = arrays.to_numpy(items.indices)
    is_wanted = arrays.to_mask(pc.is_in(items.dictionary.field("key"), arrays.strings(keys)))[codes]
    offsets, codes = arrays.offsets_of(is_wanted)[offsets], codes[is_wanted]
    # Arrow finds equal texts but not equal lists, so each call's codes are seen as a text.
    same = pc.dictionary_encode(arrays.binary_from(offsets * codes.itemsize, codes.view(np.uint8)))
    offsets, data = arrays.binary_parts(same.dictionary)
    distinct = arrays.lists(offsets // codes.itemsize, arrays.coded(data.view(codes.dtype), items.dictionary))
    return Coded(arguments.to_rows(distinct), arrays.to_numpy(same.indices))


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
