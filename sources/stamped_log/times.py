"""From the stamps in a log's headers to times on the clocks that they are on."""

from datetime import UTC, datetime, time
from typing import NamedTuple

import numpy as np
from attrs import evolve

from tracemerge.timeline import Clock, Coded, Recorder, arrays
from tracemerge.timeline.arrays import Ints, Mask
from tracemerge.timeline.wording import some

from ..common.dates import GUESSED_HOUR
from ..common.input import Input, day_of, timezone_of
from ..common.lines import stamps
from ..common.lines.batch import UNKNOWN
from .calendar import SECOND, Calendar, Written
from .headers import Grade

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


NO_TIMES = Timed(*np.zeros((4, 0), np.int64))


class Times:
    def __init__(self, file: Input, out: Recorder, first: Written, grades: Ints) -> None:
        """Takes the stamps that the log begins with, all of them possible."""
        self._out, day = out, day_of(file)
        self._is_loose = _has_a_loose_form(first, grades)
        self._calendar = Calendar(first, self._graded(grades), timezone_of(file), day)
        noon = int(datetime.combine(day, time(12), UTC).timestamp()) if day else None
        self._plausibility = Plausibility(self._calendar.firm, noon)
        local = stamps.local_clock("set its `timezone`{}", has_year=self._calendar.has_year)
        resolution = min(int(first.unit.min()), SECOND)
        self.clocks = [evolve(clock, resolution=resolution) for clock in (local, stamps.WALL_CLOCK)]
        self._order = LineOrder(out, *self.clocks)
        self._latest = NO_TIMES

    def of(self, written: Written, grades: Ints) -> Timed:
        """Takes the next of the log's stamps."""
        rows = np.flatnonzero(written.is_possible)
        if not len(rows):
            return NO_TIMES
        written, grades = written.take(written.is_possible), self._graded(grades[rows])
        seconds, is_zoned, is_own = self._calendar.complete(written, grades)
        if is_own.any():
            has_two_clocks = bool(np.ptp(np.append(self._latest.clock, is_zoned[is_own])))
            is_own[is_own] = self._plausibility.accepts(
                seconds[is_own], grades[is_own], has_two_clocks=has_two_clocks
            )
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
            before = arrays.forward_filled(timed.time, is_zoned, UNKNOWN)
            after = arrays.forward_filled((timed.time + timed.unit)[::-1], is_zoned[::-1], UNKNOWN)[::-1]
            self._order.add(*(column[~is_zoned] for column in (timed.time, timed.unit, before, after)))


def _has_a_loose_form(written: Written, grades: Ints) -> bool:
    """Whether most stamps are `LOOSE`, and agree in their time of day with the better ones beside them."""
    rows = np.flatnonzero(grades >= Grade.LOOSE)
    is_loose = grades[rows] == Grade.LOOSE
    steps = np.abs(np.diff(written.second[rows]))[is_loose[1:] != is_loose[:-1]]
    return 2 * int(is_loose.sum()) > len(grades) and (not len(steps) or bool(steps.min() <= _SAME_TIME))


def _in_written_order(timed: Timed) -> Timed:
    """A line with whole seconds or milliseconds goes just after finer lines that precede it in that unit."""
    times = timed.time.copy()
    for unit in sorted(Coded.from_integers(timed.unit[timed.unit >= _MILLISECOND]).values):
        if (is_finer := timed.unit < unit).any():
            step = times // unit
            order = np.argsort(step, kind="stable")
            latest = np.empty_like(times)
            latest[order] = np.maximum.accumulate(np.minimum(times + is_finer, (step + 1) * unit - 1)[order])
            times = np.where(timed.unit == unit, latest, times)
    return timed._replace(time=times)


# Which times are the log's own


# In seconds.
_DAY = 86_400
_JUMP, _LONGEST_SILENCE, _YEAR = 2 * _DAY, 31 * _DAY, 366 * _DAY
_BUFFERED = 600
"""How much older than a log's first marked line a later line may be. Programs hold `print` back."""
_OUT_OF_ORDER = 10
_ZONES_APART = 15 * 3600
_NEVER = 2**62

