"""Draws one card's readings so that no value outlasts its log.

A viewer holds a counter's last value for ever, which would show a card at full power long after the log has
ended. So each series is drawn down to zero where its readings stop, and a slice shows where there are any.
"""

from collections.abc import Mapping

import numpy as np

from tracemerge.timeline import Clock, Coded, Counter, Device, Kind, Recorder, SliceRole, Track
from tracemerge.timeline.arrays import Floats, Ints
from tracemerge.timeline.model.derived import NO_READING_CATEGORY
from tracemerge.timeline.model.tracks import AnyTrack

from ..gpu.queues import device_counter
from .readings import Quantity

_LAST = 2
_NONE = -1
_PERIODS_IN_A_PAUSE = 10
_SHORTEST_PAUSE = 5 * 10**9
_COVERAGE = "Where the log has readings. Elsewhere its counters are 0, which is no reading."


class Series:
    def __init__(self, out: Recorder, clock: Clock, device: Device, partition: str, program: str) -> None:
        self._out, self._clock, self._device, self._program = out, clock, device, program
        self._suffix = f" (partition {partition})" if partition not in ("", "0") else ""
        self._latest: dict[Counter, int] = {}
        self._since = self._until = _NONE
        self._pause: int | None = None

    def add(self, times: Ints, readings: Mapping[Quantity, Floats]) -> None:
        if self._pause is None and len(times) > 1:
            period = int(np.quantile(np.diff(times), 0.5, method="lower"))
            self._pause = max(_SHORTEST_PAUSE, _PERIODS_IN_A_PAUSE * period)
        self._cover(times)
        counters: list[AnyTrack] = []
        own_times, own_values, is_end = [], [], []
        for quantity, values in readings.items():
            if (known := ~np.isnan(values)).any():
                counter, read_at = self._counter(quantity), times[known]
                before = np.append(self._latest.get(counter, read_at[0]), read_at[:-1])
                ends = self._ends(before[self._pauses(before, read_at)])
                self._latest[counter] = int(read_at[-1])
                counters.append(counter)
                own_times.append(np.append(ends, read_at))
                own_values.append(np.append(np.zeros(len(ends)), values[known]))
                is_end.append(np.arange(len(own_times[-1])) < len(ends))
        if counters:
            tracks = Coded(counters, np.repeat(np.arange(len(counters)), list(map(len, own_times))))
            category = Coded(["", NO_READING_CATEGORY], np.concatenate(is_end).astype(np.int32))
            times, values = np.concatenate(own_times), np.concatenate(own_values)
            self._out.columns(self._clock, tracks, "", times, value=values, category=category)

    def finish(self) -> None:
        ends = self._ends(np.array(list(self._latest.values()), np.int64))
        for counter, end in zip(self._latest, ends.tolist(), strict=True):
            self._out.event(Kind.COUNTER, self._clock, counter, "", end, category=NO_READING_CATEGORY)
        self._draw_coverage(self._since, self._until)

    def _pauses(self, before: Ints, times: Ints) -> Ints:
        """The rows before which the log stopped, or went back in time as where older runs are appended."""
        if self._pause is None:
            return np.empty(0, np.int64)
        return np.flatnonzero(np.abs(times - before) > self._pause)

    def _ends(self, last_times: Ints) -> Ints:
        """A reading lasts as long as its own stamp is true."""
        return last_times + self._clock.resolution

    def _cover(self, times: Ints) -> None:
        if self._since == _NONE:
            self._since = self._until = int(times[0])
        before = np.append(self._until, times[:-1])
        for row in self._pauses(before, times).tolist():
            self._draw_coverage(self._since, int(before[row]))
            self._since = int(times[row])
        self._until = int(times[-1])

    def _draw_coverage(self, first: int, last: int) -> None:
        track = Track(self._device, f"Telemetry{self._suffix}", order=_LAST, description=_COVERAGE)
        end = max(first, last) + self._clock.resolution
        self._out.slice(
            self._clock, track, self._program, first, end, category="telemetry", role=SliceRole.STATE
        )
        # That slice only says when the card was watched, so none of this source's is work.
        self._out.device_work(np.empty(0, np.int64))

    def _counter(self, quantity: Quantity) -> Counter:
        name = quantity.name + self._suffix
        if quantity.is_secondary:
            return Counter(Track(self._device, "More telemetry", order=_LAST), name, unit=quantity.unit)
        return device_counter(self._device, name, quantity.unit)
