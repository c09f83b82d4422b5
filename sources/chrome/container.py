"""Streams the events of a Chrome JSON file, and finds the keys around them."""

import re
from collections.abc import Generator, Iterator
from functools import partial
from itertools import islice
from typing import Any, BinaryIO, cast

import msgspec

from tracemerge.timeline import Recorder, decimals

from ..common import holes, json_repair, json_stream, limits, raw_json
from ..common.input import Input
from ..common.json_array import Items, JsonArray
from . import chunk
from .chunk import Chunk

EVENTS_KEY = re.compile(rb'"traceEvents"\s{0,256}:\s{0,256}\[')
_SIMPLE_KEY = re.compile(
    rb'"(baseTimeNanoseconds|beginningOfTime|host_name|rank)"\s*:\s*(\d+|"[^"]*")\s*[,}]'
)
_ANOTHER_ARRAY = re.compile(rb"[\s,]*\[(?=\s*[{\]])")
_ANOTHER_TRACE = re.compile(rb'\s*(?:\[\s*\{|\{\s*")')
PHASE_KEY = re.compile(rb'"ph"\s*:\s*"."')
_PEEK_BYTES = 2**16
_KEYS_TRIED = 16
_keys_of = partial(raw_json.attempt, raw_json.MEMBERS.decode)


class _Text:
    """A file's text, into which what was read too far can be put back."""

    def __init__(self, stream: BinaryIO) -> None:
        self._stream, self._put_back = stream, b""
        self.offset = 0

    def read(self, size: int) -> bytes:
        """Always fills `size`, so that blocks do not depend on how much text was put back."""
        text, self._put_back = self._put_back[:size], self._put_back[size:]
        text += self._stream.read(size - len(text))
        self.offset += len(text)
        return text

    def put_back(self, text: bytes) -> None:
        self._put_back = text + self._put_back
        self.offset -= len(text)

    def peek(self) -> bytes:
        """Enough of what comes next to tell what it is."""
        if len(self._put_back) < _PEEK_BYTES:
            self._put_back += self._stream.read(_PEEK_BYTES)
        return self._put_back[:_PEEK_BYTES]


class _UpToBracket:
    """A stream that ends with the array of events, so that the rest is not read into memory."""

    def __init__(self, text: _Text, array: JsonArray[Chunk]) -> None:
        self._text, self._array = text, array

    def read(self, size: int) -> bytes:
        return self._text.read(size) if self._array.after is None else b""


def containers(file: Input, out: Recorder) -> Iterator["Container"]:
    """The traces in a file: one, unless several were joined end to end. Read each before taking the next."""
    with file.open_text() as stream:
        text = _Text(stream)
        yield Container(file, out, text)
        while _ANOTHER_TRACE.match(following := text.peek()):
            yield Container(file, out, text)
        if following.lstrip().startswith(b"\0"):
            holes.report(out, f"byte {text.offset:,}")
        elif following.strip():
            out.damage(f"text after the end of the trace was not read, from byte {text.offset:,}")


