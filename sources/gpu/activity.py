"""Turns a GPU profiler's calls and kernels into roles, arrows, waits, and evidence that aligns clocks."""

import re

import numpy as np
from attrs import evolve

from tracemerge.timeline import Clock, Coded, Recorder, Role, SliceRole
from tracemerge.timeline.arrays import Ints, Mask
from tracemerge.timeline.model.communication import GLOO_PREFIX
from tracemerge.timeline.model.evidence import Operations, RankGroup
from tracemerge.timeline.model.roles import WORK, has_role
from tracemerge.timeline.model.step_names import NVTX_NUMBERING

from . import waits
from .calls import Call, call_kinds, call_roles, without_suffixes
from .collectives import NCCL_RANGE_PREFIX, Collective, Collectives, kind_number
from .correlated import BLOCKING_WORK, KERNEL, NO_WORK, OTHER_WORK, Correlated
from .launches import Launches, MissingKernels
from .process_groups import Job
from .recorded import ANY_THREAD, Correlation, Recorded

# Some profilers list copies among the kernels, and ROCm does many copies with kernels of its own.
_COPY = re.compile(
    r"mem(?:ory)?_?(?:cpy|copy|set)|(?:copy)?(?:host|device)_?to_?(?:host|device)|fillbuffer"
    r"|__amd_rocclr_(?:copy|fill)|%?copy-(?:start|done)",
    re.IGNORECASE,
)
_NUMBERING = re.compile(NVTX_NUMBERING)
_NO_THREAD = ANY_THREAD - 1
_STEP_PREFIX = "ProfilerStep#"
_STEP = re.compile(rf"{_STEP_PREFIX}([0-9]{{1,9}})(?:{_NUMBERING.pattern})?")


