"""One of a recording's files, opened as a log."""

from collections.abc import Iterator

from tracemerge.timeline import Recorder

from ..common.input import Input
from ..common.lines.batch import LineRecorder, Lines
from ..common.lines.log import NOTHING, Dialect, Log
from ..common.lines.stamps import UNIX_SECONDS

_OBSERVED = "lines are drawn where they arrived, which is late if the program buffered them"


class StampedFile(Log):
    def __init__(self, file: Input, out: Recorder) -> None:
        super().__init__(file, out, Dialect(mark="", start=NOTHING, whole="."), UNIX_SECONDS)
        self.recorder = LineRecorder(out, self.clock, _OBSERVED)

    def __iter__(self) -> Iterator[Lines]:
        """All but the header."""
        return filter(len, (lines[lines.number > 1] for lines in super().__iter__()))
