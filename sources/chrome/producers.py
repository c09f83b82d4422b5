"""The producers other than PyTorch: which rows of their files are a device's, and what their slices are."""

import re
from collections.abc import Collection
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from attrs import frozen

from tracemerge.timeline import Coded, Recorder, SliceRole, arrays
from tracemerge.timeline.arrays import Ints, Mask
from tracemerge.timeline.coded import groups

from ..gpu import Correlation, GpuActivity, Recorded, xla
from ..gpu.calls import call_roles
from ..gpu.recorded import text_argument


class Row(NamedTuple):
    """One thread or stream of a file."""

    process: str
    title: str
    device_kind: str = ""
    """Empty on the host."""
    role: SliceRole = SliceRole.UNSTATED
    """As `DeviceRows` gives it."""


class Slices(NamedTuple):
    """Some slices of the file, in its order."""

    events: Recorded
    args: pa.ListArray
    row: Coded[Row]
    role: Ints
    """What their categories have said already."""

    def take(self, chosen: Ints) -> "Slices":
        args = self.args.take(arrays.to_arrow(chosen))
        return Slices(self.events.take(chosen), args, self.row.take(chosen), self.role[chosen])


class Dialect:
    """Gives slices the roles of their rows. The producer's own flow events are its launch arrows."""

    def __init__(self, out: Recorder, gpu: GpuActivity, rows: Collection[Row]) -> None:
        self._out, self._gpu, self._rows = out, gpu, rows

    def read(self, slices: Slices) -> None:
        self._by_row(slices, Correlation.unknown(len(slices.events)))
        calls = slices.events.take(slices.row.where(lambda row: _CALL_PROCESS.fullmatch(row.process)))
        self._out.role(calls.ids, call_roles(calls.name))

    def _by_row(self, slices: Slices, correlation: Correlation) -> None:
        roles = np.array([row.role for row in slices.row.values])[slices.row.indices]
        # A slice with one of Kineto's categories has been handed over already.
        roles[slices.role != SliceRole.UNSTATED] = SliceRole.UNSTATED
        is_kernel = roles == SliceRole.COMPUTE
        self._gpu.kernels(slices.events.take(is_kernel), correlation.take(is_kernel))
        is_other = ~is_kernel & (roles != SliceRole.UNSTATED)
        self._out.role(slices.events.ids[is_other], roles[is_other])


_CALL_PROCESS = re.compile(r"(?:\d+ )?CPU (?:HIP|HSA) API|CANN(?: \(.*\))?")


class _Xla(Dialect):
    def read(self, slices: Slices) -> None:
        contents = Coded.from_list([_xla_content(row) for row in slices.row.values])
        codes = contents.indices[slices.row.indices]
        for rows in groups(codes):
            own = slices.take(rows[slices.role[rows] == SliceRole.UNSTATED])
            xla.hand_over(self._out, self._gpu, own.events, own.args, contents.values[codes[rows[0]]])


def _xla_content(row: Row) -> xla.Content:
    return xla.Content.on_device(row.title, row.device_kind == "TPU") if row.device_kind else xla.Content.HOST


class _OnnxRuntime(Dialect):
    """It writes a node's kernels right after the node, and names it in their `parent_name`."""

    _parents = 0
    _latest_parent = ""

    def read(self, slices: Slices) -> None:
        stated = text_argument(slices.args, "parent_name")
        on_device = slices.row.where(lambda row: row.device_kind)
        is_parent = ~on_device & ~stated.where(bool)
        parents, number = slices.events.take(is_parent), np.cumsum(is_parent)
        names = np.array([self._latest_parent, *parents.name.to_list()], object)
        is_child: Mask = stated.where(bool) & (names[number] == np.array(stated.to_list(), object))
        correlation = Correlation(self._parents + number, is_parent | is_child)
        self._parents, self._latest_parent = self._parents + len(parents), names[-1]
        self._gpu.calls(parents, correlation.take(is_parent))
        # A node stands in for the launch of its kernels, but is no call.
        self._out.role(parents.ids, slices.role[is_parent])
        self._by_row(slices, correlation)


# By a task's type. The first pattern that it holds counts, and a task that holds none computes.
_ASCEND_TASKS = (
    (SliceRole.WAIT, "WAIT"),
    (SliceRole.COMMUNICATION, "REDUCE_ASYNC|RDMA|ROCCE|COMMUNICATION|HCCL"),
    (SliceRole.COPY, "MEMCPY|MEMSET|DMA"),
    (SliceRole.ANNOTATION, "RECORD|RESET|WRITE.VALUE|PLACE_HOLDER|PROFIL|MODEL_|STREAM_|LABEL_|MAINTENANCE"),
)


