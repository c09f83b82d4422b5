"""A plane, which is one device or the host, and the tables that give meaning to its events."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from attrs import frozen

from tracemerge.timeline import Coded, arrays
from tracemerge.timeline.arrays import Ints, Mask
from tracemerge.timeline.errors import LimitError
from tracemerge.timeline.model import arguments
from tracemerge.timeline.wire import decoding, wire
from tracemerge.timeline.wire.decoding import Fields, Spans
from tracemerge.timeline.wording import UNKNOWN

from ..common import limits
from . import schema
from .schema import MapEntry, Metadata
from .stats import Index, Stats
from .walking import Field, Run, Walker

_TABLES = (schema.Plane.EVENT_METADATA, schema.Plane.STAT_METADATA, schema.Plane.STATS)


@frozen
class Line:
    """A thread, a stream or another timeline."""

    field: Field
    id: int
    name: str
    timestamp_ns: int

    @classmethod
    def read(cls, walker: Walker, message: Field) -> "Line | None":
        """None if it has no events. Its name for display comes after them."""
        numbers, names, has_events = {}, {}, False
        for field in walker.with_runs(message, [schema.Line.EVENTS]):
            if isinstance(field, Run):
                has_events = True
            elif field.wire_type == wire.VARINT:
                numbers[field.number] = field.value
            elif field.holds(schema.Line.NAME) or field.holds(schema.Line.DISPLAY_NAME):
                names[field.number] = walker.text(field)
        name = names.get(schema.Line.DISPLAY_NAME) or names.get(schema.Line.NAME, "")
        line = cls(message, numbers.get(schema.Line.ID, 0), name, numbers.get(schema.Line.TIMESTAMP_NS, 0))
        return line if has_events else None

    def blocks(self, walker: Walker) -> Iterator[Spans]:
        found = walker.with_runs(self.field, [schema.Line.EVENTS])
        return (run.messages for run in found if isinstance(run, Run))


@frozen(eq=False)
class Plane:
    name: str
    lines: list[Line]
    stats: Stats
    facts: dict[str, Any]
    """The plane's own stats."""
    event_metadata: list[Field]
    """Stretches of the file. They can be large, so only one plane's are held at a time."""

    @classmethod
    def read(cls, walker: Walker, message: Field) -> "Plane":
        name, lines = "", []
        stretches: defaultdict[int, list[Field]] = defaultdict(list)
        position, breaks = message.start, len(walker.breaks)
        for field in walker.fields(message, schema.Plane.LINES):
            if field.holds(schema.Plane.NAME):
                name = walker.text(field)
            elif field.holds(schema.Plane.LINES) and (line := Line.read(walker, field)):
                lines.append(line)
            elif field.number in _TABLES:
                own = stretches[field.number]
                start = own.pop().start if own and own[-1].end == position else position
                own.append(field._replace(value=field.end - start))
            position = field.end
        ids, named = _map(_messages(walker, stretches[schema.Plane.STAT_METADATA]))
        is_cut = walker.is_cut and message.end == walker.size
        is_damaged = is_cut or len(walker.breaks) > breaks or bool(named.broken.any())
        stats = Stats(ids, named.text(Metadata.NAME), is_damaged)
        own_stats = _messages(walker, stretches[schema.Plane.STATS])
        (facts,) = arguments.to_rows(stats.grouped(own_stats, np.array([len(own_stats)])))
        return cls(name, lines, stats, facts, stretches[schema.Plane.EVENT_METADATA])


class Events(NamedTuple):
    """Times are in nanoseconds from the timestamp of their line."""

    name: Coded[str]
    begin: Ints
    end: Ints
    is_instant: Mask
    args: pa.ListArray
    unusable: dict[str, Mask]
    """By the reason."""


class EventDecoder:
    """Events name a row of their plane's metadata, which has their name and the stats common to them."""

    def __init__(self, walker: Walker, plane: Plane) -> None:
        ids, metadata = _map(_messages(walker, plane.event_metadata), blanks=1)
        self._index, self._stats = Index(ids), plane.stats
        plane.stats.note_damage(metadata.broken)
        names, shown = (
            plane.stats.whole_texts(metadata.text(n)).view(pa.string())
            for n in (Metadata.NAME, Metadata.DISPLAY_NAME)
        )
        self._names = pc.if_else(pc.equal(shown, ""), names, shown)
        # The name of a TPU op is its whole HLO instruction. JAX's own JSON keeps that under this key too.
        long_names = pc.if_else(pc.equal(names, self._names), None, names)
        self._common = arguments.extend(
            plane.stats.of_messages(metadata, Metadata.STATS),
            np.arange(len(names)),
            arguments.from_columns({"long_name": long_names}, len(names)),
        )

    def __call__(self, block: Spans) -> Events:
        fields = decoding.scan(block)
        self._stats.note_damage(fields.broken)
        rows = self._index.rows(fields.number(schema.Event.METADATA_ID))
        used = Coded.from_integers(rows)
        names = Coded(self._names.take(arrays.to_arrow(np.array(used.values))).to_pylist(), used.indices)
        args = self._stats.of_messages(fields, schema.Event.STATS)
        if len(self._common.values):
            args = arguments.extend(args, np.arange(len(rows)), self._common.take(arrays.to_arrow(rows)))
        offset, duration = fields.number(schema.Event.OFFSET_PS), fields.number(schema.Event.DURATION_PS)
        is_total = fields.optional(schema.Event.OCCURRENCES)[1]
        unusable = {
            "damaged event": fields.broken,
            "total without a time": is_total,
            "ends before it begins": (duration < 0) & ~is_total,
        }
        # Rounding the end, and not the duration, keeps each event inside its parent.
        begin, end = _nanoseconds(offset), _nanoseconds(offset + duration)
        return Events(names.map(lambda name: name or UNKNOWN), begin, end, duration == 0, args, unusable)


def _nanoseconds(picoseconds: Ints) -> Ints:
    return (picoseconds + 500) // 1000


def _messages(walker: Walker, stretches: list[Field]) -> pa.BinaryArray:
    if sum(stretch.value for stretch in stretches) > limits.MAX_HEADER_BYTES:
        raise LimitError(f"the names of a plane take over {limits.MAX_HEADER_BYTES >> 20} MiB")
    runs = (run for stretch in stretches for run in walker.with_runs(stretch, _TABLES))
    return pa.concat_arrays(
        [arrays.empty_binaries(0), *(r.messages.array() for r in runs if isinstance(r, Run))]
    )


def _map(entries: pa.BinaryArray, blanks: int = 0) -> tuple[Ints, Fields]:
    """The keys of a protobuf map, and the fields of its values, with so many empty ones after them."""
    fields = decoding.scan(Spans.of(entries))
    values = pa.concat_arrays([fields.text(MapEntry.VALUE), arrays.empty_binaries(blanks)])
    members = decoding.scan(Spans.of(values))
    members.broken[: len(entries)] |= fields.broken
    return fields.number(MapEntry.KEY), members
