"""Calls, signals and exits, from lines that have their thread and their time."""

import re
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from attrs import evolve

from tracemerge.timeline import Coded, Kind, arrays
from tracemerge.timeline.arrays import Ints, Mask
from tracemerge.timeline.model.arguments import entry_values, non_empty, only

from ..common.lines import text
from ..common.lines.batch import LineRecorder, Lines, Timing
from ..common.lines.calls import pair_calls
from ..common.lines.text import Shapes
from ..common.lines.values import typed_entries
from ..gpu.calls import call_roles
from ..gpu.cuda_results import driver_status
from ..orc.wire import Frames
from . import grammar
from .tasks import Tasks, describes_task

_SECOND = 10**9
_NEVER_RETURNS = re.compile(r"(?:SYS_|_)?(?:exit|exit_group|exec[lv]\w*|abort|pthread_exit|(?:sig)?longjmp)")


class _Parts:
    """The pieces of each call's line. What a line lacks is empty."""

    def __init__(self, bodies: pa.StringArray) -> None:
        heads = grammar.heads(bodies)
        call, resumed = text.Captures(heads, grammar.CALL), text.Captures(heads, grammar.RESUMED)
        self.resumed = resumed.found
        name = text.between(bodies, *np.maximum(call.span("name"), resumed.span("name")))
        self.name = Coded.from_arrow(name)
        self.library = call.text("library")
        # Strings make lines unlike each other, so the end is looked for in what follows the last one.
        tail_start = text.after_last(bodies, '"')
        timed = text.Captures(text.between(bodies, tail_start), grammar.DURATION)
        duration = timed.integers("whole") * _SECOND + timed.nanoseconds("fraction")
        self.duration = np.where(timed.has("whole"), duration, -1)
        tails = Shapes(timed.before("start"))
        tail_size, suspended = text.lengths(tails.texts), text.Captures(tails, grammar.SUSPENDED)
        size = tail_start + tail_size
        close, result = tail_start + np.array(text.Captures(tails, grammar.RESULT).span("close", tail_size))
        for pattern in grammar.OTHER_RESULTS:
            if len(rows := np.flatnonzero((close == size) & ~suspended.found)):
                whole = text.between(text.pick(bodies, rows), 0, size[rows])
                close[rows], result[rows] = text.Captures(whole, pattern).span("close", size[rows])
        self.returned: Mask = (close < size) & ~suspended.found
        start = np.maximum(call.span("open")[1], resumed.span("open")[1])
        stop = np.where(self.returned, close, tail_start + suspended.span("close", tail_size)[0])
        self.arguments = text.between(bodies, np.minimum(start, size), stop)
        self.result = text.between(bodies, np.where(self.returned, result, size), size)


