import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from tracemerge.timeline.store import pairing
from tracemerge.timeline.store.pairing import Stacked


@given(
    st.lists(
        st.tuples(st.integers(0, 2), st.integers(0, 5), st.sampled_from([1, -1])), min_size=1, max_size=40
    )
)
def test_columns_pair_as_a_stack_does(records):
    stacks, wanted = {}, [-1] * len(records)
    for row in sorted(range(len(records)), key=lambda row: records[row][1]):
        stack = stacks.setdefault(records[row][0], [])
        if records[row][2] > 0:
            stack.append(row)
        elif stack:
            wanted[row] = stack.pop()
            wanted[wanted[row]] = row
    stacked = Stacked(np.arange(len(records)), *np.array(records).T, np.zeros(len(records), bool))
    assert pairing.match(stacked)[0].tolist() == wanted
