"""Reads many variable-length integers at once. Every value is held as its 64 bits, signed."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..arrays import Bytes, Ints, words

_PADDING = np.zeros(32, np.uint8)
_TOP_BITS = np.uint64(0x8080808080808080)


def padded(data: bytes | Bytes) -> Bytes:
    """A buffer in which a tag and a value can be read from any position with no check."""
    return np.concatenate([np.frombuffer(data, np.uint8), _PADDING])


def read(data: Bytes, positions: Ints) -> tuple[Ints, Ints]:
    """The value at each position, and the position after it."""
    first = data.take(positions)
    values, after = first.astype(np.int64), positions + 1
    if len(longer := np.flatnonzero(first > 0x7F)):
        values[longer], after[longer] = _read_long(data, positions[longer])
    return values, after


def _read_long(data: Bytes, positions: Ints) -> tuple[Ints, Ints]:
    word: NDArray[Any] = words(data)[positions]
    last_bytes = ~word & _TOP_BITS
    used = last_bytes ^ (last_bytes - 1)
    word &= used
    # Close the gaps between the groups of seven bits: within pairs of bytes, then fours, then all eight.
    word = word & 0x007F007F007F007F | (word & 0x7F007F007F007F00) >> 1
    word = word & 0x00003FFF00003FFF | (word & 0x3FFF00003FFF0000) >> 2
    word = word & 0x000000000FFFFFFF | (word & 0x0FFFFFFF00000000) >> 4
    values, after = word.view(np.int64), positions + (np.bitwise_count(used) >> 3)
    if len(longest := np.flatnonzero(last_bytes == 0)):
        ninth, tenth = (data.take(after[longest] + step).astype(np.int64) for step in (0, 1))
        values[longest] |= (ninth & 0x7F) << 56 | (tenth & ninth >> 7) << 63
        after[longest] += 1 + (ninth >> 7)
    return values, after
