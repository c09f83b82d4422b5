"""Makes one clock of two that a Perfetto manifest ties together, and picks the timeline that it asks for."""

from collections.abc import Iterator, Sequence

from attrs import evolve

from tracemerge.clocksync.participant import Participant
from tracemerge.timeline.model.clocks import BOOTTIME
from tracemerge.timeline.store.recording import ClockUse

from ..inputs.claims import Claim
from ..inputs.perfetto_manifest import NamedClock, PerfettoManifests, Tie


def tie_clocks(
    manifests: PerfettoManifests, claims: Sequence[Claim], sources: Sequence[Participant]
) -> list[str]:
    """Returns a warning for all that could not be honoured."""
    clocks = _Clocks(claims, sources)
    warnings = [warning for tie in manifests.ties for warning in clocks.tie(tie)]
    for manifest, wanted in manifests.timelines.items():
        if not clocks.prefer(wanted):
            why = "no trace that stays in place has that clock"
            warnings.append(f"{manifest}: `trace_time` is not honoured: {why}")
    return warnings


class _Clocks:
    def __init__(self, claims: Sequence[Claim], sources: Sequence[Participant]) -> None:
        self._sources = {claim.file.path: source for claim, source in zip(claims, sources, strict=True)}
        self._names = {id(use): use.clock.name for source in sources for use in source.recording.clocks}
        self._has_preference = False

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
        (source, use), (reference_source, reference) = own, other
        # Perfetto means the times as the files have them, with no base time added.
        base = 0 if tie.reference.name else reference.origin
        if base and source.recording.carried.rows:
            yield f"{about} is not honoured, but for its offset: tie {reference_source.label} to it instead"
            return
        if not tie.clock.name:
            use.origin = 0
        use.origin += round(base * use.clock.hz / reference.clock.hz)
        if not reference.clock.shared:
            _rename(reference_source, reference, f"{reference.clock.name} of {reference_source.label}")
        if use.clock.shared and source.host != reference_source.host:
            for left in self._sources.values():
                if left.host == source.host and left.offset is None:
                    yield f"{about} does not move {left.label}, of the same machine; give it `clocks` too"
        # Its snapshots know nothing of the offset, so they must not speak for its host.
        for each in source.recording.clocks:
            each.clock = evolve(each.clock, shared=False)
        _rename(source, use, reference.clock.name)
        use.host = reference.host or reference_source.host

    def prefer(self, wanted: NamedClock) -> bool:
        """Only one clock can be the timeline's, so the first manifest gets its way."""
        for source in self._sources.values():
            if source.offset is not None or (
                wanted.file and self._sources.get(wanted.file.path) is not source
            ):
                continue
            if not self._has_preference and (index := self._index(source, wanted.name)) is not None:
                for other in self._sources.values():
                    other.recording.primary_clock = index if other is source else None
                source.recording.is_primary_chosen = self._has_preference = True
                return True
        return False

    def _find(self, clock: NamedClock) -> tuple[Participant, ClockUse] | None:
        source = self._sources.get(clock.file.path) if clock.file else None
        if not source or (index := self._index(source, clock.name)) is None:
            return None
        return source, source.recording.clocks[index]

    def _index(self, source: Participant, name: str | None) -> int | None:
        uses, primary = source.recording.clocks, source.recording.primary_clock
        if name is None:
            timed = [index for index, use in enumerate(uses) if use.span and not use.clock.order_only]
            return max(timed, key=lambda index: uses[index].events, default=primary)
        for index, use in enumerate(uses):
            if self._names[id(use)] == name:
                return index
        # Perfetto takes a trace that has no clock snapshot to be on boottime.
        is_unnamed = primary is not None and not uses[primary].declared.shared
        return primary if is_unnamed and name == BOOTTIME.name else None


def _rename(source: Participant, use: ClockUse, name: str) -> None:
    for later in source.recording.clocks:
        if later.clock.follows == use.clock.name:
            later.clock = evolve(later.clock, follows=name)
    use.clock = evolve(use.clock, name=name, shared=True)
