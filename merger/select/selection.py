"""Which part of the timeline to keep."""

import re
from collections.abc import Iterable
from decimal import Decimal
from numbers import Integral
from typing import TypeAlias

from attrs import field, frozen

from tracemerge.timeline.errors import UsageError
from tracemerge.timeline.wording import parse_duration

UI_EVENTS = 4_000_000
"""About as many slices as the Perfetto UI holds."""

Numbers: TypeAlias = int | str | Iterable[int | str | range] | None

_RANGE = re.compile(r"\s*([0-9]{1,18})\s*(?:-\s*([0-9]{1,18})\s*)?")
_COUNT = re.compile(r"([0-9]{1,3}(?:[,_][0-9]{3}){1,5}|[0-9]{1,18})|([0-9]{1,9}(?:\.[0-9]{1,6})?)([kKmM])")
_MULTIPLES = {"k": 10**3, "m": 10**6}


def as_globs(patterns: str | Iterable[str]) -> tuple[str, ...]:
    return (patterns,) if isinstance(patterns, str) else tuple(patterns)


def _ranges(numbers: Numbers) -> tuple[range, ...]:
    if numbers is None:
        return ()
    found: list[range] = []
    for each in numbers if isinstance(numbers, Iterable) and not isinstance(numbers, str) else [numbers]:
        found += [each] if isinstance(each, range) else map(_range, str(each).split(","))
    return tuple(found)


def _range(text: str) -> range:
    match = _RANGE.fullmatch(text)
    if match and (numbers := range(int(match[1]), int(match[2] or match[1]) + 1)):
        return numbers
    raise UsageError(f"{text!r} is no rank or step; write numbers and rising ranges, like 0,4-7")


def is_among(number: int | None, ranges: Iterable[range]) -> bool:
    return number is not None and any(number in each for each in ranges)


def _slice_count(count: bool | int | str | None) -> int | None:
    if count is None or isinstance(count, bool):
        return UI_EVENTS if count else None
    number = int(count) if isinstance(count, Integral) else 0
    if isinstance(count, str) and (match := _COUNT.fullmatch(count)):
        plain, digits, multiple = match.groups()
        number = int(plain.replace(",", "") if plain else Decimal(digits) * _MULTIPLES[multiple.lower()])
    if number < 1:
        raise UsageError(f"cannot fit into {count!r} slices; write a number from 1, like 500000, 500k or 2M")
    return number


def _check_time(_owner: object, _field: object, time: str | int | None) -> None:
    if time is not None:
        split_time(time)


def split_time(time: str | int) -> tuple[int, bool]:
    """Its nanoseconds, and whether they are absolute."""
    text = str(time).strip()
    if text.removeprefix("@").isdecimal():
        return int(text.removeprefix("@")), text != "0"
    return parse_duration(text.removeprefix("@")), text.startswith("@")


@frozen(kw_only=True)
class Selection:
    """Cuts a trace down. Alignment still uses all evidence, and the report counts what was left out.

    An event is kept if it meets every field that is set, by any of that field's values.

    `start` and `end` are durations from the trace's start, like `"1.5s"`. With `@` in front, or as an
    integer of nanoseconds, they are times of the timeline. A slice that crosses either is kept whole.
    `only` and `exclude` are globs on a rank (`"rank 3"`), a device (`"GPU 0"`), a track, a source's label
    or a category.
    """

    start: str | int | None = field(default=None, validator=_check_time)
    end: str | int | None = field(default=None, validator=_check_time)
    only: tuple[str, ...] = field(default=(), converter=as_globs)
    exclude: tuple[str, ...] = field(default=(), converter=as_globs)
    name: tuple[str, ...] = field(default=(), converter=as_globs)
    """Globs on an event's name. A counter has its track's."""
    rank: tuple[range, ...] = field(default=(), converter=_ranges)
    """A number, several, or text like `"0,4-7"`."""
    step: tuple[range, ...] = field(default=(), converter=_ranges)
    """Training steps, written like `rank`: each rank's own, with the device work that they launched."""
    around: tuple[str, ...] = field(default=(), converter=as_globs)
    """Sources, or globs on events' names. What happened during them is kept."""
    min_duration: int = field(default=0, converter=parse_duration)
    """Shorter slices are left out."""
    clip: bool = False
    """Whether to cut slices at the edges of the chosen time."""
    fit: int | None = field(default=None, converter=_slice_count)
    """Leave out detail until at most so many slices remain. `True` stands for what the UI holds."""
    args: bool = True
    """Whether to keep arguments."""
