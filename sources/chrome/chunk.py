"""Decodes a run of whole events into columns. It keeps no state, so runs can go to other cores."""

import re
from collections.abc import Iterator, Sequence
from operator import attrgetter
from typing import Any, TypeAlias

import msgspec
import numpy as np
import pyarrow as pa
from attrs import frozen
from msgspec import Raw

from tracemerge.timeline import Coded, arrays, decimals
from tracemerge.timeline.arrays import Ints, Mask
from tracemerge.timeline.model import arguments

from ..common import json_array, json_templates, raw_json
from ..common.json_templates import Templates
from ..common.raw_json import ABSENT, DECODE_ERRORS

Id: TypeAlias = int | str
MICROSECOND_PLACES = 3
EVENT_START = rb'\{\s{0,256}"(?:ph|name|cat|pid|tid|ts|dur|args|id)"'
BOUNDARY = json_array.boundary(EVENT_START)
# Events are decoded in pieces so small that their objects stay in the processor's cache.
_PIECE_BYTES = 2**16
_FEW_BYTES, _LEAST_FOR_TEMPLATES = 2**13, 2**16
_LAST_COMMA = re.compile(rb"\}(\s*,\s*)\Z")
_NO_ARGS: dict[str, Raw] = {}


class Event(msgspec.Struct, gc=False):
    """Producers disagree on every field's type, so each stays raw until its distinct values are known."""

    ph: Raw = ABSENT
    name: Raw = ABSENT
    cat: Raw = ABSENT
    pid: Raw = ABSENT
    tid: Raw = ABSENT
    ts: Raw = ABSENT
    dur: Raw = ABSENT
    args: dict[str, Raw] | None = None
    tdur: Raw = ABSENT
    s: Raw = ABSENT
    id: Raw = ABSENT
    id2: Raw = ABSENT
    scope: Raw = ABSENT
    bp: Raw = ABSENT
    bind_id: Raw = ABSENT
    flow_in: Raw = ABSENT
    flow_out: Raw = ABSENT


class _PlainEvent(Event, gc=False):
    """Fails to decode if an event has a rare field. So most events need no check for those."""

    tdur: None = None  # type: ignore[assignment]
    id2: None = None  # type: ignore[assignment]
    scope: None = None  # type: ignore[assignment]
    bind_id: None = None  # type: ignore[assignment]
    flow_in: None = None  # type: ignore[assignment]
    flow_out: None = None  # type: ignore[assignment]


_decode_plain_events = msgspec.json.Decoder(list[_PlainEvent]).decode
decode_event = msgspec.json.Decoder(Event).decode
decode_events = msgspec.json.Decoder(list[Event]).decode
_COMMON_FIELDS = ("ph", "name", "cat", "pid", "tid", "ts", "dur", "s", "id", "bp")
_RARE_FIELDS = ("id2", "scope", "bind_id", "flow_in", "flow_out")


@frozen(eq=False)
class Chunk:
    phase: Coded[str]
    name: Coded[str]
    category: Coded[str]
    thread: Coded[tuple[Id, Id]]
    begin: Ints
    timed: Mask
    duration: Ints
    has_duration: Mask
    bad_duration: Mask
    args: pa.ListArray
    raw: dict[str, pa.BinaryArray]
    """The fields that only some phases have."""

    def phases(self, *wanted: str) -> Mask:
        return self.phase.among(wanted)

    def field(self, name: str, rows: Ints) -> Coded[Any]:
        if name not in self.raw:
            return Coded([None], np.zeros(len(rows), np.int32))
        return raw_json.distinct(self.raw[name].take(arrays.to_arrow(rows)))

    def args_of(self, rows: Ints) -> pa.ListArray:
        """`rows` must be in rising order."""
        return self.args if len(rows) == len(self.args) else self.args.take(arrays.to_arrow(rows))


def _events(array: bytes) -> Sequence[Event]:
    try:
        return _decode_plain_events(array)
    except msgspec.ValidationError:
        return decode_events(array)


def _pieces(text: memoryview) -> Iterator[Sequence[Event]]:
    start = 0
    while start < len(text):
        boundary = BOUNDARY.search(text, start + _PIECE_BYTES)
        stop, following = boundary.span(1) if boundary else (len(text), len(text))
        try:
            events = _events(raw_json.bracketed(text[start:stop]))
        except DECODE_ERRORS:
            # The boundary may have been inside an event.
            events, following = _events(raw_json.bracketed(text[start:])), len(text)
        yield events
        start = following


