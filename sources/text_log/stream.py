"""One stream of lines. Each grammar takes its own, and hands the rest to the next.

    lines ─▶ ORC ─▶ HIP ─▶ ZLUDA ─▶ messages with their own time ─▶ an instant for each that is left

A grammar starts to take part at its first line, however late that comes.
"""

from collections import defaultdict
from typing import NamedTuple

import numpy as np

from tracemerge.timeline import Clock
from tracemerge.timeline.arrays import Ints
from tracemerge.timeline.coded import groups

from .. import hip
from ..common.lines import text
from ..common.lines.batch import UNKNOWN, Lines, Timing
from ..common.lines.calls import Failures, KernelNames
from ..common.lines.log import Log
from ..hip import Neighbours, RuntimeLog
from ..orc import messages as orc
from ..orc.drawing import Drawing
from ..stamped_log import detection, progress_bars
from ..stamped_log.headers import Grade, Headers
from ..stamped_log.messages import Messages
from ..stamped_log.origins import Tags, draw_instants, spread_out
from ..stamped_log.times import LineOrder
from ..zluda import log as zluda
from ..zluda.log import Calls


class StreamOptions(NamedTuple):
    """What must be decided before the first line."""

    is_recorded: bool = False
    """`tracemerge record` stamped it, and it is drawn as one track."""
    hip_times_zluda: bool = False
    zluda_tags_notes: bool = True
    """If not, an indented line with no tag is ZLUDA's. Otherwise it may as well be the program's."""


