"""hrx-rs's samples of the GPU's counter, and its profiles of GPU work. The NPU's clock is unrelated."""

import re
from array import array
from collections.abc import Iterator
from fractions import Fraction
from typing import Any

import msgspec
import numpy as np
from attrs import evolve

from tracemerge.timeline import BOOTTIME, MONOTONIC_RAW, Clock, Device, Recorder

from ..common import json_repair, json_stream, limits, raw_json
from ..common.input import Input
from ..common.raw_json import DECODE_ERRORS
from ..gpu.queues import queue_track
from .records import LARGEST, ClockInfo, Record, Unsigned, closed_after_last_item

# What AMD's APUs nominally count at. It stands in only where nothing states or shows the rate.
_NOMINAL_HZ = 100_000_000
_FIRST_RENDER_NODE = (226, 128)
_START = re.compile(
    rb'\{\s{0,256}(?:"type"\s?:\s?"\w{1,32}",\s{0,256})?'
    rb'"(?:(?:process|queue|recorder|execution|frequency_hz)"\s?:\s?"?\d|(?:device|intervals)"\s?:\s?\[)'
)


def _gpu_clock(hz: int | Fraction, device: tuple[int, int] | None = None, bits: int = 0) -> Clock:
    """`gpu`; or, where a run has several GPUs, the clock of the one with these Linux device numbers."""
    return Clock(
        f"gpu {device[0]}:{device[1]}" if device else "gpu",
        hz,
        bits=bits if 0 < bits < 64 else None,
        shared=True,
        advice="write a few clock_sample records to the NPU's JSON Lines file, before and after the work",
    )


def _rate_holder(clock: Clock) -> Device:
    """A device with no events, whose fact `hz` passes the rate from one source to another."""
    return Device("GPU", scope=f"counter {clock.name}", facts={"hz": float(clock.hz)})


class GpuSamples:
    def __init__(self, out: Recorder) -> None:
        self._out = out
        # By device: ticks, three host readings, and the system's reading and rate, sample after sample.
        self._readings: dict[tuple[int, int] | None, array[int]] = {}
        self._stated: dict[tuple[int, int] | None, ClockInfo] = {}

    def add(self, sample: Record) -> bool:
        """Returns whether the sample is usable."""
        if sample.timestamp is None or max(sample.timestamp, *sample.system) > LARGEST:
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
                clock = _gpu_clock(hz, name, stated.counter_bits)
                clock = evolve(clock, rate_from=(evolve(_rate_holder(clock), facts={}), "hz"))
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
        hz = hz if hz > 0 else _NOMINAL_HZ
        self._out.note(
            f"the clock samples do not state the GPU's rate; unless a profile does, it is {hz:,} Hz, {source}"
        )
        return hz


# `DeviceProfile`: intervals on a GPU queue, in ticks of that counter


class _Interval(msgspec.Struct, gc=False):
    label: str
    start_tick: Unsigned
    end_tick: Unsigned


class Profiles:
    def __init__(self, out: Recorder) -> None:
        self._out = out
        self.clocks: dict[tuple[tuple[int, int], int], Clock] = {}
        """By device and rate."""

    def add(self, profile: Record, place: str) -> bool:
        """Returns whether the profile is usable."""
        if not profile.frequency_hz:
            return False
        major, minor = numbers = profile.device or _FIRST_RENDER_NODE
        hz = profile.frequency_hz
        clock = self.clocks.setdefault((numbers, hz), _gpu_clock(hz, numbers))
        index, description = minor % _FIRST_RENDER_NODE[1], f"Linux device {major}:{minor}"
        device = Device("GPU", index, description=description)
        track = queue_track(device, profile.queue, f"(pid {profile.process})")
        args = {"recorder": profile.recorder, "execution": profile.execution}
        for fields in profile.intervals or ():
            try:
                interval = msgspec.convert(fields, _Interval, strict=False)
            except DECODE_ERRORS:
                self._out.skip("broken interval", place=place)
            else:
                self._out.slice(
                    clock, track, interval.label, interval.start_tick, interval.end_tick, args=args
                )
        return True

    def finish(self) -> None:
        several = len({device for device, _ in self.clocks}) > 1
        if several:
            self._out.note(
                "each GPU has its own counter, so only samples that name their `device` place these"
            )
        for (_, hz), clock in self.clocks.items():
            if not several:
                self._out.rebind(clock, _gpu_clock(hz))
            # Samples in another file can then count in the same unit as the work that they are to place.
            self._out.declare(_rate_holder(clock if several else _gpu_clock(hz)))


def read(file: Input, out: Recorder) -> None:
    """The application chooses the file, so a profile may be alone, in an array, on a line or in a report."""
    profiles = Profiles(out)
    for each in (file, *file.companions):
        for place, fields in _objects(each, out):
            try:
                usable = profiles.add(msgspec.convert(fields, Record, strict=False), place)
            except DECODE_ERRORS:
                usable = False
            out.skip("profile with a wrong field", not usable, place)
    if not profiles.clocks:
        raise file.error("holds no hrx-rs DeviceProfile that can be read")
    profiles.finish()


def _objects(file: Input, out: Recorder) -> Iterator[tuple[str, Any]]:
    """Each object that has `intervals`, after its place."""
    count = 0
    for fields, text, is_cut in _candidates(file):
        place = f"profile {count + 1:,} of {file.name}"
        if fields is None and (fields := json_repair.mend(text.rstrip(b", \r\n"))):
            out.damage(f"mended invalid JSON in {file.name}")
        elif fields is None and is_cut:
            out.skip("profile cut short", place=place)
            out.cut(f"the file ends inside {place}")
            fields = json_repair.mend(closed_after_last_item(text))
        elif fields is None:
            out.skip("broken JSON", place=place)
        count += fields is None or "intervals" in fields
        if fields and "intervals" in fields:
            yield place, fields


def _candidates(file: Input) -> Iterator[tuple[dict[str, Any] | None, bytes, bool]]:
    """Each object that starts like a profile, or None if broken; its text; whether the file ends in it."""
    text = b""
    with file.open_text() as stream:
        for block in json_stream.blocks(stream, json_stream.before(_START)):
            text += block.text
            found = _START.search(text)
            while found:
                start, following = found.start(), _START.search(text, found.start() + 1)
                stop = following.start() if following else len(text)
                end, ran_out = json_stream.value_end(text, start, stop)
                if ran_out and not block.is_last:
                    break
                fields = raw_json.decode(text[start:end]) if end else None
                yield fields, text[start:stop], ran_out and not following
                # Any other object may have profiles inside it.
                found = _START.search(text, end) if end and fields and "intervals" in fields else following
            text = text[found.start() :] if found else b""
            if len(text) > limits.MAX_RECORD_BYTES:
                raise file.error(f"a profile is over {limits.MAX_RECORD_BYTES >> 20} MiB long")
