"""Turns a GPU profiler's calls and kernels into arrows, and into the evidence that aligns clocks."""

import re
from collections.abc import Sequence

import numpy as np
from attrs import evolve

from tracemerge.timeline import Clock, Recorder, Role
from tracemerge.timeline.arrays import Ints, Mask
from tracemerge.timeline.model.evidence import Operations, RankGroup

from .collectives import Collectives, kind_number
from .launches import ANY_THREAD, Correlation, Launches, Linked
from .recorded import Recorded
from .steps import Steps, mark_steps
from .work import state_computing, state_copies, state_no_work

_LAUNCH = re.compile(r"(?:cuda|cu|hip)\w*Launch")
# Tools differ in whether they keep a call's version and its marks for per-thread streams.
_CALL_SUFFIX = re.compile(r"(?:_v\d+|_ptsz|_spt)+$")
_DEVICE_WAIT = re.compile(r"(?:cudaDevice|cuCtx|hipDevice|hipCtx)Synchronize")
_NO_CORRELATION = -1


class GpuActivity:
    """A reader records its events as usual, hands them over in any order, and then calls `finish`."""

    def __init__(self, out: Recorder, clock: Clock) -> None:
        self._out, self._clock = out, clock
        self._launches, self._collectives, self._steps = (
            Launches(out, clock),
            Collectives(out, clock),
            Steps(out),
        )

    def calls(
        self, calls: Recorded, correlation: Correlation, *, may_launch_unnamed: Mask | bool = True
    ) -> None:
        """Calls of the runtime or driver. `may_launch_unnamed`: which can own work that names no thread."""
        unnamed = evolve(correlation, is_known=correlation.is_known & may_launch_unnamed, thread=ANY_THREAD)
        named = evolve(correlation, is_known=correlation.is_known & (correlation.thread != ANY_THREAD))
        for each in (unnamed, named):
            self._launches.add(calls, each, are_calls=True)
        if len(rows := np.flatnonzero(calls.name.where(_LAUNCH.match))):
            launches = evolve(calls, args=None).take(rows)
            self._state_same("launches", evolve(launches, name=launches.name.map(_plain_call)))
            ids = _ids(correlation)[rows]
            self._steps.add_launches(ids[ids != _NO_CORRELATION], launches.begin[ids != _NO_CORRELATION])
        if len(rows := np.flatnonzero(calls.name.where(_DEVICE_WAIT.match))):
            self._out.device_waits(calls.ids[rows])

    def work(self, work: Recorded, correlation: Correlation) -> None:
        """Copies and whatever else a device did that is no kernel."""
        self._launches.add(work, correlation, are_calls=False)
        state_copies(self._out, work)

    def side_effects(self, effects: Recorded, correlation: Correlation) -> None:
        """What a call caused on a device besides its work, such as an allocation. It only gets an arrow."""
        self._launches.add(effects, correlation, are_calls=False, have_run=False)
        state_no_work(self._out)

    def busy(self, work: Recorded) -> None:
        """What keeps a device busy and is not given to `kernels`, such as a graph traced as a whole."""
        state_computing(self._out, work.take(np.flatnonzero(~self._collectives.state_unpaired(work))))

    def kernels(self, kernels: Recorded, correlation: Correlation) -> None:
        self._launches.add(kernels, correlation, are_calls=False)
        self._launches.missing.note_kernels(np.broadcast_to(correlation.is_known, len(kernels.ids)))
        is_collective = self._collectives.add_kernels(kernels, _ids(correlation))
        state_computing(self._out, evolve(kernels, args=None).take(np.flatnonzero(~is_collective)))
        self._state_same("kernels", kernels)

    def ranges(self, ranges: Recorded) -> None:
        """What a framework marks on the host's threads. Only those that are `is_telling` are needed."""
        self._collectives.add_ranges(ranges)
        self._steps.add_ranges(ranges)
        mark_steps(self._out, ranges)

    @staticmethod
    def is_telling(name: str) -> bool:
        return Collectives.is_telling(name) or Steps.is_telling(name)

    def finish(self, *, world_size: int = 0, group_sizes: Sequence[int] = ()) -> Linked:
        """If the file has them: the job's number of ranks, and the size of each group of this one."""
        self._collectives.finish(self._steps, group_sizes, world_size)
        return self._launches.link()

    def _state_same(self, series: str, events: Recorded) -> None:
        """Another tool on this process may have timed these too."""
        names = events.name.used()
        kinds = np.array(names.map(kind_number).values, np.int64)[names.indices]
        operations = Operations(RankGroup(), kinds)
        tracks = events.track.used()
        self._out.keyed(
            Role.SAME,
            series,
            None,
            self._clock,
            events.begin,
            events.end,
            tracks=tracks,
            operations=operations,
        )


def _plain_call(name: str) -> str:
    return _CALL_SUFFIX.sub("", name)


def _ids(correlation: Correlation) -> Ints:
    return np.where(correlation.is_known, correlation.id.astype(np.int64), _NO_CORRELATION)
