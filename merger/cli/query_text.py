"""The rows of a query as text or JSON, a batch at a time."""

import shutil
import sys
from collections.abc import Iterator
from itertools import chain

import pyarrow as pa

from ..report.model import json_text
from .summary_text import table_lines


def as_json(batches: pa.RecordBatchReader) -> Iterator[str]:
    separator = "[\n"
    for batch in filter(len, batches):
        yield separator + json_text(_with_dates_as_text(batch).to_pylist()).removeprefix("[\n").removesuffix(
            "\n]\n"
        )
        separator = ",\n"
    yield "[]\n" if separator == "[\n" else "\n]\n"


def as_text(batches: pa.RecordBatchReader) -> Iterator[str]:
    """Each batch is set by itself, so that none waits for the rest. Texts are cut only to fit a terminal."""
    width = shutil.get_terminal_size().columns if sys.stdout.isatty() else sys.maxsize
    texts = [field.name for field in batches.schema if not _is_number(field.type)]
    filled = filter(len, batches)
    for number, batch in enumerate(chain([next(filled, batches.schema.empty_table())], filled)):
        columns = _with_dates_as_text(batch).to_pydict().items()
        cells = {name: ["NULL" if cell is None else str(cell) for cell in own] for name, own in columns}
        heading, *lines = table_lines(cells, texts, width)
        yield "".join(f"{line}\n" for line in (lines if number else [heading, *lines]))


def _with_dates_as_text(batch: pa.RecordBatch) -> pa.RecordBatch:
    """Python's dates cannot hold nanoseconds."""
    types = [pa.string() if pa.types.is_timestamp(field.type) else field.type for field in batch.schema]
    return batch.cast(pa.schema(zip(batch.schema.names, types, strict=True)))


def _is_number(kind: pa.DataType) -> bool:
    return any(test(kind) for test in (pa.types.is_integer, pa.types.is_floating, pa.types.is_decimal))
