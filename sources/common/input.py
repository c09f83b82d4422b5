"""A file as a reader sees it: unpacked, and with the options that the user gave for it."""

import io
import json
import re
import shutil
import tempfile
from collections.abc import Generator, Mapping
from datetime import date, tzinfo
from functools import cached_property
from pathlib import Path
from typing import Any

from attrs import Factory, define, field, frozen

from tracemerge.timeline import Clock, InputError

from . import dates, holes, limits, unpacking

HEAD_BYTES = 2**16
# A serial console, or a log that was emptied while open, leaves these before narrow text.
_LEADING_NULS = re.compile(rb"\A\0++(?=[^\0\xfe]{2}|\Z)")


def valid_utf8(text: bytes) -> bytes:
    return text if text.isascii() else text.decode(errors="replace").encode()


@define(eq=False)
class Input:
    path: Path
    shown: str = Factory(lambda self: str(self.path), takes_self=True)
    """What the user calls it. A member of an archive or a pipe has another `path`."""
    options: Mapping[str, Any] = Factory(dict)
    clock: Clock | None = None
    """The clock that the user named. It is applied after reading, so few readers need to look."""
    companions: list["Input"] = Factory(list)
    """Further files of the same source; see `GroupingReader`."""
    scratch: Path | None = None
    """A folder that is removed when the merge ends."""
    damage: str | None = field(default=None, init=False)
    """Set when a compressed stream ended early. It is reported after reading."""
    _head: bytes | None = field(default=None, init=False)
    _text_head: bytes | None = field(default=None, init=False)

    @cached_property
    def name(self) -> str:
        """The file's name without `.gz` or the like."""
        return self.path.stem if self.path.suffix in unpacking.COMPRESSION_SUFFIXES else self.path.name

    @property
    def size(self) -> int:
        """Its bytes on disk."""
        return self.path.stat().st_size

    @property
    def head(self) -> bytes:
        """The first 64 KiB, unpacked."""
        if self._head is None:
            with self.open() as stream:
                self._head = stream.read(HEAD_BYTES)
        return self._head

    @property
    def text_head(self) -> bytes:
        """`head` as UTF-8 with no byte-order mark, and with a line end in place of each hole of zeros."""
        if self._text_head is None:
            self._text_head = holes.closed(self._as_text(io.BufferedReader(io.BytesIO(self.head))).read())
        return self._text_head

    def forget_head(self) -> None:
        self._head = self._text_head = None

    def open(self) -> io.BufferedReader:
        """The unpacked bytes, to be read front to back. A cut stream just ends early."""
        stream = self.path.open("rb")
        if opener := unpacking.opener_for(stream.peek(unpacking.MAGIC_BYTES)):
            stream.close()
            return unpacking.stream_of(self._unpacked(opener))
        return stream

    def open_text(self) -> io.BufferedReader:
        """Like `open`, as UTF-8 with no byte-order mark. It follows the option `encoding`."""
        return self._as_text(self.open())

    def _as_text(self, stream: io.BufferedReader) -> io.BufferedReader:
        # Despite its module, this tells UTF-8, -16 and -32 apart for any text that starts in ASCII.
        encoding: str = json.detect_encoding(_LEADING_NULS.sub(b"", self.head))
        if encoding == "utf-8":
            encoding = self.options.get("encoding", encoding)
        if encoding == "utf-8":  # decoding it would only slow JSON, so any invalid bytes stay
            return stream
        try:
            return unpacking.as_utf8(stream, encoding)
        except (LookupError, ValueError):
            stream.close()
            raise self.error(
                f'unknown encoding {encoding!r}; write one like "cp1252" or "shift_jis"'
            ) from None

    def unpacked_path(self) -> Path:
        """A plain file with the unpacked bytes, for libraries that must seek."""
        if not unpacking.opener_of(self.path):
            return self.path
        with self.open() as stream, tempfile.NamedTemporaryFile(dir=self.scratch, delete=False) as copy:
            shutil.copyfileobj(stream, copy)
        return Path(copy.name)

    def error(self, cause: str, place: str | None = None) -> InputError:
        """The error to raise when the file cannot be used at all."""
        return InputError(self.shown, cause, place)

    def _unpacked(self, opener: unpacking.Opener) -> Generator[bytes, None, None]:
        packed, unpacked, values = self.size, 0, 0
        try:
            for piece in unpacking.decompressed_pieces(self.path, opener):
                unpacked += len(piece)
                if limits.expands_too_far(unpacked, packed):
                    raise self.error(
                        f"unpacks to over {limits.MAX_EXPANSION} times its size; unpack it yourself"
                    )
                # Counting takes time, so it begins only where there can be too many.
                if unpacked > limits.MAX_VALUES_PER_BYTE * packed:
                    values += sum(map(piece.count, (b",", b"\n")))
                    if values > limits.MAX_RECORD_VALUES + limits.MAX_VALUES_PER_BYTE * packed:
                        raise self.error(
                            f"unpacks to over {limits.MAX_VALUES_PER_BYTE} values for each of its bytes;"
                            " unpack it yourself"
                        )
                yield piece
        except unpacking.DAMAGE_ERRORS:
            self.damage = f"the compressed data is cut or damaged after {unpacked:,} unpacked bytes"


# Options
#
# A reader lists its own. These three mean the same to every reader that offers them.


@frozen
class Option:
    """A key that a reader accepts in its `[[source]]` table."""

    help: str
    type: type | tuple[type, ...] = str
    choices: tuple[str, ...] = ()


ENCODING = Option('the encoding of text that is not UTF-8 or UTF-16, like "cp1252"')
TIMEZONE = Option('the zone of times that name none, like "UTC", "+01:00" or "Europe/Oslo"')
DATE = Option('the day of the first line, like "2025-03-14", for times that lack it', (str, date))


def timezone_of(file: Input) -> tzinfo | None:
    name = file.options.get("timezone")
    zone = dates.named_zone(name) if name else None
    if name and not zone:
        raise file.error(f'unknown timezone {name!r}; write "UTC", "+01:00" or "Europe/Oslo"')
    return zone


def day_of(file: Input) -> date | None:
    given = file.options.get("date")
    try:
        return date.fromisoformat(str(given)[:10]) if given else None
    except ValueError:
        raise file.error(f'`date` must be like "2025-03-14", not {given!r}') from None
