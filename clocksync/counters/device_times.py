"""Checks each device's times against the launches and waits of its own source, and mends them if need be."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from attrs import evolve

from tracemerge.timeline import Device, Kind, Process
from tracemerge.timeline.arrays import Ints
from tracemerge.timeline.coded import Coded, groups
from tracemerge.timeline.model import events
from tracemerge.timeline.model.clocks import NANOSECONDS_PER_SECOND
from tracemerge.timeline.model.facts import Fact
from tracemerge.timeline.model.roles import WORK, has_role
from tracemerge.timeline.model.tracks import root_of
from tracemerge.timeline.store.recording import LINKS_AT_ONCE, Recording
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


_Moves: TypeAlias = dict[tuple[_Timer, int], Curve]
"""For each track of a device, in ticks from the timer's origin."""


def mend_device_times(recording: Recording) -> None:
    roots = Coded.from_list([root_of(track) for track in recording.tracks])
    if not recording.links.rows or not any(isinstance(root, Device) for root in roots.values):
        return
    moves: _Moves = {}
    evidence_moves: _Moves = {}
    for timer, (needs, rooms) in _limits(recording, roots).items():
        title = " ".join(str(part) for part in (timer.device.kind, timer.device.index) if part is not None)
        tracks = np.flatnonzero(roots.among([timer.device])).tolist()
        smooth = ZERO
        if shift := minimal_shift(needs, rooms):
            smooth = shift
            sizes = smooth(needs.x)
            largest = float(sizes[np.abs(sizes).argmax()])
            moves |= _moves_of_tracks(recording, roots, timer, tracks, _in_ticks(smooth, timer))
            # The launches show only part of the error, and the rest may be as large.
            recording.device_doubts[timer.device] = round(abs(largest))
            recording.findings.notes.append(
                f"the profiler placed work of {title} before its launch or after the wait for it, so that"
                f" device's times were moved {'later' if largest > 0 else 'earlier'} by up to"
                f" {format_duration(abs(largest))}; --no-infer leaves them as recorded"
            )
        if late := lateness(Points.of(needs.x, needs.y - smooth(needs.x).clip(max=0))):
            for track in tracks:
                evidence_moves[timer, track] = moves.get((timer, track), ZERO) + -_in_ticks(late, timer)
            recording.device_doubts[timer.device] = (
                recording.device_doubts.get(timer.device, 0) + _LATENESS_DOUBT
            )
            recording.findings.notes.append(
                f"work of {title} seems stamped up to {format_duration(late.y.max())} late, going by its"
                " launches; it is shown as recorded, and alignment allows for that"
            )
    if moves:
        old = recording.start_over()
        for batch in old:
            clock, on_track, *times = (events.column(batch, name) for name in _Events._fields[1:])
            begin, end = (_moved(moves, on_track, clock, ticks) for ticks in times)
            recording.add(events.replace(batch, begin=begin, end=end))
        old.delete()
    if moves or evidence_moves:
        _move_keyed(recording, moves | evidence_moves)


def _in_ticks(move: Curve, timer: _Timer) -> Curve:
    return Curve(move.x / timer.tick, move.y / timer.tick)


def _moves_of_tracks(
    recording: Recording, roots: Coded[object], timer: _Timer, tracks: list[int], smooth: Curve
) -> _Moves:
    """The whole device's gaps are used first, since that keeps the order between its streams too."""
    slacks: list[list[Ints]] = [[], []]
    for other, side, columns in _slacks(recording, roots):
        slacks[side] += [columns] if other == timer else []
    launches, waits = (np.concatenate(parts, axis=1) for parts in slacks)
    work = _work(recording, timer, tracks)

    def fitted(move: Curve, chosen: list[int]) -> Curve:
        slices, delays, rooms = (
            columns[1:, np.isin(columns[0], chosen)].astype(float) for columns in (work, launches, waits)
        )
        return keeping_lengths(move, slices[0], slices[1], -Points.of(*delays), Points.of(*rooms))

    of_device = fitted(smooth, tracks)
    return {(timer, track): fitted(of_device, [track]) for track in tracks}


