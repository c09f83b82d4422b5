"""Which card each row is of, and the cards as devices."""

import re
from collections.abc import Iterable, Iterator
from itertools import chain, groupby
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from tracemerge.timeline import Coded, Device, Recorder, arrays
from tracemerge.timeline.arrays import Floats, Ints, Mask

from ..common.input import Input
from .headers import Tool
from .rows import Rows, number_of

_COLUMNS = {
    "number": ("index", "gpu"),
    "uuid": ("uuid", "gpu_uuid"),
    "bus_id": ("pci.bus_id", "gpu_bus_id"),
    "serial": ("serial", "gpu_serial"),
    "model": ("name", "gpu_name"),
    "partition": ("xcp",),
}
_IDENTIFYING = [name for part in ("number", "uuid", "bus_id", "serial") for name in _COLUMNS[part]]


class Card(NamedTuple):
    """As a row names it. What the log lacks is empty."""

    number: str
    uuid: str
    bus_id: str
    serial: str
    model: str
    partition: str

    @property
    def ordinal(self) -> int | None:
        return int(self.number) if self.number else None


def has_garbled_number(rows: Rows) -> Mask:
    """The rows of a log that numbers its cards, whose own card cannot be told."""
    if not any(name in rows.cells for name in _COLUMNS["number"]):
        return np.zeros(len(rows.line), bool)
    return ~_column(rows, _COLUMNS["number"]).where(_whole_number)


def cards_of(rows: Rows) -> Coded[Card]:
    number, *others = (_column(rows, names) for names in _COLUMNS.values())
    return Coded.from_columns(number.map(_whole_number), *others).map(Card._make)


def _column(rows: Rows, names: tuple[str, ...]) -> Coded[str]:
    for name in names:
        if name in rows.cells:
            return Coded.from_arrow(rows.cells[name]).map(_stated)
    return Coded([""], np.zeros(len(rows.line), np.int32))


def _whole_number(cell: str) -> str:
    """A spreadsheet may have saved 1 as `1.0`."""
    number = number_of(cell.lower(), ";")
    return str(int(number)) if 0 <= number < 10**6 and number.is_integer() else ""


def _stated(cell: str) -> str:
    return "" if cell == "N/A" or cell.startswith("[") else cell


class Devices:
    """The merger decides which traced device each is, from what they say of themselves."""

    def __init__(self, file: Input, tool: Tool, first_cards: list[Card]) -> None:
        self._tool = tool
        given = str(file.options.get("visible_devices", ""))
        self._visible = [entry.strip().lower() for entry in given.split(",") if entry.strip()]
        if not all(re.fullmatch(r"[0-9]{1,6}|gpu-[0-9a-f-]+", entry) for entry in self._visible):
            raise file.error(f'`visible_devices` must list numbers or UUIDs, like "2,3", not {given!r}')
        self._uuids: dict[str, str] = {}
        self.unseen = list(self._visible)
        """The entries of `visible_devices` that were no card's."""
        # amd-smi counts cards by their address, and HIP by the order in which the driver found them.
        self._has_default_order = tool.is_nvidias or len({card.number for card in first_cards}) == 1

    def device(self, card: Card) -> Device:
        if card.number and card.uuid and self._uuids.setdefault(card.number, card.uuid) != card.uuid:
            card = card._replace(number="", bus_id="")  # another machine's log was appended
        for index, entry in enumerate(self._visible):
            if self._is_meant(entry, card):
                self.unseen = [other for other in self.unseen if other != entry]
                return Device("GPU", index, card.model, join=True, uuid=card.uuid, bus_id=card.bus_id)
        has_order = self._has_default_order and card.ordinal is not None
        label = (card.bus_id or card.uuid or card.serial) if card.ordinal is None else ""
        return Device(
            "GPU",
            card.ordinal,
            card.model,
            scope=label or self._tool.program,
            join=True,
            facts={"default_order": 1} if has_order else {},
            uuid=card.uuid,
            bus_id=card.bus_id,
        )

    def _is_meant(self, entry: str, card: Card) -> bool:
        is_nameless = not (card.number or card.uuid or card.bus_id or card.serial)
        if is_nameless:
            return len(self._visible) == 1
        return int(entry) == card.ordinal if entry.isdigit() else card.uuid.lower().startswith(entry)


# Rows that name no card
#
# nvidia-smi prints all cards within milliseconds and then sleeps, so the pauses show the rounds, and a row's
# place in its round shows its card.


_MOST_CARDS = 16
_SLOWEST_CARD = 80_000_000
_PAUSE_TO_STEP = 4
_REGULAR_SHARE = 0.8
_FIXED_FOR_A_CARD = ("name", "gpu_name", "memory.total", "power.default_limit", "vbios_version")
_LEAST_ROUNDS = 3
_FAR_MORE_ALIKE = 4
_MOST_HELD_ROWS = 1024
_NAMELESS, _ADD_INDEX = "its rows do not say which GPU they are of", "add `index` and `uuid` to the query"


