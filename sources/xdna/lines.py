"""Text in blocks of whole lines."""

from collections.abc import Iterator

from .. import limits
from ..input import Input

BLOCK_BYTES = 4 * 2**20


def blocks_of(file: Input) -> Iterator[tuple[int, bytes]]:
    """Each block after the number of its first line. Only the last may lack a final line break."""
    line = 1
    with file.open_text() as stream:
        while block := stream.read(BLOCK_BYTES):
            rest = stream.readline(limits.MAX_RECORD_BYTES)
            if len(rest) == limits.MAX_RECORD_BYTES:
                raise file.error(f"a line is over {limits.MAX_RECORD_BYTES >> 20} MiB long")
            yield line, block + rest
            line += block.count(b"\n") + rest.count(b"\n")
