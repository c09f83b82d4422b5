"""Decides the track of each (pid, tid).

Names may come at the end of the file. So events go on stand-in tracks, and `settle` then moves them.
"""

from collections.abc import Hashable
from typing import Any, NamedTuple

import numpy as np
from attrs import Factory, define, evolve

from tracemerge.timeline import Coded, Device, Group, Process, Recorder, Thread, Track
from tracemerge.timeline.arrays import Ints
from tracemerge.timeline.coded import distinct
from tracemerge.timeline.model import arguments, origins
from tracemerge.timeline.model.tracks import AnyTrack

from ..common.programs import without_arguments
from ..gpu.queues import BELOW_QUEUES
from .chunk import Chunk, Id

_NO_TRACK = -2


class Spot(NamedTuple):
    """Where the file puts an event."""

    pid: Id
    tid: Id
    scope: str
    """As the format spells it: t for thread, p for process, g for global.

    We add d for what a device did, and w for a thread's waits that were written under another pid.
    """


@define
class Layout:
    out: Recorder
    part: int
    """Which of its file's traces this is."""
    spots: dict[Spot, Track] = Factory(dict)
    """A stand-in for each place that events were put."""
    owned: dict[tuple[Id, Track], Track] = Factory(dict)
    """A stand-in for each further track of a process, which is given without a parent."""
    threads: dict[tuple[Id, Id], int] = Factory(dict)
    process_names: dict[Id, str] = Factory(dict)
    process_labels: dict[Id, str] = Factory(dict)
    process_orders: dict[Id, int] = Factory(dict)
    thread_names: dict[tuple[Id, Id], str] = Factory(dict)
    thread_orders: dict[tuple[Id, Id], int] = Factory(dict)
    thread_origins: dict[tuple[Id, Id], Any] = Factory(dict)
    counter_origins: dict[tuple[Id, str], Any] = Factory(dict)
    # What a producer's dialect has decided:
    tracks: dict[Spot, AnyTrack] = Factory(dict)
    homes: dict[Id, AnyTrack] = Factory(dict)
    """The device or track that a pid stands for, if it is no process."""
    are_pids_made_up: bool = False

    def _stand_in(self, known: dict[Any, Track], key: Hashable) -> Track:
        if key not in known:
            known[key] = Track(None, f"part {self.part}", key=len(self.spots) + len(self.owned))
        return known[key]

    def stand_ins(self, threads: Coded[tuple[Id, Id]], scopes: Ints) -> Coded[AnyTrack]:
        """`scopes` holds the character code of each row's scope."""
        codes, indices = np.unique(threads.indices << 8 | scopes, return_inverse=True)
        spots = [Spot._make((*threads.values[code >> 8], chr(code & 0xFF))) for code in codes.tolist()]
        return Coded([self._stand_in(self.spots, spot) for spot in spots], indices)

    def of_process(self, pid: Id, track: Track) -> Track:
        return self._stand_in(self.owned, (pid, track))

    def thread_numbers(self, chunk: Chunk, rows: Ints) -> Ints:
        """A number for each row's (pid, tid), whatever its scope."""
        numbers = [self.threads.setdefault(thread, len(self.threads)) for thread in chunk.thread.values]
        return np.array(numbers, np.int32)[chunk.thread.indices[rows]]

    def track_numbers(self, scopes: str) -> Ints:
        """For each of the `thread_numbers`, the recorder's number of its track in the first scope it has."""
        found = (
            next(filter(None, (self.spots.get(Spot(*thread, scope)) for scope in scopes)), None)
            for thread in self.threads
        )
        return np.array([self.out.declare(track) if track else _NO_TRACK for track in found], np.int32)

    def read_metadata(self, chunk: Chunk, rows: Ints) -> None:
        self.out.tally("metadata records", len(rows))
        # Some producers repeat them with every event. The last of each counts.
        last, _ = distinct(chunk.name.indices[rows[::-1]], chunk.thread.indices[rows[::-1]])
        rows = np.sort(rows[::-1][last])
        names, threads = chunk.name.take(rows).to_list(), chunk.thread.take(rows).to_list()
        stated = arguments.to_rows(chunk.args_of(rows))
        for what, (pid, tid), args in zip(names, threads, stated, strict=True):
            if what == "process_name":
                self.process_names[pid] = _name(args.get("name"))
                if isinstance(counters := args.get(origins.COUNTERS_KEY), dict):
                    for name, text in counters.items():
                        self.counter_origins[pid, f"{name} value".strip()] = text
            elif what == "process_labels":
                self.process_labels[pid] = _name(args.get("labels"))
            elif what == "process_sort_index" and isinstance(args.get("sort_index"), int):
                self.process_orders[pid] = args["sort_index"]
            elif what == "thread_name":
                self.thread_names[pid, tid] = _name(args.get("name"))
                self.thread_origins[pid, tid] = args.get(origins.THREAD_KEY)
            elif what == "thread_sort_index" and isinstance(args.get("sort_index"), int):
                self.thread_orders[pid, tid] = args["sort_index"]

    def process_title(self, pid: Id) -> str:
        name, label = self.process_names.get(pid, ""), self.process_labels.get(pid, "")
        return f"{name} ({label})" if name and label else name or label

    def row_title(self, spot: Spot) -> str:
        return self.thread_names.get(spot[:2]) or str(spot.tid)

    def process(self, pid: Id) -> AnyTrack:
        if pid in self.homes:
            return self.homes[pid]
        name = self.process_title(pid)
        if isinstance(pid, int):
            is_made_up = self.are_pids_made_up or pid <= 0
            return Process(pid, name, order=self.process_orders.get(pid, 0), is_made_up=is_made_up)
        return Group(f"{name} ({pid})" if name and pid and name != pid else name or pid)

    def track(self, spot: Spot) -> AnyTrack:
        if spot.scope == "g":
            return Track(Group(), "Global")
        process = self.process(spot.pid)
        if spot.scope == "p":
            return Track(process, "Process")
        if isinstance(process, Process) and isinstance(spot.tid, int):
            return Thread(process, spot.tid, self.thread_names.get(spot[:2], ""))
        return Track(process, self.row_title(spot), key=spot.tid, order=self.thread_orders.get(spot[:2], 0))

    def stated_origins(self) -> dict[AnyTrack, str]:
        """What our own output says of each stand-in."""
        stated = [(own, self.thread_origins.get(spot[:2])) for spot, own in self.spots.items()]
        stated += [(own, self.counter_origins.get((pid, row.name))) for (pid, row), own in self.owned.items()]
        return {own: origin for own, origin in stated if isinstance(origin, str)}

    def settle(self) -> None:
        """Move every stand-in to its real track."""
        for spot, stand_in in self.spots.items():
            self.out.move(stand_in, self.tracks.get(spot) or self.track(spot))
        for (pid, track), stand_in in self.owned.items():
            parent = self.process(pid)
            # On a device, the queues come first.
            order = BELOW_QUEUES if isinstance(parent, Device) else 0
            self.out.move(stand_in, evolve(track, parent=parent, order=order))


def _name(value: Any) -> str:
    return "" if value is None else without_arguments(str(value).strip())
