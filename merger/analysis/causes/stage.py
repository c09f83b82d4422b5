"""Finds the causes of a run, and whose fault each wait was."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np
import pyarrow as pa

from tracemerge.timeline import Coded, SliceRole, arrays
from tracemerge.timeline.arrays import INT64_MAX, Ints, Mask
from tracemerge.timeline.coded import groups
from tracemerge.timeline.merged import TrackKind
from tracemerge.timeline.model.origins import Lacks
from tracemerge.timeline.wording import format_duration, some

from ...relate.intervals import Intervals
from ...select.selection import is_among
from ...select.stage import Selected
from ...workers.pool import Workers
from .excess import find_cells, hung_members
from .graph import Graph
from .naming import Names, Occurrence
from .periods import find_periods
from .suspects import Cause, CauseKind, Suspects
from .work import MOST_WORK, NONE, read_work

_NUMBER, _TEXT = pa.int64(), pa.string()
SCHEMA = pa.schema(
    {
        "rank": _NUMBER,
        "input": _TEXT,
        "track": _TEXT,
        "name": _TEXT,
        "kind": _TEXT,
        "steps": pa.list_(_NUMBER),
        **dict.fromkeys(("lost_ns", "took_ns", "typical_ns", "ts", "dur_ns"), _NUMBER),
        "log": _TEXT,
    }
)


class Replay:
    """The whole run is replayed whatever is selected, since a missing rank or kernel would look like a stall.

    A selection only chooses the steps whose causes are wanted.
    """

    def __init__(self, selected: Selected, workers: Workers) -> None:
        self.selected, self._related = selected, selected.related
        self.graph = graph = Graph(read_work(selected, workers))
        self.periods = find_periods(graph)
        self.cells, self.names = find_cells(graph, self.periods), Names(graph)
        self._is_chosen = self._chosen_periods()
        self._took = self._time_by_job()
        self.causes = sorted([*self._hangs(), *self._delays()], key=lambda cause: -cause.lost)

    @property
    def took(self) -> int | None:
        """How long the steps took that were judged. None if nothing could be."""
        is_judged = self.cells.is_compared & self._is_chosen[self.cells.period]
        jobs = np.unique(self.graph.job_of[self.periods.spans.process[self.cells.period[is_judged]]])
        longest = max((self._took[job][0] for job in jobs.tolist()), default=0)
        return max(longest, sum(cause.lost for cause in self.causes)) or None

    def is_chosen(self, begin: Ints, end: Ints) -> Mask:
        """The spans that reach into the time that the selection chose, for any rank."""
        (first, last), by_rank = self.selected.window, self.selected.chosen_times.values()
        is_chosen = (end > first) & (begin <= last)
        for times in zip(*by_rank, strict=True):
            is_chosen &= Intervals.union(times).overlap(begin, end)
        return is_chosen

    def _chosen_periods(self) -> Mask:
        spans, steps = self.periods.spans, self.selected.selection.step
        is_chosen: Mask = self.periods.is_whole & self.is_chosen(spans.begin, spans.end)
        if steps:
            is_chosen &= Coded.from_integers(spans.label).where(lambda number: is_among(number, steps))
        return is_chosen

    @cached_property
    def period_times(self) -> tuple[Ints, Ints]:
        """The begin and stop of each period, from when the one before was done until all its own work is.

        A device may finish a step long after its host has left it.
        """
        spans, graph, of_work = self.periods.spans, self.graph, self.periods.of_work
        slices, process = graph.work.slices, graph.work.process
        done = np.append(spans.stop, 0)
        np.maximum.at(done, of_work[graph.on_device], slices.end[graph.on_device])
        shift = graph.shift[spans.process]
        stop = np.maximum.accumulate(done[:-1] + shift)
        # At first, a device may still be busy with what was launched before.
        first, backlog = np.full(len(graph.shift), INT64_MAX), np.zeros(len(graph.shift), np.int64)
        np.minimum.at(first, process[of_work != NONE], slices.begin[of_work != NONE])
        is_earlier = (slices.end <= first[process]) & (first[process] < INT64_MAX) & graph.on_device
        np.maximum.at(backlog, process[is_earlier], slices.end[is_earlier])
        # Without steps, the time begins once the recordings have met.
        met = np.full(len(graph.shift), self._related.span[1])
        np.minimum.at(met, graph.work.process[graph.met.work], graph.work.slices.end[graph.met.work])
        begin = np.maximum(
            spans.begin, np.where(spans.step == NONE, met[spans.process], backlog[spans.process])
        )
        begin = np.maximum(begin + shift, np.append(0, stop)[:-1])
        return np.minimum(begin, stop) - shift, stop - shift

    def _time_by_job(self) -> dict[int, tuple[int, int]]:
        """The time and the number of the chosen periods, in the median process of each job."""
        spans, graph, (begin, stop) = self.periods.spans, self.graph, self.period_times
        time = np.bincount(spans.process, (stop - begin) * self._is_chosen, len(graph.shift))
        count = np.bincount(spans.process, self._is_chosen, len(graph.shift))
        processes = np.flatnonzero(count)
        processes = processes[arrays.stable_order(time[processes])]
        medians = (processes[rows[len(rows) // 2]] for rows in groups(graph.job_of[processes]))
        return {int(graph.job_of[each]): (int(time[each]), int(count[each])) for each in medians}

    def _delays(self) -> Iterator[Cause]:
        cells, suspects = self.cells, Suspects(self.graph, self.periods, self.cells, self.names)
        is_chosen = (cells.excess > 0) & self._is_chosen[cells.period]
        chosen = np.flatnonzero(is_chosen & ~self._may_be_waiting)
        jobs = self.graph.job_of[self.periods.spans.process[cells.period[chosen]]]
        for rows in groups(jobs):
            job = int(jobs[rows[0]])
            yield from suspects.causes(job, chosen[rows], *self._took[job])

    @cached_property
    def _may_be_waiting(self) -> Mask:
        """The cells in which what looks like a slow transfer may be a wait for a rank that has no file."""
        met = self.graph.met
        ends = self.graph.ends + met.work[self._related.members.unrecorded[met.member] > 0]
        return np.bincount(self.cells.of_node[ends] + 1, minlength=len(self.cells.excess) + 1)[1:] > 0

    def _hangs(self) -> Iterator[Cause]:
        """A rank that never came cost the time from the last arrival until the first member gave up."""
        work, members, hung = self.graph.work, self._related.members, hung_members(self.graph)
        waits: dict[int, list[Ints]] = {}
        for rows in map(hung.take, groups(members.collective[hung])):
            if self.selected.verdict_of_ids(members.source[rows], members.event[rows]).any():
                for rank in members.missing[rows[0]]:
                    waits.setdefault(rank, []).append(work.members[rows])
        for rank, collectives in waits.items():
            own = work.slices.take(rows := np.concatenate(collectives))
            worst, times = (own.end - own.begin).argmax(), Intervals.covering(own.begin, own.end)
            sharing = len(members.missing[hung[work.members[hung] == rows[worst]][0]])
            steps = np.append(self.periods.spans.step, NONE)[self.periods.of_work[rows]]
            yield Cause(
                CauseKind.NEVER_ENTERED,
                self.names.of_slices(own.id[[worst]]).to_list()[0],
                self._track_of(rank),
                rank,
                np.unique(work.steps.number[steps[steps != NONE]]).tolist(),
                int((times.stops - times.starts).sum()) // sharing,
                int(own.end[worst] - own.begin[worst]),
                None,
                Occurrence(int(own.begin[worst]), int(own.end[worst]), int(own.id[worst])),
                int(work.process[rows[worst]]),
                rows[:0],
                rows[:0],
                is_hidden=sharing > 1,
            )

    def _track_of(self, rank: int) -> int | None:
        """The process of a rank that has work."""
        return next((at for at in self.sources if self._related.tracks.all[at].rank == rank), None)

    @cached_property
    def sources(self) -> dict[int, int]:
        """Of the inputs that saw each process and device, the one that has its work, or else its steps."""
        work, roots = self.graph.work, self._related.tracks.roots
        rows = np.flatnonzero(arrays.run_starts(work.slices.track, work.process))
        working = work.source_of(work.slices.id[rows])
        owners = np.concatenate(
            [work.process_of[work.steps.root], work.process[rows], roots[work.slices.track[rows]]]
        )
        return dict(
            zip(owners.tolist(), np.concatenate([work.steps.source, working, working]).tolist(), strict=True)
        )

    def party(self, owner: int) -> int:
        """A process goes by the device on which its collectives ran, if that is one."""
        met = self.graph.met
        devices = np.unique(
            self._related.members.owner[met.member[self.graph.work.process[met.work] == owner]]
        )
        return int(devices[0]) if len(devices) == 1 else owner

    def title(self, owner: int) -> str:
        track = self._related.tracks.all[self.party(owner)]
        pid = track.number if track.kind is TrackKind.PROCESS else ""
        return arrays.valid_text(f"{track.name} {pid}".strip())

    def table(self) -> pa.Table:
        """The causes as docs/summary.md describes them."""
        rows = []
        for cause in self.causes:
            source = None if cause.owner is None else self.sources[cause.owner]
            label = None if source is None else arrays.valid_text(self._related.sources[source].label)
            is_hang = cause.kind is CauseKind.NEVER_ENTERED
            speaker = cause.owner if is_hang else cause.process
            log = None if speaker is None else self.names.log(speaker, cause.worst)
            track = None if cause.owner is None else self.title(cause.owner)
            what = cause.rank, label, track, cause.name, cause.kind.value, cause.steps
            times = cause.lost, cause.took, cause.typical, cause.worst.begin, cause.worst.length
            rows.append(dict(zip(SCHEMA.names, (*what, *times, log), strict=True)))
        return pa.Table.from_pylist(rows, SCHEMA)

    def notes(self) -> Iterator[str]:
        """What could not be judged."""
        related, work, took = self._related, self.graph.work, self.took
        thinned = [related.sources[at].label for at, lacks in related.lacks.items() if lacks is Lacks.EVENTS]
        if thinned:
            yield f"an earlier merge left events of {some(thinned, 2)} out, so no cause was looked for there"
        elif took is None and len(self.graph.met.work) + len(work.steps.root) and not len(work.cut):
            yield "no cause was looked for: that needs three steps (see --step-name), or ranks to compare"
        elif took is None and len(work.cut):
            yield "no cause was looked for: the chosen time holds too few whole steps"
        if work.last_read is not None:
            yield (
                f"causes were looked for in the first {MOST_WORK:,} kernels and copies, up to"
                f" {format_duration(work.last_read - related.span[0])}; choose later ones with --from"
            )
        if took is None:
            return
        is_unmatched = work.slices.role == SliceRole.COMMUNICATION
        is_unmatched[self.graph.met.work] = False
        path = np.concatenate(list(self.graph.critical_paths.values())) - self.graph.ends
        path = path[(path >= 0) & (path < len(is_unmatched))]
        unexplained = Intervals.covering(*(times[path[is_unmatched[path]]] for times in work.slices[2:4]))
        if (time := int((unexplained.stops - unexplained.starts).sum())) > took / 20:
            yield (
                f"{format_duration(time)} of the critical path is communication whose partners are not known,"
                " so a cause may hide behind it"
            )
        if self.cells.excess[self._may_be_waiting].any():
            yield "some collectives took longer than usual, perhaps to wait for a rank that was not recorded"
        if (warm_up := self.cells.warm_up) > took / 20:
            yield f"the first step took {format_duration(warm_up)} longer, which counts as warm-up"
        if any(cause.is_hidden for cause in self.causes):
            yield "some causes hide each other, so their time is gained only if all of those are mended"
