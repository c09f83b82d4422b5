"""A column of dates or times of day, as nanoseconds in the zone that they were written in."""

import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from datetime import date, datetime, timedelta
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tracemerge.timeline import Coded, arrays, decimals
from tracemerge.timeline.arrays import Ints, Mask
from tracemerge.timeline.model.arguments import non_empty

from ..common import dates
from ..common.input import Input, day_of
from ..common.rows import Rows

SECOND = 10**9
DAY = 86_400 * SECOND
_EPOCH = datetime(1970, 1, 1)
# Beyond these years, nanoseconds do not fit 64 bits. Go and .NET write year 1 for "no date".
_YEARS = range(1700, 2250)

_DAY = (
    r"\d{1,4}[-/.]\d\d?[-/.]\d{2,4}|\d{4}[-/.]\d\d?[-/.]\d|\d\d-\d\d"
    r"|(?:[A-Za-z]{3,9},? )?(?:\d\d?[- ][A-Za-z]{3,9}(?:[-, ]+\d{2,4})?|[A-Za-z]{3,9}\.? +\d\d?(?:,? \d{4})?)"
)
_TIME = (
    r"(?P<hour>\d\d?):(?P<minute>[0-5]\d)(?::(?P<second>[0-5]\d(?:[.,]\d+)?))?"
    r"[ \x{202f}]?(?P<half>[AaPp][Mm])?"
    r" ?(?P<zone>(?:UTC|GMT)?[+-]\d\d(?::?\d\d)?|[A-Z]{1,5}|z)?(?: [A-Z]{3,5})?"
)
_MOMENT = rf"^(?P<day>{_DAY})?(?:(?:^|[Tt_]|,? +){_TIME})?$"
_NUMBER = r"^[+-]?(\d[\d.,' \x{a0}\x{202f}]*([eE][+-]?\d+)?|[.,]\d+|0[xX][\da-fA-F]+)$"


DAY_FIRST, MONTH_FIRST = "day-first", "month-first"
_SPELLINGS = ("%Y %m %d", "%d %b %Y", "%d %B %Y", "%b %d %Y", "%B %d %Y", "%d %b %y")
_WITHOUT_YEAR = ("%b %d", "%d %b", "%m %d")
_YEAR_LAST = re.compile(r"(\d\d?)([-/.])(\d\d?)\2(\d{4}|\d\d)")
_WEEKDAY = re.compile(r"(?i)^(mon|tue|wed|thu|fri|sat|sun)[a-z]*")


class Days:
    """Reads a day in any spelling. `all_written` gives all of the file's, to tell the month in 01/02."""

    def __init__(self, file: Input, all_written: Callable[[], Iterable[str]]) -> None:
        self._file, self._all_written = file, all_written
        self._order: str | None = file.options.get("date_order")
        self._first = day_of(file)

    def read(self, written: str) -> date | None:
        if found := _YEAR_LAST.fullmatch(written):
            one, sign, other, year = found.groups()
            order = self._order or (DAY_FIRST if sign == "." else self._find_order(written))
            day, month = (one, other) if order == DAY_FIRST else (other, one)
            return _parsed(f"{day} {month} {year}", ["%d %m %Y" if len(year) == 4 else "%d %m %y"])
        words = " ".join(re.findall(r"[A-Za-z]+|\d+", _WEEKDAY.sub("", written)))
        return _parsed(words, _SPELLINGS) or self._in_given_year(written, words)

    def _in_given_year(self, written: str, words: str) -> date | None:
        spellings = [f"%Y {spelling}" for spelling in _WITHOUT_YEAR]
        if not (in_leap_year := _parsed(f"2000 {words}", spellings)):
            return None
        if not self._first:
            raise self._file.error(
                f'the date {written!r} has no year; set `date` to the first day, like "2025-03-14"'
            )
        is_next_year = in_leap_year.month < self._first.month - 6
        return _parsed(f"{self._first.year + is_next_year} {words}", spellings)

    def _find_order(self, example: str) -> str:
        for found in filter(None, map(_YEAR_LAST.fullmatch, self._all_written())):
            one, other = int(found[1]), int(found[3])
            if min(one, other) <= 12 < max(one, other) <= 31:
                self._order = DAY_FIRST if one > other else MONTH_FIRST
                return self._order
        raise self._file.error(
            f"no date tells whether {example!r} has the day or the month first; "
            f'set `date_order` to "{DAY_FIRST}" or "{MONTH_FIRST}"'
        )


