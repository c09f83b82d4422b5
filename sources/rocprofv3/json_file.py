"""rocprofv3's JSON, read in one pass into the same rows as the CSV files hold.

A record holds only numbers. Other cores decode them into columns, and `Tables` then gives them their names.
"""

import tempfile
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from operator import attrgetter
from typing import Annotated, Any, BinaryIO, TypeAlias, TypeVar, cast

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tracemerge.timeline import Coded, Process, Recorder, arrays
from tracemerge.timeline.arrays import Ints
from tracemerge.timeline.model.arguments import only

from ..common.input import Input, valid_utf8
from ..common.json_walk import BrokenJsonError, JsonWalk
from ..common.programs import program_of
from ..common.rows import Rows
from .activity import Activity, Table, count_unshown
from .run import LABEL_COLUMNS, Agents, run_of

T = TypeVar("T")
Number: TypeAlias = Annotated[int, msgspec.Meta(ge=0, le=arrays.INT64_MAX)]
Columns: TypeAlias = dict[str, pa.Array]
ABSENT = -1
_GPU = 2
_LOOKUPS = {"metadata", "agents", "strings", "kernel_symbols"}
_TABLES = {
    "kernel_dispatch": Table.KERNELS,
    "memory_copy": Table.COPIES,
    "memory_allocation": Table.OPERATIONS,
    "scratch_memory": Table.OPERATIONS,
}


class Handle(msgspec.Struct, frozen=True, gc=False):
    handle: Number = ABSENT


class _Correlation(msgspec.Struct, frozen=True, gc=False):
    internal: Number = ABSENT


class _Size(msgspec.Struct, frozen=True, gc=False):
    x: Number = ABSENT
    y: Number = ABSENT
    z: Number = ABSENT


class _Dispatch(msgspec.Struct, frozen=True, gc=False):
    agent_id: Handle = Handle()
    queue_id: Handle = Handle()
    kernel_id: Number = ABSENT
    dispatch_id: Number = ABSENT
    group_segment_size: Number = ABSENT
    private_segment_size: Number = ABSENT
    workgroup_size: _Size = _Size()
    grid_size: _Size = _Size()


class Record(msgspec.Struct, gc=False):
    """A record of any list. The records of each list have only some of the fields."""

    kind: Number
    start_timestamp: Number
    end_timestamp: Number
    operation: Annotated[int, msgspec.Meta(ge=-(2**31), lt=2**32)] = ABSENT
    thread_id: Number = ABSENT
    correlation_id: _Correlation = _Correlation()
    stream_id: Handle = Handle()
    dispatch_info: _Dispatch = _Dispatch()
    src_agent_id: Handle = Handle()
    dst_agent_id: Handle = Handle()
    agent_id: Any = None
    queue_id: Handle = Handle()
    size_in_bytes: Number = msgspec.field(default=ABSENT, name="bytes")
    allocation_size: Number = ABSENT
    flags: Number = ABSENT
    address: Any = None
    args: Any = None
    retval: Any = None

    @property
    def agent(self) -> int:
        """Memory that is freed has an agent with all bits set."""
        handle = _plain(self.agent_id)
        return handle if isinstance(handle, int) and 0 <= handle <= arrays.INT64_MAX else ABSENT


