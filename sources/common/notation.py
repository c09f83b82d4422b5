"""Numbers as spreadsheets write them: with a point or a comma before the decimals, and digits in groups.

`12,500` may be twelve and a half or twelve thousand five hundred, and no cell can tell by itself. So a column
has one decimal mark for the whole file: that of its first *telling* cell, like `0,5` or `1,270,000`.
"""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tracemerge.timeline import arrays
from tracemerge.timeline.arrays import Mask

POINT, COMMA = ".", ","
_SPACES = r" '\x{a0}\x{202f}\x{2019}"
OTHER_MARK = {POINT: COMMA, COMMA: POINT}


def _number(mark: str) -> str:
    # In India, all groups but the last have two digits.
    grouped = (rf"[1-9]\d{{0,2}}([{sign}]\d{{2,3}})*[{sign}]\d{{3}}" for sign in (OTHER_MARK[mark], _SPACES))
    return rf"^[+-]?(\d*|{'|'.join(grouped)})([{mark}]\d+)?([eE][+-]?\d+)?$"


_NUMBERS = {mark: _number(mark) for mark in (POINT, COMMA)}
_EITHER = r"^[+-]?[1-9]\d{0,2}[.,]\d{3}$"


class Marks(NamedTuple):
    """Which cells can be numbers only with a decimal point, only with a decimal comma, or with either."""

    point: Mask
    comma: Mask
    either: Mask

    def first_telling(self) -> str | None:
        telling = self.point | self.comma
        if not telling.any():
            return None
        return POINT if self.point[telling.argmax()] else COMMA


def marks_in(texts: pa.StringArray) -> Marks:
    if not holds(texts, POINT + COMMA):
        return Marks(*np.zeros((3, len(texts)), bool))
    point, comma = _matches(texts, _NUMBERS[POINT]), _matches(texts, _NUMBERS[COMMA])
    return Marks(point & ~comma, comma & ~point, _matches(texts, _EITHER))


def plain(texts: pa.StringArray, mark: str) -> pa.StringArray:
    """With a decimal point and no groups. A cell that is no number with this mark stays no number."""
    if mark == POINT and not holds(texts, ", '\xa0\x80"):  # the last two are bytes of the wide spaces
        return texts
    is_number = pc.match_substring_regex(texts, _NUMBERS[mark])
    digits = pc.replace_substring_regex(texts, f"[{OTHER_MARK[mark]}{_SPACES}]", "")
    others = pc.replace_substring(texts, OTHER_MARK[mark], "?")
    return pc.if_else(is_number, pc.replace_substring(digits, mark, POINT), others)


def holds(texts: pa.StringArray, characters: str) -> bool:
    """Whether any cell has one of these bytes. Far quicker than a pattern."""
    data = arrays.binary_parts(texts)[1].tobytes()
    return any(ord(character) in data for character in characters)


def _matches(texts: pa.StringArray, pattern: str) -> Mask:
    return arrays.to_mask(pc.match_substring_regex(texts, pattern))
