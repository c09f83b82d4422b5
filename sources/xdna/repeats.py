"""Drops the entries that a second reading of the ring repeats.

A repeat and a restart both step back in time. What tells them apart is that a repeat's entries have
been seen before. So the stream is split wherever a reading may have begun, and a part counts
as a repeat if most of its entries, up to where it overtakes what was kept, are known.
"""

from collections import deque
from collections.abc import Iterable, Iterator

import numpy as np
import pyarrow.compute as pc

from tracemerge.timeline import Recorder, arrays
from tracemerge.timeline.arrays import Ints, Mask
from tracemerge.timeline.coded import distinct

from .chunk import NO_SEQUENCE, Break, Cause, Chunk, Last, add_cause, no_entries
from .held_back import RING_ENTRIES, HeldBack

REMEMBERED_ENTRIES = 8 * RING_ENTRIES
_BEYOND_CHANCE = 32


def without_repeats(chunks: Iterable[Chunk], out: Recorder) -> Iterator[Chunk]:
    """Also moves a break at a chunk's end to the next entry, or else to a last chunk without entries."""
    held, waiting = HeldBack(), Break()
    sieve = _Sieve(out, held)
    for chunk in chunks:
        for cause, lost in chunk.breaks.pop(0, {}).items():
            add_cause(waiting, cause, lost)
        if len(chunk):
            if waiting:
                chunk.breaks[0] = waiting
            waiting = chunk.breaks.pop(len(chunk), {})
            sieve.sift(chunk)
        else:
            held.add(chunk)
        yield from held.release()
    yield from held.release(keeping=0)
    end = no_entries()
    end.breaks[0] = {c: lost for c, lost in waiting.items() if c not in (Cause.INTERRUPTED, Cause.REWOUND)}
    yield end


class _Sieve:
    def __init__(self, out: Recorder, held: HeldBack) -> None:
        self._out, self._held = out, held
        self._history: deque[tuple[int, int, Ints]] = deque()
        """The earliest time, the latest time and the fingerprints of each recent chunk."""
        self._remembered = 0
        self._last_read, self._last_kept = Last(), Last()
        self._repeating = False

    def sift(self, chunk: Chunk) -> None:
        if Cause.RESTART in chunk.breaks.get(0, ()):
            self._history.clear()
            self._remembered, self._repeating = 0, False
        prints = chunk.fingerprints()
        dropped, known = self._repeated(chunk, prints)
        self._last_read.advance(chunk)
        self._repeating = bool(dropped[-1])
        kept = chunk.without(dropped, keep_breaks=False) if dropped.any() else chunk
        self._last_kept.advance(kept)
        self._held.add(kept)
        self._out.tally("entries repeated by a later reading", np.count_nonzero(dropped & known))
        if (late := dropped & ~known).any():
            homeless = self._held.fill_holes(chunk.without(~late, keep_breaks=False))
            self._out.skip("entry that comes after later ones", homeless)
        if (new := ~(dropped & known)).any():
            self._remember(chunk.time[new], prints[new])

    def _remember(self, times: Ints, prints: Ints) -> None:
        self._history.append((int(times.min()), int(times.max()), prints))
        self._remembered += len(prints)
        while self._remembered - len(self._history[0][2]) >= REMEMBERED_ENTRIES:
            self._remembered -= len(self._history.popleft()[2])

    def _repeated(self, chunk: Chunk, prints: Ints) -> tuple[Mask, Mask]:
        """The entries that are part of a repeat, and those that have been seen."""
        back, missing = self._last_read.steps(chunk)
        stated = np.zeros(len(chunk), bool)
        stated[list(chunk.breaks)] = True
        seams, dropped = back | stated | (missing > 0), np.zeros(len(chunk), bool)
        if not self._repeating and not seams.any():
            return dropped, dropped
        known = self._known(chunk, prints, seams)
        # Any other jump is a loss within the reading.
        seams = back | stated | (seams & known & ~np.append(self._repeating, known[:-1]))
        goes_on = self._repeating and not seams[0]
        seams[0] |= goes_on
        starts = np.flatnonzero(seams)
        stops, suspects = np.append(starts, len(chunk))[1:], np.logical_or.reduceat(known, starts)
        suspects[:1] |= goes_on
        kept_time, sequenced = self._last_kept.time or 0, chunk.sequence[0] != NO_SEQUENCE
        for start, stop in zip(starts[suspects].tolist(), stops[suspects].tolist(), strict=True):
            if start and not dropped[start - 1]:
                kept_time = int(chunk.time[start - 1])
            matches = np.flatnonzero(known[start:stop])
            older = np.searchsorted(chunk.time[start:stop], np.uint64(kept_time))
            length = int(max(older, matches.max(initial=-1) + 1))
            if (goes_on and not start) or _is_repeat(matches, length, sequenced):
                dropped[start : start + length] = True
        return dropped, known

    def _known(self, chunk: Chunk, prints: Ints, seams: Mask) -> Mask:
        """The entries that also came before the last seam. Neighbours in text may rightly be equal."""
        column, known = arrays.to_arrow(prints), np.zeros(len(chunk), bool)
        # While time rises, no entry can equal another.
        if (chunk.time[1:] <= chunk.time[:-1]).any():
            first, codes = distinct(prints)
            known |= first[codes] < arrays.latest(seams)
        earliest, latest = int(chunk.time.min()), int(chunk.time.max())
        if past := [old for begin, end, old in self._history if begin <= latest and end >= earliest]:
            candidates = arrays.to_arrow(np.concatenate(past))
            # This way round, the large side needs no hash table.
            found = candidates.filter(pc.is_in(candidates, column))
            known |= arrays.to_mask(pc.is_in(column, found))
        return known


def _is_repeat(matches: Ints, length: int, sequenced: bool) -> bool:
    """`matches` are the known ones among a part's first `length` entries."""
    # A dump may reach back further than the one before it.
    compared = length - int(matches[0]) if len(matches) >= _BEYOND_CHANCE else length
    # After a reset, a row of text may equal an earlier one by chance. With a sequence, that hardly happens.
    return 2 * len(matches) + sequenced > compared
