"""Recognises the producers other than PyTorch, and finds the rows of their files that are a device's.

The names of rows may come last, so this happens once a file has been read.
"""

import re
from collections.abc import Iterator
from functools import partial
from itertools import chain
from typing import NamedTuple, TypeAlias

import numpy as np
import pyarrow.compute as pc
from attrs import frozen

from tracemerge.timeline import Coded, Device, Kind, Recorder, SliceRole, Track, arrays
from tracemerge.timeline.arrays import Ints
from tracemerge.timeline.model import arguments, events

from ..gpu import GpuActivity, Recorded
from ..gpu.queues import BELOW_QUEUES
from .chunk import Chunk, Id
from .dialects import Ascend, Dialect, OnnxRuntime, Row, Slices, Xla
from .layout import Layout, Spot


@frozen
class DeviceRows:
    """Some rows of a file that are a device's.

    The patterns may name the groups `kind`, `index`, `model` and `scope`, which describe the device. The
    templates may use all groups, `{process}` and `{row}`.
    """

    process: str
    """A pattern for the process's name, with its label in brackets if it has one."""
    row: str | None = None
    """A pattern for the thread's name, or else its id. With None, the whole process is the device's."""
    pid: int | None = None
    group: str = ""
    """A template for a track between the device and the rows."""
    title: str = "{row}"
    role: SliceRole = SliceRole.UNSTATED
    """Of their slices. `COMPUTE` stands for kernels, whose names may give them another role."""


@frozen
class Producer:
    """A file is this producer's if `sign` fits a process or, unless that is needed, one of `devices` does."""

    name: str
    kind: str
    devices: tuple[DeviceRows, ...]
    sign: str | None = None
    """A pattern for the name of a process that only this producer writes."""
    needs_sign: bool = False
    has_real_pids: bool = False
    dialect: type[Dialect] = Dialect
    counts_cycles: bool = False
    caveat: str = ""
    """What the report notes if the file has a device."""


_INDEX = r"(?P<index>\d{1,9})"
_ASCEND_LABEL = rf" \(NPU(?: {_INDEX})?\)"
_HCCL = rf"(?P<layer>HCCL|Communication){_ASCEND_LABEL}"
_HCCL_OPERATIONS = "(?!.*Aicpu)(?:.* )?Communication(?: .*)?"
_TILE = r"(?P<part>\w+)_trace for (?:tile)?\(?(?P<tile>\w.*?)\)?"
_PROTON = partial(DeviceRows, "Trace|", pid=0)
_TIMELINE = partial(DeviceRows, group="{process}", title="Lane {row}")
_TIMELINE_GPU = rf"(?:/job:localhost\S*?|(?P<scope>/job:\S*?/task:\d+))?/(?:device:GPU|gpu):{_INDEX}"
_ROCPROF_GPU = rf"(?:\d+ )?GPU{_INDEX}"
_ROCPROF_BARRIERS = DeviceRows(rf"GPU Barriers{_INDEX}", title="Stream {row} barriers", role=SliceRole.WAIT)
_ROCPROF_CAVEAT = "rocprof may number a GPU by its ROCm agent, so the program may know it by another number"

PRODUCERS = (
    Producer(
        "JAX or TensorFlow",
        "GPU",
        (DeviceRows(rf"(?:(?P<scope>\S+) )?/device:(?P<kind>GPU|TPU):{_INDEX}(?: \(.*\))?"),),
        sign=r"(?:\S+ )?/host:CPU(?: \(.*\))?",
        dialect=Xla,
    ),
    Producer(
        "TensorFlow's timeline",
        "GPU",
        (
            _TIMELINE(rf"{_TIMELINE_GPU}/stream:\d\S* Compute", role=SliceRole.COMPUTE),
            _TIMELINE(rf"{_TIMELINE_GPU}/(?:stream:all|memcpy) Compute", role=SliceRole.DUPLICATE),
            # Without rows for the streams, the times at which ops were scheduled are all that there is.
            _TIMELINE(rf"{_TIMELINE_GPU}\S* (?:Compute|Tensors)"),
        ),
        sign=r"\S*/(?:device:CPU|cpu):\d+ Compute",
    ),
    Producer(
        "Ascend's msprof",
        "NPU",
        (
            DeviceRows(rf"Ascend Hardware(?:{_ASCEND_LABEL})?", "Stream .*", role=SliceRole.COMPUTE),
            DeviceRows(rf"Ascend Hardware(?:{_ASCEND_LABEL})?", role=SliceRole.ANNOTATION),
            DeviceRows(_HCCL, _HCCL_OPERATIONS, group="{layer}", role=SliceRole.COMMUNICATION),
            DeviceRows(_HCCL, group="{layer}", role=SliceRole.DUPLICATE),
            DeviceRows(rf"(?P<layer>.+){_ASCEND_LABEL}", group="{layer}", role=SliceRole.ANNOTATION),
        ),
        sign=r"Ascend Hardware(?: \(.*\))?",
        needs_sign=True,
        has_real_pids=True,
        dialect=Ascend,
    ),
    Producer(
        "rocprof",
        "GPU",
        (DeviceRows(_ROCPROF_GPU, title="Stream {row}", role=SliceRole.COMPUTE), _ROCPROF_BARRIERS),
        sign=r"(?:\d+ )?CPU HIP API",
        needs_sign=True,
        caveat=_ROCPROF_CAVEAT,
    ),
    Producer(
        "rocprof without HIP calls",
        "GPU",
        (DeviceRows(_ROCPROF_GPU, title="From thread {row}", role=SliceRole.COMPUTE), _ROCPROF_BARRIERS),
        sign=r"(?:\d+ )?(?:CPU HSA API|COPY)",
        needs_sign=True,
        caveat=_ROCPROF_CAVEAT,
    ),
    Producer(
        "ONNX Runtime",
        "GPU",
        (DeviceRows("", r"Stream \d+|Dispatches", pid=-1, role=SliceRole.COMPUTE),),
        has_real_pids=True,
        dialect=OnnxRuntime,
    ),
    Producer(
        "Proton",
        "GPU",
        (
            _PROTON(r"(?:GPU Stream|Stream:) (?P<n>\d+)", title="Stream {n}", role=SliceRole.COMPUTE),
            _PROTON(r"Graph: Stream (?P<n>\d+)", title="Stream {n} graph scopes", role=SliceRole.ANNOTATION),
        ),
    ),
    Producer(
        "mlir-aie",
        "NPU",
        (
            DeviceRows(_TILE, "(?i).*stall.*", group="Tile {tile} {part}", role=SliceRole.STATE),
            DeviceRows(_TILE, group="Tile {tile} {part}"),
        ),
        counts_cycles=True,
    ),
)

