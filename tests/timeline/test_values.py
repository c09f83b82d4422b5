"""Times, durations and arguments keep their exact values."""

from decimal import ROUND_HALF_EVEN, Decimal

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
