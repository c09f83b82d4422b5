"""Ties each engine's cycles to one clock for the whole GPU, which the kernel's record then places.

Every engine counts from its own origin. One with clock pairs is sampled against the GPU's reference counter.
One without is estimated: its first wave is lined up with the earliest of the others. All waves lie within
the kernel, so that can be wrong by no more than the kernel's slack, which the alignment states, plus the time
by which this engine's waves are shorter than those of all engines together, which is stated here.
"""

import math
from collections.abc import Mapping
from statistics import median

import numpy as np
from attrs import evolve, frozen

from tracemerge.timeline import Clock, Device, Recorder
from tracemerge.timeline.arrays import Floats, Ints
from tracemerge.timeline.wording import format_duration

from ..rocprofv3.run import PEAK_SHADER_HZ
from .capture import Capture, engines_named

# On gfx12 a pair can be off by tens of nanoseconds, so the slope between close neighbours is noise.
_PAIR_ERROR_NS = 80
_MIN_PAIR_SPACING_NS = 1000
# The shader clock follows the load. This much is assumed even where the pairs show no change.
_MIN_WANDER = 0.02
_PEAK_TOLERANCE = 0.01
# The peak rate is known only after reading. Errors are stated at that of the slowest GPU that can trace.
_SLOWEST_PEAK_HZ = 1.7e9
_PLAUSIBLE_HZ = (1e6, 1e10)
# gfx11 cuts the reference counter to this width. No trace lasts half of its period.
_TICK_BITS = 36

Span = tuple[int, int]


@frozen
class Timing:
    clocks: Mapping[int, tuple[Clock, int]]
    """For each engine that can be placed: its clock, and what to subtract from its cycles."""
    common: Clock
    span: Span | None
    """From the dispatch's first wave to its last, on the common clock."""


@frozen(eq=False)
class _Pairs:
    cycles: Ints
    ticks: Ints

    @property
    def cycles_per_tick(self) -> float:
        return float((self.cycles[-1] - self.cycles[0]) / (self.ticks[-1] - self.ticks[0]))

    def ticks_at(self, cycles: Span) -> Floats:
        inside = np.clip(cycles, self.cycles[0], self.cycles[-1])
        ticks: Floats = np.interp(inside, self.cycles, self.ticks) + (cycles - inside) / self.cycles_per_tick
        return ticks


