"""Decides which sources ran on one machine, and so share its clocks, processes and devices."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from itertools import combinations
from pathlib import PurePath
from typing import Any

from attrs import evolve

from tracemerge.timeline import BOOTTIME, Counter, Device
from tracemerge.timeline.model.evidence import Samples
from tracemerge.timeline.store.recording import Recording, Whereabouts

from ..inputs.manifest import ObservedHost

UNNAMED_HOST = "local"
_SAME_BOOT = 5 * 10**9  # how far setting the wall clock may have moved the time of boot
_SAME_JOB = 60 * 10**9  # how long after one process of a job the next may begin its work


def with_observed_hosts(given: Sequence[str | None], recordings: Sequence[Recording]) -> list[Recording]:
    """Gives each source the host that `record` observed, unless it shows that it ran on another."""
    observed = {index: host for index, host in enumerate(given) if isinstance(host, ObservedHost)}
    apart = _told_apart(_stated(given), recordings) if observed else {}
    for index in apart.keys() & observed.keys():
        if not recordings[index].host and _ran_elsewhere(recordings[index], observed[index], recordings):
            del observed[index]
    return [
        evolve(recording, host=observed[index].or_stated(recording.host)) if index in observed else recording
        for index, recording in enumerate(recordings)
    ]


def assign_hosts(given: Sequence[str | None], recordings: Sequence[Recording]) -> tuple[list[str], str]:
    """Each source's host, and the host of whatever names none. `given` is what their manifests say."""
    stated = _stated(given)
    named = [host or recording.host for host, recording in zip(stated, recordings, strict=True)]
    names = {name for name in named if name}
    default = next(iter(names)) if len(names) == 1 else UNNAMED_HOST
    for index, host in _told_apart(stated, recordings).items():
        named[index] = host
    is_multi_rank = len({recording.rank for recording in recordings} - {None}) > 1
    boots = {r.boot: name for name, r in zip(named, recordings, strict=True) if name and r.boot is not None}

    def host_of(recording: Recording) -> str:
        if is_multi_rank and recording.rank is not None:
            return rank_host(recording.rank)
        if recording.boot is None:
            return default
        for boot, host in boots.items():
            if abs(boot - recording.boot) < _SAME_BOOT:
                return host
        host = boots[recording.boot] = f"boot {len(boots) + 1}" if default in boots.values() else default
        return host

    return [name or host_of(recording) for name, recording in zip(named, recordings, strict=True)], default


def rank_host(rank: int) -> str:
    return f"host of rank {rank}"


def _stated(given: Sequence[str | None]) -> list[str | None]:
    return [None if isinstance(host, ObservedHost) else host for host in given]


def _ran_elsewhere(own: Recording, host: ObservedHost, recordings: Sequence[Recording]) -> bool:
    """Whether a launcher under `record` ran this process on another machine than the one that we saw.

    That shows in a folder for our host beside its own, or in times that our host never read in this run.
    """
    assert own.whereabouts
    folder = PurePath(own.whereabouts.folder)
    folders = (PurePath(each.whereabouts.folder) for each in recordings if each.whereabouts)
    if ours := {each for each in folders if each.parent == folder.parent and host.is_same(each.name)}:
        return folder not in ours
    uptimes = [
        tick
        for each in recordings
        if each.host and host.is_same(each.host)
        for samples in each.evidence
        if isinstance(samples, Samples) and each.clocks[samples.clock].clock.name == BOOTTIME.name
        for tick in samples.ticks.tolist()
    ]
    first, last = _uptime_of(own)
    return bool(uptimes) and (last < min(uptimes) or first > max(uptimes))


def _uptime_of(recording: Recording) -> tuple[int, int]:
    spans = (use.span for use in recording.clocks if use.clock.name == BOOTTIME.name)
    return next(filter(None, spans), (0, 0))


def _told_apart(stated: Sequence[str | None], recordings: Sequence[Recording]) -> dict[int, str]:
    """Hosts for the processes whose times count from their machine's boot, by source.

    Nothing in such times shows that they are of two machines, so they share one only with evidence.
    """
    processes = [_Process(i, r, r.whereabouts, stated[i]) for i, r in enumerate(recordings) if r.whereabouts]
    by_name, by_folder = defaultdict(list), defaultdict(list)
    for process in processes:
        by_folder[process.where.folder].append(process)
        if process.name and not stated[process.index]:
            by_name[process.name].append(process)
    hosts: dict[int, str] = {}
    for name, namesakes in by_name.items():
        for number, machine in enumerate(_by_cards(namesakes)[1:], 2):
            hosts |= {process.index: f"{name} ({number})" for process in machine}
    machines = [machine for neighbours in by_folder.values() for machine in _machines_in_folder(neighbours)]
    for machine in machines if len(machines) > 1 else ():
        named = (hosts.get(process.index, process.name) for process in machine if process.name)
        host = next(named, None) or _made_up_name(machine[0], set(hosts.values()))
        hosts |= {process.index: host for process in machine if not process.name}
    return hosts


class _Process:
    def __init__(self, index: int, recording: Recording, where: Whereabouts, stated: str | None) -> None:
        self.index, self.where, self.name = index, where, stated or recording.host
        self.first, self.last = _uptime_of(recording)
        roots = recording.roots(without=Counter)
        self.cards = {root.bus_id or root for root in roots if isinstance(root, Device)}

    def has_other_cards(self, other: "_Process") -> bool:
        return _differ(self.where.serials, other.where.serials)

    def is_elsewhere(self, other: "_Process") -> bool:
        return len({self.name, other.name} - {None}) > 1 or self.has_other_cards(other)

    def collides_with(self, other: "_Process") -> bool:
        """For processes of one job. Ranks of one machine seldom share a card, but other processes may."""
        shares_a_card = bool(self.cards & other.cards) and self.first < other.last and other.first < self.last
        may_share_one = self.where.is_named_by_pid and other.where.is_named_by_pid
        return _differ(self.where.threads, other.where.threads) or (shares_a_card and not may_share_one)


def _differ(first: Mapping[Any, object], second: Mapping[Any, object]) -> bool:
    return any(first[key] != second[key] for key in first.keys() & second.keys())


def _by_cards(namesakes: list[_Process]) -> list[list[_Process]]:
    """Containers on several machines may have one name."""
    machines: list[list[_Process]] = []
    for process in namesakes:
        if home := next((each for each in machines if not any(map(process.has_other_cards, each))), None):
            home.append(process)
        else:
            machines.append([process])
    return machines


def _machines_in_folder(neighbours: list[_Process]) -> list[list[_Process]]:
    """A folder that the profiler made for a host is one machine. In any other, a job at one uptime is.

    Two processes that cannot be of one machine show that the folder proves nothing for any.
    """
    jobs: list[list[_Process]] = []
    reach = 0
    for process in sorted(neighbours, key=lambda process: process.first):
        if not jobs or process.first > reach + _SAME_JOB:
            jobs.append([])
        jobs[-1].append(process)
        reach = max(reach, process.last)
    if any(first.is_elsewhere(second) for first, second in combinations(neighbours, 2)) or any(
        first.collides_with(second) for job in jobs for first, second in combinations(job, 2)
    ):
        return [[process] for process in neighbours]
    return [neighbours] if all(process.where.is_named_by_pid for process in neighbours) else jobs


def _made_up_name(process: _Process, taken: set[str]) -> str:
    path = PurePath(process.where.folder, process.where.run)
    short = f"host of {PurePath(*path.parts[-2:])}"
    return f"{short} ({process.index + 1})" if short in taken else short
