"""XRT's `record_timer_ts.json`: readings of a partition's timer, which the model's code asked for by id."""

import re
from collections import defaultdict
from collections.abc import Iterator
from functools import partial
from typing import Annotated, Any, TypeVar

import msgspec
import numpy as np
from attrs import evolve

from tracemerge.timeline import Clock, Coded, Pointer, Recorder, SliceRole
from tracemerge.timeline.arrays import INT64_MAX, Ints

from ..common import limits
from ..common.input import Input
from ..common.raw_json import attempt
from . import decoder
from .detection import TIMER_NAMES
from .entries import CHUNK_ENTRIES, NO_SEQUENCE, Cause, Chunk, Half, Meaning
from .jobs import Jobs

T = TypeVar("T")

_NATIVE_RECORD_BYTES = 12
_CLIENT_MHZ = 1000
_ROWS = {"layer": "layers", "pdi_graph": "PDI graphs"}
_Number = Annotated[int, msgspec.Meta(ge=0, le=INT64_MAX)]


class _Header(msgspec.Struct):
    clock_freq_MHz: Annotated[float, msgspec.Meta(ge=0, le=1e6)] = 0
    buffer_size: int = 0


class _Reading(msgspec.Struct, gc=False):
    id: _Number
    cycle: _Number


class _File(msgspec.Struct):
    record_timer_ts: list[msgspec.Raw] | str
    """XRT's JSON library writes an empty array as an empty string."""
    header: _Header = msgspec.field(default_factory=_Header)


class _Name(msgspec.Struct):
    id: int
    name: str
    start: bool
    type: str = ""
    op_type: str = ""


class _Names(msgspec.Struct):
    events: list[_Name]


def read(file: Input, out: Recorder) -> None:
    header, readings = _load(file, out)
    ids = np.array([reading.id for reading in readings], np.int64)
    cycles = np.array([reading.cycle for reading in readings], np.uint64)
    back = np.flatnonzero(cycles[1:] < cycles[:-1]) + 1
    full = len(readings) == header.buffer_size // _NATIVE_RECORD_BYTES
    # A full buffer overwrites its oldest readings, which shows as one step back in time.
    wrapped = full and len(back) == 1 and cycles[-1] < cycles[0]
    if wrapped:
        ids, cycles = np.roll(ids, -back[0]), np.roll(cycles, -back[0])
    elif full and readings:
        out.warn("the timer's buffer is full, so readings may be missing; give XRT a larger one")
    hz = file.options.get("hz") or (header.clock_freq_MHz or _CLIENT_MHZ) * 10**6
    if not 1 <= hz < 1e15:
        raise file.error(f"`hz` must be a rate in ticks per second, not {hz}")
    clock = Clock("npu timer", advice="add a [[match]] between its layers and the host's calls that ran them")
    if "hz" not in file.options:
        clock = evolve(clock, tolerance=0.5)
        out.note(
            f"the timer's rate of {hz / 1e6:g} MHz is nominal: the real one follows the power state; set `hz`"
        )
    decoder.record(
        _chunks(ids, cycles, round(hz), wrapped, _names(file, out), file), file, out, clock, Jobs(out)
    )


def _load(file: Input, out: Recorder) -> tuple[_Header, list[_Reading]]:
    with file.open_text() as stream:
        text = stream.read(limits.MAX_RECORD_BYTES + 1)
    if len(text) > limits.MAX_RECORD_BYTES:
        raise file.error(
            f"is over {limits.MAX_RECORD_BYTES >> 20} MiB long, far more than the timer's buffer"
        )
    whole = _decoded(text, _File)
    if whole is None:
        head, *rest = re.split(rb'"record_timer_ts"\s*:\s*\[', text, maxsplit=1)
        if not rest:
            raise file.error("is not XRT's record_timer_ts.json, or ends before its first record")
        whole = _decoded(head + b'"record_timer_ts":[]}', _File) or _File([])
        # A record that lacks its closing brace is found too, to be counted.
        whole.record_timer_ts = list(map(msgspec.Raw, re.findall(rb"\{[^{}]*\}?", rest[0])))
        if re.search(rb"\][\s,]*\}\s*\Z", rest[0][-1024:]):
            out.damage("the file is not valid JSON, and was read record by record")
        else:
            out.cut(f"the file ends inside its array of records, at byte {len(text):,}")
    records = [] if isinstance(whole.record_timer_ts, str) else whole.record_timer_ts
    readings = [reading for record in records if (reading := _decoded(record, _Reading))]
    out.skip("broken record", len(records) - len(readings))
    return whole.header, readings


def _decoded(text: Any, kind: type[T]) -> T | None:
    # Some versions of XRT write numbers in quotes.
    return attempt(partial(msgspec.json.decode, type=kind, strict=False), text)


def _names(file: Input, out: Recorder) -> dict[int, list[_Name]]:
    by_id = defaultdict(list)
    beside = file.path.with_name(TIMER_NAMES)
    companions = file.companions or ([Input(beside)] if beside.is_file() else [])
    if not companions:
        out.note(f"without {TIMER_NAMES} beside it, readings have no names and are not paired")
    for companion in companions:
        with companion.open_text() as stream:
            names = _decoded(stream.read(limits.MAX_RECORD_BYTES), _Names)
        if names is None:
            out.damage(f"{companion.name} is broken, so readings have no names and are not paired")
        for name in names.events if names else ():
            by_id[name.id].append(name)
    return by_id


def _chunks(
    ids: Ints, cycles: Ints, hz: int, wrapped: bool, names: dict[int, list[_Name]], file: Input
) -> Iterator[Chunk]:
    # Each further hardware context has a file of its own, with a number.
    context = re.search(r"_([0-9]{1,9})\.json$", file.name)
    prefix = f"Timer {context[1]}" if context else "Timer"
    for start in range(0, len(ids), CHUNK_ENTRIES):
        part = slice(start, start + CHUNK_ENTRIES)
        meanings = Coded.from_integers(ids[part]).map(lambda id_: _meaning(id_, names.get(id_, []), prefix))
        chunk = Chunk(cycles[part], np.full(len(cycles[part]), NO_SEQUENCE), meanings, hz=hz)
        if wrapped and not start:
            chunk.breaks[0][Cause.GAP] = None
        yield chunk


def _meaning(number: int, names: list[_Name], prefix: str) -> Meaning:
    """Layers may share an id, and then nobody can say which of them ran."""
    label = " or ".join(sorted({name.name for name in names}))
    if len({(name.start, name.type) for name in names}) != 1:
        return Meaning(label or f"id {number:#x}", {"id": Pointer(number)}, row=f"{prefix}: other readings")
    kind, operations = names[0].type, " or ".join(sorted({name.op_type for name in names} - {""}))
    args = {"id": Pointer(number)} | ({"op_type": operations} if operations else {})
    row = f"{prefix}: {_ROWS.get(kind, kind or 'other readings')}"
    half = Half.BEGIN if names[0].start else Half.END
    return Meaning(label, args, kind, row, half=half, pair=(kind, label), role=SliceRole.COMPUTE)
