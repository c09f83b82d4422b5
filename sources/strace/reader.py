"""The strace reader."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path, PurePath

from tracemerge.timeline import Recorder

from ..common.input import Input
from ..common.lines import sniffing, stamps, text
from ..stamped_log import detection
from . import grammar


class StraceReader:
    """strace and ltrace, with any of `-f`, `-ff`, `-ttt`, `-tt`, `-r` and `-T`."""

    name = "strace"
    options = stamps.OPTIONS

    def detect(self, file: Input) -> bool:
        if not sniffing.holds(file, grammar.MARK, grammar.CLUE):
            return False
        lines = sniffing.lines_like(file, grammar.MARK)
        lines = stamps.choose_prefix(lines, grammar.START).strip(lines)
        ours = text.pick(lines, text.matches(lines, f"^{grammar.START}"))
        certain = int(text.matches(ours, grammar.UNMISTAKABLE).sum())
        has_calls = certain >= 3 or (certain > 0 and 8 * len(ours) >= len(sniffing.first_lines(file).texts))
        return has_calls and not (
            detection.has_more_messages_than(file, grammar.MARK) and detection.is_log(file)
        )

    def group(self, detected: Sequence[Input], unclaimed: Sequence[Input]) -> Iterable[Sequence[Input]]:
        """`-ff` writes a file for each thread, `NAME.TID`, and only all together show the processes."""
        runs: defaultdict[object, list[Input]] = defaultdict(list)
        for file in detected:
            stem = PurePath(file.shown).with_name(file.name).with_suffix("") if tid_of(file) else file
            runs[stem].append(file)
        return [sorted(files, key=tid_of) for files in runs.values()]

    def read(self, file: Input, out: Recorder) -> None:
        from .tracer_log import read_run

        # By itself, `trace.1` is more likely an old log than that of process 1.
        has_tids = tid_of(file) > 9 or file.companions
        tids = {part: tid_of(part) if has_tids else 0 for part in (file, *file.companions)}
        read_run(tids, out, hides_buffers=any(path.exists() for path in self.consults(file)))

    def consults(self, file: Input) -> list[Path]:
        """The files that show that `record` wrote this log. Any buffers in it are then hidden."""
        is_named_so = file.name == "strace.log"
        return [file.path.with_name(name) for name in ("program.log", "program.log.gz") if is_named_so]


def tid_of(file: Input) -> int:
    """The thread that a file of `-ff` is about, or 0. Its lines, unlike those of `-f`, name none."""
    suffix = PurePath(file.name).suffix[1:]
    if not (suffix.isascii() and suffix.isdigit() and len(suffix) <= 7):
        return 0
    first = file.text_head.partition(b" ")[0].partition(b"<")[0]
    return 0 if first == b"[pid" or (first.isdigit() and len(first) <= 9) else int(suffix)
