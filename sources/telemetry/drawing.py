"""Gives each row its time and its card."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tracemerge.timeline import Device, Recorder
from tracemerge.timeline.arrays import Ints
from tracemerge.timeline.coded import groups
from tracemerge.timeline.wording import some

from ..common.dates import UNCLEAR_HOUR
from ..common.input import Input
from ..common.lines import text
from ..common.lines.stamps import BARE_STAMP, Stamps
from .cards import Devices, cards_of, has_garbled_number, names_its_cards
from .headers import Tool
from .readings import readings_of
from .rows import Rows
from .series import Series
from .turns import Turns, may_be_several_cards

_SECOND = 10**9
_LOOKS_BACK = "a reading may be the mean of up to a second before its time"
_NO_TIME = "no time as the tool writes it, like 2025/03/14 15:09:26.535"
_ADD_INDEX = "add `index` and `uuid` to the query"
_MOST_CARDS = 1024


class Drawing:
    def __init__(self, file: Input, out: Recorder) -> None:
        self._file, self._out = file, out
        self._stamps: Stamps | None = None
        self._devices: Devices | None = None
        self._series: dict[tuple[Device, str], Series] = {}
        self._turns: dict[tuple[str, ...], Turns | None] = {}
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
        if rows.header.names not in self._turns:
            self._turns[rows.header.names] = Turns.of(times)
        turns = self._turns[rows.header.names]
        if not turns:
            if may_be_several_cards(rows, times):
                raise self._file.error(
                    "its rows do not say which GPU they are of, and cannot be told apart as one GPU's or as"
                    f" rounds of several; record it with `{Tool.QUERY.value}`"
                )
            self._out.warn(f"its rows do not say which GPU they are of, and are drawn as one; {_ADD_INDEX}")
            self._draw(rows, times)
            return
        self._out.warn(
            f"its rows do not say which GPU they are of. They come in rounds of {turns.cards}, and are"
            f" numbered by their place in the round; {_ADD_INDEX}"
        )
        # A round that is as long as a block has no end in sight, and must not be held for ever.
        is_early = np.arange(len(times)) < max(turns.last_round(times), len(times) - _MOST_CARDS)
        self._held = rows.take(~is_early), times[~is_early]
        if is_early.any():
            self._draw_turns(rows.take(is_early), times[is_early], ends_the_log=False)

    def _release(self) -> None:
        if self._held:
            held, self._held = self._held, None
            self._draw_turns(*held, ends_the_log=True)

    def _draw_turns(self, rows: Rows, times: Ints, *, ends_the_log: bool) -> None:
        turns = self._turns[rows.header.names]
        assert turns
        places = turns.places(times, ends_the_log=ends_the_log)
        placed = places >= 0
        self._out.skip("row of an incomplete round", *rows.count_and_place(~placed))
        if placed.any():
            self._draw(rows.take(placed), times[placed], places[placed])

    def _draw(self, rows: Rows, times: Ints, turns: Ints | None = None) -> None:
        assert self._stamps
        cards, tool = cards_of(rows, turns), rows.header.tool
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
