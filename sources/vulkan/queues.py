"""Which submit each dispatch came from.

Each tracked queue has a worker thread. It waits until the queue's semaphore reaches k, which the k-th submit
signals, and then writes that submit's dispatches with their past times. So the last wait before a dispatch,
in the file, names its submit. Their times do not: several submits may be in flight.
"""

import numpy as np
from attrs import frozen

from tracemerge.timeline import Track
from tracemerge.timeline.arrays import INT64_MAX, Ints, Mask

from .records import Table


@frozen(eq=False)
class Queue:
    track: Track
    title: str
    dispatches: Table
    waits: Table
    reports: Table
    """The slices in which the worker wrote dispatches."""
    submits: Table
    """In time order."""
    last_heard: int
    """When the worker last did anything."""

    def miscount(self) -> str | None:
        """Why the k-th submit in the trace may not be the queue's k-th."""
        waited_for = int(self.waits["number"].max(initial=0))
        # A recording that stops mid-run may end with submits that the worker never heard of.
        heard_of = np.count_nonzero(self.submits["time"] <= self.last_heard)
        if heard_of == waited_for:
            return None
        return f"the trace holds {heard_of:,} submits where the layer counted {waited_for:,}"

    def submit_of_each_dispatch(self) -> tuple[Ints, Mask]:
        """Its position in `submits`, and whether that is known."""
        counts, _ = self._last_before(self.waits, "number")
        return counts - 1, (counts >= 1) & (counts <= len(self.submits)) & (self.miscount() is None)

    def report_times(self) -> Ints:
        """For each dispatch, a moment by which it was over."""
        times, found = self._last_before(self.reports, "time")
        return np.where(found, times, INT64_MAX)

    def _last_before(self, records: Table, name: str) -> tuple[Ints, Mask]:
        following = np.searchsorted(records["position"], self.dispatches["position"])
        return np.concatenate([[0], records[name]])[following], following > 0
