from collections import Counter
from fractions import Fraction

import msgspec
import numpy as np
import pytest

from tracemerge.timeline import Clock, Device, Kind, Process, Thread
from tracemerge.timeline.model.tracks import UnnamedMachine
from tracemerge.timeline.store import plain_data


@pytest.mark.parametrize(
    "value",
    [
        [None, True, 1.5, -(2**63), 2**63, -(10**30), b"\xff", "µ\udc80", ["list"], ("a", {(1, 2)})],
        {(1, "a"): Counter({Kind.SLICE: 2})},
        Clock("gpu", Fraction(10**9, 3), bits=32, rate_from=(Device("GPU", 1, facts={"hz": 2.0}), "hz")),
        Thread(Process(1, "name", machine=UnnamedMachine("2"), carried=b"\0"), 2),
        [np.array([3, -1], np.int8), np.array(["a", "bc"]), np.array([2**70, "a"], object), np.array([True])],
    ],
)
def test_values_come_back_with_their_types(value):
    found = plain_data.decode(plain_data.encode(value))
    assert repr(found) == repr(value)
    if isinstance(value, Thread):
        assert isinstance(found.process.machine, UnnamedMachine)


def test_other_classes_are_refused_both_ways():
    with pytest.raises(plain_data.NotPlain, match="slice"):
        plain_data.encode([slice(3)])
    for tagged in (["os.system", "true"], ["recording.Path", "a"], ["array", "O", bytes(8)], [], ["int"]):
        with pytest.raises(plain_data.NotPlain):
            plain_data.decode(msgspec.msgpack.encode(tagged))
