"""Draws the calls and notes of one process."""

import numpy as np
from attrs import evolve

from tracemerge.timeline import Coded, Kind, SliceRole
from tracemerge.timeline.model.arguments import non_empty, only

from ..common.input import Input
from ..common.lines import text, values
from ..common.lines.batch import UNKNOWN, LineRecorder, Lines
from ..common.lines.calls import Failures, KernelNames
from ..common.lines.log import Dialect, Writer
from ..common.lines.values import ArgumentLists
from ..gpu import cuda_results
from ..gpu.calls import call_roles
from ..gpu.cuda_results import Outcome
from ..hip.neighbours import at_the_line_before
from . import functions
from .devices import Devices
from .grammar import KNOWN_NAME, MARK, TAG, WHOLE
from .records import Records, complete_groups, parse, untagged

DIALECT = Dialect(mark=MARK, start=rf"{TAG}| *(?:{KNOWN_NAME})\(", whole=WHOLE, remnant=r"\) +-> CU\w+$")

_TROUBLE = (
    r"^ *(?:Error|Unsupported|Unexpected|LZ4|Zstd|No function|Could not|Null pointer|CUDA error|Mismatched"
    r"|Invalid|Unknown (?:module|function)|(?:Export t|T)able length|Call to an unsupported)"
)
_SUFFIXES = {Outcome.ROUTINE: ".routine", Outcome.FAILURE: ".failed"}


class Calls:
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
        lines, others = untagged(lines)
        lines = self._held + lines
        lines, self._held = (lines, Lines.none()) if last else complete_groups(lines)
        if len(lines):
            records, foreign = parse(lines, tags_notes=self._tags_notes)
            others = (others + foreign).in_order()
            if len(records.lines):
                self._draw(self._timed(records))
        if last:
            self._devices.finish()
        return others

    def _draw(self, records: Records) -> None:
        lines, is_note = records.lines, ~records.name.where(bool)
        cases = Coded.from_columns(records.name, records.result)
        outcome = cases.map(lambda case: cuda_results.outcome(*case))
        status = cases.map(lambda case: cuda_results.driver_status(*case) or case[1])
        arguments = ArgumentLists(records.arguments, records.name, functions.signature)
        work = self._devices.follow(lines, records.name, arguments, outcome.among({Outcome.SUCCESS}))
        titles, message = text.titles(text.blanked(lines.text, ~is_note))
        trouble = is_note.copy()
        trouble[is_note] = text.matches(text.pick(lines.text, is_note), _TROUBLE)
        categories = [_category(*case) for case in cases.values]
        args = {
            **work,
            "returned": only(status.map(values.value), status.where(bool)),
            "called_by": only(records.name.take(records.parent), records.parent >= 0),
            "dark_table": non_empty(records.name.map(functions.dark_table)),
            "message": message,
        }
        self._recorder.draw(
            lines,
            self._writer.tracks(lines, "CUDA calls"),
            text.joined(text.expanded(records.name), titles),
            Coded([*categories, "zluda.note.trouble"], np.where(trouble, len(categories), cases.indices)),
            args,
            parsed=arguments.column,
            kind=np.full(len(lines), Kind.SLICE if self._recorder.clock.order_only else Kind.INSTANT),
            end=lines.time[records.last],
            role=np.where(is_note, SliceRole.LOG, call_roles(records.name)),
        )
        self._failures.mark(lines, outcome.among({Outcome.FAILURE}), records.name, status, self._writer.home)

    def _timed(self, records: Records) -> Records:
        if self._hip_start is None:
            return records
        lines = at_the_line_before(records.lines, self._hip_start)
        earliest, latest = lines.column("not_before_ns"), lines.column("not_after_ns")
        is_open = (earliest == UNKNOWN).any() or (latest == UNKNOWN).any()
        self._recorder.out.estimated(
            self._recorder.clock, None if is_open else int((latest - earliest).max())
        )
        self._recorder.out.note("ZLUDA logs no times: each call is drawn at the HIP line before it")
        return evolve(records, lines=lines)


def _category(name: str, result: str) -> str:
    suffix = _SUFFIXES.get(cuda_results.outcome(name, result), "")
    return f"cuda.{functions.library(name)}{suffix}" if name else "zluda.note"
