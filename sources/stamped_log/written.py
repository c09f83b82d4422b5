"""Stamps as columns of numbers, before anything is assumed of what they leave out."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tracemerge.timeline import Coded, arrays
from tracemerge.timeline.arrays import Ints, Mask
from tracemerge.timeline.model.clocks import DATES

from ..common.lines import text
from . import days, grammar

SECOND = 10**9
_TORCH_DAY = r"^[VDIWEFC]\d{3,4}$"


class Written(NamedTuple):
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
        parts = text.Captures(_as_dates(stamps), grammar.CALENDAR_PARTS)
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
        is_possible = parts.found & (hour < 24) & (minute < 60) & (second <= 60) & day.where(days.readings)
        seconds = (hour * 60 + minute) * 60 + np.minimum(second, 59)
        return cls(
            day, seconds, nanosecond, unit, Coded.from_arrow(parts.text("zone")), is_possible, is_false
        )

    def take(self, rows: Mask) -> "Written":
        return Written._make(each.take(rows) if isinstance(each, Coded) else each[rows] for each in self)


def _as_dates(stamps: pa.StringArray) -> pa.StringArray:
    """Unix times become dates in UTC, and are then like any other."""
    rows = np.flatnonzero(text.matches(stamps, grammar.UNIX_PARTS))
    if not len(rows):
        return stamps
    unix = text.Captures(text.pick(stamps, rows), grammar.UNIX_PARTS)
    seconds = unix.integers("seconds")
    dates = arrays.to_arrow(seconds).cast(pa.timestamp("s")).cast(pa.string())
    ends = Coded(["", "."], (text.lengths(unix.text("fraction")) > 0).astype(np.int32))
    zones = Coded(["Z"], np.zeros(len(rows), np.int32))
    dates = text.joined(dates, text.expanded(ends), unix.text("fraction"), text.expanded(zones))
    is_no_date = (seconds < DATES.start // SECOND) | (seconds >= DATES.stop // SECOND)
    return arrays.substituted(stamps, rows, text.blanked(dates, is_no_date))
