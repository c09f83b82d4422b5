"""The records of the JSON Lines form, with hrx-rs's field names, and what can be saved of a broken one."""

from collections.abc import Iterator
from functools import partial
from typing import Annotated, Any

import msgspec

from tracemerge.timeline import Recorder

from ..common import holes, json_repair, limits
from ..common.input import Input
from ..common.raw_json import DECODE_ERRORS
from .detection import COMMENT_STARTS
from .entries import NO_SEQUENCE

FORM_VERSION = 1
KINDS = ("batch", "bracket", "clock_sample", "info", "jobs", "profile")
LARGEST = 2**64 - 1  # as a count of losses, it means an unknown number

# msgspec cannot state an upper limit beyond 2^63; `Batches` checks that one.
Unsigned = Annotated[int, msgspec.Meta(ge=0)]
_Unsigned32 = Annotated[int, msgspec.Meta(ge=0, lt=2**32)]
# Leaves room to add to a time without overflow.
_Count = Annotated[int, msgspec.Meta(ge=0, lt=2**62)]
NO_TIME = NO_OP = -1


class Event(msgspec.Struct, gc=False):
    timestamp: Unsigned
    event_id: _Unsigned32
    arguments: Unsigned = 0
    sequence: _Unsigned32 = NO_SEQUENCE


class Job(msgspec.Struct, gc=False, omit_defaults=True):
    context: str
    seq: _Count
    run: _Count = NO_TIME
    done: _Count = NO_TIME
    sent: _Count = NO_TIME
    """Just after it was sent, from a driver that says nothing before. Its command may have begun by then."""
    timeout: _Count = NO_TIME
    op: _Count = NO_OP


class ClockInfo(msgspec.Struct, gc=False):
    frequency_hz: Unsigned = 0
    counter_bits: Annotated[int, msgspec.Meta(ge=0, le=64)] = 0


class Record(msgspec.Struct, gc=False):
    """All kinds in one, because objects that mirror hrx-rs's structs have no `type` to choose by."""

    type: str = ""
    # info
    version: int = FORM_VERSION
    format: _Unsigned32 | None = None
    clock: ClockInfo | None = None
    host_clock: ClockInfo | None = None
    position: Unsigned | None = None
    # batch
    next_position: Unsigned | None = None
    lost_bytes: Unsigned = 0
    flags: _Unsigned32 = 0
    events: list[Event] | None = None
    read_at: _Count | None = None
    # jobs, which has a `read_at` too
    jobs: list[Job] | None = None
    lost: Unsigned = 0
    # clock_sample and bracket
    timestamp: Unsigned | None = None
    host: list[Unsigned] | None = None
    system: tuple[Unsigned, Unsigned] = (0, 0)
    device: tuple[int, int] | None = None
    sequence: _Unsigned32 | None = None
    # profile, which has a `device` too
    frequency_hz: Unsigned = 0
    intervals: list[Any] | None = None
    process: int = 0
    queue: int = 0
    recorder: int = 0
    execution: int = 0
    # What was left out of `events` as broken; None if the batch is cut and its length unknown.
    broken_events: int | None = msgspec.field(default=0, name=" broken")

    def kind(self) -> str:
        if self.type in KINDS:
            return self.type
        if self.type:
            # serde spells the variants of an enum like ClockSample.
            spelled = self.type.strip().lower()
            return next((kind for kind in KINDS if spelled in (kind, kind.replace("_", ""))), "")
        if self.events is not None or self.intervals is not None:
            return "profile" if self.events is None else "batch"
        if self.jobs is not None:
            return "jobs"
        if self.host is not None:
            return "clock_sample" if self.sequence is None else "bracket"
        return "" if self.format is None else "info"


_decoder = msgspec.json.Decoder(Record)


def records_of(file: Input, out: Recorder) -> Iterator[tuple[int, Record | None]]:
    """Each record after its line number; None for a line that cannot be read, which is counted."""
    has_holes = False
    for number, line in enumerate(_lines(file), 1):
        try:
            yield number, _decoder.decode(line)
        except DECODE_ERRORS:
            if not has_holes and (has_holes := bool(holes.HOLE.search(line))):
                holes.report(out, f"line {number:,}")
            if len(line) == limits.MAX_RECORD_BYTES:
                cause = f"a record is over {limits.MAX_RECORD_BYTES >> 20} MiB long"
                raise file.error(cause, f"line {number:,}") from None
            if line.strip(b" \t\r\n\0\x1a") and not line.lstrip().startswith(COMMENT_STARTS):
                yield number, _salvage(line, f"line {number:,}", out)


def _lines(file: Input) -> Iterator[bytes]:
    """The lines, or the items of a file that is one array."""
    with file.open_text() as stream:
        if not file.text_head.lstrip().startswith(b"["):
            yield from iter(partial(stream.readline, limits.MAX_RECORD_BYTES), b"")
            return
        try:
            items = msgspec.json.decode(stream.read(limits.MAX_RECORD_BYTES), type=list[msgspec.Raw])
        except DECODE_ERRORS as error:
            raise file.error(f"is a broken or huge array ({error}); write one record to a line") from None
        yield from (bytes(item) + b"\n" for item in items)


def _salvage(line: bytes, place: str, out: Recorder) -> Record | None:
    fields, cut = _object(line), False
    if fields is None and not line.endswith(b"\n"):
        out.cut(f"the file ends inside a record, at {place}")
        out.skip("record cut short", place=place)
        fields, cut = _object(closed_after_last_item(line)), True
        # Without its flags, a batch may hide a break.
        if fields is None or "flags" not in fields:
            return None
    try:
        listed = (fields or {}).get("events")
        record = msgspec.convert(
            fields | {"events": []} if fields and listed else fields, Record, strict=False
        )
    except DECODE_ERRORS:
        out.skip("broken JSON" if fields is None else "record with a wrong field", place=place)
        return None
    if listed:
        listed = listed if isinstance(listed, list) else [listed]
        record.events = [event for event in map(_event, listed) if event]
        out.skip("broken event", len(listed) - len(record.events), place)
        record.broken_events = None if cut else len(listed) - len(record.events)
    return record


def _object(line: bytes) -> dict[str, Any] | None:
    try:
        return msgspec.json.decode(line, type=dict[str, Any])
    except DECODE_ERRORS:
        return json_repair.mend(line.strip().removesuffix(b","))


def _event(fields: Any) -> Event | None:
    try:
        return msgspec.convert(fields, Event, strict=False)
    except DECODE_ERRORS:
        return None


def closed_after_last_item(text: bytes) -> bytes:
    """An object that was cut inside its array of objects, ended after the last whole one."""
    return text[: text.rfind(b"}") + 1] + b"]}"