_LONGEST_QUOTE = 200
"""In lines. More marked lines than that are another log, which was joined to this one."""


class _Stretch(NamedTuple):
    """Lines with no jump between them."""

    rows: slice
    first: int
    last: int
    grade: int

    @property
    def size(self) -> int:
        return int(self.rows.stop - self.rows.start)


class Plausibility:
    """Tells the log's own times from those in rows of data or in quoted text.

    A log's times move on, so each is judged by those around it. The lower its grade, the closer it must be.
    """

    def __init__(self, firm: int, given: int | None) -> None:
        """Lines of the grade `firm` are the best that the log has. `given` is a time on its first day."""
        self._firm, self._given = firm, given
        self._latest: int | None = None
        self._count, self._earliest_firm, self._latest_sure = 0, _NEVER, -_NEVER

    def accepts(self, seconds: Ints, grades: Ints, *, has_two_clocks: bool) -> Mask:
        """Takes the next of the log's stamps."""
        is_accepted = grades >= min(self._firm, Grade.PLAIN)
        is_accepted[is_accepted] = self._without_excursions(seconds[is_accepted], grades[is_accepted])
        slack = _ZONES_APART * has_two_clocks
        is_firm = is_accepted & (grades >= self._firm)
        is_accepted &= is_firm | self._are_within_the_log(seconds, is_firm, slack)
        is_doubtful = (grades > Grade.HEADING) & (grades < min(self._firm, Grade.PLAIN))
        return is_accepted | (is_doubtful & self._are_in_turn(seconds, is_accepted, slack))

    def _without_excursions(self, seconds: Ints, grades: Ints) -> Mask:
        is_kept = np.zeros(len(seconds), bool)
        if not len(seconds):
            return is_kept
        starts = np.flatnonzero(np.append(True, np.abs(np.diff(seconds)) > _JUMP))
        stops = np.append(starts[1:], len(seconds))
        columns = (seconds[starts], seconds[stops - 1], np.maximum.reduceat(grades, starts))
        stretches = list(map(_Stretch, map(slice, starts, stops), *(each.tolist() for each in columns)))
        latest = self._start(stretches) if self._latest is None else self._latest
        for index, stretch in enumerate(stretches):
            following = stretches[index + 1 : index + _LONGEST_QUOTE]
            if self._follows(stretch, latest, following):
                is_kept[stretch.rows], latest = True, stretch.last
                self._count += stretch.size
        self._latest = latest
        return is_kept

    def _start(self, stretches: list[_Stretch]) -> int:
        """A time at which the log begins."""
        firm = [stretch for stretch in stretches if stretch.grade >= self._firm] or stretches
        start = firm[0]
        # Rows of data are mostly of the past, and may come before a log whose headers look no different.
        if self._firm < Grade.MARKED and not _returns_to(start.last, firm[1:]):
            later = (each for each in firm if each.first - start.last > _YEAR)
            start = max([start, *later], key=lambda each: each.size)
        if self._given is not None and (self._firm < Grade.MARKED or abs(start.first - self._given) > _YEAR):
            start = next(
                (stretch for stretch in stretches if abs(stretch.first - self._given) <= _JUMP), start
            )
        return start.first

    def _follows(self, stretch: _Stretch, latest: int, following: list[_Stretch]) -> bool:
        step = stretch.first - latest
        if abs(step) <= _JUMP:
            return True
        is_marked = stretch.grade == Grade.MARKED
        if _returns_to(latest, following):
            return is_marked and abs(step) < (_YEAR if stretch.size > _LONGEST_QUOTE else _LONGEST_SILENCE)
        if stretch.grade < self._firm:
            return 0 < step <= _LONGEST_SILENCE
        # A job that runs again may append to its log, and rotated logs may be joined with the newest first.
        if is_marked:
            return step > -_YEAR or (self._given is None and stretch.size > self._count)
        return abs(step) < _YEAR if step > 0 else -step < _LONGEST_SILENCE

    def _are_within_the_log(self, seconds: Ints, is_firm: Mask, slack: int) -> Mask:
        """No line is far older than all the firm ones before it, or newer than all those after it."""
        earliest = np.minimum.accumulate(np.where(is_firm, seconds, _NEVER)).clip(max=self._earliest_firm)
        self._earliest_firm = int(earliest[-1])
        newest = np.maximum.accumulate(np.where(is_firm, seconds, -_NEVER)[::-1])[::-1]
        is_too_old = (earliest < _NEVER) & (seconds < earliest - _BUFFERED - slack)
        is_too_new = (newest > -_NEVER) & (seconds > newest + _OUT_OF_ORDER + slack)
        return np.asarray(~is_too_old & ~is_too_new)

    def _are_in_turn(self, seconds: Ints, is_sure: Mask, slack: int) -> Mask:
        """The times that lie between those of the sure lines on either side, or right beside the only one."""
        before = arrays.forward_filled(seconds, is_sure, self._latest_sure)
        after = arrays.forward_filled(seconds[::-1], is_sure[::-1], _NEVER)[::-1]
        self._latest_sure = int(before[-1])
        low = np.where(before == -_NEVER, after - _OUT_OF_ORDER, before - 1)
        high = np.where(after == _NEVER, before + _OUT_OF_ORDER, after + 1)
        return np.asarray((seconds >= low - slack) & (seconds <= high + slack))


