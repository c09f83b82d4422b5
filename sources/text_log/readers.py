"""The readers of `log`, `zluda`, `hip` and `orc`.

They all read a file alike. The one that detects it only gives its format a name. The grammars are slow to
import, so that waits until a file may be a log.
"""

from collections.abc import Iterable, Mapping, Sequence

from tracemerge.timeline import Recorder

from ..common.input import Input
from ..common.lines import sniffing, stamps
from ..reader import Option
from ..stamped_log import detection


class StampedLogReader:
    """Text with times: glog, torchrun, vLLM, Python's logging, `ts`, docker, journalctl or logcat."""

    name = "log"
    options: Mapping[str, Option] = {
        **stamps.OPTIONS,
        "time_format": Option('how its lines write the time, for strptime: "%d/%b/%Y:%H:%M:%S"'),
    }

    def detect(self, file: Input) -> bool:
        if "time_format" in file.options:
            return sniffing.may_be_log(file) and detection.is_log(file)
        if not sniffing.may_hold(file, detection.TIME_CLUE):
            return False
        from .stream import has_late_calls, is_call_log

        if sniffing.is_named_like_a_log(file):  # `is_log` may search it to its end, so that comes last
            return not is_call_log(file) and (detection.is_log(file) or has_late_calls(file))
        return detection.is_log(file) and not is_call_log(file)

    def read(self, file: Input, out: Recorder) -> None:
        from .stream import open_log

        open_log(file, out).read()


class _CallLogReader:
    name: str
    options = stamps.OPTIONS
    _clue: bytes
    """A simple pattern that each of the format's lines has."""

    def detect(self, file: Input) -> bool:
        if not sniffing.may_hold(file, self._clue):
            return False
        from .stream import has_calls_of

        return has_calls_of(file, self.name)

    def read(self, file: Input, out: Recorder) -> None:
        from .stream import read_call_log

        read_call_log(file, out)


class ZludaReader(_CallLogReader):
    """ZLUDA's call logs (`zluda_dump`, `zluda_trace`)."""

    name, _clue = "zluda", rb"\[ZLUDA_|\) +-> "


class HipReader(_CallLogReader):
    """The HIP runtime's log (`AMD_LOG_LEVEL=3` and up): calls per thread, and kernel names."""

    name, _clue = "hip", rb": *\d+ *: "


class OrcReader(_CallLogReader):
    """LLVM ORC's SimpleRemoteEPC debug output, of the controller, the executor or both."""

    name, _clue = "orc", b"SimpleRemoteEPC"

    def group(self, detected: Sequence[Input], unclaimed: Sequence[Input]) -> Iterable[Sequence[Input]]:
        if len(detected) < 2:
            return [[file] for file in detected]
        from ..orc.messages import partners

        return partners(detected)

    def read(self, file: Input, out: Recorder) -> None:
        from .stream import read_call_log, read_orc_pair

        if file.companions:
            read_orc_pair((file, *file.companions), out)
        else:
            read_call_log(file, out)
