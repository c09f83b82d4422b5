"""The reader. It loads the modules that do its work only when it has a file."""

from collections.abc import Mapping

from tracemerge.timeline import Recorder

from ..common.input import ENCODING, Input, Option
from ..common.lines import sniffing, text
from .grammar import CLUE, COMMENT, HEAD, MARK, STACK


class FtraceReader:
    """Linux trace events as text, from tracefs, `trace-cmd report` or `perf script`."""

    name = "ftrace"
    options: Mapping[str, Option] = {"encoding": ENCODING}

    def detect(self, file: Input) -> bool:
        if file.text_head.lstrip().startswith(b"# tracer: "):
            return sniffing.may_be_log(file)
        if sniffing.is_prose(file) or not sniffing.holds(file, MARK, CLUE):
            return False
        lines = sniffing.lines_like(file, f"{COMMENT}|{STACK}", invert=True)
        return 2 * int((text.matches(lines, MARK) & text.matches(lines, HEAD)).sum()) >= max(len(lines), 1)

    def read(self, file: Input, out: Recorder) -> None:
        from .trace import Trace

        Trace(file, out).read()
