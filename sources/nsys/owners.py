"""The processes, threads and GPUs that an export's ids stand for."""

import re
from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple, TypeVar

from attrs import evolve

from tracemerge.timeline import Device, Process, Thread, Track
from tracemerge.timeline.arrays import Ints
from tracemerge.timeline.model.tracks import AnyTrack

from ..common.programs import without_arguments
from ..common.sqlite import Column, Database, integer, text
from ..gpu import stream_track

Ids = TypeVar("Ids", int, Ints)

# A global id packs a machine, a process and a thread. The last two have this many bits each.
_ID_BITS = 24
_ID_MASK = (1 << _ID_BITS) - 1
# The innermost launcher comes first: torchrun may run under mpirun, and that under Slurm.
_RANK_VARIABLES = (
    *("RANK", "OMPI_COMM_WORLD_RANK", "MV2_COMM_WORLD_RANK", "PMIX_RANK", "PMI_RANK", "PALS_RANKID"),
    "SLURM_PROCID",
)
_THREAD_NAME = Column("text", "nameid", "(select value from StringIds where id = {})")


def pid_of(global_id: Ids) -> Ids:
    return global_id >> _ID_BITS & _ID_MASK


def tid_of(global_id: Ids) -> Ids:
    return global_id & _ID_MASK


class _Card(NamedTuple):
    name: str = ""
    uuid: str = ""
    bus_id: str = ""

    @classmethod
    def of(cls, name: str | None, uuid: str | None, bus_id: str | None) -> "_Card":
        return cls(name or "", (uuid or "").lower(), (bus_id or "").lower())


class Owners:
    """The export lists the whole machine. Only what an event asks for becomes a track."""

    def __init__(self, database: Database, work_tables: Iterable[str]) -> None:
        self._database = database
        self._programs = dict(database.select("PROCESSES", (integer("pid"), text("name"))))
        self.thread_names = dict(database.select("ThreadNames", (integer("globalTid"), _THREAD_NAME)))
        ranks = database.select("MPI_RANKS", (integer("globalTid"), integer("rank")), "rank >= 0")
        self._mpi_ranks: dict[int, int] = {pid_of(thread or 0): rank for thread, rank in ranks}
        self.devices = _Devices(database, work_tables)

    def rank(self) -> int | None:
        """The rank of the whole export, unless it holds several workers."""
        if self._mpi_ranks:
            return min(self._mpi_ranks.values()) if len(self._mpi_ranks) == 1 else None
        if len(self.devices.pids) > 1:
            return None
        is_rank = " or ".join(f"value glob '{name}=*'" for name in _RANK_VARIABLES)
        chosen = f"name = 'PROCESS_0:ENVIRONMENT_VARIABLE' and ({is_rank})"
        ranks = {}
        for (setting,) in self._database.select("META_DATA_CAPTURE", [text("value")], chosen):
            if found := re.fullmatch(r'(\w+)="?([0-9]{1,9})"?', setting):
                ranks[found[1]] = int(found[2])
        return next((ranks[name] for name in _RANK_VARIABLES if name in ranks), None)

    def process(self, global_id: int) -> Process:
        pid = pid_of(global_id)
        name = without_arguments(self._programs.get(pid) or "").rpartition("/")[2]
        if len(self._mpi_ranks) > 1 and pid in self._mpi_ranks:
            name = f"{name} (rank {self._mpi_ranks[pid]})".lstrip()
        return Process(pid, name)

    def thread(self, global_id: int) -> AnyTrack:
        process, tid = self.process(global_id), tid_of(global_id)
        if not tid:
            return Track(process, "Profiler")
        return Thread(process, tid, without_arguments(self.thread_names.get(global_id) or ""))


class _Devices:
    """Events give the CUDA number of their GPU, which each process may count in another way."""

    def __init__(self, database: Database, work_tables: Iterable[str]) -> None:
        used: set[tuple[int, int]] = set()
        for table in work_tables:
            found = database.select(table, (integer("globalPid"), integer("deviceId")))
            used.update((pid_of(process or 0), index or 0) for process, index in found)
        self.pids = {pid for pid, _ in used}
        described = (integer("id"), integer("cuDevice"), text("name"), text("uuid"), text("busLocation"))
        listed = list(database.select("TARGET_INFO_GPU", described))
        self._cards = {number: _Card.of(*card) for number, _, *card in listed}
        # `cuDevice` is how nsys itself counted, which need not hold for several workers that it started.
        by_index = {index: self._cards[number] for number, index, *_ in listed if len(self.pids) == 1}
        models = {card.name for card in self._cards.values()}
        unknown = _Card(models.pop() if len(models) == 1 else "")
        stated = self._cards_of_processes(database)
        cards = {
            (pid, index): stated.get((pid, index)) or by_index.get(index, unknown) for pid, index in used
        }
        meanings = defaultdict(set)
        for (_, index), card in cards.items():
            meanings[index].add(card)
        self._devices: dict[tuple[int, int], Device] = {}
        self._of_card: dict[_Card, Device] = {}
        self._users: defaultdict[Device, set[int]] = defaultdict(set)
        for (pid, index), card in sorted(cards.items()):
            scope = f"pid {pid}" if len(meanings[index]) > 1 else ""
            device = Device("GPU", index, card.name, scope=scope, uuid=card.uuid, bus_id=card.bus_id)
            self._devices[pid, index] = device
            self._of_card.setdefault(card, device)
            self._users[device].add(pid)

    def _cards_of_processes(self, database: Database) -> dict[tuple[int, int], _Card]:
        old = (integer("pid"), integer("deviceId"), text("name"), text("uuid"), text("pciBusId"))
        cards = {
            (pid, index): _Card.of(*card)
            for pid, index, *card in database.select("TARGET_INFO_CUDA_GPU", old)
        }
        new = (integer("pid"), integer("cudaId"), integer("gpuId"))
        for pid, index, number in database.select("TARGET_INFO_CUDA_DEVICE", new):
            if number in self._cards:
                cards[pid, index] = self._cards[number]
        return cards

    def stream(self, pid: int, index: int, stream: int) -> AnyTrack:
        device = self._devices.get((pid, index), Device("GPU", index))
        track = stream_track(device, stream)
        # Each process numbers its own streams.
        return evolve(track, name=f"{track.name} of pid {pid}") if len(self._users[device]) > 1 else track

    def card(self, number: int) -> Device:
        """By the export's own number for it. A card on which no CUDA work ran has no CUDA number."""
        card = self._cards.get(number)
        name, uuid, bus_id = card or _Card()
        idle = Device("GPU", None, name, scope=bus_id or f"nsys id {number}", uuid=uuid, bus_id=bus_id)
        return self._of_card.get(card, idle) if card else idle
