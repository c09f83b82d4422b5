"""Finds the entries in the bytes of a raw dump, at any offset and among anything else."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from tracemerge.timeline import arrays
from tracemerge.timeline.arrays import Ints

HEADER_MAGIC, FOOTER_MAGIC = 0xCA, 0xBA
STRIX_ENTRY_BYTES = 32
MAX_ENTRY_BYTES = 16 + 8 * 255


def numbers_at(data: bytes, offsets: Ints, dtype: str) -> NDArray[Any]:
    """The little-endian number at each offset, aligned or not."""
    count = max(0, len(data) - np.dtype(dtype).itemsize + 1)
    found: NDArray[Any] = np.ndarray(count, dtype, data, strides=(1,))[offsets]
    return found


def strix_entries(data: bytes) -> tuple[Ints, Ints]:
    """The starts and ends of the entries whose two magics, two lengths and two sequences agree."""
    starts = np.flatnonzero(np.frombuffer(data, np.uint8)[: 1 - STRIX_ENTRY_BYTES] == HEADER_MAGIC)
    header, footer = numbers_at(data, starts, "<u4"), numbers_at(data, starts + 28, "<u4")
    sequence = header >> 16
    sound = (
        (header & 0xFF00 == 0x0200) & (sequence != 0) & (footer == sequence | 2 << 16 | FOOTER_MAGIC << 24)
    )
    return _disjoint(starts[sound], starts[sound] + STRIX_ENTRY_BYTES)


def variable_entries(data: bytes) -> tuple[Ints, Ints]:
    """The same for NPU3, of whose footer only the magic is known.

    Two bytes agree by chance too often, so an entry must also have a header that ends in zeros, or be
    followed by another.
    """
    octets = np.frombuffer(data, np.uint8)
    starts = np.flatnonzero(octets[:-8] == HEADER_MAGIC)
    ends = starts + 16 + 8 * octets[starts + 1].astype(np.int64)
    framed = (
        (ends <= len(data)) & (ends - starts >= 32) & (octets.take(ends - 1, mode="clip") == FOOTER_MAGIC)
    )
    starts, ends = starts[framed], ends[framed]
    sound = (numbers_at(data, starts + 4, "<u4") == 0) | arrays.find(starts, ends)[1]
    return _disjoint(starts[sound], ends[sound])


def _disjoint(starts: Ints, ends: Ints) -> tuple[Ints, Ints]:
    """Leaves out each candidate that begins inside an earlier entry. Few do, so a loop can settle them."""
    kept, reached = np.ones(len(starts), bool), 0
    for index in (np.flatnonzero(starts[1:] < np.maximum.accumulate(ends)[:-1]) + 1).tolist():
        if kept[index - 1]:
            reached = ends[index - 1]
        kept[index] = starts[index] >= reached
    return starts[kept], ends[kept]
