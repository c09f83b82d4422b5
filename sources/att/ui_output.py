"""Fills a capture from a ui_output folder, which rocprofv3 has already decoded.

Each file in it is one JSON object, whose bulk is lists of rows of integers.
"""

import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.csv

from tracemerge.timeline import Recorder, arrays
from tracemerge.timeline.arrays import Ints

from ..common.input import Input, valid_utf8
from ..common.raw_json import DECODE_ERRORS, MEMBERS
from .capture import (
    DISPATCH,
    EVENTS,
    MAX_CYCLE,
    UNKNOWN_KERNEL,
    Capture,
    Detail,
    Event,
    Line,
    Symbols,
    name_in,
    no_rows,
)
from .waits import WaitRows, awaited_by_each

_WAVE = re.compile(r"se(\d{1,4})_sm(\d{1,4})_sl(\d{1,4})_wv(\d{1,9})\.json")
_COUNTERS = re.compile(r"se(\d{1,4})_perfcounter\.json")
_OTHER_SIMD = re.compile(r"other_simd_se(\d{1,4})_(\d{1,9})\.json")
_SHADER_DATA = re.compile(r"shaderdata_(\d{1,4})_(\d{1,9})\.json")
_KERNEL_ADDRESS = re.compile(r"(\d{1,20}) / 0x([0-9a-fA-F]{1,16})")

_MAX_FILE_BYTES = 2**30
_MAX_MENDING_TRIES = 16
_PIECE_BYTES = 2**20
_CSV_FROM_BYTES = 2**13  # below this, starting Arrow's reader takes longer than the rows

_decode_rows = msgspec.json.Decoder(list[list[int]]).decode


