"""Async events: halves and steps that are tied together by category and id, not by thread."""

from typing import Any, NamedTuple

from tracemerge.timeline import Clock, Kind, Recorder, Track
from tracemerge.timeline.arrays import Ints
from tracemerge.timeline.model import arguments

from .chunk import Chunk, Id, opaque_id
from .layout import Layout

_KINDS = {"b": Kind.BEGIN, "S": Kind.BEGIN, "e": Kind.END, "F": Kind.END}
PHASES = (*_KINDS, "n", "T", "p")

# Operations that overlap must not look nested, so neighbours get tracks of their own. Those share a name,
# and the UI packs them into one.
_TRACKS_PER_NAME = 64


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
        self._tracks: dict[tuple[Any, ...], Track] = {}
        self._latest_names: dict[tuple[Any, ...], str] = {}
        self._stacks: dict[tuple[Any, ...], int] = {}
        self._held: _Half | None = None

    def read(self, chunk: Chunk, rows: Ints) -> None:
        columns: list[list[Any]] = [
            column.take(rows).to_list() for column in (chunk.phase, chunk.name, chunk.category, chunk.thread)
        ]
        columns += [chunk.field(name, rows).to_list() for name in ("id", "id2", "scope")]
        columns += [chunk.begin[rows].tolist(), arguments.to_rows(chunk.args_of(rows))]
        for phase, name, category, (pid, _), plain_id, id2, scope, time, args in zip(*columns, strict=True):
            operation = (category, str(scope), *scoped_id(plain_id, id2, pid))
            if operation not in self._tracks:
                track = Track(None, name or category, key=len(self._tracks) % _TRACKS_PER_NAME)
                self._tracks[operation] = self._layout.of_process(pid, track)
            kind = _KINDS.get(phase, Kind.INSTANT)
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
