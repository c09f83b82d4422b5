"""Cuts each process's time into periods that can be compared with those of its peers, or with each other.

A period is a step. A process without steps is cut at some of its collectives, and such a period is like those
of the other members only. A device's work lies in the period of its launch.
"""

from typing import NamedTuple

import numpy as np
from attrs import frozen

from tracemerge.timeline import Coded, SliceRole, arrays
from tracemerge.timeline.arrays import Ints, Mask
from tracemerge.timeline.coded import distinct
from tracemerge.timeline.model.step_names import SERVING
from tracemerge.timeline.store.batch_file import joined

from ...relate.intervals import Intervals
from .graph import Graph
from .work import NONE

_PERIODS_WITHOUT_STEPS = 16
_SENDS = ("send", "recv", "send_recv", "collective_permute")


class Spans(NamedTuple):
    process: Ints
    begin: Ints
    end: Ints
    stop: Ints
    """A step's period goes on to the next step, if nothing between them went unrecorded."""
    step: Ints
    """The row in `Work.steps`, or `NONE`."""
    label: Ints
    """Periods of one job with the same label are peers: the step's number, or a collective's less one."""

    def take(self, rows: Ints | Mask) -> "Spans":
        return Spans._make(column[rows] for column in self)


@frozen(eq=False)
class Periods:
    spans: Spans
    """By process and time."""
    of_work: Ints
    of_launch: Ints
    """The period of each piece of work, and of the host's time before each launch, or `NONE`."""
    is_whole: Mask
    peers: Ints
    repeats: Ints
    """Periods are alike if they have the same number here. Repeats are of one process, and may be `NONE`."""
    is_serving: Mask
    """Such steps differ by nature, and between them a server waits for requests."""


def find_periods(graph: Graph) -> Periods:
    work, slices = graph.work, graph.work.slices
    names = Coded.from_list(work.steps.name.tolist())
    serves = np.append(names.where(SERVING.fullmatch), False)
    is_send = np.zeros(len(work.members), bool)
    for operation in _SENDS:
        is_send |= work.related.members.operation == operation
    synchronising = graph.met.work[~is_send[graph.met.member]]

    # Work whose launch is unknown goes with the work before it on its stream.
    is_known = graph.launch != NONE
    known = arrays.latest(is_known | arrays.run_starts(slices.track))
    launched = np.where(is_known[known], graph.time[graph.launch[known]], slices.begin)
    spans = Spans._make(joined([_steps(graph, serves), _between(graph, launched, is_send)]))
    spans = spans.take(arrays.stable_order(spans.begin + graph.shift[spans.process]))
    shift, is_step = graph.shift[spans.process], spans.step != NONE

    def holding(times: Ints) -> Ints:
        latest = np.searchsorted(spans.begin + shift, times) - 1
        return np.where(times <= np.append(spans.stop + shift, 0)[latest], latest, NONE)

    of_work = holding(launched + graph.shift[work.process])
    # Work that was launched before the recording began is no step's.
    of_work[~is_known[known] & np.isin(slices.track, slices.track[work.call != NONE])] = NONE
    of_launch = holding(graph.time[: graph.begins] + graph.shift[graph.process[: graph.begins]])

    def count(rows: Ints | Mask) -> Ints:
        return np.bincount(of_work[rows] + 1, minlength=len(is_step) + 1)[1:]

    kernels, operations = (
        count(slices.role == SliceRole.COMPUTE),
        count(slices.role == SliceRole.COMMUNICATION),
    )
    is_serving, is_vague = serves[spans.step], count(graph.on_device & (work.call == NONE)) > kernels // 2
    # Ranks that only meet in collectives run one program. The stages of a pipeline need not, so
    # those are peers only if they run as many kernels.
    is_one_program = (operations > 0) & (count(synchronising) == operations) & ~is_vague
    job = graph.job_of[spans.process]
    peers = distinct(job, spans.label, np.where(is_one_program, -operations, kernels))[1]
    name = np.where(is_serving, np.append(names.indices, 0)[spans.step], NONE)
    repeats = distinct(spans.process, name, operations, np.where(is_serving | is_vague, kernels, NONE))[1]

    is_first = arrays.run_starts(spans.process)
    is_last = np.roll(is_first, -1)
    # After its last work, a process may be stopping its profiler.
    last_work = np.full(len(graph.shift), NONE)
    np.maximum.at(last_work, work.process, graph.launch)
    ending = graph.step_ends[spans.step[is_last & is_step & (last_work[spans.process] != NONE)]]
    of_launch[ending[ending > last_work[graph.process[ending]]]] = NONE
    is_whole = ~((is_first | is_last) & is_step & np.isin(spans.process, work.cut)) & ~has_loss(
        graph, spans.process, spans.begin, spans.stop
    )
    return Periods(spans, of_work, of_launch, is_whole, peers, np.where(is_step, repeats, NONE), is_serving)


def _steps(graph: Graph, serves: Mask) -> Spans:
    steps, work = graph.work.steps, graph.work
    process, rows = work.process_of[steps.root], np.arange(len(steps.root))
    goes_on = np.roll(~arrays.run_starts(process, steps.source, steps.number - rows), -1)
    goes_on &= ~serves[:-1] & ~np.isin(steps.source, list(work.related.lacks))
    stop = np.where(goes_on, np.roll(steps.begin, -1), steps.end)
    return Spans(process, steps.begin, steps.end, stop, rows, steps.number)


def _between(graph: Graph, launched: Ints, is_send: Mask) -> Spans:
    """For processes without steps. All members of a collective are cut at it, or none of them."""
    work, met = graph.work, graph.met
    process = work.process[met.work]
    rows = np.flatnonzero(~is_send[met.member] & ~np.isin(process, work.process_of[work.steps.root]))
    # A process's first collective may only wait for the other recordings to begin.
    first_met = np.full(len(graph.shift), len(process))
    np.minimum.at(first_met, process, met.collective)
    rows = rows[~np.isin(met.collective[rows], first_met)]
    process, collective, time = process[rows], met.collective[rows], launched[met.work[rows]]
    began = work.slices.begin[met.work[rows]][arrays.latest(arrays.run_starts(collective))]
    job, first, last = graph.job_of[process], began.max(initial=0) + 0 * graph.shift, 0 * graph.shift
    np.minimum.at(first, job, began)
    np.maximum.at(last, job, began)
    part = (began - first[job]) // ((last - first)[job] // _PERIODS_WITHOUT_STEPS + 1)
    order = np.lexsort((collective, time, process))
    # A graph's collectives have one launch, which ends a period.
    order = order[arrays.run_starts(process[order], time[order])]
    is_end = np.roll(arrays.run_starts(process[order]), -1)
    cuts = order[arrays.run_starts(process[order], part[order]) | is_end]
    follows = process[cuts[1:]] == process[cuts[:-1]]
    opening, closing = cuts[:-1][follows], cuts[1:][follows]
    label = -1 - distinct(collective[opening], collective[closing])[1].astype(np.int64)
    end = time[closing]
    return Spans(process[closing], time[opening], end, end, np.full(len(end), NONE), label)


def has_loss(graph: Graph, process: Ints, begin: Ints, stop: Ints) -> Mask:
    """The time of lost records would pass for the host's."""
    work, found = graph.work, np.zeros(len(begin), bool)
    sources = work.source_of(work.losses.id)
    for source in np.unique(sources).tolist():
        losses = work.losses.take(sources == source)
        is_own = np.isin(process, work.process_of[work.related.sources[source].shown_tracks])
        found |= is_own & Intervals.covering(losses.begin, losses.end + 1).overlap(begin, stop)
    return found