class Folder:
    def __init__(self, index: Input, capture: Capture, out: Recorder) -> None:
        self._index, self._capture, self._out = index, capture, out
        paths = sorted(path for path in index.path.parent.iterdir() if path.is_file())
        # In reverse, so that a plain file wins over its compressed copy, which has the same name.
        files = (Input(path, str(Path(index.shown, path.name))) for path in reversed(paths))
        self._files = {file.name: file for file in files}
        self._symbols = Symbols()
        self._last_path = b"", b""
        self._last_awaited: Ints = np.empty(0, np.int64)

    def read(self) -> None:
        capture, index = self._capture, _Document(self._index, self._out)
        capture.generation = index.value("gfxip", int, 9)
        capture.counter_names = index.value("counter_names", list[str], [])
        if code := self._document("code.json"):
            self._read_code(code)
        if occupancy := self._document("occupancy.json"):
            self._read_occupancy(occupancy)
        if "realtime.json" in self._files and (realtime := self._document("realtime.json")):
            self._read_pairs(realtime)
        self._read_waves(index)
        for (number,), file in self._matching(_COUNTERS):
            capture.engine(number).counters = _Document(file, self._out).rows("data", 7)
        for (number, _), file in self._matching(_OTHER_SIMD):
            engine, document = capture.engine(number), _Document(file, self._out)
            rows = np.insert(document.rows("instructions", 3), 3, document.value("wgp", int, 0) % 256, axis=1)
            engine.other_simd = np.concatenate([engine.other_simd, rows])
        for (number, _), file in self._matching(_SHADER_DATA):
            engine, rows = capture.engine(number), _Document(file, self._out).rows("records", 6)
            engine.shader_data = np.concatenate([engine.shader_data, rows])

    def _document(self, name: str) -> "_Document | None":
        if name not in self._files:
            self._out.damage(f"{name} is missing")
            return None
        return _Document(self._files[name], self._out)

    def _matching(self, pattern: re.Pattern[str]) -> list[tuple[tuple[int, ...], Input]]:
        found = ((pattern.fullmatch(name), file) for name, file in self._files.items())
        numbered = [(tuple(map(int, match.groups())), file) for match, file in found if match]
        return sorted(numbered, key=lambda entry: entry[0])

    def _read_code(self, document: "_Document") -> None:
        for row in document.value("code", list[Any], []):
            match row:
                case [str(text), _, int(key), str() | None as source, int(code_object), int(address), *_]:
                    if text.startswith(";"):
                        self._symbols.add(code_object, address, text[1:].strip(), source or "")
                    elif (code_object or address) and not text.startswith("label"):
                        self._capture.listing[key] = Line(text, source or "", code_object, address)
                case _:
                    self._out.skip("malformed row", place="code.json")

    def _read_occupancy(self, document: "_Document") -> None:
        for key in filter(_is_number, document.fields):
            rows = document.rows(key, 6, optional=4)
            workgroup = np.where(rows[:, 8] != 0, rows[:, 9], -1)
            self._capture.engine(int(key)).occupancy = np.column_stack([rows[:, :6], workgroup])
        for key, name in document.value("dispatches", dict[str, str], {}).items():
            if _is_number(key) and int(key) != UNKNOWN_KERNEL:
                entry = _KERNEL_ADDRESS.fullmatch(name)
                self._capture.kernels[int(key)] = (
                    self._symbols.name_at(int(entry[1]), int(entry[2], 16))
                    if entry
                    else self._symbols.demangled.get(name, name)
                )
        for key, events in document.value("events", dict[str, list[dict[str, Any]] | None], {}).items():
            if _is_number(key):
                self._capture.engine(int(key)).events = list(self._events(events or []))

    def _events(self, listed: list[dict[str, Any]]) -> Iterator[Event]:
        for fields in listed:
            match fields:
                case {"kind": "dispatch", "time": int(time), **rest} if abs(time) < MAX_CYCLE:
                    yield Event(time, DISPATCH, rest)
                case {"kind": _, "time": int(time), "type": int(number), **rest} if abs(time) < MAX_CYCLE:
                    yield Event(time, name_in(EVENTS, number), rest)
                case _:
                    self._out.skip("malformed row", place="occupancy.json, 'events'")

    def _read_pairs(self, document: "_Document") -> None:
        for key in document.fields:
            if key.startswith("SE") and _is_number(key[2:]):
                self._capture.engine(int(key[2:])).pairs = document.rows(key, 2)
        document.enter("metadata")
        if 0 < (hz := document.value("frequency", int, 0)) < 2**40:
            self._capture.reference_hz = hz

    def _read_waves(self, index: "_Document") -> None:
        listed = set(_file_names(index.value("wave_filenames", dict[str, Any], {})))
        if missing := sorted(listed - self._files.keys()):
            self._out.skip("wave file that is missing", len(missing), missing[0])
        for (number, simd, slot, _), file in self._matching(_WAVE):
            if index.is_intact and file.name not in listed:
                self._out.skip("wave file that filenames.json does not list", place=file.name)
                continue
            wave = _Document(file, self._out)
            wave.enter("wave")
            cu, begin, end = (wave.value(key, int, None) for key in ("cu", "begin", "end"))
            if cu is None or begin is None or end is None:
                self._out.skip("wave with no place or times", place=file.name)
                continue
            states, instructions = wave.rows("timeline", 2), wave.rows("instructions", 5)
            instructions = np.column_stack([instructions, self._awaited(wave, instructions[:, 4])])
            self._capture.add_wave(number, (cu, simd, slot), begin, end, states, instructions)

    def _awaited(self, wave: "_Document", keys: Ints) -> Ints:
        """Most waves take the same path through the program as the one before."""
        path = bytes(wave.fields.get("waitcnt", b"")), keys.tobytes()
        if path != self._last_path:
            rows = wave.value("waitcnt", WaitRows, []) if self._capture.detail >= Detail.INSTRUCTIONS else []
            self._last_path, self._last_awaited = path, awaited_by_each(rows, keys, self._capture.awaited)
        return self._last_awaited


def _is_number(key: str) -> bool:
    return key.isdecimal() and len(key) < 10


def _file_names(node: Any, levels: int = 4) -> Iterator[str]:
    """The wave files in the index, which nests them by engine, SIMD, slot and ordinal."""
    if isinstance(node, Mapping) and levels:
        for child in node.values():
            yield from _file_names(child, levels - 1)
    elif isinstance(node, list) and node and isinstance(node[0], str):
        yield node[0]


