"""Finds the track of each row: in the file's metadata, or else from the row's own columns.

The metadata lacks a track in a file of an earlier release, and for rows that a user added from another file.
"""

import re
from collections.abc import Mapping
from itertools import count
from typing import Any, NamedTuple

import msgspec
import numpy as np

from tracemerge.timeline import (
    AnyTrack,
    Coded,
    Counter,
    Device,
    Group,
    Process,
    Recorder,
    Thread,
    Track,
    arrays,
)
from tracemerge.timeline.arrays import Mask
from tracemerge.timeline.coded import distinct
from tracemerge.timeline.flat_table import TRACKS_KEY, StoredTrack
from tracemerge.timeline.merged import TrackKind
from tracemerge.timeline.model.origins import Origin

_PID_STRIDE = 10_000_000  # what our outputs add to a pid that two hosts or ranks share
_NOT_PLACED = re.compile(r"\((unaligned|order-only)\)")


class _Place(NamedTuple):
    """What a row's columns say of its track."""

    track_id: int | None
    root: str
    track: str
    source: str
    host: str
    rank: int | None
    pid: int | None
    tid: int | None
    is_counter: bool


class Tracks:
    def __init__(self, stated: Mapping[str, str], out: Recorder) -> None:
        self._out = out
        self._stored: dict[int | None, tuple[StoredTrack, AnyTrack]] = {}
        try:
            for stored in msgspec.json.decode(stated.get(TRACKS_KEY, "[]"), type=list[StoredTrack]):
                parent = None if stored.parent is None else self._stored[stored.parent][1]
                self._stored[stored.id] = stored, _from_metadata(stored, parent)
        except (msgspec.MsgspecError, KeyError):
            out.damage("the list of tracks in its metadata is broken, so tracks are taken from the rows")
        self._stand_ins: dict[_Place, AnyTrack] = {}
        self._processes: dict[int, tuple[Any, ...]] = {}
        self._first_ids: dict[AnyTrack, int | None] = {}
        self.origins: dict[AnyTrack, str] = {}

    def of_rows(self, columns: Mapping[str, Any], is_counter: Mask) -> Coded[AnyTrack]:
        texts = (arrays.to_numpy(columns[name].indices) for name in ("root", "track", "source"))
        rows, codes = distinct(arrays.to_numpy(columns["track_id"]), *texts, is_counter.view(np.uint8))
        cells = [columns[name].take(arrays.to_arrow(rows)).to_pylist() for name in _Place._fields[:-1]]
        places = map(_Place._make, zip(*cells, is_counter[rows].tolist(), strict=True))
        return Coded([self._stand_in(place) for place in places], codes)

    def _stand_in(self, place: _Place) -> AnyTrack:
        """Rows of one track may have different origins, so each place gets a track that is then moved."""
        if place not in self._stand_ins:
            stand_in = self._stand_ins[place] = Track(None, "", key=len(self._stand_ins))
            track, origin = self._stated(place) or (self._from_columns(place), _origin_from_columns(place))
            self._out.move(stand_in, track)
            if origin:
                self.origins[stand_in] = origin
        return self._stand_ins[place]

    def _stated(self, place: _Place) -> tuple[AnyTrack, str] | None:
        if place.track_id not in self._stored:
            return None
        stored, track = self._stored[place.track_id]
        described = stored.root, stored.path, isinstance(track, Counter)
        return (track, stored.origin) if described == (place.root, place.track, place.is_counter) else None

    def _from_columns(self, place: _Place) -> AnyTrack:
        """The columns do not say which roots are devices, so all that are no process become groups."""
        parent: AnyTrack = Group(place.root)
        is_root = place.track == place.root and place.tid is None and not place.is_counter
        names = [] if is_root else place.track.split(" / ")
        if place.pid is not None:
            parent = self._process(place, place.pid)
            if place.tid is not None and len(names) > place.is_counter:
                name = names.pop(0)
                parent = Thread(parent, place.tid, "" if name == f"thread {place.tid}" else name)
        if not names:
            return parent
        for name in names[:-1]:
            parent = Track(parent, name)
        kind = Counter if place.is_counter else Track
        is_first_of_its_name = (
            self._first_ids.setdefault(kind(parent, names[-1]), place.track_id) == place.track_id
        )
        return kind(parent, names[-1], key="" if is_first_of_its_name else str(place.track_id))

    def _process(self, place: _Place, pid: int) -> Process:
        owner = place.root, place.host, place.rank, pid
        free = next(n for n in count(pid, _PID_STRIDE) if self._processes.setdefault(n, owner) == owner)
        # A process with no name is shown by its pid, or by its host alone.
        return Process(free, "" if place.root in (f"process {pid}", place.host) else place.root)


def _from_metadata(stored: StoredTrack, parent: AnyTrack | None) -> AnyTrack:
    details: dict[str, Any] = {"key": stored.id, "order": stored.order, "description": stored.description}
    match stored.kind, parent:
        case TrackKind.PROCESS, None:
            return Process(stored.number, stored.name, order=stored.order)
        case TrackKind.THREAD, Process() as process:
            return Thread(process, stored.number, stored.name)
        case TrackKind.DEVICE, None:
            # Its whole name serves as its kind, so that the name stays as it is.
            return Device(stored.name, description=stored.description)
        case TrackKind.GROUP, None:
            return Group(stored.name, description=stored.description)
        case TrackKind.COUNTER, _:
            return Counter(parent, stored.name, unit=stored.unit, **details)
    return Track(parent, stored.name, **details)


def _origin_from_columns(place: _Place) -> str:
    """Only a mark in the names tells how the source was placed, and nothing tells its error."""
    mark = _NOT_PLACED.search(f"{place.root} {place.track}")
    placement: Any = mark[1] if mark else "assumed"
    return Origin(place.source, place.host, place.rank, placement, None).to_json()
