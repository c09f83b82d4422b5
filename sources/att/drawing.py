"""Records a capture: each engine's events, the kernel that holds them, and what the user must hear."""

from typing import Any

import numpy as np

from tracemerge.timeline import Clock, Coded, Counter, Device, Kind, Pointer, Recorder, Role, SliceRole, Track
from tracemerge.timeline.arrays import Ints, run_starts
from tracemerge.timeline.model.arguments import non_empty, only
from tracemerge.timeline.model.derived import NO_READING_CATEGORY

from ..rocprofv3.run import DISPATCHES
from .capture import (
    MAX_SLICES,
    PACKET_LOSS,
    UNNAMED_KERNEL,
    WAVE_TOTALS,
    Capture,
    Detail,
    Engine,
    Notice,
    Waves,
    engines_named,
    name_in,
    slot_code,
    slot_place,
)
from .timing import Clocks
from .waits import described

_STATES = ("EMPTY", "IDLE", "EXEC", "WAIT", "STALL")
_CATEGORIES = (
    *("NONE", "SMEM", "SALU", "VMEM", "FLAT", "LDS", "VALU"),
    *("JUMP", "NEXT", "IMMED", "CONTEXT", "MESSAGE", "BVH"),
)
_WARNINGS = {
    Notice.DATA_LOST: "data was lost on {}; trace fewer engines or counters",
    Notice.WAVE_INCOMPLETE: "waves are incomplete on {}; if the buffer filled up, raise --att-buffer-size",
    Notice.STITCH_INCOMPLETE: "some instructions on {} could not be matched to the program",
}
_VALUES_PER_BANK = 4
_BLOCK_ROWS = 2**15


def draw(capture: Capture, dispatch: int | None, run: str, hz: float | None, out: Recorder) -> None:
    """`dispatch` and `run` name the record in rocprofv3's kernel trace that the waves lie in."""
    engines = dict(sorted(capture.engines.items()))
    for number, engine in engines.items():
        engine.drop_impossible()
        out.skip("record with an impossible number", engine.impossible, f"SE {number}")
    waves = {number: engine.waves() for number, engine in engines.items()}
    active = {number: own for number, own in waves.items() if len(own.begin)}
    is_one_kernel = all((own.is_first_kernel | (own.kind == Kind.INSTANT)).all() for own in active.values())
    if not is_one_kernel:
        out.note("several kernels were traced in a row; the waves of the first one place them all")
    gpu = Device("GPU", ran=None if dispatch is None else (DISPATCHES, dispatch))
    spans = {number: own.span() for number, own in active.items()}
    timing = Clocks(capture, out, _advice(dispatch, run), is_one_kernel).tie(spans, gpu, hz)

    # The kernel's arrow leads to a wave with instructions if there is one, since those are hard to find.
    first_traced: list[int] = []
    first_waves: list[int] = []
    for number, engine in engines.items():
        own = waves[number]
        if (own.kind != Kind.SLICE).any() and Notice.DATA_LOST not in engine.notices:
            engine.notices.add(Notice.WAVE_INCOMPLETE)
        if number not in timing.clocks:
            _skip_unplaced(engine, out)
            continue
        ids = _EngineDrawing(capture, engine, gpu, *timing.clocks[number], out).draw(own)
        first_traced += ids[own.is_first_kernel & (own.totals[0] > 0)][:1].tolist()
        first_waves += ids[own.is_first_kernel][:1].tolist()
    entrance = (first_traced or first_waves)[:1]
    if entrance:
        out.focus(entrance[0])
    if dispatch is not None and timing.span:
        out.keyed(
            Role.INNER,
            DISPATCHES,
            [dispatch],
            timing.common,
            timing.span[:1],
            timing.span[1:],
            events=entrance or None,
            run=run,
            kernel=_kernel_name(capture, [own.kernel[own.is_first_kernel] for own in active.values()]),
            # Where every buffer filled up, the waves are only the kernel's beginning.
            from_start=all(Kind.UNFINISHED in own.kind[own.is_first_kernel] for own in active.values()),
        )
    _report(capture, bool(active), out)


def _advice(dispatch: int | None, run: str) -> str:
    kernels = f"{run}_kernel_trace.csv or {run}_results.db" if run else "kernel CSV or database"
    remark = "; its name holds no dispatch id, so also set `dispatch`" if dispatch is None else ""
    return f"record with `rocprofv3 --att --kernel-trace`, and merge that run's {kernels} too{remark}"


def _kernel_name(capture: Capture, keys: list[Ints]) -> str:
    """The name of the kernel that most of these waves have. Empty if its symbol is not known."""
    names = Coded.from_integers(np.concatenate(keys)).map(lambda key: capture.kernels.get(key, ""))
    name = names.values[int(np.bincount(names.indices).argmax())]
    return "" if name.startswith(UNNAMED_KERNEL) else name


def _skip_unplaced(engine: Engine, out: Recorder) -> None:
    count = len(engine.counters) + len(engine.other_simd) + len(engine.shader_data) + len(engine.events)
    out.skip("record of an engine with no waves to place it by", count, f"SE {engine.number}")
    if engine.notices - {Notice.STITCH_INCOMPLETE}:
        out.lose(None)


