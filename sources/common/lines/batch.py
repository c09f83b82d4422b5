"""Some lines of a log as columns, and their drawing as events."""

from collections.abc import Mapping
from enum import IntEnum
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from attrs import Factory, evolve, frozen

from tracemerge.timeline import Clock, Coded, Kind, Recorder, SliceRole, arrays
from tracemerge.timeline.arrays import Ints, Mask
from tracemerge.timeline.model import arguments
from tracemerge.timeline.model.arguments import only
from tracemerge.timeline.model.tracks import AnyTrack
from tracemerge.timeline.store.event_writer import Text

from . import text
from .text import Shapes

UNKNOWN = -1


class Timing(IntEnum):
    """How a line got its time."""

    MEASURED = 0
    """The program that wrote it read a clock."""
    OBSERVED = 1
    """A collector stamped it on arrival."""
    BOUNDED = 2
    """It has the time of a line near it."""
    ORDINAL = 3
    """Its place in the log stands in for a time."""


_TIMINGS = [timing.name.lower() for timing in Timing]
_COLLECTED = "times come from the lines' prefixes: when each was seen, often milliseconds late"


@frozen(eq=False)
class Lines:
    text: pa.StringArray
    number: Ints
    time: Ints
    timing: Ints
    more: Mapping[str, Ints] = Factory(dict)
    """Whatever else has been learnt of each line, such as its `thread`."""

    @classmethod
    def numbered(cls, texts: pa.StringArray, first: int = 1) -> "Lines":
        number = np.arange(first, first + len(texts))
        return cls(texts, number, number, np.full(len(texts), Timing.ORDINAL))

    @classmethod
    def none(cls) -> "Lines":
        return cls.numbered(arrays.strings([]))

    @cached_property
    def shapes(self) -> Shapes:
        """The text, for patterns."""
        return Shapes(self.text)

    def __len__(self) -> int:
        return len(self.number)

    def __getitem__(self, rows: Ints | Mask) -> "Lines":
        if rows.dtype == bool and rows.all():
            return self
        more = {key: column[rows] for key, column in self.more.items()}
        return Lines(text.pick(self.text, rows), self.number[rows], self.time[rows], self.timing[rows], more)

    def __add__(self, later: "Lines") -> "Lines":
        if not len(self) or not len(later):
            return self if len(self) else later
        return Lines(
            pa.concat_arrays([self.text, later.text]),
            np.append(self.number, later.number),
            np.append(self.time, later.time),
            np.append(self.timing, later.timing),
            {key: np.append(self.column(key), later.column(key)) for key in {**self.more, **later.more}},
        )

    def have(self, pattern: str) -> bool:
        """Whether any of the lines matches."""
        return bool(len(self) and text.matches(self.shapes, pattern).any())

    def in_order(self) -> "Lines":
        """By their numbers. The parts of one line stay in their order."""
        return self if (np.diff(self.number) >= 0).all() else self[np.argsort(self.number, kind="stable")]

    def glued_before(self, stop: Ints) -> "Lines":
        """The text before `stop`, where that is above 0: output with no line end, before another line."""
        rows = stop > 0
        fronts = self[rows]
        texts = pc.ascii_rtrim_whitespace(text.between(fronts.text, 0, stop[rows]))
        return fronts.with_text(texts).having(glued=np.ones(len(fronts), np.int64))

    def split(self, row: int) -> tuple["Lines", "Lines"]:
        is_before = np.arange(len(self)) < row
        return self[is_before], self[~is_before]

    def column(self, key: str) -> Ints:
        return self.more[key] if key in self.more else np.full(len(self), UNKNOWN)

    def having(self, **more: Ints) -> "Lines":
        return evolve(self, more={**self.more, **more})

    def with_text(self, texts: pa.StringArray) -> "Lines":
        """The same lines with other text: what is left after a header, say."""
        return evolve(self, text=texts)

    def timed(self, time: Ints, known: Mask, timing: Timing, before: int) -> "Lines":
        """The same lines with these times. One whose time is not known takes that of the line before."""
        timings = np.where(known, timing, Timing.BOUNDED)
        return evolve(self, time=arrays.forward_filled(time, known, before), timing=timings)

    def count_and_place(self, chosen: Mask) -> tuple[int, str | None]:
        return count_and_place(self.number, chosen)


def count_and_place(numbers: Ints, chosen: Mask) -> tuple[int, str | None]:
    """How many lines are chosen and where the first is, as `Recorder.skip` takes them."""
    return int(np.count_nonzero(chosen)), f"line {numbers[chosen.argmax()]}" if chosen.any() else None


class LineRecorder:
    """Draws lines as events that say where in the log they are, and how they got their time."""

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
        columns = {**(args or {}), **_place_and_timing(lines)}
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


def _place_and_timing(lines: Lines) -> dict[str, Any]:
    # Line numbers do not repeat, so they are coded here without a search for repeats.
    columns: dict[str, Any] = {"line": arrays.coded(np.arange(len(lines)), arrays.to_arrow(lines.number))}
    if (unmeasured := lines.timing != Timing.MEASURED).any():
        columns["timing"] = only(Coded(_TIMINGS, lines.timing), unmeasured)
    for key in ("not_before_ns", "not_after_ns", "seen_ns"):
        if key in lines.more:
            columns[key] = only(lines.more[key], lines.more[key] != UNKNOWN)
    return columns
