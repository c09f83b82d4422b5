"""Undoes the wraps of narrow counters: for samples by their reference clock, and for events by file order."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from attrs import evolve
from numpy.lib.stride_tricks import sliding_window_view

from tracemerge.timeline.arrays import Floats, Ints
from tracemerge.timeline.model import events
from tracemerge.timeline.model.clocks import DEFAULT_TOLERANCE, NANOSECONDS_PER_SECOND
from tracemerge.timeline.model.evidence import Keyed, Samples, Stated
from tracemerge.timeline.store.recording import Recording

from ..participant import Node, Participant, Side


class _Sampled(NamedTuple):
    """A counter's samples, unwrapped, and one moment of them on their reference."""

    first: int
    last: int
    reference: Node
    reference_time: int
    may_lack_periods: bool = False
    """Its rate changes, and the samples are too far apart to count the periods between them."""


def undo_wraps(sources: Sequence[Participant]) -> list[Participant]:
    """All samples come first, since those of one source tell the period of another's events."""
    sampled: dict[Node, _Sampled] = {}
    sources = [_with_unwrapped_samples(source, sampled) for source in sources]
    return [_with_unwrapped_events(source, sampled) for source in sources]


def _with_unwrapped_samples(source: Participant, sampled: dict[Node, _Sampled]) -> Participant:
    if not any(use.clock.bits for use in source.recording.clocks):
        return source
    evidence = [
        _unwrap_samples(source, stated, sampled)
        if isinstance(stated, Samples) and len(stated.ticks)
        else stated
        for stated in source.recording.evidence
    ]
    return source.with_recording(evolve(source.recording, evidence=evidence))


def _with_unwrapped_events(source: Participant, sampled: dict[Node, _Sampled]) -> Participant:
    recording = source.recording
    for clock, use in enumerate(recording.clocks):
        if bits := _bits(source, clock):
            if use.events:
                recording = _unwrap_events(recording, clock, bits, sampled.get(source.node(clock)))
            recording = _unwrap_evidence(recording, clock, bits, sampled.get(source.node(clock)))
    return source.with_recording(recording)


def _bits(source: Participant, clock: int) -> int:
    bits = source.recording.clocks[clock].clock.bits or 0
    return bits if bits < 63 else 0


def _unwrap_samples(source: Participant, samples: Samples, sampled: dict[Node, _Sampled]) -> Samples:
    def unwrapped(clock: int, ticks: Ints, other: int, other_ticks: Ints) -> Ints:
        bits, hz, node = _bits(source, clock), source.recording.clocks[clock].clock.hz, source.node(clock)
        order, reference = np.argsort(other_ticks, kind="stable"), Side(source, other).readings(other_ticks)
        elapsed = reference.since(reference.base) * float(hz / NANOSECONDS_PER_SECOND)
        values = np.empty_like(ticks)
        values[order], may_lack_periods = _unwrap_by_reference(ticks[order], bits, elapsed[order])
        start, first = int(values[order[0]]), reference.base + int(reference.since(reference.base)[order[0]])
        known = sampled.setdefault(node, _Sampled(start, start, source.node(other), first))
        passed = (first - known.reference_time) * hz // NANOSECONDS_PER_SECOND
        expected = known.first + passed * (known.reference == source.node(other))
        values += _nearest(np.array([start]), bits, expected)[0] - start
        sampled[node] = known._replace(
            last=max(known.last, int(values.max())),
            may_lack_periods=known.may_lack_periods or may_lack_periods,
        )
        return values

    ticks, before, after = samples.ticks, samples.before, samples.after
    own_bits, reference_bits = _bits(source, samples.clock), _bits(source, samples.other)
    if own_bits and reference_bits:
        before = _unwrap(before, reference_bits, int(before[0]))
    if own_bits:
        ticks = unwrapped(samples.clock, ticks, samples.other, before)
    if reference_bits:
        before = unwrapped(samples.other, before, samples.clock, ticks)
        after = _nearest(after, reference_bits, before)
    return evolve(samples, ticks=ticks, before=before, after=after)


def _in_file_order(recording: Recording, clock: int, bits: int) -> Iterator[Ints]:
    """For each batch, the unwrapped begins of its events on this clock."""
    previous = None
    for _, batch in recording.batches():
        begin = events.column(batch, "begin")[events.on_clock(batch, clock)]
        if len(begin):
            begin = _unwrap(begin, bits, int(begin[0]) if previous is None else previous)
            previous = int(begin[-1])
        yield begin


