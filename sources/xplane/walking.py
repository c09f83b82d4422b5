"""Walks the fields of messages that are too large to hold, by seeking in their file.

A message is walked up to its first field that cannot be read. Its own length says where the next one begins,
so damage costs only the rest of the message that it is in.
"""

import mmap
import os
import re
from collections.abc import Container, Iterator
from typing import BinaryIO, NamedTuple

from tracemerge.timeline.errors import LimitError
from tracemerge.timeline.wire import decoding, wire
from tracemerge.timeline.wire.decoding import Spans

from ..common import limits

BLOCK_BYTES = 2**20
_LONGEST_HEADER = 20
# The format has no magic. This is a plane's length, perhaps its id, and the start of its name.
_VARINT = rb"[\x80-\xff]{0,30}[\x00-\x7f]"
PLANE_START = re.compile(rb"\n%b(?:\x08%b)?\x12%b(?:/host:|/device:|Task Environment)" % ((_VARINT,) * 3))
_LONGEST_TEXT = 2**12


class Field(NamedTuple):
    number: int
    wire_type: int
    value: int
    """A number, or the size of a text or message."""
    end: int

    @property
    def start(self) -> int:
        """Of a text or message."""
        return self.end - self.value

    def holds(self, number: int) -> bool:
        return (self.number, self.wire_type) == (number, wire.DELIMITED)


class Walker:
    def __init__(self, stream: BinaryIO) -> None:
        self._stream = stream
        self.size = os.fstat(stream.fileno()).st_size
        self.breaks: set[int] = set()
        """The bytes at which no field could be read."""
        self.is_cut = False

    def fields(self, message: Field, container: int) -> Iterator[Field]:
        """If the file ends within a field with the number `container`, that one ends there too."""
        position = message.start
        while field := self._field_at(position, message.end, container):
            yield field
            position = field.end

    def with_runs(self, message: Field, numbers: Container[int]) -> Iterator[Field | Spans]:
        """Like `fields`, but those with one of these numbers, all below 16, come as blocks of messages."""
        position = message.start
        while field := self._field_at(position, message.end):
            if field.number not in numbers or field.wire_type != wire.DELIMITED:
                yield field
                position = field.end
                continue
            if field.value > limits.MAX_RECORD_BYTES:
                raise LimitError(
                    f"the record at byte {position:,} is over {limits.MAX_RECORD_BYTES >> 20} MiB"
                )
            block = self._read(position, min(max(field.end, position + BLOCK_BYTES), message.end))
            run = decoding.leading_run(block, field.number << 3 | wire.DELIMITED)
            if not len(run):
                self.breaks.add(position)
                return
            position += int(run.end[-1])
            # No field begins with a zero, so this is a hole, and it has taken the end of the last message.
            is_torn = self._read(position - 1, position + 1) == b"\0\0"
            if len(run := run[:-1] if is_torn else run):
                yield run

    def blocks(self, message: Field, numbers: Container[int]) -> Iterator[Spans]:
        return (found for found in self.with_runs(message, numbers) if isinstance(found, Spans))

    def text(self, field: Field) -> str:
        """Empty if a hole has taken a part of it."""
        text = self._read(field.start, min(field.end, field.start + _LONGEST_TEXT))
        if b"\0" in text:
            self.breaks.add(field.start + text.index(0))
            return ""
        return text.decode(errors="replace")

    def top_fields(self, container: int) -> Iterator[Field]:
        """The fields of the whole file. After damage between planes, the next one is known by its name."""
        start: int | None = 0
        while start is not None:
            for field in self.fields(Field(0, wire.DELIMITED, self.size - start, self.size), container):
                yield field
                start = field.end
            if start >= self.size:
                return
            with mmap.mmap(self._stream.fileno(), 0, access=mmap.ACCESS_READ) as data:
                start = next((found.start() for found in PLANE_START.finditer(data, start + 1)), None)

    def _field_at(self, position: int, limit: int, container: int = 0) -> Field | None:
        if position >= limit:
            return None
        header = self._read(position, position + _LONGEST_HEADER)
        try:
            tag, size = wire.read_varint(header, 0)
            value, wire_type = 0, tag & 7
            if wire_type in (wire.VARINT, wire.DELIMITED):
                value, size = wire.read_varint(header, size)
        except IndexError:
            self.is_cut = True
            self.breaks.add(position)
            return None
        content = value if wire_type == wire.DELIMITED else wire.FIXED_SIZES[wire_type]
        end = position + size + content
        if tag >= 8 and content >= 0 and end <= limit:
            return Field(tag >> 3, wire_type, value, end)
        self.breaks.add(position)
        if tag == container << 3 | wire.DELIMITED and container and end > limit == self.size:
            self.is_cut = True
            return Field(container, wire_type, value - (end - limit), limit)
        return None

    def _read(self, start: int, stop: int) -> bytes:
        self._stream.seek(start)
        return self._stream.read(stop - start)
