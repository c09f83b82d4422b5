"""Gives further hosts a `machine_id`, which keeps their pids and CPUs apart.

That is done only when a Perfetto trace is among the inputs, since its kernel events cannot be renumbered.
Otherwise all hosts share a machine, because Perfetto draws no arrow from one machine to another.
"""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from tracemerge.timeline import Timeline, arrays
from tracemerge.timeline.arrays import Ints
from tracemerge.timeline.model import events
from tracemerge.timeline.wire.perfetto_schema import FORMAT


class CrossingArrows:
    """Counts the arrows from one machine to another."""

    def __init__(self) -> None:
        self.count = 0
        self._halves: Ints = np.empty((0, 2), np.int64)
        """The id and the machine of each end whose other end was not seen."""

    def add(self, batch: pa.RecordBatch, machines: Ints) -> None:
        for name in ("arrows_out", "arrows_in"):
            offsets, arrows = arrays.list_parts(batch[name])
            self._match(np.stack([arrays.to_numpy(arrows), np.repeat(machines, np.diff(offsets))], axis=1))

    def join(self, other: "CrossingArrows") -> None:
        self.count += other.count
        self._match(other._halves)

    def _match(self, ends: Ints) -> None:
        known = np.concatenate([self._halves, ends])
        known = known[np.argsort(known[:, 0])]
        firsts = np.flatnonzero(known[:-1, 0] == known[1:, 0])
        self.count += int(np.count_nonzero(known[firsts, 1] != known[firsts + 1, 1]))
        self._halves = np.delete(known, np.concatenate([firsts, firsts + 1]), axis=0)


class Machines:
    """A machine's id is its host's position in the timeline's list."""

    def __init__(self, timeline: Timeline) -> None:
        has_traces = any(
            source.carried_format == FORMAT and source.has_own_pids for source in timeline.sources
        )
        self.hosts = list(timeline.hosts) if has_traces and len(timeline.hosts) > 1 else [""]
        ids = {host: machine for machine, host in enumerate(self.hosts)}
        self.of_track: Ints = np.array([ids.get(track.host, 0) for track in timeline.tracks], np.int64)

    def __len__(self) -> int:
        return len(self.hosts)

    def split(self, batch: pa.RecordBatch, crossing: CrossingArrows) -> Iterator[tuple[int, pa.RecordBatch]]:
        if len(self) == 1:
            yield 0, batch
            return
        machines = self.of_track[events.column(batch, "track")]
        crossing.add(batch, machines)
        for machine in np.unique(machines).tolist():
            yield machine, events.take(batch, np.flatnonzero(machines == machine))