def with_cards(blocks: Iterable[Rows], file: Input, out: Recorder) -> Iterator[Rows]:
    """Rows that name no card get their place in their round as their `index`."""
    known: dict[tuple[str, ...], Rounds | None] = {}
    for header, section in groupby(blocks, lambda rows: rows.header):
        if not set(header.names).isdisjoint(_IDENTIFYING):
            yield from section
            continue
        first = next(section)
        if rounds := known.setdefault(header.names, Rounds.of(first.time)):
            out.warn(
                f"{_NAMELESS}. They come in rounds of {rounds.cards}, and are numbered by their place in the"
                f" round; {_ADD_INDEX}"
            )
            yield from (rows for rows in rounds.numbered(first, section, out) if len(rows.line))
            continue
        for rows in chain([first], section):
            if _may_be_several_cards(rows):
                raise file.error(
                    f"{_NAMELESS}, and they may be of one GPU or of several in turn;"
                    f" record it with `{Tool.QUERY.value}`"
                )
            out.warn(f"{_NAMELESS}, and are drawn as one; {_ADD_INDEX}")
            yield rows


class Rounds(NamedTuple):
    cards: int
    pause: int
    """A longer time between two rows ends a round."""

    @classmethod
    def of(cls, times: Ints) -> "Rounds | None":
        """None if the rows come at a steady pace, like those of one card."""
        steps = np.diff(times)
        if not len(steps):
            return None
        short, long = np.quantile(steps, 0.25, method="lower"), np.quantile(steps, 0.95, method="higher")
        if short > _SLOWEST_CARD or long < _PAUSE_TO_STEP * max(short, 1_000_000):
            return None
        sizes = np.diff(np.flatnonzero(np.append(True, steps > long // 2)))
        cards = int(np.bincount(sizes).argmax())
        is_regular = np.mean(sizes % cards == 0) >= _REGULAR_SHARE
        return cls(cards, int(long // 2)) if 1 < cards <= _MOST_CARDS and is_regular else None

    def numbered(self, rows: Rows, later: Iterable[Rows], out: Recorder) -> Iterator[Rows]:
        """The last round of each block waits for the next, unless it has no end in sight."""
        for block in later:
            count = len(rows.time)
            is_early = np.arange(count) < max(self._starts(rows.time)[-1], count - _MOST_HELD_ROWS)
            yield self._with_index(rows.take(is_early), out, ends_the_log=False)
            rows = rows.take(~is_early).followed_by(block)
        yield self._with_index(rows, out, ends_the_log=True)

    def _with_index(self, rows: Rows, out: Recorder, *, ends_the_log: bool) -> Rows:
        """A round that lacks some rows is skipped, since nothing says which."""
        starts = self._starts(rows.time)
        sizes = np.diff(starts, append=len(rows.time))
        is_whole = sizes % self.cards == 0
        is_whole[-1] |= ends_the_log
        is_placed = np.repeat(is_whole, sizes)
        out.skip("row of an incomplete round", *rows.count_and_place(~is_placed))
        places = (np.arange(len(rows.time)) - np.repeat(starts, sizes)) % self.cards
        index = arrays.to_arrow(places).cast(pa.string())
        return rows._replace(cells={**rows.cells, "index": index}).take(is_placed)

    def _starts(self, times: Ints) -> Ints:
        return np.flatnonzero(np.append(True, np.abs(np.diff(times)) > self.pause))


def _may_be_several_cards(rows: Rows) -> bool:
    """For rows in which no pause shows rounds, so that only their readings can tell."""
    columns = {name: Coded.from_arrow(cells) for name, cells in rows.cells.items() if name != "timestamp"}
    varying = {name: cells for name, cells in columns.items() if len(cells.values) > 1}
    if not varying.keys().isdisjoint(_FIXED_FOR_A_CARD):
        return True
    if varying and len(rows.time) <= _MOST_CARDS and np.diff(rows.time).max() <= _SLOWEST_CARD:
        return True  # they may be a single round
    numbers = (cells.map(lambda c: number_of(c.lower(), rows.header.delimiter)) for cells in varying.values())
    return any(_come_round(np.array(column.values)[column.indices]) for column in numbers)


def _come_round(values: Floats) -> bool:
    """One card's reading is most like the one before it, but that of several like the one a round before."""
    # A card that lacks a sensor differs from those that have it.
    values = np.nan_to_num(values, nan=-1)

    def change(rows: int) -> float:
        return float(np.abs(values[rows:] - values[:-rows]).mean())

    rounds = range(2, min(_MOST_CARDS, len(values) // _LEAST_ROUNDS) + 1)
    return min(map(change, rounds), default=np.inf) * _FAR_MORE_ALIKE < change(1)
