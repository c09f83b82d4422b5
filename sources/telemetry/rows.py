"""A log's lines as rows under their header, which repeats, and changes where another run was appended."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tracemerge.timeline import Recorder, arrays
from tracemerge.timeline.arrays import Ints, Mask

from ..common.delimited import split_cells
from ..common.input import Input
from ..common.lines import decoding, text
from ..common.lines.batch import Lines, count_and_place
from ..common.text_blocks import rows_around_holes
from ..common.unpacking import stream_of
from . import headers
from .headers import Header

_NO_HEADER = (
    "has no header, so nothing says what its columns are; set `fields` to the list given to --query-gpu"
)
_ROW = r'^[\s",;]*\d|^[^#]*\d\d:\d\d:\d\d'
_QUOTED = r'"[^"]*"'


class Rows(NamedTuple):
    header: Header
    cells: dict[str, pa.StringArray]
    line: Ints

    def take(self, chosen: Mask) -> "Rows":
        cells = {name: text.pick(column, chosen) for name, column in self.cells.items()}
        return Rows(self.header, cells, self.line[chosen])

    def count_and_place(self, chosen: Mask) -> tuple[int, str | None]:
        return count_and_place(self.line, chosen)


def read_rows(file: Input, out: Recorder) -> Iterator[Rows]:
    header = headers.given_header(file) if "fields" in file.options else None
    count, last_line = 0, ""
    with stream_of(rows_around_holes(file, out)) as stream:
        for block in decoding.gathered(decoding.blocks(stream)):
            lines = Lines.numbered(block.lines, count + 1)
            count += len(lines)
            lines = lines[text.matches(lines.text, r'[^\s",;\x1a]')]
            if not len(lines):
                continue
            if block.unended and header and _is_cut(lines.text[0].as_py(), last_line, header):
                out.skip("row cut short", place=f"line {count}")
                out.cut(f"the log ends inside line {count}")
                continue
            last_line = lines.text[-1].as_py()
            for its_header, body in _sections(lines, header):
                header = its_header
                if not header:
                    out.tally("lines of other output", len(body))
                elif len(whole := _whole_rows(body, header, out)):
                    yield _split(whole, header)
    if not header:
        out.warn(_NO_HEADER)


def _sections(lines: Lines, header: Header | None) -> Iterator[tuple[Header | None, Lines]]:
    """The lines that are no header, in runs that have the same one."""
    is_body, start = np.ones(len(lines), bool), 0
    rows = np.flatnonzero(text.matches(lines.text, headers.MAY_BE_HEADER))
    known: dict[str, Header | None] = {}
    for row, line in zip(rows.tolist(), text.pick(lines.text, rows).to_pylist(), strict=True):
        if line not in known:
            known[line] = headers.parse(line)
        if header and (completed := headers.with_units(header, line)):
            is_body[row], header = False, completed
        elif new := known[line]:
            is_body[row] = False
            if not header or (new.names, new.delimiter) != (header.names, header.delimiter):
                yield header, lines[start + np.flatnonzero(is_body[start:row])]
                header, start = new, row
    yield header, lines[start + np.flatnonzero(is_body[start:])]


def _is_cut(line: str, previous: str, header: Header) -> bool:
    """Pasted logs often lack the last line end, so a row is kept if it ends like the one before."""
    delimiter = None if header.delimiter == " " else header.delimiter
    cells, before = line.split(delimiter), previous.split(delimiter)
    if headers.parse(previous) or previous.startswith("#") or not any(map(str.isdigit, line)):
        return False
    is_shorter = len(cells[-1]) < len(before[-1]) and (
        cells[-1].isdigit() or cells[-1][-1:] != before[-1][-1:]
    )
    return len(cells) < len(before) or is_shorter


def _whole_rows(lines: Lines, header: Header, out: Recorder) -> Lines:
    """The lines that have a cell for each column. dmon's get commas."""
    texts = lines.text
    if header.delimiter == " ":
        words = pc.ascii_split_whitespace(pc.ascii_trim_whitespace(texts))
        lines = lines.with_text(pc.binary_join(words, arrays.strings([","])[0]))
    unquoted = pc.replace_substring_regex(lines.text, _QUOTED, "")
    delimiters = arrays.to_numpy(pc.count_substring(unquoted, _delimiter(header)))
    is_whole = (delimiters == len(header.names) - 1) & ~text.matches(unquoted, '["\r]')
    is_broken = ~is_whole & text.matches(texts, _ROW)
    out.skip("wrong number of columns", *lines.count_and_place(is_broken))
    out.tally("lines of other output", np.count_nonzero(~is_whole & ~is_broken))
    return lines[is_whole]


def _delimiter(header: Header) -> str:
    return header.delimiter.replace(" ", ",")


def _split(lines: Lines, header: Header) -> Rows:
    # A quote only opens a cell if it is its first character.
    texts = pc.replace_substring(lines.text, f'{_delimiter(header)} "', f'{_delimiter(header)}"')
    ended = text.joined(texts, arrays.empty_binaries(len(texts)).view(pa.string()), separator="\n")
    columns = split_cells(arrays.binary_parts(ended)[1].tobytes(), _delimiter(header), len(header.names))
    cells = dict(zip(header.names, map(pc.ascii_trim_whitespace, columns), strict=True))
    cells.pop("", None)
    return Rows(header, cells, lines.number)
