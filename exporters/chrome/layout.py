"""Chrome JSON knows only processes and threads. A top-level track becomes the one, and a lane the other."""

from collections import Counter, defaultdict
from itertools import count
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa

from tracemerge.timeline import Timeline, arrays
from tracemerge.timeline.arrays import Ints
from tracemerge.timeline.merged import TrackKind

from ..paths import track_paths
from ..process_ids import distinct_ids, process_ids


class Layout:
    def __init__(self, timeline: Timeline) -> None:
        self._tracks, self._paths = timeline.tracks, track_paths(timeline.tracks)
        self._ids = process_ids(timeline)
        roots = [index for index, track in enumerate(self._tracks) if track.parent is None]
        self._pids = distinct_ids({root: self._ids.get(root) for root in roots})
        taken = {*self._ids.values(), *self._pids.values()}
        self._spare_tids = (tid for tid in count(1) if tid not in taken)
        self._positions = self._display_order()
        self._places: dict[int, str] = {}
        self._counters: Counter[tuple[int, str]] = Counter()
        self._unsent: list[bytes] = []
        for root, pid in self._pids.items():
            self._describe("process", {"pid": pid}, self._paths[root].name, self._positions[root])

    def places(self, track: Ints, lane: Ints) -> pa.StringArray:
        """For each event, the members that say where it is drawn."""
        keys, codes = np.unique(track.astype(np.int64) << 32 | lane, return_inverse=True)
        for key in keys.tolist():
            if key not in self._places:
                self._places[key] = _json(self._place(key >> 32, key & 0xFFFF_FFFF))[1:-1].decode()
        return arrays.strings([self._places[key] for key in keys.tolist()]).take(arrays.to_arrow(codes))

    def take_metadata(self) -> bytes:
        """The lines that name the processes and threads that are new since the last call."""
        unsent, self._unsent = self._unsent, []
        return b"".join(unsent)

    def _place(self, index: int, lane: int) -> dict[str, Any]:
        track, path = self._tracks[index], self._paths[index]
        place: dict[str, Any] = {"pid": self._pids[path.root]}
        if track.kind is TrackKind.COUNTER:
            name = f"{path.name} ({track.unit})" if track.unit else path.name
            self._counters[path.root, name] += 1
            namesakes = self._counters[path.root, name]
            return place | {"name": name} | ({"id": str(namesakes)} if namesakes > 1 else {})
        has_tid = index in self._ids and index != path.root and not lane
        place["tid"] = self._ids[index] if has_tid else next(self._spare_tids)
        name = f"{path.name} (overlapping)" if lane else path.name
        self._describe("thread", place, name, self._positions[index])
        return place

    def _describe(self, what: str, place: dict[str, Any], name: str, position: int) -> None:
        for key, value in (("name", arrays.utf8(name).decode()), ("sort_index", position)):
            self._unsent.append(
                _json({"ph": "M", "name": f"{what}_{key}", **place, "args": {key: value}}) + b",\n"
            )

    def _display_order(self) -> dict[int, int]:
        """Each track's position in the expanded tree."""
        children: dict[int | None, list[int]] = defaultdict(list)
        for index in sorted(range(len(self._tracks)), key=lambda index: self._tracks[index].order):
            children[self._tracks[index].parent].append(index)
        positions: dict[int, int] = {}
        waiting = children[None][::-1]
        while waiting:
            index = waiting.pop()
            positions[index] = len(positions)
            waiting += reversed(children[index])
        return positions


def _json(members: dict[str, Any]) -> bytes:
    return msgspec.json.encode(
        {
            key: arrays.utf8(value).decode() if isinstance(value, str) else value
            for key, value in members.items()
        }
    )
