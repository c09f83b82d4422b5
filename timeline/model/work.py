"""TEMPORARY"""

from enum import IntEnum
from typing import NamedTuple


class Doing(IntEnum):
    COMPUTING = 0
    WAITING = 1
    COMMUNICATING = 2
    COPYING = 3


class WorkKind(NamedTuple):
    doing: Doing
    operation: str = ""
