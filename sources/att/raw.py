"""Fills a capture from raw .att files, one per shader engine, through AMD's decoder."""

import struct
from collections import defaultdict
from collections.abc import Mapping
from typing import Any

import numpy as np

from tracemerge.timeline import Recorder
from tracemerge.timeline.arrays import Ints

from ..common.input import Input
from . import decoder_process as wire
from .capture import DISPATCH, EVENTS, NO_WAIT, Capture, Engine, Event, Line, Notice, name_in
from .decoder import DecoderFailure, decode, find_decoder
from .program import Pc, Program

# The decoder's structs, as the type and offset of each field that we use, in the order of `Engine`'s columns.
_OCCUPANCY = (("<i8", 16), ("u1", 25), ("u1", 26), ("u1", 27), ("<u4", 28), ("<i8", 0), ("<i8", 8))
_INSTRUCTION = (("<i8", 8), ("u1", 0), ("<u4", 0), ("<i4", 4), ("<i8", 16), ("<i8", 24))
_STATE = (("<i4", 0), ("<i4", 4))
_COUNTERS = (("<i8", 0), ("<u2", 8), ("<u2", 10), ("<u2", 12), ("<u2", 14), ("u1", 16), ("u1", 17))
_PLAIN = {
    wire.PAIRS: ("pairs", (("<i8", 0), ("<i8", 8))),
    wire.COUNTERS: ("counters", _COUNTERS),
    wire.SHADER_DATA: ("shader_data", (("<i8", 0), ("<i8", 8), *(("u1", at) for at in (16, 17, 18, 19)))),
    wire.OTHER_SIMD: ("other_simd", (("<i8", 8), ("<u2", 16), ("u1", 19), ("u1", 18))),
}
_EVENT = struct.Struct("<8xqiBBHQQ")
_EVENT_ARGS = ("me_id", "pipe_id", "flags", "payload", "byte_offset")
_DISPATCH = struct.Struct("<8xqBBHi6IQQ")
_DISPATCH_ARGS = (
    *("me_id", "pipe_id", "user_sgprs", "flags", "vgprs", "sgprs", "lds_size"),
    *("thread_dim_x", "thread_dim_y", "thread_dim_z", "dispatch_pkt_addr", "byte_offset"),
)


