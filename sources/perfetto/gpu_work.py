"""What render stages mean together: which of them are work, and what launched them or waited for them.

A graphics driver shows the same time at several levels: a command buffer holds render passes, those hold
jobs, and a job holds its loads and stores. Work must count once. So the jobs count, and a pass or a command
buffer only if the driver shows no work inside it.

Ids are counted by each process, queue or context, and some drivers write one id throughout. Perfetto links
all that have the same id. Here an arrow needs an id that names exactly one event.
"""

import re
from collections.abc import Callable
from enum import IntEnum
from operator import itemgetter
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from tracemerge.timeline import Clock, Coded, Kind, Recorder, SliceRole, arrays
from tracemerge.timeline.arrays import Ints, Mask
from tracemerge.timeline.coded import distinct
from tracemerge.timeline.model.events import column
from tracemerge.timeline.wording import plural

from ..gpu import Correlation, GpuActivity, Recorded
from ..gpu.collectives import kind_number
from ..gpu.recorded import integer_argument
from .events import Events
from .tracks import Tracks


class Level(IntEnum):
    JOB = 0
    COPY = 1
    PASS = 2
    COMMAND_BUFFER = 3
    WAIT = 4
    LABEL = 5


# The first pattern that matches all of "queue/stage" counts. Mesa's Intel driver has a queue for each level,
# and the labels on it are named by the program.
_LEVELS = (
    (Level.LABEL, r".*(?:annotations|-\d+-queue|-\d+-frame)/.*|.*/(?:annotation|frame|eventrecord|hostnode)"),
    (Level.COMMAND_BUFFER, r".*/(?:(?:secondary )?(?:command|cmd)[ _-]?buffer|batch)"),
    (Level.LABEL, r".*-\d+-cmd-buffer/.*"),
    (Level.PASS, r".*/(?:render[ _-]?pass|surface)"),
    (Level.WAIT, r".*-\d+-stall/.*|.*/(?:[\w ]*[ _])?(?:stall|barrier|wait)"),
    (Level.COPY, r".*/(?:mem(?:ory)?[ _]?(?:cpy|copy|set|transfer)|blit|copy)\b.*"),
)
_ROLES = np.array([SliceRole.ANNOTATION] * len(Level))
_ROLES[[Level.JOB, Level.COPY, Level.WAIT]] = SliceRole.COMPUTE, SliceRole.COPY, SliceRole.WAIT
_PYTORCH_ROLES = {"cpu_op": SliceRole.OPERATOR, "python_function": SliceRole.FRAME}
_API_CALL = re.compile(r"(?:cuda|cu|hip)[A-Z]\w*$")
_NONE = -1


def level_of(queue: str, stage: str) -> Level:
    both = f"{queue[-100:]}/{stage[:100]}".lower()
    return next((level for level, pattern in _LEVELS if re.fullmatch(pattern, both)), Level.JOB)


class Stages(NamedTuple):
    events: Recorded
    level: Ints
    is_named: Mask
    """It has a name of its own, as a kernel does."""
    machine: Ints
    writer: Ints
    """The pid that the tracing service saw, or 0."""
    pid: Ints
    """The pid of its context, or 0."""
    context: Ints
    event_id: Ints
    submission: Ints


class _Part(NamedTuple):
    """A stage or a submit, in the table of submissions."""

    submission: Ints
    event: Ints
    machine: Ints
    process: Ints
    context: Ints
    level: Ints
    track: Ints
    kind: Ints
    """A number for its name, or `_NONE` if the name is its own."""
    begin: Ints
    end: Ints


class _Use(IntEnum):
    """What an event has to do with the stage of an id."""

    IS = 0
    LAUNCHES = 1
    WAITS_ON_DEVICE = 2
    WAITS_ON_HOST = 3


