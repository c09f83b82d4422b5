"""Joins the tracks of all sources into one tree, and gives them their final names and order.

Sources that saw the same process, thread or device share its track.
"""

import re
from collections import defaultdict
from collections.abc import Hashable, Sequence

import numpy as np
from attrs import frozen

from tracemerge.clocksync.mapping import ClockMapping
from tracemerge.clocksync.participant import Participant
from tracemerge.timeline import Counter, Device, Group, Process, Thread
from tracemerge.timeline.arrays import Ints, Mask
from tracemerge.timeline.merged import MergedTrack, TrackKind
from tracemerge.timeline.model.tracks import AnyTrack, UnnamedMachine, root_of

from ..read.devices import Devices
from ..read.hosts import UNNAMED_HOST, rank_host

SEPARATOR = " · "
_FIRST_LIKELY_PID = 100


@frozen(eq=False)
class Tracks:
    all: Sequence[MergedTrack]
    roots: Ints
    """For each track, the top-level track that it is or is under."""
    on_device: Mask


def machine_host(source: Participant, machine: str) -> str:
    """The host of a process that its file says ran on another machine."""
    return f"{machine} of {source.label}" if isinstance(machine, UnnamedMachine) else machine or source.host


def machine_hosts(source: Participant) -> dict[str, str]:
    """The host of each machine that the source's processes name; "" is its own."""
    machines = [track.machine for track in source.recording.tracks if isinstance(track, Process)]
    return {machine: machine_host(source, machine) for machine in ("", *machines)}


