"""Column operations on text, against Python's own on each row."""

import io
import re

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tracemerge.sources.common.lines import decoding, text
from tracemerge.sources.common.lines.text import Shapes
from tracemerge.timeline import arrays
from tracemerge.timeline.coded import Coded
from tracemerge.timeline.model import arguments

ROWS = st.lists(st.lists(st.sampled_from([*'0012359xa (/:é"', "0x"]), max_size=6).map("".join), max_size=12)
PATTERNS = [
    r"(?P<a>\d+) (?P<b>\d{2,3})?",
    r"(?P<a>0x[0-9a-f]+)|(?P<b>\d)$",
    r"^(?P<a>0|[1-9]\d*)(?P<b>x)?",
    r"(?P<a>[23])(?P<b>5)?",
    r"(?P<a>[/-:]+)(?P<b>\W)?",
]


def column(rows):
    """It starts inside its buffers, as a slice does."""
    return arrays.strings(["9(", *rows])[1:]


@pytest.mark.parametrize("pattern", PATTERNS)
@given(ROWS)
def test_matching_by_shape_agrees_with_re(pattern, rows):
    expected = [re.search(pattern.encode(), row.encode()) for row in rows]
    match = text.Captures(column(rows), pattern)
    assert match.found.tolist() == [bool(found) for found in expected]
    assert text.matches(Shapes(column(rows)), pattern).tolist() == [bool(found) for found in expected]
    for group in "ab":
        spans = np.transpose(match.span(group, -1)).tolist()
        assert spans == [list(found.span(group)) if found else [-1, -1] for found in expected]


def test_rows_that_differ_only_in_digits_are_matched_once():
    rows = ["read(3) = 0x12", "read(7) = 0x90", "read(12) = 0x12", "read(3) = 5x12"]
    _, codes = Shapes(column(rows)).stand_ins(r"\(\d{1,9}\) = 0x[0-9a-f]+")
    assert codes.tolist() == [0, 0, 1, 2]


@given(ROWS)
def test_positions_and_runs(rows):
    texts, data = column(rows), [row.encode() for row in rows]
    assert text.after_first(texts, "(").tolist() == [row.find(b"(") + 1 or len(row) for row in data]
    assert text.after_last(texts, "(").tolist() == [row.rfind(b"(") + 1 for row in data]
    assert text.changes(texts).tolist() == [rows[at - 1 : at] != [row] for at, row in enumerate(rows)]
    assert arguments.non_empty(texts).to_pylist() == [row or None for row in rows]


@given(st.lists(st.tuples(st.sampled_from([-(2**63), 0, 1]), st.integers(-1, 1)), min_size=1))
def test_tuples(rows):
    coded = Coded.from_columns(*np.array(rows).T)
    assert coded.values == list(dict.fromkeys(rows))
    assert [coded.values[code] for code in coded.indices] == rows


def test_gathered_blocks_keep_their_lines_and_what_is_said_of_them(monkeypatch):
    monkeypatch.setattr(decoding, "BLOCK_BYTES", 4)
    monkeypatch.setattr(decoding, "MAX_LINE_BYTES", 8)
    monkeypatch.setattr(decoding, "GATHERED_LINES", 3)
    blocks = list(decoding.gathered(decoding.blocks(io.BytesIO(b"one\n" * 4 + b"far too long\nend"))))
    assert [(len(block.lines), block.shortened, block.unended) for block in blocks] == [
        (3, False, False),
        (1, False, False),
        (1, True, False),
        (1, False, True),
    ]
