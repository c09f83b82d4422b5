"""The files that DuckDB reads as the schema `stored`.

Parquet keeps a long kernel name once, and DuckDB scans it in bounded memory as often as a query needs.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from enum import IntEnum
from functools import cache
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


_LEAST_BYTES = 2**19  # in a row group, each of which takes time to write and to scan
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
        self._held: defaultdict[str, list[pa.RecordBatch]] = defaultdict(list)
        self._held_bytes = Counter[str]()

    def write(self, table: str, **columns: Any) -> None:
        self._held[table].append(batch := events.build(SCHEMAS[table], columns))
        self._held_bytes[table] += batch.get_total_buffer_size()
        if self._held_bytes[table] >= _LEAST_BYTES:
            self._flush(table)

    def _flush(self, table: str) -> None:
        schema, batches = SCHEMAS[table], self._held.pop(table)
        if table not in self._writers:
            texts = [field.name for field in schema if field.type == _WORD]
            self._writers[table] = ParquetWriter(
                unique_path(self._folder / table),
                schema,
                compression="none",
                use_dictionary=texts,
                store_schema=False,
                write_statistics=[field.name for field in schema if field.type == pa.int64()],
            )
        self._writers[table].write_batch(batches[0] if len(batches) == 1 else events.concatenate(batches))
        self._held_bytes[table] = 0

    def write_rows(self, table: str, rows: Iterable[Sequence[Any]]) -> None:
        # A name that came from a file's name need not be UTF-8.
        cells = [[arrays.utf8(cell) if isinstance(cell, str) else cell for cell in row] for row in rows]
        fields = enumerate(SCHEMAS[table])
        self.write(
            table, **{field.name: pa.array([row[at] for row in cells], field.type) for at, field in fields}
        )

    def close(self) -> None:
        for table in list(self._held):
            self._flush(table)
        for writer in self._writers.values():
            writer.close()


def words(kind: type[IntEnum], values: Ints) -> pa.DictionaryArray:
    return arrays.coded(values, _names(kind))


@cache
def _names(kind: type[IntEnum]) -> pa.StringArray:
    return arrays.strings([each.name.lower() for each in kind])
