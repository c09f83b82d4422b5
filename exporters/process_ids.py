"""Gives each process and thread a number that a viewer will neither reject nor mistake for another's."""

from collections import defaultdict
from collections.abc import Mapping
from itertools import chain, count

from tracemerge.timeline.merged import Timeline, TrackKind

# Above any Linux pid, and round, so that 4100 can still be read in 10004100.
_STRIDE = 10_000_000
_LIMIT = 2**31


def process_ids(timeline: Timeline, hosts_apart: bool = False) -> dict[int, int]:
    """The pid or tid of each process and thread track. The producer's own is kept wherever it can be.

    `hosts_apart` says that the format gives each host pids of its own.
    """
    tracks = timeline.tracks
    processes = [index for index, track in enumerate(tracks) if track.kind is TrackKind.PROCESS]
    processes.sort(key=lambda index: tracks[index].host not in timeline.hosts[:1])
    by_host: dict[str, dict[int, int | None]] = defaultdict(dict)
    for index in processes:
        by_host[tracks[index].host if hosts_apart else ""][index] = tracks[index].number
    ids = {index: pid for wanted in by_host.values() for index, pid in distinct_ids(wanted).items()}
    threads: dict[int, dict[int, int | None]] = defaultdict(dict)
    for index, track in enumerate(tracks):
        # Viewers know threads only within a process.
        if track.kind is TrackKind.THREAD and track.parent is not None and track.parent in ids:
            is_main = track.number is not None and track.number == tracks[track.parent].number
            threads[track.parent][index] = ids[track.parent] if is_main else track.number
    for wanted in threads.values():
        ids |= distinct_ids(wanted)
    return ids


def distinct_ids(wanted: Mapping[int, int | None]) -> dict[int, int]:
    """Each track's wanted id, or a spare one if that is taken or is no positive 32-bit number."""
    owners: dict[int, int] = {}
    for track, number in wanted.items():
        if number is not None and 0 < number < _LIMIT:
            owners.setdefault(number, track)
    served, spare = set(owners.values()), count(_STRIDE)
    for track, number in wanted.items():
        if track not in served:
            alike = range(_STRIDE + number, _LIMIT, _STRIDE) if number and 0 < number < _STRIDE else ()
            owners[next(free for free in chain(alike, spare) if free not in owners)] = track
    return {track: number for number, track in owners.items()}