class TrackTree:
    def __init__(
        self, sources: Sequence[Participant], mappings: Sequence[Sequence[ClockMapping]], devices: Devices
    ) -> None:
        self._sources, self._devices = sources, devices
        self.tracks: list[MergedTrack] = []
        self._marks: list[set[str]] = []
        """For each track, how the events on it and below it are labelled. Placed ones have no label."""
        self._by_key: dict[Hashable, int] = {}
        self._ranks: defaultdict[tuple[str, int], set[int]] = defaultdict(set)
        self._programs: defaultdict[tuple[str, int, int | None], list[str]] = defaultdict(list)
        self._owners: dict[tuple[str, int], tuple[Participant, Process]] = {}
        self._described = [{track: track for track in source.recording.tracks} for source in sources]
        for source in sources:
            self._note_processes(source)
        self.ids: list[Ints] = [self._add_source(*pair) for pair in zip(sources, mappings, strict=True)]
        """For each source, the timeline's track by its own clock and track."""

    def finished(self) -> Tracks:
        tracks, roots = self.tracks, np.zeros(max(len(self.tracks), 1), np.int64)
        _say_whose([track for track in tracks if track.parent is None])
        for index, (track, marks) in enumerate(zip(tracks, self._marks, strict=True)):
            roots[index] = index if track.parent is None else roots[track.parent]
            is_said_above = track.parent is not None and self._marks[track.parent] == marks
            if len(marks) == 1 and not is_said_above and (mark := min(marks)) and mark not in track.name:
                track.name = f"{track.name} ({mark})".lstrip()
        _make_distinct(tracks, self._sources)
        _order(tracks)
        return Tracks(tracks, roots, np.array([t.kind is TrackKind.DEVICE for t in tracks] or [False])[roots])

    def _note_processes(self, source: Participant) -> None:
        for track in source.recording.tracks:
            if isinstance(root := root_of(track), Process) and root.is_made_up:
                continue
            if isinstance(track, Process):
                host = machine_host(source, track.machine)
                self._owners.setdefault((host, track.pid), (source, track))
                if source.recording.rank is not None:
                    self._ranks[host, track.pid].add(source.recording.rank)
            elif isinstance(track, Thread) and track.process:
                self._owners[machine_host(source, track.process.machine), track.tid] = source, track.process

    def _add_source(self, source: Participant, mappings: Sequence[ClockMapping]) -> Ints:
        recording = source.recording
        ids = np.zeros((len(recording.clocks), len(recording.tracks)), np.int32)
        for track, clock in sorted(recording.shown):
            placement = mappings[clock].placement
            mark = "" if placement.is_placed else placement.value
            ids[clock, track] = own = self._add(source, recording.tracks[track], mark)
            index: int | None = own
            while index is not None:
                merged = self.tracks[index]
                self._marks[index].add(mark)
                if source.index not in merged.sources[-1:]:
                    merged.sources.append(source.index)
                index = merged.parent
        return ids

    def _add(self, source: Participant, track: AnyTrack, mark: str) -> int:
        # A parent inside a track's value may be older than what the source said of it later.
        track = self._described[source.index].get(track, track)
        if isinstance(track, Device):
            return self._add_device(source, track)
        if isinstance(track, Process):
            return self._add_process(source, track)
        if isinstance(track, Thread):
            return self._add_thread(source, track, mark)
        if isinstance(track, Group):
            group = self._new(source, TrackKind.GROUP, None, track.name or source.label)
            group.description = track.description
            return self._merged((source.first_of_file, track.name), group)
        parent = None if track.parent is None else self._add(source, track.parent, mark)
        kind = TrackKind.COUNTER if isinstance(track, Counter) else TrackKind.TRACK
        new = self._new(source, kind, parent, track.name, track.carried)
        new.order, new.description = track.order, track.description
        new.host = machine_host(source, track.machine) if track.machine else new.host
        new.unit = track.unit if isinstance(track, Counter) else ""
        # Keys mean something only within their source, and so do times that are not placed.
        is_private = track.key != "" or mark or parent is None
        owner = source.first_of_file if is_private else -1
        return self._merged((parent, track.name, track.key, mark, owner), new)

    def _add_device(self, source: Participant, device: Device) -> int:
        identity = self._devices.identities[source.index, device]
        declared = self._devices.declarations[identity]
        model = next((each.name for each in declared if each.name), "")
        parts = list(filter(None, (identity.title, model, identity.scope)))
        description = next((each.description for each in declared if each.description), "")
        new = MergedTrack(TrackKind.DEVICE, None, SEPARATOR.join(parts), identity.host, identity.rank)
        new.description, new.name_parts = description, new.name.split(SEPARATOR)
        return self._merged(identity, new)

    def _add_process(self, source: Participant, process: Process) -> int:
        new = self._new(source, TrackKind.PROCESS, None, process.name, process.carried)
        new.host, new.number, new.order = machine_host(source, process.machine), process.pid, process.order
        if process.is_made_up:
            return self._merged((source.first_of_file, new.host, process.pid), new)
        ranks = self._ranks[new.host, process.pid]
        if new.rank is None and len(ranks) == 1:
            (new.rank,) = ranks
        return self._merged((new.host, process.pid, new.rank, self._program(new)), new)

    def _program(self, process: MergedTrack) -> str:
        """Tells apart unrelated names for one small pid, which is what a producer that invents pids gives."""
        if not process.number or process.number >= _FIRST_LIKELY_PID or not process.name:
            return ""
        known = self._programs[process.host, process.number, process.rank]
        name = process.name.casefold()
        alike = next((other for other in known if other in name or name in other), None)
        if alike is None:
            known.append(alike := name)
        return "" if alike == known[0] else alike

    def _add_thread(self, source: Participant, thread: Thread, mark: str) -> int:
        owner = (source, thread.process) if thread.process else self._owners.get((source.host, thread.tid))
        if mark or not owner:
            # Viewers join threads by their id, so this one needs a plain track to stay apart.
            parent = self._add(owner[0], owner[1], mark) if owner else self._add(source, Group(), mark)
            new = self._new(source, TrackKind.TRACK, parent, f"{thread.name or 'Thread'} {thread.tid}")
            return self._merged((parent, thread.tid, mark, source.index), new)
        parent = self._add(*owner, mark)
        new = self._new(source, TrackKind.THREAD, parent, thread.name, thread.carried)
        new.number = thread.tid
        return self._merged((parent, thread.tid), new)

    def _new(
        self, source: Participant, kind: TrackKind, parent: int | None, name: str, carried: bytes = b""
    ) -> MergedTrack:
        above = None if parent is None else self.tracks[parent]
        host, rank = (above.host, above.rank) if above else (source.host, source.recording.rank)
        carried_format = source.recording.carried_format if carried else ""
        new = MergedTrack(kind, parent, name, host, rank, carried=carried, carried_format=carried_format)
        # An output that is merged again has kept the parts of its names only as text.
        new.name_parts = name.split(SEPARATOR)
        return new

    def _merged(self, key: Hashable, new: MergedTrack) -> int:
        index = self._by_key.setdefault((new.kind, key), len(self.tracks))
        if index == len(self.tracks):
            self.tracks.append(new)
            self._marks.append(set())
        known = self.tracks[index]
        known.description = known.description or new.description
        if not known.name:
            known.name, known.name_parts = new.name, new.name_parts
        if not known.carried:
            known.carried, known.carried_format = new.carried, new.carried_format
        return index


