"""Checks each device's times against the launches and waits of its own source, and mends them if need be."""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple, TypeAlias

import numpy as np
import pyarrow as pa
from attrs import evolve

from tracemerge.timeline import Device, Kind, Process
from tracemerge.timeline.arrays import Ints
from tracemerge.timeline.coded import Coded, groups
from tracemerge.timeline.model import events
from tracemerge.timeline.model.clocks import NANOSECONDS_PER_SECOND
from tracemerge.timeline.model.evidence import Keyed
from tracemerge.timeline.model.facts import Fact
from tracemerge.timeline.model.roles import WORK, has_role
from tracemerge.timeline.model.tracks import root_of
from tracemerge.timeline.store.recording import LINKS_AT_ONCE, Findings, Recording
from tracemerge.timeline.store.spill import Spill
from tracemerge.timeline.wording import format_duration

from ..curve import ZERO, Curve, Points, least_of_each
from .minimal_shift import keeping_lengths, lateness, minimal_shift

_KEPT_OF_A_BLOCK = 4096
_LATENESS_DOUBT = 20_000  # nanoseconds


class _Events(NamedTuple):
    kind: Ints
    clock: Ints
    track: Ints
    begin: Ints
    end: Ints


class _Timer(NamedTuple):
    """A device's times on one clock. Curves count nanoseconds from the tick `origin`."""

    device: Device
    clock: int
    origin: int
    tick: float
    """In nanoseconds."""

    def in_ticks(self, move: Curve) -> Curve:
        return Curve(move.x / self.tick, move.y / self.tick)


class _Slacks:
    """The track of some work, its time, and the ticks to its launch or its wait.

    Only a device that must be mended needs them all, so they wait on disk.
    """

    def __init__(self, recording: Recording) -> None:
        self._all = Spill(recording.new_file().name)
        self._tightest: list[Ints] = []

    def add(self, block: Ints) -> None:
        self._all.add(*block)
        self._tightest.append(block[1:, least_of_each(block[2].astype(float), _KEPT_OF_A_BLOCK)])

    def tightest(self, timer: _Timer) -> Points:
        return Points.of(*np.concatenate(self._tightest, axis=1) * timer.tick)

    def whole(self) -> Ints:
        return np.concatenate([np.empty((3, 0), np.int64), *map(np.stack, self._all.blocks())], axis=1)


_Moves: TypeAlias = dict[tuple[_Timer, int], Curve]
"""For each track of a device, in ticks from the timer's origin."""


def with_mended_device_times(recording: Recording) -> Recording:
    roots = Coded.from_list([root_of(track) for track in recording.tracks])
    if not recording.links.rows or not any(isinstance(root, Device) for root in roots.values):
        return recording
    slacks = defaultdict[_Timer, list[_Slacks]](lambda: [_Slacks(recording), _Slacks(recording)])
    for timer, *blocks in _slack_blocks(recording, roots):
        for side, block in zip(slacks[timer], blocks, strict=True):
            side.add(block)
    moves: _Moves = {}
    evidence_moves: _Moves = {}
    doubts: dict[Device, int] = {}
    notes = []
    for timer, (launches, waits) in slacks.items():
        title = " ".join(str(part) for part in (timer.device.kind, timer.device.index) if part is not None)
        tracks = np.flatnonzero(roots.among([timer.device])).tolist()
        lower = -launches.tightest(timer)
        shift = minimal_shift(lower, waits.tightest(timer))
        sizes = (shift or ZERO)(lower.x)
        if shift:
            largest = float(sizes[np.abs(sizes).argmax()])
            work = _work(recording, timer, tracks)
            moves |= _moves_of_tracks(timer, tracks, shift, work, launches.whole(), waits.whole())
            # The launches show only part of the error, and the rest may be as large.
            doubts[timer.device] = round(abs(largest))
            notes.append(
                f"the profiler placed work of {title} before its launch or after the wait for it, so that"
                f" device's times were moved {'later' if largest > 0 else 'earlier'} by up to"
                f" {format_duration(abs(largest))}; --no-infer leaves them as recorded"
            )
        if late := lateness(Points.of(lower.x, lower.y - sizes.clip(max=0))):
            for track in tracks:
                evidence_moves[timer, track] = moves.get((timer, track), ZERO) + -timer.in_ticks(late)
            doubts[timer.device] = doubts.get(timer.device, 0) + _LATENESS_DOUBT
            notes.append(
                f"work of {title} seems stamped up to {format_duration(late.y.max())} late, going by its"
                " launches; it is shown as recorded, and alignment allows for that"
            )
    if moves:
        recording = recording.corrected(lambda _, batch: _moved_events(moves, batch))
    if notes:
        recording = recording.with_keyed(_moved_keyed(moves | evidence_moves, k) for k in recording.keyed)
    return evolve(recording, device_doubts=doubts).with_findings(Findings(notes=notes))


