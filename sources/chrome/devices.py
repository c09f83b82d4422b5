"""Applies the table of `producers` to a file that has been read: devices, their rows and their launches."""

import re
from collections.abc import Iterator
from itertools import chain
from typing import NamedTuple

import numpy as np

from tracemerge.timeline import Clock, Coded, Device, Kind, Recorder, Track, arrays
from tracemerge.timeline.arrays import Ints
from tracemerge.timeline.model import arguments, events

from ..gpu import Correlation, GpuActivity, Recorded
from ..gpu.queues import BELOW_QUEUES
from .chunk import Chunk, Id
from .layout import Layout, Spot
from .producers import PRODUCERS, DeviceRows, Producer

_NOWHERE = (-1, -1)
_UNNUMBERED = "The file does not say which device this was, so its number only counts those of this file."


def threads(chunk: Chunk, rows: Ints) -> Coded[tuple[Id, Id]]:
    """Each row's pid and tid. ONNX Runtime gives a GPU's work neither, and puts its stream in an argument."""
    given = chunk.thread.take(rows)
    if _NOWHERE not in given.values:
        return given
    own = np.flatnonzero(given.among((_NOWHERE,)) & chunk.category.take(rows).among(("Kernel", "Api")))
    titles = ["Dispatches"] * len(own)
    having, streams = arguments.lookup(chunk.args_of(rows[own]), "stream")
    for row, stream in zip(having.tolist(), arguments.entry_values(streams), strict=True):
        titles[row] = f"Stream {stream}"
    found, indices = Coded.from_list(titles), given.indices.copy()
    indices[own] = len(given.values) + found.indices
    return Coded([*given.values, *((-1, title) for title in found.values)], indices)


class _Fit(NamedTuple):
    rows: DeviceRows
    pid: Id
    spot: Spot | None
    """None for the process itself, which may have only counters."""
    words: dict[str, str]


class _Card(NamedTuple):
    number: int | None
    scope: str = ""
    """The file's name, if the number is only ours."""


class Devices:
    def __init__(self, out: Recorder, clock: Clock, layout: Layout, file_name: str) -> None:
        self._out, self._clock, self._layout, self._file_name = out, clock, layout, file_name

    def recognise(self) -> Producer | None:
        titles = [self._layout.process_title(pid) for pid in self._layout.process_names]
        for producer in PRODUCERS:
            is_signed = producer.sign and any(re.fullmatch(producer.sign, title) for title in titles)
            if is_signed or (not producer.needs_sign and any(self._fits(producer))):
                return producer
        return None

    def _fits(self, producer: Producer) -> Iterator[_Fit]:
        layout = self._layout
        places = [(pid, None) for pid in layout.process_names]
        for pid, spot in chain(places, ((spot.pid, spot) for spot in layout.spots if spot.scope != "g")):
            process, row = layout.process_title(pid), layout.row_title(spot) if spot else ""
            for rows in producer.devices:
                if rows.pid not in (None, pid) or not (in_process := re.fullmatch(rows.process, process)):
                    continue
                if in_row := re.fullmatch(rows.row or "(?s:.*)", row):
                    named = {
                        key: text
                        for key, text in (in_process.groupdict() | in_row.groupdict()).items()
                        if text
                    }
                    yield _Fit(rows, pid, spot, {"process": process, "row": row, **named})
                    break

    def decide(self, producer: Producer) -> None:
        layout, with_kernels, on_device = self._layout, [], []
        layout.are_pids_made_up = not producer.has_real_pids
        fits = list(self._fits(producer))
        cards = self._cards(fits, producer.index_in_pid) if producer.index_in_pid else {}
        for rows, pid, spot, words in fits:
            device = self._device(words.get("kind", producer.kind), words, cards.get(pid))
            # Files that do not number their device may have one name, and must still not share a row.
            key = "own" if device.description == _UNNUMBERED else ""
            home = Track(device, rows.group.format(**words), order=BELOW_QUEUES) if rows.group else device
            if spot is None:
                layout.homes[pid] = home
                continue
            title = rows.title.format(**words)
            layout.tracks[spot] = Track(home, title, key=key, order=layout.thread_orders.get(spot[:2], 0))
            on_device.append(spot)
            if rows.kernels and re.fullmatch(rows.kernels, title):
                with_kernels.append(spot)
        if on_device and producer.caveat:
            self._out.note(producer.caveat)
        if with_kernels:
            self._hand_over(producer, set(on_device), set(with_kernels))

    def _cards(self, fits: list[_Fit], slots: int) -> dict[Id, _Card]:
        """Only a card's own process, the one with its kernels, shows that there is such a card.

        msprof packs a pid, a layer and the card into each pid, with the last slot for the host. Other tools
        that write its layout count their pids up, which gives other numbers for the layers of one card.
        """
        labelled = {fit.pid: int(fit.words["index"]) for fit in fits if "index" in fit.words}
        packed = {
            fit.pid: fit.pid % slots for fit in fits if isinstance(fit.pid, int) and fit.pid >= slots**2
        }
        numbers = {pid: number for pid, number in packed.items() if number != slots - 1} | labelled
        own = dict.fromkeys(fit.pid for fit in fits if fit.rows.kernels)
        if not {*numbers.values()} <= {numbers.get(pid) for pid in own}:
            numbers = labelled
        if len(own) == 1:
            stated = set(numbers.values())
            only = _Card(stated.pop()) if len(stated) == 1 else _Card(0, self._file_name)
            return {fit.pid: only for fit in fits}
        cards = {fit.pid: _Card(None, self._file_name) for fit in fits}
        cards |= {pid: _Card(position, self._file_name) for position, pid in enumerate(own)}
        return cards | {pid: _Card(number) for pid, number in numbers.items()}

    def _device(self, kind: str, words: dict[str, str], card: _Card | None) -> Device:
        if "index" in words:
            return Device(kind, int(words["index"]), words.get("model", ""), scope=words.get("scope", ""))
        index, scope = card or _Card(0, self._file_name)
        return Device(kind, index, scope=scope, description=_UNNUMBERED if scope else "")

    def _hand_over(self, producer: Producer, on_device: set[Spot], with_kernels: set[Spot]) -> None:
        """The names that tell kernels from calls may come last, so the recorded events are read again."""
        activity = GpuActivity(self._out, self._clock)
        correlator = producer.correlator() if producer.correlator else None
        spots = list(self._layout.spots)
        numbers = np.array([self._out.declare(stand_in) for stand_in in self._layout.spots.values()])
        order = np.argsort(numbers)
        for first, batch in self._out.recorded():
            at, is_ours = arrays.find(numbers[order], events.column(batch, "track"))
            rows = np.flatnonzero(is_ours & (events.column(batch, "kind") == Kind.SLICE))
            spot, args = Coded(spots, order[at[rows]]), batch["args"].take(arrays.to_arrow(rows))
            name = Coded(batch["name"].dictionary.to_pylist(), arrays.to_numpy(batch["name"].indices)[rows])
            begin, end = (events.column(batch, column)[rows] for column in ("begin", "end"))
            recorded = Recorded(first + rows, spot.map(self._layout.stand_in), name, begin, end)
            is_device = spot.among(on_device)
            tied = correlator.of(name, args, is_device) if correlator else Correlation(rows, False)
            is_known = np.broadcast_to(tied.is_known, len(rows))
            for add, chosen in (
                (activity.calls, is_known & ~is_device),
                (activity.kernels, spot.among(with_kernels)),
            ):
                if len(own := np.flatnonzero(chosen)):
                    add(recorded.take(own), Correlation(tied.id[own], is_known[own]))
        activity.finish()