def _unwrap_events(recording: Recording, clock: int, bits: int, sampled: _Sampled | None) -> Recording:
    period = 1 << bits
    extremes = [
        (int(begin.min()), int(begin.max()), int(np.diff(begin).min(initial=0)))
        for begin in _in_file_order(recording, clock, bits)
        if len(begin)
    ]
    first, last = min(low for low, _, _ in extremes), max(high for _, high, _ in extremes)
    is_sure = min(step for _, _, step in extremes) > -period // 4
    # Within one period, each reading has only one meaning, whatever the order of the rows.
    by_reading = sampled is not None and not is_sure and sampled.last - sampled.first < period
    periods = 0
    if sampled and not by_reading:
        periods, fits_once = _periods_to_add(first, last, sampled, period)
        is_sure &= fits_once
    use = recording.clocks[clock]
    if sampled and sampled.may_lack_periods:
        recording = recording.with_use(clock, evolve(use, error_ns=None)).with_warning(
            f"clock {use.clock.name!r} wraps and does not keep its stated rate, so it is not certain how"
            " often it wrapped between two samples; take at least two samples in each period"
        )
    elif not (is_sure or by_reading):
        recording = recording.with_use(clock, evolve(use, error_ns=None)).with_warning(
            f"clock {use.clock.name!r} wraps, and it is not certain in which period its events lie; keep the"
            " rows in time order, and take samples just before the first and after the last"
        )
    begins = _in_file_order(recording, clock, bits)

    def without_wraps(_: int, batch: pa.RecordBatch) -> pa.RecordBatch:
        unwrapped, live = next(begins), events.on_clock(batch, clock)
        begin, end = (events.column(batch, name).copy() for name in ("begin", "end"))
        if sampled and by_reading:
            unwrapped = _nearest(begin[live], bits, (sampled.first + sampled.last) // 2)
        lengths = end[live] - begin[live]
        begin[live] = unwrapped + periods * period
        end[live] = begin[live] + np.where(lengths < 0, lengths % period, lengths)
        return events.replace(batch, begin=begin, end=end)

    return recording.corrected(without_wraps)


def _periods_to_add(first: int, last: int, sampled: _Sampled, period: int) -> tuple[int, bool]:
    """How many put the events among the samples, and whether no other number does as well."""
    gaps = (sampled.first - first, sampled.last - last)
    by_start, by_end = ((gap + period // 2) // period for gap in gaps)
    inside = range(-(-gaps[0] // period), gaps[1] // period + 1)
    # Events that reach beyond the samples could as well reach beyond them at the other end.
    if len(inside) == 1 or (by_start == by_end and by_start in inside):
        return (by_start if by_start in inside else inside[0]), True
    nearer_start = abs(gaps[0] - by_start * period) <= abs(gaps[1] - by_end * period)
    return (by_start if nearer_start else by_end), False


def _unwrap_evidence(recording: Recording, clock: int, bits: int, sampled: _Sampled | None) -> Recording:
    """Bounds, hints and keyed spans go on from the first event, or else from the first sample."""
    use = recording.clocks[clock]
    start = use.first if use.events else sampled.first if sampled else 0

    def unwrapped(index: int, ticks: Ints) -> Ints:
        return _unwrap(ticks, bits, start) if index == clock else ticks

    def of_stated(stated: Stated) -> Stated:
        if isinstance(stated, Samples):
            return stated
        ticks, other_ticks = (
            unwrapped(stated.clock, stated.ticks),
            unwrapped(stated.other, stated.other_ticks),
        )
        return evolve(stated, ticks=ticks, other_ticks=other_ticks)

    def of_keyed(keyed: Keyed) -> Keyed:
        if keyed.clock != clock:
            return keyed
        begin = _unwrap(keyed.begin, bits, start)
        return evolve(keyed, begin=begin, end=begin + (keyed.end - keyed.begin) % (1 << bits))

    recording = evolve(recording, evidence=list(map(of_stated, recording.evidence)))
    return recording.with_keyed(map(of_keyed, recording.keyed))


# Arithmetic on readings of `bits` bits


def _shortest(steps: Ints, bits: int) -> Ints:
    """Each difference of two readings, taken the short way round."""
    return (steps << (64 - bits)) >> (64 - bits)


def _unwrap(ticks: Ints, bits: int, previous: int) -> Ints:
    """Readings that each lie within half a period of the one before, without the wraps."""
    unwrapped: Ints = previous + np.cumsum(_shortest(np.diff(ticks, prepend=previous), bits))
    return unwrapped


def _nearest(ticks: Ints, bits: int, expected: Ints | int) -> Ints:
    """Of all the values that each reading can stand for, the one nearest to what is expected."""
    values: Ints = expected + _shortest(ticks - expected, bits)
    return values


def _unwrap_by_reference(ticks: Ints, bits: int, elapsed: Floats) -> tuple[Ints, bool]:
    """Like `_unwrap`, however far apart the readings are. `elapsed` is the reference, in these ticks.

    Also says whether a change of rate may have hidden whole periods.
    """
    expected, period = np.rint(elapsed - elapsed[0]).astype(np.int64), 1 << bits
    drift, noise = ticks - expected, period / 256
    # A wrong sample must not carry all later ones round, so it is outvoted where its neighbours agree.
    windows, times = (
        sliding_window_view(np.pad(values, 2, mode="reflect" if len(drift) > 2 else "edge"), 5)
        for values in (drift, expected)
    )
    distances = np.abs(_shortest(windows[:, :, None] - windows[:, None, :], bits))
    rows, middle = np.arange(len(drift)), distances.sum(axis=2, dtype=float).argmin(axis=1)
    agree = distances[rows, middle] <= noise + DEFAULT_TOLERANCE * np.ptp(times, axis=1, keepdims=True)
    typical = np.where(agree.sum(axis=1) >= 3, windows[rows, middle], drift)
    typical = _unwrap(typical, bits, int(typical[0]))
    # A counter that loses over half a period between two samples seems to have gained the rest.
    gains, runs = np.diff(typical), np.diff(expected)
    is_off = np.abs(gains) > noise + DEFAULT_TOLERANCE * runs
    is_unsure = (is_off.any() and runs.max() > period) or (is_off & (gains > 0) & (runs > period / 2)).any()
    return _nearest(ticks, bits, expected + typical), bool(is_unsure)
