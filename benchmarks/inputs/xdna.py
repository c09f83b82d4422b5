"""A raw XDNA firmware dump: commands on four contexts, with a gap every 100,000 entries."""

from pathlib import Path

import numpy as np

COMMANDS = 1_000_000
_CONTEXTS = 4
_COMMANDS_BETWEEN_GAPS = 50_000
_ENTRY = np.dtype([("header", "<u8"), ("time", "<u8"), ("word", "<u8"), ("zero", "<u4"), ("footer", "<u4")])


def make(folder: Path, scale: float) -> tuple[Path, int]:
    path, commands = folder / "npu.bin", max(_CONTEXTS, int(COMMANDS * scale) // _CONTEXTS * _CONTEXTS)
    firsts = range(0, commands, _COMMANDS_BETWEEN_GAPS)
    with path.open("wb") as file:
        file.write((0x200).to_bytes(4, "little"))
        for gaps, first in enumerate(firsts):
            last = min(commands, first + _COMMANDS_BETWEEN_GAPS)
            file.write(_entries(np.arange(2 * first, 2 * last), lost=10 * gaps).tobytes())
    return path, commands + len(firsts) - 1


def _entries(numbers: np.ndarray, lost: int) -> np.ndarray:
    """Every context begins a command, and then every context ends it."""
    context, is_end = numbers % _CONTEXTS, numbers // _CONTEXTS % 2
    sequence = (numbers + lost) % 65_535 + 1
    entries = np.zeros(len(numbers), _ENTRY)
    entries["header"] = 0x02CA | sequence << 16
    entries["time"] = 60 * 10**9 + 25_000 * numbers + numbers * 7919 % 20_000
    entries["word"] = is_end << 48 | (context + 1) << 20 | (23 + context % 2) << 4 | context
    entries["footer"] = 0xBA02_0000 | sequence
    return entries