class RawTraces:
    def __init__(self, files: Mapping[int, Input], program: Program, capture: Capture, out: Recorder) -> None:
        self._traces, self._program = dict(sorted(files.items())), program
        self._capture, self._out = capture, out
        self._library = find_decoder(files[min(files)])
        self._unresolved: dict[int, int] = {}
        """By engine, how many instructions the decoder found no address for."""

    def read(self) -> None:
        for number in self._traces:
            self._decode(number)
        self._find_unknown_entries()
        self._capture.kernels = {key: self._program.kernel_name(_pc(key)) for key in self._entries()}
        if self._capture.listing:
            return
        # Without any of the program's text, no instruction can be matched. One note says so.
        for engine in self._capture.engines.values():
            engine.notices.discard(Notice.STITCH_INCOMPLETE)
        if any(self._unresolved.values()):
            self._out.note(
                "instructions are named by category; for their text, add the run's code objects or stats CSV"
            )

    def _entries(self, *numbers: int) -> list[int]:
        """The keys of the addresses at which waves started, on these engines or on all."""
        engines = (self._capture.engines[number] for number in numbers or self._traces)
        keys = np.unique(np.concatenate([engine.occupancy[:, 5] for engine in engines]))
        return [key for key in keys.tolist() if key]

    def _find_unknown_entries(self) -> None:
        """Where a kernel's entry is not in our code, guess where the code was loaded, and decode again.

        A guess from the symbols alone is taken back unless it explains every instruction.
        """
        program, seen = self._program, list(map(_pc, self._entries()))
        for entry in seen:
            if program.resolve(entry) != entry or (entry[0] and program.instruction_at(entry)):
                continue
            candidates = program.candidates(entry, seen)
            if len(candidates) != 1:
                continue
            bindings, listing = dict(program.bindings), dict(self._capture.listing)
            program.bind(entry, candidates[0])
            if not program.instruction_at(entry):
                continue
            again = [n for n, count in self._unresolved.items() if count and _key(*entry) in self._entries(n)]
            before = {number: (self._capture.engines[number], self._unresolved[number]) for number in again}
            for number in again:
                self._decode(number)
            if candidates[0] not in seen and any(self._unresolved[number] for number in again):
                program.bindings, self._capture.listing = bindings, listing
                for number, (engine, unresolved) in before.items():
                    self._capture.engines[number], self._unresolved[number] = engine, unresolved

    def _decode(self, number: int) -> None:
        self._capture.engines.pop(number, None)  # what an earlier attempt gave
        file, engine = self._traces[number], self._capture.engine(number)
        self._unresolved[number] = 0
        tables: dict[str, list[Ints]] = defaultdict(list)
        try:
            for kind, count, payload in decode(self._library, file, self._disassemble):
                if kind == wire.OCCUPANCY:
                    tables["occupancy"].append(_occupancy(payload, count))
                elif kind in _PLAIN:
                    tables[_PLAIN[kind][0]].append(_columns(payload, count, _PLAIN[kind][1]).T)
                else:
                    self._add_record(engine, kind, count, payload)
        except DecoderFailure as failure:
            self._out.damage(f"AMD's decoder {failure} on {file.name}; what it gave before that is kept")
            engine.notices.add(Notice.WAVE_INCOMPLETE)
        for name, parts in tables.items():
            setattr(engine, name, np.concatenate(parts))

    def _disassemble(self, code_object: int, address: int) -> tuple[str, int] | None:
        found = self._program.instruction_at((code_object, address)) if code_object or address else None
        if not found:
            return None
        text, length, source = found
        number, offset = self._program.resolve((code_object, address))
        self._capture.listing[_key(code_object, address)] = Line(
            text, source, max(number, code_object), offset
        )
        return text, length

    def _add_record(self, engine: Engine, kind: int, count: int, payload: Any) -> None:
        if kind == wire.WAVE:
            self._add_wave(engine.number, *payload)
        elif kind == wire.GENERATION:
            self._capture.generation = count
        elif kind == wire.REFERENCE_HZ and 0 < count < 2**40:
            self._capture.reference_hz = count
        elif kind == wire.NOTICES:
            codes = np.frombuffer(payload, "<i4")
            engine.notices.update(notice for notice in Notice if notice.value in codes)
        elif kind == wire.EVENTS:
            for time, number, *rest in _structs(payload, count, _EVENT):
                args = dict(zip(_EVENT_ARGS, rest, strict=True))
                engine.events.append(Event(time, name_in(EVENTS, number), args))
        elif kind == wire.DISPATCHES:
            for time, *rest in _structs(payload, count, _DISPATCH):
                engine.events.append(Event(time, DISPATCH, dict(zip(_DISPATCH_ARGS, rest, strict=True))))

    def _add_wave(self, number: int, head: bytes, state_bytes: bytes, instruction_bytes: bytes) -> None:
        cu, simd, slot, begin, end, state_count, count, _, _ = wire.WAVE_HEAD.unpack(head)
        time, category, bits, duration, address, code_object = _columns(
            instruction_bytes, count, _INSTRUCTION
        )
        stall, key = bits >> 8, _keys(code_object, address)
        self._unresolved[number] += count - int(np.count_nonzero(key))
        states = _columns(state_bytes, state_count, _STATE).T
        instructions = np.stack([time, category, stall, duration, key, np.full(len(key), NO_WAIT)]).T
        self._capture.add_wave(number, (cu, simd, slot), begin, end, states, instructions)


def _columns(data: bytes, count: int, fields: tuple[tuple[str, int], ...]) -> Ints:
    """Fields of an array of structs. Newer decoders may make a struct longer."""
    size = len(data) // count if count else 0
    if size < max(offset + np.dtype(kind).itemsize for kind, offset in fields):
        return np.empty((len(fields), 0), np.int64)
    columns: list[Ints] = [np.ndarray(count, kind, data, offset, (size,)) for kind, offset in fields]
    return np.stack(columns, dtype=np.int64)


def _structs(data: bytes, count: int, layout: struct.Struct) -> list[tuple[Any, ...]]:
    size = len(data) // count
    return [layout.unpack_from(data, row * size) for row in range(count)] if size >= layout.size else []


def _occupancy(payload: bytes, count: int) -> Ints:
    time, cu, simd, slot, bits, address, code_object = _columns(payload, count, _OCCUPANCY)
    workgroup = np.where(bits >> 8 & 1, bits >> 9 & 127, -1)
    return np.column_stack([time, cu, simd, slot, bits & 1, _keys(code_object, address), workgroup])


# A key is a PC as one number. It is an address in memory, or below zero a code object and an address in it.
# 0 is no PC.


def _keys(code_object: Ints, address: Ints) -> Ints:
    return np.where(code_object == 0, address, -(code_object << 32 | address))


def _key(code_object: int, address: int) -> int:
    return -(code_object << 32 | address) if code_object else address


def _pc(key: int) -> Pc:
    return divmod(-key, 2**32) if key < 0 else (0, key)
