"""The tracks as an exporter gets them: each says where it came from, and no left-out one keeps its name."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

from attrs import evolve

from tracemerge.clocksync.mapping import Placement
from tracemerge.timeline.merged import MergedTrack
from tracemerge.timeline.model.origins import Origin
from tracemerge.timeline.wording import describe_move, format_duration

from .placing import PlacedSource
from .stage import Layout

_MOST_SOURCES_NAMED = 6


def written_tracks(layout: Layout, used: Iterable[tuple[int, int]]) -> list[MergedTrack]:
    """`used` has each source with each track on which it has selected events. Tracks keep their positions."""
    own, below = defaultdict(list), defaultdict[int, dict[int, None]](dict)
    for source, index in sorted(used):
        own[index].append(layout.sources[source])
        above: int | None = index
        while above is not None and source not in below[above]:
            below[above][source] = None
            above = layout.tracks[above].parent
    parents = {layout.tracks[index].parent for index in below}
    tracks = []
    for index, track in enumerate(layout.tracks):
        if index not in below:
            tracks.append(MergedTrack(track.kind, track.parent, "", "", order=track.order, is_left_out=True))
            continue
        sources, lines = list(below[index]), [track.description]
        if track.parent is None or index not in parents:
            lines += [_placement(layout.sources[source]) for source in sources[:_MOST_SOURCES_NAMED]]
        description = "\n".join(dict.fromkeys("\n".join(filter(None, lines)).split("\n")))
        origin = origin_of(own[index], track.host, track.rank) if index in own else None
        tracks.append(evolve(track, sources=sources, description=description, origin=origin))
    return tracks


def origin_of(sources: Sequence[PlacedSource], host: str, rank: int | None) -> Origin:
    labels = [source.participant.label for source in sources]
    errors = [source.error.largest for source in sources if source.error]
    lost = [source.recording.findings.lost for source in sources]
    return Origin(
        label=" + ".join(labels[:_MOST_SOURCES_NAMED]) + (" + more" if labels[_MOST_SOURCES_NAMED:] else ""),
        host=host,
        rank=rank,
        placement=Placement.worst(*(source.placement for source in sources)).value,
        error_ns=max(errors) if len(errors) == len(sources) else None,
        is_damaged=any(source.recording.findings.damaged for source in sources),
        # A number would be counted again for each source that shares a track.
        lost=lost[0] if len(lost) == 1 else None if any(count != 0 for count in lost) else 0,
    )


def _placement(source: PlacedSource) -> str:
    largest = source.error.largest if source.error else 0
    error = f", within {format_duration(largest)}" if largest else ""
    moved = f" It was {describe_move(source.moved)}." if source.moved else ""
    return f"From {source.participant.label}, placement: {source.placement}{error}.{moved}"
