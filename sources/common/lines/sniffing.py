"""A look at the start of a file, for what must be decided before it is read."""

import re
from collections.abc import Iterator
from functools import lru_cache

import numpy as np
import pyarrow as pa

from .. import holes
from ..input import HEAD_BYTES, Input
from . import decoding, text
from .text import Shapes

# A program may print a great deal before the first line that is ours.
_SNIFFED_BYTES = 4 * 2**20
LEADING_LINES = 200
MOST = 0.8
"""The share of lines that counts as nearly all."""

# These quote logs without being one.
_PROSE_AND_CODE = re.compile(
    r"""(?x) .*\.(?: md|rst|adoc|tex|html?|ipynb|diff|patch|ya?ml|toml|ini|cfg|cmake
    | py[ci]?|c|cc|cpp|cxx|cuh?|h|hpp|rs|go|java|kt|scala|cs|[jt]sx?|rb|pl|lua|jl|sh|bash|sbatch|sql )"""
)
_PROSE_BY_NAME = re.compile(r"(?i)(?:readme|changelog|changes|notes|history|license|todo|issue)(?:\.txt)?")
_LOG_NAME = re.compile(
    r"""(?x) .*\.(?:log|out|err|stdout|stderr|INFO|WARNING|ERROR|[oe]\d+)(?:[.-]\d[\d.-]*)?
    | (?:.*\.)?log[._-]rank[_-]?\d+
    | (?:.*[._-])?(?:logs?|stdout|stderr|output)(?:[_-][\w-]*|\d*)(?:\.txt)?""",
    re.IGNORECASE,
)
_NO_LINE_OF_JSON = re.compile(rb'(?m)^(?:[^\s{}\[\]",]|\[\w)')


def is_prose(file: Input) -> bool:
    """Whether it has the name of a README or the like, which may quote a log."""
    return bool(_PROSE_BY_NAME.fullmatch(file.name))


def is_named_like_a_log(file: Input) -> bool:
    return bool(_LOG_NAME.fullmatch(file.name))


@lru_cache(maxsize=1)
def may_be_log(file: Input) -> bool:
    if _PROSE_AND_CODE.fullmatch(file.name):
        return False
    head = _plain_start(file)
    if head.lstrip().startswith((b'{"', b"{\n", b"[{", b"[\n")):
        # A job may begin by printing its settings.
        return decoding.is_json_log(head) or (
            is_named_like_a_log(file) and bool(_NO_LINE_OF_JSON.search(head))
        )
    start = head[:4096]  # binary data is told by its control characters
    return len(start) - len(start.translate(None, bytes(range(7)))) <= len(start) // 64


def _plain_start(file: Input) -> bytes:
    """The head without its holes of zeros, which may be longer than it."""
    if file.text_head.strip(b"\0"):
        return file.text_head
    with file.open_text() as stream:
        return holes.closed(next(decoding.pieces(stream, HEAD_BYTES), b""))


@lru_cache(maxsize=1)
def first_lines(file: Input) -> Shapes:
    """Kept for the latest file, as one reader after another asks about it."""
    with file.open_text() as stream:
        start = next(decoding.pieces(stream, _SNIFFED_BYTES), b"")
    lines = decoding.split(start.replace(decoding.HOLE.encode(), b"") + b"\n")
    return Shapes(text.pick(lines, text.lengths(lines) > 0))


def all_lines(file: Input) -> Iterator[pa.StringArray]:
    with file.open_text() as stream:
        yield from (block.lines for block in decoding.gathered(decoding.blocks(stream)))


def has_anywhere(file: Input, pattern: str) -> bool:
    """Like `holds`, but it reads on to the file's end."""
    return any(text.matches(lines, pattern).any() for lines in all_lines(file))


def lines_like(file: Input, pattern: str, *, invert: bool = False) -> pa.StringArray:
    """Lines that hold the pattern somewhere: the first `LEADING_LINES`, and as many from further on."""
    rows = np.flatnonzero(text.matches(first_lines(file), pattern) != invert)
    later = rows[LEADING_LINES :: len(rows) // LEADING_LINES + 1]
    return text.pick(first_lines(file).texts, np.append(rows[:LEADING_LINES], later))


def holds(file: Input, pattern: str, clue: bytes = b"") -> bool:
    """Whether one of the first lines has the pattern. `clue` is as for `may_hold`."""
    return may_hold(file, clue) and bool(text.matches(first_lines(file), pattern).any())


def may_hold(file: Input, clue: bytes) -> bool:
    """False for a small file without the clue: a simple pattern that every wanted line has.

    Matching lines takes as long for ten as for a thousand, and a folder may have thousands of other files.
    """
    return may_be_log(file) and (len(file.head) == HEAD_BYTES or bool(re.search(clue, _plain_head(file))))


@lru_cache(maxsize=1)
def _plain_head(file: Input) -> bytes:
    return decoding.plain(file.text_head)