def _report(capture: Capture, has_waves: bool, out: Recorder) -> None:
    engines, detail = capture.engines.values(), capture.detail
    for engine in engines:
        if any(event.name == PACKET_LOSS for event in engine.events):
            engine.notices.add(Notice.DATA_LOST)
    for notice, warning in _WARNINGS.items():
        if numbers := [engine.number for engine in engines if notice in engine.notices]:
            out.warn(warning.format(engines_named(numbers)))
    states = sum(engine.state_count for engine in engines)
    instructions = sum(engine.instruction_count + len(engine.other_simd) for engine in engines)
    if not has_waves:
        out.warn("no wave ran on the traced engines; widen --att-shader-engine-mask")
    elif not instructions:
        out.note("no instructions: no wave ran on the CU that --att-target-cu chose")
    out.tally("instructions left out by `detail`", instructions * (detail < Detail.INSTRUCTIONS))
    out.tally("wave states left out by `detail`", states * (detail < Detail.STATES))
    if capture.asked_detail is None and detail < Detail.INSTRUCTIONS and instructions + states:
        out.warn(
            f"{instructions:,} instructions and {states:,} states are more than the UI can hold (about "
            f"{MAX_SLICES:,}), so detail is `{detail.name.lower()}`; to keep them all, use "
            "`--detail instructions`, with --from and --to or --split"
        )


