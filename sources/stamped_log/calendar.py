"""Reads a job's stamps, and completes them with the year, the day and the zone that they leave out.

Each library in a job writes its own form, so a stamp takes what it lacks from the lines around it. Python
visits only runs of lines that lie close together and name the same day and zone.
"""

import re
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, date, datetime, time, timedelta, timezone, tzinfo
from functools import lru_cache
from itertools import pairwise, starmap
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tracemerge.timeline import Coded, arrays
from tracemerge.timeline.arrays import Ints, Mask
from tracemerge.timeline.model.clocks import DATES

from ..common import dates
from ..common.dates import MONTHS, Day
from ..common.lines import text
from . import grammar
from .headers import Grade

SECOND = 10**9
_TORCH_DAY = r"^[VDIWEFC]\d{3,4}$"


class Written(NamedTuple):
    """Stamps as columns of numbers, before anything is assumed of what they leave out."""

    day: Coded[str]
    second: Ints
    """Since midnight."""
    nanosecond: Ints
    unit: Ints
    """The step of its last digit, in nanoseconds."""
    zone: Coded[str]
    is_possible: Mask
    has_false_fraction: Mask
    """PyTorch's C++ writes glog's day, and nine decimals from another clock. They are left out."""

    @classmethod
    def of(cls, stamps: pa.StringArray) -> "Written":
        parts = text.Captures(_as_dates(text.Shapes(stamps)), grammar.CALENDAR_PARTS)
        hour, minute, second = (parts.integers(group, 0) for group in ("hour", "minute", "second"))
        is_afternoon = Coded.from_arrow(parts.text("half")).among({"P", "p"})
        hour = np.where(parts.has("half") & (hour <= 12), hour % 12 + 12 * is_afternoon, hour)
        day = Coded.from_arrow(parts.text("day"))
        if parts.has("year").any():
            day = Coded.from_arrow(
                pc.ascii_rtrim_whitespace(text.joined(*map(parts.text, ("day", "year")), separator=" "))
            )

        start, stop = parts.span("fraction")
        is_false = (stop - start == 9) & text.matches(arrays.strings(day.values), _TORCH_DAY)[day.indices]
        places = np.where(is_false, 0, stop - start + 3 * parts.has("finer")).astype(np.int64)
        nanosecond = np.where(is_false, 0, parts.nanoseconds("fraction") + 1000 * parts.integers("finer", 0))
        unit = np.where(parts.has("second"), 10 ** (9 - places), 60 * SECOND)
        # A leap second is drawn in the second before it.
        is_possible = parts.found & (hour < 24) & (minute < 60) & (second <= 60) & day.where(day_readings)
        seconds = (hour * 60 + minute) * 60 + np.minimum(second, 59)
        return cls(
            day, seconds, nanosecond, unit, Coded.from_arrow(parts.text("zone")), is_possible, is_false
        )

    def take(self, rows: Mask) -> "Written":
        return Written._make(each.take(rows) if isinstance(each, Coded) else each[rows] for each in self)


