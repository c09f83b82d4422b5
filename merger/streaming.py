"""What `batches` returns."""

from collections.abc import Generator
from typing import Any, TypeAlias

import pyarrow as pa

from tracemerge.timeline.errors import UsageError

from .report.model import Report

BatchesAndReports: TypeAlias = Generator[pa.RecordBatch | Report, None, None]
"""A report, the batches, and the complete report. Closing or dropping it removes the temporary files."""


class Batches(Generator[pa.RecordBatch, None, None]):
    """A generator of the aligned events. Nothing is read until a batch or the report is asked for.

    If there is no event, it yields one batch without rows, so that a table can still be built from it.
    """

    def __init__(self, schema: pa.Schema, items: BatchesAndReports) -> None:
        self.schema, self._items = schema, items
        self._report: Report | None = None

    @property
    def report(self) -> Report:
        """How the sources were placed. What the selection left out is counted once all batches are taken."""
        if self._report is None and isinstance(first := next(self._items, None), Report):
            self._report = first
        if self._report is None:
            raise UsageError(
                "there is no report, since the batches were closed or failed before they were read"
            )
        return self._report

    def read_all(self) -> pa.Table:
        """The remaining batches as one table."""
        return pa.Table.from_batches(self, self.schema)

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        """Lets Arrow, Polars and DuckDB take the batches directly."""
        return pa.RecordBatchReader.from_batches(self.schema, self).__arrow_c_stream__(requested_schema)

    def send(self, value: None, /) -> pa.RecordBatch:
        while isinstance(item := next(self._items), Report):
            self._report = item
        return item

    def throw(self, *error: Any) -> pa.RecordBatch:
        return self._items.throw(*error)

    def close(self) -> None:
        self._items.close()

    def __enter__(self) -> "Batches":
        return self

    def __exit__(self, *error: object) -> None:
        self.close()
