"""Pairs begins and ends by name, on threads where they overlap without nesting.

The format closes the latest begin, but some producers interleave operations on one thread and name each
end. Pairing by name needs all of a file's begins and ends in memory, so it is used only once a wrong pair
has been seen.
"""

from collections import defaultdict

import numpy as np

from tracemerge.timeline import Coded, Recorder, arrays
from tracemerge.timeline.arrays import INT64_MIN, Ints
from tracemerge.timeline.coded import groups
from tracemerge.timeline.store import pairing
from tracemerge.timeline.store.batch_file import joined
from tracemerge.timeline.store.pairing import Stacked

_NO_NAME = hash("")
_MOST_WATCHED = 2**14  # open begins. Beyond so many, the oldest will hardly get an end.


class NamedEnds:
    def __init__(self, out: Recorder) -> None:
        self._out, self._names_by_id = out, out.spill()
        self._open: list[tuple[Ints, ...]] = []
        self._is_tangled = False

    def note(self, ids: Ints, stack: Ints, time: Ints, step: Ints, name: Coded[str]) -> None:
        """Take note of begins and ends that were just recorded. `step` is +1 or -1."""
        names = np.array(name.map(hash).values, np.int64)[name.indices]
        self._names_by_id.add(ids, names)
        if not self._is_tangled:
            ids, stack, time, step, names = joined([*self._open, (ids, stack, time, step, names)])
            partner, _ = pairing.match(Stacked(ids, stack, time, step, np.zeros(len(ids), bool)))
            self._is_tangled = len(_wrong_ends(step, names, partner)) > 0
            still_open = np.flatnonzero((step > 0) & (partner < 0))[-_MOST_WATCHED:]
            self._open = [tuple(column[still_open] for column in (ids, stack, time, step, names))]

    def pair(self) -> None:
        self._out.pair(special=(INT64_MIN, self._match) if self._is_tangled else None)

    def _match(self, records: Stacked) -> tuple[Ints, Ints]:
        partner, depths = pairing.match(records)
        names = np.full(len(partner), _NO_NAME)
        for ids, own in self._names_by_id.blocks():
            at, found = arrays.find(records.ids, ids)
            names[at[found]] = own[found]
        tangled = np.isin(records.stack, records.stack[_wrong_ends(records.step, names, partner)])
        rows = np.flatnonzero(tangled)
        partner[rows] = -1
        for group in groups(records.stack[rows]):
            own = rows[group][arrays.stable_order(records.time[rows[group]])]
            _walk(own, records.step[own], names[own], partner, depths)
        return partner, depths


def _wrong_ends(step: Ints, names: Ints, partner: Ints) -> Ints:
    """The ends that have the name of another begin than theirs. A name like `done` is no sign of that."""
    ends = np.flatnonzero((step < 0) & (partner >= 0) & (names != names[partner]) & (names != _NO_NAME))
    return ends[np.isin(names[ends], names[step > 0])] if len(ends) else ends


def _walk(rows: Ints, steps: Ints, names: Ints, partner: Ints, depths: Ints) -> None:
    begun = set(names[steps > 0].tolist())
    open_names: dict[int, int] = {}
    open_rows: defaultdict[int, list[int]] = defaultdict(list)
    for row, step, name in zip(rows.tolist(), steps.tolist(), names.tolist(), strict=True):
        depths[row] = min(len(open_names) + 1, np.iinfo(np.uint16).max)
        if step > 0:
            open_names[row] = name
            open_rows[name].append(row)
            continue
        if open_names and (name == _NO_NAME or name not in begun):
            name = next(reversed(open_names.values()))
        if open_rows[name]:
            begin = open_rows[name].pop()
            del open_names[begin]
            partner[begin], partner[row] = row, begin
