"""The columns in which a reader hands the events that it has recorded to `GpuActivity`."""

import re
from collections.abc import Hashable
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa
from attrs import frozen

from tracemerge.timeline import Coded, arrays
from tracemerge.timeline.arrays import Ints, Mask
from tracemerge.timeline.model import arguments
from tracemerge.timeline.model.arguments import Type
from tracemerge.timeline.model.tracks import AnyTrack, root_of

from ..common import raw_json

ANY_THREAD = -1
Stream: TypeAlias = tuple[Hashable, Hashable]
"""Any values that tell a device from the others, and one of its streams from the others."""


def stream_of(track: AnyTrack) -> Stream:
    return root_of(track), track


@frozen(eq=False)
class Recorded:
    ids: Ints
    """As `Recorder.columns` returned them."""
    track: Coded[AnyTrack]
    name: Coded[str]
    begin: Ints
    end: Ints
    stream: Coded[Stream] | None = None
    """Needed only while the tracks are stand-ins, which do not tell their device."""

    def __len__(self) -> int:
        return len(self.ids)

    def take(self, rows: Ints | Mask) -> "Recorded":
        rows = np.flatnonzero(rows) if rows.dtype == bool else rows
        columns = (
            self.ids[rows],
            self.track.take(rows),
            self.name.take(rows),
            self.begin[rows],
            self.end[rows],
        )
        return Recorded(*columns, self.stream and self.stream.take(rows))


@frozen(eq=False)
class Correlation:
    """What pairs calls with their work. Each field is a column, or one value for all rows."""

    id: Ints
    """Each process counts these up as it makes its calls."""
    is_known: Mask | bool = True
    process: Ints | int = 0
    """Any number that tells processes apart."""
    thread: Ints | int = ANY_THREAD
    """Work that names the thread that launched it is paired only with a call that names the same."""

    @staticmethod
    def unknown(count: int) -> "Correlation":
        return Correlation(np.zeros(count, np.int64), is_known=False)

    def take(self, rows: Ints | Mask) -> "Correlation":
        rows = np.flatnonzero(rows) if rows.dtype == bool else rows
        fields: tuple[Any, ...] = self.id, self.is_known, self.process, self.thread
        return Correlation(*(field[rows] if np.ndim(field) else field for field in fields))


def integer_argument(args: pa.ListArray, key: str) -> tuple[Ints, Mask]:
    """The 64 bits of each event's argument, and which events have it. `7.0` and `"7"` count as 7."""
    rows, entries = arguments.lookup(args, key)
    kind, number = (arrays.to_numpy(entries.field(name)) for name in ("type", "number"))
    is_integer = (kind == Type.INT) | (kind == Type.UNSIGNED)
    values, is_stated = np.zeros(len(args), np.int64), np.zeros(len(args), bool)
    values[rows], is_stated[rows] = number, is_integer
    if len(others := np.flatnonzero(~is_integer)):
        texts = [str(value) for value in arguments.entry_values(entries.take(arrays.to_arrow(others)))]
        whole = [text.removesuffix(".0") if re.fullmatch(r"-?[0-9]+(\.0)?", text) else "" for text in texts]
        values[rows[others]], is_stated[rows[others]] = raw_json.plain_integers(
            arrays.strings(whole).view(pa.binary())
        )
    return values, is_stated


def text_argument(args: pa.ListArray, key: str) -> Coded[str]:
    """Each event's argument. It is empty for an event that has none, or one that is no text."""
    rows, entries = arguments.lookup(args, key)
    is_text = arrays.to_numpy(entries.field("type")) == Type.STRING
    texts = entries.field("text").filter(arrays.to_arrow(is_text))
    column = arrays.substituted(arrays.empty_binaries(len(args)), rows[is_text], texts)
    return Coded.from_arrow(column).map(lambda text: text.decode(errors="replace"))