def _say_whose(roots: Sequence[MergedTrack]) -> None:
    ranks = {root.rank for root in roots if root.rank is not None}
    hosts = {root.host for root in roots if root.rank is None or root.host != rank_host(root.rank)}
    # Viewers sort these names as text.
    digits = len(str(max(ranks, default=0)))
    for root in roots:
        rank = f"rank {root.rank:0{digits}}" if len(ranks) > 1 and root.rank is not None else ""
        host = root.host if len(hosts) > 1 and root.host in hosts - {UNNAMED_HOST} else ""
        # An output that is merged again says so already.
        host = "" if host in root.name_parts[:-1] else host
        rank = "" if natural_order(rank) in map(natural_order, root.name_parts[:-1]) else rank
        # The UI writes the pid after the name, and `rank 1 11` would be a riddle.
        is_bare_process = root.kind is TrackKind.PROCESS and not root.name and (rank or host)
        root.name = SEPARATOR.join(filter(None, (rank, host, "process" if is_bare_process else root.name)))
        root.name_parts = [*filter(None, (rank, host)), *root.name_parts]


def _make_distinct(tracks: Sequence[MergedTrack], sources: Sequence[Participant]) -> None:
    """A viewer blends siblings of one name, unless they are processes or threads."""
    tracks = [track for track in tracks if track.kind not in (TrackKind.PROCESS, TrackKind.THREAD)]
    origins = defaultdict(set)
    for track in tracks:
        origins[track.parent, track.name].add(track.sources[0])
    seen: defaultdict[str, int] = defaultdict(int)
    for track in tracks:
        if len(origins[track.parent, track.name]) > 1 and track.name:
            track.name_parts.append(sources[track.sources[0]].label)
            track.name += SEPARATOR + track.name_parts[-1]
        if track.kind in (TrackKind.DEVICE, TrackKind.GROUP):
            seen[track.name] += 1
            if seen[track.name] > 1:
                track.name += f" ({seen[track.name]})"


def natural_order(name: str) -> list[tuple[int, str]]:
    """A key under which `Stream 7` comes before `Stream 20`."""
    parts = re.split(r"([0-9]+)", name.casefold())
    return [(len(part.lstrip("0")), part.lstrip("0")) if i % 2 else (0, part) for i, part in enumerate(parts)]


def _order(tracks: Sequence[MergedTrack]) -> None:
    siblings = defaultdict(list)
    for track in tracks:
        siblings[track.parent].append(track)
    for group in siblings.values():
        group.sort(key=_place)
        for position, track in enumerate(_with_processes_in_stated_order(group)):
            track.order = position


def _place(track: MergedTrack) -> tuple[int, list[tuple[int, str]], int]:
    return 0 if track.kind is TrackKind.PROCESS else track.order, natural_order(track.name), track.number or 0


def _with_processes_in_stated_order(siblings: Sequence[MergedTrack]) -> list[MergedTrack]:
    """A stated order means nothing to other sources, so a source's processes only trade places."""
    places = defaultdict(list)
    for place, track in enumerate(siblings):
        if track.kind is TrackKind.PROCESS:
            places[track.sources[0]].append(place)
    ordered = list(siblings)
    for own in places.values():
        for place, taken in zip(own, sorted(own, key=lambda at: siblings[at].order), strict=True):
            ordered[place] = siblings[taken]
    return ordered
