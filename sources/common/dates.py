"""Dates, times of day and zones as people write them.

A log's dates may lack the year or the day, which only earlier dates can supply, so they are read in order.
"""

import re
from datetime import UTC, date, datetime, time, timedelta, timezone, tzinfo
from typing import NamedTuple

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
