"""What every form of the log comes down to."""

import re
from collections.abc import Callable
from functools import lru_cache
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from attrs import frozen

from tracemerge.timeline import Coded, Pointer, Recorder, arrays, decimals
from tracemerge.timeline.arrays import Ints
from tracemerge.timeline.model import arguments

UNKNOWN = -1
CALL_LINE = r"^vk[A-Z]\w*\([\w, ]*\) returns \w"
_VALUE = re.compile(
    r"(?P<pointer>0x[0-9a-fA-F]{1,16}|0000[0-9A-F]{12})"  # Windows prints addresses with no prefix
    r"|(?P<integer>-?\d{1,20})|(?P<real>-?\d+(?:\.\d+)?(?:e[+-]\d+)?)|(?P<enum>[A-Z]\w*) \(-?\d+\)"
)


@frozen(eq=False)
class Calls:
    name: Coded[str]
    thread: Ints
    time: Ints
    """Microseconds since the layer started. This, like the thread and the frame, may be `UNKNOWN`."""
    frame: Ints
    result: Coded[Any]
    """None for a call that returns nothing."""
    args: pa.ListArray


@lru_cache(maxsize=2**14)
def typed(text: str) -> Any:
    """A value as api_dump prints it."""
    found = _VALUE.fullmatch(text) if len(text) < 256 else None
    match found and found.lastgroup:
        case "pointer":
            return Pointer(int(text, 16))
        case "integer":
            return int(text)
        case "real":
            return float(text)
        case "enum":
            return text.partition(" ")[0]
    return text


def typed_if_text(value: Any) -> Any:
    return typed(value) if isinstance(value, str) else value


def report_cut(out: Recorder, place: str) -> None:
    out.skip("call cut short", place=place)
    out.cut(f"the file ends inside the call at {place}")


def numbers_in(texts: pa.StringArray, pattern: str) -> Ints:
    """The number that the pattern's group `n` finds in each text."""
    numbers, found = decimals.scaled_integers(pc.extract_regex(texts, pattern).field("n"), 0)
    return np.where(found, numbers, UNKNOWN)


def argument_column(
    texts: pa.Array, owners: Ints, count: int, parse: Callable[[Any], tuple[str, Any]]
) -> pa.ListArray:
    """From the text of each argument. A program repeats itself, so each distinct one is parsed once."""
    distinct = pc.dictionary_encode(texts)
    pairs = list(map(parse, distinct.dictionary.to_pylist()))
    keys, values = [key for key, _ in pairs], (value for _, value in pairs)
    table = arguments.entries(arrays.strings(keys), *arguments.typed_columns(values))
    offsets = arrays.offsets_of(np.bincount(owners, minlength=count))
    return arrays.lists(offsets, arrays.coded(arrays.to_numpy(distinct.indices), table))
