"""NVTX ranges and marks, with their domains and payloads."""

import struct
from collections import defaultdict
from typing import Any, NamedTuple

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tracemerge.timeline import Coded, Kind, Recorder, Track, arrays
from tracemerge.timeline.arrays import Ints, Mask
from tracemerge.timeline.model import arguments
from tracemerge.timeline.model.tracks import AnyTrack

from ..common import raw_json
from ..common.rows import Rows
from ..common.sqlite import Column, Database, integer, text
from ..gpu import GpuActivity, Recorded
from ..gpu.calls import marker_roles
from .owners import Owners, pid_of, tid_of
from .session import Session

TABLE = "NVTX_EVENTS"

# Values of `eventType`. The second of each pair is for a text file that was imported.
_MARKS, _PUSHED, _STARTED = (34, 65), (59, 70), (60, 71)
_CATEGORY_NAME, _THREAD_NAME, _DOMAIN_NAME = 33, 39, 75
_IS_EVENT = f"eventType in {_MARKS + _PUSHED + _STARTED}"

_NAME = Column("text", "text", "coalesce({}, (select value from StringIds where id = textId))")
_VALUES = {
    **{name: integer(name) for name in ("uint64Value", "int64Value", "uint32Value", "int32Value")},
    **{name: Column("real", name.lower()) for name in ("doubleValue", "floatValue")},
}
_NAMING = ("eventType", "globalTid", "domainId", "category")
_COLUMNS = {
    **{name: integer(name) for name in ("start", "end", "endGlobalTid", *_NAMING)},
    "name": _NAME,
    **_VALUES,
    "jsonText": Column("text", "jsontext"),
    "binaryData": Column("blob", "binarydata"),
}
# A thread's last push or pop is in raw time if it opened a range, or lies that far after a real pop.
_RAW_ENDS = f"""
    with pushed as (select globalTid, domainId, start, "end" from {TABLE} where eventType in {_PUSHED}),
    latest as (select globalTid, max("end") as raw from pushed group by globalTid, domainId)
    select distinct raw from pushed join latest using (globalTid) where start = raw or "end" = raw - ?
"""

_decode_object = msgspec.json.Decoder(dict[str, Any]).decode
_HEADER = struct.Struct("<4Q")  # domain, schema, size, and where the payload begins
# NVTX's numbers for C's types, as `struct` spells them. `long` is left out: its size depends on the system.
_FORMATS = dict(enumerate("bBhHiI", 1)) | dict(enumerate("qQbBhHiIqQfd", 9))
_FORMATS |= {22: "Q", 23: "Q", 42: "e", 43: "f", 44: "d"}
_ENUM_FORMATS = {1: "B", 2: "H", 4: "I", 8: "Q"}


