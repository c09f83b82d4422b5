"""Mends one JSON record that was written from a text template and came out invalid."""

import json
import re
from decimal import Decimal
from typing import Any

import msgspec

from . import limits
from .holes import HOLE

_ESCAPE = re.compile(
    r'\\(?:u[dD][89abAB]..\\u[dD][c-fC-F]..|u(?![dD][89a-fA-F])[0-9a-fA-F]{4}|["\\/bfnrt])|(\\)'
)
_TRAILING_COMMA = re.compile(r",\s*(?=[}\]])")
_C_CONSTANT = re.compile(r"(?<=[:,\[])\s*(-?(?:nan|inf))(?=\s*[,}\]])")
# A value is taken to end at the first quote that the next key or a closing brace follows.
_STRING_VALUE = re.compile(r'(?s)("\s*:\s*")(.{0,65536}?)"(?=\s*(?:,\s*"[^"]{0,256}"\s*:|}\s*(?:[,}]|$)))')
_BARE_QUOTE = re.compile(r'\\.|(")')
_MAX_BYTES_TO_MEND = 2**18

_encode = msgspec.json.Encoder(decimal_format="number").encode


def _escape_backslashes(text: str) -> str:
    return _ESCAPE.sub(lambda match: "\\\\" if match[1] else match[0], text)


def _drop_stray_syntax(text: str) -> str:
    return _C_CONSTANT.sub(r'"\1"', _TRAILING_COMMA.sub("", text))


def _escape_quotes(text: str) -> str:
    def escaped(member: re.Match[str]) -> str:
        return member[1] + _BARE_QUOTE.sub(lambda match: '\\"' if match[1] else match[0], member[2]) + '"'

    return _STRING_VALUE.sub(escaped, text, count=256)


def mend(record: bytes) -> dict[str, Any] | None:
    """The object that the record was meant to be, with exact decimals; None if that cannot be told."""
    if HOLE.search(record):  # it may have joined the halves of two records
        return None
    limits.check_json_values(record)
    text = record.decode(errors="replace")
    fixes = (_escape_backslashes, _drop_stray_syntax, _escape_quotes)
    for fix in fixes if len(record) <= _MAX_BYTES_TO_MEND else fixes[:1]:
        text = fix(text)
        try:
            value = json.loads(text, strict=False, parse_float=Decimal, parse_constant=str)
        except (ValueError, ArithmeticError, RecursionError):
            continue
        return value if isinstance(value, dict) else None
    return None


def encode(value: Any) -> bytes | None:
    try:
        return _encode(value)
    except (msgspec.MsgspecError, ValueError, RecursionError):
        return None
