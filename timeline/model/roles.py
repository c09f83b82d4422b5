"""What an event is. Its reader says so once, and no later stage guesses it from a name or a category."""

from collections.abc import Iterable

import numpy as np

from ..arrays import Code, Ints, Mask


class SliceRole(Code):
    """Saved outputs hold these numbers, so they never change."""

    UNSTATED = 0

    # On a device.
    COMPUTE = 1
    COMMUNICATION = 2
    """Also on a host, for collectives that run there, as Gloo's and MPI's do."""
    COPY = 3
    WAIT = 4
    """A stream or a device waits for an event. That is no work."""
    ANNOTATION = 5
    """Describes work that other slices show, as a module or the device's copy of a host range does.

    On a host, it is the profiler's own span or overhead.
    """

    # On a host.
    CALL = 6
    """A call of a runtime, a driver or the kernel."""
    SYNC = 7
    """A call that blocks until a device has finished something."""
    OPERATOR = 8
    """An operation of a framework, such as `aten::mm`."""
    RANGE = 9
    """A range that the program marked itself."""
    FRAME = 10
    """A stack frame of an interpreter."""
    MESSAGE = 11
    """One side of a remote call."""
    LOG = 12

    # Inside a kernel.
    WAVE = 13
    INSTRUCTION = 14
    STATE = 15
    """A state that a wave or a device is in, such as stalled or throttled."""

    LOSS = 16
    """Marks where the producer lost records."""
    DUPLICATE = 17
    """A second record of something that another slice already stands for."""


WORK = (SliceRole.COMPUTE, SliceRole.COMMUNICATION, SliceRole.COPY)
"""The roles that keep a device busy."""


def has_role(column: Ints, wanted: Iterable[SliceRole]) -> Mask:
    is_wanted = np.zeros(256, bool)
    is_wanted[list(wanted)] = True
    return is_wanted.take(column)
