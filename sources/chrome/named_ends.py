"""Pairs begins and ends by name, on threads where they overlap without nesting.

The format closes the latest begin, but some producers interleave operations on one thread and name each
end. Pairing by name needs all of a file's begins and ends in memory, so it is used only once a wrong pair
has been seen.
"""

import numpy as np

from tracemerge.timeline import Coded, Recorder
from tracemerge.timeline.arrays import INT64_MIN, Ints
from tracemerge.timeline.coded import distinct
from tracemerge.timeline.store import pairing
from tracemerge.timeline.store.batch_file import joined
from tracemerge.timeline.store.pairing import Stacked

from ..common.async_events import ANY_NAME, FIRST_STACK, Names, pair_by_name, wrong_ends

_MOST_WATCHED = 2**14  # open begins. Beyond so many, the oldest will hardly get an end.


class NamedEnds:
    def __init__(self, out: Recorder) -> None:
        self._out, self.names = out, Names(out)
        self._open: list[tuple[Ints, ...]] = []
        self._is_tangled = False

    def note(self, ids: Ints, stack: Ints, time: Ints, step: Ints, name: Coded[str]) -> None:
        """Take note of begins and ends that were just recorded. `step` is +1 or -1."""
        names = self.names.note(ids, name, name.where(bool))
        if not self._is_tangled:
            ids, stack, time, step, names = joined([*self._open, (ids, stack, time, step, names)])
            partner, _ = pairing.match(Stacked(ids, stack, time, step, np.zeros(len(ids), bool)))
            # An end with a name that no begin has, like `done`, is no sign of a wrong pair.
            wrong = wrong_ends(step, names, partner)
            self._is_tangled = len(wrong) > 0 and bool(np.isin(names[wrong], names[step > 0]).any())
            still_open = np.flatnonzero((step > 0) & (partner < 0))[-_MOST_WATCHED:]
            self._open = [tuple(column[still_open] for column in (ids, stack, time, step, names))]

    def pair(self, with_async: bool) -> None:
        """`with_async` says that some async operation has several names, and so needs them too."""
        first_stack = INT64_MIN if self._is_tangled else FIRST_STACK
        self._out.pair(special=(first_stack, self._match) if self._is_tangled or with_async else None)

    def _match(self, records: Stacked) -> tuple[Ints, Ints]:
        names = self.names.of(records)
        # On a thread, an end with a name that none of its begins has closes the latest.
        codes = distinct(records.stack, names)[1]
        names[(records.stack < FIRST_STACK) & ~np.isin(codes, codes[records.step > 0])] = ANY_NAME
        partner, depths = pairing.match(records)
        pair_by_name(records, names, partner, depths)
        return partner, depths