def _returns_to(time: int, stretches: list[_Stretch]) -> bool:
    return any(abs(stretch.first - time) <= _JUMP for stretch in stretches)


# Tying two clocks by the order of the lines


_DELAY = 10**9
"""How long a line may take to reach the file, as when a launcher passes it on."""


class _Offset(NamedTuple):
    """How far the other clock is ahead, by a line at `time`."""

    nanoseconds: int
    time: int
    unit: int


class LineOrder:
    """What the order of a log's lines says of two clocks that they were stamped by.

    A line was written after the one before it, so their times bound the difference between their clocks.
    That fails where files were joined or a writer held its lines back, so nothing is stated if two bounds
    disagree.
    """

    def __init__(self, out: Recorder, clock: Clock, other: Clock) -> None:
        self._out, self._clock, self._other = out, clock, other
        self._least: list[_Offset] = []
        self._most: list[_Offset] = []

    def add(self, time: Ints, unit: Ints, before: Ints, after: Ints) -> None:
        """Takes times that are up to a `unit` early, and those of the other clock's lines around them."""
        least, most = before - time - unit, after - time
        if len(rows := np.flatnonzero(before != UNKNOWN)):
            row = rows[least[rows].argmax()]
            self._least.append(_Offset(int(least[row]), int(time[row]), int(unit[row])))
        if len(rows := np.flatnonzero(after != UNKNOWN)):
            row = rows[most[rows].argmin()]
            self._most.append(_Offset(int(most[row]), int(time[row]), 0))

    def state(self) -> None:
        """Needs bounds on both sides. One side alone could put every source of the host minutes off."""
        least, most = max(self._least, default=None), min(self._most, default=None)
        if not least or not most or least.nanoseconds - most.nanoseconds > 2 * _DELAY:
            return
        self._out.bounds(self._other, [least.time + least.nanoseconds - _DELAY], self._clock, [least.time])
        self._out.bounds(self._clock, [most.time], self._other, [most.time + most.nanoseconds + _DELAY])
        # Within those bounds, the lines are best drawn in the order written.
        offset = min((least.nanoseconds + least.unit + most.nanoseconds) // 2, most.nanoseconds)
        self._out.hints(self._clock, [least.time], self._other, [least.time + offset])

    def adjoin(self) -> None:
        """If the other clock's lines all come first or last, draw them beside the rest, with no bound."""
        if bool(self._least) != bool(self._most):
            side = max(self._least) if self._least else min(self._most)
            self._out.estimated(self._other, None)
            self._out.rebind(
                self._other, self._clock, -side.nanoseconds - side.unit + (-1 if self._least else 1)
            )
