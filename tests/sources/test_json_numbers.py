"""What is taken out of a template is never checked again, so it must be a whole and well-formed number."""

import re

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tracemerge.sources.common.json_templates import varying_numbers

PADDING = b" " * 64
PIECES = [
    b'"',
    b":",
    b'":',
    b'": ',
    b'" :',
    b" ",
    b"0",
    b"7",
    b"12",
    b".",
    b"e",
    b"E",
    b"/",
    b"-",
    b",",
    b"9" * 15,
]
AFTER_A_KEY = re.compile(rb'" ?: ?([0-9][0-9.]*)(?=(.))')


def found_in(text):
    return list(zip(*varying_numbers(np.frombuffer(text, np.uint8)), strict=True))


@given(st.lists(st.lists(st.sampled_from(PIECES), max_size=5), max_size=20))
def test_the_numbers_are_those_of_the_json_grammar(values):
    text = PADDING + b"".join(b'":' + b"".join(value) for value in values) + PADDING
    assert found_in(text) == [
        match.span(1)
        for match in AFTER_A_KEY.finditer(text)
        if re.fullmatch(rb"(0|[1-9][0-9]*)(\.[0-9]+)?", match[1])
        and len(match[1]) < 32
        and match[2] not in b"eE"
    ]


@pytest.mark.parametrize(("threads", "taken"), [(3, {b"5"}), (100, {b"5", b"8", b"1002"})])
def test_only_a_few_threads_stay_in_the_text(threads, taken):
    text = b"".join(b'{"pid": 8, "tid": %d, "id": 5},' % (1000 + n % threads) for n in range(5000)) + PADDING
    assert {text[start:stop] for start, stop in found_in(text)} & {b"5", b"8", b"1002"} == taken


@pytest.mark.parametrize("size", [0, 7, 40, 64])
def test_a_text_without_numbers(size):
    assert found_in(b":" * size) == []
