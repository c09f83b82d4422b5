"""The decoded thread trace of one dispatch, in the cycles of each shader engine."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from enum import Enum, IntEnum
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from attrs import Factory, define

from tracemerge.timeline import Kind, arrays
from tracemerge.timeline.arrays import INT64_MAX, Ints, Mask
from tracemerge.timeline.store.batch_file import BatchFile

# The UI holds about four million slices, and the host's need room too.
MAX_SLICES = 3_000_000
# Larger numbers come from damage, and sums of them would overflow.
MAX_CYCLE = 2**56

UNKNOWN_KERNEL = 0
NO_WAIT = -1
UNNAMED_KERNEL = "kernel at"
DISPATCH = "dispatch"
PACKET_LOSS = "packet loss"
EVENTS = (
    *("event", "CS partial flush", "bottom-of-pipe timestamp", "save context", "dispatch end", "cache flush"),
    *(PACKET_LOSS, "code object load", "code object unload", "trace stall begin", "trace stall end"),
    *("trace flush", "DIDT stall begin", "DIDT stall end", "cluster barrier", "reserved", "GC rinse"),
    "SPM sample",
)
WAVE_TOTALS = ("instructions", "busy_cycles", "stall_cycles", "idle_cycles")


class Detail(IntEnum):
    WAVES = 0
    STATES = 1
    INSTRUCTIONS = 2


class Notice(Enum):
    """What the decoder says of a whole engine."""

    DATA_LOST = 1
    STITCH_INCOMPLETE = 2
    WAVE_INCOMPLETE = 3


class Line(NamedTuple):
    """One instruction of the program."""

    text: str
    source: str
    code_object: int
    address: int


class Event(NamedTuple):
    """Something that happened to a whole engine."""

    time: int
    name: str
    args: Mapping[str, Any]


class Symbols:
    """The names of kernels, by code object and address."""

    def __init__(self) -> None:
        self.by_code_object: dict[int, dict[int, str]] = defaultdict(dict)
        self.demangled: dict[str, str] = {}

    def add(self, code_object: int, address: int, symbol: str, demangled: str = "") -> None:
        self.by_code_object[code_object][address] = self.demangled[symbol] = demangled or symbol

    def name_at(self, code_object: int, entry: int) -> str:
        """Waves may enter past the symbol, skipping code that only loads the kernel's arguments."""
        names = self.by_code_object.get(code_object, {})
        start = max((address for address in names if address <= entry), default=None)
        return f"{UNNAMED_KERNEL} {code_object}:{entry:#x}" if start is None else names[start]


class Waves(NamedTuple):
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
    """A column for each of `WAVE_TOTALS`, with zeros where no instructions were traced."""
    is_first_kernel: Mask
    """The wave surely belongs to the dispatch itself, and not to a kernel that was traced after it."""

    def span(self) -> tuple[int, int]:
        """The first and the last cycle of the first kernel, or of all waves if none has a start."""
        rows = self.is_first_kernel if self.is_first_kernel.any() else slice(None)
        return int(self.begin[rows].min()), int(self.end[rows].max())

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


def no_rows(width: int) -> Ints:
    return np.empty((0, width), np.int64)


