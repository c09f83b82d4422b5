"""Dates, times of day and zones as people write them, and local times as UTC.

When summer time ends, an hour comes twice, and a time in it has two meanings. Only the order of the rows can
tell which: a step back within that hour parts the first pass from the second. Without such a step, the rows
belong to the pass that a row just outside the hour adjoins. Where the order does not tell, the row is marked
as unclear: a table skips it, and a log draws it with a warning.
"""

import re
from datetime import UTC, date, datetime, time, timedelta, timezone, tzinfo
from typing import NamedTuple

import numpy as np

from tracemerge.timeline import Coded, arrays
from tracemerge.timeline.arrays import Ints, Mask

MONTHS = ("Jan", "Feb", "Mar", "Apr", "May", "Jun", "Jul", "Aug", "Sep", "Oct", "Nov", "Dec")

# RE2 patterns. A day ends with what parts it from the time.
DAY = rf"\d{{4}}[-/]\d\d[-/]\d\d[T ]|\d\d-\d\d |(?:{'|'.join(MONTHS)}) [ \d]\d "
TIME_OF_DAY = r"\d\d:\d\d:\d\d"
OFFSET = r"[+-]\d\d:?\d\d"

# By their hours east of Greenwich. Several zones share a name that is listed more than once.
_ABBREVIATIONS = {
    -10: "HST",
    -9: "AKST HDT",
    -8: "AKDT PST",
    -7: "MST PDT",
    -6: "CST MDT",
    -5: "CDT CST EST",
    -4: "AST CDT EDT",
    -3.5: "NST",
    -3: "ADT BRT",
    -2.5: "NDT",
    0: "WET",
    1: "BST CET IST MEZ WAT WEST",
    2: "CAT CEST EET IST MESZ SAST",
    3: "AST EAT EEST IDT MSK",
    5: "PKT",
    5.5: "IST",
    6: "BST",
    7: "ICT WIB",
    8: "AWST CST HKT MYT PHT PST SGT WITA",
    9: "JST KST WIT",
    9.5: "ACST",
    10: "AEST",
    10.5: "ACDT",
    11: "AEDT",
    12: "NZST",
    13: "NZDT",
}
ZONE_NAMES = sorted({name for names in _ABBREVIATIONS.values() for name in names.split()})

# Threads print out of order and summer time ends, so a small step back is not the next day or year.
_STEP_BACK = timedelta(hours=2)


def fixed_zone(written: str) -> tzinfo | None:
    """The zone of `Z`, `UTC` or `+01:00`. None for a name like `CST`, which several zones have."""
    written = written.strip()
    if written in ("Z", "UTC", "GMT"):
        return UTC
    is_number = re.fullmatch(r"[+-](?:[01]\d|2[0-3])(?::?[0-5]\d)?", written)
    return time.fromisoformat("00:00" + written).tzinfo if is_number else None


def named_zone(name: str) -> tzinfo | None:
    """Like `fixed_zone`, and for names like `Europe/Oslo` too."""
    if zone := fixed_zone(name):
        return zone
    from zoneinfo import ZoneInfo  # slow to import, and few merges need it

    try:
        return ZoneInfo(name)
    except (KeyError, ValueError, OSError):
        return None


def zone_of(written: str, moment: datetime, given: tzinfo | None) -> tzinfo | None:
    """The zone of a time that `written` follows, where the user has `given` one for times that name none.

    An abbreviation with several meanings is never guessed. It counts only if `given` is one of them.
    """
    if not (written := written.strip()):
        return given
    if "/" in written:
        return named_zone(written)
    # An offset may have `GMT` before it, one digit for its hours, and a name after it.
    if offset := re.search(r"([+-])(\d\d?):?(\d\d)?\b", written):
        sign, hours, minutes = offset.groups("00")
        # Any other number is the start of the message.
        is_offset = int(hours) <= 14 and minutes in ("00", "30", "45")
        return fixed_zone(f"{sign}{hours:0>2}{minutes}") if is_offset else given
    meanings = [timedelta(hours=hours) for hours, names in _ABBREVIATIONS.items() if written in names.split()]
    for local in (moment.replace(tzinfo=given, fold=fold) for fold in (0, 1) if given):
        if local.tzname() == written or local.utcoffset() in meanings:
            return timezone(local.utcoffset() or timedelta())
    return timezone(meanings[0]) if len(meanings) == 1 else fixed_zone(written)


class Day(NamedTuple):
    """As much of a date as was written. The rest is 0."""

    year: int = 0
    month: int = 0
    day: int = 0

    def after(self, previous: datetime, clock: time) -> datetime:
        """What it means in a line after the `previous` one. Raises `ValueError` if it is impossible."""
        if not self.month:
            earliest = previous - _STEP_BACK
            moment = datetime.combine(earliest, clock)
            return moment + timedelta(days=1) if moment < earliest else moment
        # A late line of December may follow the first of January.
        months = self.month - previous.month
        year = self.year or previous.year + (months < -6) - (months == 11)
        return datetime.combine(date(year, self.month, self.day), clock)


