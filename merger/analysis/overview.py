"""The first screen of a timeline: what a device's own row shows while it is collapsed, and where to start.

A row reduces the device's exact activity to about what a screen can show. A span that is at least a *grain*
long stays as it is. Shorter ones are gathered, a grain at a time, into one slice that shows what the device
did most, and that knows how much of it was busy.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from functools import partial
from typing import NamedTuple, TypeAlias

import numpy as np
import pyarrow as pa

from tracemerge.clocksync.mapping import covering
from tracemerge.timeline import Coded, SliceRole, arrays
from tracemerge.timeline.arrays import INT64_MAX, INT64_MIN, Ints, Mask
from tracemerge.timeline.merged import Blame, MergedTrack, Overview, StartView, TrackKind
from tracemerge.timeline.model import arguments
from tracemerge.timeline.model.derived import COLLECTIVE
from tracemerge.timeline.model.roles import WORK
from tracemerge.timeline.store.batch_file import BatchFile, joined
from tracemerge.timeline.wording import format_duration

from ..relate.collectives import NOBODY
from ..relate.placing import PlacedSource
from ..relate.tracks import SEPARATOR
from ..select.stage import Selected, Verdict
from ..workers.pool import Shared, Workers
from .activity import Activity, Doing, busy_times, owners_tasks

Span: TypeAlias = tuple[int, int]

# A row has about two grains for each pixel of a screen, and fewer where there are many rows.
_MOST_GRAINS, _FEWEST_GRAINS, _GRAINS_IN_ALL = 4000, 500, 32_000
_DESCRIPTION = "The collectives that ran on this process's threads. tracemerge worked this row out."
_NAMES = {
    Doing.COMPUTE: "computing",
    Doing.WAITING: "waiting",
    Doing.COMMUNICATION: "communicating",
    Doing.COPY: "copying",
}
_SLIVER, _NEARLY_ALL = 0.2, 0.8  # of the timeline
_MARGINS_IN_VIEW = 20


class Coarse(NamedTuple):
    """Slices of one owner, in time order."""

    begin: Ints
    end: Ints
    doing: Ints
    member: Ints
    busy: Ints
    """Nanoseconds."""
    is_gathered: Mask

    @property
    def is_mostly_idle(self) -> Mask:
        return self.busy < (self.end - self.begin) // 2

    def take(self, rows: Ints | Mask) -> "Coarse":
        return Coarse._make(column[rows] for column in self)


def _gathered(spans: Activity, origin: int, grain: int) -> Coarse:
    """`spans` is a block of `busy_times`."""
    length = spans.end - spans.begin
    is_long = length >= grain
    is_first = arrays.run_starts((spans.begin - origin) // grain) | is_long | np.roll(is_long, 1)
    firsts, group = np.flatnonzero(is_first), np.cumsum(is_first) - 1
    totals = np.bincount(group * len(Doing) + spans.doing, length, len(firsts) * len(Doing))
    doing = totals.reshape(-1, len(Doing)).argmax(axis=1)
    # The longest span of the chosen kind says which collective a wait is for.
    weight = np.where(spans.doing == doing[group], length, 0)
    longest = np.flatnonzero(weight == np.maximum.reduceat(weight, firsts)[group])
    longest = longest[arrays.run_starts(group[longest])]
    end, busy = np.maximum.reduceat(spans.end, firsts), np.add.reduceat(length, firsts)
    return Coarse(spans.begin[firsts], end, doing, spans.member[longest], busy, ~is_long[firsts])


def _fused(slices: Coarse, grain: int) -> Coarse:
    """Neighbours that look alike become one, unless a gap between them would show."""
    is_first = arrays.run_starts(slices.doing, slices.member, slices.is_mostly_idle)
    gap = slices.begin[1:] - slices.end[:-1]
    both_gathered = slices.is_gathered[1:] & slices.is_gathered[:-1]
    is_first[1:] |= gap >= np.where(both_gathered, grain, 1)
    firsts = np.flatnonzero(is_first)
    end, busy = np.maximum.reduceat(slices.end, firsts), np.add.reduceat(slices.busy, firsts)
    return slices.take(firsts)._replace(end=end, busy=busy)


class _Row(NamedTuple):
    slices: Coarse
    waited: int


class OverviewRows:
    def __init__(self, selected: Selected, written: set[int], workers: Workers) -> None:
        """`written` are the top-level tracks of which the selection kept something."""
        self._selected, self._tracks = selected, selected.related.tracks.all
        self._members = selected.related.members
        owners = _owners(selected)
        work = partial(_coarse_rows, workers.share(selected), owners)
        tasks = owners_tasks(selected, owners & written)
        rows = {owner: row for found in workers.map(work, tasks) for owner, row in found.items()}
        self._rows = {owner: rows[owner] for owner in sorted(rows) if owner in written}

    @property
    def span(self) -> Span | None:
        """From the first work to the last."""
        rows = [row.slices for row in self._rows.values()]
        return (min(int(r.begin[0]) for r in rows), max(int(r.end[-1]) for r in rows)) if rows else None

    def within(self, window: Span | None) -> Overview | None:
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
        ranks = np.append(self._members.last_rank, NOBODY)[slices.member]
        looks = Coded.from_columns(slices.doing, ranks, slices.is_mostly_idle.astype(np.int8))
        return looks.map(lambda look: _name(*look))

    def _overview(
        self, tracks: list[MergedTrack], parts: list[tuple[int, Coarse, Coded[str]]], first: int, last: int
    ) -> Overview:
        track = np.concatenate([np.full(len(own.begin), index) for index, own, _ in parts])
        slices = _chained(own for _, own, _ in parts)
        names = [arrays.coded(names.indices, arrays.strings(names.values)) for _, _, names in parts]
        percent = np.rint(100 * (slices.busy / (slices.end - slices.begin))).astype(np.int64)
        collective = np.append(self._members.collective, NOBODY)[slices.member]
        args = {
            COLLECTIVE: arguments.only(collective, collective != NOBODY),
            "busy_percent": arguments.only(percent, slices.is_gathered & (percent < 100)),
        }
        begin, end = np.maximum(slices.begin, first), np.minimum(slices.end, last)
        columns = {
            "track": arrays.to_arrow(track),
            "begin": arrays.to_arrow(begin),
            "end": arrays.to_arrow(end),
            "name": arrays.join_coded(names),
            "args": arguments.from_columns(args, len(track)),
        }
        return Overview(tracks, pa.record_batch(columns), self._blame(collective, begin, last))

    def _blame(self, collective: Ints, begin: Ints, last: int) -> Blame:
        late = self._members.take(self._members.caused != NOBODY)
        late = late.take(self._selected.verdict_of_ids(late.source, late.event) == Verdict.KEPT)
        at, is_blamed = arrays.find(late.collective, collective)
        rows = np.flatnonzero(is_blamed)
        rows = rows[(late.begin[at[rows]] > begin[rows]) & (late.begin[at[rows]] <= last)]
        return Blame(rows, collective[rows], late.owner[at[rows]], late.begin[at[rows]])


def _owners(selected: Selected) -> set[int]:
    """Every device, and each process whose threads are members of a collective."""
    related = selected.related
    devices = {index for index, track in enumerate(related.tracks.all) if track.kind is TrackKind.DEVICE}
    # A source may have drawn on a device's own row, and then it stays the source's.
    taken = {track for source in related.sources for track in source.shown_tracks.tolist()}
    return (devices | set(np.unique(related.members.owner).tolist())) - (devices & taken)


def _coarse_rows(shared: Shared[Selected], owners: set[int], sources: list[int]) -> dict[int, _Row]:
    selected = shared.get()
    # The grain depends on how long a device's work went on, which is known only at its end.
    exact, first, last = BatchFile.unique(selected.related.scratch), dict[int, int](), dict[int, int]()
    for block in busy_times(selected, sources):
        if (owner := int(block.owner[0])) in owners:
            exact.append_columns(block)
            first.setdefault(owner, int(block.begin[0]))
            last[owner] = int(block.end[-1])
    grains = min(max(_GRAINS_IN_ALL // len(owners), _FEWEST_GRAINS), _MOST_GRAINS)
    grain = {owner: max((last[owner] - first[owner]) // grains, 1) for owner in first}
    parts: defaultdict[int, list[Coarse]] = defaultdict(list)
    waited: Counter[int] = Counter()
    for block in map(Activity._make, exact.column_blocks()):
        owner = int(block.owner[0])
        parts[owner].append(_gathered(block, first[owner], grain[owner]))
        waited[owner] += int((block.end - block.begin)[block.doing == Doing.WAITING].sum())
    exact.delete()
    return {owner: _Row(_fused(_chained(parts[owner]), grain[owner]), waited[owner]) for owner in parts}


def _chained(parts: Iterable[Coarse]) -> Coarse:
    return Coarse._make(joined(list(parts)))


def _host_tracks(process: MergedTrack, index: int) -> Sequence[MergedTrack]:
    name = f"Network{SEPARATOR}{process.name} {process.number or ''}".rstrip()
    group = MergedTrack(TrackKind.GROUP, None, name, process.host, process.rank, description=_DESCRIPTION)
    return group, MergedTrack(TrackKind.TRACK, index, "Total", process.host, process.rank)


def _covering(slices: Coarse) -> Coarse:
    one = slices.take(np.zeros(1, np.int64))
    return one._replace(end=slices.end[-1:], member=np.array([NOBODY]), is_gathered=np.zeros(1, bool))


def _name(doing: Doing, late_rank: int, is_mostly_idle: int) -> str:
    """The UI colours a slice by its name without the digits, so all waits for a rank look alike."""
    name = _NAMES[doing] if late_rank == NOBODY else f"waiting for rank {late_rank}"
    return f"mostly idle, else {name}" if is_mostly_idle else name


def start_view(
    selected: Selected, part: Span | None, work: Span | None, cause: Span | None = None
) -> StartView | None:
    """On a source that asks for it, or else on the `cause`, a sliver of `work` or the profiled part."""
    timeline = selected.related.span
    starts, ends = zip(timeline, selected.window, part or timeline, strict=True)
    start, end = max(starts), min(ends)
    # Slices that reach into a window are kept whole, and may stretch the trace as far as before.
    shown = end - start if part or selected.selection.clip else timeline[1] - timeline[0]
    asked = filter(None, (_asked_by(source, selected) for source in selected.related.sources))
    views = [view for view in asked if view.window[0] < end and view.window[1] > start]
    profiled = _profiled(selected) or (start, end)
    if views:
        view = min(views, key=lambda view: view.window)
    elif cause and cause[0] < end and cause[1] > start:
        view = StartView(cause)
    elif work and work[1] - work[0] < _SLIVER * min(shown, profiled[1] - profiled[0]):
        view = StartView(work)
    elif profiled[1] - profiled[0] < _NEARLY_ALL * shown:
        view = StartView(profiled)
    else:
        return None
    first, last = view.window
    # The UI ignores a view that reaches beyond the trace, and a selection may end the trace right here.
    margin = (last - first) // _MARGINS_IN_VIEW if part is None and selected.verdicts is None else 0
    first, last = max(first - margin, start), min(last + margin, end)
    return StartView((first, last), view.expanded) if first < last else None


def _profiled(selected: Selected) -> Span | None:
    """The time of the sources that saw operators or work. A program's log begins long before its profile."""
    roles = (*WORK, SliceRole.OPERATOR)
    return covering(
        s.span for s in selected.related.sources if not s.recording.stated_roles.isdisjoint(roles)
    )


def _asked_by(source: PlacedSource, selected: Selected) -> StartView | None:
    if source.recording.focus is None or source.span is None:
        return None
    focus, tracks = source.take(np.array([source.recording.focus])), selected.related.tracks.all
    if not selected.keeps(focus)[0]:
        return None
    names, track = [], tracks[focus.track[0]]
    while track.parent is not None:
        track = tracks[track.parent]
        names.append(track.name)
    return StartView(source.span, names[::-1])
