"""Synthetic slices with two arguments each, on 64 tracks, in time order or shuffled."""

from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet

_MANIFEST = """[[source]]
path = "slices.parquet"
begin = "begin"
duration = "duration"
name = "{name}"
track = "{track}"
"""


def make(folder: Path, scale: float, shuffled: bool = False) -> tuple[Path, int]:
    count, dice = round(5_000_000 * scale), np.random.default_rng(1)
    turn, track = np.divmod(dice.permutation(count), 64)
    columns = {
        "begin": turn * 10_000 + dice.integers(0, 2000, count),
        "duration": dice.integers(100, 8000, count),
        "name": pa.array([f"kernel_{n}" for n in range(200)]).take(dice.integers(0, 200, count)),
        "track": pa.array([f"Queue {n}" for n in range(64)]).take(track),
        "step": turn // 100,
        "bytes": dice.integers(1, 4096, count) * 256,
    }
    table = pa.table(columns)
    pyarrow.parquet.write_table(table if shuffled else table.sort_by("begin"), folder / "slices.parquet")
    (folder / "merge.toml").write_text(_MANIFEST)
    return folder, count