def _as_dates(stamps: text.Shapes) -> text.Shapes:
    """Unix times become dates in UTC, and are then like any other."""
    rows = np.flatnonzero(text.matches(stamps, grammar.UNIX_PARTS))
    if not len(rows):
        return stamps
    unix = text.Captures(text.pick(stamps.texts, rows), grammar.UNIX_PARTS)
    seconds = unix.integers("seconds")
    dates = arrays.to_arrow(seconds).cast(pa.timestamp("s")).cast(pa.string())
    ends = Coded(["", "."], (text.lengths(unix.text("fraction")) > 0).astype(np.int32))
    zones = Coded(["Z"], np.zeros(len(rows), np.int32))
    dates = text.joined(dates, text.expanded(ends), unix.text("fraction"), text.expanded(zones))
    is_no_date = (seconds < DATES.start // SECOND) | (seconds >= DATES.stop // SECOND)
    return text.Shapes(arrays.substituted(stamps.texts, rows, text.blanked(dates, is_no_date)))


# The day in a stamp, however it is spelled, and whether 03/01 is in March


# Where the year, the month and the day stand in a date of numbers.
_MONTH_FIRST, _DAY_FIRST, _YEAR_FIRST = _ORDERS = ("mdy", "dmy", "ymd")
# By custom, `03-01` has the month first and `01.03.2026` the day.
_IN_ANY_ORDER = re.compile(r"\d\d?[-/]\d\d?[-/]\d{4}|\d\d?[-/.]\d\d?[-/.]\d\d|\d\d[/.]\d\d")
_LEAP_YEAR = 2000
_YEARS = range(1970, 2100)
# A wrong order turns a step of a day into one of a month.
_CLEAR_MARGIN = 20


@lru_cache(maxsize=2**12)
def day_readings(written: str) -> dict[str, Day]:
    """What the day may be, by the order that is assumed. An impossible reading is left out."""
    numbers = re.findall(r"[0-9]+", written)
    if not numbers:
        return dict.fromkeys(_ORDERS, Day())
    if _IN_ANY_ORDER.fullmatch(written):
        has_short_year = len(numbers) == 3 and len(numbers[0]) == len(numbers[2]) == 2
        orders = _ORDERS if has_short_year else (_MONTH_FIRST, _DAY_FIRST)
        days = {order: _day(**dict(zip(order, numbers, strict=False))) for order in orders}
        return {order: day for order, day in days.items() if day}
    if name := re.search(r"[A-Za-z]{3}", written):
        of_month, *year = sorted(numbers, key=lambda number: len(number) == 4)
        fixed = _day("".join(year), str(MONTHS.index(name[0].title()) + 1), of_month)
    elif len(numbers) == 1:
        fixed = _day(numbers[0][:-4], numbers[0][-4:-2], numbers[0][-2:])
    elif len(numbers) == 2:
        fixed = _day("", *numbers)
    else:
        fixed = _day(*(numbers if len(numbers[0]) == 4 else reversed(numbers)))
    return dict.fromkeys(_ORDERS, fixed) if fixed else {}


def _day(y: str = "", m: str = "", d: str = "") -> Day | None:
    year = int(y) + (2000 if len(y) == 2 else 0) if y else 0
    with suppress(ValueError):
        date(year or _LEAP_YEAR, int(m), int(d))
        return Day(year, int(m), int(d)) if not y or year in _YEARS else None
    return None


class DayOrders:
    """For each form of date in a log, the order in which the log's days lie closest together."""

    def __init__(self, written: Sequence[str], given: date | None) -> None:
        """Takes the distinct days that the log begins with."""
        self.unclear = ""
        """A day that another order fits as well."""
        self._start = [Day(given.year, given.month, given.day)] if given else []
        dated = [each for each in written if any(day.month for day in day_readings(each).values())]
        self._orders = {
            form: self._best([each for each in dated if _form(each) in (form, None)])
            for form in dict.fromkeys(filter(None, map(_form, dated)))
        }

    def read(self, written: str) -> Day:
        return _read(written, self._orders.get(_form(written) or "", _MONTH_FIRST))

    def _best(self, days: list[str]) -> str:
        meanings = {order: [_read(each, order) for each in days] for order in _ORDERS}
        misfits = {order: sum(order not in day_readings(each) for each in days) for order in _ORDERS}
        travel = {order: sum(starmap(_apart, pairwise(self._start + meanings[order]))) for order in _ORDERS}
        best = min(_ORDERS, key=lambda order: (misfits[order], travel[order]))
        for order in _ORDERS:
            if misfits[order] == misfits[best] and travel[order] < travel[best] + _CLEAR_MARGIN:
                both = zip(days, meanings[best], meanings[order], strict=True)
                self.unclear = self.unclear or next((each for each, one, other in both if one != other), "")
        return best


def _form(written: str) -> str | None:
    """What dates have in common whose order is a matter of custom. None for the others."""
    if not _IN_ANY_ORDER.fullmatch(written):
        return None
    return re.sub("[0-9]{1,2}", "0", written)


def _read(written: str, order: str) -> Day:
    """A day that is impossible in that order is another program's."""
    possible = day_readings(written)
    return possible.get(order) or next(iter(possible.values()), Day())


def _apart(one: Day, other: Day) -> int:
    """In days. Without both years, the shorter way round the year counts."""
    if one.year and other.year:
        return abs((date(*one) - date(*other)).days)
    days = abs((date(_LEAP_YEAR, *one[1:]) - date(_LEAP_YEAR, *other[1:])).days)
    return min(days, 366 - days)


# Completing the stamps


# In seconds. A run lies within a quarter of an hour and never steps far back, so its day and its offset hold.
_QUARTER_HOUR, _STEP_BACK = 900, 30
_HOUR, _DAY, _YEAR = timedelta(hours=1), timedelta(days=1), timedelta(days=366)


class _Run(NamedTuple):
    rows: slice
    day: Day
    second: int
    zone: str
    grade: int
    """The best that its lines have."""

    @property
    def clock(self) -> time:
        return time(self.second // 3600, self.second // 60 % 60, self.second % 60)

    def nearest(self, other: datetime) -> datetime | None:
        """The meaning of its first stamp that is closest to another moment."""
        meanings = []
        for step in (-1, 0, 1):
            with suppress(ValueError):
                day = (
                    date(self.day.year or other.year + step, *self.day[1:])
                    if self.day.month
                    else other + step * _DAY
                )
                meanings.append(datetime.combine(day, self.clock))
        return min(meanings, key=lambda moment: abs(moment - other), default=None)


class Completed(NamedTuple):
    seconds: Ints
    """Since 1970, in UTC where `is_zoned` and else as written."""
    is_zoned: Mask
    is_known: Mask


class Calendar:
    def __init__(self, first: Written, grades: Ints, zone: tzinfo | None, given: date | None) -> None:
        """Takes the stamps that a log begins with. `given` is its first day."""
        self._zone, self._latest = zone, 0
        self.firm = min(int(grades.max()), Grade.MARKED)
        """The best grade that the log has. Only these *firm* lines move the date on."""
        sure_days = first.day.take(grades >= min(self.firm, Grade.PLAIN)).used()
        self._orders = DayOrders(sure_days.values, given)
        self.unclear_day = self._orders.unclear
        """A date that may have its day or its month first."""
        self.unclear_zones: set[str] = set()
        self.has_unclear_hour = False
        """A stamp is in an hour that summer time repeats or leaves out, and the order does not settle it."""
        self._local_times: dict[tzinfo, dates.LocalTimes] = {}
        self._year = given.year if given else 0
        runs = self._runs(first, grades)
        start = None if given else _start_by_own_dates(runs)
        self.has_year = bool(given or start) and not self.unclear_day
        self._takes_dates = bool(given or start)
        leader = next(run for run in runs if run.grade >= self.firm)
        if not start:
            has_leap_day = any(run.day[1:] == (2, 29) for run in runs)
            month = next((run.day.month for run in runs if run.day.month and run.grade >= self.firm), 0)
            day = given or dates.stand_in_day(month, has_leap_day=has_leap_day)
            if month and not given and not leader.day.month:
                day = _start_by_own_dates(runs, day.year) or day
            start = datetime.combine(day, leader.clock)
        self._previous, self._year = start, start.year

    def complete(self, written: Written, grades: Ints) -> Completed:
        """Takes the next of the log's stamps, all of them possible."""
        size = len(grades)
        done = Completed(written.second.copy(), np.zeros(size, bool), np.zeros(size, bool))
        is_firm = np.zeros(size, bool)
        in_named_zone: defaultdict[tzinfo, Mask] = defaultdict(lambda: np.zeros(size, bool))
        for run in self._runs(written, grades):
            if run.day.year and not self._takes_dates:
                continue
            with suppress(ValueError, OverflowError):
                moment = run.day.after(self._previous, run.clock)
                zone = dates.zone_of(run.zone, moment, self._zone) if self.has_year else None
                if run.zone and not zone and self.has_year:
                    self.unclear_zones.add(run.zone)
                seconds = int(moment.replace(tzinfo=zone if isinstance(zone, timezone) else UTC).timestamp())
                if zone and not isinstance(zone, timezone):
                    in_named_zone[zone][run.rows] = True
                done.seconds[run.rows] += seconds - run.second
                done.is_zoned[run.rows], done.is_known[run.rows] = bool(zone), True
                # A date far from the log's may be a quoted one, which must not pass its year on.
                if run.grade >= self.firm and -_YEAR / 2 < moment - self._previous < _YEAR:
                    last = int(written.second[run.rows.stop - 1]) - run.second
                    self._previous, is_firm[run.rows] = moment + timedelta(seconds=last), True
        self._year = self._previous.year
        for zone, is_local in in_named_zone.items():
            done.seconds[is_local] = self._in_utc(done.seconds * SECOND, zone, is_local, is_firm) // SECOND
        return done

    def _in_utc(self, times: Ints, zone: tzinfo, is_local: Mask, is_firm: Mask) -> Ints:
        """The local times. In a repeated hour, the order of the firm lines decides, and the others follow."""
        in_order = self._local_times.setdefault(zone, dates.LocalTimes(zone))
        utc, is_clear = in_order.in_utc(times, is_local & is_firm)
        self.has_unclear_hour |= not is_clear.all()
        is_sure = is_firm & is_clear
        latest = arrays.forward_filled(utc, is_sure, self._latest)
        self._latest = int(latest[-1])
        first, second = dates.utc_meanings(times, zone)
        follows = (first < second) & (np.abs(second - latest) < np.abs(first - latest))
        return np.where(is_sure, utc, np.where(follows, second, first))[is_local]

    def _runs(self, written: Written, grades: Ints) -> list[_Run]:
        day = written.day.map(self._orders.read)
        year, month, of_month = np.array(day.values, np.int64)[day.indices].T
        # Stamps with and without the current year share a run, as some logs take turns with them.
        keys = (
            np.where(year == self._year, 0, year),
            month,
            of_month,
            written.zone.indices,
            written.second // _QUARTER_HOUR,
        )
        is_first = arrays.run_starts(*keys)
        is_first[1:] |= np.diff(written.second) < -_STEP_BACK
        starts = np.flatnonzero(is_first)
        best, stated = np.maximum.reduceat(grades, starts), np.maximum.reduceat(year, starts)
        columns = (
            map(slice, starts.tolist(), [*starts[1:].tolist(), len(grades)]),
            map(Day, stated.tolist(), month[starts].tolist(), of_month[starts].tolist()),
            written.second[starts].tolist(),
            written.zone.take(starts).to_list(),
            best.tolist(),
        )
        return list(map(_Run, *columns))


def _start_by_own_dates(runs: list[_Run], stand_in_year: int = 0) -> datetime | None:
    """When the log begins, counted back from the first date that can be trusted to be its own."""
    firm = max(run.grade for run in runs)
    if stand_in_year:
        runs = [
            run._replace(day=run.day._replace(year=stand_in_year if run.day.month else 0)) for run in runs
        ]
    partial = [run for run in runs if not run.day.year and run.grade >= firm]
    whole = [run for run in runs if run.day.year and run.grade >= firm]
    dated = next((run for one, other in pairwise(runs) for run in _dated_neighbour(one, other, firm)), None)
    if not dated and _size(whole) >= _size(partial):
        dated = next(iter(whole), None)
    if not dated:
        return None
    start = datetime.combine(date(*dated.day), dated.clock)
    for run in reversed(partial):
        if run.rows.start < dated.rows.start:
            start = run.nearest(start) or start
    return start


def _dated_neighbour(one: _Run, other: _Run, firm: int) -> list[_Run]:
    """Of two neighbours, the one that has a year, if the other lacks it and is of nearly the same time."""
    whole, partial = (one, other) if one.day.year else (other, one)
    if not whole.day.year or partial.day.year or partial.grade < firm:
        return []
    moment = datetime.combine(date(*whole.day), whole.clock)
    if not partial.day.month and whole.grade < Grade.PLAIN:
        return []
    reach = 2 * _DAY if whole.grade >= firm or whole.zone else _HOUR
    nearest = partial.nearest(moment)
    return [whole] if nearest and abs(nearest - moment) <= reach else []


def _size(runs: list[_Run]) -> int:
    return sum(run.rows.stop - run.rows.start for run in runs)
