"""One stream of lines. Each grammar takes its own, and hands the rest to the next.

    lines ─▶ ORC ─▶ HIP ─▶ ZLUDA ─▶ messages with their own time ─▶ an instant for each that is left

A grammar starts to take part at its first line, however late that comes. A job's messages are too rare to
time the calls of ZLUDA and ORC between them, so without a prefix those calls have only their order.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import lru_cache

import numpy as np

from tracemerge.timeline import Clock, Recorder
from tracemerge.timeline.arrays import Ints
from tracemerge.timeline.coded import groups

from .. import hip
from ..common.input import Input
from ..common.lines import sniffing, stamps, text
from ..common.lines.batch import UNKNOWN, Lines, Timing
from ..common.lines.calls import Failures, KernelNames
from ..common.lines.log import NOTHING, Dialect, Log
from ..common.lines.neighbours import AFTER, BEFORE, Neighbours, at_the_line_before
from ..common.lines.stamps import Prefix
from ..hip import RuntimeLog
from ..orc import messages as orc
from ..orc.drawing import Drawing
from ..stamped_log import detection, progress_bars
from ..stamped_log.headers import Grade, Headers
from ..stamped_log.messages import Messages, draw_instants, spread_out
from ..stamped_log.times import LineOrder
from ..zluda import log as zluda
from ..zluda.log import Calls

ANY_MARK = f"{hip.MARK}|{zluda.MARK}|{orc.MARK}"


class Stream:
    def __init__(self, log: Log, track_name: str, *, is_recorded: bool = False) -> None:
        """A log that `tracemerge record` stamped is drawn as one track."""
        self.log, self._out, self._track_name, self._is_recorded = log, log.out, track_name, is_recorded
        found = [] if is_recorded else dialects_of(log.file)
        # Below level 3 HIP prints only errors, which are too rare to tell the time of ZLUDA's calls by.
        self._hip_times_zluda = hip.DIALECT in found and sniffing.holds(log.file, hip.TIMED_CALL)
        self._zluda_tags_notes = zluda.DIALECT not in found or sniffing.holds(log.file, zluda.TAGGED_NOTES)
        self.orc_messages = orc.Messages(log.out)
        self._orc: Drawing | None = None
        self._ties = orc.Ties()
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
        lines = lines if self.log.clock.order_only else self._ties.broken(lines)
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
        return others if self._is_recorded else self._neighbours[writer].around(others, times)

    def _without_zluda(self, writer: int, lines: Lines, *, last: bool = False) -> Lines:
        if writer not in self._zluda and lines.have(zluda.MARK):
            self._zluda[writer] = self._zluda_calls(writer)
        return self._zluda[writer].read(lines, last=last) if writer in self._zluda else lines

    def _zluda_calls(self, writer: int) -> Calls:
        timer = self._hip if self._hip_times_zluda else None
        recorder = timer.recorder if timer else self.log.recorder
        self._cuda_failures = self._cuda_failures or Failures(recorder, "CUDA")
        return Calls(
            self.log.file,
            recorder,
            self.log.writers[writer],
            self._cuda_failures,
            self._kernel_names,
            tags_notes=self._zluda_tags_notes,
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
        recorder = self.log.recorder
        has_untimed_calls = self._orc or (self._zluda and not self._hip_times_zluda)
        may_use_hip = recorder.clock.order_only and not has_untimed_calls
        if may_use_hip and self._hip and self._hip.first_time is not None:
            lines, recorder = at_the_line_before(lines, self._hip.first_time), self._hip.recorder
        lines = spread_out(lines) if self._is_recorded else lines
        draw_instants(lines, recorder, self.log.writers, self._track_name, is_one_track=self._is_recorded)

    def _tie_to_hip(self, lines: Lines, clock: Clock, unit: Ints) -> None:
        if self._hip and self._hip.first_time is not None:
            order = self._orders.setdefault(clock, LineOrder(self._out, clock, self._hip.recorder.clock))
            order.add(lines.time, unit, *map(lines.column, (BEFORE, AFTER)))


def _without_bare_prefixes(lines: Lines) -> Lines:
    """What stood before a call on its line is no output if it is only tags or a logger's header."""
    is_bare = lines.column("glued") > 0
    if is_bare.any():
        rest = Headers.of(text.pick(lines.text, is_bare)).messages()
        is_bare[is_bare] = text.matches(rest, r"^(?:\S+ *[:|]|\[[^\]]*\]:?)?\s*$")
    return lines[~is_bare]


