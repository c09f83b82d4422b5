"""What follows the timestamp in a row of xrt-smi's table. Columns are padded but never cut, so they shift."""

import re
from typing import Any

from tracemerge.timeline import Pointer

from .meaning import Meaning, half_by_name, meaning_of
from .schema import Schema, is_padding
from .strix import FATAL_ERRORS, STRIX_2_0

_ROW = re.compile(r"(\w++)((?:\s++[\w|]++(?!=))*+)\s*+(\w++=.*)?", re.ASCII)
_NEXT_ARGUMENT = re.compile(r", ?(?=\w+=)", re.ASCII)
_NUMBER = r"-?[0-9]{1,20}|0[xX][0-9a-fA-F]{1,16}"
_SCALAR = re.compile(rf"({_NUMBER})(?: \[lookup:(\w*)\])?")
_ARRAY = re.compile(rf"\[(?:{_NUMBER})(?:, ?(?:{_NUMBER}))*\]")
_LONGEST_ROW = 4096
_REMEMBERED_ROWS = 2**14


class RowParser:
    def __init__(self, schema: Schema | None) -> None:
        self._types = {
            known.name: known for each in (STRIX_2_0, schema) if each for known in each.types.values()
        }
        self._parsed: dict[str, Meaning | None] = {}

    def meaning(self, row: str) -> Meaning | None:
        """None if the row is broken."""
        if row not in self._parsed:
            if len(self._parsed) >= _REMEMBERED_ROWS:
                self._parsed.clear()
            self._parsed[row] = self._parse(row)
        return self._parsed[row]

    def looks_whole(self, row: str) -> bool:
        """For a last row without a line break: is there no sign that the file was cut inside it?"""
        meaning, (name, *_) = self._parse(row), row.split() or [""]
        if meaning is None:
            return False
        mine, earlier = _arguments_of(row), {_arguments_of(other) for other in self._parsed}
        if mine and any(other != mine and other.startswith(mine) for other in earlier):
            return False
        known = self._types.get(name)
        if known is None:
            return bool(mine) or row in self._parsed
        if not known.fields:
            return meaning.category == meaning_of(known.name, known.categories, {}, known.half, "").category
        return (bool(mine) and mine in earlier) or all(
            meaning.args.get(f.name, "") != "" for f in known.fields
        )

    def _parse(self, row: str) -> Meaning | None:
        match = _ROW.fullmatch(row) if len(row) <= _LONGEST_ROW else None
        if not match:
            return None
        name, categories = match[1], [word for word in match[2].replace("|", " ").split() if word != "and"]
        pairs = [argument.split("=", 1) for argument in _NEXT_ARGUMENT.split(match[3])] if match[3] else []
        args = {key: _value(text.strip()) for key, text in pairs if not is_padding(key)}
        # The tool's own lookups fail as `N [lookup:table]`, so any other word is two rows run together.
        if not categories or any(
            isinstance(v, str) and re.search(r"^(?!ERROR:).*\W", v) for v in args.values()
        ):
            return None
        known = self._types.get(name)
        return meaning_of(
            name, categories, args, *((known.half, known.pair) if known else half_by_name(name))
        )


def _arguments_of(row: str) -> str:
    match = re.search(r"\b\w+=.*", row[:_LONGEST_ROW])
    return match[0] if match else ""


def _value(text: str) -> Any:
    if _ARRAY.fullmatch(text):
        return [_value(item.strip()) for item in text[1:-1].split(",")]
    if not (match := _SCALAR.fullmatch(text)):
        return text
    number = Pointer(match[1], 16) if "x" in match[1].lower() else int(match[1])
    # xrt-smi never finds this table, because its schema misspells the name.
    return FATAL_ERRORS.get(number, number) if match[2] == "fatal_error" else number
