"""What the logs of calls share: calls that take several lines, failed calls, and the names of kernels."""

import numpy as np

from tracemerge.timeline import Coded, SliceRole, Track, arrays
from tracemerge.timeline.arrays import Ints, Mask
from tracemerge.timeline.coded import distinct
from tracemerge.timeline.model.arguments import non_empty, only
from tracemerge.timeline.model.tracks import AnyTrack
from tracemerge.timeline.store import pairing
from tracemerge.timeline.store.pairing import Stacked

from ..demangle import Demangler
from . import text
from .batch import LineRecorder, Lines

# Some calls never log their end. These limits keep them from piling up, or from crowding out the others.
_OPEN_PER_KEY = 256
_OPEN_IN_ALL = 2**14
_OPEN_BYTES = 2**23

MAX_HELD_LINES = 2**12
_MAX_HELD_BYTES = 2**20


def pair_calls(lines: Lines, name: Coded[str], begins: Mask, ends: Mask, *, last: bool) -> tuple[Ints, Mask]:
    """Pairs each end with the latest open begin of the same `thread` and name.

    Returns each row's partner or -1, and the open begins that should be read again with the next lines.
    """
    partner, waiting = np.full(len(lines), -1), np.zeros(len(lines), bool)
    rows = np.flatnonzero(begins | ends)
    threads = np.unique(lines.column("thread")[rows], return_inverse=True)[1]
    if "holes" in lines.more:  # other calls of the name may have been lost in a hole
        threads = distinct(threads, lines.column("holes")[rows])[1].astype(np.int64)
    keys = threads << 32 | name.indices[rows]
    if len(rows):
        other, _ = pairing.match(Stacked(rows, keys, rows, np.where(begins[rows], 1, -1), begins[rows]))
        partner[rows] = np.where(other < 0, -1, rows[other])
    if not last:
        is_open = begins[rows] & (partner[rows] < 0)
        newest_first, keys = rows[is_open][::-1], keys[is_open][::-1]
        order = np.argsort(keys, kind="stable")
        age = arrays.rows_since(arrays.run_starts(keys[order]))
        kept = newest_first[np.sort(order[age < _OPEN_PER_KEY])][:_OPEN_IN_ALL]
        waiting[kept[np.cumsum(text.lengths(lines.text)[kept]) <= _OPEN_BYTES]] = True
    return partner, waiting


def broken_calls(starts: Mask, ends: Mask) -> tuple[Ints, Ints]:
    """The first and last row of each call that ends on a later line, before another one starts.

    A line end in a string breaks a call's line, and so does somebody else's output.
    """
    rows = np.flatnonzero(starts | ends)
    first, last = rows[:-1], rows[1:]
    is_broken = ~ends[first] & ~starts[last]
    return first[is_broken], last[is_broken]


def held_from(lines: Lines, row: int) -> tuple[Lines, Lines]:
    """The lines to read now, and those from `row` on that wait for more, unless they are too many."""
    if len(lines) - row > MAX_HELD_LINES or text.lengths(lines.text)[row:].sum() > _MAX_HELD_BYTES:
        return lines, Lines.none()
    return lines.split(row)


class Failures:
    """Marks failed calls a second time, on a track of their own, so that they stand out."""

    def __init__(self, recorder: LineRecorder, api: str) -> None:
        self._recorder, self._api = recorder, api
        self._count, self._first = 0, (0, "")

    def mark(self, lines: Lines, failed: Mask, name: Coded[str], cause: Coded[str], home: AnyTrack) -> None:
        if not failed.any():
            return
        lines = lines[failed]
        titles = text.joined(*(text.expanded(part.take(failed)) for part in (name, cause)), separator=": ")
        track = Track(home, f"{self._api} failures", order=-1)
        self._recorder.draw(lines, track, titles, f"{self._api.lower()}.failure", role=SliceRole.DUPLICATE)
        first = int(lines.number.min()), titles[int(lines.number.argmin())].as_py()
        self._first = min(self._first, first) if self._count else first
        self._count += len(lines)

    def report(self) -> None:
        if self._count:
            calls = f"{self._count:,} {self._api} {'calls' if self._count > 1 else 'call'}"
            self._recorder.out.note(f"{calls} failed, first at line {self._first[0]}: {self._first[1][:200]}")


class KernelNames:
    """Demangles names, each of them once."""

    def __init__(self) -> None:
        self._demangle = Demangler()

    def readable(self, written: Coded[str]) -> Coded[str]:
        return Coded(self._demangle(written.values), written.indices)

    def arguments(self, written: Coded[str]) -> dict[str, Coded[str]]:
        """The arguments that name a launch's kernel. An empty name gets neither."""
        is_mangled = written.where(lambda name: name.startswith("_Z"))
        return {
            "kernel_name": non_empty(self.readable(written)),
            "mangled_name": only(written, is_mangled),
        }
