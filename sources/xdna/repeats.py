"""Drops the entries that a second reading of the ring repeats.

A repeat and a restart both step back in time. What tells them apart is that a repeat's entries have
been seen before. So the stream is split wherever a reading may have begun, and a part counts
as a repeat if most of its entries, up to where it overtakes what was kept, are known.
"""

from collections import deque
from collections.abc import Iterable, Iterator

import numpy as np
import pyarrow.compute as pc
from attrs import evolve

from tracemerge.timeline import Coded, Recorder, arrays
from tracemerge.timeline.arrays import Ints, Mask
from tracemerge.timeline.coded import distinct

from .entries import (
    NO_SEQUENCE,
    SEQUENCE_PERIOD,
    Break,
    Cause,
    Chunk,
    LastEntry,
    add_cause,
    missing_between,
    no_entries,
)

_RING_ENTRIES = 130_944
REMEMBERED_ENTRIES = 8 * _RING_ENTRIES
_BEYOND_CHANCE = 32


def without_repeats(chunks: Iterable[Chunk], out: Recorder) -> Iterator[Chunk]:
    """Also moves a break at a chunk's end to the next entry, or else to a last chunk without entries."""
    held, waiting = _HeldBack(), Break()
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
    def __init__(self, out: Recorder, held: "_HeldBack") -> None:
        self._out, self._held = out, held
        self._history: deque[tuple[int, int, Ints]] = deque()
        """The earliest time, the latest time and the fingerprints of each recent chunk."""
        self._remembered = 0
        self._last_read, self._last_kept = LastEntry(), LastEntry()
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
            unplaced = self._held.fill_holes(chunk.without(~late, keep_breaks=False))
            self._out.skip("entry that comes after later ones", unplaced)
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


class _HeldBack:
    """Holds back one ring's worth of entries, since one that is torn in a dump may be whole in the next."""

    def __init__(self) -> None:
        self._chunks: deque[Chunk] = deque()
        self._size = 0
        self._released = LastEntry()

    def add(self, chunk: Chunk) -> None:
        self._chunks.append(chunk)
        self._size += _size(chunk)

    def release(self, keeping: int = _RING_ENTRIES) -> Iterator[Chunk]:
        while self._chunks and self._size - _size(self._chunks[0]) >= keeping:
            chunk = self._chunks.popleft()
            self._size -= _size(chunk)
            self._released.advance(chunk)
            yield chunk

    def fill_holes(self, late: Chunk) -> int:
        """Puts entries where both their time and their sequence fit. Returns how many found no such place."""
        last = evolve(self._released)
        for index, chunk in enumerate(list(self._chunks)):
            # A loss that the file states has been counted, and stands.
            if len(chunk) and len(late) and not chunk.breaks and not len(chunk.brackets):
                rows = _places(late, chunk, last)
                self._chunks[index] = _inserted(
                    chunk, late.without(rows < 0, keep_breaks=False), rows[rows >= 0]
                )
                self._size += int(np.count_nonzero(rows >= 0))
                late = late.without(rows >= 0, keep_breaks=False)
            last.advance(chunk)
        return len(late)


def _size(chunk: Chunk) -> int:
    return len(chunk) + len(chunk.brackets) + 1


def _places(late: Chunk, chunk: Chunk, last: LastEntry) -> Ints:
    """For each late entry, the row of `chunk` that it goes before, or -1."""
    back, missing = last.steps(chunk)
    if last.time is None:
        missing[0] = SEQUENCE_PERIOD
    times, sequences = last.before_each(chunk)
    holes = np.flatnonzero((missing > 0) & ~back)
    if not len(holes):
        return np.full(len(late), -1)
    holes = holes[np.argsort(times[holes], kind="stable")]
    rows = holes[np.searchsorted(times[holes], late.time, side="right") - 1]
    fits = (times[rows] <= late.time) & (late.time <= chunk.time[rows]) & (late.sequence != NO_SEQUENCE)
    return np.where(fits & (missing_between(sequences[rows], late.sequence) < missing[rows]), rows, -1)


def _inserted(chunk: Chunk, late: Chunk, rows: Ints) -> Chunk:
    if not len(late):
        return chunk
    order = np.argsort(late.time, kind="stable")
    rows, codes = rows[order], late.meaning.indices[order] + len(chunk.meaning.values)
    return evolve(
        chunk,
        read_at=None,
        time=np.insert(chunk.time, rows, late.time[order]),
        sequence=np.insert(chunk.sequence, rows, late.sequence[order]),
        meaning=Coded(
            [*chunk.meaning.values, *late.meaning.values], np.insert(chunk.meaning.indices, rows, codes)
        ),
    )
