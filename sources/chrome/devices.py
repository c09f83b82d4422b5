"""Applies the table of `producers` to a file that has been read: devices, their rows and their launches."""

import re
from collections.abc import Iterator
from itertools import chain
from typing import NamedTuple

import numpy as np
import pyarrow.compute as pc

from tracemerge.timeline import Coded, Device, Kind, Recorder, Track, arrays
from tracemerge.timeline.arrays import Ints
from tracemerge.timeline.model import arguments, events

from ..gpu import GpuActivity, Recorded
from ..gpu.queues import BELOW_QUEUES
from .chunk import Chunk, Id
from .layout import Layout, Spot
from .producers import OURS, PRODUCERS, DeviceRows, Producer, Row, Slices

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
    def __init__(self, out: Recorder, layout: Layout, gpu: GpuActivity, file_name: str) -> None:
        self._out, self._layout, self._gpu, self._file_name = out, layout, gpu, file_name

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
        layout, on_device = self._layout, {}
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
            on_device[spot] = Row(words["process"], words["row"], device.kind, rows.role)
        if on_device and producer.caveat:
            self._out.note(producer.caveat)
        if producer is not OURS:
            self._hand_over(producer, on_device)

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
        own = dict.fromkeys(fit.pid for fit in fits if not fit.rows.group)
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

    def _hand_over(self, producer: Producer, on_device: dict[Spot, Row]) -> None:
        """The names that tell kernels from calls may come last, so the recorded events are read again."""
        layout = self._layout
        rows = [
            on_device.get(spot) or Row(layout.process_title(spot.pid), layout.row_title(spot))
            for spot in layout.spots
        ]
        dialect = producer.dialect(self._out, self._gpu, rows)
        tracks, streams = list(layout.spots.values()), [(spot.pid, spot.tid) for spot in layout.spots]
        numbers = arrays.to_arrow(np.array([self._out.declare(track) for track in tracks], np.int32))
        for first, batch in self._out.recorded():
            spots = arrays.to_numpy(pc.index_in(batch["track"], numbers).fill_null(-1))
            chosen = np.flatnonzero((spots >= 0) & (events.column(batch, "kind") == Kind.SLICE))
            spots, name = spots[chosen], Coded.from_arrow(batch["name"]).take(chosen)
            begin, end, role = (events.column(batch, column)[chosen] for column in ("begin", "end", "role"))
            recorded = Recorded(first + chosen, Coded(tracks, spots), name, begin, end, Coded(streams, spots))
            dialect.read(
                Slices(recorded, batch["args"].take(arrays.to_arrow(chosen)), Coded(rows, spots), role)
            )