class Stream:
    def __init__(self, log: Log, track_name: str, options: StreamOptions) -> None:
        self.log, self._out, self._track_name, self._options = log, log.out, track_name, options
        self.orc_messages = orc.Messages(log.out)
        self._orc: Drawing | None = None
        self._hip: RuntimeLog | None = None
        # These are for each writer, as one log may hold several processes.
        self._neighbours: defaultdict[int, Neighbours] = defaultdict(Neighbours)
        self._zluda: dict[int, Calls] = {}
        self._cuda_failures: Failures | None = None
        self._kernel_names = KernelNames()
        self._messages = Messages(log.file, log.out, track_name, self._draw_untimed, self._tie_to_hip)
        self._orders: dict[Clock, LineOrder] = {}

    def read(self) -> None:
        for lines in self.log:
            self.take_all_but_orc(self._without_orc(lines))
        self.finish()

    def take_all_but_orc(self, lines: Lines) -> None:
        if not len(lines):
            return
        self._join_hip(lines)
        if not (self._hip or self._zluda or lines.have(zluda.MARK)):
            self._take_text(lines)
            return
        others = Lines.none()
        for writer, own in self._by_writer(lines):
            others += self._without_zluda(writer, self._without_hip(writer, own))
        self._take_text(others.in_order())

    def finish(self) -> None:
        others = Lines.none()
        for writer in sorted({*self._neighbours, *self._zluda}):
            others += self._without_zluda(writer, self._neighbours[writer].waiting, last=True)
        self._take_text(others.in_order())
        self._messages.finish()
        if self._hip:
            self._hip.finish()
        if self._orc:
            self._orc.finish()
        for order in self._orders.values():
            order.state()
            # A few errors of HIP, as at a crash, mean most beside the job's messages.
            if len(self._orders) == 1 and self._hip and not self._hip.has_calls:
                order.adjoin()
        if self._cuda_failures:
            self._cuda_failures.report()

    def _without_orc(self, lines: Lines) -> Lines:
        if not self._orc and lines.have(orc.MARK):
            self._orc = Drawing(self._out, [self.log.recorder])
        if not self._orc:
            return lines
        messages, others = self.orc_messages.among(lines)
        self._orc.take(messages.having(clock=np.zeros(len(messages), np.int64)))
        return others

    def _join_hip(self, lines: Lines) -> None:
        """Starts reading HIP's lines. If its first ones had no times and later ones do, it starts anew."""
        if self._hip and self._hip.first_time is not None:
            return
        if (is_hips := text.matches(lines.shapes, hip.MARK)).any():
            runtime = RuntimeLog(self.log, text.pick(lines.text, is_hips))
            if self._hip and runtime.first_time is not None:
                self._hip.finish()
            if not self._hip or runtime.first_time is not None:
                self._hip = runtime

    def _by_writer(self, lines: Lines) -> list[tuple[int, Lines]]:
        """A system's log has many writers. Those that made no call go together, as `UNKNOWN`."""
        if "writer" not in lines.more:
            return [(0, lines)]
        writers = lines.column("writer")
        callers = writers[text.matches(lines.shapes, f"{hip.MARK}|{zluda.MARK}")]
        writers = np.where(
            np.isin(writers, [*np.unique(callers), *self._neighbours, *self._zluda]), writers, UNKNOWN
        )
        return [(int(writers[rows[0]]), lines[rows]) for rows in groups(writers)]

    def _without_hip(self, writer: int, lines: Lines) -> Lines:
        if not self._hip or writer == UNKNOWN:
            return lines
        others, times = self._hip.read(self.log.writers[writer], lines)
        return others if self._options.is_recorded else self._neighbours[writer].around(others, times)

    def _without_zluda(self, writer: int, lines: Lines, *, last: bool = False) -> Lines:
        if writer not in self._zluda and lines.have(zluda.MARK):
            self._zluda[writer] = self._zluda_calls(writer)
        return self._zluda[writer].read(lines, last=last) if writer in self._zluda else lines

    def _zluda_calls(self, writer: int) -> Calls:
        timer = self._hip if self._options.hip_times_zluda else None
        recorder = timer.recorder if timer else self.log.recorder
        self._cuda_failures = self._cuda_failures or Failures(recorder, "CUDA")
        return Calls(
            self.log.file,
            recorder,
            self.log.writers[writer],
            self._cuda_failures,
            self._kernel_names,
            tags_notes=self._options.zluda_tags_notes,
            hip_start=timer.first_time if timer else None,
        )

    def _take_text(self, lines: Lines) -> None:
        lines = self.log.unbroken(lines[text.lengths(lines.text) > 0])
        if not len(lines):
            return
        lines = progress_bars.last_states(_without_bare_prefixes(lines), self._out)
        if self.log.file.options.get("prefix") == "none":
            self._draw_untimed(lines)
        elif self.log.clock.order_only:
            self._messages.add(lines)
        else:
            # A line that the collector missed may still have its own time.
            is_missed = lines.timing != Timing.OBSERVED
            is_missed[is_missed] = detection.grades_of(text.pick(lines.text, is_missed)) == Grade.MARKED
            self._messages.add(lines[is_missed])
            self._draw_untimed(lines[~is_missed])

    def _draw_untimed(self, lines: Lines) -> None:
        """Draws lines at the collector's time, or at that of the HIP line before, or by their order."""
        recorder, is_recorded = self.log.recorder, self._options.is_recorded
        has_untimed_calls = self._orc or (self._zluda and not self._options.hip_times_zluda)
        if (
            recorder.clock.order_only
            and self._hip
            and self._hip.first_time is not None
            and not has_untimed_calls
        ):
            lines, recorder = hip.at_the_line_before(lines, self._hip.first_time), self._hip.recorder
        lines = spread_out(lines) if is_recorded else lines
        draw_instants(lines, recorder, self.log.writers, self._track_name, is_one_track=is_recorded)

    def _tie_to_hip(self, lines: Lines, clock: Clock, unit: Ints) -> None:
        if self._hip and self._hip.first_time is not None:
            order = self._orders.setdefault(clock, LineOrder(self._out, clock, self._hip.recorder.clock))
            order.add(lines.time, unit, *map(lines.column, (hip.BEFORE, hip.AFTER)))


def _without_bare_prefixes(lines: Lines) -> Lines:
    """What stood before a call on its line is no output if it is only tags or a logger's header."""
    is_bare = lines.column("glued") > 0
    if is_bare.any():
        rest = Headers.of(Tags.of(text.pick(lines.text, is_bare)).rest).messages()
        is_bare[is_bare] = text.matches(rest, r"^(?:\S+ *[:|]|\[[^\]]*\]:?)?\s*$")
    return lines[~is_bare]