class _Document:
    """One file. If it is cut or broken, every row before that place is kept."""

    def __init__(self, file: Input, out: Recorder) -> None:
        self._name, self._out = file.name, out
        text = _text_of(file)
        self.is_intact = True
        try:
            self.fields = MEMBERS.decode(text)
        except DECODE_ERRORS as error:
            self.is_intact = False
            where = re.search(r"\(byte (\d+)\)", str(error))
            self.fields = _readable_start(text[: int(where[1])] if where else text)
            if where:
                out.damage(f"{file.name} is broken at byte {where[1]}; what follows is lost")
            else:
                out.cut(f"{file.name} is cut short or is no JSON object")

    def enter(self, key: str) -> None:
        """From now on, read the members of the object under this key."""
        self.fields = self.value(key, dict[str, msgspec.Raw], {})

    def value(self, key: str, kind: Any, default: Any) -> Any:
        try:
            # The writer puts null for whatever is empty.
            value = msgspec.json.decode(self.fields.get(key, b"null"), type=kind | None)
        except DECODE_ERRORS:
            self._out.skip("value of the wrong type", place=f"{self._name}, {key[:40]!r}")
            return default
        return default if value is None else value

    def rows(self, key: str, width: int, optional: int = 0) -> Ints:
        """Rows of `width` integers and `optional` more, which are 0 where a row lacks them."""
        rows = _uniform_rows(bytes(self.fields.get(key, b"")), width)
        if rows is None:
            listed = self.value(key, list[Any], [])
            whole = [row for row in listed if isinstance(row, list) and len(row) >= width]
            cells = [[*row, *[0] * optional][: width + optional] for row in whole]
            cells = [row for row in cells if all(isinstance(n, int) and -(2**63) <= n < 2**64 for n in row)]
            self._out.skip("malformed row", len(listed) - len(cells), f"{self._name}, {key[:40]!r}")
            signed = [[(n + 2**63) % 2**64 - 2**63 for n in row] for row in cells]
            rows = np.array(signed, np.int64) if cells else no_rows(width)
        missing = width + optional - rows.shape[1]
        return np.pad(rows, ((0, 0), (0, missing))) if missing > 0 else rows[:, : width + optional]


def _text_of(file: Input) -> bytes:
    pieces = []
    with file.open_text() as stream:
        while piece := stream.read(_PIECE_BYTES):
            pieces.append(piece)
            if len(pieces) * _PIECE_BYTES > _MAX_FILE_BYTES:
                raise file.error(f"is over {_MAX_FILE_BYTES >> 20} MiB; merge the raw .att files instead")
    file.forget_head()
    return valid_utf8(b"".join(pieces))


def _uniform_rows(text: bytes, width: int) -> Ints | None:
    """Reads rows of one length that hold only integers, as they usually do. None for any others."""
    if text in (b"", b"null", b"[]"):
        return no_rows(width)
    try:
        rows = np.array(_decode_rows(text), np.int64) if len(text) < _CSV_FROM_BYTES else _as_csv(text)
    except (*DECODE_ERRORS, ValueError, OverflowError):
        return None
    return rows if rows.ndim == 2 and rows.shape[1] >= width else None


def _as_csv(text: bytes) -> Ints:
    """Rewrite the rows as CSV, which Arrow reads without a Python object for each number."""
    lines = text.translate(None, b" \t\r\n").removeprefix(b"[[").removesuffix(b"]]").replace(b"],[", b"\n")
    names = [str(column) for column in range(lines[:256].partition(b"\n")[0].count(b",") + 1)]
    table = pyarrow.csv.read_csv(
        pa.BufferReader(lines),
        pyarrow.csv.ReadOptions(use_threads=False, column_names=names),
        pyarrow.csv.ParseOptions(quote_char=False, ignore_empty_lines=False),
        pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.int64()), null_values=[]),
    )
    return np.stack([arrays.to_numpy(column.combine_chunks()) for column in table.columns]).T


def _readable_start(text: bytes) -> dict[str, msgspec.Raw]:
    """The members of a cut object: cut it again after its last whole row, and close the open brackets."""
    end = len(text)
    for _ in range(_MAX_MENDING_TRIES):
        end = text.rfind(b"]", 0, end)
        start = text[: end + 1]
        unquoted = re.sub(rb'"(?:[^"\\]|\\.)*+"', b"", start)
        brackets = re.sub(rb"[^][{}]+", b"", unquoted)
        for _depth in range(8):
            brackets = brackets.replace(b"[]", b"").replace(b"{}", b"")
        try:
            return MEMBERS.decode(start + brackets[::-1].translate(bytes.maketrans(b"[{", b"]}")))
        except DECODE_ERRORS:
            if end < 0:
                break
    return {}
