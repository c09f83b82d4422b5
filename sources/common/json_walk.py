"""Steps through the outer levels of a JSON document of any size, for one that has several large arrays.

Values are not parsed here. Where one ends is found by counting the brackets that are outside strings, and its
text is then handed to a decoder, to a `JsonArray`, or to nobody.
"""

import re
from collections import deque
from collections.abc import Callable, Generator, Iterator
from typing import BinaryIO, TypeVar

import numpy as np

from tracemerge.timeline import Recorder

from . import limits, unpacking
from .input import Input
from .json_array import Items, JsonArray
from .raw_json import DECODE_ERRORS

T = TypeVar("T")

_LOOKAHEAD = 2**16
_FIRST_PIECE, _PIECE = 2**10, 2**20  # most values are short
_SPACE = re.compile(rb"[\s,]*")
_STRING = rb'"((?:[^"\\]|\\.)*+)"'
_KEY = re.compile(rb"%b\s*:" % _STRING)
_SCALAR = re.compile(rb"%b|[-+.\w]+" % _STRING)
_FIRST_KEY = re.compile(rb'\[\s*\{\s*("\w+")')
_CLOSING = {b"[": b"]", b"{": b"}"}


class BrokenJsonError(Exception):
    """The walk cannot go on. The message is for the user."""


class JsonWalk:
    """`members` and `elements` stop before each value. The caller takes it in one way, or leaves it."""

    def __init__(self, stream: BinaryIO, offset: int = 0) -> None:
        self._stream, self._text, self._at = stream, b"", 0
        self.offset = offset
        """How far the text has been read."""

    def members(self) -> Iterator[str]:
        return self._keys_inside(b"{")

    def elements(self) -> Iterator[str]:
        return self._keys_inside(b"[")

    def is_at_end(self) -> bool:
        return self._next() in (b"", b"\x1a")

    def is_array(self) -> bool:
        return self._next() == b"["

    def decoded(self, decode: Callable[[bytes], T]) -> T:
        """For a value that fits in memory."""
        start, text = self.offset, bytearray()
        for piece in self.pieces():
            text += piece
            if len(text) > limits.MAX_RECORD_BYTES:
                raise BrokenJsonError(
                    f"the value at byte {start:,} is over {limits.MAX_RECORD_BYTES >> 20} MiB long"
                )
        try:
            return decode(bytes(text))
        except DECODE_ERRORS as error:
            raise BrokenJsonError(f"the value at byte {start:,} is cut or broken ({error})") from None

    def blocks(
        self,
        file: Input,
        out: Recorder,
        decode_one: Callable[[bytes], object],
        decode_many: Callable[[bytes], T],
    ) -> Iterator[T]:
        """An array of records, as `JsonArray` decodes it. They are told apart by their first key."""
        if not self.is_array():
            raise self._broken()
        first = _FIRST_KEY.match(self._text, self._at)
        start = rb"\{\s{0,256}%b" % (first[1] if first else b'"')
        items = Items("a record", start, decode_one, decode_many, mend=lambda _: None)
        array = JsonArray(file, out, items, self.offset + 1)
        with unpacking.stream_of(self.pieces()) as stream:
            stream.read(1)
            yield from array.decoded(stream, b"")

    def pieces(self) -> Generator[bytes, None, None]:
        """The value's text. In a cut file it just stops, and the next step fails."""
        opening = self._next()
        if opening not in _CLOSING:
            yield self._take(_SCALAR)[0]
            return
        nesting, size = _Nesting(opening), _FIRST_PIECE
        while self._fill():
            piece = self._text[self._at : self._at + size]
            end = nesting.end_in(piece)
            self._advance(end or len(piece))
            yield piece[:end]
            if end:
                return
            size = min(4 * size, _PIECE)

    def _keys_inside(self, opening: bytes) -> Iterator[str]:
        """The key of each value, which in an array is empty."""
        if self._next() != opening:
            raise self._broken()
        self._advance(1)
        while self._next() != _CLOSING[opening]:
            key = self._take(_KEY)[1].decode(errors="replace") if opening == b"{" else ""
            self._next()
            start = self.offset
            yield key
            if self.offset == start:  # the caller has left the value
                deque(self.pieces(), maxlen=0)
        self._advance(1)

    def _next(self) -> bytes:
        """The next byte that is no space or comma."""
        while self._fill() and (space := _SPACE.match(self._text, self._at)) and space[0]:
            self._advance(len(space[0]))
        return self._text[self._at : self._at + 1]

    def _take(self, pattern: re.Pattern[bytes]) -> re.Match[bytes]:
        if not (found := pattern.match(self._text, self._at)):
            raise self._broken()
        self._advance(len(found[0]))
        return found

    def _advance(self, count: int) -> None:
        self._at, self.offset = self._at + count, self.offset + count

    def _fill(self) -> bool:
        if len(self._text) - self._at < _LOOKAHEAD:
            self._text, self._at = self._text[self._at :] + self._stream.read(_PIECE), 0
        return self._at < len(self._text)

    def _broken(self) -> BrokenJsonError:
        if len(self._text[self._at :].rstrip(b"\0")) < 64:
            return BrokenJsonError(f"the JSON is not complete at its end, near byte {self.offset:,}")
        return BrokenJsonError(f"the JSON is broken at byte {self.offset:,}, and the rest was not read")


class _Nesting:
    """Counts one kind of bracket through successive pieces of text."""

    def __init__(self, opening: bytes) -> None:
        self._opening, self._closing = ord(opening), ord(_CLOSING[opening])
        self._depth = self._quotes = 0
        self._is_escaped = False

    def end_in(self, piece: bytes) -> int | None:
        """Just after the bracket that closes the first."""
        if self._is_escaped or b"\\" in piece:
            piece = b"_" + piece[1:] if self._is_escaped else piece
            piece = piece.replace(b"\\\\", b"__").replace(b'\\"', b"__")
            self._is_escaped = piece.endswith(b"\\")
        data = np.frombuffer(piece, np.uint8)
        is_quote = data == ord('"')
        if self._opening in piece or self._closing in piece:
            brackets = np.flatnonzero((data == self._opening) | (data == self._closing))
            brackets = brackets[(self._quotes + np.searchsorted(np.flatnonzero(is_quote), brackets)) % 2 == 0]
            depths = self._depth + np.cumsum(np.where(data[brackets] == self._opening, 1, -1))
            if (depths == 0).any():
                return int(brackets[(depths == 0).argmax()]) + 1
            self._depth = int(depths[-1]) if len(depths) else self._depth
        self._quotes += int(np.count_nonzero(is_quote))
        return None
