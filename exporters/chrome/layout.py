"""Chrome JSON knows only processes and threads. A top-level track becomes the one, and a lane the other."""

from collections import Counter, defaultdict
from collections.abc import Mapping
from itertools import count
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa

from tracemerge.timeline import Timeline, arrays
from tracemerge.timeline.arrays import Ints
from tracemerge.timeline.merged import TrackKind
from tracemerge.timeline.model import origins

from ..flat import track_paths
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
        self._counters = self._counter_names()
        self._unsent: list[bytes] = []
        counters: defaultdict[int, dict[str, str]] = defaultdict(dict)
        for index, named in self._counters.items():
            if origin := self._tracks[index].origin:
                counters[self._paths[index].root][" id: ".join(named.values())] = origin.to_json()
        for root, pid in self._pids.items():
            if not self._tracks[root].is_left_out:
                more = {origins.COUNTERS_KEY: counters[root]} if root in counters else {}
                self._describe("process", {"pid": pid}, self._paths[root].name, self._positions[root], more)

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
            return place | self._counters[index]
        has_tid = index in self._ids and index != path.root and not lane
        place["tid"] = self._ids[index] if has_tid else next(self._spare_tids)
        name = f"{path.name} (overlapping)" if lane else path.name
        more = {origins.THREAD_KEY: track.origin.to_json()} if track.origin else {}
        self._describe("thread", place, name, self._positions[index], more)
        return place

    def _counter_names(self) -> dict[int, dict[str, str]]:
        """The `name` of each counter, and an `id` for those whose process has that name already."""
        seen: Counter[tuple[int, str]] = Counter()
        names = {}
        for index, (track, path) in enumerate(zip(self._tracks, self._paths, strict=True)):
            if track.kind is TrackKind.COUNTER and not track.is_left_out:
                name = arrays.utf8(f"{path.name} ({track.unit})" if track.unit else path.name).decode()
                seen[path.root, name] += 1
                namesakes = seen[path.root, name]
                names[index] = {"name": name} | ({"id": str(namesakes)} if namesakes > 1 else {})
        return names

    def _describe(
        self, what: str, place: dict[str, Any], name: str, position: int, more: Mapping[str, Any]
    ) -> None:
        named = {"name": arrays.utf8(name).decode(), **more}
        for key, args in (("name", named), ("sort_index", {"sort_index": position})):
            self._unsent.append(_json({"ph": "M", "name": f"{what}_{key}", **place, "args": args}) + b",\n")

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
