"""The text between a call's parentheses, as typed arguments.

Lists are cut into items by Arrow unless they hold something nested, and Python sees each distinct item once.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tracemerge.timeline import Coded, arguments, arrays
from tracemerge.timeline.arrays import Ints

from . import text, values

_PLAIN_ITEM = r'(?:[^,"{}\[\]]*|"[^",]*"|\{[^ "{}\[\]]*\})'
_LABELLED_ITEM = rf"\w+: {_PLAIN_ITEM}"
_FLAT = rf"^(?:{_LABELLED_ITEM}(?:, {_LABELLED_ITEM})*|{_PLAIN_ITEM}(?:, {_PLAIN_ITEM})*)$"
_CUT = "\x1f"
_MAX_ITEMS = 256


class ArgumentLists:
    """`signature` gives a function's parameter names, for items with no label; the others are `arg0`..."""

    def __init__(
        self, texts: pa.StringArray, names: Coded[str], signature: Callable[[str], Sequence[str]]
    ) -> None:
        self._offsets, items = _items(texts)
        distinct = text.distinct(items)
        parsed = [_parsed(item) for item in distinct.values]
        counts = np.diff(self._offsets)
        # An item with no label is another argument in each function and position.
        positions = np.arange(len(items)) - np.repeat(self._offsets[:-1], counts)
        slots = np.repeat(names.indices.astype(np.int64), counts) * (_MAX_ITEMS + 1) + positions
        slots[np.array([bool(label) for label, _ in parsed], bool)[distinct.indices]] = 0
        entries = pc.dictionary_encode(arrays.to_arrow(slots << 32 | distinct.indices))
        self._indices = arrays.to_numpy(entries.indices)
        self._pairs: list[tuple[str, Any]] = []
        for entry in entries.dictionary.to_pylist():
            key, value = parsed[entry & 0xFFFFFFFF]
            if not key:
                name, position = divmod(entry >> 32, _MAX_ITEMS + 1)
                known = signature(names.values[name])
                key = known[position] if position < len(known) else f"arg{position}"
            self._pairs.append((key, value))

    @cached_property
    def column(self) -> pa.ListArray:
        keys = arrays.strings([key for key, _ in self._pairs])
        table = arguments.entries(keys, *arguments.typed_columns(value for _, value in self._pairs))
        return arrays.lists(self._offsets, arrays.coded(self._indices, table))

    def of_rows(self, rows: Ints) -> Iterator[dict[str, Any]]:
        counts = self._offsets[rows + 1] - self._offsets[rows]
        indices = self._indices[arrays.ranges(self._offsets[rows], counts)]
        pairs, stops = list(map(self._pairs.__getitem__, indices.tolist())), np.cumsum(counts).tolist()
        return (dict(pairs[start:stop]) for start, stop in zip([0, *stops], stops, strict=False))


def _items(texts: pa.StringArray) -> tuple[Ints, pa.StringArray]:
    texts = pc.ascii_trim_whitespace(texts)
    nested = np.flatnonzero(~text.matches(texts, _FLAT))
    cut = text.converted(text.distinct(text.pick(texts, nested)), _cut)
    texts = pc.replace_substring(texts, ", ", _CUT)
    texts = text.put(texts, nested, text.pick(arrays.strings(cut.values), cut.indices))
    return arrays.list_parts(pc.split_pattern(text.texts_only(texts), _CUT, max_splits=_MAX_ITEMS))


def _cut(whole: str) -> str:
    whole = whole.replace(_CUT, " ")
    return _CUT.join(values.split(whole) or [f'arguments: "{whole}"'])


def _parsed(item: str) -> tuple[str, Any]:
    return ("arguments", "not logged") if item == "..." else values.labelled(item)