class Container:
    def __init__(self, file: Input, out: Recorder, text: _Text) -> None:
        self._file, self._out, self._text = file, out, text
        self._is_first = not text.offset
        self.keys: dict[str, msgspec.Raw] = {}
        """The other top-level keys. While chunks are coming, it has only those before the events."""

    def chunks(self) -> Iterator[Chunk]:
        before = self._up_to_events()
        if before is None:
            return
        if before.strip() != b"[":
            self.keys = _keys_of(before + b"]}") or {}
            is_closed = yield from self._array()
            self.keys |= self._keys_around(before, is_closed)
            return
        # A bare array may lack its closing bracket by design. It has no keys, so a second one continues it.
        while (yield from self._array()) and (found := _ANOTHER_ARRAY.match(self._text.peek())):
            self._text.read(found.end())

    def _array(self) -> Generator[Chunk, None, bool]:
        """Returns whether the closing bracket came."""
        events = Items("an event", chunk.EVENT_START, chunk.decode_event, chunk.decode, _mend)
        array = JsonArray(self._file, self._out, events, self._text.offset)
        yield from array.decoded(cast(BinaryIO, _UpToBracket(self._text, array)), b"")
        self._text.put_back(array.after or b"")
        return array.after is not None

    def _up_to_events(self) -> bytes | None:
        """Reads up to the first event, and returns that text. None if there are no events to come."""
        text = self._text.read(_PEEK_BYTES)
        if text.lstrip().startswith(b"["):
            start = text.index(b"[") + 1
        else:
            while not (found := list(islice(EVENTS_KEY.finditer(text), _KEYS_TRIED))):
                if (hole := hole_before_events(text)) is not None:
                    self._text.put_back(text[hole:])
                    return text[:hole] or b"{"
                if len(text) > limits.MAX_HEADER_BYTES:
                    raise self._file.error('no "traceEvents" array in the first 256 MiB')
                if not (more := self._text.read(max(json_stream.BLOCK_BYTES, len(text) // 2))):
                    self._no_events(text)
                    return None
                text += more
            top_level = (match for match in found if _keys_of(text[: match.end()] + b"]}") is not None)
            start = next(top_level, found[0]).end()
        self._text.put_back(text[start:])
        return text[:start]

    def _no_events(self, text: bytes) -> None:
        if is_cut_short(text):
            self._out.cut(f"the file ends before its events, at byte {self._text.offset:,}")
        elif self._is_first:
            raise self._file.error('no "traceEvents" array')
        else:
            self._out.damage(
                f"text after the end of the trace was not read, from byte {self._text.offset - len(text):,}"
            )

    def _keys_around(self, before: bytes, is_closed: bool) -> dict[str, msgspec.Raw]:
        text = self._object(before + b"]") if is_closed else before + b"]}"
        keys = _keys_of(text)
        if keys is None and (mended := json_repair.mend(text)):
            keys = _keys_of(json_repair.encode(mended) or b"")
            self._out.damage("mended invalid JSON in the keys around the events")
        if not is_closed:
            self._out.cut(f"the file ends inside the array of events, at byte {self._text.offset:,}")
        elif keys is None:
            self._out.damage("the keys around the events are cut or broken")
        if keys is None:
            keys = {match[1].decode(): msgspec.Raw(match[2]) for match in _SIMPLE_KEY.finditer(text)}
            keys |= self.keys
        return keys

    def _object(self, text: bytes) -> bytes:
        """Reads on to the brace that closes the object which `text` begins, or else as far as the limit."""
        while len(text) <= limits.MAX_HEADER_BYTES and (more := self._text.read(max(2**20, 3 * len(text)))):
            text += more
            if (end := _object_end(text)) is not None:
                self._text.put_back(text[end:])
                return text[:end]
        while self._text.read(json_stream.BLOCK_BYTES):
            pass
        return text

    def key(self, name: str, kind: type) -> Any:
        """The value of a top-level key, or the empty value of its type if it is absent or of another."""
        raw = bytes(self.keys.get(name, b""))
        value = decimals.scaled_integer(raw.strip(b'"'), 0) if kind is int else raw_json.decode(raw)
        return value if isinstance(value, kind) else kind()


def hole_before_events(text: bytes) -> int | None:
    """Where a hole begins that has taken the start of the events, but not all of them."""
    hole = holes.HOLE.search(text) if b"\0" in text else None
    return hole.start() if hole and PHASE_KEY.search(text, hole.end()) else None


def _object_end(text: bytes) -> int | None:
    """Where the object that the text begins with ends. Mostly that is the text's end, which is quick."""
    if _keys_of(text) is not None:
        return len(text)
    return json_stream.value_end(text, text.find(b"{"), len(text)).position


def is_cut_short(text: bytes) -> bool:
    """Does this text stop inside the JSON object that it begins?"""
    text = text.strip(b" \t\r\n\0")
    return text.startswith(b"{") and json_stream.value_end(text, 0, len(text)).ran_out


def _mend(record: bytes) -> dict[str, Any] | None:
    event = json_repair.mend(record)
    if event and not isinstance(event.get("args"), dict | None):
        event["args"] = {"args": event["args"]}
    return event
