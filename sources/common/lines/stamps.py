"""Stamps of one fixed form, as strace and collectors write them, and the prefixes that hold them.

A collector such as `ts`, docker, kubectl, journalctl or logcat puts a prefix before each line. It has up to
three parts: a container's label, a stamp, and the process that wrote the line. It ends with exactly one
space, because indentation after it may have a meaning. A job's own stamps, whose form may change from line
to line, are read by `stamped_log`.
"""

from collections.abc import Mapping
from datetime import UTC, date, datetime, time
from enum import Enum, auto
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from attrs import evolve

from tracemerge.timeline import MONOTONIC, REALTIME, Clock
from tracemerge.timeline.arrays import Ints, Mask

from .. import dates
from ..dates import DAY, OFFSET, TIME_OF_DAY, LocalTimes
from ..input import DATE, ENCODING, TIMEZONE, Input, Option, day_of, timezone_of
from . import text

OPTIONS: Mapping[str, Option] = {
    "timezone": TIMEZONE,
    "date": DATE,
    "encoding": ENCODING,
    "prefix": Option("how to take what leads each line", choices=("auto", "none", "elapsed", "delta")),
}

FRACTION = r"(?:[.,](?P<fraction>\d{1,9}))?"
BARE_STAMP = (
    rf"^(?P<whole>(?:{dates.DAY})?{dates.TIME_OF_DAY}|\d{{10}}){FRACTION}(?P<zone>Z| ?{dates.OFFSET})?$"
)
"""A date, a time of day or Unix seconds, with nothing around it."""

_SECOND = 10**9
_NEVER = 2**62 // _SECOND
_YEAR_2001 = 978_307_200

SYNC_ADVICE = (
    "record `tracemerge sample-clocks` during the run and merge its file too, "
    "or give one paired reading of realtime and monotonic as a [[sync]]"
)
WALL_CLOCK = evolve(REALTIME, advice=SYNC_ADVICE)
_LOCAL_ADVICE = "set its `timezone`{}, or record epoch times: `ts '%.s'`, `strace -ttt`"
_RELATIVE_ADVICE = "give it an `offset`, or record epoch times: `ts '%.s'`, `strace -ttt`"


class Form(Enum):
    """What a stamp counts."""

    EPOCH = auto()
    MONOTONIC = auto()
    ELAPSED = auto()
    DELTA = auto()
    CALENDAR = auto()


