"""What `summary.csv` adds to a trace: when its zero was, and how long the program's ranges truly were.

XRT writes it at exit. It holds the wall clock in whole milliseconds, and further down the time since
profiling began. Profiling begins after the trace's zero, and before its first event.
"""

import re
from collections.abc import Mapping
from datetime import datetime
from typing import NamedTuple

from tracemerge.timeline import decimals

from ..common import limits
from ..common.input import Input

MILLISECOND = 10**6
# The wall clock is rounded down, and the tables between the two numbers take a moment to write.
_WRITING_NS = 3 * MILLISECOND
_DATE_SLACK_SECONDS = 2
# Its numbers have six digits.
_PRECISION = 1e-5
_NUMBER = r"\d[\d.]*(?:e[+-]\d+)?"
_RANGE = re.compile(rf"(?m)^(.*),\d+,({_NUMBER}),({_NUMBER}),({_NUMBER}),{_NUMBER},*\r?$")


class Lengths(NamedTuple):
    """Of the ranges with one label and tooltip, in nanoseconds."""

    shortest: int
    longest: int
    total: int

    def agree_with(self, other: "Lengths") -> bool:
        return all(abs(a - b) <= _PRECISION * a + 10 for a, b in zip(self, other, strict=True))


class Summary(NamedTuple):
    program: str
    written: datetime | None
    end_ns: int | None
    """On the wall clock."""
    run_ns: int | None
    ranges: Mapping[str, Lengths]
    """By label and tooltip, with a comma between them."""

    @classmethod
    def of(cls, file: Input) -> "Summary":
        with file.open_text() as stream:
            text = stream.read(limits.MAX_RECORD_BYTES).decode(errors="replace")

        def value(pattern: str) -> str:
            return found[1].strip() if (found := re.search(pattern, text)) else ""

        ranges: dict[str, Lengths] = {}
        # XRT tells labels apart by their addresses, so one text may have several rows.
        for name, *numbers in _RANGE.findall(value(r"(?s)User Level Ranges(.*?)(?:\n[,\r]*\n|$)")):
            own = Lengths(*(decimals.scaled_integer(number, 6) or 0 for number in numbers))
            known = ranges.get(name, own._replace(total=0))
            ranges[name] = Lengths(min(known[0], own[0]), max(known[1], own[1]), known.total + own.total)
        return cls(
            value(r"Profiled application: *([^,\r\n]*)"),
            generated_on(text),
            decimals.scaled_integer(value(r"Msec since Epoch: *(\d{13})\b"), 6),
            decimals.scaled_integer(value(rf"APPLICATION_RUN_TIME_MS,all,({_NUMBER}),"), 6),
            ranges,
        )

    def is_of_run(self, written: datetime | None, last_ns: int) -> bool:
        """Whether a trace that was begun at that time and has an event that late can be of this run."""
        if self.run_ns is None or not (written and self.written):
            return False
        earlier, slack = (self.written - written).total_seconds(), _DATE_SLACK_SECONDS
        return -slack <= earlier <= self.run_ns / 1e9 + slack and last_ns <= self.run_ns + slack * 10**9

    def zero(self, first_ns: int) -> tuple[int, int] | None:
        """The trace's zero on the wall clock, and its error. `first_ns` is the trace's first event."""
        if self.end_ns is None or self.run_ns is None:
            return None
        return self.end_ns - self.run_ns, max(first_ns, _WRITING_NS) + round(_PRECISION * self.run_ns)


def generated_on(text: str) -> datetime | None:
    found = re.search(r"Generated on\W+(\d{4}-\d\d-\d\d \d\d:\d\d:\d\d)", text)
    try:
        return found and datetime.fromisoformat(found[1])
    except ValueError:
        return None
