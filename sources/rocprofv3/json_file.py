"""rocprofv3's JSON, read in one pass into the same rows as the CSV files hold.

A record holds only numbers. Other cores decode them into columns, and `Tables` then gives them their names.
"""

import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, BinaryIO, TypeVar, cast

import msgspec

from tracemerge.timeline import Process, Recorder

from ..common.input import Input, valid_utf8
from ..common.json_walk import BrokenJsonError, JsonWalk
from ..common.programs import program_of
from ..common.rows import Rows
from .activity import Activity, Table, count_unshown
from .json_lookups import ListedAgent, Message, Metadata, RecordKind, Symbol, Tables, message_columns
from .json_records import Record, columns_of
from .run import Agents, run_of

T = TypeVar("T")
_LOOKUPS = {"metadata", "agents", "strings", "kernel_symbols"}
_TABLES = {
    "kernel_dispatch": Table.KERNELS,
    "memory_copy": Table.COPIES,
    "memory_allocation": Table.OPERATIONS,
    "scratch_memory": Table.OPERATIONS,
}


class JsonFile:
    def __init__(self, file: Input, out: Recorder) -> None:
        self._file, self._out = file, out
        self._host: str | None = None
        self._runs: list[str] = []
        self.records = 0
        """How many were in the lists that are shown."""
        self.is_whole = False

    def read(self) -> None:
        with self._file.open_text() as stream:
            walk = JsonWalk(stream)
            try:
                for key in walk.members():
                    if key == "rocprofiler-sdk-tool":
                        for _ in walk.elements():
                            self._process(walk)
                self.is_whole = True
                if not walk.is_at_end():
                    self._out.damage(f"the text after the JSON, from byte {walk.offset:,} on, was not read")
            except BrokenJsonError as error:
                if not self.records and not self._file.companions:
                    raise self._file.error(f"has no record that can be read: {error}") from None
                self._out.cut(str(error))

    def _process(self, walk: JsonWalk) -> None:
        tables, seen = Tables(), set[str]()
        # rocprofv3 writes the lookups first. Where a tool has sorted the keys, the records wait on disk.
        with tempfile.TemporaryFile(dir=self._file.scratch) as waiting:
            waiting_at = None
            for key in walk.members():
                if key in _LOOKUPS:
                    self._look_up(key, walk, tables)
                    seen.add(key)
                elif key == "buffer_records" and seen == _LOOKUPS:
                    self._records(walk, tables)
                elif key == "buffer_records":
                    waiting_at = walk.offset
                    waiting.writelines(walk.pieces())
                elif key == "callback_records":
                    for name in walk.members():
                        self._count(name, walk)
            if waiting_at is not None:
                waiting.seek(0)
                self._records(JsonWalk(cast(BinaryIO, waiting), waiting_at), tables)

    def _look_up(self, key: str, walk: JsonWalk, tables: Tables) -> None:
        if key == "metadata":
            tables.metadata = _decoded(walk, Metadata)
            if self._host is None:
                self._host = tables.metadata.node.hostname
                self._out.identify(host=self._host)
        elif key == "agents":
            tables.agents = _decoded(walk, list[ListedAgent])
        elif key == "kernel_symbols":
            for symbols in self._blocks(walk, Symbol, list):
                tables.symbols |= {symbol.kernel_id: symbol for symbol in symbols}
        else:
            for name in walk.members():
                if name == "buffer_records":
                    tables.kinds = _decoded(walk, list[RecordKind])
                elif name == "marker_api":
                    tables.set_messages(list(self._blocks(walk, Message, message_columns)))

    def _records(self, walk: JsonWalk, tables: Tables) -> None:
        about = tables.metadata
        machine = "" if about.node.hostname == self._host else about.node.hostname
        if about.pid:
            self._out.declare(Process(about.pid, program_of("".join(about.command[:1])), machine=machine))
        agents = Agents(scope=machine)
        agents.read(tables.agent_rows())
        self._runs.append(str(about.pid) if self._runs else run_of(self._file.name))
        activity = Activity(self._out, agents, self._runs[-1], machine)
        try:
            for name in walk.members():
                if table := Table.CALLS if name.endswith("_api") else _TABLES.get(name):
                    activity.read(table, self._rows(table, walk, tables), name)
                else:
                    self._count(name, walk)
        finally:
            activity.finish(self._file)

    def _rows(self, table: Table, walk: JsonWalk, tables: Tables) -> Iterator[Rows]:
        first = 1
        for block in self._blocks(walk, Record, partial(columns_of, table)):
            if (rows := tables.rows(table, block, first)).count:
                first, self.records = first + rows.count, self.records + rows.count
                yield rows

    def _count(self, name: str, walk: JsonWalk) -> None:
        if walk.is_array():
            count_unshown(f"records of {name[:64]}", sum(self._blocks(walk, msgspec.Raw, len)), self._out)

    def _blocks(self, walk: JsonWalk, kind: Any, convert: Callable[[list[Any]], T]) -> Iterator[T]:
        """An array of one kind of item. Other cores decode each block of them, and convert it."""
        decode_one = msgspec.json.Decoder(kind).decode
        return walk.blocks(self._file, self._out, decode_one, partial(_converted, kind, convert))


def _converted(kind: Any, convert: Callable[[list[Any]], T], items: bytes) -> T:
    return convert(msgspec.json.decode(b"[%b]" % items.rstrip(b", \t\r\n"), type=list[kind]))


def _decoded(walk: JsonWalk, kind: Any) -> Any:
    return walk.decoded(lambda text: msgspec.json.decode(valid_utf8(text), type=kind))
