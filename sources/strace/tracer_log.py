"""Takes the thread and the time off each of the tracer's lines, and joins those that were broken."""

from collections.abc import Mapping

import numpy as np

from tracemerge.timeline import Recorder, arrays

from ..common.input import Input
from ..common.lines import sniffing, text
from ..common.lines.batch import UNKNOWN, LineRecorder, Lines
from ..common.lines.calls import broken_calls, held_from
from ..common.lines.log import Dialect, Log
from ..common.lines.stamps import Form, Stamps
from ..common.lines.text import Shapes
from ..orc.wire import Frames
from ..stamped_log import progress_bars
from ..stamped_log.messages import draw_instants
from . import grammar
from .calls import Calls
from .tasks import Owners, Tasks

_RECIPE = "for times, record it with `strace -f -ttt -T -s 0 -o FILE COMMAND`"
_DIALECT = Dialect(grammar.MARK, grammar.START, grammar.WHOLE, grammar.REMNANT, _RECIPE)
# Within the tracer's own line, an id is in a string.
_LATE_ID = r'^(?P<output>[^"(]+?)\[pid +\d'


def read_run(files: Mapping[Input, int], out: Recorder, hides_buffers: bool) -> None:
    """Reads the files of one run, each given with the one thread that it is about, or 0."""
    tasks, frames, stamps = Tasks(out), Frames(out), None
    for file, tid in files.items():
        log = Log(file, out, _DIALECT)
        ours = text.pick(log.first_lines, text.matches(log.first_lines, f"^{grammar.START}"))
        header = text.Captures(ours, grammar.HEADER)
        is_stamped = 2 * header.has("whole").sum() > len(ours)
        if is_stamped and stamps and not stamps.is_relative:
            stamps.restart()  # the files count their days from the same midnight
        elif is_stamped:
            stamps = Stamps(file, header, Form.DELTA)
        tracer_log = _TracerLog(
            log, stamps if is_stamped else None, tasks, frames, Owners(tid), hides_buffers
        )
        for lines in log:
            tracer_log.read(lines)
        tracer_log.read(Lines.none(), last=True)
    processes = tasks.settle()
    # The lines of several files have an order only if they are stamped finely, on one clock.
    if len(files) == 1 or (stamps and not stamps.is_relative and stamps.clock.resolution < 10**6):
        frames.draw(tracer_log.recorder, processes)