class Nvtx:
    def __init__(
        self, database: Database, out: Recorder, session: Session, owners: Owners, gpu: GpuActivity
    ) -> None:
        self._database, self._out, self._gpu = database, out, gpu
        self._session, self._owners = session, owners
        self._payloads = _Payloads(database)
        self._names: dict[tuple[int, ...], str] = {}
        """Of a domain, by process and number, and of a category, by those two and its own number."""
        self._raw_ends: list[int] | None = None

    def read(self) -> None:
        if not self._database.columns(TABLE):
            return
        self._read_names()
        session = self._session
        # Unless the machine had been up for longer than the session lasted, raw times look like true ones.
        if session.raw_start and session.duration and session.raw_start <= session.duration:
            self._raw_ends = [end for (end,) in self._database.query(TABLE, _RAW_ENDS, session.raw_start)]
        for rows in self._database.rows(TABLE, _COLUMNS, _IS_EVENT):
            self._record(rows)

    def _read_names(self) -> None:
        wanted = {name: _COLUMNS[name] for name in (*_NAMING, "name")}
        for rows in self._database.rows(TABLE, wanted, f"not coalesce({_IS_EVENT}, 0)"):
            self._out.tally("NVTX rows that are no event, such as the name of a domain", rows.count)
            cells = *(rows.integers(name)[0].tolist() for name in _NAMING), rows.texts("name").to_pylist()
            for kind, thread, domain, category, name in zip(*cells, strict=True):
                if kind == _THREAD_NAME:
                    self._owners.thread_names[thread] = name
                elif kind == _DOMAIN_NAME:
                    self._names[pid_of(thread), domain] = name
                elif kind == _CATEGORY_NAME:
                    self._names[pid_of(thread), domain, category] = name

    def _record(self, rows: Rows) -> None:
        types, threads = rows.integers("eventType")[0], rows.integers("globalTid")[0]
        begin, end, kind = self._times(rows, types)
        count, place = rows.count_and_place(kind == Kind.VOID)
        self._out.skip("no usable time", count, f"{TABLE}, {place}")
        if self._session.is_end_lost:
            is_range = (kind == Kind.SLICE) | (kind == Kind.UNFINISHED)
            self._out.skip("NVTX range that may be unclosed: the session's end is lost", is_range.sum())
            kind[is_range] = Kind.VOID
        is_started = np.isin(types, _STARTED)
        tracks = Coded.from_columns(threads, is_started.astype(np.int8)).map(lambda at: self._track(*at))
        names, args = rows.distinct("name"), self._arguments(rows, threads, is_started)
        columns = tracks, names, begin, end
        ids = self._out.columns(
            self._session.clock, *columns, kind=kind, category="nvtx", args=args, role=marker_roles(names)
        )
        self._gpu.ranges(Recorded(ids, *columns).take(kind == Kind.SLICE))

    def _times(self, rows: Rows, types: Ints) -> tuple[Ints, Ints, Ints]:
        """The begin, end and kind of each row.

        Nothing flags a range that was never closed. nsys ends it at or after the session's end or, in later
        versions, leaves both times of a pushed one as raw readings of its counter.
        """
        (begin, has_begin), (end, has_end) = rows.integers("start"), rows.integers("end")
        session, is_open = self._session, ~has_end
        if session.duration:
            is_raw = np.isin(types, _PUSHED) & self._is_raw(begin, end)
            is_open |= is_raw | (end >= session.start + session.duration)
            begin = begin - is_raw * (session.raw_start or 0)
        kind = np.select(
            [~has_begin, np.isin(types, _MARKS), is_open, end >= begin],
            [Kind.VOID, Kind.INSTANT, Kind.UNFINISHED, Kind.SLICE],
            Kind.VOID,
        )
        return begin, end, kind

    def _is_raw(self, begin: Ints, end: Ints) -> Mask:
        session = self._session
        if not session.raw_start:
            return np.zeros(len(begin), bool)
        is_late = begin - session.start >= session.raw_start
        return is_late if self._raw_ends is None else is_late & np.isin(end, self._raw_ends)

    def _track(self, thread: int, is_started: int) -> AnyTrack:
        """A started range need not nest with anything, nor end on the thread that it began on."""
        if is_started:
            return Track(self._owners.process(thread), "NVTX ranges")
        return self._owners.thread(thread)

    def _named(self, *keys: Ints) -> Any:
        """The argument for a domain or a category. Number 0 is none."""
        names = Coded.from_columns(*keys).map(lambda key: self._names.get(key, key[-1]))
        return arguments.only(names, keys[-1] != 0)

    def _arguments(self, rows: Rows, threads: Ints, is_started: Mask) -> pa.ListArray:
        domain = pid_of(threads), rows.integers("domainId")[0]
        last_threads, ends_elsewhere = rows.integers("endGlobalTid")
        columns: dict[str, Any] = {
            "domain": self._named(*domain),
            "category": self._named(*domain, rows.integers("category")[0]),
            "tid": arguments.only(tid_of(threads), is_started),
            "endTid": arguments.only(tid_of(last_threads), ends_elsewhere),
        }
        columns |= {name: rows.columns[name] for name in _VALUES if _has_any(rows, name)}
        if "uint64Value" in columns:
            columns["uint64Value"] = columns["uint64Value"].view(pa.uint64())
        args = arguments.from_columns(columns, rows.count)
        # Where an export has a payload in both forms, nsys's own decoding is used.
        left = np.ones(rows.count, bool)
        for name, decode in (("jsonText", _from_json), ("binaryData", self._payloads.from_bytes)):
            if _has_any(rows, name):
                own = np.flatnonzero(left & arrays.to_mask(rows.columns[name].is_valid()))
                payloads = pc.dictionary_encode(rows.columns[name].take(arrays.to_arrow(own)))
                fields = arguments.from_rows(list(map(decode, payloads.dictionary.to_pylist())))
                args, left[own] = arguments.extend(args, own, fields.take(payloads.indices)), False
        return args


def _has_any(rows: Rows, name: str) -> bool:
    return name in rows.columns and rows.columns[name].null_count < rows.count


def _from_json(payload: str) -> dict[str, Any]:
    fields = raw_json.attempt(_decode_object, payload.encode())
    return {"jsonText": payload} if fields is None else fields


class _Field(NamedTuple):
    position: int
    name: str
    type: int
    offset: int
    flags: int


class _Payloads:
    """Decodes structured payloads, such as NCCL's message sizes, by the schemas in the export."""

    def __init__(self, database: Database) -> None:
        key = (integer("domainId"), integer("schemaId"))
        self._fields: defaultdict[tuple[int, int], set[_Field]] = defaultdict(set)
        entry = (integer("idx"), text("name"), integer("type"), integer("offset"), integer("flags"))
        entries = database.select("NVTX_PAYLOAD_SCHEMA_ENTRIES", key + entry)
        for domain, schema, position, name, *numbers in entries:
            field = _Field(position or 0, name or f"field {position}", *(number or 0 for number in numbers))
            self._fields[domain, schema].add(field)
        enums = database.select("NVTX_PAYLOAD_ENUMS", (*key, integer("size")))
        self._enum_formats = {(domain, enum): _ENUM_FORMATS.get(size) for domain, enum, size in enums}
        words = database.select("NVTX_PAYLOAD_ENUM_ENTRIES", (*key, integer("value"), text("name")))
        self._words = {(domain, enum, value or 0): word for domain, enum, value, word in words}

    def from_bytes(self, payload: bytes) -> dict[str, Any]:
        """Its fields, or else its bytes in hexadecimal."""
        try:
            return self._decoded(payload) or {"binaryData": payload}
        except struct.error:
            return {"binaryData": payload}

    def _decoded(self, payload: bytes) -> dict[str, Any] | None:
        domain, schema, size, start = _HEADER.unpack_from(payload)
        fields = sorted(self._fields.get((domain, schema), ()))
        # The export does not say whose schema each is, so processes that disagree leave it unknown.
        if start + size != len(payload) or len({field.position for field in fields}) < len(fields):
            return None
        values = {}
        for field in fields:
            form = _FORMATS.get(field.type) or self._enum_formats.get((domain, field.type))
            is_located = 0 < field.offset < size or (field is fields[0] and not field.offset)
            if not form or field.flags or not is_located:
                return None
            (value,) = struct.unpack_from(f"<{form}", payload, start + field.offset)
            values[field.name] = self._words.get((domain, field.type, value), value)
        return values
