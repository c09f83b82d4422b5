"""Detects Chrome JSON, and reads each trace in a file."""

import re
from collections.abc import Mapping
from typing import ClassVar

from tracemerge.timeline import Recorder

from ..common import json_stream, limits
from ..common.input import HEAD_BYTES, Input
from ..reader import Option
from .container import EVENTS_KEY, PHASE_KEY, containers, hole_before_events, is_cut_short
from .kineto_collectives import job_of
from .trace import Trace

_LEADING_KEY = re.compile(
    rb'\{\s*"(schemaVersion|deviceProperties|distributedInfo|displayTimeUnit|otherData|stackFrames|traceE)'
)
_LONGEST_MATCH = 2**10


class ChromeReader:
    """Chrome JSON: PyTorch (Kineto), JAX, TensorFlow, ONNX Runtime, Proton, Ascend, Chrome and more."""

    name = "chrome"
    options: ClassVar[Mapping[str, Option]] = {
        "hz": Option("ticks per second, where `ts` counts ticks and not microseconds", (int, float))
    }

    def detect(self, file: Input) -> bool:
        head = file.text_head.lstrip()
        may_be_json = head.startswith(b"{") or file.head.startswith(b"\0")
        if may_be_json and b"\0" not in head and hole_before_events(file.head) is not None:
            return True
        if head.startswith(b"["):
            return head[1:].lstrip().startswith(b"{") and bool(PHASE_KEY.search(head))
        if not head.startswith(b"{") or EVENTS_KEY.search(head):
            return head.startswith(b"{")
        if len(file.head) < HEAD_BYTES:
            return bool(_LEADING_KEY.match(head)) and is_cut_short(head)
        return bool(_LEADING_KEY.match(head) or is_cut_short(head)) and _has_late_events(file, head)

    def read(self, file: Input, out: Recorder) -> None:
        writers = set()
        for part, container in enumerate(containers(file, out)):
            trace = Trace(file, container, out, part)
            for chunk in container.chunks():
                trace.read(chunk)
            trace.finish()
            writers.add((container.key("host_name", str), job_of(container).rank))
            if len(writers) > 1:
                raise file.error(
                    "holds traces of several ranks or hosts end to end; give each one's own file"
                )


def _has_late_events(file: Input, head: bytes) -> bool:
    """Anything may come before the events: a job with thousands of ranks lists them all."""
    with file.open_text() as stream:
        text = b""
        for _ in range(limits.MAX_HEADER_BYTES // json_stream.BLOCK_BYTES):
            if not (more := stream.read(json_stream.BLOCK_BYTES)):
                return bool(_LEADING_KEY.match(head)) and _is_cut_header(file)
            if EVENTS_KEY.search(text := text[-_LONGEST_MATCH:] + more):
                return True
    return False


def _is_cut_header(file: Input) -> bool:
    with file.open_text() as stream:
        return is_cut_short(stream.read(16 * 2**20)) and not stream.read(1)
