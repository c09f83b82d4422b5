"""Leaves out the least important slices until a given number remain.

Each slice has a worth: its tier, and within that its duration. The worths wait on disk, and the least that
may stay is found 16 bits at a time, by counting. So memory does not grow with the number of slices.
"""

from collections.abc import Iterator
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from tracemerge.timeline import Kind, SliceRole
from tracemerge.timeline.arrays import Ints, Mask
from tracemerge.timeline.store.batch_file import BatchFile

from ..relate.placing import Events
from ..relate.stage import Related

_DURATION_BITS, _DIGIT_BITS = 60, 16
_LONGEST = 2**_DURATION_BITS - 1


class Tier(IntEnum):
    """The lowest goes first."""

    FRAME = 0
    HOST = 1
    DEVICE = 2
    STEP = 3
    LOSS = 4


class LeftOut(NamedTuple):
    tier: Tier
    slices: int
    longest: int | None
    """In nanoseconds; None if the whole tier went."""


class Fit:
    """Instants count as slices, as they do in the UI. Counters neither count nor go."""

    def __init__(self, most: int, related: Related) -> None:
        self._most, self._related = most, related
        self._file, self._sources = BatchFile.unique(related.scratch), list[int]()
        self.left_out: list[LeftOut] = []

    def add(self, events: Events, is_selected: Mask) -> None:
        steps = self._related.steps
        tier = np.where(self._related.tracks.on_device[events.track], Tier.DEVICE, Tier.HOST).astype(np.int64)
        tier[events.role == SliceRole.FRAME] = Tier.FRAME
        tier[np.isin(events.id, steps.event[steps.source == events.source])] = Tier.STEP
        tier[events.role == SliceRole.LOSS] = Tier.LOSS
        duration = np.where(events.kind == Kind.UNFINISHED, _LONGEST, events.end - events.begin).clip(
            max=_LONGEST
        )
        if (rows := is_selected & (events.kind != Kind.COUNTER)).any():
            self._file.append_columns([(tier << _DURATION_BITS | duration)[rows], events.id[rows]])
            self._sources.append(events.source)

    def dropped(self) -> Iterator[tuple[int, Ints]]:
        """The source and the ids of slices that must go. This also fills `left_out`."""
        if self._file.rows <= self._most:
            return
        least, ties, kept_ties = _nth_largest(self._file, self._most)
        counts, best_dropped, ties_seen = np.zeros(len(Tier), np.int64), -1, 0
        for source, (worths, ids) in zip(self._sources, self._file.column_blocks(), strict=True):
            goes, tied = worths < least, np.flatnonzero(worths == least)
            # Those that stay are spread evenly, so that no rank and no end of the trace bears the whole cut.
            shares = (ties_seen * kept_ties % ties + np.arange(len(tied) + 1) * kept_ties) // ties
            goes[tied], ties_seen = np.diff(shares) == 0, ties_seen + len(tied)
            counts += np.bincount(worths[goes] >> _DURATION_BITS, minlength=len(Tier))
            best_dropped = max(best_dropped, int(worths[goes].max(initial=-1)))
            yield source, ids[goes]
        cut_tier, longest = least >> _DURATION_BITS, best_dropped & _LONGEST
        self.left_out = [
            LeftOut(tier, int(counts[tier]), longest if tier == cut_tier else None)
            for tier in Tier
            if counts[tier]
        ]


def _nth_largest(file: BatchFile, count: int) -> tuple[int, int, int]:
    """The least of the `count` largest worths, how many in all equal it, and how many of the largest do."""
    known, digits = 0, 2**_DIGIT_BITS
    for shift in reversed(range(0, 64, _DIGIT_BITS)):
        counts = np.zeros(digits, np.int64)
        for worths, _ in file.column_blocks(4 * digits):
            leading = worths >> shift
            counts += np.bincount(leading[leading >> _DIGIT_BITS == known] % digits, minlength=digits)
        digit = digits - 1 - int(np.searchsorted(np.cumsum(counts[::-1]), count))
        known, count = known << _DIGIT_BITS | digit, count - int(counts[digit + 1 :].sum())
    return known, int(counts[digit]), count
