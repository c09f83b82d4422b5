"""The lists in rocprofv3's JSON that say what the numbers in its records stand for."""

from operator import attrgetter
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tracemerge.timeline import Coded, arrays
from tracemerge.timeline.arrays import Ints

from ..common.rows import Rows
from .activity import Table
from .json_records import ABSENT, Columns, Handle, Number
from .run import LABEL_COLUMNS

_GPU = 2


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


def message_columns(messages: list[Message]) -> tuple[Ints, pa.DictionaryArray]:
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