@define
class Engine:
    """What one shader engine recorded. States and instructions wait on disk until its clock is known."""

    number: int
    states: BatchFile
    """Slot, begin, end as drawn, state, length."""
    instructions: BatchFile
    """Slot, begin, end as drawn, category, stall, duration, idle, key into the listing, what it awaited."""
    state_count: int = 0
    instruction_count: int = 0
    traced: list[tuple[int, ...]] = Factory(list)
    """Slot, begin, end and `WAVE_TOTALS` of the waves that were followed in detail."""
    occupancy: Ints = Factory(lambda: no_rows(7))
    """Time, CU, SIMD, slot, 1 for a start, key of the kernel, workgroup or -1."""
    pairs: Ints = Factory(lambda: no_rows(2))
    """Cycle, tick of the GPU's reference counter."""
    counters: Ints = Factory(lambda: no_rows(7))
    """Time, four values, CU, bank."""
    other_simd: Ints = Factory(lambda: no_rows(4))
    """Time, duration, category, CU."""
    shader_data: Ints = Factory(lambda: no_rows(6))
    """Time, value, CU, SIMD, slot, flags."""
    events: list[Event] = Factory(list)
    notices: set[Notice] = Factory(set)
    impossible: int = 0
    """How many records were dropped for their impossible numbers."""

    def possible(self, rows: Ints, is_possible: Mask) -> Ints:
        self.impossible += len(rows) - int(np.count_nonzero(is_possible))
        return rows if is_possible.all() else rows[is_possible]

    def drop_impossible(self) -> None:
        def kept(rows: Ints, *byte_columns: int) -> Ints:
            """The hardware has eight bits for each of those columns."""
            fit = (rows[:, list(byte_columns)] >> 8 == 0).all(axis=1)
            return self.possible(rows, _is_cycle(rows[:, 0]) & fit)

        self.occupancy, self.pairs = kept(self.occupancy, 1, 2, 3, 4), kept(self.pairs)
        self.counters, self.other_simd = kept(self.counters, 5, 6), kept(self.other_simd, 2, 3)
        self.shader_data = kept(self.shader_data, 2, 3, 4)

    def waves(self) -> Waves:
        """Pairs each start in the occupancy records with the next end in its slot."""
        time, cu, simd, slot, start, kernel, workgroup = self.occupancy.T
        code = slot_code(cu, simd, slot)
        order = np.lexsort((start != 0, time, code))
        time, code, starts = time[order], code[order], start[order] != 0
        paired = np.append(starts[:-1] & ~starts[1:] & (code[:-1] == code[1:]), False)[: len(time)]
        rows = np.flatnonzero(~np.roll(paired, 1))
        kind = np.where(paired, Kind.SLICE, np.where(starts, Kind.UNFINISHED, Kind.INSTANT))[rows]
        spans = code[rows], time[rows], time[rows + paired[rows]]
        totals = np.zeros((len(WAVE_TOTALS), len(rows)), np.int64)
        table = self._with_totals(
            np.vstack([*spans, kind, kernel[order[rows]], workgroup[order[rows]], totals])
        )
        table = table[:, np.lexsort(table[:2])]
        slot, begin, end, kind, kernel, workgroup = table[:6]
        is_first = self._is_first_kernel(begin, kind != Kind.INSTANT, kernel)
        return Waves(slot, begin, end, kind, kernel, workgroup, table[6:], is_first)

    def _with_totals(self, table: Ints) -> Ints:
        """Fill in the traced waves, and add those that the occupancy lacks. `table` is like `Waves`."""
        (slots, begins, ends, kinds), totals = table[:4], table[6:]
        candidates = np.flatnonzero(np.isin(slots, [wave[0] for wave in self.traced])).tolist()
        row_of = {(int(slots[row]), int(begins[row])): row for row in candidates}
        added = []
        for slot, begin, end, *own_totals in self.traced:
            row = row_of.pop((slot, begin), None)
            if row is None or kinds[row] == Kind.INSTANT:
                added.append([slot, begin, end, Kind.SLICE, UNKNOWN_KERNEL, -1, *own_totals])
                continue
            totals[:, row] = own_totals
            if kinds[row] == Kind.UNFINISHED:
                ends[row] = end
        return np.hstack([table, np.array(added, np.int64).T]) if added else table

    def _is_first_kernel(self, begin: Ints, has_start: Mask, kernel: Ints) -> Mask:
        """The waves that start before any wave of another kernel, and before any further dispatch."""
        if not has_start.any():
            return has_start
        known = np.flatnonzero(has_start & (kernel != UNKNOWN_KERNEL))
        others = begin[known[kernel[known] != kernel[known[:1]]]]
        first = int(begin[has_start][0])
        launches = [event.time for event in self.events if event.name == DISPATCH and event.time > first]
        chosen: Mask = has_start & (begin < min([INT64_MAX, *others[:1].tolist(), *launches]))
        return chosen if chosen.any() else has_start


