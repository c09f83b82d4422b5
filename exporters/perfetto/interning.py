"""Writes each text once, and numbers it for the events to refer to."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from tracemerge.timeline import arrays
from tracemerge.timeline.arrays import Ints
from tracemerge.timeline.wire import encoding
from tracemerge.timeline.wire.encoding import Column
from tracemerge.timeline.wire.perfetto_schema import INTERNED_ID, INTERNED_TEXT, Packet, TextTable

MAX_TABLE_BYTES = 32 * 2**20
_BYTES_PER_ENTRY = 128  # what Python needs beside the text
_PACKET_BYTES = 64 * 1024


class Interning:
    """The tables of one sequence, until its state is cleared."""

    def __init__(self) -> None:
        self._tables: dict[TextTable, dict[bytes, int]] = {table: {} for table in TextTable}
        self._unsent: list[Column] = []
        self._attached: set[bytes] = set()
        self._size = 0

    @property
    def is_full(self) -> bool:
        return self._size > MAX_TABLE_BYTES

    def iids(self, table: TextTable, texts: pa.Array) -> Ints:
        known, values = self._tables[table], texts.view(pa.binary()).to_pylist()
        if new := [value for value in dict.fromkeys(values) if value not in known]:
            first = len(known) + 1
            known.update(zip(new, range(first, first + len(new)), strict=True))
            self._size += sum(map(len, new)) + _BYTES_PER_ENTRY * len(new)
            iids = encoding.numbers(INTERNED_ID, np.arange(first, first + len(new)))
            strings = encoding.messages(INTERNED_TEXT, arrays.binaries(new))
            self._unsent.append(encoding.messages(table, iids, strings))
        return np.fromiter(map(known.__getitem__, values), np.int64, len(values))

    def attach(self, interned_data: list[bytes]) -> None:
        """Take entries that come with their ids, for tables other than ours."""
        if new := [entries for entries in dict.fromkeys(interned_data) if entries not in self._attached]:
            self._attached.update(new)
            self._size += sum(map(len, new)) + _BYTES_PER_ENTRY * len(new)
            self._unsent.append(Column.of(arrays.binaries(new)))

    def take_new(self) -> Iterator[Column]:
        """The `interned_data` fields, one for each packet, of the texts that are new since the last call."""
        unsent, self._unsent = self._unsent, []
        if unsent:
            entries = encoding.chain(*unsent)
            starts = np.flatnonzero(arrays.run_starts(np.cumsum(entries.sizes()) // _PACKET_BYTES))
            yield encoding.messages(
                Packet.INTERNED_DATA, entries.grouped(np.append(starts, len(entries.codes)))
            )
