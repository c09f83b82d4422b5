"""What an output says of where its events came from, so that merging it again claims no more than we knew."""

from enum import Enum
from typing import Annotated, Literal, Self

import msgspec

from .. import arrays

# Keys of a trace's attributes, of JSON's `otherData` and of Parquet's metadata.
HOST_KEY, PART_KEY, CARRIED_KEY = "tracemerge.host", "tracemerge.part", "tracemerge.carried"
ROLES_KEY = "tracemerge.roles"
"""Present if the events have their roles and facts."""
# Keys of the arguments of JSON's `thread_name` and `process_name` events.
THREAD_KEY, COUNTERS_KEY = "tracemerge.origin", "tracemerge.counters"

_Count = Annotated[int, msgspec.Meta(ge=0, le=2**63 - 1)]


class _Stated(msgspec.Struct, frozen=True, omit_defaults=True):
    def to_json(self) -> str:
        fields = msgspec.to_builtins(self).items()
        texts = {
            key: arrays.utf8(value).decode() if isinstance(value, str) else value for key, value in fields
        }
        return msgspec.json.encode(texts).decode()

    @classmethod
    def from_json(cls, text: object) -> Self | None:
        """None for anything else, since a file may hold whatever someone put there."""
        try:
            return msgspec.json.decode(text, type=cls) if isinstance(text, str | bytes) else None
        except (msgspec.MsgspecError, UnicodeError):
            return None


class DeviceTime(msgspec.Struct, frozen=True):
    """Which time of a device a selection or a part of a split stands for, as starts and stops."""

    recorded: tuple[tuple[_Count, _Count], ...]
    left_out: tuple[tuple[_Count, _Count], ...] | None
    """When only work ran that the file lacks. None if that was too often to say."""


class Lacks(Enum):
    """What a selection or a split left out of a source."""

    TIME = "time"
    """Only what lay outside the chosen time or steps."""
    EVENTS = "events"


class Origin(_Stated, frozen=True):
    """The source of one track's events. If several drew on it, this has all their labels and the worst."""

    label: str
    host: str
    rank: _Count | None
    placement: Literal["shared", "sampled", "inferred", "manual", "assumed", "unaligned", "order-only"]
    error_ns: _Count | None
    is_damaged: bool = False
    lost: _Count | None = 0
    sources: "tuple[Origin, ...]" = ()
    """Each by itself, if there are several. `Fact.SOURCE` points into these."""
    operations: tuple[str, ...] = ()
    """`Fact.OPERATION` points into these."""
    device_time: DeviceTime | None = None
    """One track of a device states it."""
    lacks: Lacks | None = None


class Part(_Stated, frozen=True):
    """One file of a split."""

    of: str
    """The name of the output that was split."""
    number: int
    start: int | None = None
    """In the file's own nanoseconds. What begins earlier is repeated from the part before."""
    total: int | None = None
