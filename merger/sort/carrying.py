"""Hands the records that we do not model back to their reader, to be put on the timeline."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np
from attrs import evolve

from tracemerge.sources import CarryingReader
from tracemerge.sources.registry import readers
from tracemerge.timeline import Clock, Timeline
from tracemerge.timeline.arrays import Ints
from tracemerge.timeline.merged import Carried, Relocation
from tracemerge.timeline.store.builder import FindingsLog, Ticks

from ..inputs.claims import Claim
from ..relate.placing import PlacedSource
from ..relate.stage import Layout
from ..relate.track_tree import machine_hosts


def carried_records(
    timeline: Timeline,
    claims: Sequence[Claim],
    layout: Layout,
    part: tuple[int, int] | None,
    findings: defaultdict[int, FindingsLog],
) -> Timeline:
    """The timeline with its `carried` records. Reading them adds to each source's `findings`."""
    chosen = layout.filter
    window = (max(part[0], chosen.window[0]), min(part[1], chosen.window[1])) if part else chosen.window

    def records() -> Iterator[Carried]:
        for index, (claim, source) in enumerate(zip(claims, layout.sources, strict=True)):
            recording, reader = source.recording, type(readers().named(claim.format))()
            if not (recording.carried.rows and isinstance(reader, CarryingReader)):
                continue
            if not chosen.keeps_carried(source):
                findings[index].tallies["records with no track, left out by the selection"] = (
                    recording.carried.rows
                )
                continue
            payloads = (batch["payload"].to_pylist() for batch in recording.carried)
            relocation = _relocation(
                timeline, source, findings[index], window if part or chosen.has_window else None
            )
            for moved in reader.relocate(payloads, relocation):
                yield Carried(recording.carried_format, index, moved)

    return evolve(timeline, carried=records())


def _relocation(
    timeline: Timeline, source: PlacedSource, findings: FindingsLog, window: tuple[int, int] | None
) -> Relocation:
    participant = source.participant
    hosts = machine_hosts(participant)

    def place(clock: Clock, ticks: Ticks) -> Ints:
        mapping = next(m for m in source.mappings if clock in (m.use.declared, m.use.clock))
        stored = np.asarray(ticks, np.uint64) - np.uint64(mapping.use.origin % 2**64)
        return mapping(stored.view(np.int64))

    return Relocation(
        source=participant.index,
        place=place,
        timeline_clock=timeline.clock,
        findings=findings,
        clock_offsets={name: reading - timeline.start for name, reading in timeline.readings.items()},
        host_number=lambda machine: timeline.hosts.index(hosts.get(machine, machine)),
        alone=len(timeline.sources) == 1,
        window=window,
    )
