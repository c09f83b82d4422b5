"""What `tracemerge.summary()` returns."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

import pyarrow as pa
from attrs import frozen

from tracemerge.timeline.arrays import utf8

from .model import Report, json_text

_TABLES = (
    *("causes", "collectives", "ranks", "steps", "devices", "gaps", "operators", "ranges", "kernels"),
    *("calls", "commands", "waves", "stalls", "lines"),
)


@frozen(kw_only=True, eq=False, repr=False)
class Summary(Mapping[str, pa.Table]):
    """Why a run was slow and where its time went. A table is `summary.causes` or `summary["causes"]`."""

    causes: pa.Table
    collectives: pa.Table
    ranks: pa.Table
    steps: pa.Table
    devices: pa.Table
    gaps: pa.Table
    operators: pa.Table
    ranges: pa.Table
    kernels: pa.Table
    calls: pa.Table
    commands: pa.Table
    waves: pa.Table
    stalls: pa.Table
    lines: pa.Table
    judged_ns: int | None
    """How long the steps took in which causes were looked for. None if none could be."""
    notes: list[str]
    """What the figures leave out, and why."""
    report: Report
    """How the inputs were read and placed."""
    _waiting: pa.Table | None = None
    """The rows of `figures.waiting`, for the picture."""
    _waits_at_start: Mapping[int, int] = {}
    """By collective, the waiting that only shows when the recordings began."""
    _has_several_runs: bool = False
    _as_html: Callable[["Summary"], str] | None = None
    """Draws it in a notebook."""

    def __getitem__(self, name: str) -> pa.Table:
        if name not in _TABLES:
            raise KeyError(name)
        return getattr(self, name)

    def __iter__(self) -> Iterator[str]:
        return iter(_TABLES)

    def __len__(self) -> int:
        return len(_TABLES)

    def __repr__(self) -> str:
        return f"<Summary: {', '.join(f'{name} {len(table):,}' for name, table in self.items())}>"

    def _repr_html_(self) -> str | None:
        return self._as_html(self) if self._as_html else None

    def to_dict(self) -> dict[str, Any]:
        lists = {name: table.to_pylist() for name, table in self.items()}
        notes = [utf8(note).decode() for note in self.notes]
        return {
            "timeline": utf8(self.report.timeline).decode(),
            "judged_ns": self.judged_ns,
            **lists,
            "notes": notes,
        }

    def to_json(self) -> str:
        return json_text(self.to_dict())
