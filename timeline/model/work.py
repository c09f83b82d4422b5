"""What a reader can say of a slice that keeps a device busy."""

from enum import IntEnum
from typing import NamedTuple


class Doing(IntEnum):
    """Where a device does several things at once, the first of these hides the others."""

    COMPUTING = 0
    WAITING = 1
    """For another rank. Only the merge can tell, so no reader states it."""
    COMMUNICATING = 2
    COPYING = 3


class WorkKind(NamedTuple):
    doing: Doing
    operation: str = ""
    """Of communication, such as `all_reduce`."""
