"""Leaves out the least telling slices until a given number remain.

Each slice has a worth: its tier, and within that its duration. The worths wait on disk, and the least that
may stay is found 16 bits at a time, by counting. So memory does not grow with the number of slices.
"""

import tempfile
from collections.abc import Callable, Iterable, Sequence
from enum import IntEnum
from pathlib import Path
from typing import NamedTuple

import numpy as np

from tracemerge.timeline import Kind
from tracemerge.timeline.arrays import Ints, Mask
from tracemerge.timeline.merged import MergedTrack
from tracemerge.timeline.store.batch_file import BatchFile
from tracemerge.timeline.store.recorder import LOSS_CATEGORY

from ..relate.placing import Located, PlacedSource
from .patterns import on_devices, texts

_DURATION_BITS, _DIGIT_BITS = 60, 16
_LONGEST = 2**_DURATION_BITS - 1


class Tier(IntEnum):
    """The lowest goes first."""

    FRAME = 0
    HOST = 1
    DEVICE = 2
    LOSS = 3


class LeftOut(NamedTuple):
    tier: Tier
    slices: int
    longest: int | None
    """In nanoseconds; None if the whole tier went."""


class Fit:
    """Instants count as slices, as they do in the UI. Counters neither count nor go."""

    def __init__(
        self,
        most: int,
        selected: Callable[[PlacedSource], Iterable[tuple[Located, Mask]]],
        tracks: Sequence[MergedTrack],
        sources: Sequence[PlacedSource],
        scratch: Path,
    ) -> None:
        self._on_device = on_devices(tracks)
        self._recordings = {source.participant.label: source.recording for source in sources}
        file, batches = BatchFile(Path(tempfile.mkdtemp(dir=scratch), "worths")), []
        for source in sources:
            label = source.participant.label
            for located, is_selected in selected(source):
                rows = is_selected & (located.kind != Kind.COUNTER)
                if rows.any():
                    file.append_columns([self._worths(located, label)[rows]])
                    batches.append((label, located.first))
        # The least worth that stays, and how many of the slices with just that worth.
        self._least, self._kept_ties = _nth_largest(file, most) if file.rows > most else (-1, 0)
        self._ties, self._ties_before = 0, {}
        for batch, (worths,) in zip(batches, map(file.read_columns, range(len(file))), strict=True):
            self._ties_before[batch] = self._ties
            self._ties += int(np.count_nonzero(worths == self._least))
        self.left_out = _left_out(file, self._least, self._ties - self._kept_ties)
        file.delete()

    def among(self, selected: Mask, located: Located, label: str) -> Mask:
        """Those of the selected events that stay."""
        if not self.left_out:
            return selected
        worths, is_counter = self._worths(located, label), located.kind == Kind.COUNTER
        kept: Mask = selected & (is_counter | (worths > self._least))
        if len(ties := np.flatnonzero(selected & ~is_counter & (worths == self._least))):
            # Spread evenly, so that no rank and no end of the trace bears the whole cut.
            earlier = self._ties_before[label, located.first] * self._kept_ties % self._ties
            shares = (earlier + np.arange(len(ties) + 1) * self._kept_ties) // self._ties
            kept[ties] = np.diff(shares) > 0
        return kept

    def _worths(self, located: Located, label: str) -> Ints:
        categories = texts(located, "category")
        tier = np.where(self._on_device[located.track], Tier.DEVICE, Tier.HOST).astype(np.int64)
        tier[located.batch["role"].to_numpy() == 10] = Tier.FRAME
        tier[categories.among([LOSS_CATEGORY])] = Tier.LOSS
        duration = np.minimum(located.end - located.begin, _LONGEST)
        duration[located.kind == Kind.UNFINISHED] = _LONGEST
        worths: Ints = tier << _DURATION_BITS | duration
        return worths


def _nth_largest(file: BatchFile, count: int) -> tuple[int, int]:
    """The least of the `count` largest worths, and how many of them equal it."""
    known, digits = 0, 2**_DIGIT_BITS
    for shift in reversed(range(0, 64, _DIGIT_BITS)):
        counts = np.zeros(digits, np.int64)
        for (worths,) in file.column_blocks(4 * digits):
            leading = worths >> shift
            counts += np.bincount(leading[leading >> _DIGIT_BITS == known] % digits, minlength=digits)
        digit = digits - 1 - int(np.searchsorted(np.cumsum(counts[::-1]), count))
        known, count = known << _DIGIT_BITS | digit, count - int(counts[digit + 1 :].sum())
    return known, count


def _left_out(file: BatchFile, least: int, dropped_ties: int) -> list[LeftOut]:
    counts, best_dropped = np.zeros(len(Tier), np.int64), least if dropped_ties else -1
    for (worths,) in file.column_blocks(2**_DIGIT_BITS):
        dropped = worths[worths < least]
        counts += np.bincount(dropped >> _DURATION_BITS, minlength=len(Tier))
        best_dropped = max(best_dropped, int(dropped.max(initial=-1)))
    cut_tier, longest = least >> _DURATION_BITS, best_dropped & _LONGEST
    counts[cut_tier] += dropped_ties
    return [
        LeftOut(tier, int(counts[tier]), longest if tier == cut_tier else None)
        for tier in Tier
        if counts[tier]
    ]
