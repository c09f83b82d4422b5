"""Finds the files of each process. They count from one zero, and share the numbers of their events."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

from tracemerge.timeline import Recorder

from ..common.input import Input
from ..common.lines import sniffing

_SUMMARY = "summary.csv"
# Types 1 to 3 are a device's traces.
_HOST_TRACE = re.compile(rb"VTF File Type\W+0\b")
_PID = re.compile(rb"\bPID\W+(\d{1,9})\b")


class XrtReader:
    """XRT's host trace: native_trace.csv and user_events.csv, placed by summary.csv."""

    name = "xrt"

    def detect(self, file: Input) -> bool:
        start = file.text_head[:512]
        return b"VTF File Version" in start and bool(_HOST_TRACE.search(start)) and sniffing.may_be_log(file)

    def group(self, detected: Sequence[Input], unclaimed: Sequence[Input]) -> Iterator[Sequence[Input]]:
        processes = defaultdict(list)
        for file in detected:
            processes[file.path.parent, _pid_of(file), repr(file.options), file.clock].append(file)
        for (folder, *_), files in processes.items():
            yield [
                *files,
                *(other for other in unclaimed if other.path.parent == folder and _is_summary(other)),
            ]

    def consults(self, file: Input) -> list[Path]:
        return [file.path.with_name(_SUMMARY)]

    def read(self, file: Input, out: Recorder) -> None:
        from .summary import Summary
        from .trace import read_process

        beside = [Input(path) for path in self.consults(file) if path.is_file()]
        summary = next(filter(_is_summary, (*file.companions, *beside)), None)
        traces = [file, *(other for other in file.companions if not _is_summary(other))]
        read_process(traces, _pid_of(file), Summary.of(summary) if summary else None, out)


def _pid_of(file: Input) -> int:
    return int(found[1]) if (found := _PID.search(file.text_head[:512])) else 0


def _is_summary(file: Input) -> bool:
    start = file.text_head[:512]
    return b"Profile Summary" in start and b"Msec since Epoch" in start
