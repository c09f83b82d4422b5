"""Sums the cycles of a thread trace's instructions over all waves."""

import re
from collections import defaultdict
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from tracemerge.timeline import Coded, arrays
from tracemerge.timeline.arrays import INT64_MAX, Ints, Mask
from tracemerge.timeline.model import arguments

from .tables import STALLS, table_of

INSIDE_KERNELS = ("wave", "state", "instruction", "other SIMD")
"""The categories of a thread trace."""
_CYCLES = ("stall_cycles", "duration_cycles", "idle_cycles")
_HEXADECIMAL = re.compile("0x[0-9a-fA-F]{1,16}")


class _Instruction(NamedTuple):
    instruction: str
    code_object: int | None
    address: int | None
    source: str | None


class Stalls:
    def __init__(self) -> None:
        self._totals: defaultdict[tuple[int, _Instruction], Ints] = defaultdict(
            lambda: np.zeros(1 + len(_CYCLES), np.int64)
        )
        """By input and instruction: the count, then each of the cycles."""
        self._traced_kernels: defaultdict[int, set[str]] = defaultdict(set)

    def add(self, source: int, batch: pa.RecordBatch, kept: Mask) -> None:
        category, names = Coded.from_arrow(batch["category"]), Coded.from_arrow(batch["name"])
        if "wave" in category.values:
            traced = arguments.lookup(batch["args"], "instructions")[0]
            traced = traced[category.among(("wave",))[traced]]
            self._traced_kernels[source].update(names.take(traced).used().values)
        if "instruction" not in category.values:
            return
        cycles = [_argument(batch, key).map(_integer) for key in _CYCLES]
        has_stall = cycles[0].where(lambda stall: stall is not None)
        rows = np.flatnonzero(kept & category.among(("instruction",)) & has_stall)
        places = (_argument(batch, key).take(rows) for key in ("code_object", "address", "source"))
        lines = Coded.from_columns(names.take(rows), *places)
        sums = np.zeros((len(lines.values), 1 + len(_CYCLES)), np.int64)
        sums[:, 0] = np.bincount(lines.indices, minlength=len(lines.values))
        for column, each in enumerate(cycles, 1):
            values = np.array([value or 0 for value in each.values], np.int64)
            np.add.at(sums[:, column], lines.indices, values[each.indices[rows]])
        for (text, code_object, address, line), totals in zip(lines.values, sums, strict=True):
            place = _integer(code_object), _integer(address), None if line is None else str(line)
            self._totals[source, _Instruction(text, *place)] += totals

    def table(self) -> pa.Table:
        """The longest stall first. Dispatches of one kernel are added up."""
        merged: dict[tuple[str | None, _Instruction], Ints] = {}
        for (source, instruction), totals in self._totals.items():
            kernels = self._traced_kernels[source]
            key = min(kernels) if len(kernels) == 1 else None, instruction
            merged[key] = merged.get(key, 0) + totals
        rows = [
            {"kernel": kernel, **line._asdict(), **dict(zip(("count", *_CYCLES), sums.tolist(), strict=True))}
            for (kernel, line), sums in merged.items()
        ]
        return table_of(STALLS, rows).sort_by([("stall_cycles", "descending"), ("address", "ascending")])


def _argument(batch: pa.RecordBatch, key: str) -> Coded[Any]:
    """Each event's value for the key, or None."""
    rows, entries = arguments.lookup(batch["args"], key)
    texts = Coded.from_arrow(entries.field("text"))
    types, numbers = (arrays.to_numpy(entries.field(name)) for name in ("type", "number"))
    found = Coded.from_columns(types, numbers, texts)
    indices = np.full(batch.num_rows, len(found.values))
    indices[rows] = found.indices
    return Coded([*(arguments.untyped(*entry) for entry in found.values), None], indices)


def _integer(value: Any) -> int | None:
    """An output in JSON has its addresses as text."""
    if isinstance(value, str) and _HEXADECIMAL.fullmatch(value):
        value = int(value, 16)
    return int(value) if isinstance(value, int) and abs(value) <= INT64_MAX else None
