"""Completes a log's stamps with the year, the day and the zone that they leave out.

Each library in a job writes its own form, so a stamp takes what it lacks from the lines around it. Python
visits only runs of lines that lie close together and name the same day and zone.
"""

from collections import defaultdict
from contextlib import suppress
from datetime import UTC, date, datetime, time, timedelta, timezone, tzinfo
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from tracemerge.timeline import arrays
from tracemerge.timeline.arrays import Ints, Mask

from ..common import dates
from ..common.dates import Day
from .days import DayOrders
from .headers import Grade
from .written import SECOND, Written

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
        """Only lines of this grade move the date on."""
        telling = first.day.take(grades >= min(self.firm, Grade.PLAIN)).used()
        self._orders = DayOrders(telling.values, given)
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
        """For possible stamps, in the log's order."""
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
    lender = next((run for one, other in pairwise(runs) for run in _lenders(one, other, firm)), None)
    if not lender and _size(whole) >= _size(partial):
        lender = next(iter(whole), None)
    if not lender:
        return None
    start = datetime.combine(date(*lender.day), lender.clock)
    for run in reversed(partial):
        if run.rows.start < lender.rows.start:
            start = run.nearest(start) or start
    return start


def _lenders(one: _Run, other: _Run, firm: int) -> list[_Run]:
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