_COMMON = {
    "Kind": "kind",
    "Operation": "operation",
    "Thread_Id": "thread_id",
    "Correlation_Id": "correlation_id.internal",
    "Start_Timestamp": "start_timestamp",
    "End_Timestamp": "end_timestamp",
}
_ON_DEVICE = {**_COMMON, "Stream_Id": "stream_id.handle"}
_FIELDS: Mapping[Table, Mapping[str, str]] = {
    Table.CALLS: _COMMON,
    Table.KERNELS: {
        **_ON_DEVICE,
        "Agent_Id": "dispatch_info.agent_id.handle",
        "Queue_Id": "dispatch_info.queue_id.handle",
        "Dispatch_Id": "dispatch_info.dispatch_id",
        "Kernel_Id": "dispatch_info.kernel_id",
        "LDS_Block_Size": "dispatch_info.group_segment_size",
        "Scratch_Size": "dispatch_info.private_segment_size",
        **{
            f"{name}_Size_{axis}": f"dispatch_info.{name}_size.{axis}".lower()
            for name in ("Workgroup", "Grid")
            for axis in "XYZ"
        },
    },
    Table.COPIES: {
        **_ON_DEVICE,
        "Source_Agent_Id": "src_agent_id.handle",
        "Destination_Agent_Id": "dst_agent_id.handle",
        "Size": "size_in_bytes",
    },
    Table.OPERATIONS: {
        **_ON_DEVICE,
        "Agent_Id": "agent",
        "Queue_Id": "queue_id.handle",
        "Allocation_Size": "allocation_size",
        "Alloc_Flags": "flags",
    },
}


def _columns(table: Table, records: list[Record]) -> Columns:
    """Named as in the CSV files. A field that no record has is left out."""
    found = {}
    for name, path in _FIELDS[table].items():
        numbers = np.fromiter(map(attrgetter(path), records), np.int64, len(records))
        if (is_stated := numbers != ABSENT).all():
            found[name] = arrays.to_arrow(numbers)
        elif is_stated.any():
            found[name] = only(numbers, is_stated)
    for name, field, as_text in (
        ("Address", "address", _address),
        ("Arguments", "args", _arguments),
        ("Return_Value", "retval", _text),
    ):
        values = list(map(attrgetter(field), records))
        if values.count(None) < len(values):
            found[name] = pa.array([None if v in (None, []) else as_text(v) for v in values], pa.string())
    return found


def _plain(value: Any) -> Any:
    """Handles and return values are wrapped in an object with one member."""
    return next(iter(value.values())) if isinstance(value, dict) and len(value) == 1 else value


def _text(value: Any) -> str:
    value = _plain(value)
    return value if isinstance(value, str) else msgspec.json.encode(value).decode()


def _address(value: Any) -> str:
    return hex(number) if isinstance(number := _plain(value), int) else _text(value)


def _arguments(arguments: Any) -> str:
    """As the database gives them."""
    try:
        return ", ".join(f"{argument['name']}={argument['value']}" for argument in arguments)
    except (KeyError, TypeError):
        return _text(arguments)


class Node(msgspec.Struct, frozen=True):
    hostname: str = ""


class Metadata(msgspec.Struct):
    pid: Number = 0
    command: list[str] = []
    node: Node = Node()


class ListedAgent(msgspec.Struct):
    id: Handle
    type: int
    logical_node_id: Number
    name: str = ""
    product_name: str = ""
    max_engine_clk_fcompute: Number = 0
    domain: int = 0
    location_id: int = 0
    uuid: Any = None


class RecordKind(msgspec.Struct):
    kind: str
    operations: list[str] = []


class Symbol(msgspec.Struct, gc=False):
    kernel_id: Number
    kernel_name: str = ""
    formatted_kernel_name: str = ""
    arch_vgpr_count: Number | None = None
    accum_vgpr_count: Number | None = None
    sgpr_count: Number | None = None

    def __post_init__(self) -> None:
        """Names can be long, so only one is kept."""
        self.kernel_name, self.formatted_kernel_name = self.formatted_kernel_name or self.kernel_name, ""


class Message(msgspec.Struct, gc=False):
    key: Number
    value: str


def _message_columns(messages: list[Message]) -> tuple[Ints, pa.DictionaryArray]:
    texts = pc.dictionary_encode(arrays.strings([message.value for message in messages]))
    return np.array([message.key for message in messages], np.int64), texts


