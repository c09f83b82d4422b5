"""Tells the recorder which slices keep a device busy, and with what."""

import re

import numpy as np

from tracemerge.timeline import Recorder, SliceRole

from .recorded import Recorded

_COPY = re.compile(
    r"mem(?:ory)?_?(?:cpy|copy|set)|(?:copy)?(?:host|device)_?to|fillbuffer|%?copy-(?:start|done)",
    re.IGNORECASE,
)


def state_computing(out: Recorder, kernels: Recorded) -> None:
    """Some profilers list copies among the kernels."""
    out.device_work(kernels.ids, np.where(kernels.name.where(_COPY.match), SliceRole.COPY, SliceRole.COMPUTE))


def state_copies(out: Recorder, others: Recorded) -> None:
    """The rest of what lies on a stream, such as an annotation or a wait, is no work."""
    out.device_work(others.ids[others.name.where(_COPY.match)], SliceRole.COPY)


def state_no_work(out: Recorder) -> None:
    """Says that no slice on a device is work unless that is stated of it."""
    out.device_work(np.empty(0, np.int64))
