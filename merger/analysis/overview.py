"""The slices that a device's own row shows while it is collapsed."""

import tempfile
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from tracemerge.timeline import Coded, arrays
from tracemerge.timeline.arrays import INT64_MAX, INT64_MIN, Ints
from tracemerge.timeline.merged import Blame, MergedTrack, Overview, TrackKind
from tracemerge.timeline.model import arguments
from tracemerge.timeline.model.derived import COLLECTIVE
from tracemerge.timeline.model.work import Doing
from tracemerge.timeline.store.batch_file import BatchFile
from tracemerge.timeline.wording import format_duration

from ..relate.sharing import UNWANTED, independent_sources
from ..relate.stage import Layout
from ..relate.track_tree import SEPARATOR
from ..workers.pool import Shared, Workers
from .activity import Spans, device_activity
from .coarsening import Coarse, gathered, joined
from .collectives import NOBODY, Collectives

# A row has about two grains for each pixel of a screen, and fewer where there are many rows.
_MOST_GRAINS, _FEWEST_GRAINS, _GRAINS_IN_ALL = 4000, 500, 32_000
_DESCRIPTION = "The collectives that ran on this process's threads. tracemerge worked this row out."


class _Row(NamedTuple):
    slices: Coarse
    waited: int


class OverviewRows:
    def __init__(self, layout: Layout, collectives: Collectives, workers: Workers) -> None:
        self._tracks, self._collectives = layout.tracks, collectives
        self._rows = _all_rows(layout, collectives, workers)

    @property
    def span(self) -> tuple[int, int] | None:
        """From the first work to the last."""
        rows = [row.slices for row in self._rows.values()]
        return (min(int(r.begin[0]) for r in rows), max(int(r.end[-1]) for r in rows)) if rows else None

    def within(self, window: tuple[int, int] | None) -> Overview | None:
        first, last = window or (INT64_MIN, INT64_MAX)
        tracks: list[MergedTrack] = []
        parts: list[tuple[int, Coarse, Coded[str]]] = []
        for owner, (whole, waited) in self._rows.items():
            whole = whole.take((whole.end > first) & (whole.begin < last))
            if not len(whole.begin):
                continue
            if self._tracks[owner].kind is TrackKind.DEVICE:
                parts.append((owner, whole, self._names(whole)))
                continue
            # The UI keeps a process's own row to itself, and shows a top-level track only if it has a child.
            group = len(self._tracks) + len(tracks)
            tracks += _host_tracks(self._tracks[owner], group)
            total = Coded.from_list([f"waited for {format_duration(waited)} in all"])
            parts += [(group, whole, self._names(whole)), (group + 1, _covering(whole), total)]
        return self._overview(tracks, parts, first, last) if parts else None

    def _names(self, slices: Coarse) -> Coded[str]:
        ranks = np.append(self._collectives.last_rank, NOBODY)[slices.collective]
        looks = Coded.from_columns(slices.doing, ranks, slices.is_mostly_idle.astype(np.int8))
        return looks.map(lambda look: _name(*look))

    def _overview(
        self, tracks: list[MergedTrack], parts: list[tuple[int, Coarse, Coded[str]]], first: int, last: int
    ) -> Overview:
        track = np.concatenate([np.full(len(own.begin), index) for index, own, _ in parts])
        slices = _chained(own for _, own, _ in parts)
        names = [arrays.coded(names.indices, arrays.strings(names.values)) for _, _, names in parts]
        percent = np.rint(100 * (slices.busy / (slices.end - slices.begin))).astype(np.int64)
        args = {
            COLLECTIVE: _only(slices.collective, slices.collective != NOBODY),
            "busy_percent": _only(percent, slices.is_gathered & (percent < 100)),
        }
        begin, end = np.maximum(slices.begin, first), np.minimum(slices.end, last)
        columns = {
            "track": arrays.to_arrow(track),
            "begin": arrays.to_arrow(begin),
            "end": arrays.to_arrow(end),
            "name": arrays.join_coded(names),
            "args": arguments.from_columns(args, len(track)),
        }
        return Overview(tracks, pa.record_batch(columns), self._blame(slices.collective, begin, last))

    def _blame(self, collective: Ints, begin: Ints, last: int) -> Blame:
        members = self._collectives.members
        late = np.append(self._collectives.last, NOBODY)[collective]
        rows = np.flatnonzero(late != NOBODY)
        arrival = members.begin[late[rows]]
        rows = rows[members.is_selected[late[rows]] & (arrival > begin[rows]) & (arrival <= last)]
        return Blame(rows, collective[rows], members.owner[late[rows]], members.begin[late[rows]])


