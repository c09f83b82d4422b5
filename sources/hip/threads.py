"""The threads of a HIP log. Its ids are addresses or hashes, so they join no other source's threads."""

import re

import numpy as np

from tracemerge.timeline import Coded, Process, Track
from tracemerge.timeline.arrays import Ints
from tracemerge.timeline.model.tracks import AnyTrack

from ..common.lines.log import Writer

_IDS = re.compile(r"(?:\[pid: ?)?([0-9]{1,18}(?= |:))?.*?(?:0x)?(\w*)\]?!?")


class Threads:
    def __init__(self) -> None:
        self._numbers: dict[tuple[AnyTrack, str], int] = {}
        self._threads: list[tuple[AnyTrack, str]] = []
        # Old releases print the pid on calls only.
        self._homes: dict[tuple[Writer, str], AnyTrack] = {}

    def number(self, writer: Writer, ids: Coded[str]) -> Ints:
        """A number for the thread of each line. Lines with no id share one."""
        parsed = [found.groups("") if (found := _IDS.fullmatch(i[:80])) else ("", "") for i in ids.values]
        for pid, tid in parsed:
            if pid:
                self._homes[writer, tid] = Process(int(pid))
                self._homes.setdefault((writer, ""), Process(int(pid)))
        numbers = []
        for pid, tid in parsed:
            known = self._homes.get((writer, tid)) or self._homes.get((writer, ""), writer.home)
            thread = (Process(int(pid)) if pid else known, tid)
            if thread not in self._numbers:
                self._numbers[thread] = len(self._threads)
                self._threads.append(thread)
            numbers.append(self._numbers[thread])
        return np.array(numbers)[ids.indices]

    def home(self, number: int) -> AnyTrack:
        return self._threads[number][0]

    def is_pooled(self, number: int) -> bool:
        return not self._threads[number][1]

    def tracks(self, numbers: Ints, *, messages: bool = False) -> Coded[AnyTrack]:
        used, codes = np.unique(numbers, return_inverse=True)
        return Coded([self._track(number, messages) for number in used.tolist()], codes)

    def _track(self, number: int, messages: bool) -> Track:
        home, tid = self._threads[number]
        if tid:
            return Track(home, f"HIP thread 0x{tid}", order=number + 1)
        return Track(home, "HIP messages" if messages else "HIP calls, all threads")
