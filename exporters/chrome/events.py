"""Events as lines of JSON, a column at a time."""

from collections import Counter
from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tracemerge.timeline import Kind, arrays
from tracemerge.timeline.arrays import Ints, Mask
from tracemerge.timeline.model.derived import NO_READING_CATEGORY
from tracemerge.timeline.model.events import column, is_no_reading

from .. import json_text
from ..json_text import concatenate
from .layout import Layout

_PHASES = {
    Kind.SLICE: '{"ph":"X",',
    Kind.INSTANT: '{"ph":"i","s":"t",',
    Kind.COUNTER: '{"ph":"C",',
    Kind.UNFINISHED: '{"ph":"B",',
}
_ARROW_ENDS = {"arrows_out": '{"ph":"s",', "arrows_in": '{"ph":"f","bp":"e",'}


class EventLines:
    def __init__(self, layout: Layout, origin: int, left_out: Counter[str]) -> None:
        self._layout, self._origin, self._left_out = layout, origin, left_out
        self._phases = arrays.strings([_PHASES[kind] for kind in sorted(_PHASES)])
        self._decimals = arrays.strings([f".{n:03}" if n else "" for n in range(1000)])
        self._unstarted = np.empty(0, np.int64)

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
