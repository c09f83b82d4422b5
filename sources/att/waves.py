"""Pairs an engine's occupancy records into waves."""

import numpy as np
from attrs import frozen

from tracemerge.timeline import Kind, arrays
from tracemerge.timeline.arrays import INT64_MAX, Ints, Mask

from .capture import Engine, TracedWave, slot_code
from .vocabulary import DISPATCH

UNKNOWN_KERNEL = 0
TOTALS = TracedWave._fields[3:]


@frozen(eq=False)
class Waves:
    """All waves of one engine, by their begin."""

    slot: Ints
    begin: Ints
    end: Ints
    """For an unfinished wave, when it was last seen."""
    kind: Ints
    """`UNFINISHED` for a start with no end, `INSTANT` for an end with no start."""
    kernel: Ints
    workgroup: Ints
    totals: Ints
    """A column for each of `TOTALS`; zeros where no instructions were traced."""

    def of_first_dispatch(self, engine: Engine) -> Mask:
        """The waves that surely belong to the first kernel, where several were traced in a row."""
        started: Mask = self.kind != Kind.INSTANT
        if not started.any():
            return started
        known = np.flatnonzero(started & (self.kernel != UNKNOWN_KERNEL))
        others = self.begin[known[self.kernel[known] != self.kernel[known[:1]]]]
        first = int(self.begin[started][0])
        launches = [event.time for event in engine.events if event.name == DISPATCH and event.time > first]
        chosen: Mask = started & (self.begin < min([INT64_MAX, *others[:1].tolist(), *launches]))
        return chosen if chosen.any() else started

    def resident(self) -> tuple[Ints, Ints]:
        """The times at which the number of waves changes, and that number."""
        order = np.argsort(self.slot, kind="stable")
        slot, begin, kind = self.slot[order], self.begin[order], self.kind[order]
        # A wave whose end was lost has left by the time that its slot is used again.
        replaced = (kind[:-1] == Kind.UNFINISHED) & (slot[:-1] == slot[1:])
        starts = begin[kind != Kind.INSTANT]
        times = np.concatenate([starts, self.end[self.kind == Kind.SLICE], begin[1:][replaced]])
        order = np.argsort(times, kind="stable")
        counts = np.cumsum(np.where(order < len(starts), 1, -1))
        last = arrays.run_starts(times[order][::-1])[::-1]
        return times[order][last], counts[last]


def waves_of(engine: Engine) -> Waves:
    time, cu, simd, slot, start, kernel, workgroup = engine.occupancy.T
    code = slot_code(cu, simd, slot)
    order = np.lexsort((start != 0, time, code))
    time, code, starts = time[order], code[order], start[order] != 0
    paired = np.append(starts[:-1] & ~starts[1:] & (code[:-1] == code[1:]), False)[: len(time)]
    rows = np.flatnonzero(~np.roll(paired, 1))
    kind = np.where(paired, Kind.SLICE, np.where(starts, Kind.UNFINISHED, Kind.INSTANT))[rows]
    columns = [
        code[rows],
        time[rows],
        time[rows + paired[rows]],
        kind,
        kernel[order[rows]],
        workgroup[order[rows]],
    ]
    table = np.concatenate([np.stack(columns), np.zeros((len(TOTALS), len(rows)), np.int64)])
    table = _with_traced(table, engine.traced)
    table = table[:, np.lexsort((table[0], table[1]))]
    return Waves(table[0], table[1], table[2], table[3], table[4], table[5], table[6:])


def _with_traced(table: Ints, traced: list[TracedWave]) -> Ints:
    """Give traced waves their totals. One that the occupancy lacks is added."""
    candidates = np.flatnonzero(np.isin(table[0], [wave.slot for wave in traced]))
    slots, begins = table[:2, candidates].tolist()
    row_of = dict(zip(zip(slots, begins, strict=True), candidates.tolist(), strict=True))
    added = []
    for slot, begin, end, *totals in traced:
        row = row_of.pop((slot, begin), None)
        if row is not None and table[3, row] != Kind.INSTANT:
            table[6:, row] = totals
            if table[3, row] == Kind.UNFINISHED:
                table[2, row] = end
        else:
            added.append([slot, begin, end, Kind.SLICE, UNKNOWN_KERNEL, -1, *totals])
    return np.concatenate([table, np.array(added, np.int64).T], axis=1) if added else table
