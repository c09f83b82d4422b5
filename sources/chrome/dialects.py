"""What the slices of producers other than PyTorch are, and how their launches are tied to their work."""

import re
from collections.abc import Collection
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from tracemerge.timeline import Coded, Recorder, SliceRole, arrays
from tracemerge.timeline.arrays import Ints, Mask
from tracemerge.timeline.coded import groups

from ..gpu import Correlation, GpuActivity, Recorded, xla
from ..gpu.calls import call_roles
from ..gpu.recorded import text_argument

# The processes in which rocprof and msprof put the calls of their runtimes.
_CALL_PROCESS = re.compile(r"(?:\d+ )?CPU (?:HIP|HSA) API|CANN(?: \(.*\))?")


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


class Xla(Dialect):
    """JAX and TensorFlow write the same lines and stats as in their XPlane files."""

    def read(self, slices: Slices) -> None:
        contents = Coded.from_list([_xla_content(row) for row in slices.row.values])
        codes = contents.indices[slices.row.indices]
        for rows in groups(codes):
            own = slices.take(rows[slices.role[rows] == SliceRole.UNSTATED])
            xla.hand_over(
                self._out, self._gpu, own.events, xla.EventStats(own.args), contents.values[codes[rows[0]]]
            )


def _xla_content(row: Row) -> xla.Content:
    return xla.Content.on_device(row.title, row.device_kind == "TPU") if row.device_kind else xla.Content.HOST


class OnnxRuntime(Dialect):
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


class Ascend(Dialect):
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
