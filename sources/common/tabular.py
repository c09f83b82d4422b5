"""Rows of CSV, TSV, JSON Lines, Parquet or Arrow as batches of columns, for every reader of tables."""

from collections.abc import Callable, Iterable, Iterator, Sequence

import pyarrow as pa
from attrs import evolve

from tracemerge.timeline.errors import unknown

from . import delimited, json_lines, typed_tables
from .holes import NOBODY, Listener
from .input import Input
from .lines import text
from .rows import COMMA, OTHER_MARK, POINT, Rows, TextRows, has_any_byte, marks_in

TYPED_MAGIC = (b"PAR1", b"ARROW1")
_NAMES_OFFERED = 200
_ADVICE = 'save it with plain numbers or, for a table of your own, set `decimal` to "." or ","'
_WORDS = {POINT: "point", COMMA: "comma"}


def read_rows(
    file: Input, required: Sequence[str], out: Listener = NOBODY, *, texts: Sequence[str] = ()
) -> Iterator[Rows]:
    """The file's rows, whatever its form. `out`, usually the `Recorder`, hears of what is left out.

    `texts` are those of the required columns that hold no numbers.
    """
    if not file.head.strip():
        raise file.error("is empty")
    numeric = [name for name in required if name not in texts]
    marks = _DecimalMarks(file, numeric, lambda: _batches(file, required, numeric, NOBODY))
    missing, offered = list(required), list[str]()
    try:
        for rows in _batches(file, required, numeric, out):
            # In JSON Lines, a key may first appear in any row.
            if missing := [name for name in missing if rows.spelling(name) is None]:
                offered = offered or list(rows.columns)[:_NAMES_OFFERED] or [""]
                if not isinstance(rows, json_lines.JsonRows):
                    break
            yield marks.applied(rows)
    except (pa.ArrowException, UnicodeError, OSError) as error:
        if getattr(error, "errno", None):  # Arrow also raises OSError for bad data, with no number
            raise
        raise file.error(f"cannot be read as a table: {error}") from None
    if missing and offered:
        raise file.error(unknown("column", missing[0], offered))


def _batches(file: Input, required: Sequence[str], numeric: Sequence[str], out: Listener) -> Iterator[Rows]:
    if file.head.startswith(TYPED_MAGIC):
        batches = typed_tables.rows_of(file)
    elif json_lines.detect(file):
        batches = json_lines.rows_of(file, out)
    else:
        batches = delimited.rows_of(file, required, numeric, out)
    return (rows for rows in batches if rows.count)


class _DecimalMarks:
    """Decides the decimal mark of each column. `rows` explains why that may take the whole file.

    The option `decimal` comes first, then the column's first cell with only one meaning, then the mark on
    which the other numeric columns agree. Failing those, it is a comma if semicolons separate the cells.

    `numeric` are the columns that must hold numbers. `read_again` gives all rows, to look ahead.
    """

    def __init__(self, file: Input, numeric: Sequence[str], read_again: Callable[[], Iterable[Rows]]) -> None:
        self._file, self._numeric, self._read_again = file, numeric, read_again
        self._given: str | None = file.options.get("decimal")
        self._told: dict[str, str] = {}
        self._has_seen_all = False

    def applied(self, rows: Rows) -> Rows:
        if self._given:
            return evolve(rows, marks=dict.fromkeys(self._columns(rows), self._given))
        if self._learn(rows) and not self._has_seen_all:
            for later in self._read_again():
                if not self._learn(later) and self._told.keys() >= set(self._columns(later)):
                    break
            else:
                self._has_seen_all = True
        marks = {name: self._told.get(name) or self._likely(rows) for name in self._columns(rows)}
        for name in self._numbers(rows):
            self._check(rows, name, marks[name])
        return evolve(rows, marks=marks)

    def _numbers(self, rows: Rows) -> list[str]:
        return [name for name in map(rows.spelling, self._numeric) if name and rows.is_text(name)]

    def _columns(self, rows: Rows) -> list[str]:
        """Between commas, an argument like `3,4` is a list and no number. Elsewhere it may be one."""
        may_be_decimal = isinstance(rows, TextRows) and rows.delimiter != COMMA
        return list(rows.columns) if may_be_decimal else self._numbers(rows)

    def _learn(self, rows: Rows) -> bool:
        """Returns whether a cell is still in doubt."""
        is_in_doubt = False
        for name in self._columns(rows):
            if name not in self._told:
                found = marks_in(rows.written(name))
                if mark := found.first_clear():
                    self._told[name] = mark
                elif found.either.any():
                    is_in_doubt = True
        return is_in_doubt

    def _agreed(self, rows: Rows) -> str | None:
        """Text columns have no say: an address like 10.100.200.250 looks like a number."""
        marks = {self._told[name] for name in self._numbers(rows) if name in self._told}
        return marks.pop() if len(marks) == 1 else None

    def _likely(self, rows: Rows) -> str:
        has_semicolons = isinstance(rows, TextRows) and rows.delimiter == ";"
        return self._agreed(rows) or (COMMA if has_semicolons else POINT)

    def _check(self, rows: Rows, name: str, mark: str) -> None:
        texts = rows.written(name)
        if not has_any_byte(texts, OTHER_MARK[mark]) and mark == POINT:
            return
        found = marks_in(texts)
        if name in self._told:
            bad = found.comma if mark == POINT else found.point
            cause = f"does not go with the decimal {_WORDS[mark]} that an earlier row implies"
        elif has_any_byte(texts, OTHER_MARK[mark]) and not self._agreed(rows):
            bad = found.either & ~text.matches(texts, f"[{mark}]")
            cause = "may have decimals or digits in groups, and no other row tells which"
        else:
            return
        if bad.any():
            cell = texts[int(bad.argmax())].as_py()[:40]
            raise self._file.error(
                f"{cell!r} in column {name!r} {cause}; {_ADVICE}", rows.count_and_place(bad)[1]
            )
