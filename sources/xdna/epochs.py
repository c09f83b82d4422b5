"""Finds every break in the stream, draws it, and begins a new clock where time may not have run on."""

import numpy as np
from attrs import evolve

from tracemerge.timeline import Clock, Device, Recorder, Track
from tracemerge.timeline.arrays import Ints
from tracemerge.timeline.wording import plural

from ..common.input import Input
from .entries import SEQUENCE_PERIOD, Break, Cause, Chunk, Effect, LastEntry

# An idle NPU suspends after five seconds, so this is half a day of the worst case.
MAX_CLOCKS = 10_000
# A jump to sequence 1 from further than this before the wrap is far more likely to be a restart.
_NEAR_THE_WRAP = 1024
_NEW_CLOCK = {Cause.RESTART, Cause.REWOUND, Cause.RESUME, Cause.CLOCK_STEP}


class Epochs:
    """An epoch is the time between two resets of the clock; a segment, between two breaks of any kind."""

    def __init__(self, file: Input, out: Recorder, device: Device, clock: Clock) -> None:
        self._file, self._out, self._model = file, out, clock
        self._track = Track(device, "Discontinuities", key=file.shown, order=-1)
        self._last = LastEntry()
        self._segment = 0
        self._known_lost, self._unknown_losses = 0, 0
        self.clocks: list[Clock] = []

    def split(self, chunk: Chunk) -> tuple[Ints, Ints]:
        """The segment and the epoch of each entry."""
        if not self.clocks:
            self.clocks.append(evolve(self._model, hz=chunk.hz))
        back, missing = self._last.steps(chunk)
        resumes = chunk.column(lambda meaning: meaning.effect == Effect.RESUMES) != 0
        resumes[0] &= self._last.time is not None
        broken, renewed = back | resumes | (missing > 0), np.zeros(len(chunk), bool)
        broken[list(chunk.breaks)] = True
        first_epoch = len(self.clocks) - 1
        for row in np.flatnonzero(broken).tolist():
            causes = _with_jump(
                chunk.breaks.get(row, {}), int(missing[row]), int(chunk.sequence[row]), back[row]
            )
            if resumes[row]:
                causes[Cause.RESUME] = 0
            elif back[row] and not _NEW_CLOCK.intersection(causes):
                causes[Cause.CLOCK_STEP] = 0
            before = int(chunk.time[row - 1]) if row else self._last.time
            renewed[row] = self._draw(causes, before, int(chunk.time[row]), chunk.hz)
        self._last.advance(chunk)
        segments = self._segment + np.cumsum(broken)
        self._segment = int(segments[-1])
        return segments, first_epoch + np.cumsum(renewed)

    def finish(self, causes: Break) -> None:
        """`causes` are the breaks that no entry follows."""
        for cause, lost in causes.items():
            if self._last.time is None:
                self._out.lose(lost)
            else:
                self._loss(cause, lost, self._last.time, None)
        if self._known_lost and self._unknown_losses:
            known = plural(self._known_lost, "event is", "events are")
            self._out.note(f"{known} known to be lost, besides an unknown number")

    def _draw(self, causes: Break, before: int | None, after: int, hz: int) -> bool:
        """Returns whether a new clock begins."""
        successor = None
        if before is not None and _NEW_CLOCK.intersection(causes):
            if len(self.clocks) == MAX_CLOCKS:
                raise self._file.error(f"its clock restarts over {MAX_CLOCKS:,} times; split it into parts")
            name = f"{self._model.name} {len(self.clocks) + 1}"
            successor = evolve(self._model, name=name, hz=hz, follows=self.clocks[-1].name)
        for cause, lost in causes.items():
            if before is None:
                self._loss(cause, lost, after, None)
            else:
                self._loss(cause, lost, before, None if successor else after, successor)
        if successor:
            self.clocks.append(successor)
        return successor is not None

    def _loss(
        self, cause: Cause, lost: int | None, begin: int, end: int | None, until: Clock | None = None
    ) -> None:
        self._known_lost += lost or 0
        self._unknown_losses += lost is None
        if cause is Cause.SEQUENCE_JUMP:
            self._out.note(f"a jump in sequence gives the loss only up to a multiple of {SEQUENCE_PERIOD:,}")
        self._out.loss(self.clocks[-1], self._track, cause.value, begin, end, lost, until=until)


def _with_jump(stated: Break, missing: int, sequence: int, went_back: bool) -> Break:
    """The stated causes, and whatever part of a jump in sequence they do not explain."""
    causes = dict(stated)
    if went_back and Cause.SEQUENCE_JUMP in causes:
        del causes[Cause.SEQUENCE_JUMP]
        return causes | {Cause.RESTART: None}
    if not missing or None in causes.values():
        return causes
    unexplained = missing - sum(lost or 0 for lost in causes.values()) % SEQUENCE_PERIOD
    if unexplained and (went_back or (sequence == 1 and missing > _NEAR_THE_WRAP)):
        causes[Cause.RESTART] = None
    elif unexplained > 0:
        causes[Cause.SEQUENCE_JUMP] = unexplained
    return causes
