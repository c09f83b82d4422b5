"""Follows the firmware's ring, and gives `batch` records in which every byte is an event or a stated loss."""

import errno
import struct
from typing import Any

from .driver import Chunk, Driver, Restarted

Record = dict[str, Any]

FORMAT = 0x200
_ENTRY = struct.Struct("<QQQQ")
_HEADER_BYTES = 8
_SEQUENCE_PERIOD = 65_535
_GAP, _RESTART, _DISCARDED = 1, 2, 4
UNKNOWN_LOSS = 2**64 - 1


class Ring:
    def __init__(self, driver: Driver) -> None:
        self._driver = driver
        self.position = 0
        self._last_entry = b""
        self._was_off = False

    def skip_what_it_holds(self) -> None:
        # The driver looks for the ring's true end only while somebody waits there, which takes a second read.
        self.read()
        self.read()

    def read(self) -> list[Record]:
        """Waits for entries, until a signal comes."""
        try:
            self._check_it_is_the_same_ring()
            # A read that does not wait sees only what an interrupt has announced, which may be nothing ever.
            return self._batches(self._driver.read(self.position, wait=True))
        except Restarted as restart:
            return [self._restart(restart.position)]
        except OSError as error:
            if error.errno != errno.ESHUTDOWN:
                raise
            self._was_off = True
            return []

    def finish(self) -> list[Record]:
        """If somebody turned the recorder off, an unknown number of events is missing at the end."""
        return [self._restart(0)] if self._was_off else []

    def _check_it_is_the_same_ring(self) -> None:
        """A new ring that has grown past our position accepts that, so we look for our last entry in it.

        That also tells a restart from a suspend, which fails in the same way and keeps the ring.
        """
        last, place = self._last_entry, self.position - len(self._last_entry)
        again = self._driver.read(place, wait=False, most=len(last))
        # A later lap of the same ring leaves another sequence in the header, and a new ring the same one.
        is_overwritten = again.start != place or not last.startswith(again.data[:_HEADER_BYTES])
        is_new = self._was_off if is_overwritten or not last else again.data != last
        if is_new:
            raise Restarted(0)
        self._was_off = False

    def _restart(self, position: int) -> Record:
        self.position, self._last_entry, self._was_off = position, b"", False
        return self._batch(_GAP | _RESTART, UNKNOWN_LOSS, [])

    def _batches(self, chunk: Chunk) -> list[Record]:
        start, end = chunk.start + -chunk.start % _ENTRY.size, chunk.end - chunk.end % _ENTRY.size
        if start >= end:
            return []
        data = chunk.data[start - chunk.start : end - chunk.start]
        events = [
            _event(number, *words)
            for number, words in enumerate(_ENTRY.iter_unpack(data), start // _ENTRY.size)
        ]
        # The firmware overwrites the oldest entries as they are copied, so all up to a torn one go.
        torn = max((count for count, event in enumerate(events, 1) if event is None), default=0)
        batches = []
        if start > self.position:
            batches.append(self._lose(_GAP, start - self.position))
        if torn:
            batches.append(self._lose(_GAP | _DISCARDED, torn * _ENTRY.size))
        self.position, self._last_entry = end, b""
        if torn < len(events):
            self._last_entry = data[-_ENTRY.size :]
            batches.append(self._batch(0, 0, events[torn:]))
        return batches

    def _lose(self, flags: int, size: int) -> Record:
        self.position += size
        return self._batch(flags, size, [])

    def _batch(self, flags: int, lost: int, events: list[Record | None]) -> Record:
        return {
            "type": "batch",
            "next_position": self.position,
            "lost_bytes": lost,
            "flags": flags,
            "events": events,
        }


def _event(number: int, header: int, time: int, payload: int, footer: int) -> Record | None:
    """None unless both ends of the entry carry the sequence that its place in the stream demands."""
    sequence = number % _SEQUENCE_PERIOD + 1
    if header != 0x02CA | sequence << 16 or footer != 0xBA02 << 48 | sequence << 32:
        return None
    return {"timestamp": time, "arguments": payload % 2**48, "event_id": payload >> 48, "sequence": sequence}
