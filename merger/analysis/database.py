"""The tables in DuckDB. Only `summary`, `query` and the HTML report import this."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from importlib.resources import files
from pathlib import Path
from typing import Any

import duckdb
import numpy as np
import pyarrow as pa
from duckdb.func import ARROW, SPECIAL

from tracemerge.exporters import json_text
from tracemerge.timeline import Kind, arrays
from tracemerge.timeline.coded import groups
from tracemerge.timeline.errors import TracemergeError, UsageError
from tracemerge.timeline.model import arguments
from tracemerge.timeline.store.batch_file import unique_path
from tracemerge.timeline.store.event_column import EventColumn

from ..relate.parents import find_parents
from ..select.stage import Selected
from ..workers.pool import Workers
from .stored import SCHEMAS
from .tables import write_tables

_LEAST_MEMORY = 256 * 2**20
_ROWS_IN_BATCH = 8192
# DuckDB would otherwise download an extension as soon as a query names one of its functions.
_OFFLINE: dict[str, Any] = {"autoinstall_known_extensions": False, "autoload_known_extensions": False}


def check_syntax(sql: str) -> None:
    """A typing error is reported at once, not after minutes of reading."""
    with duckdb.connect(config=_OFFLINE) as connection, _plain_errors():
        if not connection.extract_statements(arrays.utf8(sql).decode()):
            raise UsageError("the query is empty")


@contextmanager
def open_database(
    selected: Selected, workers: Workers, memory: int, for_figures: bool
) -> Iterator["Database"]:
    """`memory` is the budget of each core."""
    folder = unique_path(workers.scratch)
    write_tables(selected, workers, folder, for_figures)
    workers.stop()
    limits: dict[str, Any] = {
        "threads": workers.cores,
        "memory_limit": f"{max(memory * workers.cores, _LEAST_MEMORY)}B",
        "temp_directory": str(folder / "spilled"),
    }
    with duckdb.connect(config=_OFFLINE | limits) as connection:
        yield Database(connection, selected, folder)


class Database:
    def __init__(self, connection: duckdb.DuckDBPyConnection, selected: Selected, folder: Path) -> None:
        self._connection, self._selected, self._first_ids = connection, selected, selected.related.first_ids
        self._finding_parents = threading.Lock()
        connection.execute("CREATE SCHEMA stored; SET enable_progress_bar = false")
        for table in SCHEMAS:
            # A view takes no parameters.
            paths = ", ".join(
                str(duckdb.ConstantExpression(str(path))) for path in sorted((folder / table).iterdir())
            )
            connection.execute(
                f"CREATE VIEW stored.{table} AS FROM read_parquet([{paths}], hive_partitioning = false)"
            )
        for name, function, result in (
            ("parent_of", self._parents_of, "BIGINT"),
            ("arguments_of", self._arguments_of, "VARCHAR"),
        ):
            connection.create_function(name, function, ["BIGINT"], result, type=ARROW, null_handling=SPECIAL)
        self.run_file("tables.sql")
        # A query reaches these tables and nothing else: no other file, no network and no extension.
        connection.execute("SET allowed_directories = ?", [[str(folder)]])
        connection.execute("SET enable_external_access = false; SET lock_configuration = true")

    def add(self, name: str, table: pa.Table) -> None:
        self._connection.register(name, table)

    def run_file(self, name: str) -> None:
        with _plain_errors():
            self._connection.execute(files(__package__).joinpath(name).read_text("utf-8"))

    def batches(self, sql: str, parameters: object = None) -> pa.RecordBatchReader:
        """The result of the last statement, which is computed as it is read."""
        with _plain_errors():
            rows = self._connection.sql(arrays.utf8(sql).decode(), params=parameters)
            if rows is None:
                raise UsageError("the last statement gives no rows; end with a SELECT")
            # This numbers the names that repeat, which one JSON object could not hold.
            result: pa.RecordBatchReader = rows.select("*").to_arrow_reader(_ROWS_IN_BATCH)

        def checked() -> Iterator[pa.RecordBatch]:
            with _plain_errors():
                yield from result

        return pa.RecordBatchReader.from_batches(result.schema, checked())

    def _arguments_of(self, ids: pa.ChunkedArray) -> pa.Array:
        wanted = arrays.to_numpy(ids.combine_chunks())
        home = np.searchsorted(self._first_ids, wanted, side="right") - 1
        by_source, parts = list(groups(home)), []
        for rows in by_source:
            source = self._selected.related.sources[home[rows[0]]]
            args = source.recording.take(wanted[rows] - self._first_ids[source.index], ["args"])["args"]
            parts.append(
                json_text.objects(
                    args if self._selected.selection.args else arguments.no_arguments(len(rows))
                )
            )
        return pa.concat_arrays(parts).take(arrays.to_arrow(np.argsort(np.concatenate(by_source))))

    def _parents_of(self, ids: pa.ChunkedArray) -> pa.Array:
        with self._finding_parents:
            parents = self._parents.take(arrays.to_numpy(ids.combine_chunks()))
        return arguments.only(parents - 1, parents > 0)

    @cached_property
    def _parents(self) -> EventColumn:
        related = self._selected.related
        chosen = (
            (events, kept & (events.kind != Kind.COUNTER))
            for source in related.sources
            for _, events, kept in self._selected.batches(source.index)
        )
        return find_parents(chosen, self._first_ids, related.span, len(related.tracks.all), related.scratch)


@contextmanager
def _plain_errors() -> Iterator[None]:
    try:
        yield
    except duckdb.OutOfMemoryException:
        raise TracemergeError("the query needs more memory than --memory allows; raise it") from None
    except duckdb.IOException as error:
        raise TracemergeError(f"the query failed: {_first_lines(error)}") from None
    except (duckdb.Error, pa.ArrowException, OSError) as error:
        raise UsageError(f"the query failed: {_first_lines(error)}") from None


def _first_lines(error: Exception) -> str:
    """DuckDB goes on to quote the query, with a mark under the place."""
    return " ".join(str(error).partition("\n\n")[0].split())
