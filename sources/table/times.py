"""When a table's rows begin and end, and on which clock.

A column's first usable cell decides, for the whole file, whether it holds numbers or dates, and whether those
have a day and a zone. A later cell of another kind is skipped, not read in another way.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from attrs import evolve

from tracemerge.timeline import REALTIME, Clock, Kind, Recorder, arrays
from tracemerge.timeline.arrays import Ints, Mask
from tracemerge.timeline.model.clocks import NANOSECONDS_PER_SECOND

from ..common import dates
from ..common.dates import LocalTimes
from ..common.input import Input, day_of, timezone_of
from ..common.rows import UNIT_PLACES, Rows
from ..common.tabular import read_rows
from . import moments
from .moments import DAY, SECOND, Days, Moments

_OWN_CLOCK = Clock(
    "table", advice="name its `clock` in the manifest, and give that clock a [[sync]] or a [[match]]"
)
_NO_VALUE = ("", "nan", "nat", "na", "n/a", "#n/a", "<na>", "null", "none", "\\n")
_SPREADSHEET_DAYS = range(43_831, 51_136)  # the years 2020 to 2039
_RECENT = range(10**9 * SECOND, 4 * 10**9 * SECOND)  # the years 2001 to 2096


class RowTimes(NamedTuple):
    clock: Clock
    begin: Ints
    end: Ints | None
    kind: Ints
    """`VOID` for a row that was skipped."""


class Times:
    """Takes the rows of one file in order."""

    def __init__(self, file: Input, out: Recorder) -> None:
        self._file, self._out = file, out
        self._columns: dict[str, str] = {
            key: file.options[key] for key in ("begin", "end", "duration") if key in file.options
        }
        self._zone, self._first_day = timezone_of(file), day_of(file)
        self._days = Days(file, self._all_days)
        self._holds_dates: dict[str, bool | None] = {"duration": False}
        self._has_day: bool | None = None
        self._has_zone: bool | None = None
        self._previous: int | None = None
        self._local_begins: LocalTimes | None = None
        self._has_checked_unit = False

    def of(self, rows: Rows) -> RowTimes:
        for key, column in self._columns.items():
            if self._holds_dates.get(key) is None:
                self._holds_dates[key] = moments.holds_dates(rows, column)
        clock, places = self._ticks(rows)
        everything = np.ones(rows.count, bool)
        if self._holds_dates["begin"]:
            begin, usable = self._dates(rows, "begin", everything, "no usable time")
            clock = self._wall_clock()
        else:
            begin, usable = self._numbers(rows, "begin", places, everything, "no usable time")
            if usable.any() and not self._has_checked_unit:
                self._check_unit(rows, clock, int(np.median(begin[usable])), places)
        if len(self._columns) == 1:
            return RowTimes(clock, begin, None, np.where(usable, Kind.INSTANT, Kind.VOID))
        return self._slices(rows, clock, places, begin, usable)

    def finish(self) -> None:
        unused = [key for key in ("timezone", "date", "date_order") if key in self._file.options]
        if unused and self._holds_dates.get("begin") is False and not self._holds_dates.get("end"):
            self._out.note(f"`{unused[0]}` has no effect here: the times are numbers, not dates")

    def _slices(self, rows: Rows, clock: Clock, places: int, begin: Ints, usable: Mask) -> RowTimes:
        key = "end" if "end" in self._columns else "duration"
        is_open = usable & _is_empty(rows, self._columns[key])
        if self._holds_dates[key]:
            end, has_end = self._dates(rows, key, usable & ~is_open, "no usable end", near=begin)
        else:
            end, has_end = self._numbers(rows, key, places, usable & ~is_open, "no usable end")
        if key == "duration":
            has_end = self._kept(rows, has_end, end <= arrays.INT64_MAX, "no usable end")
            end = begin + end.astype(begin.dtype)
        elif end.dtype != begin.dtype:  # one of them has a value beyond 2^63
            has_end = self._kept(rows, has_end, (begin >= 0) & (end >= 0), "no usable end")
            is_open = self._kept(rows, is_open, begin >= 0, "no usable time")
            begin, end = begin.astype(np.uint64), end.astype(np.uint64)
        kind = np.select([has_end, is_open], [Kind.SLICE, Kind.UNFINISHED], Kind.VOID)
        return RowTimes(clock, begin, np.where(has_end, end, begin), kind)

    def _kept(self, rows: Rows, wanted: Mask, good: Mask, reason: str) -> Mask:
        self._out.skip(reason, *rows.count_and_place(wanted & ~good))
        return wanted & good

    def _ticks(self, rows: Rows) -> tuple[Clock, int]:
        """The clock of numbers, and the decimal places by which its ticks are finer than the table's."""
        clock, unit = self._file.clock or _OWN_CLOCK, self._file.options.get("unit")
        if unit or self._holds_dates["begin"]:
            return evolve(clock, hz=NANOSECONDS_PER_SECOND), UNIT_PLACES[unit or "ns"]
        return rows.fine_clock(clock, list(self._columns.values()))

    def _numbers(self, rows: Rows, key: str, places: int, wanted: Mask, reason: str) -> tuple[Ints, Mask]:
        column = self._columns[key]
        values, valid = rows.integers(column, places)
        if key != "duration" and rows.is_rounded(column).any():
            self._out.warn(
                f"column {column!r} has times like 1.23457E+12, so a spreadsheet may have rounded them; "
                "if so, use the file as it was first written"
            )
        return values, self._kept(rows, wanted, valid, reason)

    def _check_unit(self, rows: Rows, clock: Clock, middle: int, places: int) -> None:
        self._has_checked_unit, column = True, self._columns["begin"]
        likely = [unit for unit, own in UNIT_PLACES.items() if middle * 10**own // 10**places in _RECENT]
        if clock.name == REALTIME.name and likely and int(middle * SECOND / clock.hz) not in _RECENT:
            self._out.warn(f'the times are no recent dates, but would be with `unit = "{likely[0]}"`')
        elif "timezone" in self._file.options and middle // 10**places in _SPREADSHEET_DAYS:
            self._out.warn(
                f"column {column!r} is read as numbers, though they may be a spreadsheet's days since 1900;"
                " if so, save its dates as text"
            )
        elif "unit" not in self._file.options and not places and _has_fractions(rows, column):
            self._out.warn(
                f"the decimals of column {column!r} were rounded away; set `unit` if it counts s, ms or us, "
                "and save a spreadsheet's dates as text"
            )

    def _dates(
        self, rows: Rows, key: str, wanted: Mask, reason: str, near: Ints | None = None
    ) -> tuple[Ints, Mask]:
        """For a column of ends, `near` holds the begins."""
        found = moments.read(rows, self._columns[key], self._days)
        usable = self._kept(rows, wanted, found.valid, reason)
        if not usable.any():
            return found.nanoseconds, usable
        if self._has_day is None:
            self._decide(found, int(usable.argmax()))
        if self._has_day or near is None:
            usable = self._kept(rows, usable, found.has_day == self._has_day, "mix of dates and times of day")
        times = found.nanoseconds if self._has_day else self._on_days(found, usable, near)
        if not self._zone:
            reason = "mix of times with a zone and without; set `timezone`"
            return times, self._kept(rows, usable, found.has_zone == self._has_zone, reason)
        if near is None:
            self._local_begins = self._local_begins or LocalTimes(self._zone)
            times, is_clear = self._local_begins.in_utc(times, usable & ~found.has_zone)
        else:
            # An end in a repeated hour is the first such time after its begin.
            first, second = dates.utc_meanings(times, self._zone)
            times = np.where(found.has_zone, times, np.where(first < near, second, first))
            is_clear = found.has_zone | (first <= second)
        return times, self._kept(rows, usable, is_clear, dates.UNCLEAR_HOUR)

    def _decide(self, found: Moments, row: int) -> None:
        self._has_day, self._has_zone = bool(found.has_day[row]), bool(found.has_zone[row])
        if not self._has_day and not self._first_day:
            self._zone = None  # its offset depends on the day
        if lacking := self._lacking():
            self._out.warn(f"the times name no {' and no '.join(lacking)}; {self._advice()}")

    def _lacking(self) -> dict[str, str]:
        """What keeps the dates off `realtime`, and the option that supplies it."""
        lacking = {}
        if not (self._has_zone or "timezone" in self._file.options):
            lacking["zone"] = '`timezone`, like "UTC" or "Europe/Oslo"'
        if not (self._has_day or self._first_day):
            lacking["day"] = '`date`, like "2025-03-14"'
        return lacking

    def _advice(self) -> str:
        return f"set {', and '.join(self._lacking().values())}"

    def _wall_clock(self) -> Clock:
        if self._file.clock or self._has_day is None or not (lacking := self._lacking()):
            return evolve(self._file.clock or REALTIME, hz=NANOSECONDS_PER_SECOND)
        if "day" in lacking:
            return Clock("local time of day", advice=self._advice())
        return Clock("local time", shared=True, advice=self._advice())

    def _on_days(self, found: Moments, usable: Mask, near: Ints | None) -> Ints:
        """Each time of day goes on the day that puts it nearest the row before, or an end near its begin."""
        times = found.nanoseconds.copy()
        if near is not None:
            # Begins are in UTC by now, and these not yet.
            local = near + (near - dates.utc_meanings(near, self._zone)[0] if self._zone else 0)
            before = np.where(found.has_zone, near, local) - DAY // 24
            return np.where(found.has_day, times, before + (times - before) % DAY)
        if not len(own := times[usable]):
            return times
        first = moments.since_1970(self._first_day) if self._first_day else 0
        previous = int(own[0]) if self._previous is None else self._previous
        days = np.cumsum((DAY // 2 - np.diff(own, prepend=previous)) // DAY)
        days -= np.minimum.accumulate(np.minimum(days, 0))  # nothing is before the first day
        if days.any():
            self._out.note("the times of day pass midnight, so later rows were put on later days")
        times[usable] = first + own + days * DAY
        self._previous = int(own[-1] + days[-1] * DAY)
        return times

    def _all_days(self) -> Iterator[str]:
        columns = [self._columns[key] for key in ("begin", "end") if key in self._columns]
        for rows in read_rows(self._file, columns, texts=columns):
            for column in columns:
                yield from moments.days_in(rows, column)


def _has_fractions(rows: Rows, column: str) -> bool:
    return bool(pc.any(pc.match_substring_regex(rows.numerals(column), r"\.\d*[1-9]\d*$")).as_py())


def _is_empty(rows: Rows, column: str) -> Mask:
    kind = rows.type_of(column)
    if pa.types.is_integer(kind):
        return ~rows.integers(column)[1]
    return arrays.to_mask(pc.is_in(pc.ascii_lower(rows.written(column)), arrays.strings(_NO_VALUE)))