def _slack_blocks(recording: Recording, roots: Coded[object]) -> Iterator[tuple[_Timer, Ints, Ints]]:
    """For each block of links and each device: the slack after the launches, and that before the waits."""
    on_device, waits = roots.where(lambda root: isinstance(root, Device)), _waits(recording)
    for causes, effects in recording.links.column_blocks(LINKS_AT_ONCE):
        both = _look_up(recording, np.concatenate([causes, effects]))
        launch, work = (_Events(*columns) for columns in np.split(np.array(both), 2, axis=1))
        is_launch = on_device[work.track] & ~on_device[launch.track] & (work.clock == launch.clock)
        launches = np.flatnonzero(is_launch & (work.kind == Kind.SLICE) & (launch.kind != Kind.VOID))
        for rows in groups(roots.indices[work.track[launches]], work.clock[launches]):
            rows = launches[rows[np.argsort(work.begin[launches[rows]], kind="stable")]]
            device = roots.values[roots.indices[work.track[rows[0]]]]
            assert isinstance(device, Device)
            use = recording.clocks[clock := int(work.clock[rows[0]])]
            if use.clock.bits or use.clock.order_only:
                continue
            own = np.flatnonzero(waits.clock == clock)
            following = np.searchsorted(waits.begin[own], launch.end[rows])
            awaited, wait = rows[following < len(own)], own[following[following < len(own)]]
            after_launch = work.begin[rows] - launch.begin[rows]
            before_wait = waits.end[wait] - work.end[awaited] + use.clock.resolution
            yield (
                _Timer(device, clock, use.first, float(NANOSECONDS_PER_SECOND / use.clock.hz)),
                np.stack([work.track[rows], work.begin[rows] - use.first, after_launch]),
                np.stack([work.track[awaited], work.end[awaited] - use.first, before_wait]),
            )


def _waits(recording: Recording) -> _Events:
    """In time order. There are none if several devices or processes leave open whose work was waited for."""
    used = recording.roots()
    is_clear = all(sum(isinstance(root, kind) for root in used) == 1 for kind in (Device, Process))
    ids, _ = recording.stated_facts(Fact.WAITS_FOR_DEVICE)
    if not (is_clear and len(ids)):
        return _Events(*np.empty((5, 0), np.int64))
    waits = _look_up(recording, ids)
    rows = np.flatnonzero(waits.kind == Kind.SLICE)
    return _Events(*np.array(waits)[:, rows[np.argsort(waits.begin[rows])]])


def _look_up(recording: Recording, ids: Ints) -> _Events:
    return _Events(*(column.astype(np.int64) for column in recording.plain(ids, _Events._fields)))


def _work(recording: Recording, timer: _Timer, tracks: list[int]) -> Ints:
    """The track, begin and end of the slices that keep the device busy. An annotation also covers gaps."""
    parts = [np.empty((3, 0), np.int64)]
    for _, batch in recording.batches():
        found = _Events(*(events.column(batch, name) for name in _Events._fields))
        is_own = (found.kind == Kind.SLICE) & (found.clock == timer.clock) & np.isin(found.track, tracks)
        is_own &= has_role(events.column(batch, "role"), WORK) | recording.stated_roles.isdisjoint(WORK)
        track, begin, end = found.track[is_own], found.begin[is_own], found.end[is_own]
        parts.append(np.stack([track, begin - timer.origin, end - timer.origin]))
    return np.concatenate(parts, axis=1)


def _moves_of_tracks(
    timer: _Timer, tracks: list[int], shift: Curve, work: Ints, launches: Ints, waits: Ints
) -> _Moves:
    """The whole device's gaps are used first, since that keeps the order between its streams too."""

    def fitted(move: Curve, chosen: list[int]) -> Curve:
        slices, after_launch, before_wait = (
            columns[1:, np.isin(columns[0], chosen)].astype(float) for columns in (work, launches, waits)
        )
        return keeping_lengths(move, slices[0], slices[1], -Points.of(*after_launch), Points.of(*before_wait))

    of_device = fitted(timer.in_ticks(shift), tracks)
    return {(timer, track): fitted(of_device, [track]) for track in tracks}


def _moved_events(moves: _Moves, batch: pa.RecordBatch) -> pa.RecordBatch:
    tracks, clock = events.column(batch, "track"), events.column(batch, "clock")
    begin, end = (_moved(moves, tracks, clock, events.column(batch, name)) for name in ("begin", "end"))
    return events.replace(batch, begin=begin, end=end)


def _moved_keyed(moves: _Moves, keyed: Keyed) -> Keyed:
    if keyed.tracks is None:
        return keyed
    begin, end = (_moved(moves, keyed.tracks, keyed.clock, ticks) for ticks in (keyed.begin, keyed.end))
    return evolve(keyed, begin=begin, end=end)


def _moved(moves: _Moves, tracks: Ints, clock: Ints | int, ticks: Ints) -> Ints:
    ticks = ticks.copy()
    for (timer, track), move in moves.items():
        rows = np.flatnonzero((tracks == track) & (clock == timer.clock))
        ticks[rows] += np.rint(move(ticks[rows] - timer.origin)).astype(np.int64)
    return ticks
