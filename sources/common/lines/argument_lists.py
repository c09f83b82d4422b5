"""The text between a call's parentheses, as typed arguments.

Lists are cut into items by Arrow unless they hold something nested, and each distinct item is typed once.
"""

from collections.abc import Callable, Collection, Sequence
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tracemerge.timeline import Coded, arrays
from tracemerge.timeline.arrays import Ints
from tracemerge.timeline.model.arguments import non_empty

from . import text, values
from .shapes import Shapes

_PLAIN_ITEM = r'(?:[^,"{}\[\]]*|"[^",]*"|\{[^ "{}\[\]]*\})'
_LABELLED_ITEM = rf"\w+: {_PLAIN_ITEM}"
_BARE_ITEM = _PLAIN_ITEM.replace("[^,", "[^:,", 1)
_FLAT = rf"^(?:{_LABELLED_ITEM}(?:, {_LABELLED_ITEM})*|{_BARE_ITEM}(?:, {_PLAIN_ITEM})*)$"
_CUT = "\x1f"
_MAX_ITEMS = 256


class ArgumentLists:
    """`signature` gives a function's parameter names, for items with no label; the others are `arg0`..."""

    def __init__(
        self, texts: pa.StringArray, names: Coded[str], signature: Callable[[str], Sequence[str]]
    ) -> None:
        self._offsets, items = _items(texts)
        coded = pc.dictionary_encode(items)
        codes = arrays.to_numpy(coded.indices)
        item = text.Captures(coded.dictionary, r"^ *(?P<label>\w+):(?P<gap> |$)")
        self._values = values.TypedTexts(item.after("gap"), values.value)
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
    return _CUT.join(values.split(whole) or [f'arguments: "{whole}"'])
