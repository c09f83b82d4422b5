"""The three readers. Each loads the modules that do its work only when it has a file."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path

from attrs import evolve

from tracemerge.timeline import Recorder

from ..common.input import Input
from ..reader import Option
from .detection import TIMER_NAMES, Form, form_of, is_firmware_log, is_schema

_DEVICE = Option('which NPU this is, like "NPU 1"', (str, int))


class XdnaReader:
    """AMD XDNA NPU firmware traces: hrx-rs batches as JSON Lines, and xrt-smi's raw and text dumps."""

    name = "xdna"
    options: Mapping[str, Option] = {
        "schema": Option("a trace_events.json, for other firmware than Strix 2.0", Path),
        "device": _DEVICE,
    }

    def detect(self, file: Input) -> bool:
        form = form_of(file)
        return form is not None and not (form is Form.RAW and is_firmware_log(file.head))

    def group(self, detected: Sequence[Input], unclaimed: Sequence[Input]) -> Iterator[Sequence[Input]]:
        for files in _alike(detected):
            schemas = [other for other in _beside(files[0], unclaimed) if is_schema(other)]
            for form in (*Form, None):
                same = [file for file in files if form_of(file) is form]
                if len(same) > 1 and form in (Form.RAW, Form.TEXT):
                    from .dumps import overlapping

                    yield from ([*dumps, *schemas] for dumps in overlapping(same))
                else:
                    yield from ([file, *schemas] for file in same)

    def read(self, file: Input, out: Recorder) -> None:
        from . import dumps

        # A user may well call these files `xdna` too.
        for relative in (DeviceProfileReader(), RecordTimerReader()) if form_of(file) is None else ():
            if relative.detect(file):
                return relative.read(evolve(file, companions=[]), out)
        return dumps.read(file, out)


class DeviceProfileReader:
    """GPU intervals from hrx-rs: DeviceProfile as JSON."""

    name = "hrx-profile"

    def detect(self, file: Input) -> bool:
        head = file.text_head.lstrip()
        keys = (b'"frequency_hz"', b'"intervals"', b'"start_tick"', b'"label"')
        return head.startswith((b"{", b"[")) and all(key in head for key in keys)

    def group(self, detected: Sequence[Input], unclaimed: Sequence[Input]) -> Iterable[Sequence[Input]]:
        # Only all of a run's profiles together show whether it has more than one GPU.
        return _alike(detected)

    def read(self, file: Input, out: Recorder) -> None:
        from . import gpu_profile

        gpu_profile.read(file, out)


class RecordTimerReader:
    """Layer times on an AMD NPU: XRT's record_timer_ts.json, named by dpu_timestamp_info.json."""

    name = "xrt-timer"
    options: Mapping[str, Option] = {
        "hz": Option("the timer's real rate, in ticks per second", (int, float)),
        "device": _DEVICE,
    }

    def detect(self, file: Input) -> bool:
        head = file.text_head.lstrip()
        return head.startswith(b"{") and bool(re.search(rb'"record_timer_ts"\s*:\s*(?:\[|"")', head[:4096]))

    def group(self, detected: Sequence[Input], unclaimed: Sequence[Input]) -> Iterator[Sequence[Input]]:
        for file in detected:
            yield [file, *(other for other in _beside(file, unclaimed) if other.name == TIMER_NAMES)]

    def consults(self, file: Input) -> list[Path]:
        return [file.path.with_name(TIMER_NAMES)]

    def read(self, file: Input, out: Recorder) -> None:
        from . import record_timer

        record_timer.read(file, out)


def _alike(files: Sequence[Input]) -> Iterable[list[Input]]:
    """The files of each folder that were given the same options."""
    groups = defaultdict(list)
    for file in files:
        groups[file.path.parent, repr(file.options), file.clock].append(file)
    return groups.values()


def _beside(file: Input, others: Sequence[Input]) -> Iterator[Input]:
    return (other for other in others if other.path.parent == file.path.parent)
