"""The records of rocprofv3's JSON, as columns of numbers."""

from collections.abc import Mapping
from operator import attrgetter
from typing import Annotated, Any, TypeAlias

import msgspec
import numpy as np
import pyarrow as pa

from tracemerge.timeline import arrays
from tracemerge.timeline.model.arguments import only

from .activity import Table

Number: TypeAlias = Annotated[int, msgspec.Meta(ge=0, le=arrays.INT64_MAX)]
Columns: TypeAlias = dict[str, pa.Array]
ABSENT = -1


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


def columns_of(table: Table, records: list[Record]) -> Columns:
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
