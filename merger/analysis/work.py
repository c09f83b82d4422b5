"""The slices that keep a device busy, or with which a host's thread takes part in a collective."""

from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from tracemerge.timeline import Coded, Kind, arrays
from tracemerge.timeline.arrays import Ints, Mask
from tracemerge.timeline.model import events
from tracemerge.timeline.model.facts import Fact
from tracemerge.timeline.model.roles import WORK, SliceRole, has_role
from tracemerge.timeline.model.tracks import Device, root_of
from tracemerge.timeline.model.work import Doing, WorkKind
from tracemerge.timeline.store.recorder import LOSS_CATEGORY

from ..relate.placing import Located, PlacedSource
from ..relate.stage import Layout


class WorkBatch(NamedTuple):
    """Some rows of one recorded batch. `owner` and `kind` have a value for each of `rows`."""

    source: int
    located: Located
    rows: Ints
    owner: Ints
    """The top-level track: a device or, for a collective on the host, a process."""
    kind: Coded[WorkKind]

    @property
    def doing(self) -> Ints:
        return np.array([kind.doing for kind in self.kind.values], np.int8)[self.kind.indices]

    def take(self, chosen: Mask) -> "WorkBatch":
        return self._replace(rows=self.rows[chosen], owner=self.owner[chosen], kind=self.kind.take(chosen))


def work_batches(layout: Layout, sources: Sequence[int] | None = None) -> Iterator[WorkBatch]:
    """All work that the selection keeps, in no order. Other sources must not share devices with these.

    Readers of kernels say which slices are work. On a device for which none does, every slice is.
    """
    roots, is_device = layout.roots, layout.is_device
    is_unstated = is_device.copy()
    chosen = {i: layout.sources[i] for i in (range(len(layout.sources)) if sources is None else sources)}
    for index, source in chosen.items():
        needed = {batch.position for batch in layout.filter.needed(source)}
        for batch in source.outlines if not source.recording.stated_roles.isdisjoint(WORK) else ():
            if batch.position not in needed:
                is_unstated[roots[batch.tracks]] = False
        for work in stated_work(index, source, roots, positions=needed):
            is_unstated[work.owner] = False
            is_kept = layout.filter.keeps(work.located, source.participant.label)[work.rows]
            is_kept &= is_device[work.owner] | (work.doing == Doing.COMMUNICATING)
            if is_kept.any():
                yield work.take(is_kept)
    for index, source in chosen.items():
        if (
            source.recording.stated_roles.isdisjoint(WORK)
            and is_unstated[roots[_device_tracks(source)]].any()
        ):
            yield from _all_slices(layout, index, roots, is_unstated)


def stated_work(
    index: int,
    source: PlacedSource,
    roots: Ints,
    only: Doing | None = None,
    positions: Collection[int] | None = None,
) -> Iterator[WorkBatch]:
    """What the reader of one source called work, in all batches or in those at the positions."""
    recording = source.recording
    ids, numbers = recording.stated_facts(Fact.OPERATION)
    kinds = [WorkKind(Doing.COMMUNICATING, name) for name in recording.operations]
    kinds += [WorkKind(Doing.COMPUTING), WorkKind(Doing.COPYING)]
    for position in range(len(recording.events)) if positions is None else sorted(positions):
        located = source.located(position)
        role = events.column(located.batch, "role")
        rows = np.flatnonzero(has_role(role, WORK[1:2] if only else WORK) & (located.kind == Kind.SLICE))
        codes = len(kinds) - 2 + (role[rows] == SliceRole.COPY)
        at, found = arrays.find(ids, located.first + rows)
        codes[found] = numbers[at[found]]
        yield WorkBatch(index, located, rows, roots[located.track[rows]], Coded(kinds, codes))


def _device_tracks(source: PlacedSource) -> Ints:
    tracks = source.recording.tracks
    shown = [(clock, track) for track, clock in source.recording.shown]
    return np.array([source.track_ids[at] for at in shown if isinstance(root_of(tracks[at[1]]), Device)], int)


def _all_slices(layout: Layout, index: int, roots: Ints, is_wanted: Mask) -> Iterator[WorkBatch]:
    source = layout.sources[index]
    is_order_only = np.array([use.clock.order_only for use in source.recording.clocks], bool)
    for batch in layout.filter.needed(source):
        located = source.located(batch.position)
        is_work = (located.kind == Kind.SLICE) & is_wanted[roots[located.track]]
        # A log without times has made-up durations.
        is_work &= ~is_order_only[events.column(located.batch, "clock")]
        is_work &= ~Coded.from_arrow(located.batch["category"]).among([LOSS_CATEGORY])
        rows = np.flatnonzero(is_work & layout.filter.keeps(located, source.participant.label))
        if len(rows):
            kinds = Coded([WorkKind(Doing.COMPUTING)], np.zeros(len(rows), np.int32))
            yield WorkBatch(index, located, rows, roots[located.track[rows]], kinds)
