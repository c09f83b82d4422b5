"""Turns a GPU profiler's calls and kernels into roles, arrows, waits, and evidence that aligns clocks."""

import re
from collections.abc import Sequence

import numpy as np
from attrs import evolve

from tracemerge.timeline import Clock, Coded, Recorder, Role, SliceRole
from tracemerge.timeline.arrays import Ints, Mask
from tracemerge.timeline.model.communication import GLOO_PREFIX
from tracemerge.timeline.model.evidence import Operations, RankGroup
from tracemerge.timeline.model.roles import WORK, has_role

from .calls import Call, call_kinds, call_roles, without_suffixes
from .collectives import Collective, Collectives, kind_number
from .launches import Launches, Linked
from .overruns import Overruns
from .recorded import ANY_THREAD, Correlation, Recorded
from .waits import SyncRecords, Waits

# Some profilers list copies among the kernels, and ROCm does many copies with kernels of its own.
_COPY = re.compile(
    r"mem(?:ory)?_?(?:cpy|copy|set)|(?:copy)?(?:host|device)_?to_?(?:host|device)|fillbuffer"
    r"|__amd_rocclr_(?:copy|fill)|%?copy-(?:start|done)",
    re.IGNORECASE,
)
# PyTorch's `emit_nvtx` numbers each range, which hides that they are one operation.
_NUMBERING = re.compile(r", (?:seq|op_id|sizes) = .*")
_STEP_PREFIX = "ProfilerStep#"
_STEP = re.compile(rf"{_STEP_PREFIX}([0-9]{{1,9}})(?:{_NUMBERING.pattern})?")


class GpuActivity:
    """A reader records its events as usual, hands them over in any order, and then calls `finish`.

    Each method gives its events their roles. An event is handed over only once.
    """

    def __init__(self, out: Recorder, clock: Clock) -> None:
        self._out, self._clock = out, clock
        self._launches, self._collectives = Launches(out, clock), Collectives(out, clock)
        self._waits, self._overruns = Waits(out), Overruns(out, clock)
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
        # A call is offered once to the work that names no thread, and once to the work that names its own.
        unnamed = evolve(correlation, is_known=correlation.is_known & may_launch_unnamed, thread=ANY_THREAD)
        self._launches.add_calls(calls, unnamed)
        if np.any(is_named := correlation.thread != ANY_THREAD):
            self._launches.add_calls(calls, evolve(correlation, is_known=correlation.is_known & is_named))
        self._launches.missing.note_captures(calls, correlation, kinds)
        self._waits.add_calls(calls, correlation, kinds)
        if launches := calls.take(kinds == Call.LAUNCH):
            self._state_same("launches", evolve(launches, name=launches.name.map(without_suffixes)))

    def sync_records(self, records: SyncRecords) -> None:
        """Which stream or event each waiting call meant."""
        self._waits.add_records(records)

    def ranges(self, ranges: Recorded, described: Coded[Collective | None] | None = None) -> None:
        """What a framework marks on the host's threads, among which are its steps and Gloo's operations.

        The others keep their roles. Without `described`, the names say which of them communicate.
        """
        self.steps(ranges)
        self._collectives.add(ranges, described or ranges.name.map(self.collective_of_range))

    @staticmethod
    def is_step_or_collective(name: str) -> bool:
        """Without `described`, other ranges need not be handed over."""
        return name.startswith((_STEP_PREFIX, GLOO_PREFIX))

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
        self._add_effects(kernels, correlation, _roles_by_name(kernels.name))
        self._collectives.add(kernels, described or kernels.name.map(self.collective_of_kernel))
        self._launches.missing.note_kernels(np.broadcast_to(correlation.is_known, len(kernels)))
        self._overruns.add(kernels, correlation)
        self._state_same("kernels", kernels)

    def unmatched_kernels(self, kernels: Recorded, correlation: Correlation | None = None) -> None:
        """Work that must not be matched with another source's, such as a graph that was traced whole."""
        if not kernels:
            return
        names = kernels.name.used()
        self._add_effects(kernels, correlation or Correlation.unknown(len(kernels)), _roles_by_name(names))
        described = names.map(self.collective_of_kernel)
        self._collectives.add(kernels, described.map(lambda each: each and Collective(each.operation)))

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
            self._add_effects(work, correlation, np.broadcast_to(role, len(work)), blocks_caller)

    def _add_effects(
        self, effects: Recorded, correlation: Correlation, roles: Ints, blocks_caller: Mask | bool = False
    ) -> None:
        is_work = has_role(roles, WORK)
        self._out.device_work(effects.ids, roles)
        self._launches.add_effects(effects, correlation, is_work)
        self._waits.add_work(
            effects, evolve(correlation, is_known=correlation.is_known & is_work), blocks_caller
        )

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

    def finish(self, *, world_size: int = 0, group_sizes: Sequence[int] = ()) -> Linked:
        """If the file has them: the job's number of ranks, and the size of each group of this one."""
        linked = self._launches.link(self._collectives.events())
        self._collectives.finish(linked.launch_times, self._steps, group_sizes, world_size)
        if linked.are_ids_sound:
            self._waits.finish()
            self._overruns.finish()
        return linked


def _roles_by_name(names: Coded[str]) -> Ints:
    return np.where(names.where(_COPY.match), SliceRole.COPY, SliceRole.COMPUTE)