class _EngineDrawing:
    """Puts one engine's records on its tracks. `origin` is the cycle at which `clock` reads 0."""

    def __init__(
        self, capture: Capture, engine: Engine, gpu: Device, clock: Clock, origin: int, out: Recorder
    ) -> None:
        self._capture, self._engine, self._out = capture, engine, out
        self._clock, self._origin = clock, origin
        # The last one is for `NO_WAIT`.
        self._awaited = [*(described(keys, capture.listing) for keys in capture.awaited), ""]
        self._traced_cus = {slot_place(slot)[0] for slot, _, _, count, *_ in engine.traced if count}
        # Groups open collapsed, so their names must lead to the few that have instructions.
        name = f"SE {engine.number}{' (traced)' if self._traced_cus else ''}"
        self._group = Track(Track(gpu, "Thread trace", order=3), name, order=0 if self._traced_cus else 1)

    def draw(self, waves: Waves) -> Ints:
        """Returns the waves' event ids."""
        ids = self._waves(waves)
        self._resident_waves(waves)
        if self._capture.detail >= Detail.STATES:
            for columns in self._engine.states.column_blocks(_BLOCK_ROWS):
                self._states(*columns)
        if self._capture.detail >= Detail.INSTRUCTIONS:
            for columns in self._engine.instructions.column_blocks(_BLOCK_ROWS):
                self._instructions(*columns)
            self._other_simd()
        self._shader_data()
        self._counters()
        self._events()
        self._losses(waves)
        return ids

    def _waves(self, waves: Waves) -> Ints:
        cu, simd, slot = slot_place(waves.slot)
        has_start, is_traced = waves.kind != Kind.INSTANT, waves.totals[0] > 0
        args = {
            "se": np.full(len(cu), self._engine.number),
            "cu": cu,
            "simd": simd,
            "slot": slot,
            "workgroup": only(waves.workgroup, waves.workgroup >= 0),
            "begin_cycle": only(waves.begin, has_start),
            "duration_cycles": only(waves.end - waves.begin, waves.kind == Kind.SLICE),
            "incomplete": Coded(["its start is not in the trace"], np.where(has_start, -1, 0)),
            **{name: only(total, is_traced) for name, total in zip(WAVE_TOTALS, waves.totals, strict=True)},
        }
        names = Coded.from_integers(waves.kernel).map(lambda key: self._capture.kernels.get(key, "wave"))
        tracks, role = self._slots(waves.slot), SliceRole.WAVE
        return self._put(tracks, names, waves.begin, waves.end, "wave", role, args=args, kind=waves.kind)

    def _resident_waves(self, waves: Waves) -> None:
        times, counts = waves.resident()
        track = Counter(self._group, "Resident waves", unit="waves", order=-2)
        self._put(track, "", times, value=counts.astype(float))
        if len(counts) and counts[-1]:  # of unfinished waves, nothing is known after the trace's end
            self._end_counters(track, np.maximum(times[-1:], waves.end.max()) + 1)

    def _states(self, slot: Ints, begin: Ints, end: Ints, state: Ints, length: Ints) -> None:
        tracks, args = self._slots(slot, " states"), {"duration_cycles": length}
        self._put(tracks, _named(_STATES, state), begin, end, "state", SliceRole.STATE, args=args)

    def _instructions(self, *columns: Ints) -> None:
        slot, begin, end, category, stall, duration, idle, key, awaited = columns
        lines = Coded.from_integers(key).map(self._capture.listing.get)
        categories = _named(_CATEGORIES, category)
        known, sources = lines.where(bool), lines.map(lambda line: line and line.source)
        self._out.tally("instructions with no ISA text, named by category", np.count_nonzero(~known))
        names = Coded(
            [*(line.text if line else "" for line in lines.values), *categories.values],
            np.where(known, lines.indices, len(lines.values) + categories.indices),
        )
        args = {
            "category": categories,
            "duration_cycles": duration,
            "stall_cycles": stall,
            "idle_cycles": idle,
            "source": only(sources, sources.where(bool)),
            "code_object": only(lines.map(lambda line: line and line.code_object), known),
            "address": only(lines.map(lambda line: line and Pointer(line.address)), known),
            "waits_for": non_empty(Coded.from_integers(awaited).map(self._awaited.__getitem__)),
        }
        self._put(self._slots(slot), names, begin, end, "instruction", SliceRole.INSTRUCTION, args=args)

    def _other_simd(self) -> None:
        """These instructions have no wave, text or stall, so they only show a state of their SIMD."""
        time, duration, category, cu = self._engine.other_simd.T
        tracks = Coded.from_integers(cu).map(lambda number: Track(self._cu(number), "Other SIMD", order=1))
        names, args = _named(_CATEGORIES, category), {"duration_cycles": duration}
        self._put(tracks, names, time, time + duration, "other SIMD", SliceRole.STATE, args=args)

    def _shader_data(self) -> None:
        time, value, cu, simd, slot, flags = self._engine.shader_data.T
        tracks = self._slots(slot_code(cu, simd, slot), " data")
        args = {"value": value.astype(np.uint64), "flags": flags}
        self._put(tracks, "s_ttracedata", time, category="shader data", args=args)

    def _counters(self) -> None:
        columns, names = self._engine.counters.T, self._capture.counter_names
        time, values, cu, bank = columns[0], columns[1:5], columns[5], columns[6]

        def track(code: int) -> Counter:
            number, index = divmod(code, 2**16)
            name = names[index] if index < len(names) else f"Counter {index}"
            return Counter(self._cu(number), name, order=2)

        index = _VALUES_PER_BANK * bank + np.arange(_VALUES_PER_BANK)[:, None]
        # Every sample has four values, however few counters were asked for.
        used = (index < len(names)) | (not names) | np.isin(index, index[values != 0])
        series, values = (cu << 16 | index)[used], values[used]
        times = np.broadcast_to(time, index.shape)[used]
        if not len(series):
            return
        self._put(Coded.from_integers(series).map(track), "", times, value=values.astype(float))
        # A series that does not end at zero is drawn down one sampling period after its last value.
        order = np.lexsort((times, series))
        is_last = np.roll(run_starts(series[order]), -1)
        steps = np.diff(times[order])[~is_last[:-1]]
        period = max(1, int(np.median(steps))) if len(steps) else 1
        last = order[is_last & (values[order] != 0)]
        self._end_counters(Coded.from_integers(series[last]).map(track), times[last] + period)

    def _end_counters(self, tracks: Any, times: Ints) -> None:
        self._put(tracks, "", times, value=np.zeros(len(times)), category=NO_READING_CATEGORY)

    def _events(self) -> None:
        track = Track(self._group, "Events", order=-1)
        for time, name, args in self._engine.events:
            if name == PACKET_LOSS:
                self._out.loss(self._clock, track, name, time - self._origin, None, None, args=args)
            else:
                self._out.instant(self._clock, track, name, time - self._origin, category="event", args=args)

    def _losses(self, waves: Waves) -> None:
        """The decoder gives its notices no time, so a loss spans the engine's whole trace."""
        times = np.append(waves.begin, waves.end) if len(waves.begin) else self._engine.pairs[:, 0]
        first, last = int(times.min()) - self._origin, int(times.max()) - self._origin
        track = Track(self._group, "Data loss", order=-3)
        if Notice.DATA_LOST in self._engine.notices:
            self._out.loss(self._clock, track, "data lost somewhere in here", first, last, None)
        if Notice.WAVE_INCOMPLETE in self._engine.notices:
            self._out.loss(self._clock, track, "waves incomplete", last, None, None)

    def _put(
        self,
        tracks: Any,
        names: Any,
        begin: Ints,
        end: Ints | None = None,
        category: str = "",
        role: SliceRole | None = None,
        **more: Any,
    ) -> Ints:
        begin, end = begin - self._origin, None if end is None else end - self._origin
        return self._out.columns(self._clock, tracks, names, begin, end, category=category, role=role, **more)

    def _cu(self, number: int) -> Track:
        # From gfx10 on, the top bit is the shader array and the rest a workgroup processor.
        name = f"CU {number}" if self._capture.generation <= 9 else f"SA {number >> 7} WGP {number & 127}"
        if number in self._traced_cus:
            return Track(self._group, f"{name} (traced)")
        return Track(self._group, name, order=1)

    def _slots(self, codes: Ints, suffix: str = "") -> Coded[Track]:
        def track(code: int) -> Track:
            cu, simd, slot = slot_place(code)
            return Track(self._cu(cu), f"SIMD {simd} slot {slot}{suffix}")

        return Coded.from_integers(codes).map(track)


def _named(names: tuple[str, ...], numbers: Ints) -> Coded[str]:
    return Coded.from_integers(numbers).map(lambda number: name_in(names, number))
