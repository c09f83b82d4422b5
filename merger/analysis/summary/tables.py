"""The tables of a summary. The JSON form has these same keys."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import pyarrow as pa
from attrs import frozen

from tracemerge.timeline.arrays import utf8

from ...report.model import Report, json_text

_TEXT_COLUMNS = ("kind", "name", "host", "device", "instruction", "source", "kernel", "input", "last_input")


def _schema(*names: str) -> pa.Schema:
    return pa.schema((name, pa.string() if name in _TEXT_COLUMNS else pa.int64()) for name in names)


COLLECTIVES = _schema(
    "id", "ts", "dur_ns", "kind", "step", "members", "last_rank", "last_input", "wait_ns", "max_wait_ns"
)
RANKS = _schema(
    "rank", "host", "collectives", "times_last", "caused_wait_ns", "wait_ns", "steps", "mean_step_ns"
)
STEPS = _schema("step", "rank", "input", "name", "ts", "dur_ns", "wait_ns", "caused_wait_ns")
DEVICES = _schema(
    *("device", "rank", "ts", "span_ns", "busy_ns", "compute_ns", "communication_ns", "copy_ns", "idle_ns"),
    "wait_ns",
)
KERNELS = _schema("name", "kind", "count", "total_ns", "min_ns", "max_ns")
STALLS = _schema(
    *("instruction", "kernel", "code_object", "address", "source"),
    *("count", "stall_cycles", "duration_cycles", "idle_cycles"),
)
_NAMES = ("collectives", "ranks", "steps", "devices", "kernels", "stalls")


def table_of(schema: pa.Schema, rows: Sequence[Mapping[str, Any]]) -> pa.Table:
    """A key that a row lacks is null."""
    columns = {name: [row.get(name) for row in rows] for name in schema.names}
    for name in columns.keys() & _TEXT_COLUMNS:
        # A name that came from a file's name need not be UTF-8.
        columns[name] = [text and utf8(text) for text in columns[name]]
    return pa.table(columns, schema)


@frozen(kw_only=True, eq=False, repr=False)
class Summary(Mapping[str, pa.Table]):
    """Who was late and where the time went, as Arrow tables: `summary.kernels` or `summary["kernels"]`."""

    collectives: pa.Table
    ranks: pa.Table
    steps: pa.Table
    devices: pa.Table
    kernels: pa.Table
    stalls: pa.Table
    notes: list[str]
    """What the figures leave out, and why."""
    report: Report
    """How the inputs were read and placed."""

    def __getitem__(self, name: str) -> pa.Table:
        if name not in _NAMES:
            raise KeyError(name)
        return getattr(self, name)

    def __iter__(self) -> Iterator[str]:
        return iter(_NAMES)

    def __len__(self) -> int:
        return len(_NAMES)

    def __repr__(self) -> str:
        return f"<Summary: {', '.join(f'{name} {len(table):,}' for name, table in self.items())}>"

    def to_dict(self) -> dict[str, Any]:
        lists = {name: table.to_pylist() for name, table in self.items()}
        notes = [utf8(note).decode() for note in self.notes]
        return {"timeline": utf8(self.report.timeline).decode(), **lists, "notes": notes}

    def to_json(self) -> str:
        return json_text(self.to_dict())
