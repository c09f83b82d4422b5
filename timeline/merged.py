"""What an exporter is given: one timeline, with its tracks and its events in time order."""

from abc import abstractmethod
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from enum import Enum
from typing import BinaryIO, NamedTuple, TypeAlias, TypeVar

import numpy as np
import pyarrow as pa
from attrs import Factory, define, frozen

from .arrays import INT64_MAX, Ints, Mask
from .model.clocks import Clock
from .model.origins import Origin, Part
from .store.builder import Ticks
from .store.recording import Findings


class TrackKind(Enum):
    PROCESS = "process"
    THREAD = "thread"
    DEVICE = "device"
    GROUP = "group"
    TRACK = "track"
    COUNTER = "counter"


@define
class MergedTrack:
    """A track of the timeline. Its id is its position in the list, where parents come first."""

    kind: TrackKind
    parent: int | None
    name: str
    host: str
    rank: int | None = None
    number: int | None = None
    """The pid or tid as the producer wrote it. Two hosts may both have used it."""
    order: int = 0
    """The position among its siblings."""
    unit: str = ""
    description: str = ""
    carried: bytes = b""
    carried_format: str = ""
    sources: list[int] = Factory(list)
    """The sources that have events on it or below it."""
    name_parts: list[str] = Factory(list)
    """What the name is made of, such as a rank, a host, `GPU 0` and a model. Each can select the track."""
    origin: Origin | None = None
    """Set where it has events of its own."""
    is_left_out: bool = False
    """The selection left nothing on it or below it. It has no name, and is not to be written."""


@frozen
class MergedSource:
    label: str
    host: str
    carried_format: str
    """The format of its events' `carried` bytes; empty if there are none."""
    has_own_pids: bool = True
    """False for a source of an earlier output, in which all hosts' pids were made distinct."""


@frozen
class Carried:
    """Records that only an exporter of their format can write, with their times already placed."""

    format: str
    source: int
    payloads: Sequence[bytes]


@frozen
class Relocation:
    """What a reader needs to put its carried records on the timeline."""

    source: int
    """The source's position among all; it can keep ids apart."""
    place: Callable[[Clock, Ticks], Ints]
    """Timeline nanoseconds for ticks of a clock that the reader named."""
    timeline_clock: str
    findings: Findings
    clock_offsets: Mapping[str, int] = Factory(dict)
    """How far each clock of `Timeline.readings` is ahead of the timeline."""
    host_number: Callable[[str], int] = lambda machine: 0
    """The position in `Timeline.hosts` of a `Process.machine` of this source, or of its own host for ""."""
    alone: bool = False
    """There is no other source, so records that speak for the whole trace are still true."""
    window: tuple[int, int] | None = None
    """The first and last nanosecond to keep, if the timeline is cut down or split."""


class Blame(NamedTuple):
    """Waits that lead to the member of their collective that came last."""

    row: Ints
    """Of `Overview.slices`."""
    collective: Ints
    owner: Ints
    begin: Ints
    """That member's top-level track, and its start."""


class Targets(NamedTuple):
    """The real slices that some slices of the overview stand for."""

    row: Ints
    """Of `Overview.slices`."""
    track: Ints
    begin: Ints
    end: Ints


NO_BLAME, NO_TARGETS = Blame(*np.empty((4, 0), np.int64)), Targets(*np.empty((4, 0), np.int64))


@frozen
class StartView:
    window: tuple[int, int]
    expanded: Sequence[str] = ()
    """The names of the groups to open."""


@frozen(eq=False)
class Overview:
    tracks: Sequence[MergedTrack]
    """They follow those of the timeline."""
    slices: pa.RecordBatch
    """With `track`, `begin`, `end`, `name` and `args`, by track and time. Those of a track never overlap."""
    blame: Blame = NO_BLAME
    targets: Targets = NO_TARGETS
    pinned: str = ""
    """The name of a row that belongs above all others, but that a viewer would sort below some."""


class FirstScreen(NamedTuple):
    """What the merge works out for a viewer. None of it is any source's event."""

    overview: Overview | None = None
    view: StartView | None = None


class Endings(NamedTuple):
    """Slices that began in an earlier window, and end in this one."""

    end: Ints
    track: Ints
    depth: Ints
    lane: Ints

    def take(self, rows: Mask) -> "Endings":
        return Endings._make(column[rows] for column in self)


class Window(NamedTuple):
    """The events that begin in one span of time."""

    batches: Iterable[pa.RecordBatch]
    last: int = INT64_MAX
    """Slices that end after this time are among the `endings` of a later window."""
    endings: Endings = Endings(*np.empty((4, 0), np.int64))
    threads: int = 1


Result = TypeVar("Result")
WriteWindow: TypeAlias = Callable[[Window, BinaryIO], Result]


class WindowedBatches(Iterator[pa.RecordBatch]):
    """Batches that an exporter need not take itself, if its format can be written in parts."""

    further_lanes: Sequence[tuple[int, int]]
    """Each track and lane that is in use, but for lanes 0."""
    is_untouched: bool = True
    """No batch was taken yet."""

    @abstractmethod
    def write_windows(self, write: WriteWindow[Result], file: BinaryIO) -> Iterator[Result]:
        """Has `write` called for each window, in any process, and joins what it writes in time order."""


@frozen
class Timeline:
    clock: str
    """The name of the clock whose nanoseconds the times are."""
    start: int
    end: int
    readings: Mapping[str, int]
    """What each known host clock read at `start`."""
    hosts: Sequence[str]
    """The timeline's own host comes first."""
    sources: Sequence[MergedSource]
    tracks: Sequence[MergedTrack]
    batches: Iterable[pa.RecordBatch]
    """Of schema `events.PLACED`, by `begin`. Events that begin together are in one batch, outermost first."""
    carried: Iterable[Carried] = ()
    jobs: int = 1
    """How many threads the exporter may use."""
    spread_tracks: Collection[int] = ()
    """The tracks that have events on a lane other than 0."""
    has_process_order: bool = False
    """The order of the processes matters: an input stated it, or they are of several ranks or hosts."""
    has_collectives: bool = False
    """Some events have the arguments that `derived` names."""
    first_screen: Callable[[], FirstScreen] = FirstScreen
    """Costs a pass over the devices' work."""
    part: Part | None = None
    carried_origin: Origin | None = None
    """Of the `carried` records."""
