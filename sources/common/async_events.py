"""Pairs the async events of Chrome's format, which JSON and Perfetto's legacy events both have.

Their halves are tied together by an id and not by a thread. All events with one id in one scope are an
*operation*, which is one stack. Within it, an end closes the latest begin of its name.
"""

from collections import defaultdict
from collections.abc import Hashable
from typing import Any, NamedTuple

import numpy as np

from tracemerge.timeline import Coded, Kind, Recorder, Track, arrays
from tracemerge.timeline.arrays import Ints, Mask
from tracemerge.timeline.coded import groups
from tracemerge.timeline.store.pairing import Stacked

KINDS = {
    **dict.fromkeys("bS", Kind.BEGIN),
    **dict.fromkeys("eF", Kind.END),
    **dict.fromkeys("nTp", Kind.INSTANT),
}
"""By phase."""
FIRST_STACK = 2**40  # above those of threads and tracks
ANY_NAME = -1  # no text has this hash

# Operations that overlap must not look nested, so neighbours get tracks of their own. Those share a name,
# and the UI packs them into one.
_TRACKS_PER_NAME = 256


class Operation(NamedTuple):
    stack: int
    """These count from `FIRST_STACK`, in the order of the operations' first events."""
    track: Track
    """With no parent. The reader puts it below the operation's process."""


class Operations:
    def __init__(self) -> None:
        self.by_key: dict[Any, Operation] = {}

    def find(self, key: Hashable, name: str, category: str) -> Operation:
        """The operation with this id and scope. Its track is named after its first event."""
        if key not in self.by_key:
            number = len(self.by_key)
            track = Track(None, name or category, key=number % _TRACKS_PER_NAME)
            self.by_key[key] = Operation(FIRST_STACK + number, track)
        return self.by_key[key]


class Names:
    """Keeps a hash of each event's name until the events are paired."""

    def __init__(self, out: Recorder) -> None:
        self._by_id = out.spill()

    def note(self, ids: Ints, names: Coded[str], has_name: Mask) -> Ints:
        hashes = np.where(has_name, np.array(names.map(hash).values, np.int64)[names.indices], ANY_NAME)
        self._by_id.add(ids, hashes)
        return hashes

    def of(self, records: Stacked) -> Ints:
        names = np.full(len(records.ids), ANY_NAME)
        for ids, hashes in self._by_id.blocks():
            at, found = arrays.find(records.ids, ids)
            names[at[found]] = hashes[found]
        return names


def wrong_ends(step: Ints, names: Ints, partner: Ints) -> Ints:
    """The ends that were paired with a begin of another name."""
    return np.flatnonzero((step < 0) & (partner >= 0) & (names != names[partner]) & (names != ANY_NAME))


def pair_by_name(
    records: Stacked, names: Ints, partner: Ints, depths: Ints, cut_before: Ints | None = None
) -> None:
    """Corrects the result of `pairing.match`, in the stacks where it paired different names.

    A slice that is open inside the one that ends normally keeps its own end. With `cut_before`, a time for
    each record, it does not: it ends there too if that is before this time, and else stays unfinished.
    """
    tangled = np.flatnonzero(np.isin(records.stack, records.stack[wrong_ends(records.step, names, partner)]))
    partner[tangled] = -1
    for group in groups(records.stack[tangled]):
        rows = tangled[group][arrays.stable_order(records.time[tangled[group]])]
        open_names: dict[int, int] = {}  # by row, from the outermost in
        open_rows: defaultdict[int, list[int]] = defaultdict(list)  # by name
        for row, step, name in zip(
            rows.tolist(), records.step[rows].tolist(), names[rows].tolist(), strict=True
        ):
            depths[row] = len(open_names) + 1
            if step > 0:
                open_names[row] = name
                open_rows[name].append(row)
            elif step < 0 and open_names:
                name = next(reversed(open_names.values())) if name == ANY_NAME else name
                if not open_rows[name]:
                    continue
                begin = open_rows[name][-1]
                while cut_before is not None and (inner := next(reversed(open_names))) != begin:
                    open_rows[open_names.pop(inner)].pop()
                    partner[inner] = row if records.time[row] < cut_before[row] else -1
                del open_names[open_rows[name].pop()]
                partner[begin], partner[row] = row, begin
