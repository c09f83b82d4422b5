"""Sends each phase of a Chrome JSON trace to the part that knows it."""

from functools import cached_property

import numpy as np

from tracemerge.timeline import Clock, Counter, Kind, Recorder
from tracemerge.timeline.arrays import Ints, Mask
from tracemerge.timeline.model import arguments
from tracemerge.timeline.model.derived import NO_READING_CATEGORY
from tracemerge.timeline.store.event_writer import NO_STACK

from ..common.input import Input
from ..gpu import GpuActivity, Recorded
from . import async_events, flows, header, kineto, producers
from .chunk import Chunk
from .container import Container
from .kineto_collectives import job_of
from .layout import Layout
from .named_ends import NamedEnds
from .producers import OUR_MARK, OURS, Producer

_KINDS = {"X": Kind.SLICE, "B": Kind.BEGIN, "E": Kind.END, **dict.fromkeys("iIR", Kind.INSTANT)}
_NOT_ON_A_TIMELINE = {
    **dict.fromkeys("NOD", "object snapshot"),
    **dict.fromkeys("Vv", "memory dump"),
    **dict.fromkeys("()=", "context record"),
    "P": "profile sample",
    "c": "clock-sync marker",
}


class Trace:
    def __init__(self, file: Input, container: Container, out: Recorder, part: int) -> None:
        self._file, self._container, self._out = file, container, out
        # This clock is a stand-in, since the key that says where times count from may come last.
        self._clock = Clock(f"part {part}")
        self._layout = Layout(out, part)
        self._gpu = GpuActivity(out, self._clock)
        self._kineto = kineto.Kineto(out, self._clock, self._layout, self._gpu)
        self._ends = NamedEnds(out)
        self._async = async_events.AsyncEvents(out, self._clock, self._layout, self._ends.names)
        self._flows = flows.Flows(out, self._layout)
        self._times = header.Times()
        self._from_chromium = False

    @cached_property
    def _is_ours(self) -> bool:
        """Our own output keeps PyTorch's events, but already has the arrows and counters made from them."""
        return OUR_MARK in self._container.key("otherData", dict)

    def read(self, chunk: Chunk) -> None:
        self._from_chromium |= "__metadata" in chunk.category.values
        if len(rows := np.flatnonzero(chunk.phases("M"))):
            self._layout.read_metadata(chunk, rows)
        unread = ~chunk.phases("M")
        for phases, handle in (
            (_KINDS, self._slices_and_instants),
            (("C",), self._counters),
            (async_events.PHASES, self._async_events),
            (flows.PHASES, self._flow_events),
        ):
            if set(chunk.phase.values).isdisjoint(phases):
                continue
            chosen = chunk.phases(*phases)
            unread &= ~chosen
            self._skip("no usable time", chunk, chosen & ~chunk.timed)
            if len(rows := np.flatnonzero(chosen & chunk.timed)):
                handle(chunk, rows)
        for code in sorted(set(chunk.phase.indices[unread].tolist())):
            phase, chosen = chunk.phase.values[code], chunk.phase.indices == code
            if phase:
                self._skip(_NOT_ON_A_TIMELINE.get(phase, f"unknown phase {phase[:8]!r}"), chunk, chosen)
            else:
                empty = chosen & ~chunk.timed & chunk.name.among(("",))
                self._out.tally("empty objects", np.count_nonzero(empty))
                self._skip("no phase", chunk, chosen & ~empty)

    def _skip(self, reason: str, chunk: Chunk, chosen: Mask) -> None:
        if chosen.any():
            name = chunk.name.values[chunk.name.indices[chosen.argmax()]]
            self._out.skip(reason, np.count_nonzero(chosen), f"the event {name[:60]!r}")

    def _slices_and_instants(self, chunk: Chunk, rows: Ints) -> None:
        broken = chunk.bad_duration & chunk.phases("X") & chunk.timed
        self._skip("no usable duration", chunk, broken)
        rows = rows[~broken[rows]]
        if not len(rows):
            return
        kind = np.array([_KINDS.get(phase, 0) for phase in chunk.phase.values])[chunk.phase.indices[rows]]
        begin, duration = chunk.begin[rows], chunk.duration[rows]
        # Chrome leaves `dur` out of a slice that has not ended, and some tools write -1.
        kind[(kind == Kind.SLICE) & (~chunk.has_duration[rows] | (duration == -1000))] = Kind.UNFINISHED
        scopes = kineto.scopes(chunk)[rows]
        instants = np.flatnonzero(kind == Kind.INSTANT)
        for scope in "pg" if len(instants) else "":
            scopes[instants[chunk.field("s", rows[instants]).among((scope,))]] = ord(scope)
        args, category, name = chunk.args_of(rows), chunk.category.take(rows), chunk.name.take(rows)
        tracks = self._layout.stand_ins(producers.threads(chunk, rows), scopes)
        columns = tracks, name, begin, begin + duration
        # An end need not repeat the category that gave its begin a scope, so the stack is the thread's.
        stack = np.full(len(rows), NO_STACK)
        if len(halves := np.flatnonzero((kind == Kind.BEGIN) | (kind == Kind.END))):
            stack[halves] = NO_STACK - 1 - self._layout.thread_numbers(chunk, rows[halves])
        ids = self._out.columns(self._clock, *columns, kind=kind, category=category, args=args, stack=stack)
        if len(halves):
            step = np.where(kind[halves] == Kind.BEGIN, 1, -1)
            self._ends.note(ids[halves], stack[halves], begin[halves], step, name.take(halves))
        self._times.note(begin)
        if not self._is_ours:
            self._out.role(ids, role := kineto.roles(chunk, rows))
            self._kineto.read(chunk, rows, Recorded(ids, *columns), args, role)
        self._flows.read_bound(chunk, rows, ids)

    def _counters(self, chunk: Chunk, rows: Ints) -> None:
        self._times.note(chunk.begin[rows])
        self._kineto.tracks.note_counters(chunk, rows)
        columns = [
            chunk.name.take(rows).to_list(),
            chunk.thread.take(rows).to_list(),
            chunk.field("id", rows).to_list(),
            chunk.category.take(rows).map(lambda own: own if own == NO_READING_CATEGORY else "").to_list(),
        ]
        columns += [chunk.begin[rows].tolist(), arguments.to_rows(chunk.args_of(rows))]
        for name, (pid, _), instance, category, time, series in zip(*columns, strict=True):
            title = name if instance is None else f"{name} id: {instance}"
            arguments.check_copies(len(title) * len(series))
            if not series:
                self._out.skip("counter without a value", place=f"the event {name[:60]!r}")
            for key, value in series.items():
                try:
                    number = float(value)
                except (TypeError, ValueError):
                    self._out.skip("counter value that is no number", place=f"the event {name[:60]!r}")
                    continue
                track = self._layout.of_process(pid, Counter(None, f"{title} {key}".strip()))
                self._out.event(Kind.COUNTER, self._clock, track, "", time, value=number, category=category)

    def _async_events(self, chunk: Chunk, rows: Ints) -> None:
        self._times.note(chunk.begin[rows])
        self._async.read(chunk, rows)

    def _flow_events(self, chunk: Chunk, rows: Ints) -> None:
        self._flows.read(chunk, rows, kineto.launch_flows(chunk)[rows])

    def finish(self) -> None:
        out, container = self._out, self._container
        self._async.flush()
        self._ends.pair(self._async.has_mixed_names)
        is_kineto = not self._is_ours and self._kineto.finish(container)
        others = producers.Devices(out, self._layout, self._gpu, self._file.name)
        if producer := OURS if self._is_ours else others.recognise():
            others.decide(producer)
        has_gpu = is_kineto or producer is not None
        missing_kernels = self._gpu.finish(job_of(container)) if has_gpu else 0
        self._flows.link(self._gpu.launches.linked)
        if self._times.first <= self._times.last:
            header.report_losses(container, out, self._clock, self._times, missing_kernels)
        self._layout.settle()
        if self._is_ours:
            stated = {key: str(value) for key, value in container.key("otherData", dict).items()}
            out.earlier_output(stated, self._layout.stated_origins())
        out.identify(host=container.key("host_name", str))
        self._settle_clock(producer)

    def _settle_clock(self, producer: Producer | None) -> None:
        stated = header.stated_origin(self._container, self._times, self._from_chromium)
        if stated and "hz" in self._file.options:
            raise self._file.error(f"`hz` cannot apply: its times are microseconds of {stated[0].name}")
        counts_cycles = bool(producer and producer.counts_cycles)
        if counts_cycles and len(self._layout.homes) > 1:
            self._out.warn("each tile counts from the start of its own trace, so the tiles are not aligned")
        clock, origin = stated or (header.own_clock(self._file, self._out, counts_cycles), 0)
        self._out.rebind(self._clock, header.with_resolution(clock, self._times), origin)
