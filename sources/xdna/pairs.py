"""Pairs each begin with its end, never across a break, and finds the commands that the host bracketed.

Sorted by pair and context, an end belongs to the begin just before it, if both are in one segment.
Nothing nests: a second begin means that the first one's end is missing.
"""

from collections.abc import Sequence
from enum import IntEnum
from typing import Any

import numpy as np
from attrs import evolve, fields, frozen

from tracemerge.timeline import Clock, Recorder, arrays
from tracemerge.timeline.arrays import Ints
from tracemerge.timeline.coded import Coded, distinct
from tracemerge.timeline.table import Table, concatenated

from .entries import Chunk, Half, Meaning

# A device has 16 contexts and a handful of pairs, so only damage leaves this many begins open.
_MAX_OPEN = 4096
_SEQUENCES = 2**16
# Where an entry is. `end` is its `time` until the other half is found.
_SPAN = [
    ("number", np.int64),
    ("epoch", np.int64),
    ("time", np.uint64),
    ("end", np.uint64),
    ("state", "u1"),
]
_WAITING = np.dtype([*_SPAN, ("before", np.uint64), ("after", np.uint64)])
_FIELDS = [name for name, _ in _SPAN]


class State(IntEnum):
    MARK = 0
    PAIRED = 1
    LONE_BEGIN = 2
    LONE_END = 3
    CLOSING = 4
    """An end that is part of its begin's slice."""
    OPEN = 5
    """A begin whose end may be in the next chunk."""


@frozen(eq=False)
class Entries(Table):
    meanings: list[Meaning]
    code: Ints
    """Indexes `meanings`, as `end_code` does."""
    number: Ints
    """The position in the whole stream."""
    time: Ints
    sequence: Ints
    segment: Ints
    epoch: Ints
    lifetime: Ints
    state: Ints
    end: Ints
    end_code: Ints


class Pairs:
    def __init__(self) -> None:
        self._count = 0
        self.open = Entries([], *(np.empty(0, np.uint8) for _ in fields(Entries)[1:]))
        """The begins whose end may be in the next chunk."""

    def add(self, chunk: Chunk, segment: Ints, epoch: Ints, lifetime: Ints) -> Entries:
        """The begins that were left open, then the chunk's entries, each with its state."""
        meanings = [*self.open.meanings, *chunk.meaning.values]
        code, time = chunk.meaning.indices + len(self.open.meanings), chunk.time
        number, state = self._count + np.arange(len(chunk)), np.zeros(len(chunk), np.uint8)
        self._count += len(chunk)
        new = Entries([], code, number, time, chunk.sequence, segment, epoch, lifetime, state, time, code)
        entries = evolve(concatenated([self.open, new]), meanings=meanings)
        _pair(entries)
        left = entries.take(np.flatnonzero(entries.state == State.OPEN))
        code = np.arange(len(left.code))
        self.open = evolve(left, meanings=Coded(meanings, left.code).to_list(), code=code, end_code=code)
        return entries


def _pair(entries: Entries) -> None:
    pair = Coded.from_list([meaning.pair for meaning in entries.meanings]).indices
    half = np.array([meaning.half for meaning in entries.meanings], np.uint8)[entries.code]
    rows = np.flatnonzero(half)
    if not len(rows):
        return
    key = distinct(entries.lifetime[rows], pair[entries.code[rows]])[1]
    order = arrays.stable_order(key)
    rows, key = rows[order], key[order]
    begins, segment = half[rows] == Half.BEGIN, entries.segment[rows]
    apart = arrays.run_starts(key, segment)
    closing = np.flatnonzero(~apart & ~begins & np.roll(begins, 1))
    first, second = rows[closing - 1], rows[closing]
    entries.state[rows] = np.where(begins, State.LONE_BEGIN, State.LONE_END)
    entries.state[first], entries.state[second] = State.PAIRED, State.CLOSING
    entries.end[first], entries.end_code[first] = entries.time[second], entries.code[second]
    waiting = rows[begins & np.roll(apart, -1) & (segment == entries.segment[-1])]
    entries.state[np.sort(waiting)[-_MAX_OPEN:]] = State.OPEN


class Brackets:
    """Turns the host's readings around a command into bounds on the clock of the command's epoch."""

    def __init__(self, out: Recorder, clocks: Sequence[Clock]) -> None:
        self._out, self._clocks = out, clocks
        self._latest = {name: np.zeros(_SEQUENCES, kind) for name, kind in _SPAN}
        """The last entry that had each sequence number."""
        self._waiting = np.empty(0, _WAITING)
        """Brackets of commands whose end may be in the next chunk."""

    def record(self, chunk: Chunk, entries: Entries) -> None:
        """`entries` are those that were left open before, then the chunk's own."""
        carried = len(entries.time) - len(chunk)
        slots = entries.sequence.astype(np.int64) % _SEQUENCES
        still_latest = self._latest["number"][slots[:carried]] == entries.number[:carried]
        self._remember(entries, slots, np.flatnonzero(still_latest & (entries.sequence[:carried] >= 0)))
        rows, _ = arrays.find(entries.number, self._waiting["number"])
        self._waiting["end"], self._waiting["state"] = entries.end[rows], entries.state[rows]
        found = np.concatenate([self._waiting, self._look_up(chunk, entries, carried)])
        self._remember(entries, slots, carried + np.flatnonzero(chunk.sequence >= 0))
        self._waiting = found[found["state"] == State.OPEN]
        self._bound(found[found["state"] != State.OPEN], chunk.host_clock)

    def _remember(self, entries: Entries, slots: Ints, rows: Ints) -> None:
        slots = slots[rows]
        for name in _FIELDS:
            self._latest[name][slots] = getattr(entries, name)[rows]

    def _look_up(self, chunk: Chunk, entries: Entries, carried: int) -> Any:
        wanted = chunk.brackets
        found = np.zeros(len(wanted), _WAITING)
        found["before"], found["after"] = wanted["before"], wanted["after"]
        for name in _FIELDS:
            found[name] = self._latest[name][wanted["sequence"] % _SEQUENCES]
        if len(wanted) and len(chunk):
            places = np.sort(chunk.sequence << 32 | np.arange(len(chunk)))
            at = np.searchsorted(places, wanted["sequence"] << 32 | wanted["row"]) - 1
            here = (at >= 0) & (places[at] >> 32 == wanted["sequence"])
            for name in _FIELDS:
                found[name][here] = getattr(entries, name)[carried + (places[at[here]] & 0xFFFFFFFF)]
        return found

    def _bound(self, found: Any, host: Clock) -> None:
        is_begin = np.isin(found["state"], (State.PAIRED, State.LONE_BEGIN))
        self._out.skip("bracket whose sequence is not a command's begin", np.count_nonzero(~is_begin))
        found = found[is_begin]
        found = found[np.argsort(found["epoch"], kind="stable")]
        for part in np.split(found, np.flatnonzero(arrays.run_starts(found["epoch"])))[1:]:
            clock = self._clocks[part["epoch"][0]]
            least = (part["end"] - part["time"]) * (float(host.hz / clock.hz) * (1 - clock.tolerance))
            holds = part["after"] - part["before"] + 1.0 >= least
            self._out.skip("bracket shorter than its command", np.count_nonzero(~holds))
            if len(part := part[holds]):
                self._out.bounds(host, part["before"], clock, part["time"])
                self._out.bounds(clock, part["end"], host, part["after"])
