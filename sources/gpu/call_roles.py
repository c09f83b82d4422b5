"""Which calls of CUDA and HIP block until a device has finished something."""

import re

import numpy as np

from tracemerge.timeline import Coded, SliceRole
from tracemerge.timeline.arrays import Ints

_SYNCHRONIZE = re.compile(r"(?:cu|cuda|hip)(?:Device|Ctx|Thread|Stream|Event)Synchronize")


def call_roles(names: Coded[str]) -> Ints:
    return np.where(names.where(_SYNCHRONIZE.match), SliceRole.SYNC, SliceRole.CALL)