class Calls:
    def __init__(
        self, recorder: LineRecorder, tasks: Tasks, frames: Frames, *, is_ltrace: bool, hides_buffers: bool
    ) -> None:
        self._frames, self._hides_buffers = frames, hides_buffers
        self._recorder, self._tasks, self._is_ltrace = recorder, tasks, is_ltrace
        self._tool = "ltrace" if is_ltrace else "strace"
        self.waiting = Lines.none()
        """Calls that may yet be resumed."""

    def read(self, lines: Lines, *, last: bool) -> None:
        is_event = text.starts_with(lines.text, "--- ") | text.starts_with(lines.text, "+++ ")
        events, lines = lines[is_event], self.waiting + lines[~is_event]
        if len(lines):
            self._calls(lines, last)
        if len(events):
            self._events(events)

    def _calls(self, lines: Lines, last: bool) -> None:
        parts = _Parts(lines.text)
        begins, ends = ~parts.resumed & ~parts.returned, parts.resumed & parts.returned
        partner, waiting = pair_calls(lines, parts.name, begins, ends, last=last)
        self.waiting = lines[waiting]
        # Among other lines, ltrace may resume a call only to suspend it again.
        again = parts.resumed & ~parts.returned
        self._recorder.out.tally("calls suspended once more", np.count_nonzero(again))
        rows = np.flatnonzero(~waiting & ~again & ~(ends & (partner >= 0)))
        if len(rows):
            self._draw(lines, parts, rows, np.where(partner[rows] < 0, rows, partner[rows]))

    def _draw(self, lines: Lines, parts: _Parts, first: Ints, final: Ints) -> None:
        """`first` and `final` are the rows where each call begins and ends."""
        calls, split = lines[first], final != first
        name = parts.name.take(first).map(lambda name: name or "(unnamed)")
        kind, end = self._extents(lines, parts, first, final)
        kind[~parts.returned[final] & ~name.where(_NEVER_RETURNS.fullmatch)] = Kind.UNFINISHED
        arguments = self._arguments(parts.arguments, first, final)
        result = text.Captures(text.pick(parts.result, final), grammar.RESULT_PARTS)
        written, error = result.before("rest"), Coded.from_arrow(result.text("error"))
        error = _with_driver_errors(error, name, written) if self._is_ltrace else error
        coded = pc.dictionary_encode(written)
        keys = text.expanded(Coded(["returned"], np.zeros(len(coded.dictionary), np.int32)))
        values, codes = typed_entries(keys, coded.dictionary, str), arrays.to_numpy(coded.indices)
        shown = _without_command_lines(arguments, name)
        shown = _without_buffers(shown, name) if self._hides_buffers else shown
        args: dict[str, Any] = {
            "arguments": non_empty(shown),
            "error": non_empty(error),
            "detail": non_empty(result.after("rest")),
            "library": non_empty(text.pick(parts.library, first)),
            "duration_ns": only(parts.duration[final], (parts.duration[final] >= 0) & (end < 0)),
            "resumed_line": only(lines.number[final], split),
            "incomplete": non_empty(
                Coded(["", "its start is not in the log"], parts.resumed[first].astype(np.int8))
            ),
        }
        failed = error.where(_is_failure)
        category = Coded((self._tool, f"{self._tool}.failed"), failed.astype(np.int8))
        tracks = self._tasks.tracks(calls.column("thread"))
        has_result = parts.returned[final]
        returned = arrays.lists(arrays.offsets_of(has_result), arrays.coded(codes[has_result], values))
        ids = self._recorder.draw(
            calls, tracks, name, category, args, parsed=returned, kind=kind, end=end, role=call_roles(name)
        )
        self._recorder.out.failures(ids[failed], "error")
        if not self._is_ltrace and len(rows := np.flatnonzero(name.among(("read", "write")))):
            is_write = name.take(rows).among(("write",))
            transfers = lines[np.where(is_write, first[rows], final[rows])].with_text(
                text.pick(arguments, rows)
            )
            time = np.where(is_write, transfers.time, np.maximum(transfers.time, end[rows]))
            self._frames.read(evolve(transfers, time=time), is_write, text.pick(written, rows))
        rows = np.flatnonzero(name.where(describes_task))
        tids, names = calls.column("thread")[rows].tolist(), name.take(rows).to_list()
        listings, results = (
            text.pick(arguments, rows).to_pylist(),
            entry_values(text.pick(values, codes[rows])),
        )
        for call in zip(tids, names, listings, results, strict=True):
            self._tasks.learn(*call)

    def _extents(self, lines: Lines, parts: _Parts, first: Ints, final: Ints) -> tuple[Ints, Ints]:
        """Each call's kind, and its end or -1. With no `-T` and no second line, a call is an instant."""
        begin, stamp, duration = lines.time[first], lines.time[final], parts.duration[final]
        clock, split = self._recorder.clock, (final != first) & (stamp >= begin)
        if clock.order_only:
            end = np.where(split, stamp, -1)
        else:
            measured = (lines.timing[first] == Timing.MEASURED) & (lines.timing[final] == Timing.MEASURED)
            # Durations from starts that are rounded to seconds would nest falsely.
            usable = measured & ~parts.resumed[first] & (clock.resolution < _SECOND)
            # ltrace's own duration can be that of a nested call.
            by_stamps = split & ((duration < 0) | self._is_ltrace)
            end = np.select([usable & by_stamps, usable & (duration >= 0)], [stamp, begin + duration], -1)
        return np.where(end < 0, Kind.INSTANT, Kind.SLICE), end

    def _arguments(self, pieces: pa.StringArray, first: Ints, final: Ints) -> pa.StringArray:
        split = np.flatnonzero(final != first)
        rest = text.pick(pieces, final[split])
        rest = pc.ascii_ltrim_whitespace(rest) if self._is_ltrace else rest
        joined = text.joined(text.pick(pieces, first[split]), rest)
        whole = arrays.substituted(text.pick(pieces, first), split, joined)
        if self._is_ltrace:
            whole = pc.replace_substring_regex(whole, grammar.DEMANGLED_SIGNATURE, "", max_replacements=1)
        return pc.ascii_trim_whitespace(whole)

    def _events(self, lines: Lines) -> None:
        tid, is_exit = lines.column("thread"), text.starts_with(lines.text, "+")
        inside = text.Captures(lines.shapes, r"^... (?P<what>.*?)(?: ---| \+\+\+)?$").text("what")
        signal = text.Captures(inside, r"^SIG\w+(?P<gap> |$)")
        detail = only(Coded.from_arrow(signal.after("gap")), signal.found)
        categories = [f"{self._tool}.{what}" for what in ("event", "signal", "exit")]
        category = Coded(categories, signal.found + 2 * is_exit)
        tracks, name = self._tasks.tracks(tid), signal.before("gap")
        self._recorder.draw(lines, tracks, name, category, {"detail": detail})
        for leader in tid[text.matches(inside, r"^Called exec")].tolist():
            self._tasks.lead(leader)
        if is_exit.any():
            self._tasks.last_to_exit = int(tid[is_exit][-1])


