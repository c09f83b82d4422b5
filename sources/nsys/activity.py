"""Maps the tables of device work, host calls and GPU metrics to events, and hands them to `GpuActivity`."""

import re
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from tracemerge.timeline import Clock, Coded, Counter, Kind, Recorder, SliceRole, Track
from tracemerge.timeline.arrays import Mask
from tracemerge.timeline.model import arguments
from tracemerge.timeline.model.tracks import AnyTrack
from tracemerge.timeline.wording import UNKNOWN

from ..common.rows import Rows
from ..common.sqlite import Column, Database, integer, text
from ..gpu import Correlation, GpuActivity, Recorded, queue_track
from ..gpu.cuda_results import is_failure
from ..gpu.queues import device_counter
from ..gpu.recorded import stream_of
from .mpi import mpi_collectives
from .owners import Owners, pid_of, tid_of

_CUPTI = "CUPTI_ACTIVITY_KIND_"
_COPY_KINDS = ("HtoD", "DtoH", "HtoA", "AtoH", "AtoA", "AtoD", "DtoA", "DtoD", "HtoH", "PtoP")
_DIRECTIONS = dict(enumerate((*_COPY_KINDS, "HtoD (unified)", "DtoH (unified)", "DtoD (unified)"), 1))
_MEMORY_KINDS = ("Pageable", "Pinned", "Device", "Array", "Managed", "Device static", "Managed static")
_MEMORY = dict(enumerate(_MEMORY_KINDS))
_DEVICE_TO_HOST, _PAGEABLE = 2, 0  # keys of those two
_DRIVER_CALL, _VULKAN_LABEL_CALL = 1, 66  # values of `eventClass`
# `cudaLaunchKernel_v7000` says which CUDA introduced the call. `cuMemAlloc_v2` is a function's real name.
_CUDA_VERSION = re.compile(r"_v[0-9]{4,5}$")
_NO_STRING = -1


class _Table(NamedTuple):
    """What names each row of a table, and which columns become arguments."""

    name: str
    category: str
    numbers: str = ""
    """Columns of numbers. Like the other lists of columns, it has spaces between their names."""
    named_by: str = "nameId"
    """Columns of string ids. The first that a row has gives its name."""
    title: str = ""
    """The name of a row that has none."""
    strings: str = ""
    """Further columns of string ids."""
    labels: Mapping[str, Mapping[int, str]] = {}
    """Columns of numbers that stand for words."""


_KERNELS = _Table(
    _CUPTI + "KERNEL",
    "kernel",
    "correlationId gridX gridY gridZ blockX blockY blockZ registersPerThread"
    " staticSharedMemory dynamicSharedMemory graphId graphNodeId",
    named_by="demangledName shortName",
    title="Kernel",
)
_COPIES = _Table(
    _CUPTI + "MEMCPY",
    "gpu_memcpy",
    "correlationId bytes srcDeviceId dstDeviceId graphNodeId",
    labels={"copyKind": _DIRECTIONS, "srcKind": _MEMORY, "dstKind": _MEMORY},
)
_GRAPHS = _Table(_CUPTI + "GRAPH_TRACE", "cuda_graph", "correlationId graphId graphExecId", "", "Graph")
_MEMSETS = _Table(_CUPTI + "MEMSET", "gpu_memset", "correlationId bytes value graphNodeId", "", "Memset")
ON_STREAMS = (_KERNELS, _COPIES, _MEMSETS, _GRAPHS)

_CUDA_CALLS = _Table(_CUPTI + "RUNTIME", "cuda_runtime", "correlationId returnValue")
_VULKAN_CALLS = _Table("VULKAN_API", "vulkan", "correlationId")
_VULKAN_LABELS = _Table("VULKAN_DEBUG_API", "vulkan", "correlationId", strings="textId")
_VULKAN_WORK = _Table(
    "VULKAN_WORKLOAD", "vulkan_workload", "correlationId endCorrelationId", "textId nameId", "Workload"
)
_MPI_COLLECTIVES = _Table(
    "MPI_COLLECTIVES_EVENTS", "mpi", "commHandle commUid size recvSize rootRank", named_by="textId"
)
_MPI_TRANSFERS = (
    _MPI_COLLECTIVES,
    _Table("MPI_P2P_EVENTS", "mpi", "commHandle size remoteRank tag", named_by="textId"),
)
_MPI_REQUESTS = _Table("MPI_START_WAIT_EVENTS", "mpi", "requestHandle", named_by="textId")
_OTHER_CALLS = (
    _Table("CUBLAS_EVENTS", "cublas"),
    _Table("CUDNN_EVENTS", "cudnn"),
    _Table("MPI_OTHER_EVENTS", "mpi", named_by="textId"),
    _Table(_CUPTI + "OPENACC_OTHER", "openacc", "lineNo", strings="srcFile funcName"),
    _Table(_CUPTI + "OPENACC_DATA", "openacc", "lineNo bytes", strings="srcFile funcName varName"),
    _Table(
        _CUPTI + "OPENACC_LAUNCH",
        "openacc",
        "lineNo numGangs numWorkers vectorLength",
        strings="srcFile funcName kernelName",
    ),
    _VULKAN_LABELS,
    # Its `returnValue` is 0 whatever the call returned, and would pass for a success.
    _Table("OSRT_API", "osrt"),
)
_OVERHEADS = (_Table("PROFILER_OVERHEAD", "overhead"), _Table(_CUPTI + "OVERHEAD", "overhead"))
_METRICS = "GPU_METRICS"
_GPU_OF_METRIC_TYPE = 0xFF