class _TracerLog:
    def __init__(
        self,
        log: Log,
        stamps: Stamps | None,
        tasks: Tasks,
        frames: Frames,
        owners: Owners,
        hides_buffers: bool,
    ) -> None:
        self._log, self._stamps, self._tasks, self._owners = log, stamps, tasks, owners
        self.recorder = LineRecorder(log.out, stamps.clock) if stamps else log.recorder
        is_ltrace = bool(text.matches(log.first_lines, grammar.LTRACE).any())
        self._calls = Calls(self.recorder, tasks, frames, is_ltrace=is_ltrace, hides_buffers=hides_buffers)
        self._time = stamps.first if stamps else 0
        self._held = Lines.none()
        self._has_calls = len(log.first_lines) > 0 or sniffing.has_anywhere(log.file, grammar.MARK)
        has_returns = text.matches(log.first_lines, r"\) += [^?]").any()
        if stamps and has_returns and not text.matches(log.first_lines, grammar.DURATION).any():
            log.out.note("calls on one line have no duration, and are instants; record with `-T`")

    def read(self, lines: Lines, *, last: bool = False) -> None:
        lines = self._joined(self._held + self._without_header(lines), last)
        self._calls.waiting, lines = self._owners.assign(self._calls.waiting, lines)
        self._calls.read(lines, last=last)
        if last and self._owners.first:
            self._tasks.nameless = self._owners.first

    def _without_header(self, lines: Lines) -> Lines:
        if not len(lines):
            return lines
        lines, heads = _from_id_on(lines)
        header = text.Captures(heads, grammar.HEADER)
        starts = header.has("begins")
        tid = np.where(starts, np.maximum(header.integers("pid"), header.integers("tid")), UNKNOWN)
        headed = starts & ((tid != UNKNOWN) | header.has("whole"))
        if self._stamps:
            # Only the tracer's lines may move the date on, or add to a sum of deltas.
            header.found &= starts
            time, timed = self._log.times(self._stamps, header)
            starts &= header.has("whole")
            lines = self._log.with_own_times(lines, self.recorder.clock, time, timed, self._time)
            self._time = int(lines.time[-1])
        for group in ("task", "comm"):
            if (named := header.has(group) & starts).any():
                self._tasks.name_threads(tid[named], text.pick(header.text(group), named))
        body = text.between(lines.text, np.where(starts, header.span("end")[1], 0))
        # `starts` counts the signs that a line is the tracer's: it begins like a call, and it has a header.
        lines = lines.with_text(body).having(thread=tid, starts=starts.astype(np.int64) + headed)
        return self._without_notices(lines)

    def _without_notices(self, lines: Lines) -> Lines:
        """On stderr, `strace: Process 4101 attached` lands in the middle of the call that made it."""
        is_notice = text.ends_with(lines.text, " attached") | text.ends_with(lines.text, " threads")
        rows = np.flatnonzero(is_notice)
        if not len(rows):
            return lines
        notice = text.Captures(text.pick(lines.text, rows), grammar.ATTACHED)
        attached = np.full(len(lines), UNKNOWN)
        attached[rows] = notice.integers("tid")
        for pid in attached[rows[notice.has("threads")]].tolist():
            self._tasks.attach(pid)
        texts = arrays.substituted(lines.text, rows, notice.before("start"))
        return lines.with_text(texts).having(attached=attached)

    def _joined(self, lines: Lines, last: bool) -> Lines:
        """The tracer's lines. What it traces shares its stderr, and breaks a line wherever it writes."""
        lines, self._held = _without_false_suspensions(lines), Lines.none()
        starts = lines.column("starts") > 0
        ends = text.matches(lines.shapes, f"{grammar.ENDS}|{grammar.EVENT}")
        marks = np.flatnonzero(starts | ends)
        if len(marks) and not ends[marks[-1]] and not last:
            lines, self._held = held_from(lines, int(marks[-1]))
            starts, ends = starts[: len(lines)], ends[: len(lines)]
        first, rest = broken_calls(starts, ends)
        whole = text.joined(text.pick(lines.text, first), text.pick(lines.text, rest))
        ends[first] = True
        # With no header and no ending, `name(` is likelier the program's own text.
        ours = starts & (ends | (lines.column("starts") > 1))
        foreign = ~ours
        foreign[rest] = False
        self._draw_other_output(lines[foreign & (text.lengths(lines.text) > 0)])
        self._owners.announce(lines)
        return lines.with_text(arrays.substituted(lines.text, first, whole))[ours]

    def _draw_other_output(self, lines: Lines) -> None:
        if not self._has_calls:  # the reader was forced on some other text
            self._log.foreign(lines)
            return
        lines = progress_bars.last_states(self._log.unbroken(lines), self._log.out)
        draw_instants(lines, self.recorder, self._log.writers, "Log", is_one_track=False)


def _from_id_on(lines: Lines) -> tuple[Lines, Shapes]:
    """The lines without any output that had no line end and so precedes the id, and their heads."""
    heads = grammar.heads(lines.text)
    if text.matches(heads, _LATE_ID).any():
        start = text.Captures(heads, _LATE_ID).span("output")[1]
        lines = lines.with_text(text.between(lines.text, start))
        heads = grammar.heads(lines.text)
    return lines, heads


def _without_false_suspensions(lines: Lines) -> Lines:
    """With `-z` or `-Z`, a call may be called unfinished and then go on, bare, on the next line."""
    bare = np.flatnonzero(lines.column("starts")[1:] == 0)
    rows = bare[text.matches(text.pick(lines.text, bare + 1), r"^[^(]*\) += ")]
    begun = text.Captures(text.pick(lines.text, rows), grammar.SUSPENDED).before("close")
    return lines.with_text(arrays.substituted(lines.text, rows, begun))
