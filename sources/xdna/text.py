"""xrt-smi's table of events, in its older and newer layout."""

import re
from collections.abc import Iterator
from typing import Any, cast

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tracemerge.timeline import Coded, Pointer, Recorder, arrays
from tracemerge.timeline.arrays import Ints, to_arrow, to_mask, to_numpy

from ..common.input import Input
from ..common.lines.decoding import around_holes, blocks
from .entries import NO_SEQUENCE, Cause, Chunk, Meaning, add_cause, half_by_name, meaning_of, missing_between
from .schema import FATAL_ERRORS, STRIX_2_0, Schema, Versions, is_padding

_LARGEST_TIME = str(2**64 - 1)
_GAP = re.compile(r"--- sequence gap: ([0-9]{1,9}) -> ([0-9]{1,9})")
_READING_ANEW = re.compile(r"Error retrieving|Watch mode interrupted|Event Trace Logs|DISCLAIMER")
_PART_OF_A_ROW = re.compile(r"\A[0-9]+(?:\s|\Z)|_(?:START|DONE)\b|(?:context_id|virt_ctx|msg_opcode)=")
_ROW = re.compile(r"(\w++)((?:\s++[\w|]++(?!=))*+)\s*+(\w++=.*)?", re.ASCII)
_NEXT_ARGUMENT = re.compile(r", ?(?=\w+=)", re.ASCII)
_NUMBER = r"-?[0-9]{1,20}|0[xX][0-9a-fA-F]{1,16}"
_SCALAR = re.compile(rf"({_NUMBER})(?: \[lookup:(\w*)\])?")
_ARRAY = re.compile(rf"\[(?:{_NUMBER})(?:, ?(?:{_NUMBER}))*\]")
_LONGEST_ROW = 4096
_REMEMBERED_ROWS = 2**14


class TextDump:
    def __init__(self, file: Input, out: Recorder, versions: Versions) -> None:
        self._file, self._out = file, out
        self._parser = _RowParser(versions.given)
        self._lines, self._rows, self._is_a_dump = 0, 0, False

    def chunks(self) -> Iterator[Chunk]:
        with self._file.open_text() as stream:
            for block in around_holes(blocks(stream), self._out):
                if block.unended and self._is_cut(block.lines[0].as_py()):
                    self._out.skip("row cut short", place=f"line {self._lines + 1:,}")
                    self._out.cut(f"{self._file.name} ends inside a row, at line {self._lines + 1:,}")
                else:
                    yield self._chunk(block.lines)
        if not self._rows and not self._is_a_dump:
            raise self._file.error("holds no row of xrt-smi's event trace")
        self._out.note(
            "xrt-smi's text has no sequence numbers, so on Strix it cannot show loss, "
            "and a slice may span one; record with --raw FILE to be sure"
        )

    def _is_cut(self, last_line: str) -> bool:
        time, *row = last_line.split(maxsplit=1) or [""]
        return time.isdigit() and not (row and not self._file.damage and self._parser.looks_whole(row[0]))

    def _chunk(self, lines: pa.StringArray) -> Chunk:
        rows, time, rest = _split_off_times(lines)
        parsed = Coded.from_arrow(rest).map(self._parser.meaning)
        good = parsed.where(lambda meaning: meaning is not None)
        meanings = cast(Coded[Meaning], parsed.take(good).used())
        rows = rows[good]
        chunk = Chunk(time[good], np.full(len(rows), NO_SEQUENCE), meanings)
        others = np.delete(np.arange(len(lines)), rows)
        places = zip((others + self._lines + 1).tolist(), np.searchsorted(rows, others).tolist(), strict=True)
        for line, (number, row) in zip(lines.take(to_arrow(others)).to_pylist(), places, strict=True):
            if line := line.strip():
                self._other_line(line, number, chunk, row)
        self._lines, self._rows = self._lines + len(lines), self._rows + len(chunk)
        return chunk

    def _other_line(self, line: str, number: int, chunk: Chunk, row: int) -> None:
        if gap := _GAP.search(line):
            if lost := missing_between(int(gap[1]), int(gap[2])):
                add_cause(chunk.breaks[row], Cause.SEQUENCE_JUMP, lost)
        elif _PART_OF_A_ROW.search(line):
            self._out.skip("broken row", place=f"line {number:,}")
            add_cause(chunk.breaks[row], Cause.UNREADABLE, 1)
        else:
            self._out.tally("lines that are no row")
            self._is_a_dump |= line.startswith(("Timestamp", "Event Trace Logs"))
            if (row or self._rows) and _READING_ANEW.search(line):
                add_cause(chunk.breaks[row], Cause.INTERRUPTED, None)


