"""A table as a reader sees it, in a terminal or on a page, and the text of its cells."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from tracemerge.timeline.wording import format_duration

from .summary import Summary

Row = Mapping[str, Any]

_NOTHING = ("", "0%", "0.0%", "0 ns", "0 times")


class Section(NamedTuple):
    table: str
    """The name of the summary's table that it shows."""
    title: str
    remark: str
    rows: Sequence[Mapping[str, str]]
    """Cells by their heading."""
    texts: Sequence[str] = ()
    """The headings of the columns that hold names, which may be long. The others hold figures."""

    @property
    def heading(self) -> str:
        return f"{self.title} ({self.remark})" if self.remark else self.title


def without_empty_columns(*whole: Section) -> Iterator[Section]:
    """Leaves out a column that says nothing, such as waiting where there is one rank, and such a table."""
    for section in whole:
        headings = {heading for row in section.rows for heading, cell in row.items() if cell not in _NOTHING}
        rows = [{key: cell for key, cell in row.items() if key in headings} for row in section.rows]
        if len(headings) > 1:
            yield section._replace(rows=rows)


def leading(table: pa.Table, column: str, most: int) -> list[Row]:
    rows: list[Row] = table.take(pc.sort_indices(table, [(column, "descending")])[:most]).to_pylist()
    return rows


def remark_on(which: str, shown: Sequence[Row], count: int) -> str:
    return (
        f"of {count:,}, the {'one' if len(shown) == 1 else len(shown)} {which}" if count > len(shown) else ""
    )


def column_sum(table: pa.Table, column: str) -> int:
    return int(pc.sum(table[column], min_count=0).as_py())


def percent(part: int | None, whole: int) -> str:
    if part is None:
        return ""
    if 0 < part < whole / 200:
        return "<1%"
    if 0 < whole - part < whole / 200:
        return ">99%"
    return f"{part / whole:.0%}" if whole else ""


def size_of(amount: float | None, unit: str) -> str:
    if amount is None:
        return ""
    rounded = float(f"{amount:.3g}")
    power = sum(rounded >= 1000**power for power in range(1, 5))
    return f"{rounded / 1000**power:g} {' kMGT'[power].strip()}{unit}"


def tenths(share: float | None) -> str:
    return "" if share is None else f"{share:.1%}"


def duration(nanoseconds: int | None) -> str:
    return "" if nanoseconds is None else format_duration(nanoseconds)


def since_start(time: int | None, summary: Summary) -> str:
    return "" if time is None else format_duration(time - summary.report.start_ns)
