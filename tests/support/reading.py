"""Runs one reader by itself, and gives what it recorded as plain values."""

import tempfile
from pathlib import Path
from typing import Any, NamedTuple

from tracemerge.clocksync.pairing.jobs import pair_jobs
from tracemerge.sources import Input
from tracemerge.timeline import Clock, Kind, Recorder, SliceRole
from tracemerge.timeline.model import arguments
from tracemerge.timeline.store.recording import Recording


class Event(NamedTuple):
    kind: Kind
    name: str
    begin: int
    end: int
    track: Any
    clock: Clock
    category: str
    value: float
    args: dict
    role: SliceRole


class Read(NamedTuple):
    events: list[Event]
    links: list[tuple[Event, Event]]
    recording: Recording
    keyed: list
    waits: list[tuple[Event, Event]]
    facts: list[tuple[Event, int]]

    @property
    def findings(self):
        return self.recording.findings

    def named(self, name):
        return [event for event in self.events if event.name == name]


def read(reader, path, *companions, clock=None, **options):
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder)
        others = [Input(Path(other), scratch=scratch) for other in companions]
        out = Recorder(scratch / "source")
        reader.read(Input(Path(path), options=options, clock=clock, companions=others, scratch=scratch), out)
        pair_jobs(out)
        recording = out.finish()
        events = [event for _, batch in recording.batches() for event in _events(recording, batch)]
        links, waits = (
            [
                (events[cause], events[effect])
                for ends in file.column_blocks()
                for cause, effect in zip(*ends, strict=True)
            ]
            for file in (recording.links, recording.waits)
        )
        facts = [
            (events[event], int(fact))
            for columns in recording.facts.column_blocks()
            for event, fact in zip(*columns, strict=True)
        ]
        keyed = list(recording.keyed)
    return Read([event for event in events if event.kind != Kind.VOID], links, recording, keyed, waits, facts)


def _events(recording, batch):
    for row, args in zip(
        batch.drop_columns("args").to_pylist(), arguments.to_rows(batch["args"]), strict=True
    ):
        use, track = recording.clocks[row["clock"]], recording.tracks[row["track"]]
        times = row["begin"] + use.origin, row["end"] + use.origin
        yield Event(
            Kind(row["kind"]),
            row["name"],
            *times,
            track,
            use.clock,
            row["category"],
            row["value"],
            args,
            SliceRole(row["role"]),
        )
