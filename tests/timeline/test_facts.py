import numpy as np
import pytest

from tracemerge.timeline.model.facts import Fact, unpacked


@pytest.mark.parametrize("fact", Fact)
def test_a_fact_comes_back_with_its_value(fact):
    values = [0, 1, -5, 2**50]
    tags, found = unpacked(fact.of(np.array(values)))
    assert (tags.tolist(), found.tolist()) == ([fact] * len(values), values)
