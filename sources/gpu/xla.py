"""What XLA's profiler means by its lines and stats. XPlane files and JAX's JSON have the same ones."""

import re
from enum import Enum, auto

import numpy as np
import pyarrow as pa

from tracemerge.timeline import Coded, Recorder, SliceRole
from tracemerge.timeline.arrays import Ints, Mask
from tracemerge.timeline.model import arguments
from tracemerge.timeline.model.communication import synchronises, xla_operation
from tracemerge.timeline.wording import UNKNOWN

from .activity import GpuActivity
from .collectives import Collective, kind_number
from .process_groups import ProcessGroup
from .recorded import Correlation, Recorded, integer_argument, text_argument

STREAM_LINE = re.compile(r"Stream #([0-9]+)")
OPS_LINE = "XLA Ops"
_KERNEL = "kernel"
_COPY_NAME = re.compile(r"Memcpy|Copy(?:Host|Device)To")
_MEMSET_NAME = re.compile(r"Memset|FillBuffer")
# These ops only hold others.
_CONTROL_FLOW = ("while", "conditional", "call")
# Like `{{0,1},{2,3}}`, or `[2,2]<=[4]` for the same. `{}` is one group of all devices.
_REPLICA_GROUPS = re.compile(
    r"replica_groups=(?:\{[{}0-9, ]*\}|\[(?P<count>[0-9]+),(?P<size>[0-9]{1,9})\]\S*)"
)
_HOST_TRANSFER = re.compile("infeed|outfeed|host (?:send|recv)")


class Content(Enum):
    """What the events of a line are."""

    HOST = auto()
    STREAM = auto()
    OPS = auto()
    """What a TPU executes."""
    DERIVED_OPS = auto()
    """A GPU's kernels once more, under the names of the ops that they belong to."""
    ANNOTATIONS = auto()
    """Modules, steps, name scopes and the like."""

    @staticmethod
    def on_device(line: str, is_tpu: bool) -> "Content":
        if STREAM_LINE.match(line):
            return Content.STREAM
        if is_tpu:
            return Content.OPS if line == OPS_LINE else Content.ANNOTATIONS
        return Content.DERIVED_OPS if line.endswith(" Ops") else Content.ANNOTATIONS


class EventStats:
    """The stats of some events. Most lines have few kinds of them, so an absent one costs no search."""

    def __init__(self, args: pa.ListArray) -> None:
        self._args = args
        self._keys = set(args.values.dictionary.field("key").unique().to_pylist())

    def integers(self, key: str) -> tuple[Ints, Mask]:
        if key in self._keys:
            return integer_argument(self._args, key)
        return np.zeros(len(self._args), np.int64), np.zeros(len(self._args), bool)

    def texts(self, key: str) -> Coded[str]:
        if key in self._keys:
            return text_argument(self._args, key)
        return Coded([""], np.zeros(len(self._args), np.int32))

    def has(self, key: str) -> Mask:
        has_key = np.zeros(len(self._args), bool)
        if key in self._keys:
            has_key[arguments.lookup(self._args, key)[0]] = True
        return has_key


def stream_categories(names: Coded[str], stats: EventStats) -> Coded[str]:
    """PyTorch's categories for the events of a stream. An event whose name is lost has none."""
    conditions = [
        names.among([UNKNOWN]),
        stats.has("kernel_details"),
        stats.has("memcpy_details") | names.where(_COPY_NAME.match),
        stats.has("memset_details") | names.where(_MEMSET_NAME.match),
    ]
    return Coded(("", _KERNEL, "gpu_memcpy", "gpu_memset"), np.select(conditions, [0, 1, 2, 3], 1))


