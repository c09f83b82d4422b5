"""The GPU counter that hrx-rs samples and profiles by. The NPU's clock has no tie to it."""

from array import array
from fractions import Fraction
from typing import Any

import numpy as np
from attrs import evolve

from tracemerge.timeline import BOOTTIME, MONOTONIC_RAW, Clock, Device, Recorder

from .records import ClockInfo, Record

# What AMD's APUs nominally count at. It stands in only where nothing states or shows the rate.
NOMINAL_HZ = 100_000_000
_LARGEST = 2**64 - 1


def gpu_clock(hz: int | Fraction, device: tuple[int, int] | None = None, bits: int = 0) -> Clock:
    """`gpu`; or, where a run has several GPUs, the clock of the one with these Linux device numbers."""
    return Clock(
        f"gpu {device[0]}:{device[1]}" if device else "gpu",
        hz,
        bits=bits if 0 < bits < 64 else None,
        shared=True,
        advice="write a few clock_sample records to the NPU's JSON Lines file, before and after the work",
    )


def _keeper_of_rate(clock: Clock) -> Device:
    return Device("GPU", scope=f"counter {clock.name}", facts={"hz": float(clock.hz)})


def state_rate(out: Recorder, clock: Clock) -> None:
    """Lets samples in another file count in the same unit as the work that they are to place."""
    out.declare(_keeper_of_rate(clock))


class GpuSamples:
    def __init__(self, out: Recorder) -> None:
        self._out = out
        # By device: ticks, three host readings, and the system's reading and rate, sample after sample.
        self._readings: dict[tuple[int, int] | None, array[int]] = {}
        self._stated: dict[tuple[int, int] | None, ClockInfo] = {}

    def add(self, sample: Record) -> bool:
        """Returns whether the sample is usable."""
        if sample.timestamp is None or max(sample.timestamp, *sample.system) > _LARGEST:
            return False
        self._readings.setdefault(sample.device, array("Q")).extend(
            (sample.timestamp, *(sample.host or ()), *sample.system)
        )
        known, stated = self._stated.setdefault(sample.device, ClockInfo()), sample.clock or ClockInfo()
        known.frequency_hz = known.frequency_hz or stated.frequency_hz
        known.counter_bits = known.counter_bits or stated.counter_bits
        return True

    def finish(self, host: Clock) -> None:
        for device, readings in self._readings.items():
            ticks, before, paired, after, system, system_hz = np.array(readings, np.uint64).reshape(-1, 6).T
            stated = self._stated[device]
            hz = stated.frequency_hz or self._measured_rate(ticks, paired, host)
            # The kernel reads the counter, then `paired`, then boottime. The brackets lie around
            # `paired`, which is the best estimate, and reach as far as that order leaves open.
            soon_after = paired + np.minimum(paired - before, after - paired)
            for name in (None, device) if device and len(self._readings) == 1 else (device,):
                clock = gpu_clock(hz, name, stated.counter_bits)
                clock = evolve(clock, rate_from=(evolve(_keeper_of_rate(clock), facts={}), "hz"))
                self._out.samples(clock, ticks, host, before, soon_after)
            just_before = paired - np.minimum(after - paired, paired)
            for rate in np.unique(system_hz[system_hz > 0]).tolist():
                rows = system_hz == rate
                self._out.samples(
                    evolve(BOOTTIME, hz=rate), system[rows], host, just_before[rows], after[rows]
                )
            if not system_hz.any() and host is MONOTONIC_RAW:
                self._out.note(
                    "clock samples without a system reading come from Windows, where host times are not "
                    "nanoseconds; state their rate as `host_clock` in the info record"
                )

    def _measured_rate(self, ticks: Any, paired: Any, host: Clock) -> int:
        counted, elapsed = int(ticks[-1]) - int(ticks[0]), int(paired[-1]) - int(paired[0])
        hz = round(counted * host.hz / elapsed) if elapsed else 0
        source = "as measured between them" if hz > 0 else "which is only nominal"
        hz = hz if hz > 0 else NOMINAL_HZ
        self._out.note(
            f"the clock samples do not state the GPU's rate; unless a profile does, it is {hz:,} Hz, {source}"
        )
        return hz
