import tempfile
from operator import itemgetter
from pathlib import Path
from unittest.mock import patch

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from tracemerge.timeline.store import spill


@given(st.lists(st.lists(st.integers(-20, 20), max_size=9), max_size=20))
def test_groups_hold_every_row_with_its_key_and_in_order(parts):
    with tempfile.TemporaryDirectory() as folder, patch.object(spill, "BLOCK_ROWS", 6):
        rows, count = spill.Spill(Path(folder, "rows")), 0
        for keys in parts:
            rows.add(np.array(keys, np.int64), count + np.arange(len(keys)))
            count += len(keys)
        groups = [list(zip(*columns, strict=True)) for columns in rows.grouped(itemgetter(0))]
        assert not list(Path(folder).iterdir())
    numbered = [(key, row) for row, key in enumerate(key for keys in parts for key in keys)]
    assert [row for group in groups for row in sorted(group, key=itemgetter(0))] == sorted(numbered)


def test_no_group_is_much_larger_than_a_block(tmp_path):
    rows, rng = spill.Spill(tmp_path / "rows"), np.random.default_rng(0)
    for _ in range(20):
        rows.add(rng.lognormal(20, 3, spill.BLOCK_ROWS // 2).astype(np.int64))
    sizes = [len(keys) for (keys,) in rows.grouped(itemgetter(0))]
    assert sum(sizes) == 10 * spill.BLOCK_ROWS
    assert max(sizes) < 1.5 * spill.BLOCK_ROWS


def test_blocks_stay_small_when_every_stored_block_has_the_same_rhythm(tmp_path):
    rows, turns = spill.Spill(tmp_path / "rows"), np.arange(spill.BLOCK_ROWS) % 64
    for block in range(64):
        rows.add(turns * 64 + block)
    sizes = [len(block[0]) for block in rows.grouped(lambda columns: columns[0])]
    assert sum(sizes) == 64 * spill.BLOCK_ROWS
    assert max(sizes) < 2 * spill.BLOCK_ROWS
