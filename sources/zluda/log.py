"""The lines of ZLUDA's log in all its generations, drawn as calls and notes. The patterns are RE2's.

    [ZLUDA_TRACE] cublasCreate_v2(handle: 0x5500) -> CUBLAS_STATUS_SUCCESS
    [ZLUDA_TRACE]     cuLibraryLoadData(library: 0x6100) -> CUDA_SUCCESS
    [ZLUDA_TRACE]         Saved module to module_0003_01.ptx

`log.txt` has no tag, and the stderr of versions 3 and 4 has it on calls only.
"""

import numpy as np
import pyarrow as pa
from attrs import frozen

from tracemerge.timeline import Coded, Kind, SliceRole, arrays
from tracemerge.timeline.arrays import Ints, Mask
from tracemerge.timeline.model.arguments import non_empty, only

from ..common.input import Input
from ..common.lines import text, values
from ..common.lines.batch import UNKNOWN, LineRecorder, Lines
from ..common.lines.calls import MAX_HELD_LINES, Failures, KernelNames, broken_calls, held_from
from ..common.lines.log import Dialect, Writer
from ..common.lines.neighbours import at_the_line_before
from ..gpu import cuda_results
from ..gpu.calls import call_roles
from ..gpu.cuda_results import DRIVER_ERRORS, Outcome
from .devices import Devices
from .driver import dark_table, library, signature

TAG = r"\[ZLUDA_(?:DUMP|TRACE)\] "
TAGGED_NOTES = r"\[ZLUDA_TRACE\] |\[ZLUDA_DUMP\]     "
"""Found in a log of a version that tags its notes too."""
DARK_NAME = r"\{[\w:-]+\}(?:::\w+)?"
KNOWN_NAME = rf"(?:cu[A-Z]|cu(?:blas|dnn|fft|sparse|solver|rand)|nvml|NvAPI_|nvapi_)\w*|{DARK_NAME}"
RESULT = r"\) +-> (?P<result>[\w-]+|\(\w*\)|\(INTERNAL ERROR\))$"
MARK = rf"{TAG}|(?:^|\s)(?:{KNOWN_NAME})\(.*\) +-> (?:[A-Z]\w+|-?\d\w*|\([A-Z ]*\))$"
CALL = rf"^ *(?:{KNOWN_NAME})\("
WHOLE = rf"\) +-> (?:\w+_SUCCESS|UNKNOWN|\([A-Z ]*\)|CUDA_ERROR_(?:{'|'.join(DRIVER_ERRORS.values())}))$"


# Telling calls and notes from other output


_HEAD = rf"^(?P<indent> *)(?:(?P<name>\w+|{DARK_NAME})(?P<open>\())?"
_INDENT = 4
_MAX_DEPTH = 32


@frozen(eq=False)
class _Records:
    """Calls and notes, in the log's order. A note has no name."""

    lines: Lines
    name: Coded[str]
    arguments: pa.StringArray
    result: Coded[str]
    parent: Ints
    """The row of the call that made this one, or -1."""
    last: Ints
    """The last row that is nested in this one, or its own."""


def _untagged(lines: Lines) -> tuple[Lines, Lines]:
    """The lines without their tags, and any output with no line end that preceded a tag or a call."""
    tag = text.Captures(lines.shapes, f"(?P<tag>{TAG})")
    glued, start = map(np.copy, tag.span("tag"))
    rows = np.flatnonzero(~tag.found)
    rows = rows[~text.matches(text.pick(lines.text, rows), CALL)]
    late = text.Captures(text.pick(lines.text, rows), rf"(?P<gap>\S\s) *(?:{KNOWN_NAME})\(.*{RESULT}")
    glued[rows] = start[rows] = late.span("gap")[1]
    bodies = lines.with_text(text.between(lines.text, start))
    return bodies.having(tagged=tag.found.astype(np.int8)), lines.glued_before(glued)