class _Ascend(Dialect):
    """msprof shows a collective three times: as a whole, as its tasks on planes, and as tasks on streams.

    Its operations are not known to end together on all ranks, so they align no clocks.
    """

    def read(self, slices: Slices) -> None:
        is_task = slices.row.where(lambda row: row.role == SliceRole.COMPUTE)
        super().read(slices.take(np.flatnonzero(~is_task)))
        self._communicate(slices.events.take(slices.row.where(_holds_operations)))
        tasks = slices.take(np.flatnonzero(is_task))
        kinds = text_argument(tasks.args, "Task Type").map(_ascend_role)
        roles = np.array(kinds.values, np.uint8)[kinds.indices]
        communicates = tasks.events.name.used().where(self._out.communication_names.operation)
        roles[(roles == SliceRole.COMPUTE) & communicates] = SliceRole.COMMUNICATION
        if any(map(_holds_operations, self._rows)):
            roles[roles == SliceRole.COMMUNICATION] = SliceRole.DUPLICATE
        is_kernel = roles == SliceRole.COMPUTE
        self._gpu.kernels(tasks.events.take(is_kernel), Correlation.unknown(int(is_kernel.sum())))
        self._out.device_work(tasks.events.ids[~is_kernel], roles[~is_kernel])
        self._communicate(tasks.events.take(roles == SliceRole.COMMUNICATION))

    def _communicate(self, events: Recorded) -> None:
        words = events.name.used().map(
            lambda name: self._out.communication_names.operation(name) or "Generic"
        )
        self._out.communication(events.ids, words)


def _holds_operations(row: Row) -> bool:
    return row.role == SliceRole.COMMUNICATION


def _ascend_role(task_type: str) -> SliceRole:
    found = (role for role, pattern in _ASCEND_TASKS if re.search(pattern, task_type, re.IGNORECASE))
    return next(found, SliceRole.COMPUTE)


@frozen
class DeviceRows:
    """Some rows of a file that are a device's.

    The patterns may name the groups `kind`, `index`, `model` and `scope`, which describe the device. The
    templates may use all groups, `{process}` and `{row}`.
    """

    process: str
    """A pattern for the process's name, with its label in brackets if it has one."""
    row: str | None = None
    """A pattern for the thread's name, or else its id. With None, the whole process is the device's."""
    pid: int | None = None
    group: str = ""
    """A template for a track between the device and the rows."""
    title: str = "{row}"
    role: SliceRole = SliceRole.UNSTATED
    """Of their slices. `COMPUTE` stands for kernels, whose names may give them another role."""


@frozen
class Producer:
    """A file is this producer's if one of its `devices` fits a process, or `sign` does."""

    name: str
    kind: str
    devices: tuple[DeviceRows, ...]
    sign: str | None = None
    """A pattern for the name of a process that only this producer writes."""
    needs_sign: bool = False
    has_real_pids: bool = False
    dialect: type[Dialect] = Dialect
    index_in_pid: int | None = None
    """The pid modulo this may be the device's number, where no name has it."""
    counts_cycles: bool = False
    caveat: str = ""
    """What the report notes if the file has a device."""


_INDEX = r"(?P<index>\d{1,9})"
_ASCEND_LABEL = rf" \(NPU(?: {_INDEX})?\)"
_HCCL = rf"(?P<layer>HCCL|Communication){_ASCEND_LABEL}"
_TILE = r"(?P<part>\w+)_trace for (?:tile)?\(?(?P<tile>\w.*?)\)?"
_TENSORFLOW_JOB = r"(?:/job:localhost\S*?|(?P<scope>/job:\S*?/task:\d+))?"
_ROCPROF_GPU = rf"(?:\d+ )?GPU{_INDEX}"
_ROCPROF_BARRIERS = DeviceRows(rf"GPU Barriers{_INDEX}", title="Stream {row} barriers", role=SliceRole.WAIT)
_ROCPROF_CAVEAT = "rocprof may number a GPU by its ROCm agent, so the program may know it by another number"

