"""A profiler's SQLite database, read without changing it and as far as its damage allows."""

import shutil
import sqlite3
import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from functools import partial
from itertools import count, islice
from pathlib import Path
from typing import Any, Literal, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from tracemerge.timeline import Recorder
from tracemerge.timeline.wording import UNKNOWN, some

from . import limits
from .input import Input
from .rows import Rows
from .sqlite_salvage import SCHEMA_PAGE, Header, count_blank_pages, salvaging

_BATCH_ROWS = 16_384
_ARROW_TYPES = {"integer": pa.int64(), "real": pa.float64(), "text": pa.binary(), "blob": pa.binary()}
# SQLite quotes the broken bytes in its messages, and Python then fails to decode those.
_BROKEN = (sqlite3.Error, UnicodeError)
_SCHEMA = "the list of tables"
_HOLE = bytes(64)
# A view is a program, and may never end. Reading a real file takes a few of SQLite's steps for each byte.
_STEPS_PER_BYTE, _FREE_STEPS, _STEPS_PER_CHECK = 500, 10**7, 10**5


class Column(NamedTuple):
    """How to select one column. SQLite lets any cell hold any type, so each is cast."""

    type: Literal["integer", "real", "text", "blob"]
    source: str
    """The table's column that it needs, in lower case."""
    expression: str = "{}"
    """SQL, in which the braces stand for `source`."""

    def sql(self) -> str:
        quoted = f'"{self.source}"'
        return f"cast({self.expression.format(quoted)} as {self.type})"


