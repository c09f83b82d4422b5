"""Times the lines of a stream that have no stamp, by the HIP runtime's lines around them."""

import numpy as np
from attrs import evolve

from . import text
from .batch import UNKNOWN, Lines, Timing

BEFORE, AFTER = "hip_before", "hip_after"
_MAX_WAITING_LINES = 2**16
_MAX_WAITING_BYTES = 2**23


class Neighbours:
    """Gives each line the times of the HIP lines `BEFORE` and `AFTER` it, once both are known."""

    def __init__(self) -> None:
        self._latest = UNKNOWN
        self.waiting = Lines.none()

    def around(self, others: Lines, hip: Lines) -> Lines:
        # Threads print out of order, and a line comes after every time that was printed before it.
        times = np.maximum.accumulate(np.append(self._latest, hip.time))
        self._latest = int(times[-1])
        following = np.append(times[1:], UNKNOWN)
        place = np.searchsorted(hip.number, others.number)
        earlier = self.waiting.having(**{AFTER: np.full(len(self.waiting), following[0])})
        lines = earlier + others.having(**{BEFORE: times[place], AFTER: following[place]})
        waits = lines.column(AFTER) == UNKNOWN
        if waits.sum() > _MAX_WAITING_LINES or text.lengths(lines.text)[waits].sum() > _MAX_WAITING_BYTES:
            waits[:] = False
        self.waiting = lines[waits]
        return lines[~waits]


def at_the_line_before(lines: Lines, first_time: int) -> Lines:
    """The lines on HIP's clock. Those before its first line are drawn at that one."""
    earliest = lines.column(BEFORE)
    if (is_seen := lines.timing == Timing.OBSERVED).any():
        lines = lines.having(seen_ns=np.where(is_seen, lines.time, UNKNOWN))
    time = np.where(earliest == UNKNOWN, first_time, earliest)
    lines = evolve(lines, time=time, timing=np.full(len(lines), Timing.BOUNDED))
    return lines.having(not_before_ns=earliest, not_after_ns=lines.column(AFTER))
