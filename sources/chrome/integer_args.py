"""Whole numbers among the arguments of events."""

import re

import numpy as np
import pyarrow as pa

from tracemerge.timeline import arrays
from tracemerge.timeline.arrays import Ints, Mask
from tracemerge.timeline.model import arguments
from tracemerge.timeline.model.arguments import Type

from ..common import raw_json


def integers(args: pa.ListArray, key: str) -> tuple[Ints, Mask]:
    """Each event's value, and whether it has one. Some producers and tools write them as `7.0` or `"7"`."""
    rows, entries = arguments.lookup(args, key)
    kind, number = (arrays.to_numpy(entries.field(name)) for name in ("type", "number"))
    values, stated = np.zeros(len(args), np.int64), np.zeros(len(args), bool)
    values[rows], stated[rows] = number, kind == Type.INT
    if len(others := np.flatnonzero(kind != Type.INT)):
        texts = [str(value) for value in arguments.entry_values(entries.take(arrays.to_arrow(others)))]
        whole = [text.removesuffix(".0") if re.fullmatch(r"-?[0-9]+(\.0)?", text) else "" for text in texts]
        values[rows[others]], stated[rows[others]] = raw_json.plain_integers(
            arrays.strings(whole).view(pa.binary())
        )
    return values, stated