_ON_THREADS = (_CUDA_CALLS, _VULKAN_CALLS, *_MPI_TRANSFERS, _MPI_REQUESTS, *_OTHER_CALLS, *_OVERHEADS)
SHOWN_TABLES = {_METRICS, _VULKAN_WORK.name, *(table.name for table in (*ON_STREAMS, *_ON_THREADS))}

_SYNCS, _EVENT_RECORDS = _CUPTI + "SYNCHRONIZATION", _CUPTI + "CUDA_EVENT"
_SYNC_COLUMNS = ("globalPid", "correlationId", "deviceId", "streamId")
# A CUDA event can be recorded again and again, and a wait is for its latest record before the wait.
_SYNCS_WITH_EVENTS = f"""(
    with calls as (
        select globalPid, correlationId, deviceId, streamId, eventId, 1 as isRecord from {_EVENT_RECORDS}
        union all select globalPid, correlationId, deviceId, streamId, eventId, 0 from {_SYNCS}
    ), latest as (
        select *, max(correlationId * isRecord) over (partition by globalPid, eventId order by correlationId)
            as recordId from calls
    )
    select sync.*, record.deviceId as recordDevice, record.streamId as recordStream from latest as sync
    left join {_EVENT_RECORDS} as record
        on record.globalPid = sync.globalPid and record.correlationId = sync.recordId
    where not sync.isRecord
)"""


