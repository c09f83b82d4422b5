"""Writes the object form of Chrome JSON, with one event on each line, a column at a time.

The format knows only processes and threads. So each top-level track becomes a process, and each lane of a
track becomes a thread.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from contextlib import nullcontext
from itertools import count
from typing import Any, BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from msgspec import json
from zlib_ng.gzip_ng import GzipNGFile

from tracemerge.timeline import Kind, Timeline, arrays
from tracemerge.timeline.arrays import Ints, Mask
from tracemerge.timeline.merged import TrackKind
from tracemerge.timeline.model import origins
from tracemerge.timeline.model.derived import NO_READING_CATEGORY
from tracemerge.timeline.model.events import column, is_no_reading
from tracemerge.timeline.signature import stated_by

from . import json_text
from .flat import counting_carried, track_paths
from .json_text import concatenate
from .process_ids import distinct_ids, process_ids

# Viewers read times as doubles, which hold microseconds with three decimals up to about here.
_LAST_EXACT_TIME = 10**15
_PHASES = {
    Kind.SLICE: '{"ph":"X",',
    Kind.INSTANT: '{"ph":"i","s":"t",',
    Kind.COUNTER: '{"ph":"C",',
    Kind.UNFINISHED: '{"ph":"B",',
}
_ARROW_ENDS = {"arrows_out": '{"ph":"s",', "arrows_in": '{"ph":"f","bp":"e",'}


class ChromeExporter:
    """Chrome JSON, for viewers and tools that do not read Perfetto's protobuf."""

    name = "chrome"
    suffixes = (".json", ".json.gz")

    def write(self, timeline: Timeline, file: BinaryIO, suffix: str) -> Mapping[str, int]:
        left_out: Counter[str] = Counter()
        with _gzip(file) if suffix.endswith(".gz") else nullcontext(file) as stream:
            for text in _texts(timeline, left_out):
                stream.write(text)
        return dict(+left_out)


def _gzip(file: BinaryIO) -> Any:
    """With no name and no time in its header, so that the same input gives the same bytes."""
    return GzipNGFile("", "wb", 3, file, mtime=0)  # type: ignore[no-untyped-call]


def _texts(timeline: Timeline, left_out: Counter[str]) -> Iterator[bytes]:
    origin = 0 if timeline.end < _LAST_EXACT_TIME else timeline.start - timeline.start % 10**9
    layout = _Layout(timeline)
    lines = _EventLines(layout, origin, left_out)
    yield json.encode(_header(timeline, origin))[:-1] + b',"traceEvents":[\n'
    # Every line ends in a comma, which the last one must not.
    held = layout.take_metadata()
    for batch in counting_carried(timeline, left_out):
        for part in lines.of(batch):
            for text in filter(len, (layout.take_metadata(), arrays.binary_parts(part)[1].tobytes())):
                yield held
                held = text
    yield held[:-2]
    yield b"\n]}\n"


def _header(timeline: Timeline, origin: int) -> dict[str, Any]:
    header: dict[str, Any] = {
        "otherData": stated_by(timeline, origin, has_roles=False) | {"tracemerge.origin": str(origin)},
        "displayTimeUnit": "ns",
    }
    wall_time = {timeline.clock: timeline.start, **timeline.readings}.get("realtime")
    if wall_time is not None:
        header["baseTimeNanoseconds"] = wall_time - timeline.start + origin
    return header


