"""What a call of CUDA, HIP or their kin does. Its name is looked at only here."""

import re
from functools import lru_cache

import numpy as np

from tracemerge.timeline import Coded, SliceRole
from tracemerge.timeline.arrays import Code, Ints


class Call(Code):
    OTHER = 0
    BEGIN_CAPTURE = 1
    END_CAPTURE = 2
    # A device may have a record with the correlation id of any call from here on.
    ENQUEUE = 3
    LAUNCH = 4
    """Of a kernel or a graph. So a device must have work with its id."""
    ASYNC_COPY = 5
    STREAM_WAIT = 6
    """Makes a stream wait for an event, and returns at once."""
    # The calls from here on block their thread.
    BLOCKING_COPY = 7
    EVENT_SYNC = 8
    STREAM_SYNC = 9
    DEVICE_SYNC = 10


_API = "(?:cuda|cu|hip)"
# The first pattern that matches the start of a name counts.
_PATTERNS = (
    (Call.LAUNCH, rf"{_API}\w*(?:Launch(?:Cooperative)?Kernel|GraphLaunch)"),
    (Call.DEVICE_SYNC, rf"{_API}(?:Device|Ctx|Thread)Synchronize"),
    (Call.STREAM_SYNC, rf"{_API}StreamSynchronize|(?:AscendCL@)?aclrtSynchronize"),
    (Call.EVENT_SYNC, rf"{_API}EventSynchronize"),
    (Call.STREAM_WAIT, rf"{_API}StreamWaitEvent"),
    (Call.ASYNC_COPY, rf"{_API}Memcpy\w*Async"),
    (Call.BLOCKING_COPY, rf"{_API}Memcpy(?!DtoD|Peer)"),
    (Call.BEGIN_CAPTURE, rf"{_API}\w*StreamBeginCapture"),
    (Call.END_CAPTURE, rf"{_API}\w*StreamEndCapture"),
    (Call.ENQUEUE, "(?i).*(?:launch|enqueue|cpy|copy|memset|prefetch|synchronize|wait|record)"),
)
# Tools differ in whether they keep a call's version and its marks for per-thread streams.
_SUFFIXES = re.compile(r"(?:_v\d+|_ptsz|_spt)+$")
# PyTorch's `emit_nvtx` marks its operators like the program's own ranges, which never have a `seq`.
_MARKED_OPERATOR = re.compile(r"(?:[a-z_]\w*::.*|record_param_comms), op_id = |.*, seq = \d")


@lru_cache(maxsize=4096)
def _kind(name: str) -> Call:
    return next((kind for kind, pattern in _PATTERNS if re.match(pattern, name)), Call.OTHER)


def call_kinds(names: Coded[str]) -> Ints:
    """The `Call` of each row."""
    return np.array(names.map(_kind).values, np.int8)[names.indices]


def call_roles(names: Coded[str]) -> Ints:
    return np.where(call_kinds(names) >= Call.BLOCKING_COPY, SliceRole.SYNC, SliceRole.CALL)


def marker_roles(names: Coded[str]) -> Ints:
    """Of the ranges of NVTX and ROCTX."""
    return np.where(names.where(_MARKED_OPERATOR.match), SliceRole.OPERATOR, SliceRole.RANGE)


def without_suffixes(name: str) -> str:
    return _SUFFIXES.sub("", name)
