"""Gives each row its time and its card, and draws the readings so that no value outlasts its log.

A viewer holds a counter's last value for ever, which would show a card at full power long after the log has
ended. So each series is drawn down to zero where its readings stop, and a slice shows where there are any.
"""

from collections.abc import Mapping

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tracemerge.timeline import Clock, Coded, Counter, Device, Kind, Recorder, SliceRole, Track
from tracemerge.timeline.arrays import Floats, Ints
from tracemerge.timeline.coded import groups
from tracemerge.timeline.model.derived import NO_READING_CATEGORY
from tracemerge.timeline.model.tracks import AnyTrack
from tracemerge.timeline.wording import some

from ..common.dates import UNCLEAR_HOUR
from ..common.input import Input
from ..common.lines import text
from ..common.lines.stamps import BARE_STAMP, Stamps
from ..gpu.queues import device_counter
from .cards import Devices, Rounds, cards_of, has_garbled_number, may_be_several_cards, names_its_cards
from .headers import Tool
from .rows import Quantity, Rows, readings_of

_SECOND = 10**9
_LOOKS_BACK = "a reading may be the mean of up to a second before its time"
_NO_TIME = "no time as the tool writes it, like 2025/03/14 15:09:26.535"
_ADD_INDEX = "add `index` and `uuid` to the query"
_MOST_CARDS = 1024
_LAST = 2
_NONE = -1
_PERIODS_IN_A_PAUSE = 10
_SHORTEST_PAUSE = 5 * 10**9
_COVERAGE = "Where the log has readings. Elsewhere its counters are 0, which is no reading."


class Drawing:
    def __init__(self, file: Input, out: Recorder) -> None:
        self._file, self._out = file, out
        self._stamps: Stamps | None = None
        self._devices: Devices | None = None
        self._series: dict[tuple[Device, str], Series] = {}
        self._rounds: dict[tuple[str, ...], Rounds | None] = {}
        self._held: tuple[Rows, Ints] | None = None
        """A round that the next block may complete."""

    def add(self, rows: Rows) -> None:
        written = _written_times(rows)
        if written is None:
            self._out.warn(f"has no times, so it cannot be drawn; record it with `{rows.header.tool.value}`")
            self._out.tally("rows with no time", len(rows.line))
            return
        stamps = text.Captures(written, BARE_STAMP)
        if not stamps.found.any():
            self._out.skip(_NO_TIME, len(written), f"line {rows.line[0]}, {written[0].as_py()[:40]!r}")
            return
        self._stamps = self._stamps or self._first_stamps(stamps)
        times, known, is_clear = self._stamps.times(stamps)
        self._out.skip(_NO_TIME, *rows.count_and_place(~known))
        self._out.skip(UNCLEAR_HOUR, *rows.count_and_place(~is_clear))
        garbled = known & is_clear & has_garbled_number(rows)
        self._out.skip("no number of a GPU", *rows.count_and_place(garbled))
        known &= is_clear & ~garbled
        if not known.any():
            return
        if names_its_cards(rows):
            self._draw(rows.take(known), times[known])
        else:
            self._add_nameless(rows.take(known), times[known])

    def finish(self) -> None:
        self._release()
        for series in self._series.values():
            series.finish()
        if self._devices and self._devices.unseen:
            self._out.warn(
                f"`visible_devices` lists {some(self._devices.unseen)}, which the log does not have"
            )

    def _first_stamps(self, first_rows: text.Captures) -> Stamps:
        stamps = Stamps(self._file, first_rows, advice="set its `timezone`{}")
        self._out.estimated(stamps.clock, _SECOND)
        is_coarse = stamps.clock.resolution >= _SECOND
        self._out.note(
            f"times are cut down to whole seconds, and {_LOOKS_BACK}" if is_coarse else _LOOKS_BACK
        )
        return stamps

    def _add_nameless(self, rows: Rows, times: Ints) -> None:
        if self._held and self._held[0].header == rows.header:
            (earlier, earlier_times), self._held = self._held, None
            cells = {name: pa.concat_arrays([earlier.cells[name], rows.cells[name]]) for name in rows.cells}
            rows = Rows(rows.header, cells, np.append(earlier.line, rows.line))
            times = np.append(earlier_times, times)
        self._release()
        if rows.header.names not in self._rounds:
            self._rounds[rows.header.names] = Rounds.of(times)
        rounds = self._rounds[rows.header.names]
        if not rounds:
            if may_be_several_cards(rows, times):
                raise self._file.error(
                    "its rows do not say which GPU they are of, and cannot be told apart as one GPU's or as"
                    f" rounds of several; record it with `{Tool.QUERY.value}`"
                )
            self._out.warn(f"its rows do not say which GPU they are of, and are drawn as one; {_ADD_INDEX}")
            self._draw(rows, times)
            return
        self._out.warn(
            f"its rows do not say which GPU they are of. They come in rounds of {rounds.cards}, and are"
            f" numbered by their place in the round; {_ADD_INDEX}"
        )
        # A round that is as long as a block has no end in sight, and must not be held for ever.
        is_early = np.arange(len(times)) < max(rounds.last_round(times), len(times) - _MOST_CARDS)
        self._held = rows.take(~is_early), times[~is_early]
        if is_early.any():
            self._draw_rounds(rows.take(is_early), times[is_early], ends_the_log=False)

    def _release(self) -> None:
        if self._held:
            held, self._held = self._held, None
            self._draw_rounds(*held, ends_the_log=True)

    def _draw_rounds(self, rows: Rows, times: Ints, *, ends_the_log: bool) -> None:
        rounds = self._rounds[rows.header.names]
        assert rounds
        places = rounds.places(times, ends_the_log=ends_the_log)
        placed = places >= 0
        self._out.skip("row of an incomplete round", *rows.count_and_place(~placed))
        if placed.any():
            self._draw(rows.take(placed), times[placed], places[placed])

    def _draw(self, rows: Rows, times: Ints, places: Ints | None = None) -> None:
        assert self._stamps
        cards, tool = cards_of(rows, places), rows.header.tool
        self._devices = self._devices or Devices(self._file, tool, list(cards.values))
        readings = readings_of(rows, self._out)
        # Cards that differ only in a garbled or missing name are one.
        keys = [(self._devices.device(card), card.partition) for card in cards.values]
        first_of = {key: code for code, key in reversed(list(enumerate(keys)))}
        codes = np.array([first_of[key] for key in keys])[cards.indices]
        for own in groups(codes):
            device, partition = key = keys[codes[own[0]]]
            if key not in self._series:
                self._out.declare(device)
                self._series[key] = Series(self._out, self._stamps.clock, device, partition, tool.program)
            self._series[key].add(
                times[own], {quantity: values[own] for quantity, values in readings.items()}
            )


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

    def _counter(self, quantity: Quantity) -> Counter:
        name = quantity.name + self._suffix
        if quantity.is_secondary:
            return Counter(Track(self._device, "More telemetry", order=_LAST), name, unit=quantity.unit)
        return device_counter(self._device, name, quantity.unit)