@frozen
class Clocks:
    """Declares the clocks of one capture."""

    capture: Capture
    out: Recorder
    advice: str
    is_one_kernel: bool
    """If further kernels follow the first, its record does not bound the error of an estimate."""

    def tie(self, spans: Mapping[int, Span], gpu: Device, hz: float | None) -> Timing:
        """`spans` holds the first and last cycle of the dispatch's waves, for engines that have any."""
        pairs = self._usable_pairs()
        return self._sampled(pairs, spans) if pairs.keys() & spans.keys() else self._lined_up(spans, gpu, hz)

    def _lined_up(self, spans: Mapping[int, Span], gpu: Device, hz: float | None) -> Timing:
        """With no pairs at all, every engine counts at the peak rate from its first wave."""
        hz = hz or (2.4e9 if self.capture.generation <= 9 else 3.2e9)
        clock = Clock(
            "shader cycles",
            hz,
            tolerance=_PEAK_TOLERANCE,
            rate_from=(gpu, PEAK_SHADER_HZ),
            needs_host=True,
            advice=self.advice,
        )
        lengths = {number: end - begin for number, (begin, end) in spans.items()}
        longest = max(lengths.values(), default=0)
        if spans:
            self.out.note(
                "cycles are converted at the GPU's peak rate from the agent info, "
                f"or without that at {hz / 1e6:g} MHz (the option `hz`)"
            )
        if len(spans) > 1:
            slowest = min(hz, _SLOWEST_PEAK_HZ)
            self._estimate({n: (clock, (longest - length) / slowest) for n, length in lengths.items()})
        return Timing(
            {n: (clock, span[0]) for n, span in spans.items()}, clock, (0, longest) if spans else None
        )

    def _sampled(self, pairs: Mapping[int, _Pairs], spans: Mapping[int, Span]) -> Timing:
        """An engine without pairs starts with the earliest of the others, and runs at their median rate."""
        reference = Clock("GPU reference", self.capture.reference_hz, needs_host=True, advice=self.advice)
        clocks = {number: (self._sample(number, own, reference), 0) for number, own in pairs.items()}
        edges = np.array([pairs[number].ticks_at(span) for number, span in spans.items() if number in pairs])
        first = math.floor(edges.min())
        paired = [clocks[number][0] for number in pairs]
        hz = float(median(clock.hz for clock in paired))
        per_tick = hz / self.capture.reference_hz
        lengths = {n: (end - begin) / per_tick for n, (begin, end) in spans.items() if n not in pairs}
        last = math.ceil(max([edges.max(), *(first + length for length in lengths.values())]))
        errors = {}
        for number, length in lengths.items():
            clock = evolve(paired[0], name=f"SE {number} cycles", hz=round(hz))
            clocks[number] = clock, 0
            ticks = [first, first + math.ceil(length)]
            cycles = [spans[number][0], spans[number][0] + max(1, round(math.ceil(length) * per_tick))]
            self.out.samples(clock, cycles, reference, ticks, ticks)
            doubt = max(last - first - length, last - edges.max()) + length * clock.wander
            errors[number] = clock, doubt / self.capture.reference_hz + _PAIR_ERROR_NS * 1e-9
        if errors:
            self._estimate(errors)
        return Timing(clocks, reference, (first, last))

    def _sample(self, number: int, pairs: _Pairs, reference: Clock) -> Clock:
        slopes = np.diff(pairs.cycles) / np.diff(pairs.ticks)
        wander = max(_MIN_WANDER, float(np.ptp(slopes)) / pairs.cycles_per_tick)
        hz = round(pairs.cycles_per_tick * self.capture.reference_hz)
        clock = Clock(
            f"SE {number} cycles", hz, tolerance=wander, wander=wander, needs_host=True, advice=self.advice
        )
        margin = math.ceil(_PAIR_ERROR_NS * 1e-9 * self.capture.reference_hz)
        self.out.samples(clock, pairs.cycles, reference, pairs.ticks - margin, pairs.ticks + margin)
        return clock

    def _estimate(self, errors: Mapping[int, tuple[Clock, float]]) -> None:
        """`errors` has the clock of each engine without pairs, and by how many seconds it may be off."""
        for clock, seconds in errors.values():
            self.out.estimated(clock, math.ceil(seconds * 1e9) if self.is_one_kernel else None)
        worst = format_duration(max(seconds for _, seconds in errors.values()) * 1e9)
        amount = f"up to {worst} of" if self.is_one_kernel else "an unknown"
        self.out.note(
            f"no clock pairs on {engines_named(list(errors))}: times there are estimated by lining up first "
            f"waves, which adds {amount} error"
        )

    def _usable_pairs(self) -> dict[int, _Pairs]:
        engines = [engine for engine in self.capture.engines.values() if len(engine.pairs) > 1]
        spacing = _MIN_PAIR_SPACING_NS * 1e-9 * self.capture.reference_hz
        usable = {}
        for engine in engines:
            cycles, ticks = engine.pairs[np.argsort(engine.pairs[:, 0], kind="stable")].T
            # Unwrap the ticks of all engines around the same one.
            half = 2 ** (_TICK_BITS - 1)
            origin = int(engines[0].pairs[0, 1]) % (2 * half)
            ticks = (ticks % (2 * half) - origin + half) % (2 * half) - half + origin
            pairs = _thinned(cycles, ticks, engine.occupancy[:, 0], spacing)
            lowest, highest = _PLAUSIBLE_HZ
            if pairs and lowest < pairs.cycles_per_tick * self.capture.reference_hz < highest:
                usable[engine.number] = pairs
            elif (np.diff(ticks) < 0).any() or pairs:
                self.out.skip("clock pairs that give no possible rate", len(ticks), f"SE {engine.number}")
        return usable


def _thinned(cycles: Ints, ticks: Ints, activity: Ints, spacing: float) -> _Pairs | None:
    """The pairs around the engine's activity that are far enough apart to give a rate."""
    if (np.diff(ticks) < -spacing).any():
        return None
    kept = [0]
    for row, (cycle, tick) in enumerate(zip(cycles.tolist(), ticks.tolist(), strict=True)):
        if tick - ticks[kept[-1]] >= spacing and cycle > cycles[kept[-1]]:
            kept.append(row)
    kept[max(1, len(kept) - 1) :] = [len(ticks) - 1]
    cycles, ticks = cycles[kept], ticks[kept]
    if ticks[-1] <= ticks[-2] or cycles[-1] <= cycles[-2]:
        return None
    if len(activity):
        # While the engine idles its clock slows down, which says nothing of the rate under load.
        first = int(np.clip(np.searchsorted(cycles, activity.min(), side="right") - 1, 0, len(cycles) - 2))
        last = max(int(np.searchsorted(cycles, activity.max())), first + 1)
        cycles, ticks = cycles[first : last + 1], ticks[first : last + 1]
    return _Pairs(cycles, ticks)
