"""Maps the rows of a profile onto tracks.

A submission has one row on the host, one for its whole run on the device, and one for each dispatch in it.
They share a `submission_id`, come in any order, and any kind may have been left out. So arrows are drawn at
the end, and a whole submission counts as work only if none of its dispatches does.
"""

from operator import itemgetter
from typing import Any

import numpy as np
import pyarrow as pa

from tracemerge.timeline import (
    MONOTONIC,
    Clock,
    Coded,
    Counter,
    Device,
    Group,
    Recorder,
    SliceRole,
    Track,
    arrays,
)
from tracemerge.timeline.arrays import Ints, Mask
from tracemerge.timeline.coded import groups
from tracemerge.timeline.model import arguments
from tracemerge.timeline.model.tracks import AnyTrack
from tracemerge.timeline.wording import plural

from ..common.input import Input
from ..common.rows import Rows
from ..gpu.queues import BELOW_QUEUES, queue_track
from .ticks import Ticks

_ON_DEVICE = ("dispatch_event", "queue_device_event")
_ON_HOST = ("host_execution_event", "command_region_event")
_INSTANTS = ("queue_event", "memory_event")
_RARE = ("schema", "session", "device", "clock_correlation", "diagnostic", "device_metric_sample")
_DESCRIPTIONS = {"queue", "executable", "executable_function", "executable_export", "command_buffer"}
_DESCRIPTIONS |= {"command_operation", "event_relationship", "counter_set", "counter"}
_DESCRIPTIONS |= {"device_metric_source", "device_metric_descriptor"}
_ROLES = {
    **dict.fromkeys(("dispatch", "execute"), SliceRole.COMPUTE),
    **dict.fromkeys(("copy", "fill", "update", "read", "write"), SliceRole.COPY),
    "barrier": SliceRole.WAIT,
}
# These say what an event's name, track and times already do.
_NO_ARGUMENTS = {"schema_version", "record_type", "source_record_index", "key", "valid", "type_value"}
_NO_ARGUMENTS |= {
    "physical_device_ordinal",
    "queue_ordinal",
    "event_type",
    "event_type_value",
    "host_time_ns",
}
_NO_ARGUMENTS |= {"start_host_time_ns", "end_host_time_ns", "duration_ns", "duration_ticks"}
_NO_ARGUMENTS |= {
    f"{clock}_domain" for clock in ("host_time", "device_tick", "derived_time", "duration_time")
}
_NO_ARGUMENTS |= {"derived_time_available", "derived_time_basis"}
_NO_ARGUMENTS |= {f"clock_fit_{which}_sample_id" for which in ("first", "last")}
_NO_ARGUMENTS |= {f"{which}_driver_host_cpu_time_ns" for which in ("start", "end")}
# A row's part in its submission.
_SUBMIT, _DISPATCH, _WHOLE = range(3)
_NO_TICKS = -1


class _Block:
    """The columns of some rows."""

    def __init__(self, rows: Rows, earlier_sessions: int) -> None:
        self.rows, self.kind = rows, rows.distinct("record_type")
        self.args = rows.arguments(_NO_ARGUMENTS)
        self.device, self.queue, self.submission = (
            rows.integers(key)[0].astype(np.int64)
            for key in ("physical_device_ordinal", "queue_ordinal", "submission_id")
        )
        begins = self.kind.among(("session",)) & rows.distinct("event").among(("begin",))
        self.session = earlier_sessions + np.cumsum(begins)

    def args_of(self, rows: Ints) -> pa.ListArray:
        return self.args.take(arrays.to_arrow(rows))


