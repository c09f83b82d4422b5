"""The clocks that the user names, and the samples that `[[sync]]` gives for them."""

from collections.abc import Mapping, Sequence
from difflib import get_close_matches
from pathlib import Path

import numpy as np
from attrs import evolve

from tracemerge.sources import Input
from tracemerge.sources.common.rows import Rows
from tracemerge.sources.common.tabular import read_rows
from tracemerge.timeline import Clock, Recorder
from tracemerge.timeline.arrays import Ints, Mask
from tracemerge.timeline.errors import UsageError, unknown
from tracemerge.timeline.model.clocks import HOST_CLOCKS, exact_rate
from tracemerge.timeline.store.recording import Recording

from ..inputs.manifest import ClockSpec, Sync


class NamedClocks:
    def __init__(self, specs: Mapping[str, ClockSpec], syncs: Sequence[Sync]) -> None:
        self._specs = specs
        self._synced = {name for sync in syncs for name in (sync.clock, sync.reference)}
        self._recorded: dict[str, Clock] = {}

    def clock(self, name: str) -> Clock:
        known = [*self._specs, *HOST_CLOCKS, *self._recorded]
        if name not in known and get_close_matches(name.lower().removeprefix("clock_"), known, cutoff=0.85):
            raise UsageError(unknown("clock", name, known))
        clock = HOST_CLOCKS.get(name) or self._recorded.get(name) or Clock(name, shared=True)
        spec = self._specs.get(name, ClockSpec())
        return self._as_declared(
            evolve(clock, hz=spec.hz or clock.hz, is_rate_stated=bool(spec.hz), resolution=1)
        )

    def adopt(self, recordings: Sequence[Recording]) -> None:
        """A reader's own clock becomes the host's once the manifest speaks of it by name."""
        for use in (use for recording in recordings for use in recording.clocks):
            if use.clock.name in self._specs or use.clock.name in self._synced:
                use.clock = self._as_declared(evolve(use.clock, shared=True))
                self._recorded.setdefault(use.clock.name, use.clock)
        for name, spec in self._specs.items():
            self._check_applied(name, spec, recordings)

    def _check_applied(self, name: str, spec: ClockSpec, recordings: Sequence[Recording]) -> None:
        """Most formats fix the unit of their times, so `hz` and `bits` may serve only samples and tables."""
        uses = [(own, use.clock) for own in recordings for use in own.clocks if use.clock.name == name]
        if not uses and name not in self._synced:
            recordings[0].findings.warn(
                f"[clocks.{name}] has no effect: no source or [[sync]] uses that clock"
            )
        rate = spec.hz and exact_rate(spec.hz)
        apart = [
            (own, clock) for own, clock in uses if rate and not clock.is_rate_stated and clock.hz != rate
        ]
        # A host clock's `hz` is commonly stated for one table among other sources.
        for recording, clock in apart if name not in HOST_CLOCKS or len(apart) == len(uses) else ():
            recording.findings.warn(
                f"`hz` of [clocks.{name}] is for samples and tables; this source keeps its own rate of "
                f"{float(clock.hz):,.0f} Hz"
            )
        for recording, clock in uses:
            if spec.bits and spec.bits < 63 and not clock.bits:
                recording.findings.warn(
                    f"`bits` of [clocks.{name}] has no effect here: the times are not read as whole ticks"
                )

    def _as_declared(self, clock: Clock) -> Clock:
        spec = self._specs.get(clock.name, ClockSpec())
        if spec.wander_ppm is not None:
            clock = evolve(clock, wander=spec.wander_ppm * 1e-6)
        if spec.bits and spec.bits < 63 and (spec.hz is None or clock.hz == exact_rate(spec.hz)):
            clock = evolve(clock, bits=spec.bits)
        return clock

    def record(self, sync: Sync, stem: Path) -> Recording:
        """The samples, as a source with no events."""
        out, clock = Recorder(Recording.at(stem)), self.clock(sync.clock)
        # The two may have one name, on two hosts. So the reference is private until it has its host.
        reference = evolve(self.clock(sync.reference), shared=False)
        if sync.samples is not None:
            ticks, before, after = ([int(sample[i]) for sample in sync.samples] for i in range(3))
            out.samples(clock, ticks, reference, before, after)
        elif sync.path is not None:
            _record_file(sync, Input(Path(sync.path), scratch=stem.parent), clock, reference, out)
        recording = out.finish()
        for use in recording.clocks:
            if not use.clock.shared:
                use.clock, use.host = evolve(use.clock, shared=True), sync.reference_host
        return recording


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
