"""Async events of a JSON trace."""

from typing import Any, NamedTuple

import numpy as np

from tracemerge.timeline import Clock, Coded, Kind, Recorder, Track
from tracemerge.timeline.arrays import Ints
from tracemerge.timeline.model import arguments

from ..common.async_events import KINDS, Names, Operations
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
    def __init__(self, out: Recorder, clock: Clock, layout: Layout, names: Names) -> None:
        self._out, self._clock, self._layout, self._names = out, clock, layout, names
        self._operations = Operations()
        self._tracks: dict[int, Track] = {}
        self._held: _Half | None = None
        self._written: dict[int, str] = {}
        """The name of each half, by its id, until `_names` has it."""
        self.has_mixed_names = False

    def read(self, chunk: Chunk, rows: Ints) -> None:
        columns: list[list[Any]] = [
            column.take(rows).to_list() for column in (chunk.phase, chunk.name, chunk.category, chunk.thread)
        ]
        columns += [chunk.field(name, rows).to_list() for name in ("id", "id2", "scope")]
        columns += [chunk.begin[rows].tolist(), arguments.to_rows(chunk.args_of(rows))]
        for phase, name, category, (pid, _), plain_id, id2, scope, time, args in zip(*columns, strict=True):
            key = (category, str(scope), *scoped_id(plain_id, id2, pid))
            stack, track = self._operations.find(key, name, category)
            if stack not in self._tracks:
                self._tracks[stack] = self._layout.of_process(pid, track)
            self._add(KINDS[phase], _Half(stack, self._tracks[stack], name, time, category, args))
        self._note_names()

    def _add(self, kind: Kind, half: _Half) -> None:
        held, self._held = self._held, half if kind is Kind.BEGIN else None
        # clang writes each pair together and the pairs out of order, which a sort by time would mix up.
        may_close = held and kind is Kind.END and half.stack == held.stack and half.name in ("", held.name)
        if held and may_close and half.time >= held.time:
            args = held.args | half.args
            self._out.slice(
                self._clock, held.track, held.name, held.time, half.time, category=held.category, args=args
            )
            return
        if held:
            self._write(Kind.BEGIN, held)
        if kind is not Kind.BEGIN:
            self._write(kind, half)

    def flush(self) -> None:
        if self._held:
            self._write(Kind.BEGIN, self._held)
        self._note_names()

    def _write(self, kind: Kind, half: _Half) -> None:
        stack, track, name, time, category, args = half
        if kind is Kind.INSTANT:
            self._out.instant(self._clock, track, name, time, category=category, args=args)
            return
        event = self._out.event(
            kind, self._clock, track, name, time, category=category, args=args, stack=stack
        )
        self._written[event] = name
        self.has_mixed_names |= name not in ("", track.name)

    def _note_names(self) -> None:
        names = Coded.from_list(list(self._written.values()))
        self._names.note(np.array(list(self._written), np.int64), names, names.where(bool))
        self._written.clear()


def scoped_id(plain_id: Any, id2: Any, pid: Id) -> tuple[Id | None, Id]:
    """The process that an id is local to, if any, and the id."""
    if isinstance(id2, dict):
        return (pid, opaque_id(id2["local"])) if "local" in id2 else (None, opaque_id(id2.get("global")))
    return None, opaque_id(plain_id)