class Database:
    """Names of tables and all SQL must be the reader's own, never text from the file or the user."""

    def __init__(
        self, connection: sqlite3.Connection, path: Path, out: Recorder, lost: Sequence[str] | None
    ) -> None:
        """`lost` is for a damaged file, and names the tables that lost rows."""
        self._connection, self._path, self._out, self._lost = connection, path, out, lost or ()
        self.is_damaged = lost is not None
        self._hole, connection.text_factory = b"\0" if self.is_damaged else _HOLE, self._text
        listed = connection.execute(
            "select name || '', type from sqlite_master where type in ('table', 'view') and name is not null"
        )
        self.tables: dict[str, str] = dict(listed)
        """Whether each is a "table" or a "view"."""

    def _text(self, cell: bytes) -> str:
        """A hole that lies within one long text leaves the file's structure sound."""
        if self._hole in cell:
            self._out.damage(f"a text in it has a hole of zeros, and is shown as {UNKNOWN}")
            return UNKNOWN
        return cell.decode(errors="replace")

    def _texts(self, cells: pa.BinaryArray) -> pa.StringArray:
        """`_text` for a column."""
        if not pc.match_substring(cells, self._hole).true_count:
            with suppress(pa.ArrowInvalid):
                return cells.cast(pa.string())
        return pa.array(
            [None if cell is None else self._text(cell) for cell in cells.to_pylist()], pa.string()
        )

    def may_have_lost(self, *tables: str) -> bool:
        """Whether damage may have taken rows of a table that has one of these names."""
        is_unlisted = _SCHEMA in self._lost and self.tables.keys().isdisjoint(tables)
        return is_unlisted or any(table in self._lost for table in tables)

    def add_view(self, name: str, sql: str) -> None:
        """It lasts as long as the connection, and leaves the file as it is."""
        self._connection.execute(f"create temp view {name} as {sql}")
        self.tables[name] = "view"

    def query(self, table: str, sql: str, *parameters: Any) -> Iterator[Any]:
        """The result's rows up to any damage, which is reported under the name `table`."""
        try:
            yield from self._connection.execute(sql, parameters)
        except _BROKEN as error:
            if _is_over_limit(error):
                raise
            kind = self.tables.get(table, "table")
            if kind == "view" or not self.may_have_lost(table):  # else it has been reported
                self._out.cut(f"the {kind} {table} cannot be read to its end: {error}")

    def columns(self, table: str, source: str = "") -> set[str]:
        """In lower case; none if the table is absent or broken. `source` is as for `rows`."""
        if table not in self.tables:
            return set()
        try:
            cursor = self._connection.execute(f"select * from {source or table} limit 0")
        except _BROKEN as error:
            self._out.damage(f"the {self.tables[table]} {table} cannot be read: {error}")
            return set()
        return {name.lower() for name, *_ in cursor.description}

    def rows(
        self, table: str, wanted: Mapping[str, Column], where: str = "1", *parameters: Any, source: str = ""
    ) -> Iterator[Rows]:
        """The table in batches, with those of the wanted columns that this version of it has.

        `source` is a subquery to read in its place, such as a join with another table.
        """
        present = self.columns(table, source)
        columns = {name: column for name, column in wanted.items() if column.source in present}
        if not columns:
            return
        sql = f"select {', '.join(map(Column.sql, columns.values()))} from {source or table} where ({where})"
        types, first = [_ARROW_TYPES[column.type] for column in columns.values()], 1
        if ranges := () if source else self._row_id_ranges(table):
            sql = f"{sql} and _rowid_ between ? and ?"
            fetch = partial(_fetch, self._path, sql, parameters, types, len(ranges))
            batches = self._out.map(fetch, ranges)
        else:
            batches = _batches(self.query(table, sql, *parameters), types)
        for batch in filter(None, batches):
            cells = zip(columns.items(), batch, strict=True)
            typed = {name: self._texts(own) if kind.type == "text" else own for (name, kind), own in cells}
            yield Rows(typed, len(batch[0]), first)
            first += len(batch[0])

    def _row_id_ranges(self, table: str) -> list[tuple[int, int]]:
        """A batch each, if workers can fetch the table in parts. Most of a reader's time goes into that."""
        if self.is_damaged or self.tables[table] != "table" or {"_rowid_"} <= self.columns(table):
            return []
        with suppress(sqlite3.OperationalError):  # it has no row ids
            ends = f"select (select min(_rowid_) from {table}), (select max(_rowid_) from {table})"
            first, last = self._connection.execute(ends).fetchone()
            if first is not None and _BATCH_ROWS < last - first < self._path.stat().st_size:
                return [(at, min(at + _BATCH_ROWS - 1, last)) for at in range(first, last + 1, _BATCH_ROWS)]
        return []

    def select(self, table: str, wanted: Iterable[Column], where: str = "1") -> Iterator[Any]:
        """The distinct rows of a table that describes others. A column that it lacks is all None."""
        if present := self.columns(table):
            cells = ", ".join(column.sql() if column.source in present else "null" for column in wanted)
            yield from self.query(table, f"select distinct {cells} from {table} where {where}")

    def count(self, table: str, where: str = "1") -> int:
        """Takes any name that the file lists."""
        quoted = table.replace('"', '""')
        return sum(rows for (rows,) in self.query(table, f'select count(*) from "{quoted}" where {where}'))


def _batches(rows: Iterator[Any], types: Sequence[pa.DataType]) -> Iterator[list[pa.Array]]:
    while batch := list(islice(rows, _BATCH_ROWS)):
        yield list(map(pa.array, zip(*batch, strict=True), types))


def _fetch(
    path: Path,
    sql: str,
    parameters: Sequence[Any],
    types: Sequence[pa.DataType],
    parts: int,
    row_ids: tuple[int, int],
) -> list[pa.Array]:
    with closing(_connect(path, parts)) as connection:
        connection.set_authorizer(_authorize)
        connection.text_factory = bytes
        return next(_batches(connection.execute(sql, (*parameters, *row_ids)), types), [])


def integer(name: str) -> Column:
    return Column("integer", name.lower())


def text(name: str) -> Column:
    return Column("text", name.lower())


@contextmanager
def opened(file: Input, out: Recorder, kind: str) -> Iterator[Database]:
    """Within it, an error of SQLite's says that the file cannot be read as `kind`: "a rocpd database"."""
    path, lost = file.unpacked_path(), None
    try:
        if fault := _fault_of(path):
            path, lost = _salvaged(file, path, fault, out)
        with closing(_connect(path)) as connection:
            connection.set_authorizer(_authorize)
            yield Database(connection, path, out, lost)
    except _BROKEN as error:
        over = f"a view in it takes over {_STEPS_PER_BYTE} of SQLite's steps for each byte of the file"
        raise file.error(f"cannot be read as {kind}: {over if _is_over_limit(error) else error}") from None