def hand_over(out: Recorder, gpu: GpuActivity, events: Recorded, stats: EventStats, content: Content) -> None:
    match content:
        case Content.HOST:
            _host(out, gpu, events, stats)
        case Content.STREAM:
            correlation = Correlation(*stats.integers("correlation_id"))
            categories = stream_categories(events.name, stats)
            is_kernel = categories.among([_KERNEL])
            roles = np.where(categories.where(bool), SliceRole.COPY, SliceRole.ANNOTATION)
            gpu.kernels(events.take(is_kernel), correlation.take(is_kernel))
            gpu.work(events.take(~is_kernel), correlation.take(~is_kernel), roles[~is_kernel])
        case Content.OPS:
            _tpu_ops(out, gpu, events, stats)
        case Content.DERIVED_OPS:
            out.role(events.ids, SliceRole.DUPLICATE)
        case Content.ANNOTATIONS:
            out.role(events.ids, SliceRole.ANNOTATION)


def _tpu_ops(out: Recorder, gpu: GpuActivity, ops: Recorded, stats: EventStats) -> None:
    def described(category: str, name: str, text: str) -> Collective | None:
        # The category of an asynchronous op does not say what it does.
        says = name if category.startswith("async-") or not category else category
        if operation := xla_operation(says):
            known = Collective(operation, says == category and _is_evidence(operation, says), is_whole=False)
            return _with_replica_groups(known, text or name)
        # A custom call, such as a Pallas kernel, may communicate too.
        operation = out.communication_names.operation(name)
        return Collective(operation) if operation else None

    categories = stats.texts("hlo_category")
    is_holder, is_transfer = categories.among(_CONTROL_FLOW), categories.where(_HOST_TRANSFER.search)
    out.role(ops.ids[is_holder], SliceRole.ANNOTATION)
    out.device_work(ops.ids[is_transfer], SliceRole.COPY)
    if kernels := ops.take(rows := np.flatnonzero(~is_holder & ~is_transfer)):
        kinds = Coded.from_columns(categories.take(rows), kernels.name, stats.texts("long_name").take(rows))
        gpu.kernels(kernels, Correlation.unknown(len(kernels)), kinds.map(lambda kind: described(*kind)))


def _with_replica_groups(known: Collective, text: str) -> Collective:
    """An op's text lists the groups that run it side by side, but not which of them a device is in."""
    if not (found := _REPLICA_GROUPS.search(text)):
        return known
    if found["count"] == "1" or (not found["count"] and "},{" not in found[0].replace(" ", "")):
        size = int(found["size"]) if found["size"] else len(re.findall("[0-9]+", found[0]))
        return known._replace(group=ProcessGroup("all", size=size))
    return known._replace(queue=kind_number(found[0]))


def _host(out: Recorder, gpu: GpuActivity, events: Recorded, stats: EventStats) -> None:
    is_hlo = stats.has("hlo_op")
    is_op = is_hlo | stats.has("is_eager")
    is_frame = events.name.where(lambda name: name.startswith("$"))
    out.role(events.ids, np.select([is_frame, is_op], [SliceRole.FRAME, SliceRole.OPERATOR], SliceRole.RANGE))
    ids, is_call = stats.integers("correlation_id")
    gpu.calls(events.take(is_call), Correlation(ids[is_call]))
    lasts = events.end > events.begin
    numbers, is_step = stats.integers("step_num")
    out.steps(events.ids[is_step & lasts], numbers[is_step & lasts])
    gpu.ranges(events.take(lasts))
    # Ops of the CPU backend have a `run_id`. A GPU's host may mark the same names as it enqueues them.
    rows = np.flatnonzero(is_hlo & lasts & stats.has("run_id"))
    if len(rows := rows[events.name.take(rows).used().where(xla_operation)]):
        ops = Coded.from_columns(stats.texts("hlo_module").take(rows), events.name.take(rows))
        gpu.ranges(events.take(rows), ops.map(lambda op: _cpu_collective(*op)))


def _cpu_collective(module: str, name: str) -> Collective:
    """XLA runs these through Gloo, and only the op's name says what it does."""
    operation = xla_operation(name) or ""
    return Collective(
        operation, _is_evidence(operation, name), library="Gloo", instruction=f"{module} {name}"
    )


def _is_evidence(operation: str, category_or_name: str) -> bool:
    is_even_exchange = operation == "all_to_all" and "ragged" not in category_or_name
    return synchronises(operation) or is_even_exchange
