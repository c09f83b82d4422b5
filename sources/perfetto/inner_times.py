"""Where packets hold times beside their own timestamp, and how to rewrite those."""

from collections.abc import Callable, Mapping
from typing import TypeAlias

import numpy as np
import pyarrow as pa
from attrs import evolve, frozen

from tracemerge.timeline import arrays
from tracemerge.timeline.arrays import Ints
from tracemerge.timeline.wire import decoding, encoding, wire
from tracemerge.timeline.wire.decoding import Changes, Fields, Spans
from tracemerge.timeline.wire.perfetto_schema import ClockId, Packet


@frozen
class Stamp:
    """A field that holds a time, on the clock that Perfetto takes it to be on."""

    clock: int
    unit: int = 1
    deltas: bool = False
    """A packed list, in which each time counts from the one before."""
    by_convention: bool = False
    """With no snapshot of that clock, it is taken as the trace's own."""
    in_span: bool = True
    """It lies within the recording, unlike the start of a process."""


# By field number: a time, the layout of a submessage, or None for a field to leave out.
Layout: TypeAlias = Mapping[int, "Stamp | Layout | None"]
Move: TypeAlias = Callable[[Stamp, Ints], Ints]

_TRACE = Stamp(ClockId.TRACE)
_BOOT = Stamp(ClockId.BOOTTIME, by_convention=True)
_EARLY, _EARLY_TRACE = evolve(_BOOT, in_span=False), evolve(_TRACE, in_span=False)
_COARSE = Stamp(ClockId.MONOTONIC_COARSE)
_RAW = Stamp(ClockId.MONOTONIC_RAW, by_convention=True)

_FTRACE_EVENT: Layout = {
    1: _BOOT,
    488: {3: _RAW, 4: _RAW},  # gpu_work_period
    506: {11: _TRACE},  # thermal_exynos_acpm_bulk
    543: {3: _TRACE},  # param_set_value_cpm
    596: {1: _TRACE},  # fwtp_perfetto_counter
    600: {1: _TRACE},  # fwtp_perfetto_slice
}
_COMPACT_SCHED: Layout = dict.fromkeys((1, 7), evolve(_BOOT, deltas=True))
FTRACE_CLOCK_FIELDS = (5, 6, 7)
# Perfetto ignores every machine's scheduling from before the latest of these.
FTRACE_DATA_START_FIELDS = (9, 10)
FTRACE_BUNDLE: Layout = {
    2: _FTRACE_EVENT,
    4: _COMPACT_SCHED,
    8: {1: _BOOT},
    **dict.fromkeys(FTRACE_DATA_START_FIELDS, _EARLY),
}

LAYOUTS: Mapping[int, Layout] = {
    Packet.FTRACE_EVENTS: FTRACE_BUNDLE,
    Packet.PROCESS_TREE: {1: {7: _EARLY}, 3: _EARLY},
    Packet.SYS_STATS: {9: _EARLY},
    Packet.PROCESS_STATS: {2: _EARLY},
    Packet.PROFILE_PACKET: {5: {9: _COARSE, 15: evolve(_COARSE, in_span=False)}},
    39: {1: {5: Stamp(ClockId.REALTIME)}},  # android_log
    Packet.THREAD_DESCRIPTOR: {6: Stamp(ClockId.MONOTONIC, unit=1000, by_convention=True)},
    62: {3: _TRACE},  # vulkan_memory_event
    Packet.UI_STATE: {1: _EARLY_TRACE, 2: _EARLY_TRACE},
    84: {2: _TRACE},  # statsd_atom
    95: {2: {1: _TRACE}},  # etw_events
    110: {2: _TRACE},  # pixel_modem_events
}


def reaches_span(layout: Layout) -> bool:
    """Whether any of its times lies within the recording."""
    return any(
        content.in_span if isinstance(content, Stamp) else reaches_span(content or {})
        for content in layout.values()
    )


def rewritten(messages: pa.BinaryArray, layout: Layout, move: Move) -> pa.BinaryArray:
    """The messages with each time, in nanoseconds, put through `move`. A broken one is left as it is."""
    changed = _rewritten(Spans.of(messages), layout, move)
    return messages if changed is None else changed


def _rewritten(messages: Spans, layout: Layout, move: Move) -> pa.BinaryArray | None:
    fields = decoding.scan(messages)
    changes: Changes = []
    at: Ints
    for number, content in layout.items():
        if content is None:
            at = np.flatnonzero(fields.tag >> 3 == number)
            changes.append((at, arrays.empty_binaries(len(at))))
        elif isinstance(content, Stamp):
            changes += _moved_numbers(fields, number, content, move)
            changes += _moved_lists(fields, number, content, move)
        elif len(at := fields.where(number, wire.DELIMITED)):
            bodies = _rewritten(fields.contents(at), content, move)
            if bodies is not None:
                changes.append((at, encoding.messages(number, bodies).array()))
    if not any(len(at) for at, _ in changes):
        return None
    broken = np.flatnonzero(fields.broken)
    return arrays.substituted(fields.replaced(changes), broken, messages[broken].array())


def _moved(times: Ints, stamp: Stamp, move: Move) -> Ints:
    """Zero stands for no time at all."""
    moved, stated = times.copy(), np.flatnonzero(times)
    if len(stated):
        moved[stated] = (move(stamp, times[stated] * stamp.unit) + stamp.unit // 2) // stamp.unit
    return moved


def _moved_numbers(fields: Fields, number: int, stamp: Stamp, move: Move) -> Changes:
    at = fields.where(number, wire.VARINT)
    moved = _moved(fields.value[at], stamp, move)
    return [] if np.array_equal(moved, fields.value[at]) else [(at, encoding.numbers(number, moved).array())]


def _moved_lists(fields: Fields, number: int, stamp: Stamp, move: Move) -> Changes:
    if not len(at := fields.where(number, wire.DELIMITED)):
        return []
    counts, times = decoding.unpack(fields.contents(at))
    owners = np.repeat(np.arange(len(at)), counts)
    if stamp.deltas:
        sums = arrays.offsets_of(times)
        times = sums[1:] - sums[arrays.offsets_of(counts)[owners]]
    moved = _moved(times, stamp, move)
    if np.array_equal(moved, times):
        return []
    if stamp.deltas:
        moved = np.where(arrays.run_starts(owners), moved, np.diff(moved, prepend=0))
    lists = encoding.varints(b"", moved).grouped(arrays.offsets_of(counts))
    return [(at, encoding.messages(number, lists).array())]
