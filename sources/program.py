"""The files that `tracemerge record` writes. Each line begins with Unix seconds, with nine decimals.

program.log    1790000000.000000100 tracemerge record 1: program
               1790000000.000500000 started 4100
               1790000002.000000000 ended 0
stdout.log     1790000000.000000200 tracemerge record 1: stdout
               1790000001.000000000 whatever the program printed
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path

from tracemerge.timeline import Group, Process, Recorder, SliceRole, Track

from .common.input import ENCODING, TIMEZONE, Input
from .common.lines import text
from .common.lines.batch import LineRecorder, Lines
from .common.lines.log import NOTHING, Dialect, Log
from .common.lines.stamps import UNIX_SECONDS
from .common.programs import program_of
from .reader import Option

PROGRAM = "program"
HEADER = re.compile(rb"\d{10}\.\d{9} tracemerge record 1: (\w+)\r?\n")
STARTED, ENDED = "started", "ended"

_TRACK = Track(Group(), "Program", order=-1)
_OBSERVED = "lines are drawn where they arrived, which is late if the program buffered them"


def stamp(nanoseconds: int) -> bytes:
    return b"%010d.%09d " % divmod(nanoseconds, 10**9)


def header(part: str) -> bytes:
    return f"tracemerge record 1: {part}\n".encode()


class ProgramReader:
    """A program that `tracemerge record` ran: its output, with any ZLUDA, HIP and ORC lines in it."""

    name = "program"
    options: Mapping[str, Option] = {
        "command": Option("what was run; the timeline gets only the program's name"),
        "rank": Option("its rank among the processes of a job", int),
        "encoding": ENCODING,
        # Its own stamps need none, but a recording sets it for the whole folder, which may hold nothing else.
        "timezone": TIMEZONE,
    }

    def detect(self, file: Input) -> bool:
        return bool(HEADER.match(file.text_head))

    def group(self, detected: Sequence[Input], unclaimed: Sequence[Input]) -> Iterable[Sequence[Input]]:
        folders: defaultdict[Path, list[Input]] = defaultdict(list)
        for file in detected:
            folders[file.path.parent].append(file)
        return [sorted(files, key=lambda file: _part_of(file) != PROGRAM) for files in folders.values()]

    def read(self, file: Input, out: Recorder) -> None:
        from .text_log.stream import Stream

        out.identify(rank=file.options.get("rank"))
        for each in (file, *file.companions):
            part, log = _part_of(each), _RecordedLog(each, out)
            if part == PROGRAM:
                _read_start_and_end(log)
            else:
                Stream(log, part, is_recorded=True).read()


def _part_of(file: Input) -> str:
    if not (found := HEADER.match(file.text_head)):
        raise file.error("was not written by `tracemerge record`; for another log, use the format `log`")
    return found[1].decode()


class _RecordedLog(Log):
    def __init__(self, file: Input, out: Recorder) -> None:
        super().__init__(file, out, Dialect(mark="", start=NOTHING, whole="."), UNIX_SECONDS)
        self.recorder = LineRecorder(out, self.clock, _OBSERVED)

    def __iter__(self) -> Iterator[Lines]:
        """All lines but the header."""
        return filter(len, (lines[lines.number > 1] for lines in super().__iter__()))


def _read_start_and_end(log: Log) -> None:
    """They are two instants. A slice between them would stretch every cut of the timeline."""
    out, is_running = log.out, False
    mark = partial(out.instant, log.clock, _TRACK, category="program", role=SliceRole.LOG)
    for lines in log:
        said = text.Captures(lines.text, rf"^(?:(?P<started>{STARTED})|{ENDED}) (?P<number>\d{{1,9}})$")
        log.foreign(lines[~said.found])
        columns = (said.has("started"), said.integers("number"), lines.time)
        for is_running, number, time in zip(*(each[said.found].tolist() for each in columns), strict=True):
            if is_running:
                command = program_of(log.file.options.get("command", ""))
                mark("started", time, args={"command": command, "pid": number})
                # This gives the rank to what other sources saw of the process.
                out.declare(Process(number))
            else:
                mark(f"ended with status {number}", time)
    if is_running:
        out.warn("the recording has no end: it still runs, or tracemerge was killed")