# Opening a file


def open_log(file: Input, out: Recorder, track_name: str = "Log") -> Stream:
    """The first lines show the log's grammars and its prefix."""
    dialect = _any_of(dialects_of(file), is_mostly_calls=is_call_log(file))
    return Stream(Log(file, out, dialect, _prefix(file, dialect)), track_name)


def read_call_log(file: Input, out: Recorder) -> None:
    stream = open_log(file, out)
    if dialects_of(file) or sniffing.has_anywhere(file, ANY_MARK):
        stream.read()
        return
    out.warn('it has no line of HIP, ZLUDA or ORC; for other text, set format = "log"')
    for lines in stream.log:
        stream.log.foreign(lines)


def read_orc_pair(files: Sequence[Input], out: Recorder) -> None:
    """A controller's log and an executor's, in an order in which messages are sent before they arrive."""
    streams = [
        open_log(file, out, f"Log of {side}")
        for file, side in zip(files, ("controller", "executor"), strict=False)
    ]
    clocks = [stream.log.clock for stream in streams]
    drawing = Drawing(out, [stream.log.recorder for stream in streams])

    def lines_of(index: int) -> Iterator[Lines]:
        for lines in streams[index].log:
            messages, others = streams[index].orc_messages.among(lines)
            lines = (others + messages).in_order()
            yield lines.having(
                file=np.full(len(lines), index), clock=np.full(len(lines), clocks.index(clocks[index]))
            )

    renumber, ties = all(clock.order_only for clock in clocks), orc.Ties()
    for lines in orc.in_causal_order([lines_of(0), lines_of(1)], renumber=renumber):
        lines = lines if any(clock.order_only for clock in clocks) else ties.broken(lines)
        is_message = lines.column("what") != UNKNOWN
        drawing.take(lines[is_message])
        for index, stream in enumerate(streams):
            stream.take_all_but_orc(lines[~is_message & (lines.column("file") == index)])
    drawing.finish()
    for stream in streams:
        stream.finish()


def _any_of(dialects: list[Dialect], *, is_mostly_calls: bool) -> Dialect:
    """A last line with no line end is cut if it begins like a call, or in a call log if it is one word."""
    mark, start, whole, remnant = (
        "|".join(getattr(each, key) for each in dialects) or NOTHING
        for key in ("mark", "start", "whole", "remnant")
    )
    return Dialect(mark, start, whole, remnant, other=r"\S\s+\S" if is_mostly_calls else "")


def _prefix(file: Input, dialect: Dialect) -> Prefix:
    if file.options.get("prefix") == "none" or "time_format" in file.options:
        return Prefix()
    if dialect.mark != NOTHING:
        # A date before a call is a collector's, unless a logger relays a few calls among its messages.
        prefix = stamps.choose_prefix(sniffing.lines_like(file, dialect.mark), dialect.start)
        lines = sniffing.lines_like(file, "")
        if any(prefix) and (is_call_log(file) or prefix.count(lines) >= sniffing.MOST * len(lines)):
            return prefix
    return detection.collectors_prefix(file)


# Which call logs the start of a file holds


@lru_cache(maxsize=1)
def dialects_of(file: Input) -> list[Dialect]:
    lines = sniffing.first_lines(file)
    return [
        each for each in (hip.DIALECT, zluda.DIALECT, orc.DIALECT) if text.matches(lines, each.mark).any()
    ]


def has_calls_of(file: Input, format: str) -> bool:
    """Whether its first lines have such a call. A README may quote some, so it must have little else."""
    mark = {"hip": hip.MARK, "zluda": zluda.MARK, "orc": orc.MESSAGE}[format]
    is_call = text.matches(sniffing.first_lines(file), mark)
    return bool(is_call.any() and (not sniffing.is_prose(file) or is_call.mean() >= sniffing.MOST))


def is_call_log(file: Input) -> bool:
    """Whether calls outnumber the other lines with times. ORC's need not, as its files are paired."""
    if sniffing.is_prose(file) or not dialects_of(file):
        return False
    if orc.DIALECT in dialects_of(file) and sniffing.holds(file, orc.MESSAGE):
        return True
    return not detection.has_more_messages_than(file, ANY_MARK)


def has_late_calls(file: Input) -> bool:
    """Whether a file has calls only after its first lines."""
    return not dialects_of(file) and sniffing.has_anywhere(file, ANY_MARK)