class _Layout:
    """Gives each lane its pid and tid, and writes the metadata events that name those."""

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
                self._places[key] = json.encode(self._place(key >> 32, key & 0xFFFF_FFFF))[1:-1].decode()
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
                name = arrays.valid_text(f"{path.name} ({track.unit})" if track.unit else path.name)
                seen[path.root, name] += 1
                namesakes = seen[path.root, name]
                names[index] = {"name": name} | ({"id": str(namesakes)} if namesakes > 1 else {})
        return names

    def _describe(
        self, what: str, place: dict[str, Any], name: str, position: int, more: Mapping[str, Any]
    ) -> None:
        named = {"name": arrays.valid_text(name), **more}
        for key, args in (("name", named), ("sort_index", {"sort_index": position})):
            self._unsent.append(
                json.encode({"ph": "M", "name": f"{what}_{key}", **place, "args": args}) + b",\n"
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


class _EventLines:
    """Turns events and their arrows into text. Times count from `origin`."""

    def __init__(self, layout: _Layout, origin: int, left_out: Counter[str]) -> None:
        self._layout, self._origin, self._left_out = layout, origin, left_out
        self._phases = arrays.strings([_PHASES[kind] for kind in sorted(_PHASES)])
        self._decimals = arrays.strings([f".{n:03}" if n else "" for n in range(1000)])
        self._unstarted = np.empty(0, np.int64)
        """Arrows whose start was left out, so that their end must be too."""

    def of(self, batch: pa.RecordBatch) -> Iterator[pa.StringArray]:
        """The text of each event and its arrows, in parts of bounded size."""
        place = self._layout.places(column(batch, "track"), column(batch, "lane"))
        place = concatenate(place, ',"ts":', self._microseconds(column(batch, "begin") - self._origin))
        arrows = self._arrows(batch, place)
        for rows in json_text.parts(batch):
            yield self._lines(batch[rows], place[rows], [ends[rows] for ends in arrows])

    def _lines(self, batch: pa.RecordBatch, place: pa.Array, arrows: list[pa.Array]) -> pa.StringArray:
        kind = column(batch, "kind")
        duration = concatenate(',"dur":', self._microseconds(column(batch, "end") - column(batch, "begin")))
        details = concatenate(
            pc.if_else(arrays.to_arrow(kind == Kind.SLICE), duration, ""),
            *(',"name":', json_text.quoted(batch["name"])),
            *(',"cat":', json_text.quoted(batch["category"])),
            *(',"args":', json_text.objects(batch["args"])),
        )
        is_counter = kind == Kind.COUNTER
        if is_counter.any():
            mark = pc.if_else(arrays.to_arrow(is_no_reading(batch)), f',"cat":"{NO_READING_CATEGORY}"', "")
            values = concatenate(mark, ',"args":{"value":', batch["value"].cast(pa.string()), "}")
            details = pc.if_else(arrays.to_arrow(is_counter), values, details)
        lines = concatenate(self._phases.take(batch["kind"]), place, details, "},\n", *arrows)
        no_number = is_counter & ~np.isfinite(column(batch, "value"))
        self._left_out["counter values that are not finite"] += int(no_number.sum())
        return lines.filter(arrays.to_arrow(~no_number)) if no_number.any() else lines

    def _arrows(self, batch: pa.RecordBatch, place: pa.Array) -> list[pa.StringArray]:
        """For each event, the lines of the arrows that start at it, and of those that end at it."""
        texts = []
        for name, phase in _ARROW_ENDS.items():
            offsets, arrows = arrays.list_parts(batch[name])
            if not len(arrows):
                continue
            ids, rows = arrays.to_numpy(arrows), np.repeat(np.arange(len(batch)), np.diff(offsets))
            kept = _is_innermost(batch)[rows]
            if name == "arrows_out":
                self._unstarted = np.union1d(self._unstarted, ids[~kept])
            else:
                kept &= ~np.isin(ids, self._unstarted)
                self._unstarted = np.setdiff1d(self._unstarted, ids)
                self._left_out["arrows that would attach to another slice"] += int((~kept).sum())
            own_place, own_id = place.take(arrays.to_arrow(rows[kept])), json_text.integers(ids[kept] + 1)
            lines = concatenate(phase, own_place, ',"name":"arrow","cat":"arrow","id":', own_id, "},\n")
            texts.append(pc.binary_join(arrays.lists(arrays.offsets_of(kept)[offsets], lines), ""))
        return texts

    def _microseconds(self, nanoseconds: Ints) -> pa.StringArray:
        whole, rest = np.divmod(nanoseconds, 1000)
        return concatenate(json_text.integers(whole), self._decimals.take(arrays.to_arrow(rest)))


def _is_innermost(batch: pa.RecordBatch) -> Mask:
    """A flow event names a thread and a time, so it finds only the last event to begin then and there."""
    keys = [column(batch, name) for name in ("begin", "lane", "track")]
    order = np.lexsort(keys[1:])
    is_last = np.empty(len(batch), bool)
    is_last[order] = np.roll(arrays.run_starts(*(key[order] for key in keys)), -1)
    return is_last
