"""The files that DuckDB reads as the schema `stored`.

Parquet keeps a long kernel name once, and DuckDB scans it in bounded memory as often as a query needs.
"""

from collections.abc import Iterable, Sequence
from enum import IntEnum
from pathlib import Path
from typing import Any

import pyarrow as pa
from pyarrow.parquet import ParquetWriter

from tracemerge.timeline import arrays
from tracemerge.timeline.arrays import Ints
from tracemerge.timeline.model import events
from tracemerge.timeline.store.batch_file import unique_path


def _schema(names: str, **types: pa.DataType) -> pa.Schema:
    return pa.schema((name, types.get(name, pa.int64())) for name in names.split())


_TEXT, _WORD = pa.string(), events.TEXT
SCHEMAS = {
    "source": _schema(
        "id label format host rank placement error_ns start_ns end_ns",
        **dict.fromkeys(("label", "format", "host", "placement"), _TEXT),
    ),
    "track": _schema(
        "id parent_id kind name host rank device number unit position",
        **dict.fromkeys(("kind", "name", "host", "device", "unit"), _TEXT),
    ),
    "slice": _schema(
        "id source track_id rank ts dur name category role step work_ns",
        **dict.fromkeys(("name", "category", "role"), _WORD),
    ),
    "counter": _schema("track_id ts value", value=pa.float64()),
    "edge": _schema("cause effect kind", kind=_WORD),
    "step": _schema("id rank run number name ts dur source slice_id verdict", name=_TEXT, verdict=_WORD),
    "member": _schema(
        "position collective slice_id source owner rank ts dur operation step_id size last_rank wait_ns"
        " caused_ns bytes group missing verdict",
        operation=_TEXT,
        group=_TEXT,
        missing=pa.list_(pa.int64()),
        verdict=_WORD,
    ),
    "activity": _schema("track_id ts dur doing", doing=_WORD),
    "work": _schema("device ts end_ts role work_ns thread launched returned", role=_WORD),
    "lacking": _schema("device ts"),
    "scope": _schema("key role count device_ns total_device_ns host_ns total_host_ns", role=_WORD),
    "scope_name": _schema("key name", name=_TEXT),
    "call": _schema(
        "source track_id name category role is_command ts dur is_unfinished failed result line launched",
        **dict.fromkeys(("name", "category", "role"), _WORD),
        **dict.fromkeys(("is_command", "is_unfinished", "failed"), pa.bool_()),
        result=_TEXT,
    ),
    "loss": _schema("source track_id ts dur lost"),
    "instruction": _schema(
        "source name code_object address line waits_for stall_cycles duration_cycles idle_cycles",
        name=_WORD,
        line=_TEXT,
        waits_for=_TEXT,
    ),
    "wave": _schema(
        "source name is_selected has_instructions instructions busy_cycles stall_cycles idle_cycles",
        name=_WORD,
        **dict.fromkeys(("is_selected", "has_instructions"), pa.bool_()),
    ),
}


class Files:
    """A new file for each table that is written to."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._writers: dict[str, ParquetWriter] = {}

    def write(self, table: str, **columns: Any) -> None:
        schema = SCHEMAS[table]
        if table not in self._writers:
            texts = [field.name for field in schema if field.type == _WORD]
            self._writers[table] = ParquetWriter(
                unique_path(self._folder / table),
                schema,
                compression="none",
                use_dictionary=texts,
                store_schema=False,
            )
        self._writers[table].write_batch(events.build(schema, columns))

    def write_rows(self, table: str, rows: Iterable[Sequence[Any]]) -> None:
        # A name that came from a file's name need not be UTF-8.
        cells = [[arrays.utf8(cell) if isinstance(cell, str) else cell for cell in row] for row in rows]
        fields = enumerate(SCHEMAS[table])
        self.write(
            table, **{field.name: pa.array([row[at] for row in cells], field.type) for at, field in fields}
        )

    def close(self) -> None:
        for writer in self._writers.values():
            writer.close()


def words(kind: type[IntEnum], values: Ints) -> pa.DictionaryArray:
    return arrays.coded(values, arrays.strings([each.name.lower() for each in kind]))
