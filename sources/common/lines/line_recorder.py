"""Draws lines as events that say where in the log they are, and how they got their time."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from tracemerge.timeline import Clock, Coded, Kind, Recorder, SliceRole, arrays
from tracemerge.timeline.arrays import Ints
from tracemerge.timeline.model import arguments
from tracemerge.timeline.model.arguments import only
from tracemerge.timeline.model.tracks import AnyTrack
from tracemerge.timeline.store.event_writer import Text

from .batch import UNKNOWN, Lines, Timing

_TIMINGS = [timing.name.lower() for timing in Timing]
_COLLECTED = "times come from the lines' prefixes: when each was seen, often milliseconds late"


class LineRecorder:
    def __init__(self, out: Recorder, clock: Clock, observed: str = _COLLECTED) -> None:
        """`observed` is the note for the report if a collector gave the lines their times."""
        self.out, self.clock, self._observed = out, clock, observed

    def draw(
        self,
        lines: Lines,
        track: AnyTrack | Coded[AnyTrack],
        name: Text,
        category: Text,
        args: Mapping[str, Any] | None = None,
        *,
        parsed: pa.ListArray | None = None,
        kind: Ints | None = None,
        end: Ints | None = None,
        role: SliceRole | Ints = SliceRole.LOG,
    ) -> Ints:
        """One event for each line, an instant unless `kind` says otherwise. `parsed` are more arguments.

        In a log with no times every line is one step long, which leaves room for its name.
        """
        if not len(lines):
            return np.empty(0, np.int64)
        if (lines.timing == Timing.OBSERVED).any():
            self.out.note(self._observed)
        kind = np.full(len(lines), Kind.INSTANT) if kind is None else kind
        end = lines.time if end is None else np.where(kind == Kind.SLICE, end, lines.time)
        if self.clock.order_only:
            kind, end = np.where(kind == Kind.INSTANT, Kind.SLICE, kind), end + 1
        columns = {**(args or {}), **_whereabouts(lines)}
        column = arguments.from_columns({k: c for k, c in columns.items() if _is_used(c)}, len(lines))
        if parsed is not None:
            column = arguments.extend(parsed, np.arange(len(lines)), column)
        return self.out.columns(
            self.clock, track, name, lines.time, end, kind=kind, category=category, args=column, role=role
        )


def _is_used(column: Any) -> bool:
    """Whether any event has this argument. Readers may pass columns that none has."""
    if isinstance(column, Coded):
        return bool((column.indices >= 0).any())
    return isinstance(column, np.ndarray) or column.null_count < len(column)


def _whereabouts(lines: Lines) -> dict[str, Any]:
    # Line numbers do not repeat, so nobody need look for repeats.
    columns: dict[str, Any] = {"line": arrays.coded(np.arange(len(lines)), arrays.to_arrow(lines.number))}
    if (unmeasured := lines.timing != Timing.MEASURED).any():
        columns["timing"] = only(Coded(_TIMINGS, lines.timing), unmeasured)
    for key in ("not_before_ns", "not_after_ns", "seen_ns"):
        if key in lines.more:
            columns[key] = only(lines.more[key], lines.more[key] != UNKNOWN)
    return columns
