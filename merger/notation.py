"""Sizes, times and numbers as the command line's options take them."""

import re
from collections.abc import Iterable

from tracemerge.timeline.errors import UsageError
from tracemerge.timeline.wording import some

_UNITS = (("s", 9), ("ms", 6), ("us", 3), ("ns", 0))
_MOST_RANGES = 12


def exact_duration(nanoseconds: int) -> str:
    """Like `1.234567ms`: every digit, and no space for a shell to split at."""
    unit, places = next(((unit, places) for unit, places in _UNITS if nanoseconds >= 10**places), _UNITS[0])
    whole, rest = divmod(nanoseconds, 10**places)
    return f"{whole}.{rest:0{places}}".rstrip("0").rstrip(".") + unit


def number_ranges(numbers: Iterable[int]) -> str:
    """Like `0,4-7`."""
    ranges: list[range] = []
    for number in sorted(set(numbers)):
        start = ranges.pop().start if ranges and ranges[-1].stop == number else number
        ranges.append(range(start, number + 1))
    return written_ranges(ranges)


def written_ranges(ranges: Iterable[range]) -> str:
    parts = [str(each.start) if len(each) == 1 else f"{each.start}-{each.stop - 1}" for each in ranges]
    return some(parts, _MOST_RANGES) if len(parts) > _MOST_RANGES else ",".join(parts)


def parse_size(size: str | int) -> int:
    """Bytes from text such as `512MB`. An integer already is bytes."""
    match = re.fullmatch(r"\s*(\d{1,18}(?:\.\d+)?)\s*(?:([KMGT])i?)?B?\s*", str(size), re.IGNORECASE)
    if not match or not float(match[1]):
        raise UsageError(f"{size!r} is no size; write a number and KB, MB or GB, like 512MB")
    return int(float(match[1]) * 1024 ** (" KMGT".index((match[2] or " ").upper())))