class GpuActivity:
    """A reader records its events as usual, hands them over in any order, and then calls `finish`.

    Each method gives its events their roles. An event is handed over only once.
    """

    def __init__(self, out: Recorder, clock: Clock) -> None:
        self._out, self._clock = out, clock
        self.table, self.launches = Correlated(out), Launches(out)
        self.collectives, self._missing = Collectives(out, clock), MissingKernels(self.table)
        self._steps: dict[int, int] = {}
        """Their numbers, by their begins."""

    # On the host

    def calls(
        self, calls: Recorded, correlation: Correlation, *, may_launch_unnamed: Mask | bool = True
    ) -> None:
        """Calls of the runtime or driver. `may_launch_unnamed`: which can own work that names no thread."""
        if not calls:
            return
        calls = evolve(calls, name=calls.name.used())
        kinds = call_kinds(calls.name)
        self._out.role(calls.ids, call_roles(calls.name))
        self._out.device_waits(calls.ids[kinds == Call.DEVICE_SYNC])
        # A call is offered once to the work that names its thread, and once to the work that names none.
        is_named = correlation.thread != ANY_THREAD
        own = np.where(is_named | may_launch_unnamed, correlation.thread, _NO_THREAD)
        self.table.add_calls(calls, evolve(correlation, thread=own), kinds)
        if np.any(again := correlation.is_known & is_named & may_launch_unnamed):
            self.table.add_calls(calls, evolve(correlation, is_known=again, thread=ANY_THREAD), kinds)
        if launches := calls.take(kinds == Call.LAUNCH):
            self._state_same("launches", evolve(launches, name=launches.name.map(without_suffixes)))

    def ranges(self, ranges: Recorded, described: Coded[Collective | None] | None = None) -> None:
        """What a framework marks on the host's threads, among which are its steps and Gloo's operations.

        The others keep their roles. Without `described`, the names say which of them communicate.
        """
        if not described:  # each range may have a name of its own
            ranges = ranges.take(ranges.name.where(self.is_step_or_collective))
            ranges = evolve(ranges, name=ranges.name.used())
        self.steps(ranges)
        self.collectives.add(ranges, described or ranges.name.map(self.collective_of_range))
        self.collectives.add_callers(ranges, ranges.name.map(Collective.launched_in))

    @staticmethod
    def is_step_or_collective(name: str) -> bool:
        """Without `described`, other ranges need not be handed over."""
        return name.startswith((_STEP_PREFIX, GLOO_PREFIX, NCCL_RANGE_PREFIX))

    def steps(self, ranges: Recorded) -> None:
        """Finds PyTorch's steps among ranges."""
        rows = np.flatnonzero(ranges.name.where(_STEP.fullmatch))
        numbers = [int(_STEP.sub(r"\1", name)) for name in ranges.name.take(rows).to_list()]
        self._out.steps(ranges.ids[rows], np.array(numbers, np.int64))
        self._steps.update(zip(ranges.begin[rows].tolist(), numbers, strict=True))

    def collective_of_range(self, name: str) -> Collective | None:
        """Only Gloo communicates on the host. A range named for another operation just launches it."""
        return self.collective_of_kernel(_NUMBERING.sub("", name)) if name.startswith(GLOO_PREFIX) else None

    # On a device

    def collective_of_kernel(self, name: str) -> Collective | None:
        return Collective.named(name, self._out.communication_names)

    def kernels(
        self, kernels: Recorded, correlation: Correlation, described: Coded[Collective | None] | None = None
    ) -> None:
        """Without `described`, the names say which of them communicate."""
        if not kernels:
            return
        kernels = evolve(kernels, name=kernels.name.used())
        self._add_effects(kernels, correlation, _roles_by_name(kernels.name), KERNEL)
        self.collectives.add(kernels, described or kernels.name.map(self.collective_of_kernel))
        self._missing.note_kernels(correlation.is_known)
        self._state_same("kernels", kernels)

    def unmatched_kernels(self, kernels: Recorded, correlation: Correlation | None = None) -> None:
        """Work that must not be matched with another source's, such as a graph that was traced whole."""
        if not kernels:
            return
        names = kernels.name.used()
        self._add_effects(kernels, correlation or Correlation.unknown(len(kernels)), _roles_by_name(names))
        described = names.map(self.collective_of_kernel)
        self.collectives.add(kernels, described.map(lambda each: each and Collective(each.operation)))

    def work(
        self,
        work: Recorded,
        correlation: Correlation,
        role: SliceRole | Ints = SliceRole.COPY,
        *,
        blocks_caller: Mask | bool = False,
    ) -> None:
        """Copies or, with another role, whatever else a device did that is no kernel.

        `blocks_caller` marks the copies to pageable memory, for which even an asynchronous call waits.
        """
        if work:
            kinds = np.where(blocks_caller, BLOCKING_WORK, OTHER_WORK)
            self._add_effects(work, correlation, np.broadcast_to(role, len(work)), kinds)

    def _add_effects(
        self, effects: Recorded, correlation: Correlation, roles: Ints, kinds: Ints | int = OTHER_WORK
    ) -> None:
        self._out.device_work(effects.ids, roles)
        if np.any(correlation.is_known):
            self.table.add_effects(effects, correlation, np.where(has_role(roles, WORK), kinds, NO_WORK))

    def _state_same(self, series: str, events: Recorded) -> None:
        """Another tool on this process may have timed these too."""
        kinds = np.array(events.name.map(kind_number).values, np.int64)[events.name.indices]
        self._out.keyed(
            Role.SAME,
            series,
            None,
            self._clock,
            events.begin,
            events.end,
            tracks=events.track.used(),
            operations=Operations(RankGroup(), kinds),
        )

    def finish(self, job: Job | None = None) -> int:
        """Returns how many launches have no kernel."""
        collectives, for_waits = self.collectives.events(), self._out.spill()
        for rows in self.table.sorted_blocks():
            self._missing.search(rows)
            self.launches.link(rows, collectives)
            for_waits.add(*rows.take(waits.is_needed(rows)))
        if self.launches.finish():
            waits.state(for_waits.blocks(), self.table, self._out, self._clock)
        self.collectives.finish(self.launches.calls, self._steps, job or Job())
        return self._missing.report(self._out, self._clock)


def _roles_by_name(names: Coded[str]) -> Ints:
    return np.where(names.where(_COPY.match), SliceRole.COPY, SliceRole.COMPUTE)