def stand_in_day(month: int, *, has_leap_day: bool) -> date:
    """Where a log begins that does not say when. February has a 29th only if the log says so."""
    return date(2000 if has_leap_day else 2001, month, 1) if month else date(1970, 1, 1)


# Local times as UTC


UNCLEAR_HOUR = "local time that summer time repeats or leaves out; give `timezone` as an offset"

GUESSED_HOUR = (
    "the order of the lines does not tell what some local times mean where summer time begins or ends,"
    " so they may be an hour off; give `timezone` as an offset"
)
"""For a log, whose lines are worth drawing even so."""

_SECOND = 10**9
_QUARTER_HOUR = 900 * _SECOND  # zones change their offset only at these
_OUT_OF_ORDER = 60 * _SECOND  # a row may be this much older than the one before for other reasons
_ADJOINING = 1800 * _SECOND  # a row outside the repeated hour tells the pass of a neighbour this close
_NEARLY_AN_HOUR = 3600 * _SECOND - _OUT_OF_ORDER
_EPOCH = datetime(1970, 1, 1)
_UNKNOWN, _FIRST, _SECOND_PASS = -1, 0, 1


def utc_meanings(local: Ints, zone: tzinfo) -> tuple[Ints, Ints]:
    """Each time in UTC, by the offset before a change and by that after it.

    The first is earlier in an hour that repeats, and later in one that is left out. Elsewhere they are equal.
    """
    quarters = Coded.from_integers(local // _QUARTER_HOUR)

    def offsets(fold: int) -> Ints:
        moments = ((_EPOCH + timedelta(minutes=15 * n)).replace(fold=fold) for n in quarters.values)
        seconds = [(zone.utcoffset(moment) or timedelta()).total_seconds() for moment in moments]
        return np.array(seconds, np.int64)[quarters.indices] * _SECOND

    return local - offsets(0), local - offsets(1)


class LocalTimes:
    """Takes the times of one column in the order of their rows, a block at a time."""

    def __init__(self, zone: tzinfo) -> None:
        self._zone = zone
        self._last_time: Ints = np.empty(0, np.int64)
        self._last_pass = _UNKNOWN

    def in_utc(self, local: Ints, chosen: Mask) -> tuple[Ints, Mask]:
        """The times with the chosen ones in UTC, and which are clear. The others get their first meaning."""
        utc, is_clear = local.copy(), np.ones(len(local), bool)
        if not chosen.any():
            return utc, is_clear
        own = slice(len(self._last_time), None)
        times = np.append(self._last_time, local[chosen])
        first, second = utc_meanings(times, self._zone)
        passes = np.where(first == second, _FIRST, _UNKNOWN)
        repeated = np.flatnonzero(first < second)
        is_new_hour = arrays.run_starts(repeated - np.arange(len(repeated)))
        is_new_hour[1:] |= np.abs(np.diff(times[repeated])) > 4 * _ADJOINING
        for rows in np.split(repeated, np.flatnonzero(is_new_hour))[1:]:
            start, stop = int(rows[0]), int(rows[-1]) + 1
            passes[rows] = _passes(times, start, stop, _UNKNOWN if start else self._last_pass)
        self._last_time, self._last_pass = times[-1:], int(passes[-1])
        utc[chosen] = np.where(passes == _SECOND_PASS, second, first)[own]
        is_clear[chosen] = passes[own] != _UNKNOWN
        return utc, is_clear


def _passes(times: Ints, start: int, stop: int, known: int) -> Ints | int:
    """The pass of each row from `start` to `stop`, all in a repeated hour. The first one's may be `known`."""
    gap_before = int(times[start] - times[start - 1]) if start else arrays.INT64_MAX
    gap_after = int(times[stop] - times[stop - 1]) if stop < len(times) else arrays.INT64_MAX
    steps = np.diff(times[start:stop])
    steps_back = np.flatnonzero(steps < -_OUT_OF_ORDER)
    if len(steps_back) == 1 and known != _SECOND_PASS:
        return np.where(np.arange(stop - start) > steps_back[0], _SECOND_PASS, _FIRST)
    if len(steps_back):
        # Rows that are slightly out of order may cross the change several times, there and back.
        crossings = (steps < -_NEARLY_AN_HOUR).astype(int) - (steps > _NEARLY_AN_HOUR)
        passes = np.cumsum(np.append(max(known, _FIRST), crossings))
        return (
            passes
            if crossings[steps_back].all() and np.isin(passes, (_FIRST, _SECOND_PASS)).all()
            else _UNKNOWN
        )
    if known != _UNKNOWN:
        return known
    continues, leads_out = 0 < gap_before <= _ADJOINING, 0 < gap_after <= _ADJOINING
    return _UNKNOWN if continues == leads_out else _FIRST if continues else _SECOND_PASS
