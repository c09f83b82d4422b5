"""What `tracemerge.diff()` returns, and what a reader sees of it."""

import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any, NamedTuple

import pyarrow as pa
from attrs import frozen

from tracemerge.timeline.arrays import valid_text
from tracemerge.timeline.errors import UsageError
from tracemerge.timeline.wording import format_duration, parse_duration, plural

from .cells import Row, Section, without_empty_columns
from .model import Report, json_text

_PERCENT = re.compile(r"\s*([0-9]{1,9}(?:\.[0-9]*)?|\.[0-9]+)\s*%\s*")
# What a kernel's signature has before its name.
_SCOPES = re.compile(r"^void (?:\w+::|\(anonymous namespace\)::)*")
_SUBJECTS = {"step": "the mean step took", "run": "the run took", "waves": "the traced waves ran for"}
_COUNTS = ("before_count", "after_count")
# A smaller change, as a share of the first run's time, is not worth a line.
_LEAST_SHOWN, _LEAST_HIDDEN = 0.002, 0.01


class Side(NamedTuple):
    unit: str
    """What `time_ns` is of: the mean `step`, the whole `run`, or a thread trace's `waves`."""
    time_ns: int | None
    steps: int
    ranks: int
    report: Report


@frozen(kw_only=True, eq=False, repr=False)
class Diff:
    """What changed between two runs."""

    verdict: str
    """`slower`, `faster`, `same` or `unclear`."""
    delta_ns: int | None
    noise_ns: int | None
    before: Side
    after: Side
    changes: pa.Table
    """They add up to `delta_ns`."""
    hidden: pa.Table
    """Changes of work that ran beside the critical path."""
    unlike: list[str]
    """How the two differ in what they ran on, or in how they were recorded."""
    notes: list[str]
    _as_html: Callable[["Diff"], str] | None = None

    def is_slower_by(self, limit: str) -> bool:
        """Whether it is slower by more than the noise, and by more than a limit like `5%` or `2ms`."""
        share, nanoseconds = parse_limit(limit)
        return (
            self.verdict == "slower"
            and (self.delta_ns or 0) > share * (self.before.time_ns or 0) + nanoseconds
        )

    def __repr__(self) -> str:
        return f"<Diff: {headline(self)}>"

    def _repr_html_(self) -> str | None:
        return self._as_html(self) if self._as_html else None

    def to_dict(self) -> dict[str, Any]:
        sides = {
            name: {key: value for key, value in side._asdict().items() if key != "report"}
            for name, side in (("before", self.before), ("after", self.after))
        }
        return {
            "verdict": self.verdict,
            "delta_ns": self.delta_ns,
            "noise_ns": self.noise_ns,
            **sides,
            "changes": self.changes.to_pylist(),
            "hidden": self.hidden.to_pylist(),
            "unlike": list(map(valid_text, self.unlike)),
            "notes": list(map(valid_text, self.notes)),
        }

    def to_json(self) -> str:
        return json_text(self.to_dict())


def parse_limit(limit: str) -> tuple[float, int]:
    """A share and a number of nanoseconds, of which one is 0."""
    if found := _PERCENT.fullmatch(limit):
        return float(found[1]) / 100, 0
    with suppress(UsageError):
        if (nanoseconds := parse_duration(limit)) >= 0:
            return 0.0, nanoseconds
    raise UsageError(f"{limit!r} is no limit; write a share like 5%, or a duration like 2ms")


def headline(diff: Diff) -> str:
    before, after = diff.before.time_ns, diff.after.time_ns
    if diff.delta_ns is None or not before or not after:
        return f"{diff.verdict}: the two runs have no times that can be compared"
    times = f"{_SUBJECTS[diff.before.unit]} {format_duration(after)}, against {format_duration(before)}"
    return f"{diff.verdict}: {times} ({_signed(diff.delta_ns)}, {diff.delta_ns / before:+.1%})"


def remarks(diff: Diff) -> Iterator[str]:
    """The sentences below the headline."""
    if diff.noise_ns is not None:
        sizes = [plural(side.steps, "step") for side in (diff.before, diff.after)]
        basis = (
            f"With {sizes[0]} before and {sizes[1]} after"
            if diff.before.steps
            else "With no steps to compare"
        )
        yield f"{basis}, up to {format_duration(diff.noise_ns)} may be noise."
    yield from (f"unlike: {text}" for text in diff.unlike)
    yield from (f"note: {text}" for text in diff.notes)


def diff_sections(diff: Diff, most: int) -> Iterator[Section]:
    whole, each = diff.before.time_ns or 0, "for each step" if diff.before.unit == "step" else ""
    changes = diff.changes.to_pylist()
    named = [row for row in changes if row["kind"] != "remainder"]
    shown = [row for row in named[:most] if abs(row["delta_ns"]) >= _LEAST_SHOWN * whole]
    if shown and len(named) < len(changes):
        rest = {
            key: sum(row[key] for row in changes[len(shown) :])
            for key in ("delta_ns", "before_ns", "after_ns")
        }
        shown.append(changes[-1] | rest | {"kind": ""})
    hidden = [
        row for row in diff.hidden[: most // 2].to_pylist() if abs(row["delta_ns"]) >= _LEAST_HIDDEN * whole
    ]
    texts = ["kind", "name", "within"]
    yield from without_empty_columns(
        Section("changes", "Changes", each, list(map(_cells, shown)), texts),
        Section("hidden", "Changes that other work hides", each, list(map(_cells, hidden)), texts),
    )


def _cells(row: Row) -> dict[str, str]:
    counts = [
        f"{row[key]:,.4g}" if row[key] and row[key] < 1000 else f"{row[key] or 0:,.0f}" for key in _COUNTS
    ]
    return {
        "change": _signed(row["delta_ns"]),
        "before": format_duration(row["before_ns"]),
        "after": format_duration(row["after_ns"]),
        "count": row["status"]
        or (" → ".join(counts) if counts[0] != counts[1] else counts[0] * (counts[0] != "0")),
        "kind": row["kind"],
        "name": _SCOPES.sub("", row["name"]),
        "within": row["within"] or "",
    }


def _signed(nanoseconds: int) -> str:
    return "+" * (nanoseconds > 0) + format_duration(nanoseconds)