class GpuWork:
    def __init__(self, out: Recorder, clock: Clock, tracks: Tracks) -> None:
        self._out, self._clock, self._tracks = out, clock, tracks
        self._activity = GpuActivity(out, clock)
        self._parts = out.spill()
        self._uses = out.spill()  # columns: event id, event, machine, writer, use
        self._on_host = out.spill()  # columns: event, spot, begin, correlation id
        self._has_stages = self._calls_are_correlated = self._stages_are_correlated = False
        self._ids_are_used, self._unsure = False, 0

    def read_host(self, events: Events, ids: Ints) -> None:
        """Keeps the track events that matter if the trace turns out to have stages."""
        raw, is_call = events.raw, np.zeros(len(ids), bool)
        for use, (rows, event_ids) in ((_Use.LAUNCHES, raw.launched), (_Use.WAITS_ON_HOST, raw.awaited)):
            writers = events.chunk.packets.writer[raw.packet[rows]]
            self._add_uses(event_ids, ids[rows], events.machine[rows], writers, use)
            is_call[rows] |= use == _Use.LAUNCHES
        starts = (ids >= 0) & (events.kind != Kind.END) & (events.kind != Kind.COUNTER)
        for category, role in _PYTORCH_ROLES.items():
            self._out.role(ids[starts & events.category.among((category,))], role)
        is_call |= events.name.where(_API_CALL.match)
        is_kept = is_call | events.name.where(GpuActivity.is_step_or_collective)
        if len(rows := np.flatnonzero(starts & is_kept & (events.clock == 0))):
            correlation, is_known = integer_argument(events.args.take(arrays.to_arrow(rows)), "correlation")
            self._calls_are_correlated |= bool(is_known.any())
            known = np.where(is_known, correlation, _NONE)
            self._on_host.add(ids[rows], events.spot[rows], events.time[rows], known)

    def add_stages(self, stages: Stages, args: pa.ListArray, clock: Clock) -> None:
        events, level = stages.events, stages.level
        # PyTorch also gives both ends CUPTI's id, which reaches the kernels deep in a graph and the syncs.
        ids, is_known = integer_argument(args, "correlation")
        if not self._has_stages:
            self._stages_are_correlated = self._calls_are_correlated and bool(is_known.any())
        self._has_stages = True
        correlation = Correlation(ids, is_known & (ids > 0) & self._stages_are_correlated)
        is_kernel = (level == Level.JOB) & stages.is_named
        add_kernels = self._activity.kernels if clock == self._clock else self._activity.unmatched_kernels
        add_kernels(events.take(is_kernel), correlation.take(is_kernel))
        self._activity.work(events.take(~is_kernel), correlation.take(~is_kernel), _ROLES[level[~is_kernel]])
        self._add_uses(stages.event_id, events.ids, stages.machine, stages.writer, _Use.IS)
        tracks, kinds = events.track.map(self._out.declare), events.name.map(kind_number)
        parts = _Part(
            stages.submission,
            events.ids,
            stages.machine,
            np.where(stages.writer, stages.writer, stages.pid),
            stages.context,
            level,
            np.array(tracks.values, np.int64)[tracks.indices],
            np.where(stages.is_named, _NONE, np.array(kinds.values, np.int64)[kinds.indices]),
            events.begin,
            events.end,
        )
        is_needed = (level != Level.LABEL) & ((stages.submission != _NONE) | ~stages.is_named)
        self._parts.add(*(each[is_needed].astype(np.int64) for each in parts))

    def add_submits(self, submission: Ints, ids: Ints, machine: Ints, process: Ints) -> None:
        none = np.full(len(ids), _NONE)
        self._parts.add(submission, ids, machine, process, *[none] * (len(_Part._fields) - 4))

    def add_waits(self, event_ids: Ints, ids: Ints, machine: Ints, writer: Ints) -> None:
        """Stages that waited for those with these ids."""
        self._add_uses(event_ids, ids, machine, writer, _Use.WAITS_ON_DEVICE)

    def _add_uses(self, event_ids: Ints, ids: Ints, machine: Ints, writer: Ints, use: _Use) -> None:
        if (exists := ids >= 0).any():
            self._ids_are_used |= use != _Use.IS
            self._uses.add(
                *(each[exists] for each in (event_ids, ids, machine, writer, np.full(len(ids), use)))
            )

    def finish(self, slice_of: Callable[[Ints], Ints]) -> None:
        """`slice_of` maps the id of an end to that of the slice that it closed."""
        if not self._has_stages:
            return
        for columns in self._on_host.blocks():
            self._hand_over(*columns)
        for event_id, event, *others in self._uses.grouped(itemgetter(0)) if self._ids_are_used else ():
            self._link_by_id(event_id, slice_of(event), *others)
        for parts in map(_Part._make, self._parts.grouped(itemgetter(0))):
            self._link_submits(parts)
            self._count_once(_Part(*(each[parts.level != _NONE] for each in parts)))
        self._activity.finish()
        if self._unsure:
            self._out.warn(
                f"{plural(self._unsure, 'arrow')} to GPU stages cannot be drawn, since several submits"
                " or stages have the same id"
            )

    def _hand_over(self, ids: Ints, spots: Ints, begin: Ints, correlation: Ints) -> None:
        recorded = self._out.take(ids, ("name", "begin", "end"))
        names, end = (
            Coded.from_arrow(recorded["name"]),
            begin + column(recorded, "end") - column(recorded, "begin"),
        )
        events = Recorded(ids, self._tracks.stand_ins(spots), names, begin, end)
        is_range = names.where(GpuActivity.is_step_or_collective)
        self._activity.ranges(events.take(is_range))
        known = Correlation(correlation, (correlation > 0) & self._stages_are_correlated)
        self._activity.calls(events.take(~is_range), known.take(~is_range))

    def _link_by_id(self, event_id: Ints, event: Ints, machine: Ints, writer: Ints, use: Ints) -> None:
        asking = np.flatnonzero((use != _Use.IS) & ~((use == _Use.LAUNCHES) & self._stages_are_correlated))
        matched, found = self._only_matches(distinct(event_id, machine)[1], writer, asking, use == _Use.IS)
        others, stages, use = event[matched], event[found], use[matched]
        # A runtime's call and the driver's call within it may both claim a stage.
        launches = np.flatnonzero(use == _Use.LAUNCHES)
        launches = launches[distinct(stages[launches])[0]]
        self._out.link(others[launches], stages[launches])
        waits = use != _Use.LAUNCHES
        self._out.link(stages[waits], others[waits])
        self._out.waits(stages[waits], others[waits])
        self._out.role(others[use == _Use.WAITS_ON_HOST], SliceRole.SYNC)

    def _link_submits(self, parts: _Part) -> None:
        is_submit = parts.level == _NONE
        asking = np.flatnonzero(~is_submit & (parts.submission != _NONE))
        keys = distinct(parts.submission, parts.machine)[1]
        stages, submits = self._only_matches(keys, parts.process, asking, is_submit)
        # A submit goes to one context. With stages in several, the others' submits are not in the trace.
        contexts = np.bincount(submits[distinct(submits, parts.context[stages], parts.process[stages])[0]])
        is_sure = contexts[submits] == 1
        self._unsure += int(np.count_nonzero(~is_sure))
        self._out.link(parts.event[submits[is_sure]], parts.event[stages[is_sure]])

    def _only_matches(self, keys: Ints, process: Ints, asking: Ints, is_offer: Mask) -> tuple[Ints, Ints]:
        """The asking rows for which just one offer has the key and may be of the process; and the offers."""
        offers, answers = np.flatnonzero(is_offer), []
        for code in (distinct(keys, process)[1], keys):
            offer = np.zeros(len(keys), np.int64)
            offer[code[offers]] = offers
            answers.append(
                (np.bincount(code[offers], minlength=len(keys))[code[asking]], offer[code[asking]])
            )
        (own_count, own), (count, any_offer) = answers
        may_be_any = (own_count == 0) & ((process[asking] == 0) | (process[any_offer] == 0))
        count, found = np.where(may_be_any, count, own_count), np.where(may_be_any, any_offer, own)
        self._unsure += int(np.count_nonzero(count > 1))
        return asking[count == 1], found[count == 1]

    def _count_once(self, parts: _Part) -> None:
        if not len(parts.event):
            return
        submission = distinct(parts.submission, parts.machine, parts.process, parts.context)[1].astype(
            np.int64
        )
        # Ranks in place of times leave room to set the submissions apart on one axis.
        times, ranks = np.unique([parts.begin, parts.end], return_inverse=True)
        begin, end = ranks.reshape(2, -1) + submission * len(times)
        is_work = parts.level <= Level.COPY
        for level in (Level.PASS, Level.COMMAND_BUFFER):
            starts, rows = np.sort(begin[is_work]), np.flatnonzero(parts.level == level)
            rows = rows[np.searchsorted(starts, begin[rows]) == np.searchsorted(starts, end[rows])]
            is_work[rows] = True
            self._out.device_work(parts.event[rows])
        rows = np.flatnonzero(is_work & (parts.kind != _NONE))
        lane = distinct(submission[rows], parts.track[rows])[1].astype(np.int64)
        order = np.lexsort((-end[rows], begin[rows], lane))
        rows, reach = rows[order], (end[rows] % len(times) + lane * len(times))[order]
        outer = rows[arrays.latest(reach > np.append(_NONE, np.maximum.accumulate(reach)[:-1]))]
        # Jobs of one kind overlap in a pipeline, and none of them is a part of another.
        is_inner = (parts.kind[outer] != parts.kind[rows]) & (begin[rows] < end[outer])
        self._out.role(parts.event[rows[is_inner]], SliceRole.ANNOTATION)
