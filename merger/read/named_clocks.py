"""What the user says about clocks: their names and rates, `[[sync]]` samples, and Perfetto's manifests."""

from collections.abc import Iterator, Mapping, Sequence
from difflib import get_close_matches
from pathlib import Path

import numpy as np
from attrs import evolve

from tracemerge.clocksync.participant import Participant
from tracemerge.sources import Input
from tracemerge.sources.common.rows import Rows
from tracemerge.sources.common.tabular import read_rows
from tracemerge.timeline import Clock, Recorder
from tracemerge.timeline.arrays import Ints, Mask
from tracemerge.timeline.errors import UsageError, unknown
from tracemerge.timeline.model.clocks import BOOTTIME, HOST_CLOCKS, exact_rate
from tracemerge.timeline.store.recording import ClockUse, Recording

from ..inputs.claims import Claim
from ..inputs.manifest import ClockSpec, Sync
from ..inputs.perfetto_manifest import NamedClock, PerfettoManifests, Tie
from ..inputs.plan import Plan


def named_clock(name: str, plan: Plan, recordings: Sequence[Recording] = ()) -> Clock:
    """The clock that the user means by this name. It may be one that a reader of `recordings` declared."""
    recorded: dict[str, Clock] = {}
    mentioned = _mentioned(plan) if recordings else set()
    for use in (use for recording in recordings for use in recording.clocks if use.clock.name in mentioned):
        recorded.setdefault(use.clock.name, use.clock)
    known = [*plan.clocks, *HOST_CLOCKS, *recorded]
    if name not in known and get_close_matches(name.lower().removeprefix("clock_"), known, cutoff=0.85):
        raise UsageError(unknown("clock", name, known))
    clock = HOST_CLOCKS.get(name) or recorded.get(name) or Clock(name, shared=True)
    spec = plan.clocks.get(name, ClockSpec())
    clock = evolve(clock, hz=spec.hz or clock.hz, is_rate_stated=bool(spec.hz), resolution=1)
    return _as_declared(clock, plan.clocks)


def with_main_clock(recording: Recording, named: Clock) -> Recording:
    """Applies a source's `clock`. The reader knows the unit of its times, so only the name changes."""
    timed = [use.clock for use in recording.clocks if use.span and not use.clock.order_only]
    if recording.main_clock is None or any(clock.name == named.name and clock.shared for clock in timed):
        return recording
    old = recording.clocks[recording.main_clock].clock.name

    def renamed(use: ClockUse) -> ClockUse:
        if use.clock.name == old:
            return use.with_clock(name=named.name, shared=True, advice="")
        return use.with_clock(follows=named.name) if use.clock.follows == old else use

    return evolve(recording, clocks=list(map(renamed, recording.clocks)))


def with_declared_clocks(plan: Plan, recordings: Sequence[Recording]) -> list[Recording]:
    """A reader's private clock becomes the host's once the manifest mentions it by name."""
    mentioned = _mentioned(plan)

    def adopted(use: ClockUse) -> ClockUse:
        if use.clock.name not in mentioned:
            return use
        return evolve(use, clock=_as_declared(evolve(use.clock, shared=True), plan.clocks))

    results = [evolve(recording, clocks=list(map(adopted, recording.clocks))) for recording in recordings]
    for position, warning in list(_unapplied_settings(plan, results)):
        results[position] = results[position].with_warning(warning)
    return results


def _mentioned(plan: Plan) -> set[str]:
    return {*plan.clocks, *(name for sync in plan.syncs for name in (sync.clock, sync.reference))}


def _as_declared(clock: Clock, specs: Mapping[str, ClockSpec]) -> Clock:
    spec = specs.get(clock.name, ClockSpec())
    if spec.wander_ppm is not None:
        clock = evolve(clock, wander=spec.wander_ppm * 1e-6, is_wander_stated=True)
    if spec.bits and spec.bits < 63 and (spec.hz is None or clock.hz == exact_rate(spec.hz)):
        clock = evolve(clock, bits=spec.bits)
    return clock


