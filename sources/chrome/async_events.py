"""Async events of a JSON trace. Within an operation, an end closes the latest begin of its name."""

from typing import Any, NamedTuple

from tracemerge.timeline import Clock, Kind, Recorder, Track
from tracemerge.timeline.arrays import Ints
from tracemerge.timeline.model import arguments

from ..common.async_events import KINDS, Operations
from .chunk import Chunk, Id, opaque_id
from .layout import Layout

PHASES = tuple(KINDS)


class _Half(NamedTuple):
    stack: int
    track: Track
    name: str
    time: int
    category: str
    args: dict[str, Any]


class AsyncEvents:
    def __init__(self, out: Recorder, clock: Clock, layout: Layout) -> None:
        self._out, self._clock, self._layout = out, clock, layout
        self._operations = Operations()
        self._tracks: dict[int, Track] = {}
        self._latest_names: dict[int, str] = {}
        self._stacks: dict[tuple[int, str], int] = {}
        self._held: _Half | None = None

    def read(self, chunk: Chunk, rows: Ints) -> None:
        columns: list[list[Any]] = [
            column.take(rows).to_list() for column in (chunk.phase, chunk.name, chunk.category, chunk.thread)
        ]
        columns += [chunk.field(name, rows).to_list() for name in ("id", "id2", "scope")]
        columns += [chunk.begin[rows].tolist(), arguments.to_rows(chunk.args_of(rows))]
        for phase, name, category, (pid, _), plain_id, id2, scope, time, args in zip(*columns, strict=True):
            key = (category, str(scope), *scoped_id(plain_id, id2, pid))
            operation, track = self._operations.find(key, name, category)
            if operation not in self._tracks:
                self._tracks[operation] = self._layout.of_process(pid, track)
            kind = KINDS[phase]
            if kind is Kind.BEGIN:
                self._latest_names[operation] = name
            paired_by = (operation, name or self._latest_names.get(operation, ""))
            stack = self._stacks.setdefault(paired_by, len(self._stacks))
            self._add(kind, _Half(stack, self._tracks[operation], name, time, category, args))

    def _add(self, kind: Kind, half: _Half) -> None:
        held = self._held
        # clang writes each pair together and the pairs out of order, which a sort by time would mix up.
        if held and kind is Kind.END and half.stack == held.stack and half.time >= held.time:
            args = held.args | half.args
            self._out.slice(
                self._clock, held.track, held.name, held.time, half.time, category=held.category, args=args
            )
            self._held = None
            return
        self.flush()
        if kind is Kind.BEGIN:
            self._held = half
        else:
            self._write(kind, half)

    def flush(self) -> None:
        if self._held:
            self._write(Kind.BEGIN, self._held)
            self._held = None

    def _write(self, kind: Kind, half: _Half) -> None:
        stack, track, name, time, category, args = half
        if kind is Kind.INSTANT:
            self._out.instant(self._clock, track, name, time, category=category, args=args)
        else:
            self._out.event(kind, self._clock, track, name, time, category=category, args=args, stack=stack)


def scoped_id(plain_id: Any, id2: Any, pid: Id) -> tuple[Id | None, Id]:
    """The process that an id is local to, if any, and the id."""
    if isinstance(id2, dict):
        return (pid, opaque_id(id2["local"])) if "local" in id2 else (None, opaque_id(id2.get("global")))
    return None, opaque_id(plain_id)
