"""Numbers a source's clocks and tracks as its reader mentions them."""

from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np
from attrs import evolve, fields

from ..arrays import INT64_MAX, INT64_MIN, Ints, Mask
from ..errors import LimitError
from ..model.arguments import check_copies
from ..model.clocks import Clock
from ..model.tracks import AnyTrack, parent_of
from .recording import ClockUse, Recording

Ticks: TypeAlias = Ints | Sequence[int]


class Declarations:
    def __init__(self, recording: Recording, most_tracks: int) -> None:
        self._recording, self._most_tracks = recording, most_tracks
        self._name_bytes = 0
        self._clocks: dict[Clock, int] = {}
        self._tracks: dict[AnyTrack, int] = {}
        # What has been subtracted from each clock's ticks; decided by the first one seen.
        self._bias: dict[int, int] = {}

    def clock(self, clock: Clock) -> int:
        index = self._clocks.get(clock)
        if index is None:
            index = self._clocks[clock] = len(self._recording.clocks)
            self._recording.clocks.append(ClockUse(clock))
        return index

    def track(self, track: AnyTrack) -> int:
        index = self._tracks.get(track)
        return self.describe(track) if index is None else index

    def describe(self, track: AnyTrack) -> int:
        """Like `track`, but a known track takes over the name and whatever else this one says of it."""
        if (parent := parent_of(track)) is not None:
            self.describe(parent)
        tracks = self._recording.tracks
        index = self._tracks.setdefault(track, len(tracks))
        if index == len(tracks):
            tracks.append(track)
            self._name_bytes += len(track.name)
            check_copies(self._name_bytes)
            if index >= self._most_tracks:
                raise LimitError(f"has over {self._most_tracks:,} tracks, too many for its size")
        elif tracks[index] is not track:
            said: dict[str, Any] = {f.name: getattr(track, f.name) for f in fields(type(track)) if not f.eq}
            tracks[index] = evolve(tracks[index], **{name: value for name, value in said.items() if value})
        return index

    def move(self, track: AnyTrack, to: AnyTrack) -> None:
        self._recording.tracks[self.track(track)] = self._recording.tracks[self.describe(to)]

    def stored(self, clock: int, ticks: Ticks) -> tuple[Ints, Mask]:
        """Ticks as the columns hold them, and which of them fit. The others are stored as 0."""
        if not len(ticks):
            return np.empty(0, np.int64), np.empty(0, bool)
        if clock not in self._bias:
            self._bias[clock] = 2**63 if ticks[len(ticks) // 2] >= 2**62 else 0
            self._recording.clocks[clock].origin += self._bias[clock]
        bias = self._bias[clock]
        if isinstance(ticks, np.ndarray) and ticks.dtype != object:
            if ticks.dtype.kind not in "iu":
                raise TypeError(f"ticks must be integers, not {ticks.dtype}")
            fits = ticks >= 0 if bias else ticks <= INT64_MAX
            values = ticks.astype(np.int64, copy=False)
            values = values ^ INT64_MIN if bias else values
            return (values if fits.all() else np.where(fits, values, 0)), fits
        exact = np.array(ticks)
        if exact.dtype.kind in "iu":
            return self.stored(clock, exact)
        if not all(isinstance(tick, int | np.integer) for tick in ticks):
            raise TypeError("ticks must be integers")
        exact = np.array([int(tick) - bias for tick in ticks], object)
        fits = (exact >= INT64_MIN) & (exact <= INT64_MAX)
        return np.where(fits, exact, 0).astype(np.int64), fits
