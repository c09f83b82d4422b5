"""The records of rocprofv3's JSON as the rows of its CSV files.

A record holds only numbers. Other cores decode them into columns, and `Tables` then gives them their names.
"""

from collections.abc import Callable, Iterable, Mapping
from operator import attrgetter
from typing import Annotated, Any, TypeAlias

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tracemerge.timeline import Coded, arrays
from tracemerge.timeline.arrays import Ints
from tracemerge.timeline.model.arguments import only

from ..common.rows import Rows
from .activity import Table
from .run import LABEL_COLUMNS, Agent, bus_id, uuid

Number: TypeAlias = Annotated[int, msgspec.Meta(ge=0, le=arrays.INT64_MAX)]
Columns: TypeAlias = dict[str, pa.Array]
ABSENT = -1
_GPU = 2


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

decode_record = msgspec.json.Decoder(Record).decode
_decode_records = msgspec.json.Decoder(list[Record]).decode


def listed(items: bytes) -> bytes:
    return b"[%b]" % items.rstrip(b", \t\r\n")


def columns(table: Table, items: bytes) -> Columns:
    """Named as in the CSV files. A field that no record has is left out."""
    records = _decode_records(listed(items))
    found = {}
    for name, path in _FIELDS[table].items():
        numbers = np.fromiter(map(attrgetter(path), records), np.int64, len(records))
        if (is_absent := numbers == ABSENT).any():
            if not is_absent.all():
                found[name] = only(numbers, ~is_absent)
        else:
            found[name] = arrays.to_arrow(numbers)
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

    def described(self) -> Agent:
        return Agent(
            self.logical_node_id,
            self.type == _GPU,
            self.product_name,
            self.name,
            self.max_engine_clk_fcompute,
            bus_id(self.domain, self.location_id),
            uuid(self.uuid),
        )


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


class Message(msgspec.Struct, gc=False):
    key: Number
    value: str


decode_symbol = msgspec.json.Decoder(Symbol).decode
decode_message = msgspec.json.Decoder(Message).decode


def symbols_in(items: bytes) -> list[Symbol]:
    symbols = msgspec.json.decode(listed(items), type=list[Symbol])
    for symbol in symbols:  # names can be long, so only one is kept
        symbol.kernel_name, symbol.formatted_kernel_name = (
            symbol.formatted_kernel_name or symbol.kernel_name,
            "",
        )
    return symbols


def messages_in(items: bytes) -> tuple[Ints, pa.StringArray]:
    messages = msgspec.json.decode(listed(items), type=list[Message])
    return np.array([m.key for m in messages], np.int64), arrays.strings([m.value for m in messages])


class Tables:
    """What the numbers in the records of one process stand for."""

    def __init__(self) -> None:
        self.metadata = Metadata()
        self.agents: list[ListedAgent] = []
        self.kinds: list[RecordKind] = []
        self.symbols: dict[int, Symbol] = {}
        self._message_keys: Ints = np.empty(0, np.int64)
        self._messages = arrays.strings([])

    def set_messages(self, blocks: Iterable[tuple[Ints, pa.StringArray]]) -> None:
        """The text of each marker, by its correlation id."""
        coded = [(keys, pc.dictionary_encode(texts)) for keys, texts in blocks]
        if coded:
            keys = np.concatenate([keys for keys, _ in coded])
            order = np.argsort(keys)
            self._message_keys = keys[order]
            self._messages = arrays.join_coded([texts for _, texts in coded]).take(arrays.to_arrow(order))

    def rows(self, table: Table, columns: Columns, first: int) -> Rows:
        count = len(columns["Kind"])

        def numbers(name: str) -> Ints:
            return (
                arrays.to_numpy(columns[name].fill_null(ABSENT))
                if name in columns
                else np.full(count, ABSENT)
            )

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
        symbols = Coded.from_integers(ids).map(
            lambda key: self.symbols.get(key) or Symbol(key, f"kernel {key}")
        )

        def of_each(fact: Callable[[Symbol], int | None]) -> pa.Array:
            return pa.array(map(fact, symbols.values), pa.int64()).take(arrays.to_arrow(symbols.indices))

        names = arrays.strings([symbol.kernel_name for symbol in symbols.values])
        return {
            "Kernel_Name": arrays.coded(symbols.indices, names),
            "VGPR_Count": of_each(lambda symbol: symbol.arch_vgpr_count),
            "Accum_VGPR_Count": of_each(lambda symbol: symbol.accum_vgpr_count),
            "SGPR_Count": of_each(lambda symbol: symbol.sgpr_count),
        }


def _column(texts: Coded[str | None]) -> pa.StringArray:
    return pa.array(texts.values, pa.string()).take(arrays.to_arrow(texts.indices))
