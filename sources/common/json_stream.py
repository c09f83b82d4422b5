"""Cuts JSON text of any size into blocks of records, without parsing it.

The text is cut wherever one record seems to end and the next to begin. That is a guess, since the same
characters can occur inside a record, but a decoder checks it: text that starts at a true boundary decodes
only if it also ends at one. Where it does not, `value_end` tells a wrong cut from damage.
"""

import json
import re
from collections.abc import Iterator
from typing import BinaryIO, NamedTuple

from . import limits

BLOCK_BYTES = 8 * 2**20
_LONGEST_TOKEN = 16  # an error this close to the end of the text may only mean that a word was cut

_decode_start = json.JSONDecoder(strict=False).raw_decode


class Block(NamedTuple):
    text: bytes
    at_boundary: bool
    """False for the last block, and for one that was ended only because it grew too long."""
    is_last: bool = False


def before(record_start: re.Pattern[bytes]) -> re.Pattern[bytes]:
    """The boundary of records that are known only by how they start."""
    return re.compile(b"(?=%b)" % record_start.pattern)


def blocks(
    stream: BinaryIO,
    boundary: re.Pattern[bytes],
    text: bytes = b"",
    fallback: re.Pattern[bytes] | None = None,
) -> Iterator[Block]:
    """All of `text` and then the stream, in blocks that end where a match of `boundary` does.

    `fallback` is a less certain boundary, for a whole block that lacks the other.
    """
    rest, text = b"", text or stream.read(BLOCK_BYTES)
    while text:
        found = _last_match(boundary, text)
        if not found and fallback and len(text) >= BLOCK_BYTES:
            found = _last_match(fallback, text)
        if found:
            yield Block(rest + memoryview(text)[: found.end()], at_boundary=True)
            rest = text[found.end() :]
        else:
            rest += text
            is_too_large = len(rest) > limits.MAX_RECORD_BYTES or limits.has_too_many_values(rest)
            # A hole may be of any length, and is no part of a record that is worth waiting for.
            if is_too_large or rest.endswith(bytes(8)):
                yield Block(rest, at_boundary=False)
                rest = b""
        text = stream.read(BLOCK_BYTES)
    yield Block(rest, at_boundary=False, is_last=True)


def _last_match(pattern: re.Pattern[bytes], text: bytes) -> re.Match[bytes] | None:
    for window in (2**12, 2**18, 2 * BLOCK_BYTES):
        if found := list(pattern.finditer(text, max(0, len(text) - window))):
            return found[-1]
    return None


class ValueEnd(NamedTuple):
    position: int | None
    """None unless the value is well-formed, but for its encoding."""
    ran_out: bool = False
    """The value is sound so far, and the text ends inside it."""


def value_end(text: bytes, start: int, guess: int) -> ValueEnd:
    """Where the value at `start` ends. The guess only saves time."""
    size = guess - start + 2**10
    while True:
        # Latin-1 keeps one character to a byte.
        window = text[start : start + size].decode("latin-1")
        try:
            return ValueEnd(start + _decode_start(window)[1])
        except json.JSONDecodeError as error:
            ran_out = error.pos >= len(window) - _LONGEST_TOKEN or error.msg.startswith("Unterminated")
            if not ran_out or start + size >= len(text):
                return ValueEnd(None, ran_out)
        except (ValueError, RecursionError):
            return ValueEnd(None)
        size *= 8