def _work(recording: Recording, timer: _Timer, tracks: list[int]) -> Ints:
    """The track, begin and end of the slices that keep the device busy. An annotation also covers gaps."""
    parts = [np.empty((3, 0), np.int64)]
    for _, batch in recording.batches():
        found = _Events(*(events.column(batch, name) for name in _Events._fields))
        is_own = (found.kind == Kind.SLICE) & (found.clock == timer.clock) & np.isin(found.track, tracks)
        is_own &= has_role(events.column(batch, "role"), WORK) | recording.stated_roles.isdisjoint(WORK)
        parts.append(np.stack([found.track, found.begin - timer.origin, found.end - timer.origin])[:, is_own])
    return np.concatenate(parts, axis=1)


def _limits(recording: Recording, roots: Coded[object]) -> dict[_Timer, tuple[Points, Points]]:
    """For each device: how much later its work must be by its launches, and may be by the waits."""
    found: defaultdict[_Timer, list[list[Any]]] = defaultdict(lambda: [[], []])
    for timer, side, columns in _slacks(recording, roots):
        tightest = least_of_each(columns[2].astype(float), _KEPT_OF_A_BLOCK)
        found[timer][side].append(columns[1:, tightest] * timer.tick)
    points = {t: [Points.of(*np.concatenate(parts, axis=1)) for parts in sides] for t, sides in found.items()}
    return {timer: (-delays, rooms) for timer, (delays, rooms) in points.items()}


def _slacks(recording: Recording, roots: Coded[object]) -> Iterator[tuple[_Timer, int, Ints]]:
    """Blocks of tracks, times and slack: on side 0 from a launch to its work, on side 1 on to the wait."""
    on_device, waits = roots.where(lambda root: isinstance(root, Device)), _waits(recording, roots)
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
            timer = _Timer(device, clock, use.first, float(NANOSECONDS_PER_SECOND / use.clock.hz))
            if use.clock.bits or use.clock.order_only:
                continue
            own = np.flatnonzero(waits.clock == timer.clock)
            following = np.searchsorted(waits.begin[own], launch.end[rows])
            awaited, wait = rows[following < len(own)], own[following[following < len(own)]]
            delays = work.begin[rows] - launch.begin[rows]
            yield timer, 0, np.stack([work.track[rows], work.begin[rows] - use.first, delays])
            rooms = waits.end[wait] - work.end[awaited] + use.clock.resolution
            yield timer, 1, np.stack([work.track[awaited], work.end[awaited] - use.first, rooms])


def _waits(recording: Recording, roots: Coded[object]) -> _Events:
    """In time order. None where several devices or processes leave open whose work was waited for."""
    used = {roots.values[roots.indices[track]] for track, _ in recording.shown}
    is_clear = all(sum(isinstance(root, kind) for root in used) == 1 for kind in (Device, Process))
    ids, _ = recording.stated_facts(Fact.WAITS_FOR_DEVICE)
    waits = _look_up(recording, ids if is_clear else ids[:0])
    rows = np.flatnonzero(waits.kind == Kind.SLICE)
    return _Events(*np.array(waits)[:, rows[np.argsort(waits.begin[rows])]])


def _look_up(recording: Recording, ids: Ints) -> _Events:
    batch = recording.take(ids)
    return _Events(*(events.column(batch, name).astype(np.int64) for name in _Events._fields))


def _moved(moves: _Moves, tracks: Ints, clock: Ints | int, ticks: Ints) -> Ints:
    ticks = ticks.copy()
    for (timer, track), move in moves.items():
        rows = np.flatnonzero((tracks == track) & (clock == timer.clock))
        ticks[rows] += np.rint(move(ticks[rows] - timer.origin)).astype(np.int64)
    return ticks


def _move_keyed(recording: Recording, moves: _Moves) -> None:
    old, recording.keyed = recording.keyed, recording.keyed.successor()
    for keyed in old:
        if keyed.tracks is not None:
            begin, end = (_moved(moves, keyed.tracks, keyed.clock, t) for t in (keyed.begin, keyed.end))
            keyed = evolve(keyed, begin=begin, end=end)
        recording.keyed.append(keyed)
