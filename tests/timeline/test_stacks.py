import tempfile
from pathlib import Path
from unittest.mock import patch

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from tracemerge.timeline.store import pairing, spill
from tracemerge.timeline.store.batch_file import joined

records = st.tuples(st.integers(0, 3), st.integers(0, 5), st.sampled_from([1, 1, -1, 0]))


@given(st.lists(records, min_size=1, max_size=60), st.integers(0, 4), st.integers(1, 9))
def test_batches_pair_as_the_whole_does(records, in_order, at_once):
    stack, time, step = np.array(records).T
    time[stack < in_order] = np.sort(time[stack < in_order])
    whole = pairing.Stacked(np.arange(len(step)) * 2, stack, time, step, time > 2)
    partner, depths = pairing.match(whole)
    with tempfile.TemporaryDirectory() as folder, patch.object(spill, "BLOCK_ROWS", at_once):
        spilled = spill.Spill(Path(folder) / "records")
        for row in range(len(step)):
            spilled.add(*(column[row : row + 1] for column in whole))
        paired = pairing.Paired(*joined(list(pairing.matched(spilled, 3, pairing.match))))
    order = np.argsort(paired.ids)
    assert paired.other[order].tolist() == np.where(partner < 0, -1, 2 * partner).tolist()
    assert paired.depth[order].tolist() == depths.tolist()
