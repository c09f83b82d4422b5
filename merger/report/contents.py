"""What each source has for a selection to choose from."""

from collections import Counter
from collections.abc import Iterable, Sequence

import numpy as np

from tracemerge.timeline import Kind, arrays
from tracemerge.timeline.merged import MergedTrack
from tracemerge.timeline.model import events
from tracemerge.timeline.store.recording import Recording

from ..relate.stage import Layout
from ..relate.step_marks import step_marks
from ..relate.steps import steps_of
from ..relate.track_names import natural_order
from .model import Report


def add_contents(report: Report, layout: Layout) -> None:
    tracks, roots = layout.tracks, layout.roots.tolist()
    marks = step_marks(tracks, layout.sources)
    for own, source, marked in zip(report.sources, layout.sources, marks, strict=True):
        numbers, steps = steps_of(source, marked)
        own.steps = sorted(zip(numbers.tolist(), steps.begin.tolist(), steps.stop.tolist(), strict=True))
        own.categories = dict(_categories(source.recording).most_common())
    below: list[dict[str, set[str]]] = [{} for _ in layout.sources]
    for track, root in zip(tracks, roots[: len(tracks)], strict=True):
        for index in track.sources:
            names = below[index].setdefault(_own_name(tracks[root]), set())
            if track.parent is not None:
                names.add(track.name)
    for own, groups in zip(report.sources, below, strict=True):
        own.tracks = {group: _in_order(groups[group]) for group in _in_order(groups)}


def _categories(recording: Recording) -> Counter[str]:
    counts: Counter[str] = Counter()
    for _, batch in recording.batches():
        is_event = (events.column(batch, "kind") != Kind.VOID) & ~events.is_no_reading(batch)
        codes = arrays.to_numpy(batch["category"].indices)[is_event]
        uses = np.bincount(codes).tolist()
        for text, count in zip(batch["category"].dictionary.to_pylist(), uses, strict=False):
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