def _complete_groups(lines: Lines) -> tuple[Lines, Lines]:
    """The lines up to the last outermost call, and the rest, to which more may belong."""
    skipped = max(len(lines) - MAX_HELD_LINES, 0)
    rows = skipped + np.flatnonzero(text.matches(lines.text[skipped:], rf"^(?:{KNOWN_NAME})\("))
    return held_from(lines, int(rows[-1]) if len(rows) else 0)


def _parse(lines: Lines, *, tags_notes: bool) -> tuple[_Records, Lines]:
    """The records, and the lines that are not ZLUDA's."""
    lines = _mended(lines)
    head, tail = text.Captures(lines.shapes, _HEAD), text.Captures(lines.shapes, f"(?P<close>{RESULT})")
    tagged, indent = lines.column("tagged") > 0, head.span("indent")[1]
    is_known = text.matches(lines.shapes, CALL)
    # With neither tag nor result, a line may be source code in a traceback.
    is_call = np.where(tail.found, is_known | (tagged & head.has("open")), is_known & tagged)
    is_call |= is_known & ~tail.found & text.matches(lines.shapes, r"^(?:    )*[^ (]+\(\w+: ")
    ours = is_call | (tagged & (text.lengths(lines.text) > 0))
    if not tags_notes:
        ours |= _follow(lines, ours, (indent > 0) & (indent % _INDENT == 0))
    stop = tail.span("close", text.lengths(lines.text))[0]
    start, name_stop = head.span("open")[1], head.span("name")[1]
    name = text.pick(text.between(lines.text, indent, np.where(is_call, name_stop, 0)), ours)
    arguments = text.pick(text.between(lines.text, start, np.where(is_call, stop, 0)), ours)
    result = Coded.from_arrow(text.pick(tail.text("result"), ours))
    nesting = _nesting(np.minimum(indent // _INDENT, _MAX_DEPTH)[ours], is_call[ours])
    return _Records(lines[ours], Coded.from_arrow(name), arguments, result, *nesting), lines[~ours]


def _mended(lines: Lines) -> Lines:
    """Strings are not escaped, so one with a line end in it spreads its call over several lines."""
    starts = text.matches(lines.shapes, CALL) | (lines.column("tagged") > 0)
    rows = np.column_stack(broken_calls(starts, text.matches(lines.shapes, RESULT))).tolist()
    spread = [(first, last) for first, last in rows if "(" in lines.text[first].as_py()]
    if not spread:
        return lines
    whole = arrays.strings(["\n".join(lines.text[first : last + 1].to_pylist()) for first, last in spread])
    kept = np.ones(len(lines), bool)
    for first, last in spread:
        kept[first + 1 : last + 1] = False
    return lines.with_text(arrays.substituted(lines.text, np.array(spread)[:, 0], whole))[kept]


def _follow(lines: Lines, ours: Mask, indented: Mask) -> Mask:
    """The indented lines that come straight after one of ours, or after another such line."""
    chained = indented & ~ours & (np.diff(lines.number, prepend=-1) == 1)
    chain_start = arrays.latest(~chained)
    follows: Mask = chained & (chain_start >= 0) & ours[chain_start]
    return follows


def _nesting(depth: Ints, is_call: Mask) -> tuple[Ints, Ints]:
    rows = np.arange(len(depth))
    parent, last = np.full(len(depth), -1), rows.copy()
    levels = np.unique(depth).tolist()
    for level in levels[1:]:
        above = arrays.latest(depth < level)
        here = (depth == level) & (above >= 0) & is_call[above]
        parent[here] = above[here]
    for level in reversed(levels[1:]):
        nested = (depth == level) & (parent >= 0)
        np.maximum.at(last, parent[nested], last[nested])
    return parent, last


# Drawing them


DIALECT = Dialect(mark=MARK, start=rf"{TAG}| *(?:{KNOWN_NAME})\(", whole=WHOLE, remnant=r"\) +-> CU\w+$")

_TROUBLE = (
    r"^ *(?:Error|Unsupported|Unexpected|LZ4|Zstd|No function|Could not|Null pointer|CUDA error|Mismatched"
    r"|Invalid|Unknown (?:module|function)|(?:Export t|T)able length|Call to an unsupported)"
)
_SUFFIXES = {Outcome.ROUTINE: ".routine", Outcome.FAILURE: ".failed"}


class Calls:
    """Draws the calls and notes of one process."""

    def __init__(
        self,
        file: Input,
        recorder: LineRecorder,
        writer: Writer,
        failures: Failures,
        kernel_names: KernelNames,
        *,
        tags_notes: bool,
        hip_start: int | None,
    ) -> None:
        """Unless the log `tags_notes`, an indented line after a call is taken for one.

        If HIP's lines are to time the calls, `hip_start` is the first of their times.
        """
        self._recorder, self._writer, self._failures = recorder, writer, failures
        self._devices = Devices(recorder, file, writer, kernel_names)
        self._tags_notes, self._hip_start = tags_notes, hip_start
        self._held = Lines.none()

    def read(self, lines: Lines, *, last: bool = False) -> Lines:
        """Draws ZLUDA's lines, and returns the others."""
        lines, others = _untagged(lines)
        lines = self._held + lines
        lines, self._held = (lines, Lines.none()) if last else _complete_groups(lines)
        if len(lines):
            records, foreign = _parse(lines, tags_notes=self._tags_notes)
            others = (others + foreign).in_order()
            if len(records.lines):
                self._draw(records)
        if last:
            self._devices.finish()
        return others

    def _draw(self, records: _Records) -> None:
        lines, is_note = self._timed(records.lines), ~records.name.where(bool)
        cases = Coded.from_columns(records.name, records.result)
        outcome = cases.map(lambda case: cuda_results.outcome(*case))
        status = cases.map(lambda case: cuda_results.driver_status(*case) or case[1])
        arguments = values.argument_lists(records.arguments, records.name, signature)
        work = self._devices.follow(lines, records.name, arguments, outcome.among({Outcome.SUCCESS}))
        titles, message = text.titles(text.blanked(lines.text, ~is_note))
        trouble = is_note.copy()
        trouble[is_note] = text.matches(text.pick(lines.text, is_note), _TROUBLE)
        categories = [_category(*case) for case in cases.values]
        args = {
            **work,
            "returned": only(status.map(values.value), status.where(bool)),
            "called_by": only(records.name.take(records.parent), records.parent >= 0),
            "dark_table": non_empty(records.name.map(dark_table)),
            "message": message,
        }
        ids = self._recorder.draw(
            lines,
            self._writer.tracks(lines, "CUDA calls"),
            text.joined(text.expanded(records.name), titles),
            Coded([*categories, "zluda.note.trouble"], np.where(trouble, len(categories), cases.indices)),
            args,
            parsed=arguments,
            kind=np.full(len(lines), Kind.SLICE if self._recorder.clock.order_only else Kind.INSTANT),
            end=lines.time[records.last],
            role=np.where(is_note, SliceRole.LOG, call_roles(records.name)),
        )
        failed = outcome.among({Outcome.FAILURE})
        self._recorder.out.failures(ids[failed], "returned")
        self._failures.mark(lines, failed, records.name, status, self._writer.home)

    def _timed(self, lines: Lines) -> Lines:
        if self._hip_start is None:
            return lines
        lines = at_the_line_before(lines, self._hip_start)
        earliest, latest = lines.column("not_before_ns"), lines.column("not_after_ns")
        is_open = (earliest == UNKNOWN).any() or (latest == UNKNOWN).any()
        self._recorder.out.estimated(
            self._recorder.clock, None if is_open else int((latest - earliest).max())
        )
        self._recorder.out.note("ZLUDA logs no times: each call is drawn at the HIP line before it")
        return lines


def _category(name: str, result: str) -> str:
    suffix = _SUFFIXES.get(cuda_results.outcome(name, result), "")
    return f"cuda.{library(name)}{suffix}" if name else "zluda.note"
