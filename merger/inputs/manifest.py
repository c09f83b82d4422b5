"""A merge described as objects. A TOML manifest has the same parts under the same names."""

from collections.abc import Iterable, Mapping, Sequence
from os import PathLike
from typing import Any, TypeAlias

from attrs import Factory, field, frozen

from tracemerge.timeline.wording import parse_duration

AnyPath: TypeAlias = str | PathLike[str]


class ObservedHost(str):
    """The host that `record` ran on. It is only a default: a program may gather traces of other hosts.

    With a `machine`, it reads like `worker (3f9a0c21d4e7)`: containers on two machines may have one name.
    """

    name: str

    def __new__(cls, name: str, machine: str | None = None) -> "ObservedHost":
        host = super().__new__(cls, f"{name} ({machine})" if machine else name)
        host.name = name
        return host

    def is_same(self, name: str) -> bool:
        """`node7` and `node7.example.com` are one host."""
        shorter, longer = sorted((f"{self.name}.".lower(), f"{name}.".lower()), key=len)
        return longer.startswith(shorter)

    def or_stated(self, stated: str | None) -> str:
        """The host of a file that states this one, if any."""
        return stated if stated and not self.is_same(stated) else str(self)


@frozen(init=False)
class Source:
    """One input, with what the file cannot say about itself.

    `path` is a file, a folder, a glob, an archive, or `-` for standard input. It may also be the events
    themselves: an Arrow table, a data frame, or an iterable of mappings. Further keywords are options of the
    reader, as `tracemerge formats` lists them.
    """

    path: Any
    format: str | None
    label: str | None
    host: str | None
    clock: str | None
    offset: int | None
    """Nanoseconds, given as an integer or as text like `"-1.5ms"`."""
    options: Mapping[str, Any]

    def __init__(
        self,
        path: AnyPath | Iterable[Any],
        *,
        format: str | None = None,
        label: str | None = None,
        host: str | None = None,
        clock: str | None = None,
        offset: str | int | None = None,
        **options: Any,
    ) -> None:
        nanoseconds = None if offset is None else parse_duration(offset)
        self.__attrs_init__(path, format, label, host, clock, nanoseconds, options)

    def settings(self) -> dict[str, Any]:
        """The keywords that were given."""
        common = {key: getattr(self, key) for key in SOURCE_KEYS}
        return {key: value for key, value in common.items() if value is not None} | dict(self.options)


SOURCE_KEYS = ("format", "label", "host", "clock", "offset")


@frozen(kw_only=True)
class ClockSpec:
    """`[clocks.NAME]`: a counter that sources and syncs can name."""

    hz: int | float | None = None
    bits: int | None = None
    """The width of a counter that wraps."""
    wander_ppm: int | float | None = None
    """How much its rate may change during the run. The stated error rests on this."""


@frozen(kw_only=True)
class Sync:
    """`[[sync]]`: readings of `clock`, each taken between two readings of `reference`.

    Give `samples` as (ticks, before, after), or the `path` of a table and the names of its three columns.
    """

    clock: str
    reference: str
    samples: Sequence[Sequence[int]] | None = None
    path: AnyPath | None = None
    ticks: str = "ticks"
    before: str = "before"
    after: str = "after"
    host: str | None = None
    reference_host: str | None = None
    """Where `reference` was read, if not on `host`."""


@frozen(kw_only=True)
class Events:
    """One side of a match. All but `key` are globs."""

    source: str
    name: str = "*"
    category: str = "*"
    track: str = "*"
    key: str | None = None
    """An argument. Without it, an event's key is its number from 0, in time order."""


@frozen(kw_only=True)
class Match:
    """`[[match]]`: each `inner` event lies within the `outer` one that has the same key.

    Or each `effect` begins no earlier than its `cause`.
    """

    outer: Events | None = None
    inner: Events | None = None
    cause: Events | None = None
    effect: Events | None = None


@frozen(kw_only=True)
class Manifest:
    """Sources, and what ties their clocks together. It can be given wherever an input can."""

    sources: Sequence[Source | AnyPath] = field(factory=tuple, converter=tuple)
    clocks: Mapping[str, ClockSpec] = Factory(dict)
    syncs: Sequence[Sync] = field(factory=tuple, converter=tuple)
    matches: Sequence[Match] = field(factory=tuple, converter=tuple)
    communication: Mapping[str, str] = Factory(dict)
    """Globs on the names of device work that communicates, each with an operation like `all_reduce`."""


AnyInput: TypeAlias = AnyPath | Source | Manifest
