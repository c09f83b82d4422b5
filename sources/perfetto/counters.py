"""Counter values: those of counter events, and those that ride along on other events."""

from collections.abc import Iterator

import numpy as np

from tracemerge.timeline import Coded, Counter, Kind, Recorder, arrays
from tracemerge.timeline.arrays import Floats, Ints
from tracemerge.timeline.coded import groups
from tracemerge.timeline.wire import wire
from tracemerge.timeline.wire.perfetto_schema import Event

from .events import Events, legacy_readings
from .sequences import Total
from .tracks import Spot, Tracks

_EXTRA = (
    (Event.EXTRA_COUNTER_VALUES, Event.EXTRA_COUNTER_TRACK_UUIDS),
    (Event.EXTRA_DOUBLE_COUNTER_VALUES, Event.EXTRA_DOUBLE_COUNTER_TRACK_UUIDS),
)
_LEGACY = (
    (Event.THREAD_TIME_ABSOLUTE_US, Event.THREAD_TIME_DELTA_US, "thread_time_us", "thread_time", 1000),
    (
        Event.THREAD_INSTRUCTION_COUNT_ABSOLUTE,
        Event.THREAD_INSTRUCTION_COUNT_DELTA,
        "instructions",
        "thread_instruction_count",
        1,
    ),
)


def read(events: Events, tracks: Tracks, out: Recorder) -> None:
    """Make the values of counter events absolute, and record the values that other events hold."""
    own = np.flatnonzero(events.kind == Kind.COUNTER)
    events.value[own] = _absolute(events, own, events.spot[own], events.value[own], tracks)
    for rows, spots, values in (*_extra(events, tracks, out), *_of_threads(events, tracks)):
        for group in groups(events.clock[rows]):
            clock, times = events.clocks[events.clock[rows[group[0]]]], events.time[rows[group]]
            out.columns(clock, tracks.stand_ins(spots[group]), "", times, value=values[group])


def _absolute(events: Events, rows: Ints, spots: Ints, values: Floats, tracks: Tracks) -> Floats:
    for group in groups(spots):
        machine, uuid, *_ = tracks.spots[spots[group[0]]]
        counter = tracks.counter_of(machine, uuid or 0)
        values[group] *= max(counter.unit_multiplier, 1)
        for part in groups(events.states.indices[rows[group]]) if counter.is_incremental else ():
            totals = events.state_at(rows[group[part[0]]]).counter_totals
            values[group[part]] = totals.setdefault(uuid or 0, Total()).add(values[group[part]])
    return values


def _extra(events: Events, tracks: Tracks, out: Recorder) -> Iterator[tuple[Ints, Ints, Floats]]:
    for field, uuid_field in _EXTRA:
        rows, numbers = events.raw.numbers[field]
        if not len(rows):
            continue
        values = (
            numbers.astype(np.float64) if field is Event.EXTRA_COUNTER_VALUES else numbers.view(np.float64)
        )
        uuids = _uuids(events, rows, uuid_field)
        out.skip("counter value without a track", np.count_nonzero(events.placed[rows] & (uuids == 0)))
        usable = events.placed[rows] & (uuids != 0)
        rows, uuids, values = rows[usable], uuids[usable], values[usable]
        found = Coded.from_columns(events.states.take(rows), uuids)
        own = [tracks.number(Spot(state.machine, uuid, is_counter=True)) for state, uuid in found.values]
        spots = np.array(own, np.int64)[found.indices]
        yield rows, spots, _absolute(events, rows, spots, values, tracks)


def _uuids(events: Events, rows: Ints, field: Event) -> Ints:
    """The n-th value of an event is for the n-th track that it lists, or else that its sequence lists."""
    position = np.arange(len(rows)) - np.searchsorted(rows, rows)
    found, defaults = Coded.from_columns(events.states.take(rows), position), []
    for state, nth in found.values:
        listed = getattr(state.defaults.track_event_defaults, field.name.lower())
        defaults.append(wire.signed(listed[nth]) if nth < len(listed) else 0)
    uuids = np.array(defaults, np.int64)[found.indices]
    owners, listed = events.raw.numbers[field]
    start, lists_own = arrays.find(owners, rows)
    at = (start + position)[lists_own].clip(max=len(owners) - 1)
    uuids[lists_own] = np.where(owners[at] == rows[lists_own], listed[at], 0)
    return uuids


def _of_threads(events: Events, tracks: Tracks) -> Iterator[tuple[Ints, Ints, Floats]]:
    for absolute, delta, total, name, scale in _LEGACY:
        rows, readings = legacy_readings(events.raw, events.states, events.placed, absolute, delta, total)
        for group in groups(events.states.indices[rows]):
            state = events.state_at(rows[group[0]])
            if state.thread:
                spot = Spot(state.machine, None, True, *state.thread, below=Counter(None, name))
                values = (readings[group] * scale).astype(np.float64)
                yield rows[group], np.full(len(group), tracks.number(spot)), values
