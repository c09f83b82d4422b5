"""Gives each member of a collective the arguments that say who it waited for, and how long."""

import numpy as np
import pyarrow as pa

from tracemerge.timeline import Coded
from tracemerge.timeline.model import arguments, derived

from .collectives import NOBODY, Collectives


class MemberArguments:
    def __init__(self, collectives: Collectives) -> None:
        members = self._members = collectives.members
        self._sizes, self._last_ranks = np.diff(collectives.offsets), collectives.last_rank
        self._order = np.lexsort((members.event, members.source))
        self._sources, self._events = members.source[self._order], members.event[self._order]

    def added_to(self, args: pa.ListArray, source: int, first: int) -> pa.ListArray:
        """`args` are those of a recorded batch, whose first event has the id `first`."""
        start, stop = np.searchsorted(self._sources, [source, source + 1])
        start, stop = start + np.searchsorted(self._events[start:stop], [first, first + len(args)])
        if start == stop:
            return args
        members, rows = self._members, self._order[start:stop]
        collective = members.collective[rows]
        last_rank = Coded.from_integers(self._last_ranks[collective])
        is_named = self._last_ranks[collective] != NOBODY
        columns = {
            derived.COLLECTIVE: collective,
            derived.MEMBERS: self._sizes[collective],
            derived.LAST_RANK: Coded(last_rank.values, np.where(is_named, last_rank.indices, -1)),
            derived.WAIT: members.wait[rows],
            derived.REST: members.end[rows] - members.begin[rows] - members.wait[rows],
        }
        return arguments.extend(args, members.event[rows] - first, arguments.from_columns(columns, len(rows)))
