"""xrt-smi's table of events, in its older and newer layout."""

import re
from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tracemerge.timeline import Coded, Recorder, arrays
from tracemerge.timeline.arrays import Ints, Mask, to_arrow, to_mask, to_numpy

from ..input import Input
from .chunk import NO_SEQUENCE, Cause, Chunk, add_cause, missing_between
from .detection import COLOUR_CODE
from .lines import blocks_of
from .meaning import Meaning
from .text_rows import RowParser
from .versions import Versions

_LARGEST_TIME = str(2**64 - 1)
_GAP = re.compile(rb"--- sequence gap: ([0-9]{1,9}) -> ([0-9]{1,9})")
_READING_ANEW = re.compile(rb"Error retrieving|Watch mode interrupted|Event Trace Logs|DISCLAIMER")
_PART_OF_A_ROW = re.compile(rb"\A[0-9]|_(?:START|DONE)\b|(?:context_id|virt_ctx|msg_opcode)=")


class TextDump:
    def __init__(self, file: Input, out: Recorder, versions: Versions) -> None:
        self._file, self._out = file, out
        self._parser = RowParser(versions.given)
        self._rows = 0

    def chunks(self) -> Iterator[Chunk]:
        for first_line, block in blocks_of(self._file):
            if b"\x1b" in block:
                block = re.sub(COLOUR_CODE, b"", block)
            if b"\n" not in block or b"\r" in block[: block.index(b"\n") - 1]:
                block = block.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
            whole = block.rfind(b"\n") + 1
            yield self._chunk(block[:whole], first_line)
            if last := block[whole:].strip(b"\0\x1a"):
                yield from self._unterminated(last, first_line + block.count(b"\n"))
        self._out.note(
            "xrt-smi's text has no sequence numbers, so it cannot show loss on Strix, "
            "and a slice may span one; record with --raw FILE to be sure"
        )

    def _unterminated(self, line: bytes, number: int) -> Iterator[Chunk]:
        time, *row = line.split(maxsplit=1) or [b""]
        if not time.isdigit() or (row and not self._file.damage and self._parser.looks_whole(row[0])):
            yield self._chunk(line + b"\n", number)
        else:
            self._out.skip("row cut short", place=f"line {number:,}")
            self._out.cut(f"{self._file.name} ends inside a row, at line {number:,}")

    def _chunk(self, block: bytes, first_line: int) -> Chunk:
        breaks = np.flatnonzero(np.frombuffer(block, np.uint8) == ord("\n"))
        lines = arrays.binary_from(np.concatenate([[0], breaks + 1]), block)
        rows, time, rest = _split_off_times(lines.view(pa.string()))
        texts = pc.dictionary_encode(rest)
        parsed = [self._parser.meaning(text) for text in texts.dictionary.view(pa.binary()).to_pylist()]
        readable = np.array([meaning is not None for meaning in parsed], bool)
        codes = to_numpy(texts.indices)
        good: Mask = readable[codes]
        meanings: list[Meaning] = [meaning for meaning in parsed if meaning]
        rows, codes = rows[good], (np.cumsum(readable) - 1)[codes[good]]
        chunk = Chunk(time[good], np.full(len(rows), NO_SEQUENCE), Coded(meanings, codes))
        others = np.ones(len(lines), bool)
        others[rows] = False
        numbers = np.flatnonzero(others)
        for number, row, line in zip(
            numbers.tolist(),
            np.searchsorted(rows, numbers).tolist(),
            lines.filter(to_arrow(others)).to_pylist(),
            strict=True,
        ):
            if line := line.strip():
                self._other_line(line, first_line + number, chunk, row)
        self._rows += len(chunk)
        return chunk

    def _other_line(self, line: bytes, number: int, chunk: Chunk, row: int) -> None:
        if gap := _GAP.search(line):
            if lost := missing_between(int(gap[1]), int(gap[2])):
                add_cause(chunk.breaks[row], Cause.SEQUENCE_JUMP, lost)
        elif _PART_OF_A_ROW.search(line):
            self._out.skip("broken row", place=f"line {number:,}")
            add_cause(chunk.breaks[row], Cause.UNREADABLE, 1)
        else:
            self._out.tally("lines of xrt-smi's own text")
            if (row or self._rows) and _READING_ANEW.search(line):
                add_cause(chunk.breaks[row], Cause.INTERRUPTED, None)


def _split_off_times(lines: pa.StringArray) -> tuple[Ints, Ints, pa.StringArray]:
    """The lines that begin with a timestamp, those timestamps, and what follows each."""
    offsets, data = arrays.binary_parts(lines)
    if np.isin(data[offsets[:-1]], (ord(" "), ord("\t"))).any():
        lines = pc.ascii_ltrim(lines, " \t")
    # Every line has a line break to be split at, so each gives two parts.
    parts = pc.ascii_split_whitespace(lines, max_splits=1).values
    times = parts.take(to_arrow(np.arange(0, len(parts), 2)))
    digits = np.diff(arrays.binary_parts(times)[0])
    fits = (digits < len(_LARGEST_TIME)) | (digits == len(_LARGEST_TIME)) & to_mask(
        pc.less_equal(times, arrays.strings([_LARGEST_TIME])[0])
    )
    rows = np.flatnonzero(to_mask(pc.ascii_is_decimal(times)) & fits)
    return rows, to_numpy(times.take(to_arrow(rows)).cast(pa.uint64())), parts.take(to_arrow(2 * rows + 1))
