"""Small pieces of the text that users read and write: durations, plurals and lists."""

import re
from collections.abc import Iterable, Sequence
from fnmatch import fnmatchcase
from fractions import Fraction
from typing import SupportsInt

from .errors import UsageError

UNKNOWN = "(unknown)"
"""In place of a name that the file has lost."""


def plural(count: SupportsInt, noun: str, several: str | None = None) -> str:
    """`1 arrow` or `1,200 arrows`. Give `several` where adding an s will not do."""
    number = int(count)
    return f"{number:,} {noun if number == 1 else several or noun + 's'}"


def some(names: Sequence[str], most: int = 5) -> str:
    """The first few names, and how many more there are."""
    listed = ", ".join(names[:most])
    return f"{listed} and {len(names) - most:,} more" if len(names) > most else listed


def cut(text: str, size: int) -> str:
    return text if len(text) <= size else f"{text[: size - 3]}..."


NANOSECONDS = {"ns": 1, "us": 10**3, "µs": 10**3, "μs": 10**3, "ms": 10**6, "s": 10**9}
NANOSECONDS |= {"min": 60 * 10**9, "h": 3600 * 10**9}
_DURATION = re.compile(r"\s*([+-]?(?:\d{1,30}(?:\.\d{0,30})?|\.\d{1,30})(?:[eE][+-]?\d{1,2})?)\s*(\S*)\s*")


def parse_duration(duration: str | int) -> int:
    """Nanoseconds from text such as `-1.5ms`. An integer already is nanoseconds."""
    if isinstance(duration, int):
        return duration
    match = _DURATION.fullmatch(str(duration).replace("_", ""))
    if match and (match[2] in NANOSECONDS or (not match[2] and not Fraction(match[1]))):
        return round(Fraction(match[1]) * NANOSECONDS.get(match[2], 1))
    raise UsageError(f"{duration!r} is no duration; write a number and ns, us, ms, s, min or h, like -1.5ms")


def format_duration(nanoseconds: float) -> str:
    """Three significant digits in the unit that suits."""
    day = 86_400e9
    units = (("years", 365.25 * day), ("days", day), ("h", 3600e9), ("s", 1e9), ("ms", 1e6), ("µs", 1e3))
    unit, size = next(((unit, size) for unit, size in units if abs(nanoseconds) >= size), ("ns", 1.0))
    value = nanoseconds / size
    return f"{value:.0f} {unit}" if abs(value) >= 100 else f"{value:.3g} {unit}"


def describe_move(nanoseconds: int) -> str:
    return f"moved {format_duration(abs(nanoseconds))} {'later' if nanoseconds > 0 else 'earlier'}"


def is_like(names: Iterable[str], patterns: Sequence[str]) -> bool:
    """Whether some name matches some glob. A name like `[memory]` also matches itself."""
    return any(
        name == pattern or fnmatchcase(name, pattern) for name in names if name for pattern in patterns
    )
