"""Some lines of a log, as columns."""

from collections.abc import Mapping
from enum import IntEnum
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from attrs import Factory, evolve, frozen

from tracemerge.timeline import arrays
from tracemerge.timeline.arrays import Ints, Mask

from . import text
from .shapes import Shapes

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

    def in_order(self) -> "Lines":
        """By their numbers. The parts of one line stay in their order."""
        return self if (np.diff(self.number) >= 0).all() else self[np.argsort(self.number, kind="stable")]

    def glued_before(self, stop: Ints) -> "Lines":
        """The output with no line end that came before another writer's line, which begins at `stop`."""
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

    def place(self, chosen: Mask) -> str | None:
        """Where the first chosen line is, for the report."""
        return f"line {self.number[chosen.argmax()]}" if chosen.any() else None