class Profile:
    def __init__(self, file: Input, out: Recorder) -> None:
        self._out, self._name, self._host = out, file.name, MONOTONIC
        self._sessions = self._ends = 0
        self._uuids: dict[int, str] = {}
        self._ticks: dict[tuple[int, int], Ticks] = {}
        """By session and device."""
        self._queues: dict[tuple[int, int, int], int] = {}
        """A number for each session, device and queue."""
        self._parts = out.spill()  # columns: submission, queue, part, role, ticks, event

    def read(self, rows: Rows) -> None:
        if not rows.count:
            return
        block = _Block(rows, self._sessions)
        self._sessions = int(block.session[-1])
        if len(rare := np.flatnonzero(block.kind.among(_RARE))):
            described = arguments.to_rows(rows.arguments(()).take(arrays.to_arrow(rare)))
            for session, row in zip(block.session[rare].tolist(), described, strict=True):
                self._read_rare(row, session)
        for own in groups(block.kind.indices):
            kind = block.kind.values[block.kind.indices[own[0]]]
            if kind in (*_ON_DEVICE, *_ON_HOST):
                self._read_spans(block, own, kind)
            elif kind in _INSTANTS:
                self._read_instants(block, own, kind)
            elif kind in _DESCRIPTIONS:
                self._out.tally("descriptions", len(own))
            elif kind not in _RARE:
                self._out.skip(f"row of the kind {kind!r:.40}", len(own), f"row {rows.first + own[0]}")

    def _read_rare(self, row: dict[str, Any], session: int) -> None:
        out, kind, device = self._out, row.get("record_type"), row.get("physical_device_ordinal")
        device = device if isinstance(device, int) else 0
        if kind == "clock_correlation":
            out.skip("unusable clock correlation", not self._ticks_of(session, device).add_sample(row))
        elif kind == "device_metric_sample":
            self._read_metrics(row, device)
        elif kind == "diagnostic" and row.get("category") == "truncated_chunk":
            dropped = row.get("dropped_records")
            out.lose(dropped if isinstance(dropped, int) and dropped > 0 else None)
            out.warn("IREE dropped records from a full buffer; set --device_profiling_flush_interval_ms")
        elif kind == "diagnostic":
            out.warn(f"iree-profile could not export everything: {row.get('message')}")
        else:
            out.tally("descriptions")
        if kind == "schema" and row.get("source_format") == "tracy":
            self._host = Clock(
                "time since the capture began", advice="Tracy keeps no host clock; give an `offset`"
            )
        elif kind == "device":
            self._uuids[device] = str(row.get("physical_device_uuid", ""))
        elif kind == "session" and row.get("event") == "end":
            self._ends += 1
            if row.get("session_status_code"):
                out.warn(
                    f"profiling ended with the status {row.get('session_status')}, so events may be missing"
                )
                out.lose(None)

    def _read_metrics(self, row: dict[str, Any], device: int) -> None:
        try:
            time = (int(row["host_time_begin_ns"]) + int(row["host_time_end_ns"])) // 2
            for metric in row["values"]:
                name, unit = str(metric["name"]), str(metric.get("unit", ""))
                track = Counter(self._device("GPU", device), name, unit=unit, order=BELOW_QUEUES)
                self._out.counter(self._host, track, time, float(metric["value"]))
        except (LookupError, TypeError, ValueError, OverflowError):
            self._out.skip("broken metric sample")

    def _device(self, kind: str, ordinal: int) -> Device:
        """IREE numbers only the devices that this run was given."""
        return Device(kind, ordinal, scope=self._name, uuid=self._uuids.get(ordinal, ""))

    def _ticks_of(self, session: int, device: int) -> Ticks:
        name = f"ticks of device {device}" + (f", session {session}" if session > 1 else "")
        return self._ticks.setdefault((session, device), Ticks(name))

    def _usable(self, block: _Block, rows: Ints, has_times: Mask) -> Ints:
        is_usable = (has_times & ~block.rows.distinct("valid").among(("False",)))[rows]
        place = f"row {block.rows.first + rows[is_usable.argmin()]}"
        self._out.skip("event without a valid time", np.count_nonzero(~is_usable), place)
        return rows[is_usable]

    def _read_spans(self, block: _Block, rows: Ints, kind: str) -> None:
        unit, is_region = "tick" if kind in _ON_DEVICE else "host_time_ns", kind == "command_region_event"
        (begin, has_begin), (end, has_end) = (block.rows.integers(f"{at}_{unit}") for at in ("start", "end"))
        rows = self._usable(block, rows, has_begin & has_end)
        operation = block.rows.distinct("op").map(lambda op: op or ("region" if is_region else "dispatch"))
        name = Coded.from_columns(block.rows.distinct("key"), operation).map(lambda both: both[0] or both[1])
        role = np.array([_ROLES.get(op, SliceRole.ANNOTATION) for op in operation.values])[operation.indices]
        part = np.where(operation.among(("dispatch",)) & (kind != "queue_device_event"), _DISPATCH, _WHOLE)
        for own in map(rows.take, groups(block.session[rows], block.device[rows])):
            session, ordinal = int(block.session[own[0]]), int(block.device[own[0]])
            clock, ticks = self._host, _NO_TICKS
            if kind in _ON_DEVICE:
                counter = self._ticks_of(session, ordinal)
                clock, ticks = counter.stand_in, list(self._ticks).index((session, ordinal))
                longest = own[(end[own] - begin[own]).argmax()]
                if nanoseconds := int(block.rows.integers("duration_ns")[0][longest]):
                    counter.note_duration(int(end[longest]) - int(begin[longest]), nanoseconds)
            device, queues = self._device("GPU" if kind in _ON_DEVICE else "CPU", ordinal), block.queue[own]
            numbers = Coded.from_integers(queues)
            tracks: Coded[AnyTrack] = Coded(
                [queue_track(device, queue, "regions" * is_region) for queue in numbers.values],
                numbers.indices,
            )
            ids = self._out.columns(
                clock,
                tracks,
                name.take(own).used(),
                begin[own],
                end[own],
                category=kind,
                args=block.args_of(own),
            )
            if is_region:
                self._out.role(ids, SliceRole.ANNOTATION)
            else:
                self._add_parts(block, own, part[own], role[own], ticks, ids)

    def _read_instants(self, block: _Block, rows: Ints, kind: str) -> None:
        time, has_time = block.rows.integers("host_time_ns")
        rows, is_submit = self._usable(block, rows, has_time), kind == "queue_event"
        tracks = Coded.from_columns(block.device[rows], block.queue[rows]).map(
            lambda at: Track(
                Group(), "Submissions to device {}, queue {}".format(*at) if is_submit else "Memory"
            )
        )
        name = block.rows.distinct("op" if is_submit else "event_type").take(rows)
        role = SliceRole.CALL if is_submit else SliceRole.LOG
        args = block.args_of(rows)
        ids = self._out.columns(self._host, tracks, name, time[rows], category=kind, args=args, role=role)
        if is_submit:
            self._add_parts(block, rows, _SUBMIT, role, _NO_TICKS, ids)
            return
        reserved, has_pool = block.rows.integers("pool_bytes_reserved")
        rows = rows[(has_pool & block.rows.distinct("pool_stats_available").among(("True",)))[rows]]
        pools = Coded.from_integers(block.rows.integers("pool_id")[0][rows])
        counters = pools.map(lambda pool: Counter(Group(), f"Reserved in pool {pool:#x}", unit="bytes"))
        self._out.columns(self._host, counters, "", time[rows], value=reserved[rows].astype(float))

    def _add_parts(
        self, block: _Block, rows: Ints, part: Ints | int, role: Ints | int, ticks: int, ids: Ints
    ) -> None:
        places = Coded.from_columns(block.session[rows], block.device[rows], block.queue[rows])
        queues = np.array([self._queues.setdefault(at, len(self._queues)) for at in places.values], np.int64)
        others = (np.broadcast_to(column, len(rows)).astype(np.int64) for column in (part, role, ticks))
        self._parts.add(block.submission[rows], queues[places.indices], *others, ids)

    def finish(self) -> None:
        out = self._out
        if self._ends < self._sessions:
            out.cut("the profile has no end: the file was cut, or the program did not finish")
        has_rate = np.array([*(ticks.settle(out, self._host) for ticks in self._ticks.values()), True])
        untimed = 0
        for columns in self._parts.grouped(itemgetter(0)):
            order = np.lexsort((columns[2], columns[1], columns[0]))
            submission, queue, part, role, ticks, event = (column[order] for column in columns)
            starts = arrays.run_starts(submission, queue) | (submission == 0)
            group, first = np.cumsum(starts) - 1, arrays.latest(starts)
            submits, dispatches = (np.bincount(group, part == each)[group] for each in (_SUBMIT, _DISPATCH))
            spans = part != _SUBMIT
            out.link(*(event[rows[spans & (submits == 1)]] for rows in (first, np.arange(len(event)))))
            role[((part == _WHOLE) & (dispatches > 0)) | ~has_rate[ticks]] = SliceRole.ANNOTATION
            out.device_work(event[spans], role[spans])
            untimed += int(np.count_nonzero(~has_rate[ticks]))
        if untimed:
            out.warn(
                f"the device's tick rate is unknown, so its busy time leaves out {plural(untimed, 'event')}"
            )