def _with_driver_errors(error: Coded[str], name: Coded[str], results: pa.StringArray) -> Coded[str]:
    """ltrace is how ZLUDA's users look at CUDA calls, whose results it prints as numbers."""
    rows = np.flatnonzero(name.where(re.compile("cu[A-Z]").match) & ~text.matches(results, "^0$"))
    status = Coded.from_arrow(text.pick(results, rows)).map(lambda r: driver_status("cuInit", r) or "")
    indices = error.indices.copy()
    indices[rows] = len(error.values) + status.indices
    return Coded([*error.values, *status.values], indices)


def _is_failure(error: str) -> bool:
    return bool(error) and not error.startswith("ERESTART")


# Secrets
#
# People pass timelines on, so these take out of the arguments what may be private.


_STARTS_PROGRAM = re.compile(r"(?:SYS_|_*)(?:f?exec[lv]\w*|posix_spawnp?)")
_RUNS_SHELL = re.compile(r"system|popen|wordexp")
# The strings of these calls are paths, addresses or names. Those of any other may be data.
_HAS_ONLY_NAMES = re.compile(
    r"(?:f|l|newf|sym|read|un)?(?:open|creat|stat|statx|statfs|access|chdir|mkdir|rmdir|mknod|rename|link"
    r"|chmod|chown|truncate|utimens)(?:at)?\d*"
    r"|execve(?:at)?|getcwd|inotify_add_watch|memfd_create|prctl|connect|bind|accept4?|get(?:sock|peer)name"
)
_STRING = r'"(?:[^"\\]|\\.)*(?:"|\\?$)(?:\.\.\.)?'


def _without_command_lines(arguments: pa.StringArray, name: Coded[str]) -> pa.StringArray:
    """A call that starts a program keeps that program's path, but neither its arguments nor its variables."""
    arguments = _replaced(
        arguments, name.where(_STARTS_PROGRAM.fullmatch), r'^((?:[^"\[,]*, )?"[^"]*", )?.+', r"\1..."
    )
    return _replaced(arguments, name.where(_RUNS_SHELL.fullmatch), r".+", "...")


def _without_buffers(arguments: pa.StringArray, name: Coded[str]) -> pa.StringArray:
    """As `strace -s 0` would have printed them."""
    return _replaced(arguments, ~name.where(_HAS_ONLY_NAMES.fullmatch), _STRING, '""...')


def _replaced(texts: pa.StringArray, where: Mask, pattern: str, replacement: str) -> pa.StringArray:
    rows = np.flatnonzero(where)
    changed = pc.replace_substring_regex(text.pick(texts, rows), pattern, replacement)
    return arrays.substituted(texts, rows, changed)
