"""Gathers the layer's events that tie its trace together, as a table for each name, in file order."""

from collections import defaultdict
from enum import StrEnum
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from tracemerge.timeline import arrays
from tracemerge.timeline.arrays import Ints
from tracemerge.timeline.model import arguments

from ..perfetto.events import Events

# `position` counts the events of the whole file. `handle` and `number` are two of the event's arguments.
_RECORD = np.dtype(
    [(name, np.int64) for name in ("id", "position", "sequence", "spot", "pid", "time", "handle", "number")]
)
Table: TypeAlias = NDArray[Any]


class Name(StrEnum):
    SUBMIT = "vkQueueSubmit"
    RECORDING = "vkCmdDispatch"
    CREATED = "vkCreateDevice-enabled"
    UNTRACKED = "vkCreateDevice-submissions-not-tracked"
    PRINT = "PRINT"

    # What a queue's worker does, in turn.
    IDLE = "vksp_wait"
    WAIT = "vkWaitSemaphores"
    REPORT = "GenerateTraces"

    # These stand for events whose names vary.
    DISPATCH = "(dispatch)"
    QUEUE_NAME = "(queue name)"


class Records:
    def __init__(self) -> None:
        self._parts: defaultdict[str, list[Table]] = defaultdict(list)
        self.events_seen = 0

    def add(
        self, name: str, events: Events, ids: Ints, rows: Ints, handle: str = "", number: str = ""
    ) -> None:
        if not len(rows):
            return
        table, args = np.zeros(len(rows), _RECORD), events.args.take(arrays.to_arrow(rows))
        table["id"], table["position"] = ids[rows], self.events_seen + rows
        table["sequence"], table["spot"] = events.sequence[rows], events.spot[rows]
        table["time"] = events.time[rows]
        table["handle"], table["number"] = _numbers(args, handle), _numbers(args, number)
        self._parts[name].append(table)

    def close(self, pids: Ints) -> defaultdict[str, Table]:
        """Each name's records. `pids` holds the process of each spot."""
        tables: defaultdict[str, Table] = defaultdict(lambda: np.empty(0, _RECORD))
        for name, parts in self._parts.items():
            tables[name] = np.concatenate(parts)
            tables[name]["pid"] = pids[tables[name]["spot"]]
        return tables


def with_same(table: Table, record: Table, column: str) -> Table:
    """The records that have the same value in a column as this one."""
    chosen: Table = table[table[column] == record[column]]
    return chosen


def _numbers(args: pa.ListArray, key: str) -> Ints:
    rows, entries = arguments.lookup(args, key)
    numbers = np.zeros(len(args), np.int64)
    numbers[rows] = arrays.to_numpy(entries.field("number"))
    return numbers
