"""Some rows of a table, whose columns are asked for as texts, numbers or arguments, however they are held."""

import math
import re
from collections.abc import Container, Iterable, Mapping, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from attrs import evolve, field, frozen

from tracemerge.timeline import Clock, Coded, arrays, decimals
from tracemerge.timeline.arrays import Ints, Mask
from tracemerge.timeline.model import arguments
from tracemerge.timeline.model.clocks import NANOSECONDS_PER_SECOND

UNIT_PLACES = {"ns": 0, "us": 3, "ms": 6, "s": 9}
_INTEGER = r"^(0|-?[1-9]\d{0,17})$"
_FLOAT = r"^-?(\d{1,17}\.\d*|\.\d+|\d{1,17}(\.\d*)?[eE][+-]?\d{1,2})$"


@frozen(eq=False)
class Rows:
    """Cells with types of their own, as in a database. Columns are found by name in any letter case."""

    columns: Mapping[str, pa.Array]
    count: int
    first: int
    """The number of the first row, from 1 and not counting the header."""
    marks: Mapping[str, str] = field(factory=dict, kw_only=True)
    """The decimal mark of columns whose numbers are text. By default, a point."""

    def spelling(self, name: str) -> str | None:
        return name if name in self.columns else spelling_among(self.columns, name)

    def count_and_place(self, bad: Mask) -> tuple[int, str]:
        """How many rows are marked and where the first is, as `Recorder.skip` takes them."""
        return int(np.count_nonzero(bad)), f"row {self.first + int(bad.argmax())}"

    def _column(self, name: str) -> pa.Array:
        spelling = self.spelling(name)
        return pa.nulls(self.count, pa.string()) if spelling is None else self.columns[spelling]

    def texts(self, name: str) -> pa.StringArray:
        """The cells as text; empty for a missing one."""
        return _texts(self._column(name))

    def distinct(self, name: str) -> Coded[str]:
        """Like `texts`, with each different text made once."""
        column = self._column(name)
        if column.null_count or pa.types.is_nested(column.type) or column.type == pa.binary():
            column = self.texts(name)
        column = pc.dictionary_encode(column)
        column = arrays.join_coded([arrays.coded(arrays.to_numpy(column.indices), column.dictionary)])
        return Coded(_texts(column.dictionary).to_pylist(), arrays.to_numpy(column.indices))

    def is_text(self, name: str) -> bool:
        return self.type_of(name) in (pa.string(), pa.large_string(), pa.string_view(), pa.binary())

    def written(self, name: str) -> pa.StringArray:
        """Like `texts`, for numbers and dates: every digit is as it was written."""
        return self.texts(name)

    def numerals(self, name: str) -> pa.StringArray:
        """Like `written`, with a point for a decimal comma and no groups of digits."""
        return plain_numerals(self.written(name), self._mark(name))

    def _mark(self, name: str) -> str:
        return self.marks.get(self.spelling(name) or "", POINT)

    def type_of(self, name: str) -> pa.DataType:
        kind = self._column(name).type
        return kind.value_type if pa.types.is_dictionary(kind) else kind

    def integers(self, name: str, places: int = 0) -> tuple[Ints, Mask]:
        """The exact numbers times 10^places, and which cells held one. Dates give Unix nanoseconds."""
        column = self._column(name)
        column = column.dictionary_decode() if pa.types.is_dictionary(column.type) else column
        if pa.types.is_timestamp(column.type) or pa.types.is_duration(column.type):
            places = UNIT_PLACES[column.type.unit]
            column = column.cast(pa.int64())
        if pa.types.is_integer(column.type):
            values = arrays.to_numpy(column.fill_null(0) if column.null_count else column)
            valid = arrays.to_mask(column.is_valid())
            if not places:
                return values if values.dtype == np.uint64 else values.astype(np.int64, copy=False), valid
            limit = arrays.INT64_MAX // 10**places
            return values.astype(np.int64) * 10**places, valid & (values <= limit) & (values >= -limit)
        numerals = self.numerals(name)
        values, valid = decimals.scaled_integers(numerals, places)
        if not places and not valid.all():
            return _with_unsigned(numerals, values, valid)
        return values, valid

    def is_rounded(self, name: str) -> Mask:
        """The cells like `1.23457E+12`, which is how a spreadsheet saves a long number, rounded."""
        if not self.is_text(name) or not has_any_byte(texts := self.written(name), "E"):
            return np.zeros(self.count, bool)
        return _utf8_matches(texts, r"^\d([.,]\d{1,14})?E\+[12]\d$")

    def fine_clock(self, clock: Clock, names: Sequence[str]) -> tuple[Clock, int]:
        """The clock in ticks that keep these columns' decimals, and by how many places those are finer."""
        inexact = [name for name in names if not pa.types.is_integer(self.type_of(name))]
        if clock.bits or not any(pc.any(pc.match_substring(self.numerals(n), ".")).as_py() for n in inexact):
            return clock, 0
        places = max(0, math.ceil(math.log10(NANOSECONDS_PER_SECOND / clock.hz)))
        return evolve(clock, hz=clock.hz * 10**places), places

    def floats(self, name: str) -> tuple[arrays.Floats, Mask]:
        column = self._column(name)
        if not (pa.types.is_integer(column.type) or pa.types.is_floating(column.type)):
            column = self.numerals(name)
            column = pc.if_else(
                pc.match_substring_regex(column, r"^[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?$"), column, None
            )
        values = arrays.to_numpy(column.cast(pa.float64(), safe=False).fill_null(np.nan))
        return values, np.isfinite(values)

    def argument(self, name: str) -> Any:
        """The column as `Recorder.columns` takes it in `args`: typed, and with empty cells left out."""
        return self._column(name)

    def arguments(self, without: Container[str | None]) -> pa.ListArray:
        """All columns but some, which are spelled as in the file."""
        kept = {name: self.argument(name) for name in self.columns if name not in without}
        return arguments.from_columns(kept, self.count)


