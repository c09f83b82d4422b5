"""Whose fault each wait in a collective was.

By default it is the fault of the member that came last. But that one may only have passed a delay on, so the
run is replayed twice. A wait is nobody's if most of it would be gone had all recordings begun together, and
it is a cause's if most of it would be gone with the causes mended.
"""

from collections.abc import Callable

import numpy as np
import pyarrow as pa

from tracemerge.timeline import arrays
from tracemerge.timeline.arrays import INT64_MAX, Ints, Mask
from tracemerge.timeline.coded import groups
from tracemerge.timeline.model import arguments
from tracemerge.timeline.model.facts import Fact

from ...relate.collectives import NOBODY
from ...select.stage import Selected, Verdict
from .excess import Spent, hung_members
from .stage import Replay
from .work import NONE


class Blame:
    """Its columns are by the row in `Members`, and concern the waits that are not the last member's fault."""

    def __init__(self, replay: Replay) -> None:
        self._replay, self._graph, self._related = replay, replay.graph, replay.selected.related
        members = self._members = self._related.members
        self.is_traced, self.wait = np.zeros(len(members.event), bool), members.wait.copy()
        self.rank, self.owner, self.step_slice_id = np.full((3, len(members.event)), NOBODY)
        """Where the delay arose."""
        is_early = self._is_mostly_gone(self._late_starts())
        self.is_traced[self._graph.met.member[is_early]] = True
        self.is_at_start = self.is_traced.copy()
        self._trace_causes(~is_early)
        self._trace_hangs()
        self._restore()

    def table(self) -> pa.Table:
        rows = np.flatnonzero(self.is_traced)
        known = {name: getattr(self, name)[rows] for name in ("rank", "owner", "step_slice_id")}
        columns = {name: arguments.only(values, values != NOBODY) for name, values in known.items()}
        plain = {
            "member": rows,
            "wait_ns": self.wait[rows],
            "is_at_start": self.is_at_start[rows].view(np.int8),
        }
        return pa.table({name: arrays.to_arrow(values) for name, values in plain.items()} | columns)

    def facts(self) -> Ints:
        """The value of `Fact.TRACED` for each member, or `NOBODY`."""
        members = self._members
        totals = np.bincount(members.collective, self.wait * self.is_traced).astype(np.int64)[
            members.collective
        ]
        of_waiters = np.where(self.is_traced, self.rank + 1, NOBODY)
        return np.where((members.caused != NOBODY) & (totals > 0), totals, of_waiters)

    def _is_mostly_gone(self, saved: Ints) -> Mask:
        """For each of `Graph.met`, in a replay that saves so much."""
        graph, met = self._graph, self._graph.met
        job, less = graph.job_of[graph.process], np.zeros(len(met.member), np.int64)
        for each in np.intersect1d(job[saved > 0], job[met.arrival]).tolist():
            gain, rows = graph.replay(each, saved * (job == each)), job[met.arrival] == each
            less[rows] = gain[met.arrival[rows]] - gain[graph.begins + met.work[rows]]
        wait = self._members.wait[met.member]
        return (2 * less > wait) & (wait > 0)

    def _late_starts(self) -> Ints:
        """For the first nodes of each process, how long after its job's first recording its own began."""
        graph, met = self._graph, self._graph.met
        starts = np.array(
            [source.span[0] if source.span else 0 for source in self._related.sources], np.int64
        )
        process = graph.work.process[met.work]
        began, earliest = np.zeros(len(graph.shift), np.int64), np.full(len(graph.shift), INT64_MAX)
        np.maximum.at(began, process, starts[self._members.source[met.member]])
        np.minimum.at(earliest, graph.job_of[process], began[process])
        late = (began - earliest[graph.job_of]).clip(min=0)
        return np.where(graph.before == NONE, late[graph.process], 0)

    def _trace_causes(self, is_open: Mask) -> None:
        graph, replay, steps = self._graph, self._replay, self._graph.work.steps
        saved = np.zeros(len(graph.time), np.int64)
        for cause in replay.causes:
            saved[cause.nodes] = cause.saved
        late = np.flatnonzero(self._is_mostly_gone(saved) & is_open)
        cells = np.append(replay.cells.of_node, NONE)[graph.origins(graph.met.arrival[late], saved)]
        for rows in groups(cells):
            own, cell = graph.met.member[late[rows]], cells[rows[0]]
            self.is_traced[own] = True
            # A slow transfer is no rank's fault.
            if cell == NONE or replay.cells.spent[cell] == Spent.TRANSFER:
                continue
            owner, step = replay.cells.owner[cell], replay.periods.spans.step[replay.cells.period[cell]]
            rank, self.owner[own] = self._related.tracks.all[owner].rank, replay.party(owner)
            self.rank[own] = NOBODY if rank is None else rank
            if step != NONE:
                self.step_slice_id[own] = self._related.first_ids[steps.source[step]] + steps.event[step]

    def _trace_hangs(self) -> None:
        """Several missing ranks take the members in turn."""
        hung = hung_members(self._graph)
        for rows in map(hung.take, groups(self._members.collective[hung])):
            self.step_slice_id[rows] = NOBODY
            self._give(rows, np.resize(self._members.missing[rows[0]], len(rows)))

    def _give(self, rows: Ints, ranks: Ints) -> None:
        of_rank = {self._related.tracks.all[owner].rank: owner for owner in self._replay.sources}
        self.is_traced[rows], self.rank[rows] = True, ranks
        self.owner[rows] = [of_rank.get(rank, NOBODY) for rank in ranks.tolist()]

    def _restore(self) -> None:
        """An output that lacks some members cannot be replayed, so it states what the whole replay found."""
        members, values = self._members, np.full(len(self.wait), NOBODY)
        lacking = np.delete(np.arange(len(values)), self._graph.met.member)
        for rows in map(lacking.take, groups(members.source[lacking])):
            events, stated = self._related.sources[members.source[rows[0]]].recording.stated_facts(
                Fact.TRACED
            )
            at, is_stated = arrays.find(events, members.event[rows])
            values[rows[is_stated]] = stated[at[is_stated]]
        is_last, is_stated = members.caused != NOBODY, values != NOBODY
        waiters, lasts = np.flatnonzero(is_stated & ~is_last), np.flatnonzero(is_stated & is_last)
        self._give(waiters, values[waiters] - 1)
        present = np.bincount(
            members.collective[waiters], self.wait[waiters], members.collective.max(initial=0) + 1
        )
        self.is_traced[lasts], self.wait[lasts] = True, values[lasts] - present[members.collective[lasts]]


def traced_facts(selected: Selected, replay: Callable[[], Replay]) -> Ints:
    """`Blame.facts`, if an output will lack some members of the collectives that it has."""
    members = selected.related.members
    is_kept = selected.verdict_of_ids(members.source, members.event) == Verdict.KEPT
    kept = members.collective[is_kept]
    lacks_members = (np.bincount(kept)[kept] < members.size[is_kept]).any()
    return Blame(replay()).facts() if lacks_members else np.empty(0, np.int64)
