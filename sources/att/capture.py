"""The decoded thread trace of one dispatch. Both routes fill this in, and everything after it is shared."""

from collections.abc import Iterator, Mapping
from enum import IntEnum
from typing import IO, Any, NamedTuple

import numpy as np
from attrs import Factory, define, field

from tracemerge.timeline.arrays import Ints, Mask

from .vocabulary import Notice

# The UI holds about four million slices, and the host's need room too.
MAX_SLICES = 3_000_000
_BATCH_ROWS = 65_536
_MAX_CYCLE = 2**56


class Detail(IntEnum):
    WAVES = 0
    STATES = 1
    INSTRUCTIONS = 2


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


class TracedWave(NamedTuple):
    slot: int
    begin: int
    end: int
    instructions: int
    busy_cycles: int
    stall_cycles: int
    idle_cycles: int


def slot_code(cu: Any, simd: Any, slot: Any) -> Any:
    """One number for a wave slot of an engine; for columns too."""
    return cu << 16 | simd << 8 | slot


def plausible(cycles: Ints, *small: Ints) -> Mask:
    """Rows whose time can be computed with, and whose other columns fit the hardware's eight bits."""
    usable: Mask = (cycles > -_MAX_CYCLE) & (cycles < _MAX_CYCLE)
    for column in small:
        usable &= (column >= 0) & (column < 256)
    return usable


def no_rows(width: int) -> Ints:
    return np.empty((0, width), np.int64)


@define
class Spool:
    """Rows that wait on disk: an engine's clock is known only after its last wave."""

    file: IO[bytes]
    _pieces: list[tuple[int, int, int]] = field(factory=list, init=False)

    def add(self, columns: list[Any]) -> None:
        rows = np.stack(np.broadcast_arrays(*columns), axis=1, dtype=np.int64)
        for start in range(0, len(rows), _BATCH_ROWS):
            piece = rows[start : start + _BATCH_ROWS]
            self._pieces.append((self.file.seek(0, 2), len(piece), len(columns)))
            self.file.write(piece.data)

    def batches(self) -> Iterator[Ints]:
        """The rows as columns, with short waves gathered into one batch."""
        gathered: list[Ints] = []
        count = 0
        for index, (offset, rows, width) in enumerate(self._pieces, 1):
            self.file.seek(offset)
            gathered.append(np.frombuffer(self.file.read(8 * rows * width), np.int64).reshape(rows, width))
            count += rows
            if count >= _BATCH_ROWS // 2 or index == len(self._pieces):
                yield np.ascontiguousarray(np.concatenate(gathered).T)
                gathered, count = [], 0


@define
class Engine:
    """What one shader engine recorded, in its own cycles."""

    number: int
    states: Spool
    """Slot, begin, end as drawn, state, length."""
    instructions: Spool
    """Slot, begin, end as drawn, category, stall, duration, idle, key into the listing."""
    traced: list[TracedWave] = Factory(list)
    state_count: int = 0
    instruction_count: int = 0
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
    unusable: int = 0
    """Waves, states and instructions with impossible numbers."""


@define
class Capture:
    scratch: IO[bytes]
    asked_detail: Detail | None
    generation: int = 9
    reference_hz: int = 100_000_000
    engines: dict[int, Engine] = Factory(dict)
    listing: dict[int, Line] = Factory(dict)
    kernels: dict[int, str] = Factory(dict)
    counter_names: list[str] = Factory(list)

    def new_engine(self, number: int) -> Engine:
        self.engines[number] = Engine(number, Spool(self.scratch), Spool(self.scratch))
        return self.engines[number]

    def engine(self, number: int) -> Engine:
        return self.engines.get(number) or self.new_engine(number)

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
        self,
        engine: Engine,
        place: tuple[int, int, int],
        begin: int,
        end: int,
        states: Ints,
        instructions: Ints,
    ) -> None:
        """States are rows of state and length; instructions of time, category, stall, duration and key."""
        if not (all(0 <= part < 256 for part in place) and -_MAX_CYCLE < begin <= end < _MAX_CYCLE):
            engine.unusable += 1 + len(states) + len(instructions)
            return
        slot = slot_code(*place)
        states = _kept(engine, states, (states[:, 1] >= 0) & (states[:, 1] < 2**32))
        time, _, stall, duration, _ = instructions.T
        usable = plausible(time) & (stall >= 0) & (duration >= 0) & (np.maximum(stall, duration) < 2**32)
        instructions = _kept(engine, instructions, usable)
        if (np.diff(instructions[:, 0]) < 0).any():
            instructions = instructions[np.argsort(instructions[:, 0], kind="stable")]
        time, category, stall, duration, key = instructions.T
        # Idle is the gap before an instruction, in which nothing earlier was still under way.
        done = np.maximum.accumulate(np.concatenate([[begin], time + duration]))
        idle = np.maximum(time - done[:-1], 0)
        totals = int(duration.sum() - stall.sum()), int(stall.sum()), int(idle.sum())
        engine.traced.append(TracedWave(slot, begin, end, len(time), *totals))
        engine.state_count += len(states)
        engine.instruction_count += len(time)
        detail = self.detail
        if detail >= Detail.STATES:
            edges = np.minimum(begin + np.concatenate([[0], np.cumsum(states[:, 1])]), end)
            engine.states.add([slot, edges[:-1], edges[1:], *states.T])
        if detail >= Detail.INSTRUCTIONS:
            # Instructions overlap in the pipeline. Each is drawn up to the next, so that a wave is one row.
            limit = np.minimum(np.append(time[1:], end), end)[: len(time)]
            drawn_end = np.maximum(np.minimum(time + duration, limit), time)
            engine.instructions.add([slot, time, drawn_end, category, stall, duration, idle, key])


def _kept(engine: Engine, rows: Ints, usable: Mask) -> Ints:
    engine.unusable += len(rows) - int(np.count_nonzero(usable))
    return rows if usable.all() else rows[usable]