PRODUCERS = (
    Producer(
        "JAX or TensorFlow",
        "GPU",
        (DeviceRows(rf"(?:(?P<scope>\S+) )?/device:(?P<kind>GPU|TPU):{_INDEX}(?: \(.*\))?"),),
        sign=r"(?:\S+ )?/host:CPU(?: \(.*\))?",
        dialect=_Xla,
    ),
    Producer(
        "TensorFlow's timeline",
        "GPU",
        tuple(
            DeviceRows(
                rf"{_TENSORFLOW_JOB}/(?:device:GPU|gpu):{_INDEX}{part}",
                group="{process}",
                title="Lane {row}",
                role=role,
            )
            for part, role in (
                (r"/stream:\d\S* Compute", SliceRole.COMPUTE),
                ("/(?:stream:all|memcpy) Compute", SliceRole.DUPLICATE),
                # Without rows for the streams, the times at which ops were scheduled are all that there is.
                (r"\S* (?:Compute|Tensors)", SliceRole.UNSTATED),
            )
        ),
        sign=r"\S*/(?:device:CPU|cpu):\d+ Compute",
    ),
    Producer(
        "Ascend's msprof",
        "NPU",
        (
            DeviceRows(rf"Ascend Hardware(?:{_ASCEND_LABEL})?", "Stream .*", role=SliceRole.COMPUTE),
            DeviceRows(rf"Ascend Hardware(?:{_ASCEND_LABEL})?", role=SliceRole.ANNOTATION),
            DeviceRows(
                _HCCL,
                "(?!.*Aicpu)(?:.* )?Communication(?: .*)?",
                group="{layer}",
                role=SliceRole.COMMUNICATION,
            ),
            DeviceRows(_HCCL, group="{layer}", role=SliceRole.DUPLICATE),
            DeviceRows(rf"(?P<layer>.+){_ASCEND_LABEL}", group="{layer}", role=SliceRole.ANNOTATION),
        ),
        sign=r"Ascend Hardware(?: \(.*\))?",
        needs_sign=True,
        has_real_pids=True,
        dialect=_Ascend,
        index_in_pid=32,
    ),
    Producer(
        "rocprof",
        "GPU",
        (DeviceRows(_ROCPROF_GPU, title="Stream {row}", role=SliceRole.COMPUTE), _ROCPROF_BARRIERS),
        sign=r"(?:\d+ )?CPU HIP API",
        needs_sign=True,
        caveat=_ROCPROF_CAVEAT,
    ),
    Producer(
        "rocprof without HIP calls",
        "GPU",
        (DeviceRows(_ROCPROF_GPU, title="From thread {row}", role=SliceRole.COMPUTE), _ROCPROF_BARRIERS),
        sign=r"(?:\d+ )?(?:CPU HSA API|COPY)",
        needs_sign=True,
        caveat=_ROCPROF_CAVEAT,
    ),
    Producer(
        "ONNX Runtime",
        "GPU",
        (DeviceRows("", r"Stream \d+|Dispatches", pid=-1, role=SliceRole.COMPUTE),),
        has_real_pids=True,
        dialect=_OnnxRuntime,
    ),
    Producer(
        "Proton",
        "GPU",
        (
            DeviceRows(
                "Trace|",
                r"(?:GPU Stream|Stream:) (?P<n>\d+)",
                pid=0,
                title="Stream {n}",
                role=SliceRole.COMPUTE,
            ),
            DeviceRows(
                "Trace|",
                r"Graph: Stream (?P<n>\d+)",
                pid=0,
                title="Stream {n} graph scopes",
                role=SliceRole.ANNOTATION,
            ),
        ),
    ),
    Producer(
        "mlir-aie",
        "NPU",
        (
            DeviceRows(_TILE, "(?i).*stall.*", group="Tile {tile} {part}", role=SliceRole.STATE),
            DeviceRows(_TILE, group="Tile {tile} {part}"),
        ),
        counts_cycles=True,
    ),
)

OUR_MARK = "tracemerge.output"
"""A key of `otherData` in the JSON that we write."""
OURS = Producer(
    "tracemerge",
    "GPU",
    (DeviceRows(rf"(?P<kind>GPU|NPU|TPU|MTIA) {_INDEX}(?: · (?P<model>[^·]+))?"),),
    has_real_pids=True,
)

ROLES_BY_CATEGORY = {"Node": SliceRole.OPERATOR, "FEE": SliceRole.FRAME, "fee": SliceRole.FRAME}
"""ONNX Runtime's nodes, and viztracer's function entries and exits."""
