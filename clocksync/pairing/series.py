"""The operations of one rank in one group, or on one stream, in the order in which they began."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from attrs import evolve, frozen
from numpy.typing import NDArray

from tracemerge.timeline import Device, Process, arrays
from tracemerge.timeline.arrays import Floats, Ints, Mask
from tracemerge.timeline.coded import Coded, groups
from tracemerge.timeline.model.evidence import NO_STEP, RankGroup, Role
from tracemerge.timeline.model.tracks import AnyTrack, root_of

from ..joins import Parked
from ..mapping import Readings
from ..participant import Participant, Side

_COLUMNS = ("begin", "end", "kinds", "synchronises", "steps", "places", "keys", "events")


@frozen(eq=False)
class Series:
    side: Side
    name: str
    group: RankGroup
    owner: AnyTrack | None
    """The device or process that they ran on."""
    stream: str
    origin: int
    begin: Floats
    end: Floats
    """Nanoseconds since `origin`."""
    kinds: Ints
    synchronises: Mask
    steps: Ints
    places: Ints
    """Each one's position within its step."""
    keys: NDArray[Any] | None
    events: Ints | None

    def __len__(self) -> int:
        return len(self.end)

    @property
    def source(self) -> Participant:
        return self.side.source

    @property
    def rank(self) -> int | None:
        return self.source.recording.rank

    @property
    def pid(self) -> int | None:
        return self.owner.pid if isinstance(self.owner, Process) else None

    @property
    def doubt(self) -> float:
        """How far these times may be off on their own clock."""
        mended = self.source.recording.device_doubts
        own = mended.get(self.owner, 0) if isinstance(self.owner, Device) else 0
        return own + self.source.resolution(self.side.clock)

    def take(self, rows: Ints | Mask | slice) -> "Series":
        columns = {name: getattr(self, name) for name in _COLUMNS}
        return evolve(self, **{name: column[rows] for name, column in columns.items() if column is not None})

    def readings(self, times: Floats) -> Readings:
        return Readings(self.origin, np.zeros(len(times), np.int64), times)


def load_series(parked: Parked) -> Iterator[Series]:
    """Where kernels name no group, their stream is the best sign of one."""
    source, keyed = parked.source, parked.load().keyed
    count, tracks = len(keyed.begin), source.recording.tracks
    on: Coded[AnyTrack | None] = Coded([None], np.zeros(count, np.int32))
    if keyed.tracks is not None:
        on = Coded(tracks, keyed.tracks).used()
    is_by_stream = keyed.role is Role.COLLECTIVE and not keyed.group.is_named

    def home(track: AnyTrack | None) -> AnyTrack | None:
        root = track and root_of(track)
        return track if is_by_stream and isinstance(root, Device) else root

    homes = Coded.from_list(on.map(home).values).take(on.indices)
    for rows in groups(homes.indices):
        rows = rows[arrays.stable_order(keyed.begin[rows])]
        begin, end = (source.times(keyed.clock, ticks[rows]) for ticks in (keyed.begin, keyed.end))
        steps = np.full(len(rows), NO_STEP) if keyed.steps is None else keyed.steps[rows]
        track = homes.values[homes.indices[rows[0]]]
        yield Series(
            side=Side(source, keyed.clock),
            name=keyed.series,
            group=keyed.group,
            owner=track and root_of(track),
            stream=track.name if track else "",
            origin=begin.base,
            begin=begin.since(begin.base),
            end=end.since(begin.base),
            kinds=np.zeros(len(rows), np.int64) if keyed.kinds is None else keyed.kinds[rows],
            synchronises=np.ones(len(rows), bool) if keyed.synchronises is None else keyed.synchronises[rows],
            steps=steps,
            places=arrays.rows_since(arrays.run_starts(steps)),
            keys=None if keyed.keys is None else keyed.keys[rows],
            events=None if keyed.events is None else keyed.events[rows],
        )
