"""Puts one engine's records on its tracks."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from tracemerge.timeline import (
    Clock,
    Coded,
    Counter,
    Device,
    Kind,
    Pointer,
    Recorder,
    SliceRole,
    Track,
    arrays,
)
from tracemerge.timeline.arrays import Ints
from tracemerge.timeline.model.arguments import only
from tracemerge.timeline.model.derived import NO_READING_CATEGORY
from tracemerge.timeline.model.tracks import AnyTrack

from .capture import Capture, Detail, Engine, slot_code
from .vocabulary import CATEGORIES, PACKET_LOSS, STATES, Notice, name_in
from .waves import TOTALS, Waves

_VALUES_PER_BANK = 4


class Drawing:
    def __init__(
        self, capture: Capture, engine: Engine, gpu: Device, clock: Clock, origin: int, out: Recorder
    ) -> None:
        self._capture, self._engine, self._clock, self._origin, self._out = (
            capture,
            engine,
            clock,
            origin,
            out,
        )
        self._traced_cus = {wave.slot >> 16 for wave in engine.traced if wave.instructions}
        # Groups open collapsed, so their names must lead to the few that have instructions.
        name = f"SE {engine.number}{' (traced)' if self._traced_cus else ''}"
        self._group = Track(Track(gpu, "Thread trace", order=3), name, order=0 if self._traced_cus else 1)

    def waves(self, waves: Waves) -> Ints:
        """Returns the waves' event ids."""
        kernels = self._capture.kernels
        cu, simd, slot = _place(waves.slot)
        args = {
            "se": np.full(len(cu), self._engine.number),
            "cu": cu,
            "simd": simd,
            "slot": slot,
            "workgroup": only(waves.workgroup, waves.workgroup >= 0),
            "begin_cycle": only(waves.begin, waves.kind != Kind.INSTANT),
            "duration_cycles": only(waves.end - waves.begin, waves.kind == Kind.SLICE),
            "incomplete": Coded(
                ["its start is not in the trace"], np.where(waves.kind == Kind.INSTANT, 0, -1)
            ),
            **{
                name: only(total, waves.totals[0] > 0)
                for name, total in zip(TOTALS, waves.totals, strict=True)
            },
        }
        names = Coded.from_integers(waves.kernel).map(lambda key: kernels.get(key, "wave"))
        tracks = Coded.from_integers(waves.slot).map(self._slot)
        events = self._put(
            tracks,
            names,
            waves.begin,
            waves.end,
            kind=waves.kind,
            category="wave",
            args=args,
            role=SliceRole.WAVE,
        )
        times, counts = waves.resident()
        resident = Counter(self._group, "Resident waves", unit="waves", order=-2)
        self._put(resident, "", times, value=counts.astype(float))
        if len(counts) and counts[-1]:  # of unfinished waves, nothing is known after the trace's end
            self._end_counters(resident, np.maximum(times[-1:], waves.end.max()) + 1)
        return events

    def details(self) -> None:
        if self._capture.detail >= Detail.STATES:
            for batch in self._engine.states.batches():
                self._states(*batch)
        if self._capture.detail >= Detail.INSTRUCTIONS:
            for batch in self._engine.instructions.batches():
                self._instructions(batch)
            self._other_simd()
        self._shader_data()
        self._counters()
        self._events()

    def notices(self, waves: Waves) -> None:
        """The decoder gives these no time, so loss spans the engine's whole trace."""
        times = np.append(waves.begin, waves.end) if len(waves.begin) else self._engine.pairs[:, 0]
        first, last = int(times.min()) - self._origin, int(times.max()) - self._origin
        track = Track(self._group, "Data loss", order=-3)
        if Notice.DATA_LOST in self._engine.notices:
            self._out.loss(self._clock, track, "data lost somewhere in here", first, last, None)
        if Notice.WAVE_INCOMPLETE in self._engine.notices:
            self._out.loss(self._clock, track, "waves incomplete", last, None, None)

    def _states(self, slot: Ints, begin: Ints, end: Ints, state: Ints, length: Ints) -> None:
        tracks = Coded.from_integers(slot).map(lambda code: self._slot(code, " states"))
        names = Coded.from_integers(state).map(lambda number: name_in(STATES, number))
        self._put(
            tracks,
            names,
            begin,
            end,
            category="state",
            args={"duration_cycles": length},
            role=SliceRole.STATE,
        )

    def _instructions(self, columns: Ints) -> None:
        slot, begin, end, category, stall, duration, idle, key = columns
        lines = Coded.from_integers(key).map(self._capture.listing.get)
        categories = Coded.from_integers(category).map(lambda number: name_in(CATEGORIES, number))
        known = lines.where(lambda line: line is not None)
        self._out.tally("instructions with no ISA text, named by category", np.count_nonzero(~known))
        names = Coded(
            [*(line.text if line else "" for line in lines.values), *categories.values],
            np.where(known, lines.indices, len(lines.values) + categories.indices),
        )

        def of_line(values: Sequence[Any]) -> Any:
            stated = np.array([value not in (None, "") for value in values])
            return only(Coded(values, lines.indices), stated[lines.indices])

        args = {
            "category": categories,
            "duration_cycles": duration,
            "stall_cycles": stall,
            "idle_cycles": idle,
            "source": of_line([line and line.source for line in lines.values]),
            "code_object": of_line([line and line.code_object for line in lines.values]),
            "address": of_line([line and Pointer(line.address) for line in lines.values]),
        }
        self._put(
            Coded.from_integers(slot).map(self._slot),
            names,
            begin,
            end,
            category="instruction",
            args=args,
            role=SliceRole.INSTRUCTION,
        )

    def _other_simd(self) -> None:
        time, duration, category, cu = self._engine.other_simd.T
        tracks = Coded.from_integers(cu).map(lambda number: Track(self._cu(number), "Other SIMD", order=1))
        names = Coded.from_integers(category).map(lambda number: name_in(CATEGORIES, number))
        self._put(
            tracks,
            names,
            time,
            time + duration,
            category="other SIMD",
            args={"duration_cycles": duration},
            role=SliceRole.STATE,
        )

    def _shader_data(self) -> None:
        time, value, cu, simd, slot, flags = self._engine.shader_data.T
        tracks = Coded.from_integers(slot_code(cu, simd, slot)).map(lambda code: self._slot(code, " data"))
        args = {"value": value.astype(np.uint64), "flags": flags}
        self._put(tracks, "s_ttracedata", time, category="shader data", args=args)

    def _counters(self) -> None:
        columns = self._engine.counters.T
        time, values, cu, bank = columns[0], columns[1:5], columns[5], columns[6]
        names = self._capture.counter_names

        def track(code: int) -> AnyTrack:
            number, index = divmod(code, 2**16)
            return Counter(
                self._cu(number), names[index] if index < len(names) else f"Counter {index}", order=2
            )

        index = _VALUES_PER_BANK * bank + np.arange(_VALUES_PER_BANK)[:, None]
        # Every sample has four values, however few counters were asked for.
        used = (index < len(names)) | (not names) | np.isin(index, index[values != 0])
        times = np.broadcast_to(time, index.shape)[used]
        series, values = (cu << 16 | index)[used], values[used]
        self._put(Coded.from_integers(series).map(track), "", times, value=values.astype(float))
        if len(series):
            ended, ends = _ends(series, times, values)
            self._end_counters(Coded.from_integers(ended).map(track), ends)

    def _end_counters(self, tracks: Any, times: Ints) -> None:
        self._put(tracks, "", times, value=np.zeros(len(times)), category=NO_READING_CATEGORY)

    def _events(self) -> None:
        track = Track(self._group, "Events", order=-1)
        for time, name, args in self._engine.events:
            if name == PACKET_LOSS:
                self._out.loss(self._clock, track, name, time - self._origin, None, None, args=args)
            else:
                self._out.instant(self._clock, track, name, time - self._origin, category="event", args=args)

    def _put(self, tracks: Any, names: Any, begin: Ints, end: Ints | None = None, **more: Any) -> Ints:
        end = None if end is None else end - self._origin
        return self._out.columns(self._clock, tracks, names, begin - self._origin, end, **more)

    def _cu(self, number: int) -> Track:
        # From gfx10 on, the top bit is the shader array and the rest a workgroup processor.
        name = f"CU {number}" if self._capture.generation <= 9 else f"SA {number >> 7} WGP {number & 127}"
        if number in self._traced_cus:
            return Track(self._group, f"{name} (traced)")
        return Track(self._group, name, order=1)

    def _slot(self, code: int, suffix: str = "") -> AnyTrack:
        cu, simd, slot = _place(code)
        return Track(self._cu(cu), f"SIMD {simd} slot {slot}{suffix}")


def _place(code: Any) -> tuple[Any, Any, Any]:
    return code >> 16, code >> 8 & 255, code & 255


def _ends(series: Ints, times: Ints, values: Ints) -> tuple[Ints, Ints]:
    """The series whose last sample is not zero, and for each the time one period after that."""
    order = np.lexsort((times, series))
    is_last = np.roll(arrays.run_starts(series[order]), -1)
    steps = np.diff(times[order])[~is_last[:-1]]
    period = max(1, int(np.median(steps))) if len(steps) else 1
    last = order[is_last & (values[order] != 0)]
    return series[last], times[last] + period
