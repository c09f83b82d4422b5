"""Streams that undo compression and text encodings, and give up only the bytes that are really lost."""

import bz2
import gzip
import io
import lzma
import re
from collections.abc import Callable, Generator
from pathlib import Path
from typing import Any, BinaryIO, TypeAlias

import pyarrow as pa
from zlib_ng import gzip_ng, zlib_ng

from . import limits

Opener: TypeAlias = Callable[[BinaryIO], Any]

MAGIC_BYTES = 10
_PIECE = 2**16
SECTOR_BYTES = 512
"""The least that a disk loses at once, but for the end of a file."""
_SHORTEST_TAIL = 16
DAMAGE_ERRORS: tuple[Any, ...] = (EOFError, OSError, zlib_ng.error, lzma.LZMAError, pa.ArrowException)


def _open_zstd(packed: BinaryIO) -> Any:
    return pa.CompressedInputStream(packed, "zstd")


_OPENERS: dict[bytes, Opener] = {
    b"\x1f\x8b\x08": gzip_ng.open,
    b"\x28\xb5\x2f\xfd": _open_zstd,
    # A skippable frame, with which pzstd begins.
    **{bytes([first]) + b"\x2a\x4d\x18": _open_zstd for first in range(0x50, 0x60)},
    b"\xfd7zXZ\x00": lzma.open,
    **{b"BZh%d1AY&SY" % level: bz2.open for level in range(1, 10)},
}
_MAGIC = re.compile(b"|".join(map(re.escape, _OPENERS)))
# These two drop the whole read that meets a cut, so that one is done again byte by byte. Python's own
# gzip is half as fast, and unlike zlib-ng gives the very last byte.
_REOPENERS: dict[Opener, Opener] = {gzip_ng.open: gzip.open, _open_zstd: _open_zstd}
COMPRESSION_SUFFIXES = (".gz", ".zst", ".zstd", ".xz", ".bz2")


def opener_of(path: Path) -> Opener | None:
    """What decompresses the file; None if it is not compressed."""
    with path.open("rb") as file:
        return opener_for(file.read(MAGIC_BYTES))


def opener_for(head: bytes) -> Opener | None:
    found = _MAGIC.match(head)
    return _OPENERS[found[0]] if found else None


def decompressed_pieces(path: Path, opener: Opener) -> Generator[bytes, None, None]:
    """Raises one of `DAMAGE_ERRORS` after the last byte that can be had."""
    delivered = 0
    try:
        with stream_of(_up_to_hole(path, opener)) as packed, opener(packed) as stream:
            while piece := stream.read1(_PIECE):
                delivered += len(piece)
                yield piece
    except DAMAGE_ERRORS:
        if again := _REOPENERS.get(opener):
            with stream_of(_up_to_hole(path, opener)) as packed, again(packed) as stream:
                while delivered > 0 and (piece := stream.read1(min(delivered, _PIECE))):
                    delivered -= len(piece)
                yield from iter(lambda: stream.read1(1), b"")
        raise


def _up_to_hole(path: Path, opener: Opener) -> Generator[bytes, None, None]:
    """The file's own bytes. A decompressor would turn a hole of zeros into scraps of the earlier text."""
    is_known_sound, held = False, b""
    with path.open("rb") as file:
        while piece := held + (more := file.read(_PIECE)):
            # Zeros at the end of a piece wait for the next, to be seen with the rest of their run.
            end = len(piece.rstrip(b"\0"))
            hole = piece.find(bytes(SECTOR_BYTES)) if more or len(piece) < _SHORTEST_TAIL else end
            if hole >= 0 and not is_known_sound and not (is_known_sound := _is_sound(path, opener)):
                yield piece[:hole]
                return
            piece, held = (piece[:end], piece[end:]) if more and hole < 0 else (piece, b"")
            yield piece


def _is_sound(path: Path, opener: Opener) -> bool:
    """Sound data can pack to zeros too, and only its checksum tells."""
    size, unpacked = path.stat().st_size, 0
    try:
        with path.open("rb") as packed, opener(packed) as stream:
            while (piece := stream.read(_PIECE)) and not limits.expands_too_far(unpacked, size):
                unpacked += len(piece)
    except DAMAGE_ERRORS:
        return False
    return True


def as_utf8(stream: BinaryIO, encoding: str) -> io.BufferedReader:
    """Raises `LookupError` or `ValueError` at once if this is no encoding of text."""
    b" ".decode(encoding, "backslashreplace")

    def pieces() -> Generator[bytes, None, None]:
        with io.TextIOWrapper(stream, encoding, "backslashreplace", newline="") as text:
            yield from map(str.encode, iter(lambda: text.read(_PIECE), ""))

    return stream_of(pieces())


class _Pieces(io.RawIOBase):
    def __init__(self, pieces: Generator[bytes, None, None]) -> None:
        self._pieces, self._rest = pieces, memoryview(b"")

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        self._rest = self._rest or memoryview(next(filter(None, self._pieces), b""))
        size = min(len(buffer), len(self._rest))
        buffer[:size], self._rest = self._rest[:size], self._rest[size:]
        return size

    def close(self) -> None:
        self._pieces.close()
        super().close()


def stream_of(pieces: Generator[bytes, None, None]) -> io.BufferedReader:
    return io.BufferedReader(_Pieces(pieces), _PIECE)
