"""Decimal text to integers, without passing through a float."""

from decimal import ROUND_HALF_EVEN, Context, Decimal, DecimalException

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from . import arrays
from .arrays import INT64_MAX, INT64_MIN, Ints, Mask

_EXACT = Context(prec=60, rounding=ROUND_HALF_EVEN)
_PLAIN = r"^-?\d{1,19}(\.\d{0,%d})?$"


def scaled_integer(text: str | bytes, places: int) -> int | None:
    """The number times 10^places, to the nearest integer; None if the text is no number."""
    try:
        number = Decimal(text.decode() if isinstance(text, bytes) else text)
        return int(number.scaleb(places, _EXACT).quantize(Decimal(1), context=_EXACT))
    except (DecimalException, ValueError):
        return None


def scaled_integers(texts: pa.StringArray, places: int) -> tuple[Ints, Mask]:
    """`scaled_integer` for a column, and which rows held a number that fits 64 bits. The others are 0."""
    if not len(texts):
        return np.empty(0, np.int64), np.empty(0, bool)
    offsets, data = arrays.binary_parts(texts)
    lengths = np.diff(offsets)
    filled = lengths > 0
    # Arrow is only trusted with short runs of digits: it overflows silently on huge exponents.
    if lengths.max() <= 24 and data.max(initial=0) <= ord("9"):
        try:
            return _convert(texts, filled, places)
        except pa.ArrowInvalid:
            pass
    plain = arrays.to_mask(pc.match_substring_regex(texts, _PLAIN % places))
    values, valid = _convert(texts, plain, places)
    rest = np.flatnonzero(filled & ~plain)
    for row, text in zip(rest, texts.take(arrays.to_arrow(rest)).view(pa.binary()).to_pylist(), strict=True):
        number = scaled_integer(text, places)
        if number is not None and INT64_MIN <= number <= INT64_MAX:
            values[row], valid[row] = number, True
    return values, valid


def _convert(texts: pa.StringArray, chosen: Mask, places: int) -> tuple[Ints, Mask]:
    numbers = (texts if chosen.all() else texts.filter(arrays.to_arrow(chosen))).cast(
        pa.decimal128(38, places)
    )
    low, high = np.frombuffer(numbers.buffers()[1] or b"", np.int64, 2 * len(numbers)).reshape(-1, 2).T
    fits = high == low >> 63
    values, valid = np.zeros(len(texts), np.int64), np.zeros(len(texts), bool)
    values[chosen], valid[chosen] = low * fits, fits
    return values, valid
