"""CSV and its kin: which line is the header, which character separates the cells, and the rows below.

Arrow splits lines into cells quickly, but it lets one stray quote swallow all that follows, and it cannot
mend a row. So it gets only the blocks in which every line is a regular row. The rest are read line by line.
"""

import csv
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tracemerge.timeline import arrays
from tracemerge.timeline.errors import unknown

from . import limits
from .holes import Listener
from .input import HEAD_BYTES, Input
from .lines.text import lengths
from .rows import TextRows, folded, spelling_among
from .text_blocks import whole_lines

_LINES_SEARCHED = 50
_MOST_UNNAMED_AT_END = 16
_MAX_RECORD_CHARACTERS = 8 * 2**20
_MOST_COLUMNS_FOR_ARROW = 512  # it reserves the size of a block for each
_QUOTED = r'"((?:[^"]|"")*+)"'


class Header(NamedTuple):
    line: int
    """From 0."""
    delimiter: str
    names: list[str]

    def has(self, name: str) -> bool:
        return spelling_among(self.names, name) is not None


def find_header(file: Input, wanted: Sequence[str], lines: int = _LINES_SEARCHED) -> Header:
    """The line that names the most wanted columns; of several, the first that has a delimiter."""
    folded_wanted = set(map(folded, wanted))

    def score(header: Header) -> tuple[int, bool, int, int]:
        found = folded_wanted.intersection(map(folded, header.names))
        return len(found), len(header.names) > 1, -header.line, len(header.names)

    def header(index: int, line: bytes, delimiter: str) -> Header:
        text = line.decode(errors="backslashreplace")
        cells = csv.reader([text], delimiter=delimiter, skipinitialspace=True)
        names = [name.strip() for name in next(cells, [])]
        # NumPy writes the header as a comment. But `#` alone, or `#calls`, may be a column's name.
        if names and folded(names[0]) not in folded_wanted and folded(names[0].lstrip("#")) in folded_wanted:
            names[0] = names[0].lstrip("# ")
        return Header(index, delimiter, names)

    first_lines = file.text_head.replace(b"\0", b"").splitlines()[:lines] or [b""]
    return max(
        (header(*line, delimiter) for line in enumerate(first_lines) for delimiter in ",\t;|"), key=score
    )


def has_columns(file: Input, names: Sequence[str], lines: int) -> bool:
    """Whether one of the first lines names them all. Most other files are told at a glance."""
    start = file.text_head[:8192].lower()
    is_likely = all(word.encode() in start for name in names for word in folded(name).split("_"))
    return is_likely and all(map(find_header(file, names, lines).has, names))


def rows_of(
    file: Input, required: Sequence[str], numeric: Sequence[str], out: Listener
) -> Iterator[TextRows]:
    header = find_header(file, required)
    if missing := [name for name in required if not header.has(name)]:
        raise file.error(
            unknown("column", missing[0], [n[:40] for n in header.names if n]), f"line {header.line + 1}"
        )
    if (
        header.line >= file.text_head.count(b"\n") + file.text_head.count(b"\r")
        and len(file.head) == HEAD_BYTES
    ):
        raise file.error(f"its header does not end within the first {HEAD_BYTES >> 10} KiB")
    # A spreadsheet may end every line in thousands of separators.
    named = max((number for number, name in enumerate(header.names, 1) if name), default=0)
    header = header._replace(names=header.names[: named + _MOST_UNNAMED_AT_END])
    limits.check_columns(len(header.names))
    names, first = _distinct_names(header.names), 1
    starts_with_number = spelling_among(numeric, header.names[0]) is not None
    cells = _Cells(header.names, header.delimiter, out, hash_is_comment=starts_with_number)
    for columns in cells.of(_below(header, whole_lines(file, out), out), first_line=header.line + 2):
        columns = [pc.utf8_trim_whitespace(column) for column in columns]
        kept = np.logical_or.reduce([lengths(column) > 0 for column in columns])
        repeated = kept & _is_header(columns, header)
        out.tally("repeated headers", np.count_nonzero(repeated))
        if not (kept := kept & ~repeated).all():
            columns = [column.filter(arrays.to_arrow(kept)) for column in columns]
        yield TextRows(dict(zip(names, columns, strict=True)), len(columns[0]), first, header.delimiter)
        first += len(kept)


def split_cells(data: bytes, delimiter: str, width: int) -> list[pa.StringArray]:
    """The columns of regular rows. Raises `ArrowInvalid` if a row has another width."""
    import pyarrow.csv

    names = list(map(str, range(width)))
    table = pyarrow.csv.read_csv(
        pa.BufferReader(data),
        pyarrow.csv.ReadOptions(use_threads=False, block_size=len(data) + 1, column_names=names),
        pyarrow.csv.ParseOptions(delimiter=delimiter),
        pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string())),
    )
    return [column.combine_chunks() for column in table.columns]


def _distinct_names(names: list[str]) -> list[str]:
    distinct: dict[str, None] = {}
    for number, name in enumerate(names, 1):
        while not name or name in distinct:
            name = f"{name or 'column'} {number}"
        distinct[name] = None
    return list(distinct)


def _below(header: Header, blocks: Iterator[bytes], out: Listener) -> Iterator[bytes]:
    remaining = header.line + 1
    for block in blocks:
        if remaining:
            *above, block = re.split(rb"\r\n?|\n", block, maxsplit=remaining)
            remaining -= len(above)
            titles = above if remaining else above[:-1]
            out.tally("lines above the header", sum(bool(line.strip(b" \t,;|")) for line in titles))
        if not remaining:
            yield block


