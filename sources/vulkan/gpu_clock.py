"""Finds the clock that dispatches are really timed by.

The layer reads MONOTONIC and labels it BOOTTIME. The two differ by all the time that the machine has spent
suspended. A later version may mend that, so the label is overruled only where cause and effect demand it.
"""

from collections.abc import Sequence

import numpy as np

from tracemerge.timeline import MONOTONIC, Clock, Recorder, arrays
from tracemerge.timeline.arrays import INT64_MIN, Ints
from tracemerge.timeline.wire.perfetto_schema import HOST_CLOCKS, ClockId
from tracemerge.timeline.wording import format_duration

from ..perfetto.clocks import Clocks
from .queues import Queue
from .records import Table

# Less than this is no suspend, but the error of a snapshot or of the layer's calibration.
_SLACK_NS = 10**6


def true_clock(queues: Sequence[Queue], recordings: Table, clocks: Clocks, out: Recorder) -> Clock:
    """`recordings` are the calls of vkCmdDispatch."""
    labelled = clocks.main if clocks.primary == ClockId.BOOTTIME else HOST_CLOCKS[ClockId.BOOTTIME]
    if not queues or not (clocks.relates(0, ClockId.MONOTONIC) and clocks.relates(0, ClockId.BOOTTIME)):
        return labelled
    ticks = np.concatenate([queue.dispatches["time"] for queue in queues])
    as_labelled, as_read = (
        clocks.convert(0, clock, ticks)[1] for clock in (ClockId.BOOTTIME, ClockId.MONOTONIC)
    )
    suspended = int((as_read - as_labelled).max(initial=0))
    if suspended < _SLACK_NS:
        return labelled
    earliest = np.concatenate([_earliest(queue, recordings) for queue in queues])
    latest = np.concatenate([queue.report_times() for queue in queues])
    wrong_as_labelled, wrong_as_read = (
        np.count_nonzero((times + _SLACK_NS // 2 < earliest) | (times - _SLACK_NS // 2 > latest))
        for times in (as_labelled, as_read)
    )
    length = format_duration(suspended)
    if wrong_as_read < wrong_as_labelled:
        out.warn(
            f"moved {len(ticks):,} dispatches {length} later: the layer timed them by MONOTONIC"
            " and labelled that BOOTTIME, which is ahead by the time that the machine was suspended"
        )
        return MONOTONIC
    if wrong_as_read == wrong_as_labelled:
        out.warn(f"dispatches may be shown {length} early, after a suspend; no call in the trace can tell")
    return labelled


def _earliest(queue: Queue, recordings: Table) -> Ints:
    """No dispatch begins before it was recorded, or before it was submitted."""
    earliest = np.full(len(queue.dispatches), INT64_MIN)
    own = recordings[np.isin(recordings["pid"], queue.dispatches["pid"][:1])]
    own = own[np.argsort(own["number"], kind="stable")]
    at, found = arrays.find(own["number"], queue.dispatches["number"])
    earliest[found] = own["time"][at[found]]
    at, found = queue.submit_of_each_dispatch()
    earliest[found] = queue.submits["time"][at[found]]
    return earliest
