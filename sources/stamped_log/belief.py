"""Which of the times that lead lines are the log's own, and which are rows of data or quoted text.

A log's times move on, so each is judged by those around it. The lower its grade, the closer it must be.
"""

from typing import NamedTuple

import numpy as np

from tracemerge.timeline import arrays
from tracemerge.timeline.arrays import Ints, Mask

from .headers import Grade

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


class Belief:
    def __init__(self, firm: int, given: int | None) -> None:
        """Lines of the grade `firm` are the best that the log has. `given` is a time on its first day."""
        self._firm, self._given = firm, given
        self._latest: int | None = None
        self._count, self._earliest_firm, self._latest_sure = 0, _NEVER, -_NEVER

    def of(self, seconds: Ints, grades: Ints, *, has_two_clocks: bool) -> Mask:
        """For the next of the log's stamps."""
        is_believed = grades >= min(self._firm, Grade.PLAIN)
        is_believed[is_believed] = self._without_excursions(seconds[is_believed], grades[is_believed])
        slack = _ZONES_APART * has_two_clocks
        is_firm = is_believed & (grades >= self._firm)
        is_believed &= is_firm | self._are_within_the_log(seconds, is_firm, slack)
        is_doubtful = (grades > Grade.HEADING) & (grades < min(self._firm, Grade.PLAIN))
        return is_believed | (is_doubtful & self._are_in_turn(seconds, is_believed, slack))

    def _without_excursions(self, seconds: Ints, grades: Ints) -> Mask:
        is_kept = np.zeros(len(seconds), bool)
        if not len(seconds):
            return is_kept
        starts = np.flatnonzero(np.append(True, np.abs(np.diff(seconds)) > _JUMP))
        stops = np.append(starts[1:], len(seconds))
        columns = (seconds[starts], seconds[stops - 1], np.maximum.reduceat(grades, starts))
        stretches = list(map(_Stretch, map(slice, starts, stops), *(each.tolist() for each in columns)))
        latest = self._home(stretches) if self._latest is None else self._latest
        for index, stretch in enumerate(stretches):
            following = stretches[index + 1 : index + _LONGEST_QUOTE]
            if self._follows(stretch, latest, following):
                is_kept[stretch.rows], latest = True, stretch.last
                self._count += stretch.size
        self._latest = latest
        return is_kept

    def _home(self, stretches: list[_Stretch]) -> int:
        """A time at which the log begins."""
        firm = [stretch for stretch in stretches if stretch.grade >= self._firm] or stretches
        home = firm[0]
        # Rows of data are mostly of the past, and may come before a log whose headers look no different.
        if self._firm < Grade.MARKED and not _returns_to(home.last, firm[1:]):
            later = (each for each in firm if each.first - home.last > _YEAR)
            home = max([home, *later], key=lambda each: each.size)
        if self._given is not None and (self._firm < Grade.MARKED or abs(home.first - self._given) > _YEAR):
            home = next((stretch for stretch in stretches if abs(stretch.first - self._given) <= _JUMP), home)
        return home.first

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
        earliest = np.minimum.accumulate(np.append(self._earliest_firm, np.where(is_firm, seconds, _NEVER)))[
            1:
        ]
        self._earliest_firm = int(earliest[-1])
        newest = np.maximum.accumulate(np.where(is_firm, seconds, -_NEVER)[::-1])[::-1]
        is_too_old = (earliest < _NEVER) & (seconds < earliest - _BUFFERED - slack)
        is_too_new = (newest > -_NEVER) & (seconds > newest + _OUT_OF_ORDER + slack)
        return np.asarray(~is_too_old & ~is_too_new)

    def _are_in_turn(self, seconds: Ints, is_sure: Mask, slack: int) -> Mask:
        """Those between the sure lines on either side, or right beside the only one."""
        before = arrays.forward_filled(seconds, is_sure, self._latest_sure)
        after = arrays.forward_filled(seconds[::-1], is_sure[::-1], _NEVER)[::-1]
        self._latest_sure = int(before[-1])
        low = np.where(before == -_NEVER, after - _OUT_OF_ORDER, before - 1)
        high = np.where(after == _NEVER, before + _OUT_OF_ORDER, after + 1)
        return np.asarray((seconds >= low - slack) & (seconds <= high + slack))


def _returns_to(time: int, stretches: list[_Stretch]) -> bool:
    return any(abs(stretch.first - time) <= _JUMP for stretch in stretches)