@frozen(eq=False)
class TextRows(Rows):
    """Cells that are all text, as in CSV."""

    delimiter: str

    def argument(self, name: str) -> Any:
        """Digits in groups stay text, since they may as well be a list or an address."""
        column = pc.dictionary_encode(arguments.non_empty(self._column(name)))
        words = numerals = column.dictionary
        if self._mark(name) == COMMA:
            numerals = pc.replace_substring(pc.replace_substring(words, ".", "?"), ",", ".")
        whole, real = (_utf8_matches(numerals, form) for form in (_INTEGER, _FLOAT))
        for matches, kind in ((whole, pa.int64()), (real, pa.float64())):
            if matches.all():
                return pa.DictionaryArray.from_arrays(column.indices, numerals.cast(kind))
        if not whole.any() and not real.any() and not pc.any(pc.utf8_is_digit(words)).as_py():
            return column
        typed = [
            float(numeral) if is_real else int(word) if re.fullmatch(r"0|-?[1-9][0-9]{0,19}", word) else word
            for word, numeral, is_real in zip(words.to_pylist(), numerals.to_pylist(), real, strict=True)
        ]
        return Coded(typed, arrays.to_numpy(column.indices.fill_null(-1)))


def _texts(column: pa.Array) -> pa.StringArray:
    try:
        return column.cast(pa.string()).fill_null("")
    except pa.ArrowException:
        return arrays.strings(list(map(_text, column.to_pylist())))


def _text(cell: Any) -> str:
    if isinstance(cell, bytes):
        return cell.decode(errors="backslashreplace")
    return "" if cell is None else str(cell)


