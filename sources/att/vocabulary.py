"""Names for the decoder's numbers."""

from collections.abc import Sequence
from enum import Enum

STATES = ("EMPTY", "IDLE", "EXEC", "WAIT", "STALL")
CATEGORIES = (
    *("NONE", "SMEM", "SALU", "VMEM", "FLAT", "LDS", "VALU"),
    *("JUMP", "NEXT", "IMMED", "CONTEXT", "MESSAGE", "BVH"),
)

DISPATCH = "dispatch"
PACKET_LOSS = "packet loss"
EVENTS = (
    *("event", "CS partial flush", "bottom-of-pipe timestamp", "save context", "dispatch end", "cache flush"),
    *(PACKET_LOSS, "code object load", "code object unload", "trace stall begin", "trace stall end"),
    *("trace flush", "DIDT stall begin", "DIDT stall end", "cluster barrier", "reserved", "GC rinse"),
    "SPM sample",
)


class Notice(Enum):
    """What the decoder says of a whole engine."""

    DATA_LOST = 1
    STITCH_INCOMPLETE = 2
    WAVE_INCOMPLETE = 3


def name_in(names: Sequence[str], number: int) -> str:
    return names[number] if 0 <= number < len(names) else f"type {number}"


def engines_named(numbers: Sequence[int]) -> str:
    """Like `SE 0, 4, 7`, for messages."""
    more = f" and {len(numbers) - 8} more" if len(numbers) > 8 else ""
    return f"SE {', '.join(map(str, sorted(numbers)[:8]))}{more}"