class Activity:
    def __init__(
        self, database: Database, out: Recorder, clock: Clock, owners: Owners, gpu: GpuActivity
    ) -> None:
        self._database, self._out, self._clock, self._owners, self._gpu = database, out, clock, owners, gpu

    def read(self) -> None:
        self._cuda_calls()
        for table in ON_STREAMS:
            self._stream_work(table)
        self._syncs()
        self._vulkan()
        for table in (*_MPI_TRANSFERS, _MPI_REQUESTS):
            self._mpi_calls(table)
        for table in _OTHER_CALLS:
            self._calls(table)
        for table in _OVERHEADS:
            self._overhead(table)
        self._gpu.finish()
        self._metrics()

    def _cuda_calls(self) -> None:
        for rows in self._rows(_CUDA_CALLS, "globalTid", "eventClass"):
            is_driver = rows.integers("eventClass")[0] == _DRIVER_CALL
            names = self._names(_CUDA_CALLS, rows).map(lambda name: _CUDA_VERSION.sub("", name))
            category = Coded((_CUDA_CALLS.category, "cuda_driver"), is_driver.astype(np.int32))
            calls, usable = self._record(_CUDA_CALLS, rows, self._threads(rows), names, category)
            self._gpu.calls(calls, _correlation(rows, "globalTid").take(usable))
            results = Coded.from_columns(calls.name, rows.integers("returnValue")[0][usable])
            self._out.failures(calls.ids[results.where(lambda call: is_failure(*call))], "returnValue")

    def _stream_work(self, table: _Table) -> None:
        for rows in self._rows(table, "globalPid", "deviceId", "streamId"):
            names = _copy_names(rows) if table is _COPIES else None
            work, usable = self._record(table, rows, self._streams(rows, "deviceId", "streamId"), names)
            correlation = _correlation(rows, "globalPid").take(usable)
            if table is _KERNELS:
                self._gpu.kernels(work, correlation)
            elif table is _GRAPHS:
                self._gpu.unmatched_kernels(work, correlation)
            else:
                target, has_target = rows.integers("dstKind")
                to_host = rows.integers("copyKind")[0] == _DEVICE_TO_HOST
                blocks = to_host & has_target & (target == _PAGEABLE)
                self._gpu.work(work, correlation, blocks_caller=blocks[usable])

    def _syncs(self) -> None:
        """These records are timed within the calls that they describe, so they need no slices."""
        needed = {name.lower() for name in (*_SYNC_COLUMNS, "eventId")}
        has_events = all(needed <= self._database.columns(table) for table in (_SYNCS, _EVENT_RECORDS))
        wanted = _integers(*_SYNC_COLUMNS, "recordId", "recordDevice", "recordStream")
        for rows in self._database.rows(_SYNCS, wanted, source=_SYNCS_WITH_EVENTS if has_events else ""):
            own = self._streams(rows, "deviceId", "streamId").map(stream_of)
            awaited = self._streams(rows, "recordDevice", "recordStream").map(stream_of)
            correlation = _correlation(rows, "globalPid")
            self._gpu.table.add_sync_records(correlation, own, awaited, rows.integers("recordId")[0])

    def _vulkan(self) -> None:
        database, calls, where = self._database, _VULKAN_CALLS.name, "1"
        if calls in database.tables and database.columns(_VULKAN_LABELS.name):
            repeats = database.count(calls, f"eventClass = {_VULKAN_LABEL_CALL}")
            self._out.tally(f"rows of {calls} that {_VULKAN_LABELS.name} repeats", repeats)
            where = f"eventClass is not {_VULKAN_LABEL_CALL}"
        self._calls(_VULKAN_CALLS, where)
        for rows in self._rows(_VULKAN_WORK, "gpu", "contextId"):
            places = Coded.from_columns(rows.integers("gpu")[0], rows.integers("contextId")[0])
            queues = places.map(
                lambda place: queue_track(self._owners.devices.card(place[0]), place[1], "(Vulkan)")
            )
            self._gpu.unmatched_kernels(self._record(_VULKAN_WORK, rows, queues)[0])

    def _calls(self, table: _Table, where: str = "1") -> None:
        for rows in self._rows(table, "globalTid", where=where):
            self._out.role(self._record(table, rows, self._threads(rows))[0].ids, SliceRole.CALL)

    def _mpi_calls(self, table: _Table) -> None:
        """A call like `MPI_Waitall` has a row for each request. An argument that differs becomes a list."""
        present, call = self._database.columns(table.name), 'start, "end", globalTid, textId'
        own = [name for name in table.numbers.split() if name.lower() in present]
        cells = [call, "count(*) as rowCount"]
        for name in own:
            cells.append(f"case when count(distinct {name}) = 1 then {name} end as {name}")
            cells.append(
                f"case when count(distinct {name}) > 1 then group_concat({name}, ', ') end as {name}s"
            )
        source = f"(select {', '.join(cells)} from {table.name} group by {call})"
        wanted = _columns(table, "globalTid", "rowCount") | {f"{name}s": text(f"{name}s") for name in own}
        is_whole = {"start", "end", "globaltid", "textid"} <= present
        for rows in self._database.rows(table.name, wanted, source=source if is_whole else ""):
            repeats = np.maximum(rows.integers("rowCount")[0] - 1, 0).sum()
            self._out.tally(f"rows of {table.name} for further requests of one call", repeats)
            lists = {f"{name}s": rows.columns[f"{name}s"] for name in own if is_whole}
            calls, usable = self._record(table, rows, self._threads(rows), more=lists)
            if table is _MPI_REQUESTS:
                self._out.role(calls.ids, SliceRole.CALL)
            elif table is _MPI_COLLECTIVES:
                self._gpu.collectives.add(calls, mpi_collectives(self._database, calls.name, rows, usable))
            else:
                self._out.communication(calls.ids, calls.name.map(lambda name: name.removeprefix("MPI_")))

    def _overhead(self, table: _Table) -> None:
        """It has a track of its own, since much of it is on the profiler's threads."""
        for rows in self._rows(table, "globalTid"):
            threads = rows.integers("globalTid")[0]
            processes = Coded.from_integers(threads).map(self._owners.process)
            tracks = processes.map(lambda process: Track(process, "Profiler overhead"))
            spans, _ = self._record(table, rows, tracks, more={"tid": tid_of(threads)})
            self._out.role(spans.ids, SliceRole.ANNOTATION)

    def _metrics(self) -> None:
        """The samples of `--gpu-metrics-devices` become counters of their GPUs."""
        key = (integer("typeId"), integer("metricId"))
        listed = self._database.select("TARGET_INFO_GPU_METRICS", (*key, text("metricName")))
        names = {(kind, metric): name for kind, metric, name in listed}

        def counter(kind: int, metric: int) -> Counter:
            name = names.get((kind, metric)) or f"Metric {metric}"
            card = self._owners.devices.card(kind & _GPU_OF_METRIC_TYPE)
            return device_counter(card, name, "%" if name.endswith("%]") else "")

        wanted = _integers("timestamp", "typeId", "metricId")
        for rows in self._database.rows(_METRICS, wanted | {"value": Column("real", "value")}):
            (times, has_time), (values, has_value) = rows.integers("timestamp"), rows.floats("value")
            usable = has_time & has_value
            count, place = rows.count_and_place(~usable)
            self._out.skip("GPU metric without a time or a value", count, f"{_METRICS}, {place}")
            keys = Coded.from_columns(rows.integers("typeId")[0], rows.integers("metricId")[0])
            tracks = keys.map(lambda key: counter(*key))
            # A rate in hertz can pass what 32 signed bits hold.
            has_wrapped = (values < 0) & tracks.where(lambda track: "Clock Frequency" in track.name)
            values = np.where(has_wrapped, values + 2**32, values)
            kind = np.where(usable, Kind.COUNTER, Kind.VOID)
            self._out.columns(self._clock, tracks, "", times, value=values, kind=kind)

    def _rows(self, table: _Table, *owning: str, where: str = "1") -> Iterator[Rows]:
        return self._database.rows(table.name, _columns(table, *owning), where)

    def _threads(self, rows: Rows) -> Coded[AnyTrack]:
        return Coded.from_integers(rows.integers("globalTid")[0]).map(self._owners.thread)

    def _streams(self, rows: Rows, device: str, stream: str) -> Coded[AnyTrack]:
        processes, *place = (rows.integers(name)[0] for name in ("globalPid", device, stream))
        return Coded.from_columns(pid_of(processes), *place).map(lambda at: self._owners.devices.stream(*at))

    def _names(self, table: _Table, rows: Rows) -> Coded[str]:
        return self._strings(rows, *table.named_by.split()).map(lambda name: name or table.title)

    def _strings(self, rows: Rows, *columns: str) -> Coded[str]:
        """For each row, the string of the first of these columns that has an id, or else an empty one.

        Only these strings are looked up, since others hold the environment and the program's output.
        """
        ids = np.full(rows.count, _NO_STRING)
        for column in reversed(columns):
            own, is_stated = rows.integers(column)
            ids = np.where(is_stated, own, ids)
        wanted = Coded.from_integers(ids)
        sql = f"select id, value || '' from StringIds where id in ({', '.join(map(str, wanted.values))})"
        found = dict(self._database.query("StringIds", sql))
        lost = UNKNOWN if self._database.is_damaged else ""
        return wanted.map(lambda number: found.get(number, "" if number == _NO_STRING else lost) or "")

    def _record(
        self,
        table: _Table,
        rows: Rows,
        tracks: Coded[AnyTrack],
        names: Coded[str] | None = None,
        category: Coded[str] | str = "",
        more: Mapping[str, Any] | None = None,
    ) -> tuple[Recorded, Mask]:
        """Returns the events, and the rows that they are."""
        (begin, has_begin), (end, has_end) = rows.integers("start"), rows.integers("end")
        usable = has_begin & has_end & (end >= begin)
        count, place = rows.count_and_place(~usable)
        self._out.skip("no usable time", count, f"{table.name}, {place}")
        args = {name: rows.columns[name] for name in table.numbers.split() if name in rows.columns}
        for name, words in table.labels.items():
            numbers, is_stated = rows.integers(name)
            coded = Coded.from_integers(numbers)
            labels = [words.get(number, number) for number in coded.values]
            args[name] = arguments.only(Coded(labels, coded.indices), is_stated)
        for name in table.strings.split():
            args[name.removesuffix("Id")] = arguments.non_empty(self._strings(rows, name))
        columns = tracks, names or self._names(table, rows), begin, end
        kind = np.where(usable, np.where(end > begin, Kind.SLICE, Kind.INSTANT), Kind.VOID)
        category, args = category or table.category, {**args, **(more or {})}
        ids = self._out.columns(self._clock, *columns, kind=kind, category=category, args=args)
        return Recorded(ids, *columns).take(usable), usable


def _integers(*names: str) -> dict[str, Column]:
    return {name: integer(name) for name in names}


def _columns(table: _Table, *owning: str) -> dict[str, Column]:
    listed = f"{table.named_by} {table.numbers} {table.strings}".split()
    return _integers("start", "end", *owning, *listed, *table.labels)


def _copy_names(rows: Rows) -> Coded[str]:
    kinds = Coded.from_integers(rows.integers("copyKind")[0])
    return kinds.map(lambda kind: f"Memcpy {_DIRECTIONS.get(kind, '')}".rstrip())


def _correlation(rows: Rows, owner: str) -> Correlation:
    ids = rows.integers("correlationId")[0]
    return Correlation(ids, ids > 0, pid_of(rows.integers(owner)[0]))
