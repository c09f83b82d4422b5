"""Compares two runs' costs, under the most precise names that suit both.

A slice goes by its own name, but for two cases. What is added within a new range or operator goes by that,
and likewise what went with a vanished one. And where an operator's kernels have other names in the two runs,
as on two vendors' GPUs, they go by the operator.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from tracemerge.timeline.arrays import Floats, valid_text

from .costs import Costs, Named, Stack

SCHEMA = pa.schema(
    {
        **dict.fromkeys(("name", "kind", "within", "status"), pa.string()),
        **dict.fromkeys(("delta_ns", "before_ns", "after_ns"), pa.int64()),
        **dict.fromkeys(("before_count", "after_count"), pa.float64()),
    }
)
REMAINDER = Named("everything else", "remainder")
_ON_HOST = ("range", "operator", "call", "sync", "message")
_MOST_ROWS = 100


class Change(NamedTuple):
    named: Named
    within: str | None
    status: str | None
    before: Floats
    after: Floats
    """The count, the time on the critical path, and all the time."""

    @property
    def delta(self) -> float:
        return float(self.after[1] - self.before[1])


class _Side:
    def __init__(self, costs: Costs) -> None:
        self.costs, self.names = costs, {named for stack in costs for named in stack}
        self.counts = defaultdict[Named, float](float)
        for stack, own in costs.items():
            self.counts[stack[-1]] += own[0]


def find_changes(before: Costs, after: Costs) -> list[Change]:
    sides = _Side(before), _Side(after)
    shared = sides[0].names & sides[1].names
    replaced = _lacking(sides[0], shared) & _lacking(sides[1], shared)
    sums = defaultdict[Named, Floats](lambda: np.zeros((2, 3)))
    around = defaultdict[Named, Counter[str]](Counter)
    for side, (own, other) in enumerate((sides, sides[::-1])):
        for stack, named in _named(own, other, shared, replaced):
            is_occurrence = named == stack[-1] or named.kind == stack[-1].kind not in _ON_HOST
            sums[named][side] += own.costs[stack] * [is_occurrence, 1, 1]
            outer = [each.name for each in stack[: [each.name for each in stack].index(named.name)]]
            around[named][outer[-1] if outer else ""] += round(own.costs[stack][2])
    known = [{named.name for named in side.names} for side in sides]
    return [
        Change(
            named,
            around[named].most_common(1)[0][0] or None,
            "new" if named.name not in known[0] else "vanished" if named.name not in known[1] else None,
            *own,
        )
        for named, own in sums.items()
    ]


def _operator_of(stack: Stack, shared: set[Named]) -> Named | None:
    """The name under which it can be compared if its own will not do."""
    operator = next((each for each in reversed(stack) if each.kind == "operator" and each in shared), None)
    return operator if not operator or stack[-1].kind in _ON_HOST else Named(operator.name, stack[-1].kind)


def _lacking(side: _Side, shared: set[Named]) -> set[Named | None]:
    """The operators that hold something which the other run does not have."""
    return {_operator_of(stack, shared) for stack in side.costs if stack[-1] not in shared} - {None}


def _named(
    own: _Side, other: _Side, shared: set[Named], replaced: set[Named | None]
) -> Iterator[tuple[Stack, Named]]:
    def unshared(stack: Stack, kind: str) -> Named | None:
        return next((each for each in stack if each.kind == kind and each not in shared), None)

    enclosed = defaultdict[Named, float](float)
    for stack, costs in own.costs.items():
        enclosed[stack[-1]] += costs[0] * bool(unshared(stack, "range") or unshared(stack, "operator"))
    for stack in own.costs:
        last, operator = stack[-1], _operator_of(stack, shared)
        # A new range may only have been put around work that was there before.
        is_added = 2 * (own.counts[last] - other.counts[last]) >= enclosed[last]
        choices = (
            is_added and unshared(stack, "range"),
            operator in replaced and operator,
            is_added and last.kind != "instruction" and unshared(stack, "operator"),
        )
        yield stack, next((each for each in choices if each), last)


def on_the_path(changes: Sequence[Change], before: int | None, after: int | None) -> pa.Table:
    """The last row has the rest, so that they add up. Without the runs' times, they go by their counts."""
    rows = _largest([_row(each, each.before[1], each.after[1]) for each in changes])
    if before is not None and after is not None:
        rest = [
            whole - sum(row[key] for row in rows)
            for key, whole in (("before_ns", before), ("after_ns", after))
        ]
        nothing = np.full(3, np.nan)
        rows.append(_row(Change(REMAINDER, None, None, nothing, nothing), *rest))
    return pa.Table.from_pylist(rows, SCHEMA)


def hidden(changes: Sequence[Change]) -> pa.Table:
    """Work that ran beside the critical path. A blocking call is no work."""
    working = (each for each in changes if each.named.kind not in ("sync", "host", "idle"))
    rows = [_row(each, *(max(own[2] - own[1], 0) for own in (each.before, each.after))) for each in working]
    return pa.Table.from_pylist(_largest([row for row in rows if row["delta_ns"]]), SCHEMA)


def _row(change: Change, before: float, after: float) -> dict[str, Any]:
    texts = (text and valid_text(text) for text in (*change.named, change.within, change.status))
    counts = (None if np.isnan(own[0]) else round(float(own[0]), 3) for own in (change.before, change.after))
    times = round(after) - round(before), round(before), round(after)
    return dict(zip(SCHEMA.names, (*texts, *times, *counts), strict=True))


def _largest(rows: list[dict[str, Any]]) -> list[dict[str, Any]]:
    def size(row: dict[str, Any]) -> tuple[float, float]:
        return abs(row["delta_ns"]), abs(row["after_count"] - row["before_count"])

    is_timed = any(row["before_ns"] or row["after_ns"] for row in rows)
    rows = sorted((row for row in rows if size(row)[0 if is_timed else 1]), key=lambda row: row["name"])
    return sorted(rows, key=size, reverse=True)[:_MOST_ROWS]
