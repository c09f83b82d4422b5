"""What each column measures, and its cells as numbers."""

import math
import re
from typing import NamedTuple

import numpy as np

from tracemerge.timeline import Coded, Recorder
from tracemerge.timeline.arrays import Floats

from .headers import Header, Tool
from .rows import Rows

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