class Tables:
    """What the numbers in the records of one process stand for."""

    def __init__(self) -> None:
        self.metadata = Metadata()
        self.agents: list[ListedAgent] = []
        self.kinds: list[RecordKind] = []
        self.symbols: dict[int, Symbol] = {}
        self._message_keys: Ints = np.empty(0, np.int64)
        self._messages = arrays.strings([])

    def set_messages(self, blocks: list[tuple[Ints, pa.DictionaryArray]]) -> None:
        """The text of each marker, by its correlation id."""
        if blocks:
            keys = np.concatenate([keys for keys, _ in blocks])
            order = np.argsort(keys)
            self._message_keys = keys[order]
            self._messages = arrays.join_coded([texts for _, texts in blocks]).take(arrays.to_arrow(order))

    def agent_rows(self) -> Rows:
        """The fields have the names of the CSV file's columns, but for their letter case."""
        fields = (
            "logical_node_id",
            "name",
            "product_name",
            "max_engine_clk_fcompute",
            "domain",
            "location_id",
        )
        cells = {name: [str(getattr(agent, name)) for agent in self.agents] for name in fields}
        cells["Agent_Type"] = ["GPU" if agent.type == _GPU else "CPU" for agent in self.agents]
        cells["Uuid"] = [msgspec.json.encode(agent.uuid).decode() for agent in self.agents]
        return Rows({name: arrays.strings(texts) for name, texts in cells.items()}, len(self.agents), 1)

    def rows(self, table: Table, columns: Columns, first: int) -> Rows:
        count = len(columns["Kind"])

        def numbers(name: str) -> Ints:
            if name not in columns:
                return np.full(count, ABSENT)
            return arrays.to_numpy(columns[name].fill_null(ABSENT))

        category, name = table.value
        operations = Coded.from_columns(numbers("Kind"), numbers("Operation"))
        named = {key: column for key, column in columns.items() if key not in ("Kind", "Operation")}
        named[category] = _column(operations.map(lambda pair: self._kind(pair[0])))
        named[name] = _column(operations.map(lambda pair: self._operation(*pair)))
        labels = {agent.id.handle: f"Agent {agent.logical_node_id}" for agent in self.agents}
        for key in LABEL_COLUMNS:
            if key in columns:
                named[key] = _column(Coded.from_integers(numbers(key)).map(labels.get))
        if table is Table.KERNELS:
            named |= self._kernels(numbers("Kernel_Id"))
        elif table is Table.CALLS:
            named["Process_Id"] = arrays.to_arrow(np.full(count, self.metadata.pid))
            is_marker = operations.where(lambda pair: self._kind(pair[0]).startswith("MARKER_CORE"))
            if is_marker.any() and len(self._message_keys):
                at, is_found = arrays.find(self._message_keys, numbers("Correlation_Id"))
                texts = self._messages.take(arrays.to_arrow(at)).cast(pa.string())
                named[name] = pc.if_else(arrays.to_arrow(is_marker & is_found), texts, named[name])
        return Rows(named, count, first)

    def _kind(self, kind: int) -> str:
        return self.kinds[kind].kind if kind < len(self.kinds) else f"kind {kind}"

    def _operation(self, kind: int, operation: int) -> str:
        names = self.kinds[kind].operations if kind < len(self.kinds) else []
        return names[operation] if 0 <= operation < len(names) else f"operation {operation}"

    def _kernels(self, ids: Ints) -> Columns:
        symbols = Coded.from_integers(ids).map(lambda n: self.symbols.get(n) or Symbol(n, f"kernel {n}"))
        names = arrays.strings([symbol.kernel_name for symbol in symbols.values])
        return {
            "Kernel_Name": arrays.coded(symbols.indices, names),
            "VGPR_Count": _column(symbols.map(attrgetter("arch_vgpr_count")), "int64"),
            "Accum_VGPR_Count": _column(symbols.map(attrgetter("accum_vgpr_count")), "int64"),
            "SGPR_Count": _column(symbols.map(attrgetter("sgpr_count")), "int64"),
        }


def _column(cells: Coded[Any], kind: str = "string") -> pa.Array:
    return pa.array(cells.values, kind).take(arrays.to_arrow(cells.indices))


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
                    tables.set_messages(list(self._blocks(walk, Message, _message_columns)))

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
        for block in self._blocks(walk, Record, partial(_columns, table)):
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
