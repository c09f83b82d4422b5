"""Records the rows of device work and of host calls, and hands them to `GpuActivity`."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from attrs import evolve

from tracemerge.timeline import Clock, Coded, Kind, Recorder, Track
from tracemerge.timeline.arrays import Ints, Mask
from tracemerge.timeline.model import arguments
from tracemerge.timeline.model.tracks import AnyTrack

from ..common.rows import Rows
from ..common.sqlite import Database
from ..gpu import Correlation, GpuActivity, Recorded, queue_track
from . import tables
from .owners import Owners, pids_of, tids_of
from .strings import strings_of
from .tables import Table

# `cudaLaunchKernel_v7000` says which CUDA introduced the call. `cuMemAlloc_v2` is a function's real name.
_CUDA_VERSION = re.compile(r"_v[0-9]{4,5}$")
_DRIVER_CALL, _VULKAN_LABEL_CALL = 1, 66  # values of `eventClass`


class Activity:
    def __init__(
        self, database: Database, out: Recorder, clock: Clock, owners: Owners, gpu: GpuActivity
    ) -> None:
        self._database, self._out, self._clock, self._owners, self._gpu = database, out, clock, owners, gpu

    def read(self) -> None:
        self._cuda_calls()
        for table in tables.ON_STREAMS:
            self._stream_work(table)
        self._vulkan()
        for table in tables.OTHER_CALLS:
            self._calls(table)
        for table in tables.OVERHEADS:
            self._overhead(table)

    def _cuda_calls(self) -> None:
        table = tables.CUDA_CALLS
        for rows in self._rows(table, "globalTid", "eventClass"):
            threads, is_driver = rows.integers("globalTid")[0], rows.integers("eventClass")[0] == _DRIVER_CALL
            names = self._names(table, rows).map(lambda name: _CUDA_VERSION.sub("", name))
            category = Coded((table.category, "cuda_driver"), is_driver.astype(np.int32))
            calls, usable = self._record(table, rows, self._threads(rows), names, category=category)
            self._gpu.calls(calls.take(usable), _correlation(rows, threads, usable))

    def _stream_work(self, table: Table) -> None:
        owning = ("globalPid", "deviceId", "streamId")
        for rows in self._rows(table, *owning):
            processes, devices, streams = (rows.integers(name)[0] for name in owning)
            names = _copy_names(rows) if table is tables.COPIES else self._names(table, rows)
            work, usable = self._record(table, rows, self._owners.streams(processes, devices, streams), names)
            hand_over = self._gpu.kernels if table is tables.KERNELS else self._gpu.work
            hand_over(work.take(usable), _correlation(rows, processes, usable))
            if table is tables.GRAPHS:  # traced whole, so their kernels have no rows
                self._gpu.busy(work.take(usable))

    def _calls(self, table: Table, where: str = "1") -> None:
        for rows in self._rows(table, "globalTid", where=where):
            calls, usable = self._record(table, rows, self._threads(rows), self._names(table, rows))
            if len(telling := usable[calls.name.where(GpuActivity.is_telling)[usable]]):
                args = arguments.from_columns(self._arguments(table, rows), rows.count)
                self._gpu.ranges(evolve(calls, args=args).take(telling))

    def _vulkan(self) -> None:
        database, calls = self._database, tables.VULKAN_CALLS
        if calls.name in database.tables and database.columns(tables.VULKAN_LABELS.name):
            repeats = database.count(calls.name, f"eventClass = {_VULKAN_LABEL_CALL}")
            self._out.tally(f"rows of {calls.name} that {tables.VULKAN_LABELS.name} repeats", repeats)
            self._calls(calls, f"eventClass is not {_VULKAN_LABEL_CALL}")
        else:
            self._calls(calls)
        for rows in self._rows(tables.VULKAN_WORK, "gpu", "contextId"):
            places = Coded.from_columns(rows.integers("gpu")[0], rows.integers("contextId")[0])
            queues = places.map(lambda place: queue_track(self._owners.card(place[0]), place[1], "(Vulkan)"))
            work, usable = self._record(
                tables.VULKAN_WORK, rows, queues, self._names(tables.VULKAN_WORK, rows)
            )
            self._gpu.busy(work.take(usable))

    def _overhead(self, table: Table) -> None:
        """Apart from the threads, since many of these are of the profiler's own."""
        for rows in self._rows(table, "globalTid"):
            threads = rows.integers("globalTid")[0]
            processes = Coded.from_integers(threads).map(self._owners.process)
            tracks = processes.map(lambda process: Track(process, "Profiler overhead"))
            self._record(table, rows, tracks, self._names(table, rows), more={"tid": tids_of(threads)})

    def _rows(self, table: Table, *owning: str, where: str = "1") -> Iterator[Rows]:
        return self._database.rows(table.name, table.columns(*owning), where)

    def _threads(self, rows: Rows) -> Coded[AnyTrack]:
        return Coded.from_integers(rows.integers("globalTid")[0]).map(self._owners.thread)

    def _names(self, table: Table, rows: Rows) -> Coded[str]:
        return strings_of(self._database, rows, *table.named_by).map(lambda name: name or table.title)

    def _arguments(self, table: Table, rows: Rows) -> dict[str, Any]:
        args = {name: rows.columns[name] for name in table.numbers if name in rows.columns}
        for name, words in table.labels.items():
            numbers, is_stated = rows.integers(name)
            args[name] = only_where(is_stated, _labelled(numbers, words))
        for name in table.strings:
            texts = strings_of(self._database, rows, name)
            args[name.removesuffix("Id")] = only_where(texts.where(bool), texts)
        return args

    def _record(
        self,
        table: Table,
        rows: Rows,
        tracks: Coded[AnyTrack],
        names: Coded[str],
        *,
        category: Coded[str] | None = None,
        more: Mapping[str, Any] | None = None,
    ) -> tuple[Recorded, Ints]:
        """All rows as they were recorded, and which of them are events."""
        (begin, has_begin), (end, has_end) = rows.integers("start"), rows.integers("end")
        usable = has_begin & has_end & (end >= begin)
        count, place = rows.count_and_place(~usable)
        self._out.skip("no usable time", count, f"{table.name}, {place}")
        ids = self._out.columns(
            self._clock,
            tracks,
            names,
            begin,
            end,
            kind=np.where(usable, np.where(end > begin, Kind.SLICE, Kind.INSTANT), Kind.VOID),
            category=category or table.category,
            args={**self._arguments(table, rows), **(more or {})},
        )
        return Recorded(ids, tracks, names, begin, end), np.flatnonzero(usable)


def only_where(is_stated: Mask, argument: Coded[Any]) -> Coded[Any]:
    """The argument, left off the other rows."""
    return Coded(argument.values, np.where(is_stated, argument.indices, -1))


def _labelled(numbers: Ints, words: Mapping[int, str]) -> Coded[str | int]:
    return Coded.from_integers(numbers).map(lambda number: words.get(number, number))


def _copy_names(rows: Rows) -> Coded[str]:
    directions = tables.COPIES.labels["copyKind"]
    kinds = Coded.from_integers(rows.integers("copyKind")[0])
    return kinds.map(lambda kind: f"{tables.COPIES.title} {directions.get(kind, '')}".rstrip())


def _correlation(rows: Rows, global_ids: Ints, usable: Ints) -> Correlation:
    ids = rows.integers("correlationId")[0][usable]
    return Correlation(ids, ids > 0, pids_of(global_ids[usable]))
