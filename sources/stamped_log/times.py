"""From the stamps in a log's headers to times on the clocks that they are on."""

from datetime import UTC, datetime, time
from typing import NamedTuple

import numpy as np
from attrs import evolve

from tracemerge.timeline import Recorder, arrays
from tracemerge.timeline.arrays import Ints, Mask
from tracemerge.timeline.wording import some

from ..common import options
from ..common.dates import GUESSED_HOUR
from ..common.input import Input
from ..common.lines import stamps
from ..common.lines.batch import UNKNOWN
from ..common.lines.order import Order
from .belief import Belief
from .calendar import Calendar
from .headers import Grade
from .written import SECOND, Written

_MILLISECOND = 10**6
_SAME_TIME = 600  # seconds
_TORCH_NOTE = (
    "PyTorch's C++ lines take their fraction of a second from another clock than the rest of their time,"
    " so only the whole second is used"
)


class Timed(NamedTuple):
    """The lines that have a time of their own."""

    rows: Ints
    time: Ints
    unit: Ints
    clock: Ints
    """An index into `Times.clocks`."""


class Times:
    def __init__(self, file: Input, out: Recorder, first: Written, grades: Ints) -> None:
        """Takes the stamps that the log begins with, all of them possible."""
        self._out, day = out, options.day_of(file)
        self._is_loose = _has_a_loose_form(first, grades)
        self._calendar = Calendar(first, self._graded(grades), options.timezone_of(file), day)
        noon = int(datetime.combine(day, time(12), UTC).timestamp()) if day else None
        self._belief = Belief(self._calendar.firm, noon)
        local = stamps.local_clock("set its `timezone`{}", has_year=self._calendar.has_year)
        resolution = min(int(first.unit.min()), SECOND)
        self.clocks = [evolve(clock, resolution=resolution) for clock in (local, stamps.WALL_CLOCK)]
        self._order = Order(out, *self.clocks)
        self._latest = Timed(*np.zeros((4, 0), np.int64))

    def of(self, written: Written, grades: Ints) -> Timed:
        """For the next of the log's stamps."""
        rows = np.flatnonzero(written.is_possible)
        if not len(rows):
            return Timed(rows, rows, rows, rows)
        written, grades = written.take(written.is_possible), self._graded(grades[rows])
        seconds, is_zoned, is_own = self._calendar.complete(written, grades)
        if is_own.any():
            has_two_clocks = len({*np.unique(is_zoned[is_own]), *self._latest.clock}) > 1
            is_own[is_own] = self._belief.of(seconds[is_own], grades[is_own], has_two_clocks=has_two_clocks)
        if written.has_false_fraction[is_own].any():
            self._out.note(_TORCH_NOTE)
        columns = (rows, seconds * SECOND + written.nanosecond, written.unit, is_zoned.astype(np.int64))
        new = Timed(*(column[is_own] for column in columns))
        self._say_how_coarse(new)
        # The last line before these is needed for their order.
        timed = _in_written_order(Timed(*map(np.append, self._latest, new)))
        self._tie_the_clocks(timed)
        self._latest, known = Timed(*(column[-1:] for column in timed)), len(self._latest.rows)
        return Timed(*(column[known:] for column in timed))

    def finish(self) -> None:
        self._order.state()
        if day := self._calendar.unclear_day:
            self._out.warn(f"no line tells which is the day and which the month in {day!r}; set `date`")
        if self._calendar.has_unclear_hour:
            self._out.warn(GUESSED_HOUR)
        if zones := sorted(self._calendar.unclear_zones):
            self._out.warn(
                f"{some(zones)} may name several zones, or one that is not known;"
                ' set `timezone` to the one that is meant, like "+08:00" or "America/Chicago"'
            )

    def _graded(self, grades: Ints) -> Ints:
        return np.where(grades == Grade.LOOSE, Grade.PLAIN, grades) if self._is_loose else grades

    def _say_how_coarse(self, timed: Timed) -> None:
        for index, clock in enumerate(self.clocks):
            if (unit := int(timed.unit[timed.clock == index].max(initial=0))) >= SECOND:
                self._out.estimated(clock, unit)
                step = "second" if unit == SECOND else "minute"
                self._out.note(f"lines that give only whole {step}s are drawn up to a {step} early")

    def _tie_the_clocks(self, timed: Timed) -> None:
        is_zoned: Mask = timed.clock > 0
        if is_zoned.any() and not is_zoned.all():
            before = arrays.forward_filled(timed.time, is_zoned, UNKNOWN)[~is_zoned]
            after = arrays.forward_filled((timed.time + timed.unit)[::-1], is_zoned[::-1], UNKNOWN)[::-1][
                ~is_zoned
            ]
            self._order.add(timed.time[~is_zoned], timed.unit[~is_zoned], before, after)


def _has_a_loose_form(written: Written, grades: Ints) -> bool:
    """Whether most stamps have one, and it tells the same time of day as any better header beside it."""
    rows = np.flatnonzero(grades >= Grade.LOOSE)
    is_loose = grades[rows] == Grade.LOOSE
    steps = np.abs(np.diff(written.second[rows]))[is_loose[1:] != is_loose[:-1]]
    return 2 * int(is_loose.sum()) > len(grades) and (not len(steps) or bool(steps.min() <= _SAME_TIME))


def _in_written_order(timed: Timed) -> Timed:
    """A line with whole seconds or milliseconds goes just after finer lines that precede it in that unit."""
    times = timed.time.copy()
    for unit in np.unique(timed.unit[timed.unit >= _MILLISECOND]).tolist():
        if (is_finer := timed.unit < unit).any():
            step = times // unit
            order = np.argsort(step, kind="stable")
            latest = np.empty_like(times)
            latest[order] = np.maximum.accumulate(np.minimum(times + is_finer, (step + 1) * unit - 1)[order])
            times = np.where(timed.unit == unit, latest, times)
    return timed._replace(time=times)