def _is_header(columns: list[pa.StringArray], header: Header) -> arrays.Mask:
    """Files that were joined, or appended to by several runs, repeat it."""
    same = np.ones(len(columns[0]), bool)
    for column, name in zip(columns, header.names, strict=True):
        if same.any():
            same &= arrays.to_mask(pc.is_in(column, arrays.strings([name, f"\ufeff{name}"])))
    return same


class _Cells:
    """With `hash_is_comment`, no row can begin with `#`, since the first column holds numbers."""

    def __init__(self, names: Sequence[str], delimiter: str, out: Listener, *, hash_is_comment: bool) -> None:
        self._width, self._delimiter, self._out = len(names), delimiter, out
        self._hash_is_comment = hash_is_comment
        # A header may end in separators, and the rows not.
        self._named = max((number for number, name in enumerate(names, 1) if name), default=1)
        self._line = 0
        self._has_warned = False
        sign, pad = f"[{delimiter}]", "[ ]*" if delimiter == "\t" else "[ \t]*"
        regular = rf'(?:"(?:[^"\r\n]|"")*"|[^"{delimiter}\r\n]*)'
        self._regular_lines = rf"^(?:{regular}(?:{sign}{regular})*\r?\n)*$"
        whole = rf'(?:{pad}{_QUOTED}{pad}|(?!{pad}")[^{delimiter}\n]*+)'
        self._record = re.compile(rf"{whole}(?:{sign}{whole})*+(?=\n)")
        self._open_at_end = re.compile(rf'(?:{whole}{sign})*+{pad}"(?:[^"]|"")*+\Z')
        self._cell = re.compile(rf"(?:^|{sign})(?:{pad}{_QUOTED})?([^{delimiter}]*)")

    def of(self, blocks: Iterator[bytes], first_line: int) -> Iterator[list[pa.StringArray]]:
        """The columns of each block of whole lines."""
        self._line, rest = first_line, ""
        for block in filter(None, blocks):
            block = block if block.endswith(b"\n") else block + b"\n"
            if not rest and (columns := self._regular(block)):
                self._line += block.count(b"\n")
            else:
                columns, rest = self._loose(rest + block.decode().replace("\r\n", "\n"), more=True)
            yield columns
        if rest:
            yield self._loose(rest, more=False)[0]

    def _regular(self, block: bytes) -> list[pa.StringArray] | None:
        if self._width > _MOST_COLUMNS_FOR_ARROW:
            return None
        if self._hash_is_comment and (block.startswith(b"#") or b"\n#" in block):
            return None
        if (
            b'"' in block
            and not pc.match_substring_regex(arrays.binaries([block]), self._regular_lines)[0].as_py()
        ):
            return None
        try:
            return split_cells(block, self._delimiter, self._width)
        except pa.ArrowInvalid:
            return None

    def _loose(self, text: str, more: bool) -> tuple[list[pa.StringArray], str]:
        """The columns, and the start of a row whose quotes may close in the next block."""
        cells: list[str] = []
        start = 0
        while start < len(text):
            record = text[start : text.index("\n", start)]
            if '"' in record and not self._is_comment(record):
                may_go_on = more and len(text) - start < _MAX_RECORD_CHARACTERS
                if whole := self._record.match(text, start):
                    record = whole[0]
                    self._check_line_breaks(record)
                elif may_go_on and self._open_at_end.match(text, start):
                    break
                elif self._open_at_end.match(record):
                    self._warn("opens a quote that it does not close; the quote was read as text")
            cells += self._row(record)
            start, self._line = start + len(record) + 1, self._line + record.count("\n") + 1
        return [arrays.strings(cells[column :: self._width]) for column in range(self._width)], text[start:]

    def _row(self, record: str) -> list[str]:
        """As many cells as the header has, or none."""
        if self._is_comment(record):
            self._out.tally("comment lines")
            return []
        limits.check_values(record.count(self._delimiter))
        if '"' in record:
            cells = [quoted.replace('""', '"') + bare for quoted, bare in self._cell.findall(record)]
        else:
            cells = record.split(self._delimiter)
        if len(cells) >= self._named and not "".join(cells[self._width :]).strip():
            return cells[: self._width] + [""] * (self._width - len(cells))
        # A name may begin with `#`, so such a line is a comment only now that it has failed to be a row.
        if record.startswith("# ") or (record.startswith(("#", "```")) and len(cells) == 1):
            self._out.tally("comment lines")
        elif "".join(cells).strip(" \t\x1a"):
            self._out.skip("wrong number of columns", 1, f"line {self._line}")
        return []

    def _is_comment(self, line: str) -> bool:
        return self._hash_is_comment and line.startswith("#")

    def _check_line_breaks(self, record: str) -> None:
        """Two stray quotes can be valid CSV. But a real cell's lines rarely all look like rows."""
        lines = record.split("\n")
        if len(lines) > 1 < self._width and all(n.count(self._delimiter) == self._width - 1 for n in lines):
            last = self._line + len(lines) - 1
            self._warn(f"opens a quote that closes on line {last}, so what looks like rows is in one cell")

    def _warn(self, what: str) -> None:
        if not self._has_warned:
            self._out.warn(f"line {self._line} {what}")
        self._has_warned = True