def _unapplied_settings(plan: Plan, recordings: Sequence[Recording]) -> Iterator[tuple[int, str]]:
    """Warnings, by source. Most formats fix their unit, so `hz` and `bits` serve only samples and tables."""
    every = [(position, use.clock) for position, each in enumerate(recordings) for use in each.clocks]
    for name, spec in plan.clocks.items():
        uses, table = (
            [(position, clock) for position, clock in every if clock.name == name],
            f"[clocks.{name}]",
        )
        if not uses and not any(name in (sync.clock, sync.reference) for sync in plan.syncs):
            yield 0, f"{table} has no effect: no source or [[sync]] uses that clock"
        rate = spec.hz and exact_rate(spec.hz)
        others = [(at, clock) for at, clock in uses if rate and not clock.is_rate_stated and clock.hz != rate]
        # A host clock's `hz` is commonly stated for one table among other sources.
        for position, clock in others if name not in HOST_CLOCKS or len(others) == len(uses) else ():
            kept = f"this source keeps its own rate of {float(clock.hz):,.0f} Hz"
            yield position, f"`hz` of {table} is for samples and tables; {kept}"
        for position, clock in uses:
            if spec.bits and spec.bits < 63 and not clock.bits:
                yield position, f"`bits` of {table} has no effect here: the times are not read as whole ticks"


# [[sync]]


def record_sync(sync: Sync, plan: Plan, recordings: Sequence[Recording], stem: Path) -> Recording:
    """The samples, as a source with no events."""
    out, clock = Recorder(stem), named_clock(sync.clock, plan, recordings)
    # The two may have one name, on two hosts. So the reference is private until it has its host.
    reference = evolve(named_clock(sync.reference, plan, recordings), shared=False)
    if sync.samples is not None:
        ticks, before, after = ([int(sample[i]) for sample in sync.samples] for i in range(3))
        out.samples(clock, ticks, reference, before, after)
    elif sync.path is not None:
        _record_file(sync, Input(Path(sync.path), scratch=stem.parent), clock, reference, out)
    recording = out.finish()
    clocks = [
        use if use.clock.shared else evolve(use.with_clock(shared=True), host=sync.reference_host)
        for use in recording.clocks
    ]
    return evolve(recording, clocks=clocks)


def _record_file(sync: Sync, file: Input, clock: Clock, reference: Clock, out: Recorder) -> None:
    for rows in read_rows(file, [sync.ticks, sync.before, sync.after], out):
        own, (ticks,), has_ticks = _readings(rows, clock, sync.ticks)
        other, (before, after), has_bracket = _readings(rows, reference, sync.before, sync.after)
        usable = has_ticks & has_bracket
        out.skip("no usable reading", *rows.count_and_place(~usable))
        out.samples(own, ticks[usable], other, before[usable], after[usable])
    if file.damage:
        out.damage(file.damage)


def _readings(rows: Rows, clock: Clock, *columns: str) -> tuple[Clock, list[Ints], Mask]:
    clock, places = rows.fine_clock(clock, columns)
    values, valid = zip(*(rows.integers(column, places) for column in columns), strict=True)
    return clock, list(values), np.logical_and.reduce(valid)


# Perfetto's manifests


def tie_clocks(
    manifests: PerfettoManifests, claims: Sequence[Claim], sources: Sequence[Participant]
) -> tuple[list[Participant], list[str]]:
    """Makes one clock of each two that are tied, and marks the timeline's clock that is asked for.

    Also returns a warning for each request that could not be honoured.
    """
    clocks = _TiedClocks(claims, sources)
    warnings = [warning for tie in manifests.ties for warning in clocks.tie(tie)]
    for manifest, wanted in manifests.timelines.items():
        if not clocks.prefer(wanted):
            why = "no trace that stays in place has that clock"
            warnings.append(f"{manifest}: `trace_time` is not honoured: {why}")
    return [source.with_recording(clocks.latest[source]) for source in sources], warnings