def peek(file: Input, sql: str) -> list[Any]:
    """For planning: a short result, or none from a file that is broken. Reading it will say how."""
    try:
        with closing(_connect(file.unpacked_path())) as connection:
            connection.set_authorizer(_authorize)
            return connection.execute(sql).fetchall()
    except _BROKEN:
        return []


def _fault_of(path: Path) -> str | None:
    """What is wrong with the file as a whole. Queries notice only some damage, and only in their tables."""
    header, size = Header.of(path), path.stat().st_size
    if not header.is_possible:
        return None  # SQLite refuses it
    if not _has_log(path):
        if size < header.stated_size:
            return (
                f"the file is cut: it has {size:,} of the {header.stated_size:,} bytes that its header states"
            )
        if size % header.page_size or 0 < header.stated_size < size:
            return "the file does not end where its header says, as when its writer was stopped"
        if count_blank_pages(path, header.page_size) > header.free_pages:
            return "the file has a hole of zeros"
    with closing(_connect(path)) as connection, suppress(*_BROKEN):
        if connection.execute("pragma quick_check(1)").fetchone() == ("ok",):
            return None
    return "some of the file's pages are damaged"


def _salvaged(file: Input, path: Path, fault: str, out: Recorder) -> tuple[Path, list[str]]:
    """A copy with only the whole rows, and the names of the tables that lost some."""
    report = out.cut if path.stat().st_size < Header.of(path).stated_size else out.damage
    if path == file.path:
        path = Path(shutil.copyfile(path, Path(tempfile.mkdtemp(dir=file.scratch), "salvaged")))
    with salvaging(path) as salvage:
        lost = [] if salvage.prune(SCHEMA_PAGE) else [_SCHEMA]
        with closing(_connect(path)) as connection:
            listed = (
                "select coalesce(name, '') || '', cast(rootpage as integer) from sqlite_master"
                " where type = 'table' and rootpage > 1"
            )
            roots = dict(connection.execute(listed))
        lost += [table for table, root in roots.items() if not salvage.prune(root)]
    report(f"{fault}; rows are lost from {some(lost)}" if lost else fault)
    return path, lost


def _has_log(path: Path) -> bool:
    """A write-ahead log holds pages that are not yet in the file."""
    log = Path(f"{path}-wal")
    return log.is_file() and log.stat().st_size > 0


def _connect(path: Path, parts: int = 1) -> sqlite3.Connection:
    """It may take its share of the allowed steps, if the file is read in several `parts`."""
    # `immutable` keeps SQLite from leaving files beside the database, but would miss a write-ahead log.
    mode = "ro" if _has_log(path) else "ro&immutable=1"
    connection = sqlite3.connect(f"{path.absolute().as_uri()}?mode={mode}", uri=True)
    connection.text_factory = lambda cell: cell.decode(errors="replace")
    # Otherwise SQLite refuses a file that is shorter than its header says. Nothing becomes writable.
    connection.execute("pragma writable_schema = on")
    connection.setlimit(sqlite3.SQLITE_LIMIT_LENGTH, limits.MAX_RECORD_BYTES)
    size = sum(part.stat().st_size for part in (path, Path(f"{path}-wal")) if part.is_file())
    steps, most = count(0, _STEPS_PER_CHECK), _FREE_STEPS + _STEPS_PER_BYTE * size // parts
    connection.set_progress_handler(lambda: next(steps) > most, _STEPS_PER_CHECK)
    return connection


def _is_over_limit(error: Exception) -> bool:
    return getattr(error, "sqlite_errorcode", None) == sqlite3.SQLITE_INTERRUPT


def _authorize(action: int, _table: str | None, column: str | None, *_: str | None) -> int:
    """Views are code from the file. None may loop, ask about this machine, or see the environment."""
    if action in (sqlite3.SQLITE_RECURSIVE, sqlite3.SQLITE_PRAGMA):
        return sqlite3.SQLITE_DENY
    hidden = action == sqlite3.SQLITE_READ and column == "environment"
    return sqlite3.SQLITE_IGNORE if hidden else sqlite3.SQLITE_OK