def _with_unsigned(numerals: pa.StringArray, values: Ints, valid: Mask) -> tuple[Ints, Mask]:
    """Add the cells that are in hexadecimal or beyond 2^63."""
    rows = np.flatnonzero(~valid & _utf8_matches(numerals, r"^(\d{19,20}|0[xX][\da-fA-F]+)$"))
    numbers = [
        int(text, 16 if "x" in text.lower() else 10)
        for text in numerals.take(arrays.to_arrow(rows)).to_pylist()
    ]
    fitting = [(row, number) for row, number in zip(rows, numbers, strict=True) if number < 2**64]
    if any(number > arrays.INT64_MAX for _, number in fitting):
        valid, values = valid & (values >= 0), values.astype(np.uint64)
    for row, number in fitting:
        values[row], valid[row] = number, True
    return values, valid


def spelling_among(names: Iterable[str], wanted: str) -> str | None:
    wanted = folded(wanted)
    return next((name for name in names if folded(name) == wanted), None)


@lru_cache(maxsize=1024)
def folded(name: str) -> str:
    """Equal for names that differ only in letter case, or in what parts their words."""
    return re.sub(r"[\s_-]+", "_", name.strip().casefold())


# Numbers as spreadsheets write them
#
# Decimals may follow a point or a comma, and digits may be in groups. `12,500` may be twelve and a half or
# twelve thousand five hundred, and no cell can tell by itself. So a column has one decimal mark for the whole
# file: that of its first cell with only one meaning, like `0,5` or `1,270,000`.


POINT, COMMA = ".", ","
_SPACES = r" '\x{a0}\x{202f}\x{2019}"
OTHER_MARK = {POINT: COMMA, COMMA: POINT}


def _number_pattern(mark: str) -> str:
    # In India, all groups but the last have two digits.
    grouped = (rf"[1-9]\d{{0,2}}([{sign}]\d{{2,3}})*[{sign}]\d{{3}}" for sign in (OTHER_MARK[mark], _SPACES))
    return rf"^[+-]?(\d*|{'|'.join(grouped)})([{mark}]\d+)?([eE][+-]?\d+)?$"


_NUMBERS = {mark: _number_pattern(mark) for mark in (POINT, COMMA)}
_EITHER = r"^[+-]?[1-9]\d{0,2}[.,]\d{3}$"


class Marks(NamedTuple):
    """Which cells can be numbers only with a decimal point, only with a decimal comma, or with either."""

    point: Mask
    comma: Mask
    either: Mask

    def first_clear(self) -> str | None:
        is_clear = self.point | self.comma
        if not is_clear.any():
            return None
        return POINT if self.point[is_clear.argmax()] else COMMA


def marks_in(texts: pa.StringArray) -> Marks:
    if not has_any_byte(texts, POINT + COMMA):
        return Marks(*np.zeros((3, len(texts)), bool))
    point, comma = _utf8_matches(texts, _NUMBERS[POINT]), _utf8_matches(texts, _NUMBERS[COMMA])
    return Marks(point & ~comma, comma & ~point, _utf8_matches(texts, _EITHER))


def plain_numerals(texts: pa.StringArray, mark: str) -> pa.StringArray:
    """With a decimal point and no groups. A cell that is no number with this mark stays no number."""
    if mark == POINT and not has_any_byte(texts, ", '\xa0\x80"):  # the last two are bytes of the wide spaces
        return texts
    is_number = pc.match_substring_regex(texts, _NUMBERS[mark])
    digits = pc.replace_substring_regex(texts, f"[{OTHER_MARK[mark]}{_SPACES}]", "")
    others = pc.replace_substring(texts, OTHER_MARK[mark], "?")
    return pc.if_else(is_number, pc.replace_substring(digits, mark, POINT), others)


def has_any_byte(texts: pa.StringArray, characters: str) -> bool:
    """Whether any cell has one of these bytes. Far quicker than a pattern."""
    data = arrays.binary_parts(texts)[1].tobytes()
    return any(ord(character) in data for character in characters)


def _utf8_matches(texts: pa.StringArray, pattern: str) -> Mask:
    return arrays.to_mask(pc.match_substring_regex(texts, pattern))
