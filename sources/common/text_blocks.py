"""The text of a table in blocks of whole lines, without the rows that a hole of zeros has damaged."""

import re
from collections.abc import Generator, Iterator

from . import holes, limits
from .holes import HOLE, Listener
from .input import Input

BLOCK_BYTES = 2 * 2**20
_PADDING = re.compile(rb'(?<=[^\0\n])\0{1,255}+(?=[,;\t| "\r\n])')
_FIRST_CELL = re.compile(rb"[^,;\t|\r\n]{0,64}")
_DIGITS_ALIKE = bytes.maketrans(b"123456789", b"000000000")


def whole_lines(file: Input, out: Listener) -> Iterator[bytes]:
    """Valid UTF-8. Any other byte is spelled out in four characters, so that names stay distinct."""
    lines = strays = first_stray = 0
    for block in rows_around_holes(file, out):
        if len(block) > limits.MAX_RECORD_BYTES and not block.endswith(b"\n"):
            raise file.error(f"a line is over {limits.MAX_RECORD_BYTES >> 20} MiB long")
        if b"\n" not in block:  # Excel's CSV for Macintosh
            block = block.replace(b"\r", b"\n")
        if file.damage and not block.endswith(b"\n"):
            out.skip("row cut short", 1, "the last line")
            block = block[: block.rfind(b"\n") + 1]
        try:
            block.decode()
        except UnicodeDecodeError as error:
            first_stray = first_stray or lines + block.count(b"\n", 0, error.start) + 1
            block = block.decode(errors="backslashreplace").encode()
            strays += (len(block) - len(error.object)) // 3
        lines += block.count(b"\n")
        yield block
    if strays:
        out.warn(
            f"the text is not UTF-8: from line {first_stray:,} on, bytes are shown like \\xfc, {strays:,} in "
            'all; set `encoding`, such as "cp1252", or save it as UTF-8'
        )


def rows_around_holes(file: Input, out: Listener) -> Generator[bytes, None, None]:
    """Blocks of the text, without its holes and without the rows that a hole has taken a part of."""
    lines, first_line, last_line, has_reported = 0, b"", b"", False
    for block in _blocks(file):
        parts = _between_holes(block) if b"\0" in block else [block]
        for index, part in enumerate(parts):
            if index and part and not _begins_a_row(part, first_line, last_line):
                out.skip("row cut short", 1, f"line {lines + 1}")
                _, line_end, rest = part.partition(b"\n")
                part = line_end + rest
            if index < len(parts) - 1:
                end, line = part.rfind(b"\n") + 1, lines + part.count(b"\n") + 1
                if not has_reported:
                    holes.report(out, f"line {line}")
                has_reported = True
                if part.startswith(b"{", end):  # the JSON decoder will tell whether it is whole
                    part += b"\n"
                elif part[end:].strip():
                    out.skip("row cut short", 1, f"line {line}")
                    part = part[:end]
            if part.strip():
                first_line = first_line or part[:64]
                last_line = part[part.rfind(b"\n", 0, -1) + 1 :][:64]
            parts[index], lines = part, lines + part.count(b"\n")
        if kept := b"".join(parts):
            yield kept


def _blocks(file: Input) -> Iterator[bytes]:
    """Whole lines, but for one that is too long. A hole is made short, so that it is within one block."""
    with file.open_text() as stream:
        while block := stream.read(BLOCK_BYTES):
            while not block.endswith(b"\n") and len(block) <= BLOCK_BYTES + limits.MAX_RECORD_BYTES:
                if not (more := stream.readline(4 * 2**20)):
                    break
                block += more
                block = HOLE.sub(lambda zeros: zeros[0][:8], block) if b"\0" in more else block
            yield block


def _between_holes(block: bytes) -> list[bytes]:
    """Zeros after a cell's text are a fixed-width export's padding, if they are few or in most rows."""
    if len(_PADDING.findall(block)) > max(1, block.count(b"\n") // 2):
        block = _PADDING.sub(b"", block)
    return [_PADDING.sub(b"", part) for part in HOLE.split(block)]


def _begins_a_row(text: bytes, first_line: bytes, last_line: bytes) -> bool:
    """Whether the text after a hole is a row from its start, as where a restarted program appended to it.

    The rest of a row can look like a whole one, with the 345 that is left of 12345. So its first cell must
    have the shape of a neighbour's, or of the header's. A part of a JSON object is told by its decoder.
    """
    others = (first_line, last_line, text[text.find(b"\n") + 1 :] if b"\n" in text else b"")
    is_plain = not first_line or text.startswith((b"{", b"\n", b"\r"))
    return is_plain or _shape(text) in map(_shape, filter(None, others))


def _shape(line: bytes) -> bytes:
    cell = _FIRST_CELL.match(line)
    assert cell
    return cell[0].translate(_DIGITS_ALIKE)