OUR_MARK = "tracemerge.output"
"""A key of `otherData` in the JSON that we write."""
OURS = Producer(
    "tracemerge",
    "GPU",
    (DeviceRows(rf"(?P<kind>GPU|NPU|TPU|MTIA) {_INDEX}(?: · (?P<model>[^·]+))?"),),
    has_real_pids=True,
)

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


class _Match(NamedTuple):
    """A process or a row that some `DeviceRows` describe."""

    rows: DeviceRows
    pid: Id
    spot: Spot | None
    """None for the process itself, which may have only counters."""
    words: dict[str, str]


_Card: TypeAlias = tuple[int | None, str]
"""A device's number and, if that number is only ours, the file's name."""


class Devices:
    def __init__(self, out: Recorder, layout: Layout, gpu: GpuActivity, file_name: str) -> None:
        self._out, self._layout, self._gpu, self._file_name = out, layout, gpu, file_name

    def recognise(self) -> Producer | None:
        titles = [self._layout.process_title(pid) for pid in self._layout.process_names]
        for producer in PRODUCERS:
            is_signed = producer.sign and any(re.fullmatch(producer.sign, title) for title in titles)
            if is_signed or (not producer.needs_sign and any(self._matches(producer))):
                return producer
        return None

    def _matches(self, producer: Producer) -> Iterator[_Match]:
        layout = self._layout
        places = [(pid, None) for pid in layout.process_names]
        for pid, spot in chain(places, ((spot.pid, spot) for spot in layout.spots if spot.scope != "g")):
            process, row = layout.process_title(pid), layout.row_title(spot) if spot else ""
            for rows in producer.devices:
                if rows.pid not in (None, pid) or not (in_process := re.fullmatch(rows.process, process)):
                    continue
                if in_row := re.fullmatch(rows.row or "(?s:.*)", row):
                    groups = in_process.groupdict() | in_row.groupdict()
                    named = {key: text for key, text in groups.items() if text}
                    yield _Match(rows, pid, spot, {"process": process, "row": row, **named})
                    break

    def decide(self, producer: Producer) -> None:
        layout, on_device = self._layout, {}
        layout.are_pids_made_up = not producer.has_real_pids
        matches = list(self._matches(producer))
        cards = self._ascend_cards(matches) if producer.dialect is Ascend else {}
        for rows, pid, spot, words in matches:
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

    def _ascend_cards(self, matches: list[_Match]) -> dict[Id, _Card]:
        """The card of each process. There are as many cards as there are processes with kernels.

        msprof packs a pid, a layer and the card into each pid, with the last card standing for the host.
        Other tools that write its layout count their pids up, so those pids say nothing about cards.
        """
        slots = 32
        labelled = {match.pid: int(match.words["index"]) for match in matches if "index" in match.words}
        pids = dict.fromkeys(match.pid for match in matches)
        packed = {pid: pid % slots for pid in pids if isinstance(pid, int) and pid >= slots**2}
        numbers = {pid: number for pid, number in packed.items() if number != slots - 1} | labelled
        own = dict.fromkeys(match.pid for match in matches if not match.rows.group)
        if not {*numbers.values()} <= {numbers.get(pid) for pid in own}:
            numbers = labelled
        if len(own) == 1:
            stated = set(numbers.values())
            return dict.fromkeys(pids, (stated.pop(), "") if len(stated) == 1 else (0, self._file_name))
        cards: dict[Id, _Card] = dict.fromkeys(pids, (None, self._file_name))
        cards |= {pid: (position, self._file_name) for position, pid in enumerate(own)}
        return cards | {pid: (number, "") for pid, number in numbers.items()}

    def _device(self, kind: str, words: dict[str, str], card: _Card | None) -> Device:
        if "index" in words:
            return Device(kind, int(words["index"]), words.get("model", ""), scope=words.get("scope", ""))
        index, scope = card or (0, self._file_name)
        return Device(kind, index, scope=scope, description=_UNNUMBERED if scope else "")

    def _hand_over(self, producer: Producer, on_device: dict[Spot, Row]) -> None:
        """Reads the recorded slices again, and gives them to the producer's dialect."""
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
            args = batch["args"].take(arrays.to_arrow(chosen))
            dialect.read(Slices(recorded, args, Coded(rows, spots), role))
