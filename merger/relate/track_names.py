"""Gives the tracks their final names and order."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence

from tracemerge.timeline.merged import MergedTrack, TrackKind

from ..read.hosts import UNNAMED_HOST, rank_host
from .placing import PlacedSource
from .track_tree import SEPARATOR, TrackTree


def name_tracks(tree: TrackTree, sources: Sequence[PlacedSource]) -> None:
    tracks = tree.tracks
    roots = [track for track in tracks if track.parent is None]
    _say_whose(roots)
    for track, marks in zip(tracks, tree.marks, strict=True):
        is_said_above = track.parent is not None and tree.marks[track.parent] == marks
        if len(marks) == 1 and not is_said_above and (mark := next(iter(marks))) and mark not in track.name:
            track.name = f"{track.name} ({mark})".lstrip()
    _make_distinct(tracks, sources)
    _order(tracks)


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


def _make_distinct(tracks: Sequence[MergedTrack], sources: Sequence[PlacedSource]) -> None:
    """A viewer blends siblings of one name, unless they are processes or threads."""
    tracks = [track for track in tracks if track.kind not in (TrackKind.PROCESS, TrackKind.THREAD)]
    origins = defaultdict(set)
    for track in tracks:
        origins[track.parent, track.name].add(track.sources[0])
    seen: Counter[str] = Counter()
    for track in tracks:
        if len(origins[track.parent, track.name]) > 1 and track.name:
            track.name_parts.append(sources[track.sources[0]].participant.label)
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
