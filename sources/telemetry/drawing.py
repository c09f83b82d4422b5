"""Gives each row its time and its card, and draws the readings so that no value outlasts its log.

A viewer holds a counter's last value for ever, which would show a card at full power long after the log has
ended. So each series is drawn down to zero where its readings stop, and a slice shows where there are any.
"""

from collections.abc import Iterator, Mapping

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tracemerge.timeline import Clock, Coded, Counter, Device, Kind, Recorder, SliceRole, Track
from tracemerge.timeline.arrays import Floats, Ints
from tracemerge.timeline.coded import groups
from tracemerge.timeline.model.derived import NO_READING_CATEGORY
from tracemerge.timeline.wording import some

from ..common.dates import UNCLEAR_HOUR
from ..common.input import Input
from ..common.lines import text
from ..common.lines.stamps import BARE_STAMP, Stamps
from ..gpu.queues import device_counter
from .cards import Devices, cards_of, has_garbled_number, with_cards
from .rows import Quantity, Rows, read_rows, readings_of

_SECOND = 10**9
_LOOKS_BACK = "a reading may be the mean of up to a second before its time"
_NO_TIME = "no time as the tool writes it, like 2025/03/14 15:09:26.535"
_LAST = 2
_NONE = -1
_PERIODS_IN_A_PAUSE = 10
_SHORTEST_PAUSE = 5 * 10**9
_COVERAGE = "Where the log has readings. Elsewhere its counters are 0, which is no reading."


def draw(file: Input, out: Recorder) -> None:
    series: dict[tuple[Device, str], Series] = {}
    timed, devices = _TimedRows(file, out), None
    for rows in with_cards(timed, file, out):
        cards, tool = cards_of(rows), rows.header.tool
        devices = devices or Devices(file, tool, list(cards.values))
        readings = readings_of(rows, out)
        # Cards that differ only in a garbled or missing name are one.
        keys = Coded.from_list([(devices.device(card), card.partition) for card in cards.values])
        codes = keys.indices[cards.indices]
        for own in groups(codes):
            device, partition = key = keys.values[codes[own[0]]]
            if key not in series:
                out.declare(device)
                series[key] = Series(out, timed.clock, device, partition, tool.program)
            series[key].add(rows.time[own], {quantity: values[own] for quantity, values in readings.items()})
    for each in series.values():
        each.finish()
    if devices and devices.unseen:
        out.warn(f"`visible_devices` lists {some(devices.unseen)}, which the log does not have")


class _TimedRows:
    """The rows that have a time and whose card is not garbled."""

    clock: Clock
    """It is known from the first such row on."""

    def __init__(self, file: Input, out: Recorder) -> None:
        self._file, self._out = file, out

    def __iter__(self) -> Iterator[Rows]:
        out, stamps = self._out, None
        for rows in read_rows(self._file, out):
            if (written := _written_times(rows)) is None:
                out.warn(f"has no times, so it cannot be drawn; record it with `{rows.header.tool.value}`")
                out.tally("rows with no time", len(rows.line))
                continue
            found = text.Captures(written, BARE_STAMP)
            if not found.found.any():
                out.skip(_NO_TIME, len(written), f"line {rows.line[0]}, {written[0].as_py()[:40]!r}")
                continue
            if not stamps:
                stamps = Stamps(self._file, found, advice="set its `timezone`{}")
                self.clock = stamps.clock
                out.estimated(self.clock, _SECOND)
                is_coarse = self.clock.resolution >= _SECOND
                out.note(
                    f"times are cut down to whole seconds, and {_LOOKS_BACK}" if is_coarse else _LOOKS_BACK
                )
            times, known, is_clear = stamps.times(found)
            garbled = known & is_clear & has_garbled_number(rows)
            out.skip(_NO_TIME, *rows.count_and_place(~known))
            out.skip(UNCLEAR_HOUR, *rows.count_and_place(~is_clear))
            out.skip("no number of a GPU", *rows.count_and_place(garbled))
            if (usable := known & is_clear & ~garbled).any():
                yield rows._replace(time=times).take(usable)


def _written_times(rows: Rows) -> pa.StringArray | None:
    if "timestamp" in rows.cells:
        return rows.cells["timestamp"]
    if "time" not in rows.cells or "date" not in rows.cells:
        return rows.cells.get("time")
    days = pc.replace_substring_regex(rows.cells["date"], r"^(\d{4})(\d\d)(\d\d)$", r"\1-\2-\3")
    return text.joined(days, rows.cells["time"], separator=" ")


class Series:
    """The counters of one card."""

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
        drawn = {}
        for quantity, values in readings.items():
            if (known := ~np.isnan(values)).any():
                counter, read_at = self._counter(quantity), times[known]
                before = np.append(self._latest.get(counter, read_at[0]), read_at[:-1])
                for last in before[self._pauses(before, read_at)].tolist():
                    self._draw_down(counter, last)
                self._latest[counter], drawn[counter] = int(read_at[-1]), values
        if drawn:
            table = np.array(list(drawn.values()))
            counters, rows = np.nonzero(~np.isnan(table))
            tracks = Coded(list(drawn), counters)
            self._out.columns(self._clock, tracks, "", times[rows], value=table[counters, rows])

    def finish(self) -> None:
        for counter, last in self._latest.items():
            self._draw_down(counter, last)
        self._draw_coverage(self._since, self._until)

    def _pauses(self, before: Ints, times: Ints) -> Ints:
        """The rows before which the log stopped, or went back in time as where older runs are appended."""
        if self._pause is None:
            return np.empty(0, np.int64)
        return np.flatnonzero(np.abs(times - before) > self._pause)

    def _draw_down(self, counter: Counter, last: int) -> None:
        """A reading lasts as long as its own stamp is true."""
        end = last + self._clock.resolution
        self._out.event(Kind.COUNTER, self._clock, counter, "", end, category=NO_READING_CATEGORY)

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

    def _counter(self, quantity: Quantity) -> Counter:
        name = quantity.name + self._suffix
        if quantity.is_secondary:
            return Counter(Track(self._device, "More telemetry", order=_LAST), name, unit=quantity.unit)
        return device_counter(self._device, name, quantity.unit)
