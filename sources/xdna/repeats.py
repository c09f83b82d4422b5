"""Drops the entries that a second reading of the ring repeats.

A repeat and a restart both step back in time. What tells them apart is that a repeat's entries have
been seen before. So the stream is split into runs at every step, jump and break, and a run counts as
a repeat if most of its entries, up to where it overtakes what was kept, are known.
"""

from collections import deque
from collections.abc import Iterable, Iterator

import numpy as np
import pyarrow.compute as pc

from tracemerge.timeline import Recorder, arrays
from tracemerge.timeline.arrays import Ints, Mask

from .chunk import Break, Cause, Chunk, Last, add_cause, no_entries

# Eight times what the largest ring holds.
REMEMBERED_ENTRIES = 2**20
_BEYOND_CHANCE = 32


def without_repeats(chunks: Iterable[Chunk], out: Recorder) -> Iterator[Chunk]:
    """Also moves a break at a chunk's end to the next entry. Only a chunk without entries ends in one."""
    seen, waiting = _Seen(out), Break()
    for chunk in chunks:
        for cause, lost in chunk.breaks.pop(0, {}).items():
            add_cause(waiting, cause, lost)
        if len(chunk):
            if waiting:
                chunk.breaks[0] = waiting
            waiting = chunk.breaks.pop(len(chunk), {})
            chunk = seen.sift(chunk)
        yield chunk
    end = no_entries()
    end.breaks[0] = {c: lost for c, lost in waiting.items() if c not in (Cause.INTERRUPTED, Cause.REWOUND)}
    yield end


class _Seen:
    def __init__(self, out: Recorder) -> None:
        self._out = out
        self._history: deque[tuple[int, int, Ints]] = deque()
        """The earliest time, the latest time and the fingerprints of each recent chunk."""
        self._remembered = 0
        self._last_kept = Last()
        self._repeating = False

    def sift(self, chunk: Chunk) -> Chunk:
        if Cause.RESTART in chunk.breaks.get(0, ()):
            self._history.clear()
            self._remembered = 0
        prints = chunk.fingerprints()
        dropped = self._repeated(chunk, prints)
        self._repeating = bool(dropped[-1])
        if dropped.any():
            chunk, prints = chunk.without(dropped, keep_breaks=False), prints[~dropped]
        if len(chunk):
            self._last_kept.advance(chunk)
            self._history.append((int(chunk.time.min()), int(chunk.time.max()), prints))
            self._remembered += len(chunk)
            while self._remembered - len(self._history[0][2]) >= REMEMBERED_ENTRIES:
                self._remembered -= len(self._history.popleft()[2])
        return chunk

    def _repeated(self, chunk: Chunk, prints: Ints) -> Mask:
        back, missing = self._last_kept.steps(chunk)
        seams = back | (missing > 0)
        seams[list(chunk.breaks)] = True
        seams[0] |= self._repeating
        dropped = np.zeros(len(chunk), bool)
        starts = np.flatnonzero(seams)
        # Only a run that does not begin later than the entry before it can be a repeat.
        earlier = [int(chunk.time[start - 1]) if start else self._last_kept.time or 0 for start in starts]
        if not self._repeating and (chunk.time[starts] > np.array(earlier, np.uint64)).all():
            return dropped
        known = self._known(chunk, prints, seams)
        stops = np.append(starts[1:], len(chunk))
        suspects = np.logical_or.reduceat(known, starts)
        kept_time = self._last_kept.time or 0
        for start, stop in zip(starts[suspects].tolist(), stops[suspects].tolist(), strict=True):
            if start and not dropped[start - 1]:
                kept_time = int(chunk.time[start - 1])
            older = int(np.searchsorted(chunk.time[start:stop], np.uint64(kept_time)))
            dropped[start : start + _repeat_length(known[start:stop], older)] = True
        self._out.tally("entries repeated by a later reading", np.count_nonzero(dropped & known))
        self._out.skip("entry that comes after later ones", np.count_nonzero(dropped & ~known))
        return dropped

    def _known(self, chunk: Chunk, prints: Ints, seams: Mask) -> Mask:
        """The entries that an earlier run also had. Text has no sequence, so a run may have equal rows."""
        _, first, same = np.unique(prints, return_index=True, return_inverse=True)
        known: Mask = first[same] < np.maximum.accumulate(np.where(seams, np.arange(len(seams)), 0))
        earliest, latest = int(chunk.time.min()), int(chunk.time.max())
        if past := [old for begin, end, old in self._history if begin <= latest and end >= earliest]:
            column, candidates = arrays.to_arrow(prints), arrays.to_arrow(np.concatenate(past))
            # This way round, the large side needs no hash table.
            found = candidates.filter(pc.is_in(candidates, column))
            known |= arrays.to_mask(pc.is_in(column, found))
        return known


def _repeat_length(known: Mask, older: int) -> int:
    """How many entries to drop from a run whose first `older` ones lie before the last one kept."""
    matches = np.flatnonzero(known)
    length = max(int(matches[-1]) + 1, older)
    # A dump may reach back further than the one before it.
    compared = length - int(matches[0]) if len(matches) >= _BEYOND_CHANCE else length
    return length if 2 * len(matches) > compared else 0