@define
class Capture:
    scratch: Path
    asked_detail: Detail | None
    generation: int = 9
    reference_hz: int = 100_000_000
    engines: dict[int, Engine] = Factory(dict)
    listing: dict[int, Line] = Factory(dict)
    kernels: dict[int, str] = Factory(dict)
    counter_names: list[str] = Factory(list)
    awaited: dict[tuple[int, ...], int] = Factory(dict)
    """A number for each set of instructions that some wait waited for, by their keys."""

    def engine(self, number: int) -> Engine:
        if number not in self.engines:
            self.engines[number] = Engine(
                number, BatchFile.unique(self.scratch), BatchFile.unique(self.scratch)
            )
        return self.engines[number]

    @property
    def detail(self) -> Detail:
        """What the user asked for, or else the most that the UI can hold of what has been read so far."""
        if self.asked_detail is not None:
            return self.asked_detail
        engines = self.engines.values()
        slices = sum(len(engine.occupancy) // 2 + engine.state_count for engine in engines)
        if slices > MAX_SLICES:
            return Detail.WAVES
        slices += sum(engine.instruction_count for engine in engines)
        return Detail.STATES if slices > MAX_SLICES else Detail.INSTRUCTIONS

    def add_wave(
        self, number: int, place: tuple[int, int, int], begin: int, end: int, states: Ints, instructions: Ints
    ) -> None:
        """States are rows of state and length.

        Instructions are rows of time, category, stall, duration, key, and a number in `awaited` or `NO_WAIT`.
        """
        engine = self.engine(number)
        if not (all(0 <= part < 256 for part in place) and -MAX_CYCLE < begin <= end < MAX_CYCLE):
            engine.impossible += 1 + len(states) + len(instructions)
            return
        states = engine.possible(states, states[:, 1] >> 32 == 0)
        time, _, stall, duration, *_ = instructions.T
        instructions = engine.possible(instructions, _is_cycle(time) & ((stall | duration) >> 32 == 0))
        if (np.diff(instructions[:, 0]) < 0).any():
            instructions = instructions[np.argsort(instructions[:, 0], kind="stable")]
        time, category, stall, duration, key, awaited = instructions.T
        # Idle is the gap before an instruction, in which nothing earlier was still under way.
        done = np.maximum.accumulate(np.concatenate([[begin], time + duration]))
        idle = np.maximum(time - done[:-1], 0)
        totals = len(time), int(duration.sum() - stall.sum()), int(stall.sum()), int(idle.sum())
        slot = slot_code(*place)
        engine.traced.append((slot, begin, end, *totals))
        engine.state_count += len(states)
        engine.instruction_count += len(time)
        if len(states) and self.detail >= Detail.STATES:
            edges = np.minimum(begin + np.concatenate([[0], np.cumsum(states[:, 1])]), end)
            engine.states.append_columns([np.full(len(states), slot), edges[:-1], edges[1:], *states.T])
        if len(time) and self.detail >= Detail.INSTRUCTIONS:
            # Instructions overlap in the pipeline. Each is drawn up to the next, so that a wave is one row.
            limit = np.minimum(np.append(time[1:], end), end)
            drawn_end = np.maximum(np.minimum(time + duration, limit), time)
            drawn = np.full(len(time), slot), time, drawn_end
            engine.instructions.append_columns([*drawn, category, stall, duration, idle, key, awaited])


def slot_code(cu: Any, simd: Any, slot: Any) -> Any:
    """One number for a wave slot of an engine. It works on columns too."""
    return cu << 16 | simd << 8 | slot


def slot_place(code: Any) -> tuple[Any, Any, Any]:
    """The CU, the SIMD and the slot."""
    return code >> 16, code >> 8 & 255, code & 255


def name_in(names: Sequence[str], number: int) -> str:
    return names[number] if 0 <= number < len(names) else f"type {number}"


def engines_named(numbers: Sequence[int]) -> str:
    """Like `SE 0, 4, 7`, for messages."""
    more = f" and {len(numbers) - 8} more" if len(numbers) > 8 else ""
    return f"SE {', '.join(map(str, sorted(numbers)[:8]))}{more}"


def _is_cycle(times: Ints) -> Mask:
    return (times > -MAX_CYCLE) & (times < MAX_CYCLE)
