"""Times, durations and arguments keep their exact values."""

import bisect
from decimal import ROUND_HALF_EVEN, Decimal

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tracemerge.timeline import arrays, decimals
from tracemerge.timeline.errors import UsageError
from tracemerge.timeline.model import arguments
from tracemerge.timeline.wording import parse_duration

JSON = st.recursive(
    st.one_of(
        st.none(), st.booleans(), st.integers(-(2**63), 2**64 - 1), st.floats(allow_nan=False), st.text()
    ),
    lambda inner: st.one_of(st.lists(inner, max_size=3), st.dictionaries(st.text(), inner, max_size=3)),
    max_leaves=6,
)


@given(st.lists(st.decimals(-(10**17), 10**17, places=5).map(Decimal.normalize), min_size=1))
def test_decimal_text_gives_the_nearest_integer(numbers):
    values, valid = decimals.scaled_integers(arrays.strings([str(number) for number in numbers]), 3)
    nearest = [int(number.scaleb(3).to_integral_value(ROUND_HALF_EVEN)) for number in numbers]
    found = [value if fits else None for value, fits in zip(values.tolist(), valid, strict=True)]
    assert found == [number if -(2**63) <= number < 2**63 else None for number in nearest]


@pytest.mark.parametrize("text", ["", "nan", "1e999999999", "0x10", "1.2.3", "-"])
def test_text_that_is_no_usable_number(text):
    assert decimals.scaled_integers(arrays.strings([text, "1"]), 3)[1].tolist() == [False, True]


@given(st.lists(st.dictionaries(st.text(), JSON, max_size=3), min_size=1))
def test_arguments_come_back(rows):
    assert arguments.to_rows(arguments.from_rows(rows)) == rows


def test_equal_values_of_different_types_stay_apart():
    rows = [{"v": value} for value in (1, 1.0, True, [1], [True], 0.0, -0.0)]
    assert repr(arguments.to_rows(arguments.from_rows(rows))) == repr(rows)


@pytest.mark.parametrize(
    ("text", "nanoseconds"), [("-1.5ms", -1_500_000), ("2 µs", 2000), ("0", 0), ("1e-9s", 1)]
)
def test_durations(text, nanoseconds):
    assert parse_duration(text) == nanoseconds


def test_a_duration_needs_its_unit():
    with pytest.raises(UsageError, match="is no duration"):
        parse_duration("15")


@pytest.mark.parametrize("reach", [5, 2**40, 2**63 - 1])
@pytest.mark.parametrize("runs", [1, 3, 1000])
def test_a_stable_order_for_any_spread_of_times(reach, runs):
    dice = np.random.default_rng(runs)
    times = dice.choice(dice.integers(-reach, reach, 50), 1000) | dice.integers(0, 4, 1000)
    times = np.concatenate([np.sort(part) for part in np.array_split(times, runs)])
    assert arrays.stable_order(times).tolist() == sorted(range(1000), key=times.tolist().__getitem__)


@pytest.mark.parametrize("dtype", [np.int8, np.int32, np.int64, np.uint16, np.uint64])
def test_a_stable_order_for_any_type_of_integer(dtype):
    limits = np.iinfo(dtype)
    values = np.random.default_rng(1).integers(limits.min, limits.max, 500, dtype, endpoint=True).repeat(2)
    assert arrays.stable_order(values).tolist() == sorted(range(1000), key=values.tolist().__getitem__)


@pytest.mark.parametrize("dtype", [np.int32, np.int64, np.uint64])
@pytest.mark.parametrize("reach", [3, 10**6, 2**64])
@pytest.mark.parametrize("count", [0, 1, 40])
def test_counts_of_bounds_reached(dtype, reach, count):
    dice, limits = np.random.default_rng(count), np.iinfo(dtype)
    least, most = max(limits.min, -reach), min(limits.max, reach)
    bounds = np.unique(dice.integers(least, most, count, dtype))
    extremes = np.array([limits.min, limits.max], dtype)
    values = np.concatenate(
        [dice.integers(least, most, 5000, dtype), bounds, bounds + 1, bounds - 1, extremes]
    )
    expected = [bisect.bisect_right(bounds.tolist(), value) for value in values.tolist()]
    assert arrays.count_up_to(bounds, values).tolist() == expected
