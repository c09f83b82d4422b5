"""Whose the lines without an id are.

On stderr strace prints ids only while it traces several tasks. So such a line belongs to the only one
alive, and the first task is not named until it has started another.
"""

import numpy as np

from tracemerge.timeline import arrays
from tracemerge.timeline.arrays import Ints, Mask

from ..common.lines import text
from ..common.lines.batch import UNKNOWN, Lines

NAMELESS = 0

_SPAWNS = r"^(?:<\.\.\. )?(?:clone[23]?|v?fork)\b"
_OWN_ID = r"^(?:set_tid_address|gettid)\("


class Owners:
    def __init__(self, first: int) -> None:
        self.first = first
        """The first task's id, once it is known."""
        self._is_alone = first != NAMELESS
        self._spawned: set[int] = set()
        self._alive = {NAMELESS}
        self._gone: set[int] = set()
        self._has_ids = self._omits_ids = False

    def announce(self, lines: Lines) -> None:
        """Takes strace's notices. One that comes before any call names the process given with `-p`."""
        attached, starts = lines.column("attached"), lines.column("starts") > 0
        if len(lines) and attached[0] != UNKNOWN and not starts[0] and lines.number[0] == 1:
            self.first = self.first or int(attached[0])
        self._spawned.update(attached[attached != UNKNOWN].tolist())

    def assign(self, earlier: Lines, lines: Lines) -> tuple[Lines, Lines]:
        """Both with a thread for every line. `earlier` lines have been here before."""
        thread = lines.column("thread").copy()
        unnamed = thread == UNKNOWN
        if self._is_alone:
            thread[unnamed] = self.first
        elif unnamed.any() or self._omits_ids:
            self._omits_ids = True
            self._find_first(lines, unnamed)
            self._follow(lines, thread, unnamed)
        before = earlier.column("thread")
        earlier = earlier.having(thread=np.where(before == NAMELESS, self.first, before))
        return earlier, lines.having(thread=thread)

    def _find_first(self, lines: Lines, unnamed: Mask) -> None:
        """It is the first task to be named that nobody started."""
        if self.first:
            return
        spawned = _ids_from(lines, _SPAWNS)
        self._spawned.update(spawned[spawned != UNKNOWN].tolist())
        tids, rows = np.unique(lines.column("thread")[~unnamed], return_index=True)
        self.first = next((t for t in tids[np.argsort(rows)].tolist() if t not in self._spawned), NAMELESS)
        if not self.first and not self._has_ids:
            own = _ids_from(lines[np.cumsum(~unnamed) == 0], _OWN_ID)
            self.first = next(iter(own[own != UNKNOWN].tolist()), NAMELESS)
        self._has_ids |= not unnamed.all()

    def _follow(self, lines: Lines, thread: Ints, unnamed: Mask) -> None:
        """Visits only the rows where the set of living tasks changes, or where it is needed."""
        if self.first and NAMELESS in self._alive:
            self._alive = self._alive - {NAMELESS} | {self.first}
        exits = text.starts_with(lines.text, "+++ ")
        visited = exits | (unnamed & arrays.run_starts(unnamed))
        visited[np.unique(thread, return_index=True)[1]] = True
        spawned = _ids_from(lines, _SPAWNS)
        visited |= spawned != UNKNOWN
        for row in np.flatnonzero(visited).tolist():
            if unnamed[row]:
                thread[row] = next(iter(self._alive)) if len(self._alive) == 1 else self.first
            task = int(thread[row])
            self._alive.update(t for t in (task, int(spawned[row])) if t != UNKNOWN and t not in self._gone)
            if exits[row]:
                self._alive.discard(task)
                self._gone.add(task)
        thread[unnamed] = thread[arrays.latest(visited & unnamed)][unnamed]


def _ids_from(lines: Lines, call: str) -> Ints:
    """The task's id that each call of this kind returned."""
    ids, rows = np.full(len(lines), UNKNOWN), text.matches(lines.text, call)
    returned = text.Captures(text.pick(lines.text, rows), call + r".*\) += (?P<tid>[1-9]\d{0,8})\b")
    ids[rows] = returned.integers("tid")
    return ids
