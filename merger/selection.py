"""Which part of the timeline to keep."""

from collections.abc import Iterable

from attrs import field, frozen

from tracemerge.timeline.durations import parse_duration


def _globs(patterns: str | Iterable[str]) -> tuple[str, ...]:
    return (patterns,) if isinstance(patterns, str) else tuple(patterns)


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

    `start` and `end` are durations from the trace's start, like `"1.5s"`. With `@` in front, or as an
    integer of nanoseconds, they are times of the timeline. A slice that crosses either is kept whole.
    `only` and `exclude` are globs on a rank (`"rank 3"`), a device (`"GPU 0"`), a track, a source's label
    or a category.
    """

    start: str | int | None = field(default=None, validator=_check_time)
    end: str | int | None = field(default=None, validator=_check_time)
    only: tuple[str, ...] = field(default=(), converter=_globs)
    exclude: tuple[str, ...] = field(default=(), converter=_globs)
    min_duration: int = field(default=0, converter=parse_duration)
    """Shorter slices are left out."""
    args: bool = True
    """Whether to keep arguments."""