def _parsed(words: str, spellings: Iterable[str]) -> date | None:
    for spelling in spellings:
        with suppress(ValueError):
            return datetime.strptime(words, spelling).date()
    return None


class Moments(NamedTuple):
    nanoseconds: Ints
    """Since 1970 or, with no day, since midnight. In UTC only where `has_zone`."""
    valid: Mask
    has_day: Mask
    has_zone: Mask


def holds_dates(rows: Rows, column: str) -> bool | None:
    """By the first cell that is a date or a number; None if these rows have no such cell."""
    if not rows.is_text(column):
        kind = rows.type_of(column)
        return pa.types.is_temporal(kind) and not pa.types.is_duration(kind)
    texts = rows.written(column)
    for cells in (texts[:16], texts):
        is_date = arrays.to_mask(pc.match_substring_regex(cells, _MOMENT))
        is_date &= arrays.to_mask(pc.match_substring_regex(cells, r":|[-/ ].+[-/ ]|^\d\d?\.\d\d?\.\d{4}$"))
        is_clear = is_date | arrays.to_mask(pc.match_substring_regex(cells, _NUMBER))
        if is_clear.any():
            return bool(is_date[is_clear.argmax()])
    return None


def days_in(rows: Rows, column: str) -> Iterator[str]:
    yield from pc.unique(_part(pc.extract_regex(rows.written(column), _MOMENT), "day")).to_pylist()


def read(rows: Rows, column: str, days: Days) -> Moments:
    if pa.types.is_timestamp(kind := rows.type_of(column)):
        return _whole(*rows.integers(column), has_zone=kind.tz is not None)
    filled = non_empty(rows.written(column))
    # Arrow is quick, but takes only ISO 8601, and either all cells or none.
    for zone in ("UTC", None):
        with suppress(pa.ArrowInvalid):
            values = filled.cast(pa.timestamp("ns", zone)).cast(pa.int64())
            valid = arrays.to_mask(values.is_valid())
            return _whole(arrays.to_numpy(values.fill_null(0)), valid, has_zone=bool(zone))
    return _from_parts(pc.extract_regex(filled, _MOMENT), days)


def _whole(nanoseconds: Ints, valid: Mask, *, has_zone: bool) -> Moments:
    first, last = (since_1970(date(year, 1, 1)) for year in (_YEARS.start, _YEARS.stop))
    valid = valid & (nanoseconds >= first) & (nanoseconds < last)
    return Moments(nanoseconds, valid, valid, valid & has_zone)


def _from_parts(parts: pa.StructArray, days: Days) -> Moments:
    written_days, halves, zones = (Coded.from_arrow(_part(parts, name)) for name in ("day", "half", "zone"))
    named = written_days.map(lambda written: days.read(written) if written else None)
    day = named.map(lambda found: since_1970(found) if found and found.year in _YEARS else None)
    offset = zones.map(_offset)
    hour, minute = (decimals.scaled_integers(_part(parts, name), 0)[0] for name in ("hour", "minute"))
    second, _ = decimals.scaled_integers(pc.replace_substring(_part(parts, "second"), ",", "."), 9)
    has_day = written_days.where(bool)
    valid = arrays.to_mask(parts.is_valid()) & (hour < np.where(halves.where(bool), 13, 24))
    valid &= ~has_day | day.where(_is_known)
    hour = np.where(halves.where(bool), hour % 12 + 12 * halves.map(str.lower).among({"pm"}), hour)
    nanoseconds = _numbers(day) + (hour * 60 + minute) * 60 * SECOND + second - _numbers(offset)
    return Moments(nanoseconds, valid, has_day, offset.where(_is_known))


def _offset(written: str) -> int | None:
    zone = dates.fixed_zone(written.upper()) or dates.fixed_zone(written.lstrip("UTCGM"))
    return int((zone.utcoffset(None) or timedelta()).total_seconds()) * SECOND if zone else None


def since_1970(day: date) -> int:
    return (day - _EPOCH.date()).days * DAY


def _part(parts: pa.StructArray, name: str) -> pa.StringArray:
    return pc.struct_field(parts, name).fill_null("")


def _is_known(value: int | None) -> bool:
    return value is not None


def _numbers(column: Coded[int | None]) -> Ints:
    return np.array([value or 0 for value in column.values], np.int64)[column.indices]