class Stamps:
    """Reads the groups `whole`, `fraction` and `zone` of a log whose stamps all have one form.

    The lines must come in order, since a stamp takes the day or year that it lacks from the one before.
    `bare` says what a small number of seconds means; without it, the first lines decide. `advice` is for
    local times, with `{}` where `date` is to be named.
    """

    def __init__(
        self, file: Input, first_lines: text.Captures, bare: Form | None = None, advice: str = _LOCAL_ADVICE
    ) -> None:
        stamped = first_lines.has("whole")
        wholes, zones = (text.pick(first_lines.text(part), stamped).to_pylist() for part in ("whole", "zone"))
        self._form = _form(wholes[0], bare)
        self._has_day, self._has_year = len(wholes[0]) > len("00:00:00"), wholes[0][:4].isdigit()
        self._has_leap_day = any(whole.startswith(("Feb 29", "02-29")) for whole in wholes)
        self._zone, self._first_day = timezone_of(file), day_of(file)
        self._first_moment: datetime | None = None
        self.restart()
        has_date = self._has_year or self._first_day is not None
        self._is_on_realtime = self._form is Form.EPOCH or (self._is_zoned(wholes[0], zones[0]) and has_date)
        if not self._is_on_realtime:
            self._zone = None  # its offset depends on the date
        times, known, _ = self.times(first_lines)
        if self._form is Form.ELAPSED and bare is None and (np.diff(times[known]) < 0).any():
            self._form = Form.DELTA
        self.restart()
        self.first = int(times[known][0]) if known.any() and self._form is not Form.DELTA else 0
        places = int(text.lengths(first_lines.text("fraction")).max())
        self.clock = evolve(self._clock(file, advice), resolution=10 ** (9 - places))

    @property
    def is_relative(self) -> bool:
        return self._form in (Form.ELAPSED, Form.DELTA)

    def restart(self) -> None:
        """Go back to the day of the first line, for another file of the same run."""
        self._previous, self._sum = self._first_moment, 0
        self._local_times = LocalTimes(self._zone or UTC)

    def times(self, stamps: text.Captures) -> tuple[Ints, Mask, Mask]:
        """Each row's time, whether it has one, and whether summer time leaves its meaning clear."""
        stamped = stamps.has("whole")
        seconds, is_local = np.full(len(stamped), _NEVER), np.zeros(len(stamped), bool)
        if stamped.any():
            wholes, zones = (text.pick(stamps.text(group), stamped) for group in ("whole", "zone"))
            changes = text.changes(wholes) | text.changes(zones)
            distinct = map(self._seconds, *(text.pick(part, changes).to_pylist() for part in (wholes, zones)))
            seconds[stamped], is_local[stamped] = np.array(list(distinct))[np.cumsum(changes) - 1].T
        known = np.abs(seconds) < _NEVER
        times = np.where(known, seconds * _SECOND + stamps.nanoseconds("fraction"), 0)
        if self._form is Form.DELTA and len(times):
            times = np.cumsum(times) + self._sum
            self._sum = int(times[-1])
        utc, is_clear = self._local_times.in_utc(times, known & is_local)
        return utc, known, is_clear

    def _is_zoned(self, whole: str, zone: str) -> bool:
        try:
            return bool(dates.zone_of(zone, self._moment(whole), self._zone))
        except (ValueError, OverflowError):
            return bool(dates.fixed_zone(zone) or self._zone)

    def _seconds(self, whole: str, written_zone: str) -> tuple[int, bool]:
        """`_NEVER` for a stamp that is impossible or of another form, and whether it is a local time."""
        try:
            if self._form is not Form.CALENDAR:
                is_own_form = (int(whole) >= _YEAR_2001) == (self._form is Form.EPOCH)
                return int(whole) if is_own_form else _NEVER, False
            moment = self._moment(whole)
            zone = dates.zone_of(written_zone, moment, self._zone) or self._zone or UTC
            is_local = zone is self._zone
            return int(moment.replace(tzinfo=UTC if is_local else zone).timestamp()), is_local
        except (ValueError, OverflowError):
            return _NEVER, False

    def _moment(self, whole: str) -> datetime:
        day, clock = self._day(whole[:-8]), time.fromisoformat(whole[-8:])
        first_day = self._first_day or dates.stand_in_day(day.month, has_leap_day=self._has_leap_day)
        self._previous = day.after(self._previous or datetime.combine(first_day, clock), clock)
        self._first_moment = self._first_moment or self._previous
        return self._previous

    def _day(self, written: str) -> dates.Day:
        if self._has_year:
            day = date.fromisoformat(written[:10].replace("/", "-"))
            return dates.Day(day.year, day.month, day.day)
        if not self._has_day:
            return dates.Day()
        month = dates.MONTHS.index(written[:3]) + 1 if written[:3] in dates.MONTHS else int(written[:2])
        if not month:
            raise ValueError(f"no month in {written!r}")
        return dates.Day(0, month, int(written[3:]))

    def _clock(self, file: Input, advice: str) -> Clock:
        if self._form is Form.MONOTONIC:
            return evolve(MONOTONIC, advice=SYNC_ADVICE)
        if self.is_relative:
            return Clock(f"time since the start of {file.name}", advice=_RELATIVE_ADVICE)
        return WALL_CLOCK if self._is_on_realtime else local_clock(advice, has_year=self._has_year)


def local_clock(advice: str, *, has_year: bool) -> Clock:
    """For times in an unknown zone. `advice` has `{}` where `date` is to be named."""
    if has_year:
        return Clock("local time", shared=True, advice=advice.format(""))
    return Clock("local time of day", advice=advice.format(" and `date`"))


def _form(whole: str, bare: Form | None) -> Form:
    if whole.isdigit():
        return Form.EPOCH if int(whole) >= _YEAR_2001 else bare or Form.ELAPSED
    return Form.CALENDAR


