"""Local times in a named zone, as UTC.

When summer time ends, an hour comes twice, and a time in it has two meanings. Only the order of the rows can
tell which: a step back within that hour parts the first pass from the second. Without such a step, the rows
belong to the pass that a row just outside the hour adjoins. Where the order does not tell, the row is marked
as unclear: a table skips it, and a log draws it with a warning.
"""

from datetime import datetime, timedelta, tzinfo

import numpy as np

from tracemerge.timeline import Coded, arrays
from tracemerge.timeline.arrays import Ints, Mask

UNCLEAR = "local time that summer time repeats or leaves out; give `timezone` as an offset"

GUESSED = (
    "the order of the lines does not tell what some local times mean where summer time begins or ends,"
    " so they may be an hour off; give `timezone` as an offset"
)
"""For a log, whose lines are worth drawing even so."""

_SECOND = 10**9
_QUARTER_HOUR = 900 * _SECOND  # zones change their offset only at these
_OUT_OF_ORDER = 60 * _SECOND  # a row may be this much older than the one before for other reasons
_ADJOINING = 1800 * _SECOND
_NEARLY_AN_HOUR = 3600 * _SECOND - _OUT_OF_ORDER
_EPOCH = datetime(1970, 1, 1)
_UNKNOWN, _FIRST, _SECOND_PASS = -1, 0, 1


def meanings(local: Ints, zone: tzinfo) -> tuple[Ints, Ints]:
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
        first, second = meanings(times, self._zone)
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
