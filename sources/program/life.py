"""Marks the program's start and end. A slice between them would stretch every cut of the timeline."""

from tracemerge.timeline import Group, Process, Recorder, SliceRole, Track

from ..common.input import Input
from ..common.lines import text
from ..common.programs import program_of
from .grammar import ENDED, STARTED
from .stamped import StampedFile

_TRACK = Track(Group(), "Program", order=-1)


def read_life(file: Input, out: Recorder) -> None:
    log, is_running = StampedFile(file, out), False
    for lines in log:
        said = text.Captures(lines.text, rf"^(?:(?P<started>{STARTED})|{ENDED}) (?P<number>\d{{1,9}})$")
        log.foreign(lines[~said.found])
        columns = (said.has("started"), said.integers("number"), lines.time)
        for is_running, number, time in zip(*(each[said.found].tolist() for each in columns), strict=True):
            if is_running:
                args = {"command": program_of(file.options.get("command", "")), "pid": number}
                out.instant(
                    log.clock, _TRACK, "started", time, category="program", args=args, role=SliceRole.LOG
                )
                # This gives the rank to what other sources saw of the process.
                out.declare(Process(number))
            else:
                out.instant(
                    log.clock,
                    _TRACK,
                    f"ended with status {number}",
                    time,
                    category="program",
                    role=SliceRole.LOG,
                )
    if is_running:
        out.warn("the recording has no end: it still runs, or tracemerge was killed")
