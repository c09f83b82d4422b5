"""A log's lines as rows under their header, and their cells as readings.

The header repeats, and it changes where another run was appended.
"""

import math
import re
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tracemerge.timeline import Coded, Recorder, arrays
from tracemerge.timeline.arrays import Floats, Ints, Mask

from ..common.delimited import split_cells
from ..common.input import Input
from ..common.lines import decoding, text
from ..common.lines.batch import Lines, count_and_place
from ..common.text_blocks import rows_around_holes
from ..common.unpacking import stream_of
from . import headers
from .headers import Header, Tool

_NO_HEADER = (
    "has no header, so nothing says what its columns are; set `fields` to the list given to --query-gpu"
)
_ROW = r'^[\s",;]*\d|^[^#]*\d\d:\d\d:\d\d'
_QUOTED = r'"[^"]*"'


class Rows(NamedTuple):
    header: Header
    cells: dict[str, pa.StringArray]
    line: Ints
    time: Ints
    """The line's number, until its stamp has been read."""

    def take(self, chosen: Mask) -> "Rows":
        cells = {name: text.pick(column, chosen) for name, column in self.cells.items()}
        return Rows(self.header, cells, self.line[chosen], self.time[chosen])

    def followed_by(self, later: "Rows") -> "Rows":
        cells = {name: pa.concat_arrays([column, later.cells[name]]) for name, column in self.cells.items()}
        return Rows(self.header, cells, np.append(self.line, later.line), np.append(self.time, later.time))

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
    return Rows(header, cells, lines.number, lines.time)


# What each column measures, and its cells as numbers


# These say when and which card, or are versions and ids that only look like numbers.
_NO_READINGS = re.compile(
    r"timestamp|date|time|index|gpu|xcp|count|(?:gpu_)?(?:name|uuid|serial|bus_id)|pci\..*|.*version|inforom\..*"
)
_SECONDARY = re.compile(r".*_(?:min_clk|max_clk|clk_locked|deep_sleep)|(?:vclk|dclk|fclk|socclk)_.*")
_MISSING = re.compile(r"|-|n/a|\[[^,]*\]")
_NUMBER = re.compile(r"(-?\d{1,20}(?:\.\d*)?(?:e[+-]?\d{1,2})?) ?([A-Za-z%°/]{0,8})")
_GROUPED = re.compile(r"[1-9]\d{0,2}(?:[, '\u202f]\d{3})+(?!\d)")
_STATES = {"active": 1, "enabled": 1, "throttled": 1, "not active": 0, "disabled": 0, "unthrottled": 0}

# For logs that give no units. The first pattern that fits a column's name counts.
_NVIDIA_UNITS = {
    r"temperature\..*": "°C",
    r"utilization\..*|fan\.speed": "%",
    r"memory\..*": "MiB",
    r"(?:enforced\.)?power\.(?:draw.*|.*limit)": "W",
    r"clocks\..*": "MHz",
}
_AMD_UNITS = {
    r"edge|hotspot|\w+_temperature": "°C",
    r"\w+_activity|gfx|encoder|decoder|vram_percent": "%",
    r"socket_power|power_usage|max_power": "W",
    r"\w+_voltage": "mV",
    r"\w+_clk|\w+_clock|[vd]clock": "MHz",
    r"vram_(?:used|free|total)|(?:used|free|total)_(?:vram|visible_vram|gtt)": "MB",
    r"pcie_bw": "Mb/s",
}
_UNITS = {
    Tool.QUERY: _NVIDIA_UNITS,
    Tool.DMON: {},
    Tool.AMD_METRIC: {**_AMD_UNITS, "mem": "°C"},
    Tool.AMD_MONITOR: {**_AMD_UNITS, "mem": "%"},
}


class Quantity(NamedTuple):
    name: str
    unit: str

    @property
    def is_secondary(self) -> bool:
        """amd-smi prints dozens of limits and states, which would bury the rest."""
        return bool(_SECONDARY.fullmatch(self.name))


def readings_of(rows: Rows, out: Recorder) -> dict[Quantity, Floats]:
    """NaN where a row has no reading."""
    found = {}
    for name, column in rows.cells.items():
        if _NO_READINGS.fullmatch(name):
            continue
        cells, unit = Coded.from_arrow(column), _unit(rows.header, name)
        numbers = [number_of(cell.lower(), rows.header.delimiter) for cell in cells.values]
        values = found[Quantity(name, unit)] = np.array(numbers, float)[cells.indices]
        if not np.isnan(values).any():
            continue
        is_missing = cells.where(lambda cell: _MISSING.fullmatch(cell.lower()))
        is_list = ~is_missing & cells.where(lambda cell: cell.startswith("["))
        is_text = np.isnan(values) & ~is_missing & ~is_list
        out.tally("readings that the tool did not have", np.count_nonzero(is_missing))
        out.tally("lists of readings by engine, not drawn", np.count_nonzero(is_list))
        if unit:
            out.skip(f"`{name}` is no number", *rows.count_and_place(is_text))
        else:
            out.tally(f"words in `{name}`, not drawn", np.count_nonzero(is_text))
    return found


def _unit(header: Header, name: str) -> str:
    written = header.units[header.names.index(name)]
    known = next((unit for form, unit in _UNITS[header.tool].items() if re.fullmatch(form, name)), "")
    if written.replace(" ", "").lower() in ("", known.lower()):
        return known
    return "°C" if written == "C" else written


def number_of(cell: str, delimiter: str) -> float:
    if delimiter in ";\t":  # a spreadsheet has saved it, in whatever locale
        if re.match(r"-?[1-9]\d{0,2}[.,]\d{3}(?!\d)", cell):  # thousands, or decimals?
            return math.nan
        cell = cell.replace(",", ".")
    if grouped := _GROUPED.match(cell):
        cell = re.sub(r"\D", "", grouped[0]) + cell[grouped.end() :]
    if number := _NUMBER.fullmatch(cell):
        return float(number[1])
    if re.fullmatch(r"0x[0-9a-f]{1,16}", cell):
        return float(int(cell, 16))
    if re.fullmatch(r"p\d\d?", cell):
        return float(cell[1:])
    return float(_STATES.get(cell, math.nan))
