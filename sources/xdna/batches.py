"""Batches as hrx-rs returns them, one JSON object to a line, with clock samples and host brackets."""

from collections import defaultdict
from collections.abc import Iterator
from operator import attrgetter

import numpy as np
from attrs import evolve

from tracemerge.timeline import MONOTONIC_RAW, Coded, Recorder
from tracemerge.timeline.arrays import Ints, Mask
from tracemerge.timeline.model.clocks import NANOSECONDS_PER_SECOND

from ..common.input import Input
from .entries import BRACKET, CHUNK_ENTRIES, Break, Cause, Chunk, add_cause
from .gpu_profile import GpuSamples, Profiles
from .jobs import Jobs
from .raw import STRIX_ENTRY_BYTES
from .records import FORM_VERSION, LARGEST, NO_TIME, Event, Record, records_of
from .schema import Schema, Versions

_GAP, _RESTART, _DISCARDED = 1, 2, 4


class Batches:
    def __init__(self, file: Input, out: Recorder, versions: Versions, jobs: Jobs) -> None:
        self._file, self._out, self._versions, self._jobs = file, out, versions, jobs
        self._schema: Schema | None = None
        self._hz, self._host_clock = NANOSECONDS_PER_SECOND, MONOTONIC_RAW
        self._samples, self._profiles = GpuSamples(out), Profiles(out)
        # Where the next batch should begin, and where it should if the last was a repeat.
        self._position: int | None = 0
        self._furthest = 0
        self._previous: Record | None = None
        self._after_unreadable = False
        self._events: list[Event] = []
        self._breaks: defaultdict[int, Break] = defaultdict(dict)
        self._brackets: list[tuple[int, int, int, int]] = []
        self._read_at: list[int] = []

    def chunks(self) -> Iterator[Chunk]:
        usable = False
        for line, record in records_of(self._file, self._out):
            if record is None:
                self._after_unreadable = True
                self._jobs.may_lack_some()
                continue
            kind = record.kind()
            if kind == "info" or (record.flags & _RESTART and self._events):
                yield self._flush()
            if self._take(kind, record, line):
                usable = True
            else:
                self._jobs.may_lack_some()
                reason = f"{kind} with a wrong field" if kind else "record of an unknown type"
                self._out.skip(reason, place=f"line {line:,}")
            if len(self._events) + len(self._brackets) >= CHUNK_ENTRIES:
                yield self._flush()
        if not usable:
            raise self._file.error(
                "holds no info, batch or clock_sample record; is each on a line of its own?"
            )
        yield self._flush()
        self._samples.finish(self._host_clock)
        self._profiles.finish()

    def _take(self, kind: str, record: Record, line: int) -> bool:
        host = record.host or []
        in_order = host and host == sorted(host) and host[-1] <= LARGEST
        if kind == "batch" and (record.events is not None or record.next_position is not None):
            self._batch(record)
        elif kind == "bracket" and record.sequence is not None and len(host) == 2 and in_order:
            self._brackets.append((len(self._events), record.sequence, host[0], host[1]))
        elif kind == "clock_sample" and len(host) == 3 and in_order:
            return self._samples.add(record)
        elif kind == "profile":
            return self._profiles.add(record, f"line {line:,}")
        elif kind == "jobs" and record.jobs is not None:
            self._jobs.add(record)
        elif kind == "info":
            self._info(record)
        else:
            return False
        return True

    def _info(self, record: Record) -> None:
        if record.version != FORM_VERSION:
            raise self._file.error(
                f"is in version {record.version} of the JSON Lines form; {FORM_VERSION} is known"
            )
        if record.position is not None:
            self._position = record.position
            # A recorder that was on already may yet deliver commands from before any job was recorded.
            self._jobs.is_complete = False
        # Format 0 only says that the recorder was off when it was asked.
        if record.format:
            self._schema = self._versions.schema_for(record.format)
        if record.clock and record.clock.frequency_hz not in (0, self._hz):
            self._hz = record.clock.frequency_hz
            if self._previous:
                self._break(Cause.CLOCK_STEP, 0)
        if record.host_clock and record.host_clock.frequency_hz:
            self._host_clock = evolve(MONOTONIC_RAW, hz=record.host_clock.frequency_hz)

    def _batch(self, batch: Record) -> None:
        events = batch.events or []
        self._jobs.expect_commands()
        if batch.next_position is not None and batch == self._previous and not events:
            return
        lost = None if batch.lost_bytes >= LARGEST else _entries(batch.lost_bytes)
        if batch.flags & _RESTART:
            self._break(Cause.RESTART, None)
            self._position, self._furthest = batch.next_position, 0
        else:
            self._check_position(
                batch,
                None if lost is None or batch.broken_events is None else len(events) + batch.broken_events,
            )
            if batch.flags or batch.lost_bytes:
                self._break(Cause.DISCARDED if batch.flags & _DISCARDED else Cause.GAP, lost or None)
        if batch.flags & ~(_GAP | _RESTART | _DISCARDED):
            self._out.warn("a batch has an unknown flag, which is taken as a gap")
        if (
            events
            and events[0].sequence < 0
            and (batch.broken_events or (self._after_unreadable and batch.next_position is None))
        ):
            self._break(Cause.UNREADABLE, None)
        self._events += events
        self._read_at += [NO_TIME if batch.read_at is None else batch.read_at] * len(events)
        self._previous, self._after_unreadable = batch, False

    def _check_position(self, batch: Record, count: int | None) -> None:
        """Positions count every native byte, so they expose batches that the file lacks."""
        expected, self._position = self._position, batch.next_position
        if expected is None or batch.next_position is None or count is None:
            return
        start = batch.next_position - batch.lost_bytes - count * STRIX_ENTRY_BYTES
        if start < expected:
            self._furthest = max(self._furthest, expected)
            if self._previous:
                self._break(Cause.REWOUND, None)
        elif start > expected and start != self._furthest:
            self._break(Cause.MISSING_BATCH, _entries(start - expected))

    def _break(self, cause: Cause, lost: int | None) -> None:
        add_cause(self._breaks[len(self._events)], cause, lost)

    def _flush(self) -> Chunk:
        events, breaks, brackets = self._events, self._breaks, np.array(self._brackets, BRACKET)
        self._events, self._breaks, self._brackets = [], defaultdict(dict), []
        (time, time_fits), (bits, bits_fit) = _column(events, "timestamp"), _column(events, "arguments")
        if events and not self._schema:
            self._schema = self._versions.schema_for(None)
        decode = (self._schema or Schema(None)).decode
        meanings = Coded.from_columns(_column(events, "event_id")[0], bits).map(lambda pair: decode(*pair))
        sequence = np.fromiter(map(attrgetter("sequence"), events), np.int64, len(events))
        chunk = Chunk(time, sequence, meanings, breaks, brackets, self._hz, self._host_clock)
        read_at, self._read_at = self._read_at, []
        if max(read_at, default=NO_TIME) != NO_TIME:
            chunk.read_at = np.array(read_at)
        too_large = ~(time_fits & bits_fit)
        self._out.skip("broken event", np.count_nonzero(too_large))
        return chunk.without(too_large, keep_breaks=True) if too_large.any() else chunk


def _entries(native_bytes: int) -> int:
    return -(-native_bytes // STRIX_ENTRY_BYTES)


def _column(events: list[Event], name: str) -> tuple[Ints, Mask]:
    """One field of every event, and where it fits 64 bits."""
    try:
        return np.fromiter(map(attrgetter(name), events), np.uint64, len(events)), np.ones(len(events), bool)
    except OverflowError:
        values = np.array([getattr(event, name) for event in events], object)
        return np.where(values <= LARGEST, values, 0).astype(np.uint64), values <= LARGEST
