"""Collects events and arrows one by one, as pairing finds them, and records them as columns."""

from collections.abc import Sequence

import numpy as np
from attrs import define

from tracemerge.timeline import Clock, Coded, Kind, Pointer, Recorder, Track, arrays

from ..lines import text
from ..lines.batch import Lines
from ..lines.pen import Pen
from .messages import Record

_BATCH = 2**14
_MAX_BOUNDS = 2**12


@define(eq=False)
class Event:
    record: Record
    track: Track
    name: str
    remark: str = ""
    kind: Kind = Kind.INSTANT
    symbol: str = ""
    result: Record | None = None
    id: int = -1
    """Known once it is recorded."""


class Drawing:
    def __init__(self, out: Recorder) -> None:
        self._out, self._bounds = out, 0
        self._events: list[Event] = []
        self._arrows: list[tuple[Event, Event]] = []

    def add(self, event: Event) -> Event:
        self._events.append(event)
        if len(self._events) >= _BATCH:
            self.flush()
        return event

    def arrow(self, cause: Event, effect: Event) -> None:
        """From a message as it was sent to the same message as it was handled."""
        sent, handled = cause.record, effect.record
        if sent.tag != handled.tag or sent.size != handled.size:
            self._out.warn("the two sides disagree about some messages, which get no arrow")
        elif sent.clock.order_only == handled.clock.order_only:
            self._arrows.append((cause, effect))
            if sent.clock.name != handled.clock.name and self._bounds < _MAX_BOUNDS:
                self._bounds += 1
                self._out.bounds(sent.clock, [sent.time], handled.clock, [handled.time])

    def flush(self) -> None:
        clocks = text.coded([event.record.clock for event in self._events])
        for code, clock in enumerate(clocks.values):
            self._record(
                clock, [self._events[row] for row in np.flatnonzero(clocks.indices == code).tolist()]
            )
        if self._arrows:
            self._out.link(*np.array([(cause.id, effect.id) for cause, effect in self._arrows]).T)
        self._events, self._arrows = [], []

    def _record(self, clock: Clock, events: list[Event]) -> None:
        *_, seqnos, tags, sizes, _, numbers, times, timings, _ = zip(*(e.record for e in events), strict=True)
        seqno, time, kind = (
            np.array(seqnos),
            np.array(times),
            np.array([event.kind.value for event in events]),
        )
        ends = np.array([(event.result or event.record).time for event in events])
        args = {
            "seqno": text.numbers_only(seqno, seqno >= 0),
            "tag": text.only(_numbers(tags, Pointer), kind != Kind.INSTANT),
            "symbol": text.said(text.coded([event.symbol for event in events])),
            "bytes": _numbers(sizes, int),
            "result_bytes": _numbers([event.result.size if event.result else "" for event in events], int),
            "remark": text.said(text.coded([event.remark for event in events])),
        }
        ids = Pen(self._out, clock).draw(
            Lines(arrays.empty_binaries(len(events)), np.array(numbers), time, np.array(timings)),
            text.coded([event.track for event in events]),
            text.coded([event.name for event in events]),
            Coded(("orc.call", "orc"), (kind == Kind.INSTANT).astype(np.int8)),
            args,
            kind=kind,
            end=np.maximum(time, ends),
        )
        for event, number in zip(events, ids.tolist(), strict=True):
            event.id = number


def _numbers(hexadecimals: Sequence[str], kind: type[int]) -> Coded[int]:
    return text.converted(text.said(text.coded(hexadecimals)), lambda digits: kind(digits or "0", 16))
