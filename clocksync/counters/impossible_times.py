"""Sets aside events whose time cannot be true. One of them would squash all the others into a pixel."""

from fractions import Fraction

import numpy as np
import pyarrow as pa

from tracemerge.timeline import REALTIME, Kind
from tracemerge.timeline.arrays import INT64_MAX, INT64_MIN
from tracemerge.timeline.model import events
from tracemerge.timeline.store.recording import ClockUse, Findings, Recording

_DAY, _YEAR = 86_400, 31_557_600
_FIRST_EPOCH_TIME, _LAST_EPOCH_TIME = 10**9, 4 * 10**9  # in seconds: the years 2001 and 2096


def without_impossible_times(recording: Recording) -> Recording:
    uses, findings = recording.clocks, Findings()
    limits = {clock: _possible_ticks(recording, clock) for clock, use in enumerate(uses) if _is_suspect(use)}
    if all(low <= uses[clock].first and uses[clock].last <= high for clock, (low, high) in limits.items()):
        return recording

    def set_aside(_: int, batch: pa.RecordBatch) -> pa.RecordBatch:
        kind, begin, end = (events.column(batch, name) for name in ("kind", "begin", "end"))
        for clock, (low, high) in limits.items():
            is_bad = events.on_clock(batch, clock) & ((begin < low) | (end > high))
            name = batch.column("name")[int(is_bad.argmax())].as_py()
            findings.skip("impossible time", np.count_nonzero(is_bad), f"the event {name[:60]!r}")
            kind = np.where(is_bad, Kind.VOID, kind)
        return events.replace(batch, kind=kind)

    return recording.corrected(set_aside).with_findings(findings)


def _is_suspect(use: ClockUse) -> bool:
    return bool(use.events) and not use.clock.bits and (use.last - use.first) / use.clock.hz > _DAY


def _possible_ticks(recording: Recording, clock: int) -> tuple[int, int]:
    use, some_times = recording.clocks[clock], []
    for _, batch in recording.batches():
        times = events.column(batch, "begin")[events.on_clock(batch, clock)]
        some_times.append(times[:: max(1, len(times) // 256)].copy())
    times = np.sort(np.concatenate(some_times))

    def tick(seconds: Fraction | int) -> int:
        return min(max(int(seconds * use.clock.hz) - use.origin, INT64_MIN), INT64_MAX)

    def seconds(stored: int) -> Fraction:
        return (use.origin + int(stored)) / use.clock.hz

    stated = times[times != 0] if times.any() else times
    typical = seconds(stated[len(stated) // 2])
    if not _FIRST_EPOCH_TIME <= typical <= _LAST_EPOCH_TIME:
        # Here zero is a real time. The limits only keep the timeline within 64 bits.
        return tick(typical - 70 * _YEAR), tick(typical + 70 * _YEAR)
    low = tick(_FIRST_EPOCH_TIME - _YEAR)
    # Times that count from a base date are zero when the producer had none.
    if use.clock.name == REALTIME.name and use.first == 0 and seconds(stated[0]) - seconds(0) > _DAY:
        low = max(low, 1)
    return low, tick(_LAST_EPOCH_TIME + _YEAR)
