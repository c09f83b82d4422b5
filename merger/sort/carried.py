"""Hands the records that we do not model back to their reader, to be put on the timeline."""

from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from tracemerge.sources.reader import CarryingReader
from tracemerge.sources.registry import readers
from tracemerge.timeline import Clock
from tracemerge.timeline.arrays import Ints
from tracemerge.timeline.merged import Carried, Relocation, Timeline
from tracemerge.timeline.store.builder import Ticks
from tracemerge.timeline.store.recording import Findings

from ..relate.placing import PlacedSource
from ..relate.tracks import machine_hosts
from ..select.stage import Selected
from .sorter import ALL_TIME, Span


def carried_records(
    timeline: Timeline, selected: Selected, part: Span | None, findings: defaultdict[int, Findings]
) -> Iterator[Carried]:
    """Taking them adds to each source's `findings`."""
    starts, ends = zip(selected.window, part or ALL_TIME, strict=True)
    window = (max(starts), min(ends)) if part or selected.window != ALL_TIME else None
    for source in (source for source in selected.related.sources if source.recording.carried.rows):
        recording, reader = source.recording, type(readers().named(source.participant.format))()
        if not isinstance(reader, CarryingReader):
            continue
        own = findings[source.index]
        if not selected.keeps_carried[source.index]:
            own.tallies["records with no track, left out by the selection"] = recording.carried.rows
            continue
        payloads = (batch["payload"].to_pylist() for batch in recording.carried)
        for moved in reader.relocate(payloads, _relocation(timeline, source, own, window)):
            yield Carried(recording.carried_format, source.index, moved)


def _relocation(
    timeline: Timeline, source: PlacedSource, findings: Findings, window: Span | None
) -> Relocation:
    hosts = machine_hosts(source.participant)

    def place(clock: Clock, ticks: Ticks) -> Ints:
        mapping = next(m for m in source.mappings if clock in (m.use.declared, m.use.clock))
        stored = np.asarray(ticks, np.uint64) - np.uint64(mapping.use.origin % 2**64)
        return mapping(stored.view(np.int64))

    return Relocation(
        source=source.index,
        place=place,
        timeline_clock=timeline.clock,
        findings=findings,
        clock_offsets={name: reading - timeline.start for name, reading in timeline.readings.items()},
        host_number=lambda machine: timeline.hosts.index(hosts.get(machine, machine)),
        alone=len(timeline.sources) == 1,
        window=window,
    )
