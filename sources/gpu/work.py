"""Tells the recorder which slices keep a device busy, and with what."""

import re

import numpy as np

from tracemerge.timeline import Coded, Recorder
from tracemerge.timeline.model.work import Doing, WorkKind

from .recorded import Recorded

_COPY = re.compile(
    r"mem(?:ory)?_?(?:cpy|copy|set)|(?:copy)?(?:host|device)_?to|fillbuffer|%?copy-(?:start|done)",
    re.IGNORECASE,
)
# Longer names come before those that they hold.
_OPERATIONS = ("all_reduce", "all_gather", "reduce_scatter", "all_to_all", "send_recv", "barrier")
_OPERATIONS_BY_SPELLING = {name.replace("_", ""): name for name in _OPERATIONS}


def state_computing(out: Recorder, kernels: Recorded) -> None:
    """Some profilers list copies among the kernels."""
    kinds = kernels.name.map(lambda name: WorkKind(Doing.COPYING if _COPY.match(name) else Doing.COMPUTING))
    out.device_work(kernels.ids, kinds)


def state_copies(out: Recorder, others: Recorded) -> None:
    """The rest of what lies on a stream, such as an annotation or a wait, is no work."""
    copies = others.ids[others.name.where(_COPY.match)]
    out.device_work(copies, Coded.from_list([WorkKind(Doing.COPYING)] * len(copies)))


def state_no_work(out: Recorder) -> None:
    """Says that no slice on a device is work unless that is stated of it."""
    out.device_work(np.empty(0, np.int64), Coded.from_list([]))


def communication(word: str) -> WorkKind:
    """One name for `AllReduce`, `allreduce_coalesced` and `all_reduce`."""
    first = word.partition(" ")[0].lower()
    spelling = first.replace("_", "")
    known = (name for letters, name in _OPERATIONS_BY_SPELLING.items() if letters in spelling)
    return WorkKind(Doing.COMMUNICATING, next(known, "collective" if first == "generic" else first))
