"""Where an event is drawn, as a reader declares it.

Tracks are values: two that compare equal are one track, in one source or across the sources of a host.
Fields that only describe a track take no part in that comparison.
"""

from collections.abc import Iterator, Mapping
from typing import TypeAlias

from attrs import field, frozen

Key: TypeAlias = int | str


class UnnamedMachine(str):
    """A name made up for a host that its file only numbers. In another file it means another host."""


@frozen(cache_hash=True)
class Process:
    """An operating-system process."""

    pid: int
    name: str = field(default="", eq=False)
    machine: str = field(default="", kw_only=True)
    """Tells hosts apart where one file holds several. Empty for the file's own."""
    order: int = field(default=0, kw_only=True, eq=False)
    """Its place among the processes of its source, lowest first, where the producer states one."""
    is_made_up: bool = field(default=False, kw_only=True, eq=False)
    """The producer chose the pid itself, so the same pid in another source is something else."""
    carried: bytes = field(default=b"", kw_only=True, eq=False)


@frozen(cache_hash=True)
class Thread:
    """A thread. With no `process`, it joins whichever process another source saw it in."""

    process: Process | None
    tid: int
    name: str = field(default="", eq=False)
    carried: bytes = field(default=b"", kw_only=True, eq=False)


@frozen(cache_hash=True)
class Device:
    """One accelerator: the group `GPU 0 · NVIDIA H200` is `Device("GPU", 0, "NVIDIA H200")`."""

    kind: str
    index: int | None = None
    name: str = field(default="", eq=False)
    scope: str = field(default="", kw_only=True)
    """Set where the index means something only within, say, one process: `"pid 4100"`."""
    ran: tuple[str, Key] | None = field(default=None, kw_only=True)
    """A series and a key. If another source holds that key, this is the device that it was on."""
    join: bool = field(default=False, kw_only=True)
    """It was only named, by the user or a monitor, so it joins the one device that matches."""
    facts: Mapping[str, float] = field(factory=dict, kw_only=True, eq=False)
    """What other sources may need to know, such as a clock's rate."""
    description: str = field(default="", kw_only=True, eq=False)
    uuid: str = field(default="", kw_only=True, eq=False)
    bus_id: str = field(default="", kw_only=True, eq=False)
    """Its PCI address. Unlike `index`, this and `uuid` are the same in every process that sees the card."""


@frozen(cache_hash=True)
class Group:
    """A top-level group of one source, for what is neither a process nor a device."""

    name: str = ""
    """Empty stands for the source's label."""
    description: str = field(default="", kw_only=True, eq=False)


@frozen(cache_hash=True)
class Track:
    """A row of slices and instants, or a group of further tracks."""

    parent: "AnyTrack | None"
    name: str
    key: Key = field(default="", kw_only=True)
    """Tells apart siblings of one name."""
    machine: str = field(default="", kw_only=True)
    """For a track with no parent, as for a `Process`."""
    order: int = field(default=0, kw_only=True, eq=False)
    """Siblings are sorted by this, then by name with numbers in natural order."""
    description: str = field(default="", kw_only=True, eq=False)
    carried: bytes = field(default=b"", kw_only=True, eq=False)


@frozen(cache_hash=True)
class Counter(Track):
    """A row of values over time."""

    unit: str = field(default="", kw_only=True, eq=False)


AnyTrack: TypeAlias = Process | Thread | Device | Group | Track


def parent_of(track: AnyTrack) -> AnyTrack | None:
    if isinstance(track, Thread):
        return track.process
    return track.parent if isinstance(track, Track) else None


def ancestry(track: AnyTrack | None) -> Iterator[AnyTrack]:
    """The track and each one above it."""
    while track is not None:
        yield track
        track = parent_of(track)


def root_of(track: AnyTrack) -> AnyTrack:
    while (parent := parent_of(track)) is not None:
        track = parent
    return track
