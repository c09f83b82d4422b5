"""The ordering stage: streams the events of a layout in time order, as an exporter takes them."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from functools import cached_property, partial

import pyarrow as pa
from attrs import Factory, frozen

from tracemerge.clocksync.alignment import Alignment
from tracemerge.clocksync.participant import Participant
from tracemerge.timeline import Process, Timeline
from tracemerge.timeline.merged import MergedSource, MergedTrack, TrackKind
from tracemerge.timeline.model.origins import Part
from tracemerge.timeline.store.builder import FindingsLog
from tracemerge.timeline.store.recording import Findings

from ..analysis.first_screen import FirstScreens
from ..read.hosts import UNNAMED_HOST
from ..read.stage import Read
from ..relate.placing import PlacedSource
from ..relate.stage import Layout
from ..relate.track_tree import machine_hosts
from ..relate.written_tracks import origin_of, written_tracks
from .carrying import carried_records
from .windows import Ordered


@frozen
class Streamed:
    """What only a pass over the events can tell. The mappings are by source."""

    kept: int = 0
    span: tuple[int, int] | None = None
    """From the first begin to the last end of those."""
    filtered: Mapping[int, int] = Factory(dict)
    reversed_arrows: Mapping[int, int] = Factory(dict)
    """Arrows whose effect had to be written before its cause, and which were left out."""
    carried: Mapping[int, Findings] = Factory(dict)


class Stream:
    """One pass over the events. Any number can be made from one layout."""

    def __init__(
        self,
        read: Read,
        alignment: Alignment,
        layout: Layout,
        screens: FirstScreens,
        batches: Ordered,
        jobs: int,
    ) -> None:
        self._read, self._alignment, self._layout, self._jobs = read, alignment, layout, jobs
        self._screens, self.batches = screens, batches
        self._carried: defaultdict[int, FindingsLog] = defaultdict(FindingsLog)

    def so_far(self) -> Streamed:
        ordered = self.batches
        filtered, reversed_arrows = ordered.survey.filtered, ordered.reversed_arrows.copy()
        carried = {index: log.finish() for index, log in self._carried.items()}
        return Streamed(ordered.count, self._span(), filtered, reversed_arrows, carried)

    def _span(self) -> tuple[int, int] | None:
        batches, chosen = self.batches.survey.batches, self._layout.filter
        if not batches:
            return None
        first, last = min(batch.first_begin for batch in batches), max(batch.last_end for batch in batches)
        if chosen.selection.clip:
            first, last = (min(max(time, chosen.window[0]), chosen.window[1]) for time in (first, last))
        return first, last

    @cached_property
    def _tracks(self) -> list[MergedTrack]:
        return written_tracks(self._layout, self.batches.survey.used_tracks)

    @cached_property
    def _carrying(self) -> list[PlacedSource]:
        """The sources whose carried records are written."""
        chosen = self._layout.filter
        return [s for s in self._layout.sources if s.recording.carried.rows and chosen.keeps_carried(s)]

    @cached_property
    def _hosts(self) -> list[str]:
        """The timeline's comes first. One of which the selection left nothing is not named."""
        hosts = [host for source in self._read.sources for host in machine_hosts(source).values()]
        shown = {track.host for track in self._tracks if not track.is_left_out}
        shown |= {host for source in self._carrying for host in machine_hosts(source.participant).values()}
        first = self._alignment.timeline.host
        is_named = first in shown or not self._layout.filter.tests
        return list(dict.fromkeys([first if is_named else UNNAMED_HOST, *filter(shown.__contains__, hosts)]))

    def timeline(
        self,
        batches: Iterable[pa.RecordBatch],
        window: tuple[int, int] | None = None,
        part: Part | None = None,
    ) -> Timeline:
        """What an exporter gets. `window` is the time that these batches stand for, if they are a part."""
        alignment, sources = self._alignment, self._read.sources
        carrying = [source for source in self._carrying if source.recording.carried_records]
        is_order_stated = any(isinstance(t, Process) and t.order for s in sources for t in s.recording.tracks)
        origins = {(t.host, t.rank) for t in self._layout.tracks if t.kind is TrackKind.PROCESS}
        timeline = Timeline(
            clock=alignment.timeline.name,
            start=alignment.start,
            end=alignment.end,
            readings=alignment.readings(),
            hosts=self._hosts,
            sources=[
                MergedSource(s.label, s.host, s.recording.carried_format, _has_own_pids(s)) for s in sources
            ],
            tracks=self._tracks,
            batches=batches,
            jobs=self._jobs,
            spread_tracks={track for track, _ in self.batches.further_lanes},
            has_process_order=is_order_stated or len(origins) > 1,
            has_collectives=self._screens.has_collectives,
            first_screen=partial(self._screens.of, (alignment.start, alignment.end), window),
            part=part,
            carried_origin=origin_of(carrying, self._hosts[0], None) if carrying else None,
        )
        return carried_records(timeline, self._read.claims, self._layout, window, self._carried)


def _has_own_pids(source: Participant) -> bool:
    is_earlier_output = source.earlier_placement is not None
    return not is_earlier_output or bool(source.recording.carried_records) or len(machine_hosts(source)) > 1
