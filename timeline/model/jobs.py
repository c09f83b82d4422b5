"""Jobs that a host sent to a device, and commands that the device ran, with no key to pair them by.

Each context of the device runs its jobs in order. `clocksync` finds which job each command was.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ..arrays import Floats, Ints
from .clocks import Clock
from .tracks import Track

NO_JOB = -1


class JobWindows(NamedTuple):
    """The nanoseconds within which each job's command ran, by context and then in order.

    What is not known is infinite. `opens` and `closes` end with a row of that kind, for `NO_JOB`.
    """

    clock: Clock
    """The host's. It counts nanoseconds."""
    opens: Floats
    closes: Floats
    origin: int
    """`opens` and `closes` count from this."""
    first: Ints
    stop: Ints
    """The rows of each row's context."""
    events: Ints
    """The job's slice, or `NO_JOB`."""
    pids: Ints
    """The process that sent the job, or 0."""
    is_complete: bool
    """Every command of the trace has its job here."""

    def neighbours(self, rows: Ints, steps: Ints) -> Ints:
        """The jobs that many later in the same context."""
        found = rows + steps
        return np.where((found >= self.first[rows]) & (found < self.stop[rows]), found, NO_JOB)


class Commands(NamedTuple):
    """Consecutive commands of one context, with none missing between them. Times are the device's ticks."""

    begin: Ints
    end: Ints
    events: Ints
    tracks: Sequence[Track]
    """The context's own track, and then those below it."""


class CommandClock(NamedTuple):
    """All commands that one clock of the device timed."""

    clock: Clock
    series: Sequence[Commands]
    ticks: Ints
    seen_at: Ints
    """Each of `ticks` had passed by this time of the host, whatever the pairing."""


class JobEvidence(NamedTuple):
    windows: JobWindows
    clocks: Sequence[CommandClock]