def _gather(text: memoryview) -> tuple[dict[str, pa.BinaryArray], raw_json.Members]:
    """The raw fields and arguments of each event."""
    parts: dict[str, list[bytes]] = {name: [] for name in (*_COMMON_FIELDS, *_RARE_FIELDS)}
    members, has_rare_fields = raw_json.MemberColumns(), False
    for events in filter(None, _pieces(text)):
        args = [event.args or _NO_ARGS for event in events]
        gathered: tuple[str, ...] = _COMMON_FIELDS
        if not isinstance(events[0], _PlainEvent):
            args = [own | {"tdur": e.tdur} if e.tdur else own for own, e in zip(args, events, strict=True)]
            gathered, has_rare_fields = tuple(parts), True
        members.add(args)
        for name, own in parts.items():
            is_gathered = name in gathered
            own.append(
                raw_json.joined([*map(attrgetter(name), events)]) if is_gathered else bytes(len(events) - 1)
            )
    names = tuple(parts) if has_rare_fields else _COMMON_FIELDS
    return {name: raw_json.split(parts[name]) for name in names}, members.finish()


def decode(text: bytes) -> Chunk:
    last_comma = _LAST_COMMA.search(text, max(0, len(text) - 600))
    events = memoryview(text)[: last_comma.start(1) if last_comma else None]
    if len(text) < _FEW_BYTES and (few := _events(raw_json.bracketed(events))):
        return _decode_few(few)
    boundary = BOUNDARY.search(events) if len(text) > _LEAST_FOR_TEMPLATES else None
    templates = json_templates.find(events, boundary[1], "args") if boundary else None
    raw, members = _gather(memoryview(b",".join(templates.texts)) if templates else events)
    templates = templates or Templates.one_each(len(raw["ph"]))
    phase, name, category, pid, tid = (
        templates.distinct(raw.pop(field)) for field in ("ph", "name", "cat", "pid", "tid")
    )
    raw = {field: templates.column(values) for field, values in raw.items()}
    durations = raw.pop("dur")
    duration, has_duration = raw_json.scaled_integers(durations, MICROSECOND_PLACES)
    return Chunk(
        raw_json.as_texts(phase),
        raw_json.as_texts(name),
        raw_json.as_texts(category),
        Coded.from_columns(pid.map(opaque_id), tid.map(opaque_id)),
        *raw_json.scaled_integers(raw.pop("ts"), MICROSECOND_PLACES),
        duration,
        has_duration,
        (np.diff(arrays.binary_parts(durations)[0]) > 0) & ~has_duration,
        templates.arguments(members),
        raw,
    )


def _decode_few(events: Sequence[Event]) -> Chunk:
    """Like `decode`, but event by event. For a few events, that is quicker than working on columns."""
    fields = _COMMON_FIELDS if isinstance(events[0], _PlainEvent) else (*_COMMON_FIELDS, *_RARE_FIELDS)
    raw = {name: list(map(bytes, map(attrgetter(name), events))) for name in fields}
    phase, name, category, pid, tid = (
        Coded.from_list(raw.pop(field)).map(raw_json.decode) for field in ("ph", "name", "cat", "pid", "tid")
    )
    durations = raw.pop("dur")
    duration, has_duration = _few_times(durations)
    args = [(event.args or _NO_ARGS) | ({"tdur": event.tdur} if event.tdur else {}) for event in events]
    return Chunk(
        raw_json.as_texts(phase),
        raw_json.as_texts(name),
        raw_json.as_texts(category),
        Coded.from_list(list(zip(pid.map(opaque_id).to_list(), tid.map(opaque_id).to_list(), strict=True))),
        *_few_times(raw.pop("ts")),
        duration,
        has_duration,
        np.array(list(map(bool, durations))) & ~has_duration,
        arguments.from_rows([{key: raw_json.decode(bytes(own[key])) for key in own} for own in args]),
        {field: arrays.binaries(values) for field, values in raw.items()},
    )


def _few_times(raws: list[bytes]) -> tuple[Ints, Mask]:
    times = [
        decimals.scaled_integer(raw.replace(b'"', b""), MICROSECOND_PLACES) if raw else None for raw in raws
    ]
    fits = [time is not None and arrays.INT64_MIN <= time <= arrays.INT64_MAX for time in times]
    return np.array([time if fit else 0 for time, fit in zip(times, fits, strict=True)], np.int64), np.array(
        fits
    )


def opaque_id(value: Any) -> Id:
    """One producer quotes a number in some events and not in others, so those count as equal."""
    if isinstance(value, str):
        return (
            int(value) if value.isascii() and value.removeprefix("-").isdigit() and len(value) < 21 else value
        )
    if isinstance(value, float) and value.is_integer():
        return int(value)
    return int(value) if isinstance(value, int) else 0 if value is None else str(value)