# Prefixes


_LABELS = (r"\[pod/(?P<label>[^\]\s]+)\] ", r"(?P<label>[\w.-]+) +\| ")

_CALENDAR = rf"(?P<whole>(?:{DAY})?{TIME_OF_DAY}){FRACTION}"
_EPOCH = rf"(?P<whole>\d{{10}}){FRACTION}"
_SECONDS = r"(?P<whole>\d{1,9})\.(?P<fraction>\d{3,9})"
_BRACKETED_SECONDS = rf"\[ *{_SECONDS}(?: +<[ \d.]+\*?>| *)\]"
_STAMPS = (
    rf"[A-Z][a-z]{{2}} {_CALENDAR}(?P<zone> (?:[A-Z]{{3,5}}|[+-]\d{{2,4}}))",
    rf"\[{_CALENDAR}(?P<zone>Z| ?{OFFSET})?\]",
    rf"{_CALENDAR}(?P<zone>Z| ?{OFFSET})?",
    rf"\[{_EPOCH}\]",
    rf" *{_EPOCH}",
    _BRACKETED_SECONDS,
    rf" *{_SECONDS}",
)

_JOURNAL = r" (?P<host>[\w.-]+) (?:kernel|(?P<program>[^\s\[]+)\[(?P<pid>\d{1,9})\]):"
_LOGCAT = r"(?: +\w+)? +(?P<pid>\d{1,9}) +(?P<tid>\d{1,9}) [VDIWEFA] [^:]*:"
_CONTAINER_RUNTIME = r" std(?:out|err) F"
_WRITERS = (_JOURNAL, _LOGCAT, _CONTAINER_RUNTIME)

_END = r"(?P<end> |$)"


class Prefix(NamedTuple):
    label: str = ""
    stamp: str = ""
    writer: str = ""

    def find(self, lines: pa.StringArray) -> text.Captures:
        """What follows the group `end` is the line itself."""
        # A line whose writer has another form, as in a system's log, still has its stamp.
        writer = f"(?:{self.writer})?" if self.writer else ""
        return text.Captures(lines, f"^{self.label}{self.stamp}{writer}{_END if self.stamp else '(?P<end>)'}")

    def count(self, lines: pa.StringArray) -> int:
        """How many of the lines have all its parts."""
        return int(text.matches(lines, "^" + "".join(self) + (_END if self.stamp else "")).sum())

    def strip(self, lines: pa.StringArray) -> pa.StringArray:
        return self.find(lines).after("end") if any(self) else lines

    @property
    def bare_seconds(self) -> Form | None:
        """What a small number of seconds counts from, if the prefix tells."""
        is_journal = self.stamp == _BRACKETED_SECONDS and self.writer == _JOURNAL
        return Form.MONOTONIC if is_journal or self.writer == _LOGCAT else None


UNIX_SECONDS = Prefix(stamp=_EPOCH)


def prefix_candidates(lines: pa.StringArray) -> list[Prefix]:
    """No prefix, then longer and longer ones that at least half of the lines have."""
    found = [Prefix()]
    for part, choices in (("label", _LABELS), ("stamp", _STAMPS), ("writer", _WRITERS)):
        if part == "writer" and not found[-1].stamp:
            break
        longer = [found[-1]._replace(**{part: choice}) for choice in choices]
        counts = [prefix.count(lines) for prefix in longer]
        if 2 * max(counts) >= max(len(lines), 1):
            found.append(longer[counts.index(max(counts))])
    return found


def choose_prefix(lines: pa.StringArray, start: str) -> Prefix:
    """The prefix that leaves most lines beginning with the pattern `start`.

    On a tie the shortest wins, as a log's own time can look like a prefix. If none helps, something
    unknown stands between prefix and line, and the longest wins.
    """
    found = prefix_candidates(lines)
    counts = [int(text.matches(prefix.strip(lines), f"^(?:{start})").sum()) for prefix in found]
    return found[counts.index(max(counts))] if max(counts) else found[-1]