def _split_off_times(lines: pa.StringArray) -> tuple[Ints, Ints, pa.StringArray]:
    """The lines that begin with a timestamp, those timestamps, and what follows each."""
    offsets, parts = arrays.list_parts(
        pc.ascii_split_whitespace(pc.ascii_ltrim_whitespace(lines), max_splits=1)
    )
    times = parts.take(to_arrow(offsets[:-1]))
    digits = np.diff(arrays.binary_parts(times)[0])
    below_largest = to_mask(pc.less_equal(times, arrays.strings([_LARGEST_TIME])[0]))
    fits = (digits < len(_LARGEST_TIME)) | ((digits == len(_LARGEST_TIME)) & below_largest)
    rows = np.flatnonzero(to_mask(pc.ascii_is_decimal(times)) & fits & (np.diff(offsets) == 2))
    numbers = to_numpy(times.take(to_arrow(rows)).cast(pa.uint64()))
    return rows, numbers, parts.take(to_arrow(offsets[rows] + 1))


class _RowParser:
    """Parses what follows a row's timestamp. Columns are padded but never cut, so they shift."""

    def __init__(self, schema: Schema | None) -> None:
        self._types = {
            known.name: known for each in (STRIX_2_0, schema) if each for known in each.types.values()
        }
        self._parsed: dict[str, Meaning | None] = {}

    def meaning(self, row: str) -> Meaning | None:
        """None if the row is broken."""
        if row not in self._parsed:
            if len(self._parsed) >= _REMEMBERED_ROWS:
                self._parsed.clear()
            self._parsed[row] = self._parse(row)
        return self._parsed[row]

    def looks_whole(self, row: str) -> bool:
        """For a last row without a line break: is there no sign that the file was cut inside it?"""
        meaning, (name, *_) = self._parse(row), row.split() or [""]
        if meaning is None:
            return False
        mine, earlier = _arguments_of(row), {_arguments_of(other) for other in self._parsed}
        if mine and any(other != mine and other.startswith(mine) for other in earlier):
            return False
        known = self._types.get(name)
        if known is None:
            return bool(mine) or row in self._parsed
        if not known.fields:
            return meaning.category == meaning_of(known.name, known.categories, {}, known.half, "").category
        return (bool(mine) and mine in earlier) or all(
            meaning.args.get(f.name, "") != "" for f in known.fields
        )

    def _parse(self, row: str) -> Meaning | None:
        match = _ROW.fullmatch(row) if len(row) <= _LONGEST_ROW else None
        if not match:
            return None
        name, categories = match[1], [word for word in match[2].replace("|", " ").split() if word != "and"]
        pairs = [argument.split("=", 1) for argument in _NEXT_ARGUMENT.split(match[3])] if match[3] else []
        args = {key: _value(text.strip()) for key, text in pairs if not is_padding(key)}
        # The tool's own lookups fail as `N [lookup:table]`, so any other word is two rows run together.
        if not categories or any(
            isinstance(v, str) and re.search(r"^(?!ERROR:).*\W", v) for v in args.values()
        ):
            return None
        known = self._types.get(name)
        return meaning_of(
            name, categories, args, *((known.half, known.pair) if known else half_by_name(name))
        )


def _arguments_of(row: str) -> str:
    match = re.search(r"\b\w+=.*", row[:_LONGEST_ROW])
    return match[0] if match else ""


def _value(text: str) -> Any:
    if _ARRAY.fullmatch(text):
        return [_value(item.strip()) for item in text[1:-1].split(",")]
    if not (match := _SCALAR.fullmatch(text)):
        return text
    number = Pointer(match[1], 16) if "x" in match[1].lower() else int(match[1])
    # xrt-smi never finds this table, because its schema misspells the name.
    return FATAL_ERRORS.get(number, number) if match[2] == "fatal_error" else number
