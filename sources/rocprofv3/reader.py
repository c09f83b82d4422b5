"""Finds the files of each run, and reads them in the order that their joins need."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from os.path import commonprefix
from pathlib import Path

from tracemerge.timeline import Recorder
from tracemerge.timeline.wording import some

from ..common.delimited import has_columns
from ..common.input import ENCODING, Input
from ..common.tabular import read_rows
from ..reader import Option
from .activity import Activity, Table
from .run import AGENT_COLUMNS, LABEL_COLUMNS, Agents, run_of

_HEADER_LINES = 8


class Rocprofv3Reader:
    """rocprofv3's kernels, copies, API calls and markers, from its CSV files, JSON or rocpd database."""

    name = "rocprofv3"
    options: Mapping[str, Option] = {"encoding": ENCODING}

    def detect(self, file: Input) -> bool:
        return _is_database(file) or _is_json(file) or _table_of(file) is not None or _lists_agents(file)

    def group(self, detected: Sequence[Input], unclaimed: Sequence[Input]) -> Iterable[Sequence[Input]]:
        runs: dict[tuple[Path, str], list[Input]] = defaultdict(list)
        schemas = [file.head for file in detected if _is_database(file)]
        for file in detected:
            if not _is_export(file, schemas):
                runs[file.path.parent, run_of(file.name)].append(file)
        for (_, run), files in runs.items():
            databases, documents = list(filter(_is_database, files)), list(filter(_is_json, files))
            tables = sorted((f for f in files if f not in databases + documents), key=_reading_order)
            yield from ([database] for database in databases)
            # Each form of a run repeats the others. A file with no prefix may be of any run.
            if databases and run:
                continue
            if documents and run:
                yield [documents[0], *tables]
                continue
            yield from ([document] for document in documents)
            if any(map(_table_of, tables)):
                yield from [tables] if run else _by_kernel_table(tables)

    def repeated_by(self, file: Input) -> list[str]:
        """The same run as a Perfetto trace."""
        run = run_of(file.name)
        has_kernels = _is_database(file) or _is_json(file) or _table_of(file) is Table.KERNELS
        return [f"{run}_results.pftrace"] if run and has_kernels else []

    def consults(self, file: Input) -> list[Path]:
        return [Path(f"{file.path}-wal"), _agents_beside(file, run_of(file.name))]

    def read(self, file: Input, out: Recorder) -> None:
        if _is_database(file):
            from . import rocpd  # sqlite3 is slow to import

            rocpd.read(file, out)
        elif _is_json(file):
            _read_json(file, out)
        elif any(map(_table_of, [file, *file.companions])):
            _read_tables([file, *file.companions], out)
        else:
            raise file.error("has no header of a rocprofv3 kernel, copy, API or marker trace")


def _by_kernel_table(tables: list[Input]) -> Iterable[list[Input]]:
    """A run has one table of kernels. Other renamed files go with the one whose name begins most alike."""
    leaders = [file for file in tables if _table_of(file) is Table.KERNELS] or tables[:1]
    runs = defaultdict(list)
    for file in tables:
        shared = {each: len(commonprefix([each.name, file.name])) for each in leaders}  # noqa: RUF071
        runs[file if file in shared else max(shared, key=shared.__getitem__)].append(file)
    return runs.values()


def _read_json(file: Input, out: Recorder) -> None:
    from .json_file import JsonFile  # slow to import

    (document := JsonFile(file, out)).read()
    tables = [each.name for each in file.companions if _table_of(each)]
    if tables and document.records and document.is_whole:
        out.note(f"CSV files that repeat it were not read: {some(tables)}")
    elif tables and document.records:
        out.warn(f"its CSV files may hold what is missing, so merge those in its place: {some(tables)}")
    elif tables:  # a run with a thread trace may leave the JSON without records
        _read_tables(file.companions, out)


def _read_tables(files: list[Input], out: Recorder) -> None:
    files = sorted(files, key=_reading_order)
    run = run_of(files[0].name)
    activity = Activity(out, _read_agents(files, run, out), run)
    for each in files:
        if table := _table_of(each):
            activity.read(table, read_rows(each, table.columns, out, texts=table.value), each.name)
    activity.finish(files[0])


def _agents_beside(file: Input, run: str) -> Path:
    return file.path.with_name(f"{run}_agent_info.csv".removeprefix("_"))


def _read_agents(files: list[Input], run: str, out: Recorder) -> Agents:
    lists = [file for file in files if _lists_agents(file)]
    beside = _agents_beside(files[0], run)
    if not lists and beside.is_file() and _lists_agents(Input(beside)):
        lists = [Input(beside)]
    known = Agents()
    for file in lists:
        for rows in read_rows(file, AGENT_COLUMNS, out):
            known.read(rows)
    if known.has_two_numberings:
        known.choose_numbering(_agent_labels(files), out)
    return known


def _agent_labels(files: list[Input]) -> Iterator[str]:
    for file in files:
        if (table := _table_of(file)) and table is not Table.CALLS:
            for rows in read_rows(file, table.columns, texts=table.value):
                yield from (label for name in LABEL_COLUMNS for label in rows.distinct(name).values)


def _is_database(file: Input) -> bool:
    return file.head.startswith(b"SQLite format 3\0") and b"rocpd_info_" in file.head


def _is_json(file: Input) -> bool:
    return bool(re.match(rb'\s*\{\s*"rocprofiler-sdk-tool"\s*:', file.text_head))


def _is_export(file: Input, schemas: Sequence[bytes]) -> bool:
    """Did `rocpd convert` make this file from one of these databases? Their tables are named by guid."""
    found = re.match(rb'(?i)"?guid"?,.*\n"?([0-9a-f-]{36})', file.text_head)
    return found is not None and any(found[1].replace(b"-", b"_") in schema for schema in schemas)


def _lists_agents(file: Input) -> bool:
    return has_columns(file, AGENT_COLUMNS, _HEADER_LINES)


def _table_of(file: Input) -> Table | None:
    return next((table for table in Table if has_columns(file, table.columns, _HEADER_LINES)), None)


def _reading_order(file: Input) -> tuple[int, str]:
    return [*Table, None].index(_table_of(file)), file.name
