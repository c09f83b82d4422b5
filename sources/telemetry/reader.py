"""The telemetry reader."""

from collections.abc import Mapping

from tracemerge.timeline import Recorder

from ..common.input import DATE, TIMEZONE, Input
from ..common.lines import sniffing
from ..reader import Option
from . import headers


class TelemetryReader:
    """GPU power, clocks, memory and load: nvidia-smi's CSV and `dmon`, and amd-smi's CSV."""

    name = "telemetry"
    options: Mapping[str, Option] = {
        "timezone": TIMEZONE,
        "date": DATE,
        "visible_devices": Option("the job's CUDA_VISIBLE_DEVICES, in the log's numbers", (str, int)),
        "fields": Option("what was given to `--query-gpu`, for a log with no header"),
    }

    def detect(self, file: Input) -> bool:
        clue = b"" if "fields" in file.options else headers.CLUE
        return sniffing.may_hold(file, clue) and not sniffing.is_prose(file) and headers.begins_a_log(file)

    def read(self, file: Input, out: Recorder) -> None:
        from .drawing import draw

        draw(file, out)