class _TiedClocks:
    """Manifests refer to clocks by their names from before any tie, so those are looked up in the sources."""

    def __init__(self, claims: Sequence[Claim], sources: Sequence[Participant]) -> None:
        self._sources = {claim.file.path: source for claim, source in zip(claims, sources, strict=True)}
        self._has_preference = False
        self.latest = {source: source.recording for source in sources}

    def tie(self, tie: Tie) -> Iterator[str]:
        assert tie.clock.file
        about = f"{tie.manifest}: `clocks` of {tie.clock.file.shown}"
        own, other = self._find(tie.clock), self._find(tie.reference)
        if not (own and other):
            lacking = tie.reference if own else tie.clock
            assert lacking.file
            why = f"{lacking.file.shown} has no {lacking.name or 'usable'} clock"
            yield f"{about} is not honoured, but for its offset: {why}"
            return
        (source, clock), (reference_source, reference_clock) = own, other
        use, reference = (
            self.latest[source].clocks[clock],
            self.latest[reference_source].clocks[reference_clock],
        )
        # Perfetto means the times as the files have them, with no base time added.
        base = 0 if tie.reference.name else reference.origin
        if base and source.recording.carried.rows:
            yield f"{about} is not honoured, but for its offset: tie {reference_source.label} to it instead"
            return
        origin = (use.origin if tie.clock.name else 0) + round(base * use.clock.hz / reference.clock.hz)
        name = reference.clock.name
        if not reference.clock.shared:
            name = f"{name} of {reference_source.label}"
            self.latest[reference_source] = _shared_as(self.latest[reference_source], reference_clock, name)
        if use.clock.shared and source.host != reference_source.host:
            for left in self._sources.values():
                if left.host == source.host and left.offset is None:
                    yield f"{about} does not move {left.label}, of the same machine; give it `clocks` too"
        # Its snapshots know nothing of the offset, so they must not speak for its host.
        private = [each.with_clock(shared=False) for each in self.latest[source].clocks]
        private[clock] = evolve(private[clock], origin=origin, host=reference.host or reference_source.host)
        self.latest[source] = _shared_as(evolve(self.latest[source], clocks=private), clock, name)

    def prefer(self, wanted: NamedClock) -> bool:
        """Only one clock can be the timeline's, so the first manifest that asks decides."""
        for source in () if self._has_preference else self._sources.values():
            is_meant = not wanted.file or self._sources.get(wanted.file.path) is source
            if is_meant and source.offset is None and (clock := _index(source, wanted.name)) is not None:
                for other in self._sources.values():
                    self.latest[other] = evolve(self.latest[other], primary_clock=None)
                self.latest[source] = evolve(self.latest[source], primary_clock=clock, is_primary_chosen=True)
                self._has_preference = True
                return True
        return False

    def _find(self, clock: NamedClock) -> tuple[Participant, int] | None:
        source = self._sources.get(clock.file.path) if clock.file else None
        if not source or (index := _index(source, clock.name)) is None:
            return None
        return source, index


def _index(source: Participant, name: str | None) -> int | None:
    uses, primary, main = source.recording.clocks, source.recording.primary_clock, source.recording.main_clock
    if name is None:
        return primary if main is None else main
    for index, use in enumerate(uses):
        if use.clock.name == name:
            return index
    # Perfetto takes a trace that has no clock snapshot to be on boottime.
    is_unnamed = primary is not None and not uses[primary].declared.shared
    return primary if is_unnamed and name == BOOTTIME.name else None


def _shared_as(recording: Recording, clock: int, name: str) -> Recording:
    old = recording.clocks[clock].clock.name
    uses = [use.with_clock(follows=name) if use.clock.follows == old else use for use in recording.clocks]
    uses[clock] = uses[clock].with_clock(name=name, shared=True)
    return evolve(recording, clocks=uses)
