"""Runs AMD's decoder on one file, in a process of its own so that a crash or a hang costs only that file.

Usage: python decoder_process.py LIBRARY TRACE PATIENCE_SECONDS

It knows nothing of what records mean. Each callback goes to standard output as a marshalled type, count and
payload. A request for disassembly is answered on standard input. To start fast, it imports nothing of ours.
"""

import ctypes
import marshal
import os
import signal
import struct
import sys
from ctypes import CFUNCTYPE, POINTER, c_int, c_uint64, c_void_p
from pathlib import Path
from typing import Any

WAVE_HEAD = struct.Struct("<BBB13xqqQQQQ")  # CU, SIMD, slot, begin, end, two counts, two pointers
_STATE_BYTES, _INSTRUCTION_BYTES = 8, 32

GENERATION, OCCUPANCY, COUNTERS, WAVE, NOTICES, EVENTS = range(6)
SHADER_DATA, PAIRS, REFERENCE_HZ, OTHER_SIMD, DISPATCHES = range(6, 11)
ASK, FINISHED, UNLOADABLE = -1, -2, -3

_FIXED_BYTES = {OCCUPANCY: 32, COUNTERS: 24, NOTICES: 4, SHADER_DATA: 24, PAIRS: 24}
_SUCCESS, _OUT_OF_ROOM, _UNKNOWN_PC = 0, 2, 3


class _Pc(ctypes.Structure):
    _fields_ = (("address", c_uint64), ("code_object", c_uint64))


_GetData = CFUNCTYPE(c_uint64, POINTER(c_void_p), POINTER(c_uint64), c_void_p)
_OnRecords = CFUNCTYPE(c_int, c_int, c_void_p, c_uint64, c_void_p)
_GetIsa = CFUNCTYPE(c_int, c_void_p, POINTER(c_uint64), POINTER(c_uint64), _Pc, c_void_p)


class _Relay:
    def __init__(self, trace: bytes, patience: int) -> None:
        self._trace, self._given, self._patience = trace, False, patience
        self._self_sized = {OTHER_SIMD}
        # Whatever the library prints must stay out of the records.
        self._pipe = os.fdopen(os.dup(1), "wb")
        os.dup2(2, 1)

    def run(self, path: str) -> None:
        try:
            library = ctypes.CDLL(path)
            parse = library.rocprof_trace_decoder_parse_data
        except (OSError, AttributeError) as error:
            self._send(UNLOADABLE, 0, str(error))
            return
        # Decoders without this function use the type of events for debugging output.
        if hasattr(library, "rocprof_trace_decoder_create_handle"):
            self._self_sized |= {EVENTS, DISPATCHES}
        parse.argtypes = (_GetData, _OnRecords, _GetIsa, c_void_p)
        signal.alarm(self._patience)
        status = parse(_GetData(self._get_data), _OnRecords(self._on_records), _GetIsa(self._get_isa), None)
        self._send(FINISHED, status % 2**32)

    def _send(self, kind: int, count: int, payload: Any = b"") -> None:
        signal.alarm(0)
        marshal.dump((kind, count, payload), self._pipe)
        self._pipe.flush()

    def _get_data(self, buffer: Any, size: Any, _: int) -> int:
        length, self._given = 0 if self._given else len(self._trace), True
        buffer[0], size[0] = ctypes.cast(ctypes.c_char_p(self._trace), c_void_p).value, length
        return length

    def _on_records(self, kind: int, address: int | None, count: int, _: int) -> int:
        if kind == GENERATION:
            self._send(kind, address or 0)
        elif address and kind == REFERENCE_HZ:
            self._send(kind, c_uint64.from_address(address).value)
        elif address and kind == WAVE:
            for index in range(count):
                head = _copy(address + index * WAVE_HEAD.size, WAVE_HEAD.size)
                states, instructions, states_at, instructions_at = WAVE_HEAD.unpack(head)[5:]
                state_bytes = _copy(states_at, states * _STATE_BYTES)
                instruction_bytes = _copy(instructions_at, instructions * _INSTRUCTION_BYTES)
                self._send(kind, 1, (head, state_bytes, instruction_bytes))
        elif address and count and (kind in _FIXED_BYTES or kind in self._self_sized):
            size = _FIXED_BYTES.get(kind) or c_uint64.from_address(address).value
            self._send(kind, count, _copy(address, size * count))
        signal.alarm(self._patience)
        return _SUCCESS

    def _get_isa(self, buffer: int, length: Any, room: Any, pc: _Pc, _: int) -> int:
        self._send(ASK, 1, (pc.code_object, pc.address))
        text, length[0] = marshal.load(sys.stdin.buffer)
        signal.alarm(self._patience)
        if not length[0]:
            return _UNKNOWN_PC
        fits, room[0] = len(text) <= room[0], len(text)
        if fits:
            ctypes.memmove(buffer, text, len(text))
        return _SUCCESS if fits else _OUT_OF_ROOM


def _copy(address: int, size: int) -> bytes:
    return bytes((ctypes.c_char * size).from_address(address)) if size else b""


if __name__ == "__main__":
    # ctypes would swallow an exception in a callback, and carry on with a record missing.
    sys.unraisablehook = lambda _: os._exit(1)
    for number in (signal.SIGPIPE, signal.SIGINT):
        signal.signal(number, signal.SIG_DFL)
    _Relay(Path(sys.argv[2]).read_bytes(), int(sys.argv[3])).run(sys.argv[1])
