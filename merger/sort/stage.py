"""The sort stage: gives an exporter its `Timeline`, with the selected events in time order."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cached_property, partial

import pyarrow as pa
from attrs import Factory, evolve, frozen

from tracemerge.clocksync.alignment import Alignment
from tracemerge.clocksync.participant import Participant
from tracemerge.timeline import Kind, Process
from tracemerge.timeline.arrays import INT64_MAX
from tracemerge.timeline.merged import (
    FirstScreen,
    MergedSource,
    MergedTrack,
    Timeline,
    TrackKind,
)
from tracemerge.timeline.model.origins import DeviceTime, Part
from tracemerge.timeline.store.recording import Findings

from ..analysis.activity import owners_tasks, saved_times
from ..analysis.causes.row import CriticalPath
from ..analysis.causes.stage import Replay
from ..analysis.overview import OverviewRows, start_view
from ..read.hosts import UNNAMED_HOST
from ..relate.intervals import NEVER, Intervals
from ..relate.stage import SavedTime
from ..relate.tracks import machine_hosts
from ..select.stage import Selected
from ..workers.pool import Workers
from .carried import carried_records
from .provenance import origin_of, written_tracks
from .sorter import ALL_TIME, Span
from .windows import Ordered


@frozen
class Streamed:
    """What only a pass over the events can tell. The mappings are by source."""

    kept: int = 0
    span: Span | None = None
    """From the first begin to the last end of those."""
    filtered: Mapping[int, int] = Factory(dict)
    reversed_arrows: Mapping[int, int] = Factory(dict)
    """Arrows whose effect had to be written before its cause, and which were left out."""
    carried: Mapping[int, Findings] = Factory(dict)


class Stream:
    """One pass over the events. Any number can be made from one selection."""

    def __init__(
        self,
        alignment: Alignment,
        selected: Selected,
        batches: Ordered,
        workers: Workers,
        using_replay: Callable[[Callable[[Replay], CriticalPath]], CriticalPath] | None,
    ) -> None:
        """Without `using_replay` there is no overview."""
        self._alignment, self._selected, self.batches = alignment, selected, batches
        self._related, self._workers, self._using_replay = selected.related, workers, using_replay
        sources, roots = self._related.sources, self._related.tracks.roots
        self._carrying = [s for s in sources if s.recording.carried.rows and selected.keeps_carried[s.index]]
        self._written_roots = {int(roots[track]) for _, track in batches.survey.used_tracks}
        self._carried: defaultdict[int, Findings] = defaultdict(Findings)

    def timeline(
        self, batches: Iterable[pa.RecordBatch], window: Span | None = None, part: Part | None = None
    ) -> Timeline:
        """What an exporter gets. `window` is the time that these batches stand for, if they are a part."""
        alignment, sources = self._alignment, [source.participant for source in self._related.sources]
        tracks = written_tracks(
            self._selected, self.batches.derived, self._device_times(window), self._filtered
        )
        hosts, carrying = self._hosts(tracks), [s for s in self._carrying if s.recording.carried_records]
        is_order_stated = any(isinstance(t, Process) and t.order for s in sources for t in s.recording.tracks)
        origins = {(t.host, t.rank) for t in self._related.tracks.all if t.kind is TrackKind.PROCESS}
        timeline = Timeline(
            clock=alignment.timeline.name,
            start=alignment.start,
            end=alignment.end,
            readings=alignment.readings(),
            hosts=hosts,
            sources=[
                MergedSource(s.label, s.host, s.recording.carried_format, _has_own_pids(s)) for s in sources
            ],
            tracks=tracks,
            batches=batches,
            jobs=self._workers.cores,
            spread_tracks={track for track, _ in self.batches.further_lanes},
            has_process_order=is_order_stated or len(origins) > 1,
            has_collectives=len(self._related.members.event) > 0,
            first_screen=partial(self._first_screen, window),
            part=part,
            carried_origin=origin_of(carrying, hosts[0], None) if carrying else None,
        )
        return evolve(timeline, carried=carried_records(timeline, self._selected, window, self._carried))

    def so_far(self) -> Streamed:
        ordered, selected, span = self.batches, self._selected, None
        if batches := ordered.survey.batches:
            first, last = (
                min(batch.first_begin for batch in batches),
                max(batch.last_end for batch in batches),
            )
            low, high = selected.window if selected.selection.clip else ALL_TIME
            span = min(max(first, low), high), min(max(last, low), high)
        return Streamed(
            ordered.count, span, self._filtered, ordered.reversed_arrows.copy(), dict(self._carried)
        )

    @cached_property
    def _filtered(self) -> dict[int, int]:
        kinds, written = (
            (source.recording.kinds for source in self._related.sources),
            self.batches.survey.written,
        )
        return {index: own.total() - own[Kind.VOID] - written[index] for index, own in enumerate(kinds)}

    def _hosts(self, tracks: Sequence[MergedTrack]) -> list[str]:
        """The timeline's comes first. One of which the selection left nothing is not named."""
        hosts = [
            host for source in self._related.sources for host in machine_hosts(source.participant).values()
        ]
        shown = {track.host for track in tracks if not track.is_left_out}
        shown |= {host for source in self._carrying for host in machine_hosts(source.participant).values()}
        first = self._alignment.timeline.host
        is_named = first in shown or self._selected.verdicts is None
        return list(dict.fromkeys([first if is_named else UNNAMED_HOST, *filter(shown.__contains__, hosts)]))

    def _first_screen(self, part: Span | None) -> FirstScreen:
        if not self._using_replay:
            return FirstScreen(None, start_view(self._selected, part, None))
        view = start_view(self._selected, part, self._overview.span, self._path.first_cause)
        return FirstScreen(self._path.added_to(self._overview.within(part), part), view)

    @cached_property
    def _path(self) -> CriticalPath:
        assert self._using_replay
        return self._using_replay(partial(CriticalPath, written=self._written_roots))

    @cached_property
    def _overview(self) -> OverviewRows:
        return OverviewRows(self._selected, self._written_roots, self._workers)

    def _device_times(self, part: Span | None) -> dict[int, DeviceTime]:
        """An output that has all of a device's work need not say which time it stands for."""
        if not (part or self._selected.verdicts or self._related.device_times):
            return {}
        within = Intervals.between(max(part[0], 0), min(part[1] + 1, INT64_MAX)) if part else ~NEVER
        return {device: times.within(within) for device, times in self._saved_times.items()}

    @cached_property
    def _saved_times(self) -> dict[int, SavedTime]:
        devices = (root for root in self._written_roots if self._related.tracks.on_device[root])
        work = partial(saved_times, self._workers.share(self._selected))
        found = self._workers.map(work, owners_tasks(self._selected, devices))
        return {device: times for own in found for device, times in own.items()}


def _has_own_pids(source: Participant) -> bool:
    is_earlier_output = source.earlier_placement is not None
    return not is_earlier_output or bool(source.recording.carried_records) or len(machine_hosts(source)) > 1
