"""Tells which training step an operation belongs to. A kernel may run long after its launch."""

import re

import numpy as np

from tracemerge.timeline import Recorder, arrays
from tracemerge.timeline.arrays import Ints
from tracemerge.timeline.model.evidence import NO_STEP

from .recorded import Recorded

_STEP = re.compile(r"ProfilerStep#([0-9]{1,9})")


def mark_steps(out: Recorder, ranges: Recorded) -> None:
    """Lets the user select the steps among these ranges."""
    numbers = ranges.name.map(lambda name: int(step[1]) if (step := _STEP.fullmatch(name)) else NO_STEP)
    column = np.array(numbers.values, np.int64)[numbers.indices]
    out.steps(ranges.ids[column != NO_STEP], column[column != NO_STEP])


class Steps:
    def __init__(self, out: Recorder) -> None:
        self._begins: dict[int, int] = {}
        self._launches = out.spill()
        self._ids, self._times = np.empty((2, 0), np.int64)

    @staticmethod
    def is_telling(name: str) -> bool:
        return _STEP.fullmatch(name) is not None

    def add_ranges(self, ranges: Recorded) -> None:
        for name, begin in zip(ranges.name.to_list(), ranges.begin.tolist(), strict=True):
            if step := _STEP.fullmatch(name):
                self._begins[begin] = int(step[1])

    def add_launches(self, correlation: Ints, begin: Ints) -> None:
        self._launches.add(correlation, begin)

    def keep_launches_of(self, correlation: Ints) -> None:
        """Call once, with all that `of` will be asked about."""
        kept = [np.empty((2, 0), np.int64)]
        for ids, begin in self._launches.blocks():
            kept.append(np.stack([ids, begin])[:, np.isin(ids, correlation)])
        found = np.concatenate(kept, axis=1)
        self._ids, self._times = found[:, np.argsort(found[0], kind="stable")]

    def of(self, begin: Ints, correlation: Ints) -> Ints:
        """The step in which each operation was launched or, with no launch, began."""
        at, is_launched = arrays.find(self._ids, correlation)
        time = begin.copy()
        time[is_launched] = self._times[at[is_launched]]
        starts = sorted(self._begins)
        numbers = np.array([NO_STEP, *map(self._begins.__getitem__, starts)])
        steps: Ints = numbers[np.searchsorted(starts, time, side="right")]
        return steps