def _all_rows(layout: Layout, collectives: Collectives, workers: Workers) -> dict[int, _Row]:
    owners = _owners(layout, collectives)
    is_owner = np.isin(layout.roots, list(owners))
    tasks = independent_sources(layout, np.where(is_owner, layout.roots, UNWANTED))
    work = partial(_coarse_rows, workers.share(layout), workers.share(collectives), owners, workers.scratch)
    rows = {owner: row for found in workers.map(work, tasks) for owner, row in found.items()}
    return {owner: rows[owner] for owner in sorted(rows)}


def _coarse_rows(
    layout: Shared[Layout],
    collectives: Shared[Collectives],
    owners: set[int],
    scratch: Path,
    sources: list[int],
) -> dict[int, _Row]:
    with tempfile.TemporaryDirectory(dir=scratch) as folder:
        # The grain depends on how long a device's work went on, which is known only at its end.
        exact, first, last = BatchFile(Path(folder, "activity")), dict[int, int](), dict[int, int]()
        for spans in device_activity(layout.get(), collectives.get(), scratch, sources):
            if (owner := int(spans.owner[0])) in owners:
                exact.append_columns(spans)
                first.setdefault(owner, int(spans.begin[0]))
                last[owner] = int(spans.end[-1])
        grains = min(max(_GRAINS_IN_ALL // len(owners), _FEWEST_GRAINS), _MOST_GRAINS)
        grain = {owner: max((last[owner] - first[owner]) // grains, 1) for owner in first}
        parts: defaultdict[int, list[Coarse]] = defaultdict(list)
        waited: Counter[int] = Counter()
        for spans in (Spans(*exact.read_columns(index)) for index in range(len(exact))):
            owner = int(spans.owner[0])
            parts[owner].append(gathered(spans, first[owner], grain[owner]))
            waited[owner] += int((spans.end - spans.begin)[spans.doing == Doing.WAITING].sum())
    return {owner: _Row(joined(_chained(parts[owner]), grain[owner]), waited[owner]) for owner in parts}


def _chained(parts: Iterable[Coarse]) -> Coarse:
    return Coarse._make(map(np.concatenate, zip(*parts, strict=True)))


def _owners(layout: Layout, collectives: Collectives) -> set[int]:
    """Every device, and each process whose threads are members of a collective."""
    devices = {index for index, track in enumerate(layout.tracks) if track.kind is TrackKind.DEVICE}
    # A source may have drawn on a device's own row, and then it stays the source's.
    taken = {track for source in layout.sources for track in source.shown_tracks.tolist()}
    return (devices | set(np.unique(collectives.members.owner).tolist())) - (devices & taken)


def _host_tracks(process: MergedTrack, index: int) -> Sequence[MergedTrack]:
    name = f"Collectives{SEPARATOR}{process.name} {process.number or ''}".rstrip()
    group = MergedTrack(TrackKind.GROUP, None, name, process.host, process.rank, description=_DESCRIPTION)
    return group, MergedTrack(TrackKind.TRACK, index, "Total", process.host, process.rank)


def _covering(slices: Coarse) -> Coarse:
    one = slices.take(np.zeros(1, np.int64))
    return one._replace(end=slices.end[-1:], collective=np.array([NOBODY]), is_gathered=np.zeros(1, bool))


def _name(doing: int, late_rank: int, is_mostly_idle: int) -> str:
    """The UI colours a slice by its name without the digits, so all waits for a rank look alike."""
    name = Doing(doing).name.lower() if late_rank == NOBODY else f"waiting for rank {late_rank}"
    return f"mostly idle, else {name}" if is_mostly_idle else name


def _only(values: Ints, is_stated: arrays.Mask) -> Coded[int]:
    coded = Coded.from_integers(values)
    return Coded(coded.values, np.where(is_stated, coded.indices, -1))
