"""What each source has for a selection to choose from."""

from collections import Counter
from collections.abc import Iterable, Sequence

import numpy as np

from tracemerge.timeline.merged import MergedTrack
from tracemerge.timeline.model import events

from ..relate.placing import PlacedSource
from ..relate.stage import Related
from ..relate.tracks import natural_order
from .model import Report


def add_contents(report: Report, related: Related) -> None:
    tracks, roots = related.tracks.all, related.tracks.roots.tolist()
    for own, source in zip(report.sources, related.sources, strict=True):
        steps = related.steps.take(related.steps.source == source.index)
        own.steps = sorted(zip(steps.number.tolist(), steps.begin.tolist(), steps.end.tolist(), strict=True))
        own.categories = dict(_categories(source).most_common())
    below: list[dict[str, set[str]]] = [{} for _ in related.sources]
    for track, root in zip(tracks, roots[: len(tracks)], strict=True):
        for index in track.sources:
            names = below[index].setdefault(_own_name(tracks[root]), set())
            if track.parent is not None:
                names.add(track.name)
    for own, groups in zip(report.sources, below, strict=True):
        own.tracks = {group: _in_order(groups[group]) for group in _in_order(groups)}


def _categories(source: PlacedSource) -> Counter[str]:
    counts: Counter[str] = Counter()
    for own in source.batches():
        categories = own.texts("category", own.exists & ~events.is_no_reading(own.batch))
        for text, count in zip(categories.values, np.bincount(categories.indices).tolist(), strict=False):
            if text and count:
                counts[text] += count
    return counts


def _own_name(root: MergedTrack) -> str:
    """The part of a group's name that selects it, whichever rank or host it is of."""
    whose = [root.host, *_rank_names(root.rank, root.name_parts)]
    return next((part for part in root.name_parts if part not in whose), root.name)


def _rank_names(rank: int | None, parts: Sequence[str]) -> list[str]:
    """A rank's number may be padded with zeros."""
    return [part for part in parts if natural_order(part) == natural_order(f"rank {rank}")]


def _in_order(names: Iterable[str]) -> list[str]:
    return sorted(filter(None, names), key=lambda name: (natural_order(name), name))
